"""`Canaries`: is a new version of the model far from the one that it runs beside?

It needs no labels. The versions are compared over the same period, so both meet the same traffic.
A warning fires when the 95% intervals of the two are further apart than

    a quarter of the incumbent's flag rate, either way, or
    0.02 of estimated AUC, with the canary below,

and ends when the values themselves are within that distance. AUC is estimated from the scores, as
calibrated on the baseline. Until there is one, scores from 0 to 1 are taken to be probabilities.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from monitor.alerts.alert import Alert, Ending, format_time
from monitor.events import Floats
from monitor.saved import Saved
from monitor.stats.counts import Counts
from monitor.stats.estimate import calibrate, estimate
from monitor.stats.histogram import SCORE
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT, START

FLAG_RATE = "canary_flag_rate"
ESTIMATED_AUC = "canary_roc_auc"
CANARY_SIGNALS = (FLAG_RATE, ESTIMATED_AUC)

FLAG_RATE_MARGIN = 0.25
AUC_MARGIN = 0.02
FEWEST_EVENTS = 250  # of each version
PAST_WARNINGS = 100

_AS_PROBABILITIES = np.array([0.0, 1.0]), np.array([0.0, 1.0])
_WORDS = {FLAG_RATE: "the flag rate", ESTIMATED_AUC: "the estimated roc_auc"}


class CanaryWarning(Alert, frozen=True, kw_only=True):
    """`version` is the canary, and `baseline` the incumbent's value."""

    incumbent: str

    def explain(self, segment_by: Sequence[str]) -> str:
        return (
            f"{_WORDS[self.metric]} of version {self.version!r} is {self.value:.3f}, against "
            f"{self.baseline:.3f} for version {self.incumbent!r} on the same traffic, over "
            f"{self.span_events:,} of its predictions since {format_time(self.since)}."
        )


class SavedCanaries(Saved, frozen=True):
    firing: list[CanaryWarning]
    past: list[CanaryWarning]


class Canaries:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.firing: dict[tuple[str | None, str], CanaryWarning] = {}  # by version and signal
        self.past: deque[CanaryWarning] = deque(maxlen=PAST_WARNINGS)

    def compare(
        self, serving: Mapping[str, Counts], baseline: Counts | None, now: int
    ) -> list[Alert]:
        """`serving` has the predictions of each version, the incumbent's first.

        Returns the warnings that fired or ended.
        """
        changed: list[Alert] = []
        for place, warning in list(self.firing.items()):
            if warning.version not in serving or warning.incumbent not in serving:
                changed.append(self._end(place, now, "retired"))
        ample = {
            v: counts for v, counts in serving.items() if counts.sums[0, COUNT] >= FEWEST_EVENTS
        }
        if len(ample) < 2:
            return changed
        incumbent, *canaries = ample
        usual = self._measure(ample[incumbent], baseline)
        for version in canaries:
            for signal, own in self._measure(ample[version], baseline).items():
                if signal not in usual:
                    continue
                place = version, signal
                apart, intervals_apart = _distances(signal, own, usual[signal])
                if place not in self.firing and intervals_apart > 1:
                    values = own, usual[signal]
                    sums = ample[version].sums[0]
                    self.firing[place] = _warning(signal, version, incumbent, values, sums, now)
                    changed.append(self.firing[place])
                elif place in self.firing and apart < 1:
                    changed.append(self._end(place, now, "recovered"))
        return changed

    def snapshot(self) -> SavedCanaries:
        return SavedCanaries(list(self.firing.values()), list(self.past))

    def restore(self, saved: SavedCanaries) -> None:
        self.firing = {(warning.version, warning.metric): warning for warning in saved.firing}
        self.past.extend(saved.past)

    def _measure(self, predictions: Counts, baseline: Counts | None) -> dict[str, Floats]:
        """Each signal's value, and the two ends of its interval."""
        found = {FLAG_RATE: _with_interval("flag_rate", predictions)}
        scores = predictions.bins[:, SCORE]
        if baseline or (len(scores) and scores[0] >= 0 and scores[-1] <= 1):
            calibration = calibrate(baseline.bins) if baseline else _AS_PROBABILITIES
            estimated = estimate(predictions, calibration, self._threshold)
            found[ESTIMATED_AUC] = _with_interval("roc_auc", estimated)
        return {signal: row for signal, row in found.items() if not math.isnan(row.sum())}

    def _end(self, place: tuple[str | None, str], now: int, ending: Ending) -> CanaryWarning:
        self.past.append(replace(self.firing.pop(place), resolved_at=now, ending=ending))
        return self.past[-1]


def _with_interval(name: str, counts: Counts) -> Floats:
    metric = METRICS[name]
    return np.array([metric.values(counts.sums[0]), *metric.intervals(counts.sums[0])])


def _distances(signal: str, canary: Floats, incumbent: Floats) -> tuple[float, float]:
    """How far apart the two values are, and their intervals, in units of the signal's margin."""
    value, low, high = canary.tolist()
    usual, usual_low, usual_high = incumbent.tolist()
    if signal == ESTIMATED_AUC:
        return (usual - value) / AUC_MARGIN, (usual_low - high) / AUC_MARGIN
    margin = FLAG_RATE_MARGIN * min(usual_high, 1 - usual_low)
    return abs(usual - value) / margin, max(usual_low - high, low - usual_high) / margin


def _warning(
    signal: str, version: str, incumbent: str, values: tuple[Floats, Floats], sums: Floats, now: int
) -> CanaryWarning:
    value, low, high = values[0].tolist()
    return CanaryWarning(
        metric=signal,
        segment=(),
        is_drift=True,
        against="baseline",
        value=value,
        interval=(low, high),
        baseline=float(values[1][0]),
        depth=value,
        span_events=int(sums[COUNT]),
        since=int(sums[START]),
        fired_at=now,
        prevalence=None,
        score_distance=None,
        scores_moved=False,
        cause="scores",
        version=version,
        incumbent=incumbent,
    )
