"""`LabelPartitions`: which partitions of the label topic are silent while others go on.

A partition's wait is counted in the other partitions' labels, so a lull of the whole topic makes
no partition silent. It is silent once it has waited 4 times as long as it ever did. One silence
does not raise that record, so that it cannot hide the next; the shorter of two in a row does.
"""

import numpy as np

from monitor.compiled import kernel
from monitor.events import Ints
from monitor.saved import Saved

STEADY_TURNS = 50  # fewer say little about how long a partition may have to wait for its turn
SILENT_WAITS = 4


class SavedPartition(Saved, frozen=True):
    place: int  # how many labels the topic had after this partition's last; 0 if it is unknown
    time: int  # of its newest label
    turns: int  # how often it came back after labels of other partitions
    longest_wait: int
    last_silence: int  # how long it waited then


class SavedPartitions(Saved, frozen=True):
    labels: int
    by_number: list[SavedPartition]


# The kernel has a row of the same fields for each partition.
FIELDS = SavedPartition.__struct_fields__
PLACE, TIME, TURNS, LONGEST_WAIT, LAST_SILENCE = range(len(FIELDS))


class LabelPartitions:
    def __init__(self) -> None:
        self._labels = 0
        self._table = np.zeros((0, len(FIELDS)), np.int64)

    def add(self, partition: Ints, time: Ints) -> list[tuple[int, int]]:
        """Take labels that are sorted by time, and return the silences that they end."""
        if (more := int(partition.max()) + 1 - len(self._table)) > 0:
            self._table = np.pad(self._table, ((0, more), (0, 0)))
        numbers = np.ascontiguousarray(partition, np.int64)
        silences = _take_turns(self._table, self._labels, numbers, np.ascontiguousarray(time))
        self._labels += len(time)
        return silences

    def silent(self) -> dict[int, int]:
        """The time of each silent partition's last label, by its number."""
        place, time, turns, longest_wait, _ = self._table.T
        is_silent = (turns >= STEADY_TURNS) & (self._labels - place > SILENT_WAITS * longest_wait)
        return {number: int(time[number]) for number in np.flatnonzero(is_silent).tolist()}

    def forget(self, number: int) -> None:
        self._table[number] = 0

    def snapshot(self) -> SavedPartitions:
        return SavedPartitions(self._labels, [SavedPartition(*row) for row in self._table.tolist()])

    def restore(self, saved: SavedPartitions) -> None:
        self._labels = saved.labels
        rows = [[getattr(own, name) for name in FIELDS] for own in saved.by_number]
        self._table = np.array(rows, np.int64).reshape(-1, len(FIELDS))


@kernel
def _take_turns(table: Ints, labels: int, partition: Ints, time: Ints) -> list[tuple[int, int]]:
    silences = []
    for row in range(len(time)):
        own = partition[row]
        wait = labels + row - table[own, PLACE] if table[own, PLACE] else 0
        if wait > SILENT_WAITS * table[own, LONGEST_WAIT] and table[own, TURNS] >= STEADY_TURNS:
            silences.append((table[own, TIME], time[row]))
            silence = wait
            wait = min(silence, table[own, LAST_SILENCE])
            table[own, LAST_SILENCE] = silence
        table[own, LONGEST_WAIT] = max(table[own, LONGEST_WAIT], wait)
        table[own, TURNS] += wait > 0
        table[own, PLACE] = labels + row + 1
        table[own, TIME] = max(table[own, TIME], time[row])
    return silences
