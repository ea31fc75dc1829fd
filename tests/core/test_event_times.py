"""Stray times, backfill, and where a new baseline begins."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from monitor.core.monitor import Monitor
from monitor.events import DAY, HOUR, SECOND, Events
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT
from tests.state.choices import FIRST
from tests.state.running import Documents, Running
from tests.support import truth
from tests.support.streams import START, Stream, events, settings

AUC = METRICS["roc_auc"]


def played(*parts, pieces=7, **keys):
    """The monitor and the alerts that it fired, with the events cut into uneven batches."""
    monitor, whole = Monitor(settings(**keys)), Events.concat(parts)
    cuts = [0, 1, 20, *np.linspace(100, len(whole), pieces, dtype=int).tolist()]
    changes = [c for a, b in pairwise(cuts) for c in monitor.add(whole[a:b])]
    return monitor, [alert for _, alert in changes if alert.ending is None]


def pages(alerts):
    return sorted(alert.metric for alert in alerts if alert.pages)


def delayed(stream_events, delay):
    return Events(stream_events.score, stream_events.label, stream_events.time - delay)


@pytest.mark.parametrize("seed", range(8))
def test_a_stray_time_anywhere_changes_neither_the_baseline_nor_the_pages(seed):
    random, stream = np.random.default_rng(seed), Stream(seed, rate=3)
    history = Events.concat([stream.take(400_000), stream.take(20_000, 0.7)])
    row = [0, 1, 10, int(random.integers(100, 300_000))][seed % 4]
    when = random.choice([1, START - 400 * 86_400, START + 3 * 86_400, START + 400 * 86_400])
    clean, expected = played(history)
    monitor, found = played(history[:row], events([0.5], [0], [when]), history[row:])
    clean, report = clean.report(), monitor.report()
    assert pages(found) == pages(expected) != []
    assert report.learning.events == pytest.approx(clean.learning.events, rel=0.01)
    assert report.baseline(AUC) == pytest.approx(clean.baseline(AUC), abs=1e-3)
    assert report.values("1h") == pytest.approx(clean.values("1h"), abs=1e-4)
    assert not monitor.report().silences["no_data"]
    monitor.wait(HOUR)
    assert monitor.report().silences["no_data"]


@pytest.mark.parametrize("age", [8 * HOUR, 30 * DAY])
@pytest.mark.parametrize("before", [3000, 200_000])
def test_a_backfill_is_reported_and_does_not_page(age, before):
    stream = Stream()
    live, more = stream.take(before), stream.take(2000)
    backfill = delayed(Stream(1, rate=10, start=stream.now).take(5000, 0.6), age)
    monitor, fired = played(live, backfill, more)
    report = monitor.report()
    assert fired == []
    assert report.backfill.events == report.counters["backfilled"] == 5000
    assert report.backfill.earliest == backfill.time[0]
    without = played(live, more)[0].report()
    assert report.baseline(AUC) == pytest.approx(without.baseline(AUC), abs=1e-3)
    monitor.add(stream.take(30_000))
    assert monitor.report().backfill is None


@pytest.mark.parametrize("share", [0.3, 1])
def test_events_that_always_come_days_late_still_page(share):
    """Of those that are late, each has a delay of its own. Only they get worse."""
    stream, random = Stream(), np.random.default_rng(1)

    def part(size, auc):
        is_late = random.random(size) < share
        delay = is_late * random.uniform(2 * DAY, 5 * DAY, size)
        return delayed(stream.take(size, np.where(is_late, auc, 0.85)), delay.astype(np.int64))

    monitor, fired = played(part(300_000, 0.85))
    assert pages(fired) == [] and monitor.report().backfill is None
    assert "roc_auc" in pages(alert for _, alert in monitor.add(part(30_000, 0.6)))


def test_a_nightly_job_of_old_events_becomes_usual():
    stream, monitor = Stream(rate=0.1), Monitor(settings())
    backfilled = []
    for night in range(6):
        monitor.add(stream.take(8640))
        monitor.add(delayed(Stream(night + 1, start=stream.now).take(3000), 3 * DAY))
        backfilled.append(monitor.report().counters["backfilled"])
    assert backfilled[0] == 3000 and backfilled[3] == backfilled[-1]


def test_a_new_baseline_learns_only_from_predictions_made_after_the_change(tmp_path):
    labels = {"topic": "labels", "wait": "10h", "fields": {"timestamp": "ts"}}
    keys, documents = FIRST | {"labels": labels, "baseline": {"learn": 5000}}, Documents(0)
    with closing(Running(tmp_path, **keys)) as running:
        running.feed(documents.take(30_000, 0.77))  # 18,000 of these have yet to mature
        notes = running.reload(**keys | {"baseline": {"learn": 5000, "id": "new"}})
        assert "go by predictions made from" in notes
        good = documents.take(30_000, 0.875)
        report = running.feed(good)
        expected = truth.metrics(good["score"][:5000], good["label"][:5000], 0.5)["roc_auc"]
        assert report.baseline(AUC) == pytest.approx(expected, abs=1e-3)
        assert report.overall.windows["24h"].sums[0, COUNT] > 40_000
        assert "roc_auc" in pages(running.feed(documents.take(30_000, 0.77)).firing)


def test_on_a_live_topic_the_change_dates_from_real_time(tmp_path, monkeypatch):
    """The daemon is down for a while, and the old model's last predictions wait in Kafka."""
    keys, documents = FIRST | {"baseline": {"learn": 3000}}, Documents(0)

    def set_real_time(seconds):
        monkeypatch.setattr("time.time", lambda: seconds)
        monkeypatch.setattr("time.time_ns", lambda: seconds * 1000 * SECOND)

    with closing(Running(tmp_path, **keys)) as running:
        read, unread = documents.take(5000, 0.77), documents.take(5000, 0.77)
        running.feed(read)
        set_real_time(read["ts"][-1])
        running.snapshot()
        set_real_time(unread["ts"][-1] + 1)
        running.crash(**keys | {"baseline": {"learn": 3000, "id": "new"}})
        running.feed(unread)
        assert running.feed(documents.take(5000, 0.9)).baseline(AUC) == pytest.approx(0.9, abs=0.02)
