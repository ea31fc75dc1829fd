"""The join's counters, and what its histogram of label delays says."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.events import SECOND
from monitor.join.table import DELAY_BUCKETS

DELAY_BOUNDS = tuple(SECOND << bucket for bucket in range(DELAY_BUCKETS))  # inclusive

SUGGESTED_COVERAGE = 0.99
MIN_DELAYS = 100
NEGLIGIBLE_SHARE = 0.05  # of a prediction's labels


@dataclass(frozen=True, slots=True)
class JoinStats:
    """Times and durations are microseconds. Counts after the first two are for all time."""

    pending: int  # predictions that have not matured
    waiting_labels: int  # labels that have met no prediction
    duplicate_predictions: int
    duplicate_labels: int  # repeated the value of the id's latest label
    corrections: int  # differed from it
    late_labels: int  # came after the id's first prediction matured, within `wait`
    orphan_labels: int  # expired without meeting a prediction
    refused: int  # predictions and labels with no id, or past MAX_PER_ID
    matured_labelled: int
    matured_unlabelled: int  # whatever `missing` then made of them
    delay_counts: tuple[int, ...]  # per bucket of DELAY_BOUNDS, then the rest; not cumulative
    delay_sum: int


@dataclass(frozen=True)
class LabelDelays:
    """How long labels take, as far as a stream that has run for `observed` can show."""

    counts: tuple[int, ...]  # as in `JoinStats.delay_counts`
    observed: int
    mature_after: int
    wait: int

    @cached_property
    def suggested_mature_after(self) -> int | None:
        """The bucket bound that covers nearly all delays, or `wait` if that is less.

        A delay longer than the observed stretch cannot have been seen, so there is no suggestion
        until that stretch is twice the answer.
        """
        totals = np.cumsum(self.counts)
        bucket = int(np.searchsorted(totals, SUGGESTED_COVERAGE * totals[-1]))
        if totals[-1] < MIN_DELAYS or bucket == DELAY_BUCKETS:
            return None
        if bucket and DELAY_BOUNDS[bucket - 1] >= self.wait:
            return None  # such delays are not real: old labels were played in with today's time
        suggestion = min(DELAY_BOUNDS[bucket], self.wait)
        return suggestion if self.observed >= 2 * suggestion else None

    @property
    def usual(self) -> int:
        """Nearly all labels that count come within this time."""
        return min(self.suggested_mature_after or self.mature_after, self.mature_after)

    def reach(self, gap: int) -> int:
        """How long before a gap of this length a prediction can have lost a label of note in it.

        It is 0 if the gap is negligible. Delays are taken to be even within a bucket, so the gap
        holds at most `gap / width` of that bucket's labels.
        """
        total = sum(self.counts)
        buckets = min(int(np.searchsorted(DELAY_BOUNDS, self.mature_after)) + 1, DELAY_BUCKETS)
        counted = np.array(self.counts[:buckets])
        # Too few delays, and those of overdue labels, say nothing: they may lie anywhere.
        unknown = 1 - counted.sum() / total if total >= MIN_DELAYS else 1
        if unknown * min(gap / max(self.mature_after, 1), 1) >= NEGLIGIBLE_SHARE:
            return self.mature_after
        widths = np.diff(DELAY_BOUNDS[:buckets], prepend=0)
        shares = counted / max(total, 1) * np.minimum(gap / widths, 1)
        touched = np.flatnonzero(shares >= NEGLIGIBLE_SHARE)
        return min(DELAY_BOUNDS[touched[-1]], self.mature_after) if len(touched) else 0
