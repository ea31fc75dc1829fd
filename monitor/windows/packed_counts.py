"""`PackedCounts`: the counts of many series in about a sixth of the memory.

A row of a histogram takes 24 bytes in `Counts`, and usually 4 here. No rows are merged, and the
sums stay exact.

- Weights that are whole numbers take the narrowest integer type that holds them all. Other weights
  become 32-bit floats.
- A score is stored as its distance from the score before it, in a 16-bit float with 8 bits each of
  exponent and mantissa. Distances are taken from the decoded score, so errors do not add up: a
  score moves by at most 1/512 of that distance, whatever the range of the scores.

A score is stored whole, with a distance of 0, wherever such a move could matter:

- It is the first of its series, or would move by an eighth of the distance to a neighbour. The
  rows therefore keep their order.
- Its row holds a large share of one class, as a heavy tie or a rare positive does.
- Its series has few distinct scores that repeat, so it is likely to tie with other histograms.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from monitor.compiled import inner_kernel, kernel
from monitor.events import Bools, Floats, Ints, Rows
from monitor.saved import Saved
from monitor.stats.counts import Counts
from monitor.stats.histogram import NEG, POS, SCORE, class_totals
from monitor.stats.sums import BINS, COUNT, END, START, SUMMED, SUMMED_WIDTH, widened

CHUNK = 64  # series that are unpacked at a time, which bounds the temporary memory
LARGE_SHARE = 1 / 16
DROPPED_BITS = 15  # of a 32-bit float's mantissa
ROWS, WHOLE = range(2)  # the columns of `lengths`

Distances = NDArray[np.uint16]


class SavedPackedCounts(Saved, frozen=True):
    """The first three arrays have a row for each series. In the rest, series lie end to end."""

    columns: tuple[str, ...]
    summed: NDArray[Any]
    times: Floats  # of the earliest and the latest event
    lengths: NDArray[np.int32]  # the histogram's rows, and how many of their scores are whole
    distances: Distances
    whole_scores: Floats
    positives: NDArray[Any]
    negatives: NDArray[Any]


class PackedCounts:
    """An immutable value, whose arrays are read-only."""

    def __init__(self, arrays: SavedPackedCounts) -> None:
        for name in _ARRAYS:
            getattr(arrays, name).flags.writeable = False
        self._arrays = arrays

    @classmethod
    def of(cls, counts: Counts, size: int) -> "PackedCounts":
        """`size` is the limit under which the histograms were made."""
        distances, whole_scores, lengths = _encode_scores(counts.sums, counts.bins, size)
        return cls(
            SavedPackedCounts(
                columns=SUMMED,
                summed=_narrowest(counts.sums[:, :SUMMED_WIDTH], np.float64),
                times=counts.sums[:, [START, END]].copy(),
                lengths=lengths,
                distances=distances,
                whole_scores=whole_scores,
                positives=_narrowest(counts.bins[:, POS], np.float32),
                negatives=_narrowest(counts.bins[:, NEG], np.float32),
            )
        )

    @classmethod
    def stack(cls, parts: Sequence["PackedCounts"]) -> "PackedCounts":
        """The series of all `parts`, one after another."""
        arrays = {
            name: np.concatenate([getattr(part._arrays, name) for part in parts])
            for name in _ARRAYS
        }
        return cls(SavedPackedCounts(columns=SUMMED, **arrays))

    def __len__(self) -> int:
        return len(self._arrays.lengths)

    @property
    def sums(self) -> Floats:
        arrays = self._arrays
        sums = widened(arrays.summed, arrays.columns)
        sums[:, START : END + 1] = arrays.times
        sums[:, BINS] = arrays.lengths[:, ROWS]
        return sums

    @property
    def has_events(self) -> Bools:
        return self._arrays.summed[:, COUNT] > 0

    def between(self, first: int, end: int) -> "PackedCounts":
        series = slice(first, end)
        rows, whole = map(slice, self._bounds[first], self._bounds[end])
        return self._select(series, rows, whole)

    def unpacked(self) -> Counts:
        arrays = self._arrays
        bins = np.empty((len(arrays.distances), 3))
        _decode_scores(arrays.distances, arrays.whole_scores, bins)
        bins[:, POS] = arrays.positives
        bins[:, NEG] = arrays.negatives
        return Counts(self.sums, bins)

    def merge(self, other: Counts, size: int) -> "PackedCounts":
        """As `Counts.merge`. Only the chunks in which `other` has events are packed again."""
        parts = []
        for first in range(0, max(len(self), len(other)), CHUNK):
            own = self.between(*chunk_at(first, len(self)))
            more = other.between(*chunk_at(first, len(other)))
            if len(more) > len(own) or more.sums[:, COUNT].any():
                own = PackedCounts.of(own.unpacked().merge(more, size), size)
            parts.append(own)
        return PackedCounts.stack(parts)

    def only(self, kept: Bools) -> "PackedCounts":
        """With the other series emptied."""
        arrays = self._arrays
        rows = np.repeat(kept, arrays.lengths[:, ROWS])
        whole = np.repeat(kept, arrays.lengths[:, WHOLE])
        selected = self._select(slice(None), rows, whole).snapshot()
        return PackedCounts(
            replace(
                selected,
                summed=arrays.summed * kept[:, None],
                times=arrays.times * kept[:, None],
                lengths=arrays.lengths * kept[:, None],
            )
        )

    def snapshot(self) -> SavedPackedCounts:
        return self._arrays

    @classmethod
    def restored(cls, saved: SavedPackedCounts) -> "PackedCounts":
        if saved.columns == SUMMED:
            return cls(saved)
        summed = widened(saved.summed, saved.columns)[:, :SUMMED_WIDTH]
        return cls(replace(saved, columns=SUMMED, summed=_narrowest(summed, np.float64)))

    def _select(self, series: slice, rows: Rows, whole: Rows) -> "PackedCounts":
        arrays = self._arrays
        return PackedCounts(
            SavedPackedCounts(
                columns=SUMMED,
                summed=arrays.summed[series],
                times=arrays.times[series],
                lengths=arrays.lengths[series],
                distances=arrays.distances[rows],
                whole_scores=arrays.whole_scores[whole],
                positives=arrays.positives[rows],
                negatives=arrays.negatives[rows],
            )
        )

    @cached_property
    def _bounds(self) -> Ints:
        """Where each series starts among the rows and among the whole scores."""
        bounds = np.zeros((len(self) + 1, 2), np.int64)
        np.cumsum(self._arrays.lengths, axis=0, out=bounds[1:])
        return bounds


_ARRAYS = [name for name in SavedPackedCounts.__struct_fields__ if name != "columns"]


def chunk_at(first: int, series: int) -> tuple[int, int]:
    """The bounds of the chunk that starts at `first`, as far as there are so many series."""
    return min(first, series), min(first + CHUNK, series)


def _narrowest(amounts: Floats, for_fractions: type[np.floating[Any]]) -> NDArray[Any]:
    largest = amounts.max(initial=0)
    if largest < 1 << 32:
        whole = amounts.astype(np.min_scalar_type(int(largest)), order="C")
        if (whole == amounts).all():
            return whole
    return amounts.astype(for_fractions, order="C")


@inner_kernel
def _distance(code: int) -> float:
    return float(np.uint32(np.int64(code) << DROPPED_BITS).view(np.float32))


@inner_kernel
def _nearest_code(distance: float) -> int:
    bits = np.int64(np.float32(min(distance, 1e38)).view(np.uint32))
    return int((bits + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS)


@kernel
def _encode_scores(
    sums: Floats, bins: Floats, size: int
) -> tuple[Distances, Floats, NDArray[np.int32]]:
    distances = np.zeros(len(bins), np.uint16)
    whole_scores = np.empty(len(bins))
    lengths = np.zeros((len(sums), 2), np.int32)
    start = stored = 0
    for s in range(len(sums)):
        own = bins[start : start + int(sums[s, BINS])]
        positives, negatives = class_totals(own)
        is_discrete = len(own) <= size // 2 and len(own) < 0.9 * sums[s, COUNT]
        decoded = 0.0
        for i in range(len(own)):
            score = own[i, SCORE]
            is_large = (
                own[i, POS] > LARGE_SHARE * positives or own[i, NEG] > LARGE_SHARE * negatives
            )
            if i > 0 and not is_large and not is_discrete:
                room = score - own[i - 1, SCORE]
                if i + 1 < len(own):
                    room = min(room, own[i + 1, SCORE] - score)
                code = _nearest_code(score - decoded)
                decoded += _distance(code)
                if code > 0 and abs(decoded - score) < min(room, _distance(code)) / 8:
                    distances[start + i] = code
                    continue
            whole_scores[stored] = decoded = score
            stored += 1
            lengths[s, WHOLE] += 1
        lengths[s, ROWS] = len(own)
        start += len(own)
    return distances, whole_scores[:stored].copy(), lengths


@kernel
def _decode_scores(distances: Distances, whole_scores: Floats, bins: Floats) -> None:
    score = 0.0
    stored = 0
    for row in range(len(distances)):
        if distances[row] == 0:
            score = whole_scores[stored]
            stored += 1
        else:
            score += _distance(distances[row])
        bins[row, SCORE] = score
