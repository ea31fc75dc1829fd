"""One test for each term of the rule that no other test needs. Each fails without its term."""

import dataclasses

import numpy as np
import pytest

from monitor.alerts import rule
from monitor.alerts.arrays import EXPECTED
from monitor.core.monitor import Monitor
from monitor.events import Events
from tests.support.alert_runs import events_until, fired, is_new_page, pages
from tests.support.lifelike import DAY, HOUR
from tests.support.streams import Stream, binormal, events, settings


def auc_monitor(alerts=None, **keys):
    alerts = {"metrics": ["roc_auc"], **(alerts or {})}
    return Monitor(settings(windows=["1h"], alerts=alerts, **keys))


def endings(changes):
    return [alert.ending for _, alert in changes if alert.pages]


def spells(stream, count, length, deviation, mean=0.8):
    """AUC is drawn anew for each spell."""
    levels = np.clip(stream.random.normal(mean, deviation, count), 0.3, 0.99)
    return stream.take(count * length, np.repeat(levels, length))


@pytest.mark.parametrize(("min_drop", "alerts"), [({}, 0), ({"roc_auc": 0.001}, 1)])
def test_min_drop(min_drop, alerts):
    monitor = auc_monitor({"min_drop": min_drop}, baseline={"values": {"roc_auc": 0.85}})
    assert len(pages(monitor.add(Stream(prevalence=0.5).take(8 * DAY, 0.846)))) == alerts


@pytest.mark.parametrize(("min_drop", "alerts"), [({}, 0), ({"score_drift": 0.02}, 1)])
def test_drift_is_tunable(min_drop, alerts):
    monitor, stream = auc_monitor({"min_drop": min_drop}), Stream()
    monitor.add(stream.take(4 * DAY))
    later = stream.take(DAY)
    moved = Events(later.score**0.92, later.label, later.time)
    assert len(fired(monitor.add(moved))) == alerts


def test_the_allowance_covers_a_swing_on_the_first_day():
    monitor, stream = auc_monitor(baseline={"learn": "1h"}), Stream(rate=10, prevalence=0.5)
    hours = np.arange(10 * DAY) / (10 * HOUR)
    auc = (0.85 + 0.01 * np.cos(2 * np.pi * hours / 24)).round(3)
    assert monitor.add(stream.take(len(auc), auc)) == []


def test_the_allowance_fades():
    monitor, stream = auc_monitor(), Stream(prevalence=0.5)
    monitor.add(stream.take(5 * DAY))
    assert len(pages(monitor.add(stream.take(DAY, 0.832)))) == 1


def test_wobble_is_learned_and_a_real_drop_stands_out():
    monitor, stream = auc_monitor(), Stream(prevalence=0.5)
    monitor.add(spells(stream, 60, 5000, 0.02))
    assert pages(monitor.add(spells(stream, 100, 5000, 0.02))) == []
    assert len(pages(monitor.add(spells(stream, 10, 5000, 0.02, mean=0.72)))) == 1


def test_no_wobble_excuses_a_large_drop():
    monitor, stream = auc_monitor(baseline={"learn": "7d"}), Stream(prevalence=0.5)
    monitor.add(spells(stream, 70, 10_000, 0.08))
    monitor.add(stream.take(DAY, 0.8))
    assert events_until(monitor, lambda: stream.take(1000, 0.68), is_new_page) < 10_000


def test_decay_is_not_wobble():
    """All of it happens before the baseline is armed, so that nothing fires and all is learned."""
    monitor, stream = auc_monitor(baseline={"learn": "6d"}), Stream(prevalence=0.5)
    monitor.add(stream.take(6 * DAY, np.linspace(0.92, 0.78, 6 * DAY).round(3)))
    assert events_until(monitor, lambda: stream.take(1000, 0.80), is_new_page) < 5000


