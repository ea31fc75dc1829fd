"""Brokers that are down, move or refuse. Each record is still read exactly once."""

import gc
import os
import random
import socket
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from kafka.errors import KafkaError

from monitor.config.schema import KafkaSettings
from monitor.kafka import client, reader
from monitor.kafka.client import Consumer
from monitor.kafka.error_hints import Address, BrokerError
from monitor.kafka.options import client_options
from tests.kafka.watching import Watch, numbered
from tests.support.brokers import PATIENCE, Mock, free_port
from tests.support.daemon import Daemon, until
from tests.support.scripted_broker import FETCH, METADATA

COMMIT = 8  # the API key


def resources():
    return threading.active_count(), len(os.listdir("/dev/fd"))


def test_down_at_the_start_and_again_later(mock, said, caplog):
    mock.create_topic("t", 2)
    mock.send("t", numbered(0, 10))
    mock.down()
    with Watch(mock) as watch:
        assert not watch.problem("refuses connections").up
        watch.refreshes(3)
        assert said("refuses connections") == 1
        mock.up()
        watch.expect(numbered(0, 10))
        mock.down()
        watch.until(lambda: not watch.status.up)
        assert not watch.reader.caught_up("t") and watch.reader.started()
        mock.up()
        mock.send("t", numbered(10, 20))
        watch.expect(numbered(0, 20))
        assert not watch.gaps and said("reading t again") >= 1
    assert {record.name for record in caplog.records} == {"scorewatch"}


def test_connections_cut_at_random_under_load(scripted):
    rng, sent = random.Random(4), []
    logs = scripted.create_topic("t", 4)

    def grow_and_cut(key, data):
        if len(sent) >= 3000:
            return data
        for log in logs:
            values = numbered(len(sent), len(sent) + rng.randint(1, 30), 40)
            log.append(values, codec=rng.choice(["none", "lz4"]))
            sent.extend(values)
        if rng.random() < 0.1:
            rng.choice(logs).elect(keep=3000 * 2)
        if rng.random() < 0.1:
            scripted.drop_connections()
        return data

    scripted.edit = grow_and_cut
    with Watch(scripted, client={"max_partition_fetch_bytes": "2000"}) as watch:
        watch.until(lambda: len(sent) >= 3000)
        with scripted.lock:
            total = len(sent)
        watch.expect(numbered(0, total, 40))
        assert not watch.gaps


def test_outages_leak_no_thread_or_descriptor(mock):
    mock.create_topic("t")
    gc.collect()
    gc.disable()  # closing must not be left to the collector
    try:
        before = resources()
        with Watch(mock) as watch:
            for _ in range(4):
                watch.expect([])
                mock.down()
                watch.problem("refuses connections")
                watch.refreshes(2)
                assert resources()[1] <= before[1] + 6
                mock.up()
            watch.expect([])
        deadline = time.monotonic() + PATIENCE
        while any(map(int.__gt__, resources(), before)):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    finally:
        gc.enable()


def test_a_group_member_that_cannot_connect_leaks_no_thread():
    before = threading.active_count()
    with pytest.raises(KafkaError):
        Consumer(bootstrap_servers=f"127.0.0.1:{free_port()}", bootstrap_timeout_ms=100)
    assert threading.active_count() <= before


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_work_that_is_begun_while_closing_starts_no_second_thread(scripted):
    network = client.NetworkClient(client_options(KafkaSettings(scripted.address)))
    scripted.edit = lambda key, data: None
    threads = []

    async def connect_and_go_on():
        try:
            await network.connect(Address(*scripted.server_address))
        except BrokerError:
            with suppress(RuntimeError):  # the loop is closed
                network.begin(network.sleep, 0)
            threads.append(network._io_thread)

    network.begin(connect_and_go_on)
    until(lambda: scripted.requests)
    network.close()
    assert until(lambda: threads, patience=10) == [None]


def test_one_dead_bootstrap_address_does_no_harm(mock):
    mock.create_topic("t")
    mock.send("t", [b"x"])
    both = SimpleNamespace(address=f"127.0.0.1:{free_port()},{mock.address}", client={})
    with Watch(both) as watch:
        watch.expect([b"x"])


def test_a_stuck_name_lookup_blocks_neither_poll_nor_close(monkeypatch):
    release, returned = threading.Event(), threading.Event()

    def look_up(*_):
        release.wait(PATIENCE)
        returned.set()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(reader, "SILENCE", 0.2)
    nowhere = SimpleNamespace(address="kafka.invalid:9092", client={})
    with Watch(nowhere) as watch:
        assert not watch.problem("no broker has answered").up
    assert not returned.is_set()
    release.set()
    with Watch(nowhere) as watch:
        watch.problem("the host name does not resolve")


