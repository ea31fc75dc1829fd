"""Count windows over a group of series."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.events import Events, Ints, Snapshot
from monitor.stats.counts import EXACT, Batch, Counts
from monitor.windows.time_window import pane_bins, shown_bins


class CountWindows(Protocol):
    """All count windows of `capacity` series, of which the longest has `length` events."""

    def __init__(self, length: int, capacity: int, threshold: float) -> None: ...

    def add(self, batch: Batch, slot: Ints, used: int) -> None: ...

    def counts(self, length: int, used: int) -> Counts:
        """Ranked counts of the last `length` events of each series in use."""

    def last(self, slot: int, length: int) -> Events | None:
        """Those events themselves in any order, if any are kept."""

    def clear(self, slot: int) -> None: ...

    def snapshot(self, used: int) -> Snapshot: ...

    def restore(self, saved: Snapshot) -> None:
        """`saved` may be from another length or threshold."""


class RecentEvents:
    """The last `length` events of each series, unsummarised."""

    def __init__(self, length: int, capacity: int, threshold: float) -> None:
        self._length, self._threshold = length, threshold
        self._names = ["score", "label", "weight"]
        self._names += ["challengers"] * (capacity == 1)  # segments are not compared
        self._seen = np.zeros(capacity, np.int64)
        self._columns: dict[str, NDArray[Any]] = {}
        self._shown: dict[tuple[int, int], tuple[int, Counts]] = {}  # by slot and length
        self._stacked: dict[int, tuple[list[int], Counts]] = {}  # by length

    def add(self, batch: Batch, slot: Ints, used: int) -> None:
        events = batch.events
        if len(self._seen) == 1:
            self._seen += max(0, len(slot) - self._length)
            events, slot = events[-self._length :], slot[-self._length :]
        places = _next_places(self._seen, slot, self._length)
        for name in self._names:
            if (column := getattr(events, name)) is not None:
                self._column(name, column).reshape(-1, *column.shape[1:])[places] = column

    def counts(self, length: int, used: int) -> Counts:
        all_seen = self._seen[:used].tolist()
        if (stacked := self._stacked.get(length)) and stacked[0] == all_seen:
            return stacked[1]
        parts = []
        for slot, seen in enumerate(all_seen):
            known = self._shown.get((slot, length))
            if known is None or known[0] != seen:
                events = self.last(slot, length)
                size = EXACT if len(self._seen) == 1 else 4 * pane_bins(used)
                counts = Counts.of(events, self._threshold, size) if events else Counts.empty()
                known = self._shown[slot, length] = seen, counts.ranked(shown_bins(used))
            parts.append(known[1])
        self._stacked[length] = all_seen, Counts.stack(parts)
        return self._stacked[length][1]

    def clear(self, slot: int) -> None:
        self._seen[slot] = 0
        for length in self._stacked:
            self._stacked[length] = [], Counts.empty(0)
            self._shown.pop((slot, length), None)

    def snapshot(self, used: int) -> Snapshot:
        columns = {name: column[:used] for name, column in self._columns.items()}
        return {"seen": self._seen[:used], **columns}

    def restore(self, saved: Snapshot) -> None:
        columns = {name: saved[name] for name in self._names if name in saved}
        for slot, seen in enumerate(saved["seen"].tolist()):
            for name, column in columns.items():
                length = column.shape[1]
                if length == self._length:
                    row = column[slot, : min(seen, length)]
                else:
                    row = column[slot, _last_places(seen, self._length, length)]
                self._column(name, row)[slot, : len(row)] = row
                self._seen[slot] = seen if length == self._length else len(row)

    def last(self, slot: int, length: int) -> Events | None:
        if not self._seen[slot]:
            return None
        seen = int(self._seen[slot])
        is_all = length >= min(seen, self._length)  # their order does not matter
        places = slice(seen) if is_all else _last_places(seen, length, self._length)
        columns: dict[str, Any] = {
            name: column[slot, places] for name, column in self._columns.items()
        }
        return Events(time=np.zeros(len(columns["score"]), np.int64), **columns)

    def _column(self, name: str, like: NDArray[Any]) -> NDArray[Any]:
        if name not in self._columns:
            shape = len(self._seen), self._length, *like.shape[1:]
            self._columns[name] = np.zeros(shape, like.dtype)
            if name == "challengers":  # events from before they were configured have no score
                self._columns[name][:] = np.nan
        return self._columns[name]


def _last_places(seen: int, wanted: int, length: int) -> Ints:
    return np.arange(seen - min(seen, wanted, length), seen) % length


@kernel
def _next_places(seen: Ints, slot: Ints, length: int) -> Ints:
    places = np.empty(len(slot), np.int64)
    for i in range(len(slot)):
        places[i] = slot[i] * length + seen[slot[i]] % length
        seen[slot[i]] += 1
    return places
