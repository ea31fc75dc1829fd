"""What a series learns from healthy steps: its baseline, and how much it wobbles."""

import math
from typing import Any

from numpy.typing import NDArray

from monitor.alerts.arrays import (
    AGAINST_BASELINE,
    BASELINE,
    FINAL,
    GATHERING,
    GROWING,
    LEVELS,
    MOVES,
    NEWEST,
    NOISE,
    OPEN,
    RISES,
    WAITING,
    WEIGHT,
    DetectorArrays,
)
from monitor.alerts.significance import (
    MIN_EVIDENCE,
    NEGATIVE_COST,
    POSITIVE_COST,
    SHARE,
    SIZE,
    drop,
    gap_variance,
    measure,
    strength,
    tolerance,
    weigh,
)
from monitor.compiled import inner_kernel
from monitor.events import Floats
from monitor.stats.histogram import absorb, clear, read_ranks
from monitor.stats.metrics import DOWN
from monitor.stats.sums import BINS, COUNT, END, FN, FP, KS, START, TN, TP

GROWTH = 0.25  # a growing baseline takes in this share of its size at a time
SUSPECT_Z = 3.0
NEWEST_BINS = 256  # this pool is merged into at every step, so it is kept small
WELL_SEEN = 8  # blocks of a level, before its wobble is known
FADE = 0.7  # from level to level; 0.5 would be independent noise, and 1 a long memory
WOBBLE_MEMORY = 2000  # pairs of blocks, at each level


@inner_kernel
def set_references(arrays: DetectorArrays, s: int, tests: NDArray[Any]) -> None:
    """Measure the baseline pool, for every metric whose baseline the user did not give."""
    sums = arrays.pool_sums[s, BASELINE]
    read_ranks(arrays.pool_bins[s, BASELINE][: int(sums[BINS])], sums)
    sums[KS] = 0.0
    for t in range(len(tests)):
        row = arrays.references[s, t, AGAINST_BASELINE]
        if not math.isinf(row[SIZE]):
            row[POSITIVE_COST] = row[NEGATIVE_COST] = 0.0
            row[SHARE], row[SIZE], row[POSITIVE_COST], row[NEGATIVE_COST] = measure(
                tests[t], sums, row
            )


@inner_kernel
def arm_if_ready(
    arrays: DetectorArrays, s: int, tests: NDArray[Any], plan: Any, now: float
) -> None:
    series, sums = arrays.series[s], arrays.pool_sums[s, BASELINE]
    rarer = min(weigh(sums, 1 << TP | 1 << FN)[1], weigh(sums, 1 << FP | 1 << TN)[1])
    if series["phase"] != GATHERING or rarer < plan["arm_per_class"]:
        return
    if sums[COUNT] < plan["arm_events"] or now < series["begun"] + plan["arm_duration"]:
        return
    series["phase"] = GROWING if plan["final_events"] + plan["final_duration"] > 0 else FINAL
    set_references(arrays, s, tests)


@inner_kernel
def _is_suspect(arrays: DetectorArrays, s: int, tests: NDArray[Any]) -> bool:
    """Keeping the WAITING pool out of the baseline takes less proof than a page does."""
    sums = arrays.pool_sums[s, WAITING]
    read_ranks(arrays.pool_bins[s, WAITING][: int(sums[BINS])], sums)
    for t in range(len(tests)):
        test, reference = tests[t], arrays.references[s, t, AGAINST_BASELINE]
        m, n, _, _ = measure(test, sums, reference)
        m0, n0 = reference[SHARE], reference[SIZE]
        if n >= MIN_EVIDENCE and n0 >= MIN_EVIDENCE and not math.isinf(n0):
            variance = gap_variance(test, m, n, m0, n0)
            if strength(drop(test, m, m0), variance, SUSPECT_Z, tolerance(test, m0, 1.0)) > 1:
                return True
    return False


