"""`Pace`: the rhythm of the label feed, and the silences in it. It has no clock.

Predictions mature on the labels' progress, so a feed that stops makes no false negatives. When it
comes back its times may jump ahead at once, with the missed labels still to come or lost for good.
The jump stays in the topic, so a backlog shows the same stall as a feed that is watched.
"""

import numpy as np
from msgspec import Struct

from monitor.core.monitor import USUAL_GAPS
from monitor.events import DAY, HOUR, Ints
from monitor.join.stalls import Stall, hold_after
from monitor.join.watermark import ROUND_TIME

RECURS_WITHIN = 8  # a gap is part of the rhythm if its like comes within this many of its lengths
KEPT_GAPS = 32
SHORTEST_HOLD = 2 * ROUND_TIME  # as long as the labels' front takes to come to rest
BURST_SHARE = 0.25  # of the pause that follows it, that a job's first run may take


class Hold(Struct):
    """A wait in real time after a silence that was watched: a backfill may come in any order."""

    start: int  # the newest label time before the silence
    back: int  # the predictions' clock when labels came again
    left: int = SHORTEST_HOLD


class Pace(Struct):
    clock: int = 0  # the newest label time
    first: int = 0  # the first label time
    labels: int = 0
    # When the last label came: the predictions' clock, and the real time watched.
    predicted_at_last: int = 0
    watched_at_last: int = 0
    watched: int = 0  # real time since the first label, in which the topic was read to its end
    quiet: int = 0  # the part of it since the last label
    has_news: bool = False
    gaps: list[tuple[int, int, bool]] = []  # end, length, and whether it is part of the rhythm
    hold: Hold | None = None

    def note(self, time: Ints, predicted: int, patience: int) -> list[Stall]:
        """Labels came, sorted by time, with the predictions' clock at `predicted`.

        Returns the silences that they end. One within `patience` is no stall.
        """
        self.first = self.first or int(time[0])
        skipped, shortest = self._skipped(time, patience), max(self._average_gaps(), patience)
        # History that is played in faster than it happened shows a stall by the jump alone.
        is_back = self.labels and self.quiet > (min(shortest, ROUND_TIME) if skipped else shortest)
        is_job = False
        if is_back:
            self.hold = self.hold or Hold(self.clock, predicted)
            # A further silence adds less than its own length, so that every hold ends.
            self.hold.left = max(self.hold.left, hold_after(self.quiet))
            # A feed that began with one burst and then paused is a job that runs now and then.
            is_job = BURST_SHARE * self.quiet > self.watched_at_last
            # Labels that kept their times show no jump, yet some may be missing.
            skipped = skipped or [(self.clock, max(predicted, self.clock + self.quiet))]
        if self.hold and np.mean(time < self.hold.back) > 0.5:
            self.hold.left = max(self.hold.left, SHORTEST_HOLD)  # the backfill is under way
        stalls = [Stall.of(*period, self._note_gap(*period, is_job)) for period in skipped]
        self.clock, self.labels = max(self.clock, int(time[-1])), self.labels + len(time)
        self.gaps = [gap for gap in self.gaps if self.clock - gap[0] < RECURS_WITHIN * gap[1]]
        self.predicted_at_last = predicted
        self.watched_at_last, self.quiet, self.has_news = self.watched, 0, True
        return stalls

    def pass_time(self, duration: int) -> None:
        self.watched += duration if self.labels else 0
        self.quiet += 0 if self.has_news else duration
        self.has_news = False
        if self.hold:
            self.hold.left -= duration
            if self.hold.left <= 0:
                self.hold = None

    def longest_silence(self, mature_after: int) -> int:
        """How long labels may stay away before that is an alert."""
        usual = max((length for _, length, is_usual in self.gaps if is_usual), default=0)
        if self.watched_at_last < DAY:  # it may yet turn out to be a daily job
            usual = max(usual, min(DAY, mature_after * 2 // 3))
        first = 0 if self.labels else mature_after
        return max(HOUR, first, self._average_gaps(), usual * 3 // 2)

    def _skipped(self, time: Ints, patience: int) -> list[tuple[int, int]]:
        """The jumps in label time, each held against the average gap up to it."""
        ends = np.maximum(np.append(self.clock or self.first, time), self.clock)
        rows = np.flatnonzero(np.diff(ends) > patience)
        starts, ends = ends[rows], ends[rows + 1]
        average = (starts - self.first) // np.maximum(self.labels + rows, 1)
        is_long = ends - starts > USUAL_GAPS * average
        return list(zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True))

    def _note_gap(self, start: int, end: int, is_job: bool) -> bool:
        """Whether it repeats a pause that was part of the rhythm already.

        One outage must not raise the alert's limit, but a nightly pause must. To lose labels
        unnoticed is worse than a late alert, so that takes one more repeat.
        """
        length = end - start
        alike = [
            is_usual
            for ended, other, is_usual in self.gaps
            if 3 * other >= 2 * length and end - ended < RECURS_WITHIN * length
        ]
        live = (gap for gap in self.gaps if end - gap[0] < RECURS_WITHIN * gap[1])
        by_length = sorted(live, key=lambda gap: (gap[1], gap[0]))
        self.gaps = [*by_length[1 - KEPT_GAPS :], (end, length, is_job or bool(alike))]
        return any(alike)

    def _average_gaps(self) -> int:
        return USUAL_GAPS * (self.clock - self.first) // max(self.labels, 1)
