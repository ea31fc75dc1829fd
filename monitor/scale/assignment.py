"""`Share`: the partitions that a worker has for one generation of its group, read into summaries.

It is thrown away at a rebalance, with all that was not committed. The next owner reads that again.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from monitor.config.schema import Config, KafkaSettings
from monitor.core.monitor import BATCH
from monitor.daemon.feed import Feed
from monitor.daemon.monitor_log import MonitorLog
from monitor.decode.selection import select
from monitor.decode.table import Table
from monitor.decode.topic import TopicDecoder
from monitor.events import SECOND, Events
from monitor.export.status import TopicStatus
from monitor.kafka.options import unused
from monitor.kafka.reader import Position, Reader
from monitor.scale.condense import condense, in_time_order
from monitor.scale.member import UNASSIGNED, Assignment
from monitor.scale.summary import WorkerProgress, Summary, fingerprint
from monitor.settings import MonitorSettings

FULL_ROWS = 200_000  # in one transaction, give or take a round of reading
# A worker that is caught up vouches for this far ahead, and renews that well before it runs out.
CAUGHT_UP_FOR = 15 * SECOND


def _reader(kafka: KafkaSettings, topics: list[str], assignment: Assignment) -> Reader:
    # The other settings are the member's, and the assignment has the offsets for `latest`.
    client = {name: value for name, value in kafka.client.items() if name not in unused(kafka)}
    kafka = replace(kafka, client=client, start="earliest")
    reader = Reader(kafka, dict.fromkeys(topics, False), assignment.positions)
    reader.assign(assignment.partitions)
    return reader


class _Tally:
    """One monitor's counts since the last transaction."""

    def __init__(self, settings: MonitorSettings, journal: MonitorLog) -> None:
        self.settings, self._log = settings, journal
        self.parts: list[Events] = []
        self._fingerprint = fingerprint(settings)
        self._filtered = 0
        self._rejected: Counter[str] = Counter()

    def add(self, table: Table, decoder: TopicDecoder) -> None:
        selection = select(self.settings, table)
        for reason, rows in selection.rejected.items():
            explain = partial(decoder.explain, reason, self.settings, table, rows)
            self._log.rejected(decoder.topic, reason, len(rows), explain)
        self._filtered += selection.filtered
        self._rejected.update(selection.rejected_counts)
        if len(selection.events):
            self.parts.append(condense(selection.events, self.settings))

    def take(self, progress: WorkerProgress, group: str) -> Summary:
        rows = in_time_order(self.parts) if self.parts else None
        if rows and len(self.parts) > 1 and rows.size > 2 * len(rows):  # else it would not shrink
            rows = condense(rows, self.settings)
        counted = self._filtered, self._rejected, rows
        self.parts, self._filtered, self._rejected = [], 0, Counter()
        return Summary(self.settings.name, self._fingerprint, progress, *counted, group)


class Share:
    def __init__(
        self,
        config: Config,
        decoders: Mapping[str, TopicDecoder],
        journals: Mapping[str, MonitorLog],
        assignment: Assignment,
        before: "Share | None" = None,
    ) -> None:
        """Counts of gaps go on from those of the share `before`."""
        self.assignment, self._group = assignment, config.kafka.group
        self._topics = [*decoders, config.kafka.summary_topic]
        self.reader = _reader(config.kafka, self._topics, assignment)
        self._gaps: dict[str, tuple[Counter[str], Counter[str]]] = before._gaps if before else {}
        self._feeds = {t: Feed(decoders[t], {}) for t in assignment.partitions}
        for topic, feed in self._feeds.items():
            feed.gaps, feed.skipped = self._gaps.setdefault(topic, (feed.gaps, feed.skipped))
        for topic in assignment.recreated:
            self._feeds[topic].gaps["recreated"] += len(assignment.partitions[topic])
        self._tallies = [
            _Tally(m, journals[m.name]) for m in config.monitors if m.topic in self._feeds
        ]
        self._goals: dict[str, dict[int, int]] = {topic: {} for topic in self._feeds}
        self._backlogged = set(self._feeds)

    @property
    def is_full(self) -> bool:
        return sum(len(part) for tally in self._tallies for part in tally.parts) >= FULL_ROWS

    @property
    def has_read_backlog(self) -> bool:
        return self.assignment is not UNASSIGNED and not self._backlogged

    def read(self, timeout: float, now: int) -> None:
        fetched = self.reader.poll(timeout)
        for topic, feed in self._feeds.items():
            self._count(feed, feed.offer([item for item in fetched if item.topic == topic], now))
            if feed.fresh_rows >= BATCH:
                self._count(feed, feed.release(self.reader.behind(topic)))
            self.reader.hold(topic, feed.paused)

    def settle(self) -> dict[str, Position]:
        """Count all that can be counted, and return the positions that match the counts."""
        positions, ends = {}, self.reader.status().ends
        for topic, feed in self._feeds.items():
            self._count(feed, feed.release(self.reader.behind(topic)))
            owned, goals = self.assignment.partitions[topic], self._goals[topic]
            position = feed.position() or self.assignment.positions[topic]
            at = {p: offset for p, offset in position.offsets.items() if p in owned}
            positions[topic] = Position(position.topic_id, at, position.epochs)
            for p, end in ends[topic].items():
                goals[p] = min(goals.get(p, end), end)
            if all(p in goals and at.get(p, -1) >= goals[p] for p in owned):
                self._backlogged.discard(topic)
        return positions

    def summaries(self, now: int) -> Iterator[Summary]:
        """Call it right after `settle`. They take the counts with them."""
        ends = self.reader.status().ends
        for tally in self._tallies:
            topic = tally.settings.topic
            feed, owned = self._feeds[topic], self.assignment.partitions[topic]
            unread = owned if feed.stalled else self.reader.behind(topic) | (owned - {*ends[topic]})
            progress = WorkerProgress(
                partitions=max(self.reader.partitions(topic), max(owned) + 1),
                owned=tuple(sorted(owned)),
                watermark=min(feed.watermark(set(unread)), now + CAUGHT_UP_FOR),
                in_backlog=topic in self._backlogged,
            )
            yield tally.take(progress, self._group)

    def topics(self) -> dict[str, TopicStatus]:
        kafka, topics = self.reader.status(), {}
        for topic in self._topics:
            feed = self._feeds.get(topic)
            held, stalled = (feed.held_rows(), feed.stalled) if feed else ({}, None)
            lag = {p: n + held.get(p, 0) for p, n in kafka.lag[topic].items()}
            gaps, skipped = map(Counter, self._gaps.get(topic, ((), ())))
            topics[topic] = TopicStatus(topic in kafka.missing, lag, gaps, skipped, stalled)
        return topics

    def give_up(self) -> None:
        """Go on watching the cluster, with no partitions."""
        self.assignment, self._feeds, self._tallies = UNASSIGNED, {}, []
        self.reader.assign({})

    def _count(self, feed: Feed, tables: list[Table]) -> None:
        for table in tables:
            for tally in self._tallies:
                if tally.settings.topic == feed.decoder.topic:
                    tally.add(table, feed.decoder)
