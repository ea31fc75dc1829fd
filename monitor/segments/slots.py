"""Which slot each segment has. Slots number the series of the segments' track."""

from typing import TypeAlias

import numpy as np

from monitor.events import DAY, HOUR, Bools, Coded, Ints
from monitor.saved import Saved
from monitor.settings import MonitorSettings
from monitor.windows.time_window import PANES

Segment: TypeAlias = tuple[str, ...]  # one value per `segment_by` field; () is the whole monitor

MISSING, OTHER = "__missing__", "__other__"


class SavedSlots(Saved, frozen=True):
    keys: list[Segment]
    active: Bools
    last_seen: Ints

    @property
    def named(self) -> int:
        """How many segments have a place of their own."""
        return sum(set(key) != {OTHER} for key in self.keys)


class Slots:
    """An idle segment is retired from view, but keeps its baseline until its slot is needed."""

    def __init__(self, settings: MonitorSettings) -> None:
        self.capacity = settings.max_segments + 1
        self.keys: list[Segment] = []
        self.active = np.zeros(self.capacity, np.bool_)
        self._slots: dict[Segment, int] = {}
        self._last_seen = np.zeros(self.capacity, np.int64)
        self._other = (OTHER,) * len(settings.segment_by)
        longest = max(window.duration for window in settings.windows)
        # By then every event of the segment has left the time windows.
        self._idle_limit = max(longest + 2 * longest // PANES, HOUR) if longest else DAY

    def assign(self, segment: Coded, clock: Ints) -> tuple[Ints, list[int]]:
        """Each event's slot, and the slots that now belong to a new segment."""
        slots = np.array([self._slots.get(key, -1) for key in segment.values], np.int64)
        slot, opened = slots[segment.codes], []
        if slot.min() < 0:
            self.active[slot[slot >= 0]] = True
            codes, first = np.unique(segment.codes[slot < 0], return_index=True)
            spare = sorted(
                np.flatnonzero(~self.active[: len(self.keys)]).tolist(),
                key=lambda s: -self._last_seen[s],
            )
            spare = [s for s in spare if self.keys[s] != self._other]
            for code in codes[np.argsort(first)].tolist():
                key = segment.values[code]
                if key not in self._slots:
                    named = len(self.keys) - (self._other in self._slots)
                    if named < self.capacity - 1 or key == self._other:
                        opened.append(self._open(key, len(self.keys)))
                    elif spare:
                        opened.append(self._open(key, spare.pop()))
                    else:
                        break
                slots[code] = self._slots[key]
            if slots[codes].min() < 0:
                if self._other not in self._slots:
                    opened.append(self._open(self._other, len(self.keys)))
                slots[slots < 0] = self._slots[self._other]
            slot = slots[segment.codes]
        self._last_seen[slot] = clock
        self.active[slot] = True
        return slot, opened

    def retire(self, now: int) -> list[int]:
        idle = self.active & (self._last_seen < now - self._idle_limit)
        self.active &= ~idle
        return np.flatnonzero(idle).tolist()

    @property
    def overflow(self) -> int:
        """The slot of the segment for everything past the limits; -1 while there is none."""
        return self._slots.get(self._other, -1)

    def shown(self) -> dict[Segment, int]:
        return {self.keys[slot]: slot for slot in np.flatnonzero(self.active).tolist()}

    def snapshot(self) -> SavedSlots:
        used = len(self.keys)
        return SavedSlots(self.keys, self.active[:used], self._last_seen[:used])

    def restore(self, saved: SavedSlots) -> None:
        for slot, key in enumerate(saved.keys):
            self._open(key, slot)
        used = len(self.keys)
        self.active[:used] = saved.active
        self._last_seen[:used] = saved.last_seen

    def _open(self, key: Segment, slot: int) -> int:
        if slot < len(self.keys):
            del self._slots[self.keys[slot]]
        self.keys[slot : slot + 1] = [key]
        self._slots[key] = slot
        return slot
