"""The difference between two models, with its interval.

Paired, on the same events: DeLong's test for AUC, and the delta method for precision and recall.
Both take the variance of each event's own contribution to the difference, so the noise that the
models share drops out. Unpaired, on different events: the two variances add up.

A variance that is estimated from few events is too often too small. With fewer than AMPLE of a
class it is therefore taken as it would be if the models were equal, and with fewer than
MIN_EVIDENCE there is no verdict.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from monitor.events import NEGATIVE, POSITIVE, Bools, Events, Floats
from monitor.settings import MonitorSettings
from monitor.stats.counts import Counts
from monitor.stats.metrics import (
    AMPLE,
    METRICS,
    MIN_EVIDENCE,
    NEGATIVES,
    POSITIVES,
    Z95,
    auc_variance,
    effective_size,
    hanley_mcneil_variance,
    kish_size,
    rarer_class,
)

COMPARED = ("roc_auc", "precision", "recall")
CHUNK = 1 << 17  # events that are worked on at a time, so that a large test needs little memory

# One class's events, in chunks that can be read many times. A chunk's rows are the main model's
# scores, the challenger's, and the weights if there are any.
Chunks = Iterable[Floats]
MAIN, CHALLENGER, WEIGHT = range(3)


@dataclass(frozen=True)
class Difference:
    """A challenger's metric less the main model's. NaN where it is undefined."""

    main: float
    challenger: float
    variance: float
    evidence: tuple[float, float]  # for each model, the scarcest events that it rests on

    @property
    def too_few(self) -> bool:
        """Whether there are too few events for a verdict. The interval, z and p are then NaN."""
        return min(self.evidence) < MIN_EVIDENCE

    @property
    def value(self) -> float:
        return self.challenger - self.main

    @property
    def interval(self) -> tuple[float, float]:
        half = math.nan if self.too_few else Z95 * math.sqrt(self.variance)
        return self.value - half, self.value + half

    @property
    def z(self) -> float:
        if self.too_few or not self.variance > 0:
            return math.nan
        return self.value / math.sqrt(self.variance)

    @property
    def p(self) -> float:
        return math.erfc(abs(self.z) / math.sqrt(2))


@dataclass(frozen=True)
class Comparison:
    """One challenger against the main model, or one segment against the control."""

    challenger: str
    window: str
    is_paired: bool
    differences: Mapping[str, Difference]  # by metric


def paired(events: Events, challenger: Floats, threshold: float) -> dict[str, Difference]:
    """Over the labelled events that both models scored. Pairing removes the noise they share."""
    parts = (slice(start, start + CHUNK) for start in range(0, len(events), CHUNK))
    chunks = [by_class(events[part], challenger[part]) for part in parts]
    return paired_chunks([c[0] for c in chunks], [c[1] for c in chunks], threshold)


def by_class(events: Events, challenger: Floats) -> list[Floats]:
    """The events that count, as a chunk of positives and one of negatives."""
    counted = ~np.isnan(challenger)
    columns = [events.score, challenger]
    if events.weight is not None:
        counted &= events.weight > 0
        columns.append(events.weight)
    classes = (np.flatnonzero(counted & (events.label == label)) for label in (POSITIVE, NEGATIVE))
    return [np.stack([column[rows] for column in columns]) for rows in classes]


def paired_chunks(positives: Chunks, negatives: Chunks, threshold: float) -> dict[str, Difference]:
    """Besides a chunk, this holds one number for each event, or at most two with weights."""
    with np.errstate(all="ignore"):
        main, challenger, positive_variance, positive_size = _placed(positives, negatives)
        _, _, negative_variance, negative_size = _placed(negatives, positives)
        rarer = min(positive_size, negative_size)
        auc = Difference(main, challenger, positive_variance + negative_variance, (rarer, rarer))
        found = {"roc_auc": auc, **_paired_ratios(positives, negatives, threshold)}
    return {name: _about_zero(difference) for name, difference in found.items()}


def _about_zero(paired: Difference) -> Difference:
    """With few events, take their spread about zero, as McNemar's test does, and not their mean."""
    size = min(paired.evidence)
    if paired.too_few or size >= AMPLE:
        return paired
    return dataclasses.replace(paired, variance=paired.variance + paired.value**2 / size)


def unpaired(main: Floats, challenger: Floats) -> dict[str, Difference]:
    """From two rows of ranked sums over different events."""
    both = np.stack([main, challenger])
    found = {}
    for name in COMPARED:
        metric = METRICS[name]
        values = metric.values(both)
        size = metric.evidence(both)
        variances = _auc_variances(both) if name == "roc_auc" else _share_variances(values, size)
        evidence = np.minimum(size, rarer_class(both)) if name == "precision" else size
        found[name] = Difference(
            main=float(values[0]),
            challenger=float(values[1]),
            variance=float(variances.sum()),
            evidence=(float(evidence[0]), float(evidence[1])),
        )
    return found


def _share_variances(values: Floats, size: Floats) -> Floats:
    """Agresti and Caffo's, which is not zero at 0 or 1. A small arm's is at least the mean's."""
    with np.errstate(all="ignore"):
        share = (values * size + 1) / (size + 2)
        mean = (values * size).sum() / size.sum()
        least = np.where(size < AMPLE, mean * (1 - mean) / (size - 1), 0)
    return np.maximum(share * (1 - share) / (size + 2), least)


