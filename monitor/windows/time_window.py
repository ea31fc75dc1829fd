"""`TimeWindow`: one time window over a group of series.

Event time is cut into panes of 1/30 of the window's duration, and pane number i starts at time
i * width. The window at time t is every pane that ends after t - duration and starts no later
than t. Its metrics are read off the merged histograms of those panes. Events that are ahead of the
clock wait out of view, in up to 64 panes; those that are furthest ahead are dropped first.

Nearly all events go to the two newest panes. The others are called closed, and their merged
histogram is cached until a late event changes one. With many series, every pane but the current one
is packed.

A pane remembers the threshold at which it was counted. After a change of threshold, new events go
to panes of their own, and the older panes' confusion cells are read off their histograms each time
they are shown. They are then right to within one bin of each pane, and are exact again if the
threshold is changed back.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from monitor.compiled import kernel
from monitor.events import Ints
from monitor.saved import Saved
from monitor.stats.counts import Batch, Counts
from monitor.stats.sums import COUNT
from monitor.windows.packed_counts import CHUNK, PackedCounts, chunk_at
from monitor.windows.pane import Pane, SavedPane, merge_evenly
from monitor.windows.resolution import FEW_SERIES, pane_bins, shown_bins, window_bins
from monitor.windows.waiting_events import WaitingEvents

PANES = 30
RECENT_PANES = 2
PANES_AHEAD = 64

PaneKey: TypeAlias = tuple[int, float]  # the pane's number and threshold


class SavedTimeWindow(Saved, frozen=True):
    pane_width: int
    panes: dict[int, dict[int, SavedPane]]  # by number; then one for each threshold, from 0 on


def pane_width(duration: int) -> int:
    return duration // PANES


class TimeWindow:
    """The events of the last `duration`, and of up to one pane more."""

    def __init__(self, duration: int, threshold: float) -> None:
        self.duration = duration
        self.pane = pane_width(duration)
        self._threshold = threshold
        self._panes: dict[PaneKey, Pane] = {}
        # Two caches, each with a description of what it was made from.
        self._closed: list[Counts | PackedCounts] = []  # by chunk of series
        self._closed_from: object = None
        self._shown = Counts.empty(0)
        self._shown_from: object = None

    def start(self, clock: Any) -> Any:
        """The time of the oldest event that belongs in the window."""
        return (clock - self.duration) // self.pane * self.pane

    def add(self, batch: Batch, slot: Ints, now: int, used: int) -> None:
        oldest = self.start(now) // self.pane
        current = now // self.pane
        self._panes = {key: pane for key, pane in self._panes.items() if key[0] >= oldest}
        if len(slot) == 0:
            return
        numbers, group = self._grouped(batch, slot, oldest, current, used)
        size = pane_bins(used)
        counts = batch.count(group, len(numbers) * used, size)
        for number, at in zip(numbers, range(0, len(counts), used), strict=True):
            if not counts.sums[at : at + used, COUNT].any():
                continue
            key = number, self._threshold
            old = self._panes[key].counts if key in self._panes else None
            if isinstance(old, PackedCounts) and number != current:
                self._panes[key] = self._panes[key].merge(counts.between(at, at + used))
            else:
                plain = old.unpacked() if isinstance(old, PackedCounts) else old
                merged = batch.merged(plain, counts, at, at + used, size)
                self._panes[key] = Pane(merged, self._threshold)
        for key in sorted(key for key in self._panes if key[0] > current)[PANES_AHEAD:]:
            del self._panes[key]
        if used > FEW_SERIES:
            for key, pane in self._panes.items():
                if key[0] != current:
                    self._panes[key] = pane.packed()

    def counts(self, now: int, used: int, waiting: WaitingEvents) -> Counts:
        """Ranked counts of the panes and of the events that are yet to be added to them."""
        start = self.start(now)
        end = (now // self.pane + 1) * self.pane
        keys = sorted(key for key in self._panes if start <= key[0] * self.pane < end)
        closed = [self._panes[key] for key in keys if key[0] <= keys[-1][0] - RECENT_PANES]
        recent = [self._panes[key] for key in keys[len(closed) :]]
        stamps = [pane.stamp for pane in closed + recent]
        source = stamps, used, (waiting.stamp, start, end) if waiting else None
        if source == self._shown_from:
            return self._shown
        if waiting:
            batch, slot = waiting.batch()
            group = np.where((start <= batch.events.time) & (batch.events.time < end), slot, -1)
            recent.append(Pane(batch.count(group, used, pane_bins(used)), self._threshold))
        parts = []
        for first, older in zip(range(0, used, CHUNK), self._merged(closed, used), strict=True):
            newer = merge_evenly([pane.chunk(first, self._threshold) for pane in recent])
            whole = older.unpacked() if isinstance(older, PackedCounts) else older
            parts.append(whole.merge(newer).ranked(shown_bins(used)))
        self._shown = Counts.stack(parts)
        self._shown_from = source
        return self._shown

    def move(self, slots: Sequence[int], into: int) -> None:
        """Hand the events of the series in `slots` to the series `into`. -1 drops them."""
        for key, pane in self._panes.items():
            self._panes[key] = pane.moved(slots, into)

    def snapshot(self) -> SavedTimeWindow:
        panes: dict[int, dict[int, SavedPane]] = {}
        for (number, _), pane in sorted(self._panes.items()):
            by_threshold = panes.setdefault(number, {})
            by_threshold[len(by_threshold)] = pane.snapshot()
        return SavedTimeWindow(self.pane, panes)

    def restore(self, saved: SavedTimeWindow) -> None:
        """A pane of another width goes where its latest event belongs, so none leaves too soon."""
        for number, by_threshold in sorted(saved.panes.items()):
            for pane in map(Pane.restored, by_threshold.values()):
                own_number = number if saved.pane_width == self.pane else pane.newest // self.pane
                key = own_number, pane.threshold
                if key in self._panes:
                    firsts = range(0, len(pane.counts), CHUNK)
                    more = Counts.stack([pane.chunk(first, pane.threshold) for first in firsts])
                    pane = self._panes[key].merge(more)
                self._panes[key] = pane

    def _grouped(
        self, batch: Batch, slot: Ints, oldest: int, current: int, used: int
    ) -> tuple[list[int], Ints]:
        """The numbers of the panes to count into, and a group for each of those and each slot."""
        time = np.ascontiguousarray(batch.events.time)
        earliest = batch.earliest // self.pane
        latest = int(time.max()) // self.pane
        if oldest <= earliest == latest:
            return [latest], slot
        first = max(earliest, oldest)
        numbers = list(range(first, min(latest, current) + 1))
        group = _groups(time, slot, first * self.pane, self.pane, used)
        if latest > current:  # these may be years ahead, so only panes with events get groups
            rows = np.flatnonzero(time >= (current + 1) * self.pane)
            ahead, rank = np.unique(time[rows] // self.pane, return_inverse=True)
            own_group = (len(numbers) + rank) * used + slot[rows]
            group[rows] = np.where(rank < PANES_AHEAD, own_group, -1)
            numbers += ahead[:PANES_AHEAD].tolist()
        return numbers, group

    def _merged(self, closed: list[Pane], used: int) -> list[Counts | PackedCounts]:
        """The closed panes as one histogram for each series in use, by chunk of series."""
        source = [pane.stamp for pane in closed], used
        if source != self._closed_from:
            size = window_bins(used)
            self._closed = []
            for first in range(0, used, CHUNK):
                union = merge_evenly([pane.chunk(first, self._threshold) for pane in closed])
                merged = Counts.empty(chunk_at(first, used)[1] - first).merge(union, size)
                self._closed.append(PackedCounts.of(merged, size) if used > FEW_SERIES else merged)
            self._closed_from = source
        return self._closed


@kernel
def _groups(time: Ints, slot: Ints, start: int, width: int, used: int) -> Ints:
    """One group for each pane from `start` on and each slot; -1 for an earlier event."""
    group = np.empty(len(time), np.int64)
    pane = 0
    for row in range(len(time)):
        age = time[row] - start
        # Neighbouring events mostly share a pane, which spares the division.
        if age >= 0 and not 0 <= age - pane * width < width:
            pane = age // width
        group[row] = pane * used + slot[row] if age >= 0 else -1
    return group
