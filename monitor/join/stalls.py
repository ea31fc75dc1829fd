"""`Stall`: a period in which labels did not come, and what the join's counts say of it.

All of it goes by event time, so the answers do not depend on when the topics are read.
"""

import math
from typing import NamedTuple, Self

from msgspec import Struct

from monitor.core.monitor import USUAL_GAPS
from monitor.events import HOUR
from monitor.join.engine import Join

# After a stall, judging waits for this share of its length, up to a limit.
HOLD_SHARE, LONGEST_HOLD = 0.25, 6 * HOUR
# It waits on while more than this share of labels is overdue, for at most so many stall lengths.
BACKFILL_SHARE, LONGEST_BACKFILL = 0.25, 4
LOST_SHARE, LOST_SIGMAS = 0.1, 3  # a shortfall of labels past both of these is a loss
FEW_LABELS = 10  # a silence in which fewer were due is chance
ENOUGH_LABELS = 100  # to tell whether half of them came


def hold_after(silence: int) -> int:
    return min(int(HOLD_SHARE * silence), LONGEST_HOLD)


class Tally(NamedTuple):
    """The labels of a period, against the usual number for its predictions."""

    due: float  # from the part of the feed that was silent
    absent: float
    noise: float  # the standard deviation of `absent`

    @property
    def is_trifle(self) -> bool:
        return self.due < FEW_LABELS

    @property
    def is_mostly_absent(self) -> bool:
        return self.absent > self.due / 2

    @property
    def has_come(self) -> bool:
        return self.due >= ENOUGH_LABELS and not self.is_mostly_absent


class Stall(Struct):
    start: int  # the newest label time before it
    end: int  # the first after it
    until: int  # the labels that it missed may come up to this time
    is_rhythm: bool  # such a pause loses nothing, however slowly the feed makes up for it
    share: float  # of the feed, that was silent

    @classmethod
    def of(cls, start: int, end: int, is_rhythm: bool = False, share: float = 1.0) -> Self:
        return cls(start, end, end + hold_after(end - start), is_rhythm, share)

    def tally(self, join: Join, until: int) -> Tally:
        """From its start up to and including `until`."""
        predictions, labels = join.totals(self.start)
        if labels < USUAL_GAPS or not predictions:
            return Tally(0, 0, 0)  # nothing is usual yet
        all_predictions, all_labels = join.totals(until)
        expected = max(0, all_predictions - predictions) * labels / predictions
        noise = math.sqrt(expected + expected**2 / labels)
        return Tally(self.share * expected, expected - (all_labels - labels), noise)

    def wait_for_backfill(self, join: Join) -> bool:
        """Moves `until` on if overdue labels were still coming just before it."""
        hold = hold_after(self.end - self.start)
        if self.until - self.end >= LONGEST_BACKFILL * (self.end - self.start):
            return False
        if join.overdue_share(self.until - hold // 4, self.until) <= BACKFILL_SHARE * self.share:
            return False
        self.until += hold
        return True

    def has_lost(self, join: Join, until: int) -> bool:
        due, absent, noise = self.tally(join, until)
        # The whole feed's count must show a small part's loss, and it wavers more than that part.
        least = due * min(LOST_SHARE / self.share, 0.5)
        return not self.is_rhythm and absent > max(least, LOST_SIGMAS * noise)
