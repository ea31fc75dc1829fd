"""`RunningMonitor`: one monitor at work in the daemon. It takes tables, and gives a status."""

import dataclasses
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from monitor.alerts.alert import Changes
from monitor.core.history import History
from monitor.core.monitor import Monitor
from monitor.core.report import learned_baseline
from monitor.daemon.monitor_log import MonitorLog
from monitor.daemon.problems import Recent, find_problems
from monitor.decode.hints import negative_values, several_negatives
from monitor.decode.selection import Selection, select, wanted
from monitor.decode.table import Key, Table
from monitor.decode.topic import TopicDecoder
from monitor.events import Events, Ints, nested, part_of
from monitor.export.status import MonitorStatus
from monitor.files.baselines import load_baseline
from monitor.settings import MonitorSettings
from monitor.state.store import Store

SAMPLE_ROWS = 1000


class RunningMonitor:
    def __init__(self, settings: MonitorSettings, decoder: TopicDecoder) -> None:
        """Raises `InputError` for a bad baseline file."""
        self.settings = settings
        self.topics = list(dict.fromkeys([decoder.topic, *settings.topics[1:]]))  # that it reads
        self._baseline = load_baseline(settings)
        self._history = History(settings)
        self._decoder = decoder
        self._log = MonitorLog(settings)
        self._section = f"monitor/{settings.name}"
        self._sample: Table | None = None
        self._why_rejected: dict[str, str] = {}
        self._negative_values: dict[str, Any] = {}
        self._uncounted: list[Events] = []
        self._had_events = False
        self._is_withholding = True

    def restore(self, store: Store, topic_was_read: bool) -> None:
        self._monitor = self._make_monitor(store)
        if saved := store.load(self._section):
            self._history.restore(part_of(saved, "history"))
            for note in self._monitor.restore(saved):
                self._log.say(logging.WARNING, note)
        elif topic_was_read:
            note = f"it is new, so it starts where topic {self.topics[0]} has been read to"
            self._log.say(logging.INFO, note)
        del saved  # the report needs its memory
        self._report = report = self._monitor.report()
        self._recent = Recent(report)
        self._restored = {(alert.key, alert.fired_at) for alert in report.firing}
        self._restored_silences = {name for name, is_on in report.silences.items() if is_on}
        for alert in report.firing:
            self._log.alert(alert)

    def take(self, topic: str, table: Table) -> None:
        if topic == self.topics[0]:
            selection = select(self.settings, table)
            self._log_faults(selection, table, self._decoder, self.settings)
            own = Table({key: table.columns[key] for key in wanted(self.settings)})
            self._sample = own[np.arange(max(0, len(own) - SAMPLE_ROWS), len(own))].detached()
            self._monitor.skip(selection.filtered, selection.rejected_counts)
            # A monitor that shares its topic gets few events at a time, and each batch has a cost.
            self._uncounted.append(selection.events)
            if sum(map(len, self._uncounted)) >= self.batch_size // 2:
                self._flush()

    @property
    def batch_size(self) -> int:
        return self._monitor.batch_size

    def count(self, events: Events, filtered: int, rejected: Mapping[str, int]) -> None:
        self._monitor.skip(filtered, rejected)
        if len(events):
            self._had_events = True
            self._tell(self._monitor.add(events))

    def follow(self, watermarks: Mapping[str, int]) -> None:
        """Called after reading, with the event time before which each topic has nothing unread."""

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        """Called before each status, with how long each topic had nothing left to read."""
        self._flush()
        if not self._had_events and (idle := caught_up_for.get(self.topics[0])):
            self._tell(self._monitor.wait(idle))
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
        self._history.record(report)
        return MonitorStatus(report, self._history.timeline(), problems)

    def save(self, store: Store) -> None:
        """Call it right after `status`."""
        baseline = learned_baseline(self._report)
        saved = self._monitor.snapshot() | (baseline.snapshot() if baseline else {})
        store.save(self._section, saved | nested("history", self._history.snapshot()))

    def _flush(self) -> None:
        if self._uncounted:
            events, self._uncounted = Events.concat(self._uncounted), []
            self.count(events, 0, {})

    def _make_monitor(self, store: Store) -> Monitor:
        store.drop(f"join/{self.settings.name}")  # in case it had a label join before
        return Monitor(self.settings, self._baseline)

    def _tell(self, changes: Changes) -> None:
        for _, alert in changes:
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
