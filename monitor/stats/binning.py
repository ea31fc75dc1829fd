"""From events in groups to a histogram and a row of sums for each group.

Scores are laid out in runs, one for each group and class, so that NumPy's vectorised sort can
order them with no labels attached. A long run is then sampled rather than walked.
"""

import numpy as np

from monitor.compiled import inner_kernel, kernel
from monitor.events import POSITIVE, Events, Floats, Ints, Labels
from monitor.stats.histogram import NEG, POS, SCORE, compress, fitted, merge, room_for
from monitor.stats.sums import BINS, COUNT, END, SQUARE, START, WIDTH

SHORT_RUN = 24  # up to here, sorting in place beats a call of NumPy
WEIGHT, SQUARED, EVENTS = range(3)  # the columns of `mass`


def bin_groups(
    events: Events, group: Ints, groups: int, threshold: float, size: int
) -> tuple[Floats, Floats]:
    """The sums, and the histograms end to end. Events in group -1 are left out."""
    mass = np.empty((0, 3))  # no rows while every event counts once
    if events.weight is not None:
        # Weights must travel with their scores, so here the sorting comes first.
        order = np.argsort(events.score)
        events = events[order]
        group = group[order]
        assert events.weight is not None
        square = events.weight**2 if events.square is None else events.square
        count = np.ones(len(events)) if events.count is None else events.count
        mass = np.column_stack([events.weight, square, count])
    score, label, time = map(np.ascontiguousarray, (events.score, events.label, events.time))
    sums = np.zeros((groups, WIDTH))
    score, mass, bounds = _lay_out(score, label, time, mass, group, sums)
    if len(mass) == 0:
        long = np.flatnonzero(bounds[1:] - bounds[:-1] > SHORT_RUN)
        for start, end in zip(bounds[long].tolist(), bounds[long + 1].tolist(), strict=True):
            score[start:end].sort()
    return sums, _bin_runs(score, mass, bounds, threshold, size, sums)


@kernel
def _lay_out(
    score: Floats, label: Labels, time: Ints, mass: Floats, group: Ints, sums: Floats
) -> tuple[Floats, Floats, Ints]:
    """Run 2g holds the positives of group g, and run 2g + 1 its negatives."""
    # Neighbouring events mostly share a group, so both passes take a stretch of them at a time
    # and count in registers. The first pass measures the runs, and the second fills them.
    bounds = np.zeros(2 * len(sums) + 1, np.int64)
    start = 0
    while start < len(score):
        g = group[start]
        end = start
        positives = 0
        first = last = time[start]
        while end < len(score) and group[np.uint64(end)] == g:
            row = np.uint64(end)
            positives += label[row] == POSITIVE
            first = min(first, time[row])
            last = max(last, time[row])
            end += 1
        if g >= 0:
            is_first = bounds[2 * g + 1] + bounds[2 * g + 2] == 0
            sums[g, START] = first if is_first else min(sums[g, START], first)
            sums[g, END] = max(sums[g, END], last)
            bounds[2 * g + 1] += positives
            bounds[2 * g + 2] += end - start - positives
        start = end
    for run in range(1, len(bounds)):
        bounds[run] += bounds[run - 1]
    laid = np.empty(bounds[-1])
    laid_mass = np.empty((bounds[-1] if len(mass) else 0, 3))
    free = bounds.copy()  # the next place in each run
    end = 0
    while end < len(score):
        g = group[end]
        if g < 0:
            end += 1
            continue
        positive_at = free[2 * g]
        negative_at = free[2 * g + 1]
        while end < len(score) and group[np.uint64(end)] == g:
            is_positive = np.int64(label[np.uint64(end)] == POSITIVE)
            at = np.uint64(negative_at + is_positive * (positive_at - negative_at))
            laid[at] = score[np.uint64(end)]
            for column in range(3 if len(mass) else 0):
                laid_mass[at, column] = mass[end, column]
            positive_at += is_positive
            negative_at += 1 - is_positive
            end += 1
        free[2 * g] = positive_at
        free[2 * g + 1] = negative_at
    return laid, laid_mass, bounds


@inner_kernel
def _sort_short(score: Floats) -> None:
    for i in range(1, len(score)):
        value = score[i]
        j = i
        while j > 0 and score[j - 1] > value:
            score[j] = score[j - 1]
            j -= 1
        score[j] = value


@inner_kernel
def _total(mass: Floats, start: int, end: int, column: int) -> float:
    if len(mass) == 0:
        return float(end - start)
    total = 0.0
    for row in range(start, end):
        total += mass[row, column]
    return total


@inner_kernel
def _sum_run(score: Floats, mass: Floats, threshold: float, hit: int, sums: Floats) -> None:
    """Count one class's sorted run into `sums`. Its flagged events go to the cell `hit`."""
    low = 0
    high = len(score)
    while low < high:
        middle = (low + high) // 2
        if score[middle] < threshold:
            low = middle + 1
        else:
            high = middle
    for column in range(3):
        flagged = _total(mass, low, len(score), column)
        passed = _total(mass, 0, low, column)
        if column == EVENTS:
            sums[COUNT] += flagged + passed
        else:
            sums[column * SQUARE + hit] = flagged
            sums[column * SQUARE + hit + 2] = passed  # FN is two after TP, and TN two after FP


@inner_kernel
def _sample_run(score: Floats, mass: Floats, column: int, size: int, out: Floats) -> int:
    """A histogram of one class, of around `size` rows and finer at the top. No tie is split."""
    stride = 1 if len(mass) else len(score) // size
    start = n = 0
    while start < len(score):
        end = start + 1
        if stride > 1:  # an odd number has a true median
            end = start + (min(stride, (len(score) - start) * min(size, 20) // (2 * size)) | 1)
        if end < len(score) and score[end] == score[end - 1]:
            tie = score[end]
            while score[start] < tie and score[end - 1] == tie:
                end -= 1
            while score[start] == tie and end < len(score) and score[end] == tie:
                end += 1
        out[n, SCORE] = score[(start + end) // 2]
        out[n, POS] = out[n, NEG] = 0.0
        out[n, column] = _total(mass, start, end, WEIGHT)
        n += out[n, column] > 0
        start = end
    return n


@kernel
def _bin_runs(
    score: Floats, mass: Floats, bounds: Ints, threshold: float, size: int, sums: Floats
) -> Floats:
    longest = n = 0
    for g in range(len(sums)):
        longest = max(longest, bounds[2 * g + 2] - bounds[2 * g])
    bins = room_for(len(score), len(sums), size)
    classes = np.empty((longest + 1, 3))  # the positives' histogram, and then the negatives'
    both = np.empty((longest, 3))
    for g in range(len(sums)):
        rows = positives = 0
        for side in range(2):
            start = bounds[2 * g + side]
            end = bounds[2 * g + side + 1]
            run = score[start:end]
            run_mass = mass[start:end]
            if len(run) <= SHORT_RUN:
                _sort_short(run)
            _sum_run(run, run_mass, threshold, side, sums[g])
            positives = rows
            rows += _sample_run(run, run_mass, POS + side, size, classes[rows:])
        rows = merge(classes[:positives], classes[positives:rows], both)
        sums[g, BINS] = compress(both[:rows], bins[n : n + size])
        n += int(sums[g, BINS])
    return fitted(bins, n)
