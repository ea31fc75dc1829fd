"""How often intervals and comparisons are wrong with a handful of positives."""

import numpy as np
from scipy.special import ndtr, ndtri

from monitor.stats.comparison import COMPARED, paired, unpaired
from monitor.stats.counts import EXACT, Batch
from monitor.stats.metrics import METRICS
from tests.support.streams import events

THRESHOLD = 1.2


def _draw(random, trials, positives, negatives, auc):
    label = np.tile(np.arange(positives + negatives) < positives, (trials, 1))
    return random.normal(size=label.shape) + label * np.sqrt(2) * ndtri(auc), label


def _sums(score, label):
    trial = np.repeat(np.arange(len(score)), score.shape[1])
    batch = Batch(events(score.ravel(), label.ravel()), THRESHOLD)
    return batch.count(trial, len(score), EXACT).ranked().sums


def misses(random, trials, positives, negatives, auc):
    """By metric: the share of 95% intervals that miss the true value."""
    sums = _sums(*_draw(random, trials, positives, negatives, auc))
    recall = ndtr(np.sqrt(2) * ndtri(auc) - THRESHOLD)
    precision = positives * recall / (positives * recall + negatives * ndtr(-THRESHOLD))
    found = {}
    for name, truth in ("roc_auc", auc), ("precision", precision), ("recall", recall):
        low, high = METRICS[name].intervals(sums)
        found[name] = float(np.mean((truth < low) | (truth > high)))
    return found


def false_verdicts(random, trials, positives, negatives, auc):
    """By test and metric: the share of comparisons that call two equal models different."""
    score, label = _draw(random, trials, positives, negatives, auc)
    other, _ = _draw(random, trials, positives, negatives, auc)
    arms = zip(_sums(score, label), _sums(other, label), strict=True)
    # Two models that see the same events share half of their noise.
    signal = label * np.sqrt(2) * ndtri(auc)
    rival = signal + (score - signal + other - signal) / np.sqrt(2)
    by_test = {
        "unpaired": [unpaired(*pair) for pair in arms],
        "paired": [paired(events(score[i], label[i]), rival[i], THRESHOLD) for i in range(trials)],
    }
    return {
        (test, name): float(np.mean([d[name].interval[0] * d[name].interval[1] > 0 for d in found]))
        for test, found in by_test.items()
        for name in COMPARED
    }
