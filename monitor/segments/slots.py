"""`Slots`: which segments have a series of their own. A slot is the number of such a series.

While there are free places, each new segment gets one. After that, the events of further segments
share the segment `__other__`, which has an extra slot. A place changes hands in two ways:

- A segment that has been idle for long is retired from view. It keeps its slot, and so its
  baseline, until a new segment needs it.
- Every so many events, the most frequent segments without a place are compared with the rarest
  that have one. A segment takes the place if it has had at least 2 * n + 50 events against the
  other's n. Chance does not open such a gap between equally frequent segments, so they never swap.

All those counts are halved once a day of event time. They thus span the daily cycle, in which a
busy segment may be quiet for hours, and still follow a lasting change.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.events import DAY, HOUR, Bools, Coded, Floats, Ints
from monitor.saved import Saved
from monitor.segments.frequent import FrequentValues, SavedFrequentValues
from monitor.settings import MonitorSettings
from monitor.windows.time_window import pane_width

Segment: TypeAlias = tuple[str, ...]  # one value per `segment_by` field; () is the whole monitor

MISSING = "__missing__"
OTHER = "__other__"

LEAD_FACTOR = 2
LEAD_EVENTS = 50
REVIEW_EVENTS = 10  # for each place, between two comparisons; a swap rewrites the time windows
CANDIDATES = 4  # segments without a place that are counted, for each place
FEWEST_CANDIDATES = 256


class SavedSlots(Saved, frozen=True):
    keys: list[Segment]
    active: Bools
    last_seen: Ints
    events: Ints
    candidates: SavedFrequentValues
    halved_on: int
    unreviewed: int

    @property
    def named(self) -> int:
        """How many segments have a place of their own."""
        return sum(set(key) != {OTHER} for key in self.keys)


@dataclass(frozen=True)
class Placement:
    """Where a batch's events go. The caller first brings its series in line with the two lists."""

    slot: Ints  # for each event
    opened: list[int]  # the slots that now belong to a new segment
    vacated: list[int]  # those of them that another segment had before this batch


def idle_limit(settings: MonitorSettings) -> int:
    """After so long without an event, nothing of a segment is left in the time windows."""
    longest = max(window.duration for window in settings.windows)
    return max(longest + 2 * pane_width(longest), HOUR) if longest else DAY


