"""How a series learns its baseline.

GATHERING: every step joins the baseline, until it is large enough to arm.
GROWING: healthy steps join after a delay, so that a drop which takes a while to find stays out.
FINAL: nothing joins. A week that is far better can take its place.

A baseline that is no better than chance is refused. The series then *probes*: it gathers on, and
throws the events away whenever they are many and still no good. When they pass, they still hold
some of the bad ones, so the real baseline is begun after them.
"""

import math
from typing import Any

from monitor.alerts.arrays import (
    AGAINST_BASELINE,
    AT_CHANCE,
    BASELINE,
    FINAL,
    GATHERING,
    GROWING,
    NEWEST,
    NO_TRUE_POSITIVES,
    NOT_REFUSED,
    OPEN,
    PRECISION,
    RESIDUAL,
    WAITING,
    DetectorArrays,
)
from monitor.alerts.checks import NO_CHECK
from monitor.alerts.rhythm import cell_at, set_expected
from monitor.alerts.rule import harmless_variance
from monitor.alerts.significance import (
    ONE_LOOK_Z,
    drop_scale,
    gap_variance,
    measure_reference,
    rarer_class,
    sample_size,
    share_of,
    size_of,
    strength,
    worse_side,
)
from monitor.alerts.traffic import prevalence_shift
from monitor.compiled import inner_kernel
from monitor.events import DAY, HOUR, Floats
from monitor.stats.histogram import absorb, clear, read_ranks
from monitor.stats.metrics import NEGATIVES, POSITIVES
from monitor.stats.sums import AUC, BINS, COUNT, END, KS, START, TP

ARM_PER_CLASS = 100  # AUC is then known to about 0.025
GROWTH = 0.25  # a growing baseline takes in this share of its size at a time
SUSPECT_Z = 3.0

CHANCE_Z = 3.5  # garbage must pass twice to be armed, which it does less than once in 10⁶ tries
NEAR_CHANCE = 0.02  # an AUC within this of 0.5 is chance, however well it is known
PROBE_PER_CLASS = 1000  # enough to tell an AUC of 0.55 from chance

RAISE_AFTER = 7 * DAY
RAISE_PART = 6 * HOUR  # each part of that week must be far better by itself
FAR_BETTER = 3  # times `min_drop`


@inner_kernel
def _empty(arrays: DetectorArrays, s: int, pool: int) -> None:
    clear(arrays.pool_sums[s, pool])
    for cell in range(arrays.pool_hours.shape[2]):
        arrays.pool_hours[s, pool, cell] = 0


@inner_kernel
def _pour(arrays: DetectorArrays, s: int, source: int, target: int, scratch: Floats) -> None:
    """Move the events of one pool into another."""
    sums = arrays.pool_sums[s]
    bins = arrays.baseline_bins[s] if target == BASELINE else arrays.pool_bins[target, s]
    absorb(bins, sums[target], arrays.pool_bins[source, s], sums[source], scratch)
    for cell in range(arrays.pool_hours.shape[2]):
        arrays.pool_hours[s, target, cell] += arrays.pool_hours[s, source, cell]
    _empty(arrays, s, source)


@inner_kernel
def measure_baseline(arrays: DetectorArrays, s: int, checks: Any) -> None:
    """Set the references from the baseline, and restate the rhythm's residuals against them."""
    series = arrays.series[s]
    sums = arrays.pool_sums[s, BASELINE]
    bins = arrays.baseline_bins[s][: int(sums[BINS])]
    read_ranks(bins, sums)
    sums[KS] = 0.0
    cells = arrays.weekly.shape[3]
    first_cell = max(cell_at(arrays, series["begun"]), series["last_cell"] + 1 - cells)
    for c in range(len(checks)):
        check = checks[c]
        reference = arrays.references[s, c]
        moved = share_of(check, sums, bins, reference["cut"]) - reference["share"]
        moved -= prevalence_shift(check, sums, bins, arrays.measured_sums[s])
        was_known = 0 < reference["size"] < math.inf
        measure_reference(check, sums, bins, reference)
        if not reference["size"] > 0 or math.isnan(reference["share"]):
            reference["size"] = 0.0
        if not was_known or math.isnan(moved):
            continue
        for cell in range(first_cell, series["last_cell"] + 1):
            if arrays.weekly[s, c, PRECISION, cell % cells] > 0:
                arrays.weekly[s, c, RESIDUAL, cell % cells] -= moved
        if series["phase"] != GATHERING:
            reference["recent_level"] -= moved
    for column in range(len(sums)):
        arrays.measured_sums[s, column] = sums[column]


