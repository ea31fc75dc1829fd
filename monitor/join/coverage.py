"""`Coverage`: how many of some predictions have a label, and whether that is too few."""

import math

from monitor.saved import Saved

SHORT_SHARE = 0.1  # labels are short if more than this share of the usual number is absent,
SHORT_SIGMAS = 3  # and chance does not explain it


class Coverage(Saved, frozen=True):
    predictions: int
    labelled: int

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.predictions + other.predictions, self.labelled + other.labelled)

    def __sub__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.predictions - other.predictions, self.labelled - other.labelled)

    @property
    def share(self) -> float:
        return self.labelled / max(self.predictions, 1)

    def is_short_of(self, usual: "Coverage") -> bool:
        """The z-test of two proportions, with the pooled share p.

        Under the hypothesis that they are equal, their difference has the variance
        p * (1 - p) * (1 / n1 + 1 / n2).
        """
        if not self.predictions or self.share >= (1 - SHORT_SHARE) * usual.share:
            return False
        pooled = (self + usual).share
        variance = pooled * (1 - pooled) * (1 / self.predictions + 1 / usual.predictions)
        return usual.share - self.share > SHORT_SIGMAS * math.sqrt(variance)


NONE = Coverage(0, 0)


class RecentCoverage(Saved, frozen=True):
    """That of the predictions which matured last, as two stretches so that old ones drop out."""

    older: Coverage
    newer: Coverage

    @property
    def total(self) -> Coverage:
        return self.older + self.newer

    def add(self, more: Coverage, enough: Coverage) -> "RecentCoverage":
        """A new stretch begins once the newer has `enough` of both counts."""
        newer = self.newer + more
        if newer.predictions >= enough.predictions and newer.labelled >= enough.labelled:
            return RecentCoverage(newer, NONE)
        return RecentCoverage(self.older, newer)
