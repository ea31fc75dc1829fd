"""`PartitionProgress`: how far each partition of a topic has come in event time.

This is the one notion of progress, for the daemon, its label joins, workers and the exporter:

- A partition has *reached* the reading of an `EventClock` that follows its records. That clock
  moves on the evidence of many events, so a stray time is no progress.
- The *watermark* of some partitions is the least time that they have reached. Nothing earlier is
  still to come from them, apart from stragglers. With no partition to wait for, it is END_OF_TIME.

A feed runs the clocks itself. The exporter is told its workers' watermarks.
"""

import numpy as np

from monitor.events import Bools, Ints

END_OF_TIME = np.iinfo(np.int64).max


class PartitionProgress:
    """Partitions are given as an array of numbers or as a mask. `seconds` is a steady clock."""

    def __init__(self, patience: float) -> None:
        """A partition that shows no sign of life for `patience` seconds counts as stuck."""
        self._patience = patience
        self.reached = np.zeros(0, np.int64)  # 0 where it is not known
        self._alive_at = np.zeros(0)

    def __len__(self) -> int:
        return len(self.reached)

    def resize(self, partitions: int, seconds: float) -> None:
        added = (0, max(0, partitions - len(self)))
        self.reached = np.pad(self.reached[:partitions], added)
        self._alive_at = np.pad(self._alive_at[:partitions], added, constant_values=seconds)

    def move(self, partitions: Ints | Bools, reached: Ints | int, seconds: float) -> None:
        self.reached[partitions] = reached
        self.keep_alive(partitions, seconds)

    def keep_alive(self, partitions: Ints | Bools, seconds: float) -> None:
        self._alive_at[partitions] = seconds

    def is_stuck(self, seconds: float) -> Bools:
        return seconds - self._alive_at > self._patience

    def watermark(self, partitions: Ints | Bools) -> int:
        return int(self.reached[partitions].min(initial=END_OF_TIME))
