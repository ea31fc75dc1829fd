"""`RunningJoin`: a running monitor that also reads a topic of labels."""

import logging
import time
from collections.abc import Mapping

import numpy as np

from monitor.core.report import Report
from monitor.daemon.join_calls import AddLabels, Advance, NoteRestart, WaitForLabels
from monitor.daemon.running_monitor import RunningMonitor
from monitor.decode.hints import as_labels
from monitor.decode.intake import Intake
from monitor.decode.problems import Problems
from monitor.decode.table import Table
from monitor.decode.topic import PARTITION, TopicDecoder
from monitor.join.monitor import JoinedMonitor
from monitor.settings import MonitorSettings
from monitor.state.store import Store

PROVISIONAL_SHARE = 0.03  # of the time, that rebuilding the provisional figures may take


class RunningJoin(RunningMonitor):
    _monitor: JoinedMonitor
    _label_intake: Intake

    def __init__(
        self, settings: MonitorSettings, decoder: TopicDecoder, label_decoder: TopicDecoder
    ) -> None:
        super().__init__(settings, decoder)
        self._label_intake = Intake(as_labels(settings), label_decoder)
        self._label_topic = label_decoder.topic
        self._labels_watermark = 0
        self._provisional_due = 0.0
        self._logged_doubts: set[int] = set()  # by their start

    def restore(self, store: Store, topic_was_read: bool) -> None:
        super().restore(store, topic_was_read)
        self._call(NoteRestart())
        assert self._report.labels is not None
        self._logged_doubts = {doubt.start for doubt in self._report.labels.doubts}

    def take(self, topic: str, table: Table) -> None:
        super().take(topic, table)
        if topic == self._label_topic:
            selection = self._label_intake.take_labels(table)
            partition = selection.table.columns[PARTITION][selection.rows].astype(np.int64)
            labels = selection.events
            rejected = selection.rejected_counts
            self._call(AddLabels(labels.id, labels.label, labels.time, partition, rejected))

    def follow(self, watermarks: Mapping[str, int]) -> None:
        self._labels_watermark = watermarks[self._label_topic]
        self._advance()

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        super().tick(caught_up_for)
        self._call(WaitForLabels(caught_up_for.get(self._label_topic, 0)))
        self._advance()
        if time.monotonic() >= self._provisional_due:
            began = time.thread_time()
            self._monitor.refresh_provisional()
            pause = (time.thread_time() - began) / PROVISIONAL_SHARE
            self._provisional_due = time.monotonic() + pause

    def _find_problems(self, report: Report) -> Problems:
        assert report.labels is not None
        doubts = report.labels.doubts
        # The only recent one is logged as a problem. The log must also name any others.
        is_alone = sum(doubt.is_recent for doubt in doubts) == 1
        for doubt in () if is_alone else doubts:
            if doubt.start not in self._logged_doubts:
                self._log.say(logging.WARNING, doubt.explanation)
        self._logged_doubts = {doubt.start for doubt in doubts}
        return super()._find_problems(report) | {
            "labels_missing": None if self._is_withholding else self._suspect_producers(report),
            "labels_in_doubt": doubts[-1].explanation if doubts and doubts[-1].is_recent else None,
        }

    def _suspect_producers(self, report: Report) -> str | None:
        """A label producer that stops can look just like decay."""
        labels = self.settings.labels
        join = report.labels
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
