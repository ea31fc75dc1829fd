"""The alert rule on simulated models. benchmarks/alerts.py measures its rates."""

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from monitor.core.monitor import Monitor
from monitor.events import HOUR, SECOND, Events
from monitor.stats.metrics import ALERTABLE, METRICS
from tests.support.streams import Stream, events, settings

DAY = 86_400


def pages(changes):
    return [alert for _, alert in changes if not alert.is_drift]


def fired(changes):
    return sorted(alert.metric for alert in pages(changes) if alert.ending is None)


def firing(monitor):
    return sorted(a.metric for a in monitor.report().firing if not a.is_drift and not a.segment)


def settled(seed=0, size=2 * DAY, segments=None, rate=1.0, **keys):
    monitor, stream = Monitor(settings(**keys)), Stream(seed, rate)
    assert monitor.add(stream.take(size, segments=segments)) == []
    return monitor, stream


@pytest.mark.parametrize("prevalence", [0.01, 0.1, 0.5])
def test_a_healthy_model_stays_quiet(prevalence):
    monitor = Monitor(settings())
    assert monitor.add(Stream(1, prevalence=prevalence).take(600_000)) == []
    assert monitor.report().learning.is_final


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("auc", [0.82, 0.78, 0.6])
def test_one_incident_is_one_alert_that_resolves(seed, auc):
    monitor, stream = settled(seed, alerts={"metrics": ["roc_auc"]})
    during = pages(monitor.add(stream.take(3 * DAY, auc)))
    assert [(a.metric, a.ending) for a in during] == [("roc_auc", None)]
    (ended,) = pages(monitor.add(stream.take(2 * DAY)))
    assert (ended.ending, ended.fired_at) == ("recovered", during[0].fired_at)
    assert ended.depth < auc + 0.02


def test_an_alert_explains_itself():
    monitor, stream = settled(segments=["US", "DE", "BR"], segment_by=["country"])
    decayed = stream.take(20_000, {"BR": 0.55}, ["US", "DE", "BR"])
    changes = monitor.add(decayed)
    row, alert = next((r, a) for r, a in changes if a.key == (False, "roc_auc", ()))
    span = slice(row + 1 - alert.span_events, row + 1)
    assert (alert.since, alert.fired_at) == (decayed.time[span.start], decayed.time[row])
    assert alert.value == pytest.approx(
        roc_auc_score(decayed.label[span], decayed.score[span]), abs=3e-3
    )
    assert alert.interval[0] < alert.value < alert.interval[1] < alert.baseline
    assert alert.worst_segments[0].segment == ("BR",)
    assert "Worst segments: country='BR'" in alert.explain(["country"])
    assert {a.segment for a in pages(changes)} == {(), ("BR",)}


@pytest.mark.parametrize("name", [name for name in ALERTABLE if METRICS[name].better])
def test_every_metric_can_alert(name):
    monitor, stream = settled(size=60_000, alerts={"metrics": [name]})
    good = stream.take(20_000)
    assert fired(monitor.add(Events(1 - good.score, good.label, good.time))) == [name]


def test_a_model_that_stops_flagging_alerts():
    monitor, stream = settled()
    quiet = stream.take(3000)
    assert "recall" in fired(monitor.add(Events(quiet.score / 10, quiet.label, quiet.time)))


def test_a_perfect_baseline_can_alert():
    monitor, label = Monitor(settings(baseline={"learn": 5000})), np.arange(5000) % 2
    monitor.add(events(label, label))
    monitor.add(Stream().take(1000, 0.9))
    assert "roc_auc" in firing(monitor)


def test_slow_decay_is_not_learned_as_normal():
    monitor, stream = settled(size=4 * DAY)
    assert "roc_auc" in fired(monitor.add(stream.take(10 * DAY, np.linspace(0.85, 0.81, 10 * DAY))))


def test_daily_wobble_stays_quiet():
    monitor, stream = Monitor(settings()), Stream(rate=3)
    auc = 0.85 + 0.01 * np.sin(np.arange(18 * DAY) * 2 * np.pi / (3 * DAY))
    assert pages(monitor.add(stream.take(len(auc), auc.round(3)))) == []


