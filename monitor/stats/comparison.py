"""The difference between two models, with its interval."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from monitor.events import NEGATIVE, POSITIVE, Bools, Events, Floats
from monitor.settings import MonitorSettings
from monitor.stats.counts import Counts
from monitor.stats.metrics import METRICS, Z95, auc_variance, effective_size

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
    evidence: tuple[float, float] = (math.inf, math.inf)  # each model's events that it rests on

    @property
    def too_few(self) -> bool:
        """Whether there are too few events for a verdict. The interval, z and p are then NaN."""
        return min(self.evidence) < 10

    @property
    def value(self) -> float:
        return self.challenger - self.main

    @property
    def interval(self) -> tuple[float, float]:
        half = Z95 * math.sqrt(self.variance)
        return self.value - half, self.value + half

    @property
    def z(self) -> float:
        return self.value / math.sqrt(self.variance) if self.variance > 0 else math.nan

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
    counted, columns = ~np.isnan(challenger), [events.score, challenger]
    if events.weight is not None:
        counted &= events.weight > 0
        columns.append(events.weight)
    classes = (np.flatnonzero(counted & (events.label == label)) for label in (POSITIVE, NEGATIVE))
    return [np.stack([column[rows] for column in columns]) for rows in classes]


def paired_chunks(positives: Chunks, negatives: Chunks, threshold: float) -> dict[str, Difference]:
    """Besides a chunk, this holds one number for each event, or at most two with weights."""
    with np.errstate(all="ignore"):
        # DeLong's test: the variance of the difference of each event's placements.
        main, challenger, variance = _placed(positives, negatives)
        *_, more_variance = _placed(negatives, positives)
        return {
            "roc_auc": Difference(main, challenger, variance + more_variance),
            **_paired_ratios(positives, negatives, threshold),
        }


def unpaired(main: Floats, challenger: Floats) -> dict[str, Difference]:
    """From two rows of ranked sums over different events."""
    both, found = np.stack([main, challenger]), {}
    for name in COMPARED:
        metric = METRICS[name]
        values = metric.values(both)
        if name == "roc_auc":
            variances = auc_variance(both)
        else:  # Agresti and Caffo's, which is not zero at 0 or 1
            size = effective_size(both, metric.hits + metric.misses)
            share = (values * size + 1) / (size + 2)
            variances = share * (1 - share) / (size + 2)
        found[name] = Difference(float(values[0]), float(values[1]), float(variances.sum()))
    return found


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


def _placed(own: Chunks, other: Chunks) -> tuple[float, float, float]:
    """One class among the other: each model's mean placement, and the variance of their gap."""
    ranks = _Ranks(other, MAIN)
    by_main = [ranks.share_below(chunk[MAIN]) for chunk in own]
    del ranks  # one model's at a time
    ranks, sums = _Ranks(other, CHALLENGER), np.zeros(5)
    for chunk, a in zip(own, by_main, strict=True):
        b, w = ranks.share_below(chunk[CHALLENGER]), _weights(chunk)
        sums += [(w * term).sum() for term in (1, w, a, b, (b - a) ** 2)]
    size = sums[0] ** 2 / sums[1]
    main, challenger, square = (sums[2:] / sums[0]).tolist()
    spread = np.maximum(square - (challenger - main) ** 2, 0)
    return main, challenger, float(spread / (size - 1)) if size > 1 + 1e-9 else math.nan


class _Ranks:
    """One model's scores of one class, sorted."""

    def __init__(self, chunks: Chunks, model: int) -> None:
        shapes = [chunk.shape for chunk in chunks]
        self._score, end = np.empty(sum(size for _, size in shapes)), 0
        for chunk in chunks:
            start, end = end, end + chunk.shape[1]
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
        order, shares = score.argsort(), np.empty(len(score))  # searches in order stay in the cache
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
    return {
        "precision": _ratio([(f & is_positive, f) for f in flags], mass, squares),
        "recall": _ratio([(f & is_positive, is_positive) for f in flags], mass, squares),
    }


def _ratio(models: list[tuple[Bools, Bools]], mass: Floats, squares: Floats) -> Difference:
    """The delta method, from each model's cells of hits and those that they are a share of."""
    values, influence = [], []
    for hit, counts in models:
        total = mass[counts].sum()
        values.append(float(mass[hit].sum() / total))
        influence.append((hit - values[-1] * counts) / total)
    variance = (squares * (influence[1] - influence[0]) ** 2).sum()
    return Difference(values[0], values[1], float(variance))


def _weights(chunk: Floats) -> Floats:
    return chunk[WEIGHT] if len(chunk) > WEIGHT else np.ones(chunk.shape[1])
