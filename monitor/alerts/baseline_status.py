"""What a report says about a baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

from monitor.alerts.arrays import AT_CHANCE, FINAL, GATHERING, NO_TRUE_POSITIVES, WEEK_HOURS
from monitor.alerts.detector import Detector
from monitor.alerts.significance import OneLook
from monitor.events import HOUR, Bools, Floats, Ints
from monitor.stats.counts import Counts
from monitor.stats.metrics import NEGATIVES, POSITIVES, Metric, effective_size
from monitor.stats.sums import COUNT, END, START

Refusal = Literal["chance", "no_true_positives"]

REFUSALS: dict[Refusal, str] = {
    "chance": "its scores rank positives no better than chance",
    "no_true_positives": "no positive is flagged, so its precision and recall are 0",
}
_BY_NUMBER: dict[int, Refusal] = {AT_CHANCE: "chance", NO_TRUE_POSITIVES: "no_true_positives"}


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
    # By metric, for the first series: its usual level in each cell of the week, less its baseline.
    # The first cell begins with 1970. A metric without a rhythm is left out.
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
        cell = WEEK_HOURS * HOUR / len(rhythm)
        totals = np.concatenate([[0], np.cumsum(rhythm)])

        def integral(times: Ints) -> Floats:
            weeks, cells = np.divmod(times / cell, len(rhythm))
            total: Floats = weeks * totals[-1] + np.interp(cells, np.arange(len(totals)), totals)
            return total

        duration = max(duration, HOUR // 60)
        offset = (integral(ends) - integral(ends - duration)) * cell / duration
        level: Floats = np.clip(self.values(metric)[0] + offset, -1, 1)
        return level


def baselines_of(detector: Detector, used: int) -> Baselines:
    phase = detector.series(used)["phase"]
    return Baselines(
        counts=detector.baselines(used),
        is_armed=phase != GATHERING,
        is_final=phase == FINAL,
        given=detector.given,
        rhythms=detector.rhythms(0) if used else {},
    )


def learning_of(detector: Detector) -> Learning:
    """Of the first series."""
    plan = detector.plan
    series = detector.series(1)[0]
    is_armed = series["phase"] != GATHERING
    sums = (detector.baselines(1) if is_armed else detector.gathered(0).ranked()).sums[0]
    positives = round(float(effective_size(sums, POSITIVES)))
    negatives = round(float(effective_size(sums, NEGATIVES)))
    have_and_need = [
        (sums[COUNT], plan.arm_events),
        (sums[END] - sums[START], plan.arm_duration),
        (min(positives, negatives), plan.arm_per_class),
    ]
    progress = min([0.99, *(have / need for have, need in have_and_need if need)])
    learned = [check.metric for check in detector.checks if check.is_learned and is_armed]
    raised = None
    if series["raised_at"]:
        metric = detector.checks[max(plan.raising_check, 0)].metric
        levels = (float(metric.from_share(series[name])) for name in ("raised_from", "raised_to"))
        raised = Raise(int(series["raised_at"]), metric.name, *levels)
    return Learning(
        progress=1.0 if is_armed else float(progress),
        is_final=bool(series["phase"] == FINAL),
        events=int(sums[COUNT]),
        positives=positives,
        negatives=negatives,
        detectable={m.name: OneLook(m, sums).detectable_drop() for m in learned},
        refusal=_BY_NUMBER.get(int(series["refusal"])),
        raised=raised,
    )