def test_a_burst_with_one_timestamp_is_judged_promptly():
    monitor, stream = Monitor(settings(baseline={"learn": 5000})), Stream(rate=1e12)
    monitor.add(stream.take(5000))
    monitor.add(stream.take(1500, 0.5))
    assert "roc_auc" in fired(monitor.wait(SECOND))


def test_no_verdict_on_a_handful():
    monitor, stream = settled()
    monitor.add(events([0.01] * 4 + [0.99] * 4, [1] * 4 + [0] * 4, [stream.now + 7200] * 8))
    assert monitor.wait(2 * HOUR) == []


def test_missing_labels_never_resolve_and_raise_their_own_alert():
    monitor, stream = settled()
    monitor.add(stream.take(5000, 0.6))
    before = firing(monitor)
    assert monitor.report().silences == {"no_data": False}
    unlabelled = stream.take(DAY)
    monitor.add(Events(unlabelled.score, np.full(DAY, -1, np.int8), unlabelled.time))
    monitor.wait(1000 * HOUR)
    assert firing(monitor) == before != []
    assert monitor.report().silences == {"no_data": True}


def test_a_sparse_stream_is_not_silent_between_events():
    monitor, _ = settled(size=500, rate=100 / DAY)
    monitor.wait(2 * HOUR)
    assert not monitor.report().silences["no_data"]
    monitor.wait(4 * HOUR)
    assert monitor.report().silences["no_data"]


def test_a_retired_segment_has_not_recovered():
    monitor, stream = settled(segments=["a", "b"], segment_by=["s"])
    monitor.add(stream.take(5000, {"b": 0.5}, ["a", "b"]))
    ended = [a for a in pages(monitor.add(stream.take(2 * DAY, segments=["a"]))) if a.segment]
    assert ended and {(a.segment, a.ending) for a in ended} == {(("b",), "retired")}


def test_a_new_segment_is_held_to_the_overall_baseline():
    monitor, stream = settled(segments=["v1"], segment_by=["version"])
    monitor.add(stream.take(6000, {"v2": 0.65}, ["v1", "v2", "v3"]))
    assert {s.segment for s in monitor.report().worse_than_overall} == {("v2",)}


def with_recall(recall, size, start):
    hits = np.diff(np.floor(np.arange(size + 1) * recall))
    return events(hits * 0.8 + 0.1, np.ones(size), start + np.arange(size) / 100)


def test_a_floor_works_from_the_first_event_and_does_not_flap():
    keys = {"alerts": {"metrics": [], "floor": {"recall": 0.8}}}
    (alert,) = pages(Monitor(settings(**keys)).add(with_recall(0.6, 600, 1e9)))
    assert (alert.against, alert.baseline) == ("floor", 0.8)
    monitor, changes = Monitor(settings(**keys)), []
    for i, recall in enumerate([0.79, 0.81, 0.79]):
        changes += monitor.add(with_recall(recall, 100_000, 1e9 + 1000 * i))
    assert len(fired(changes)) <= 1


def test_given_values_arm_at_once_and_other_metrics_still_learn():
    monitor = Monitor(settings(baseline={"values": {"roc_auc": 0.95}}))
    assert fired(monitor.add(Stream().take(5000))) == ["roc_auc"]
    report = monitor.report()
    assert report.baseline(METRICS["roc_auc"]) == 0.95
    assert report.baseline(METRICS["recall"]) == pytest.approx(0.6, abs=0.12)


