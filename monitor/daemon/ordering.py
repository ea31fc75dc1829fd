"""Putting several partitions' rows in order: by time, then partition, then offset.

A busy partition has many rows in one millisecond. Such a stretch is sorted as one item.
"""

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.decode.table import Table
from monitor.events import HOUR, Floats, Ints, stable_order

STRAGGLER = HOUR  # behind the rows before it in its partition

FIRST, END, KEY = range(3)  # what is known of each stretch


def in_order(table: Table, stretches: list[Ints]) -> Table:
    """The rows of `table` that lie in these stretches."""
    found = np.concatenate(stretches, axis=1)
    first, end, key = found
    if (key[1:] >= key[:-1]).all() and (first[1:] == end[:-1]).all():
        return table[first[0] : end[-1]]
    return table[rows_of(found, stable_order(key))]


@kernel
def note_progress(
    partition: NDArray[np.int32], when: Ints, newest: Ints, delivered: Floats, now: float
) -> Ints:
    """The newest time of each row's partition, up to that row."""
    progress, row = np.empty(len(when), np.int64), 0
    while row < len(when):
        own, reached = partition[row], newest[partition[row]]
        while row < len(when) and partition[np.uint64(row)] == own:
            progress[np.uint64(row)] = reached = max(reached, when[np.uint64(row)])
            row += 1
        newest[own], delivered[own] = reached, now
    return progress


@kernel
def find_stretches(
    partition: NDArray[np.int32], when: Ints, progress: Ints, newest: Ints, limit: int, before: int
) -> tuple[Ints, Ints]:
    """The stretches whose progress is within `limit`, numbered after `before`, and other rows."""
    found, waiting = np.empty((3, len(when)), np.int64), np.empty(len(when), np.int64)
    row = n = waits = origin = 0
    for time in newest:
        origin = max(origin, time)
    while row < len(when):
        first, own, time, reached = row, partition[row], when[row], progress[row]
        while row < len(when) and when[np.uint64(row)] == time and partition[np.uint64(row)] == own:
            row += 1
        if reached > limit:
            for each in range(first, row):
                waiting[waits], waits = each, waits + 1
            continue
        # A straggler keeps its place, so that it is as late in a backlog as it would be live.
        time = reached if time < max(0, reached - STRAGGLER) else time
        found[FIRST, n], found[END, n] = before + first, before + row
        found[KEY, n] = (time - origin) * len(newest) + own
        n += 1
    return found[:, :n], waiting[:waits]


@kernel
def rows_of(stretches: Ints, order: Ints) -> Ints:
    size = 0
    for each in range(len(order)):
        size += stretches[END, each] - stretches[FIRST, each]
    rows, size = np.empty(size, np.int64), 0
    for each in order:
        first, length = stretches[FIRST, each], stretches[END, each] - stretches[FIRST, each]
        for row in range(length):
            rows[np.uint64(size + row)] = first + row
        size += length
    return rows
