"""Another cluster with a copy of the topic: the same records and times, at other offsets."""

import dataclasses
import random
import time

import pytest

from monitor.events import Events
from tests.kafka.watching import Watch, numbered
from tests.reliability.helpers import MONITOR, confusion, later
from tests.support.apache_kafka import ApacheKafka
from tests.support.daemon import Daemon
from tests.support.record_batches import T0
from tests.support.streams import Stream, as_json


def read_then_recreate(kafka, values, times, partitions=1, **keys):
    """Read these, and empty the topic. Returns the position, as if saved on another cluster."""
    kafka.create_topic("t", partitions)
    kafka.send("t", values, 0, times_ms=times)
    with Watch(kafka, **keys) as watch:
        watch.until(watch.reader.started)
    kafka.delete_topic("t")
    kafka.create_topic("t", partitions)
    assert watch.positions["t"].cluster_id == kafka.cluster_id
    return dataclasses.replace(watch.positions["t"], cluster_id="the-source")


@pytest.mark.parametrize("seed", range(6))
def test_reading_resumes_at_the_same_record(kafka, seed, said):
    """Times are shared and out of order, and the daemon may hold rows back when it saves."""
    rng = random.Random(seed)
    values = numbered(0, 200)
    times = [T0 + number // 20 + rng.randrange(3) for number in range(200)]
    read = rng.randrange(50, 200)
    counted = read - rng.choice([0, rng.randrange(50)])
    saved = read_then_recreate(kafka, values[:read], times).moved_to({0: counted})
    kafka.send("t", [b"older"] * 7 + values, times_ms=[T0 - 1] * 7 + times, batch_num_messages=9)
    with Watch(kafka, saved={"t": saved}) as watch:
        watch.expect(values[counted:])
        assert watch.gaps == [(0, "other_cluster", 0)]
        assert said(f"now in cluster {kafka.cluster_id}, not the-source") == 1


@pytest.mark.parametrize("catches_up", [True, False])
def test_a_mirror_that_lags_counts_nothing_twice_through_a_restart(kafka, catches_up):
    values = numbered(0, 60)
    times = [T0 + number // 4 for number in range(60)]
    saved = read_then_recreate(kafka, values[:42], times)
    kafka.send("t", values[:20], times_ms=times)
    with Watch(kafka, saved={"t": saved}) as first:
        first.until(first.reader.started)
        first.expect([])
    copied = 20 if catches_up else 44  # or the source died, and its last records with it
    with Watch(kafka, saved=first.positions) as watch:
        watch.expect([])
        kafka.send("t", values[copied:], times_ms=times[copied:])
        watch.expect(values[max(copied, 42) :])
        assert not watch.gaps


def test_partitions_from_which_nothing_was_read(kafka):
    """With `start: latest`, partition 0 was passed over and partition 1 was empty."""
    saved = read_then_recreate(kafka, [b"old"], [T0], partitions=2, start="latest")
    kafka.send("t", [b"old"], 0, times_ms=[T0])
    kafka.send("t", [b"unread"], 1, times_ms=[T0])
    with Watch(kafka, saved={"t": saved}, start="latest") as watch:
        watch.expect([b"unread"])
        kafka.send("t", [b"new"], 0)
        watch.expect([b"unread", b"new"])


def test_a_lost_record_from_the_future_is_not_waited_for(kafka):
    saved = read_then_recreate(kafka, [b"a", b"wrong clock"], [T0, (time.time() + 1800) * 1000])
    kafka.send("t", [b"a"], times_ms=[T0])
    with Watch(kafka, saved={"t": saved}) as watch:
        watch.until(watch.reader.started)
        kafka.send("t", [b"new"])
        watch.expect([b"new"])


def test_the_daemon_moves_to_a_mirror_and_back(kafka, tmp_path):
    stream, sent = Stream(rate=5000), []

    def send_to(*clusters):
        sent.append(stream.take(900))
        for cluster in clusters:
            cluster.send("t", as_json(sent[-1]), times_ms=sent[-1].time // 1000)

    def check(switches):
        daemon.counted(900 * len(sent))
        scrape = later(daemon)
        assert scrape.confusion("24h") == confusion(Events.concat(sent))
        assert scrape.by("reason", "kafka_gaps_total").get("other_cluster", 0) == 3 * switches

    with ApacheKafka() as mirror:
        kafka.create_topic("t", 3)
        mirror.create_topic("t", 3)
        mirror.send("t", [b"expired at the source"] * 30, times_ms=[1] * 30)
        send_to(kafka, mirror)
        with Daemon(tmp_path, kafka, [MONITOR]) as daemon:
            check(switches=0)
            daemon.stop()
            send_to(kafka, mirror)
            daemon.config["kafka"]["bootstrap_servers"] = mirror.address
            daemon.start()
            check(switches=1)
            daemon.logged("reading resumes by record time")

            # A broker that restarts is the same cluster.
            mirror.kill()
            daemon.when(lambda scrape: not scrape("kafka_up"))
            mirror.start()
            send_to(kafka, mirror)
            check(switches=1)

            send_to(kafka)
            daemon.config["kafka"]["bootstrap_servers"] = kafka.address
            daemon.write_config()
            daemon.reload()
            check(switches=2)
