"""Reading healthy brokers on sockets."""

import random
import time
import uuid

import confluent_kafka
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from monitor.config.schema import KafkaSettings
from monitor.errors import RunError
from monitor.kafka import batches, broker_fetcher
from monitor.kafka.client import Consumer
from monitor.kafka.options import client_options
from monitor.kafka.reader import Position
from monitor.kafka.recent import recent
from tests.kafka.watching import Watch, numbered
from tests.support.brokers import PATIENCE, Mock
from tests.support.record_batches import CODECS, T0, rows
from tests.support.scripted_broker import FETCH, Scripted


@pytest.mark.parametrize("kind", ["mock", "full"])
def test_agrees_with_stock_poll(kind, request):
    broker, rng, topic = request.getfixturevalue(kind), random.Random(1), f"t{uuid.uuid4().hex}"
    broker.create_topic(topic, 3)
    sent = []
    for codec in CODECS:
        values = [rng.choice([None, b"", b"a\nb", b"x" * rng.randrange(3000)]) for _ in range(200)]
        keys = [rng.choice([None, b"", rng.randbytes(5)]) for _ in values]
        times = [time.time() * 1000 - rng.randrange(10**6) for _ in values]
        broker.send(topic, values, keys=keys, times_ms=times, compression_type=codec)
        sent += values
    with Watch(broker, [topic]) as watch:
        watch.expect(sent)
        assert watch.reader.started()
        assert watch.status.ends[topic] == watch.positions[topic].offsets
        assert watch.status.lag == {topic: {0: 0, 1: 0, 2: 0}}
    options = client_options(KafkaSettings(broker.address, client=broker.client))
    expected, deadline = [], time.monotonic() + PATIENCE
    with KafkaConsumer(**options) as stock:
        stock.assign([TopicPartition(topic, number) for number in range(3)])
        stock.seek_to_beginning()
        while len(expected) < len(sent) and time.monotonic() < deadline:
            for part in stock.poll(100).values():
                expected += [
                    (r.partition, r.offset, r.timestamp, r.key or b"", r.value) for r in part
                ]
    assert sorted(watch.rows, key=lambda row: row[0]) == sorted(expected, key=lambda row: row[0])


def test_only_committed_records_count_and_lag_reaches_zero(full):
    topic = f"t{uuid.uuid4().hex}"
    full.create_topic(topic)

    def write(values):
        # A producer each: noida reports an abort for ever, which hides its later transactions.
        settings = {**full.connection(), "transactional.id": uuid.uuid4().hex}
        producer = confluent_kafka.Producer(settings)
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value)
        producer.flush(PATIENCE)
        return producer

    write(numbered(0, 5)).commit_transaction(PATIENCE)
    producer = write([b"aborted"] * 5)
    with Watch(full, [topic]) as watch:
        watch.expect(numbered(0, 5))  # an open transaction is no backlog
        producer.abort_transaction(PATIENCE)
        watch.until(lambda: watch.positions[topic].offsets == {0: 12})
        write(numbered(5, 9)).commit_transaction(PATIENCE)
        watch.expect(numbered(0, 9))
        assert (watch.positions[topic].offsets, watch.gaps) == ({0: 17}, [])


def test_a_saved_position_inside_a_batch_and_a_partition_added_since(mock):
    mock.create_topic("t", 2)
    mock.send("t", numbered(0, 10), 0)
    mock.send("t", numbered(10, 20), 1)
    with Watch(mock, saved={"t": Position(None, {0: 7})}, start="latest") as watch:
        watch.expect(numbered(7, 20))
        assert watch.positions["t"].topic_id and not watch.gaps


def test_latest_reports_its_first_position_and_reads_later_topics_whole(mock):
    mock.create_topic("t", 2)
    mock.send("t", numbered(0, 10))
    with Watch(mock, ["t", "later"], start="latest") as watch:
        watch.until(lambda: "t" in watch.positions)
        assert (watch.positions["t"].offsets, watch.rounds) == ({0: 5, 1: 5}, [0])
        assert not watch.reader.started()
        mock.create_topic("later")
        mock.send("later", numbered(20, 30))
        mock.send("t", numbered(10, 20))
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


def test_many_topics_in_one_fetch(mock):
    topics = [f"t{number}" for number in range(130)]
    for topic in topics:
        mock.create_topic(topic)
    for topic in topics[::43]:
        mock.send(topic, [topic])
    with Watch(mock, topics) as watch:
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


def test_a_rack_reads_from_the_replica_that_the_leader_names():
    with Mock(2) as broker:
        broker.create_topic("t")
        broker.set_leader("t", 0, 1)
        broker.set_follower("t", 0, 2)
        broker.send("t", numbered(0, 10))
        with Watch(broker, client={"client_rack": "b"}) as watch:
            watch.expect(numbered(0, 10))
            broker.set_follower("t", 0, -1)
            broker.down(2)
            broker.send("t", numbered(10, 20))
            watch.expect(numbered(0, 20))


def test_positions_are_mirrored_to_the_group(mock):
    mock.create_topic("t", 2)
    mock.send("t", numbered(0, 9))
    with Watch(mock, group="lag") as watch:
        watch.expect(numbered(0, 9))
        watch.reader.commit_offsets(watch.positions)
        watch.until(lambda: mock.committed("lag", "t", 2) == {0: 5, 1: 4})


def test_recent_gives_the_newest_records(mock):
    kafka = KafkaSettings(mock.address)
    mock.create_topic("t", 3)
    assert len(recent(kafka, "t", 5, False)) == 0
    values = numbered(0, 100)
    mock.send("t", values, keys=values, times_ms=range(T0, T0 + 100))
    found = rows(recent(kafka, "t", 5, True))
    assert sorted(row[3:] for row in found) == [(value, value) for value in values[95:]]
    with pytest.raises(RunError, match="topic typo does not exist"):
        recent(kafka, "typo", 5, False)
    mock.down()
    with pytest.raises(RunError, match="refuses connections"):
        recent(kafka, "t", 5, False)


def test_the_options_serve_kafka_pythons_producer_and_a_group_member(mock):
    mock.create_topic("t")
    mock.control("group_initial_rebalance_delay_ms", 0)
    options = client_options(KafkaSettings(mock.address, client=mock.client))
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
    assert mock.topics() == {"t"}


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
