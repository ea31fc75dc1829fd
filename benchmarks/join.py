"""The label join in the whole daemon: beside Quix Streams, and with 20M predictions pending.

python -m benchmarks.join [--quix PYTHON] [peer] [pending]

A pair is a prediction and its label: both read, joined, matured, counted and saved. Without
--quix, Quix Streams is installed into a temporary venv, as it pins another confluent-kafka.
"""

import argparse
import json
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from crc32c import crc32c
from kafka.record.default_records import DefaultRecordBatchBuilder

from benchmarks import meter
from benchmarks.backlog import LogBroker, MockBacklog
from tests.support.streams import binormal

QUIX = "quixstreams==3.28.1"
RATE = 100  # predictions a second of event time
PEER_PAIRS, FEW, MANY, ROUND = 240_000, 120_000, 20_040_000, 1_200_000
BATCH, PARTITIONS = 300, 8
START = int(time.time()) - 30 * 86_400
MODEL = binormal(np.random.default_rng(0), 1_000_000)  # scores and labels, which repeat
SHAPES = {
    "scored": b'{"id": "################", "score": 0.######}',
    "labels": b'{"id": "################", "label": #}',
}


def monitors(mature_after):
    labels = {"topic": "labels", "wait": f"{mature_after}s"}
    return [{"name": "m", "topic": "scored", "fields": {"id": "id"}, "labels": labels}]


