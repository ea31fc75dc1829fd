"""What an expert would script instead. Each runs in a process of its own and prints its result.

python -m benchmarks.peers tuned|river ADDRESS WORKLOAD_JSON
"""

import gc
import json
import sys
import time
from collections import defaultdict
from datetime import datetime
from itertools import count

import msgspec
import numpy as np

from benchmarks.workloads import TOPIC, Workload

BINS = 1024
PANE_SECONDS = 120
ROUND = 1000  # messages a call. With the queue below, the fastest of the settings tried


def consumer(address, work):
    from confluent_kafka import Consumer, TopicPartition

    client = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": "peer",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "check.crcs": True,
            # A short queue that is refilled at once keeps messages in the processor's cache.
            "queued.min.messages": 1000,
            "fetch.queue.backoff.ms": 1,
            "fetch.max.bytes": 1_000_000,
            "log_level": 0,
        }
    )
    client.assign([TopicPartition(TOPIC, p, 0) for p in range(work.partitions)])
    return client


def event_type(work):
    score, label = [("score", float)], [("label", str if work.text else int)]
    if work.nested:
        score = [("prediction", msgspec.defstruct("Prediction", score, gc=False))]
        label = [("outcome", msgspec.defstruct("Outcome", label, gc=False))]
    fields = score + label + [("ts", datetime)] * work.text
    fields += [("country", str)] * bool(work.segments) + [("model", str)] * (work.monitors > 1)
    return msgspec.defstruct("Event", fields, gc=False)


def tuned(address, work):
    """confluent-kafka, msgspec and `np.bincount` over uniform bins. No alerts and no state."""
    decoder, client = msgspec.json.Decoder(event_type(work)), consumer(address, work)
    groups, codes = max(work.segments, work.monitors), defaultdict(count().__next__)
    panes = defaultdict(lambda: np.zeros(groups * 2 * BINS, np.int64))
    gc.disable()
    began, read = time.process_time(), 0
    while read < work.events:
        values = [m.value() for m in client.consume(min(ROUND, work.events - read), 1)]
        read += len(values)
        try:
            events = decoder.decode_lines(b"\n".join(values))
        except msgspec.DecodeError:
            events = []
            for value in values:
                try:  # noqa: SIM105, as `suppress` costs more than the decoding
                    events.append(decoder.decode(value))
                except msgspec.DecodeError:
                    pass
        if not (n := len(events)):
            continue
        if work.nested:
            score, label = [e.prediction.score for e in events], [e.outcome.label for e in events]
        else:
            score = [e.score for e in events]
            label = [e.label == "fraud" for e in events] if work.text else [e.label for e in events]
        index = (np.fromiter(score, float, n) * BINS).astype(np.int64) * 2
        index += np.frombuffer(bytes(label), np.uint8)
        if groups > 1:
            named = (
                [codes[e.country] for e in events]
                if work.segments
                else [codes[e.model] for e in events]
            )
            index += np.fromiter(named, np.int64, n) * 2 * BINS
        pane = np.zeros(1, np.int64)
        if work.text:
            pane = np.fromiter([e.ts.timestamp() for e in events], float, n) // PANE_SECONDS
        for number in np.unique(pane) if pane.min() < pane.max() else pane[:1]:
            own = index[pane == number] if pane.min() < pane.max() else index
            if groups > 1:  # bincount would clear and add every group's bins each time
                np.add.at(panes[number], own, 1)
            else:
                panes[number] += np.bincount(own, minlength=2 * BINS)
    return time.process_time() - began, int(sum(pane.sum() for pane in panes.values()))


def river(address, work):
    """kafka-python's `poll`, `json.loads`, and River's rolling AUC, precision and recall."""
    from kafka import KafkaConsumer, TopicPartition
    from river import metrics, utils

    client = KafkaConsumer(bootstrap_servers=address, max_poll_records=5000)
    client.assign(partitions := [TopicPartition(TOPIC, p) for p in range(work.partitions)])
    for partition in partitions:
        client.seek(partition, 0)
    rolling = [utils.Rolling(m, window_size=10_000) for m in (metrics.Precision, metrics.Recall)]
    auc = utils.Rolling(metrics.ROCAUC, window_size=10_000)
    began, read = time.process_time(), 0
    while read < work.events:
        for records in client.poll(1000).values():
            for record in records:
                event = json.loads(record.value)
                auc.update(bool(event["label"]), event["score"])
                for metric in rolling:
                    metric.update(bool(event["label"]), event["score"] >= 0.5)
            read += len(records)
    return time.process_time() - began, read


if __name__ == "__main__":
    peer = {"tuned": tuned, "river": river}[sys.argv[1]]
    print(json.dumps(peer(sys.argv[2], Workload(**json.loads(sys.argv[3])))))
