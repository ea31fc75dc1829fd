"""`Watermark`: the event time up to which a topic has delivered its records.

The topic's clock is not that. A job that sends a day's records in any order shows the end of the
day in its first batch. So the watermark follows the oldest time that still arrives, and reaches
the clock once the topic has been at rest for two rounds. If old records come again, as when an
upload goes on after a pause, it stands at their time until they stop.
"""

import numpy as np

from monitor.events import SECOND, Ints
from monitor.join.table import FOREVER
from monitor.saved import Saved
from monitor.windows.clock import EventClock, SavedClock

# A record holds the watermark back for one to two rounds. A round ends with either of these.
ROUND_TIME = 3 * SECOND
ROUND_RECORDS = 250_000
STRAGGLERS = 0.1  # up to this share of a batch may be far behind without holding it back


class SavedWatermark(Saved, frozen=True):
    clock: SavedClock
    reached: int
    oldest_in_round: int
    oldest_in_last_round: int
    round_time: int
    round_records: int


class Watermark:
    def __init__(self, far: int) -> None:
        """A record that is more than `far` behind the clock may be a straggler."""
        self._far = far
        self.clock = EventClock()
        self._reached = 0
        self._oldest_in_round = FOREVER
        self._oldest_in_last_round = FOREVER
        self._round_time = 0
        self._round_records = 0

    @property
    def reached(self) -> int:
        return min(self._reached, self._oldest_in_round, self._oldest_in_last_round)

    @property
    def is_at_rest(self) -> bool:
        return min(self._oldest_in_round, self._oldest_in_last_round) == FOREVER

    def add(self, time: Ints, held_to: Ints | None = None) -> bool:
        """Take records' times, and return whether the clock restarted.

        `held_to` are the times that hold the watermark back, if not the records' own.
        """
        held_to = time if held_to is None else held_to
        oldest = int(held_to.min())
        far_behind = self.clock.reading - self._far
        if oldest < far_behind:
            is_far = held_to < far_behind
            if np.count_nonzero(is_far) <= STRAGGLERS * len(held_to):
                oldest = int(held_to[~is_far].min())
        self._oldest_in_round = min(self._oldest_in_round, oldest)

        has_restarted = self.clock.advance(time).restart is not None
        if has_restarted:
            self._reached = 0
        self._round_records += len(time)
        if self._round_records >= ROUND_RECORDS:
            self._end_round()
        return has_restarted

    def pass_time(self, duration: int) -> None:
        self._round_time += duration
        if self._round_time >= ROUND_TIME:
            self._end_round()

    def snapshot(self) -> SavedWatermark:
        return SavedWatermark(
            clock=self.clock.snapshot(),
            reached=self._reached,
            oldest_in_round=self._oldest_in_round,
            oldest_in_last_round=self._oldest_in_last_round,
            round_time=self._round_time,
            round_records=self._round_records,
        )

    def restore(self, saved: SavedWatermark) -> None:
        self.clock = EventClock(saved.clock)
        self._reached = saved.reached
        self._oldest_in_round = saved.oldest_in_round
        self._oldest_in_last_round = saved.oldest_in_last_round
        self._round_time = saved.round_time
        self._round_records = saved.round_records

    def _end_round(self) -> None:
        oldest = min(self._oldest_in_round, self._oldest_in_last_round, self.clock.reading)
        self._reached = max(self._reached, oldest)
        self._oldest_in_last_round = self._oldest_in_round
        self._oldest_in_round = FOREVER
        self._round_time = 0
        self._round_records = 0
