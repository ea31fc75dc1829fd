"""A status as Prometheus metrics. Families are built afresh, so retired series vanish."""

from collections.abc import Callable, Iterable, Mapping
from importlib import metadata

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from monitor.core.report import STATES, Report
from monitor.core.series import SeriesReport
from monitor.core.versions import VersionsReport
from monitor.events import SECOND
from monitor.export.alert_metrics import add_alerts, add_baseline, add_segment_alerts
from monitor.export.families import Families, LabelSet
from monitor.export.join_metrics import add_estimates, add_join
from monitor.export.status import MonitorStatus, Status
from monitor.stats.drift import DISTANCES
from monitor.stats.metrics import METRICS, Metric
from monitor.stats.sums import OUTCOMES

# Exported at zero from the start, so that `rate` sees the first rejection.
USUAL_REASONS = ("malformed", "missing_score", "bad_score", "bad_label", "bad_timestamp")
COUNTERS = {
    "events": ("events", "Accepted predictions."),
    "labelled": ("events_labelled", "Predictions that were judged against a label."),
    "filtered": ("events_filtered", "Records that `where` left out."),
    "late": ("events_late", "Accepted predictions that were older than every time window."),
    "backfilled": ("events_backfilled", "Very late events, kept out of baselines and alerts."),
    "overflowed": ("events_overflowed", "Predictions counted in the segment __other__."),
}


class StatusCollector(Collector):
    def __init__(self, latest: Callable[[], Status | None]) -> None:
        self._latest = latest
        self._version = metadata.version("scorewatch")

    def collect(self) -> Iterable[Family]:
        out = Families()
        out.gauge("build_info", "The running version.", {"version": self._version}, 1)
        if status := self._latest():
            _daemon(out, status)
            for monitor in status.monitors:
                _monitor(out, monitor)
        return out.by_name.values()


