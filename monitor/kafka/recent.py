"""A topic's newest records, for `scorewatch check --connect`."""

import time

import numpy as np

from monitor.config.schema import KafkaSettings
from monitor.decode.records import Packed, RecordParts, Records
from monitor.errors import RunError
from monitor.kafka.batches import RecordBuffer
from monitor.kafka.reader import NO_ANSWER, TopicReader

_TIMEOUT = 15.0  # seconds


def recent(kafka: KafkaSettings, topic: str, count: int, parts: RecordParts | bool) -> Records:
    """Up to `count` of a topic's newest records, or RunError with the reason there are none."""
    parts = RecordParts(parts) if isinstance(parts, bool) else parts
    reader = TopicReader(kafka, {topic: parts}, {}, back=count, quiet=True)
    deadline = time.monotonic() + _TIMEOUT
    newest = RecordBuffer(parts).take()
    try:
        while not reader.started():
            for fetched in reader.poll(0.05):
                newest = _newest([newest, fetched.records], count)
            status = reader.status()
            late = time.monotonic() > deadline
            failed = not status.up and status.problem not in (None, NO_ANSWER)
            if status.missing or failed or (late and not len(newest)):
                raise RunError(f"Kafka: {status.problem or f'topic {topic} sent nothing in time'}")
            if late:
                break
    finally:
        reader.close()
    return newest


def _newest(parts: list[Records], count: int) -> Records:
    """The `count` latest rows by time, in their given order."""
    rows = [(part, row) for part in parts for row in range(len(part))]
    times = np.concatenate([part.time_ms for part in parts])
    chosen = np.sort(np.argsort(times, kind="stable")[max(len(times) - count, 0) :])
    rows = [rows[index] for index in chosen]
    keyed = parts[0].keys is not None
    return Records(
        values=Packed.of([part.values[row] for part, row in rows]),
        tombstone=np.concatenate([part.tombstone for part in parts])[chosen],
        keys=Packed.of([part.keys[row] for part, row in rows if part.keys]) if keyed else None,
        partition=np.concatenate([part.partition for part in parts])[chosen],
        offset=np.concatenate([part.offset for part in parts])[chosen],
        time_ms=times[chosen],
    )