@inner_kernel
def refusal_of(sums: Floats, chance_z: float, needs_true_positives: bool) -> int:
    """Why these ranked sums will not do as a baseline."""
    if rarer_class(sums) == 0:
        return AT_CHANCE
    # At chance, each event's placement is uniform, and has a variance of 1/12.
    variance = (1 / size_of(sums, POSITIVES) + 1 / size_of(sums, NEGATIVES)) / 12
    if strength(sums[AUC] - 0.5, variance, chance_z, NEAR_CHANCE) <= 1:
        return AT_CHANCE
    return NO_TRUE_POSITIVES if needs_true_positives and sums[TP] == 0 else NOT_REFUSED


@inner_kernel
def _begin_again(arrays: DetectorArrays, s: int, now: int) -> None:
    series = arrays.series[s]
    _empty(arrays, s, BASELINE)
    series["begun"] = now
    series["gathered"] = max(series["open_events"], 1.0)  # 0 would mean that it has not begun
    series["baseline_steps"] = 0
    clear(arrays.measured_sums[s])
    for c in range(arrays.verdicts.shape[1]):
        arrays.verdicts[s, c]["since"] = series["steps"]
        if not math.isinf(arrays.references[s, c]["size"]):
            arrays.references[s, c]["size"] = 0.0


@inner_kernel
def arm_if_ready(arrays: DetectorArrays, s: int, checks: Any, plan: Any, now: int) -> None:
    series = arrays.series[s]
    sums = arrays.pool_sums[s, BASELINE]
    if series["phase"] != GATHERING or series["is_given"]:
        return
    is_probing = series["refusal"] != NOT_REFUSED and not series["passed_probe"]
    if rarer_class(sums) < (ARM_PER_CLASS if is_probing else plan["arm_per_class"]):
        return
    is_short = sums[COUNT] < plan["arm_events"] or now < series["begun"] + plan["arm_duration"]
    if is_short and not is_probing:
        return
    measure_baseline(arrays, s, checks)
    if plan["arm_per_class"] > 0:  # the drift signals have no labels to be at chance in
        series["refusal"] = refusal_of(sums, CHANCE_Z, plan["needs_true_positives"] != 0)
    if series["refusal"] != NOT_REFUSED:
        if rarer_class(sums) >= PROBE_PER_CLASS:
            series["passed_probe"] = 0
            _begin_again(arrays, s, now)
    elif is_probing:
        series["passed_probe"] = 1
        series["renewals"] += 1
        _begin_again(arrays, s, now)
    else:
        series["phase"] = GROWING if plan["final_events"] + plan["final_duration"] > 0 else FINAL


@inner_kernel
def _model_alert_fires(arrays: DetectorArrays, s: int, checks: Any) -> bool:
    for c in range(len(checks)):
        verdict = arrays.verdicts[s, c]
        is_model = checks[c]["model_check"] == NO_CHECK
        if is_model and verdict["firing"] and verdict["against"] == AGAINST_BASELINE:
            return True
    return False


@inner_kernel
def _gain(arrays: DetectorArrays, s: int, c: int, check: Any, pool: int) -> tuple[float, float]:
    """How much better than the baseline a pool is, and the variance of that."""
    sums = arrays.pool_sums[s, pool]
    bins = arrays.pool_bins[pool, s][: int(sums[BINS])]
    read_ranks(bins, sums)
    reference = arrays.references[s, c]
    share = share_of(check, sums, bins, reference["cut"])
    expected = reference["share"] + prevalence_shift(check, sums, bins, arrays.measured_sums[s])
    size = max(sample_size(check, sums, reference), 1e-9)
    variance = gap_variance(share, size, min(max(expected, 0.0), 1.0), max(reference["size"], 1e-9))
    return worse_side(check, share, expected) * (share - expected), variance


@inner_kernel
def _steps_of(arrays: DetectorArrays, s: int, pool: int) -> int:
    """About how many steps a pool holds, going by the baseline's."""
    sums = arrays.pool_sums[s]
    return int(arrays.series[s]["baseline_steps"] * sums[pool, COUNT] / sums[BASELINE, COUNT] + 0.5)


@inner_kernel
def _is_suspect(arrays: DetectorArrays, s: int, checks: Any) -> bool:
    """Keeping the WAITING pool out of the baseline takes less proof than a page does."""
    for c in range(len(checks)):
        check = checks[c]
        if (
            check["has_baseline"]
            and check["model_check"] == NO_CHECK
            and math.isnan(check["given"])
        ):
            gain, variance = _gain(arrays, s, c, check, WAITING)
            wobble = harmless_variance(arrays, s, c, _steps_of(arrays, s, WAITING))
            variance += min(wobble, (check["most_wobble"] / 2 / SUSPECT_Z) ** 2)
            allowance = check["allowance"] * drop_scale(check, arrays.references[s, c]["share"])
            if strength(-gain, variance, SUSPECT_Z, allowance) > 1:
                return True
    return False


