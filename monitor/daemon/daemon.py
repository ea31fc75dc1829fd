"""`Daemon`: the service that reads into monitors. Once a tick it reports, saves and publishes."""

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
from monitor.daemon.memory import has_many_segments, release_freed
from monitor.daemon.pipeline import Pipeline
from monitor.daemon.service import POLL, Service
from monitor.state.store import Store

log = logging.getLogger("scorewatch")

# Seconds from one tick to the next, so that gauges stay under 5 seconds old.
SHORTEST_TICK = 1.0
LONGEST_TICK = 3.0
# The share of the time that ticks may take within those limits, with and without new records.
BUSY_SHARE = 0.02
IDLE_SHARE = 0.005
LEAST_READING = 1.0  # seconds between slow ticks, so that a backlog still shrinks
SLOW_TICK = 4.0  # seconds; past this gauges are old anyway, and reading gets half of the time
IDLE_CHECKPOINT = 120.0  # seconds between checkpoints when only idle time has changed
RELEASE_AFTER = 10.0  # seconds for which freed memory is kept, as taking it back costs faults
FIRST_CONTACT = 2.0  # seconds for which a reload waits to learn whether Kafka answers


class Daemon(Service[Pipeline]):
    def __init__(self, load: Callable[[], Config], kind: type[Pipeline] = Pipeline) -> None:
        super().__init__(load)
        self._kind = kind
        self._release_at = math.inf

    def _open(self, config: Config, opened: ExitStack) -> None:
        self._store = opened.enter_context(closing(Store(Path(config.state_dir), BASELINE_KEYS)))
        self._checkpoints = Checkpoints(self._store)

    def _prepare(self, config: Config) -> Pipeline:
        return self._kind(config)

    def _start(self, prepared: Pipeline) -> None:
        is_reload = self.status is not None
        self._pipeline = prepared
        if is_reload:  # the old pipeline's memory is needed for the same state again
            gc.collect()
            release_freed()
        prepared.start(self._store, withhold_alerts=not self._is_ready)
        self._saved_state: object = None
        self._tick_at = 0.0
        # Until the new reader has asked, Kafka would be reported as down.
        deadline = time.monotonic() + FIRST_CONTACT
        while is_reload and not prepared.loop.has_heard_from_kafka and time.monotonic() < deadline:
            prepared.read(0.02)

    def _turn(self) -> None:
        is_newly_ready = not self._is_ready and self._pipeline.has_read_backlog
        if self._turn_began >= self._tick_at or is_newly_ready:
            share = BUSY_SHARE if self._pipeline.has_new_records else IDLE_SHARE
            cpu_before = time.thread_time()
            self._tick()
            self._plan_next_tick((time.thread_time() - cpu_before) / share)
        wait = min(POLL, self._tick_at - time.monotonic())
        self._pipeline.read(max(wait, 0.01) if self._is_ready else 0.05)

    def _checkpoint(self) -> None:
        self._checkpoints.require_snapshot()
        self._saved_state = None
        self._tick()

    def _close(self) -> None:
        self._pipeline.close()

    def _plan_next_tick(self, affordable_period: float) -> None:
        now = time.monotonic()
        took = now - self._turn_began
        period = min(max(affordable_period, SHORTEST_TICK), LONGEST_TICK)
        reading = took if took > SLOW_TICK else min(took, LEAST_READING)
        self._tick_at = max(self._turn_began + period, now + reading)

    def _tick(self) -> None:
        """Save before publishing, so that a crash never takes back what a scrape has seen."""
        pipeline = self._pipeline
        has_read_backlog = pipeline.has_read_backlog
        if pipeline.has_new_records:
            self._release_at = min(self._release_at, time.monotonic() + RELEASE_AFTER)
        monitors = pipeline.tick()
        positions = pipeline.loop.positions()
        reports = [monitor.report for monitor in monitors]
        state = positions, [(r.firing, r.counters, r.silences) for r in reports]
        is_old = time.time() - (self._checkpoints.time or 0) > IDLE_CHECKPOINT
        if (is_old or state != self._saved_state) and self._checkpoints.take(pipeline):
            self._saved_state = state
            pipeline.loop.reader.commit_offsets(positions)
        if has_read_backlog and not self._is_ready:
            log.info("ready: the metrics cover the backlog that was there at start")
            self._is_ready = True
        self._publish(pipeline.loop, self._checkpoints, monitors)
        if time.monotonic() >= self._release_at or has_many_segments(self._config):
            release_freed()
            self._release_at = math.inf
