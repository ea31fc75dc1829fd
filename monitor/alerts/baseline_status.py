"""What a report says about a baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

from monitor.events import HOUR, Bools, Floats, Ints
from monitor.stats.counts import Counts
from monitor.stats.metrics import Metric

Refusal = Literal["chance", "no_true_positives"]

REFUSALS: dict[Refusal, str] = {
    "chance": "its scores rank positives no better than chance",
    "no_true_positives": "no positive is flagged, so its precision and recall are 0",
}


class Raise(Struct, frozen=True):
    """A learned baseline was replaced by a week in which the model was far better."""

    time: int
    metric: str  # the one that was far better
    before: float
    after: float


@dataclass(frozen=True)
class Learning:
    """How far a baseline is."""

    progress: float  # toward being armed, from 0 to 1
    is_final: bool
    events: int
    positives: int
    negatives: int
    detectable: Mapping[str, float]  # by alert metric: the smallest drop that it can show
    refusal: Refusal | None = None  # why the events so far will not do as a baseline
    raised: Raise | None = None  # the last time that the baseline was raised


@dataclass(frozen=True)
class Baselines:
    """The baselines of a group of series, by slot."""

    counts: Counts  # ranked, as far as they are learned
    is_armed: Bools
    is_final: Bools
    given: Mapping[str, float]  # `baseline.values`
    # By metric, for the first series: its usual level in each hour of the week, less its baseline.
    # Hour 0 is the first of 1970. A metric without a rhythm is left out.
    rhythms: Mapping[str, Floats]

    def values(self, metric: Metric) -> Floats:
        """NaN for a series that has no baseline yet."""
        given = self.given.get(metric.name, math.nan)
        if not math.isnan(given):
            return np.full(len(self.is_armed), given)
        return np.where(self.is_armed, metric.values(self.counts.sums), np.nan)

    def expected(self, metric: Metric, ends: Ints, duration: int) -> Floats:
        """The first series' usual level over spans of this duration that end at these times."""
        rhythm = self.rhythms.get(metric.name, np.zeros(1))
        totals = np.concatenate([[0], np.cumsum(rhythm)])

        def integral(times: Ints) -> Floats:
            weeks, hours = np.divmod(times / HOUR, len(rhythm))
            total: Floats = weeks * totals[-1] + np.interp(hours, np.arange(len(totals)), totals)
            return total

        duration = max(duration, HOUR // 60)
        offset = (integral(ends) - integral(ends - duration)) * HOUR / duration
        level: Floats = np.clip(self.values(metric)[0] + offset, -1, 1)
        return level
