"""The alert rule: whether one span of one series fires or ends an alert. See docs/alerts.md.

    expected = baseline + rhythm + what prevalence and mix explain
    drop     = how much worse than expected the span is

An alert fires when

    (drop - allowance - slack)² > z² * (sampling variance + WOBBLE_SHARE² * wobble) + min_drop²

and it ends when a later span shows, with the same z, that the drop is gone.
"""

import math
from typing import Any

import numpy as np

from monitor.alerts.arrays import (
    AGAINST_BASELINE,
    AGAINST_FLOOR,
    GATHERING,
    IF_EARLY,
    IF_LATE,
    OFFSET,
    DetectorArrays,
)
from monitor.alerts.checks import NO_CHECK
from monitor.alerts.rhythm import set_expected
from monitor.alerts.significance import (
    counted_weight,
    drop_scale,
    gap_variance,
    has_evidence,
    rarer_class,
    sample_size,
    share_of,
    strength,
    worse_side,
)
from monitor.alerts.traffic import prevalence_shift
from monitor.alerts.wobble import wobble_variance
from monitor.compiled import inner_kernel
from monitor.events import DAY, Floats
from monitor.stats.metrics import MIN_EVIDENCE
from monitor.stats.sums import COUNT

# Wobble is one draw for each spell of its length, however many looks fall within it, so it needs a
# smaller z than sampling noise does. Its tails are heavier, so not much smaller.
WOBBLE_SHARE = 0.9
LONG_SPAN = 4000  # events; a shorter span may wobble by more than a metric's `most_wobble`
FLOOR_SLACK = 0.06  # a floor's `min_drop` is at most this share of its distance from 0 or 1
BELOW_BASELINE = 1 / 3  # the least part of a drop that must be a drop from the baseline itself
SUSPECT = 0.5  # a span of this strength is too bad to end an alert
INCIDENT_MEMORY = 24  # blocks of the level that fired, over which an incident's drop is averaged
FADED = 1 / 3  # of the drop that fired
TRUE_PART = 2 / 3  # of the drop that fired, which was picked for being the worst of many
REHEARSAL_MARGIN = 1.1  # histograms are binned a little differently from one reading to the next

# A span that is being judged.
LOOK = np.dtype(
    [
        ("slot", "i8"),
        ("level", "i8"),
        ("steps", "i8"),
        ("events", "f8"),
        ("z", "f8"),
        ("unknown_swing", "f8"),  # the part of a metric's `allowance` that still applies
    ]
)

# What one check finds in a span.
READING = np.dtype(
    [
        ("share", "f8"),
        ("size", "f8"),
        ("expected", "f8"),
        ("slack", "f8"),
        ("by_prevalence", "f8"),  # the part of `expected` that is due to it
    ]
)


@inner_kernel
def unknown_swing(age: int) -> float:
    """A daily swing takes hours to build up, and within days it is known as wobble and rhythm."""
    return min(1 / 3 + 2 * age / DAY, 1.0, (DAY / max(age, 1)) ** 2)


@inner_kernel
def take_reading(
    arrays: DetectorArrays,
    s: int,
    c: int,
    check: Any,
    sums: Floats,
    bins: Floats,
    offsets: Floats,
    reading: Any,
) -> None:
    """`sums` are ranked. Without a baseline, the expected level is NaN."""
    reference = arrays.references[s, c]
    weight = max(counted_weight(check, sums), 1e-300)
    reading["share"] = share_of(check, sums, bins, reference["cut"])
    reading["size"] = sample_size(check, sums, reference)
    reading["by_prevalence"] = prevalence_shift(check, sums, bins, arrays.measured_sums[s])
    # A dip seldom begins on the hour, and summer time moves it by one.
    if_late = abs(offsets[c, IF_LATE] - offsets[c, OFFSET])
    if_early = abs(offsets[c, IF_EARLY] - offsets[c, OFFSET])
    reading["slack"] = max(if_late, if_early) / weight
    expected = reference["share"] + reading["by_prevalence"] + offsets[c, OFFSET] / weight
    reading["expected"] = min(max(expected, 0.0), 1.0) if reference["size"] > 0 else math.nan


@inner_kernel
def _incident_drop(verdict: Any, check: Any, reading: Any) -> float:
    """How far a span is on the bad side of the limit that an alert fired against."""
    limit = check["floor"] if verdict["against"] == AGAINST_FLOOR else reading["expected"]
    return float(verdict["side"] * (limit - reading["share"]))


