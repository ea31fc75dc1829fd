"""`SeriesGroup`: the clock, windows, baselines and alerts of a group of series."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict

from monitor.alerts.alert import Changes
from monitor.alerts.baseline_status import Baselines
from monitor.alerts.group import AlertGroup, SavedAlerts
from monitor.core.settings_change import SettingsChange
from monitor.events import Floats, Ints
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.counts import Batch, Counts
from monitor.stats.metrics import Metric
from monitor.windows.count_window import CountWindows
from monitor.windows.windows import SavedWindows, Windows


@dataclass(frozen=True)
class SeriesReport:
    """Ranked counts, with one series for each slot in use."""

    windows: Mapping[str, Counts]
    reference: Baselines

    @property
    def baselines(self) -> Counts:
        """As far as they are learned."""
        return self.reference.counts

    @property
    def phases(self) -> Ints:
        """0 for a series whose baseline is not armed."""
        return self.reference.is_armed.astype(np.int64)

    def baseline_values(self, metric: Metric) -> Floats:
        """NaN for a series that has no baseline yet."""
        return self.reference.values(metric)


class SavedSeries(SavedAlerts, frozen=True):
    clock: int
    windows: SavedWindows


class SeriesGroup:
    """A group of one series, the whole monitor. `SegmentSeries` has one for each segment."""

    def __init__(
        self,
        settings: MonitorSettings,
        alerts: AlertGroup,
        count_windows: type[CountWindows],
        capacity: int = 1,
    ) -> None:
        self.alerts = alerts
        self.keys: list[Segment] = [()]  # by slot
        self.clock = 0  # the newest event time
        self.windows = Windows(settings, count_windows, capacity)

    def advance(self, batch: Batch) -> Ints:
        """Move the clock, and return what it read at each of these events."""
        clock = batch.newest
        if clock[0] < self.clock:
            clock = np.maximum(clock, self.clock)
        self.clock = int(clock[-1])
        return clock

    def add(self, batch: Batch, clock: Ints, slot: Ints | None = None) -> Changes:
        if slot is None:
            slot = batch.one_group
        self.windows.add(batch, slot, self.clock, len(self.keys))
        return self.alerts.add(batch, slot, clock, self.clock)

    def settle(self, idle: int) -> Changes:
        """Judge the steps that would have closed had another event come after `idle`."""
        return self.alerts.settle(self.clock + idle)

    def report(self, idle: int) -> SeriesReport:
        windows = self.windows.counts(self.clock + idle, len(self.keys))
        return SeriesReport(windows, self.alerts.baselines())

    def snapshot_series(self) -> SavedSeries:
        windows = self.windows.snapshot(len(self.keys))
        return SavedSeries(**asdict(self.alerts.snapshot()), clock=self.clock, windows=windows)

    def restore_series(self, saved: SavedSeries, change: SettingsChange) -> None:
        self.clock = 0 if change.times else saved.clock
        self.alerts.restore(
            saved,
            self.clock,
            new_threshold=change.threshold,
            new_baseline=change.baseline,
            new_segments=change.segments,
        )
        self.windows.restore(
            saved.windows,
            new_times=change.times,
            new_threshold=change.threshold,
            new_challengers=change.challengers,
        )
