"""`Pipeline`: everything that one config describes, from Kafka to the monitors."""

import time
from contextlib import ExitStack

from monitor.config.schema import Config
from monitor.daemon.feed import Feed, SavedFeed
from monitor.daemon.read_loop import ReadLoop
from monitor.daemon.roster import take_roster
from monitor.daemon.running_monitor import RunningMonitor
from monitor.daemon.set_aside import discard_expired
from monitor.decode.table import Table
from monitor.decode.topic import TopicDecoder, topic_decoders
from monitor.events import SECOND, Snapshot
from monitor.export.status import MonitorStatus
from monitor.saved import from_snapshot, to_snapshot
from monitor.settings import MonitorSettings
from monitor.state.store import Store

LONGEST_WITHHOLDING = 600.0  # seconds for which a backlog may keep new alerts from showing
MAX_UNWRITTEN_BYTES = 256 << 20


class Pipeline:
    def __init__(self, config: Config) -> None:
        """Does all that can raise `InputError`, and touches neither state nor network."""
        self._kafka = config.kafka
        self._decoders = self._make_decoders(config)
        self._monitors = [self._make_monitor(settings) for settings in config.monitors]
        self._joined_topics = {t for m in config.monitors if m.labels for t in m.topics}
        self._opened = ExitStack()
        self._records_at_tick = 0

    def start(self, store: Store, withhold_alerts: bool) -> None:
        self._store = store
        feeds = {topic: self._restore_feed(topic) for topic in self._decoders}
        take_roster(store, self._monitors)
        for monitor in self._monitors:
            monitor.restore(store, topic_was_read=feeds[monitor.topics[0]].position() is not None)
        self.loop = ReadLoop(self._kafka, feeds, self._deliver)
        self._opened.callback(self.loop.close)
        self._ticked_at = time.monotonic()
        self._withhold_until = self._ticked_at + (LONGEST_WITHHOLDING if withhold_alerts else 0)
        self._in_backlog = set(feeds)  # topics that have not yet been read to their end

    @property
    def has_read_backlog(self) -> bool:
        return self.loop.has_read_backlog

    @property
    def has_new_records(self) -> bool:
        """Since the last tick."""
        return self.loop.records_read > self._records_at_tick

    def read(self, timeout: float) -> None:
        # What the label join cannot write stays in memory, which must not grow without end.
        is_store_full = self._store.unwritten_bytes() > MAX_UNWRITTEN_BYTES
        if self.loop.read(timeout, self._batch_size, self._joined_topics if is_store_full else ()):
            self._pass_on_watermarks()

    def tick(self) -> list[MonitorStatus]:
        """Count all that can be counted, let idle time pass, and report."""
        now = time.monotonic()
        elapsed = round((now - self._ticked_at) * SECOND)
        self._ticked_at = now
        self._records_at_tick = self.loop.records_read
        self.loop.flush()
        self._pass_on_watermarks()
        caught_up = set(filter(self.loop.is_caught_up, self._decoders))
        self._in_backlog -= caught_up
        if now >= self._withhold_until or self.has_read_backlog:
            self._in_backlog.clear()
        for monitor in self._monitors:
            monitor.tick(dict.fromkeys(caught_up, elapsed))
        return [m.status(not self._in_backlog.isdisjoint(m.topics)) for m in self._monitors]

    @property
    def replay_seconds(self) -> float:
        return sum(monitor.logged.replay_seconds for monitor in self._monitors)

    @property
    def unlogged_rows(self) -> float:
        return sum(monitor.unlogged_rows for monitor in self._monitors)

    def log(self, store: Store) -> None:
        """Log calls and positions that match. Call it right after `tick`."""
        calls: dict[str, Snapshot] = {}
        for monitor in self._monitors:
            calls |= monitor.logged.log()
        store.append(self._small_sections(), calls)

    def save(self, store: Store) -> None:
        """Stage counts and positions that match. Call it right after `tick`."""
        for section, snapshot in self._small_sections().items():
            store.save(section, snapshot)
        for monitor in self._monitors:
            monitor.save()
        discard_expired(store, time.time())

    def close(self) -> None:
        self._opened.close()

    def _restore_feed(self, topic: str) -> Feed:
        decoder = self._decoders[topic]
        saved = self._store.load(f"topic/{topic}")
        return Feed.restored(decoder, from_snapshot(SavedFeed, saved)) if saved else Feed(decoder)

    def _small_sections(self) -> dict[str, Snapshot]:
        feeds = self.loop.feeds
        sections = {f"topic/{topic}": to_snapshot(feeds[topic].snapshot()) for topic in feeds}
        for monitor in self._monitors:
            sections |= monitor.small_sections()
        return sections

    def _pass_on_watermarks(self) -> None:
        watermarks = {topic: self.loop.watermark(topic) for topic in self._joined_topics}
        for monitor in self._monitors:
            monitor.follow(watermarks)

    # The exporter overrides the rest.

    def _batch_size(self, topic: str) -> int:
        return max(monitor.batch_size for monitor in self._monitors if topic in monitor.topics)

    def _deliver(self, topic: str, table: Table) -> None:
        for monitor in self._monitors:
            monitor.take(topic, table)

    def _make_decoders(self, config: Config) -> dict[str, TopicDecoder]:
        return topic_decoders(config)

    def _make_monitor(self, settings: MonitorSettings) -> RunningMonitor:
        decoder = self._decoders[settings.topic]
        if settings.labels is None:
            return RunningMonitor(settings, decoder)
        from monitor.daemon.running_join import RunningJoin  # its kernels take time to load

        return RunningJoin(settings, decoder, self._decoders[settings.labels.topic])
