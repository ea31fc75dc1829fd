"""Lifelike traffic for a model that never changes, unless a test makes it worse.

Volume rises and falls by 60% over the day. Scores are binormal with an AUC of 0.85. Each kind adds
one thing that real traffic has:

    independent       nothing
    quiet weekends    positives fall to 0.6 of their usual share at weekends
    random days       the share of positives is drawn each day, log-normal with a deviation of 0.15
    weekend mix       a group with AUC 0.78, against 0.88, is 20% of weekdays and 50% of weekends
    bursts            every 5,000 events, one user repeats a score and label in every other event,
                      20 times a Pareto(1.5) variable, and at most 1,000 times
    hard nights       AUC is 0.04 lower, and scores are higher, from 1 to 6 in the morning
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from monitor.events import SECOND, Coded, Events
from tests.support.streams import START

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
KINDS = ("independent", "quiet weekends", "random days", "weekend mix", "bursts", "hard nights")
GROUPS = [("easy",), ("hard",)]
SLOT = 300  # seconds, for which the traffic's properties stay the same
BURST_EVERY = 5000


@dataclass
class Lifelike:
    """Each call goes on where the last one stopped. The seed also picks the time of the week."""

    kind: str
    seed: int = 0
    rate: float = 1.0
    prevalence: float = 0.1
    has_segments: bool = False
    has_entities: bool = False
    start: int | None = None  # in Unix seconds
    elapsed: int = field(default=0, init=False)

    def __post_init__(self):
        assert self.kind in KINDS
        self.random = np.random.default_rng([self.seed, KINDS.index(self.kind)])
        if self.start is None:
            self.start = START + int(self.random.integers(WEEK))
        # Days begin at an odd time, so that no rhythm lines up with the hours of UTC.
        self._zone = int(self.random.integers(24 * HOUR // SLOT)) * SLOT
        self._daily_factors = self.random.lognormal(0, 0.15, 4000)

    @property
    def now(self):
        return self.start + self.elapsed

    def is_weekend(self, seconds):
        return (seconds + self._zone) // DAY % 7 >= 5

    def take(self, seconds, drop=0.0):
        """`drop` is taken off AUC. It may be a function of the days since the start."""
        times = self.now + SLOT * np.arange(round(seconds / SLOT))
        self.elapsed += SLOT * len(times)
        local = times + self._zone
        sizes = self.random.poisson(
            self.rate * SLOT * (1 + 0.6 * np.sin(2 * np.pi * local / DAY - 2))
        )
        size = int(sizes.sum())
        drop = drop((times - self.start) / DAY) if callable(drop) else np.full(len(times), drop)
        prevalence = np.full(len(times), self.prevalence)
        shift = np.zeros(len(times))
        if self.kind == "quiet weekends":
            prevalence[self.is_weekend(times)] *= 0.6
        if self.kind == "random days":
            prevalence *= self._daily_factors[local // DAY - (self.start + self._zone) // DAY]
        if self.kind == "hard nights":
            is_night = (local % DAY >= HOUR) & (local % DAY < 6 * HOUR)
            drop = drop + 0.04 * is_night
            shift += 0.4 * is_night

        def each(by_slot):
            return np.repeat(by_slot, sizes)

        label = self.random.random(size, np.float32) < each(prevalence)
        separation = each(_separation(0.85 - drop))
        is_hard = np.zeros(size, bool)
        if self.kind == "weekend mix" or self.has_segments:
            is_weekend = self.is_weekend(times) & (self.kind == "weekend mix")
            is_hard = self.random.random(size, np.float32) < each(np.where(is_weekend, 0.5, 0.2))
        if self.kind == "weekend mix":
            separation = np.where(is_hard, *(each(_separation(a - drop)) for a in (0.78, 0.88)))
        margin = self.random.standard_normal(size) + label * separation + each(shift)
        score = 1 / (1 + np.exp(1.2 - margin))

        edges = np.concatenate([[0], np.cumsum(sizes)])
        within = (np.arange(size) - each(edges[:-1])) * each(SLOT * SECOND / np.maximum(sizes, 1))
        time = each(times * SECOND) + within.astype(np.int64)
        entity = self.random.integers(1, 1 << 62, size, np.uint64) if self.has_entities else None
        if self.kind == "bursts":
            self._add_bursts([score, label] + ([entity] if self.has_entities else []))
        segment = Coded(is_hard.astype(np.int32), GROUPS) if self.has_segments else None
        return Events(score, label.astype(np.int8), time, segment, entity=entity)

    def _add_bursts(self, columns):
        for first in range(self.random.integers(BURST_EVERY), len(columns[0]), BURST_EVERY):
            repeats = min(1000, int(20 * (1 + self.random.pareto(1.5))))
            for column in columns:
                column[first : first + 2 * repeats : 2] = column[first]


def _separation(auc):
    return np.sqrt(2) * ndtri(auc)
