"""The row of figures that describes a set of events. Every metric is computed from one.

Rows are saved with their columns' names. To add a sum, put its name at the end of `SUMMED`, give it
a constant below, and fill it in `binning.bin_groups`. Merging, windows and saving need no change,
and older state opens with zeros in the new column. A mean therefore needs a column for its own
denominator, as the older events are missing from its numerator.
"""

import numpy as np

from monitor.events import Floats
from monitor.saved import LayoutError, Saved

OUTCOMES = ("tp", "fp", "fn", "tn")

# The columns that add up when two sets of events are merged.
SUMMED = (*OUTCOMES, *(f"{outcome}_squares" for outcome in OUTCOMES), "count")
# These do not add up. They are read off the histogram when a row is about to be used.
RANKED = ("auc", "ap", "positive_spread", "negative_spread", "ks")
COLUMNS = (*SUMMED, "start", "end", "bins", *RANKED)

SUMMED_WIDTH = len(SUMMED)
WIDTH = len(COLUMNS)

# Confusion cells: sums of weights. The same four follow at SQUARE, as sums of squared weights.
TP, FP, FN, TN = range(len(OUTCOMES))
SQUARE = COLUMNS.index("tp_squares")
COUNT = COLUMNS.index("count")  # events, whatever their weights
START = COLUMNS.index("start")  # the earliest event time
END = COLUMNS.index("end")  # the latest event time
BINS = COLUMNS.index("bins")  # the length of the histogram that belongs to this row
AUC = COLUMNS.index("auc")
AP = COLUMNS.index("ap")
POSITIVE_SPREAD = COLUMNS.index("positive_spread")  # variance of the positives' DeLong placements
NEGATIVE_SPREAD = COLUMNS.index("negative_spread")
KS = COLUMNS.index("ks")  # distance from the baseline's scores


class SavedSums(Saved, frozen=True):
    """An array of any shape whose last axis is a row of sums."""

    columns: tuple[str, ...]
    values: Floats

    @classmethod
    def of(cls, sums: Floats) -> "SavedSums":
        return cls(COLUMNS, sums)

    def restored(self) -> Floats:
        """The sums in today's columns. The array is not copied if it has those already."""
        if self.columns == COLUMNS and self.values.shape[-1] == WIDTH:
            return self.values
        return widened(self.values, self.columns)


def widened(values: Floats, columns: tuple[str, ...]) -> Floats:
    """Whole rows of sums from the named columns, with zeros in the others."""
    if values.shape[-1] != len(columns) or not set(columns) <= set(COLUMNS):
        raise LayoutError(f"Cannot read {values.shape[-1]} sums as {', '.join(columns)}")
    sums = np.zeros((*values.shape[:-1], WIDTH))
    sums[..., [COLUMNS.index(name) for name in columns]] = values
    return sums
