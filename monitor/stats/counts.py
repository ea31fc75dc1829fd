"""`Counts`: exact confusion sums and a score histogram for each of several series."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.compiled import inner_kernel, kernel
from monitor.events import UNLABELLED, Events, Floats, Ints
from monitor.saved import Saved
from monitor.stats.binning import bin_groups
from monitor.stats.histogram import (
    NEG,
    POS,
    SCORE,
    add_sums,
    compress,
    fitted,
    merge,
    read_ranks,
    room_for,
)
from monitor.stats.sums import BINS, FN, FP, SQUARE, TN, TP, WIDTH, SavedSums

EXACT = 1 << 60  # a size limit that no histogram reaches


class SavedCounts(Saved, frozen=True):
    sums: SavedSums
    bins: Floats  # rows of score, positives and negatives


@dataclass(frozen=True)
class Counts:
    """An immutable, mergeable value. The histograms lie end to end, in the order of `sums`."""

    sums: Floats  # (series, WIDTH)
    bins: Floats  # (rows, 3)

    @classmethod
    def empty(cls, series: int = 1) -> "Counts":
        return cls(np.zeros((series, WIDTH)), np.zeros((0, 3)))

    @classmethod
    def of(cls, events: Events, threshold: float, size: int = EXACT) -> "Counts":
        """One series, with at most `size` bins. An unlabelled event counts as negative."""
        return Batch(events, threshold).count(np.zeros(len(events), np.int64), 1, size)

    @classmethod
    def stack(cls, parts: Sequence["Counts"]) -> "Counts":
        """The series of all `parts`, one after another."""
        parts = [cls.empty(0), *parts]
        return cls(np.concatenate([p.sums for p in parts]), np.concatenate([p.bins for p in parts]))

    def __len__(self) -> int:
        return len(self.sums)

    def __getitem__(self, series: int) -> "Counts":
        return self.between(series, series + 1)

    def between(self, first: int, end: int) -> "Counts":
        return Counts(self.sums[first:end], self.bins[self._bounds[first] : self._bounds[end]])

    def merge(self, other: "Counts", size: int = EXACT) -> "Counts":
        """Series by series. A series that only one side has is empty on the other."""
        return Counts(*_merge_series(self.sums, self.bins, other.sums, other.bins, size))

    def merge_all(self, others: Iterable["Counts"], size: int = EXACT) -> "Counts":
        for other in others:
            self = self.merge(other, size)
        return self

    def ranked(self, size: int = EXACT) -> "Counts":
        """With AUC and the like filled in, which metrics need, and then at most `size` bins."""
        return Counts(*_rank_series(self.sums, self.bins, size))

    def at_threshold(self, threshold: float) -> "Counts":
        """With confusion sums read off the histograms, so exact only to within one bin."""
        sums = self.sums.copy()
        series = np.repeat(np.arange(len(self)), np.diff(self._bounds))
        flagged = self.bins[:, SCORE] >= threshold
        for column, hit, miss in (POS, TP, FN), (NEG, FP, TN):
            squares = sums[:, SQUARE + hit] + sums[:, SQUARE + miss]
            typical = squares / np.maximum(sums[:, hit] + sums[:, miss], 1e-300)
            for cell, rows in (hit, flagged), (miss, ~flagged):
                sums[:, cell] = np.bincount(series, self.bins[:, column] * rows, len(self))
                sums[:, SQUARE + cell] = sums[:, cell] * typical
        return Counts(sums, self.bins)

    def snapshot(self) -> SavedCounts:
        return self._saved

    @classmethod
    def restored(cls, saved: SavedCounts) -> "Counts":
        # Numba would compile every kernel again for read-only arrays.
        sums = np.require(saved.sums.restored(), requirements="W")
        return cls(sums, np.require(saved.bins, requirements="W"))

    @cached_property
    def _bounds(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.sums[:, BINS])]).astype(np.int64)

    @cached_property
    def _saved(self) -> SavedCounts:
        """The same read-only views each time, so that the store can skip them."""
        sums = self.sums.view()
        bins = self.bins.view()
        sums.flags.writeable = bins.flags.writeable = False
        return SavedCounts(SavedSums.of(sums), bins)


class Batch:
    """Events that are counted in several groupings. Equal groupings are counted once."""

    def __init__(self, events: Events, threshold: float) -> None:
        self.events = events
        self._threshold = threshold
        self._counted: list[tuple[Ints, int, Counts]] = []
        self._merged: dict[tuple[int, int, int], tuple[Counts | None, Counts]] = {}

    def count(self, group: Ints, groups: int, size: int) -> Counts:
        """One series for each group. Events in group -1 are left out."""
        for known, known_size, counts in self._counted:
            if (len(counts), known_size) == (groups, size) and (
                known is group or np.array_equal(known, group)
            ):
                return counts
        counts = Counts(*bin_groups(self.events, group, groups, self._threshold, size))
        self._counted.append((group, size, counts))
        return counts

    def merged(self, old: Counts | None, own: Counts, first: int, end: int, size: int) -> Counts:
        """`old` with some series of a result of `count`. Windows that agree share their panes."""
        key = id(old), id(own), first
        if key not in self._merged:  # `old` is kept, so that its id is not used again
            new = own.between(first, end)
            self._merged[key] = old, (Counts.empty(0) if old is None else old).merge(new, size)
        return self._merged[key][1]

    def between(self, start: int, end: int) -> "Batch":
        whole = end - start == len(self.events)
        return self if whole else Batch(self.events[start:end], self._threshold)

    @property
    def labelled(self) -> tuple[slice | Ints, "Batch"]:
        """The rows that have a label, and those events."""
        return self._labelled or (slice(None), self)  # caching `self` would make a cycle

    @cached_property
    def _labelled(self) -> "tuple[Ints, Batch] | None":
        has_label = self.events.label != UNLABELLED
        if has_label.all():
            return None
        rows = np.flatnonzero(has_label)
        return rows, Batch(self.events[rows], self._threshold)

    @cached_property
    def one_group(self) -> Ints:
        """The grouping that puts every event in group 0."""
        return np.zeros(len(self.events), np.int64)

    @cached_property
    def earliest(self) -> int:
        return int(self.events.time.min())


@inner_kernel
def _longest(sums: Floats) -> int:
    longest = 0
    for s in range(len(sums)):
        longest = max(longest, int(sums[s, BINS]))
    return longest


@kernel
def _merge_series(
    a_sums: Floats, a: Floats, b_sums: Floats, b: Floats, size: int
) -> tuple[Floats, Floats]:
    sums = np.zeros((max(len(a_sums), len(b_sums)), WIDTH))
    longest = _longest(a_sums) + _longest(b_sums)
    bins = room_for(len(a) + len(b), len(sums), size)
    scratch = np.empty((longest, 3))
    i = j = n = 0
    for s in range(len(sums)):
        a_start = i
        b_start = j
        if s < len(a_sums):
            add_sums(sums[s], a_sums[s])
            i += int(a_sums[s, BINS])
        if s < len(b_sums):
            add_sums(sums[s], b_sums[s])
            j += int(b_sums[s, BINS])
        rows = merge(a[a_start:i], b[b_start:j], scratch)
        sums[s, BINS] = compress(scratch[:rows], bins[n : n + size])
        n += int(sums[s, BINS])
    return sums, fitted(bins, n)


@kernel
def _rank_series(sums: Floats, bins: Floats, size: int) -> tuple[Floats, Floats]:
    sums = sums.copy()
    out = room_for(len(bins), len(sums), size)
    i = n = 0
    for s in range(len(sums)):
        own = bins[i : i + int(sums[s, BINS])]
        i += len(own)
        read_ranks(own, sums[s])
        sums[s, BINS] = compress(own, out[n : n + size])
        n += int(sums[s, BINS])
    return sums, fitted(out, n)
