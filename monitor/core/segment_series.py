"""`SegmentSeries`: a group with one series for each segment."""

import numpy as np

from monitor.alerts.alert import Changes, Shortfall
from monitor.alerts.setup import AlertSetup
from monitor.core.series import SavedSeries, SeriesGroup, SeriesReport
from monitor.core.settings_change import SettingsChange
from monitor.events import Bools, Ints
from monitor.saved import Saved
from monitor.segments.slots import SavedSlots, Slots, idle_limit
from monitor.settings import MonitorSettings
from monitor.stats.counts import Batch, Counts
from monitor.windows.count_window import CountWindows

SETTLED_EVENTS = 10_000  # a segment that first appears after this many is a newcomer


class SavedSegments(Saved, frozen=True):
    series: SavedSeries
    slots: SavedSlots
    newcomer: Bools


class SegmentSeries(SeriesGroup):
    def __init__(
        self, settings: MonitorSettings, setup: AlertSetup, count_windows: type[CountWindows]
    ) -> None:
        self.slots = Slots(settings.max_segments, len(settings.segment_by), idle_limit(settings))
        alerts = setup.segments(self.slots.keys)
        super().__init__(settings, alerts, count_windows, self.slots.capacity)
        self.keys = self.slots.keys
        self._newcomer = np.zeros(self.slots.capacity, np.bool_)

    def take(self, batch: Batch, clock: Ints, events_before: int) -> tuple[Changes, int]:
        """Count the labelled events of `batch`. The others only keep their segment in view.

        Also returns how many of the events found no place for their segment.
        """
        events = batch.events
        assert events.segment is not None
        self.clock = int(clock[0])
        changes = [(-1, alert) for _, alert in self.settle(0)] + self._retire(-1)
        firing = {alert.segment for alert in self.alerts.firing()}
        placement = self.slots.assign(events.segment, clock, events.count, pinned=firing)
        if placement.vacated:
            self.windows.move(placement.vacated, into=self.slots.overflow)
        slot = placement.slot
        for new in placement.opened:
            self._open(new, events_before >= SETTLED_EVENTS)
        overflowed = events[slot == self.slots.overflow].size if self.slots.overflow >= 0 else 0
        self.alerts.share_budget(int(self.slots.active.sum()))
        self.clock = int(clock[-1])
        rows, labelled = batch.labelled
        found = self.add(labelled, clock[rows], slot[rows])
        return changes + batch.in_own_rows(found) + self._retire(len(clock) - 1), overflowed

    def newcomers_below(self, report: SeriesReport, overall: Counts) -> list[Shortfall]:
        """A new model version would learn its own bad baseline, so it is held to the overall."""
        is_new = self._newcomer[: len(self.keys)] & ~report.reference.is_final
        slots = {segment: slot for segment, slot in self.slots.shown().items() if is_new[slot]}
        return self.alerts.worse_than(overall, slots)

    def snapshot(self) -> SavedSegments:
        newcomer = self._newcomer[: len(self.keys)]
        return SavedSegments(self.snapshot_series(), self.slots.snapshot(), newcomer)

    def restore(self, saved: SavedSegments, change: SettingsChange) -> None:
        self.slots.restore(saved.slots)
        self._newcomer[: len(self.keys)] = saved.newcomer & (not change.baseline)
        self.restore_series(saved.series, change)

    def _open(self, slot: int, is_newcomer: bool) -> None:
        self.alerts.open(slot)
        self.windows.clear(slot)
        self._newcomer[slot] = is_newcomer

    def _retire(self, row: int) -> Changes:
        idle = set(self.slots.retire(self.clock))
        return [(row, alert) for alert in self.alerts.retire(idle, self.clock)]
