"""Measuring the real daemon from outside. Linux only."""

import platform
import re
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.daemon import Daemon, Scrape


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Python {platform.python_version()}"


def cpu_seconds(daemon):
    """Of all its threads, to the nanosecond."""
    return time.clock_gettime(~daemon.process.pid << 3 | 2)


def megabytes(daemon, field="VmRSS"):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def megabytes_written(daemon):
    counts = Path(f"/proc/{daemon.process.pid}/io").read_text()
    return int(re.search(r"^write_bytes: (\d+)", counts, re.MULTILINE)[1]) / 1e6


def wait_until_ready(daemon):
    while daemon.get("/-/ready")[0] != 200:
        assert daemon.process.poll() is None, daemon.log
        time.sleep(0.1)


@dataclass
class Drain:
    daemon: Daemon
    start_cpu: float
    cpu: float  # from first contact with the backlog until ready: counted, saved and reported
    scrape: Scrape


@contextmanager
def drained(broker, monitors, **options):
    """A daemon that has started while the backlog was withheld, and has then read it."""
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), broker, monitors, **options)
        try:
            with broker.withheld():
                daemon.start().scrape()
                start_cpu = cpu_seconds(daemon)
            wait_until_ready(daemon)
            yield Drain(daemon, start_cpu, cpu_seconds(daemon) - start_cpu, daemon.scrape())
        finally:
            daemon.kill()
