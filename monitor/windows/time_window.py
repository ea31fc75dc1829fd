"""Time windows over a group of series."""

from typing import Any

import numpy as np

from monitor.compiled import kernel
from monitor.events import Ints
from monitor.saved import Saved
from monitor.stats.counts import Batch, Counts, SavedCounts
from monitor.stats.sums import COUNT

PANES = 30


def pane_bins(series: int) -> int:
    """Bins a histogram. A lone series gets AUC within 1e-4; many share memory, within 1e-3."""
    return 4096 if series <= 1 else 1024 if series <= 16 else 512 if series <= 40 else 256


def shown_bins(series: int) -> int:
    """Bins a histogram in a report, where they only draw curves and measure drift."""
    return max(pane_bins(series) // 2, 256 if series <= 256 else 128)


class SavedTimeWindow(Saved, frozen=True):
    panes: dict[int, SavedCounts]


class TimeWindow:
    """The events of the last `duration`, and of up to one pane more."""

    def __init__(self, duration: int) -> None:
        self.duration = duration
        self.pane = duration // PANES
        self._panes: dict[int, Counts] = {}
        self._closed: tuple[list[Counts], Counts] = [], Counts.empty(0)
        self._shown: tuple[list[Counts], Counts] = [], Counts.empty(0)

    def start(self, clock: Any) -> Any:
        """The time of the oldest event that belongs in the window."""
        return (clock - self.duration) // self.pane * self.pane

    def add(self, batch: Batch, slot: Ints, now: int, used: int) -> None:
        oldest = self.start(now) // self.pane
        self._panes = {index: pane for index, pane in self._panes.items() if index >= oldest}
        time = batch.events.time
        if len(time) == 0:
            return
        earliest, last = batch.earliest // self.pane, int(batch.newest[-1]) // self.pane
        first = max(earliest, oldest)
        if last < first:
            return
        group = slot
        if earliest < last:
            group = _groups(np.ascontiguousarray(time), slot, first * self.pane, self.pane, used)
        size = pane_bins(used)
        counts = batch.count(group, (last - first + 1) * used, size)
        for index, at in enumerate(range(0, len(counts), used), first):
            if counts.sums[at : at + used, COUNT].any():
                pane = self._panes.get(index)
                self._panes[index] = batch.merged(pane, counts, at, at + used, size)

    def counts(self, now: int, used: int) -> Counts:
        oldest = self.start(now) // self.pane
        panes = [self._panes[index] for index in sorted(self._panes) if index >= oldest]
        if _same(panes, self._shown[0]) and len(self._shown[1]) == used:
            return self._shown[1]
        # Stragglers keep changing the last two panes. The rest are merged once.
        closed, size = panes[:-2], 4 * pane_bins(used)
        if not _same(closed, self._closed[0]):
            self._closed = closed, Counts.empty(0).merge_all(closed, size)
        recent = Counts.empty(used).merge_all(panes[-2:])
        self._shown = panes, self._closed[1].merge(recent).ranked(shown_bins(used))
        return self._shown[1]

    def snapshot(self) -> SavedTimeWindow:
        return SavedTimeWindow({index: pane.snapshot() for index, pane in self._panes.items()})

    def restore(self, saved: SavedTimeWindow) -> None:
        self._panes = {index: Counts.restored(pane) for index, pane in saved.panes.items()}


@kernel
def _groups(time: Ints, slot: Ints, start: int, pane: int, used: int) -> Ints:
    """One group for each pane from `start` on and each slot; -1 for an earlier event."""
    group, index = np.empty(len(time), np.int64), 0
    for row in range(len(time)):
        age = time[row] - start
        if age >= 0 and not 0 <= age - index * pane < pane:  # neighbours mostly share a pane
            index = age // pane
        group[row] = index * used + slot[row] if age >= 0 else -1
    return group


def _same(a: list[Counts], b: list[Counts]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))
