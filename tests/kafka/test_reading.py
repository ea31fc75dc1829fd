"""Reading healthy brokers on sockets."""

import random
import time

import pytest
from confluent_kafka.admin import NewTopic
from kafka import KafkaProducer, TopicPartition

from monitor.config.schema import KafkaSettings
from monitor.kafka import batches, broker_fetcher
from monitor.kafka.client import Consumer
from monitor.kafka.options import client_options
from monitor.kafka.reader import Position
from tests.kafka.watching import Watch, numbered
from tests.support.brokers import PATIENCE
from tests.support.daemon import until
from tests.support.record_batches import CODECS, T0
from tests.support.scripted_broker import FETCH, Scripted


def in_partition_order(found):
    return sorted(found, key=lambda row: row[0])


def transaction(producer, topic, values, keys=None):
    """Begin a transaction, and write these values in it."""
    producer.begin_transaction()
    for value, key in zip(values, keys or [None] * len(values), strict=True):
        producer.produce(topic, value, key, headers={"trace": b"\xff"})
    producer.flush(PATIENCE)


def agrees_with_java(kafka, topic):
    """Returns the rows. The reader gives a null key as an empty one."""
    expected = [(*row[:3], row[3] or b"", row[4]) for row in kafka.read_with_java(topic)]
    with Watch(kafka, [topic]) as watch:
        watch.expect([row[4] for row in expected])
        assert in_partition_order(watch.rows) == in_partition_order(expected)
        assert watch.reader.started() and not watch.gaps
        assert (
            watch.status.ends[topic] == watch.positions[topic].offsets == kafka.end_offsets(topic)
        )
        assert set(watch.status.lag[topic].values()) == {0}
    return expected


@pytest.mark.parametrize("time_type", ["CreateTime", "LogAppendTime"])
def test_every_codec_and_interleaved_transactions_are_read_as_by_java(kafka, time_type):
    rng = random.Random(1)
    kafka.create_topic("t", 3, message_timestamp_type=time_type)
    committing, aborting = kafka.transactional_producer(), kafka.transactional_producer()
    for codec in CODECS:
        values = [rng.choice([None, b"", b"a\nb", b"x" * rng.randrange(3000)]) for _ in range(200)]
        keys = [rng.choice([None, b"", rng.randbytes(5)]) for _ in values]
        times = [time.time() * 1000 - rng.randrange(10**6) for _ in values]
        transaction(aborting, "t", [b"aborted"] * 20, keys[:20])
        kafka.send("t", values, keys=keys, times_ms=times, compression_type=codec)
        transaction(committing, "t", values[:20], keys[:20])
        aborting.abort_transaction(PATIENCE)
        committing.commit_transaction(PATIENCE)
        committing, aborting = aborting, committing
    until(lambda: not kafka.has_open_transaction("t"))
    assert len(agrees_with_java(kafka, "t")) == 220 * len(CODECS)


def test_a_compacted_topic_is_read_as_by_java(kafka):
    kafka.create_topic("t", cleanup_policy="compact", segment_ms=1000, min_cleanable_dirty_ratio=0)
    keys = [b"%d" % (number * number % 37) for number in range(500)]
    old = [T0] * len(keys)
    kafka.send("t", [*numbered(0, 499), None], keys=keys, times_ms=old, batch_num_messages=30)
    kafka.send("t", [b"starts a new segment"], keys=[b"last"])

    def is_compacted():
        with Watch(kafka) as watch:
            watch.until(watch.reader.started)
            return len(watch.rows) == len(set(keys)) + 1

    until(is_compacted)
    assert [row[4] for row in agrees_with_java(kafka, "t")[-2:]] == [None, b"starts a new segment"]


def test_only_committed_records_count_and_lag_reaches_zero(kafka):
    kafka.create_topic("t")
    producer = kafka.transactional_producer()
    transaction(producer, "t", numbered(0, 5))
    producer.commit_transaction(PATIENCE)
    transaction(producer, "t", [b"aborted"] * 5)
    kafka.send("t", [b"behind the open transaction"])
    with Watch(kafka) as watch:
        watch.expect(numbered(0, 5))  # an open transaction is no backlog
        producer.abort_transaction(PATIENCE)
        watch.until(lambda: watch.positions["t"].offsets == {0: 13})
        transaction(producer, "t", numbered(5, 9))
        producer.commit_transaction(PATIENCE)
        watch.expect([*numbered(0, 9), b"behind the open transaction"])
        assert (watch.positions["t"].offsets, watch.gaps) == ({0: 18}, [])