@inner_kernel
def learn_step(
    arrays: DetectorArrays, s: int, checks: Any, plan: Any, now: int, scratch: Floats
) -> None:
    """Offer the step that was just judged, which is in the OPEN pool, to the baseline."""
    series = arrays.series[s]
    sums = arrays.pool_sums[s]
    if series["phase"] == FINAL or series["is_given"]:
        return
    arrays.pool_hours[s, OPEN, series["last_cell"] % arrays.pool_hours.shape[2]] = sums[OPEN, COUNT]
    if series["phase"] == GATHERING:
        _pour(arrays, s, OPEN, BASELINE, scratch)
        series["baseline_steps"] += 1
        # Rhythm and wobble are learned against the baseline before it is armed.
        if sums[BASELINE, COUNT] >= (1 + GROWTH) * arrays.measured_sums[s, COUNT]:
            measure_baseline(arrays, s, checks)
        arm_if_ready(arrays, s, checks, plan, now)
        return
    _pour(arrays, s, OPEN, NEWEST, scratch)
    if _model_alert_fires(arrays, s, checks):
        _empty(arrays, s, WAITING)
        _empty(arrays, s, NEWEST)
    if sums[NEWEST, COUNT] < GROWTH * sums[BASELINE, COUNT]:
        return
    if _is_suspect(arrays, s, checks):
        _empty(arrays, s, WAITING)
    series["baseline_steps"] += _steps_of(arrays, s, WAITING)
    _pour(arrays, s, WAITING, BASELINE, scratch)
    _pour(arrays, s, NEWEST, WAITING, scratch)
    events = sums[BASELINE, COUNT]
    measure_baseline(arrays, s, checks)
    duration = sums[BASELINE, END] - sums[BASELINE, START]
    is_long = events >= plan["final_events"] and duration >= plan["final_duration"]
    if is_long and rarer_class(sums[BASELINE]) >= plan["final_per_class"]:
        series["phase"] = FINAL
        _empty(arrays, s, WAITING)


@inner_kernel
def offer_for_raise(
    arrays: DetectorArrays,
    s: int,
    checks: Any,
    plan: Any,
    bins: Floats,
    block: Floats,
    scratch: Floats,
) -> None:
    """Take in a block of a series whose baseline is complete.

    NEWEST gathers a part of a week, and WAITING the unbroken run of parts that were far better.
    """
    series = arrays.series[s]
    sums = arrays.pool_sums[s]
    c = plan["raising_check"]
    if c == NO_CHECK or series["phase"] != FINAL or series["is_given"]:
        return
    absorb(arrays.pool_bins[NEWEST, s], sums[NEWEST], bins, block, scratch)
    if sums[NEWEST, END] - sums[NEWEST, START] < RAISE_PART:
        return
    if rarer_class(sums[NEWEST]) < ARM_PER_CLASS:
        return
    reference = arrays.references[s, c]
    far = FAR_BETTER * checks[c]["min_drop"] * drop_scale(checks[c], reference["share"])
    gain, variance = _gain(arrays, s, c, checks[c], NEWEST)
    if series["better_since"] == 0:
        # The first part may still hold some of the old model's events, so it is left out.
        series["better_since"] = int(sums[NEWEST, END]) if gain > far else 0
        _empty(arrays, s, NEWEST)
        return
    is_broken = not gain + 3 * math.sqrt(variance) > far
    _pour(arrays, s, NEWEST, WAITING, scratch)
    gain, variance = _gain(arrays, s, c, checks[c], WAITING)
    if is_broken or not gain > far:
        series["better_since"] = 0
        _empty(arrays, s, WAITING)
        return
    if sums[WAITING, END] - series["better_since"] < RAISE_AFTER:
        return
    steps = _steps_of(arrays, s, WAITING)
    variance += harmless_variance(arrays, s, c, steps)
    if strength(gain, variance, ONE_LOOK_Z, far) <= 1:
        return
    for other in range(len(checks)):  # raising one metric must not lower another
        if checks[other]["has_baseline"] and math.isnan(checks[other]["given"]):
            gain, variance = _gain(arrays, s, other, checks[other], WAITING)
            if gain < -2 * math.sqrt(variance):
                return
    series["raised_at"] = int(sums[WAITING, END])
    series["raised_from"] = reference["share"]
    series["renewals"] += 1
    series["better_since"] = 0
    series["baseline_steps"] = steps
    _empty(arrays, s, BASELINE)
    _pour(arrays, s, WAITING, BASELINE, scratch)
    measure_baseline(arrays, s, checks)
    series["raised_to"] = reference["share"]
    for other in range(len(checks)):
        arrays.verdicts[s, other]["since"] = series["steps"]
        set_expected(arrays, s, other, checks[other])
