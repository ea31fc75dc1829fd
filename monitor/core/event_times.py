"""What a monitor makes of its events' times, before windows and alerts see them.

Windows take every event, at its own time. Baselines and alerts are more careful:

- They go by the clock, which no single time can move, and see a stray time as the clock's.
- They do not see backfill, which says nothing about the model as it is now.
- After a new `baseline.id` they do not see predictions from before the change.
"""

import dataclasses
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from monitor.events import Bools, Events, Ints, Rows
from monitor.saved import Saved
from monitor.stats.counts import Batch
from monitor.windows.backfill import PERIOD, BackfillFilter, SavedBackfillFilter
from monitor.windows.clock import EventClock, SavedClock

T = TypeVar("T")


@dataclass(frozen=True)
class TimedBatch:
    """A batch of events, with what the clock made of each."""

    batch: Batch
    threshold: float
    reading: Ints  # of the clock
    time: Ints | None  # for alerts; None if that is each event's own
    is_for_alerts: Bools | None  # None if all are

    def __len__(self) -> int:
        return len(self.reading)

    def between(self, start: int, end: int) -> "TimedBatch":
        return self._part(slice(start, end), self.batch.between(start, end))

    def labelled(self) -> tuple[slice | Ints, "TimedBatch"]:
        """The rows that have a label, and those events."""
        rows, batch = self.batch.labelled
        return rows, self._part(rows, batch)

    def for_alerts(self) -> tuple[slice | Ints, Batch]:
        """The rows that baselines and alerts see, and those events at the times that they see."""
        if self.time is None and self.is_for_alerts is None:
            return slice(None), self.batch
        events = self.batch.events
        if self.time is not None:
            events = dataclasses.replace(events, time=self.time)
        rows = slice(None) if self.is_for_alerts is None else np.flatnonzero(self.is_for_alerts)
        return rows, Batch(events[rows], self.threshold)

    def _part(self, rows: Rows, batch: Batch) -> "TimedBatch":
        return TimedBatch(
            batch=batch,
            threshold=self.threshold,
            reading=self.reading[rows],
            time=None if self.time is None else self.time[rows],
            is_for_alerts=None if self.is_for_alerts is None else self.is_for_alerts[rows],
        )


def renumbered(found: list[tuple[int, T]], rows: slice | Ints) -> list[tuple[int, T]]:
    """From rows of a part of a batch to rows of the whole. Row -1 is no row, and stays."""
    if isinstance(rows, slice):
        return [(row + (rows.start or 0) if row >= 0 else row, item) for row, item in found]
    return [(int(rows[row]) if row >= 0 else row, item) for row, item in found]


class Backfill(Saved, frozen=True):
    """A run of backfilled events. A pause of 6 hours ends it."""

    events: int
    earliest: int  # of their own times
    latest: int
    seen_at: int  # the clock's reading at the last of them


class SavedEventTimes(Saved, frozen=True):
    clock: SavedClock
    filter: SavedBackfillFilter
    backfill: Backfill | None


@dataclass(frozen=True)
class Timing:
    events: TimedBatch
    backfilled: int  # how many of them
    # The clock's first times turned out to be strays, so what alerts have seen so far is void.
    has_restarted: bool


class EventTimes:
    def __init__(self, saved: SavedEventTimes | None = None) -> None:
        self.clock = EventClock(saved.clock if saved else None)
        self._filter = BackfillFilter(saved.filter if saved else None)
        self._backfill = saved.backfill if saved else None

    def advance(self, events: Events, threshold: float, alerts_from: int) -> Timing:
        """Alerts see no event from before `alerts_from`."""
        readings = self.clock.advance(events.time, events.count)
        reading = readings.reading
        time = None if readings.time is events.time else readings.time
        if (restart := readings.restart) is not None:
            time = readings.time.copy()
            reading[:restart] = reading[restart]
            time[:restart] = np.clip(events.time[:restart], self.clock.start, reading[restart])

        batch = Batch(events, threshold)
        is_left_out = self._filter.find(events.time, reading, events.count)
        backfilled = 0
        if is_left_out is not None:
            backfilled = self._note_backfill(events[is_left_out], int(reading[is_left_out][-1]))
        if alerts_from and batch.earliest < alerts_from:
            is_early = events.time < alerts_from
            is_left_out = is_early if is_left_out is None else is_left_out | is_early
        is_for_alerts = None if is_left_out is None else ~is_left_out
        timed = TimedBatch(batch, threshold, reading, time, is_for_alerts)
        return Timing(timed, backfilled, has_restarted=restart is not None)

    def recent_backfill(self, now: int) -> Backfill | None:
        run = self._backfill
        return run if run and now - run.seen_at < PERIOD else None

    def snapshot(self) -> SavedEventTimes:
        return SavedEventTimes(self.clock.snapshot(), self._filter.snapshot(), self._backfill)

    def _note_backfill(self, events: Events, now: int) -> int:
        earliest = int(events.time.min())
        latest = int(events.time.max())
        run = self.recent_backfill(now) or Backfill(0, earliest, latest, now)
        self._backfill = Backfill(
            events=run.events + events.size,
            earliest=min(run.earliest, earliest),
            latest=max(run.latest, latest),
            seen_at=now,
        )
        return events.size