@inner_kernel
def harmless_variance(arrays: DetectorArrays, s: int, c: int, steps: int) -> float:
    """The wobble of a span of `steps`, and of the period in which the baseline was learned."""
    series = arrays.series[s]
    history = series["steps"] + series["taught_steps"]
    variance = wobble_variance(arrays.wobble, s, c, steps, history)
    if not math.isinf(arrays.references[s, c]["size"]):
        variance += wobble_variance(arrays.wobble, s, c, series["baseline_steps"], history)
    return variance


@inner_kernel
def _wobble(arrays: DetectorArrays, look: Any, c: int, check: Any, midway: float) -> float:
    """The span's wobble, for a proportion that has moved to `midway`."""
    s = look["slot"]
    usual = arrays.references[s, c]["share"]
    # Like sampling noise, wobble grows as a proportion moves toward a half.
    growth = max(1.0, midway * (1 - midway) / max(usual * (1 - usual), 1e-3))
    most = check["most_wobble"] ** 2 * max(1.0, LONG_SPAN / look["events"]) / look["z"] ** 2
    return float(
        min(WOBBLE_SHARE**2 * growth * harmless_variance(arrays, s, c, look["steps"]), most)
    )


@inner_kernel
def _baseline_alarm(arrays: DetectorArrays, look: Any, c: int, check: Any, reading: Any) -> float:
    """Above 1 when the span is bad enough to fire. Under SUSPECT it is only a bound."""
    s = look["slot"]
    reference = arrays.references[s, c]
    is_armed = arrays.series[s]["phase"] != GATHERING or math.isinf(reference["size"])
    if not (check["has_baseline"] and is_armed and reference["size"] > 0):
        return 0.0
    share = reading["share"]
    side = worse_side(check, share, reading["expected"])
    scale = drop_scale(check, reference["share"])
    min_drop = scale * check["min_drop"]
    from_baseline = side * (reference["share"] - share)
    if not from_baseline > min_drop:  # the usual case
        return 0.0
    # Prevalence can excuse a drop, but not make one: what raises it often raises scores too.
    expected = reading["expected"] - side * max(0.0, side * reading["by_prevalence"])
    drop = min(side * (expected - share), from_baseline / BELOW_BASELINE)
    drop -= reading["slack"] + look["unknown_swing"] * scale * check["allowance"]
    # A rhythm that expects nearly 0 or 1 is not so sure of it as that would make it seem.
    variance = max(
        gap_variance(share, reading["size"], expected, reference["size"]),
        gap_variance(share, reading["size"], reference["share"], reference["size"]),
    )
    if strength(drop, variance, look["z"], min_drop) > SUSPECT:
        variance += _wobble(arrays, look, c, check, (share + expected) / 2)
    return strength(drop, variance, look["z"], min_drop)


@inner_kernel
def _floor_alarm(look: Any, check: Any, reading: Any) -> float:
    """A floor holds at every hour and for any traffic. Its `min_drop` keeps it from flapping."""
    floor = check["floor"]
    drop = check["better"] * (floor - reading["share"])
    if not drop > 0:
        return 0.0
    min_drop = drop_scale(check, floor) * check["min_drop"]
    min_drop = min(min_drop, FLOOR_SLACK * min(floor, 1 - floor))
    variance = gap_variance(reading["share"], reading["size"], floor, math.inf)
    return strength(drop, variance, look["z"], min_drop)


@inner_kernel
def _traffic_explains(check: Any, reading: Any, model_reading: Any) -> bool:
    """Whether the model's own part is less than half of the drop."""
    drop = check["better"] * (reading["expected"] - reading["share"])
    own_part = check["better"] * (model_reading["expected"] - reading["share"])
    return bool(own_part < drop / 2)


