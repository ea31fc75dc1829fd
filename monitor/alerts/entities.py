"""`EntityFilter`: one user, card or bot is not independent evidence, however often it comes.

An entity's event counts for alerts, and then no other of its events does until GAP events of other
entities have passed. So in a span of any length, one entity is at most 1 / GAP of the evidence. The
count is kept apart for each series and confusion cell, or a bot that is little among all events
could be most of the false positives of a small segment.

Entities are remembered in a table of fixed size. One that has not been seen for the longest gives
way, so those that come often, which are the ones that matter, stay.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.events import POSITIVE, Bools, Events, Floats, Ints, Labels
from monitor.saved import Saved, copy_records

GAP = 500  # one entity can then move AUC by 0.002 at most, a fifth of its `min_drop`
BUCKET_BITS = 13
WAYS = 4  # entries in a bucket

ENTRY = np.dtype(
    [
        ("key", "u8"),  # a hash of the entity, series and cell
        ("counts_from", "i8"),  # the number, among its cell's events, from which it counts again
        ("last_seen", "i8"),  # the number of its newest event, among all
    ]
)
SPREAD = 0x9E3779B1  # an odd number whose multiples are scattered over the buckets


class SavedEntities(Saved, frozen=True):
    entries: NDArray[Any]  # (buckets, WAYS) of ENTRY
    cell_events: Ints  # (series, 4)


class EntityFilter:
    def __init__(self, capacity: int, threshold: float, *, by_label: bool) -> None:
        self._threshold = threshold
        self._by_label = by_label
        self._entries = np.zeros((1 << BUCKET_BITS, WAYS), ENTRY)
        self._cell_events = np.zeros((capacity, 4), np.int64)

    def counted(self, events: Events, slot: Ints) -> Bools:
        """Which of these events count. One without an entity always does."""
        label = events.label if self._by_label else np.zeros_like(events.label)
        entity, score, label = map(np.ascontiguousarray, (events.entity, events.score, label))
        return _count(self._entries, self._cell_events, entity, score, label, slot, self._threshold)

    def snapshot(self, used: int) -> SavedEntities:
        return SavedEntities(self._entries, self._cell_events[:used])

    def restore(self, saved: SavedEntities) -> None:
        copy_records(self._entries, saved.entries)
        self._cell_events[: len(saved.cell_events)] = saved.cell_events


@kernel
def _count(
    entries: NDArray[Any],
    cell_events: Ints,
    entity: NDArray[np.uint64],
    score: Floats,
    label: Labels,
    slot: Ints,
    threshold: float,
) -> Bools:
    counted = np.ones(len(entity), np.bool_)
    seen = cell_events.sum()
    for row in range(len(entity)):
        cell = 2 * int(score[row] >= threshold) + int(label[row] == POSITIVE)
        cell_events[slot[row], cell] += 1
        seen += 1
        if entity[row] == 0:
            continue
        number = cell_events[slot[row], cell]
        key = entity[row] ^ np.uint64((4 * slot[row] + cell) * SPREAD)
        bucket = entries[key & np.uint64(len(entries) - 1)]
        way = 0
        for other in range(WAYS):
            if bucket[other]["key"] == key:
                way = other
                break
            if bucket[other]["last_seen"] < bucket[way]["last_seen"]:
                way = other
        entry = bucket[way]
        if entry["key"] == key and number < entry["counts_from"]:
            counted[row] = False
            entry["counts_from"] += 1  # its own events do not bring its turn nearer
        else:
            entry["key"] = key
            entry["counts_from"] = number + 1 + GAP
        entry["last_seen"] = seen
    return counted