@pytest.mark.parametrize(("learn", "size"), [("4321", 4321), ("2h", 7200)])
def test_a_stated_baseline_is_exactly_the_first_events(learn, size):
    monitor, stream = Monitor(settings(baseline={"learn": learn})), Stream().take(30_000)
    monitor.add(stream[: size // 2])
    assert monitor.report().learning.progress == pytest.approx(0.5, abs=0.01)
    monitor.add(stream[size // 2 :])
    report = monitor.report()
    assert report.learning.events == size
    expected = roc_auc_score(stream.label[:size], stream.score[:size])
    assert report.baseline(METRICS["roc_auc"]) == pytest.approx(expected, abs=1e-4)


def test_a_growing_baseline_takes_in_no_decay():
    monitor, stream = settled(size=30_000)
    monitor.add(stream.take(3 * DAY, 0.75))
    report = monitor.report()
    assert report.learning.events <= 30_000
    assert report.baseline(METRICS["roc_auc"]) == pytest.approx(0.85, abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_alerts_do_not_depend_on_how_events_are_delivered(seed):
    stream, names = Stream(seed, rate=[0.01, 1, 5000][seed]), ["a", "b", "c"]
    parts = [stream.take(30_000, auc, names) for auc in (0.85, 0.6, 0.85)]
    whole, found = Events.concat(parts), []
    for pieces in (1, 97):
        monitor = Monitor(settings(segment_by=["s"]))
        cuts = np.sort(stream.random.integers(0, len(whole), pieces - 1))
        changes = [
            c for rows in np.split(np.arange(len(whole)), cuts) for c in monitor.add(whole[rows])
        ]
        found.append([(a.key, a.ending or "", a.resolved_at or a.fired_at) for a in pages(changes)])
    # A step that comes in parts is binned a little differently, which can tip a close call.
    in_one, in_pieces = map(sorted, found)
    assert [alert[:2] for alert in in_one] == [alert[:2] for alert in in_pieces] != []
    assert sum(a != b for a, b in zip(in_one, in_pieces, strict=True)) <= len(in_one) / 10


def test_drift_needs_no_labels():
    monitor, stream = Monitor(settings(baseline={"learn": 20_000})), Stream()
    healthy, moved = stream.take(20_000), stream.take(10_000)
    unlabelled = np.full(20_000, -1, np.int8)
    assert monitor.add(Events(healthy.score, unlabelled, healthy.time)) == []
    changes = monitor.add(Events(moved.score**0.5, unlabelled[:10_000], moved.time))
    assert {(a.metric, a.is_drift) for _, a in changes} == {
        ("flag_rate", True),
        ("score_drift", True),
    }
    drift = monitor.report().drift("10000")
    assert drift["score_ks"] == pytest.approx(
        ks_2samp(healthy.score, moved.score**0.5)[0], abs=3e-3
    )
    edges = np.quantile(healthy.score, np.arange(1, 10) / 10)
    shares = np.bincount(np.searchsorted(edges, moved.score**0.5), minlength=10) / 10_000
    assert drift["score_psi"] == pytest.approx(
        ((shares - 0.1) * np.log(shares / 0.1)).sum(), rel=0.03
    )


def test_decay_in_a_burst_is_not_learned():
    for seed in range(30):
        monitor, stream = Monitor(settings()), Stream(seed, rate=30_000)
        monitor.add(stream.take(20_000))
        monitor.add(stream.take(30_000, 0.75))
        assert "roc_auc" in firing(monitor), seed
        assert monitor.report().learning.events <= 20_000, seed


def test_a_low_ceiling_is_not_lost_in_min_drop():
    monitor = Monitor(settings(alerts={"metrics": [], "floor": {"false_positive_rate": 0.01}}))
    flagged = np.arange(10_000) % 50 == 0
    assert fired(monitor.add(events(flagged, np.zeros(10_000), 1e9 + np.arange(10_000))))


@pytest.mark.parametrize("size", [249, 3000])
def test_a_segment_that_fires_as_it_goes_idle_is_retired(size):
    monitor, stream = settled(segments=["a", "b"], segment_by=["s"])
    last = stream.take(size, 0.02, ["a"])
    stream.now += 3 * DAY
    later = stream.take(100, segments=["b"])
    parts = [last, later] if size == 249 else [Events.concat([last, later])]
    changes = [change for part in parts for change in monitor.add(part)]
    endings = [a.ending for a in pages(changes) if a.key == (False, "roc_auc", ("a",))]
    assert endings == [None, "retired"]
