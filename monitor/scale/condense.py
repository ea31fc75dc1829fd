"""From events to far fewer rows with the same confusion counts and nearly the same ranking.

Event time is cut into cells, at every second and at every edge of a time window's pane. Events of
one cell and segment, on one side of the threshold, share a histogram. A bin becomes a row for each
label in it, timed at the start of the cell, so that all workers' rows for a cell share a time.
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
from monitor.windows.time_window import TimeWindow

LONGEST_CELL = SECOND
# Bins on each side of the threshold. A small segment has little say in the overall AUC.
FINE_BINS, COARSE_BINS = 1024, 256
SMALL_SEGMENT = 1 / 16  # of the events in its cell

_FLAGGED, _UNLABELLED, _KINDS = 1, 2, 4  # the low bits of a histogram's key


def condense(events: Events, settings: MonitorSettings) -> Events:
    """Rows in time order. `events` may be such rows themselves, and must not be empty."""
    panes = [TimeWindow(w.duration).pane for w in settings.windows if w.duration]
    lengths = [LONGEST_CELL, *(pane for pane in panes if pane % LONGEST_CELL)]
    key = events.time // lengths[0]
    for length in lengths[1:]:
        key += events.time // length  # the sum rises at every edge
    key -= key.min()
    names = events.segment.values if events.segment else [()]
    key *= len(names) * _KINDS
    key += (events.score >= settings.threshold).view(np.int8)
    if events.label.min() == UNLABELLED:
        key += (events.label == UNLABELLED) * _UNLABELLED
    if events.segment:
        key += events.segment.codes * np.int64(_KINDS)
    keys, group = _number(key)

    batch, parts = Batch(events, settings.threshold), []
    is_small = np.zeros(len(keys), np.bool_)
    if len(names) > 1:
        sizes = np.bincount(group, events.count)
        whole = _number(keys // (len(names) * _KINDS) * _KINDS + (keys & _UNLABELLED))[1]
        is_small = sizes < SMALL_SEGMENT * np.bincount(whole, sizes)[whole]
    for chosen, bins in (~is_small, FINE_BINS), (is_small, COARSE_BINS):
        if chosen.any():
            own = group if chosen.all() else np.where(chosen, chosen.cumsum() - 1, -1)[group]
            counts = batch.count(own, int(chosen.sum()), bins)
            first = counts.sums[:, START].astype(np.int64)
            time = np.max([first // length * length for length in lengths], axis=0)
            codes = (keys[chosen] // _KINDS % len(names)).astype(np.int32)
            segment = Coded(codes, names) if events.segment else None
            parts.append(_as_rows(counts, keys[chosen], time, segment, settings.threshold))
    return in_time_order(parts)


def in_time_order(parts: list[Events]) -> Events:
    """In arrays of their own."""
    rows = Events.concat(parts)
    return rows[stable_order(rows.time)]


def _number(key: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique` with its inverse, but quicker, as it may list a few keys that are unused."""
    if (top := int(key.max())) < len(key) // 256:
        return np.arange(top + 1), key
    if top > 4 * len(key):
        return np.unique(key, return_inverse=True)
    is_used = np.bincount(key) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1).take(key)


def _as_rows(
    counts: Counts, keys: Ints, time: Ints, segment: Coded | None, threshold: float
) -> Events:
    """`keys`, `time` and `segment` describe the histograms."""
    sums = counts.sums
    at, is_negative = np.nonzero(counts.bins[:, [POS, NEG]])
    group = np.repeat(np.arange(len(sums)), sums[:, BINS].astype(np.int64))[at]
    score, weight = counts.bins[at, SCORE], counts.bins[at, POS + is_negative]
    cell = np.array([[FN, TN], [TP, FP]])[keys[group] & _FLAGGED, is_negative]
    square = weight * (sums[group, SQUARE + cell] / sums[group, cell])
    count = weight
    if not np.array_equal(sums[:, :SQUARE].sum(axis=1), sums[:, COUNT]) or (weight % 1).any():
        count = _share_out(sums[:, COUNT], weight, group)
    label = np.where(is_negative, NEGATIVE, POSITIVE)

    # Events that all weigh nothing have no bin, but they still count.
    if len(weightless := np.flatnonzero((sums[:, BINS] == 0) & (sums[:, COUNT] > 0))):
        group, count = np.append(group, weightless), np.append(count, sums[weightless, COUNT])
        score = np.append(score, np.full(len(weightless), threshold))
        weight, square, label = (np.pad(c, (0, len(weightless))) for c in (weight, square, label))
    label = np.where(keys[group] & _UNLABELLED, UNLABELLED, label).astype(np.int8)
    segment = segment[group] if segment else None
    return Events(score, label, time[group], segment, weight, count=count, square=square)


def _share_out(events: Floats, weight: Floats, group: Ints) -> Floats:
    """Each group's events in whole numbers: one for each row, and the rest by weight."""
    rows = np.bincount(group, minlength=len(events))
    spare = (events - rows)[group] * (weight / np.bincount(group, weight)[group])
    shares: Floats = np.diff(np.rint(spare.cumsum()), prepend=0)
    return 1 + shares
