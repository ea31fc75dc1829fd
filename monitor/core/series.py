"""`SeriesGroup`: the clock, windows, baselines and alerts of a group of series."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from monitor.alerts.alert import Alert, Changes, Ending, fire
from monitor.alerts.arrays import FINAL, GATHERING
from monitor.alerts.baseline_status import Raise, Refusal
from monitor.alerts.detector import Change, Detector, SavedDetector
from monitor.alerts.significance import detectable_drop
from monitor.core.settings_change import SettingsChange
from monitor.events import Events, Floats, Ints
from monitor.saved import Saved
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.counts import Batch, Counts
from monitor.stats.metrics import NEGATIVES, POSITIVES, SCORE_DRIFT, Metric, effective_size
from monitor.stats.sums import COUNT, END, START
from monitor.windows.count_window import CountWindows
from monitor.windows.windows import SavedWindows, Windows

PAST_ALERTS = 100
NO_EVENTS = Events(np.empty(0), np.empty(0, np.int8), np.empty(0, np.int64))


@dataclass(frozen=True)
class SeriesReport:
    """Ranked counts, with one series for each slot in use."""

    windows: Mapping[str, Counts]
    baselines: Counts  # as far as they are learned
    phases: Ints
    given: Mapping[str, float]

    def baseline_values(self, metric: Metric) -> Floats:
        """NaN for a series that has no baseline yet."""
        if not math.isnan(given := self.given.get(metric.name, math.nan)):
            return np.full(len(self.phases), given)
        return np.where(self.phases == GATHERING, np.nan, metric.values(self.baselines.sums))


@dataclass(frozen=True)
class Learning:
    """How far a baseline is."""

    progress: float  # toward being armed, from 0 to 1
    is_final: bool
    events: int
    positives: int
    negatives: int
    detectable: Mapping[str, float]  # by alert metric: the smallest drop that it can show
    refusal: Refusal | None = None  # why the events so far will not do as a baseline
    raised: Raise | None = None  # the last time that the baseline was raised


class SavedSeries(Saved, frozen=True):
    clock: int
    firing: list[Alert]
    past: list[Alert]
    detector: SavedDetector
    windows: SavedWindows


class SeriesGroup:
    """A group of one series, the whole monitor. `SegmentSeries` has one for each segment."""

    def __init__(
        self,
        settings: MonitorSettings,
        watch: Detector,
        count_windows: type[CountWindows],
        capacity: int = 1,
    ) -> None:
        self.watch = watch
        self.keys: list[Segment] = [()]  # by slot
        self.clock = 0  # the newest event time
        self.past: deque[Alert] = deque(maxlen=PAST_ALERTS)
        self._settings = settings
        self._firing: dict[tuple[int, str], Alert] = {}  # by slot and metric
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
        return self._apply(self.watch.add(batch, slot, clock, self.clock, len(self.keys)))

    def settle(self, idle: int) -> Changes:
        """Judge the steps that would have closed had another event come after `idle`."""
        nothing, none = Batch(NO_EVENTS, self._settings.threshold), NO_EVENTS.time
        return self._apply(self.watch.add(nothing, none, none, self.clock + idle, len(self.keys)))

    def firing(self) -> list[Alert]:
        return [
            replace(alert, depth=self.watch.depth(*place)) for place, alert in self._firing.items()
        ]

    def amend(self, alert: Alert) -> None:
        """Replace a firing alert with one that says more."""
        for place, known in self._firing.items():
            if (known.key, known.fired_at) == (alert.key, alert.fired_at):
                self._firing[place] = alert

    def report(self, idle: int) -> SeriesReport:
        used = len(self.keys)
        windows = self.windows.counts(self.clock + idle, used)
        baselines = self.watch.baselines(used)
        return SeriesReport(windows, baselines, self.watch.phases(used), self.watch.given)

    def learning(self) -> Learning:
        phase, plan = self.watch.phases(1)[0], self.watch.plan
        counts = self.watch.gathered(0) if phase == GATHERING else self.watch.baselines(1)
        sums = counts.ranked().sums[0]
        positives, negatives = (
            round(float(effective_size(sums, c))) for c in (POSITIVES, NEGATIVES)
        )
        have = sums[COUNT], sums[END] - sums[START], min(positives, negatives)
        need = plan["arm_events"], plan["arm_duration"], plan["arm_per_class"]
        progress = min([0.99, *(h / n for h, n in zip(have, need, strict=True) if n)])
        learned = [m for m in self.watch.metrics if m.name not in self.watch.given]
        return Learning(
            progress=float(progress) if phase == GATHERING else 1.0,
            is_final=bool(phase == FINAL),
            events=int(sums[COUNT]),
            positives=positives,
            negatives=negatives,
            detectable={m.name: detectable_drop(m, sums) for m in learned if phase != GATHERING},
        )

    def snapshot_series(self) -> SavedSeries:
        return SavedSeries(
            clock=self.clock,
            firing=self.firing(),
            past=list(self.past),
            detector=self.watch.snapshot(len(self.keys)),
            windows=self.windows.snapshot(len(self.keys)),
        )

    def restore_series(self, saved: SavedSeries, change: SettingsChange) -> None:
        self.clock = 0 if change.times else saved.clock
        self.watch.restore(saved.detector)
        if change.threshold:
            self.watch.move_threshold(self._settings.threshold, len(self.keys))
        if change.baseline:
            for slot in range(len(self.keys)):
                self.watch.forget_baseline(slot)
        self.windows.restore(
            saved.windows,
            new_times=change.times,
            new_threshold=change.threshold,
            new_challengers=change.challengers,
        )
        self.past.extend(_carried(saved.past, change))
        for alert in _carried(saved.firing, change):
            place = self.keys.index(alert.segment), alert.metric
            self._firing[place] = alert
            if self.watch.depth(*place) is None:
                self._end(place, self.clock, "reset", alert.depth)

    def _apply(self, changes: list[Change]) -> Changes:
        found = []
        for change in changes:
            place = change.slot, change.metric.name
            if change.firing:
                is_drift = SCORE_DRIFT in self.watch.metrics
                alert = self._firing[place] = fire(change, self.keys[change.slot], is_drift)
            else:
                alert = self._end(place, int(change.sums[END]), "recovered", change.depth)
            found.append((change.row, alert))
        return found

    def _end(self, place: tuple[int, str], time: int, ending: Ending, depth: float | None) -> Alert:
        alert = replace(self._firing.pop(place), resolved_at=time, ending=ending, depth=depth)
        self.past.append(alert)
        return alert


def _carried(alerts: list[Alert], change: SettingsChange) -> list[Alert]:
    """Values of the old `segment_by` fields must not be shown under the new fields' names."""
    return [replace(alert, worst_segments=()) for alert in alerts] if change.segments else alerts
