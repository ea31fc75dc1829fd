"""Metrics without labels, from scores calibrated on the baseline.

This follows a change in who is scored, and is blind to a change in what a score means.
"""

import numpy as np

from monitor.events import Floats
from monitor.stats.counts import Counts
from monitor.stats.histogram import NEG, POS, SCORE
from monitor.stats.sums import FN, FP, SQUARE, TN, TP


def calibrate(bins: Floats) -> tuple[Floats, Floats]:
    """Isotonic regression by pooling adjacent violators: each bin's score and chance."""
    pools: list[tuple[float, float, int]] = []  # positives, all events, bins
    for _, positives, negatives in bins.tolist():
        pool = positives, positives + negatives, 1
        while pools and pools[-1][0] * pool[1] >= pool[0] * pools[-1][1]:
            last = pools.pop()  # its share of positives is no lower, so the two are pooled
            pool = last[0] + pool[0], last[1] + pool[1], last[2] + pool[2]
        pools.append(pool)
    hits, sizes, lengths = np.array(pools).T
    return bins[:, SCORE], np.repeat(hits / sizes, lengths.astype(np.int64))


def estimate(predictions: Counts, calibration: tuple[Floats, Floats], threshold: float) -> Counts:
    """Ranked counts of one series, in which each event is positive in part."""
    bins = predictions.bins.copy()
    sums = predictions.sums.copy()
    mass = bins[:, POS] + bins[:, NEG]
    bins[:, POS] = mass * np.interp(bins[:, SCORE], *calibration)
    bins[:, NEG] = mass - bins[:, POS]
    # `at_threshold` reads the cells off the bins, and keeps each class's typical weight.
    cells = [TP, FP, FN, TN]
    sums[0, SQUARE : SQUARE + 4] = sums[0, SQUARE : SQUARE + 4].sum()
    sums[0, cells] = sums[0, cells].sum()
    return Counts(sums, bins).at_threshold(threshold).ranked()
