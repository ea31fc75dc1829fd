"""Which values of `segment_by` get a place, when there are more values than places."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monitor.core.monitor import Monitor
from monitor.events import DAY, HOUR, Coded
from monitor.segments.frequent import FrequentValues
from monitor.segments.slots import OTHER, Slots
from monitor.stats.sums import AUC, COUNT, FN, FP, TN, TP
from tests.support import truth
from tests.support.streams import Stream, settings
from tests.windows.helpers import confusion, restarted

KEYS = {"segment_by": ["s"]}
REAL = [f"real{i}" for i in range(20)]


def column(names):
    values, codes = np.unique(names, return_inverse=True)
    return Coded(codes.astype(np.int32), [(value,) for value in values.tolist()])


def names_of(events):
    return np.array([value for (value,) in events.segment.values], object)[events.segment.codes]


def with_junk(events, share, random):
    names = names_of(events)
    rows = np.flatnonzero(random.random(len(names)) < share)
    names[rows] = [f"junk{number}" for number in random.integers(0, 1 << 60, len(rows))]
    return dataclasses.replace(events, segment=column(names.astype(str)))


def assign(slots, names, time=0, **more):
    return slots.assign(column(names), np.full(len(names), time), **more)


def placed(slots):
    return {name for (name,) in slots.keys} - {OTHER}


@pytest.mark.parametrize(("first", "share"), [(300, 0), (300, 0.01), (0, 0.5)])
def test_junk_does_not_keep_a_bad_segment_from_alerting(first, share):
    stream = Stream(rate=10)
    monitor = Monitor(settings(**KEYS))
    monitor.add(with_junk(stream.take(first, segments=1), 1, stream.random))
    for _ in range(20):  # the first ten values meet the junk, and the others come when it is in
        monitor.add(with_junk(stream.take(500, segments=REAL[:10]), share, stream.random))
    for _ in range(20):
        monitor.add(with_junk(stream.take(5000, segments=REAL), share, stream.random))
    before = monitor.report()
    assert {(name,) for name in REAL} <= set(before.slots)
    assert not before.firing
    for _ in range(10):
        events = stream.take(5000, {"real15": 0.55}, segments=REAL)
        monitor.add(with_junk(events, share, stream.random))
    after = monitor.report()
    assert ("real15",) in {alert.segment for alert in after.firing}
    assert after.counters["overflowed"] - before.counters["overflowed"] <= 1.2 * share * 50_000


@pytest.mark.parametrize("places", [5, 60])
def test_no_window_shows_a_segment_under_the_name_of_another(places):
    keys = KEYS | {"max_segments": places}
    stream = Stream(rate=10)
    monitor = Monitor(settings(**keys))
    old = stream.take(100 * places + 50, 0.5, segments=[f"old{i}" for i in range(places)])
    for part in old[:-50], old[-50:]:  # the second part is too small to reach the panes
        monitor.add(part)
    new = stream.take(6000, segments=["new0", "new1"])
    monitor.add(new)
    report = monitor.report()
    for code, name in enumerate(["new0", "new1"]):
        own = new[new.segment.codes == code]
        slot = report.slots[name,]
        for window, counts in report.segments.windows.items():
            assert confusion(report.segments, window, slot) == truth.confusion(own.score, own.label)
            auc = roc_auc_score(own.label, own.score)
            assert counts.sums[slot, AUC] == pytest.approx(auc, abs=1e-3)
    evicted = old[np.array([(name,) not in report.slots for name in names_of(old)])]
    assert len(set(names_of(evicted))) == 2
    other = report.slots[OTHER,]
    assert confusion(report.segments, "24h", other) == truth.confusion(evicted.score, evicted.label)
    auc = roc_auc_score(evicted.label, evicted.score)
    assert report.segments.windows["24h"].sums[other, AUC] == pytest.approx(auc, abs=1e-3)


def test_segments_add_up_to_the_whole_and_restarts_change_nothing():
    keys = KEYS | {"max_segments": 45}
    stream = Stream(rate=5)
    steady = Monitor(settings(**keys))
    stopped = Monitor(settings(**keys))
    seen = set()
    for turn in range(25):  # a long tail, whose head moves on
        names = (stream.random.zipf(1.3, 3000) + turn // 5 * 1000).astype(str)
        events = dataclasses.replace(stream.take(3000), segment=column(names))
        steady.add(events)
        stopped.add(events)
        stopped = restarted(stopped, **keys)
        report = steady.report()
        seen |= set(report.slots)
        for window in "1h", "24h":
            cells = report.segments.windows[window].sums[:, [TN, FP, FN, TP]]
            assert cells.sum(axis=0).tolist() == confusion(report.overall, window)
    assert len(seen) > 80
    assert stopped.report().slots == report.slots
    for window, counts in stopped.report().segments.windows.items():
        assert np.array_equal(counts.sums[:, COUNT], report.segments.windows[window].sums[:, COUNT])


def test_equally_frequent_values_never_swap():
    random = np.random.default_rng(0)
    slots = Slots(200, 1, DAY)
    values = [(str(i),) for i in range(400)]
    for hour in range(200):
        codes = random.integers(0, len(values), 3000).astype(np.int32)
        assert not slots.assign(Coded(codes, values), np.full(3000, hour * HOUR)).vacated


def test_a_busy_segment_keeps_its_place_through_its_night():
    slots = Slots(1, 1, DAY)
    for hour in range(24 * 5):
        assign(slots, ["east" if hour % 24 < 12 else "west"] * 1000, hour * HOUR)
        assert placed(slots) == {"east"}


def test_a_segment_that_has_dwindled_loses_its_place_within_days():
    slots = Slots(1, 1, DAY)
    assign(slots, ["old"] * 10_000)
    days = []
    for day in range(1, 7):
        assign(slots, ["old"] + ["new"] * 1000, day * DAY)
        days.append(placed(slots) == {"new"})
    assert days == [False, False, False, True, True, True]


def test_a_pinned_segment_stays_and_summary_rows_count_their_events():
    slots = Slots(2, 1, DAY)
    assign(slots, ["firing", "quiet", "quiet"])
    assert assign(slots, ["busy"], count=np.array([500.0]), pinned={("firing",)}).vacated == [1]
    assert placed(slots) == {"firing", "busy"}


def test_values_that_are_too_long_never_take_a_second_slot():
    slots = Slots(1, 1, DAY)
    placement = assign(slots, ["a", "b"] + [OTHER] * 500)
    assert slots.keys == [("a",), (OTHER,)]
    assert placement.slot.tolist() == [0] + [1] * 501


def test_counts_of_frequent_values_stay_within_their_bound():
    random = np.random.default_rng(0)
    frequent = FrequentValues(50)
    true = Counter()
    for size in random.integers(1, 2000, 100):
        batch = Counter((str(value),) for value in random.zipf(1.2, size))
        frequent.add(list(batch), np.array(list(batch.values())))
        true += batch
        assert len(frequent.at_least(1)) <= 100
    found = dict(frequent.at_least(1))
    bound = true.total() / 51
    assert all(0 <= n - found.get(value, 0) <= bound for value, n in true.items())
