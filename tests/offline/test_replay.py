import time

import numpy as np
import pandas as pd
import pytest

from monitor.core.monitor import Monitor
from monitor.events import SECOND
from tests.offline.helpers import assert_as_scikit_learn, frame_of
from tests.support.daemon import scorewatch
from tests.support.needs import reference
from tests.support.streams import START, Stream, settings

LEARN = {"baseline": {"learn": 10_000}, "alerts": {"metrics": ["roc_auc"]}}
JOIN = {"topic": "labels", "wait": "2h", "mature_after": "1h"}


@pytest.fixture(scope="module")
def history():
    """Healthy, then decayed from row 20,001, then healthy again from row 30,001."""
    stream = Stream(prevalence=0.3)
    return frame_of(stream.take(20_000), stream.take(10_000, auc=0.7), stream.take(20_000))


@pytest.fixture
def replay(run, write, config):
    def command(frame, *options, name="data.csv", **keys):
        return run("replay", write(frame, name), "--config", config(**keys), *options)

    return command


def spans(found):
    return [(a["metric"], a["fired_at"], a["resolved_at"]) for a in found["alerts"]]


def test_an_incident_has_a_start_an_end_and_a_depth(replay, history, tmp_path):
    found = replay(history, "--json", **LEARN).json
    (alert,) = found["alerts"]
    assert (alert["metric"], alert["segment"], alert["ending"]) == ("roc_auc", {}, "recovered")
    assert 20_000 < alert["fired_event"] < 23_000 < 30_000 < alert["resolved_event"]
    assert alert["fired_at"] == history["timestamp"][alert["fired_event"] - 1]
    assert alert["resolved_at"] == history["timestamp"][alert["resolved_event"] - 1]
    assert alert["depth"] <= alert["value"] < alert["baseline"] - 0.03
    assert all(warning["is_drift"] for warning in found["warnings"])
    assert_as_scikit_learn(found["windows"]["10000"], history[-10_000:])
    assert found["baseline"]["events"] == 10_000
    assert not (tmp_path / "state").exists()

    text = replay(history, **LEARN).text
    assert f"row {alert['fired_event']:,} end " in text
    assert alert["explanation"] in text
    assert "Learned from 10,000 labelled events" in text


