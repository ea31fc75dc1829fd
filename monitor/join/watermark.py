"""`Front`: the event time up to which a topic has delivered. It has no clock.

The newest time seen is not that: a job that sends a day's records in any order shows the end of
the day in its first batch. So the front follows the oldest time that still arrives.
"""

import numpy as np
from msgspec import Struct

from monitor.events import SECOND, Ints
from monitor.join.table import FOREVER

# A record holds the front back for one to two rounds. A round ends with either of these.
ROUND_TIME, ROUND_RECORDS = 3 * SECOND, 250_000
STRAGGLERS = 0.1  # up to this share of a batch may be far behind without holding it back


class Front(Struct):
    clock: int = 0  # the newest time
    reached: int = 0
    oldest: int = FOREVER  # in this round
    oldest_before: int = FOREVER  # in the round before
    round_time: int = 0
    round_records: int = 0

    @property
    def is_at_rest(self) -> bool:
        return min(self.oldest, self.oldest_before) == FOREVER

    def note(self, time: Ints, far: int) -> None:
        oldest = int(time.min())
        if oldest < self.clock - far:
            is_far = time < self.clock - far
            if np.count_nonzero(is_far) <= STRAGGLERS * len(time):
                oldest = int(time[~is_far].min())
        self.clock, self.oldest = max(self.clock, int(time.max())), min(self.oldest, oldest)
        self.round_records += len(time)
        if self.round_records >= ROUND_RECORDS:
            self._end_round()

    def pass_time(self, duration: int) -> None:
        self.round_time += duration
        if self.round_time >= ROUND_TIME:
            self._end_round()

    def _end_round(self) -> None:
        self.reached = max(self.reached, min(self.oldest, self.oldest_before, self.clock))
        self.oldest_before, self.oldest = self.oldest, FOREVER
        self.round_time = self.round_records = 0
