"""From events to far fewer rows with the same confusion counts and nearly the same ranking.

Event time is cut into cells, at every second and at every edge of a time window's pane. Events
share a histogram if they have the same cell and segment, lie on the same side of the threshold, and
are all labelled or all unlabelled. Each bin then becomes one row for each label in it.

What holds for the rows:

- No row mixes panes, segments or confusion outcomes, so those sums stay exact.
- A row is timed at the start of its cell, so all workers' rows for one cell share a time.
- Its `count` is a whole number of at least 1, and the counts add up to the number of events.

A histogram is named by one integer: key = (cell * segments + segment) * 4 + kind, where kind has
one bit for "flagged" and one for "unlabelled".
"""

import numpy as np

from monitor.events import (
    NEGATIVE,
    POSITIVE,
    SECOND,
    UNLABELLED,
    Coded,
    Events,
    Floats,
    Ints,
    stable_order,
)
from monitor.settings import MonitorSettings
from monitor.stats.counts import Batch, Counts
from monitor.stats.histogram import NEG, POS, SCORE
from monitor.stats.sums import BINS, COUNT, FN, FP, SQUARE, START, TN, TP
from monitor.windows.time_window import pane_width

LONGEST_CELL = SECOND
FINE_BINS = 1024  # on each side of the threshold
COARSE_BINS = 256  # for a small segment, which has little effect on the overall AUC
SMALL_SEGMENT = 1 / 16  # as a share of the events in its cell

_FLAGGED_BIT = 1
_UNLABELLED_BIT = 2
_KINDS = 4


def condense(events: Events, settings: MonitorSettings) -> Events:
    """Rows in time order. `events` may be such rows themselves, and must not be empty."""
    panes = [pane_width(window.duration) for window in settings.windows if window.duration]
    periods = [LONGEST_CELL, *(pane for pane in panes if pane % LONGEST_CELL)]
    segments = events.segment.values if events.segment else [()]
    keys, histogram = _distinct(_keys(events, periods, len(segments), settings.threshold))

    is_small = np.zeros(len(keys), np.bool_)
    if len(segments) > 1:
        sizes = np.bincount(histogram, events.count)
        cell = keys // (len(segments) * _KINDS)
        _, peers = _distinct(cell * _KINDS + (keys & _UNLABELLED_BIT))
        is_small = sizes < SMALL_SEGMENT * np.bincount(peers, sizes)[peers]

    batch = Batch(events, settings.threshold)
    parts = []
    for is_chosen, bins in (~is_small, FINE_BINS), (is_small, COARSE_BINS):
        if not is_chosen.any():
            continue
        group = histogram
        if not is_chosen.all():
            group = np.where(is_chosen, is_chosen.cumsum() - 1, -1)[histogram]
        counts = batch.count(group, int(is_chosen.sum()), bins)
        first_time = counts.sums[:, START].astype(np.int64)
        cell_start = np.max([first_time // period * period for period in periods], axis=0)
        codes = (keys[is_chosen] // _KINDS % len(segments)).astype(np.int32)
        segment = Coded(codes, segments) if events.segment else None
        parts.append(_as_rows(counts, keys[is_chosen], cell_start, segment, settings.threshold))
    return in_time_order(parts)


def in_time_order(parts: list[Events]) -> Events:
    """The result shares no memory with `parts`."""
    rows = Events.concat(parts)
    return rows[stable_order(rows.time)]


def _keys(events: Events, periods: list[int], segments: int, threshold: float) -> Ints:
    """The key of each event's histogram. A cell ends at every multiple of each of `periods`."""
    key = events.time // periods[0]
    for period in periods[1:]:
        key += events.time // period  # the sum rises at the edges of every period
    key -= key.min()
    key *= segments * _KINDS
    key += (events.score >= threshold).view(np.int8)
    if events.label.min() == UNLABELLED:
        key += (events.label == UNLABELLED) * _UNLABELLED_BIT
    if events.segment:
        key += events.segment.codes * np.int64(_KINDS)
    return key


def _distinct(key: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique` with its inverse, but quicker, as it may list a few keys that are unused."""
    largest = int(key.max())
    if largest < len(key) // 256:
        return np.arange(largest + 1), key
    if largest > 4 * len(key):
        return np.unique(key, return_inverse=True)
    is_used = np.bincount(key) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1).take(key)


def _as_rows(
    counts: Counts, keys: Ints, time: Ints, segment: Coded | None, threshold: float
) -> Events:
    """One row for each label in each bin. `keys`, `time` and `segment` are by histogram."""
    sums = counts.sums
    bin_of_row, is_negative = np.nonzero(counts.bins[:, [POS, NEG]])
    histogram = np.repeat(np.arange(len(sums)), sums[:, BINS].astype(np.int64))[bin_of_row]
    score = counts.bins[bin_of_row, SCORE]
    weight = counts.bins[bin_of_row, POS + is_negative]
    label = np.where(is_negative, NEGATIVE, POSITIVE)

    # Bins keep no squared weights, so an outcome's total is spread over its rows by weight.
    outcome = np.array([[FN, TN], [TP, FP]])[keys[histogram] & _FLAGGED_BIT, is_negative]
    square = weight * (sums[histogram, SQUARE + outcome] / sums[histogram, outcome])

    count = weight
    total_weight = sums[:, [TP, FP, FN, TN]].sum(axis=1)
    if not np.array_equal(total_weight, sums[:, COUNT]) or (weight % 1).any():
        count = _apportion(sums[:, COUNT], weight, histogram)

    # Events that all weigh nothing have no bin, but they still count.
    weightless = np.flatnonzero((sums[:, BINS] == 0) & (sums[:, COUNT] > 0))
    if len(weightless):
        histogram = np.append(histogram, weightless)
        count = np.append(count, sums[weightless, COUNT])
        score = np.append(score, np.full(len(weightless), threshold))
        weight = np.pad(weight, (0, len(weightless)))
        square = np.pad(square, (0, len(weightless)))
        label = np.pad(label, (0, len(weightless)))

    label = np.where(keys[histogram] & _UNLABELLED_BIT, UNLABELLED, label).astype(np.int8)
    segment = segment[histogram] if segment else None
    return Events(score, label, time[histogram], segment, weight, count=count, square=square)


def _apportion(events: Floats, weight: Floats, histogram: Ints) -> Floats:
    """Each histogram's events in whole numbers: one for each row, and the rest by weight."""
    rows = np.bincount(histogram, minlength=len(events))
    rest = (events - rows)[histogram] * (weight / np.bincount(histogram, weight)[histogram])
    rounded: Floats = np.diff(np.rint(rest.cumsum()), prepend=0)
    return 1 + rounded
