"""`Versions`: what a monitor with `fields.version` has in place of its overall alerts.

Each version's quality is held to the monitor's one baseline, and each version's scores to its own
first ones. A version is judged when its labels come, which may be long after it last served. An
alert on a version that is gone is therefore only a warning.
"""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from monitor.alerts.alert import Alert, Changes
from monitor.alerts.group import AlertGroup
from monitor.alerts.setup import AlertSetup
from monitor.core.event_times import TimedBatch
from monitor.core.segment_series import SavedSegments, SegmentSeries
from monitor.core.series import SeriesReport
from monitor.core.serving import SavedServing, ServingVersions, version_slots
from monitor.core.settings_change import SettingsChange
from monitor.events import Coded, Events
from monitor.saved import Saved
from monitor.settings import MonitorSettings
from monitor.windows.count_window import CountWindows
from monitor.windows.windows import Windows

REMEMBERED_ALERTS = 300  # that never paged; more than the groups keep of their past alerts

Firing = tuple[
    str, tuple[str, ...], str | None, int
]  # an alert's metric, segment, version and time


@dataclass(frozen=True)
class VersionsReport:
    serving: Sequence[str]  # the oldest first
    judged: Mapping[str, int]  # the versions that labels came for lately, and their series
    quality: SeriesReport


class SavedVersions(Saved, frozen=True):
    serving: SavedServing
    quality: SavedSegments
    never_paged: list[Firing]


def split_version(events: Events) -> tuple[Events, Coded]:
    """The version comes as the last item of each event's segment. This takes it out."""
    assert events.segment is not None
    codes = events.segment.codes
    values = events.segment.values
    segment = Coded(codes, [key[:-1] for key in values]) if len(values[0]) > 1 else None
    return dataclasses.replace(events, segment=segment), Coded(codes, [key[-1:] for key in values])


class Versions:
    def __init__(
        self,
        settings: MonitorSettings,
        setup: AlertSetup,
        overall: AlertGroup,
        count_windows: type[CountWindows],
    ) -> None:
        slots = version_slots()
        windows = Windows(settings, count_windows, slots.capacity)
        self.quality = SegmentSeries(slots, windows, setup.version_quality(slots.keys, overall))
        self.serving = ServingVersions(settings, setup)
        self._never_paged: deque[Firing] = deque(maxlen=REMEMBERED_ALERTS)

    def add_judged(self, timed: TimedBatch, version: Coded) -> Changes:
        return self.quality.take(timed, version, events_before=0)[0]

    def announced(self, alert: Alert) -> Alert:
        """An alert of a version or a segment that has just fired or ended, as it is shown."""
        if alert.ending is None and alert.pages and self._is_of_gone_version(alert):
            self._never_paged.append(_firing(alert))
        return self.shown(alert)

    def shown(self, alert: Alert) -> Alert:
        is_gone = alert.ending is None and self._is_of_gone_version(alert)
        if alert.pages and (is_gone or (alert.ending and _firing(alert) in self._never_paged)):
            return replace(alert, cause="retired_version")
        return alert

    def report(self, now: int) -> VersionsReport:
        judged = {name: slot for (name,), slot in self.quality.slots.shown().items()}
        return VersionsReport(self.serving.versions, judged, self.quality.report(now))

    def snapshot(self) -> SavedVersions:
        never_paged = list(self._never_paged)
        return SavedVersions(self.serving.snapshot(), self.quality.snapshot(), never_paged)

    def restore(self, saved: SavedVersions, change: SettingsChange) -> None:
        self.serving.restore(saved.serving, change)
        if not change.labels:
            self.quality.restore(saved.quality, change)
            self._never_paged.extend(saved.never_paged)

    def _is_of_gone_version(self, alert: Alert) -> bool:
        """A segment holds all versions. It is put down to those that have alerts, if any has."""
        if alert.version is not None:
            blamed = {alert.version}
        else:
            blamed = {own.version for own in self.quality.alerts.firing() if own.version}
            blamed = blamed or {name for (name,) in self.quality.slots.shown()}
        return blamed.isdisjoint(self.serving.versions)


def _firing(alert: Alert) -> Firing:
    return alert.metric, alert.segment, alert.version, alert.fired_at
