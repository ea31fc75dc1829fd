"""`SegmentSeries`: a track with one series for each segment."""

from collections.abc import Mapping

import numpy as np

from monitor.alerts.alert import Alert, Changes, Shortfall, shortfalls
from monitor.alerts.arrays import FINAL, GATHERING
from monitor.alerts.detector import Detector
from monitor.alerts.significance import shortfall
from monitor.core.series import SavedSeries, SeriesGroup, SeriesReport
from monitor.core.settings_change import SettingsChange
from monitor.events import Bools, Ints
from monitor.saved import Saved
from monitor.segments.slots import SavedSlots, Segment, Slots
from monitor.settings import MonitorSettings
from monitor.stats.counts import Batch, Counts
from monitor.windows.count_window import CountWindows

WORST_SEGMENTS = 3
SETTLED_EVENTS = 10_000  # a segment that first appears after this many is a newcomer


class SavedSegments(Saved, frozen=True):
    series: SavedSeries
    slots: SavedSlots
    newcomer: Bools


class SegmentSeries(SeriesGroup):
    def __init__(
        self,
        settings: MonitorSettings,
        watch: Detector,
        count_windows: type[CountWindows],
        given: Mapping[Segment, Counts],
    ) -> None:
        self.slots = Slots(settings)
        super().__init__(settings, watch, count_windows, self.slots.capacity)
        self.keys = self.slots.keys
        self.overflowed = 0  # events since the monitor last collected this figure
        self._given = given
        self._budget = float(watch.plan["false_alarm_rate"])  # for all segments together
        self._newcomer = np.zeros(self.slots.capacity, np.bool_)

    def take(self, batch: Batch, clock: Ints, events_before: int) -> Changes:
        """Count the labelled events of `batch`. The others only keep their segment in view."""
        events = batch.events
        assert events.segment is not None
        self.clock = int(clock[0])
        changes = [(-1, alert) for _, alert in self.settle(0)] + self._retire(-1)
        slot, opened = self.slots.assign(events.segment, clock)
        for new in opened:
            self._open(new, events_before >= SETTLED_EVENTS)
        if self.slots.overflow >= 0:
            self.overflowed += events[slot == self.slots.overflow].size
        self.watch.plan["false_alarm_rate"] = self._budget / self.slots.active.sum()
        self.clock = int(clock[-1])
        rows, labelled = batch.labelled
        found = self.add(labelled, clock[rows], slot[rows])
        return changes + batch.in_own_rows(found) + self._retire(len(clock) - 1)

    def worst(self, alert: Alert, overall: Counts) -> tuple[Shortfall, ...]:
        """The segments that fell most clearly over an overall alert's span."""
        metric = next(m for m in self.watch.metrics if m.name == alert.metric)
        used = len(self.keys)
        baselines, phases = self.watch.baselines(used), self.watch.phases(used)
        ranked = []
        for segment, slot in self.slots.shown().items():
            sums = self.watch.since(slot, alert.since).ranked().sums[0]
            usual = overall.sums[0] if phases[slot] == GATHERING else baselines.sums[slot]
            if (strength := shortfall(metric, sums, usual)) > 0.75:
                values = float(metric.values(sums)), float(metric.values(usual))
                ranked.append((strength, Shortfall(metric.name, segment, *values)))
        ranked.sort(key=lambda item: -item[0])
        return tuple(item[1] for item in ranked[:WORST_SEGMENTS])

    def newcomers_below(self, report: SeriesReport, overall: Counts) -> list[Shortfall]:
        """A new model version would learn its own bad baseline, so it is held to the overall."""
        is_new = self._newcomer[: len(self.keys)] & (report.phases != FINAL)
        slots = {segment: slot for segment, slot in self.slots.shown().items() if is_new[slot]}
        return shortfalls(self.watch.metrics, report.baselines, slots, overall)

    def snapshot(self) -> SavedSegments:
        newcomer = self._newcomer[: len(self.keys)]
        return SavedSegments(self.snapshot_series(), self.slots.snapshot(), newcomer)

    def restore(self, saved: SavedSegments, change: SettingsChange) -> None:
        self.slots.restore(saved.slots)
        self._newcomer[: len(self.keys)] = saved.newcomer & (not change.baseline)
        self.restore_series(saved.series, change)
        for slot in range(len(self.keys)):
            self._use_given(slot)

    def _open(self, slot: int, is_newcomer: bool) -> None:
        self.watch.clear(slot)
        self.windows.clear(slot)
        self._newcomer[slot] = is_newcomer
        self._use_given(slot)

    def _use_given(self, slot: int) -> None:
        if self.keys[slot] in self._given:
            self.watch.set_baseline(slot, self._given[self.keys[slot]])

    def _retire(self, row: int) -> Changes:
        idle, ended = set(self.slots.retire(self.clock)), []
        for slot, metric in [place for place in self._firing if place[0] in idle]:
            depth = self.watch.depth(slot, metric)
            ended.append((row, self._end((slot, metric), self.clock, "retired", depth)))
            self.watch.restart(slot, [metric])
        return ended