def blanks(topic, first, size):
    """The characters that fill the shapes of these predictions, or of their labels."""
    score, label = (column.take(np.arange(first, first + size), mode="wrap") for column in MODEL)
    ids = np.arange(first, first + size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    text = np.frombuffer(ids.tobytes().hex().encode(), np.uint8).reshape(size, 16)
    digits = label[:, None]
    if topic == "scored":
        digits = (score[:, None] * 10.0 ** np.arange(1, 7)).astype(np.int32) % 10
    return np.hstack([text, digits.astype(np.uint8) + ord("0")])


def judged(daemon, pairs):
    """Waits with few scrapes, as they count toward the daemon's CPU time."""
    deadline = time.monotonic() + 120
    while (scrape := daemon.scrape())("events_labelled_total") < pairs:
        assert time.monotonic() < deadline, daemon.log
        time.sleep(1)
    return scrape


def beside_quix(python):
    """Keyed, co-partitioned topics, which Quix needs, on a broker that has consumer groups."""
    with MockBacklog() as broker:
        for topic, delay in ("scored", 0), ("labels", 30):
            shape = np.frombuffer(SHAPES[topic], np.uint8)
            values = np.tile(shape, (PEER_PAIRS + 1, 1))
            values[:, shape == ord("#")] = blanks(topic, 0, len(values))
            values = [row.tobytes() for row in values]
            times = START + delay + np.arange(len(values)) / RATE
            times[-1] += 3600  # one more pair, an hour later, makes all others mature and expire
            broker.create_topic(topic, PARTITIONS)
            keys = [value[8:24] for value in values]
            broker.send(topic, values, keys=keys, times_ms=times * 1000, linger_ms=200)
        command = [python, str(Path(__file__).with_name("join_peer.py")), broker.address]
        done = subprocess.run([*command, str(PEER_PAIRS)], check=True, stdout=subprocess.PIPE)
        theirs, ours = PEER_PAIRS / json.loads(done.stdout)[0], []
        for _ in range(3):
            with meter.drained(broker, monitors(60)) as drain:
                assert judged(drain.daemon, PEER_PAIRS)("events_labelled_total") == PEER_PAIRS
                ours.append(PEER_PAIRS / (meter.cpu_seconds(drain.daemon) - drain.start_cpu))
    rate = statistics.median(ours)
    print("| Backlog | scorewatch | Quix Streams | Ratio |\n|---|---|---|---|")
    print(f"| {PEER_PAIRS:,} pairs | {rate:,.0f} | {theirs:,.0f} | {rate / theirs:.1f} |\n")


def batches(broker, topic, first, size, delay=0):
    """Record batches by partition. Filling in one template is what makes 20M records quick."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    for row in range(BATCH):
        builder.append(row, row * 1000 // RATE, None, SHAPES[topic], [])
    template = bytes(builder.build())
    starts = [found.start() for found in re.finditer(re.escape(SHAPES[topic]), template)]
    places = np.add.outer(starts, np.flatnonzero(np.frombuffer(SHAPES[topic], np.uint8) == 35))
    data = np.tile(np.frombuffer(template, np.uint8), (size // BATCH, 1))
    data[:, places.ravel()] = blanks(topic, first, size).reshape(len(data), -1)
    logs = broker.topics[topic]
    found, ends = [[] for _ in logs], [log.end for log in logs]
    for number, batch in enumerate(data):
        partition, row = number % len(logs), first + number * BATCH
        millis = [(START + delay) * 1000 + at * 1000 // RATE for at in (row, row + BATCH - 1)]
        struct.pack_into(">q", batch, 0, ends[partition])
        struct.pack_into(">qq", batch, 27, *millis)
        struct.pack_into(">I", batch, 17, crc32c(batch[21:]))
        ends[partition] += BATCH
        found[partition].append((ends[partition], batch.tobytes()))
    return list(zip(logs, found, strict=True))


def publish(broker, parts):
    with broker.lock:
        for log, more in parts:
            log.batches += more


def disk_megabytes(daemon):
    return sum(file.stat().st_size for file in (daemon.path.parent / "state").iterdir()) / 1e6


def steady(pending, rounds):
    """Each round brings new predictions, and labels for as many of the oldest, which mature."""
    mature_after, rates, sizes = pending // RATE, [], []
    with LogBroker() as broker:
        for topic in SHAPES:
            broker.create_topic(topic, PARTITIONS)
        for first in range(0, pending, ROUND):
            publish(broker, batches(broker, "scored", first, min(ROUND, pending - first)))
        with meter.drained(broker, monitors(mature_after)) as drain:
            daemon = drain.daemon
            for first in range(0, rounds * ROUND, ROUND):
                parts = batches(broker, "scored", pending + first, ROUND)
                parts += batches(broker, "labels", first, ROUND, mature_after - 1)
                began = meter.cpu_seconds(daemon)
                publish(broker, parts)
                scrape = judged(daemon, first + ROUND - 2 * RATE)
                rates.append(ROUND / (meter.cpu_seconds(daemon) - began))
                sizes.append(f"{disk_megabytes(daemon):.0f}")
            assert scrape("roc_auc", window="10000") > 0.8 and not scrape("labels_late_total")
            waiting, peak = scrape("pending_predictions"), meter.megabytes(daemon, "VmHWM")
            daemon.kill()
            began = time.monotonic()
            daemon.start().when(lambda scrape: scrape("pending_predictions"))
            restore = f"{time.monotonic() - began:.1f} s ({meter.cpu_seconds(daemon):.1f} s CPU)"
            peak = max(peak, meter.megabytes(daemon, "VmHWM"))
    rate = statistics.median(rates)
    print(f"| {waiting:,.0f} | {rate:,.0f} | {peak:.0f} MB | {', '.join(sizes)} | {restore} |")
    return rate


def install_quix(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([f"{folder}/bin/pip", "install", "--quiet", QUIX], check=True)
    return f"{folder}/bin/python"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peer", "pending"])
    parser.add_argument("--quix", help="a Python that has quixstreams")
    arguments = parser.parse_args()
    subprocess.run([sys.executable, "-m", "monitor.daemon.precompile"], check=True)
    print(f"{meter.machine()}. Rates are pairs per CPU second.\n")
    if "peer" in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            beside_quix(arguments.quix or install_quix(folder))
    if "pending" in arguments.parts:
        print(f"| Pending | Rate | Peak memory | MB on disk after each {ROUND:,} pairs | Restart |")
        print("|---|---|---|---|---|")
        few, many = steady(FEW, 5), steady(MANY, 3)
        print(f"\nWith many pending, the rate is {many / few:.2f} of that with few.")


if __name__ == "__main__":
    main()
