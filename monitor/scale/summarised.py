"""`SummarisedMonitor`: a monitor whose rows stand for many events each.

The rows of one cell (`monitor.scale.condense`) share a time and are sorted by score, so a part of
them is no fair sample. Count windows and the steps that alerts look at therefore take cells whole.
"""

from collections import deque

import numpy as np

from monitor.alerts.alert import Changes
from monitor.core.monitor import BATCH, Monitor
from monitor.events import Events, Floats, Ints, Snapshot, stable_order
from monitor.stats.counts import Batch, Counts
from monitor.windows.resolution import shown_bins

# A count window keeps these columns of each row, and whether the row is the first of its cell.
_KEPT = ("score", "label", "weight", "square", "count")
_SCORE, _LABEL, _WEIGHT, _SQUARE, _COUNT, _IS_FIRST = range(6)


class SummaryWindows:
    """Count windows of the fewest whole cells that hold enough events. Lists are by series."""

    def __init__(self, length: int, capacity: int, threshold: float) -> None:
        self._length = length
        self._threshold = threshold
        self._parts: list[deque[Floats]] = [deque() for _ in range(capacity)]  # oldest first
        self._events = [0.0] * capacity
        self._shown: list[dict[int, Counts]] = [{} for _ in range(capacity)]  # by length

    def add(self, batch: Batch, slot: Ints, used: int) -> None:
        if not len(slot):
            return
        order = stable_order(slot)
        slot = slot[order]
        time = batch.events.time[order]
        starts_slot = np.diff(slot, prepend=-1) != 0
        is_first = starts_slot | (np.diff(time, prepend=-1) != 0)
        rows = np.column_stack([*(getattr(batch.events, name)[order] for name in _KEPT), is_first])
        starts = np.flatnonzero(starts_slot)
        for s, part in zip(slot[starts].tolist(), np.split(rows, starts[1:]), strict=True):
            self._append(s, part)

    def counts(self, length: int, used: int) -> Counts:
        for slot, shown in enumerate(self._shown[:used]):
            if length not in shown:
                events = self.last(slot, length)
                counts = Counts.of(events, self._threshold) if events else Counts.empty()
                shown[length] = counts.ranked(shown_bins(used))
        return Counts.stack([shown[length] for shown in self._shown[:used]])

    def last(self, slot: int, length: int) -> Events | None:
        if not self._parts[slot]:
            return None
        rows = _newest(self._joined(slot), length).T
        return Events(
            score=rows[_SCORE].copy(),
            label=rows[_LABEL].astype(np.int8),
            time=np.zeros(rows.shape[1], np.int64),
            weight=rows[_WEIGHT],
            count=rows[_COUNT],
            square=rows[_SQUARE],
        )

    def clear(self, slot: int) -> None:
        self._parts[slot].clear()
        self._shown[slot].clear()
        self._events[slot] = 0

    def snapshot(self, used: int) -> Snapshot:
        return {str(slot): self._joined(slot) for slot in range(used) if self._parts[slot]}

    def restore(self, saved: Snapshot) -> None:
        for slot, rows in saved.items():
            self._append(int(slot), rows)

    def _append(self, slot: int, rows: Floats) -> None:
        parts = self._parts[slot]
        parts.append(_newest(rows, self._length).copy())
        self._events[slot] += parts[-1][:, _COUNT].sum()
        while (rest := self._events[slot] - parts[0][:, _COUNT].sum()) >= self._length:
            parts.popleft()
            self._events[slot] = rest
        self._shown[slot].clear()

    def _joined(self, slot: int) -> Floats:
        parts = self._parts[slot]
        if len(parts) > 1:
            rows = np.concatenate(parts)
            self._parts[slot] = parts = deque([_newest(rows, self._length)])
            self._events[slot] = parts[0][:, _COUNT].sum()
        parts[0].flags.writeable = False  # so that the store skips it while it stays the same
        return parts[0]


def _newest(rows: Floats, length: int) -> Floats:
    """The last rows that begin a cell and stand for at least `length` events, or else all."""
    events_from = rows[::-1, _COUNT].cumsum()[::-1]
    enough = np.flatnonzero((events_from >= length) & (rows[:, _IS_FIRST] > 0))
    return rows[enough[-1] :] if len(enough) else rows


class SummarisedMonitor(Monitor):
    count_windows = SummaryWindows

    def add(self, events: Events) -> Changes:
        """`events` are in time order. They are counted in batches that end between two times."""
        changes = []
        start = 0
        while start < len(events):
            end = start + BATCH
            if end < len(events) and events.time[end] > events.time[start]:
                end = int(events.time.searchsorted(events.time[end]))
            changes += [(start + row, alert) for row, alert in super().add(events[start:end])]
            start = end
        return changes
