"""The daemon's one working thread: read, report, save, and reload when asked."""

import gc
import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from monitor.alerts.baseline import BASELINE_KEYS
from monitor.config.schema import Config
from monitor.daemon.checkpoints import Checkpoints
from monitor.daemon.memory import avoid_huge_pages, map_large_arrays, release_freed
from monitor.daemon.pipeline import Pipeline
from monitor.daemon.precompile import warm_up
from monitor.errors import InputError
from monitor.export.http import Server
from monitor.export.status import Status
from monitor.kafka.options import client_options
from monitor.state.store import Store

log = logging.getLogger("scorewatch")

POLL = 0.25  # seconds
SHORTEST_TICK, LONGEST_TICK = 1.0, 3.0  # between reports; gauges stay under 5 seconds old
BUSY_SHARE, IDLE_SHARE = 0.02, 0.005  # of the time, that reports may take within those limits
LEAST_READING = 1.0  # seconds between slow reports, so that a backlog still shrinks
SLOW_TICK = 4.0  # seconds; past this gauges are old anyway, and reading gets half of the time
IDLE_CHECKPOINT = 120.0  # seconds between checkpoints when only idle time has changed
RELEASE_AFTER = 10.0  # seconds for which freed memory is kept, as taking it back costs faults
FIRST_CONTACT = 2.0  # seconds for which a report waits to learn whether Kafka answers
STUCK_AFTER = 120.0  # seconds without a turn of the loop


class Daemon:
    """`stop` and `reload` only set a flag, so signal handlers and other threads may call them."""

    def __init__(self, load: Callable[[], Config], kind: type[Pipeline] = Pipeline) -> None:
        self._load, self._kind = load, kind
        self._should_stop = self._should_reload = False
        self._turned = self._release_at = math.inf
        self._is_ready, self._reload_ok = False, True
        self._saved_state: object = None
        self.status: Status | None = None
        self.url: str | None = None

    def stop(self) -> None:
        self._should_stop = True

    def reload(self) -> None:
        self._should_reload = True

    def run(self) -> None:
        config = self._load()
        client_options(config.kafka)
        with ExitStack() as stack:
            self._store = stack.enter_context(closing(Store(Path(config.state_dir), BASELINE_KEYS)))
            self._checkpoints = Checkpoints(self._store)
            server = Server(config.listen, config.http, lambda: self.status, self._is_healthy)
            self.url = stack.enter_context(server).url
            log.info("serving metrics at %s/metrics", self.url)
            warm_up(any(m.labels for m in config.monitors), lambda: self._should_stop)
            if self._should_stop:
                return
            avoid_huge_pages()
            gc.freeze()  # what was loaded lives for ever; spare the collector from walking it
            self._pipeline = self._kind(config)
            stack.callback(lambda: self._pipeline.close())
            self._pipeline.start(self._store, withhold_alerts=True)
            map_large_arrays(config)  # only now, as it would slow the restore
            self._loop()
            self._tick(must_save=True)
        log.info("stopped")

    def _loop(self) -> None:
        due = 0.0
        while not self._should_stop:
            self._turned = time.monotonic()
            if self._should_reload:
                self._should_reload, due = False, 0.0
                self._reload()
            if self._turned >= due or (not self._is_ready and self._pipeline.has_read_backlog):
                share = BUSY_SHARE if self._pipeline.records_read else IDLE_SHARE
                began = time.thread_time()
                self._tick()
                pause, now = (time.thread_time() - began) / share, time.monotonic()
                due = self._turned + min(max(pause, SHORTEST_TICK), LONGEST_TICK)
                took = now - self._turned
                due = max(due, now + (took if took > SLOW_TICK else min(took, LEAST_READING)))
            wait = min(POLL, due - time.monotonic())
            self._pipeline.read(max(wait, 0.01) if self._is_ready else 0.05)

    def _tick(self, must_save: bool = False) -> None:
        """Save before publishing, so that a crash never takes back what a scrape has seen."""
        pipeline = self._pipeline
        is_ready = self._is_ready or pipeline.has_read_backlog
        if pipeline.records_read:
            self._release_at = min(self._release_at, time.monotonic() + RELEASE_AFTER)
        monitors, positions = pipeline.tick(), pipeline.positions()
        state = (
            positions,
            [(r.firing, r.counters, r.silences) for r in (m.report for m in monitors)],
        )
        checkpoints = self._checkpoints
        if must_save:
            checkpoints.require_snapshot()
        is_old = time.time() - (checkpoints.time or 0) > IDLE_CHECKPOINT
        is_due = must_save or is_old or state != self._saved_state
        if is_due and checkpoints.take(pipeline):
            self._saved_state = state
            pipeline.reader.mirror(positions)
        if is_ready and not self._is_ready:
            log.info("ready: the metrics cover the backlog that was there at start")
        self._is_ready, pipeline.records_read = is_ready, 0
        kafka = pipeline.reader.status()
        self.status = Status(
            time=time.time(),
            ready=is_ready,
            monitors=monitors,
            topics=pipeline.topics(),
            kafka_up=kafka.up,
            kafka_problem=kafka.problem,
            checkpoint_time=checkpoints.time,
            checkpoint_problem=checkpoints.problem,
            checkpoint_failures=checkpoints.failures,
            reload_ok=self._reload_ok,
        )
        if time.monotonic() >= self._release_at:
            release_freed()
            self._release_at = math.inf

    def _reload(self) -> None:
        """A restart without the gap: the new pipeline takes up the state that the old one saved."""
        old = self._pipeline
        try:
            new = self._kind(self._load())
            client_options(new.config.kafka)
        except InputError as error:
            log.error("reload refused, so the old config stays: %s", error)
            self._reload_ok = False
            return
        for key in ("listen", "http", "state_dir"):
            if getattr(new.config, key) != getattr(old.config, key):
                log.warning("a change to `%s` takes effect at the next restart", key)
        self._tick(must_save=True)
        old.close()
        self._pipeline, self._reload_ok, self._saved_state = new, True, None
        del old  # its memory is needed for the same state again
        gc.collect()
        release_freed()
        new.start(self._store, withhold_alerts=not self._is_ready)
        self._checkpoints.require_snapshot()
        map_large_arrays(new.config)
        # Until the new reader has asked, Kafka would be reported as down.
        deadline = time.monotonic() + FIRST_CONTACT
        while not new.has_asked_kafka and time.monotonic() < deadline:
            new.read(0.02)
        log.info("config reloaded")

    def _is_healthy(self) -> bool:
        return time.monotonic() - self._turned < STUCK_AFTER
