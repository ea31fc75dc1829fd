"""`LabelPauses`: when the whole label topic paused, and which pauses are its habit.

A pause shows in one of two ways. The labels' times jump, which a backlog shows just as a live
topic does. Or the labels keep their times, and the daemon sees none come for a while.
"""

import numpy as np

from monitor.events import DAY, HOUR, SECOND, Ints
from monitor.saved import Saved

AVERAGE_DISTANCES = 20  # a pause is longer than this many average distances between labels,
SHORTEST_PAUSE = 60 * SECOND  # and than this or half of `mature_after`
RECURS_WITHIN = 8  # a pause recurs if one like it ended within this many of its lengths
FIRST_RUN_SHARE = 0.25  # of the pause that follows it, that a job's first run may take
KEPT_PAUSES = 32


class Pause(Saved, frozen=True):
    start: int
    end: int
    has_recurred: bool  # it is at least the second of its kind, or follows a job's first run
    is_habit: bool  # it is like one that had recurred

    @property
    def length(self) -> int:
        return self.end - self.start


class SavedPauses(Saved, frozen=True):
    labels: int
    first: int
    last: int
    watched: int
    watched_at_last: int
    quiet: int
    has_new_labels: bool
    recent: list[Pause]


class LabelPauses:
    def __init__(self, mature_after: int) -> None:
        self._mature_after = mature_after
        self.labels = 0
        self.first = 0  # the earliest label time, strays aside
        self._last = 0
        self.watched = 0  # real time since the first label, in which the topic was read to its end
        self._watched_at_last = 0
        self.quiet = 0  # the part of it since the last label
        self._has_new_labels = False
        self._recent: list[Pause] = []

    def add(self, time: Ints) -> list[Pause]:
        """Take sorted label times with no strays, and return the pauses that they end."""
        self.first = min(self.first or int(time[0]), int(time[0]))
        periods = self._find_jumps(time)
        was_quiet = self.labels > 0 and self.quiet > self._shortest(self._last, self.labels)
        if was_quiet and not periods:
            periods = [(self._last, self._last + self.quiet)]
        follows_first_run = was_quiet and self._watched_at_last < FIRST_RUN_SHARE * self.quiet
        pauses = [self._remember(start, end, follows_first_run) for start, end in periods]

        self.labels += len(time)
        self._last = max(self._last, int(time[-1]))
        self._watched_at_last = self.watched
        self.quiet = 0
        self._has_new_labels = True
        return pauses

    def jump_to(self, time: int) -> list[Pause]:
        """Labels that were added at an earlier time have turned out to be this late."""
        periods = self._find_jumps(np.array([time]))
        self._last = max(self._last, time)
        return [self._remember(start, end, False) for start, end in periods]

    def forget_times(self) -> None:
        self.first = 0
        self._last = 0
        self._recent = []

    def pass_time(self, duration: int) -> None:
        if self.labels:
            self.watched += duration
        if not self._has_new_labels:
            self.quiet += duration
        self._has_new_labels = False

    @property
    def usual_silence(self) -> int:
        """The longest that labels stay away when all is well."""
        recurring = [p.length for p in self._remembered(self._last) if p.has_recurred]
        return max(self._shortest(self._last, self.labels), max(recurring, default=0) * 3 // 2)

    @property
    def alert_after(self) -> int:
        """How long labels may stay away before that is an alert, if the user has not said."""
        if not self.labels:
            return max(HOUR, self._mature_after)
        may_be_daily = self._watched_at_last < DAY
        daily = min(DAY * 3 // 2, self._mature_after) if may_be_daily else 0
        return max(HOUR, daily, self.usual_silence)

    def snapshot(self) -> SavedPauses:
        return SavedPauses(
            labels=self.labels,
            first=self.first,
            last=self._last,
            watched=self.watched,
            watched_at_last=self._watched_at_last,
            quiet=self.quiet,
            has_new_labels=self._has_new_labels,
            recent=self._recent,
        )

    def restore(self, saved: SavedPauses) -> None:
        self.labels = saved.labels
        self.first = saved.first
        self._last = saved.last
        self.watched = saved.watched
        self._watched_at_last = saved.watched_at_last
        self.quiet = saved.quiet
        self._has_new_labels = saved.has_new_labels
        self._recent = saved.recent

    def _shortest(self, time: int, labels: int) -> int:
        """The shortest pause at `time`, when so many labels have come."""
        average_distance = max(0, time - self.first) // max(labels, 1)
        least = min(SHORTEST_PAUSE, self._mature_after // 2)
        return max(least, AVERAGE_DISTANCES * average_distance)

    def _find_jumps(self, time: Ints) -> list[tuple[int, int]]:
        last = self._last or self.first
        ends = np.maximum(np.append(last, time), last)
        # No pause among these labels is shorter than one would be if they all came at once.
        rows = np.flatnonzero(np.diff(ends) > self._shortest(last, self.labels + len(time)))
        starts = ends[rows]
        ends = ends[rows + 1]
        average_distances = (starts - self.first) // np.maximum(self.labels + rows, 1)
        is_pause = ends - starts > AVERAGE_DISTANCES * average_distances
        return list(zip(starts[is_pause].tolist(), ends[is_pause].tolist(), strict=True))

    def _remembered(self, now: int) -> list[Pause]:
        return [p for p in self._recent if now - p.end < RECURS_WITHIN * p.length]

    def _remember(self, start: int, end: int, follows_first_run: bool) -> Pause:
        length = end - start
        alike = [
            other
            for other in self._recent
            if 3 * other.length >= 2 * length and end - other.end < RECURS_WITHIN * length
        ]
        pause = Pause(
            start,
            end,
            has_recurred=follows_first_run or bool(alike),
            is_habit=any(other.has_recurred for other in alike),
        )
        by_length = sorted(self._remembered(end), key=lambda other: (other.length, other.end))
        self._recent = [*by_length[1 - KEPT_PAUSES :], pause]
        return pause
