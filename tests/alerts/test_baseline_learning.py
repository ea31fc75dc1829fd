"""Baselines that are refused, raised or taken out, and saved state in another geometry."""

import copy

import numpy as np
import pytest

from monitor.core.monitor import Monitor
from monitor.events import SECOND, Events
from monitor.saved import LayoutError
from monitor.stats.metrics import METRICS
from tests.support.alert_runs import monitor_with_file, pages, write_events
from tests.support.lifelike import DAY, WEEK, Lifelike
from tests.support.streams import Stream, settings

AUC = METRICS["roc_auc"]


def days(stream, count, auc):
    return stream.take(round(count * DAY * stream.rate), auc)


@pytest.mark.parametrize("baseline", [{}, {"learn": 20_000}, {"learn": "1d"}])
@pytest.mark.parametrize("seed", range(3))
def test_garbage_does_not_arm_and_stays_out_of_the_later_baseline(seed, baseline):
    monitor, stream = Monitor(settings(baseline=baseline)), Stream(seed)
    monitor.add(days(stream, 2, 0.5))
    report = monitor.report()
    assert (report.state, report.learning.refusal) == ("learning", "chance")
    assert pages(monitor.add(days(stream, 3, 0.85))) == []
    report = monitor.report()
    assert (report.state, report.learning.refusal, report.firing) == ("armed", None, [])
    assert report.baseline(AUC) == pytest.approx(0.85, abs=0.012)


def test_a_weak_model_arms_in_the_end():
    monitor = Monitor(settings())
    monitor.add(days(Stream(), 2, 0.57))
    assert monitor.report().baseline(AUC) == pytest.approx(0.57, abs=0.015)


@pytest.mark.parametrize(
    ("metrics", "refusal"), [(["recall"], "no_true_positives"), (["roc_auc"], None)]
)
def test_a_recall_of_zero_does_not_arm(metrics, refusal):
    monitor = Monitor(settings(threshold=2, alerts={"metrics": metrics}))
    monitor.add(Stream().take(20_000))
    assert monitor.report().learning.refusal == refusal


def test_a_file_at_chance_is_refused_and_not_replaced(tmp_path):
    stream = Stream()
    monitor = monitor_with_file(write_events(tmp_path / "file.parquet", stream.take(5000, 0.5)))
    monitor.add(stream.take(20_000))
    report = monitor.report()
    assert (report.state, report.learning.refusal) == ("learning", "chance")


def test_an_old_models_history_does_not_hide_a_later_drop():
    monitor, stream = Monitor(settings()), Stream(rate=0.5)
    monitor.add(Events.concat([days(stream, 3, 0.75), days(stream, 6.5, 0.90)]))
    assert monitor.report().learning.raised is None
    assert pages(monitor.add(days(stream, 4.5, 0.90))) == []
    report = monitor.report()
    raised = report.learning.raised
    assert (raised.before, raised.after) == pytest.approx((0.75, 0.90), abs=0.012)
    assert (report.baseline(AUC), report.firing) == (raised.after, [])
    assert "roc_auc" in {alert.metric for alert in pages(monitor.add(stream.take(3000, 0.77)))}


@pytest.mark.parametrize(
    ("baseline", "later"),
    [
        ({"learn": "1d"}, [(10, 0.9)]),
        ({"values": {"roc_auc": 0.75, "precision": 0.28, "recall": 0.4}}, [(10, 0.9)]),
        ({}, [(10, 0.765)]),
        ({}, [(5, 0.9), (1, 0.75), (5, 0.9)]),
        ({}, [(10, 0.65)]),
    ],
    ids=["stated length", "given", "a little better", "not all week", "worse"],
)
def test_a_baseline_stays(baseline, later):
    monitor, stream = Monitor(settings(baseline=baseline)), Stream(rate=0.5)
    monitor.add(days(stream, 3, 0.75))
    before = monitor.report().baseline(AUC)
    monitor.add(Events.concat([days(stream, *part) for part in later]))
    assert (monitor.report().baseline(AUC), monitor.report().learning.raised) == (before, None)


def test_a_raise_lowers_no_metric():
    monitor, stream = Monitor(settings()), Stream(rate=0.5)
    monitor.add(days(stream, 3, 0.75))
    better = days(stream, 10, 0.9)
    monitor.add(Events(better.score**3, better.label, better.time))
    assert monitor.report().learning.raised is None
    assert "recall" in {alert.metric for alert in monitor.report().firing}


def test_a_baseline_of_rare_positives_grows_until_it_can_show_a_drop():
    monitor = Monitor(settings())
    monitor.add(days(Stream(prevalence=0.003), 6, 0.95))
    learning = monitor.report().learning
    assert learning.is_final and learning.positives >= 500


def test_a_period_that_is_taken_out_leaves_no_alert_and_no_trace():
    monitor, stream = Monitor(settings()), Stream()
    monitor.add(days(stream, 3, 0.85))
    since, baseline = int(stream.now * SECOND), monitor.report().baseline(AUC)
    monitor.add(stream.take(20_000, 0.6))
    assert {alert.ending for _, alert in monitor._take_out(since)} == {"retracted"}
    assert pages(monitor.add(days(stream, 1, 0.85))) == []
    assert monitor.report().baseline(AUC) == baseline


def restored(monitor, **keys):
    other = Monitor(settings(**keys))
    other.restore(copy.deepcopy(monitor.snapshot()))
    return other


@pytest.mark.parametrize("seconds", [600, DAY // 2, 4 * DAY, WEEK + 2 * DAY])
def test_a_restart_changes_nothing(seconds):
    stream = Lifelike("weekend mix", rate=0.3, has_segments=True, has_entities=True)
    monitor = Monitor(settings(segment_by=["group"]))
    monitor.add(stream.take(seconds))
    other = restored(monitor, segment_by=["group"])
    later = stream.take(WEEK, lambda day: 0.1 * (day > seconds / DAY + 5))
    assert monitor.add(later) == other.add(later) != []
    for name, value in monitor.snapshot().items():
        if "/detector/" in name and "bins" not in name and isinstance(value, np.ndarray):
            assert value.tobytes() == other.snapshot()[name].tobytes(), name


@pytest.mark.parametrize(("before", "after"), [(200, 5000), (5000, 200)])
def test_segments_keep_baselines_and_alerts_in_another_geometry(before, after):
    monitor, stream = Monitor(settings(segment_by=["s"], max_segments=before)), Stream()
    monitor.add(stream.take(3 * DAY, segments=2))
    monitor.add(stream.take(10_000, {"s0": 0.6}, segments=2))
    other = restored(monitor, segment_by=["s"], max_segments=after)
    was, now = monitor.report(), other.report()
    assert now.firing == was.firing
    assert now.segments.baseline_values(AUC) == pytest.approx(
        was.segments.baseline_values(AUC), abs=2e-3
    )
    assert {alert.ending for _, alert in other.add(stream.take(DAY, segments=2))} == {"recovered"}


def test_state_with_other_steps_is_refused():
    snapshot = Monitor(settings()).snapshot() | {"monitor/overall/detector/step_events": 100}
    with pytest.raises(LayoutError):
        Monitor(settings()).restore(snapshot)
