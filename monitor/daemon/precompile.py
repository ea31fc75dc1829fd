"""Loading the compiled code before the first event, so that no report waits for it.

The first start compiles it in child processes, which take the compiler's memory with them.
"""

import logging
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from monitor.compiled import spare_cache

log = logging.getLogger("scorewatch")


class _ColdError(Exception):
    """A kernel is not in the cache."""


def warm_up(with_join: bool = True, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Load every kernel from the cache. If one is not there, compile them all first."""
    from numba.core.event import Event, Listener, install_listener

    class Refusal(Listener):  # type: ignore[misc]
        """Stops any compile in this process before it has begun."""

        def on_start(self, event: Event) -> None:
            raise _ColdError

        def on_end(self, event: Event) -> None:
            pass

    parts = [part for part in PARTS if with_join or part != "join"]
    with suppress(_ColdError), install_listener("numba:compile", Refusal()):
        _exercise(*parts)
        return
    log.info("compiling the fast path, which is done once and takes some seconds")
    places = [str(place) for place in spare_cache]
    # Their own sessions keep Ctrl-C from them, so that it prints no traceback.
    children = [
        subprocess.Popen(
            [sys.executable, "-Pm", __spec__.name, part, *places], start_new_session=True
        )
        for part in parts
    ]
    for child in children:
        while child.poll() is None:
            if should_stop():
                child.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
    if not should_stop():
        _exercise(*parts)


def _exercise(*parts: str) -> None:
    for part in parts:
        PARTS[part]()


def _alerts() -> None:
    """A small stream that decays calls every kernel of the core."""
    import numpy as np

    from monitor.core.monitor import Monitor
    from monitor.events import SECOND, Coded, Events
    from monitor.settings import MonitorSettings

    row = np.arange(6000)
    label = (row % 2).astype(np.int8)
    is_second_segment = row % 7 == 0  # whose scores are unlike those of the first
    score = np.where(row < 5000, label, 1 - label) + row / 1e4 + is_second_segment
    segment = Coded(is_second_segment.astype(np.int32), [("a",), ("b",)])
    entity = (row + 1).astype(np.uint64)
    monitor = Monitor(MonitorSettings("warm", "warm", segment_by=("s",), max_segments=2))
    monitor.add(Events(score, label, row * SECOND, segment, entity=entity))
    monitor.report().drift("1h")

    # Many segments keep their windows in compact forms, which have kernels of their own.
    row = np.arange(10_000)
    codes = np.where(row < 50, row, 0).astype(np.int32)
    segment = Coded(codes, [(str(code),) for code in range(50)])
    monitor = Monitor(MonitorSettings("warm", "warm", segment_by=("s",), max_segments=300))
    monitor.add(Events(row / 1e4, (row % 2).astype(np.int8), row * SECOND, segment))
    monitor.report()


def _reading() -> None:

    from monitor.daemon import time_order
    from monitor.decode.formats.json import JsonDecoder
    from monitor.decode.records import Packed
    from monitor.decode.timestamps import times
    from monitor.decode.values import coded, numbers
    from monitor.kafka.batches import warm_up

    warm_up()
    column = JsonDecoder(["a.0", "a.*"]).decode(Packed.of([b"{}"])).columns["a.0"]
    numbers(column)
    coded(column)
    times(["2000-01-01"], 0)
    time_order.warm_up()


def _join() -> None:
    from monitor.join.warm_up import warm_up

    warm_up()


PARTS = {"alerts": _alerts, "reading": _reading, "join": _join}

if __name__ == "__main__":
    spare_cache.extend(map(Path, sys.argv[2:]))
    if sys.argv[1:]:
        _exercise(sys.argv[1])
    else:
        warm_up()
