"""The exporter: the daemon's pipeline, reading workers' summaries in place of events."""

import logging
import time
from collections.abc import Mapping

import numpy as np

from monitor.alerts.baseline import BASELINE_KEYS, Baseline
from monitor.config.schema import Config
from monitor.core.monitor import BATCH, Monitor
from monitor.core.report import Report
from monitor.daemon.checkpoints import ROW_BYTES
from monitor.daemon.monitor_log import Throttle
from monitor.daemon.pipeline import LONGEST_WITHHOLDING, Pipeline
from monitor.daemon.running_monitor import RunningMonitor
from monitor.decode.problems import Problems, clock_ahead
from monitor.decode.records import Records
from monitor.decode.table import RECORD_TIME, Key, Table
from monitor.decode.topic import OFFSET, PARTITION, TopicDecoder
from monitor.events import Snapshot
from monitor.export.status import MonitorStatus
from monitor.saved import from_snapshot, to_snapshot
from monitor.scale.merger import Merger, SavedMerger
from monitor.scale.summarised import SummarisedMonitor
from monitor.scale.summary import Summary, UnreadableSummaryError, applied_by_workers, fingerprint
from monitor.settings import MonitorSettings
from monitor.state.store import Store

log = logging.getLogger("scorewatch")

SILENT_AFTER = 60.0  # seconds without word of a partition; workers send some every few seconds
WARN_EVERY = 60.0  # seconds between lines on one kind of summary that is not counted
_WHY_UNREADABLE = {
    "damaged_summary": "is damaged, or is no summary",
    "summary_version": "is in a format of another version of scorewatch",
}
_MESSAGE = Key("message", "")


class _MessageDecoder(TopicDecoder):
    """Hands records on as they are. They all get the time 0, so none waits for another."""

    def __init__(self, topic: str) -> None:
        super().__init__(topic, [RECORD_TIME], "json", None, None)

    def decode(self, records: Records, now: int) -> Table:
        rows = len(records)
        return Table(
            {
                _MESSAGE: np.fromiter(map(records.values.__getitem__, range(rows)), object),
                RECORD_TIME: np.zeros(rows, np.int64),
                PARTITION: records.partition,
                OFFSET: records.offset,
            }
        )


