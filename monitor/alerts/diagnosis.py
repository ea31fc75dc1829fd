"""What an alert says beyond its numbers: its cause, what else moved, and the worst segments."""

import math
from collections.abc import Mapping

from monitor.alerts.alert import MOVED_KS, Alert, Cause, Shortfall
from monitor.alerts.arrays import GATHERING
from monitor.alerts.checks import NO_CHECK
from monitor.alerts.detector import Change, Detector
from monitor.alerts.significance import OneLook
from monitor.segments.slots import Segment
from monitor.stats.counts import Counts
from monitor.stats.metrics import METRICS, Metric, cells, effective_size
from monitor.stats.sums import COUNT, END, FN, FP, KS, START, TN, TP

KS_AT_1_PERCENT = 1.63  # the critical value of the two-sample Kolmogorov-Smirnov test
WORST_SEGMENTS = 3
NAMED_STRENGTH = 0.75  # z = 3: the alert has shown that something fell, so less proof will do


def fired_alert(change: Change, segment: Segment, *, is_drift: bool) -> Alert:
    metric = change.check.metric
    sums = change.sums
    value = float(metric.values(sums))
    low, high = map(float, metric.intervals(sums))
    distance = float(sums[KS])
    has_baseline = not math.isnan(distance)
    sizes = (effective_size(row, cells(TP, FP, FN, TN)) for row in (sums, change.baseline_sums))
    noise = KS_AT_1_PERCENT * math.sqrt(sum(1 / max(float(size), 1) for size in sizes))
    cause: Cause = "scores" if is_drift else _cause(change, value)
    is_moved = abs(change.expected - change.baseline) > metric.min_drop / 2 * (
        change.baseline if metric.relative else 1
    )
    has_expected = is_moved and metric.column != KS and not change.against_floor
    return Alert(
        metric=metric.name,
        segment=segment,
        is_drift=is_drift,
        against="floor" if change.against_floor else "baseline",
        value=value,
        interval=None if math.isnan(low) or metric.column == KS else (low, high),
        baseline=change.check.floor if change.against_floor else change.baseline,
        depth=value,
        span_events=int(sums[COUNT]),
        since=int(sums[START]),
        fired_at=int(sums[END]),
        prevalence=_moved_prevalence(change, cause) if has_baseline and not is_drift else None,
        score_distance=distance if has_baseline else None,
        scores_moved=distance > max(MOVED_KS, noise),
        cause=cause,
        expected=change.expected if has_expected else None,
    )


def _cause(change: Change, value: float) -> Cause:
    """Prevalence or the mix is the cause when it accounts for half of the drop."""
    better = change.check.metric.better
    by_prevalence = -better * change.by_prevalence
    if change.check.model_check != NO_CHECK:
        is_mix = change.check.has_mix and by_prevalence < -better * change.by_traffic / 2
        return "mix" if is_mix else "prevalence"
    drop = better * (change.baseline - value)
    return "prevalence" if change.against_floor and 0 < drop / 2 < by_prevalence else "model"


def _moved_prevalence(change: Change, cause: Cause) -> tuple[float, float] | None:
    prevalence = METRICS["prevalence"]
    if (
        cause != "prevalence"
        and OneLook(prevalence, change.baseline_sums).shortfall(change.sums) <= 1
    ):
        return None
    return float(prevalence.values(change.baseline_sums)), float(prevalence.values(change.sums))


def worst_segments(
    alert: Alert, metric: Metric, overall: Counts, segments: Detector, shown: Mapping[Segment, int]
) -> tuple[Shortfall, ...]:
    """The segments that fell most clearly over an overall alert's span."""
    used = max(shown.values(), default=-1) + 1
    baselines = segments.baselines(used)
    is_armed = segments.series(used)["phase"] != GATHERING
    ranked = []
    for segment, slot in shown.items():
        sums = segments.since(slot, alert.since).ranked().sums[0]
        usual = baselines.sums[slot] if is_armed[slot] else overall.sums[0]
        if not metric.better * (metric.values(usual) - metric.values(sums)) < 0:
            strength = OneLook(metric, usual).shortfall(sums)
            if strength > NAMED_STRENGTH:
                values = float(metric.values(sums)), float(metric.values(usual))
                ranked.append((strength, Shortfall(metric.name, segment, *values)))
    ranked.sort(key=lambda item: -item[0])
    return tuple(shortfall for _, shortfall in ranked[:WORST_SEGMENTS])
