"""`TimeQueue`: rows that wait in the store, and leave in the order of their "time" column.

Rows are kept in blocks, each sorted by time and never changed. A block's columns are the keys
NAME/NUMBER/COLUMN; a `Coded` column keeps its values, as JSON text, in NAME/NUMBER/COLUMN/values.
The key NAME holds, for each block, its number and how many of its rows have left.

Rows with one time leave in the order in which they came. That holds however they are cut into
blocks, so no result depends on when the buffer is flushed.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from monitor.events import Coded, Ints, Rows, concat_columns, stable_order
from monitor.state.store import Store

Columns: TypeAlias = dict[str, Any]

BLOCK_ROWS = 1 << 15
CHUNK_ROWS = 1 << 17  # about the most that leave at once
STRIDE = 128  # one time in this many stays in memory, to plan chunks
CACHED_BLOCKS = 4
VALUES = "/values"


def take(columns: Columns, rows: Rows) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def concat(parts: Sequence[Columns]) -> Columns:
    return {name: concat_columns([part[name] for part in parts]) for name in parts[0]}


def in_time_order(columns: Columns) -> Columns:
    """Rows with one time keep their order."""
    times = columns["time"]
    return take(columns, stable_order(times)) if (times[1:] < times[:-1]).any() else columns


@dataclass(slots=True, eq=False)
class QueueBlock:
    number: int  # rises with arrival
    keys: list[str]  # in the store, without NAME/NUMBER/
    rows: int
    done: int  # rows that have left
    next: int  # the time of the first row that has not
    last: int
    samples: Ints  # the time of every STRIDE-th row
    marked: bool = False  # set for the queue's owner; a merged block inherits it

    @classmethod
    def of(cls, number: int, keys: list[str], times: Ints, done: int = 0) -> "QueueBlock":
        samples = times[::STRIDE].copy()
        return cls(number, keys, len(times), done, int(times[done]), int(times[-1]), samples)


class TimeQueue:
    """`conform` gives rows that an earlier config wrote the columns of today's."""

    def __init__(
        self, store: Store, section: str, name: str, conform: Callable[[Columns], Columns] = dict
    ) -> None:
        self._store = store
        self._section = section
        self._name = name
        self._conform = conform
        self._blocks: list[QueueBlock] = []
        self._buffer: list[Columns] = []
        self._buffered = 0
        self._buffer_first = 0  # the earliest time in the buffer
        self._cache: dict[QueueBlock, Columns] = {}
        self._number = 0  # of the next block

    def restore(self, names: Sequence[str]) -> Iterator[tuple[QueueBlock, Columns]]:
        """Reads the saved blocks, and yields those of these columns that each has."""
        keys: dict[int, list[str]] = {}
        for key in self._store.keys(self._section):
            if key.startswith(f"{self._name}/"):
                _, number_text, column = key.split("/", 2)
                keys.setdefault(int(number_text), []).append(column)
        saved = self._store.get(self._section, self._name)
        for number, done in [] if saved is None else saved.tolist():
            columns = {name: self._get(number, name) for name in names if name in keys[number]}
            self._blocks.append(QueueBlock.of(number, keys[number], columns["time"], done))
            self._number = number + 1
            yield self._blocks[-1], take(columns, slice(done, None))

    def __len__(self) -> int:
        return self._buffered + sum(block.rows - block.done for block in self._blocks)

    def between(self, after: int, until: int) -> Iterator[Columns]:
        """The rows of a period, a block at a time. They stay in the queue."""
        if after >= until:
            return
        self.flush()
        for block in self._blocks:
            if block.next <= until and block.last > after:
                rows = self.read(block)
                yield take(rows, slice(*np.searchsorted(rows["time"], [after, until], "right")))

    def mark(self, block: QueueBlock) -> None:
        block.marked = True

    def mark_overlapping(self, firsts: Ints, lasts: Ints) -> None:
        """Mark the blocks that overlap one of these periods."""
        if blocks := [block for block in self._blocks if not block.marked]:
            begun = np.searchsorted(np.sort(firsts), [block.last for block in blocks], "right")
            ended = np.searchsorted(np.sort(lasts), [block.next for block in blocks])
            for block, overlaps in zip(blocks, (begun > ended).tolist(), strict=True):
                block.marked = overlaps

    def marked_blocks(self) -> list[QueueBlock]:
        return [block for block in self._blocks if block.marked]

    def append(self, columns: Columns) -> None:
        """The queue keeps the arrays, which must not change."""
        times = columns["time"]
        if len(times):
            first = int(times.min())
            self._buffer_first = min(first, self._buffer_first) if self._buffer else first
            self._buffer.append(columns)
            self._buffered += len(times)
            if self._buffered >= BLOCK_ROWS:
                self.flush()

    def pop(self, until: int) -> Iterator[Columns]:
        """Removes and yields the rows up to a time, by time and then arrival."""
        while True:
            if self._buffer and self._buffer_first <= until:
                self.flush()
            due = [block for block in self._blocks if block.next <= until]
            if not due:
                return
            yield self._pop_chunk(due, until)

    def read(self, block: QueueBlock) -> Columns:
        """The rows that are still in a block."""
        columns = self._cache.get(block)
        if columns is None:
            columns = {key: self._get(block.number, key) for key in block.keys}
            for key in block.keys:
                if key.endswith(VALUES):
                    name = key.removesuffix(VALUES)
                    values = json.loads(columns.pop(key).tobytes())
                    columns[name] = Coded(columns[name], list(map(tuple, values)))
            columns = self._cache[block] = self._conform(columns)
            if len(self._cache) > CACHED_BLOCKS:
                del self._cache[next(iter(self._cache))]
        return take(columns, slice(block.done, None))

    def flush(self) -> None:
        """Turns the buffer into blocks.

        Small blocks at the end merge like the digits of a binary counter, so a trickle leaves
        few of them, and rewrites each row only a few times.
        """
        if not self._buffer:
            return
        parts = self._buffer
        rows = self._buffered
        marked = False
        self._buffer = []
        self._buffered = 0
        while self._blocks and self._blocks[-1].rows < min(BLOCK_ROWS // 2, 2 * rows):
            block = self._blocks[-1]
            parts.insert(0, self.read(block))
            rows += block.rows - block.done
            marked |= block.marked
            self._remove(block)
        columns = in_time_order(concat(parts))
        pieces = math.ceil(rows / BLOCK_ROWS)
        for piece in range(pieces):
            self._write(take(columns, slice(rows * piece // pieces, rows * (piece + 1) // pieces)))
            self._blocks[-1].marked = marked

    def save(self) -> None:
        self.flush()
        places = np.array([(block.number, block.done) for block in self._blocks], np.int64)
        self._store.put(self._section, self._name, places)

    def _pop_chunk(self, due: list[QueueBlock], until: int) -> Columns:
        """Removes about CHUNK_ROWS of the oldest rows. The samples tell up to which time."""
        samples = np.concatenate([np.maximum(b.samples[b.done // STRIDE :], b.next) for b in due])
        if len(samples) > (nth := CHUNK_ROWS // STRIDE):
            until = min(until, int(np.partition(samples, nth)[nth]))
        # Fewer than CHUNK_ROWS are before `until`, but any number may be at it.
        ties = max(STRIDE, CHUNK_ROWS - STRIDE * int(np.count_nonzero(samples < until)))
        parts = []
        for block in due:
            if block.next > until or (block.next == until and not ties):
                continue
            columns = self.read(block)
            times = columns["time"]
            before, through = np.searchsorted(times, [until, until + 1]).tolist()
            count = min(through, before + ties)
            ties -= count - before
            part = take(columns, slice(count))
            parts.append({name: _detached(column) for name, column in part.items()})
            block.done += count
            if count == len(times):
                self._remove(block)
            else:
                block.next = int(times[count])
        return in_time_order(concat(parts))

    def _write(self, columns: Columns) -> None:
        arrays = {}
        for name, column in columns.items():
            arrays[name] = column.codes if isinstance(column, Coded) else column
            if isinstance(column, Coded):
                arrays[name + VALUES] = np.frombuffer(json.dumps(column.values).encode(), np.uint8)
        for key, array in arrays.items():
            self._store.put(self._section, self._key(self._number, key), array)
        self._blocks.append(QueueBlock.of(self._number, list(arrays), columns["time"]))
        self._number += 1

    def _remove(self, block: QueueBlock) -> None:
        self._blocks.remove(block)
        self._cache.pop(block, None)
        for key in block.keys:
            self._store.delete(self._section, self._key(block.number, key))

    def _get(self, number: int, key: str) -> Any:
        return self._store.get(self._section, self._key(number, key))

    def _key(self, number: int, key: str) -> str:
        return f"{self._name}/{number}/{key}"


def _detached(column: Any) -> Any:
    """A copy, so that a few rows do not hold their whole block in memory."""
    return Coded(column.codes.copy(), column.values) if isinstance(column, Coded) else column.copy()
