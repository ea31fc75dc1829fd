"""`fields.version`: retrains, canaries, and versions that are gone when their labels come."""

import dataclasses
from contextlib import closing

import numpy as np
import pytest

from monitor.core.monitor import Monitor
from monitor.events import DAY, HOUR, SECOND, UNLABELLED, Coded, Events, LabelEvents
from monitor.join.monitor import JoinedMonitor
from monitor.state.store import Store
from tests.support.streams import START, settings
from tests.support.versions import Fleet

KEYS = {"fields": {"version": "model"}}


def fired(changes):
    return [alert for _, alert in changes if alert.ending is None]


def unlabelled(events):
    return dataclasses.replace(events, label=np.full(len(events), UNLABELLED, np.int8))


@pytest.mark.parametrize("seed", range(3))
def test_equally_good_retrains_raise_nothing_and_a_worse_one_pages_as_itself(seed):
    fleet, monitor = Fleet(seed, rate=0.2), Monitor(settings(**KEYS))
    for week in range(8):
        assert fired(monitor.add(fleet.take(7 * DAY, {f"v{week}": 0.85}))) == []
    alerts = fired(monitor.add(fleet.take(2 * DAY, {"v8": 0.80})))
    assert {alert.version for alert in alerts} == {"v8"}
    assert any(alert.pages and alert.metric == "roc_auc" for alert in alerts)
    assert "of version 'v8'" in alerts[0].explain(())
    assert monitor.report().versions.serving == ["v8"]


def test_without_the_field_the_same_retrains_warn_of_drift():
    fleet, monitor = Fleet(0, rate=0.2), Monitor(settings())
    weeks = [fleet.take(7 * DAY, {f"v{week}": 0.85}) for week in range(8)]
    alerts = fired(monitor.add(dataclasses.replace(Events.concat(weeks), segment=None)))
    assert any(alert.metric == "score_drift" for alert in alerts)


def test_scores_that_drift_within_a_version_warn_under_its_name():
    fleet, monitor = Fleet(0), Monitor(settings(**KEYS))
    monitor.add(Events.concat([fleet.take(2 * DAY, {name: 0.85}) for name in ("v1", "v2")]))
    moved = fleet.take(6 * HOUR, {"v2": 0.85})
    alerts = fired(monitor.add(unlabelled(dataclasses.replace(moved, score=moved.score**0.3))))
    assert ("score_drift", "v2") in {(alert.metric, alert.version) for alert in alerts}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("auc", "warns"), [(0.87, True), (0.97, False)])
def test_a_canary_that_is_far_from_the_incumbent_warns_within_hours_with_no_labels(
    seed, auc, warns
):
    fleet, monitor = Fleet(seed, calibrated=True), Monitor(settings(**KEYS))
    monitor.add(unlabelled(fleet.take(DAY, {"old": 0.97})))
    began = fleet.now
    trial = fleet.take(2 * DAY, {"old": 0.97, "new": auc}, shares=[0.9, 0.1])
    alerts = fired(monitor.add(unlabelled(trial)))
    assert bool(alerts) == warns
    if warns:
        assert {(alert.version, alert.incumbent, alert.pages) for alert in alerts} == {
            ("new", "old", False)
        }
        assert alerts[0].fired_at - began < 6 * HOUR
        assert "for version 'old' on the same traffic" in alerts[0].explain(())
    monitor.add(unlabelled(fleet.take(3 * HOUR, {"old": 0.97})))
    assert monitor.report().firing == []


@pytest.mark.parametrize("is_rolled_out", [False, True])
def test_a_version_that_is_gone_when_its_labels_come_does_not_page(tmp_path, is_rolled_out):
    keys = {"fields": {"version": "model", "id": "id"}, "segment_by": ["country"]}
    own = settings(**keys, labels={"topic": "labels", "wait": "10d"})
    fleet = Fleet(0, rate=0.2, calibrated=True)
    after = {"new": 0.80} if is_rolled_out else {"old": 0.97}
    days = [fleet.take(DAY, {"old": 0.97}) for _ in range(4)]
    days += [fleet.take(DAY, {"old": 0.97, "new": 0.80}, [0.7, 0.3]) for _ in range(2)]
    days += [fleet.take(DAY, after) for _ in range(10)]
    alerts, paged = [], False
    with closing(Store(tmp_path)) as store:
        monitor = JoinedMonitor(own, None, store)
        for day in days:
            ids = (day.time - START * SECOND + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            segment = Coded(day.segment.codes, [("de", *key) for key in day.segment.values])
            monitor.add(dataclasses.replace(unlabelled(day), id=ids, segment=segment))
            monitor.add_labels(LabelEvents(ids, day.label, day.time), {})
            alerts += fired(monitor.advance())
            paged |= any(alert.pages for alert in monitor.report().firing)
    assert {alert.version for alert in alerts if not alert.segment} == {"new"}
    assert any(alert.segment for alert in alerts)
    assert paged == any(alert.pages for alert in alerts) == is_rolled_out
    if not is_rolled_out:
        assert "retired_version" in {alert.cause for alert in alerts}


def test_a_field_of_ids_as_the_version_stays_bounded():
    monitor, events = Monitor(settings(**KEYS)), Fleet(0).take(HOUR, {"v": 0.85})
    names = Coded(np.arange(len(events), dtype=np.int32), [(str(i),) for i in range(len(events))])
    assert fired(monitor.add(dataclasses.replace(events, segment=names))) == []
    assert len(monitor.report().versions.serving) <= 16
