"""Events per CPU second of the whole daemon, beside its peers, each draining the same backlog.

python -m benchmarks.throughput [--runs N] [--scale FACTOR] [WORD ...]

The backlog is on Apache Kafka, which needs Java and Maven. The broker's own CPU is not counted.
A word picks the rows whose name holds it. Each figure is the median of the runs, which alternate.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

from benchmarks import meter
from benchmarks.backlog import KafkaBacklog, MockBacklog
from benchmarks.workloads import HEADLINE, TABLE, TOPIC, json_values, monitors

PIECE = 288_000  # events made at a time; a multiple of every batch size times 32 partitions


@contextmanager
def backlog(work, make_values=json_values):
    random, start = np.random.default_rng(0), time.time() - work.events / work.rate
    with MockBacklog() if work.broker == "mock" else KafkaBacklog() as broker:
        for first in range(0, work.events, PIECE):
            times = start + np.arange(first, min(first + PIECE, work.events)) / work.rate
            broker.fill(TOPIC, work, make_values(work, times, random), times)
        yield broker


def run_peer(name, broker, work, module="benchmarks.peers"):
    """CPU seconds, and events counted."""
    command = [sys.executable, "-m", module, name, broker.address, json.dumps(vars(work))]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compare(work, runs):
    """Prints the workload's row, and returns its ratio."""
    ours, theirs, starts, peaks = [], [], [], []
    with backlog(work) as broker:
        for _ in range(runs):
            cpu, counted = run_peer("tuned", broker, work)
            theirs.append(work.events / cpu)
            with meter.drained(broker, monitors(work)) as drain:
                assert sum(s.value for s in drain.scrape.all("events_total")) == counted
                ours.append(work.events / drain.cpu)
                starts.append(drain.start_cpu)
                peaks.append(meter.megabytes(drain.daemon, "VmHWM"))
        rate, peer_rate = statistics.median(ours), statistics.median(theirs)
        print(
            f"| {work.name} | {rate / 1e6:.2f}M | {peer_rate / 1e6:.2f}M | {rate / peer_rate:.2f} "
            f"| {statistics.median(starts):.2f} s | {max(peaks):.0f} MB |",
            flush=True,
        )
        if work.name == HEADLINE.name:
            cpu, counted = run_peer(
                "river", broker, dataclasses.replace(work, events=work.events // 10)
            )
            slow = counted / cpu
            figures = f"{rate / 1e6:.2f}M | {slow / 1e6:.3f}M | {rate / slow:.0f}"
            print(f"| the same, beside River | {figures} | | |")
    return rate / peer_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the number of events")
    arguments = parser.parse_args()
    subprocess.run([sys.executable, "-m", "monitor.daemon.precompile"], check=True)
    print(f"{meter.machine()}\n")
    print("| Workload | scorewatch | Peer | Ratio | Start-up CPU | Peak memory |")
    print("|---|---|---|---|---|---|")
    chosen = [w for w in TABLE if any(word in w.name for word in arguments.words or [""])]
    ratios = []
    for work in chosen:
        scaled = dataclasses.replace(work, events=round(work.events * arguments.scale))
        ratio = compare(scaled, arguments.runs)
        if work.broker == "kafka":
            ratios.append(ratio)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nOn Apache Kafka: geometric mean {mean:.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
