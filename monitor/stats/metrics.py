"""The table of metrics. Exporter, page, commands and alerts all read it.

Definitions are scikit-learn's. An undefined value is NaN here and is left out of every output.

Most metrics are a proportion: the weight of some confusion cells, the hits, over that of the hits
and misses together. Its variance is p(1 - p) / n, where n is Kish's effective sample size,
(sum of weights)² / (sum of squared weights). Without weights, n is the number of events.

`total`, `kish_size` and `delong_variance` use nothing but arithmetic on `sums[column]`. They
therefore work on one row and on many rows at once, and the alert rule compiles these same
functions.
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

# Which way is better. For a STEADY metric, a move either way is for the worse.
UP = 1
DOWN = -1
STEADY = 0

RATIO = -1  # as a `column`: the metric is hits / (hits + misses)

MIN_EVIDENCE = 10  # no verdict rests on a smaller effective sample of a class
AMPLE = 30  # with fewer of a class, the spread of its DeLong placements is too poorly known
AMPLE_MISRANKED = 5  # the same holds near an AUC of 1, as for a proportion with under 5 misses

Cells = int  # a set of confusion cells, with one bit for each


def cells(*columns: int) -> Cells:
    return sum(1 << column for column in columns)


POSITIVES = cells(TP, FN)
NEGATIVES = cells(FP, TN)
FLAGGED = cells(TP, FP)
PASSED = cells(FN, TN)
RIGHT = cells(TP, TN)
WRONG = cells(FP, FN)


def total(sums: Any, chosen: Cells, first: int) -> Any:
    """The sum of some cells' weights if `first` is 0, or of their squares if it is SQUARE."""
    found = 0.0
    for cell in range(4):
        if chosen >> cell & 1:
            found = found + sums[first + cell]
    return found


def kish_size(weight: Any, square: Any) -> Any:
    """How many unweighted events hold as much evidence as these do. 0 if there are none."""
    return weight * weight / (square + 1e-300)


def delong_variance(
    positive_spread: Any, positives: Any, negative_spread: Any, negatives: Any
) -> Any:
    """AUC's variance, from that of each class's placements (DeLong and others, 1988)."""
    return positive_spread / positives + negative_spread / negatives


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    help: str
    hits: Cells = 0
    misses: Cells = 0  # with `hits`, the cells whose events are the metric's evidence
    column: int = RATIO  # or the column of a row of sums that holds the value
    hit_weight: float = 1.0  # F1 counts each hit twice
    formula: Callable[[Floats], Floats] | None = None  # no variance is known, so no alerts
    better: int = UP
    min_drop: float = 0.02  # smaller drops are not worth a page
    allowance: float = 0.03  # the daily swing that is assumed before any day has been seen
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
            hits = self.hit_weight * weight_of(sums, self.hits)
            return hits / (hits + weight_of(sums, self.misses))

    def evidence(self, sums: Floats) -> Floats:
        """The effective number of events that the value rests on. For AUC, of the rarer class."""
        if self.column == AUC:
            return rarer_class(sums)
        return effective_size(sums, self.hits | self.misses)

    def intervals(self, sums: Floats) -> tuple[Floats, Floats]:
        """95% bounds: `auc_interval` for AUC, else Wilson's on the effective sample size."""
        with np.errstate(all="ignore"):
            if self.column == AUC:
                return auc_interval(sums)
            low, high = proportion_interval(self.to_share(self.values(sums)), self.evidence(sums))
            return self.from_share(low), self.from_share(high)

    def to_share(self, value: Any) -> Any:
        """The plain proportion of hits that gives `value`."""
        return value / (self.hit_weight - (self.hit_weight - 1) * value)

    def from_share(self, share: Any) -> Any:
        return self.hit_weight * share / (1 + (self.hit_weight - 1) * share)


def weight_of(sums: Floats, chosen: Cells, first: int = 0) -> Floats:
    """`total` for each row of `sums`."""
    found: Floats = total(np.moveaxis(sums, -1, 0), chosen, first)
    return found


def effective_size(sums: Floats, chosen: Cells) -> Floats:
    size: Floats = kish_size(weight_of(sums, chosen), weight_of(sums, chosen, SQUARE))
    return size


def rarer_class(sums: Floats) -> Floats:
    """The effective number of positives or of negatives, whichever is less."""
    return np.minimum(effective_size(sums, POSITIVES), effective_size(sums, NEGATIVES))


def proportion_interval(share: Floats, size: Floats) -> tuple[Floats, Floats]:
    """Wilson's interval, widened where it is known to miss too often.

    That is the bound toward 0 with up to three hits, and toward 1 with up to three misses. Brown,
    Cai and DasGupta (2001) take those from the Poisson distribution.
    """
    pull = Z95**2 / size
    middle = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)

    def poisson_bound(events: Floats) -> Floats:
        # The means at which one, two or three events or more have a chance of 5%.
        means = np.interp(events, [0, 1, 2, 3], [0, 0.0513, 0.3554, 0.8177])
        return np.where(events < 3.5, means / size, 1)

    low = np.minimum(middle - half, poisson_bound(share * size))
    high = np.maximum(middle + half, 1 - poisson_bound((1 - share) * size))
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def auc_variance(sums: Floats) -> Floats:
    """DeLong's. NaN with fewer than two of either class."""
    spare = [effective_size(sums, chosen) - 1 for chosen in (POSITIVES, NEGATIVES)]
    positives, negatives = (np.where(n > 1e-9, n, np.nan) for n in spare)
    variance: Floats = delong_variance(
        sums[..., POSITIVE_SPREAD], positives, sums[..., NEGATIVE_SPREAD], negatives
    )
    return variance


