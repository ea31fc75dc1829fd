"""`Mix`: how much better or worse than the whole each segment was, in the baseline's own period.

An event has an *influence* on each metric: how far one more event like it would move the metric.

- On the rates: whether it is flagged.
- On AUC: the share of the other class that it is ranked rightly against, its DeLong placement.
- On average precision: its own precision, and what it does to that of each positive below it.

A segment's *effect* is its events' mean influence less that of all events, for each class. Averaged
over the events of a later span, the effects say how far the metric moves only because the mix of
segments has changed. That is exact for the rates, and right to the first order for the other two.

A segment that the baseline did not have has no effect. So a bad newcomer is never an excuse.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import AP_EFFECT, AUC_EFFECT, FLAG_EFFECT, OF_NEGATIVES, OF_POSITIVES
from monitor.compiled import kernel
from monitor.events import NEGATIVE, POSITIVE, Coded, Events, Floats, Ints, Labels
from monitor.saved import Saved
from monitor.segments.slots import Segment
from monitor.settings import MAX_SEGMENTS
from monitor.stats.counts import Counts
from monitor.stats.histogram import NEG, POS, SCORE
from monitor.stats.sums import COUNT

# Totals are (segments, classes, TOTALS): the weighted influences, and then these two.
WEIGHT, EVENTS, TOTALS = range(AP_EFFECT + 1, AP_EFFECT + 4)

PRIOR_EVENTS = 10  # of no effect, added to each segment, so that a tiny one's luck is not kept

# The baseline takes in events with a delay. Their totals wait for it in pieces of this share of all
# so far, which is how closely the two periods agree.
PIECE_SHARE = 1 / 8
LEAST_PIECE = 1000
PIECE_SAMPLE = 20_000  # of a larger piece, only this many events are looked at


class SavedPiece(Saved, frozen=True):
    start: int
    end: int
    totals: Floats


class SavedMix(Saved, frozen=True):
    segments: list[Segment]
    totals: Floats
    pieces: dict[int, SavedPiece]
    room: int
    seen: int
    is_complete: bool


class Mix:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.clear()

    def clear(self) -> None:
        self._rows: dict[Segment, int] = {}  # from 1; row 0 is for all unknown segments
        self._totals = np.zeros((1, 2, TOTALS))
        self._effects = np.zeros((1, 2, WEIGHT))
        self._pieces: list[SavedPiece] = []
        self._room = 0  # in the last piece
        self._seen = 0
        self._is_complete = False

    @property
    def room(self) -> int | None:
        """How many events `learn` should get next, at most. None once nothing more is learned."""
        if self._is_complete:
            return None
        return self._room or max(LEAST_PIECE, int(PIECE_SHARE * self._seen))

    def by_step(self, events: Events, step_of: Ints, steps: int) -> Floats:
        """The effects of each step's events, weighted and summed by class."""
        if events.segment is None or not self._effects.any():
            return np.zeros((0, 2, WEIGHT))
        rows = np.array([self._rows.get(key, 0) for key in events.segment.values], np.int64)
        rows[rows >= len(self._effects)] = 0  # seen, but not yet in the baseline
        weight = np.empty(0) if events.weight is None else events.weight
        codes, label, weight = map(
            np.ascontiguousarray, (events.segment.codes, events.label, weight)
        )
        return _sum_effects(self._effects[rows], codes, label, weight, step_of, steps)

    def learn(self, events: Events, clock: Ints, baseline: Counts) -> None:
        """Take in the next labelled events. `baseline` is as far as it is learned."""
        piece_size = max(LEAST_PIECE, PIECE_SHARE * self._seen)
        rows = _sample(len(events), PIECE_SAMPLE / piece_size)
        totals = self._count(events[rows], baseline)
        totals[..., :EVENTS] *= len(events) / len(rows)
        start = int(clock[0])
        room = self.room or 0
        if self._room:
            piece = self._pieces.pop()
            start = piece.start
            totals = _added(totals, piece.totals)
        self._pieces.append(SavedPiece(start, int(clock[-1]), totals))
        self._room = max(0, room - len(events))
        self._seen += len(events)

    def follow_baseline(self, end: float, *, is_final: bool) -> None:
        """Use the pieces that lie mostly before the baseline's `end`."""
        full = self._pieces[:-1] if self._room and not is_final else self._pieces
        ready = [piece for piece in full if piece.start + piece.end <= 2 * end]
        for piece in ready:
            self._totals = _added(self._totals, piece.totals)
        self._pieces = [] if is_final else self._pieces[len(ready) :]
        self._is_complete = is_final
        if ready:
            self._set_effects()

    def learn_whole(self, segments: Mapping[Segment, Counts], baseline: Counts) -> None:
        """Learn from a baseline file, whose histograms stand in for its events."""
        self.clear()
        self._is_complete = True
        if not segments:
            return
        stacked = Counts.stack(list(segments.values()))
        bins = stacked.bins
        codes = np.repeat(np.arange(len(segments)), [len(c.bins) for c in segments.values()])
        weight = np.concatenate([bins[:, POS], bins[:, NEG]])
        events = Events(
            score=np.tile(bins[:, SCORE], 2),
            label=np.repeat(np.array([POSITIVE, NEGATIVE], np.int8), len(bins)),
            time=np.zeros(len(weight), np.int64),
            segment=Coded(np.tile(codes, 2).astype(np.int32), list(segments)),
            weight=weight,
            count=weight * baseline.sums[0, COUNT] / baseline.bins[:, POS:].sum(),
        )
        self._totals = self._count(events, baseline)
        self._set_effects()

    def forget_threshold(self) -> None:
        """What was flagged at another threshold says nothing about this one."""
        self._totals[..., FLAG_EFFECT] = 0
        self._pieces = []
        self._room = 0
        self._set_effects()

    def snapshot(self) -> SavedMix:
        pieces = dict(enumerate(self._pieces))
        segments = list(self._rows)
        return SavedMix(segments, self._totals, pieces, self._room, self._seen, self._is_complete)

    def restore(self, saved: SavedMix) -> None:
        self._rows = {key: row for row, key in enumerate(saved.segments, 1)}
        self._totals = saved.totals.copy()
        self._pieces = [saved.pieces[number] for number in sorted(saved.pieces)]
        self._room = saved.room
        self._seen = saved.seen
        self._is_complete = saved.is_complete
        self._set_effects()

    def _count(self, events: Events, baseline: Counts) -> Floats:
        assert events.segment is not None
        rows = np.zeros(len(events.segment.values), np.int64)
        for code in np.flatnonzero(np.bincount(events.segment.codes)).tolist():
            key = events.segment.values[code]
            if key in self._rows or len(self._rows) < MAX_SEGMENTS:
                rows[code] = self._rows.setdefault(key, len(self._rows) + 1)
        of_class = np.where(events.label == POSITIVE, OF_POSITIVES, OF_NEGATIVES)
        weight = np.ones(len(events)) if events.weight is None else events.weight
        columns = {WEIGHT: weight, EVENTS: events.count}
        columns[FLAG_EFFECT] = weight * (events.score >= self._threshold)
        if (baseline.bins[:, POS:].sum(axis=0) > 0).all():
            nearest = np.searchsorted(baseline.bins[:-1, SCORE], events.score)
            for column, influence in _influences(baseline.bins).items():
                columns[column] = weight * influence[of_class, nearest]
        else:
            columns = {}  # nothing can be ranked against a baseline of one class
        totals = np.zeros((len(self._rows) + 1, 2, TOTALS))
        place = 2 * rows[events.segment.codes] + of_class
        for column, values in columns.items():
            totals[..., column] = np.bincount(place, values, 2 * len(totals)).reshape(-1, 2)
        return totals

    def _set_effects(self) -> None:
        totals = _added(self._totals, np.zeros((len(self._rows) + 1, 2, TOTALS)))
        weight = totals[..., WEIGHT, None]
        events = totals[..., EVENTS, None]
        class_weight = np.maximum(weight.sum(axis=0), 1e-300)
        mean = totals[..., :WEIGHT].sum(axis=0) / class_weight
        effects = totals[..., :WEIGHT] / np.maximum(weight, 1e-300) - mean
        effects *= events / (events + PRIOR_EVENTS)
        effects[0] = 0
        # Once more, so that the baseline's own mix has no effect.
        effects -= (weight > 0) * (effects * weight).sum(axis=0) / class_weight
        self._effects = effects


