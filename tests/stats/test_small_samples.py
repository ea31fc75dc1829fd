"""Intervals and comparisons with a handful of positives."""

import math

import numpy as np
import pytest

from monitor.stats.comparison import paired
from tests.support import small_samples
from tests.support.streams import events


@pytest.mark.parametrize("auc", [0.7, 0.88, 0.97])
@pytest.mark.parametrize("positives", [2, 3, 5, 10, 20])
def test_intervals_hold_the_truth(positives, auc):
    found = small_samples.misses(np.random.default_rng(0), 3000, positives, 120, auc)
    assert max(found.values()) <= 0.07


@pytest.mark.parametrize("auc", [0.7, 0.88])
@pytest.mark.parametrize("positives", [3, 10, 20])
def test_equal_models_are_seldom_called_different(positives, auc):
    found = small_samples.false_verdicts(np.random.default_rng(0), 600, positives, 120, auc)
    assert max(found.values()) <= 0.07


def test_too_few_has_the_counts_and_no_verdict():
    label = np.arange(100) < 4
    auc = paired(events(1.0 - label, label), label.astype(float), 0.5)["roc_auc"]
    assert (auc.too_few, auc.evidence, auc.value) == (True, (4, 4), 1)
    assert all(map(math.isnan, (*auc.interval, auc.z, auc.p)))
