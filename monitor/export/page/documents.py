"""The JSON documents that the page reads, made from reports."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import asdict

from monitor.alerts.alert import Alert, Shortfall
from monitor.alerts.baseline_status import REFUSALS
from monitor.core.canary import CanaryWarning
from monitor.core.history import Timeline, Trace, judged_until, predicted_until
from monitor.core.report import LabelReport, Report
from monitor.core.series import SeriesReport
from monitor.core.versions import VersionsReport
from monitor.events import SECOND, Floats, Ints
from monitor.export import shapes
from monitor.export.page.figures import (
    CHARTED,
    DIGITS,
    NO_BINS,
    columns,
    curves,
    definitions,
    figures,
    segment_table,
)
from monitor.export.page.scores import distribution
from monitor.export.shapes import Document, seconds
from monitor.export.status import Status
from monitor.segments.slots import Segment
from monitor.stats.comparison import Comparison
from monitor.stats.metrics import DRIFT_SIGNALS, METRICS, SCORE_DRIFT, Metric
from monitor.stats.sums import COUNT, KS

LISTED_ALERTS = 100  # in each list of the status; every segment may fire at once


def status_document(status: Status) -> Document:
    return {
        "time": status.time,
        "ready": status.ready,
        "kafka": {"up": status.kafka_up, "problem": status.kafka_problem},
        "topics": {
            name: {
                "missing": topic.missing,
                "stalled": topic.stalled,
                "lag": sum(topic.lag.values()),
                "gaps": dict(topic.gaps),
                "skipped": dict(topic.skipped),
            }
            for name, topic in status.topics.items()
        },
        "checkpoint": {
            "time": status.checkpoint_time,
            "problem": status.checkpoint_problem,
            "failures": status.checkpoint_failures,
        },
        "reload_ok": status.reload_ok,
        "definitions": definitions(),
        "monitors": [
            monitor_document(m.report, m.problems, m.report.past) for m in status.monitors
        ],
    }


def monitor_document(
    report: Report, problems: Mapping[str, str | None], past: Sequence[Alert]
) -> Document:
    settings = report.settings
    by = report.settings.segment_by
    firing = sorted(report.firing, key=lambda a: (bool(a.segment), not a.pages, a.fired_at))
    # Many segments' alerts must not crowd out the monitor's own.
    ended = sorted(past, key=lambda a: (bool(a.segment), -a.fired_at))[:LISTED_ALERTS]
    return {
        "name": settings.name,
        "topic": settings.topic,
        "state": report.state,
        "threshold": settings.threshold,
        "segment_by": by,
        "segments": len(report.slots),
        "alert_metrics": settings.alert_metrics,
        "floors": settings.alerts.floor,
        "last_event": seconds(report.clock or None),
        "clock": seconds(predicted_until(report) or None),
        "counters": {
            name: report.counters[name]
            for name in ("events", "labelled", "late", "backfilled", "filtered", "overflowed")
        },
        "rejected": dict(report.rejected),
        # A list, since JavaScript reorders keys that look like numbers.
        "windows": [_window(report, window) for window in report.overall.windows],
        "baseline": _baseline_status(report),
        "alert_count": sum(alert.pages for alert in firing),
        "warning_count": sum(not alert.pages for alert in firing),
        "alerts": [_alert(alert, by) for alert in firing[:LISTED_ALERTS]],
        "past_alert_count": len(past),
        "past_warning_count": sum(not alert.pages for alert in past),
        "past_alerts": [_alert(a, by) for a in sorted(ended, key=lambda a: -a.fired_at)],
        "silences": [name for name, is_on in report.silences.items() if is_on],
        "problems": {cause: text for cause, text in problems.items() if text},
        "worse_than_previous": _shortfalls(report.worse_than_previous, by),
        "worse_than_overall": _shortfalls(report.worse_than_overall[:LISTED_ALERTS], by),
        "estimate_warnings": _shortfalls(report.estimate_warnings, by),
        "labels": report.labels and _labels(report.labels),
        "versions": report.versions and _versions(report.versions),
        "comparisons": [_comparison(c, settings.compare) for c in report.comparisons],
    }


def series_document(
    report: Report,
    timeline: Timeline,
    past: Sequence[Alert],
    window: str,
    segment: Segment,
    charted: Iterable[str] = CHARTED,
) -> Document:
    """One series in one window, with the history of the `charted` metrics."""
    group, slot = _place(report, segment)
    counts = group.windows[window][slot]
    settings = report.settings
    document = figures(counts.sums[0]) if segment else _window(report, window)
    document |= curves(counts, _baseline_bins(group, slot), settings.threshold)
    if not segment:
        bins = report.predictions.windows[window].bins
        usual = _baseline_bins(report.predictions, 0)
        document["prediction_scores"] = distribution(_unlabelled(bins), _unlabelled(usual))
    own = [alert for alert in (*past, *report.firing) if alert.segment == segment]
    return document | {
        "baseline": _baselines(report, segment),
        "alerts": [_alert(alert, settings.segment_by) for alert in own[-LISTED_ALERTS:]],
        "history": _history(report, timeline, window, segment, charted),
    }


def segments_document(report: Report, window: str, names: Iterable[str] = METRICS) -> Document:
    group = report.segments or report.overall
    slots = list(report.slots.values())
    metrics = [METRICS[name] for name in names]
    sums = group.windows[window].sums[slots]
    overall = report.overall.windows[window].sums[0]
    baselines = {metric.name: group.baseline_values(metric)[slots] for metric in metrics}
    now = {metric.name: float(metric.values(overall)) for metric in metrics}
    paging = {alert.segment for alert in report.firing if alert.pages}
    warning = {alert.segment for alert in report.firing if not alert.pages}
    table = segment_table(report.slots, sums, baselines, now)
    return table | {
        "firing": [segment in paging for segment in report.slots],
        "warning": [segment in warning for segment in report.slots],
    }


def _place(report: Report, segment: Segment) -> tuple[SeriesReport, int]:
    if segment and report.segments:
        return report.segments, report.slots[segment]
    return report.overall, 0


def _window(report: Report, window: str) -> Document:
    drift = {name: float(value) for name, value in report.drift(window).items()}
    document = {"window": window, **figures(report.overall.windows[window].sums[0])}
    document["metrics"] = report.values(window) | {SCORE_DRIFT.name: drift["score_ks"]}
    predictions = round(report.predictions.windows[window].sums[0, COUNT])
    provisional = report.labels.provisional.get(window) if report.labels else None
    estimated = report.estimated.get(window)
    return document | {
        "predictions": predictions,
        "drift": drift,
        "expected": {
            name: levels[0]
            for name, metric in METRICS.items()
            if (levels := _expected(report, metric, window))
        },
        "provisional": provisional and figures(provisional.sums[0]),
        # An interval would cover only sampling noise, and an estimate's error is mostly bias.
        "estimated": estimated and {"metrics": figures(estimated.sums[0])["metrics"]},
    }


def _expected(
    report: Report, metric: Metric, window: str, times: Ints | None = None
) -> list[float] | None:
    """The level that the rhythm leads one to expect; None where that is just the baseline."""
    levels = report.expected(metric, window, times)
    has_rhythm = (np.abs(levels - report.baseline(metric)) > 10.0**-DIGITS).any()
    return levels.round(DIGITS).tolist() if has_rhythm else None


def _baseline_status(report: Report) -> Document:
    learning = report.learning
    refusal = learning.refusal
    raised = learning.raised
    return {
        "metrics": _baselines(report, ()),
        "progress": learning.progress,
        "final": learning.is_final,
        "events": learning.events,
        "positives": learning.positives,
        "negatives": learning.negatives,
        "detectable_drop": {name: float(drop) for name, drop in learning.detectable.items()},
        "refused": refusal and {"reason": refusal, "explanation": REFUSALS[refusal]},
        "raised": raised and asdict(raised) | {"time": seconds(raised.time)},
    }


def _versions(versions: VersionsReport) -> list[Document]:
    """Those that no longer serve come first, and then the others from the oldest."""
    gone = [version for version in versions.judged if version not in versions.serving]
    documents = []
    for version in [*gone, *versions.serving]:
        slot = versions.judged.get(version)
        windows = [
            {"window": window, **figures(counts.sums[slot])}
            for window, counts in versions.quality.windows.items()
            if slot is not None
        ]
        documents.append({"version": version, "serving": version not in gone, "windows": windows})
    return documents


def _labels(labels: LabelReport) -> Document:
    return {
        "coverage": labels.coverage,
        "pending": labels.pending,
        "waiting_labels": labels.waiting_labels,
        "mature_after": seconds(labels.mature_after),
        "suggested_mature_after": seconds(labels.suggested_mature_after),
        "matured_until": seconds(labels.matured_until or None),
        "judging_starts": seconds(labels.judging_starts),
        "doubts": [
            {"start": seconds(d.start), "end": seconds(d.end), "explanation": d.explanation}
            for d in labels.doubts
        ],
        "counters": dict(labels.counters),
        "rejected": dict(labels.rejected),
    }


def _comparison(comparison: Comparison, compared: Sequence[str]) -> Document:
    return {
        "challenger": comparison.challenger,
        "control": None if comparison.is_paired else compared[0],
        "window": comparison.window,
        "metrics": {name: shapes.difference(d) for name, d in comparison.differences.items()},
    }


def _baselines(report: Report, segment: Segment) -> dict[str, float]:
    if not segment:
        return {name: report.baseline(metric) for name, metric in METRICS.items()}
    group, slot = _place(report, segment)
    return {name: float(group.baseline_values(metric)[slot]) for name, metric in METRICS.items()}


def _baseline_bins(group: SeriesReport, slot: int) -> Floats:
    return group.baselines[slot].bins if group.reference.is_armed[slot] else NO_BINS


def _unlabelled(bins: Floats) -> Floats:
    score, positives, negatives = bins.T
    return np.column_stack([score, np.zeros(len(bins)), positives + negatives])


def _history(
    report: Report, timeline: Timeline, window: str, segment: Segment, charted: Iterable[str]
) -> Document:
    """Metrics in groups that share their times: those of labelled events, and of predictions."""
    group, slot = _place(report, segment)
    labelled = [name for name in charted if name in METRICS]
    signals = [] if segment else [name for name in charted if name in DRIFT_SIGNALS]
    document = {}
    if names := [name for name in labelled if name not in signals]:
        trace = timeline.labelled(window, segment)
        sums = group.windows[window].sums[slot]
        document["labelled"] = _trace(report, trace, judged_until(report), sums, names)
    if signals:
        sums = report.predictions.windows[window].sums[0].copy()
        sums[KS] = report.drift(window)["score_ks"]
        trace = timeline.predictions(window)
        document["predictions"] = _trace(report, trace, predicted_until(report), sums, signals)
    for history in () if segment else document.values():
        times = np.rint(np.array(history["time"]) * SECOND).astype(np.int64)
        for name in history["metrics"].keys() & METRICS.keys():
            history["metrics"][name]["expected"] = _expected(report, METRICS[name], window, times)
    return document


def _trace(report: Report, trace: Trace, now: int, latest: Floats, names: list[str]) -> Document:
    """The recorded points, and the present as the last."""
    earlier = trace.time < now
    time = np.append(trace.time[earlier], [now] if now else []) / SECOND
    sums = np.vstack([trace.sums[earlier], latest])[: len(time)]
    threshold = np.append(trace.threshold[earlier], report.settings.threshold)
    return {
        "time": time.round(3).tolist(),
        "threshold_changes": [
            {"time": float(time[i + 1]), "from": float(threshold[i]), "to": float(threshold[i + 1])}
            for i in np.flatnonzero(np.diff(threshold))
        ],
        "metrics": {name: columns(CHARTED[name], sums) for name in names},
    }


def _alert(alert: Alert, segment_by: Sequence[str]) -> Document:
    return shapes.alert(alert, segment_by) | {
        "drift": alert.is_drift,
        "incumbent": alert.incumbent if isinstance(alert, CanaryWarning) else None,
        "worst_value": None if alert.depth is None else float(alert.depth),
        "worst_segments": _shortfalls(alert.worst_segments, segment_by),
    }


def _shortfalls(shortfalls: Sequence[Shortfall], segment_by: Sequence[str]) -> list[Document]:
    return [
        {
            "metric": shortfall.metric,
            "segment": shapes.segment(shortfall.segment, segment_by),
            "value": shortfall.value,
            "reference": shortfall.reference,
        }
        for shortfall in shortfalls
    ]
