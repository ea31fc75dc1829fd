"""`ReadLoop`: fetch, decode, put in time order, and deliver. All reading of Kafka goes through it.

The daemon delivers its tables to monitors, a worker to its summaries, the exporter to its mergers,
and `check` to a list. After `flush`, all that precedes `positions` has been delivered, and nothing
that follows them. So whoever stores both together counts each record once.
"""

import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from monitor.config.schema import KafkaSettings
from monitor.daemon.feed import Feed
from monitor.decode.table import Table
from monitor.export.status import TopicStatus
from monitor.kafka.reader import Position, TopicReader

Deliver: TypeAlias = Callable[[str, Table], None]  # takes a topic's name and some of its rows


class ReadLoop:
    def __init__(
        self,
        kafka: KafkaSettings,
        feeds: Mapping[str, Feed],
        deliver: Deliver,
        *,
        back: int | None = None,
        quiet: bool = False,
    ) -> None:
        """Reading starts at the positions of `feeds`. `back` and `quiet` are the reader's."""
        self.feeds = feeds
        self._deliver = deliver
        parts = {topic: feed.decoder.parts for topic, feed in feeds.items()}
        self.reader = TopicReader(kafka, parts, self.positions(), back=back, quiet=quiet)
        self.records_read = 0

    @property
    def has_heard_from_kafka(self) -> bool:
        """Until it has, Kafka is known to be neither up nor down."""
        kafka = self.reader.status()
        return kafka.up or kafka.problem is not None

    @property
    def has_read_backlog(self) -> bool:
        return self.reader.started() and not any(feed.stalled for feed in self.feeds.values())

    def read(
        self, timeout: float, batch_size: Callable[[str], int], suspended: Collection[str] = ()
    ) -> bool:
        """Read one round. Returns whether a topic had gathered its batch, which was then released.

        Topics that are `suspended` are not fetched in the next round.
        """
        fetched = self.reader.poll(timeout)
        self.records_read += sum(len(item.records) for item in fetched)
        now = time.time_ns() // 1000
        has_released = False
        for topic, feed in self.feeds.items():
            for table in feed.offer([item for item in fetched if item.topic == topic], now):
                self._deliver(topic, table)
            if feed.fresh_rows >= batch_size(topic):
                self._release(topic)
                has_released = True
            every = range(self.reader.partitions(topic))
            self.reader.hold(topic, set(every) if topic in suspended else feed.paused)
        return has_released

    def flush(self) -> None:
        """Deliver every row that need not wait for another partition."""
        for topic in self.feeds:
            self._release(topic)

    def is_caught_up(self, topic: str) -> bool:
        return self.reader.caught_up(topic) and not self.feeds[topic].stalled

    def watermark(self, topic: str) -> int:
        """The event time before which all rows have been delivered; 0 if that is not known."""
        feed = self.feeds[topic]
        behind = self.reader.behind(topic)
        # A partition that cannot be reached may hold anything.
        is_known = self.reader.caught_up(topic) or (behind and not self.reader.status().problem)
        return feed.watermark(behind) if is_known and not feed.stalled else 0

    def positions(self) -> dict[str, Position]:
        return {topic: at for topic, feed in self.feeds.items() if (at := feed.position())}

    def topics(self) -> dict[str, TopicStatus]:
        kafka = self.reader.status()
        topics = {}
        for topic, feed in self.feeds.items():
            held = feed.held_rows()
            topics[topic] = TopicStatus(
                missing=topic in kafka.missing,
                lag={p: unread + held.get(p, 0) for p, unread in kafka.lag[topic].items()},
                gaps=dict(feed.gaps),
                skipped=dict(feed.skipped),
                stalled=feed.stalled,
            )
        return topics

    def close(self) -> None:
        self.reader.close()

    def _release(self, topic: str) -> None:
        for table in self.feeds[topic].release(self.reader.behind(topic)):
            self._deliver(topic, table)
