"""What the join says about itself."""

from dataclasses import dataclass

import numpy as np

from monitor.events import SECOND
from monitor.join.table import DELAY_BUCKETS

DELAY_BOUNDS = tuple(SECOND << bucket for bucket in range(DELAY_BUCKETS))  # inclusive

SUGGESTED_COVERAGE = 0.99
MIN_DELAYS = 100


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
    suggested_mature_after: int | None


def suggest_mature_after(delay_counts: tuple[int, ...], observed: int, wait: int) -> int | None:
    """The bucket bound that covers nearly all delays, or `wait` if that is less.

    A delay longer than the `observed` stretch of the stream cannot have been seen, so there is
    no suggestion until that stretch is twice the answer.
    """
    totals = np.cumsum(delay_counts)
    bucket = int(np.searchsorted(totals, SUGGESTED_COVERAGE * totals[-1]))
    if totals[-1] < MIN_DELAYS or bucket == DELAY_BUCKETS:
        return None
    if bucket and DELAY_BOUNDS[bucket - 1] >= wait:
        return None  # such delays are not real: old labels were played in with today's time
    suggestion = min(DELAY_BOUNDS[bucket], wait)
    return suggestion if observed >= 2 * suggestion else None