@inner_kernel
def _has_recovered(arrays: DetectorArrays, look: Any, c: int, check: Any, reading: Any) -> bool:
    """The rule for firing, turned around: the incident's level is the reference.

    Healthy blocks dilute the incident's mean before they can end it. A mean that has faded shows
    that the incident was short, and then the drop that fired says better how deep it was. Wobble
    is cut by the same part, so that a long enough span can always tell that drop from it.
    """
    verdict = arrays.verdicts[look["slot"], c]
    incident_drop = verdict["mean_drop"]
    if incident_drop < FADED * verdict["fired_drop"]:
        incident_drop = TRUE_PART * verdict["fired_drop"]
    rise = incident_drop - _incident_drop(verdict, check, reading)
    if not rise > incident_drop / 2:
        return False
    share = reading["share"]
    incident_level = min(max(share - verdict["side"] * rise, 0.0), 1.0)
    variance = gap_variance(share, reading["size"], incident_level, math.inf)
    if verdict["against"] == AGAINST_BASELINE:
        variance += _wobble(arrays, look, c, check, (share + incident_level) / 2) * TRUE_PART**2
    return strength(rise, variance, look["z"], 0.0) > 1


@inner_kernel
def follow_incident(arrays: DetectorArrays, s: int, c: int, check: Any, reading: Any) -> None:
    """Average a block of the level that fired into the incident's drop."""
    verdict = arrays.verdicts[s, c]
    drop = _incident_drop(verdict, check, reading)
    if not math.isnan(drop):
        # The span that fired counts as three blocks.
        blocks = 3 + ((arrays.series[s]["steps"] - verdict["fired_step"]) >> verdict["fired_level"])
        verdict["mean_drop"] += (drop - verdict["mean_drop"]) / min(blocks, INCIDENT_MEMORY)


@inner_kernel
def _fire(
    arrays: DetectorArrays, look: Any, c: int, check: Any, reading: Any, against: int
) -> None:
    s = look["slot"]
    verdict = arrays.verdicts[s, c]
    side = worse_side(check, reading["share"], reading["expected"])
    verdict["firing"] = 1
    verdict["against"] = against
    verdict["limit"] = check["floor"] if against == AGAINST_FLOOR else check["given"]
    verdict["side"] = side
    verdict["fired_step"] = arrays.series[s]["steps"]
    verdict["fired_level"] = look["level"]
    verdict["fired_events"] = look["events"]
    verdict["fired_drop"] = _incident_drop(verdict, check, reading)
    verdict["mean_drop"] = verdict["fired_drop"]
    verdict["depth"] = reading["share"]


@inner_kernel
def judge(
    arrays: DetectorArrays, look: Any, plan: Any, checks: Any, c: int, sums: Floats, readings: Any
) -> bool:
    """Judge one check over one span. True if its alert fired or ended."""
    s = look["slot"]
    check = checks[c]
    reading = readings[c]
    verdict = arrays.verdicts[s, c]
    now = arrays.series[s]["steps"]
    model = check["model_check"]
    if model != NO_CHECK and arrays.verdicts[s, model]["firing"]:
        # A page takes the place of a warning, and its events are left out of later warnings.
        verdict["firing"] = 0
        verdict["since"] = now
        return False
    if now - look["steps"] < verdict["since"] or not has_evidence(check, sums, reading["size"]):
        return False

    floor_alarm = _floor_alarm(look, check, reading)
    alarm = _baseline_alarm(arrays, look, c, check, reading)
    if check["follows_prevalence"] and rarer_class(sums) < MIN_EVIDENCE:
        alarm = 0.0
    if alarm > 0:
        wobble = arrays.wobble[look["level"], s, c]
        if plan["rehearses"]:
            wobble["rehearsed"] = max(wobble["rehearsed"], alarm)
        alarm /= max(1.0, REHEARSAL_MARGIN * wobble["rehearsed"])

    if not verdict["firing"]:
        if alarm > 1 and (model == NO_CHECK or _traffic_explains(check, reading, readings[model])):
            _fire(arrays, look, c, check, reading, AGAINST_BASELINE)
        elif floor_alarm > 1 and not plan["rehearses"]:
            _fire(arrays, look, c, check, reading, AGAINST_FLOOR)
        return bool(verdict["firing"])

    # Among the many short spans some are always worse by chance, so only longer ones set the depth.
    is_deeper = verdict["side"] * (verdict["depth"] - reading["share"]) > 0
    if is_deeper and sums[COUNT] >= 2 * verdict["fired_events"]:
        verdict["depth"] = reading["share"]
    if now - look["steps"] < verdict["fired_step"] or max(alarm, floor_alarm) > SUSPECT:
        return False
    if not _has_recovered(arrays, look, c, check, reading):
        return False
    verdict["firing"] = 0
    verdict["since"] = now
    if plan["learns"]:
        set_expected(arrays, s, c, check)
    return True