def hanley_mcneil_variance(auc: Floats, positives: Floats, negatives: Floats) -> Floats:
    """The variance that AUC would have if this were its true value. It needs no observed spread."""
    mean_size = (positives + negatives) / 2
    shape = (1 - auc) / (2 - auc) + auc / (1 + auc)
    return auc * (1 - auc) * (1 + (mean_size - 1) * shape) / (positives * negatives)


def auc_interval(sums: Floats) -> tuple[Floats, Floats]:
    """DeLong's interval where both classes are ample, and else a score interval.

    A few positives that all happen to rank high have no spread, and DeLong's interval collapses.
    The score interval holds every true value from which the observed one is within Z95 of Hanley
    and McNeil's standard errors. With fewer than two of a class there is no interval.
    """
    auc = sums[..., AUC]
    variance = auc_variance(sums)
    low = np.array(np.clip(auc - Z95 * np.sqrt(variance), 0, 1))
    high = np.array(np.clip(auc + Z95 * np.sqrt(variance), 0, 1))
    rarer = rarer_class(sums)
    few = (rarer < AMPLE) | (rarer * np.minimum(auc, 1 - auc) < AMPLE_MISRANKED)
    few &= ~np.isnan(variance)
    if few.any():
        observed = auc[few]
        positives = effective_size(sums[few], POSITIVES)
        negatives = effective_size(sums[few], NEGATIVES)
        # Both bounds are found at once by bisection, between the observed value and 0 or 1.
        inside = np.stack([observed, observed])
        outside = np.stack([np.zeros_like(observed), np.ones_like(observed)])
        for _ in range(20):
            middle = (inside + outside) / 2
            spread = hanley_mcneil_variance(middle, positives, negatives)
            is_inside = (middle - observed) ** 2 <= Z95**2 * spread
            inside = np.where(is_inside, middle, inside)
            outside = np.where(is_inside, outside, middle)
        low[few], high[few] = inside
    return low[()], high[()]


def _mcc(sums: Floats) -> Floats:
    tp, fp, fn, tn = (sums[..., cell] for cell in (TP, FP, FN, TN))
    mcc: Floats = (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    return mcc


# fmt: off
METRICS = {metric.name: metric for metric in [
    Metric("roc_auc", "ROC AUC", "Chance that a positive scores above a negative.",
           POSITIVES, NEGATIVES, AUC, min_drop=0.01, allowance=0.015, most_wobble=0.07,
           has_interval=True),
    Metric("average_precision", "Average precision", "Area under the precision-recall curve.",
           POSITIVES, column=AP),
    Metric("precision", "Precision", "Share of flagged events that are positive.",
           cells(TP), cells(FP), has_interval=True),
    Metric("recall", "Recall", "Share of positives that are flagged.",
           cells(TP), cells(FN), has_interval=True),
    Metric("f1", "F1", "Harmonic mean of precision and recall.", cells(TP), WRONG, hit_weight=2),
    Metric("accuracy", "Accuracy", "Share of decisions that are right.", RIGHT, WRONG),
    Metric("error_rate", "Error rate", "Share of decisions that are wrong.",
           WRONG, RIGHT, better=DOWN),
    Metric("specificity", "Specificity", "Share of negatives that are not flagged.",
           cells(TN), cells(FP)),
    Metric("false_positive_rate", "False positive rate", "Share of negatives that are flagged.",
           cells(FP), cells(TN), better=DOWN),
    Metric("false_negative_rate", "False negative rate", "Share of positives that are missed.",
           cells(FN), cells(TP), better=DOWN),
    Metric("mcc", "MCC", "Matthews correlation of decisions and labels.", formula=_mcc),
    Metric("prevalence", "Prevalence", "Share of labelled events that are positive.",
           POSITIVES, NEGATIVES, better=STEADY, min_drop=0.2, allowance=0.3, relative=True,
           most_wobble=1),
    Metric("flag_rate", "Flag rate", "Share of predictions that are flagged.",
           FLAGGED, PASSED, better=STEADY, min_drop=0.2, allowance=0.3, relative=True,
           most_wobble=1),
]}

SCORE_DRIFT = Metric(
    "score_drift", "Score drift", "Kolmogorov-Smirnov distance from the baseline's scores.",
    FLAGGED, PASSED, KS, better=DOWN, min_drop=0.08, allowance=0.12, most_wobble=1,
)
# fmt: on

# These need no labels, so they watch every prediction. They warn rather than page.
DRIFT_SIGNALS = {metric.name: metric for metric in (METRICS["flag_rate"], SCORE_DRIFT)}

ALERTABLE = [name for name, metric in METRICS.items() if metric.formula is None]
