"""Memory, start-up, scrape, idle and disk cost of the real daemon, each beside its limit.

python -m benchmarks.limits [--times N] [--quick] [PART ...]

small       one monitor with the defaults
large       1,000 busy segments
writes-1    disk writes at 100 events a second in one series
writes-200  the same in 200 segments
writes-1000 disk writes at 20,000 a second in 1,000 segments, and the slowest restart

Every pane of the default time windows is filled and every count window is full. The parts on writes
run in real time, from one snapshot to a later one, which can take half an hour each. They use
little CPU and may run side by side, except the last.

The exit status is 1 if a limit is passed. `--times` multiplies the monitors of `small` and the
segments of `large`, and then a passed limit is only shown. `--quick` leaves out the idle time.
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
from benchmarks.endless import BATCH, Endless
from benchmarks.workloads import Workload, monitors
from tests.support.daemon import Daemon

HOUR = 3600
DAY = 86_400
SEGMENTS = 1000
PANE_EVENTS = 320  # for each segment: more than a pane has bins
LONE_PANE_EVENTS = 12_000
MEMORY_LIMITS = {1000: 450, 10_000: 2000}  # MB, by segments
LIVE_RATE = 20_000
LIVE_SECONDS = 30
SENDS = 10  # in a second of live traffic
WRITE_SECONDS = 240  # at the least
IDLE_SECONDS = 120  # takes in one idle checkpoint, and one pane that leaves the 1h window

passed = []


def show(what, value, unit, limit=None):
    is_within = limit is None or value < limit
    passed.append(is_within)
    bound = "" if limit is None else f"{limit:g} {unit}{'' if is_within else ', MISSED'}"
    print(f"| {what} | {value:,.{2 if value < 100 else 0}f} {unit} | {bound} |", flush=True)


@contextmanager
def running(work, batch_size=BATCH):
    with LogBroker() as broker, tempfile.TemporaryDirectory() as folder:
        topic = Endless(
            broker, work, pool=max(200_000, 1000 * work.segments), batch_size=batch_size
        )
        with Daemon(Path(folder), broker, monitors(work)) as daemon:
            meter.wait_until_ready(daemon)
            yield topic, daemon


class Scraper:
    """Scrapes about once a second, and keeps the times between reports."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._reported = None
        self.counted = 0
        self.longest_gap = 0.0
        self.durations = []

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
    scraper = Scraper(daemon)
    for second in range(LIVE_SECONDS):
        topic.extend(LIVE_RATE, now + second, now + second + 1)
        scraper.scrape()
    scraper.until(topic.records)
    show(f"{name}: oldest gauges when live", scraper.longest_gap, "s", 5)
    show(f"{name}: slowest scrape when live", max(scraper.durations), "s", 1)


def idle(name, daemon):
    time.sleep(5)
    began = time.monotonic()
    cpu = meter.cpu_seconds(daemon)
    time.sleep(IDLE_SECONDS)
    share = (meter.cpu_seconds(daemon) - cpu) / (time.monotonic() - began)
    show(f"{name}: idle, share of a core", 100 * share, "%", 2)


def restart(name, daemon, limit):
    """From the command to ready, after kill -9."""
    walls = []
    cpus = []
    expected = daemon.scrape().all("confusion_events", window="10000")
    for _ in range(3):
        daemon.kill()
        began = time.monotonic()
        meter.wait_until_ready(daemon.start())
        walls.append(time.monotonic() - began)
        cpus.append(meter.cpu_seconds(daemon))
    assert daemon.scrape().all("confusion_events", window="10000") == expected
    show(f"{name}: restart to ready, median", statistics.median(walls), "s", limit)
    show(f"{name}: CPU for that", statistics.median(cpus), "s")


def small(options):
    times = options.times
    name = f"{times} monitor{'s' * (times > 1)}"
    now = time.time()
    sizes = []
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
        if not options.quick:
            idle(name, daemon)


def fill(topic, daemon, segments, now):
    """Fill every window, and return the scraper that watched."""
    events = 30 * max(PANE_EVENTS * segments, LONE_PANE_EVENTS)
    topic.extend(events, now - 25 * HOUR, now - HOUR)
    topic.extend(events, now - HOUR, now)
    scraper = Scraper(daemon)
    scraper.until(topic.records)
    return scraper


