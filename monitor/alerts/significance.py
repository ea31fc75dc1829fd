"""Is a proportion really worse than its reference? The one test behind every alert.

Each metric is treated as a proportion with an effective sample size, the n for which p(1 - p) / n
is its variance. Two proportions are compared by their likelihood ratio, which holds near 0 and 1
too, and a drop counts when

    drop² > z² * variance + min_drop²
"""

import math
from typing import Any

import numpy as np

from monitor.alerts.arrays import REFERENCE
from monitor.alerts.checks import as_table, plan_checks
from monitor.compiled import inner_kernel
from monitor.events import Floats
from monitor.stats import metrics
from monitor.stats.histogram import NEG, POS, SCORE
from monitor.stats.metrics import (
    FLAGGED,
    MIN_EVIDENCE,
    NEGATIVES,
    PASSED,
    POSITIVES,
    RATIO,
    STEADY,
    Metric,
)
from monitor.stats.sums import AUC, KS, NEGATIVE_SPREAD, POSITIVE_SPREAD, SQUARE

# For a comparison that is made now and then, and not after every step: chance reaches it once in
# 30,000 times.
ONE_LOOK_Z = 4.0

NO_BINS = np.empty((0, 3))

total = inner_kernel(metrics.total)
kish_size = inner_kernel(metrics.kish_size)
delong_variance = inner_kernel(metrics.delong_variance)


@inner_kernel
def size_of(sums: Floats, cells: int) -> float:
    return float(kish_size(total(sums, cells, 0), total(sums, cells, SQUARE)))


@inner_kernel
def rarer_class(sums: Floats) -> float:
    return min(size_of(sums, POSITIVES), size_of(sums, NEGATIVES))


@inner_kernel
def counted_weight(check: Any, sums: Floats) -> float:
    """What a block counts for when a check is averaged over blocks."""
    cells = POSITIVES if check["column"] == AUC else check["hits"] | check["misses"]
    return float(total(sums, cells, 0))


@inner_kernel
def share_of(check: Any, sums: Floats, bins: Floats, cut: float) -> float:
    """The check's proportion, from ranked sums. NaN where it is undefined."""
    weight = total(sums, check["hits"] | check["misses"], 0)
    if weight == 0:
        return math.nan
    if check["column"] == RATIO:
        return float(total(sums, check["hits"], 0) / weight)
    if check["column"] != KS:
        return float(sums[check["column"]])
    below = 0.0
    for row in range(len(bins)):
        if bins[row, SCORE] > cut:
            break
        # A tie counts as half, so that scores which leave it are seen whichever way they go.
        below += (bins[row, POS] + bins[row, NEG]) * (0.5 if bins[row, SCORE] == cut else 1.0)
    return float(min(1.0, below / weight))


@inner_kernel
def class_costs(sums: Floats) -> tuple[float, float]:
    """What one positive and one negative add to AUC's variance, beside a coin with AUC's odds.

    Two imaginary events of cost 1 keep a small sample with no spread from looking exact.
    """
    coin = max(sums[AUC] * (1 - sums[AUC]), 1e-12)
    positives = size_of(sums, POSITIVES)
    negatives = size_of(sums, NEGATIVES)
    positive_cost = (positives * sums[POSITIVE_SPREAD] / coin + 2) / (positives + 2)
    negative_cost = (negatives * sums[NEGATIVE_SPREAD] / coin + 2) / (negatives + 2)
    return positive_cost, negative_cost


@inner_kernel
def _typical_weight(sums: Floats, cells: int) -> float:
    weight = total(sums, cells, 0)
    return float(total(sums, cells, SQUARE) / weight) if weight > 0 else 0.0


@inner_kernel
def size_at_costs(check: Any, sums: Floats, positive_cost: float, negative_cost: float) -> float:
    """The effective sample size. The costs matter only for AUC."""
    if check["column"] == AUC:
        if rarer_class(sums) == 0:
            return 0.0
        positives = size_of(sums, POSITIVES)
        negatives = size_of(sums, NEGATIVES)
        return float(1 / delong_variance(positive_cost, positives, negative_cost, negatives))
    cells = check["hits"] | check["misses"]
    weight = total(sums, cells, 0)
    if weight == 0:
        return 0.0
    # Kish's size is the weight over the typical weight. It is too kind when the heavy events are
    # on the rarer side, where they move the proportion most, so each side's counts by its effect.
    typical = _typical_weight(sums, cells)
    if check["column"] == RATIO:
        share = total(sums, check["hits"], 0) / weight
        by_effect = (1 - share) * _typical_weight(sums, check["hits"])
        by_effect += share * _typical_weight(sums, check["misses"])
        typical = max(typical, by_effect)
    elif check["column"] == KS:
        typical = max(_typical_weight(sums, FLAGGED), _typical_weight(sums, PASSED))
    return float(weight / typical) if typical > 0 else 0.0


@inner_kernel
def sample_size(check: Any, sums: Floats, reference: Any) -> float:
    """A small sample can look falsely calm, so it is never taken to be calmer than the baseline."""
    positive_cost = reference["positive_cost"]
    negative_cost = reference["negative_cost"]
    if check["column"] == AUC:
        own_positive, own_negative = class_costs(sums)
        positive_cost = max(own_positive, positive_cost)
        negative_cost = max(own_negative, negative_cost)
    return size_at_costs(check, sums, positive_cost, negative_cost)