def test_it_raises_what_a_monitor_raises(replay):
    stream = Stream(3, prevalence=0.3)
    parts = [stream.take(15_000, segments=3), stream.take(9_000, {"s1": 0.55}, segments=3)]
    keys = {"segment_by": ["country"], "baseline": {"learn": 10_000}}
    monitor = Monitor(settings(**keys))
    for events in parts:
        monitor.add(events)
    monitor.wait(SECOND)
    expected = [a for a in monitor.report().firing if not a.is_drift]
    found = replay(frame_of(*parts), "--json", name="data.parquet", **keys).json["alerts"]
    assert {"country": "s1"} in [alert["segment"] for alert in found]
    assert {(a["metric"], *a["segment"].values(), a["fired_at"]) for a in found} == {
        (a.metric, *a.segment, a.fired_at // SECOND) for a in expected
    }


def test_html_and_format_do_not_change_the_result(replay, history, tmp_path, monkeypatch):
    frame = history.round(6).assign(country=np.arange(len(history)) // 7 % 3)
    keys = {"segment_by": ["country"], **LEARN}
    plain = replay(frame, "--json", **keys).json
    monkeypatch.setattr("monitor.files.history_file.MAX_HELD", 30_000)  # nor does reading it twice
    options = "--json", "--html", tmp_path / "a.html"
    assert replay(frame, *options, name="data.jsonl", **keys).json == plain
    assert "data.jsonl" in (tmp_path / "a.html").read_text()


def test_rows_count_whether_or_not_they_are_events(replay, history):
    (alone,) = replay(history, "--json", **LEARN).json["alerts"]
    copies = [history.assign(model="b"), history.assign(model="a", score=None)]
    mixed = pd.concat([*copies, history.assign(model="a")]).sort_index(kind="stable")
    found = replay(mixed, "--json", where={"model": "a"}, **LEARN).json
    assert found["alerts"][0]["fired_event"] == 3 * alone["fired_event"]
    assert (found["events"], found["filtered"]) == (50_000, 50_000)
    assert found["rejected"] == {"missing_score": 50_000}
    assert "'model' is 'b', 'a'" in replay(mixed[:4], where={"model": "c"}).refusal.replace(
        "'a', 'b'", "'b', 'a'"
    )


def test_windows_end_at_the_last_event(replay):
    frame = frame_of(Stream().take(100))
    frame.loc[100] = [4_070_908_800, 0.5, 1]  # in 2099
    found = replay(frame, "--json", windows=["30s"]).json
    assert found["rejected"] == {"future_timestamp": 1}
    assert found["windows"]["30s"]["labelled"] == 31


@pytest.mark.parametrize("order", ["newest first", "by label", "shuffled"])
def test_a_file_out_of_order_is_sorted(replay, history, order):
    jumbled = {
        "newest first": history[::-1],
        "by label": history.sort_values("label", kind="stable"),
        "shuffled": history.sample(frac=1, random_state=0),
    }[order]
    found, expected = (replay(frame, "--json", **LEARN).json for frame in (jumbled, history))
    assert (spans(found), found["windows"]) == (spans(expected), expected["windows"])
    assert "sorted by time first" in found["notes"][0]
    (alert,) = found["alerts"]
    assert jumbled["timestamp"].iloc[alert["fired_event"] - 1] == alert["fired_at"]


def test_stragglers_stay_where_they_are(replay, history):
    late = history.assign(timestamp=history["timestamp"] - 600 * (history.index % 10 == 5))
    found = replay(late, "--json", **LEARN).json
    assert found["notes"] == []
    assert_as_scikit_learn(found["windows"]["10000"], late[-10_000:])


@pytest.mark.parametrize("row", [0, 5000, 25_000])
@pytest.mark.parametrize("stray", ["now", "a day ahead", "1970"])
def test_one_stray_time_changes_nothing(replay, history, stray, row):
    frame = history.copy()
    now = int(time.time())
    frame.loc[row, "timestamp"] = {"now": now, "a day ahead": now + 86_400, "1970": 1}[stray]
    found, expected = (replay(each, "--json", **LEARN).json for each in (frame, history))
    assert not any("sorted" in note for note in found["notes"])
    assert found["end"] == expected["end"]
    assert found["start"] == pytest.approx(expected["start"], abs=1)
    assert found["windows"]["1h"] == expected["windows"]["1h"]
    without_it = replay(history.drop(row), "--json", **LEARN).json
    assert len(spans(found)) == 1 and spans(found) in (spans(expected), spans(without_it))


def test_it_gives_the_daemons_hints(replay, history):
    frame = history[:2000].assign(label=1 - history["label"])
    notes = " ".join(replay(frame, "--json", threshold=50).json["notes"])
    assert "threshold 50 flags nothing" in notes and "may be inverted" in notes


def test_a_file_without_times(replay, history):
    frame = history.drop(columns="timestamp")
    text = replay(frame, **LEARN).text
    assert "one event a second" in text
    assert "Alerts: 1 roc_auc start row 2" in text
    assert "1970" not in text
    for column in "label", "score":
        assert f"sorted by {column}" in replay(frame.sort_values(column), **LEARN).refusal


def test_day_numbers_are_not_taken_for_seconds(replay):
    assert "spreadsheet" in replay("timestamp,score,label\n46086.5,0.1,0\n").refusal


def test_it_says_when_it_never_armed(write, config):
    path = write(frame_of(Stream().take(200)))
    done = scorewatch("replay", path, "--config", config())
    assert (done.returncode, done.stderr) == (0, "")
    assert "never armed" in done.stdout


def test_choosing_a_monitor(run, write):
    path = write("score,label\n0.1,0\n")
    two = write("monitors: [{name: fraud, topic: t}, {name: churn, topic: t}]", "two.yaml")
    command = "replay", path, "--config", two, "--json"
    assert "--monitor: fraud, churn" in run(*command).refusal
    assert "Did you mean 'churn'" in run(*command, "--monitor", "chrun").refusal
    assert run(*command, "--monitor", "churn").json["monitor"] == "churn"


def test_a_no_break_space_in_the_config_is_named(run, write):
    path = write("monitors:\n  - name:\xa0m\n    topic: t\n", "pasted.yaml")
    message = run("replay", write("score,label\n0.1,0\n"), "--config", path).refusal
    assert "line 2 has a no-break space" in message


def test_labels_from_a_second_file(replay, write, history):
    random = np.random.default_rng(0)
    frame = history.assign(id=np.arange(len(history)) + 10**17)
    labels = frame[["id", "label"]].assign(
        timestamp=frame["timestamp"] + random.integers(1, 5000, len(frame))
    )
    in_time = frame[labels["timestamp"] <= frame["timestamp"] + 3600]
    path = write(pd.concat([labels, labels[:100]]).sample(frac=1, random_state=0), "labels.parquet")
    keys = {"labels": JOIN, **LEARN}
    found = replay(frame.drop(columns="label"), "--json", "--labels", path, **keys).json
    assert (found["labels"]["judged"], found["labels"]["pending"]) == (len(in_time), 0)
    assert found["labels"]["duplicate_labels"] == 100
    assert_as_scikit_learn(found["windows"]["10000"], in_time[-10_000:])

    joined = replay(in_time, "--json", **keys).json  # a file that is joined already
    assert spans(found) == spans(joined)
    (alert,) = found["alerts"]
    assert alert["fired_event"] - 1 == pytest.approx(alert["fired_at"] + 3600 - START, abs=5)


def test_a_gap_in_the_labels_is_left_out_and_named(replay, write, history):
    frame = history.assign(id=np.arange(len(history)))
    in_gap = frame["timestamp"].between(START + 12_000, START + 22_000)
    path = write(frame.loc[~in_gap, ["id", "label", "timestamp"]], "labels.parquet")
    keys = {"labels": JOIN | {"missing": "negative"}, **LEARN}
    found = replay(frame.drop(columns="label"), "--json", "--labels", path, **keys).json
    assert found["labels"]["judged"] == pytest.approx((~in_gap).sum(), abs=3700)
    assert sum("are not judged" in note for note in found["notes"]) == 1


def test_labels_that_cannot_be_joined(replay, write):
    predictions = f"id,timestamp,score\na,{START},0.1\n"
    labels = write(f"id,timestamp,label\na,{START},1\n", "labels.csv")
    untimed = write("id,label\na,1\n", "untimed.csv")
    assert "--labels" in replay(predictions, labels=JOIN).refusal
    assert "has none" in replay(predictions, "--labels", labels).refusal
    message = replay(predictions, "--labels", untimed, labels=JOIN).refusal
    assert "no column 'timestamp' (labels.fields.timestamp)" in message
    assert (
        "1 predictions were not judged" in replay(predictions, "--labels", labels, labels=JOIN).text
    )


@pytest.fixture(params=["learned", "file"])
def real_alerts(request, replay):
    """With the first 5,000 rows of a public data set as its baseline."""

    def alerts(name):
        frame = pd.read_csv(reference("data", name))
        baseline = {"learn": 5000}
        if request.param == "file":
            frame[:5000].to_csv(request.getfixturevalue("tmp_path") / "first.csv", index=False)
            baseline = {"file": "first.csv"}
        found = replay(frame, "--json", baseline=baseline).json
        assert found["baseline"]["events"] == 5000
        return found["alerts"]

    return alerts


def test_elec2_raises_and_later_resolves_a_recall_alert(real_alerts):
    # Recall is under 0.35 from row 8,064 to row 29,568, and back at 0.63 after that.
    alerts = [alert for alert in real_alerts("elec2.csv") if alert["metric"] == "recall"]
    assert any(8000 < alert["fired_event"] < 29_568 for alert in alerts)
    assert any((alert["resolved_event"] or 0) > 27_000 for alert in alerts)


def test_noaa_weather_stays_quiet(real_alerts):
    assert spans({"alerts": real_alerts("noaa_weather.csv")}) == []
