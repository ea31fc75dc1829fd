"""SIGHUP."""

import os
import sys

import pytest
from sklearn.metrics import roc_auc_score

from monitor.events import Events
from tests.reliability.helpers import MONITOR, confusion, later, reconfigure, write
from tests.support.daemon import Daemon
from tests.support.streams import Stream


def test_a_reload_keeps_what_still_means_the_same(tmp_path, broker):
    logs, stream = broker.create_topic("t", 2), Stream(rate=10)
    main, other = MONITOR | {"baseline": {"learn": 5000}}, MONITOR | {"name": "other"}
    sent = []

    def send(size, auc):
        with broker.lock:
            sent.append(write(logs, stream.take(size, auc)))
        return daemon.counted(sum(map(len, sent)), monitor="m")

    with Daemon(tmp_path, broker, [main]) as daemon:
        daemon.ready()
        send(6000, 0.85)
        before = send(6000, 0.55)
        assert before("alert_firing", metric="roc_auc") == 1

        for text in ("monitors: [", daemon.path.read_text() + "treshold: 1\n", None):
            daemon.path.write_text(text) if text else daemon.path.unlink()
            daemon.reload()
        assert daemon.log.count("reload refused, so the old config stays") == 3
        assert send(100, 0.55)("config_reload_ok") == 0

        main["threshold"] = 0.3
        scrape = reconfigure(daemon, main)
        assert "m: threshold changed" in daemon.log and scrape("config_reload_ok") == 1
        assert scrape.confusion("10000") == confusion(Events.concat(sent)[-10_000:], 0.3)
        assert scrape("alert_firing", metric="roc_auc") == 1
        assert scrape("roc_auc_baseline") == pytest.approx(before("roc_auc_baseline"))
        cells = send(500, 0.55).confusion("1h")
        assert cells == pytest.approx(confusion(Events.concat(sent), 0.3), abs=10)

        reconfigure(daemon, main, other)
        assert "other: it is new" in daemon.log
        assert send(400, 0.55).confusion("1h", monitor="other") == confusion(sent[-1])

        assert 'monitor="other"' not in reconfigure(daemon, main).text
        assert "other: it is no longer in the config" in daemon.log
        send(300, 0.55)
        assert reconfigure(daemon, main, other)("events_total", monitor="other") == 400
        assert "other: it is back in the config" in daemon.log

        main["baseline"] = {"learn": 5000, "id": "retrained"}
        scrape = reconfigure(daemon, main)
        assert "m: baseline.id changed" in daemon.log
        assert scrape("alert_firing", metric="roc_auc") == 0 and not scrape.all("roc_auc_baseline")
        scrape = send(5000, 0.7)
        expected = roc_auc_score(sent[-1].label, sent[-1].score)
        assert scrape("roc_auc_baseline") == pytest.approx(expected, abs=1e-4)
        assert scrape("baseline_worse", metric="roc_auc") == 1
        assert scrape("events_total") == sum(map(len, sent))


def test_a_renamed_monitor_keeps_its_state_also_after_a_crash(tmp_path, broker):
    logs, stream = broker.create_topic("t", 2), Stream(rate=10)
    main = MONITOR | {"baseline": {"learn": 5000}}
    with Daemon(tmp_path, broker, [main]) as daemon:
        daemon.ready()
        with broker.lock:
            write(logs, Events.concat([stream.take(6000), stream.take(6000, 0.55)]))
        before = daemon.when(lambda s: s("events_total") == 12_000)
        daemon.kill()
        daemon.config["monitors"] = [main | {"name": "crashed"}]
        after_crash = daemon.start().scrape()
        after_reload = reconfigure(daemon, main | {"name": "reloaded"})
    for name, scrape in ("crashed", after_crash), ("reloaded", after_reload):
        assert scrape("alert_firing", monitor=name, metric="roc_auc") == 1
        assert scrape("roc_auc_baseline", monitor=name) == before("roc_auc_baseline")
        assert scrape.confusion("24h", monitor=name) == before.confusion("24h")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_many_reloads_leak_nothing_lose_nothing_and_never_show_kafka_as_down(tmp_path, broker):
    logs, stream, sent = broker.create_topic("t", 2), Stream(), []
    with Daemon(tmp_path, broker, [MONITOR]) as daemon:

        def in_use():
            return [len(os.listdir(f"/proc/{daemon.process.pid}/{n}")) for n in ("fd", "task")]

        daemon.ready()
        reconfigure(daemon, MONITOR)
        at_first = in_use()
        for _ in range(20):
            sent.append(write(logs, stream.take(100)))
            daemon.reload()
            assert (scrape := daemon.scrape())("kafka_up") == scrape("ready") == 1
        daemon.counted(2000)
        assert later(daemon).confusion("24h") == confusion(Events.concat(sent))
        daemon.until(lambda: all(n <= was + 2 for n, was in zip(in_use(), at_first, strict=True)))
