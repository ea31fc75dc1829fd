"""Apache Kafka with three brokers that restart, die and lose records."""

import pytest
from confluent_kafka import ElectionType, TopicPartition

from monitor.kafka import kernels
from tests.kafka.failover import LEADER, survive_broker_faults
from tests.kafka.watching import Watch, numbered
from tests.support.apache_kafka import SMALL, ApacheKafka
from tests.support.brokers import PATIENCE
from tests.support.daemon import until

pytestmark = pytest.mark.apache_kafka

BY_RACK = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}


@pytest.fixture
def cluster():
    with ApacheKafka(brokers=3, settings=SMALL | BY_RACK) as running:
        yield running


def test_the_daemon_is_exact_through_a_rolling_restart_and_a_killed_leader(cluster, tmp_path):
    rolling_restart = [(cluster.stop, node) for node in cluster.nodes]
    assert survive_broker_faults(cluster, tmp_path, [*rolling_restart, (cluster.kill, LEADER)]) > 0


def has_elected_uncleanly(cluster):
    """The request fails if it goes to the broker that has just been killed."""
    election = cluster.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition("t", 0)])
    return not election.exception(2 * PATIENCE) and cluster.partitions("t")[0].leader == 2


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
        until(lambda: has_elected_uncleanly(cluster))
        cluster.send("t", numbered(20, 50))  # past the reader's position
        watch.expect(numbered(0, 50))
        assert watch.gaps == [(0, "truncated", 0)]
