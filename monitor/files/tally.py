"""`FileCounts`: the counts of a whole file, in bounded memory.

Histograms keep every distinct score, so results are exact, until there are over EXACT_SCORES. From
then on neighbouring scores share a bin. Confusion counts are always exact.
"""

import numpy as np

from monitor.alerts.baseline import BASELINE_BINS, SEGMENT_BASELINE_BINS, Baseline
from monitor.events import UNLABELLED, Coded, Events, Ints
from monitor.segments.slots import OTHER, Segment
from monitor.settings import MAX_SEGMENTS, MonitorSettings
from monitor.stats.counts import EXACT, Batch, Counts
from monitor.stats.metrics import MIN_EVIDENCE, rarer_class
from monitor.stats.sums import END, START

EXACT_SCORES = 1 << 20  # distinct ones, which is more than six decimals can spell
COARSE_BINS = 1 << 19  # past that; AUC and average precision stay within 1e-5
CHUNK = 1 << 18  # events that are sorted at a time


class BoundedCounts:
    """Some series that share one limit on their bins."""

    def __init__(self) -> None:
        self.counts = Counts.empty()
        self.is_exact = True

    def add(self, batch: Batch, series: Ints, used: int) -> None:
        """`series` has each event's, or -1 to leave it out. `used` is how many there are."""
        size = max(COARSE_BINS // used, SEGMENT_BASELINE_BINS)
        more = batch.count(series, used, EXACT)
        self.counts = self.counts.merge(more, EXACT if self.is_exact else size)
        if self.is_exact and len(self.counts.bins) > EXACT_SCORES:
            self.counts = self.counts.merge(Counts.empty(), size)
            self.is_exact = False


class FileCounts:
    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._labelled = BoundedCounts()
        self._unlabelled = BoundedCounts()
        self._by_segment = BoundedCounts()
        self._slots: dict[Segment, int] = {}
        self._other = (OTHER,) * len(settings.segment_by)
        self._held: list[Events] = []

    def add(self, events: Events) -> None:
        self._held.append(events)
        if sum(map(len, self._held)) >= CHUNK:
            self._count()

    @property
    def is_exact(self) -> bool:
        self._count()
        return self._labelled.is_exact and self._by_segment.is_exact

    def labelled(self) -> Counts:
        """With AUC and average precision filled in."""
        self._count()
        return self._labelled.counts.ranked()

    def segments(self, size: int = EXACT) -> dict[Segment, Counts]:
        """As `labelled`, in the order of their values."""
        self._count()
        counts = self._by_segment.counts.ranked(size)
        return {key: counts[slot] for key, slot in sorted(self._slots.items())}

    def baseline(self) -> Baseline:
        """Without the segments that are too small to judge by, so a monitor learns those itself."""
        segments = {
            key: _timeless(counts)
            for key, counts in self.segments(SEGMENT_BASELINE_BINS).items()
            if key != self._other and rarer_class(counts.sums[0]) >= MIN_EVIDENCE
        }
        labelled = self._labelled.counts
        return Baseline(
            self._settings.threshold,
            _timeless(labelled.ranked(BASELINE_BINS)),
            _timeless(labelled.merge(self._unlabelled.counts).ranked(BASELINE_BINS)),
            self._settings.segment_by,
            segments,
        )

    def _count(self) -> None:
        if not self._held:
            return
        events = Events.concat(self._held)
        self._held = []
        batch = Batch(events, self._settings.threshold)
        has_label = events.label != UNLABELLED
        self._labelled.add(batch, np.where(has_label, 0, -1), 1)
        if not has_label.all():
            self._unlabelled.add(batch, np.where(has_label, -1, 0), 1)
        if events.segment is not None and has_label.any():
            series = np.full(len(events), -1)
            series[has_label] = self._assign(events.segment[has_label])
            self._by_segment.add(batch, series, len(self._slots))

    def _assign(self, segment: Coded) -> Ints:
        slots = np.zeros(len(segment.values), np.int64)
        for code in np.flatnonzero(np.bincount(segment.codes)).tolist():
            key = segment.values[code]
            has_room = key in self._slots or len(self._slots) < MAX_SEGMENTS
            slots[code] = self._slots.setdefault(key if has_room else self._other, len(self._slots))
        return slots[segment.codes]


def _timeless(counts: Counts) -> Counts:
    sums = counts.sums.copy()
    sums[:, [START, END]] = 0
    return Counts(sums, counts.bins)
