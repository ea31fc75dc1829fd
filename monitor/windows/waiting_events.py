"""`WaitingEvents`: events of many series that are yet to be added to the time windows' panes.

Adding to a pane costs about as much for one event a series as for a hundred, since every histogram
is merged and grouped again. So events wait until there are enough of them. A report counts the
waiting events too, and leaves them waiting.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.events import Events, Ints
from monitor.saved import Saved
from monitor.stats.counts import Batch
from monitor.windows.count_window import Columns

EVENTS_PER_SERIES = 100
MOST_EVENTS = 400_000
MOST_PARTS = 256  # more are joined, as each has some overhead
_FIELDS = "score", "label", "time", "weight", "count", "square"  # what a pane is counted from


class SavedWaitingEvents(Saved, frozen=True):
    now: int  # the clock when the last of them came
    slot: Ints
    columns: Columns


class WaitingEvents:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._parts: list[SavedWaitingEvents] = []
        self._size = 0
        self.stamp = object()  # replaced at each change, for the caches of what was shown

    def __len__(self) -> int:
        return self._size

    def has_room(self, events: int, used: int) -> bool:
        return self._size + events < min(EVENTS_PER_SERIES * used, MOST_EVENTS)

    def add(self, events: Events, slot: Ints, now: int) -> None:
        """The columns are copied, as they may be small views of large arrays."""
        columns = {name: getattr(events, name) for name in _FIELDS}
        present = {name: column.copy() for name, column in columns.items() if column is not None}
        self._append(SavedWaitingEvents(now, slot.copy(), present))

    def batch(self) -> tuple[Batch, Ints]:
        """All the events, of which there must be some, and their slots."""
        joined = self._joined()
        columns: dict[str, Any] = joined.columns
        return Batch(Events(**columns), self._threshold), joined.slot

    def take(self) -> tuple[Batch, Ints]:
        """As `batch`, after which none are waiting."""
        taken = self.batch()
        self._parts = []
        self._size = 0
        return taken

    def move(self, slots: Sequence[int], into: int) -> None:
        """Give the events of `slots` to the slot `into`, or drop them if that is -1."""
        if not self._parts:
            return
        joined = self._joined()
        slot = np.where(np.isin(joined.slot, slots), into, joined.slot)
        kept = slot >= 0
        self.take()
        if kept.any():
            columns = {name: column[kept] for name, column in joined.columns.items()}
            self._append(SavedWaitingEvents(joined.now, slot[kept], columns))

    def snapshot(self) -> SavedWaitingEvents | None:
        return self._joined() if self._parts else None

    def restore(self, saved: SavedWaitingEvents) -> None:
        self._append(saved)

    def _append(self, part: SavedWaitingEvents) -> None:
        self._parts.append(part)
        self._size += len(part.slot)
        self.stamp = object()
        if len(self._parts) > MOST_PARTS:
            self._joined()

    def _joined(self) -> SavedWaitingEvents:
        parts = self._parts
        if len(parts) > 1:
            slot = np.concatenate([part.slot for part in parts])
            columns = {
                name: np.concatenate([part.columns[name] for part in parts])
                for name in parts[0].columns
            }
            self._parts = [SavedWaitingEvents(parts[-1].now, slot, columns)]
        return self._parts[0]
