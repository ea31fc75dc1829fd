"""`Pane`: the counts of a group of series over one stretch of a time window."""

from collections.abc import Sequence

import numpy as np

from monitor.events import Bools
from monitor.saved import LayoutError, Saved
from monitor.stats.counts import Counts, SavedCounts
from monitor.stats.sums import BINS, COUNT, END
from monitor.windows.packed_counts import PackedCounts, SavedPackedCounts, chunk_at
from monitor.windows.resolution import FEW_SERIES, pane_bins


class SavedPane(Saved, frozen=True):
    """A pane is saved in one of its two forms."""

    threshold: float
    plain: SavedCounts | None
    packed: SavedPackedCounts | None


class Pane:
    """An immutable value. Series that began after its last event are missing from its end."""

    def __init__(self, counts: Counts | PackedCounts, threshold: float) -> None:
        self.counts = counts
        self.threshold = threshold  # at which the confusion cells were counted
        self.stamp = object()  # lets a cache recognise this pane without keeping it alive

    @property
    def newest(self) -> int:
        """The time of the latest event."""
        return int(self.counts.sums[:, END].max(initial=0))

    def chunk(self, first: int, threshold: float) -> Counts:
        """The chunk of series that starts at `first`, with confusion cells for `threshold`."""
        counts = self._between(*chunk_at(first, len(self.counts)))
        return counts if threshold == self.threshold else counts.at_threshold(threshold)

    def packed(self) -> "Pane":
        """The form for a pane that expects few more events. A few series are not worth packing."""
        series = len(self.counts)
        if isinstance(self.counts, PackedCounts) or series <= FEW_SERIES:
            return self
        return Pane(PackedCounts.of(self.counts, pane_bins(series)), self.threshold)

    def merge(self, more: Counts) -> "Pane":
        size = pane_bins(max(len(self.counts), len(more)))
        return Pane(self.counts.merge(more, size), self.threshold)

    def moved(self, slots: Sequence[int], into: int) -> "Pane":
        """With the events of the series in `slots` handed to `into`, or dropped for -1."""
        counts = self.counts
        has_events = (
            counts.has_events if isinstance(counts, PackedCounts) else counts.sums[:, COUNT] > 0
        )
        is_moved = np.isin(np.arange(len(counts)), slots) & has_events
        if not is_moved.any():
            return self
        rest = Pane(self._only(~is_moved), self.threshold)
        if into < 0:
            return rest
        taken = merge_evenly([self._between(s, s + 1) for s in np.flatnonzero(is_moved).tolist()])
        return rest.merge(Counts.stack([Counts.empty(into), taken]))

    def snapshot(self) -> SavedPane:
        if isinstance(self.counts, PackedCounts):
            return SavedPane(self.threshold, plain=None, packed=self.counts.snapshot())
        return SavedPane(self.threshold, plain=self.counts.snapshot(), packed=None)

    @classmethod
    def restored(cls, saved: SavedPane) -> "Pane":
        if saved.packed is not None:
            return cls(PackedCounts.restored(saved.packed), saved.threshold)
        if saved.plain is None:
            raise LayoutError("A pane has no counts")
        return cls(Counts.restored(saved.plain), saved.threshold)

    def _between(self, first: int, end: int) -> Counts:
        counts = self.counts.between(first, end)
        return counts.unpacked() if isinstance(counts, PackedCounts) else counts

    def _only(self, kept: Bools) -> Counts | PackedCounts:
        counts = self.counts
        if isinstance(counts, PackedCounts):
            return counts.only(kept)
        rows = np.repeat(kept, counts.sums[:, BINS].astype(np.int64))
        return Counts(counts.sums * kept[:, None], counts.bins[rows])


def merge_evenly(parts: Sequence[Counts]) -> Counts:
    """The exact union, merged by halves so that each row is copied only log2(parts) times."""
    if len(parts) <= 1:
        return parts[0] if parts else Counts.empty(0)
    half = len(parts) // 2
    return merge_evenly(parts[:half]).merge(merge_evenly(parts[half:]))
