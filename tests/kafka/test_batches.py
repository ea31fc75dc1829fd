"""The batch reader, against bytes from Apache Kafka and from kafka-python's writer."""

import gzip
import json
import random
import struct
import subprocess
import sys
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from kafka import codec
from kafka.protocol.consumer import FetchRequest
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from monitor.decode.records import RecordParts
from monitor.kafka import batches, compression, fetch_protocol
from monitor.kafka.batches import RecordBuffer, ResponseParser
from monitor.kafka.fetch_protocol import FetchResponse
from monitor.kafka.positions import Position
from monitor.kafka.topic_state import TopicState
from tests.kafka.watching import numbered
from tests.support import needs
from tests.support import record_batches as b

SAMPLES = [*b.CODECS, "snappy-multiblock", "lz4-multiblock", "single", "mixed", "logappendtime"]


def read(log, end, offset=0, aborted=(), **options):
    data = b.response([b.partition_data(0, log, end, aborted)], options.get("version", 11))
    found, offsets, refused = b.unpack(data, {0: offset}, **options)
    return found, offsets[0], [refusal[1:] for refusal in refused]


def values(found):
    return [row[4] for row in found]


@pytest.fixture
def reference():
    return needs.reference("kafka-batches")


def java_rows(path, offset):
    listed = map(json.loads, path.read_text("utf-8").splitlines())
    return [
        (0, r["offset"], r["timestamp"], (r["key"] or "").encode(), value)
        for r in listed
        for value in [None if r["value"] is None else r["value"].encode()]
        if r["offset"] >= offset
    ]


@pytest.mark.parametrize("name", [*SAMPLES, "compacted"])
def test_agrees_with_the_java_consumer(reference, name):
    log = (reference / f"{name}.log").read_bytes()
    for offset in (0, 55, 299):
        assert read(log, 300, offset) == (java_rows(reference / f"{name}.jsonl", offset), 300, [])


def test_agrees_with_the_java_consumer_on_transactions(reference):
    log = b.split((reference / "transactions.log").read_bytes())
    lists = json.loads((reference / "transactions.aborted.json").read_text())
    assert len(lists) == 2
    for offset, listed in ((item["fetch_offset"], item["aborted_transactions"]) for item in lists):
        aborted = [(item["producer_id"], item["first_offset"]) for item in listed]
        sent = [x for x in log if int.from_bytes(x[:8]) + int.from_bytes(x[23:27]) >= offset]
        expected = java_rows(reference / "transactions.jsonl", offset)
        assert read(b"".join(sent), 310, offset, aborted) == (expected, 310, [])


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_transactions_keep_only_committed_records(seed):
    rng = random.Random(seed)
    log, kept, aborted, open_ = [], [], [], {}
    while len(log) < 80 or open_:
        at, producer = len(log), rng.choice([None, 0, 1, 2])
        if producer in open_ and rng.random() < 0.4:
            offsets, commit = open_.pop(producer), rng.random() < 0.5
            log.append(b.marker(at, producer, commit))
            kept += offsets * commit
            aborted += [(producer, offsets[0])] * (not commit)
        else:
            log.append(b.batch(at, [b"x" * 99], rng.choice(list(b.CODECS)), producer=producer))
            (kept if producer is None else open_.setdefault(producer, [])).append(at)
    found, after, refused = read(b"".join(log), len(log), 0, aborted, version=[4, 13][seed % 2])
    assert ([row[1] for row in found], after, refused) == (sorted(kept), len(log), [])


