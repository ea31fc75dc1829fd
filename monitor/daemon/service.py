"""`Service`: the life cycle of a long-running process, be it the daemon or a worker.

One thread does all the work, and the HTTP threads only read `status`. The steps are:

    _open -> serve HTTP -> _prepare -> _start -> _turn, again and again -> _checkpoint -> _close

A reload is a restart without the gap. It calls `_prepare` with the new config, and only if that
succeeds `_checkpoint`, `_close` and `_start`. So a bad config changes nothing.
"""

import gc
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Generic, Protocol, TypeVar

from prometheus_client.registry import Collector

from monitor.config.schema import Config
from monitor.daemon.memory import avoid_huge_pages, map_large_arrays
from monitor.daemon.precompile import warm_up
from monitor.daemon.read_loop import ReadLoop
from monitor.errors import InputError
from monitor.export.http import Server
from monitor.export.status import MonitorStatus, Status
from monitor.kafka.options import client_options

log = logging.getLogger("scorewatch")

POLL = 0.25  # seconds that a turn waits for records, at most
STUCK_AFTER = 120.0  # seconds without a turn, after which /-/healthy fails

Prepared = TypeVar("Prepared")


class CheckpointRecord(Protocol):
    """How the checkpoints have gone. A worker's checkpoints are its transactions."""

    time: float | None  # of the last that succeeded
    problem: str | None
    failures: int


class Service(ABC, Generic[Prepared]):
    """`stop` and `reload` only set a flag, so signal handlers and other threads may call them."""

    def __init__(self, load: Callable[[], Config], collectors: Sequence[Collector] = ()) -> None:
        """`collectors` give the metrics that are not in `status`."""
        self._load = load
        self._collectors = collectors
        self._should_stop = False
        self._should_reload = False
        self._reload_ok = True
        self._is_ready = False
        self._turn_began = math.inf
        self.status: Status | None = None
        self.url: str | None = None

    def stop(self) -> None:
        self._should_stop = True

    def reload(self) -> None:
        self._should_reload = True

    def run(self) -> None:
        self._config = config = self._load_checked()
        with ExitStack() as opened:
            self._open(config, opened)
            server = Server(config.listen, config.http, lambda: self.status, self._is_healthy)
            for collector in self._collectors:
                server.registry.register(collector)
            self.url = opened.enter_context(server).url
            log.info("serving metrics at %s/metrics", self.url)
            warm_up(any(m.labels for m in config.monitors), lambda: self._should_stop)
            if self._should_stop:
                return
            avoid_huge_pages()
            gc.freeze()  # what was loaded lives for ever; spare the collector from walking it
            self._start(self._prepare(config))
            opened.callback(self._close)
            map_large_arrays(config)  # only now, as it would slow the restore
            while not self._should_stop:
                self._turn_began = time.monotonic()
                if self._should_reload:
                    self._should_reload = False
                    self._try_reload()
                self._turn()
            self._checkpoint()
        log.info("stopped")

    def _open(self, config: Config, opened: ExitStack) -> None:
        """Open what outlives every reload, and leave it to `opened` to close."""

    @abstractmethod
    def _prepare(self, config: Config) -> Prepared:
        """Do all that can raise `InputError`, and touch neither state nor network."""

    @abstractmethod
    def _start(self, prepared: Prepared) -> None:
        """Take up the work where the last checkpoint left it."""

    @abstractmethod
    def _turn(self) -> None:
        """Read for a moment, and do what else is due."""

    @abstractmethod
    def _checkpoint(self) -> None:
        """Make all that was read durable, before `_close`."""

    @abstractmethod
    def _close(self) -> None:
        """Undo `_start`."""

    def _publish(
        self,
        loop: ReadLoop,
        checkpoints: CheckpointRecord,
        monitors: Sequence[MonitorStatus] = (),
        kafka_problem: str | None = None,
    ) -> None:
        """`kafka_problem` is shown if the reader has none."""
        kafka = loop.reader.status()
        self.status = Status(
            time=time.time(),
            ready=self._is_ready,
            monitors=monitors,
            topics=loop.topics(),
            kafka_up=kafka.up,
            kafka_problem=kafka.problem or kafka_problem,
            checkpoint_time=checkpoints.time,
            checkpoint_problem=checkpoints.problem,
            checkpoint_failures=checkpoints.failures,
            reload_ok=self._reload_ok,
            throttle_seconds=kafka.throttle_seconds,
        )

    def _load_checked(self) -> Config:
        config = self._load()
        client_options(config.kafka)
        return config

    def _try_reload(self) -> None:
        try:
            config = self._load_checked()
            prepared = self._prepare(config)
        except InputError as error:
            log.error("reload refused, so the old config stays: %s", error)
            self._reload_ok = False
            return
        for key in ("listen", "http", "state_dir"):
            if getattr(config, key) != getattr(self._config, key):
                log.warning("a change to `%s` takes effect at the next restart", key)
        self._checkpoint()
        self._close()
        self._config = config
        self._reload_ok = True
        self._start(prepared)
        map_large_arrays(config)
        log.info("config reloaded")

    def _is_healthy(self) -> bool:
        return time.monotonic() - self._turn_began < STUCK_AFTER
