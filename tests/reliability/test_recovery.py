"""State that is damaged, newer or older."""

import sqlite3
from contextlib import closing

import pytest
from sklearn.metrics import roc_auc_score

from monitor.state.migrations import FORMAT_VERSION
from tests.reliability import sample
from tests.reliability.helpers import MONITOR, contents, write
from tests.support.daemon import Daemon, Scrape, scorewatch
from tests.support.streams import Stream


def test_damaged_and_newer_state_are_left_alone_and_the_baseline_is_recovered(tmp_path, broker):
    monitor, state = MONITOR | {"baseline": {"learn": 3000}}, tmp_path / "state"
    sent = write(broker.create_topic("t"), Stream().take(4000))
    with Daemon(tmp_path, broker, [monitor]) as daemon:
        daemon.counted(4000)
        daemon.stop()

        def refusal():
            before, done = contents(state), scorewatch("run", "--config", daemon.path)
            assert done.returncode == 1 and contents(state) == before
            return done.stderr

        whole = (state / "state.db").read_bytes()
        with closing(sqlite3.connect(state / "state.db")) as db:
            db.execute("PRAGMA user_version = 1000")
        assert "from a newer scorewatch" in (message := refusal()) and "Upgrade" in message
        (state / "state.db").write_bytes(whole[:20_000] + bytes(len(whole) - 20_000))
        assert "is damaged" in (message := refusal()) and "scorewatch export-baseline" in message

        aside, out = state.rename(tmp_path / "aside"), tmp_path / "baseline.json"
        places = ["--config", daemon.path, "--state-dir", aside]
        assert scorewatch("export-baseline", out, *places).returncode == 0
        daemon.config["monitors"] = [MONITOR | {"baseline": {"file": str(out)}}]
        broker.topics.clear()
        first = daemon.start().scrape()
    expected = roc_auc_score(sent.label[:3000], sent.score[:3000])
    assert first("roc_auc_baseline") == pytest.approx(expected, abs=1e-4)


def test_every_format_version_has_a_stored_sample():
    assert len(sample.STORED) == FORMAT_VERSION


@pytest.mark.parametrize("folder", sample.STORED, ids=lambda folder: folder.name)
def test_the_stored_sample_opens_whole(tmp_path, broker, folder):
    """A failure here means that users would lose state in an upgrade. Keep the sample as it is."""
    stored = sample.unpack(folder, tmp_path / "state")
    with Daemon(tmp_path, broker, stored["monitors"]) as daemon:
        first, expected = daemon.scrape(), sample.figures(Scrape(stored["scrape"]))
        assert first("alert_firing", monitor="inline", metric="roc_auc") == 1
        assert first("pending_predictions") > 0 and first("pending_labels") > 0
        found = sample.figures(first)
        assert {key: found.get(key) for key in expected} == pytest.approx(expected, rel=1e-6)
        assert len(stored["history"]) > 1
        assert set(stored["history"]) <= set(sample.history(daemon))

        # Reading goes on at the saved positions, and the pending entries find their partners.
        sample.go_on(broker, stored)
        joined = stored["joined_in_the_end"]
        last = daemon.when(lambda s: s("events_labelled_total", monitor="joined") >= sum(joined))
        assert "afresh" not in daemon.log and not last.all("kafka_gaps_total")
    assert last.confusion("30d") == joined
