import json
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from monitor.alerts.baseline import BASELINE_KEYS
from monitor.core.monitor import Monitor
from monitor.core.report import learned_baseline
from monitor.errors import InputError
from monitor.files.baselines import load_baseline
from monitor.state.store import STATE_FILE, Store
from monitor.stats.sums import AUC, COUNT, FN, FP, TN, TP
from tests.offline.helpers import frame_of
from tests.support.streams import Stream, settings

VERSION_1 = Path(__file__).with_name("baseline-version-1.json")


def load(path, **keys):
    return load_baseline(settings(baseline={"file": str(path)}, **keys))


def cells(counts):
    return counts.sums[0, [TN, FP, FN, TP]].tolist()


@pytest.fixture(scope="module")
def validation():
    return frame_of(Stream(prevalence=0.3).take(20_000, segments=2)).drop(columns="timestamp")


def test_a_saved_baseline_is_small_and_the_same_as_its_data(run, write, validation, tmp_path):
    data, saved, by = write(validation), tmp_path / "baseline.json", {"segment_by": ["country"]}
    assert run("evaluate", data, "--segment-by", "country", "--save-baseline", saved).status == 0
    assert saved.stat().st_size < 80_000
    loaded = [load(path, threshold=t, **by) for path in (data, saved) for t in (0.5, 0.31)]
    assert len({baseline.fingerprint() for baseline in loaded}) == 1
    exact = confusion_matrix(validation["label"], validation["score"] >= 0.31).ravel().tolist()
    assert cells(loaded[1].labelled) == exact
    assert cells(loaded[3].at_threshold(0.31).labelled) == pytest.approx(exact, abs=25)
    for name, own in validation.groupby("country"):
        assert cells(loaded[0].segments[name,]) == cells(loaded[2].segments[name,])
        auc = loaded[2].segments[name,].ranked().sums[0, AUC]
        assert auc == pytest.approx(roc_auc_score(own["label"], own["score"]), abs=1e-4)


def test_a_data_file_goes_through_the_monitors_settings(write, caplog):
    rows = [
        "0.9,bad,2,a",
        "0.2,good,3,a",
        "0.7,good,0.5,a",
        "0.9,good,1,b",
        "0.6,,1,a",
        "x,bad,1,a",
    ]
    path = write("\n".join(["p,outcome,w,model", *rows]))
    keys = {
        "fields": {"score": "p", "weight": "w", "timestamp": "absent", "id": "absent"},
        "where": {"model": "a", "absent": "x"},
        "positive_label": "bad",
        "challengers": {"v2": "absent"},
    }
    join = {"topic": "l", "wait": "1d", "fields": {"label": "outcome"}}
    baseline = load(path, labels=join, **keys)
    assert cells(baseline.labelled) == [3, 0.5, 0, 2]
    assert baseline.predictions.sums[0, COUNT] == 4
    assert "1 row skipped as bad_score, first at row 6" in caplog.text
    assert "too few" in caplog.text
    assert cells(load(path, labels=join | {"missing": "negative"}, **keys).labelled)[1] == 1.5


def test_a_segment_too_small_to_judge_by_is_left_to_be_learned(write, validation):
    path = write(pd.concat([validation[:1000], validation[:5].assign(country="rare")]))
    assert list(load(path, segment_by=["country"]).segments) == [("s0",), ("s1",)]


def test_replay_alerts_from_the_first_event_on(run, write, config, validation):
    write(validation, "validation.parquet")
    path = write(frame_of(Stream(1, prevalence=0.3).take(3000, auc=0.65)))
    command = "replay", path, "--config", config(baseline={"file": "validation.parquet"})
    alert = next(a for a in run(*command, "--json").json["alerts"] if a["metric"] == "roc_auc")
    expected = roc_auc_score(validation["label"], validation["score"])
    assert alert["baseline"] == pytest.approx(expected, abs=1e-4)
    assert "validation.parquet, of 20,000 labelled events" in run(*command).text


def test_version_1_always_opens():
    baseline = load(VERSION_1, segment_by=["plan", "country"])
    assert cells(baseline.labelled) == [30, 10, 10, 30]
    assert baseline.labelled.ranked().sums[0, AUC] == 0.875
    assert baseline.predictions.sums[0, COUNT] == 85
    assert list(baseline.segments) == [("free", "DE"), ("paid", "FR")]
    assert baseline.fingerprint() == 1694673893  # another would restart everyone's alerts
    assert load(VERSION_1).segments == {}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "version 2, from a newer scorewatch"),
        ('"segments"', '"seg', "damaged"),
        ('"tp": 30', '"tp": 31', "do not add up"),
        ("[0.1, 0.4, 0.6, 0.9]", "[0.4, 0.1, 0.6, 0.9]", "do not rise"),
        ("[0.1, 0.4, 0.6, 0.9]", "[0.1, 0.4, 0.6]", "differ in length"),
        ('"tp": 30', '"tp": -30', "damaged"),
        ('["DE", "free"]', '["DE"]', "do not match segment_by"),
        ('"country"', '"land"', r"segments by \['land', 'plan'\], but segment_by is"),
    ],
)
def test_a_file_that_will_not_do(write, old, new, words):
    path = write(VERSION_1.read_text().replace(old, new, 1), "baseline.json")
    with pytest.raises(InputError, match=f"monitor m: baseline.file: .*{words}"):
        load(path, segment_by=["country", "plan"])


def test_one_class_is_no_baseline(run, write, tmp_path):
    path, out = write("score,label\n0.1,0\n0.7,0\n"), tmp_path / "baseline.json"
    with pytest.raises(InputError, match="both positive and negative"):
        load(path)
    assert "both positive and negative" in run("evaluate", path, "--save-baseline", out).refusal
    assert not out.exists()


def test_export_beside_a_daemon_and_from_damaged_state(run, config, tmp_path):
    keys = {"segment_by": ["country"], "baseline": {"learn": 3000}}
    monitor = Monitor(settings(**keys))
    monitor.add(Stream(prevalence=0.3).take(8000, segments=2))
    learned, out = learned_baseline(monitor.report()), tmp_path / "baseline.json"
    command = "export-baseline", "--config", config(**keys), out
    assert "no saved state" in run(*command).refusal

    with closing(Store(tmp_path / "state", BASELINE_KEYS)) as store:
        store.save("monitor/m2", learned.snapshot())
        store.commit()
        done = run(*command)
        assert (done.status, "still learning" in done.err) == (1, True)
        store.save("monitor/m", monitor.snapshot() | learned.snapshot())
        store.commit()
        assert "3,000 labelled events, 2 segments" in run(*command).text
    exported = load(out, segment_by=["country"])
    assert exported.fingerprint() == learned.fingerprint()
    assert {key: cells(counts) for key, counts in exported.segments.items()} == {
        key: cells(counts) for key, counts in learned.segments.items()
    }

    whole = json.loads(out.read_text())
    out.unlink()
    aside = (tmp_path / "state").rename(tmp_path / "aside")
    (aside / STATE_FILE).write_bytes(b"ruined" * 1000)
    assert run(*command, "--state-dir", aside).status == 0
    assert json.loads(out.read_text()) == whole