def _auc_variances(both: Floats) -> Floats:
    """DeLong's, but for a small arm no less than Hanley and McNeil's at the two arms' mean."""
    with np.errstate(all="ignore"):
        size = rarer_class(both)
        mean = (METRICS["roc_auc"].values(both) * size).sum() / size.sum()
        sizes = effective_size(both, POSITIVES), effective_size(both, NEGATIVES)
        least = np.where(size < AMPLE, hanley_mcneil_variance(mean, *sizes), 0)
    return np.maximum(auc_variance(both), least)


def compare_segments(
    settings: MonitorSettings, windows: Mapping[str, Counts], slots: Mapping[tuple[str, ...], int]
) -> list[Comparison]:
    """Each value of `compare` against the first, where both are in view."""
    control, *others = settings.compare or [""]
    return [
        Comparison(value, window, False, unpaired(c.sums[slots[control,]], c.sums[slots[value,]]))
        for value in others
        if (control,) in slots and (value,) in slots
        for window, c in windows.items()
    ]


def _placed(own: Chunks, other: Chunks) -> tuple[float, float, float, float]:
    """One class among the other.

    Returns each model's mean placement, the variance of their gap, and the class's effective size.
    """
    ranks = _Ranks(other, MAIN)
    by_main = [ranks.share_below(chunk[MAIN]) for chunk in own]
    del ranks  # one model's at a time
    ranks = _Ranks(other, CHALLENGER)
    sums = np.zeros(5)
    for chunk, of_main in zip(own, by_main, strict=True):
        of_challenger = ranks.share_below(chunk[CHALLENGER])
        weight = _weights(chunk)
        terms = 1, weight, of_main, of_challenger, (of_challenger - of_main) ** 2
        sums += [(weight * term).sum() for term in terms]
    size = float(kish_size(sums[0], sums[1]))
    main, challenger, square = (sums[2:] / sums[0]).tolist()
    spread = np.maximum(square - (challenger - main) ** 2, 0)
    variance = float(spread / (size - 1)) if size > 1 + 1e-9 else math.nan
    return main, challenger, variance, size


class _Ranks:
    """One model's scores of one class, sorted."""

    def __init__(self, chunks: Chunks, model: int) -> None:
        shapes = [chunk.shape for chunk in chunks]
        self._score = np.empty(sum(size for _, size in shapes))
        end = 0
        for chunk in chunks:
            start = end
            end += chunk.shape[1]
            self._score[start:end] = chunk[model]
        self._score.sort()
        self._mass = None  # with weights: their sum below each place
        if shapes and shapes[0][0] > WEIGHT:
            self._mass = mass = np.zeros(end + 1)
            for chunk in chunks:
                order = chunk[model].argsort()
                places = self._score.searchsorted(chunk[model][order], "right")
                np.add.at(mass, places, chunk[WEIGHT][order])
            mass.cumsum(out=mass)

    def share_below(self, score: Floats) -> Floats:
        """A tie counts as half."""
        order = score.argsort()  # searches in order stay in the cache
        shares = np.empty(len(score))
        low = self._score.searchsorted(score[order], "left")
        high = self._score.searchsorted(score[order], "right")
        if self._mass is None:
            shares[order] = (low + high) / (2 * len(self._score))
        else:
            shares[order] = (self._mass[low] + self._mass[high]) / (2 * self._mass[-1])
        return shares


def _paired_ratios(positives: Chunks, negatives: Chunks, threshold: float) -> dict[str, Difference]:
    """Events fall in eight cells: by class, and by whether each model flags them."""
    mass, squares = np.zeros((2, 8))
    for first_cell, chunks in (4, positives), (0, negatives):
        for chunk in chunks:
            cell = first_cell + 2 * (chunk[MAIN] >= threshold) + (chunk[CHALLENGER] >= threshold)
            w = _weights(chunk)
            mass += np.bincount(cell, w, 8)
            squares += np.bincount(cell, w * w, 8)
    is_positive, *flags = (np.arange(8) & bit > 0 for bit in (4, 2, 1))

    def size(cells: Bools) -> float:
        return float(kish_size(mass[cells].sum(), squares[cells].sum()))

    rarer = min(size(is_positive), size(~is_positive))
    precision = _ratio([(f & is_positive, f) for f in flags], mass, squares)
    recall = _ratio([(f & is_positive, is_positive) for f in flags], mass, squares)
    return {
        "precision": Difference(
            *precision, (min(size(flags[0]), rarer), min(size(flags[1]), rarer))
        ),
        "recall": Difference(*recall, (size(is_positive), size(is_positive))),
    }


def _ratio(
    models: list[tuple[Bools, Bools]], mass: Floats, squares: Floats
) -> tuple[float, float, float]:
    """Both values and the variance of their difference, by the delta method.

    Each model has its cells of hits, and the cells that those are a share of.
    """
    values = []
    influence = []
    for hit, counted in models:
        total = mass[counted].sum()
        values.append(float(mass[hit].sum() / total))
        influence.append((hit - values[-1] * counted) / total)
    variance = (squares * (influence[1] - influence[0]) ** 2).sum()
    return values[0], values[1], float(variance)


def _weights(chunk: Floats) -> Floats:
    return chunk[WEIGHT] if len(chunk) > WEIGHT else np.ones(chunk.shape[1])