@inner_kernel
def has_evidence(check: Any, sums: Floats, size: float) -> bool:
    """Whether a verdict on these events would rest on more than a handful."""
    return size >= MIN_EVIDENCE and (check["column"] != AUC or rarer_class(sums) >= MIN_EVIDENCE)


@inner_kernel
def measure_reference(check: Any, sums: Floats, bins: Floats, reference: Any) -> None:
    """Fill in a REFERENCE from a baseline's ranked sums and bins."""
    if check["column"] == KS:
        left = check["quantile"] * total(sums, POSITIVES | NEGATIVES, 0)
        for row in range(len(bins)):
            reference["cut"] = bins[row, SCORE]
            left -= bins[row, POS] + bins[row, NEG]
            if left <= 0:
                break
    positive_cost = negative_cost = 1.0
    if check["column"] == AUC and rarer_class(sums) > 0:
        positive_cost, negative_cost = class_costs(sums)
    reference["positive_cost"] = positive_cost
    reference["negative_cost"] = negative_cost
    if math.isnan(check["given"]):
        reference["share"] = share_of(check, sums, bins, reference["cut"])
        reference["size"] = size_at_costs(check, sums, positive_cost, negative_cost)
    else:
        reference["share"] = check["given"]
        reference["size"] = math.inf


@inner_kernel
def _divergence(a: float, b: float) -> float:
    """Kullback and Leibler's, of a coin with odds `a` from one with odds `b`."""
    of_hits = a * math.log(a / b) if a > 0 else 0.0
    of_misses = (1 - a) * math.log((1 - a) / (1 - b)) if a < 1 else 0.0
    return of_hits + of_misses


@inner_kernel
def gap_variance(share: float, size: float, other: float, other_size: float) -> float:
    """The variance that gives `share - other` the z of its likelihood ratio."""
    is_exact = math.isinf(other_size)
    pooled = other if is_exact else (share * size + other * other_size) / (size + other_size)
    pooled = min(max(pooled, 1e-9), 1 - 1e-9)
    if abs(share - other) < 1e-6:
        return pooled * (1 - pooled) * (1 / size + 1 / other_size)
    log_ratio = size * _divergence(share, pooled)
    if not is_exact:
        log_ratio += other_size * _divergence(other, pooled)
    return (share - other) ** 2 / max(2 * log_ratio, 1e-300)


@inner_kernel
def worse_side(check: Any, share: float, expected: float) -> float:
    """1 if lower is worse, and -1 if higher is. A drop is this times `expected - share`."""
    if check["better"] == STEADY:
        return 1.0 if share < expected else -1.0
    return float(check["better"])


@inner_kernel
def drop_scale(check: Any, baseline: float) -> float:
    """What turns an amount in the metric's own terms, such as `min_drop`, into a proportion."""
    if check["relative"]:
        return min(baseline, 1 - baseline)
    weight = check["hit_weight"]
    return float((1 + (weight - 1) * baseline) ** 2 / weight)


@inner_kernel
def strength(drop: float, variance: float, z: float, min_drop: float) -> float:
    """Above 1 when `drop` is both significant at `z` and large enough to matter."""
    return drop / math.sqrt(z * z * variance + min_drop * min_drop + 1e-300)


@inner_kernel
def critical_z(chance: float) -> float:
    """The z that a normal variable exceeds with this small chance, from its tail expansion."""
    z = 3.0
    for _ in range(3):
        z = math.sqrt(-2 * math.log(min(chance, 0.01) * (z + 1 / z) * math.sqrt(2 * math.pi)))
    return z


class OneLook:
    """Compares rows of ranked sums with a reference period, in one metric."""

    def __init__(self, metric: Metric, reference_sums: Floats) -> None:
        self._metric = metric
        self._check = as_table(plan_checks([metric], {}, {}, has_mix=False))[0]
        self._reference = np.zeros(1, REFERENCE)[0]
        self._sums = reference_sums
        measure_reference(self._check, reference_sums, NO_BINS, self._reference)

    def shortfall(self, sums: Floats) -> float:
        """Above 1 when `sums` are significantly worse."""
        check = self._check
        usual = self._reference["share"]
        size = sample_size(check, sums, self._reference)
        if not has_evidence(check, sums, size):
            return 0.0
        if not has_evidence(check, self._sums, self._reference["size"]):
            return 0.0
        if check["follows_prevalence"] and rarer_class(sums) < MIN_EVIDENCE:
            return 0.0
        share = share_of(check, sums, NO_BINS, 0.0)
        scale = drop_scale(check, usual)
        drop = worse_side(check, share, usual) * (usual - share)
        variance = gap_variance(share, size, usual, self._reference["size"])
        return strength(drop, variance, ONE_LOOK_Z, scale * self._metric.min_drop)

    def detectable_drop(self) -> float:
        """About the smallest drop from the reference that any amount of data could show."""
        usual = self._reference["share"]
        if self._reference["size"] == 0:
            return math.nan
        noise = ONE_LOOK_Z * math.sqrt(usual * (1 - usual) / self._reference["size"])
        drop = math.hypot(noise, drop_scale(self._check, usual) * self._metric.min_drop)
        return float(self._metric.from_share(usual) - self._metric.from_share(usual - drop))
