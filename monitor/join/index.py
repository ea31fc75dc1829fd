"""`IdIndex`: every live prediction and label of a join, by id. It is rebuilt on each start.

Ids are mixed with a random salt, so their places differ between runs. No result depends on that.
"""

import mmap
import secrets
from contextlib import suppress

import numpy as np

from monitor.decode.ids import MIX_1, MIX_2, Ids
from monitor.events import Bools, Ints, Labels
from monitor.join import table
from monitor.join.table import SLOT_BYTES, DelayLimits

# Memory matters more than probe length: a slot is 24 bytes, so an id takes 26 to 28.
MAX_LOAD = 0.93
NEW_LOAD = 0.87
MIN_LOAD = 0.3
MIN_CAPACITY = 1 << 16
PIECE = 1 << 18  # slots; a whole number of huge pages
MARGIN = 64  # empty slots at the end, which stop every scan


class IdIndex:
    """Keeps the table large enough, and hands it to the loops in `table`."""

    _table: Ints
    _memory: mmap.mmap
    _capacity: int

    def __init__(self, limits: DelayLimits, expected: int) -> None:
        self._limits = limits
        self.counts = np.zeros(table.COUNTS, np.int64)
        self._salt = np.uint64(secrets.randbits(64))  # so that no choice of ids can crowd a place
        self._allocate(expected)

    def add_predictions(
        self, ids: Ids, times: Ints, tags: Ints, *, released: bool = False, screen: bool = True
    ) -> Labels:
        self._reserve(len(ids))
        flags = table.HAS_PREDICTION | table.RELEASED * released
        return table.add_predictions(
            *self._arguments(ids, times), tags.astype(np.int64), flags, screen
        )

    def add_labels(self, ids: Ids, times: Ints, values: Labels) -> tuple[Labels, Bools, Ints, Ints]:
        self._reserve(len(ids))
        return table.add_labels(*self._arguments(ids, times), values)

    def resolve(
        self, ids: Ids, times: Ints, tags: Ints, *, release: bool, waived_until: int
    ) -> tuple[Labels, Ints]:
        """No label up to the time `waived_until` is too late, unless that is 0."""
        until = waived_until or -table.FOREVER
        return table.resolve(*self._arguments(ids, times), tags.astype(np.int64), release, until)

    def expire_predictions(self, ids: Ids, times: Ints, tags: Ints, cutoff: int) -> Ints:
        return table.expire_predictions(*self._arguments(ids, times), tags.astype(np.int64), cutoff)

    def expire_labels(self, ids: Ids, times: Ints, cutoff: int) -> tuple[Labels, Ints]:
        return table.expire_labels(*self._arguments(ids, times), cutoff)

    def count_refused(self, rows: int) -> None:
        self.counts[table.REFUSED] += rows

    def restore_counts(self, by_place: dict[int, int], delays: list[int]) -> None:
        """Replace what rebuilding the index has counted with the counts of all time."""
        self.counts[list(by_place)] = list(by_place.values())
        self.counts[table.DELAYS :] = delays

    def shrink(self) -> None:
        used = int(self.counts[table.SLOTS])
        if self._capacity > MIN_CAPACITY and used < MIN_LOAD * self._capacity:
            self._resize(used)

    def _arguments(self, ids: Ids, times: Ints) -> tuple[Ints, int, DelayLimits, Ints, Ints, Ints]:
        """The arguments that all the loops start with."""
        keys = (ids ^ self._salt) * MIX_1
        keys ^= keys >> np.uint64(32)
        keys *= MIX_2
        times = np.minimum(np.maximum(times, -table.MAX_TIME), table.MAX_TIME)
        signed = keys.view(np.int64) & ~table.FLAGS
        return self._table, self._capacity, self._limits, self.counts, signed, times

    def _reserve(self, rows: int) -> None:
        used = int(self.counts[table.SLOTS]) + rows
        worn = self.counts[table.INSERTED] > self._capacity  # removals have lengthened searches
        if worn or used > MAX_LOAD * self._capacity or self._table[-rows - MARGIN, table.KEY]:
            self._resize(used)

    def _resize(self, used: int) -> None:
        """Pieces of the old table are given back as they are copied, so memory never doubles."""
        old = self._table
        old_memory = self._memory
        old_capacity = self._capacity
        self._allocate(used)
        free = 0
        for start in range(0, len(old), PIECE):
            if start >= old_capacity and not old[start, table.KEY]:
                break
            free = table.refill(self._table, self._capacity, old[start : start + PIECE], free)
            old_memory.madvise(mmap.MADV_DONTNEED, start * SLOT_BYTES, PIECE * SLOT_BYTES)

    def _allocate(self, used: int) -> None:
        self._capacity = max(MIN_CAPACITY, int(used / NEW_LOAD))
        self.counts[table.INSERTED] = 0
        # The last run of slots spills past the capacity. Room that it does not touch is free.
        slots = 2 * self._capacity + MARGIN
        self._memory = mmap.mmap(-1, slots * SLOT_BYTES, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # not every system has huge pages
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self._table = np.ndarray((slots, table.WORDS), np.int64, self._memory)
