"""Memory, start-up, scrape and idle cost of the real daemon, each beside its limit.

python -m benchmarks.limits [--times N] [small] [large]

`small` is one monitor with the defaults. `large` has 1,000 busy segments, with every pane of the
default time windows filled and every count window full. The exit status is 1 if a limit is passed.
`--times` multiplies the monitors or the segments, and then a passed limit is only shown.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import meter
from benchmarks.backlog import LogBroker
from benchmarks.endless import Endless
from benchmarks.workloads import Workload, monitors
from tests.support.daemon import Daemon

HOUR, DAY = 3600, 86_400
SEGMENTS = 1000
PANE_EVENTS = 320  # for each segment: more than a pane has bins
LIVE_RATE, LIVE_SECONDS = 20_000, 30
IDLE_SECONDS = 120  # takes in one idle checkpoint, and one pane that leaves the 1h window

passed = []


def show(what, value, unit, limit=None):
    is_within = limit is None or value < limit
    passed.append(is_within)
    bound = "" if limit is None else f"{limit:g} {unit}{'' if is_within else ', MISSED'}"
    print(f"| {what} | {value:,.{2 if value < 100 else 0}f} {unit} | {bound} |", flush=True)


@contextmanager
def running(work):
    with LogBroker() as broker, tempfile.TemporaryDirectory() as folder:
        topic = Endless(broker, work, pool=max(200_000, 1000 * work.segments))
        with Daemon(Path(folder), broker, monitors(work)) as daemon:
            meter.wait_until_ready(daemon)
            yield topic, daemon


class Scraper:
    """Scrapes about once a second, and keeps the times between reports."""

    def __init__(self, daemon):
        self._daemon, self._reported = daemon, None
        self.counted, self.longest_gap, self.durations = 0, 0.0, []

    def scrape(self):
        began = time.monotonic()
        text = self._daemon.until(lambda: self._daemon.get("/metrics")[1])
        self.durations.append(time.monotonic() - began)
        self.counted, reported = (
            sum(map(float, re.findall(rf"^scorewatch_{name}\S* (\S+)", text, re.MULTILINE)))
            for name in ("events_total", "report_timestamp_seconds")
        )
        # A report is at its oldest just before the next one replaces it.
        self.longest_gap = max(self.longest_gap, reported - (self._reported or reported))
        self._reported = reported
        time.sleep(max(0, began + 1 - time.monotonic()))

    def until(self, records):
        while self.counted < records:
            self.scrape()


def live(name, topic, daemon, now):
    scraper, began, written = Scraper(daemon), time.monotonic(), meter.megabytes_written(daemon)
    for second in range(LIVE_SECONDS):
        topic.extend(LIVE_RATE, now + second, now + second + 1)
        scraper.scrape()
    scraper.until(topic.records)
    show(f"{name}: oldest gauges when live", scraper.longest_gap, "s", 5)
    show(f"{name}: slowest scrape when live", max(scraper.durations), "s", 1)
    rate = (meter.megabytes_written(daemon) - written) / (time.monotonic() - began)
    show(f"{name}: disk writes when live", rate, "MB/s")


def idle(name, daemon):
    time.sleep(5)
    began, cpu = time.monotonic(), meter.cpu_seconds(daemon)
    time.sleep(IDLE_SECONDS)
    share = (meter.cpu_seconds(daemon) - cpu) / (time.monotonic() - began)
    show(f"{name}: idle, share of a core", 100 * share, "%", 2)


def restart(name, daemon, limit):
    """From the command to ready, after kill -9."""
    walls, cpus, expected = [], [], daemon.scrape().all("confusion_events", window="10000")
    for _ in range(3):
        daemon.kill()
        began = time.monotonic()
        meter.wait_until_ready(daemon.start())
        walls.append(time.monotonic() - began)
        cpus.append(meter.cpu_seconds(daemon))
    assert daemon.scrape().all("confusion_events", window="10000") == expected
    show(f"{name}: restart to ready, median", statistics.median(walls), "s", limit)
    show(f"{name}: CPU for that", statistics.median(cpus), "s")


def small(times):
    name, now, sizes = f"{times} monitor{'s' * (times > 1)}", time.time(), []
    with running(Workload(name, partitions=8, monitors=times)) as (topic, daemon):
        scraper = Scraper(daemon)
        for left in range(10, 0, -1):  # each million fills all windows
            topic.extend(500_000, now - left * DAY, now - (left - 1) * DAY - HOUR)
            topic.extend(500_000, now - (left - 1) * DAY - HOUR, now - (left - 1) * DAY)
            scraper.until(topic.records)
            sizes.append(meter.megabytes(daemon))
        show(f"{name}: memory after 1M events", sizes[0], "MB")
        show(f"{name}: memory after 10M events", sizes[-1], "MB", round(1.1 * sizes[0]))
        show(f"{name}: oldest gauges in a backlog", scraper.longest_gap, "s", 5)
        show(f"{name}: slowest scrape in a backlog", max(scraper.durations), "s", 1)
        live(name, topic, daemon, now)
        show(f"{name}: peak memory", meter.megabytes(daemon, "VmHWM"), "MB", 300)
        restart(name, daemon, 2)
        idle(name, daemon)


def large(times):
    segments = times * SEGMENTS
    name, now = f"{segments:,} segments", time.time()
    with running(Workload(name, segments=segments, partitions=8)) as (topic, daemon):
        topic.extend(30 * PANE_EVENTS * segments, now - 25 * HOUR, now - HOUR)
        topic.extend(30 * PANE_EVENTS * segments, now - HOUR, now)
        scraper = Scraper(daemon)
        scraper.until(topic.records)
        show(f"{name}: oldest gauges in a backlog", scraper.longest_gap, "s", 5)
        show(f"{name}: slowest scrape in a backlog", max(scraper.durations), "s", 1)
        live(name, topic, daemon, now)
        show(f"{name}: peak memory", meter.megabytes(daemon, "VmHWM"), "MB", 1000)
        full = daemon.scrape().all("segment_confusion_events", window="10000")
        assert sum(sample.value for sample in full) == 10_000 * segments
        files = (daemon.path.parent / "state").glob("*.db")
        show(f"{name}: state on disk", sum(file.stat().st_size for file in files) / 1e6, "MB")
        restart(name, daemon, 5)
        show(f"{name}: peak memory of a restart", meter.megabytes(daemon, "VmHWM"), "MB", 1000)
        daemon.reload()
        idle(name, daemon)
        show(f"{name}: peak memory of a reload", meter.megabytes(daemon, "VmHWM"), "MB", 1000)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sizes", nargs="*")
    parser.add_argument("--times", type=int, default=1)
    arguments, sizes = parser.parse_args(), {"small": small, "large": large}
    if set(chosen := arguments.sizes) - set(sizes):
        parser.error(f"the sizes are {' and '.join(sizes)}")
    subprocess.run([sys.executable, "-m", "monitor.daemon.precompile"], check=True)
    print(f"{meter.machine()}\n\n| What | Measured | Limit |\n|---|---|---|")
    for name in chosen or sizes:
        sizes[name](arguments.times)
    print(
        f"\nLoad average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores. Times are wall times."
    )
    sys.exit(arguments.times == 1 and not all(passed))


if __name__ == "__main__":
    main()
