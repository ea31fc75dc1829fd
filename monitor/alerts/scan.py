"""The scan: after each step, close the blocks that it completes, and judge the spans that end.

The false-alarm budget is a rate in event time. A look at the spans that end with a block gets the
budget of that block's duration, times its level's part. Level r gets 3 / ((r + 3)(r + 4)), which is
3/(r + 3) - 3/(r + 4): the parts add up to 1 over any number of levels, and fall slowly enough to
leave some for the long spans. The spans of one level share its part evenly.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import (
    EXPECTED,
    GATHERING,
    IF_EARLY,
    IF_LATE,
    KEPT,
    OFFSET,
    OFFSETS,
    OPEN,
    WEEK_HOURS,
    DetectorArrays,
    Geometry,
)
from monitor.alerts.baseline_learning import (
    arm_if_ready,
    learn_step,
    offer_for_raise,
)
from monitor.alerts.checks import NO_CHECK
from monitor.alerts.rhythm import (
    SCRATCH_ROWS,
    cell_at,
    move_to_cell,
    note_residual,
)
from monitor.alerts.rule import LOOK, READING, follow_incident, judge, take_reading, unknown_swing
from monitor.alerts.significance import (
    counted_weight,
    critical_z,
    share_of,
    size_at_costs,
)
from monitor.alerts.steps import CLOSED, LONGEST_STEP, OPENED, SLOT, STEP_EVENTS
from monitor.alerts.traffic import mix_shift, prevalence_shift
from monitor.alerts.wobble import RESTLESS, learn_wobble, wobble_variance
from monitor.compiled import inner_kernel
from monitor.events import SECOND, Floats, Ints
from monitor.stats.histogram import absorb, add_sums, clear, ks_distance, merge, read_ranks
from monitor.stats.metrics import STEADY
from monitor.stats.sums import BINS, COUNT, END, KS, START, WIDTH

# For the budget, an event lasts at least this long when timestamps say that it took no time. It
# lasts at most this long, or a sparse stream would be allowed a false alarm every few hundred.
SHORTEST_EVENT = SECOND // 10_000
LONGEST_EVENT = SECOND

# Looks share most of their events, so their chances do not add up. On simulated healthy streams
# the sum overstated false alarms about eightfold. The rest is kept as a margin.
OVERLAP = 3

RAISE_LEVEL = 3  # raising a baseline is in no hurry, so it takes in 8 steps at a time

# An alert that fired or ended.
CHANGE = np.dtype(
    [
        ("check", "i8"),
        ("firing", "i8"),
        ("against", "i8"),
        ("baseline", "f8"),
        ("depth", "f8"),
        ("expected", "f8"),
        ("model_expected", "f8"),  # these two are of the metric's model check
        ("by_prevalence", "f8"),
        ("sums", "f8", (WIDTH,)),
    ]
)


class Workspace(NamedTuple):
    """What the scan writes to as it goes. Nothing in it is needed from one call to the next."""

    looks: NDArray[Any]  # one LOOK
    readings: NDArray[Any]  # of READING, by check
    pair: NDArray[Any]  # two of READING
    changes: NDArray[Any]  # of CHANGE
    block_bins: Floats  # of the block that has just closed
    block_sums: Floats
    block_offsets: Floats
    span_bins: Floats  # two histograms, which merges write to in turn
    span_sums: Floats
    span_offsets: Floats
    for_rhythms: Floats


def new_workspace(geometry: Geometry, checks: int) -> Workspace:
    longest = max((KEPT + 1) * geometry.block_bins, geometry.baseline_bins + geometry.pool_bins)
    return Workspace(
        looks=np.zeros(1, LOOK),
        readings=np.zeros(checks, READING),
        pair=np.zeros(2, READING),
        changes=np.zeros(2 * checks, CHANGE),
        block_bins=np.zeros((geometry.block_bins, 3)),
        block_sums=np.zeros(WIDTH),
        block_offsets=np.zeros((checks, OFFSETS)),
        span_bins=np.zeros((2, 2 * longest, 3)),
        span_sums=np.zeros(WIDTH),
        span_offsets=np.zeros((checks, OFFSETS)),
        for_rhythms=np.zeros((SCRATCH_ROWS, WEEK_HOURS + 1)),
    )


@inner_kernel
def _set(target: Floats, source: Floats, adds: bool) -> None:
    """`target[:] = source`, or `+=` if it `adds`, without the array that NumPy would create."""
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            before = target[row, column] if adds else 0.0
            target[row, column] = before + source[row, column]


@inner_kernel
def _rank(checks: Any, bins: Floats, sums: Floats) -> None:
    """Fill in AUC and the like, unless these are the drift signals, which need none of it."""
    if len(checks) > 0 and checks[len(checks) - 1]["column"] != KS:
        read_ranks(bins, sums)


@inner_kernel
def _close_step(arrays: DetectorArrays, s: int, checks: Any, cell: int, work: Workspace) -> None:
    """Make a block of the open step. Note what was expected of it, and how far off that was."""
    sums = work.block_sums
    clear(sums)
    absorb(
        work.block_bins,
        sums,
        arrays.pool_bins[OPEN, s],
        arrays.pool_sums[s, OPEN],
        work.span_bins[0],
    )
    bins = work.block_bins[: int(sums[BINS])]
    _rank(checks, bins, sums)
    baseline = arrays.measured_sums[s]
    for c in range(len(checks)):
        check = checks[c]
        reference = arrays.references[s, c]
        by_mix = mix_shift(check, sums, arrays.open_mix[s], baseline)
        weight = counted_weight(check, sums)
        rhythm = arrays.weekly[s, c, EXPECTED]
        work.block_offsets[c, OFFSET] = weight * (by_mix + rhythm[cell % len(rhythm)])
        work.block_offsets[c, IF_LATE] = weight * (by_mix + rhythm[(cell - 1) % len(rhythm)])
        work.block_offsets[c, IF_EARLY] = weight * (by_mix + rhythm[(cell + 1) % len(rhythm)])
        usual = reference["share"]
        residual = share_of(check, sums, bins, reference["cut"]) - usual
        residual -= by_mix + prevalence_shift(check, sums, bins, baseline)
        if reference["size"] > 0 and not math.isnan(residual):
            # At the baseline's costs, or a step would count for less the worse it happened to be.
            costs = max(reference["positive_cost"], 1e-3), max(reference["negative_cost"], 1e-3)
            size = size_at_costs(check, sums, costs[0], costs[1])
            if size > 0:
                precision = size / max(usual * (1 - usual), 1e-3)
                note_residual(arrays.weekly[s, c], cell, residual, precision)
    for of_class in range(arrays.open_mix.shape[1]):
        clear(arrays.open_mix[s, of_class])


@inner_kernel
def _join_halves(arrays: DetectorArrays, s: int, level: int, checks: Any, work: Workspace) -> None:
    """Make a block of the two newest on the level below."""
    halves = arrays.series[s]["steps"] >> (level - 1)
    sums = work.block_sums
    clear(sums)
    for half in range(halves - 2, halves):
        at = level - 1, s, half % KEPT
        absorb(
            work.block_bins, sums, arrays.block_bins[at], arrays.block_sums[at], work.span_bins[0]
        )
        _set(work.block_offsets, arrays.block_offsets[at], half == halves - 1)
    _rank(checks, work.block_bins[: int(sums[BINS])], sums)


@inner_kernel
def _is_restless(arrays: DetectorArrays, s: int, c: int, check: Any) -> bool:
    history = arrays.series[s]["steps"] + arrays.series[s]["taught_steps"]
    of_one_step = wobble_variance(arrays.wobble, s, c, 1, history)
    return bool(of_one_step > (RESTLESS * check["most_wobble"]) ** 2)


@inner_kernel
def _learn_from_blocks(
    arrays: DetectorArrays, s: int, level: int, checks: Any, work: Workspace
) -> None:
    """Learn wobble from the level's two oldest blocks, and follow incidents in the new one."""
    steps = arrays.series[s]["steps"]
    oldest = (steps >> level) - 1 - KEPT
    for c in range(len(checks)):
        verdict = arrays.verdicts[s, c]
        pages = checks[c]["better"] != STEADY and checks[c]["model_check"] == NO_CHECK
        has_paged = pages and (verdict["firing"] or oldest << level < verdict["since"])
        if oldest >= 0 and (not has_paged or _is_restless(arrays, s, c, checks[c])):
            for which in range(2):
                at = level, s, (oldest + which) % KEPT
                sums = arrays.block_sums[at]
                bins = arrays.block_bins[at][: int(sums[BINS])]
                offsets = arrays.block_offsets[at]
                take_reading(arrays, s, c, checks[c], sums, bins, offsets, work.pair[which])
            learn_wobble(arrays.wobble[level, s, c], work.pair[0], work.pair[1])
        if verdict["firing"] and verdict["fired_level"] == level and verdict["fired_step"] < steps:
            sums = work.block_sums
            bins = work.block_bins[: int(sums[BINS])]
            take_reading(arrays, s, c, checks[c], sums, bins, work.block_offsets, work.pair[0])
            follow_incident(arrays, s, c, checks[c], work.pair[0])


