"""Challengers, and estimates without labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression

from monitor.core.monitor import Monitor
from monitor.events import Events
from monitor.stats.comparison import paired
from monitor.stats.counts import Counts
from monitor.stats.estimate import calibrate
from monitor.stats.metrics import METRICS
from tests.support import needs, truth
from tests.support.streams import Stream, events, settings


def test_the_published_paired_z():
    data = pd.read_csv(needs.reference("data", "asah.csv"))
    auc = paired(events(data.s100b, data.label), data.wfns.to_numpy(float), 0.5)["roc_auc"]
    assert (auc.z, auc.p) == pytest.approx((2.20898359144091, 0.0271757822291882))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_paired_variances_match_the_spread_over_many_samples(is_weighted):
    stream, found = Stream(prevalence=0.3), []
    for _ in range(400):
        sample = stream.take(1000)
        weight = stream.random.choice([1.0, 4.0], 1000) if is_weighted else None
        rival = sample.score + stream.random.normal(0, 0.1, 1000)
        found.append(paired(events(sample.score, sample.label, weight=weight), rival, 0.5))
    for name in found[0]:
        spread = np.std([differences[name].value for differences in found])
        claimed = np.sqrt(np.mean([differences[name].variance for differences in found]))
        assert claimed == pytest.approx(spread, rel=0.12)


def test_challengers_are_compared_where_both_scored():
    stream = Stream().take(5000)
    rival = np.where(np.arange(5000) % 7, stream.score + stream.label * 0.05, np.nan)
    monitor = Monitor(settings(challengers={"v2": "v2"}, windows=[2000, "1h"]))
    monitor.add(Events(stream.score, stream.label, stream.time, challengers=rival[:, None]))
    (comparison,) = monitor.report().comparisons
    rows = np.flatnonzero(~np.isnan(rival) & (np.arange(5000) >= 3000))
    main, other = (truth.metrics(s[rows], stream.label[rows]) for s in (stream.score, rival))
    for name, difference in comparison.differences.items():
        assert difference.value == pytest.approx(other[name] - main[name])
    assert comparison.differences["roc_auc"].interval[0] > 0


def test_segments_are_compared_unpaired():
    monitor = Monitor(settings(segment_by=["arm"], compare=["a", "b", "c"], windows=["24h"]))
    monitor.add(Stream().take(60_000, {"b": 0.8}, ["a", "b", "c"]))
    b, c = (x.differences["roc_auc"].interval for x in monitor.report().comparisons)
    assert b[0] < -0.05 < b[1] < 0
    assert c[0] < 0 < c[1]


def test_calibration_is_isotonic_regression():
    stream = Stream().take(3000)
    score, chance = calibrate(Counts.of(stream, 0.5).bins)
    expected = IsotonicRegression().fit(stream.score, stream.label).predict(score)
    assert chance == pytest.approx(expected)


def test_an_estimate_follows_who_is_scored_and_only_warns():
    monitor, stream = Monitor(settings(baseline={"learn": 100_000}, windows=[20_000])), Stream()
    monitor.add(stream.take(100_000))
    later = stream.take(50_000)
    unsure = later[(later.score > 0.25) & (later.score < 0.7)][-20_000:]
    monitor.add(Events(unsure.score, np.full(len(unsure), -1, np.int8), unsure.time))
    report, expected = monitor.report(), truth.metrics(unsure.score, unsure.label)
    for name in ("roc_auc", "precision", "recall"):
        estimate = METRICS[name].values(report.estimated["20000"].sums[0])
        assert estimate == pytest.approx(expected[name], abs=0.025)
    assert "roc_auc" in [warning.metric for warning in report.estimate_warnings]
    assert [alert for alert in report.firing if not alert.is_drift] == []
