"""`CodedEvents`: the scores and labels of each series' latest events, in 3 bytes an event.

A series' events are numbered from 0 and cut into blocks of 1,024. The newest 1,024 events are kept
as they came. When a block is complete, 128 knots are chosen for it, and each of its events becomes
a 16-bit code:

    1 bit   whether it is a positive
    7 bits  the last knot that is not above its score
    8 bits  how far the score lies toward the next knot, in 256ths

The knots are scores at even ranks, the threshold, and the scores of a class that is rare in the
block. A block with few distinct scores has a knot for each. A score on a knot is decoded exactly,
which covers heavy ties, and any other stays between its two knots. So every event stays on its
side of the threshold, and two events can change places only within 1/256 of a gap between knots,
which holds about 1% of the block.
"""

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import inner_kernel, kernel
from monitor.events import POSITIVE, Floats, Ints, Labels
from monitor.saved import Saved

BLOCK = 1024
KNOTS = 128
RARE = 32  # a class with at most so many events in a block gets a knot for each
STEPS = 256  # between two knots
POSITIVE_BIT = KNOTS * STEPS
BLOCKS_AT_ONCE = 64

Codes = NDArray[np.uint16]


class SavedCodedEvents(Saved, frozen=True):
    """The shapes give the geometry. Block b of a series is at index b % blocks."""

    newest_scores: Floats  # (series, events in a block); event n is at index n % events in a block
    newest_labels: Labels
    knots: Floats  # (series, blocks, knots)
    codes: Codes  # (series, blocks, events in a block)


