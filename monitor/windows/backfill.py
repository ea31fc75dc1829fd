"""`BackfillFilter`: which events come far later than their stream's events usually do.

An event's lateness is how far its time is behind the clock. It is backfill if

    lateness > max(6 hours, 4 * the stream's usual lateness)

Event time is cut into periods of 6 hours, and each period's lateness is the one that 5% of its
events reach. The usual lateness is the third largest of the last 28 periods, or the largest while
there are few. So an upload, however large, is over before it counts as usual, while a source that
is always days late, or a job that is so every night, is usual.

A stream's first 1,000 events are a period of their own, in which nothing is backfill.
"""

import math

import numpy as np

from monitor.compiled import inner_kernel, kernel
from monitor.events import HOUR, Bools, Floats, Ints
from monitor.saved import Saved

PERIOD = 6 * HOUR
PERIODS = 28
RECURRENCES = 3  # periods in which a lateness must have been seen to be usual
LATE_SHARE = 0.05
MARGIN = 4
FIRST_EVENTS = 1000

# Lateness is counted in classes. Class 0 is under UNIT, and class c under UNIT * 2**c.
UNIT = PERIOD // MARGIN
CLASSES = 20

PERIOD_END, CLOSED_PERIODS, LIMIT = range(3)  # the kernel's numbers


class SavedBackfillFilter(Saved, frozen=True):
    period_end: int
    closed_periods: int
    limit: int  # of lateness; 0 during the first events
    events_by_class: Floats  # in the open period
    class_by_period: Ints  # period number p is at p % len


class BackfillFilter:
    def __init__(self, saved: SavedBackfillFilter | None = None) -> None:
        self._numbers = np.zeros(3, np.int64)
        self._events_by_class = np.zeros(CLASSES)
        self._class_by_period = np.zeros(PERIODS, np.int64)
        if saved:
            self._numbers[:] = saved.period_end, saved.closed_periods, saved.limit
            self._events_by_class = saved.events_by_class.copy()
            self._class_by_period = saved.class_by_period.copy()

    def find(self, time: Ints, reading: Ints, count: Floats | None) -> Bools | None:
        """Which rows are backfill, given the clock's reading at each; None if none is."""
        is_backfill = _find(
            self._numbers,
            self._events_by_class,
            self._class_by_period,
            np.ascontiguousarray(time),
            reading,
            np.empty(0) if count is None else np.ascontiguousarray(count),
        )
        return is_backfill if is_backfill.any() else None

    def snapshot(self) -> SavedBackfillFilter:
        period_end, closed_periods, limit = self._numbers.tolist()
        return SavedBackfillFilter(
            period_end, closed_periods, limit, self._events_by_class, self._class_by_period
        )


@kernel
def _find(
    numbers: Ints, by_class: Floats, by_period: Ints, time: Ints, reading: Ints, count: Floats
) -> Bools:
    is_backfill = np.zeros(len(time), np.bool_)
    prompt = 0.0  # class 0, kept apart as nearly every event goes there
    for row in range(len(time)):
        if numbers[LIMIT] == 0:
            is_over = prompt + by_class.sum() >= FIRST_EVENTS
        else:
            is_over = reading[row] >= numbers[PERIOD_END]
        if is_over:
            by_class[0] += prompt
            prompt = 0.0
            _close_period(numbers, by_class, by_period)
            numbers[PERIOD_END] = reading[row] + PERIOD
        events = count[row] if len(count) else 1.0
        lateness = reading[row] - time[row]
        if lateness < UNIT:
            prompt += events
        else:
            by_class[min(len(by_class) - 1, 1 + int(math.log2(lateness / UNIT)))] += events
            is_backfill[row] = 0 < numbers[LIMIT] < lateness
    by_class[0] += prompt
    return is_backfill


@inner_kernel
def _close_period(numbers: Ints, by_class: Floats, by_period: Ints) -> None:
    wanted = LATE_SHARE * by_class.sum()
    own = len(by_class) - 1
    while own > 0 and by_class[own:].sum() < wanted:
        own -= 1
    by_period[numbers[CLOSED_PERIODS] % len(by_period)] = own
    numbers[CLOSED_PERIODS] += 1
    for each in range(len(by_class)):
        by_class[each] = 0.0

    needed = RECURRENCES if numbers[CLOSED_PERIODS] >= 2 * RECURRENCES else 1
    usual = 0
    for candidate in by_period:
        reached = 0
        for other in by_period:
            reached += other >= candidate
        if reached >= needed:
            usual = max(usual, candidate)
    numbers[LIMIT] = MARGIN * (UNIT << usual)