@inner_kernel
def _keep_block(arrays: DetectorArrays, s: int, level: int, work: Workspace) -> None:
    """Store the block that has just closed, in the place of its level's oldest."""
    at = level, s, ((arrays.series[s]["steps"] >> level) - 1) % KEPT
    _set(arrays.block_bins[at], work.block_bins[: int(work.block_sums[BINS])], False)
    _set(arrays.block_offsets[at], work.block_offsets, False)
    sums = arrays.block_sums[at]
    for column in range(WIDTH):
        sums[column] = work.block_sums[column]


@inner_kernel
def _note_change(
    arrays: DetectorArrays, s: int, checks: Any, c: int, bins: Floats, work: Workspace, change: Any
) -> None:
    verdict = arrays.verdicts[s, c]
    model = c if checks[c]["model_check"] == NO_CHECK else checks[c]["model_check"]
    change["check"] = c
    change["firing"] = verdict["firing"]
    change["against"] = verdict["against"]
    change["baseline"] = arrays.references[s, c]["share"]
    change["depth"] = verdict["depth"]
    change["expected"] = work.readings[c]["expected"]
    change["model_expected"] = work.readings[model]["expected"]
    change["by_prevalence"] = work.readings[model]["by_prevalence"]
    sums = work.span_sums
    read_ranks(bins, sums)
    is_armed = arrays.series[s]["phase"] != GATHERING
    baseline = arrays.baseline_bins[s][: int(arrays.measured_sums[s, BINS])]
    sums[KS] = ks_distance(bins, baseline) if is_armed else math.nan
    for column in range(WIDTH):
        change["sums"][column] = sums[column]