def test_an_incident_is_not_wobble():
    monitor, stream = auc_monitor(), Stream(prevalence=0.5)
    for size, auc in (3 * DAY, 0.85), (DAY // 2, 0.5), (3 * DAY // 2, 0.85):
        monitor.add(stream.take(size, auc))
    assert events_until(monitor, lambda: stream.take(1000, 0.81), is_new_page) < 10_000


def test_suspect_events_stay_out_of_a_young_baseline():
    found = 0
    for seed in range(30):
        monitor, stream = auc_monitor(), Stream(seed)
        monitor.add(stream.take(25_000))
        found += bool(pages(monitor.add(stream.take(2 * DAY, 0.805))))
    assert found >= 26


@pytest.mark.parametrize("lasting", [0, DAY])
def test_an_alert_ends_about_as_quickly_as_it_fires(lasting):
    waits = []
    for seed in range(15):
        monitor, stream = auc_monitor(), Stream(seed)
        monitor.add(stream.take(3 * DAY))
        fires = events_until(monitor, lambda s=stream: s.take(250, 0.77), is_new_page)
        monitor.add(stream.take(lasting + 1, 0.77))
        waits.append(
            (fires, events_until(monitor, lambda s=stream: s.take(2000), lambda a: a.ending))
        )
    fires, ends = np.transpose(waits)
    assert np.median(ends) < (1.5 if lasting else 3) * np.median(fires)
    assert ends.max() < 20 * np.median(fires)


def test_a_small_recovery_does_not_end_an_alert():
    monitor, stream = auc_monitor(), Stream(prevalence=0.5)
    monitor.add(stream.take(3 * DAY))
    parts = [stream.take(20_000, auc) for auc in (0.55, 0.73)]
    assert endings(monitor.add(Events.concat(parts))) == [None]


def test_an_incident_that_wobbles_is_one_alert():
    monitor, stream = auc_monitor(), Stream(prevalence=0.5)
    monitor.add(spells(stream, 200, 2000, 0.02))
    assert endings(monitor.add(spells(stream, 100, 2000, 0.02, mean=0.74))) == [None]


@pytest.mark.parametrize("metric", ["roc_auc", "precision"])
def test_no_verdict_on_a_handful_of_one_class(metric):
    monitor = Monitor(settings(alerts={"metrics": [metric]}))
    stream = Stream()
    monitor.add(stream.take(3 * DAY + 50))
    stream.now += 2 * HOUR
    monitor.wait(2 * HOUR * 10**6)
    score, label = binormal(stream.random, 5000, prevalence=1)
    label[:9] = 0
    score = np.where(label, score / 100, 0.99) if metric == "roc_auc" else np.full(5000, 0.9)
    label = label if metric == "roc_auc" else 1 - label
    monitor._overall.alerts.take_out(int(stream.now * 10**6), 0)
    assert pages(monitor.add(events(score, label, stream.now + np.arange(5000)))) == []


def test_one_heavy_event_is_not_drift():
    monitor, stream = Monitor(settings(threshold=0.8)), Stream()
    taken = stream.take(3 * DAY)
    weight = np.ones(len(taken))
    weight[np.flatnonzero(taken.score > 0.8)[-1000]] = 400
    assert monitor.add(dataclasses.replace(taken, weight=weight)) == []


def test_heavy_tailed_weights_are_quiet():
    stream = Stream()
    taken = stream.take(7 * DAY)
    weight = stream.random.lognormal(0, 2, len(taken))
    assert Monitor(settings()).add(dataclasses.replace(taken, weight=weight)) == []


# The next terms decide only close calls, so their tests set the detector's arrays by hand.


def detector_of(monitor):
    return monitor._overall.alerts._detector


@pytest.mark.parametrize(("recall", "alerts"), [(0.57, 0), (0.5, 1)])
def test_a_third_of_a_drop_must_be_below_the_baseline(recall, alerts):
    monitor = Monitor(
        settings(baseline={"values": {"recall": 0.6}}, alerts={"metrics": ["recall"]})
    )
    detector_of(monitor)._arrays.weekly[0, 0, EXPECTED] = 0.2
    hits = np.diff(np.floor(np.arange(301) * recall))
    assert len(pages(monitor.add(events(hits, np.ones(300), 1e9 + np.arange(300))))) == alerts


def test_a_learned_baseline_has_wobble_of_its_own():
    monitor = auc_monitor(baseline={"learn": 5000})
    monitor.add(spells(Stream(prevalence=0.5), 100, 5000, 0.02))
    arrays = detector_of(monitor)._arrays
    learned = rule.harmless_variance(arrays, 0, 0, 512)
    arrays.references["size"] = np.inf  # as for a given value
    assert learned > 2 * rule.harmless_variance(arrays, 0, 0, 512)


@pytest.mark.parametrize(("value", "has_recovered"), [(0.79, False), (0.81, True)])
def test_half_of_the_drop_must_be_gone(value, has_recovered):
    detector = detector_of(auc_monitor(baseline={"values": {"roc_auc": 0.85}}))
    verdict = detector._arrays.verdicts[0, 0]
    verdict["side"] = 1
    verdict["fired_drop"] = verdict["mean_drop"] = 0.1
    look = np.array([(0, 0, 1, 1e6, 4.5, 0)], rule.LOOK)[0]
    reading = np.array([(value, 1e6, 0.85, 0, 0)], rule.READING)[0]
    found = rule._has_recovered(detector._arrays, look, 0, detector._table[0], reading)
    assert found == has_recovered
