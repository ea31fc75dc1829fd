"""`Gaps`: after a gap in the label feed, predictions are checked before they are judged.

A gap is a time in which labels may have been lost. The predictions that it can have touched are
checked one period after another, each once its labels are due:

    start - reach      end - delay       end      + step    + step  ...
          |-----------------|-------------|----------|---------|

`delay` covers nearly all label delays, and `reach` is how far back a gap of this length matters.
`step` is a quarter of the gap. A period that has its usual share of labels is judged. Any other
waits one step for the missed labels, which then count however late they are. If it is still short
of labels, it is left out, together with all up to the gap's end. The checks go on past the end for
as long as periods are short at first sight, but for 8 steps at most, so that they cannot hide a
lasting change.

All of it goes by event time, so a backlog, a restart and a replay decide as a live daemon does.
"""

import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from monitor.events import DAY, HOUR
from monitor.join.coverage import NONE, Coverage, RecentCoverage
from monitor.join.doubts import FEW_LABELS, Cause, Doubts
from monitor.join.engine import Join
from monitor.join.partitions import LabelPartitions
from monitor.join.stats import LabelDelays
from monitor.join.table import FOREVER
from monitor.saved import Saved

STEPS_IN_GAP = 4
LONGEST_STEP = 6 * HOUR
MOST_STEPS = 8
UNWATCHED_PARTS = 4
USUAL_COVERAGE = Coverage(predictions=0, labelled=1000)  # what is usual goes by at least this
GIVE_UP_AFTER = DAY  # a partition's producer may be gone for good, and judging must go on
ENOUGH_LABELS = 400  # to show that none of note are absent
LOOK_AGAIN_AFTER = 1.25  # times the length of a partition's silence at the last look