@inner_kernel
def learn_step(
    arrays: DetectorArrays, s: int, tests: NDArray[Any], plan: Any, scratch: Floats
) -> None:
    """Offer the step that was just judged, which is in the OPEN pool, to the baseline."""
    series, bins, sums = arrays.series[s], arrays.pool_bins[s], arrays.pool_sums[s]
    if series["phase"] == GATHERING:
        absorb(bins[BASELINE], sums[BASELINE], bins[OPEN], sums[OPEN], scratch)
        series["baseline_steps"] += 1
        arm_if_ready(arrays, s, tests, plan, sums[BASELINE, END])
    elif series["phase"] == GROWING:
        absorb(bins[NEWEST][:NEWEST_BINS], sums[NEWEST], bins[OPEN], sums[OPEN], scratch)
        for t in range(len(tests)):
            verdict = arrays.verdicts[s, t]
            if verdict["firing"] and verdict["against"] == AGAINST_BASELINE:
                clear(sums[WAITING])
                clear(sums[NEWEST])
        before = sums[BASELINE, COUNT]
        if sums[NEWEST, COUNT] >= GROWTH * before:
            if not _is_suspect(arrays, s, tests):
                absorb(bins[BASELINE], sums[BASELINE], bins[WAITING], sums[WAITING], scratch)
            clear(sums[WAITING])
            absorb(bins[WAITING], sums[WAITING], bins[NEWEST], sums[NEWEST], scratch)
            clear(sums[NEWEST])
            events, span = sums[BASELINE, COUNT], sums[BASELINE, END] - sums[BASELINE, START]
            series["baseline_steps"] = int(series["baseline_steps"] * events / before + 0.5)
            set_references(arrays, s, tests)
            if events >= plan["final_events"] and span >= plan["final_duration"]:
                series["phase"] = FINAL
    clear(sums[OPEN])


@inner_kernel
def learn_wobble(
    test: Any, earlier: Floats, later: Floats, reference: Floats, level: Floats
) -> None:
    """Note how far two neighbouring blocks differ, and how far sampling alone would make them."""
    m0, n0, _, _ = measure(test, earlier, reference)
    m, n, _, _ = measure(test, later, reference)
    if not min(n, n0) >= MIN_EVIDENCE or math.isnan(m - m0):
        return
    pooled = 0.5 if test["column"] == KS else (m * n + m0 * n0 + 0.5) / (n + n0 + 1)
    noise = pooled * (1 - pooled) * (1 / n + 1 / n0)
    usual = max(noise, level[MOVES] / level[WEIGHT]) if level[WEIGHT] > 0 else noise
    move = min((m - m0) ** 2, 9 * (usual + tolerance(test, pooled, 0.0) ** 2))
    is_rise = m < m0 if test["better"] == DOWN else m > m0
    weight = (1 / (1 / n + 1 / n0) / max(pooled * (1 - pooled), 0.01)) ** 2
    keep = 1 - 1 / WOBBLE_MEMORY
    level[WEIGHT] = keep * level[WEIGHT] + weight
    level[NOISE] = keep * level[NOISE] + weight * noise
    level[MOVES] = keep * level[MOVES] + weight * move
    level[RISES] = keep * level[RISES] + weight * move * is_rise


@inner_kernel
def wobble_variance(levels: Floats, steps: int, history: int) -> float:
    """The harmless variance of a metric over this many steps: that of all slower movements.

    Wobble goes both ways, while decay, however slow, goes one way. So moves count only as far
    as rises make up a quarter of their excess, and decay is never learned as normal. Movements too
    slow to have been seen often in `history` steps are taken to be a little under the next faster.
    """
    total = variance = 0.0
    for level in range(LEVELS):
        own = levels[level]
        variance *= FADE if history >> level < WELL_SEEN else 0.0
        if own[WEIGHT] > 0:
            doubt = 2 * math.sqrt(2 / own[WEIGHT])  # two standard errors, were there no wobble
            by_moves = (own[MOVES] - own[NOISE]) / own[WEIGHT]
            by_rises = (2 * own[RISES] - own[NOISE]) / own[WEIGHT]
            variance = max(variance, (min(by_moves, 2 * by_rises) - doubt) / 4)
        if 2 << level > steps:
            total += variance
    return total
