"""Score histograms that merge and need no score range.

A histogram is an array of rows (score, positives, negatives) with strictly rising scores. Up to
its size limit it is exact. Past that, neighbours are grouped at their weighted median score.

Every row holds some weight. A group's score is one that an event really had, and a tie is never
split. With P and N the total weights of the classes, and rows i in falling order of score:

    AUC = sum(positives[i] * (negatives below i + negatives[i] / 2)) / (P * N)
    average precision = sum(positives[i] * precision of rows 0 to i) / P

Grouping can therefore change AUC only through the pairs of events that one group spans.
"""

import math

import numpy as np

from monitor.compiled import inner_kernel, kernel
from monitor.events import Floats
from monitor.stats.sums import (
    AP,
    AUC,
    BINS,
    COUNT,
    END,
    NEGATIVE_SPREAD,
    POSITIVE_SPREAD,
    START,
    SUMMED_WIDTH,
)

SCORE, POS, NEG = range(3)
UP = 1
DOWN = -1


@kernel
def room_for(rows: int, series: int, size: int) -> Floats:
    """An array that can hold `rows` once they are grouped into `series` histograms of `size`."""
    return np.empty((rows if size > rows else min(rows, series * size), 3))


@kernel
def fitted(bins: Floats, rows: int) -> Floats:
    """The first `rows`. A copy frees the rest, if that is enough to matter."""
    return bins[:rows] if 8 * rows > 7 * len(bins) else bins[:rows].copy()


@inner_kernel
def _copy(bins: Floats, out: Floats) -> int:
    for i in range(len(bins)):
        out[i, SCORE] = bins[i, SCORE]
        out[i, POS] = bins[i, POS]
        out[i, NEG] = bins[i, NEG]
    return len(bins)


@inner_kernel
def class_totals(bins: Floats) -> tuple[float, float]:
    """The weight of the positives and of the negatives."""
    positives = negatives = 0.0
    for i in range(len(bins)):
        positives += bins[i, POS]
        negatives += bins[i, NEG]
    return positives, negatives


@inner_kernel
def _take(a: Floats, i: int, b: Floats, j: int, out: Floats, n: int, way: int) -> tuple[int, int]:
    """Write the row that comes first going this `way`, or both if they tie, and step past it."""
    # Arithmetic in place of branches, which would be mispredicted half the time. Unsigned
    # indexes spare Numba its test for negative ones.
    x = a[np.uint64(i)]
    y = b[np.uint64(j)]
    row = out[np.uint64(n)]
    first = x[SCORE] if way > 0 else y[SCORE]
    second = y[SCORE] if way > 0 else x[SCORE]
    from_a = first <= second
    from_b = second <= first
    row[SCORE] = min(first, second) if way > 0 else max(first, second)
    row[POS] = x[POS] * from_a + y[POS] * from_b
    row[NEG] = x[NEG] * from_a + y[NEG] * from_b
    return i + way * from_a, j + way * from_b


@inner_kernel
def merge(a: Floats, b: Floats, out: Floats) -> int:
    """Write the exact union of `a` and `b` to `out`, and return its length.

    `out` must have room for both.
    """
    i = j = n = 0
    last_a = len(a) - 1
    last_b = len(b) - 1
    end = len(a) + len(b)
    # Each step waits for the one before, so two that start from opposite ends take half the time.
    while i < last_a and j < last_b:
        i, j = _take(a, i, b, j, out, n, UP)
        last_a, last_b = _take(a, last_a, b, last_b, out, end - 1, DOWN)
        n += 1
        end -= 1
    while i <= last_a and j <= last_b:
        i, j = _take(a, i, b, j, out, n, UP)
        n += 1
    n += _copy(a[i : last_a + 1], out[n:])
    n += _copy(b[j : last_b + 1], out[n:])
    top = out[end : len(a) + len(b)]
    return n + (len(top) if n == end else _copy(top, out[n:]))


@inner_kernel
def _place_at_medians(
    bins: Floats, groups: Floats, per_positive: float, per_negative: float
) -> None:
    """Give each group its median score. On entry that column holds its last row in `bins`."""
    first = 0
    for n in range(len(groups)):
        last = int(groups[n, SCORE])
        median = first
        half = (groups[n, POS] * per_positive + groups[n, NEG] * per_negative) / 2
        even = (n % 2 - 0.5) * 1e-9  # an even split goes left and right in turn
        # Groups of up to three rows all take two turns, which the processor can predict.
        for ahead in range(max(2, last - first)):
            row = np.uint64(min(first + ahead, last))
            half -= bins[row, POS] * per_positive + bins[row, NEG] * per_negative
            median += half >= even
        groups[n, SCORE] = bins[np.uint64(min(median, last)), SCORE]
        first = last + 1


