"""Metrics for the time in which labels are awaited: the join, provisional figures, estimates."""

from itertools import accumulate

from prometheus_client.utils import floatToGoString

from monitor.core.report import LabelReport, Report
from monitor.events import SECOND
from monitor.export.families import Families, LabelSet
from monitor.stats.comparison import COMPARED
from monitor.stats.metrics import METRICS
from monitor.stats.sums import OUTCOMES

COUNTERS = {
    "labels": ("labels", "Accepted labels."),
    "duplicate_predictions": ("events_duplicate", "Predictions that had come before."),
    "duplicate_labels": ("labels_duplicate", "LabelSet that repeated their id's latest."),
    "corrections": ("labels_corrected", "LabelSet that differed from their id's latest."),
    "late_labels": ("labels_late", "LabelSet that came after their prediction had matured."),
    "orphan_labels": ("labels_orphaned", "LabelSet that expired without meeting a prediction."),
    "refused": ("join_refused", "Predictions and labels past the limit of 100 for one id."),
    "matured_unlabelled": ("events_matured_unlabelled", "Predictions that matured with no label."),
}


def add_estimates(out: Families, report: Report, own: LabelSet) -> None:
    for window, counts in report.estimated.items():
        for metric in map(METRICS.__getitem__, COMPARED):
            help = f"{metric.title} as estimated from scores alone."
            value = float(metric.values(counts.sums[0]))
            out.gauge(f"estimated_{metric.name}", help, {**own, "window": window}, value)
    if report.estimated:
        worse = {shortfall.metric for shortfall in report.estimate_warnings}
        samples = (({**own, "metric": n}, n in worse) for n in report.settings.alert_metrics)
        out.gauges("estimate_warning", "1 while an estimate is well below the baseline.", samples)


def add_join(out: Families, labels: LabelReport, own: LabelSet) -> None:
    for key, (name, help) in COUNTERS.items():
        out.counter(name, help, own, labels.counters[key])
    for reason, count in {"malformed": 0, "bad_label": 0, **labels.rejected}.items():
        help = "Label records that could not be used."
        out.counter("labels_rejected", help, {**own, "reason": reason}, count)
    out.gauge("pending_predictions", "Predictions that have not matured.", own, labels.pending)
    out.gauge("pending_labels", "LabelSet that have met no prediction.", own, labels.waiting_labels)
    if labels.doubts:
        help = "End of the latest period whose labels are in doubt."
        out.gauge("labels_doubted_timestamp_seconds", help, own, labels.doubts[-1].end / SECOND)
    help = "Share of lately matured predictions that had a label."
    out.gauge("label_coverage_ratio", help, own, labels.coverage)
    for name, help, time in [
        ("mature_after", "How old a prediction is when it is judged.", labels.mature_after),
        ("suggested_mature_after", "Covers 99% of label delays.", labels.suggested_mature_after),
        ("matured_timestamp", "Predictions up to this time are judged.", labels.matured_until),
        ("paging_starts_timestamp", "When the first prediction matures.", labels.judging_starts),
    ]:
        out.gauge(f"{name}_seconds", help, own, time / SECOND if time else None)

    delays = out.family("label_delay_seconds", "From a prediction to its label.", "histogram")
    # Spelled as Prometheus 3 stores them, so that an upgrade from 2 starts no new series.
    bounds = [*map(floatToGoString, (bound / SECOND for bound in labels.delay_bounds)), "+Inf"]
    for bound, count in zip(bounds, accumulate(labels.delay_counts), strict=True):
        delays.add_sample(f"{delays.name}_bucket", {**own, "le": bound}, count)
    delays.add_sample(f"{delays.name}_count", own, sum(labels.delay_counts))
    delays.add_sample(f"{delays.name}_sum", own, labels.delay_sum / SECOND)

    for window, counts in labels.provisional.items():
        sums = counts.sums[0]
        in_window = {**own, "window": window}
        for metric in METRICS.values():
            help = f"{metric.title} of what is labelled but not matured. Early labels bias it."
            out.gauge(f"provisional_{metric.name}", help, in_window, float(metric.values(sums)))
        cells = (({**in_window, "outcome": o}, sums[cell]) for cell, o in enumerate(OUTCOMES))
        out.gauges("provisional_confusion_events", "Labelled events that have not matured.", cells)
