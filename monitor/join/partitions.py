"""`Partitions`: which partitions of the label topic have gone silent while others go on.

A silence is measured in the other partitions' labels, so that a lull of the whole feed is none.
"""

import numpy as np
from msgspec import Struct

from monitor.events import DAY, Ints, stable_order
from monitor.join.stalls import Stall

STEADY_TURNS = 50  # fewer say little about how long a partition may have to wait for its turn
SILENT_WAITS = 4  # times its longest wait so far
GIVE_UP_AFTER = DAY  # a producer may be gone for good, and judging must go on


class Partition(Struct):
    first: int  # the place of its first label among all labels
    last: int
    clock: int = 0  # the time of its last
    labels: int = 0
    turns: int = 0  # how often it came back after labels of other partitions
    longest: int = 0  # the most of those that it waited for
    outage: int = 0  # how many it waited for in its last silence

    def is_silent(self, waited: int) -> bool:
        return self.turns >= STEADY_TURNS and waited > SILENT_WAITS * self.longest

    def stall(self, end: int) -> Stall:
        share = self.labels / (self.last - self.first + 1)
        return Stall.of(self.clock, min(end, self.clock + GIVE_UP_AFTER), share=share)

    def note(self, places: Ints, time: Ints) -> list[Stall]:
        """Takes its own labels, and returns the silences that they end."""
        waits, stalls, done = np.diff(places, prepend=self.last) - 1, [], 0
        while len(longer := np.flatnonzero(waits[done:] > self.longest)):
            row = done + int(longer[0])
            self._count(places[done:row], time[done:row], waits[done:row])
            wait, done = int(waits[row]), row + 1
            if self.is_silent(wait):
                stalls.append(self.stall(int(time[row])))
                # One outage must not hide the next, but a pause that comes again is a habit.
                wait, self.outage = min(wait, self.outage), wait
            self.longest = max(self.longest, wait)
            self._count(places[row:done], time[row:done], waits[row:done])
        self._count(places[done:], time[done:], waits[done:])
        return stalls

    def _count(self, places: Ints, time: Ints, waits: Ints) -> None:
        if len(places):
            self.last, self.clock = int(places[-1]), max(self.clock, int(time[-1]))
            self.labels += len(places)
            self.turns += int(np.count_nonzero(waits))


class Partitions(Struct):
    labels: int = 0
    known: dict[int, Partition] = {}

    def note(self, partition: Ints, time: Ints) -> list[Stall]:
        """Labels came, sorted by time. Returns the silences that are over, or given up on."""
        order, stalls = stable_order(partition), []
        for rows in np.split(order, np.flatnonzero(np.diff(partition[order])) + 1):
            places = self.labels + rows
            first = int(places[0])
            own = self.known.setdefault(int(partition[rows[0]]), Partition(first, first - 1))
            stalls += own.note(places, time[rows])
        self.labels += len(time)
        for number, stall in self.silent(int(time[-1])).items():
            if stall.end - stall.start >= GIVE_UP_AFTER:
                stalls.append(stall)
                self.forget(number)
        return stalls

    def silent(self, now: int) -> dict[int, Stall]:
        """By partition, its silence so far."""
        return {
            number: own.stall(now)
            for number, own in self.known.items()
            if own.is_silent(self.labels - own.last - 1)
        }

    def forget(self, number: int) -> None:
        del self.known[number]
