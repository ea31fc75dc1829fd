"""Checks: the quantities that a detector follows, and the table in which kernels see them.

Every check is a proportion with a baseline, a rhythm, a wobble and an alert state of its own.

- A quality metric has a *model check*, whose expected level follows the prevalence and the mix of
  segments. It fires when the model got worse, or when the metric is under its floor.
- A metric that prevalence or mix can move also has a *traffic check*, whose expected level does
  not follow them. It fires when they explain a drop.
- Score drift has one check for each decile of the baseline: the share of scores below it. The
  largest of their moves is close to the Kolmogorov-Smirnov distance, but each has a sign, so its
  rhythm can be learned.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.stats.metrics import NEGATIVES, POSITIVES, RATIO, STEADY, Metric
from monitor.stats.sums import AP, KS

DECILES = range(1, 10)
NO_CHECK = -1

CHECK = np.dtype(
    [
        # These are the metric's.
        ("column", "i8"),
        ("hits", "i8"),
        ("misses", "i8"),
        ("better", "i8"),
        ("relative", "i8"),
        ("hit_weight", "f8"),
        ("min_drop", "f8"),
        ("allowance", "f8"),
        ("most_wobble", "f8"),
        # These are described at `Check`. The two limits are proportions.
        ("follows_prevalence", "i8"),
        ("follows_mix", "i8"),
        ("model_check", "i8"),
        ("quantile", "f8"),
        ("has_baseline", "i8"),
        ("given", "f8"),
        ("floor", "f8"),
    ]
)


@dataclass(frozen=True)
class Check:
    name: str  # in saved state
    metric: Metric
    follows_prevalence: bool = False
    follows_mix: bool = False
    model_check: int = NO_CHECK  # for a traffic check: the number of its metric's model check
    has_mix: bool = False  # for a traffic check: whether its model check follows the mix
    quantile: float = math.nan  # for score drift
    has_baseline: bool = True  # false for a metric that is held to its floor alone
    given: float = math.nan  # the user's value for the baseline
    floor: float = math.nan

    @property
    def is_learned(self) -> bool:
        """Whether this is a model check whose baseline comes from events."""
        return self.has_baseline and math.isnan(self.given) and self.model_check == NO_CHECK


def plan_checks(
    metrics: Sequence[Metric],
    given: Mapping[str, float],
    floors: Mapping[str, float],
    *,
    has_mix: bool,
) -> list[Check]:
    """`given` are baseline values. A metric given as NaN is held to its floor alone."""
    checks: list[Check] = []
    for metric in metrics:
        name = metric.name
        if metric.column == KS:
            checks += [Check(f"{name}.{n}", metric, quantile=n / 10) for n in DECILES]
            continue
        value = given.get(name, math.nan)
        has_baseline = name not in given or not math.isnan(value)
        model = Check(
            name,
            metric,
            follows_prevalence=_depends_on_prevalence(metric),
            follows_mix=has_mix and metric.better != STEADY,
            has_baseline=has_baseline,
            given=value,
            floor=floors.get(name, math.nan),
        )
        checks.append(model)
        if has_baseline and (model.follows_prevalence or model.follows_mix):
            number = len(checks) - 1
            checks.append(
                Check(f"{name}.traffic", metric, model_check=number, has_mix=has_mix, given=value)
            )
    return checks


def as_table(checks: Sequence[Check]) -> NDArray[Any]:
    table = np.zeros(len(checks), CHECK)
    for row, check in zip(table, checks, strict=True):
        for name in CHECK.names or ():
            row[name] = getattr(check if hasattr(check, name) else check.metric, name)
        row["given"] = check.metric.to_share(check.given)
        row["floor"] = check.metric.to_share(check.floor)
        if check.metric.column == KS:
            row["better"] = STEADY
    return table


def _depends_on_prevalence(metric: Metric) -> bool:
    counted = metric.hits | metric.misses
    mixes_classes = metric.column == RATIO and bool(counted & POSITIVES and counted & NEGATIVES)
    return metric.better != STEADY and (mixes_classes or metric.column == AP)
