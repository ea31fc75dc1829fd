"""Whether events could have arrived in the order that a file has them, and sorting them."""

from collections.abc import Iterable, Iterator

import numpy as np

from monitor.events import SECOND, UNLABELLED, Events, Ints, stable_order

STRAGGLERS = 50  # this many rows on end that are all behind the clock are no stragglers
FEW = 20  # fewer rows of a class say nothing about their order
CLUMPED = 20  # labels change this many times less often than by chance

Piece = tuple[Events, Ints]  # events, and the number of the row that each is


class Order:
    def __init__(self) -> None:
        self.events = self.first_time = self.last_time = 0
        self._behind = self._run = self._longest_run = 0
        self._label_changes = self._rises = self._falls = 0
        self._last_label, self._last_score = np.empty(0, np.int8), np.empty(0)

    def add(self, events: Events) -> None:
        time = events.time
        clock = np.maximum(np.maximum.accumulate(time), self.last_time)
        on_time = np.flatnonzero(time >= clock - SECOND)
        runs = np.diff(on_time, prepend=-1 - self._run, append=len(time)) - 1
        self._run, self._longest_run = int(runs[-1]), max(self._longest_run, int(runs.max()))
        self._behind += len(time) - len(on_time)
        self.first_time = min(int(time.min()), self.first_time if self.events else int(time[0]))
        self.last_time, self.events = int(clock[-1]), self.events + len(time)

        labels = np.concatenate([self._last_label, events.label[events.label != UNLABELLED]])
        scores = np.concatenate([self._last_score, events.score])
        self._label_changes += int(np.count_nonzero(labels[1:] != labels[:-1]))
        self._rises += int(np.count_nonzero(scores[1:] > scores[:-1]))
        self._falls += int(np.count_nonzero(scores[1:] < scores[:-1]))
        self._last_label, self._last_score = labels[-1:], scores[-1:]

    @property
    def is_jumbled(self) -> bool:
        """Late events are replayed as they came. A clock that they stop dead is another matter."""
        return self._longest_run >= STRAGGLERS or self._behind > self.events / 2

    def grouped_by(self, positives: int, negatives: int) -> str | None:
        """What the rows seem to be sorted by, other than time."""
        if min(self._rises, self._falls) == 0 and self._rises + self._falls >= FEW:
            return "score"
        by_chance = 2 * positives * negatives / max(positives + negatives, 1)
        is_clumped = self._label_changes <= max(1, by_chance / CLUMPED)
        return "label" if is_clumped and min(positives, negatives) >= FEW else None


def by_time(pieces: Iterable[Piece]) -> Piece:
    events, rows = _joined(list(pieces))
    order = stable_order(events.time)
    return events[order], rows[order]


def in_even_pieces(pieces: Iterable[Piece], size: int) -> Iterator[Piece]:
    """So that nothing can depend on how a format happens to cut its file."""
    held: list[Piece] = []
    for piece in pieces:
        events, rows = _joined([*held, piece])
        end = len(events) // size * size
        for start in range(0, end, size):
            yield events[start : start + size], rows[start : start + size]
        held = [(events[end:], rows[end:])] if end < len(events) else []
    yield from held


def _joined(pieces: list[Piece]) -> Piece:
    return Events.concat(events for events, _ in pieces), np.concatenate([r for _, r in pieces])
