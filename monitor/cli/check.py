"""`scorewatch check`."""

import time
from argparse import Namespace

import numpy as np

from monitor.alerts.alert import describe, format_time
from monitor.config.load import load_config
from monitor.core.monitor import Monitor
from monitor.daemon.problems import find_problems, totals
from monitor.decode.hints import as_labels
from monitor.decode.records import NotYetError, Records
from monitor.decode.selection import select, select_labels
from monitor.decode.table import Table
from monitor.decode.topic import TopicDecoder, topic_decoders
from monitor.errors import RunError
from monitor.export.http import tls_context
from monitor.files.baselines import load_baseline
from monitor.kafka.options import client_options
from monitor.kafka.recent import recent
from monitor.settings import MonitorSettings

RECORDS = 2000
REGISTRY_PATIENCE = 10.0  # seconds
# With these, the monitor would report nothing, so the check fails. Others are only shown.
FATAL = ("mostly_rejected", "all_filtered")


def main(arguments: Namespace) -> None:
    config = load_config(arguments.config)
    client_options(config.kafka)
    tls_context(config.http)
    decoders = topic_decoders(config)
    for settings in config.monitors:
        load_baseline(settings)
    print(f"{arguments.config} is valid.")
    tables: dict[str, Table | None] = {}
    failed = []
    for settings in config.monitors:
        print(f"\nMonitor {settings.name}")
        _show("topic", f"{settings.topic} ({settings.format})")
        _show("fields", _fields(settings))
        _show("threshold", f"{settings.threshold:g}")
        _show("windows", ", ".join(settings.windows))
        _show("baseline", _baseline(settings))
        _show("alerts on", ", ".join(settings.alert_metrics) or "nothing")
        if arguments.connect:
            for topic, show in zip(settings.topics, (_show_events, _show_labels), strict=False):
                decoder = decoders[topic]
                if topic not in tables:
                    records = recent(config.kafka, topic, RECORDS, decoder.needs_keys)
                    tables[topic] = _decode(decoder, records) if len(records) else None
                if (table := tables[topic]) is None:
                    _show("records", f"none yet: topic {topic} is empty")
                elif not show(settings, decoder, table):
                    failed.append(settings.name)
    if failed:
        raise RunError(f"recent events do not fit the settings of {', '.join(failed)}")


def _fields(settings: MonitorSettings) -> str:
    fields = settings.fields
    label = f"topic {settings.labels.topic}" if settings.labels else repr(fields.label)
    moment = repr(fields.timestamp) if fields.timestamp else "the Kafka record"
    weight = f", weight from {fields.weight!r}" if fields.weight else ""
    return f"score from {fields.score!r}, label from {label}, time from {moment}{weight}"


def _baseline(settings: MonitorSettings) -> str:
    baseline, learn = settings.baseline, settings.baseline.learn
    length = f"{learn.events:,} events" if learn and learn.events else learn or "events"
    source = f"from {baseline.file}" if baseline.file else f"learned from the first {length}"
    given = ", ".join(f"{name} {value:g}" for name, value in baseline.values.items())
    return f"{given}; others {source}" if given else source


def _decode(decoder: TopicDecoder, records: Records) -> Table:
    deadline = time.monotonic() + REGISTRY_PATIENCE
    while True:
        try:
            return decoder.decode(records, time.time_ns() // 1000)
        except NotYetError as error:
            if time.monotonic() > deadline:
                raise RunError(str(error)) from None
            time.sleep(0.1)


def _show_events(settings: MonitorSettings, decoder: TopicDecoder, table: Table) -> bool:
    selection = select(settings, table)
    events = selection.events
    rejected = sum(selection.rejected_counts.values())
    _show(
        "records",
        f"{len(table):,} read: {len(events):,} accepted, {selection.filtered:,} filtered out, "
        f"{rejected:,} rejected",
    )
    why = {r: decoder.explain(r, settings, table, rows) for r, rows in selection.rejected.items()}
    for reason, rows in selection.rejected.items():
        _show("rejected", f"{len(rows):,} ({reason}), {why[reason]}")
    monitor = Monitor(settings)
    monitor.skip(selection.filtered, selection.rejected_counts)
    monitor.add(events)
    report = monitor.report()
    if len(events):
        unlabelled, negative, positive = np.bincount(events.label + 1, minlength=3).tolist()
        _show("labels", f"{positive:,} positive, {negative:,} negative, {unlabelled:,} unlabelled")
        flagged = np.mean(events.score >= settings.threshold)
        _show(
            "scores", f"{events.score.min():.4g} to {events.score.max():.4g}, {flagged:.1%} flagged"
        )
        _show("times", f"{format_time(int(events.time.min()))} to {format_time(report.clock)}")
        if events.weight is not None:
            _show("weights", f"{events.weight.min():.4g} to {events.weight.max():.4g}")
        values = report.values(window := settings.windows[0])
        known = [f"{n} {values[n]:.3f}" for n in settings.alert_metrics if not np.isnan(values[n])]
        if known:
            _show("metrics", f"{', '.join(known)}, in window {window}")
        if events.challengers is not None:
            scored = np.count_nonzero(~np.isnan(events.challengers), axis=0)
            for (name, path), count in zip(settings.challengers.items(), scored, strict=True):
                _show("challenger", f"{name}: {count:,} events have a score in {path!r}")
    if segments := [describe(settings.segment_by, key) for key in report.slots]:
        _show("segments", f"{len(segments):,}, such as {'; '.join(segments[:3])}")
    problems = find_problems(report, totals(report), table, why, decoder.field_names)
    for cause, problem in problems.items():
        if problem and cause != "mostly_rejected":  # its reasons stand above
            _show("problem", problem)
    return not any(problems[cause] for cause in FATAL)


def _show_labels(settings: MonitorSettings, decoder: TopicDecoder, table: Table) -> bool:
    selection = select_labels(settings, table)
    negative, positive = np.bincount(selection.events.label, minlength=2).tolist()
    _show("label feed", f"{len(table):,} read: {positive:,} positive, {negative:,} negative")
    for reason, rows in selection.rejected.items():
        why = decoder.explain(reason, as_labels(settings), table, rows)
        _show("rejected", f"{len(rows):,} ({reason}), {why}")
    return 2 * len(selection.events.id) >= len(table)


def _show(name: str, text: str) -> None:
    print(f"  {name:<10} {text}")
