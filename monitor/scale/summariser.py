"""`Summariser`: a worker's counterpart of the pipeline. It reads its partitions into summaries.

With each new assignment, all that was not committed is thrown away. The partitions' next owner,
which may be this worker, reads that again from the group's offsets.
"""

from collections import Counter

from msgspec.structs import replace

from monitor.config.schema import Config
from monitor.core.monitor import BATCH
from monitor.daemon.feed import Feed
from monitor.daemon.monitor_log import MonitorLog
from monitor.daemon.read_loop import ReadLoop
from monitor.decode.intake import Intake
from monitor.decode.problems import clock_ahead, partly_read
from monitor.decode.table import RECORD_TIME, Table
from monitor.decode.topic import TopicDecoder, topic_decoders
from monitor.events import SECOND, Events
from monitor.kafka.options import unused
from monitor.kafka.reader import Position
from monitor.scale.condense import condense, in_time_order
from monitor.scale.member import UNASSIGNED, Assignment
from monitor.scale.summary import Summary, WorkerProgress, fingerprint
from monitor.settings import MonitorSettings

FULL_ROWS = 200_000  # in one transaction, give or take a round of reading
# A worker that is caught up reports a watermark this far ahead, and renews it well before then.
CAUGHT_UP_FOR = 15 * SECOND


class PendingSummary:
    """One monitor's counts since the last transaction."""

    def __init__(self, settings: MonitorSettings, decoder: TopicDecoder) -> None:
        self.settings = settings
        self._fingerprint = fingerprint(settings)
        self._intake = Intake(settings, decoder)
        self._log = MonitorLog(settings)
        self.clear()

    @property
    def rows(self) -> int:
        return sum(map(len, self._parts))

    def clear(self) -> None:
        self._parts: list[Events] = []
        self._filtered = 0
        self._rejected: Counter[str] = Counter()

    def add(self, table: Table) -> None:
        selection = self._intake.take_events(table)
        self._filtered += selection.filtered
        self._rejected.update(selection.rejected_counts)
        if len(selection.events):
            self._parts.append(condense(selection.events, self.settings))

    def take(self, progress: WorkerProgress, group: str) -> Summary:
        self._log.intake(self._intake)
        self._log.problems({"clock_ahead": clock_ahead(self._intake.skew, self.settings.topic)})
        self._log.problems({"partly_read": partly_read(self._intake)})
        rows = in_time_order(self._parts) if self._parts else None
        if rows and len(self._parts) > 1 and rows.size > 2 * len(rows):  # else it would not shrink
            rows = condense(rows, self.settings)
        summary = Summary(
            monitor=self.settings.name,
            fingerprint=self._fingerprint,
            progress=progress,
            filtered=self._filtered,
            rejected=self._rejected,
            rows=rows,
            group=group,
            skew=self._intake.skew,
        )
        self.clear()
        return summary


class Summariser:
    def __init__(self, config: Config) -> None:
        """Does all that can raise `InputError`, and touches no network."""
        self.kafka = kafka = config.kafka
        decoders = topic_decoders(config)
        self.topics = list(decoders)
        self._pending = [PendingSummary(m, decoders[m.topic]) for m in config.monitors]
        # The summary topic is never read here, but the reader says whether it is there.
        watched = TopicDecoder(kafka.summary_topic, [RECORD_TIME], "json", None, None)
        self._feeds = {decoder.topic: Feed(decoder) for decoder in (*decoders.values(), watched)}
        # The other settings are the member's, and an assignment has the offsets for `latest`.
        client = {name: value for name, value in kafka.client.items() if name not in unused(kafka)}
        self._reader_settings = replace(kafka, client=client, start="earliest")
        self.assignment = UNASSIGNED

    @property
    def is_full(self) -> bool:
        return sum(pending.rows for pending in self._pending) >= FULL_ROWS

    @property
    def has_read_backlog(self) -> bool:
        return self.assignment is not UNASSIGNED and not self._in_backlog

    def start(self, assignment: Assignment) -> None:
        """Read these partitions with a new loop. Close the old one first."""
        self._feeds = {
            topic: feed.successor(assignment.positions.get(topic))
            for topic, feed in self._feeds.items()
        }
        for topic in assignment.recreated:
            for _ in assignment.partitions[topic]:
                self._feeds[topic].count_gap("recreated", 0)
        self.loop = ReadLoop(self._reader_settings, self._feeds, self._deliver)
        self._assign(assignment)

    def give_up(self) -> None:
        """Go on watching the cluster, with no partitions."""
        self._assign(UNASSIGNED)

    def read(self, timeout: float) -> None:
        self.loop.read(timeout, lambda topic: BATCH)

    def flush(self) -> dict[str, Position]:
        """Count all that can be counted, and return the positions that match the counts."""
        self.loop.flush()
        ends = self.loop.reader.status().ends
        positions = {}
        for topic, owned in self.assignment.partitions.items():
            position = self._feeds[topic].position() or self.assignment.positions[topic]
            offsets = {p: offset for p, offset in position.offsets.items() if p in owned}
            positions[topic] = Position(position.topic_id, offsets, position.epochs)
            backlog_ends = self._backlog_ends[topic]
            for partition, end in ends[topic].items():  # an end falls if its log is cut short
                backlog_ends[partition] = min(backlog_ends.get(partition, end), end)
            if all(p in backlog_ends and offsets.get(p, -1) >= backlog_ends[p] for p in owned):
                self._in_backlog.discard(topic)
        return positions

    def take_summaries(self, now: int) -> list[Summary]:
        """Call it right after `flush`."""
        progress = {topic: self._progress(topic, now) for topic in self.assignment.partitions}
        return [
            pending.take(progress[pending.settings.topic], self.kafka.group)
            for pending in self._pending
            if pending.settings.topic in progress
        ]

    def _assign(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.loop.reader.assign(assignment.partitions)
        self._in_backlog = set(assignment.partitions)
        self._backlog_ends: dict[str, dict[int, int]] = {topic: {} for topic in self._in_backlog}
        for pending in self._pending:
            pending.clear()

    def _deliver(self, topic: str, table: Table) -> None:
        for pending in self._pending:
            if pending.settings.topic == topic and topic in self.assignment.partitions:
                pending.add(table)

    def _progress(self, topic: str, now: int) -> WorkerProgress:
        reader = self.loop.reader
        feed = self._feeds[topic]
        owned = self.assignment.partitions[topic]
        unknown = owned.difference(reader.status().ends[topic])
        unread = owned if feed.stalled else unknown | reader.behind(topic)
        return WorkerProgress(
            partitions=max(reader.partitions(topic), max(owned) + 1),
            owned=tuple(sorted(owned)),
            watermark=min(feed.watermark(unread), now + CAUGHT_UP_FOR),
            in_backlog=topic in self._in_backlog,
        )
