"""Apache Kafka with three brokers that restart, die and lose records."""

import threading

import pytest
from confluent_kafka import ElectionType, Producer, TopicPartition

from monitor.events import Events
from monitor.kafka import kernels
from tests.kafka.watching import Watch, numbered
from tests.reliability.helpers import MONITOR, confusion, later
from tests.support.apache_kafka import SMALL, ApacheKafka
from tests.support.brokers import PATIENCE
from tests.support.daemon import Daemon, until
from tests.support.streams import Stream, as_json

BY_RACK = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}


@pytest.fixture
def cluster():
    with ApacheKafka(brokers=3, settings=SMALL | BY_RACK) as running:
        yield running


def wait_until_in_sync(cluster, replicas):
    until(lambda: all(len(p.isrs) == replicas for p in cluster.partitions("t").values()))


def test_the_daemon_is_exact_through_a_rolling_restart_and_a_killed_leader(cluster, tmp_path):
    cluster.create_topic("t", 6, min_insync_replicas=2)
    stream, sent, failures, stopping = Stream(rate=100), [], [], threading.Event()

    def note(error, _):
        if error:
            failures.append(error)

    def produce():
        producer = Producer(cluster.connection() | {"enable.idempotence": True})
        while not stopping.wait(0.05):
            sent.append(stream.take(60))
            for number, value in enumerate(as_json(sent[-1])):
                producer.produce("t", value, partition=number % 6, on_delivery=note)
            producer.poll(0)
        failures.extend(["unsent"] * producer.flush(PATIENCE))

    producing = threading.Thread(target=produce)
    with Daemon(tmp_path, cluster, [MONITOR]) as daemon:
        daemon.ready()
        producing.start()
        try:
            for node in cluster.nodes:
                cluster.stop(node)
                daemon.counted(60 * (len(sent) + 1))
                cluster.start(node)
                wait_until_in_sync(cluster, 3)
            cluster.kill(cluster.partitions("t")[0].leader)
            daemon.counted(60 * (len(sent) + 1))
        finally:
            stopping.set()
            producing.join()
        assert not failures
        daemon.counted(60 * len(sent))
        scrape = later(daemon)
        assert scrape("events_total") == 60 * len(sent)
        assert scrape.confusion("24h") == confusion(Events.concat(sent))
        assert scrape("kafka_up") == 1 and not scrape.by("reason", "kafka_gaps_total")
        ends = cluster.end_offsets("t")
        until(lambda: cluster.committed("scorewatch", "t", 6) == ends)


def test_a_follower_is_read_until_it_stops_and_then_it_leads_without_the_last_records(cluster):
    cluster.create_topic("t", replicas=[1, 2])
    cluster.send("t", numbered(0, 10))
    with Watch(cluster, client={"client_rack": "rack-2"}) as watch:
        watch.expect(numbered(0, 10))
        assert watch.reader._topics["t"].state[0, kernels.REPLICA] == 2
        cluster.stop(2)
        cluster.send("t", numbered(10, 20))
        watch.expect(numbered(0, 20))
        assert not watch.gaps

        cluster.kill(1)
        cluster.start(2)
        until(lambda: cluster.partitions("t")[0].leader == -1)
        cluster.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition("t", 0)]).result(PATIENCE)
        cluster.send("t", numbered(20, 50))  # past the reader's position
        watch.expect(numbered(0, 50))
        assert watch.gaps == [(0, "truncated", 0)]