def make_registry(latest: Callable[[], Status | None]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(StatusCollector(latest))
    ProcessCollector(registry=registry)
    return registry


def _daemon(out: Families, status: Status) -> None:
    for name, help, value in [
        ("ready", "1 once the metrics cover the backlog that was there at start.", status.ready),
        ("report_timestamp_seconds", "When the gauges were computed.", status.time),
        ("kafka_up", "1 while the brokers answer.", status.kafka_up),
        ("checkpoint_ok", "0 while state cannot be saved.", not status.checkpoint_problem),
        ("checkpoint_timestamp_seconds", "When state was last saved.", status.checkpoint_time),
        ("config_reload_ok", "0 if the last reload was refused.", status.reload_ok),
    ]:
        out.gauge(name, help, {}, value)
    help = "The delay that a broker last imposed because of a Kafka quota; 0 if none did lately."
    out.gauge("kafka_throttle_seconds", help, {}, status.throttle_seconds)
    out.counter(
        "checkpoint_failures", "Failed tries to save state.", {}, status.checkpoint_failures
    )
    for name, topic in status.topics.items():
        own = {"topic": name}
        help = "1 if the topic does not exist or may not be read."
        out.gauge("kafka_topic_missing", help, own, topic.missing)
        help = "1 while the Schema Registry is needed and does not answer."
        out.gauge("kafka_topic_stalled", help, own, topic.stalled is not None)
        lags = (({**own, "partition": str(p)}, lag) for p, lag in sorted(topic.lag.items()))
        out.gauges("kafka_lag_events", "Offsets not yet counted.", lags)
        for reason, gaps in topic.gaps.items():
            labels = {**own, "reason": reason}
            out.counter("kafka_gaps", "Times that records had to be skipped.", labels, gaps)
            skipped = topic.skipped.get(reason, 0)
            out.counter("kafka_skipped_events", "Offsets skipped in those gaps.", labels, skipped)


def _monitor(out: Families, status: MonitorStatus) -> None:
    report = status.report
    own = {"monitor": report.settings.name}
    states = (({**own, "state": state}, state == report.state) for state in STATES)
    out.gauges("monitor_state", "1 for the state that the monitor is in.", states)
    problems = (({**own, "cause": c}, text is not None) for c, text in status.problems.items())
    out.gauges("monitor_problem", "1 while a likely mistake in the setup shows.", problems)
    for key, (name, help) in COUNTERS.items():
        out.counter(name, help, own, report.counters[key])
    for reason, count in (dict.fromkeys(USUAL_REASONS, 0) | dict(report.rejected)).items():
        help = "Records that could not be used."
        out.counter("events_rejected", help, {**own, "reason": reason}, count)
    out.gauge("threshold", "Scores from here up are flagged.", own, report.settings.threshold)
    newest = report.clock / SECOND or None
    out.gauge("last_event_timestamp_seconds", "The newest event time accepted.", own, newest)

    for metric in METRICS.values():
        _metric(out, "", metric, report.track_for(metric), {0: own}, metric.has_interval)
    _confusion(out, "", report.overall, {0: own})
    for window in report.overall.windows:
        for name, value in report.drift(window).items():
            out.gauge(name, DISTANCES[name][1], {**own, "window": window}, value)
    add_baseline(out, report, own)
    add_alerts(out, report, own)
    _comparisons(out, report, own)
    add_estimates(out, report, own)
    if report.labels:
        add_join(out, report.labels, own)
    if report.versions:
        _versions(out, report, report.versions, own)
    if report.segments:
        _segments(out, report, report.segments, own)


def _metric(
    out: Families,
    prefix: str,
    metric: Metric,
    group: SeriesReport,
    series: Mapping[int, LabelSet],
    with_interval: bool,
) -> None:
    name = prefix + metric.name
    for window, counts in group.windows.items():
        columns = {name: (metric.help, metric.values(counts.sums))}
        if with_interval:
            for end, bounds in zip(("lower", "upper"), metric.intervals(counts.sums), strict=True):
                columns[f"{name}_{end}"] = f"The {end} end of the 95% interval.", bounds
        for family, (help, values) in columns.items():
            samples = (({**own, "window": window}, values[slot]) for slot, own in series.items())
            out.gauges(family, help, samples)
    baselines = group.baseline_values(metric)
    samples = ((own, baselines[slot]) for slot, own in series.items())
    out.gauges(f"{name}_baseline", f"{metric.title} of the baseline.", samples)


def _confusion(
    out: Families, prefix: str, group: SeriesReport, series: Mapping[int, LabelSet]
) -> None:
    samples = (
        ({**own, "window": window, "outcome": outcome}, counts.sums[slot, cell])
        for window, counts in group.windows.items()
        for slot, own in series.items()
        for cell, outcome in enumerate(OUTCOMES)
    )
    out.gauges(f"{prefix}confusion_events", "Labelled events, or their weight.", samples)


def _comparisons(out: Families, report: Report, own: LabelSet) -> None:
    for comparison in report.comparisons:
        labels = {**own, "window": comparison.window, "challenger": comparison.challenger}
        labels["paired"] = str(comparison.is_paired).lower()
        for name, difference in comparison.differences.items():
            title = METRICS[name].title
            name = f"challenger_{name}"
            out.gauge(name, f"{title} of the challenger.", labels, difference.challenger)
            help = f"{title} of the challenger, less that of the main model."
            out.gauge(f"{name}_difference", help, labels, difference.value)
            for end, bound in zip(("lower", "upper"), difference.interval, strict=True):
                help = f"The {end} end of the 95% interval."
                out.gauge(f"{name}_difference_{end}", help, labels, bound)


def _versions(out: Families, report: Report, versions: VersionsReport, own: LabelSet) -> None:
    for version in dict.fromkeys([*versions.serving, *versions.judged]):
        help = "1 while this version of the model makes predictions."
        out.gauge("version_serving", help, {**own, "version": version}, version in versions.serving)
    series = {slot: {**own, "version": version} for version, slot in versions.judged.items()}
    _parts(out, "version_", report, versions.quality, series)


def _parts(
    out: Families, prefix: str, report: Report, group: SeriesReport, series: Mapping[int, LabelSet]
) -> None:
    """The quality of a monitor's segments or versions."""
    settings = report.settings
    for name in dict.fromkeys([*settings.segment_metrics, *settings.alert_metrics]):
        with_interval = settings.segment_intervals and METRICS[name].has_interval
        _metric(out, prefix, METRICS[name], group, series, with_interval)
    _confusion(out, prefix, group, series)


def _segments(out: Families, report: Report, group: SeriesReport, own: LabelSet) -> None:
    names = report.settings.segment_labels
    labels = {key: {**own, **dict(zip(names, key, strict=True))} for key in report.slots}
    series = {slot: labels[key] for key, slot in report.slots.items()}
    out.gauge("segments", "Segments in view.", own, len(series))
    _parts(out, "segment_", report, group, series)
    add_segment_alerts(out, report, labels)