@pytest.mark.parametrize("version", [*range(4, 12), 13])
def test_each_fetch_version_matches_kafka_python(version):
    wanted = fetch_protocol.FetchTopic(
        "t", str(UUID(int=5)), np.array([3, 1]), np.array([7, -1]), 900
    )
    request = fetch_protocol.FetchRequest(
        version, [wanted], 5000, {"client_id": "me", "client_rack": "a"}
    )
    kind = FetchRequest.FetchTopic.FetchPartition
    entries = [
        kind(partition=p, current_leader_epoch=epoch, fetch_offset=at, partition_max_bytes=900)
        for p, epoch, at in [(3, 7, 2**40), (1, -1, 0)]
    ]
    stock = FetchRequest(
        version=version,
        max_wait_ms=25,
        min_bytes=1,
        max_bytes=5000,
        isolation_level=1,
        topics=[FetchRequest.FetchTopic(topic="t", topic_id=UUID(int=5), partitions=entries)],
        rack_id="a",
    )
    stock.with_header(correlation_id=9, client_id="me")
    assert request.encode(9, [[2**40, 0]], 25) == stock.encode(header=True, framed=True)
    assert values(read(b.batch(0, [b"a", None]), 2, version=version)[0]) == [b"a", None]


def test_tagged_fields_are_passed_over():
    moved = b.partition_data(0, None, -1, error=6)
    moved.current_leader = type(moved).LeaderIdAndEpoch(leader_id=2, leader_epoch=5)
    data = b.response([moved, b.partition_data(1, b.batch(0, [b"a"]), 1)], 13)
    assert b"\x01\x01\x09\0\0\0\x02" in data
    assert b.unpack(data, {0: 0, 1: 0}, 13) == ([(1, 0, b.T0, b"", b"a")], {0: 0, 1: 1}, [])


def test_a_cut_off_last_batch_is_left_for_the_next_fetch():
    first, second = b.batch(0, numbered(0, 3)), b.batch(3, numbered(3, 6))
    for size in range(len(second)):
        found, after, refused = read(first + second[:size], 6)
        assert (values(found), after, refused) == (numbered(0, 3), 3, [])


