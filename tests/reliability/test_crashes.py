"""Kills, stops and a full disk."""

import resource
import signal
import sys
from contextlib import ExitStack

import pytest

from monitor.events import Events
from tests.reliability import quick
from tests.reliability.crashes import side_by_side, survive_kills
from tests.reliability.helpers import MONITOR, confusion, later, reconfigure, write
from tests.support.daemon import PATIENCE, Daemon, scorewatch
from tests.support.scripted_broker import Scripted
from tests.support.streams import Stream


def test_kills_at_random_moments_lose_nothing_and_count_nothing_twice(tmp_path):
    assert survive_kills(tmp_path, kills=4, seed=1, longest_life=0.6) > 20_000


@pytest.mark.parametrize("steps", [list(quick.STEPS)], ids="-".join)
def test_a_kill_at_each_step_of_a_checkpoint(tmp_path, monkeypatch, steps):
    with side_by_side(tmp_path, seed=2, rounds=3 * len(steps) + 1) as (traffic, daemon):
        daemon.kill()
        for step in steps:
            for _ in range(3):
                traffic.send()
            monkeypatch.setenv(quick.DIE, step)
            assert daemon.start().process.wait(PATIENCE) == -signal.SIGKILL, step
        monkeypatch.delenv(quick.DIE)
        daemon.start()


def test_an_alert_fires_from_the_first_scrape_after_a_kill_with_the_broker_down(tmp_path):
    stream, monitor = Stream(), MONITOR | {"segment_by": ["country"], "baseline": {"learn": 5000}}
    with ExitStack() as outer:
        with Scripted() as broker:
            logs = broker.create_topic("t", 2)
            write(logs, stream.take(8000, segments=2))
            write(logs, stream.take(8000, auc=0.55, segments=2))
            daemon = outer.enter_context(Daemon(tmp_path, broker, [monitor]))
            before = daemon.when(lambda s: s("ready") and s("events_total") == 16_000)
            daemon.kill()
        first = daemon.start().scrape()
    assert (first("kafka_up"), first("ready")) == (0, 0)
    assert first("alert_firing", metric="roc_auc") == 1
    assert first("segment_alert_firing", metric="roc_auc", country="s1") == 1
    for name in ("alert_firing", "alert_since_timestamp_seconds", "roc_auc_baseline"):
        assert first.all(name) == before.all(name)


def test_sigterm_saves_and_a_second_daemon_is_refused(tmp_path, broker):
    logs, stream = broker.create_topic("t", 2), Stream()
    sent = write(logs, stream.take(500))
    with Daemon(tmp_path, broker, [MONITOR]) as daemon:
        daemon.counted(500)
        second = scorewatch("run", "--config", daemon.path)
        assert second.returncode == 1 and "another scorewatch is using" in second.stderr
        daemon.stop()

        # From here on, only the signal causes a checkpoint.
        with quick.quickly(tick=PATIENCE):
            daemon.start().ready()
        more, fetches = write(logs, stream.take(300)), broker.requests[1]
        daemon.until(lambda: broker.requests[1] > fetches + 3)
        assert daemon.scrape()("events_total") == 500
        daemon.stop()
        broker.topics.clear()
        first = daemon.start().scrape()
    assert first.confusion("24h") == confusion(Events.concat([sent, more]))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process")
def test_a_full_disk_keeps_monitoring_raises_the_metric_and_heals(tmp_path, broker):
    logs, stream = broker.create_topic("t", 2), Stream()
    sent = [write(logs, stream.take(5000))]
    with Daemon(tmp_path, broker, [MONITOR]) as daemon:

        def fill_disk():
            """Writes past the first 32 kB of any file fail, which leaves room for the log."""
            room = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (32_768, room[1]))
            sent.append(write(logs, stream.take(5000)))
            scrape = daemon.counted(5000 * len(sent))
            assert scrape("checkpoint_ok") == 0 and scrape("checkpoint_failures_total") >= 1
            assert scrape.confusion("24h") == confusion(Events.concat(sent))
            return room

        daemon.counted(5000)
        room = fill_disk()
        assert reconfigure(daemon, MONITOR)("events_total") == 10_000
        assert daemon.get("/-/healthy")[0] == 200
        assert daemon.log.count("cannot save the state") == 1
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, room)
        daemon.when(lambda scrape: scrape("checkpoint_ok"))
        assert "state is saved again" in daemon.log
        daemon.kill()
        assert daemon.start().scrape()("events_total") == 10_000

        fill_disk()  # a kill in that time only means reading again
        daemon.kill()
        daemon.start().counted(15_000)
        assert later(daemon).confusion("24h") == confusion(Events.concat(sent))
