"""Whether events could have arrived in the order that a file has them, and sorting them.

A row is late if it is over a second behind an `EventClock` that follows the file. One stray time
does not move that clock, so it cannot make the rows after it look late.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from monitor.events import SECOND, UNLABELLED, Events, Ints, stable_order
from monitor.windows.clock import EventClock

LATE_RUN = 50  # this many late rows on end are no stragglers, but a file that is out of order
FEW_ROWS = 20  # fewer rows of a class say nothing about their order
CLUMPED = 20  # labels that change this many times less often than by chance are grouped

NumberedEvents: TypeAlias = tuple[Events, Ints]  # with the number of the row that each is


class RowOrder:
    def __init__(self) -> None:
        self.events = 0
        self.clock = EventClock()
        self._late_rows = 0
        self._late_run = 0  # at the end of the rows so far
        self._longest_late_run = 0
        self._label_changes = 0
        self._score_rises = 0
        self._score_falls = 0
        self._last_label = np.empty(0, np.int8)
        self._last_score = np.empty(0)

    def add(self, events: Events) -> None:
        self.events += len(events)
        reading = self.clock.advance(events.time).reading
        on_time = np.flatnonzero(events.time >= reading - SECOND)
        late_runs = np.diff(on_time, prepend=-1 - self._late_run, append=len(events)) - 1
        self._late_run = int(late_runs[-1])
        self._longest_late_run = max(self._longest_late_run, int(late_runs.max()))
        self._late_rows += len(events) - len(on_time)

        labels = np.concatenate([self._last_label, events.label[events.label != UNLABELLED]])
        self._label_changes += int(np.count_nonzero(labels[1:] != labels[:-1]))
        self._last_label = labels[-1:]

        scores = np.concatenate([self._last_score, events.score])
        self._score_rises += int(np.count_nonzero(scores[1:] > scores[:-1]))
        self._score_falls += int(np.count_nonzero(scores[1:] < scores[:-1]))
        self._last_score = scores[-1:]

    @property
    def needs_sorting(self) -> bool:
        """Stragglers are replayed as they came. So many late rows would stop the clock."""
        return self._longest_late_run >= LATE_RUN or self._late_rows > self.events / 2

    def grouped_by(self, positives: int, negatives: int) -> str | None:
        """What the rows seem to be sorted by, other than time."""
        fewer, more = sorted((self._score_rises, self._score_falls))
        if fewer == 0 and more >= FEW_ROWS:
            return "score"
        by_chance = 2 * positives * negatives / max(positives + negatives, 1)
        is_clumped = self._label_changes <= max(1, by_chance / CLUMPED)
        return "label" if is_clumped and min(positives, negatives) >= FEW_ROWS else None


def by_time(pieces: Iterable[NumberedEvents]) -> NumberedEvents:
    events, rows = _joined(list(pieces))
    order = stable_order(events.time)
    return events[order], rows[order]


def in_even_pieces(pieces: Iterable[NumberedEvents], size: int) -> Iterator[NumberedEvents]:
    """So that nothing can depend on how a format happens to cut its file."""
    held: list[NumberedEvents] = []
    for piece in pieces:
        events, rows = _joined([*held, piece])
        end = len(events) // size * size
        for start in range(0, end, size):
            yield events[start : start + size], rows[start : start + size]
        held = [(events[end:], rows[end:])] if end < len(events) else []
    yield from held


def _joined(pieces: list[NumberedEvents]) -> NumberedEvents:
    events, rows = zip(*pieces, strict=True)
    return Events.concat(events), np.concatenate(rows)