class Slots:
    def __init__(self, places: int, key_width: int, retire_after: int) -> None:
        """There is room for `places` segments, each of which is a tuple of `key_width` texts."""
        self.capacity = places + 1
        self.keys: list[Segment] = []  # by slot
        self.active = np.zeros(self.capacity, np.bool_)  # not retired
        self._places = places
        self._other = (OTHER,) * key_width
        self._retire_after = retire_after
        self._slots: dict[Segment, int] = {}
        self._last_seen = np.zeros(self.capacity, np.int64)
        self._events = np.zeros(self.capacity, np.int64)
        self._candidates = FrequentValues(max(CANDIDATES * places, FEWEST_CANDIDATES))
        self._halved_on = 0  # the day, counted from 1970
        self._unreviewed = 0  # events since the last comparison

    @property
    def overflow(self) -> int:
        """The slot of `__other__`; -1 while there is none."""
        return self._slots.get(self._other, -1)

    @property
    def last_seen(self) -> Ints:
        """The clock at each slot's latest event."""
        view = self._last_seen[: len(self.keys)]
        view.flags.writeable = False
        return view

    def assign(
        self,
        segment: Coded,
        clock: Ints,
        count: Floats | None = None,
        pinned: Collection[Segment] = (),
    ) -> Placement:
        """Find each event's slot.

        `count` is how many events each row stands for, if not one. A segment in `pinned` does not
        lose its place to a more frequent one.
        """
        used = len(self.keys)
        self._halve(int(clock[-1]) // DAY)
        # These three have an item for each of the column's distinct values.
        events, last_row = _tally(np.ascontiguousarray(segment.codes), len(segment.values))
        if count is not None:
            events = np.rint(np.bincount(segment.codes, count, len(events))).astype(np.int64)
        slots = self._look_up(segment)
        self.active[slots[(slots >= 0) & (events > 0)]] = True
        opened = self._fill_free_places(segment, slots) if events[slots < 0].any() else []
        if opened:
            slots = self._look_up(segment)

        has_place = slots >= 0
        np.add.at(self._events, slots[has_place], events[has_place])
        self._unreviewed += int(events.sum())
        if events[~has_place].any():
            self._candidates.add(segment.values, np.where(has_place, 0, events))
            if swapped := self._review(pinned):
                opened += [slot for slot in swapped if slot not in opened]
                slots = self._look_up(segment)
                self.active[self.overflow] = True  # it takes over the losers' events
                self._last_seen[self.overflow] = clock[-1]
            slots[slots < 0] = self.overflow

        is_present = last_row >= 0
        self._last_seen[slots[is_present]] = 0  # `__other__` takes the latest of several values
        np.maximum.at(self._last_seen, slots[is_present], clock[last_row[is_present]])
        self.active[slots[is_present]] = True
        vacated = [slot for slot in opened if slot < used]
        return Placement(slots.take(segment.codes), opened, vacated)

    def retire(self, now: int) -> list[int]:
        """Take the segments that have been idle for too long out of view, and give their slots."""
        idle = self.active & (self._last_seen < now - self._retire_after)
        self.active &= ~idle
        return np.flatnonzero(idle).tolist()

    def shown(self) -> dict[Segment, int]:
        return {self.keys[slot]: slot for slot in np.flatnonzero(self.active).tolist()}

    def snapshot(self) -> SavedSlots:
        used = len(self.keys)
        return SavedSlots(
            keys=self.keys,
            active=self.active[:used],
            last_seen=self._last_seen[:used],
            events=self._events[:used],
            candidates=self._candidates.snapshot(),
            halved_on=self._halved_on,
            unreviewed=self._unreviewed,
        )

    def restore(self, saved: SavedSlots) -> None:
        for slot, key in enumerate(saved.keys):
            self._open(key, slot)
        used = len(self.keys)
        self.active[:used] = saved.active
        self._last_seen[:used] = saved.last_seen
        self._events[:used] = saved.events
        self._candidates.restore(saved.candidates)
        self._halved_on = saved.halved_on
        self._unreviewed = saved.unreviewed

    def _look_up(self, segment: Coded) -> Ints:
        """The slot of each of the column's distinct values; -1 if it has none."""
        return np.array([self._slots.get(key, -1) for key in segment.values], np.int64)

    def _halve(self, day: int) -> None:
        if day > self._halved_on:
            times = min(day - self._halved_on, 63)
            self._events >>= times
            self._candidates.halve(times)
        self._halved_on = day

    def _fill_free_places(self, segment: Coded, slots: Ints) -> list[int]:
        """Open unused and retired slots for new segments as they appear, and then `__other__`."""
        retired = np.flatnonzero(~self.active[: len(self.keys)])
        retired = retired[np.argsort(-self._last_seen[retired], kind="stable")]
        spare = [slot for slot in retired.tolist() if slot != self.overflow]  # longest idle last
        if not spare and len(self.keys) == self.capacity:
            return []
        codes, first_row = np.unique(segment.codes[slots[segment.codes] < 0], return_index=True)
        opened = []
        for code in codes[np.argsort(first_row)].tolist():
            key = segment.values[code]
            if key in self._slots:
                continue
            named = len(self.keys) - (self.overflow >= 0)
            if named < self._places or key == self._other:
                opened.append(self._open(key, len(self.keys)))
            elif spare:
                opened.append(self._open(key, spare.pop()))
            else:
                if self.overflow < 0:
                    opened.append(self._open(self._other, len(self.keys)))
                break
        return opened

    def _review(self, pinned: Collection[Segment]) -> list[int]:
        """If it is time, give rare segments' slots to frequent ones. Returns those slots."""
        if self._unreviewed < REVIEW_EVENTS * self._places:
            return []
        self._unreviewed = 0
        rarest_first = np.argsort(self._events[: len(self.keys)], kind="stable")
        staying = {self._other, *pinned}
        slots = [slot for slot in rarest_first.tolist() if self.keys[slot] not in staying]
        swapped: list[int] = []
        lost: list[tuple[Segment, int]] = []
        candidates = self._candidates.at_least(LEAD_EVENTS)
        for slot, (key, events) in zip(slots, candidates, strict=False):
            if events < LEAD_FACTOR * self._events[slot] + LEAD_EVENTS:
                break
            lost.append((self.keys[slot], int(self._events[slot])))
            swapped.append(self._open(key, slot))
        for key, events in lost:
            self._candidates.add([key], np.array([events]))
        return swapped

    def _open(self, key: Segment, slot: int) -> int:
        if slot < len(self.keys):
            del self._slots[self.keys[slot]]
        self.keys[slot : slot + 1] = [key]
        self._slots[key] = slot
        self._events[slot] = self._candidates.pop(key)
        return slot


@kernel
def _tally(codes: NDArray[np.int32], values: int) -> tuple[Ints, Ints]:
    """How many rows have each value, and the last of them, which is -1 if there is none."""
    rows = np.zeros(values, np.int64)
    last_row = np.full(values, -1, np.int64)
    for row in range(len(codes)):
        rows[np.uint64(codes[row])] += 1
        last_row[np.uint64(codes[row])] = row
    return rows, last_row
