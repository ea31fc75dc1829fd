"""The whole daemon on Avro and Protobuf, beside confluent-kafka with its own deserializers.

python -m benchmarks.formats [--runs N] [avro] [protobuf]

Each figure is events per CPU second, the median of runs that alternate on the same backlog.
"""

import argparse
import gc
import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer

from benchmarks import meter, peers
from benchmarks.throughput import backlog
from benchmarks.workloads import Workload, monitors
from tests.formats import producers
from tests.support.registry import LocalRegistry
from tests.support.streams import binormal

DISTINCT = 9600  # events that are serialized; a backlog repeats them
TABLE = [
    Workload("6 fields", 576_000, format="avro"),
    Workload("36 fields", 192_000, format="avro", padding=30, batch=50),
    Workload("6 fields", 1_440_000, format="protobuf"),
    Workload("36 fields", 864_000, format="protobuf", padding=30, batch=50),
]
TYPES = {  # in Avro, and in Protobuf
    "id": ("string", "string"),
    "score": ("float", "float"),
    "label": (["null", "int"], "optional int32"),
    "ts": ({"type": "long", "logicalType": "timestamp-millis"}, "int64"),
    "country": ("string", "string"),
    "model": ("string", "string"),
}


def fields(work):
    return TYPES | {f"x{n}": (["null", "double"], "optional double") for n in range(work.padding)}


def message_class(work):
    listed = enumerate(fields(work).items(), 1)
    body = "".join(f"{kind} {name} = {n};" for n, (name, (_, kind)) in listed)
    with TemporaryDirectory() as folder:
        Path(folder, "event.proto").write_text(f'syntax = "proto3"; message Event {{ {body} }}')
        return producers.compile_proto(Path(folder), "event.proto")("Event")


def serialized(work, registry):
    rng, (scores, labels) = random.Random(0), binormal(np.random.default_rng(0), DISTINCT)
    events = [
        {
            "id": f"{rng.getrandbits(64):016x}",
            "score": score,
            "label": label,
            "ts": 1_700_000_000_000 + row,
            "country": rng.choice(["DE", "FR", "US"]),
            "model": "fraud",
            **{f"x{n}": rng.random() for n in range(work.padding)},
        }
        for row, (score, label) in enumerate(zip(scores.tolist(), labels.tolist(), strict=True))
    ]
    if work.format == "avro":
        schema = producers.record("Event", **{name: of[0] for name, of in fields(work).items()})
        return producers.avro_values(registry, schema, events)
    kind = message_class(work)
    return producers.protobuf_values(registry, [kind(**event) for event in events])


def peer(address, url, work):
    """CPU seconds and events counted: the tuned consumer, its deserializer and `np.bincount`."""
    if is_avro := work.format == "avro":
        read = AvroDeserializer(SchemaRegistryClient({"url": url}), conf=producers.BY_TOPIC)
    else:  # without a registry client it never looks a schema up, which is its fastest setting
        read = ProtobufDeserializer(message_class(work), dict(producers.BY_TOPIC))
    client, context = peers.consumer(address, work), producers.CONTEXT
    counts = np.zeros(2 * peers.BINS, np.int64)
    gc.disable()
    began, left = time.process_time(), work.events
    while left:
        events = [read(m.value(), context) for m in client.consume(min(peers.ROUND, left), 1)]
        left -= len(events)
        if is_avro:
            score, label = [e["score"] for e in events], [e["label"] for e in events]
        else:
            score, label = [e.score for e in events], [e.label for e in events]
        index = (np.fromiter(score, float, len(score)) * peers.BINS).astype(np.int64) * 2
        counts += np.bincount(index + np.frombuffer(bytes(label), np.uint8), minlength=len(counts))
    return time.process_time() - began, int(counts.sum())


def compare(work, runs):
    ours, theirs = [], []
    with LocalRegistry() as registry:
        values, kafka = serialized(work, registry), {"schema_registry": {"url": registry.url}}
        with backlog(work, lambda _, times, __: values * (len(times) // DISTINCT)) as broker:
            job = json.dumps([broker.address, registry.url, vars(work)])
            command = [sys.executable, "-m", "benchmarks.formats", "--peer", job]
            for _ in range(runs):
                done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
                cpu, counted = json.loads(done.stdout)
                theirs.append(work.events / cpu)
                with meter.drained(broker, monitors(work), kafka=kafka) as drain:
                    assert drain.scrape("events_total") == counted == work.events
                    ours.append(work.events / drain.cpu)
    rate, peer_rate = statistics.median(ours), statistics.median(theirs)
    print(
        f"| {work.format}, {work.name} | {rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:.2f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["avro", "protobuf"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        address, url, work = json.loads(arguments.peer)
        print(json.dumps(peer(address, url, Workload(**work))))
        return
    subprocess.run([sys.executable, "-m", "monitor.daemon.precompile"], check=True)
    print(f"{meter.machine()}\n\n| Events | scorewatch | Peer | Ratio |\n|---|---|---|---|")
    for work in TABLE:
        if work.format in arguments.formats:
            compare(work, arguments.runs)


if __name__ == "__main__":
    main()