class RunningFromSummaries(RunningMonitor):
    kind = "exporter"  # the single daemon's counts go with positions in other topics

    def __init__(self, settings: MonitorSettings, decoder: TopicDecoder) -> None:
        super().__init__(settings, decoder)
        self._merger = Merger()
        self._merger_section = f"merger/{settings.name}"
        self._fingerprint = fingerprint(settings)
        # By partition of the monitor's topic.
        self._heard_at: dict[int, float] = {}
        self._skews: dict[int, int] = {}
        self._are_workers_silent = False

    def restore(self, store: Store, topic_was_read: bool) -> None:
        super().restore(store, topic_was_read)
        self._started_at = time.monotonic()
        self._caught_up_since = self._started_at
        daemon_keys = store.keys(f"{RunningMonitor.kind}/{self.settings.name}")
        if section := store.load(self._merger_section):
            saved = from_snapshot(SavedMerger, section)
            self._refuse(self._merger.restore(saved, self._fingerprint, self._started_at))
        elif any(key.startswith(BASELINE_KEYS) for key in daemon_keys):
            self._log.say(
                logging.WARNING,
                "the exporter starts afresh, and leaves the single daemon's state as it is. To "
                "keep its baseline, give baseline.file the output of `scorewatch export-baseline`",
            )

    @property
    def are_workers_behind(self) -> bool:
        return self._merger.is_behind(time.monotonic())

    @property
    def unlogged_rows(self) -> float:
        """Every entry in the log repeats the held summaries, while a snapshot writes each once."""
        return super().unlogged_rows + self._merger.held_bytes / ROW_BYTES

    def receive(self, summary: Summary, message: bytes) -> None:
        if summary.fingerprint != self._fingerprint:
            self._refuse(summary.records)
            return
        self._heard_at |= dict.fromkeys(summary.progress.owned, time.monotonic())
        self._skews |= dict.fromkeys(summary.progress.owned, summary.skew)
        for reason, count in summary.rejected.items():
            self._intake.reject(reason, count, f"{reason}, which the workers' logs explain")
        self._skip(summary.filtered, summary.rejected)
        self._merger.offer(summary, message, time.monotonic())
        if self._merger.fresh_rows >= BATCH:
            self._release()

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        """The stream is not idle while rows are held, or while workers have more to send."""
        self._release()
        if self.topics[0] in caught_up_for:
            self._are_workers_silent = self._is_a_partition_silent()
        else:
            self._caught_up_since = time.monotonic()
        is_waiting = self._merger.held_bytes or self.are_workers_behind
        super().tick({} if is_waiting else caught_up_for)

    def status(self, in_backlog: bool) -> MonitorStatus:
        """The workers' backlog withholds new alerts just as the summary topic's does."""
        if time.monotonic() - self._started_at < LONGEST_WITHHOLDING:
            in_backlog |= self.are_workers_behind or not self._merger.partitions
        return super().status(in_backlog)

    def sections(self, name: str) -> list[str]:
        return [f"{self.kind}/{name}", f"calls/{self.kind}/{name}", f"merger/{name}"]

    def small_sections(self) -> dict[str, Snapshot]:
        return {self._merger_section: to_snapshot(self._merger.snapshot())}

    def _find_problems(self, report: Report) -> Problems:
        topic = self.settings.topic
        silence = (
            f"no worker reports on some or all partitions of topic {topic}: check that workers "
            "run, with this config, and that no other deployment uses kafka.group"
        )
        return super()._find_problems(report) | {
            "clock_ahead": clock_ahead(max(self._skews.values(), default=0), topic),
            "workers_silent": silence if self._are_workers_silent else None,
        }

    def _make_monitor(
        self, settings: MonitorSettings, baseline: Baseline | None, store: Store
    ) -> Monitor:
        return SummarisedMonitor(settings, baseline)

    def _release(self) -> None:
        if rows := self._merger.release(time.time_ns() // 1000, time.monotonic()):
            self._add(rows)

    def _refuse(self, records: int) -> None:
        if records:
            keys = ", ".join(applied_by_workers(self.settings))
            why = f"a worker's config differs from this one in one of: {keys}"
            self._intake.reject("other_settings", records, why)
            self._skip(0, {"other_settings": records})

    def _is_a_partition_silent(self) -> bool:
        """Silence begins to count only once the exporter itself has caught up."""
        since = time.monotonic() - SILENT_AFTER
        if not self._are_workers_silent and self._caught_up_since > since:
            return False
        partitions = range(max(1, self._merger.partitions))
        return any(self._heard_at.get(p, self._started_at) <= since for p in partitions)


class ExporterPipeline(Pipeline):
    def __init__(self, config: Config) -> None:
        self._by_name: dict[str, RunningFromSummaries] = {}
        self._throttle = Throttle()
        super().__init__(config)

    @property
    def has_read_backlog(self) -> bool:
        are_workers_behind = any(monitor.are_workers_behind for monitor in self._by_name.values())
        return super().has_read_backlog and not are_workers_behind

    def _batch_size(self, topic: str) -> int:
        return 1  # records are large here, so let none pile up

    def _deliver(self, topic: str, table: Table) -> None:
        columns = (table.columns[key] for key in (_MESSAGE, PARTITION, OFFSET))
        for message, partition, offset in zip(*columns, strict=True):
            self._pass_on(topic, message, f"topic {topic} partition {partition} offset {offset}")

    def _pass_on(self, topic: str, message: bytes, place: str) -> None:
        try:
            summary = Summary.decode(message)
        except UnreadableSummaryError as error:
            reason = str(error)
            self.loop.feeds[topic].count_gap(reason, 1)
            self._warn(reason, place, _WHY_UNREADABLE[reason])
            return
        if summary.group not in ("", self._kafka.group):  # ours may count the same events
            why = f"is from workers with kafka.group {summary.group[:100]!r}"
            self._warn("other_group", place, why)
        elif summary.monitor not in self._by_name:
            why = f"is for {summary.monitor[:100]!r}, which this config lacks"
            self._warn("unknown_monitor", place, why)
        else:
            self._by_name[summary.monitor].receive(summary, message)

    def _warn(self, reason: str, place: str, why: str) -> None:
        if self._throttle.is_due(reason, WARN_EVERY):
            log.warning("the record at %s %s. It is skipped (%s)", place, why, reason)

    def _make_decoders(self, config: Config) -> dict[str, TopicDecoder]:
        topic = config.kafka.summary_topic
        return {topic: _MessageDecoder(topic)}

    def _make_monitor(self, settings: MonitorSettings) -> RunningMonitor:
        monitor = RunningFromSummaries(settings, self._decoders[self._kafka.summary_topic])
        self._by_name[settings.name] = monitor
        return monitor
