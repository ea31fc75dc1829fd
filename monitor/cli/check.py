"""`scorewatch check`. With --connect, recent records take the daemon's own path to a monitor."""

import time
from argparse import Namespace
from contextlib import closing

import numpy as np

from monitor.alerts.alert import describe, format_time
from monitor.config.load import load_config
from monitor.config.schema import KafkaSettings
from monitor.core.monitor import Monitor
from monitor.core.report import Report
from monitor.daemon.feed import Feed
from monitor.daemon.read_loop import ReadLoop
from monitor.decode.hints import as_labels, several_negatives
from monitor.decode.intake import Intake
from monitor.decode.problems import clock_ahead, find_problems, totals
from monitor.decode.suggestions import candidate_keys, suggest
from monitor.decode.table import Table
from monitor.decode.topic import TopicDecoder, topic_decoders
from monitor.errors import RunError
from monitor.events import Events
from monitor.export.http import tls_context
from monitor.files.baselines import load_baseline
from monitor.kafka.options import client_options
from monitor.kafka.reader import NO_ANSWER
from monitor.settings import MonitorSettings

RECORDS = 2000
SUGGESTION_RECORDS = 500
PATIENCE = 15.0  # seconds to wait for one topic
# With these, the monitor would report nothing, so the check fails. Others are only shown.
FATAL = ("mostly_rejected", "all_filtered")
# With these, other `fields` may do better.
MISREAD = ("mostly_rejected", "no_labels", "partly_read")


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
        _show_settings(settings)
        if not arguments.connect:
            continue
        for topic, show in zip(settings.topics, (_show_events, _show_labels), strict=False):
            if topic not in tables:
                tables[topic] = read_newest(config.kafka, decoders[topic], RECORDS)
            if (table := tables[topic]) is None:
                _show("records", f"none yet: topic {topic} is empty")
                continue
            causes = show(settings, decoders[topic], table)
            if not causes.isdisjoint(MISREAD):
                _show_suggestion(config.kafka, settings, decoders[topic], show is _show_labels)
            if not causes.isdisjoint(FATAL):
                failed.append(settings.name)
    if failed:
        raise RunError(f"recent events do not fit the settings of {', '.join(failed)}")


def read_newest(kafka: KafkaSettings, decoder: TopicDecoder, count: int) -> Table | None:
    """Up to `count` of a topic's newest records. Raises `RunError` if it cannot be read."""
    newest: Table | None = None

    def keep(topic: str, table: Table) -> None:
        nonlocal newest
        newest = Table.concat([newest, table] if newest else [table])[-count:].detached()

    feed = Feed(decoder)
    deadline = time.monotonic() + PATIENCE
    with closing(ReadLoop(kafka, {decoder.topic: feed}, keep, back=count, quiet=True)) as loop:
        while not loop.has_read_backlog and time.monotonic() < deadline:
            loop.read(0.05, lambda topic: count)
            status = loop.reader.status()
            if status.missing or (not status.up and status.problem not in (None, NO_ANSWER)):
                raise RunError(f"Kafka: {status.problem}")
        for table in feed.release(()):
            keep(decoder.topic, table)
        if newest is None and not loop.has_read_backlog:
            problem = loop.reader.status().problem or f"topic {decoder.topic} sent nothing in time"
            raise RunError(feed.stalled or f"Kafka: {problem}")
    return newest


def _show_settings(settings: MonitorSettings) -> None:
    print(f"\nMonitor {settings.name}")
    _show("topic", f"{settings.topic} ({settings.format})")
    _show("fields", _fields(settings))
    _show("threshold", f"{settings.threshold:g}")
    _show("windows", ", ".join(settings.windows))
    _show("baseline", _baseline(settings))
    _show("alerts on", ", ".join(settings.alert_metrics) or "nothing")


def _fields(settings: MonitorSettings) -> str:
    fields = settings.fields
    label = f"topic {settings.labels.topic}" if settings.labels else repr(fields.label)
    moment = repr(fields.timestamp) if fields.timestamp else "the Kafka record"
    weight = f", weight from {fields.weight!r}" if fields.weight else ""
    return f"score from {fields.score!r}, label from {label}, time from {moment}{weight}"