class LabelGap(Saved, frozen=True):
    start: int
    end: int
    cause: Cause | None  # None for a pause that is the feed's habit, which leaves nothing out
    steps: int  # for how many the checks may go on past the end
    checked_until: int  # the predictions up to this time may mature; 0 before the first check
    is_short: bool  # the period after that was short at first sight

    @property
    def step(self) -> int:
        return max(1, min((self.end - self.start) // STEPS_IN_GAP, LONGEST_STEP))

    def period_end(self, delay: int) -> int:
        """Of the period after `checked_until`. Judging waits for all of it, so it is kept short."""
        if self.checked_until >= self.end:
            return self.checked_until + self.step
        boundary = self.end - delay if self.checked_until < self.end - delay else self.end
        if delay <= LONGEST_STEP:
            return boundary
        return min(boundary, self.checked_until + max(self.end - self.start, delay // 4))


class Silence(Saved, frozen=True):
    """A gap in one partition that has not ended."""

    partition: int
    start: int
    looked_at: int  # its length at the last look
    is_short: bool


class SavedGaps(Saved, frozen=True):
    gaps: list[LabelGap]
    silences: list[Silence]
    usual: RecentCoverage
    waived_until: int


@dataclass(frozen=True, slots=True)
class CheckContext:
    """What is known when a gap is checked."""

    first: int  # the time of the first prediction
    until: int  # both topics have delivered up to this time
    delays: LabelDelays
    # If no label is on its way, this is the real time, which then ends a wait. Otherwise it is 0.
    waited_until: int


class Gaps:
    def __init__(self, join: Join, doubts: Doubts) -> None:
        self._join = join
        self._doubts = doubts
        self._gaps: list[LabelGap] = []  # by their start
        self._silences: list[Silence] = []
        self._usual = RecentCoverage(NONE, NONE)
        self.waived_until = 0  # no label up to this time is too late

    @property
    def knows_usual(self) -> bool:
        return self._usual.total.labelled >= FEW_LABELS

    def learn_usual(self, judged: Coverage) -> None:
        self._usual = self._usual.add(judged, USUAL_COVERAGE)

    def add(self, start: int, end: int, cause: Cause | None, steps: int = MOST_STEPS) -> None:
        """Gaps that overlap become one, under the cause of the longest."""
        gap = LabelGap(start, end, cause, steps if cause else 0, checked_until=0, is_short=False)
        others = []
        for other in self._gaps:
            is_fresh = not other.checked_until and (other.cause is None) == (cause is None)
            if is_fresh and other.start < gap.end and gap.start < other.end:
                longer = max(other, gap, key=lambda one: one.end - one.start)
                gap = replace(
                    longer, start=min(gap.start, other.start), end=max(gap.end, other.end)
                )
            else:
                others.append(other)
        self._gaps = sorted([*others, gap], key=lambda one: one.start)

    def add_unwatched(self, start: int, end: int, delays: LabelDelays) -> None:
        """A time in which the monitor did not run. Any part of it may be a gap that left no trace.

        It is checked in parts, so that a short loss is neither diluted nor costs the whole.
        """
        parts = UNWATCHED_PARTS if delays.reach((end - start) // UNWATCHED_PARTS) else 1
        bounds = [start + (end - start) * part // parts for part in range(parts + 1)]
        for first, last in itertools.pairwise(bounds):
            if not any(gap.start - delays.usual < last and first < gap.end for gap in self._gaps):
                self.add(first, last, "restart")

    def clear(self) -> None:
        self._gaps = []

    def next_check(self, delays: LabelDelays) -> int:
        """The time after which predictions need a check before they mature."""
        while self._gaps:
            gap = self._gaps[0]
            if gap.checked_until:
                return gap.checked_until
            if reach := delays.reach(gap.end - gap.start):
                return gap.start - reach
            del self._gaps[0]  # it is too short to matter
        return FOREVER

    def check(self, known: CheckContext) -> bool:
        """Check the period after `next_check`. Returns False if judging has to wait for it."""
        delay = known.delays.usual
        after = self.next_check(known.delays)
        gap = self._gaps[0] = replace(self._gaps[0], checked_until=after)
        until = gap.period_end(delay)
        # A habit needs only the labels that it made overdue, and none after that.
        last = gap.end if gap.cause else gap.end - delay
        if not gap.cause and after >= last:
            self._go_on(after, is_done=True)
            return True
        if known.until < until + delay:
            return False

        # At first there is nothing usual to go by, so the step after the gap stands in for it.
        deadline = (until if self.knows_usual else max(until, gap.end)) + delay + gap.step
        if self.knows_usual and not gap.is_short:
            if not self._join.coverage(after, until).is_short_of(self._usual.total):
                self._go_on(until, is_done=until >= last)
                return True
            self._gaps[0] = replace(gap, is_short=True)
        if max(known.until, known.waited_until) < deadline:
            return False

        self.waived_until = max(self.waived_until, deadline)
        usual = self._usual.total
        if not self.knows_usual:
            step_end = min(gap.end + gap.step, known.until - delay)
            usual += self._join.coverage(gap.end, step_end, deadline)
        if gap.cause and self._join.coverage(after, until, deadline).is_short_of(usual):
            until = max(until, gap.end)
            self._doubts.add(max(after + 1, known.first), until, gap.cause)
        self._go_on(until, is_done=until >= last + gap.steps * gap.step)
        return True

    def watch_partitions(self, partitions: LabelPartitions, known: CheckContext) -> int:
        """Returns the time after which predictions must wait for a partition that is silent."""
        before = {(silence.partition, silence.start): silence for silence in self._silences}
        self._silences = []
        for number, start in partitions.silent().items():
            silence = before.get((number, start), Silence(number, start, 0, is_short=False))
            if known.until - start >= GIVE_UP_AFTER:
                self.add(start, start + GIVE_UP_AFTER, "partition", steps=0)
                partitions.forget(number)
            elif still_silent := self._look_at(silence, known):
                self._silences.append(still_silent)
            else:
                partitions.forget(number)
        reach = known.delays.reach(GIVE_UP_AFTER) if self._silences else 0
        return min(silence.start for silence in self._silences) - reach if reach else FOREVER

    def stalled_partitions(self, now: int, after: int, delay: int) -> list[int]:
        """Those silent for `after`. If labels come faster than that, some must be absent too."""
        return [
            silence.partition
            for silence in self._silences
            if now - silence.start >= after and (silence.is_short or delay > after)
        ]

    def snapshot(self) -> SavedGaps:
        return SavedGaps(
            gaps=list(self._gaps),
            silences=list(self._silences),
            usual=self._usual,
            waived_until=self.waived_until,
        )

    def restore(self, saved: SavedGaps) -> None:
        self._gaps = list(saved.gaps)
        self._silences = list(saved.silences)
        self._usual = saved.usual
        self.waived_until = saved.waived_until

    def _go_on(self, checked_until: int, is_done: bool) -> None:
        if is_done:
            del self._gaps[0]
        else:
            self._gaps[0] = replace(self._gaps[0], checked_until=checked_until, is_short=False)

    def _look_at(self, silence: Silence, known: CheckContext) -> Silence | None:
        """Returns None if the partition's labels turn out to come by way of other partitions."""
        delay = known.delays.usual
        length = known.until - silence.start
        is_due = length > max(delay, LOOK_AGAIN_AFTER * silence.looked_at)
        if silence.is_short or not is_due or not self.knows_usual:
            return silence
        coverage = self._join.coverage(silence.start, known.until - delay)
        is_short = coverage.is_short_of(self._usual.total)
        if not is_short and coverage.labelled >= ENOUGH_LABELS:
            return None
        return replace(silence, looked_at=length, is_short=is_short)
