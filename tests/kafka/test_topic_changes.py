"""Topics that are recreated, grow or lose records. Each jump is counted in a gap."""

import pytest

from monitor.kafka import reader, topic_state
from monitor.kafka.reader import Position
from tests.kafka.watching import Watch, numbered
from tests.support.daemon import until
from tests.support.record_batches import T0
from tests.support.scripted_broker import METADATA


def test_a_topic_that_is_missing_then_made_deleted_and_made_again(kafka, said):
    with Watch(kafka) as watch:
        status = watch.problem("topic t does not exist")
        watch.refreshes(3)
        assert (status.up, status.missing, said("does not exist")) == (True, {"t"}, 1)
        assert "t" not in kafka.topics() and not watch.reader.started()
        kafka.create_topic("t", 2)
        kafka.send("t", numbered(0, 10))
        watch.expect(numbered(0, 10))
        kafka.delete_topic("t")
        watch.problem("topic t does not exist")
        watch.reader.commit_offsets(watch.positions)
        watch.refreshes(2)
        assert "t" not in kafka.topics()
        kafka.create_topic("t", 1)
        kafka.send("t", numbered(10, 40))
        watch.expect(numbered(0, 40))
        assert watch.gaps == [(0, "recreated", 0), (1, "recreated", 0)]
        assert watch.positions["t"].offsets == {0: 30}


@pytest.mark.parametrize("refill", [50, 3])
def test_a_topic_recreated_between_runs(kafka, refill):
    kafka.create_topic("t")
    kafka.send("t", numbered(100, 110))
    with Watch(kafka) as first:
        first.expect(numbered(100, 110))
    kafka.delete_topic("t")
    kafka.create_topic("t")
    kafka.send("t", numbered(0, refill))
    with Watch(kafka, saved=first.positions, start="latest") as watch:
        watch.expect(numbered(0, refill))
        assert watch.gaps == [(0, "recreated", 0)]


def test_a_topic_recreated_and_refilled_between_two_fetches(kafka, monkeypatch):
    monkeypatch.setattr(reader, "REFRESH_EVERY", 600)
    monkeypatch.setattr(reader, "_SLOWEST_REFRESH", 600)
    kafka.create_topic("t")
    kafka.send("t", numbered(0, 10))
    with Watch(kafka) as watch:
        watch.expect(numbered(0, 10))
        kafka.delete_topic("t")
        kafka.create_topic("t")
        kafka.send("t", numbered(10, 60))
        watch.expect(numbered(0, 60))
        assert watch.gaps == [(0, "recreated", 0)]


@pytest.mark.parametrize("saved", [{0: 4, 1: 4}, {0: 11}], ids=["fewer partitions", "shorter"])
def test_without_topic_ids_a_smaller_topic_is_a_new_one(scripted, saved):
    scripted.versions[METADATA] = 9
    scripted.create_topic("t")[0].append(numbered(0, 10))
    with Watch(scripted, saved={"t": Position(None, saved)}) as watch:
        watch.expect(numbered(0, 10))
        assert watch.gaps == [(partition, "recreated", 0) for partition in saved]


@pytest.mark.parametrize(
    ("refill", "stale_seconds"), [(None, 600), (3, 600), (30, 0)], ids=["same", "short", "late"]
)
def test_without_topic_ids_a_brief_absence_counts_nothing_twice(
    scripted, monkeypatch, refill, stale_seconds
):
    """A broker that has just started may not know a topic yet."""
    monkeypatch.setattr(topic_state, "_STALE_SECONDS", stale_seconds)
    scripted.versions[METADATA] = 9
    scripted.create_topic("t")[0].append(numbered(0, 10))
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 10))
        logs = scripted.topics.pop("t")
        watch.problem("topic t does not exist")
        watch.refreshes(3)
        with scripted.lock:
            scripted.topics["t"] = scripted.create_topic("t") if refill else logs
            scripted.topics["t"][0].append(more := numbered(10, 10 + (refill or 5)))
        watch.expect(numbered(0, 10) + more)
        assert watch.gaps == ([(0, "recreated", 0)] if refill else [])


def test_a_topic_recreated_while_the_connection_was_lost(scripted):
    scripted.create_topic("t")[0].append(numbered(0, 5))
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 5))
        with scripted.lock:
            scripted.drop_connections()
            scripted.create_topic("t")[0].append(numbered(5, 30))
        watch.expect(numbered(0, 30))


def test_new_partitions_are_read_from_their_start(kafka):
    kafka.create_topic("t")
    with Watch(kafka, start="latest") as watch:
        watch.expect([])
        kafka.grow_topic("t", 3)
        kafka.send("t", numbered(0, 30))
        watch.expect(numbered(0, 30))
        assert (watch.positions["t"].offsets, watch.gaps) == ({0: 10, 1: 10, 2: 10}, [])


def test_records_that_expire_while_their_partition_is_held(kafka):
    kafka.create_topic("t", retention_ms=3_600_000, segment_ms=1000)
    with Watch(kafka) as watch:
        watch.reader.hold("t", {0})
        watch.until(lambda: watch.positions)
        kafka.send("t", numbered(0, 40), times_ms=[T0] * 40)
        kafka.send("t", numbered(40, 50))
        until(lambda: kafka.start_offset("t", 0) == 40)
        watch.reader.hold("t", set())
        watch.expect(numbered(40, 50))
        assert watch.gaps == [(0, "retention", 40)]


def test_a_saved_position_lost_to_retention(kafka, said):
    kafka.create_topic("t")
    kafka.send("t", numbered(0, 50), batch_num_messages=10)
    kafka.delete_records("t", 0, 35)
    with Watch(kafka, saved={"t": Position(None, {0: 12})}) as watch:
        watch.expect(numbered(35, 50))
        assert (watch.gaps, said("from offset 12 to 35")) == ([(0, "retention", 23)], 1)
    with Watch(kafka) as watch:
        watch.expect(numbered(35, 50))
        assert not watch.gaps


@pytest.mark.parametrize("refill", [2, 40])
def test_a_new_leader_that_lost_records(scripted, refill):
    [log] = scripted.create_topic("t")
    log.append(numbered(0, 10))
    log.append(numbered(10, 20))
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 20))
        with scripted.lock:
            log.elect(keep=10)
            log.append(numbered(20, 20 + refill))
        watch.expect(numbered(0, 20 + refill))
        assert watch.gaps == [(0, "truncated", 0)]


def test_a_leader_that_lost_records_while_the_daemon_was_stopped(scripted):
    [log] = scripted.create_topic("t")
    log.append(numbered(0, 10))
    log.append(numbered(10, 20))
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 20))
    log.elect(keep=10)
    log.append(numbered(20, 50))
    with Watch(scripted, saved=watch.positions) as watch:
        watch.expect(numbered(20, 50))
        assert watch.gaps == [(0, "truncated", 0)]


def test_a_saved_position_past_the_end_counts_nothing_twice(scripted):
    [log] = scripted.create_topic("t")
    log.append(numbered(0, 10))
    with Watch(scripted, saved={"t": Position(str(scripted.ids["t"]), {0: 25})}) as watch:
        watch.until(lambda: watch.gaps)
        log.append(numbered(10, 15))
        watch.expect(numbered(10, 15))
        assert watch.gaps == [(0, "truncated", 0)]
