"""The compact forms that windows take when there are many segments, against scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monitor.core.monitor import Monitor
from monitor.events import HOUR, Coded
from monitor.saved import to_snapshot
from monitor.stats.counts import Batch, Counts
from monitor.stats.histogram import NEG, POS, SCORE
from monitor.stats.sums import AUC, COUNT
from monitor.windows.count_window import RecentEvents
from monitor.windows.packed_counts import PackedCounts
from tests.support import truth
from tests.support.streams import START, Stream, events, settings
from tests.windows.helpers import confusion, fed, restarted

MANY = 260  # segments, which is enough for the fewest bins
KEYS = {"segment_by": ["s"], "max_segments": 300, "windows": [50, 1500, 10_000, "1h"]}

EXTREMES = {
    "whole_range": lambda random: np.sinh(random.uniform(-700, 700, 5000)),
    "both_ends": lambda random: random.choice([-1, 1], 5000) * random.uniform(1e308, 1.7e308, 5000),
    "neighbouring_floats": lambda random: 1 - random.integers(0, 400, 5000) * 2.0**-53,
    "subnormal": lambda random: random.integers(-200, 200, 5000) * 5e-324,
    "mostly_zero": lambda random: random.random(5000) ** 50 * (random.random(5000) < 0.3),
}


def among_many(score, label, seconds, busy=(0, MANY - 1), **more):
    """Events that belong to a few busy segments, after one event of each other."""
    codes = np.random.default_rng(1).choice(busy, len(score)).astype(np.int32)
    codes[:MANY] = np.arange(MANY)
    segment = Coded(codes, [(str(i),) for i in range(MANY)])
    return events(score, label, START + seconds, segment=segment, **more)


def assert_right(report, stream, codes=(0, MANY - 1)):
    for code in codes:
        own = stream[stream.segment.codes == code]
        slot = report.slots[str(code),]
        for span in report.settings.windows:
            start = (stream.time.max() - HOUR) // (HOUR // 30) * (HOUR // 30)
            shown = own[-span.events :] if span.events else own[own.time >= start]
            expected = truth.confusion(
                shown.score, shown.label, report.settings.threshold, shown.weight
            )
            assert confusion(report.segments, str(span), slot) == pytest.approx(expected, rel=1e-12)
            if len(set(shown.label.tolist())) == 2:
                auc = roc_auc_score(shown.label, shown.score, sample_weight=shown.weight)
                found = report.segments.windows[str(span)].sums[slot, AUC]
                assert found == pytest.approx(auc, abs=1e-3)


@pytest.mark.parametrize("shape", truth.SHAPES)
def test_every_score_shape(shape):
    score, label, threshold = truth.shaped(shape, 50_000)
    stream = among_many(score, label, np.linspace(0, 4000, len(score)))
    assert_right(fed(stream, 30, threshold=threshold, **KEYS).report(), stream)


@pytest.mark.parametrize("seed", range(4))
def test_any_order_weights_and_restarts(seed):
    random = np.random.default_rng(seed)
    plain = Stream(seed).take(40_000)
    seconds = np.linspace(0, 5000, len(plain)) - random.exponential(600, len(plain))
    weight = random.lognormal(size=len(plain)) if seed % 2 else None
    stream = among_many(plain.score, plain.label, seconds, weight=weight)
    steady = Monitor(settings(**KEYS))
    stopped = Monitor(settings(**KEYS))
    for rows in np.split(np.arange(len(stream)), np.sort(random.choice(len(stream), 12))):
        steady.add(stream[rows])
        stopped.add(stream[rows])
        stopped.report()
        stopped = restarted(stopped, **KEYS)
    assert_right(steady.report(), stream)
    for window, counts in steady.report().segments.windows.items():
        other = stopped.report().segments.windows[window]
        assert np.array_equal(counts.sums, other.sums, equal_nan=True)
        assert np.array_equal(counts.bins, other.bins)


@pytest.mark.parametrize("changed", [{"windows": [5000]}, {"windows": [900]}, {"max_segments": 30}])
def test_a_count_window_keeps_its_events_in_another_geometry(changed):
    plain = Stream().take(30_000, segments=["0", "1"])
    keys = KEYS | {"windows": [10_000]}
    monitor = restarted(fed(plain[:25_000], **keys), **keys | changed)
    assert_right(monitor.report(), plain[:25_000], codes=(0, 1))
    monitor = restarted(monitor, **keys | changed | {"max_segments": 300})
    monitor.add(plain[25_000:])
    assert_right(monitor.report(), plain, codes=(0, 1))


def test_a_new_time_window_starts_empty_while_events_wait():
    stream = Stream().take(1000, segments=100)
    monitor = fed(stream, segment_by=["s"], windows=["1h"])
    windows = restarted(monitor, segment_by=["s"], windows=["1h", "2h"]).report().segments.windows
    assert [windows[name].sums[:, COUNT].sum() for name in ("1h", "2h")] == [1000, 0]


@pytest.mark.parametrize("name", EXTREMES)
def test_packing_keeps_the_order_and_weight_of_rows(name):
    random = np.random.default_rng(0)
    stream = events(EXTREMES[name](random), random.random(5000) < 0.3)
    counts = Batch(stream, 0).count(random.integers(0, 3, 5000), 4, 256)
    unpacked = PackedCounts.of(counts, 256).unpacked()
    assert np.array_equal(unpacked.sums, counts.sums)
    assert np.array_equal(unpacked.bins[:, [POS, NEG]], counts.bins[:, [POS, NEG]])
    for series in range(3):
        before = counts[series].bins[:, SCORE]
        after = unpacked[series].bins[:, SCORE]
        assert (after[:-1] < before[1:]).all() and (after[1:] > before[:-1]).all()
        assert (after[1:] > after[:-1]).all()


def test_packing_keeps_the_scores_that_tie_with_other_panes():
    plain = Stream(prevalence=0.002).take(3000)
    discrete = Counts.of(events(plain.score.round(2), plain.label), 0.5, 256)
    assert np.array_equal(PackedCounts.of(discrete, 256).unpacked().bins, discrete.bins)
    plain.score[:300] = 0.3
    counts = Counts.of(plain, 0.5, 256)
    scores = PackedCounts.of(counts, 256).unpacked().bins[:, SCORE]
    assert {0.3, *plain.score[plain.label == 1]} <= set(scores)


@pytest.mark.parametrize("name", EXTREMES)
def test_a_coded_event_stays_on_its_side_of_the_threshold(name):
    random = np.random.default_rng(0)
    stream = events(EXTREMES[name](random), random.random(5000) < 0.3)
    for threshold in np.sort(stream.score)[[0, 1000, 4000, -1]].tolist():
        ring = RecentEvents(4500, 300, threshold)
        ring.add(Batch(stream, threshold), np.full(5000, 7), 8)
        kept = ring.last(7, 4500)
        assert np.array_equal(kept.label, stream.label[-4500:])
        assert np.array_equal(kept.score >= threshold, stream.score[-4500:] >= threshold)
        assert np.isfinite(kept.score).all()


def test_a_full_pane_packs_into_under_5_bytes_a_row():
    stream = Stream().take(320 * MANY, segments=MANY)
    counts = Batch(stream, 0.5).count(stream.segment.codes.astype(np.int64), MANY, 256)
    saved = to_snapshot(PackedCounts.of(counts, 256).snapshot())
    assert sum(getattr(value, "nbytes", 0) for value in saved.values()) < 5 * len(counts.bins)
