"""Record batches and fetch responses built with kafka-python, and read back by the product."""

import struct

import numpy as np
from crc32c import crc32c
from kafka.protocol.consumer import FetchResponse
from kafka.record.default_records import DefaultRecordBatchBuilder

from monitor.decode.records import RecordParts
from monitor.kafka import kernels
from monitor.kafka.batches import RecordBuffer, ResponseParser
from monitor.kafka.fetch_protocol import FetchResponse as ReadResponse
from monitor.kafka.positions import Position
from monitor.kafka.topic_state import TopicState

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
EVERY_PART = RecordParts(keys=True, schema_header=True)
HEADER = 61
T0 = 1_700_000_000_000


def batch(base, values, codec="none", keys=None, producer=None, deltas=None, headers=()):
    """One batch of message format 2; with `producer`, part of a transaction."""
    transactional = producer is not None
    identity = (producer, 0, 0) if transactional else (-1, -1, -1)
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], transactional, *identity, 2**30)
    for row, value in enumerate(values):
        delta = deltas[row] if deltas else row
        builder.append(delta, T0 + base + delta, keys[row] if keys else None, value, list(headers))
    return struct.pack(">q", base) + bytes(builder.build())[8:]


def marker(base, producer, commit):
    data = bytearray(
        batch(base, [bytes(6)], keys=[struct.pack(">hh", 0, commit)], producer=producer)
    )
    data[22] |= 0x20
    return sealed(data)


def sealed(data):
    """The batch with its length and CRC made right."""
    data = bytearray(data)
    struct.pack_into(">i", data, 8, len(data) - 12)
    struct.pack_into(">I", data, 17, crc32c(data[21:]))
    return bytes(data)


def with_payload(data, codec, payload):
    """The batch's header over other bytes."""
    return sealed(data[:22] + bytes([data[22] & ~7 | CODECS[codec]]) + data[23:HEADER] + payload)


def split(log):
    batches, at = [], 0
    while at < len(log):
        batches.append(log[at : at + 12 + int.from_bytes(log[at + 8 : at + 12], "big")])
        at += len(batches[-1])
    return batches


def partition_data(partition, records, end, aborted=(), error=0):
    return FetchResponse.FetchableTopicResponse.PartitionData(
        partition_index=partition,
        error_code=error,
        high_watermark=end,
        last_stable_offset=end,
        log_start_offset=0,
        aborted_transactions=list(aborted),
        records=records,
    )


def response(partitions, version=11):
    """The bytes after a response's length: one topic with these `partition_data`."""
    topic = FetchResponse.FetchableTopicResponse(topic="t", partitions=partitions)
    answer = FetchResponse(version=version, responses=[topic])
    answer.with_header()
    return answer.encode(header=True)


def rows(records):
    """(partition, offset, time, key, value) for each record."""
    return [
        (
            int(records.partition[row]),
            int(records.offset[row]),
            int(records.time_ms[row]),
            records.keys[row] if records.keys else None,
            None if records.tombstone[row] else records.values[row],
        )
        for row in range(len(records))
    ]


def unpack(data, offsets, version=11, parts=EVERY_PART, parser=None):
    """Read a response: its rows, the offsets after it, and its refusals. None if malformed."""
    topic = TopicState("t", RecordBuffer(parts), Position(None, offsets), None)
    answer = ReadResponse(np.frombuffer(bytearray(data), np.uint8), version, 0)
    parser = parser or ResponseParser()
    parser.begin(answer.data)
    _, at = answer.topic_name(answer.topics_at)
    asked = topic.state[:, kernels.OFFSET].copy()
    if parser.scan(at, version, asked, topic.state) < 0:
        return None
    found, refused = [], []
    for _ in parser.unpack(topic.state, topic.buffer, lambda *refusal: refused.append(refusal)):
        found += rows(topic.buffer.take())
    found += rows(topic.buffer.take())
    return found, {p: int(topic.state[p, kernels.OFFSET]) for p in offsets}, refused
