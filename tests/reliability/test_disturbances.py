"""Strays, pauses, restarts and backfill leave the baseline and the pages alone."""

import numpy as np
import pytest

from monitor.events import DAY, HOUR, SECOND, Events
from tests.reliability.helpers import MONITOR, later, write
from tests.support.daemon import Daemon
from tests.support.streams import Stream, as_json, events
from tests.support.versions import Fleet

DISTURBANCES = ("stray", "pause", "restart", "backfill")


def outcome(scrape, monitor):
    return {
        "baseline": pytest.approx(scrape("roc_auc_baseline", monitor=monitor), abs=2e-3),
        "pages": scrape.by("metric", "alert_firing", monitor=monitor),
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_disturbed_topic_ends_as_its_clean_twin_does(tmp_path, broker, seed):
    random = np.random.default_rng(seed)
    stream = Stream(seed, rate=random.choice([0.2, 0.5]))
    decays = seed % 2
    history = Events.concat([stream.take(70_000), stream.take(6000, 0.65 if decays else 0.85)])
    clean, disturbed = (broker.create_topic(name, 2) for name in ("clean", "disturbed"))
    monitors = [MONITOR | {"name": name, "topic": name} for name in ("clean", "disturbed")]
    rows = sorted(random.integers(2000, len(history), len(DISTURBANCES)).tolist())
    kinds = random.permutation(DISTURBANCES)
    sent = done = 0

    def send(part):
        nonlocal sent
        with broker.lock:
            sent += len(write(disturbed[: len(part)], part))

    write(clean, history)
    with Daemon(tmp_path, broker, monitors) as daemon:
        send(events([0.5], [0], [random.choice([1, stream.now + 86_400])]))
        for row, kind in zip(rows, kinds, strict=True):
            send(history[done:row])
            done, now = row, history.time[row] / SECOND
            if kind == "stray":
                send(events([0.5], [0], [now + random.choice([-1, 1]) * 30 * 86_400]))
            elif kind == "pause":
                daemon.counted(sent, monitor="disturbed")
                later(daemon, reports=10)
            elif kind == "restart":
                daemon.kill()
                daemon.start()
            else:
                send(Stream(99, start=now - 30 * 86_400).take(5000, 0.6))
                scrape = daemon.counted(sent, monitor="disturbed")
                assert scrape("monitor_problem", monitor="disturbed", cause="backfill") == 1
                assert scrape("events_backfilled_total", monitor="disturbed") >= 5000
        send(history[done:])
        daemon.counted(sent, monitor="disturbed")
        daemon.counted(len(history), monitor="clean")
        daemon.ready()
        scrape = later(daemon)
    assert outcome(scrape, "disturbed") == outcome(scrape, "clean")
    assert bool(outcome(scrape, "clean")["pages"]) == decays
    assert ("disturbed: alert firing" in daemon.log) == decays


def test_eight_retrains_raise_nothing_and_a_worse_ninth_pages_under_its_version(tmp_path, broker):
    fleet, [log] = Fleet(0, rate=0.05), broker.create_topic("t")
    monitor = MONITOR | {"fields": {"timestamp": "ts", "version": "model"}}
    sent = 0
    with Daemon(tmp_path, broker, [monitor]) as daemon:
        daemon.ready()
        for week, auc in enumerate([0.85] * 8 + [0.80]):
            assert "firing" not in daemon.log
            values = as_json(fleet.take(7 * DAY - HOUR, {f"v{week}": auc}), "model")
            with broker.lock:
                log.append(values)
            sent += len(values)
            scrape = daemon.counted(sent)
            if week == 4:
                daemon.kill()
                daemon.start().ready()
    assert scrape.by("version", "alert_firing", metric="roc_auc") == {"v8": 1}
    assert "roc_auc of version 'v8' is" in daemon.log
