"""The table of metrics. Exporter, page, commands and alerts all read it.

Definitions are scikit-learn's. An undefined value is NaN here and is left out of every output.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.events import Floats
from monitor.stats.sums import (
    AP,
    AUC,
    FN,
    FP,
    KS,
    NEGATIVE_SPREAD,
    POSITIVE_SPREAD,
    SQUARE,
    TN,
    TP,
)

Z95 = 1.959963984540054
UP, DOWN, STEADY = 1, -1, 0  # which way is better; STEADY is worse for any move
RATIO = -1  # as a `column`: the metric is hits / (hits + misses)
Cells = tuple[int, ...]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    help: str
    hits: Cells = ()
    misses: Cells = ()  # with `hits`, the cells whose events are the metric's evidence
    column: int = RATIO  # or the column of a row of sums that holds the value
    hit_weight: float = 1.0  # F1 counts each hit twice
    formula: Callable[[Floats], Floats] | None = None  # no variance is known, so no alerts
    better: int = UP
    min_drop: float = 0.02  # smaller drops are not worth a page
    allowance: float = 0.05  # harmless wobble that is assumed before any has been seen
    relative: bool = False  # those two are shares of the baseline
    most_wobble: float = 0.2  # no larger drop is put down to wobble, however much has been seen
    has_interval: bool = False

    def values(self, sums: Floats) -> Floats:
        """The metric for each row of ranked `sums`."""
        with np.errstate(all="ignore"):
            if self.formula:
                return self.formula(sums)
            if self.column != RATIO:
                return sums[..., self.column]
            hits = self.hit_weight * _total(sums, self.hits)
            return hits / (hits + _total(sums, self.misses))

    def intervals(self, sums: Floats) -> tuple[Floats, Floats]:
        """95% bounds: DeLong's for AUC, else Wilson's on the effective sample size."""
        with np.errstate(all="ignore"):
            if self.column == AUC:
                middle, half = sums[..., AUC], Z95 * np.sqrt(auc_variance(sums))
            else:
                m = self.to_share(self.values(sums))
                k = Z95**2 / effective_size(sums, self.hits + self.misses)
                middle, half = (m + k / 2) / (1 + k), np.sqrt(k * m * (1 - m) + k * k / 4) / (1 + k)
            low, high = np.clip(middle - half, 0, 1), np.clip(middle + half, 0, 1)
            return self.from_share(low), self.from_share(high)

    def to_share(self, value: Any) -> Any:
        """The plain proportion of hits that gives `value`."""
        return value / (self.hit_weight - (self.hit_weight - 1) * value)

    def from_share(self, share: Any) -> Any:
        return self.hit_weight * share / (1 + (self.hit_weight - 1) * share)


def _total(sums: Floats, cells: Cells) -> Floats:
    total: Floats = sums[..., cells].sum(axis=-1)
    return total


def effective_size(sums: Floats, cells: Cells) -> Floats:
    """How many unweighted events hold as much evidence as these cells do (Kish)."""
    return _total(sums, cells) ** 2 / np.maximum(_total(sums[..., SQUARE:], cells), 1e-300)


def auc_variance(sums: Floats) -> Floats:
    """DeLong, DeLong and Clarke-Pearson (1988). NaN with fewer than two of either class."""
    spare = [effective_size(sums, cells) - 1 for cells in (POSITIVES, NEGATIVES)]
    positives, negatives = (np.where(n > 1e-9, n, np.nan) for n in spare)
    return sums[..., POSITIVE_SPREAD] / positives + sums[..., NEGATIVE_SPREAD] / negatives


def _mcc(sums: Floats) -> Floats:
    tp, fp, fn, tn = (sums[..., cell] for cell in (TP, FP, FN, TN))
    mcc: Floats = (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    return mcc


POSITIVES, NEGATIVES, FLAGGED, PASSED = (TP, FN), (FP, TN), (TP, FP), (FN, TN)
RIGHT, WRONG = (TP, TN), (FP, FN)

# fmt: off
METRICS = {metric.name: metric for metric in [
    Metric("roc_auc", "ROC AUC", "Chance that a positive scores above a negative.",
           POSITIVES, NEGATIVES, AUC, min_drop=0.01, allowance=0.025, most_wobble=0.1,
           has_interval=True),
    Metric("average_precision", "Average precision", "Area under the precision-recall curve.",
           POSITIVES, (), AP),
    Metric("precision", "Precision", "Share of flagged events that are positive.",
           (TP,), (FP,), has_interval=True),
    Metric("recall", "Recall", "Share of positives that are flagged.",
           (TP,), (FN,), has_interval=True),
    Metric("f1", "F1", "Harmonic mean of precision and recall.", (TP,), WRONG, hit_weight=2),
    Metric("accuracy", "Accuracy", "Share of decisions that are right.", RIGHT, WRONG),
    Metric("error_rate", "Error rate", "Share of decisions that are wrong.",
           WRONG, RIGHT, better=DOWN),
    Metric("specificity", "Specificity", "Share of negatives that are not flagged.", (TN,), (FP,)),
    Metric("false_positive_rate", "False positive rate", "Share of negatives that are flagged.",
           (FP,), (TN,), better=DOWN),
    Metric("false_negative_rate", "False negative rate", "Share of positives that are missed.",
           (FN,), (TP,), better=DOWN),
    Metric("mcc", "MCC", "Matthews correlation of decisions and labels.", formula=_mcc),
    Metric("prevalence", "Prevalence", "Share of labelled events that are positive.",
           POSITIVES, NEGATIVES, better=STEADY, min_drop=0.2, allowance=0.35, relative=True),
    Metric("flag_rate", "Flag rate", "Share of predictions that are flagged.",
           FLAGGED, PASSED, better=STEADY, min_drop=0.2, allowance=0.35, relative=True),
]}

SCORE_DRIFT = Metric(
    "score_drift", "Score drift", "Kolmogorov-Smirnov distance from the baseline's scores.",
    FLAGGED, PASSED, KS, better=DOWN, min_drop=0.08, allowance=0.1,
)
# fmt: on

# These need no labels, so they watch every prediction. They warn rather than page.
DRIFT_SIGNALS = {metric.name: metric for metric in (METRICS["flag_rate"], SCORE_DRIFT)}

ALERTABLE = [name for name, metric in METRICS.items() if metric.formula is None]
