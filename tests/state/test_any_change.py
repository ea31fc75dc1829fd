"""Any settings may change, by reload or by restart, in any state."""

import json
import random
import re
from contextlib import closing

import numpy as np
import pytest

from monitor.core.history import SPANS
from monitor.errors import InputError
from monitor.files.baselines import load_baseline
from tests.reliability.helpers import later
from tests.reliability.quick import quickly
from tests.state.choices import FIRST, JOIN, changed, write_baseline_file
from tests.state.running import Documents, Running
from tests.support.daemon import Daemon
from tests.support.scripted_broker import Scripted
from tests.support.streams import settings


def next_keys(moves, history, file):
    """A new config or, as when a mistake is undone, an earlier one."""
    while True:
        is_undo = moves.random() < 0.3
        keys = moves.choice(history[-3:]) if is_undo else changed(moves, history[-1], file)
        try:
            load_baseline(settings(**keys))
        except InputError:  # such as a `where` that matches none of the file's rows
            continue
        history.append(keys)
        return keys


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, np.ndarray):
            assert found[key].tobytes() == value.tobytes(), key
        else:
            assert json.dumps(found[key], sort_keys=True) == json.dumps(value, sort_keys=True), key


def state_of(running):
    running.snapshot()
    saved = running.store.load("monitor/m")
    coarse_chart = re.compile(rf"history/groups/\w+/(?!{SPANS[0]}/)")  # its spacing may differ
    return {key: value for key, value in saved.items() if not coarse_chart.match(key)}


@pytest.mark.parametrize("seed", range(6))
def test_a_crash_changes_nothing_and_no_change_breaks_the_monitor(tmp_path, seed):
    """One monitor is reloaded, its twin crashes, and after each change they must be equal."""
    moves, documents = random.Random(seed), Documents(seed)
    file = write_baseline_file(tmp_path / "baseline.csv", documents.take(1500))
    history = [FIRST | ({"labels": JOIN} if seed % 2 else {})]
    had_alerts = False
    with (
        closing(Running(tmp_path / "reloaded", **history[0])) as reloaded,
        closing(Running(tmp_path / "crashed", **history[0])) as crashed,
    ):
        for step in range(15):
            for auc in (0.9, 0.9, 0.5) if step % 4 == 0 else [moves.choice([0.9, 0.5])]:
                more = documents.take(moves.choice([30, 2500]) if step % 4 else 2500, auc)
                before, _ = reloaded.feed(more), crashed.feed(more)
                if moves.random() < 0.3:
                    assert crashed.crash(**history[-1]) == ""
            had_alerts |= bool(before.firing)
            keys = next_keys(moves, history, file)
            assert reloaded.reload(**keys) == crashed.crash(**keys), keys
            after = reloaded.report()
            assert after.counters == before.counters
            for alert in (*after.firing, *after.past):
                for segment in (alert.segment, *(s.segment for s in alert.worst_segments)):
                    assert len(segment) in (0, len(after.settings.segment_by)), keys
                assert alert.metric in alert.explain(after.settings.segment_by)
            assert_same(state_of(crashed), state_of(reloaded))
    assert had_alerts


def test_no_change_stops_the_daemon(tmp_path):
    moves, documents = random.Random(1), Documents(1)
    file = write_baseline_file(tmp_path / "baseline.csv", documents.take(1500))
    history = [FIRST]
    own = {"name": "m", "topic": "t"}
    with quickly(), Scripted() as broker:
        logs = [broker.create_topic(name)[0] for name in ("t", "labels")]
        with Daemon(tmp_path, broker, [own | FIRST]) as daemon:
            sent = 0
            for step in range(24):
                for auc in (0.9, 0.5) if step % 4 == 0 else [0.9]:
                    columns = documents.take(2000, auc)
                    rows = zip(*columns.values(), strict=True)
                    values = [json.dumps(dict(zip(columns, r, strict=True))).encode() for r in rows]
                    with broker.lock:
                        for log in logs:
                            log.append(values)
                    sent += len(values)
                daemon.when(lambda scrape, sent=sent: _read(scrape) == sent)
                daemon.config["monitors"] = [own | next_keys(moves, history, file)]
                daemon.write_config()
                if step % 4 == 2:
                    moves.choice([daemon.stop, daemon.kill])()
                    daemon.start()
                else:
                    daemon.reload()
                assert later(daemon)("config_reload_ok") == 1
                for path in ("/api/status", "/api/series?monitor=m"):
                    assert daemon.get(path)[0] == 200, (path, history[-1])


def _read(scrape):
    names = ("events_total", "events_filtered_total", "events_duplicate_total")
    return sum(scrape(name) or 0 for name in names)
