"""What a member of the workers' group is given, and what it leaves for the next one."""

from contextlib import closing

import pytest
from kafka.errors import CommitFailedError, IncompatibleBrokerVersion, ProducerFencedError

from monitor.config.schema import KafkaSettings
from monitor.kafka.reader import Position
from monitor.scale.group_offsets import TopicsRead
from monitor.scale.member import Member
from tests.support.daemon import until
from tests.support.scripted_broker import Scripted

TXN_OFFSET_COMMIT = 28


@pytest.fixture
def join(kafka):
    """Makes a member that has no memory of earlier ones. Topic `t` has ten records."""
    kafka.create_topic("t")
    kafka.create_topic("summaries")
    kafka.send("t", [b"x"] * 10)

    def member(start="earliest", topics=("t",), **client):
        client |= {"metadata_max_age_ms": 200, "heartbeat_interval_ms": 100}
        settings = KafkaSettings(kafka.address, start, "g", "summaries", client=client)
        return closing(Member(settings, topics, TopicsRead(topics)))

    return member


def given(member, partitions, topic="t"):
    until(lambda: (now := member.poll()) and now.partitions.get(topic) == partitions)
    return member.poll().positions[topic]


def test_a_new_partition_is_noticed_and_read_from_its_start(kafka, join):
    with join("latest") as first:
        position = given(first, {0})
        assert position.offsets == {0: 10}
        first.commit([], {"t": position})
        kafka.grow_topic("t", 2)
        kafka.send("t", [b"x"] * 5, partition=1)
        assert given(first, {0, 1}).offsets == {0: 10}
    with join("latest") as second:
        assert given(second, {0, 1}).offsets == {0: 10}


def test_the_next_owner_learns_which_log_was_read(join):
    position = Position("an id", {0: 7}, {0: 0})
    with join() as first:
        assert given(first, {0}) == Position(None, {})
        first.commit([], {"t": position})
    with join() as second:
        found = given(second, {0})
        assert (found, found.epochs) == (position, {0: 0})


def test_latest_skips_a_new_topics_past_but_nothing_of_a_recreated_one(kafka, join):
    with join("latest") as first:
        first.commit([], {"t": given(first, {0})})
    kafka.delete_topic("t")
    for topic in "t", "new":
        kafka.create_topic(topic, 2)
        kafka.send(topic, [b"x"] * 10)
    with join("latest", ["t", "new"]) as second:
        assert given(second, {0, 1}, "new").offsets == {0: 5, 1: 5}
        assert (given(second, {0, 1}).offsets, second.poll().recreated) == ({}, {"t"})
        second.commit([], {"t": Position("new id", {0: 3})})
    with join("latest") as third:  # partition 1 had an owner that never committed
        assert (given(third, {0, 1}).offsets, third.poll().recreated) == ({0: 3}, set())


def test_offsets_of_a_deleted_topic_that_land_in_its_successor_are_not_used(kafka, join):
    kafka.grow_topic("t", 2)
    with join("latest") as first:
        given(first, {0, 1})
        first.commit([], {"t": Position("old id", {1: 900})})
    with join("latest") as second:
        assert given(second, {0, 1}).topic_id == "old id"  # so the reader sees that it is gone
        second.commit([], {"t": Position("new id", {0: 3})})
    with join("latest") as third:
        assert given(third, {0, 1}) == Position("new id", {0: 3})


def test_a_member_that_has_lost_its_partitions_cannot_commit(kafka, join, monkeypatch):
    """The broker alone must refuse it, as a frozen worker does not know what it has missed."""
    with join() as first:
        given(first, {0})
        monkeypatch.setattr("monitor.scale.member._PROCESS_ID", "another")
        with join() as second:
            old = first.poll()
            until(lambda: first.poll() not in (None, old) and second.poll())
            monkeypatch.setattr(first, "_assignment", old)
            with pytest.raises(CommitFailedError):
                first.commit([], {"t": Position(None, {0: 10})})
    assert kafka.committed("g.workers", "t", 1)[0] < 0


def test_a_static_members_successor_fences_it_and_does_not_wait(join):
    keys = {"group_instance_id": "a", "session_timeout_ms": 2000}
    with join(**keys) as first:
        given(first, {0})

        def stall_midway():
            yield "m", b"summary"
            first._producer.flush()
            with join(**keys) as second:
                assert given(second, {0}).offsets == {}

        with pytest.raises(ProducerFencedError):
            first.commit(stall_midway(), {"t": Position(None, {0: 10})})


def test_a_broker_that_cannot_fence_a_stalled_worker_is_refused():
    with (
        Scripted(versions={TXN_OFFSET_COMMIT: 2}) as old,
        pytest.raises(IncompatibleBrokerVersion),
    ):
        Member(KafkaSettings(old.address), ["t"], TopicsRead(["t"]))
