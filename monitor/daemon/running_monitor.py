"""`RunningMonitor`: one monitor at work in the daemon. It takes tables, and gives a status.

While the backlog at the start is read, new alerts are withheld from the status and the log, as the
rest of the backlog may resolve them. Alerts that were restored show at once.
"""

import dataclasses
import logging
from collections.abc import Mapping

from monitor.alerts.alert import Alert
from monitor.alerts.baseline import Baseline
from monitor.core.monitor import Monitor
from monitor.core.report import Report
from monitor.core.settings_change import Meaning, meaning
from monitor.daemon.calls import AddEvents, Call, Skip, Wait
from monitor.daemon.logged_monitor import LoggedMonitor, make_monitor
from monitor.daemon.monitor_log import MonitorLog
from monitor.decode.intake import Intake
from monitor.decode.problems import Problems, RecentCounts, find_problems
from monitor.decode.table import Table
from monitor.decode.topic import TopicDecoder
from monitor.events import Events, Snapshot
from monitor.export.status import MonitorStatus
from monitor.files.baselines import load_baseline
from monitor.settings import MonitorSettings
from monitor.state.store import Store


class RunningMonitor:
    kind = "monitor"  # what its sections in the store start with

    def __init__(self, settings: MonitorSettings, decoder: TopicDecoder) -> None:
        """Raises `InputError` for a bad baseline file."""
        self.settings = settings
        self.topics = list(dict.fromkeys([decoder.topic, *settings.topics[1:]]))  # that it reads
        self._baseline = load_baseline(settings)
        self._intake = Intake(settings, decoder)
        self._label_intake: Intake | None = None
        self._log = MonitorLog(settings)
        self._uncounted: list[Events] = []
        self._had_events = False
        self._is_withholding = True

    def restore(self, store: Store, topic_was_read: bool) -> None:
        self.logged = LoggedMonitor(
            store, self.kind, self.settings, self._baseline, self._make_monitor
        )
        self._monitor = self.logged.monitor  # only for reading: changes go through `_call`
        for note in self.logged.notes:
            self._log.say(logging.WARNING, note)
        if self.logged.is_new and topic_was_read:
            note = f"it is new, so it starts where topic {self.topics[0]} has been read to"
            self._log.say(logging.INFO, note)
        self._report = report = self._monitor.report()
        self._recent = RecentCounts(report)
        self._restored = {(alert.key, alert.fired_at) for alert in report.firing}
        self._restored_silences = {name for name, is_on in report.silences.items() if is_on}
        for alert in report.firing:
            self._log.alert(alert)

    @property
    def meaning(self) -> Meaning:
        return meaning(self.settings, self._baseline)

    @property
    def batch_size(self) -> int:
        return self._monitor.batch_size

    @property
    def unlogged_rows(self) -> float:
        return self.logged.unlogged_rows

    def take(self, topic: str, table: Table) -> None:
        if topic != self.topics[0]:
            return
        selection = self._intake.take_events(table)
        self._skip(selection.filtered, selection.rejected_counts)
        # A monitor that shares its topic gets few events at a time, and each batch has a cost.
        self._uncounted.append(selection.events)
        if sum(map(len, self._uncounted)) >= self.batch_size // 2:
            self._flush()

    def follow(self, watermarks: Mapping[str, int]) -> None:
        """Called after reading, with the event time before which each topic has nothing unread."""

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        """Called before each status, with how long each topic had nothing left to read."""
        self._flush()
        if not self._had_events and (idle := caught_up_for.get(self.topics[0])):
            self._call(Wait(idle))
        self._had_events = False

    def status(self, in_backlog: bool) -> MonitorStatus:
        self._report = report = self._monitor.report()
        if self._is_withholding and in_backlog:
            report = self._without_new_alerts(report)
        elif self._is_withholding:
            self._is_withholding = False
            for alert in filter(self._is_new, report.firing):
                self._log.alert(alert)
        for intake in filter(None, (self._intake, self._label_intake)):
            self._log.intake(intake)
        problems = self._find_problems(report)
        self._log.problems(problems)
        self._log.changes(report)
        self.logged.chart(report)
        return MonitorStatus(report, self.logged.history.timeline(), problems)

    def sections(self, name: str) -> list[str]:
        """The store's sections of a monitor of this kind with that name."""
        return [f"{self.kind}/{name}", f"calls/{self.kind}/{name}", f"join/{name}"]

    def small_sections(self) -> dict[str, Snapshot]:
        """State beside the monitor's, which every checkpoint saves whole."""
        return {}

    def save(self) -> None:
        """Stage a snapshot. Call it right after `status`."""
        self.logged.save(self._report)

    def _find_problems(self, report: Report) -> Problems:
        return find_problems(report, self._recent.update(report), self._intake, self._label_intake)

    def _is_new(self, alert: Alert) -> bool:
        return (alert.key, alert.fired_at) not in self._restored

    def _without_new_alerts(self, report: Report) -> Report:
        firing = [alert for alert in report.firing if not self._is_new(alert)]
        silences = {
            name: is_on and name in self._restored_silences
            for name, is_on in report.silences.items()
        }
        return dataclasses.replace(report, firing=firing, silences=silences)

    def _flush(self) -> None:
        if self._uncounted:
            events = Events.concat(self._uncounted)
            self._uncounted = []
            self._add(events)

    def _add(self, events: Events) -> None:
        if len(events):
            self._had_events = True
            self._call(AddEvents.of(events))

    def _make_monitor(
        self, settings: MonitorSettings, baseline: Baseline | None, store: Store
    ) -> Monitor:
        return make_monitor(settings, baseline, store)

    def _skip(self, filtered: int, rejected: Mapping[str, int]) -> None:
        if filtered or rejected:
            self._call(Skip(filtered, dict(rejected)))

    def _call(self, call: Call) -> None:
        for _, alert in self.logged.call(call):
            self._log.alert(alert, in_backlog=self._is_withholding and self._is_new(alert))
