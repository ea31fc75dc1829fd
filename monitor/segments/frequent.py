"""`FrequentValues`: a bounded count of the values that have no place of their own.

This is the summary of Misra and Gries, fed a batch at a time. When it holds too many values, the
count of the first one that does not fit in `size` is taken from all, and those left with nothing
are forgotten. Each such cut removes equally much from more than `size` values. So a count is never
too high, and is too low by at most 1 / (size + 1) of all that was added.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from monitor.events import Ints
from monitor.saved import Saved

Value: TypeAlias = tuple[str, ...]


class SavedFrequentValues(Saved, frozen=True):
    values: list[Value]
    counts: Ints


class FrequentValues:
    def __init__(self, size: int) -> None:
        self._size = size
        self._counts: dict[Value, int] = {}

    def add(self, values: Sequence[Value], counts: Ints) -> None:
        """Count each of `values` so many times."""
        counts = counts - self._cut(counts)  # which bounds the work for a batch of unique ids
        held = self._counts
        for index in np.flatnonzero(counts > 0).tolist():
            held[values[index]] = held.get(values[index], 0) + int(counts[index])
        if len(held) > 2 * self._size:  # the slack makes cuts rare
            cut = self._cut(np.array(list(held.values())))
            self._counts = {value: count - cut for value, count in held.items() if count > cut}

    def at_least(self, least: int) -> list[tuple[Value, int]]:
        """The values with such a count, most frequent first."""
        found = [(value, count) for value, count in self._counts.items() if count >= least]
        return sorted(found, key=lambda item: (-item[1], item[0]))

    def pop(self, value: Value) -> int:
        """Forget a value, and return its count."""
        return self._counts.pop(value, 0)

    def halve(self, times: int) -> None:
        halved = {value: count >> times for value, count in self._counts.items()}
        self._counts = {value: count for value, count in halved.items() if count}

    def snapshot(self) -> SavedFrequentValues:
        counts = np.array(list(self._counts.values()), np.int64)
        return SavedFrequentValues(list(self._counts), counts)

    def restore(self, saved: SavedFrequentValues) -> None:
        self._counts = dict(zip(saved.values, saved.counts.tolist(), strict=True))

    def _cut(self, counts: Ints) -> int:
        """What to take from each count so that at most `size` stay above 0."""
        if len(counts) <= self._size:
            return 0
        return int(np.partition(counts, -self._size - 1)[-self._size - 1])
