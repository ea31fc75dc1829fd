"""Count windows over a group of series.

Each series has one ring with room for the longest count window, and the shorter windows read its
newest part. Event number n of a series is at index n % length. With many series and a long ring,
the scores and labels are kept as `CodedEvents` instead.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.events import Events, Ints
from monitor.saved import Saved
from monitor.stats.counts import EXACT, Batch, Counts
from monitor.windows.coded_events import BLOCK, CodedEvents, SavedCodedEvents
from monitor.windows.resolution import MANY_SERIES, shown_bins, window_bins

Columns: TypeAlias = dict[str, NDArray[Any]]  # by the name of a field of `Events`


class CountWindows(Protocol):
    """All count windows of `capacity` series, of which the longest has `length` events."""

    def __init__(self, length: int, capacity: int, threshold: float) -> None: ...

    def add(self, batch: Batch, slot: Ints, used: int) -> None: ...

    def counts(self, length: int, used: int) -> Counts:
        """Ranked counts of the last `length` events of each series in use."""

    def last(self, slot: int, length: int) -> Events | None:
        """Those events themselves in any order, if any are kept."""

    def clear(self, slot: int) -> None: ...

    def snapshot(self, used: int) -> "SavedRecentEvents | Columns":
        """The windows of a scale-out exporter save one array of summaries for each series."""

    def restore(self, saved: Any) -> None:
        """`saved` is what `snapshot` gave, perhaps with another length or threshold."""


class SavedRecentEvents(Saved, frozen=True):
    length: int
    seen: Ints  # by slot
    columns: Columns  # each of shape (series, length, ...)
    coded: SavedCodedEvents | None


class RecentEvents:
    """The last `length` events of each series, one by one."""

    def __init__(self, length: int, capacity: int, threshold: float) -> None:
        self._length = length
        self._threshold = threshold
        self._seen = np.zeros(capacity, np.int64)
        self._columns: Columns = {}
        self._coded: CodedEvents | None = None
        self._names = ["weight"]  # of the fields that are kept in `_columns`, if events have them
        if capacity > MANY_SERIES and length > 2 * BLOCK:
            self._coded = CodedEvents.empty(length, capacity)
        else:
            self._names += ["score", "label"]
        if capacity == 1:  # segments are not compared
            self._names.append("challengers")
        # By length: the counts that were last shown, and how many events each series had seen.
        self._shown: dict[int, tuple[Counts, Ints]] = {}

    def add(self, batch: Batch, slot: Ints, used: int) -> None:
        self._append(batch.events, slot)

    def counts(self, length: int, used: int) -> Counts:
        shown, seen_then = self._shown.get(length, (Counts.empty(0), self._seen[:0]))
        seen = self._seen[:used].copy()
        if not np.array_equal(seen, seen_then):
            is_same = (seen[: len(seen_then)] == seen_then).tolist() + [False] * used
            shown = Counts.stack(
                [shown[s] if is_same[s] else self._count(s, length, used) for s in range(used)]
            )
            self._shown[length] = shown, seen
        return shown

    def last(self, slot: int, length: int) -> Events | None:
        seen = int(self._seen[slot])
        length = min(length, self._length, seen)
        return _last_events(self._columns, self._coded, slot, seen, length) if seen else None

    def clear(self, slot: int) -> None:
        self._seen[slot] = 0
        for _, seen_then in self._shown.values():
            seen_then[slot : slot + 1] = -1

    def snapshot(self, used: int) -> SavedRecentEvents:
        return SavedRecentEvents(
            length=self._length,
            seen=self._seen[:used],
            columns={name: column[:used] for name, column in self._columns.items()},
            coded=self._coded.snapshot(used) if self._coded else None,
        )

    def restore(self, saved: SavedRecentEvents) -> None:
        if self._fits(saved):
            self._copy(saved)
            return
        coded = CodedEvents(saved.coded) if saved.coded else None
        for slot, seen in enumerate(saved.seen.tolist()):
            if length := min(seen, saved.length, self._length):
                events = _last_events(saved.columns, coded, slot, seen, length)
                self._append(events, np.full(length, slot))

    def _fits(self, saved: SavedRecentEvents) -> bool:
        if saved.length != self._length:
            return False
        if self._coded and saved.coded:
            return self._coded.fits(saved.coded)
        return not self._coded and not saved.coded

    def _copy(self, saved: SavedRecentEvents) -> None:
        """Places that no event has reached stay untouched, and so take no memory."""
        self._seen[: len(saved.seen)] = saved.seen
        if self._coded and saved.coded:
            self._coded.restore(saved.coded, saved.seen)
        for name, column in saved.columns.items():
            for slot, seen in enumerate(saved.seen.tolist()):
                self._column(name, column[slot])[slot, :seen] = column[slot, :seen]

    def _append(self, events: Events, slot: Ints) -> None:
        if self._coded:
            self._coded.add(events.score, events.label, slot, self._seen, self._threshold)
        if len(self._seen) == 1:  # all but the last events would be overwritten at once
            self._seen += max(0, len(slot) - self._length)
            events = events[-self._length :]
            slot = slot[-self._length :]
        places = _next_places(self._seen, slot, self._length)
        for name in self._names:
            if (column := getattr(events, name)) is not None:
                self._column(name, column).reshape(-1, *column.shape[1:])[places] = column

    def _count(self, slot: int, length: int, used: int) -> Counts:
        events = self.last(slot, length)
        size = EXACT if len(self._seen) == 1 else window_bins(used)
        counts = Counts.of(events, self._threshold, size) if events else Counts.empty()
        return counts.ranked(shown_bins(used))

    def _column(self, name: str, like: NDArray[Any]) -> NDArray[Any]:
        if name not in self._columns:
            shape = len(self._seen), self._length, *like.shape[1:]
            self._columns[name] = np.zeros(shape, like.dtype)
            if name == "challengers":  # events from before they were configured have no score
                self._columns[name][:] = np.nan
        return self._columns[name]


def _last_events(
    columns: Columns, coded: CodedEvents | None, slot: int, seen: int, length: int
) -> Events:
    """The last `length` events of a series that holds at least so many, oldest first."""
    own: dict[str, Any] = {}
    for name, column in columns.items():
        ring = column[slot]
        start = (seen - length) % len(ring)
        wrapped = max(0, start + length - len(ring))
        own[name] = np.concatenate([ring[start : start + length], ring[:wrapped]])
    if coded:
        own["score"], own["label"] = coded.last(slot, seen, length)
    return Events(time=np.zeros(length, np.int64), **own)


@kernel
def _next_places(seen: Ints, slot: Ints, length: int) -> Ints:
    """Count the events into `seen`, and give each its index in the rings laid end to end."""
    places = np.empty(len(slot), np.int64)
    for i in range(len(slot)):
        places[i] = slot[i] * length + seen[slot[i]] % length
        seen[slot[i]] += 1
    return places
