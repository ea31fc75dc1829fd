"""How far the traffic alone moves a metric, if the model is as good as in its baseline.

With the baseline's true and false positive rates, a span of P positives and N negatives is expected
to have the confusion cells

    TP = P * TPR    FN = P * (1 - TPR)    FP = N * FPR    TN = N * (1 - FPR)

Prevalence changes P and N. The mix of segments changes the two rates.
"""

import math
from typing import Any

from monitor.alerts.arrays import AP_EFFECT, AUC_EFFECT, FLAG_EFFECT, OF_NEGATIVES, OF_POSITIVES
from monitor.alerts.significance import total
from monitor.compiled import inner_kernel
from monitor.events import Floats
from monitor.stats.histogram import NEG, POS
from monitor.stats.metrics import NEGATIVES, POSITIVES, RATIO
from monitor.stats.sums import AP, AUC, FP, TP


@inner_kernel
def _share_at_rates(check: Any, sums: Floats, tpr: float, fpr: float) -> float:
    """The proportion that the positives and negatives of `sums` would have at these rates."""
    positives = total(sums, POSITIVES, 0)
    negatives = total(sums, NEGATIVES, 0)
    cells = positives * tpr, negatives * fpr, positives * (1 - tpr), negatives * (1 - fpr)
    hits = total(cells, check["hits"], 0)
    counted = hits + total(cells, check["misses"], 0)
    return float(hits / counted) if counted > 0 else math.nan


@inner_kernel
def _rates(sums: Floats) -> tuple[float, float]:
    tpr = sums[TP] / max(total(sums, POSITIVES, 0), 1e-300)
    fpr = sums[FP] / max(total(sums, NEGATIVES, 0), 1e-300)
    return tpr, fpr


@inner_kernel
def _average_precision(bins: Floats, negative_weight: float) -> float:
    true = false = summed = 0.0
    for row in range(len(bins) - 1, -1, -1):
        true += bins[row, POS]
        false += bins[row, NEG] * negative_weight
        summed += bins[row, POS] * true / (true + false)
    return summed / true


@inner_kernel
def prevalence_shift(check: Any, sums: Floats, bins: Floats, baseline: Floats) -> float:
    """What the prevalence of `sums` adds to the proportion, against that of the baseline."""
    usual_positives = total(baseline, POSITIVES, 0)
    usual_negatives = total(baseline, NEGATIVES, 0)
    if not check["follows_prevalence"] or usual_positives == 0 or usual_negatives == 0:
        return 0.0
    if check["column"] == RATIO:
        tpr, fpr = _rates(baseline)
        shift = _share_at_rates(check, sums, tpr, fpr) - _share_at_rates(check, baseline, tpr, fpr)
        return 0.0 if math.isnan(shift) else shift
    positives = total(sums, POSITIVES, 0)
    negatives = total(sums, NEGATIVES, 0)
    if positives == 0 or negatives == 0:
        return 0.0
    negative_weight = (usual_negatives / usual_positives) / (negatives / positives)
    return float(sums[AP] - _average_precision(bins, negative_weight))


@inner_kernel
def mix_shift(check: Any, sums: Floats, effects: Floats, baseline: Floats) -> float:
    """What the mix of a step adds to the proportion. `effects` are summed over its events."""
    if not check["follows_mix"]:
        return 0.0
    column = FLAG_EFFECT
    if check["column"] != RATIO:
        column = AUC_EFFECT if check["column"] == AUC else AP_EFFECT
    by_positives = effects[OF_POSITIVES, column] / max(total(sums, POSITIVES, 0), 1e-300)
    by_negatives = effects[OF_NEGATIVES, column] / max(total(sums, NEGATIVES, 0), 1e-300)
    if column != FLAG_EFFECT:
        return float(by_positives + by_negatives)
    tpr, fpr = _rates(baseline)
    mixed_tpr = min(max(tpr + by_positives, 0.0), 1.0)
    mixed_fpr = min(max(fpr + by_negatives, 0.0), 1.0)
    shift = _share_at_rates(check, sums, mixed_tpr, mixed_fpr)
    shift -= _share_at_rates(check, sums, tpr, fpr)
    return 0.0 if math.isnan(shift) else shift
