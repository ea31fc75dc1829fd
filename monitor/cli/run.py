"""`scorewatch run`."""

import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from monitor.compiled import spare_cache
from monitor.config.load import load_config
from monitor.config.schema import Config
from monitor.scale.rules import load_scaled_config

if TYPE_CHECKING:
    from monitor.daemon.daemon import Daemon
    from monitor.scale.worker import Worker


def main(arguments: Namespace) -> None:
    load = partial(load_scaled_config if arguments.role else load_config, arguments.config)
    state_dir = Path(load().state_dir)
    if arguments.role != "worker":
        # Numba would create it too, but readable by all. The store explains a failure later.
        with suppress(OSError):
            state_dir.mkdir(0o700, parents=True, exist_ok=True)
    spare_cache.append(state_dir / "compiled")
    daemon = _make(arguments.role, load)
    signal.signal(signal.SIGHUP, lambda *_: daemon.reload())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
    daemon.run()


def _make(role: str | None, load: Callable[[], Config]) -> "Daemon | Worker":
    """Imports come this late because kernels choose their cache as they are imported."""
    if role == "worker":
        from monitor.scale.worker import Worker

        return Worker(load)
    from monitor.daemon.daemon import Daemon

    if role == "exporter":
        from monitor.scale.exporter import ExporterPipeline

        return Daemon(load, ExporterPipeline)
    return Daemon(load)
