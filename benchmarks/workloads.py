"""The backlogs that the throughput benchmark drains."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import numpy as np

from tests.support.streams import binormal

TOPIC = "scored"


@dataclass(frozen=True)
class Workload:
    name: str
    events: int = 3_000_000
    broker: str = "kafka"  # or "mock": librdkafka's, which sends one batch a partition at a time
    format: str = "json"
    padding: int = 0  # features in each event that nobody reads
    nested: bool = False
    text: bool = False  # text labels and ISO timestamps
    codec: str = "none"
    batch: int = 300
    partitions: int = 32
    segments: int = 0
    monitors: int = 1  # each for its own model, all on one topic
    bad: float = 0.0
    rate: float = 100_000  # events a second of event time


HEADLINE = Workload("50-byte events")

TABLE = [
    HEADLINE,
    Workload("1 kB events", 400_000, padding=60, batch=16),
    Workload("nested fields", nested=True),
    Workload("text labels, ISO timestamps", text=True),
    *(Workload(codec, codec=codec) for codec in ("gzip", "snappy", "lz4", "zstd")),
    Workload("1 record a batch", 1_000_000, batch=1),
    Workload("20 records a batch", batch=20),
    Workload("1 partition", partitions=1),
    Workload("64 partitions", partitions=64),
    Workload("50 segments", segments=50),
    Workload("1,000 segments", 10_000_000, segments=1000),
    Workload("20 monitors", monitors=20),
    Workload("1% bad events", bad=0.01),
    Workload("a month of history at 1 event a second", rate=1),
    Workload("on librdkafka's mock", 2_560_000, "mock"),
]


def monitors(work: Workload) -> list[dict]:
    """The daemon's config for a workload: default windows, alerts on."""
    monitor = {"topic": TOPIC, "format": work.format}
    if work.nested:
        monitor["fields"] = {"score": "prediction.score", "label": "outcome.label"}
    if work.text:
        monitor |= {"fields": {"timestamp": "ts"}, "positive_label": "fraud"}
    if work.segments:
        monitor |= {"segment_by": ["country"], "max_segments": max(200, work.segments)}
    if work.monitors == 1:
        return [{"name": "m0", **monitor}]
    return [{"name": f"m{i}", "where": {"model": f"m{i}"}, **monitor} for i in range(work.monitors)]


def documents(work: Workload, times: np.ndarray, random: np.random.Generator) -> list[dict]:
    size = len(times)
    score, label = binormal(random, size)
    columns = {"score": score.tolist(), "label": label.tolist()}
    if work.text:
        columns["label"] = np.array(["legit", "fraud"])[label].tolist()
        columns["ts"] = [datetime.fromtimestamp(t, UTC).isoformat() for t in times.tolist()]
    if work.nested:
        columns = {
            "prediction": [{"score": s, "version": 3} for s in columns["score"]],
            "outcome": [{"label": y} for y in columns["label"]],
        }
    if work.segments:
        columns["country"] = [f"c{i}" for i in random.integers(0, work.segments, size).tolist()]
    if work.monitors > 1:
        columns["model"] = [f"m{i}" for i in random.integers(0, work.monitors, size).tolist()]
    for feature in range(work.padding):
        columns[f"x{feature}"] = random.normal(size=size).round(6).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def json_values(work: Workload, times: np.ndarray, random: np.random.Generator) -> list[bytes]:
    """With a space after each comma and colon, as `json.dumps` writes them."""
    values = [
        msgspec.json.format(msgspec.json.encode(document), indent=0)
        for document in documents(work, times, random)
    ]
    faults = [
        lambda value: value[:-9],
        lambda value: value.replace(b",", b"", 1),
        lambda value: b'{"score": "high", "label": 1}',
        lambda value: b'{"score": null, "label": 0}',
    ]
    for i, row in enumerate(np.flatnonzero(random.random(len(values)) < work.bad).tolist()):
        values[row] = faults[i % len(faults)](values[row])
    return values
