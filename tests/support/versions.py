"""Several versions of one model, on the same traffic."""

import zlib
from statistics import NormalDist

import numpy as np

from monitor.events import SECOND, Coded, Events
from tests.support.streams import START

PREVALENCE = 0.1


class Fleet:
    """Each call goes on where the last one stopped. `Events.segment` holds the version.

    A version's scores are its true probabilities if `calibrated`. Otherwise each version bends them
    in a way of its own, as a retrain does, which changes no ranking and no decision at 0.5.
    """

    def __init__(self, seed, rate=1.0, calibrated=False):
        self._random = np.random.default_rng(seed)
        self._rate, self._calibrated = rate, calibrated
        self.now = START * SECOND

    def take(self, duration, auc_by_version, shares=None):
        random, size = self._random, round(duration / SECOND * self._rate)
        time = self.now + np.arange(size) * duration // size
        self.now += duration
        codes = random.choice(len(auc_by_version), size, p=shares).astype(np.int32)
        aucs = auc_by_version.values()
        separation = np.array([np.sqrt(2) * NormalDist().inv_cdf(auc) for auc in aucs])[codes]
        label = random.random(size) < PREVALENCE
        margin = random.normal(size=size) + label * separation
        log_odds = separation * (margin - separation / 2) + np.log(PREVALENCE / (1 - PREVALENCE))
        if not self._calibrated:
            bends = [0.6 + zlib.crc32(name.encode()) % 100 / 100 for name in auc_by_version]
            log_odds *= np.array(bends)[codes]
        versions = Coded(codes, [(name,) for name in auc_by_version])
        return Events(1 / (1 + np.exp(-log_odds)), label.astype(np.int8), time, versions)
