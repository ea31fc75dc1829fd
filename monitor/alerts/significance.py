"""Is a metric really worse than its reference? The one test behind every alert.

Each metric is treated as a proportion with an effective sample size.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import inner_kernel
from monitor.events import Floats
from monitor.stats.metrics import RATIO, STEADY, Metric
from monitor.stats.sums import AUC, KS, NEGATIVE_SPREAD, POSITIVE_SPREAD, SQUARE

MIN_EVIDENCE = 10  # no verdict on a smaller effective sample
ONE_LOOK_Z = 4.0  # for comparisons outside the scan, and for saying what a baseline can detect

# A metric as kernels see it. `hits` and `misses` are bit sets of confusion cells.
TEST = np.dtype(
    [(name, "i8") for name in ("column", "hits", "misses", "better", "relative")]
    + [(name, "f8") for name in ("hit_weight", "min_drop", "allowance", "most_wobble")]
)

# A reference is a row of these. Its size is infinite when the user gave the value.
SHARE, SIZE, POSITIVE_COST, NEGATIVE_COST = range(4)
NO_REFERENCE = (math.nan, 0.0, 0.0, 0.0)


def as_tests(metrics: Sequence[Metric]) -> NDArray[Any]:
    rows = []
    for m in metrics:
        hits, misses = (sum(1 << cell for cell in cells) for cells in (m.hits, m.misses))
        rows.append(
            (
                m.column,
                hits,
                misses,
                m.better,
                m.relative,
                m.hit_weight,
                m.min_drop,
                m.allowance,
                m.most_wobble,
            )
        )
    return np.array(rows, TEST)


@inner_kernel
def weigh(sums: Floats, cells: int) -> tuple[float, float]:
    """The total weight and the effective size of some confusion cells."""
    weight = square = 0.0
    for cell in range(4):
        if cells >> cell & 1:
            weight += sums[cell]
            square += sums[SQUARE + cell]
    return weight, weight * weight / square if square > 0 else 0.0


@inner_kernel
def measure(test: Any, sums: Floats, reference: Floats) -> tuple[float, float, float, float]:
    """`sums` in the form of a reference. The share is NaN where the metric is undefined."""
    weight, size = weigh(sums, test["hits"] | test["misses"])
    if size == 0:
        return math.nan, 0.0, 0.0, 0.0
    if test["column"] == RATIO:
        return weigh(sums, test["hits"])[0] / weight, size, 0.0, 0.0
    share = sums[test["column"]]
    if test["column"] != AUC:
        return share, size, 0.0, 0.0
    if math.isnan(share):
        return math.nan, 0.0, 0.0, 0.0
    # What one event of each class adds to the variance, beside a coin flip. A small sample
    # can look falsely calm, so it is never taken to be calmer than the reference.
    positives, negatives = weigh(sums, test["hits"])[1], weigh(sums, test["misses"])[1]
    coin = max(share * (1 - share), 1e-12)
    positive_cost = (positives * sums[POSITIVE_SPREAD] / coin + 2) / (positives + 2)
    negative_cost = (negatives * sums[NEGATIVE_SPREAD] / coin + 2) / (negatives + 2)
    variance = max(positive_cost, reference[POSITIVE_COST]) / positives
    variance += max(negative_cost, reference[NEGATIVE_COST]) / negatives
    return share, 1 / variance, positive_cost, negative_cost


@inner_kernel
def _divergence(a: float, b: float) -> float:
    hit = a * math.log(a / b) if a > 0 else 0.0
    return hit + ((1 - a) * math.log((1 - a) / (1 - b)) if a < 1 else 0.0)


@inner_kernel
def gap_variance(test: Any, m: float, n: float, m0: float, n0: float) -> float:
    """The variance that gives m - m0 its likelihood-ratio z, which holds near 0 and 1 too."""
    if test["column"] == KS:  # the widest gap is mostly near the median
        return (1 / n + 1 / n0) / 4
    pooled = m0 if math.isinf(n0) else (m * n + m0 * n0) / (n + n0)
    pooled = min(max(pooled, 1e-9), 1 - 1e-9)
    if abs(m - m0) < 1e-6:
        return pooled * (1 - pooled) * (1 / n + 1 / n0)
    surprise = n * _divergence(m, pooled)
    if not math.isinf(n0):
        surprise += n0 * _divergence(m0, pooled)
    return (m - m0) ** 2 / max(2 * surprise, 1e-300)


@inner_kernel
def drop(test: Any, m: float, m0: float) -> float:
    return abs(m - m0) if test["better"] == STEADY else float(test["better"] * (m0 - m))


@inner_kernel
def tolerance(test: Any, m0: float, unknown: float) -> float:
    """The drop that never fires. `unknown` falls from 1 to 0 as real wobble gets known."""
    k = test["hit_weight"]
    scale = min(m0, 1 - m0) if test["relative"] else (1 + (k - 1) * m0) ** 2 / k
    return float(scale * math.sqrt(test["min_drop"] ** 2 + unknown * test["allowance"] ** 2))


@inner_kernel
def strength(gap: float, variance: float, z: float, tolerated: float) -> float:
    """Above 1 when `gap` is both significant at `z` and large enough to matter."""
    return gap / math.sqrt(z * z * variance + tolerated * tolerated + 1e-300)


@inner_kernel
def critical_z(chance: float) -> float:
    """The z that a normal variable exceeds with this small chance, from its tail expansion."""
    z = 3.0
    for _ in range(3):
        z = math.sqrt(-2 * math.log(min(chance, 0.01) * (z + 1 / z) * math.sqrt(2 * math.pi)))
    return z


def as_reference(metric: Metric, sums: Floats) -> Floats:
    return np.array(measure(as_tests([metric])[0], sums, np.array(NO_REFERENCE)))


def shortfall(metric: Metric, sums: Floats, reference_sums: Floats) -> float:
    """One look at two rows of ranked sums: above 1 when the first is significantly worse."""
    test, reference = as_tests([metric])[0], as_reference(metric, reference_sums)
    m, n, _, _ = measure(test, sums, reference)
    m0, n0 = reference[SHARE], reference[SIZE]
    if min(n, n0) < MIN_EVIDENCE:
        return 0.0
    variance = gap_variance(test, m, n, m0, n0)
    return strength(drop(test, m, m0), variance, ONE_LOOK_Z, tolerance(test, m0, 0.0))


def detectable_drop(metric: Metric, baseline_sums: Floats) -> float:
    """About the smallest drop from this baseline that any amount of data could show."""
    m0, n0 = as_reference(metric, baseline_sums)[:2]
    if n0 == 0:
        return math.nan
    noise = ONE_LOOK_Z * math.sqrt(m0 * (1 - m0) / n0)
    gap = math.hypot(noise, tolerance(as_tests([metric])[0], m0, 0.0))
    return float(metric.from_share(m0) - metric.from_share(m0 - gap))
