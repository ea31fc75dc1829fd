"""`Windows`: all the windows that a monitor's settings ask for, over a group of series."""

from typing import Any

from numpy.typing import NDArray

from monitor.events import Events, Ints
from monitor.saved import Saved
from monitor.settings import MonitorSettings, Span
from monitor.stats.counts import Batch, Counts
from monitor.windows.count_window import CountWindows
from monitor.windows.time_window import SavedTimeWindow, TimeWindow


class SavedWindows(Saved, frozen=True):
    by_count: dict[str, NDArray[Any]] | None
    by_time: dict[int, SavedTimeWindow]  # by duration


class Windows:
    """Series are numbered by slot. `used` is how many slots are in use, of at most `capacity`."""

    def __init__(
        self, settings: MonitorSettings, count_windows: type[CountWindows], capacity: int
    ) -> None:
        self._spans = settings.windows
        self._by_time = {s.duration: TimeWindow(s.duration) for s in self._spans if s.duration}
        longest = max(span.events for span in self._spans)
        self._by_count = count_windows(longest, capacity, settings.threshold) if longest else None

    def add(self, batch: Batch, slot: Ints, now: int, used: int) -> None:
        if self._by_count:
            self._by_count.add(batch, slot, used)
        for window in self._by_time.values():
            window.add(batch, slot, now, used)

    def counts(self, now: int, used: int) -> dict[str, Counts]:
        """Ranked counts for each window, under the name that the user gave it."""
        return {
            str(span): self._by_count.counts(span.events, used)
            if self._by_count and span.events
            else self._by_time[span.duration].counts(now, used)
            for span in self._spans
        }

    def count_late(self, batch: Batch, clock: Ints) -> int:
        """How many events were older than every time window when they came."""
        if not self._by_time or batch.earliest >= clock[-1] - max(self._by_time):
            return 0
        events = batch.events
        late = events.time < self._by_time[max(self._by_time)].start(clock)
        return int(late.sum() if events.count is None else events.count[late].sum())

    def start(self, span: Span, now: int) -> int:
        """The oldest time that a window can hold."""
        return int(self._by_time[span.duration].start(now)) if span.duration else 0

    def last(self, events: int) -> Events | None:
        """The first series' newest events, as far as the count windows hold them."""
        return self._by_count.last(0, events) if self._by_count else None

    def clear(self, slot: int) -> None:
        """A slot is reused only once its old segment's events have left the time windows."""
        if self._by_count:
            self._by_count.clear(slot)

    def snapshot(self, used: int) -> SavedWindows:
        return SavedWindows(
            by_count=self._by_count.snapshot(used) if self._by_count else None,
            by_time={duration: window.snapshot() for duration, window in self._by_time.items()},
        )

    def restore(
        self, saved: SavedWindows, *, new_times: bool, new_threshold: bool, new_challengers: bool
    ) -> None:
        """The flags say which settings have changed since `saved` was counted."""
        if self._by_count and saved.by_count is not None:
            columns = dict(saved.by_count)
            if new_challengers:
                columns.pop("challengers", None)
            self._by_count.restore(columns)
        for duration, window in self._by_time.items():
            if duration in saved.by_time and not new_times and not new_threshold:
                window.restore(saved.by_time[duration])
