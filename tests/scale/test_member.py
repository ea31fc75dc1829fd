"""What a member of the workers' group is given, and what it leaves for the next one."""

import uuid
from contextlib import closing
from unittest.mock import patch

import pytest
from kafka.errors import IncompatibleBrokerVersion

from monitor.config.schema import KafkaSettings
from monitor.kafka.reader import Position
from monitor.scale.member import Member
from tests.support.brokers import Noida
from tests.support.daemon import until
from tests.support.scripted_broker import Scripted

TXN_OFFSET_COMMIT = 28


@pytest.fixture
def name(broker):
    """Of a topic with one partition and ten records, and of a group."""
    broker.create_topic(name := f"t{uuid.uuid4().hex}", 1)
    broker.send(name, [b"x"] * 10)
    return name


def member(broker, name, start="earliest"):
    kafka = KafkaSettings(broker.address, start, name, client={"metadata_max_age_ms": 200})
    return closing(Member(kafka, [name]))


def given(member, name, partitions):
    until(lambda: (now := member.poll()) and now.partitions == {name: partitions})
    return member.poll().positions[name]


def test_a_new_partition_is_noticed_and_read_from_its_start(broker, name):
    with member(broker, name, "latest") as first:
        position = given(first, name, {0})
        assert position.offsets == {0: 10}
        first.commit([], {name: position})
        broker.grow_topic(name, 2)
        broker.send(name, [b"x"] * 5, partition=1)
        assert given(first, name, {0, 1}).offsets == {0: 10}
    with member(broker, name, "latest") as second:
        assert given(second, name, {0, 1}).offsets == {0: 10}


def test_the_next_owner_learns_which_log_was_read(broker, name):
    position = Position(str(uuid.uuid4()), {0: 7}, {0: 0})
    with member(broker, name) as first:
        assert given(first, name, {0}) == Position(None, {})
        with patch.object(first._producer, "commit_with", wraps=first._producer.commit_with) as spy:
            first.commit([], {name: position})
    assert [sent.leader_epoch for sent in spy.call_args.args[0].values()] == [0]
    with member(broker, name) as second:
        found = given(second, name, {0})
        assert found == position
        assert found.epochs == {0: 0} or isinstance(broker, Noida)  # which keeps no epochs


def test_a_broker_that_cannot_fence_a_stalled_worker_is_refused():
    with (
        Scripted(versions={TXN_OFFSET_COMMIT: 2}) as old,
        pytest.raises(IncompatibleBrokerVersion),
    ):
        Member(KafkaSettings(old.address), ["t"])