def test_a_broker_that_hangs_is_given_up_and_tried_again(scripted):
    [log] = scripted.create_topic("t")
    with Watch(scripted, client={"request_timeout_ms": "300"}) as watch:
        watch.expect([])
        scripted.edit = lambda key, data: None
        log.append(numbered(0, 5))
        watch.problem("does not answer in time")
        scripted.edit = lambda key, data: data
        watch.expect(numbered(0, 5))


def test_a_wrong_advertised_address_is_named(mock):
    mock.create_topic("t")
    mock.advertise("127.0.0.1", free_port())
    with Watch(mock) as watch:
        assert not watch.problem("the address that broker 1 advertises").up


def test_leaders_move_and_fail_over():
    with Mock(3) as broker:
        broker.create_topic("t", 3)
        with Watch(broker) as watch:
            for turn in range(3):
                broker.send("t", numbered(30 * turn, 30 * turn + 30), batch_num_messages=2)
                watch.until(lambda: len(watch.rows) > 30 * turn)  # noqa: B023
                for partition in range(3):
                    broker.set_leader("t", partition, 1 + (partition + turn) % 3)
            watch.expect(numbered(0, 90))
            broker.down(1)
            watch.problem("has no leader in reach")
            assert not watch.reader.caught_up("t")
            for partition in range(3):
                broker.set_leader("t", partition, 2)
            broker.send("t", numbered(90, 120))
            watch.expect(numbered(0, 120))
            assert not watch.gaps


def test_a_partition_without_a_leader_holds_up_no_other(scripted):
    lost, other = scripted.create_topic("t", 2)
    lost.append([b"late"])
    other.append([b"early"])
    lost.leader = -1
    with Watch(scripted) as watch:
        watch.until(lambda: watch.rows)
        assert watch.problem("partition 0 has no leader").up
        assert not (watch.reader.caught_up("t") or watch.reader.started())
        lost.leader = 1
        watch.expect([b"early", b"late"])


def test_a_refused_fetch_is_reported_and_not_hammered(scripted):
    [log] = scripted.create_topic("t")
    log.append([b"x"])
    log.error = 56  # a failed disk
    with Watch(scripted) as watch:
        assert watch.problem("cannot be fetched").lag == {"t": {0: 1}}
        watch.refreshes(3)
        assert scripted.requests[FETCH] <= scripted.requests[METADATA]
        log.error = 0
        watch.expect([b"x"])


def test_the_delay_of_a_quota_is_kept(scripted):
    scripted.create_topic("t")[0].append([b"x"])
    scripted.throttle_ms, times = 300, []

    def note(key, data):
        if key == FETCH:
            times.append(time.monotonic())
            scripted.throttle_ms = 0
        return data

    scripted.edit = note
    with Watch(scripted) as watch:
        watch.expect([b"x"])
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("quota", "limit"), [("consumer_byte_rate", 2000), ("request_percentage", 0.001)]
)
def test_a_quota_is_named_and_loses_nothing(kafka, said, monkeypatch, quota, limit):
    monkeypatch.setattr(client, "_THROTTLE_MEMORY", 0.5)
    monkeypatch.setattr(reader, "_SLOWEST_REFRESH", 0.5)
    values = numbered(0, 250, 100)
    kafka.create_topic("t")
    kafka.send("t", values, batch_num_messages=10)
    kafka.set_quota(quota, quota, limit)
    with Watch(kafka, client={"client_id": quota, "max_partition_fetch_bytes": "5000"}) as watch:
        watch.until(lambda: said(f"a quota throttles client {quota}"))
        assert watch.status.throttle_seconds > 0
        kafka.set_quota(quota, quota, None)
        watch.expect(values)
        watch.until(lambda: said("no longer throttles"))
        assert watch.status.throttle_seconds == 0 and not said("no broker has answered")


def test_the_daemon_exports_a_quotas_delay(kafka, tmp_path):
    kafka.create_topic("t")
    settings = {"client": {"client_id": "limited"}}
    with Daemon(tmp_path, kafka, [{"name": "m", "topic": "t"}], kafka=settings) as daemon:
        assert daemon.ready()("kafka_throttle_seconds") == 0
        kafka.set_quota("limited", "request_percentage", 0.001)
        assert daemon.when(lambda scrape: scrape("kafka_throttle_seconds"))("kafka_up") == 1
        daemon.logged("a quota throttles client limited")


def test_reading_does_not_need_the_groups_coordinator(mock, said):
    mock.create_topic("t")
    mock.send("t", numbered(0, 5))
    mock.fail_requests(COMMIT, [15] * 5000)
    with Watch(mock) as watch:
        watch.expect(numbered(0, 5))
        watch.reader.commit_offsets(watch.positions)
        watch.until(lambda: said("cannot commit to group scorewatch"))
        mock.send("t", numbered(5, 9))
        watch.expect(numbered(0, 9))
        mock.stop_failing(COMMIT)
        watch.until(lambda: said("committing to group scorewatch again"))
        assert (mock.committed("scorewatch", "t", 1), said("cannot commit")) == ({0: 5}, 1)
