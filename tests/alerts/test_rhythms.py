"""Daily and weekly rhythms, from the stream and from a baseline file's history."""

import copy

import numpy as np
import pytest

from monitor.core.monitor import Monitor
from monitor.events import SECOND, Events
from monitor.stats.metrics import METRICS
from tests.support import alert_runs, needs
from tests.support.alert_runs import fired, monitor_for, monitor_with_file, pages, write_events
from tests.support.lifelike import DAY, HOUR, KINDS, WEEK, Lifelike
from tests.support.streams import START, Stream, settings


def between(first, last, depth, period=1000):
    """A drop from one day to another, and again after each period."""
    return lambda day: depth * ((day % period >= first) & (day % period < last))


def days_of(alerts, stream):
    return sorted({int((alert.fired_at / SECOND - stream.start) / DAY) for alert in alerts})


def paged_days(drop, days, rate=0.3, **keys):
    stream = Lifelike("independent", rate=rate, prevalence=0.3, start=START // HOUR * HOUR)
    return days_of(pages(monitor_for(stream, **keys).add(stream.take(days * DAY, drop))), stream)


@pytest.mark.parametrize("kind", KINDS)
def test_lifelike_traffic_is_quiet_after_its_first_week(kind):
    stream = Lifelike(kind, seed=7, has_entities=kind == "bursts")
    monitor = monitor_for(stream)
    monitor.add(stream.take(WEEK))
    assert [a for a in fired(monitor.add(stream.take(2 * WEEK))) if a.cause != "prevalence"] == []


@pytest.mark.parametrize("seed", range(4))
def test_a_drop_on_a_quiet_weekend_or_a_busy_weekday_is_found(seed):
    stream = Lifelike("weekend mix", seed)
    monitor = monitor_for(stream)
    monitor.add(stream.take(WEEK))
    delays = {False: [], True: []}
    for _ in range(21):
        monitor.add(stream.take(8 * HOUR))
        delay = alert_runs.delay_of_drop(monitor, stream, 0.05)
        delays[bool(stream.is_weekend(stream.now))].append(delay)
    assert max(map(np.median, delays.values())) < 12_000


def test_the_report_has_the_expected_level():
    stream = Lifelike("quiet weekends", seed=1)
    monitor = monitor_for(stream)
    monitor.add(stream.take(WEEK + DAY))
    times = stream.now + np.arange(0, WEEK, HOUR)
    expected = monitor.report().expected(METRICS["precision"], "1h", times * SECOND)
    is_weekend = stream.is_weekend(times)
    # From the rates of a binormal model with AUC 0.85, at 10% and at 6% positives.
    assert np.median(expected[~is_weekend]) == pytest.approx(0.369, abs=0.015)
    assert np.median(expected[is_weekend]) == pytest.approx(0.251, abs=0.015)


def test_a_nightly_dip_is_learned_in_three_days():
    assert paged_days(between(0.5, 0.65, 0.2, period=1), 7, baseline={"learn": "8h"}) == [0, 1, 2]


def test_a_weekly_dip_pages_once_and_a_deeper_one_again():
    weekly = between(3, 3.5, 0.1, period=7)
    assert paged_days(lambda day: weekly(day) * (1 + (day > 21)), 28) == [3, 24]


def test_a_later_incident_excuses_nothing_until_it_has_come_twice():
    weekly = between(3, 3.5, 0.1, period=7)
    assert paged_days(lambda day: weekly(day) * (day > 14), 35) == [17, 24]


def test_summer_time_does_not_page():
    def drop(day):
        return between(0.5, 0.75, 0.2, period=1)(day - (day > 9) / 24)

    assert max(paged_days(drop, 12, rate=1, baseline={"learn": "8h"})) <= 2


def test_a_lasting_drop_is_never_a_rhythm():
    stream = Lifelike("independent", rate=0.3, prevalence=0.3)
    monitor = monitor_for(stream, alerts={"metrics": ["roc_auc"]})
    changes = monitor.add(stream.take(5 * WEEK, between(2.5, 100, 0.06)))
    times = [alert.resolved_at or alert.fired_at for _, alert in changes if alert.pages]
    assert len(times) % 2 == 1  # it is firing
    assert sum(times[2::2]) - sum(times[1::2]) < 3 * HOUR * SECOND  # and has hardly ever stopped


def test_one_good_day_does_not_raise_the_bar_a_week_later():
    assert paged_days(between(3, 4, -0.1), 14) == []


def test_an_incident_in_the_baseline_week_does_not_raise_the_bar_for_other_hours():
    stream = Lifelike("independent", rate=0.3, prevalence=0.3)
    monitor = monitor_for(stream, baseline={"values": {"roc_auc": 0.85}})
    monitor.add(stream.take(WEEK + DAY, between(3, 5, 0.3)))
    times = (stream.now + np.arange(0, WEEK, HOUR)) * SECOND
    assert monitor.report().expected(METRICS["roc_auc"], "1h", times).max() < 0.86


@pytest.mark.parametrize("kind", ["independent", "hard nights"])
def test_slow_decay_is_found_and_not_learned(kind):
    stream = Lifelike(kind, rate=0.3)
    changes = monitor_for(stream).add(stream.take(5 * WEEK, lambda day: day / 1000))
    assert "roc_auc" in {
        alert.metric for alert in pages(changes) if days_of([alert], stream)[0] > 7
    }


def test_a_file_with_times_teaches_the_rhythm_at_once(tmp_path):
    stream = Lifelike("independent", rate=0.3, prevalence=0.3)
    weekly = between(3, 3.5, 0.1, period=7)
    monitor = monitor_with_file(write_events(tmp_path / "week.parquet", stream.take(WEEK, weekly)))
    later = copy.deepcopy((monitor, stream))
    assert monitor.add(stream.take(WEEK, weekly)) == []
    monitor, stream = later
    assert days_of(pages(monitor.add(stream.take(WEEK, between(8, 8.5, 0.1)))), stream) == [8]


def test_correlated_events_against_themselves_raise_nothing(tmp_path):
    """Like a sensor's: labels come in long runs, and the scores wander."""
    random = np.random.default_rng(0)
    label = np.repeat(random.random(100) < 0.3, 200).astype(np.int8)
    wander = np.convolve(random.normal(size=20_399), np.ones(400) / 20, "valid")
    score = 1 / (1 + np.exp(1 - 2 * label - wander))
    taken = Stream(rate=1 / 60).take(20_000, segments=2)
    taken = Events(score, label, taken.time, taken.segment)
    path = write_events(tmp_path / "sensor.parquet", taken)
    assert monitor_with_file(path, segment_by=["group"]).add(taken) == []


@pytest.mark.parametrize("name", ["flights.parquet", "elec2.csv", "noaa_weather.csv"])
def test_real_data_against_itself_raises_nothing(name):
    path = needs.reference("data", name)
    assert monitor_with_file(path).add(alert_runs.read_events(path)) == []


def test_flights_are_quiet_and_a_planted_drop_is_found():
    flights = alert_runs.read_events(needs.reference("data", "flights.parquet"))
    alerts = fired(Monitor(settings()).add(flights))
    assert alert_runs.count_incidents([a.fired_at for a in alerts if a.pages]) <= 2
    assert sum(not alert.pages for alert in alerts) <= 12
    assert max(alert_runs.days_to_find_planted_drop(flights, range(16, 340, 20))) <= 7


def test_real_drift_pages_and_real_weather_does_not():
    def paged(name):
        taken = alert_runs.read_events(needs.reference("data", name))
        return {alert.metric for alert in pages(Monitor(settings()).add(taken))}

    assert "recall" in paged("elec2.csv")
    assert paged("noaa_weather.csv") == set()