def test_a_batch_written_during_the_fetch_is_left_for_the_next():
    log = b.batch(0, [b"a"]) + b.batch(1, [b"b"])
    assert read(log, 1)[1:] == (1, [])
    assert read(log[len(log) // 2 :], 1, offset=1) == ([], 1, [])


def test_headers_are_skipped_unread():
    data = b.batch(0, [b"a", b"b"], headers=[("QQ", b"v")]).replace(b"QQ", b"\xff\xfe")
    assert values(read(b.sealed(data), 2)[0]) == [b"a", b"b"]


def test_a_schema_id_header_is_put_before_the_value():
    name = "__value_schema_id"
    headers = [
        ("trace", b"x" * 200),
        (name, b"old"),
        ("null", None),
        (name, b"ID"),
        (name[1:], b"y"),
    ]
    log = b.batch(0, [b"a", None, b""], headers=headers) + b.batch(3, [b"b"], headers=headers[:1])
    assert values(read(log, 4)[0]) == [b"IDa", None, b"ID", b"b"]
    assert values(read(log, 4, parts=RecordParts())[0]) == [b"a", None, b"", b"b"]


def test_one_crc_call_checks_a_whole_response(monkeypatch):
    calls = []
    monkeypatch.setattr(batches, "crc32c", lambda data: calls.append(1) or b.crc32c(data))
    log = b"".join(b.batch(at, [b"%d" % at]) for at in range(50))
    data = b.response([b.partition_data(p, log[:-9], 50) for p in range(3)])
    assert len(b.unpack(data, dict.fromkeys(range(3), 0))[0]) == 3 * 49
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["none", "zstd"])
def test_any_damaged_byte_under_the_crc_refuses_that_batch_alone(name):
    first, bad, last = (b.batch(at, numbered(at, at + 4, 30), name) for at in (0, 4, 8))
    for place in range(17, len(bad)):
        damaged = bad[:place] + bytes([bad[place] ^ 4]) + bad[place + 1 :]
        found, after, refused = read(first + damaged + last, 12)
        assert (values(found), after) == (numbered(0, 4, 30), 4)
        refused = refused or read(damaged + last, 12, 4)[2]
        assert [(reason, 4 < to <= 8) for reason, _, to in refused] == [("corrupt_batch", True)]


@pytest.mark.parametrize("name", ["gzip", "snappy", "lz4", "zstd"])
def test_the_limit_on_expansion(name, monkeypatch):
    plain = b.batch(0, [bytes(600_000)])
    data = b.with_payload(plain, name, getattr(codec, f"{name}_encode")(plain[b.HEADER :]))
    monkeypatch.setattr(compression, "MAX_BATCH_BYTES", len(plain) - b.HEADER)
    assert values(read(data, 1)[0]) == [bytes(600_000)]
    monkeypatch.setattr(compression, "MAX_BATCH_BYTES", len(plain) - b.HEADER - 1)
    assert read(data, 1) == ([], 0, [("batch_too_large", 0, 1)])


@pytest.mark.parametrize("name", ["gzip", "lz4", "zstd"])
def test_a_payload_may_be_several_frames(name):
    plain, squeeze = b.batch(0, numbered(0, 9)), getattr(codec, f"{name}_encode")
    data = b.with_payload(plain, name, squeeze(plain[b.HEADER : 80]) + squeeze(plain[80:]))
    assert values(read(data, 9)[0]) == numbered(0, 9)


def test_a_lying_record_count_allocates_nothing():
    plain = b.batch(0, [b"a"])
    for count, reason in [(2, "corrupt_batch"), (-1, "corrupt_batch"), (2**30, "batch_too_large")]:
        data = b.sealed(plain[:57] + struct.pack(">i", count) + plain[61:])
        assert read(data, 1) == ([], 0, [(reason, 0, 1)])


def test_a_response_larger_than_a_round_comes_in_several():
    wanted = numbered(0, 30, 500_000) + numbered(30, 31, 9_000_000)
    plain = [b.batch(at, [value]) for at, value in enumerate(wanted)]
    packed = [b.with_payload(x, "gzip", gzip.compress(x[b.HEADER :], 1)) for x in plain]
    for log in (plain, packed):
        assert values(read(b"".join(log), 31)[0]) == wanted


@pytest.mark.parametrize("magic", [0, 1])
def test_old_message_formats_are_refused_as_one_run(magic):
    builder = LegacyRecordBatchBuilder(magic, 0, 2**20)
    for offset in range(5):
        builder.append(offset, b.T0, None, b"old")
    log = b.batch(0, [b"new"]) + bytes(builder.build())[-4 * builder.size() // 5 :]
    found, after, refused = read(log + b.batch(5, [b"new"]), 6)
    assert (values(found), after, refused) == ([b"new"], 1, [("old_format", 1, 5)])


def test_fuzzing_with_bounds_checks():
    command = [sys.executable, "-m", "tests.kafka.fuzz_batches", "1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert all(word in done.stdout for word in ("corrupt_batch", "malformed response", "read"))


def test_headers_are_handed_over_beside_keys_and_values():
    headers = [("id", b"first"), ("idx", b"other"), ("kind", None), ("id", b"a\nb")]
    log = b.batch(0, [b"v", None], keys=[b"k", None], headers=headers) + b.batch(2, [b"w"])
    buffer = RecordBuffer(RecordParts(keys=True, headers=("id", "kind", "absent")))
    topic = TopicState("t", buffer, Position(None, {0: 0}), None)
    data = np.frombuffer(bytearray(b.response([b.partition_data(0, log, 3)])), np.uint8)
    answer = FetchResponse(data, 11, 0)
    parser = ResponseParser()
    parser.begin(answer.data)
    parser.scan(answer.topic_name(answer.topics_at)[1], 11, np.zeros(1, np.int64), topic.state)
    assert not list(parser.unpack(topic.state, buffer, pytest.fail))
    records = buffer.take()
    assert (records.keys.texts(), records.values.texts()) == (["k", "", ""], ["v", "", "w"])
    found = {name: column.texts() for name, column in records.headers.items()}
    assert found == {"id": ["a\nb", "a\nb", ""], "kind": [""] * 3, "absent": [""] * 3}
