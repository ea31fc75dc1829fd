"""`SeriesGroup`: the windows, baselines and alerts of a group of series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import asdict

from monitor.alerts.alert import Changes
from monitor.alerts.baseline_status import Baselines
from monitor.alerts.group import AlertGroup, SavedAlerts
from monitor.core.event_times import TimedBatch, renumbered
from monitor.core.settings_change import SettingsChange
from monitor.events import Floats, Ints
from monitor.segments.slots import Segment
from monitor.stats.counts import Counts
from monitor.stats.metrics import Metric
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

    def baseline_values(self, metric: Metric) -> Floats:
        """NaN for a series that has no baseline yet."""
        return self.reference.values(metric)


class SavedSeries(SavedAlerts, frozen=True):
    clock: int
    windows: SavedWindows


class SeriesGroup:
    """A group of one series, the whole monitor. `SegmentSeries` has one for each segment."""

    def __init__(
        self, windows: Windows, alerts: AlertGroup, keys: Sequence[Segment] = ((),)
    ) -> None:
        self.windows = windows
        self.alerts = alerts
        self.keys = keys  # by slot
        self.clock = 0  # the reading of the monitor's clock that this group has come to

    def add(self, timed: TimedBatch, now: int, slot: Ints | None = None) -> Changes:
        """`now` is the clock's reading after these events, and after any that were left out."""
        if slot is None:
            slot = timed.batch.one_group
        self.clock = now
        self.windows.add(timed.batch, slot, now, len(self.keys))
        rows, batch = timed.for_alerts()
        return renumbered(self.alerts.add(batch, slot[rows], timed.reading[rows], now), rows)

    def forget_alerts(self) -> None:
        """Begin the baselines and the alerts' history again."""
        for slot in range(len(self.keys)):
            self.alerts.open(slot)

    def settle(self, idle: int) -> Changes:
        """Judge the steps that would have closed had another event come after `idle`."""
        return self.alerts.settle(self.clock + idle)

    def report(self, now: int) -> SeriesReport:
        """The time windows end at `now`."""
        windows = self.windows.counts(now, len(self.keys))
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
            new_challengers=change.challengers,
        )
