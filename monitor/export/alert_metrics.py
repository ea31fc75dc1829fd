"""Prometheus metrics for a monitor's baseline, alerts and warnings.

`alert_firing` and `segment_alert_firing` are 1 only for what should page. Each kind of warning has
a gauge of its own, so that a rule on those two never pages or retrains for a change in traffic.
"""

from collections.abc import Mapping, Sequence

from monitor.alerts.alert import Alert
from monitor.alerts.baseline_status import REFUSALS
from monitor.core.canary import CANARY_SIGNALS
from monitor.core.report import Report
from monitor.events import SECOND
from monitor.export.families import Families, LabelSet
from monitor.segments.slots import Segment
from monitor.stats.metrics import DRIFT_SIGNALS, METRICS

TRAFFIC_CAUSES = ("prevalence", "mix")
PAGING_HELP = "1 while the model is significantly worse in a metric, or has no data."


def add_baseline(out: Families, report: Report, own: LabelSet) -> None:
    learning = report.learning
    help = "How far the baseline is toward arming alerts, from 0 to 1."
    out.gauge("baseline_progress_ratio", help, own, learning.progress)
    out.gauge("baseline_events", "Labelled events in the baseline.", own, learning.events)
    out.gauge("baseline_final", "1 once the baseline has stopped growing.", own, learning.is_final)
    for reason in REFUSALS:
        help = "1 while the baseline is too poor to arm alerts."
        out.gauge("baseline_refused", help, {**own, "reason": reason}, reason == learning.refusal)
    if learning.raised:
        help = "Event time at which the learned baseline was last raised."
        out.gauge("baseline_raised_timestamp_seconds", help, own, learning.raised.time / SECOND)
    for name, drop in learning.detectable.items():
        help = "The smallest drop that the baseline can show."
        out.gauge("baseline_detectable_drop", help, {**own, "metric": name}, drop)

    worse = {shortfall.metric for shortfall in report.worse_than_previous}
    for name in report.settings.alert_metrics:
        help = "1 if the baseline is worse than the one it replaced."
        out.gauge("baseline_worse", help, {**own, "metric": name}, name in worse)

    for name in dict.fromkeys([*report.settings.alert_metrics, "flag_rate"]):
        metric = METRICS[name]
        help = f"{metric.title} of the baseline, as the daily and weekly rhythm moves it."
        for window in report.overall.windows:
            [level] = report.expected(metric, window)
            out.gauge(f"{name}_expected", help, {**own, "window": window}, level)


def add_alerts(out: Families, report: Report, own: LabelSet) -> None:
    """With `fields.version`, each version of the model has its own series."""
    overall = [alert for alert in report.firing if not alert.segment]
    versions: list[str | None] = [alert.version for alert in overall]
    if report.versions:
        versions += [*report.versions.serving, *report.versions.judged]
    for version in dict.fromkeys(versions or [None]):
        labels = own if version is None else {**own, "version": version}
        alerts = [alert for alert in overall if alert.version == version]
        _add_drops(out, report, labels, [alert for alert in alerts if not alert.is_drift])
        drifting = {alert.metric for alert in alerts if alert.is_drift}
        for name in [*DRIFT_SIGNALS, *(CANARY_SIGNALS if report.versions else ())]:
            help = "1 while a signal that needs no labels has moved."
            out.gauge("drift_firing", help, {**labels, "metric": name}, name in drifting)
    for name, is_on in report.silences.items():
        out.gauge("alert_firing", PAGING_HELP, {**own, "metric": name}, is_on)


def _add_drops(out: Families, report: Report, own: LabelSet, drops: Sequence[Alert]) -> None:
    paging = {alert.metric for alert in drops if alert.pages}
    explained = {(alert.metric, alert.cause) for alert in drops if not alert.pages}
    causes = [*TRAFFIC_CAUSES, *(["retired_version"] if report.versions else [])]
    for name in report.settings.alert_metrics:
        labels = {**own, "metric": name}
        out.gauge("alert_firing", PAGING_HELP, labels, name in paging)
        for cause in causes:
            help = "1 while a metric is below its baseline, for a cause that does not page."
            is_on = (name, cause) in explained
            out.gauge("explained_drop_firing", help, {**labels, "cause": cause}, is_on)
    for alert in drops:
        labels = {**own, "metric": alert.metric}
        out.gauge("alert_value", "The metric over the span that fired.", labels, alert.value)
        help = "The baseline or floor that it fired against."
        out.gauge("alert_limit", help, labels, alert.baseline)
        help = "Event time at which that span began."
        out.gauge("alert_since_timestamp_seconds", help, labels, alert.since / SECOND)


def add_segment_alerts(out: Families, report: Report, labels: Mapping[Segment, LabelSet]) -> None:
    """Warnings have a series only while they hold, which keeps a scrape of many segments small."""
    alerts = [alert for alert in report.firing if alert.segment in labels]
    paging = {(alert.segment, alert.metric) for alert in alerts if alert.pages}
    metrics = report.settings.alert_metrics
    samples = (
        ({**own, "metric": name}, (segment, name) in paging)
        for segment, own in labels.items()
        for name in metrics
    )
    help = "1 while the model is significantly worse in a metric."
    out.gauges("segment_alert_firing", help, samples)

    # This one has no `cause` label, as a segment field may have that name.
    explained = {(a.segment, a.metric) for a in alerts if not a.pages and a.cause in TRAFFIC_CAUSES}
    samples = (({**labels[segment], "metric": name}, True) for segment, name in sorted(explained))
    help = "1 while a metric is below its baseline, and the segment's prevalence explains that."
    out.gauges("segment_explained_drop_firing", help, samples)

    samples = (({**labels[s.segment], "metric": s.metric}, True) for s in report.worse_than_overall)
    help = "1 while a new segment that is still learning is worse than the overall baseline."
    out.gauges("segment_below_overall", help, samples)