@inner_kernel
def compress(bins: Floats, out: Floats) -> int:
    """Write `bins` to `out` in at most `len(out)` rows, and return how many.

    Three quarters of the groups share the class-balanced mass evenly, which AUC needs. The rest
    are even in the logarithm of the rank from the top, which average precision needs when
    positives are rare. A row belongs where its midpoint falls, so a heavy tie keeps a group to
    itself.
    """
    if len(bins) <= len(out):
        return _copy(bins, out)
    positives, negatives = class_totals(bins)
    ranked = len(out) // 4
    per_class = (len(out) - ranked - 1) / (2 if positives > 0 and negatives > 0 else 1)
    per_positive = per_class / positives if positives > 0 else 0.0
    per_negative = per_class / negatives if negatives > 0 else 0.0
    rank = positives + negatives  # the weight of this row and all above it
    top = max(bins[-1, POS] + bins[-1, NEG], rank * 1e-9)
    shrink = min(top / rank, 0.5) ** (1 / ranked)
    rank_edge = rank * shrink
    mass = pos = neg = 0.0
    cell = n = -1
    # Where a group ends is hard to predict, so the loop uses arithmetic in place of a branch.
    for row in range(len(bins)):
        row_mass = bins[row, POS] * per_positive + bins[row, NEG] * per_negative
        size = bins[row, POS] + bins[row, NEG]
        before = cell
        cell = int(mass + row_mass / 2)
        if rank - size / 2 < rank_edge:
            before = -1
            while rank_edge > max(rank - size / 2, top / 4):
                rank_edge *= shrink
        stays = (cell == before) | (n == len(out) - 1)
        n += 1 - stays
        pos = pos * stays + bins[row, POS]
        neg = neg * stays + bins[row, NEG]
        group = out[np.uint64(n)]
        group[SCORE] = row
        group[POS] = pos
        group[NEG] = neg
        mass += row_mass
        rank -= size
    _place_at_medians(bins, out[: n + 1], per_positive, per_negative)
    return n + 1


@inner_kernel
def add_sums(sums: Floats, other: Floats) -> None:
    if other[COUNT] == 0:
        return
    empty = sums[COUNT] == 0
    sums[START] = other[START] if empty else min(sums[START], other[START])
    sums[END] = other[END] if empty else max(sums[END], other[END])
    for column in range(SUMMED_WIDTH):
        sums[column] += other[column]


@inner_kernel
def clear(sums: Floats) -> None:
    for column in range(len(sums)):
        sums[column] = 0.0


@inner_kernel
def absorb(bins: Floats, sums: Floats, more: Floats, more_sums: Floats, scratch: Floats) -> None:
    """Add one histogram with its sums to another, whose size limit is `len(bins)`."""
    more = more[: int(more_sums[BINS])]
    if sums[BINS] > 0:
        more = scratch[: merge(bins[: int(sums[BINS])], more, scratch)]
    sums[BINS] = compress(more, bins)
    add_sums(sums, more_sums)


@inner_kernel
def read_ranks(bins: Floats, sums: Floats) -> None:
    """Fill in the figures of `sums` that depend on order. Ties get half credit in AUC."""
    positives, negatives = class_totals(bins)
    tp = fp = wins = precision = positive_squares = negative_squares = 0.0
    for i in range(len(bins) - 1, -1, -1):
        pos = bins[i, POS]
        neg = bins[i, NEG]
        below = negatives - fp - neg / 2
        above = tp + pos / 2
        wins += pos * below
        positive_squares += pos * below * below
        negative_squares += neg * above * above
        tp += pos
        fp += neg
        precision += pos * tp / (tp + fp)
    sums[AP] = min(1.0, precision / positives) if positives > 0 else math.nan
    pairs = positives * negatives
    if pairs == 0:
        sums[AUC] = sums[POSITIVE_SPREAD] = sums[NEGATIVE_SPREAD] = math.nan
        return
    auc = sums[AUC] = min(1.0, max(0.0, wins / pairs))
    sums[POSITIVE_SPREAD] = max(0.0, positive_squares / (pairs * negatives) - auc * auc)
    sums[NEGATIVE_SPREAD] = max(0.0, negative_squares / (pairs * positives) - auc * auc)


@inner_kernel
def ks_distance(a: Floats, b: Floats) -> float:
    """The largest gap between two score distributions, whatever the labels."""
    if len(a) == 0 or len(b) == 0:
        return math.nan
    positives, negatives = class_totals(a)
    per_a = 1 / (positives + negatives)
    positives, negatives = class_totals(b)
    per_b = 1 / (positives + negatives)
    j = 0
    gap = widest = 0.0
    for i in range(len(a)):  # the gap is widest just before or after a score of `a`
        passed = 0.0
        while j < len(b) and b[np.uint64(j), SCORE] < a[i, SCORE]:
            passed += b[np.uint64(j), POS] + b[np.uint64(j), NEG]
            j += 1
        before = gap - passed * per_b
        gap = before + (a[i, POS] + a[i, NEG]) * per_a
        if j < len(b) and b[j, SCORE] == a[i, SCORE]:
            gap -= (b[j, POS] + b[j, NEG]) * per_b
            j += 1
        widest = max(widest, abs(before), abs(gap))
    return min(1.0, widest)
