"""Windows against scikit-learn on the same events."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monitor.core.monitor import Monitor
from monitor.events import HOUR, SECOND, Coded
from monitor.stats.counts import Counts
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT
from tests.support import truth
from tests.support.streams import START, Stream, events, settings
from tests.windows.helpers import confusion, fed

TOLERANCE = {"roc_auc": 1e-4, "average_precision": 1e-3}


def assert_like_sklearn(report, window, score, label, weight=None):
    threshold = report.settings.threshold
    expected = truth.confusion(score, label, threshold, weight)
    assert confusion(report.overall, window) == (
        expected if weight is None else pytest.approx(expected)
    )
    for name, value in truth.metrics(score, label, threshold, weight).items():
        expected = pytest.approx(value, abs=TOLERANCE.get(name, 1e-9), nan_ok=True)
        assert report.values(window)[name] == expected or (name, value) == ("mcc", 0)


@pytest.mark.parametrize("shape", truth.SHAPES)
def test_every_score_shape(shape):
    score, label, threshold = truth.shaped(shape, 300_000)
    stream = events(score, label, START + np.arange(len(score)) / 100)
    report = fed(stream, 150, threshold=threshold).report()
    assert_like_sklearn(report, "1h", score, label)
    assert_like_sklearn(report, "24h", score, label)
    assert_like_sklearn(report, "10000", score[-10_000:], label[-10_000:])


@pytest.mark.parametrize("segments", [2, 300])
@pytest.mark.parametrize(
    "shape", ["near_one", "spike", "rounded_finely", "collapse", "collapse_to_constant"]
)
def test_segments_of_every_shape(shape, segments):
    score, label, threshold = truth.shaped(shape, 120_000)
    codes = np.random.default_rng(1).integers(0, 2, len(score)).astype(np.int32)
    codes[:segments] = np.arange(segments)  # many segments share memory, and so get fewer bins
    segment = Coded(codes, [(str(i),) for i in range(segments)])
    stream = events(score, label, START + np.arange(len(score)) / 40, segment=segment)
    keys = {"threshold": threshold, "segment_by": ["s"], "max_segments": 300}
    report = fed(stream, 40, **keys).report()
    for code in (0, 1):
        rows, slot = codes == code, report.slots[str(code),]
        for window in ("1h", "24h"):
            expected = truth.confusion(score[rows], label[rows], threshold)
            assert confusion(report.segments, window, slot) == expected
            auc = METRICS["roc_auc"].values(report.segments.windows[window].sums)[slot]
            assert auc == pytest.approx(roc_auc_score(label[rows], score[rows]), abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_any_order_weights_and_pieces(seed):
    random = np.random.default_rng(seed)
    stream = Stream(seed, rate=random.choice([0.5, 5, 50])).take(20_000)
    seconds = stream.time / SECOND + random.normal(0, 200, len(stream))
    label = np.where(random.random(len(stream)) < 0.2, -1, stream.label)
    weight = random.choice([0, 0.5, 1, 20], len(stream)) if seed % 2 else None
    stream = events(stream.score, label, seconds, weight=weight)
    report = fed(stream, random.integers(1, 60), windows=[777, "1h"]).report()
    pane = HOUR // 30
    in_hour = (stream.time >= (stream.time.max() - HOUR) // pane * pane) & (label >= 0)
    for window, rows in ("1h", in_hour), ("777", np.flatnonzero(label >= 0)[-777:]):
        weights = None if weight is None else weight[rows]
        assert confusion(report.overall, window) == pytest.approx(
            truth.confusion(stream.score[rows], label[rows], 0.5, weights)
        )
        auc = roc_auc_score(label[rows], stream.score[rows], sample_weight=weights)
        assert report.values(window)["roc_auc"] == pytest.approx(auc, abs=1e-4)
    flag_rate = np.average(
        stream.score[-777:] >= 0.5, weights=weight if weight is None else weight[-777:]
    )
    assert report.values("777")["flag_rate"] == pytest.approx(flag_rate)


@pytest.mark.parametrize(
    ("score", "label", "expected"),
    [
        ([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1], {"roc_auc": 0.75, "average_precision": 5 / 6}),
        ([*np.linspace(0.1, 0.8, 9), 0.9], [1] * 9 + [0], {"roc_auc": 0}),
        ([0.5, 0.5, 0.5, 0.9], [0, 1, 0, 1], {"roc_auc": 0.75, "flag_rate": 1}),
        ([0.9, 0.5, 0.5, 0.5], [1, 1, 0, 0], {"roc_auc": 0.75, "flag_rate": 1}),
        ([0.0001, 0.0002, 0.0003, 0.0004], [0, 0, 1, 1], {"roc_auc": 1}),
        ([40, 41, 42, 43], [0, 0, 1, 1], {"roc_auc": 1}),
        ([-1e308, -0.0, 0.0, 1e308], [0, 1, 0, 1], {"roc_auc": 0.875}),
        ([0.1, 0.6, 0.7], [0, 0, 0], {"roc_auc": math.nan, "recall": math.nan, "precision": 0}),
        (
            [0.1] * 10_000,
            [1, 1] + [0] * 9998,
            {"accuracy": 0.9998, "recall": 0, "precision": math.nan, "mcc": math.nan},
        ),
    ],
)
def test_small_cases(score, label, expected):
    report = fed(events(score, label)).report()
    for window in ("10000", "1h"):
        values = {name: report.values(window)[name] for name in expected}
        assert values == pytest.approx(expected, nan_ok=True)


def test_intervals_match_their_formulas():
    from scipy.stats import binomtest

    stream = Stream().take(3000)
    sums = fed(stream).report().overall.windows["10000"].sums[0]
    _, fp, fn, tp = truth.confusion(stream.score, stream.label)
    for name, misses in ("precision", fp), ("recall", fn):
        wilson = binomtest(tp, tp + misses).proportion_ci(method="wilson")
        assert METRICS[name].intervals(sums) == pytest.approx(tuple(wilson))
    wins = stream.score[stream.label == 1, None] > stream.score[stream.label == 0]
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    half = 1.959964 * math.sqrt(variance)
    assert METRICS["roc_auc"].intervals(sums) == pytest.approx(
        (wins.mean() - half, wins.mean() + half)
    )


def test_uneven_weights_widen_intervals():
    stream = Stream().take(3000)

    def width(weight):
        weighted = events(stream.score, stream.label, weight=weight)
        return np.ptp(
            METRICS["recall"].intervals(fed(weighted).report().overall.windows["1h"].sums)
        )

    assert width(np.full(3000, 50.0)) == pytest.approx(width(None))
    assert width(np.where(np.arange(3000) % 10, 1, 100.0)) > 2 * width(None)


def test_a_late_event_skips_time_windows_only():
    monitor = fed(events([0.9], [1], [START + 200_000]))
    monitor.add(events([0.9, 0.9], [0, 0], [START, START + 190_000]))
    report = monitor.report()
    assert [report.overall.windows[w].sums[0, COUNT] for w in ("10000", "1h", "24h")] == [3, 1, 2]
    assert (report.counters["events"], report.counters["late"]) == (3, 1)


def test_idle_time_empties_time_windows_and_makes_nothing_late():
    monitor = fed(events([0.9], [1]))
    monitor.wait(2 * HOUR)
    windows = monitor.report().overall.windows
    assert [windows[w].sums[0, COUNT] for w in ("10000", "1h", "24h")] == [1, 0, 1]
    monitor.add(events([0.1], [0], [START + 1]))
    report = monitor.report()
    assert confusion(report.overall, "1h") == [1, 0, 0, 1]
    assert report.counters["late"] == 0


def test_states_in_turn():
    monitor, states = Monitor(settings()), []
    for step in [
        lambda: monitor.skip(0, {"malformed": 1}),
        lambda: monitor.skip(5, {}),
        lambda: monitor.add(events([0.5], [-1])),
        lambda: monitor.add(events([0.5], [0])),
        lambda: monitor.add(events([0.5], [1])),
        lambda: monitor.add(Stream().take(2000)),
    ]:
        step()
        states.append(monitor.report().state)
    assert states == ["no_events", "all_filtered", "no_labels", "one_class", "learning", "armed"]


def named(names):
    return Coded(np.arange(len(names), dtype=np.int32), [(name,) for name in names])


def test_segments_stand_apart():
    stream = events([0.1, 0.9, 0.1, 0.9], [0, 1, 1, 0], segment=named("aabb"))
    report = fed(stream, segment_by=["s"]).report()
    auc = METRICS["roc_auc"].values(report.segments.windows["1h"].sums)
    assert {key: auc[slot] for key, slot in report.slots.items()} == {("a",): 1, ("b",): 0}


def test_segments_past_the_cap_share_one_series():
    stream = events([0.9] * 10_000, [1] * 10_000, segment=named(list(map(str, range(10_000)))))
    report = fed(stream, 7, segment_by=["s"]).report()
    assert list(report.slots) == [(str(i),) for i in range(200)] + [("__other__",)]
    assert confusion(report.segments, "1h", report.slots["__other__",]) == [0, 0, 0, 9800]
    assert confusion(report.overall, "1h") == [0, 0, 0, 10_000]
    assert report.counters["overflowed"] == 9800


def test_an_idle_segment_expires_and_frees_its_place():
    monitor = fed(events([0.9, 0.9], [1, 1], segment=named("ab")), segment_by=["s"], max_segments=2)
    later = [START + 200_000]
    monitor.add(events([0.1] * 50, [-1] * 50, later * 50, segment=named("b" * 50)))  # moves time
    monitor.add(events([0.1, 0.1], [0, 0], later * 2, segment=named("cb")))
    report = monitor.report()
    assert set(report.slots) == {("b",), ("c",)}
    assert confusion(report.segments, "10000", report.slots["c",]) == [1, 0, 0, 0]
    assert confusion(report.segments, "10000", report.slots["b",]) == [1, 0, 0, 1]


def test_one_huge_weight():
    stream, weight = Stream().take(9000), np.ones(9000)
    weight[stream.score.argmax()] = 1e15
    report = fed(events(stream.score, stream.label, weight=weight)).report()
    expected = roc_auc_score(stream.label, stream.score, sample_weight=weight)
    assert report.values("1h")["roc_auc"] == pytest.approx(expected, abs=1e-4)


def test_a_right_where_is_not_blamed_for_rejections():
    monitor = Monitor(settings())
    monitor.skip(10, {"missing_score": 5})
    assert monitor.report().state == "no_events"


def test_histograms_are_the_same_without_the_compiler():
    script = (
        "from tests.support.streams import Stream; from monitor.stats.counts import Counts;"
        "print(Counts.of(Stream().take(400), 0.5, 64).bins.tolist())"
    )
    interpreted = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=interpreted)
    assert json.loads(printed) == Counts.of(Stream().take(400), 0.5, 64).bins.tolist()
