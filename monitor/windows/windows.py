"""`Windows`: all the windows that a monitor's settings ask for, over a group of series."""

from collections.abc import Sequence

from msgspec.structs import replace

from monitor.events import Events, Ints
from monitor.saved import Saved
from monitor.settings import MonitorSettings, Span
from monitor.stats.counts import Batch, Counts
from monitor.windows.count_window import Columns, CountWindows, SavedRecentEvents
from monitor.windows.resolution import FEW_SERIES
from monitor.windows.time_window import SavedTimeWindow, TimeWindow
from monitor.windows.waiting_events import SavedWaitingEvents, WaitingEvents


class SavedWindows(Saved, frozen=True):
    by_count: SavedRecentEvents | None
    summaries: Columns | None  # what a scale-out exporter has in place of `by_count`
    by_time: dict[int, SavedTimeWindow]  # by duration
    waiting: SavedWaitingEvents | None


class Windows:
    """Series are numbered by slot. `used` is how many slots are in use, of at most `capacity`."""

    def __init__(
        self, settings: MonitorSettings, count_windows: type[CountWindows], capacity: int
    ) -> None:
        threshold = settings.threshold
        self._spans = settings.windows
        durations = [span.duration for span in self._spans if span.duration]
        self._by_time = {duration: TimeWindow(duration, threshold) for duration in durations}
        self._waiting = WaitingEvents(threshold)
        longest = max(span.events for span in self._spans)
        self._by_count = count_windows(longest, capacity, threshold) if longest else None

    def add(self, batch: Batch, slot: Ints, now: int, used: int) -> None:
        if self._by_count:
            self._by_count.add(batch, slot, used)
        if not self._by_time:
            return
        has_room = used > FEW_SERIES and self._waiting.has_room(len(slot), used)
        if len(slot) and (has_room or self._waiting):
            self._waiting.add(batch.events, slot, now)
        if has_room:
            return
        if self._waiting:
            batch, slot = self._waiting.take()
        for window in self._by_time.values():
            window.add(batch, slot, now, used)

    def counts(self, now: int, used: int) -> dict[str, Counts]:
        """Ranked counts for each window, under the name that the user gave it."""
        return {
            str(span): self._by_count.counts(span.events, used)
            if self._by_count and span.events
            else self._by_time[span.duration].counts(now, used, self._waiting)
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
        """Empty a slot's count windows. Its events must have left the time windows, or be moved."""
        if self._by_count:
            self._by_count.clear(slot)

    def move(self, slots: Sequence[int], into: int) -> None:
        """Hand what the time windows hold of the series in `slots` to `into`. -1 drops it."""
        self._waiting.move(slots, into)
        for window in self._by_time.values():
            window.move(slots, into)

    def snapshot(self, used: int) -> SavedWindows:
        by_count = self._by_count.snapshot(used) if self._by_count else None
        return SavedWindows(
            by_count=by_count if isinstance(by_count, SavedRecentEvents) else None,
            summaries=by_count if isinstance(by_count, dict) else None,
            by_time={duration: window.snapshot() for duration, window in self._by_time.items()},
            waiting=self._waiting.snapshot(),
        )

    def restore(self, saved: SavedWindows, *, new_times: bool, new_challengers: bool) -> None:
        """The flags say which settings have changed since `saved` was counted."""
        if self._by_count and saved.by_count:
            columns = dict(saved.by_count.columns)
            if new_challengers:
                columns.pop("challengers", None)
            self._by_count.restore(replace(saved.by_count, columns=columns))
        elif self._by_count and saved.summaries:
            self._by_count.restore(saved.summaries)
        if new_times:
            return
        kept = [window for window in self._by_time.values() if window.duration in saved.by_time]
        for window in kept:
            window.restore(saved.by_time[window.duration])
        if saved.waiting and kept:
            self._waiting.restore(saved.waiting)
            if len(kept) < len(self._by_time):  # a new window holds only what comes from now on
                batch, slot = self._waiting.take()
                for window in kept:
                    window.add(batch, slot, saved.waiting.now, int(slot.max()) + 1)
