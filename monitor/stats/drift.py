"""How far a window's scores are from the baseline's. Neither figure needs labels."""

import math

import numpy as np

from monitor.events import Floats
from monitor.stats.histogram import NEG, POS, SCORE, ks_distance

PSI_BINS = 10
PSI_FLOOR = 1e-4  # the share given to an empty bin, whose logarithm would be infinite


def psi(bins: Floats, baseline: Floats) -> float:
    """The population stability index over the baseline's deciles."""
    if len(bins) == 0 or len(baseline) == 0:
        return math.nan
    mass = np.cumsum(baseline[:, POS] + baseline[:, NEG])
    deciles = np.searchsorted(mass, mass[-1] * np.arange(1, PSI_BINS) / PSI_BINS)
    edges = np.unique(baseline[deciles, SCORE])
    actual = _shares(bins, edges)
    expected = _shares(baseline, edges)
    return float(((actual - expected) * np.log(actual / expected)).sum())


def _shares(bins: Floats, edges: Floats) -> Floats:
    group = np.searchsorted(edges, bins[:, SCORE])
    mass = np.bincount(group, bins[:, POS] + bins[:, NEG], len(edges) + 1)
    shares: Floats = np.maximum(mass / mass.sum(), PSI_FLOOR)
    return shares


DISTANCES = {
    "score_psi": (psi, "Population stability index of scores against the baseline's deciles."),
    "score_ks": (ks_distance, "Kolmogorov-Smirnov distance of scores from the baseline's."),
}