def _baseline(settings: MonitorSettings) -> str:
    baseline = settings.baseline
    learn = baseline.learn
    length = f"{learn.events:,} events" if learn and learn.events else learn or "events"
    source = f"from {baseline.file}" if baseline.file else f"learned from the first {length}"
    given = ", ".join(f"{name} {value:g}" for name, value in baseline.values.items())
    return f"{given}; others {source}" if given else source


def _show_events(settings: MonitorSettings, decoder: TopicDecoder, table: Table) -> set[str]:
    """Returns the causes of the problems that the monitor would have with these records."""
    intake = Intake(settings, decoder)
    events = intake.take_events(table).events
    _show(
        "records",
        f"{intake.rows:,} read: {intake.accepted:,} accepted, {intake.filtered:,} filtered out, "
        f"{intake.rejected.total():,} rejected",
    )
    _show_faults(intake)
    monitor = Monitor(settings)
    monitor.skip(intake.filtered, intake.rejected)
    monitor.add(events)
    report = monitor.report()
    if len(events):
        _show("labels", f"{_classes(intake)}, {intake.unlabelled:,} unlabelled")
        _show_values(events, report)
    if segments := [describe(settings.segment_by, key) for key in report.slots]:
        _show("segments", f"{len(segments):,}, such as {'; '.join(segments[:3])}")
    problems = find_problems(report, totals(report), intake)
    for cause, problem in problems.items():
        if problem and cause != "mostly_rejected":  # its reasons stand above
            _show("problem", problem)
    return {cause for cause, problem in problems.items() if problem}


def _show_values(events: Events, report: Report) -> None:
    settings = report.settings
    flagged = np.mean(events.score >= settings.threshold)
    _show("scores", f"{events.score.min():.4g} to {events.score.max():.4g}, {flagged:.1%} flagged")
    _show("times", f"{format_time(int(events.time.min()))} to {format_time(report.clock)}")
    if events.weight is not None:
        _show("weights", f"{events.weight.min():.4g} to {events.weight.max():.4g}")
    window = settings.windows[0]
    values = report.values(window)
    known = [f"{n} {values[n]:.3f}" for n in settings.alert_metrics if not np.isnan(values[n])]
    if known:
        _show("metrics", f"{', '.join(known)}, in window {window}")
    if events.challengers is not None:
        scored = np.count_nonzero(~np.isnan(events.challengers), axis=0)
        for (name, path), count in zip(settings.challengers.items(), scored, strict=True):
            _show("challenger", f"{name}: {count:,} events have a score in {path!r}")


def _show_labels(settings: MonitorSettings, decoder: TopicDecoder, table: Table) -> set[str]:
    """Returns the causes of problems, like `_show_events`."""
    intake = Intake(as_labels(settings), decoder)
    intake.take_labels(table)
    retracted = f", {intake.unlabelled:,} retractions" if intake.unlabelled else ""
    _show("label feed", f"{intake.rows:,} read: {_classes(intake)}{retracted}")
    _show_faults(intake)
    if problem := clock_ahead(intake.skew, decoder.topic):
        _show("problem", problem)
    faults = intake.rejected.total() - intake.rejected["tombstone"]
    return {"mostly_rejected"} if faults > intake.accepted else set()


def _show_suggestion(
    kafka: KafkaSettings, settings: MonitorSettings, decoder: TopicDecoder, of_labels: bool
) -> None:
    """Read the topic again for every field that it has, and say which of them fit."""
    if not (names := decoder.field_names()):
        return
    if of_labels:
        roles = ["label", "id", "timestamp"]
    else:
        roles = ["score", "id" if settings.labels else "label", "timestamp"]
    table = read_newest(kafka, decoder.for_keys(candidate_keys(names)), SUGGESTION_RECORDS)
    if table is not None and (suggestion := suggest(table, roles)):
        _show("try", f"under labels, {suggestion}" if of_labels else suggestion)


def _show_faults(intake: Intake) -> None:
    for reason, count in intake.rejected.items():
        _show("rejected", f"{count:,} ({reason}), {intake.examples[reason].explanation}")
    if note := several_negatives(intake.negative_labels.values()):
        _show("note", note)


def _classes(intake: Intake) -> str:
    return f"{intake.positives:,} positive, {intake.negatives:,} negative"


def _show(name: str, text: str) -> None:
    print(f"  {name:<10} {text}")
