"""The alert rule: after each step, look back over spans of every length, and fire or resolve."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import (
    AGAINST_BASELINE,
    BASELINE,
    GATHERING,
    KEPT,
    LEVELS,
    OPEN,
    DetectorArrays,
)
from monitor.alerts.baseline_learning import arm_if_ready, learn_step, learn_wobble, wobble_variance
from monitor.alerts.significance import (
    MIN_EVIDENCE,
    SHARE,
    SIZE,
    critical_z,
    drop,
    gap_variance,
    measure,
    strength,
    tolerance,
)
from monitor.alerts.steps import CLOSED, SLOT, STEP_EVENTS
from monitor.compiled import inner_kernel
from monitor.events import DAY, SECOND, Floats, Ints
from monitor.stats.histogram import absorb, add_sums, clear, ks_distance, merge, read_ranks
from monitor.stats.sums import BINS, COUNT, END, KS, START, WIDTH

# The false-alarm budget is spent by event time, but an event is taken to last at least this long,
# when timestamps say that it took no time, and at most this long, or a sparse stream would be
# allowed a false alarm every few hundred events.
SHORTEST_EVENT, LONGEST_EVENT = SECOND // 10_000, SECOND

# Looks share most of their events, so their chances do not add up. On simulated healthy streams
# the sum overstated false alarms about eightfold; half of that is kept as a margin.
OVERLAP = 4

FLOOR_SLACK = 0.06  # at most this share of a floor's distance from 0 or 1 is tolerated
FULL_SWING = DAY // 4  # a daily swing can reach its height in this time
LONG_SPAN = 4000  # events; from here on, a metric's `most_wobble` holds in full

# A span of one series that is being judged.
LOOK = np.dtype(
    [(name, "i8") for name in ("slot", "level", "steps", "shortest")]
    # `z` is the critical value. `unknown` and `swing` say how much unseen wobble is allowed for.
    + [(name, "f8") for name in ("events", "z", "unknown", "swing")]
)

# An alert that fired or resolved.
CHANGE = np.dtype(
    [(name, "i8") for name in ("test", "firing", "against")]
    + [("reference", "f8"), ("depth", "f8")]
)


@inner_kernel
def _wobble(arrays: DetectorArrays, look: Any, test: Any, t: int, with_baseline: bool) -> float:
    """The harmless variance of the span, and of the period that the baseline was learned in."""
    series, levels = arrays.series[look["slot"]], arrays.wobble[look["slot"], t]
    total = wobble_variance(levels, look["steps"], series["steps"])
    if with_baseline:
        total += wobble_variance(levels, series["baseline_steps"], series["steps"])
    most: float = test["most_wobble"] / look["z"]
    return min(total, most * most * max(1.0, float(LONG_SPAN / look["events"])))


@inner_kernel
def _alarm(
    arrays: DetectorArrays, look: Any, test: Any, t: int, against: int, m: float, n: float
) -> float:
    """Above 1 when `m` is bad enough to fire."""
    reference = arrays.references[look["slot"], t, against]
    m0 = reference[SHARE]
    gap = drop(test, m, m0)
    if not gap > 0:
        return 0.0
    if against == AGAINST_BASELINE:
        tolerated = tolerance(test, m0, look["unknown"])
        # An unseen daily swing shifts every short span, and so would multiply false alarms.
        gap -= look["swing"] * tolerance(test, m0, 0.0)
    else:  # some slack keeps a metric that sits on its floor from flapping
        tolerated = min(tolerance(test, m0, 0.0), FLOOR_SLACK * min(m0, 1 - m0))
    if gap < tolerated / 3:  # the usual case, and under every limit that callers have
        return 0.0
    variance = gap_variance(test, m, n, m0, reference[SIZE])
    # A floor holds at every hour of the day, and under 0.5 wobble would change no verdict.
    if against == AGAINST_BASELINE and strength(gap, variance, look["z"], tolerated) > 0.5:
        variance += _wobble(arrays, look, test, t, not math.isinf(reference[SIZE]))
    return strength(gap, variance, look["z"], tolerated)


@inner_kernel
def _has_recovered(
    arrays: DetectorArrays, look: Any, test: Any, t: int, m: float, n: float
) -> bool:
    s = look["slot"]
    verdict = arrays.verdicts[s, t]
    against, level, size = verdict["against"], verdict["share"], verdict["size"]
    for limit in range(2):
        if _alarm(arrays, look, test, t, limit, m, n) > 0.5:
            return False
    m0 = arrays.references[s, t, against, SHARE]
    if drop(test, m, m0) > drop(test, level, m0) / 2:
        return False
    # Asking as much proof to resolve as to fire keeps a marginal drop from flapping.
    rise = drop(test, level, m0) - drop(test, m, m0)
    variance = gap_variance(test, m, n, level, size) + _wobble(arrays, look, test, t, False)
    if strength(rise, variance, look["z"], 0.0) > 1:
        return True
    # Or the incident as a whole has turned out to be nothing.
    return _alarm(arrays, look, test, t, against, level, size) < 1 / 3


@inner_kernel
def _judge(arrays: DetectorArrays, look: Any, test: Any, t: int, sums: Floats) -> bool:
    """Judge one metric over one span. True if its alert fired or resolved."""
    s = look["slot"]
    verdict, now = arrays.verdicts[s, t], arrays.series[s]["steps"]
    if now - look["steps"] < verdict["since"]:
        return False
    m, n, _, _ = measure(test, sums, arrays.references[s, t, AGAINST_BASELINE])
    if n < MIN_EVIDENCE or math.isnan(m):
        return False
    if not verdict["firing"]:
        for against in range(2):
            if _alarm(arrays, look, test, t, against, m, n) > 1:
                verdict["firing"], verdict["against"] = 1, against
                verdict["fired_step"], verdict["fired_level"] = now, look["level"]
                verdict["fired_events"], verdict["size"] = sums[COUNT], n
                verdict["share"] = verdict["depth"] = m
                return True
        return False
    m0 = arrays.references[s, t, verdict["against"], SHARE]
    if sums[COUNT] >= 2 * verdict["fired_events"] and (
        drop(test, m, m0) > drop(test, verdict["depth"], m0)
    ):
        verdict["depth"] = m
    is_new = now - look["steps"] >= verdict["fired_step"]
    enough = is_new and sums[COUNT] >= verdict["fired_events"]
    if enough and _has_recovered(arrays, look, test, t, m, n):
        verdict["firing"], verdict["since"] = 0, now
        return True
    return False


@inner_kernel
def _read(arrays: DetectorArrays, s: int, bins: Floats, sums: Floats, needs_ks: bool) -> None:
    """Fill in what the tests need of `sums`: the distance for drift, else the ranks."""
    if not needs_ks:
        read_ranks(bins, sums)
    elif arrays.series[s]["phase"] == GATHERING:
        sums[KS] = math.nan
    else:
        baseline = arrays.pool_bins[s, BASELINE][: int(arrays.pool_sums[s, BASELINE, BINS])]
        sums[KS] = ks_distance(bins, baseline)


@inner_kernel
def _add_block(
    arrays: DetectorArrays, s: int, level: int, tests: NDArray[Any], scratch: Floats
) -> None:
    """Close the newest block of a level, in the place of its oldest."""
    number = (arrays.series[s]["steps"] >> level) - 1
    bins, sums = arrays.block_bins[s, level, number % KEPT], arrays.block_sums[s, level]
    new = sums[number % KEPT]
    for t in range(len(tests)):
        # An incident's level takes in a block as it drops out, so it lags behind a recovery.
        verdict = arrays.verdicts[s, t]
        is_after = (number - KEPT) << level >= verdict["fired_step"]
        if verdict["firing"] and verdict["fired_level"] == level and is_after:
            m, n, _, _ = measure(tests[t], new, arrays.references[s, t, AGAINST_BASELINE])
            if not math.isnan(m):
                verdict["size"] += n
                verdict["share"] += (m - verdict["share"]) * n / verdict["size"]
    clear(new)
    if level == 0:
        absorb(bins, new, arrays.pool_bins[s, OPEN], arrays.pool_sums[s, OPEN], scratch)
    else:
        for half in range(2 * number, 2 * number + 2):
            at = s, level - 1, half % KEPT
            absorb(bins, new, arrays.block_bins[at], arrays.block_sums[at], scratch)


@inner_kernel
def _learn_from_block(
    arrays: DetectorArrays, s: int, level: int, tests: NDArray[Any], needs_ks: bool
) -> None:
    number, sums = (arrays.series[s]["steps"] >> level) - 1, arrays.block_sums[s, level]
    new = sums[number % KEPT]
    _read(arrays, s, arrays.block_bins[s, level, number % KEPT][: int(new[BINS])], new, needs_ks)
    for t in range(len(tests)):
        verdict = arrays.verdicts[s, t]
        # The oldest pair, so that a drop has had time to fire before it could count as wobble.
        if not verdict["firing"] and (number + 1 - KEPT) << level >= verdict["since"]:
            earlier, later = sums[(number + 1) % KEPT], sums[(number + 2) % KEPT]
            reference = arrays.references[s, t, AGAINST_BASELINE]
            learn_wobble(tests[t], earlier, later, reference, arrays.wobble[s, t, level])


@inner_kernel
def _look_back(
    arrays: DetectorArrays,
    look: Any,
    tests: NDArray[Any],
    needs_ks: bool,
    scratch: Floats,
    changes: NDArray[Any],
    spans: Floats,
) -> int:
    """Judge the last blocks of one level. Returns how many changes it wrote."""
    s, level, changed = look["slot"], look["level"], 0
    blocks = arrays.series[s]["steps"] >> level
    sums, bins = spans[-1], scratch[0][:0]
    clear(sums)
    for length in range(1, min(KEPT, blocks) + 1):
        at = s, level, (blocks - length) % KEPT
        block = arrays.block_bins[at][: int(arrays.block_sums[at][BINS])]
        bins = scratch[length % 2][: merge(bins, block, scratch[length % 2])]
        add_sums(sums, arrays.block_sums[at])
        # A few events in a row are too often one customer, one batch or one spell of weather.
        if length < look["shortest"] or sums[COUNT] < STEP_EVENTS:
            continue
        _read(arrays, s, bins, sums, needs_ks)
        look["steps"], look["events"] = length << level, sums[COUNT]
        for t in range(len(tests)):
            if _judge(arrays, look, tests[t], t, sums):
                verdict, change = arrays.verdicts[s, t], changes[changed]
                change["test"], change["depth"] = t, verdict["depth"]
                change["firing"], change["against"] = verdict["firing"], verdict["against"]
                change["reference"] = arrays.references[s, t, verdict["against"], SHARE]
                _read(arrays, s, bins, sums, not needs_ks)
                for column in range(WIDTH):
                    spans[changed, column] = sums[column]
                changed += 1
    return changed


@inner_kernel
def scan(
    arrays: DetectorArrays,
    tests: NDArray[Any],
    plan: Any,
    steps: Ints,
    step_sums: Floats,
    step_bins: Floats,
    look: Any,
    scratch: Floats,
    changes: NDArray[Any],
    spans: Floats,
) -> tuple[int, int]:
    """Take in steps up to the first that changes an alert. Returns how many of each there were."""
    needs_ks = len(tests) > 0 and tests[len(tests) - 1]["column"] == KS
    row = changed = 0
    for step in range(len(steps)):
        s, pool = steps[step, SLOT], arrays.pool_sums[steps[step, SLOT], OPEN]
        absorb(arrays.pool_bins[s, OPEN], pool, step_bins[row:], step_sums[step], scratch[0])
        row += int(step_sums[step, BINS])
        if not steps[step, CLOSED]:
            continue
        series = arrays.series[s]
        arm_if_ready(arrays, s, tests, plan, pool[START])
        series["steps"] += 1
        series["events"] += pool[COUNT]
        known_for = min(pool[END] - series["first_time"], series["events"] * LONGEST_EVENT)
        look["slot"], look["unknown"] = s, (DAY / max(DAY, known_for)) ** 2
        look["swing"] = look["unknown"] * min(1.0, (pool[END] - series["first_time"]) / FULL_SWING)
        for level in range(LEVELS):
            if series["steps"] % (1 << level):
                break
            _add_block(arrays, s, level, tests, scratch[0])
            rank = level - plan["first_level"]
            if rank < 0:
                continue
            _learn_from_block(arrays, s, level, tests, needs_ks)
            # The budget is spent by time, and mostly on the short spans, which are looked at most.
            block = arrays.block_sums[s, level, ((series["steps"] >> level) - 1) % KEPT]
            duration = max(block[END] - block[START], block[COUNT] * SHORTEST_EVENT)
            duration = min(duration, block[COUNT] * LONGEST_EVENT)
            # Above the first level, the one below has judged the spans of up to two blocks.
            look["level"], look["shortest"] = level, 1 if rank == 0 else KEPT // 2 + 1
            part = 3 / ((rank + 3) * (rank + 4)) / (KEPT + 1 - look["shortest"])
            look["z"] = critical_z(plan["false_alarm_rate"] * duration * part * OVERLAP)
            changed += _look_back(
                arrays, look, tests, needs_ks, scratch, changes[changed:], spans[changed:]
            )
        learn_step(arrays, s, tests, plan, scratch[0])
        if changed:
            return step + 1, changed
    return len(steps), 0
