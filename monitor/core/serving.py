"""`ServingVersions`: what the predictions alone say about a model's versions.

That is which versions serve now, whether each one's scores have drifted from its own first ones,
and whether a canary is far from the incumbent. A version is gone once the stream has gone on
without it for an hour and for 200 events' worth of time.
"""

import numpy as np
from msgspec.structs import replace

from monitor.alerts.alert import Changes
from monitor.alerts.setup import AlertSetup
from monitor.core.canary import Canaries, SavedCanaries
from monitor.core.event_times import TimedBatch, renumbered
from monitor.core.segment_series import SavedSegments, SegmentSeries
from monitor.core.settings_change import SettingsChange
from monitor.events import DAY, HOUR, SECOND, Coded
from monitor.saved import Saved
from monitor.segments.slots import OTHER, Slots
from monitor.settings import MonitorSettings, Span
from monitor.stats.counts import Counts
from monitor.windows.count_window import RecentEvents
from monitor.windows.windows import Windows

PLACES = 15  # for versions at one time; any further ones count together as __other__
GONE_EVENTS = 200
COMPARE_EVERY = 300 * SECOND
_COMPARED = Span.parse("24h")  # or since the newest version appeared, if that is later


def version_slots() -> Slots:
    return Slots(PLACES, 1, DAY)


class SavedServing(Saved, frozen=True):
    series: SavedSegments
    canaries: SavedCanaries
    last_seen: list[tuple[str, int]]
    compared_at: int
    has_changed: bool


class ServingVersions:
    def __init__(self, settings: MonitorSettings, setup: AlertSetup) -> None:
        slots = version_slots()
        windows = Windows(replace(settings, windows=(_COMPARED,)), RecentEvents, slots.capacity)
        alerts = setup.version_drift(slots.keys)
        self.series = SegmentSeries(slots, windows, alerts, needs_labels=False)
        self.canaries = Canaries(settings.threshold)
        self.has_changed = False  # whether there has been more than one version
        self._last_seen: dict[str, int] = {}  # of those that serve, the oldest version first
        self._compared_at = 0

    @property
    def versions(self) -> list[str]:
        """Those that serve, the oldest first."""
        return list(self._last_seen)

    def add(
        self, timed: TimedBatch, version: Coded, usual_gap: int, baseline: Counts | None
    ) -> Changes:
        """`usual_gap` is the average time between two predictions of any version."""
        changes = Changes()
        starts = self._part_starts(timed, version)
        for start, end in zip(starts, [*starts[1:], len(timed)], strict=True):
            found = self._add_part(timed.between(start, end), version[start:end])
            changes += renumbered(found, slice(start, end))
            now = self.series.clock
            gone_before = now - max(HOUR, GONE_EVENTS * usual_gap)
            self._last_seen = {v: at for v, at in self._last_seen.items() if at >= gone_before}
            if now - self._compared_at >= COMPARE_EVERY:
                self._compared_at = now
                compared = self.canaries.compare(self._predictions(), baseline, now)
                changes += [(end - 1, warning) for warning in compared]
        return changes

    def snapshot(self) -> SavedServing:
        return SavedServing(
            series=self.series.snapshot(),
            canaries=self.canaries.snapshot(),
            last_seen=list(self._last_seen.items()),
            compared_at=self._compared_at,
            has_changed=self.has_changed,
        )

    def restore(self, saved: SavedServing, change: SettingsChange) -> None:
        self.series.restore(saved.series, change)
        self.canaries.restore(saved.canaries)
        if not change.times:
            self._last_seen = dict(saved.last_seen)
            self._compared_at = saved.compared_at
        self.has_changed = saved.has_changed and not change.baseline

    def _part_starts(self, timed: TimedBatch, version: Coded) -> list[int]:
        """Cut where a version appears and at each hour, so that a backlog gives what life would."""
        present = np.flatnonzero(np.bincount(version.codes))
        names = {code: version.values[code][0] for code in present.tolist()}
        if len({*names.values(), *self._last_seen}) < 2:
            return [0]
        new = [code for code, name in names.items() if name not in self._last_seen][:PLACES]
        first_rows = [int(np.argmax(version.codes == code)) for code in new]
        hours = np.flatnonzero(np.diff(timed.reading // HOUR)) + 1
        return sorted({0, *first_rows, *hours.tolist()})

    def _add_part(self, timed: TimedBatch, version: Coded) -> Changes:
        """A version that is new to this part is in its first row."""
        slots = self.series.slots
        (first,) = version.values[version.codes[0]]
        if first not in self._last_seen and len(self._last_seen) < PLACES:
            self.series.windows.move(range(len(slots.keys)), into=-1)
        changes, _ = self.series.take(timed, version, events_before=0)
        last_seen = slots.snapshot().last_seen.tolist()
        for (name,), slot in slots.shown().items():
            if last_seen[slot] >= timed.reading[0]:
                self._last_seen[name] = last_seen[slot]
        self.has_changed |= len(self._last_seen) > 1
        return changes

    def _predictions(self) -> dict[str, Counts]:
        """Of each serving version. They are not counted while there is nothing to compare."""
        series = self.series
        slots = series.slots.shown()
        serving = [name for name in self._last_seen if name != OTHER and (name,) in slots]
        if len(serving) < 2:
            return dict.fromkeys(serving, Counts.empty())
        counts = series.windows.counts(series.clock, len(series.keys))[_COMPARED]
        return {name: counts[slots[name,]] for name in serving}
