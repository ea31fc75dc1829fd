"""`SegmentSeries`: a group with one series for each segment, or for each version of the model."""

import numpy as np

from monitor.alerts.alert import Changes, Shortfall
from monitor.alerts.group import AlertGroup
from monitor.core.event_times import TimedBatch, renumbered
from monitor.core.series import SavedSeries, SeriesGroup, SeriesReport
from monitor.core.settings_change import SettingsChange
from monitor.events import Bools, Coded
from monitor.saved import Saved
from monitor.segments.slots import SavedSlots, Slots
from monitor.stats.counts import Counts
from monitor.windows.windows import Windows

SETTLED_EVENTS = 10_000  # a segment that first appears after this many is a newcomer


class SavedSegments(Saved, frozen=True):
    series: SavedSeries
    slots: SavedSlots
    newcomer: Bools


class SegmentSeries(SeriesGroup):
    def __init__(
        self, slots: Slots, windows: Windows, alerts: AlertGroup, *, needs_labels: bool = True
    ) -> None:
        super().__init__(windows, alerts, slots.keys)
        self.slots = slots
        self._needs_labels = needs_labels
        self._newcomer = np.zeros(slots.capacity, np.bool_)

    def take(self, timed: TimedBatch, segment: Coded, events_before: int) -> tuple[Changes, int]:
        """Count events by `segment`. One that lacks a needed label only keeps its segment in view.

        Also returns how many of the events found no place for their segment.
        """
        events = timed.batch.events
        self.clock = int(timed.reading[0])
        changes = [(-1, alert) for _, alert in self.settle(0)] + self._retire(-1)
        firing = {alert.segment for alert in self.alerts.firing()}
        placement = self.slots.assign(segment, timed.reading, events.count, pinned=firing)
        if placement.vacated:
            self.windows.move(placement.vacated, into=self.slots.overflow)
        for new in placement.opened:
            self._open(new, is_newcomer=events_before >= SETTLED_EVENTS)
        slot = placement.slot
        overflowed = events[slot == self.slots.overflow].size if self.slots.overflow >= 0 else 0
        self.alerts.share_budget(int(self.slots.active.sum()))
        rows, counted = timed.labelled() if self._needs_labels else (slice(None), timed)
        changes += renumbered(self.add(counted, int(timed.reading[-1]), slot[rows]), rows)
        return changes + self._retire(len(timed) - 1), overflowed

    def newcomers_below(self, report: SeriesReport, overall: Counts) -> list[Shortfall]:
        """A segment that is bad from its start learns that as its baseline, so it is compared."""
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
