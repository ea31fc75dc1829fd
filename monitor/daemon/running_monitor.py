"""`RunningMonitor`: one monitor at work in the daemon. It takes tables, and gives a status."""

import dataclasses
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from monitor.alerts.baseline import Baseline
from monitor.core.monitor import Monitor
from monitor.core.settings_change import Meaning, meaning
from monitor.daemon.calls import AddEvents, Call, Skip, Wait
from monitor.daemon.logged_monitor import LoggedMonitor, make_monitor
from monitor.daemon.monitor_log import MonitorLog
from monitor.daemon.problems import Recent, find_problems
from monitor.decode.hints import negative_values, several_negatives
from monitor.decode.selection import Selection, select, wanted
from monitor.decode.table import Key, Table
from monitor.decode.topic import TopicDecoder
from monitor.events import Events, Ints, Snapshot
from monitor.export.status import MonitorStatus
from monitor.files.baselines import load_baseline
from monitor.settings import MonitorSettings
from monitor.state.store import Store

SAMPLE_ROWS = 1000


class RunningMonitor:
    kind = "monitor"  # what its sections in the store start with

    def __init__(self, settings: MonitorSettings, decoder: TopicDecoder) -> None:
        """Raises `InputError` for a bad baseline file."""
        self.settings = settings
        self.topics = list(dict.fromkeys([decoder.topic, *settings.topics[1:]]))  # that it reads
        self._baseline = load_baseline(settings)
        self._decoder = decoder
        self._log = MonitorLog(settings)
        self._sample: Table | None = None
        self._why_rejected: dict[str, str] = {}
        self._negative_values: dict[str, Any] = {}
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
        self._recent = Recent(report)
        self._restored = {(alert.key, alert.fired_at) for alert in report.firing}
        self._restored_silences = {name for name, is_on in report.silences.items() if is_on}
        for alert in report.firing:
            self._log.alert(alert)

    @property
    def meaning(self) -> Meaning:
        return meaning(self.settings, self._baseline)

    def take(self, topic: str, table: Table) -> None:
        if topic == self.topics[0]:
            selection = select(self.settings, table)
            self._log_faults(selection, table, self._decoder, self.settings)
            own = Table({key: table.columns[key] for key in wanted(self.settings)})
            self._sample = own[np.arange(max(0, len(own) - SAMPLE_ROWS), len(own))].detached()
            self._skip(selection.filtered, selection.rejected_counts)
            # A monitor that shares its topic gets few events at a time, and each batch has a cost.
            self._uncounted.append(selection.events)
            if sum(map(len, self._uncounted)) >= self.batch_size // 2:
                self._flush()

    @property
    def batch_size(self) -> int:
        return self._monitor.batch_size

    def count(self, events: Events, filtered: int, rejected: Mapping[str, int]) -> None:
        self._skip(filtered, rejected)
        if len(events):
            self._had_events = True
            self._call(AddEvents.of(events))

    def follow(self, watermarks: Mapping[str, int]) -> None:
        """Called after reading, with the event time before which each topic has nothing unread."""

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        """Called before each status, with how long each topic had nothing left to read."""
        self._flush()
        if not self._had_events and (idle := caught_up_for.get(self.topics[0])):
            self._call(Wait(idle))
        self._had_events = False

    def status(self, in_backlog: bool) -> MonitorStatus:
        """A new alert is withheld `in_backlog`, as the rest of the backlog may resolve it."""
        self._report = report = self._monitor.report()
        new = [a for a in report.firing if (a.key, a.fired_at) not in self._restored]
        if self._is_withholding and in_backlog:
            silences = {n: on and n in self._restored_silences for n, on in report.silences.items()}
            firing = [alert for alert in report.firing if alert not in new]
            report = dataclasses.replace(report, firing=firing, silences=silences)
        elif self._is_withholding:
            self._is_withholding = False
            for alert in new:
                self._log.alert(alert)
        recent, names = self._recent.update(report), self._decoder.field_names
        problems = find_problems(report, recent, self._sample, self._why_rejected, names)
        self._log.review(report, problems)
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

    def _flush(self) -> None:
        if self._uncounted:
            events, self._uncounted = Events.concat(self._uncounted), []
            self.count(events, 0, {})

    def _make_monitor(
        self, settings: MonitorSettings, baseline: Baseline | None, store: Store
    ) -> Monitor:
        return make_monitor(settings, baseline, store)

    def _skip(self, filtered: int, rejected: Mapping[str, int]) -> None:
        if filtered or rejected:
            self._call(Skip(filtered, dict(rejected)))

    def _call(self, call: Call) -> None:
        for _, alert in self.logged.call(call):
            is_new = (alert.key, alert.fired_at) not in self._restored
            self._log.alert(alert, in_backlog=self._is_withholding and is_new)

    def _log_faults(
        self,
        selection: Selection[Any],
        table: Table,
        decoder: TopicDecoder,
        settings: MonitorSettings,
    ) -> None:
        def explain(reason: str, rows: Ints) -> str:
            self._why_rejected[reason] = decoder.explain(reason, settings, table, rows)
            return self._why_rejected[reason]

        for reason, rows in selection.rejected.items():
            self._log.rejected(decoder.topic, reason, len(rows), partial(explain, reason, rows))
        if settings.positive_label is not None and len(self._negative_values) < 2:
            labels = table.columns[Key("label", settings.fields.label)][selection.rows]
            self._negative_values |= negative_values(settings, labels[-SAMPLE_ROWS:])
            if warning := several_negatives(list(self._negative_values.values())):
                self._log.say(logging.WARNING, warning)