class CodedEvents:
    """The caller counts how many events each series has seen."""

    def __init__(self, arrays: SavedCodedEvents) -> None:
        self._arrays = arrays

    @classmethod
    def empty(cls, length: int, capacity: int) -> "CodedEvents":
        """Room for `length` events of each series. It takes memory only as it is filled."""
        blocks = -(-length // BLOCK)
        return cls(
            SavedCodedEvents(
                newest_scores=np.zeros((capacity, BLOCK)),
                newest_labels=np.zeros((capacity, BLOCK), np.int8),
                knots=np.zeros((capacity, blocks, KNOTS)),
                codes=np.zeros((capacity, blocks, BLOCK), np.uint16),
            )
        )

    def add(self, score: Floats, label: Labels, slot: Ints, seen: Ints, threshold: float) -> None:
        """`seen` is how many events each series had before these."""
        arrays = self._arrays
        seen = seen.copy()
        score, label, slot = map(np.ascontiguousarray, (score, label, slot))
        scores = np.empty((BLOCKS_AT_ONCE, BLOCK))
        labels = np.empty((BLOCKS_AT_ONCE, BLOCK), np.int8)
        places = np.empty((BLOCKS_AT_ONCE, 2), np.int64)  # each block's slot and number
        done = 0
        while done < len(slot):
            taken, full = _fill(
                score[done:], label[done:], slot[done:], seen,
                arrays.newest_scores, arrays.newest_labels, scores, labels, places,
            )  # fmt: skip
            done += taken
            knots = _choose_knots(scores[:full], labels, np.sort(scores[:full]), threshold)
            knots.sort()
            _encode(scores, labels, places, knots, arrays.knots, arrays.codes)

    def last(self, slot: int, seen: int, length: int) -> tuple[Floats, Labels]:
        """The scores and labels of a series' last `length` events, oldest first."""
        arrays = self._arrays
        return _decode(
            arrays.newest_scores[slot], arrays.newest_labels[slot],
            arrays.knots[slot], arrays.codes[slot], seen, length,
        )  # fmt: skip

    def snapshot(self, used: int) -> SavedCodedEvents:
        arrays = self._arrays
        return SavedCodedEvents(
            newest_scores=arrays.newest_scores[:used],
            newest_labels=arrays.newest_labels[:used],
            knots=arrays.knots[:used],
            codes=arrays.codes[:used],
        )

    def fits(self, saved: SavedCodedEvents) -> bool:
        own = self._arrays
        return (saved.knots.shape[1:], saved.codes.shape[1:]) == (
            own.knots.shape[1:],
            own.codes.shape[1:],
        )

    def restore(self, saved: SavedCodedEvents, seen: Ints) -> None:
        """`saved` must fit. Blocks that no event has reached stay untouched."""
        arrays = self._arrays
        for slot, events in enumerate(seen.tolist()):
            arrays.newest_scores[slot, :events] = saved.newest_scores[slot, :events]
            arrays.newest_labels[slot, :events] = saved.newest_labels[slot, :events]
            arrays.knots[slot, : events // BLOCK] = saved.knots[slot, : events // BLOCK]
            arrays.codes[slot, : events // BLOCK] = saved.codes[slot, : events // BLOCK]


@kernel
def _fill(
    score: Floats,
    label: Labels,
    slot: Ints,
    seen: Ints,
    newest_scores: Floats,
    newest_labels: Labels,
    scores: Floats,
    labels: Labels,
    places: Ints,
) -> tuple[int, int]:
    """Take events, and copy each block that they complete to the last three arrays.

    It stops when those are full, and returns how many events it took and blocks it completed.
    """
    full = 0
    for i in range(len(slot)):
        s = np.uint64(slot[i])
        at = np.uint64(seen[s]) % np.uint64(BLOCK)
        newest_scores[s, at] = score[i]
        newest_labels[s, at] = label[i] == POSITIVE
        seen[s] += 1
        if at == BLOCK - 1:
            for j in range(BLOCK):
                scores[full, j] = newest_scores[s, j]
                labels[full, j] = newest_labels[s, j]
            places[full, 0] = slot[i]
            places[full, 1] = seen[s] // BLOCK - 1
            full += 1
            if full == len(scores):
                return i + 1, full
    return len(slot), full


@kernel
def _choose_knots(scores: Floats, labels: Labels, ordered: Floats, threshold: float) -> Floats:
    """Each block's knots, in no order. Places that are left over repeat the threshold."""
    knots = np.full((len(scores), KNOTS), threshold)
    for b in range(len(scores)):
        distinct = 1
        positives = np.int64(labels[b, 0])
        for i in range(1, BLOCK):
            distinct += ordered[b, i] != ordered[b, i - 1]
            positives += labels[b, i]
        n = 1
        if distinct < KNOTS:
            for i in range(BLOCK):
                if i == 0 or ordered[b, i] != ordered[b, i - 1]:
                    knots[b, n] = ordered[b, i]
                    n += 1
            continue
        if min(positives, BLOCK - positives) <= RARE:
            for i in range(BLOCK):
                if labels[b, i] == (positives <= RARE):
                    knots[b, n] = scores[b, i]
                    n += 1
        for k in range(KNOTS - n):
            knots[b, n + k] = ordered[b, k * (BLOCK - 1) // (KNOTS - n - 1)]
    return knots


@inner_kernel
def _between(low: float, high: float, steps: int | np.int64) -> float:
    """It works with halves, because the distance between two scores may overflow."""
    half = (high / 2 - low / 2) * (steps / STEPS)
    return float(low + half + half)


@kernel
def _encode(
    scores: Floats, labels: Labels, places: Ints, knots: Floats, all_knots: Floats, codes: Codes
) -> None:
    for b in range(len(knots)):
        slot = places[b, 0]
        index = places[b, 1] % codes.shape[1]
        own = knots[b]
        for k in range(KNOTS):
            all_knots[slot, index, k] = own[k]
        # A binary search for all events at once, so that no step waits for the one before.
        found = np.zeros(BLOCK, np.int64)
        stride = KNOTS // 2
        while stride:
            for i in range(BLOCK):
                found[i] += stride & -np.int64(own[np.uint64(found[i] + stride)] <= scores[b, i])
            stride //= 2
        for i in range(BLOCK):
            score = scores[b, i]
            knot = found[i]
            low = own[np.uint64(knot)]
            high = own[np.uint64(min(knot + 1, KNOTS - 1))]
            share = (score / 2 - low / 2) / max(high / 2 - low / 2, 5e-324)
            steps = min(max(int(share * STEPS + 0.5), int(score > low)), STEPS - 1)
            while steps > 0 and _between(low, high, steps) >= high:  # rounded up to the knot
                steps -= 1
            codes[slot, index, i] = np.int64(labels[b, i]) * POSITIVE_BIT + knot * STEPS + steps


@kernel
def _decode(
    newest_scores: Floats,
    newest_labels: Labels,
    knots: Floats,
    codes: Codes,
    seen: int,
    length: int,
) -> tuple[Floats, Labels]:
    scores = np.empty(length)
    labels = np.empty(length, np.int8)
    blocks, block = codes.shape
    first = seen - length
    n = first
    while n < seen:  # one stretch of events that share a block and a form
        start = n % block
        is_coded = n < seen - block
        size = min(block - start, (seen - block if is_coded else seen) - n)
        own_knots = knots[n // block % blocks]
        own_codes = codes[n // block % blocks]
        for i in range(size):
            at = np.uint64(start + i)
            out = np.uint64(n - first + i)
            if is_coded:
                code = np.uint64(own_codes[at])
                knot = code % np.uint64(POSITIVE_BIT) // np.uint64(STEPS)
                high = own_knots[min(knot + np.uint64(1), np.uint64(len(own_knots) - 1))]
                scores[out] = _between(own_knots[knot], high, np.int64(code % np.uint64(STEPS)))
                labels[out] = code >= POSITIVE_BIT
            else:
                scores[out] = newest_scores[at]
                labels[out] = newest_labels[at]
        n += size
    return scores, labels