def _sample(size: int, share: float) -> Ints:
    """Rows at uneven gaps, as segments may take turns. The golden ratio has no period."""
    count = math.ceil(size * min(share, 1))
    strata = np.arange(count)
    rows: Ints = ((strata + strata * 0.6180339887 % 1) * (size / count)).astype(np.int64)
    return rows


def _added(a: Floats, b: Floats) -> Floats:
    """The older of two totals lacks the newest segments."""
    shorter, longer = sorted((a, b), key=len)
    total = longer.copy()
    total[: len(shorter)] += shorter
    return total


def _influences(bins: Floats) -> dict[int, Floats]:
    """On AUC and on average precision: of a positive and of a negative in each bin."""
    positives = bins[:, POS] / bins[:, POS].sum()
    negatives = bins[:, NEG] / bins[:, NEG].sum()
    negatives_below = np.cumsum(negatives) - negatives / 2
    positives_above = 1 - np.cumsum(positives) + positives / 2
    true, false = np.cumsum(bins[::-1, POS:], axis=0)[::-1].T
    precision = true / (true + false)
    per_rank = positives / (true + false)
    of_positive = precision + true[0] * np.cumsum(per_rank * (1 - precision))
    of_negative = -false[0] * np.cumsum(per_rank * precision)
    return {
        AUC_EFFECT: np.stack([negatives_below, positives_above]),
        AP_EFFECT: np.stack([of_positive, of_negative]),
    }


@kernel
def _sum_effects(
    effects: Floats,
    codes: NDArray[np.int32],
    label: Labels,
    weight: Floats,
    step_of: Ints,
    steps: int,
) -> Floats:
    """`effects` are by code. `weight` is empty if every event counts once."""
    summed = np.zeros((steps, 2, WEIGHT))
    for row in range(len(codes)):
        of_class = np.uint64(label[row] != POSITIVE)
        step = np.uint64(step_of[row])
        code = np.uint64(codes[row])
        own = weight[row] if len(weight) else 1.0
        for column in range(WEIGHT):
            summed[step, of_class, column] += own * effects[code, of_class, column]
    return summed