def test_a_saved_position_inside_a_batch_and_a_partition_added_since(kafka):
    kafka.create_topic("t", 2)
    kafka.send("t", numbered(0, 10), 0)
    kafka.send("t", numbered(10, 20), 1)
    with Watch(kafka, saved={"t": Position(None, {0: 7})}, start="latest") as watch:
        watch.expect(numbered(7, 20))
        assert watch.positions["t"].topic_id and not watch.gaps


def test_latest_reports_its_first_position_and_reads_later_topics_whole(kafka):
    kafka.create_topic("t", 2)
    kafka.send("t", numbered(0, 10))
    with Watch(kafka, ["t", "later"], start="latest") as watch:
        watch.until(lambda: "t" in watch.positions)
        assert (watch.positions["t"].offsets, watch.rounds) == ({0: 5, 1: 5}, [0])
        assert not watch.reader.started()
        kafka.create_topic("later")
        kafka.send("later", numbered(20, 30))
        kafka.send("t", numbered(10, 20))
        watch.expect(numbered(10, 30))
        assert watch.reader.started()


@pytest.mark.parametrize("versions", [{}, {1: 4, 2: 2, 3: 4}])
def test_byte_limits_starve_no_topic_or_partition(versions):
    """Batches from one record to more than a whole fetch, on a new broker and on Kafka 0.11's."""
    rng, sent = random.Random(2), []
    with Scripted(versions=versions) as broker:
        for log in broker.create_topic("t", 5) + broker.create_topic("u", 2):
            for _ in range(12):
                count = rng.choice([1, 9, 40, 200])
                log.append(numbered(len(sent), len(sent) + count, 100))
                sent += numbered(len(sent), len(sent) + count, 100)
        limits = {"fetch_max_bytes": "15000", "max_partition_fetch_bytes": "3000"}
        with Watch(broker, ["t", "u"], client=limits) as watch:
            watch.expect(sent)
            assert not watch.gaps


def test_byte_limits_starve_nothing_on_apache_kafka(kafka):
    rng, sent = random.Random(2), []
    for topic, partitions in [("t", 5), ("u", 2)]:
        kafka.create_topic(topic, partitions)
        for batch_records in (1, 9, 40, 200):
            values = numbered(len(sent), len(sent) + 200 * partitions, rng.randrange(80, 120))
            kafka.send(topic, values, batch_num_messages=batch_records)
            sent += values
    limits = {"fetch_max_bytes": "15000", "max_partition_fetch_bytes": "3000"}
    with Watch(kafka, ["t", "u"], client=limits) as watch:
        watch.expect(sent)
        assert not watch.gaps


def test_many_topics_in_one_fetch(kafka):
    topics = [f"t{number}" for number in range(130)]
    kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics[:-1]])
    kafka.create_topic(topics[-1])
    for topic in topics[::43]:
        kafka.send(topic, [topic])
    with Watch(kafka, topics) as watch:
        watch.expect([topic.encode() for topic in topics[::43]])


def test_a_backlog_comes_in_bounded_rounds(scripted, monkeypatch):
    monkeypatch.setattr(batches, "ROUND_RECORDS", 500)
    for number, log in enumerate(scripted.create_topic("t", 4)):
        for start in range(number * 2000, (number + 1) * 2000, 100):
            log.append(numbered(start, start + 100), codec="lz4" if number % 2 else "none")
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 8000))
        assert max(watch.rounds) <= 1000


def test_held_partitions_wait_and_lose_nothing(scripted, monkeypatch):
    monkeypatch.setattr(batches, "ROUND_RECORDS", 20)
    rng = random.Random(3)
    for number, log in enumerate(scripted.create_topic("t", 3)):
        for start in range(number * 1000, (number + 1) * 1000, 10):
            log.append(numbered(start, start + 10))
    with Watch(scripted, client={"max_partition_fetch_bytes": "900"}) as watch:
        watch.reader.hold("t", {0, 1})
        watch.until(lambda: len(watch.rows) == 1000)
        assert watch.reader.behind("t") == {0, 1}
        assert watch.status.lag == {"t": {0: 1000, 1: 1000, 2: 0}}
        assert not watch.reader.caught_up("t") and not watch.reader.started()

        def shuffle():
            held, seen = {rng.randrange(2)}, len(watch.rows)
            watch.reader.hold("t", held)
            watch.poll()
            assert not held & {row[0] for row in watch.rows[seen:]}
            watch.reader.hold("t", set())
            return len(watch.rows) >= 3000

        watch.until(shuffle)
        watch.expect(numbered(0, 3000))