@inner_kernel
def _look_back(
    arrays: DetectorArrays,
    s: int,
    level: int,
    checks: Any,
    plan: Any,
    work: Workspace,
    changed: int,
) -> int:
    """Judge the spans that end with the new block. Returns the number of changes so far."""
    block = work.block_sums
    rank = level - plan["first_level"]
    # Above the first level, the one below has judged the spans of up to two blocks.
    shortest = 1 if rank == 0 else 3
    part = 3 / ((rank + 3) * (rank + 4)) / (KEPT + 2 - shortest)
    duration = max(block[END] - block[START], block[COUNT] * SHORTEST_EVENT)
    duration = min(duration, block[COUNT] * LONGEST_EVENT)
    look = work.looks[0]
    look["slot"] = s
    look["level"] = level
    look["z"] = critical_z(plan["false_alarm_rate"] * duration * part * OVERLAP)

    sums = work.span_sums
    clear(sums)
    add_sums(sums, block)
    _set(work.span_offsets, work.block_offsets, False)
    bins = work.block_bins[: int(block[BINS])]
    blocks = arrays.series[s]["steps"] >> level
    for length in range(1, min(KEPT + 1, blocks) + 1):
        if length > 1:
            at = level, s, (blocks - length) % KEPT
            older = arrays.block_bins[at][: int(arrays.block_sums[at][BINS])]
            merged = work.span_bins[length % 2]
            bins = merged[: merge(bins, older, merged)]
            add_sums(sums, arrays.block_sums[at])
            _set(work.span_offsets, arrays.block_offsets[at], True)
        # A few events in a row are too often one customer, one batch or one spell of weather.
        if length < shortest or sums[COUNT] < STEP_EVENTS:
            continue
        _rank(checks, bins, sums)
        look["steps"] = length << level
        look["events"] = sums[COUNT]
        for c in range(len(checks)):
            take_reading(arrays, s, c, checks[c], sums, bins, work.span_offsets, work.readings[c])
            if judge(arrays, look, plan, checks, c, sums, work.readings):
                _note_change(arrays, s, checks, c, bins, work, work.changes[changed])
                changed += 1
    return changed


@inner_kernel
def scan(
    arrays: DetectorArrays,
    checks: NDArray[Any],
    plan: Any,
    steps: Ints,
    step_sums: Floats,
    step_bins: Floats,
    step_mix: Floats,
    work: Workspace,
) -> tuple[int, int]:
    """Take in steps up to the first that changes an alert. Returns how many of each there were.

    `step_mix` is empty unless there is a mix of segments to follow.
    """
    scratch = work.span_bins[0]
    row = 0
    changed = len(steps[:0])  # for a plain 0, Numba would compile `_look_back` a second time
    for step in range(len(steps)):
        s = steps[step, SLOT]
        pool = arrays.pool_sums[s, OPEN]
        absorb(arrays.pool_bins[OPEN, s], pool, step_bins[row:], step_sums[step], scratch)
        row += int(step_sums[step, BINS])
        if len(step_mix):
            _set(arrays.open_mix[s], step_mix[step], True)
        if not steps[step, CLOSED]:
            continue
        series = arrays.series[s]
        opened = steps[step, OPENED]
        now = min(max(int(pool[END]), opened), opened + LONGEST_STEP)
        cell = cell_at(arrays, (opened + now) // 2)
        if plan["learns"]:
            # A baseline of a stated duration is complete when the first step after it comes.
            if plan["arm_duration"] > 0:
                arm_if_ready(arrays, s, checks, plan, opened)
            move_to_cell(arrays, s, checks, cell, work.for_rhythms)
        series["steps"] += 1
        age = now - series["first_time"] + series["taught_time"]
        work.looks[0]["unknown_swing"] = unknown_swing(age)
        for level in range(len(arrays.block_sums)):
            if series["steps"] % (1 << level):
                break
            if level == 0:
                _close_step(arrays, s, checks, cell, work)
            else:
                _join_halves(arrays, s, level, checks, work)
            if level >= plan["first_level"]:
                changed = _look_back(arrays, s, level, checks, plan, work, changed)
                _learn_from_blocks(arrays, s, level, checks, work)
            if level == RAISE_LEVEL:
                offer_for_raise(arrays, s, checks, plan, work.block_bins, work.block_sums, scratch)
            _keep_block(arrays, s, level, work)
        if plan["learns"]:
            learn_step(arrays, s, checks, plan, now, scratch)
        clear(pool)
        if changed:
            return step + 1, changed
    return len(steps), 0
