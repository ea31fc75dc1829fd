"""`Pipeline`: everything that one config describes, from Kafka to the monitors."""

import logging
import time
from contextlib import ExitStack

from monitor.config.schema import Config
from monitor.daemon.feed import Feed, saved_position
from monitor.daemon.roster import take_roster
from monitor.daemon.running_monitor import RunningMonitor
from monitor.daemon.set_aside import discard_expired
from monitor.decode.table import Table
from monitor.decode.topic import TopicDecoder, topic_decoders
from monitor.events import SECOND, Snapshot
from monitor.export.status import MonitorStatus, TopicStatus
from monitor.kafka.reader import Position, Reader
from monitor.settings import MonitorSettings
from monitor.state.store import Store

log = logging.getLogger("scorewatch")

LONGEST_WITHHOLDING = 600.0  # seconds
MAX_UNWRITTEN_BYTES = 256 << 20


class Pipeline:
    def __init__(self, config: Config) -> None:
        """Does all that can raise `InputError`, and touches neither state nor network."""
        self.config = config
        self._decoders = self._make_decoders()
        self._stations = [self._make_station(settings) for settings in config.monitors]
        self._joined_topics = {t for m in config.monitors if m.labels for t in m.topics}
        self._opened = ExitStack()
        self.records_read = 0

    def start(self, store: Store, withhold_alerts: bool) -> None:
        self._store = store
        saved = {topic: store.load(f"topic/{topic}") for topic in self._decoders}
        positions = {t: at for t in saved if (at := saved_position(saved[t]))}
        self._feeds = {topic: Feed(self._decoders[topic], saved[topic]) for topic in saved}
        take_roster(store, self._stations)
        for station in self._stations:
            station.restore(store, station.topics[0] in positions)
        self.reader = Reader(
            self.config.kafka, {t: d.needs_keys for t, d in self._decoders.items()}, positions
        )
        self._opened.callback(self.reader.close)
        self._ticked = time.monotonic()
        self._withhold_until = self._ticked + LONGEST_WITHHOLDING * withhold_alerts
        self._backlogged = set(self._feeds)

    @property
    def has_read_backlog(self) -> bool:
        return self.reader.started() and not any(feed.stalled for feed in self._feeds.values())

    @property
    def has_asked_kafka(self) -> bool:
        kafka = self.reader.status()
        return kafka.up or kafka.problem is not None

    def read(self, timeout: float) -> None:
        fetched, now = self.reader.poll(timeout), time.time_ns() // 1000
        # What the label join cannot write stays in memory, which must not grow without end.
        is_choked = self._store.unwritten_bytes() > MAX_UNWRITTEN_BYTES
        for topic, feed in self._feeds.items():
            own = [item for item in fetched if item.topic == topic]
            self.records_read += sum(len(item.records) for item in own)
            self._deliver(topic, feed.offer(own, now))
            if feed.fresh_rows >= max(s.batch_size for s in self._stations if topic in s.topics):
                self._deliver(topic, feed.release(self.reader.behind(topic)))
                self._follow()
            is_held = is_choked and topic in self._joined_topics
            self.reader.hold(
                topic, set(self.reader.status().ends[topic]) if is_held else feed.paused
            )

    def tick(self) -> list[MonitorStatus]:
        """Count all that can be counted, let idle time pass, and report."""
        now = time.monotonic()
        elapsed, self._ticked = round((now - self._ticked) * SECOND), now
        caught_up = set()
        for topic, feed in self._feeds.items():
            self._deliver(topic, feed.release(self.reader.behind(topic)))
            if self.reader.caught_up(topic) and not feed.stalled:
                caught_up.add(topic)
        self._follow()
        self._backlogged -= caught_up
        if now >= self._withhold_until or self.has_read_backlog:
            self._backlogged.clear()
        for station in self._stations:
            station.tick(dict.fromkeys(caught_up, elapsed))
        return [s.status(not self._backlogged.isdisjoint(s.topics)) for s in self._stations]

    def topics(self) -> dict[str, TopicStatus]:
        kafka, topics = self.reader.status(), {}
        for topic, feed in self._feeds.items():
            held = feed.held_rows()
            lag = {p: unread + held.get(p, 0) for p, unread in kafka.lag.get(topic, {}).items()}
            gaps, skipped = dict(feed.gaps), dict(feed.skipped)
            topics[topic] = TopicStatus(topic in kafka.missing, lag, gaps, skipped, feed.stalled)
        return topics

    def positions(self) -> dict[str, Position]:
        return {topic: at for topic, feed in self._feeds.items() if (at := feed.position())}

    @property
    def replay_seconds(self) -> float:
        return sum(station.logged.replay_seconds for station in self._stations)

    @property
    def unlogged_rows(self) -> float:
        return sum(station.logged.unlogged_rows for station in self._stations)

    def log(self, store: Store) -> None:
        """Log calls and positions that match. Call it right after `tick`."""
        calls: dict[str, Snapshot] = {}
        for station in self._stations:
            calls |= station.logged.log()
        store.append(self._small_sections(), calls)

    def save(self, store: Store) -> None:
        """Stage counts and positions that match. Call it right after `tick`."""
        for section, snapshot in self._small_sections().items():
            store.save(section, snapshot)
        for station in self._stations:
            station.save()
        discard_expired(store, time.time())

    def close(self) -> None:
        self._opened.close()

    def _small_sections(self) -> dict[str, Snapshot]:
        sections = {f"topic/{topic}": feed.snapshot() for topic, feed in self._feeds.items()}
        for station in self._stations:
            sections |= station.small_sections()
        return sections

    def _deliver(self, topic: str, tables: list[Table]) -> None:
        for table in tables:
            for station in self._stations:
                station.take(topic, table)

    def _follow(self) -> None:
        if not self._joined_topics:
            return
        has_trouble, watermarks = self.reader.status().problem is not None, {}
        for topic in self._joined_topics:
            feed, behind = self._feeds[topic], self.reader.behind(topic)
            # A partition that cannot be reached may hold anything.
            is_known = self.reader.caught_up(topic) or (behind and not has_trouble)
            watermarks[topic] = feed.watermark(behind) if is_known and not feed.stalled else 0
        for station in self._stations:
            station.follow(watermarks)

    def _make_decoders(self) -> dict[str, TopicDecoder]:
        return topic_decoders(self.config)

    def _make_station(self, settings: MonitorSettings) -> RunningMonitor:
        decoder = self._decoders[settings.topic]
        if settings.labels is None:
            return RunningMonitor(settings, decoder)
        from monitor.daemon.running_join import RunningJoin  # its kernels take time to load

        return RunningJoin(settings, decoder, self._decoders[settings.labels.topic])