def large(options):
    segments = options.times * SEGMENTS
    name = f"{segments:,} segments"
    memory = MEMORY_LIMITS.get(segments)
    now = time.time()
    with running(Workload(name, segments=segments, partitions=8)) as (topic, daemon):
        scraper = fill(topic, daemon, segments, now)
        show(f"{name}: oldest gauges in a backlog", scraper.longest_gap, "s", 5)
        show(f"{name}: slowest scrape in a backlog", max(scraper.durations), "s", 1)
        live(name, topic, daemon, now)
        show(f"{name}: memory", meter.megabytes(daemon), "MB", memory)
        show(f"{name}: peak memory", meter.megabytes(daemon, "VmHWM"), "MB", memory)
        full = daemon.scrape().all("segment_confusion_events", window="10000")
        assert sum(sample.value for sample in full) == 10_000 * segments
        files = state_folder(daemon).glob("*.db")
        show(f"{name}: state on disk", sum(file.stat().st_size for file in files) / 1e6, "MB")
        restart(name, daemon, 5)
        show(f"{name}: peak memory of a restart", meter.megabytes(daemon, "VmHWM"), "MB", memory)
        daemon.reload()
        if not options.quick:
            idle(name, daemon)
        show(f"{name}: peak memory of a reload", meter.megabytes(daemon, "VmHWM"), "MB", memory)


def state_folder(daemon):
    return daemon.path.parent / "state"


class LiveTraffic:
    """Sends events in real time, and notices the daemon's snapshots."""

    def __init__(self, topic, daemon, rate):
        self._topic = topic
        self._rate = rate
        self._state_file = state_folder(daemon) / "state.db"
        self._sent_until = time.time()

    def second(self):
        """Let a second pass. Returns whether the daemon wrote to its snapshot meanwhile."""
        modified = self._state_file.stat().st_mtime_ns
        for _ in range(SENDS):
            self._topic.extend(self._rate // SENDS, self._sent_until, self._sent_until + 1 / SENDS)
            self._sent_until += 1 / SENDS
            time.sleep(max(0, self._sent_until - time.time()))
        return self._state_file.stat().st_mtime_ns != modified

    def through_snapshot(self):
        """Go on until the next snapshot is complete. Returns the seconds before it began."""
        seconds = 0
        while not self.second():
            seconds += 1
        while self.second():
            pass
        return seconds


def writes(segments, rate):
    """Whole cycles of log and snapshot are measured, so that each has its true share."""
    name = f"{rate:,} a second in {segments:,} segments" if segments else f"{rate} a second"
    work = Workload(name, segments=segments, partitions=8)
    with running(work, batch_size=min(rate // SENDS, BATCH)) as (topic, daemon):
        fill(topic, daemon, segments, time.time())
        traffic = LiveTraffic(topic, daemon, rate)
        daemon.reload()  # which takes a snapshot, and so starts a cycle
        for _ in range(5):
            traffic.second()
        began = time.monotonic()
        written = meter.megabytes_written(daemon)
        cycles = []
        while time.monotonic() < began + WRITE_SECONDS:
            cycles.append(traffic.through_snapshot())
        speed = (meter.megabytes_written(daemon) - written) / (time.monotonic() - began)
        show(f"{name}: time between snapshots", statistics.mean(cycles), "s")
        if rate < LIVE_RATE:
            show(f"{name}: disk writes", speed * DAY / 1000, "GB a day", 5 if segments else 2)
            return
        show(f"{name}: disk writes", speed, "MB/s", 2.5)
        show(f"{name}: peak memory, with a reload", meter.megabytes(daemon, "VmHWM"), "MB", 450)
        slowest_restart(name, traffic, daemon, min(cycles))


def slowest_restart(name, traffic, daemon, cycle):
    """Kill the daemon just before a snapshot is due, when its log is at its longest."""
    seconds = int(0.95 * cycle)
    while any(traffic.second() for _ in range(seconds)):  # it came early, so aim at the next one
        while traffic.second():
            pass
        seconds = int(0.95 * seconds)
    counted = daemon.scrape()("events_total")
    daemon.kill()
    began = time.monotonic()
    meter.wait_until_ready(daemon.start())
    show(f"{name}: restart with {seconds} s of log", time.monotonic() - began, "s", 5)
    show(f"{name}: CPU for that", meter.cpu_seconds(daemon), "s")
    assert daemon.scrape()("events_total") >= counted


PARTS = {
    "small": small,
    "large": large,
    "writes-1": lambda _: writes(0, 100),
    "writes-200": lambda _: writes(200, 100),
    "writes-1000": lambda _: writes(SEGMENTS, LIVE_RATE),
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if set(options.parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    subprocess.run([sys.executable, "-m", "monitor.daemon.precompile"], check=True)
    print(f"{meter.machine()}\n\n| What | Measured | Limit |\n|---|---|---|")
    for name in options.parts or PARTS:
        PARTS[name](options)
    print(
        f"\nLoad average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores. Times are wall times."
    )
    sys.exit(options.times == 1 and not all(passed))


if __name__ == "__main__":
    main()
