"""The long forms of the reliability tests. Linux only.

python -m tests.soak [PART ...]

The parts are kills, brokers, workers, oldest-kafka, batches, events and memory. Without a name all
run, in about an hour. `brokers`, `workers` and `oldest-kafka` need Java and Maven.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import meter
from benchmarks.backlog import LogBroker
from benchmarks.endless import Endless
from benchmarks.workloads import Workload, monitors
from tests.kafka.failover import survive_broker_faults
from tests.reliability.crashes import survive_kills
from tests.support.apache_kafka import OLDEST, ApacheKafka
from tests.support.daemon import Daemon

FUZZ_SECONDS, MEMORY_SECONDS = 600, 900
RATE = 50_000  # records a second
SPEED = 600  # of event time, so that every window is full after a sixth of the run
MOST_GROWTH = 1.05


def kills(folder, options):
    events = survive_kills(folder, options.kills, options.seed, longest_life=2.5)
    print(f"{options.kills} kills under load: each of {events:,} events counted once")


def brokers(folder, options):
    rng = random.Random(options.seed)
    with ApacheKafka(brokers=3) as cluster:
        ends = [cluster.stop, cluster.kill]
        faults = [(rng.choice(ends), rng.choice(cluster.nodes)) for _ in range(options.kills)]
        events = survive_broker_faults(cluster, folder, faults)
    print(f"{options.kills} brokers stopped or killed: each of {events:,} events counted once")


def workers(*_):
    subprocess.run([sys.executable, "-m", "tests.scale.soak"], check=True)


def oldest_kafka(*_):
    """The tests that need Apache Kafka, on its oldest supported 4.x. None may skip."""
    environment = os.environ | {"SCOREWATCH_TEST_KAFKA_VERSION": OLDEST, "CI": "true"}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "apache_kafka"]
    subprocess.run(command, env=environment, check=True)


def fuzzer(module):
    def run(_, options):
        numbers = [str(options.seconds or FUZZ_SECONDS), str(options.seed)]
        subprocess.run([sys.executable, "-m", module, *numbers], check=True)

    return run


def memory(folder, options):
    """Steady traffic with segments and bad events, scraped and viewed all along."""
    seconds, sizes = options.seconds or MEMORY_SECONDS, []
    work = Workload("soak", segments=50, bad=0.01, partitions=8)
    with LogBroker() as broker:
        topic, first = Endless(broker, work), time.time() - seconds * SPEED
        with Daemon(folder, broker, monitors(work)) as daemon:
            daemon.ready()
            began = time.monotonic()
            for second in range(seconds):
                topic.extend(RATE, first + second * SPEED, first + (second + 1) * SPEED)
                if second % 5 == 0:
                    assert daemon.get("/metrics")[0] == daemon.get("/api/status")[0] == 200
                time.sleep(max(0, began + second + 1 - time.monotonic()))
                sizes.append(meter.megabytes(daemon))

            def counted(scrape):
                rejected = scrape.by("reason", "events_rejected_total")
                return scrape("events_total") + sum(rejected.values())

            assert counted(daemon.when(lambda s: counted(s) >= topic.records)) == topic.records
    fifths = [statistics.median(sizes[seconds * n // 5 : seconds * (n + 1) // 5]) for n in range(5)]
    shown = ", ".join(f"{size:.0f}" for size in fifths)
    print(f"{topic.records:,} records in {seconds} s. Median MB in each fifth: {shown}")
    assert fifths[-1] <= MOST_GROWTH * fifths[1], "memory grows"


PARTS = {
    "kills": kills,
    "brokers": brokers,
    "workers": workers,
    "oldest-kafka": oldest_kafka,
    "batches": fuzzer("tests.kafka.fuzz_batches"),
    "events": fuzzer("tests.reliability.fuzz_events"),
    "memory": memory,
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=50, help="of the daemon, and of brokers")
    parser.add_argument("--seconds", type=int, help="for each fuzzer, and for the memory run")
    options = parser.parse_args()
    if set(options.parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    subprocess.run([sys.executable, "-m", "monitor.daemon.precompile"], check=True)
    for name in options.parts or PARTS:
        print(f"{name}:", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), options)


if __name__ == "__main__":
    main()
