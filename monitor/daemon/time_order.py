"""Putting several partitions' rows in order: by time, then partition, then offset.

Each partition has an `EventClock`, and two times are derived for each row:

    reached = max(the row's time, the reading of its partition's clock at that row)
    due     = the least `reached` of this row and of the later ones in its partition

`due` never falls within a partition, so releasing the rows that are due by some time releases a
prefix of each partition, and one offset says where to go on. In a sorted partition, a row is due at
its own time. A stray from the future is due with the next row, and a late row with the one before.

Rows are sorted by their own time, except for strays and for stragglers that are over an hour late.
Those sort at `due`, so they keep their place, and a backlog is seen as it would have been live.

A busy partition has many rows in one millisecond. Such a stretch is handled as one item.
"""

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.decode.table import Table
from monitor.events import HOUR, Bools, Ints, stable_order
from monitor.windows.clock import FIELDS, advance_clock

STRAGGLER = HOUR

# Stretches are the columns of an array with these rows.
FIRST_ROW, END_ROW, SORT_KEY = range(3)


def in_order(tables: list[Table], stretches: list[Ints]) -> Table:
    """The rows that lie in each table's stretches, sorted."""
    first_row = 0
    for table, own in zip(tables, stretches, strict=True):
        own[[FIRST_ROW, END_ROW]] += first_row
        first_row += len(table)
    whole = Table.concat(tables)
    found = np.concatenate(stretches, axis=1)
    first, end, key = found
    if (key[1:] >= key[:-1]).all() and (first[1:] == end[:-1]).all():
        return whole[first[0] : end[-1]]
    return whole[_rows_of(np.ascontiguousarray(found), stable_order(key))]


def warm_up() -> None:
    """Load or compile the kernels."""
    partition = np.empty(0, np.int32)
    time = np.empty(0, np.int64)
    advance_clocks(np.empty((0, len(FIELDS)), np.int64), partition, time)
    stretches, _ = find_due(partition, time, time, time, 0, 0)
    _rows_of(stretches.copy(), time)


@kernel
def advance_clocks(clocks: Ints, partition: NDArray[np.int32], time: Ints) -> tuple[Ints, Bools]:
    """The reading at each row, and which partitions had rows. `clocks` is by partition."""
    readings = np.empty(len(time), np.int64)
    has_rows = np.zeros(len(clocks), np.bool_)
    end = 0
    while end < len(time):
        first = end
        own = partition[first]
        while end < len(time) and partition[np.uint64(end)] == own:
            end += 1
        advance_clock(clocks[own], time[first:end], readings[first:end])
        has_rows[own] = True
    return readings, has_rows


@kernel
def find_due(
    partition: NDArray[np.int32], time: Ints, readings: Ints, due: Ints, limit: int, origin: int
) -> tuple[Ints, Ints]:
    """The stretches that are due by `limit`, and the numbers of the other rows.

    It works backward. `due` has each partition's value after these rows, and is left with its value
    at their start. Sort keys count from the time `origin`, so that they do not overflow.
    """
    stretches = np.empty((3, len(time)), np.int64)
    waiting = np.empty(len(time), np.int64)
    next_stretch = len(time)
    next_waiting = len(time)
    first = len(time)
    while first > 0:
        end = first
        first -= 1
        own = partition[np.uint64(first)]
        when = time[np.uint64(first)]
        while first > 0 and time[np.uint64(first - 1)] == when:
            if partition[np.uint64(first - 1)] != own:
                break
            first -= 1
        own_due = min(due[np.uint64(own)], max(when, readings[np.uint64(first)]))
        due[np.uint64(own)] = own_due
        if own_due > limit:
            for row in range(end - 1, first - 1, -1):
                next_waiting -= 1
                waiting[np.uint64(next_waiting)] = row
            continue
        if when > own_due or when < max(0, own_due - STRAGGLER):
            when = own_due
        next_stretch -= 1
        stretches[FIRST_ROW, np.uint64(next_stretch)] = first
        stretches[END_ROW, np.uint64(next_stretch)] = end
        stretches[SORT_KEY, np.uint64(next_stretch)] = (when - origin) * len(due) + own
    return stretches[:, next_stretch:], waiting[next_waiting:]


@kernel
def _rows_of(stretches: Ints, order: Ints) -> Ints:
    size = 0
    for each in range(len(order)):
        size += stretches[END_ROW, each] - stretches[FIRST_ROW, each]
    rows = np.empty(size, np.int64)
    filled = 0
    for each in order:
        first = stretches[FIRST_ROW, each]
        length = stretches[END_ROW, each] - first
        for row in range(length):
            rows[np.uint64(filled + row)] = first + row
        filled += length
    return rows
