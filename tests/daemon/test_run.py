"""`scorewatch run` and `check --connect`, through a broker on a socket."""

import json
import re
import signal
import subprocess
import time

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import needs, truth
from tests.support.brokers import Mock, free_port
from tests.support.daemon import COMMAND, PATIENCE, Daemon, scorewatch
from tests.support.streams import START, Stream, as_json

TIMED = {"fields": {"timestamp": "ts"}}


@pytest.fixture
def broker():
    with Mock() as broker:
        broker.create_topic("t", 8)
        yield broker


def test_scraped_values_equal_scikit_learns(broker, tmp_path):
    size, monitors, streams = 30_000, [], {}
    country = np.random.default_rng(0).choice(["DE", "US"], size)
    for shape in truth.SHAPES:
        score, label, threshold = streams[shape] = truth.shaped(shape, size)
        fields = {"score": f"{shape}.score", "label": f"{shape}.label", "timestamp": "ts"}
        own = {"fields": fields, "threshold": threshold, "segment_by": ["user.country"]}
        monitors.append({"name": shape, "topic": "t", **own})
    columns = {shape: (s.tolist(), y.tolist()) for shape, (s, y, _) in streams.items()}
    values = [
        {"ts": START + row / 10, "user": {"country": country[row]}}
        | {shape: {"score": s[row], "label": y[row]} for shape, (s, y) in columns.items()}
        for row in range(size)
    ]
    broker.send("t", values, compression_type="zstd")
    with Daemon(tmp_path, broker, monitors) as daemon:
        scrape = daemon.ready()
        assert daemon.get("/-/ready")[0] == daemon.get("/-/healthy")[0] == 200

    for shape, (score, label, threshold) in streams.items():
        for window, rows in ("10000", slice(-10_000, None)), ("1h", slice(None)):
            own = {"monitor": shape, "window": window}
            assert scrape.confusion(**own) == truth.confusion(score[rows], label[rows], threshold)
            for name, value in truth.metrics(score[rows], label[rows], threshold).items():
                tolerance = {"roc_auc": 1e-4, "average_precision": 1e-3}.get(name, 1e-9)
                if (scraped := scrape(name, **own)) is None:
                    assert np.isnan(value) or (name, value) == ("mcc", 0)
                else:
                    assert scraped == pytest.approx(value, abs=tolerance), (shape, window, name)
        rows, own = country == "DE", {"monitor": shape, "window": "24h", "user_country": "DE"}
        expected = truth.confusion(score[rows], label[rows], threshold)
        assert scrape.confusion(prefix="segment_", **own) == expected
        auc = roc_auc_score(label[rows], score[rows])
        assert scrape("segment_roc_auc", **own) == pytest.approx(auc, abs=1e-3)

    series = [(sample.name, *sorted(sample.labels.items())) for sample in scrape.samples]
    assert len(series) == len(set(series))
    assert not any(np.isnan(sample.value) for sample in scrape.samples)
    command = [needs.program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=scrape.text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_an_alert_fires_holds_and_resolves_but_an_old_one_never_pages(broker, tmp_path):
    stream = Stream()
    for size, auc in (30_000, 0.85), (5000, 0.6), (20_000, 0.85):
        broker.send("t", as_json(stream.take(size, auc)))
    monitor = {"name": "m", "topic": "t", "baseline": {"learn": 30_000}, **TIMED}
    with Daemon(tmp_path, broker, [monitor]) as daemon:
        scrape = daemon.ready()
        assert scrape.by("metric", "alert_firing") == {}
        assert scrape.by("state", "monitor_state") == {"armed": 1}
        assert "in the backlog, an old alert resolved: roc_auc" in daemon.log
        assert "alert firing" not in daemon.log

        broker.send("t", as_json(stream.take(5000, 0.6)), partition=0)
        scrape = daemon.counted(60_000)
        assert scrape("alert_firing", metric="roc_auc") == 1
        assert scrape("alert_limit", metric="roc_auc") == scrape("roc_auc_baseline")
        assert "alert firing: roc_auc is 0." in daemon.log
        assert "against a baseline of 0.8" in daemon.log and "over a span of" in daemon.log

        broker.send("t", as_json(stream.take(20_000)), partition=0)
        assert daemon.counted(80_000).by("metric", "alert_firing") == {}
        assert "m: alert resolved: roc_auc has recovered" in daemon.log


def test_bad_events_are_counted_and_logged_and_their_neighbours_kept(broker, tmp_path):
    good = {"score": 0.9, "label": 1, "ts": START}
    bad = [b"secret-payload", None, good | {"score": "secret-payload"}, good | {"ts": "2099-01-01"}]
    broker.send("t", [good, *bad] * 500 + [good | {"label": None}], partition=3)
    with Daemon(tmp_path, broker, [{"name": "m", "topic": "t", **TIMED}]) as daemon:
        scrape = daemon.ready()
    reasons = ["malformed", "tombstone", "bad_score", "future_timestamp"]
    assert scrape.by("reason", "events_rejected_total") == dict.fromkeys(reasons, 500)
    assert (scrape("events_total"), scrape.confusion("1h")) == (501, [0, 0, 0, 500])
    assert scrape("roc_auc", window="1h") is None
    assert daemon.log.count("(malformed)") == 1
    assert "topic t partition 3 offset 1:" in daemon.log
    assert "secret-payload" not in daemon.log


MISTAKES = {
    "score": ({"fields": {"score": "prob"}}, "no_events", "mostly_rejected", "mean 'out.prob'?"),
    "label": ({"fields": {"score": "out.prob", "label": "y"}}, "no_labels", "no_labels",
              "No event has 'y'. Fields seen: 'out.prob', 'label', 'model'"),
    "unmapped": ({"positive_label": None}, "no_events", "mostly_rejected", "Set positive_label"),
    "positive": ({"positive_label": "fraudulent"}, "one_class", "one_class", "'legit', 'fraud'"),
    "where": ({"where": {"model": "v2"}}, "all_filtered", "all_filtered", "'model' seen: 'v1'"),
    "high": ({"threshold": 50}, "learning", "flags_none", "threshold 50 flags nothing"),
    "low": ({"threshold": 0}, "learning", "flags_all", "flags every event"),
    "inverted": ({"positive_label": "legit"}, "learning", "inverted", "may be inverted"),
    "segment": ({"segment_by": ["modle"]}, "learning", "segment_missing", "Did you mean 'model'"),
}  # fmt: skip


def test_no_mistake_ends_in_silence(broker, tmp_path):
    sample = Stream().take(500)
    rows = zip(sample.score.tolist(), sample.label.tolist(), strict=True)
    broker.send(
        "t", [{"out": {"prob": s}, "label": ["legit", "fraud"][y], "model": "v1"} for s, y in rows]
    )
    right = {"topic": "t", "fields": {"score": "out.prob"}, "positive_label": "fraud"}
    monitors = [right | keys | {"name": name} for name, (keys, *_) in MISTAKES.items()]
    monitors += [right | {"name": "right"}, {"name": "absent", "topic": "mistyped"}]
    with Daemon(tmp_path, broker, monitors) as daemon:
        scrape = daemon.counted(500, monitor="right")
        assert daemon.get("/-/ready")[0] == 503
    for name, (_, state, cause, words) in MISTAKES.items():
        assert scrape.by("state", "monitor_state", monitor=name) == {state: 1}
        assert scrape.by("cause", "monitor_problem", monitor=name) == {cause: 1}
        assert any(f" {name}: " in line and words in line for line in daemon.log.splitlines()), name
    assert scrape.by("cause", "monitor_problem", monitor="right") == {}
    assert "right: learning the baseline:" in daemon.log
    assert scrape.by("topic", "kafka_topic_missing") == {"mistyped": 1}
    assert "mistyped" in daemon.log and "mistyped" not in broker.topics()

    monitors.pop()
    daemon.write_config()
    checked = scorewatch("check", "--config", daemon.path, "--connect")
    assert checked.returncode == 1 and "score, unmapped, where" in checked.stderr
    assert all(words in checked.stdout for *_, words in MISTAKES.values())
    assert "500 read: 500 accepted" in checked.stdout


def test_a_third_label_is_named_and_a_corrected_label_raises_no_problem(broker, tmp_path):
    labels = "fraud", "legit", "pending"
    broker.send("t", [{"score": 2 - i, "label": y} for i, y in enumerate(labels)] * 100)
    monitor = {"name": "m", "topic": "t", "positive_label": "fraud"}
    with Daemon(tmp_path, broker, [monitor]) as daemon:
        daemon.ready()
    [line] = [line for line in daemon.log.splitlines() if "count as negative" in line]
    assert "'legit'" in line and "'pending'" in line
    with Daemon(tmp_path, broker, [monitor | {"negative_label": "legit"}]) as daemon:
        assert daemon.ready().by("cause", "monitor_problem") == {}
    assert "from the next unread event" in daemon.log


def test_an_idle_streams_windows_empty_and_it_says_so(broker, tmp_path):
    broker.send("t", [{"score": 0.9, "label": 1}] * 10)
    monitor = {"name": "m", "topic": "t", "windows": [100, "2s"], "alerts": {"no_data_after": "2s"}}
    with Daemon(tmp_path, broker, [monitor]) as daemon:
        daemon.counted(10)
        scrape = daemon.when(
            lambda s: s("alert_firing", metric="no_data") and not any(s.confusion("2s"))
        )
        assert (scrape("recall", window="2s"), scrape("recall", window="100")) == (None, 1)
        broker.send("t", [{"score": 0.9, "label": 1}])
        assert daemon.counted(11)("alert_firing", metric="no_data") == 0


def test_a_producer_whose_clock_is_ahead_loses_nothing(broker, tmp_path):
    broker.create_topic("labels")
    ahead = time.time() + 600
    broker.send("t", [{"id": i, "score": i / 100, "label": i % 2, "ts": ahead} for i in range(100)])
    labels = [{"id": i, "label": i % 2} for i in range(100)]
    broker.send("labels", labels, times_ms=[(ahead + 3000) * 1000] * 100)
    join = {"fields": {"id": "id"}, "labels": {"topic": "labels", "wait": "1m"}}
    monitors = [{"name": "m", "topic": "t", **TIMED}, {"name": "joined", "topic": "t", **join}]
    with Daemon(tmp_path, broker, monitors) as daemon:
        scrape = daemon.ready()
        assert sum(scrape.confusion("1h", monitor="m")) == 100
        assert scrape("labels_total", monitor="joined") == 100
        assert not scrape.by("reason", "events_rejected_total")
        assert scrape.by("monitor", "monitor_problem", cause="clock_ahead") == {"m": 1, "joined": 1}
        assert re.search("m: times in topic t are about (9|10)m ahead", daemon.log)
        assert re.search("joined: times in topic labels are about (59|60)m ahead", daemon.log)

        broker.send("t", [{"id": 0, "score": 0.5, "ts": time.time()}] * 1100)
        daemon.when(lambda s: not s("monitor_problem", monitor="m", cause="clock_ahead"))


def test_a_backfill_and_a_misspelt_version_are_named(broker, tmp_path):
    old = Stream(1, start=START - 30 * 86_400).take(500)
    broker.send("t", as_json(Stream().take(20_000)) + as_json(old), partition=0)
    versioned = {"name": "v", "topic": "t", "fields": {"version": "scor"}}
    with Daemon(tmp_path, broker, [{"name": "m", "topic": "t", **TIMED}, versioned]) as daemon:
        scrape = daemon.ready()
    assert scrape.by("cause", "monitor_problem", monitor="m") == {"backfill": 1}
    assert "m: 500 events from 2023-10-15" in daemon.log
    assert scrape.by("cause", "monitor_problem", monitor="v") == {"version_missing": 1}
    assert "No event has 'scor'. Did you mean 'score'?" in daemon.log


def test_a_taken_port_is_a_clear_error(broker, tmp_path):
    with Daemon(tmp_path / "a", broker, [{"name": "m", "topic": "t"}]) as daemon:
        daemon.ready()
        (tmp_path / "b.yaml").write_text(json.dumps(daemon.config))
        second = scorewatch("run", "--config", tmp_path / "b.yaml")
    assert second.returncode == 1 and "cannot listen on" in second.stderr


def test_the_demo_decays_alerts_and_stops_cleanly():
    port = free_port()
    command = [*COMMAND, "demo", "--listen", f"127.0.0.1:{port}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as demo:
        try:
            lines = []
            for line in demo.stdout:
                lines.append(line)
                if "ALERT FIRING" in line or len(lines) > 60:
                    break
            demo.send_signal(signal.SIGINT)
            assert demo.wait(PATIENCE) == 0
        finally:
            demo.kill()
        assert "Traceback" not in demo.stderr.read()
    assert f"http://127.0.0.1:{port}/" in lines[0]
    assert "healthy" in lines[4] and "No alerts" in lines[4]
    assert "ALERT FIRING" in lines[-1]
