"""`RunningJoin`: a station whose monitor also reads a topic of labels."""

import dataclasses
import logging
import time
from collections.abc import Mapping

import numpy as np

from monitor.core.report import Report
from monitor.daemon.join_calls import AddLabels, Advance, WaitForLabels
from monitor.daemon.running_monitor import RunningMonitor
from monitor.decode.hints import as_labels
from monitor.decode.selection import select_labels
from monitor.decode.table import Table
from monitor.decode.topic import PARTITION, TopicDecoder
from monitor.export.status import MonitorStatus
from monitor.join.monitor import JoinedMonitor, explain_lost
from monitor.settings import MonitorSettings

PROVISIONAL_SHARE = 0.03  # of the time, that rebuilding the provisional figures may take


class RunningJoin(RunningMonitor):
    _monitor: JoinedMonitor

    def __init__(
        self, settings: MonitorSettings, decoder: TopicDecoder, label_decoder: TopicDecoder
    ) -> None:
        super().__init__(settings, decoder)
        self._label_decoder = label_decoder
        self._labels_watermark = 0
        self._provisional_due = 0.0
        self._suspicion: str | None = None  # as last logged

    def take(self, topic: str, table: Table) -> None:
        super().take(topic, table)
        if topic == self._label_decoder.topic:
            selection = select_labels(self.settings, table)
            self._log_faults(selection, table, self._label_decoder, as_labels(self.settings))
            partition = table.columns[PARTITION][selection.rows].astype(np.int64)
            labels = selection.events
            rejected = selection.rejected_counts
            self._call(AddLabels(labels.id, labels.label, labels.time, partition, rejected))

    def follow(self, watermarks: Mapping[str, int]) -> None:
        self._labels_watermark = watermarks[self._label_decoder.topic]
        self._advance()

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        super().tick(caught_up_for)
        self._call(WaitForLabels(caught_up_for.get(self._label_decoder.topic, 0)))
        self._advance()
        if time.monotonic() >= self._provisional_due:
            began = time.thread_time()
            self._monitor.refresh_provisional()
            pause = (time.thread_time() - began) / PROVISIONAL_SHARE
            self._provisional_due = time.monotonic() + pause

    def status(self, in_backlog: bool) -> MonitorStatus:
        status = super().status(in_backlog)
        suspicion = None if in_backlog else self._suspect_producers(status.report)
        if suspicion and suspicion != self._suspicion:
            self._log.say(logging.WARNING, suspicion)
        self._suspicion = suspicion
        problems = {**status.problems, "labels_missing": suspicion}
        return dataclasses.replace(status, problems=problems)

    def _suspect_producers(self, report: Report) -> str | None:
        """A label producer that stops can look just like decay."""
        labels, join = self.settings.labels, report.labels
        assert labels is not None and join is not None
        if stalled := self._monitor.stalled_partitions:
            return (
                f"labels have stopped in partition {', '.join(map(str, stalled))} of topic "
                f"{labels.topic}, though not in the others: check what writes there"
            )
        # Where absent labels are ignored, a producer of either class may be the one that stopped.
        moves = [alert.prevalence for alert in report.firing if alert.prevalence]
        if labels.missing == "negative":
            moves = [(usual, now) for usual, now in moves if now < usual]
        if moves and join.coverage != 1:
            return (
                "an alert fires and the share of positives has moved, as it also would if some "
                "labels were no longer sent. Before blaming the model, check every producer of "
                f"topic {labels.topic}"
            )
        return None

    def _advance(self) -> None:
        now = time.time_ns() // 1000
        self._call(Advance(self._labels_watermark, now))
        for period in self._monitor.take_lost():
            self._log.say(logging.WARNING, explain_lost(period))