def test_a_live_trickle_is_fetched_at_a_steady_pace(scripted, monkeypatch):
    monkeypatch.setattr(broker_fetcher, "LIVE_PACE", 0.1)
    [log] = scripted.create_topic("t")
    scripted.edit = lambda key, data: (key == FETCH and log.append([b"x"])) or data
    began = time.monotonic()
    with Watch(scripted) as watch:
        watch.until(lambda: len(watch.rows) >= 5 and watch.reader.caught_up("t"))
    refreshes = scripted.requests[3]  # each can reveal a backlog
    assert scripted.requests[FETCH] <= (time.monotonic() - began) / 0.1 + refreshes + 3


@pytest.mark.parametrize("beside_a_busy_topic", [False, True])
def test_slow_reads_from_tiered_storage_are_waited_for(scripted, beside_a_busy_topic):
    """Kafka before 3.8 gives a remote read only as long as the fetch's wait."""
    [remote] = scripted.create_topic("t")
    [busy] = scripted.create_topic("busy")
    remote.append([b"old"])
    remote.read_ms = 700
    if beside_a_busy_topic:
        scripted.edit = lambda key, data: (key == FETCH and busy.append([b"new"])) or data

    def has_old():
        return b"old" in [row[4] for row in watch.rows]

    with Watch(scripted, ["t", "busy"]) as watch:
        watch.until(has_old)
    with Watch(scripted, ["t", "busy"], client={"fetch_max_wait_ms": "50"}) as watch:
        watch.problem("tiered storage, raise fetch_max_wait_ms")
        assert not has_old()
        remote.read_ms = 30
        watch.until(lambda: has_old() and not watch.status.problem)


def test_positions_are_committed_to_the_group(kafka):
    kafka.create_topic("t", 2)
    kafka.send("t", numbered(0, 9))
    with Watch(kafka, group="lag") as watch:
        watch.expect(numbered(0, 9))
        watch.reader.commit_offsets(watch.positions)
        watch.until(lambda: kafka.committed("lag", "t", 2) == {0: 5, 1: 4})


def test_back_starts_that_many_offsets_before_each_end(kafka):
    kafka.create_topic("t", 2)
    kafka.send("t", numbered(0, 3), 0)
    kafka.send("t", numbered(3, 100), 1)
    with Watch(kafka, back=5) as watch:
        watch.expect(numbered(0, 3) + numbered(95, 100))


def test_the_options_serve_kafka_pythons_producer_and_a_group_member(kafka):
    kafka.create_topic("t")
    options = client_options(KafkaSettings(kafka.address, client=kafka.client))
    producer = KafkaProducer(
        **{k: v for k, v in options.items() if k in KafkaProducer.DEFAULT_CONFIG}
    )
    assert producer.send("t", b"x").get(PATIENCE).offset == 0
    producer.close()
    deadline = time.monotonic() + PATIENCE
    with Consumer(group_id="workers", **options | {"auto_offset_reset": "latest"}) as member:
        member.subscribe(["t", "typo"])
        while not member.assignment() and time.monotonic() < deadline:
            member.poll(1000)
        assert member.assignment() == {TopicPartition("t", 0)}
    assert kafka.topics() == {"t"}


def test_only_assigned_partitions_are_read_and_the_rest_is_watched(scripted):
    mine, other = scripted.create_topic("t", 2)
    mine.append(numbered(0, 5))
    other.append(numbered(100, 105))
    scripted.create_topic("u")[0].append([b"unread"])
    with Watch(scripted, topics=("t", "u")) as watch:
        watch.reader.assign({"t": frozenset({0})})
        watch.until(lambda: len(watch.rows) >= 5)
        with scripted.lock:
            logs = scripted.create_topic("t", 3)
            for number, log in enumerate(logs):
                log.append(numbered(5 + 100 * number, 8 + 100 * number))
        watch.until(lambda: len(watch.rows) >= 8)
        assert watch.status.lag == {"t": {0: 0}, "u": {}} and not watch.reader.behind("t")
        assert watch.status.ends == {"t": {0: 3, 1: 3, 2: 3}, "u": {0: 1}}
        assert (watch.reader.partitions("t"), watch.gaps) == (3, [(0, "recreated", 0)])
        watch.reader.assign({})
        logs[0].append([b"unread"])
        watch.refreshes(3)
        assert [row[4] for row in watch.rows] == numbered(0, 8)
