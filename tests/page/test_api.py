import json
from urllib.parse import urlencode

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, recall_score, roc_auc_score

from monitor.events import SECOND, Events
from monitor.stats.metrics import METRICS
from tests.page.serving import MARKUP, Model, fetch, serving, status_of, strict_json
from tests.support.streams import events


def test_status_has_the_metrics_baselines_and_alerts(fraud):
    with serving(status_of(fraud.status({"inverted": None, "flags_all": "why"}))) as server:
        status = strict_json(f"{server.url}/api/status")
    [monitor] = status["monitors"]
    everything = Events.concat(fraud.events)
    last, first, window = everything[-5000:], everything[:20000], monitor["windows"][0]
    assert (monitor["name"], monitor["state"], window["window"]) == ("fraud", "armed", "5000")
    assert window["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(last.label, last.score))
    cells = [window["confusion"][cell] for cell in ("tn", "fp", "fn", "tp")]
    assert cells == confusion_matrix(last.label, last.score >= 0.5).ravel().tolist()
    usual = recall_score(first.label, first.score >= 0.5)
    assert monitor["baseline"]["metrics"]["recall"] == pytest.approx(usual)
    assert window["metrics"].keys() == status["definitions"].keys() >= METRICS.keys()
    assert monitor["problems"] == {"flags_all": "why"}
    assert status["topics"]["t"]["lag"] == 7

    alert = next(a for a in monitor["alerts"] if a["metric"] == "roc_auc")
    assert (alert["segment"], alert["resolved_at"]) == ({}, None)
    assert fraud.events[40].time[0] / SECOND < alert["fired_at"] <= monitor["last_event"]
    assert alert["worst_segments"][0]["segment"] == {"country": "BR"}
    assert "country='BR'" in alert["explanation"]


@pytest.mark.parametrize("labels", [[], [-1, -1], [1, 1], [0, 0], [0, 1]])
def test_what_is_undefined_is_null(labels):
    model = Model(segment_by=["country"]) if not labels else Model()
    if labels:
        model.add(events([0.2, 0.1], labels))
    with serving(status_of(model.status())) as server:
        [monitor] = strict_json(f"{server.url}/api/status")["monitors"]
        series = strict_json(f"{server.url}/api/series")
        assert strict_json(f"{server.url}/api/segments")["segments"] == []
    for figures in series, monitor["windows"][0]:
        assert figures["metrics"]["precision"] is figures["intervals"]["precision"] is None
        assert figures["metrics"]["roc_auc"] == (0 if labels == [0, 1] else None)
    assert set(monitor["baseline"]["metrics"].values()) == {None}


def test_any_segment_value_can_be_asked_for(marked_up):
    everything = Events.concat(marked_up.events)
    with serving(status_of(marked_up.status())) as server:
        for code, (value,) in enumerate(everything.segment.values):
            query = urlencode({"monitor": MARKUP[1], "segment": value, "metric": "roc_auc"})
            series = strict_json(f"{server.url}/api/series?{query}")
            own = everything[everything.segment.codes == code][-5000:]
            history = series["history"]["labelled"]
            assert list(history["metrics"]) == ["roc_auc"]
            assert np.all(np.diff(history["time"]) > 0)
            latest = history["metrics"]["roc_auc"]["value"][-1]
            assert latest == pytest.approx(roc_auc_score(own.label, own.score), abs=1e-5)


def test_a_tiny_segment_does_not_rank_as_the_worst():
    model = Model(segment_by=["shop"]).run(30, segments=["good", "bad"])
    model.run(10, segments=["good", "bad"], auc={"bad": 0.75})
    for _ in range(5):
        model.add(model.stream.take(8, segments=["tiny"], auc=0.5))
    with serving(status_of(model.status())) as server:
        table = strict_json(f"{server.url}/api/segments?metric=recall")
    recall, names = table["metrics"]["recall"], [name for [name] in table["segments"]]
    assert names[np.argmin(recall["value"])] == "tiny"
    assert names[np.nanargmax(np.array(recall["shortfall"], float))] == "bad"
    assert dict(zip(names, recall["too_few"], strict=True)) == {
        "good": False,
        "bad": False,
        "tiny": True,
    }


@pytest.mark.parametrize("name", ["monitor", "window", "segment", "metric"])
def test_an_unknown_name_is_refused(fraud, name):
    with serving(status_of(fraud.status())) as server:
        status, _, body = fetch(f"{server.url}/api/series?{name}=%3Cb%3E%ff")
    assert (status, json.loads(body)) == (404, {"error": f"no such {name}"})
