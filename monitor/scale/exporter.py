"""The exporter: the daemon's pipeline, reading workers' summaries in place of events."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from monitor.alerts.baseline import BASELINE_KEYS, Baseline
from monitor.config.schema import Config
from monitor.core.monitor import BATCH, Monitor
from monitor.daemon.pipeline import LONGEST_WITHHOLDING, Pipeline
from monitor.daemon.running_monitor import RunningMonitor
from monitor.decode.records import Records
from monitor.decode.table import RECORD_TIME, Key, Table
from monitor.decode.topic import OFFSET, PARTITION, TopicDecoder
from monitor.events import Snapshot
from monitor.export.status import MonitorStatus
from monitor.scale.merger import Merger
from monitor.scale.summarised import SummarisedMonitor
from monitor.scale.summary import Summary, UnreadableSummaryError, applied_by_workers, fingerprint
from monitor.settings import MonitorSettings
from monitor.state.store import Store

log = logging.getLogger("scorewatch")

SILENT_AFTER = 60.0  # seconds without word of a partition; workers send some every few seconds
WARN_EVERY = 60.0  # seconds between lines on one kind of summary that is not counted
OTHER_SETTINGS = "other_settings"
_UNREADABLE = {
    "damaged_summary": "is damaged, or is no summary",
    "summary_version": "is in a format of another version of scorewatch",
}
_MESSAGE = Key("message", "")


class _Messages(TopicDecoder):
    """Hands records on as they are, in the order of their partition."""

    def __init__(self, topic: str) -> None:
        self.topic, self.time_keys, self.needs_keys = topic, [RECORD_TIME], False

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

    def field_names(self) -> list[str]:
        return []


class RunningFromSummaries(RunningMonitor):
    kind = "exporter"  # the single daemon's counts go with positions in other topics

    def __init__(self, settings: MonitorSettings, decoder: TopicDecoder) -> None:
        super().__init__(settings, decoder)
        self.merger = Merger()
        self._single_section = f"{RunningMonitor.kind}/{settings.name}"
        self._merger_section = f"merger/{settings.name}"
        self._fingerprint = fingerprint(settings)
        self._heard: dict[int, float] = {}  # by partition
        self._silence: str | None = None

    def restore(self, store: Store, topic_was_read: bool) -> None:
        super().restore(store, topic_was_read)
        self._began = self._listening_since = time.monotonic()
        saved: Snapshot = store.load(self._merger_section)
        if saved and (dropped := self.merger.restore(saved, self._fingerprint)):
            self._refuse(dropped)
        if not saved and any(k.startswith(BASELINE_KEYS) for k in store.keys(self._single_section)):
            self._log.say(
                logging.WARNING,
                "the exporter starts afresh, and leaves the single daemon's state as it is. To "
                "keep its baseline, give baseline.file the output of `scorewatch export-baseline`",
            )

    def receive(self, summary: Summary, message: bytes) -> None:
        if summary.fingerprint != self._fingerprint:
            self._refuse(summary.records)
            return
        self._heard |= dict.fromkeys(summary.progress.owned, time.monotonic())
        for reason in summary.rejected:
            self._why_rejected[reason] = f"{reason}, which the workers' logs explain"
        self._skip(summary.filtered, summary.rejected)
        self.merger.offer(summary, message)
        if self.merger.fresh_rows >= BATCH:
            self._release()

    def tick(self, caught_up_for: Mapping[str, int]) -> None:
        self._release()
        if self.topics[0] not in caught_up_for:
            self._listening_since = time.monotonic()
        elif (silence := self._find_silence()) != self._silence:
            self._silence = silence
            level = logging.WARNING if silence else logging.INFO
            self._log.say(level, silence or "workers report on every partition again")
        is_waiting = self.merger.is_holding or (self.merger.is_behind and not self._silence)
        super().tick({} if is_waiting else caught_up_for)

    def status(self, in_backlog: bool) -> MonitorStatus:
        """The workers' backlog withholds new alerts just as the summary topic's does."""
        if time.monotonic() - self._began < LONGEST_WITHHOLDING:
            in_backlog |= self.merger.is_behind or not self.merger.partitions
        status = super().status(in_backlog)
        return replace(status, problems={**status.problems, "workers_silent": self._silence})

    def sections(self, name: str) -> list[str]:
        return [f"{self.kind}/{name}", f"calls/{self.kind}/{name}", f"merger/{name}"]

    def small_sections(self) -> dict[str, Snapshot]:
        return {self._merger_section: self.merger.snapshot()}

    def _make_monitor(
        self, settings: MonitorSettings, baseline: Baseline | None, store: Store
    ) -> Monitor:
        return SummarisedMonitor(settings, baseline)

    def _release(self) -> None:
        if rows := self.merger.release(time.time_ns() // 1000, time.monotonic()):
            self.count(rows, 0, {})

    def _refuse(self, records: int) -> None:
        if records:
            keys = ", ".join(applied_by_workers(self.settings))
            why = f"a worker's config differs from this one in one of: {keys}"
            self._why_rejected[OTHER_SETTINGS] = why
            self._log.rejected(self.topics[0], OTHER_SETTINGS, records, lambda: why)
            self._skip(0, {OTHER_SETTINGS: records})

    def _find_silence(self) -> str | None:
        since = time.monotonic() - SILENT_AFTER
        if not self._silence and self._listening_since > since:
            return None
        partitions = range(max(1, self.merger.partitions))
        if all(self._heard.get(p, self._began) > since for p in partitions):
            return None
        return (
            f"no worker reports on some or all partitions of topic {self.settings.topic}: check "
            "that workers run, with this config, and that no other deployment uses kafka.group"
        )


class ExporterPipeline(Pipeline):
    def __init__(self, config: Config) -> None:
        self._by_name: dict[str, RunningFromSummaries] = {}
        self._warned: dict[str, float] = {}
        super().__init__(config)

    @property
    def has_read_backlog(self) -> bool:
        is_behind = any(station.merger.is_behind for station in self._by_name.values())
        return super().has_read_backlog and not is_behind

    def read(self, timeout: float) -> None:
        super().read(timeout)
        for topic, feed in self._feeds.items():  # records are large here, so let none pile up
            self._deliver(topic, feed.release(set()))

    def _deliver(self, topic: str, tables: list[Table]) -> None:
        for table in tables:
            columns = (table.columns[key] for key in (_MESSAGE, PARTITION, OFFSET))
            for message, partition, offset in zip(*columns, strict=True):
                if fault := self._pass_on(topic, message):
                    self._warn(*fault, f"topic {topic} partition {partition} offset {offset}")

    def _pass_on(self, topic: str, message: bytes) -> tuple[str, str] | None:
        """Returns the reason, and words for it, if the message is not counted."""
        try:
            summary = Summary.decode(message)
        except UnreadableSummaryError as error:
            feed, reason = self._feeds[topic], str(error)
            feed.gaps[reason] += 1
            feed.skipped[reason] += 1
            return reason, _UNREADABLE[reason]
        if summary.group not in ("", self.config.kafka.group):  # the same events may be in ours
            return "other_group", f"is from workers with kafka.group {summary.group[:100]!r}"
        if summary.monitor not in self._by_name:
            return "unknown_monitor", f"is for {summary.monitor[:100]!r}, which this config lacks"
        self._by_name[summary.monitor].receive(summary, message)
        return None

    def _warn(self, reason: str, words: str, place: str) -> None:
        if (now := time.monotonic()) >= self._warned.get(reason, 0):
            self._warned[reason] = now + WARN_EVERY
            log.warning("the record at %s %s. It is skipped (%s)", place, words, reason)

    def _make_decoders(self) -> dict[str, TopicDecoder]:
        topic = self.config.kafka.summary_topic
        return {topic: _Messages(topic)}

    def _make_station(self, settings: MonitorSettings) -> RunningMonitor:
        decoder = self._decoders[self.config.kafka.summary_topic]
        station = self._by_name[settings.name] = RunningFromSummaries(settings, decoder)
        return station
