"""From one topic's part of a fetch response to `Records`, with no Python per record."""

from collections.abc import Callable, Iterator

import numpy as np
from crc32c import crc32c

from monitor.decode.records import Packed, Records
from monitor.events import Bytes, Ints
from monitor.kafka import kernels as k
from monitor.kafka.compression import DamagedError, Expander, TooLargeError

ROUND_RECORDS = 50_000  # a round that holds this much is worth handing over
ROUND_BYTES = 3_000_000
_EXPAND_BYTES = 2**19  # batches are expanded in runs that stay in the processor's cache
_SMALL_ROUND = 2**16  # bytes
_REASONS = {k.CORRUPT: "corrupt_batch", k.TOO_LARGE: "batch_too_large", k.OLD_FORMAT: "old_format"}

# Told of a batch that cannot be read: its partition, the reason, its base offset, and the offset
# after it. The partition stays where it was, and its later batches in this response are ignored.
Refuse = Callable[[int, str, int, int], None]


class Output:
    """The records gathered for one topic in one round. It has room for two rounds' worth."""

    def __init__(self, keys: bool, enough_bytes: int = ROUND_BYTES) -> None:
        self._keys = keys
        self._enough_bytes = enough_bytes
        self.fill = np.zeros(3, np.int64)
        self._allocate(0, 0)

    def _allocate(self, records: int, size: int) -> None:
        columns = np.empty((4, records + 1), np.int64)
        columns[:, 0] = 0
        self.arrays = (
            np.empty(size, np.uint8),
            np.empty(size if self._keys else 0, np.uint8),
            columns,
            np.empty(records, np.int32),
            np.empty(records, np.bool_),
        )

    def __len__(self) -> int:
        return int(self.fill[k.ROWS])

    def enough(self) -> bool:
        rows, value_bytes, key_bytes = self.fill.tolist()
        return bool(rows >= ROUND_RECORDS or value_bytes + key_bytes >= self._enough_bytes)

    def make_room(self, records: int, size: int) -> None:
        """Only while it is empty."""
        self._allocate(max(records, 2 * ROUND_RECORDS), max(size, 2 * self._enough_bytes))

    def take(self) -> Records:
        rows, value_bytes, key_bytes = self.fill.tolist()
        values, keys, columns, partitions, tombstones = self.arrays
        values, keys, columns = values[:value_bytes], keys[:key_bytes], columns[:, : rows + 1]
        partitions, tombstones = partitions[:rows], tombstones[:rows]
        if value_bytes + key_bytes < _SMALL_ROUND:  # so that a few records pin no large buffer
            values, keys, columns = values.copy(), keys.copy(), columns.copy()
            partitions, tombstones = partitions.copy(), tombstones.copy()
        self.fill[:] = 0
        self._allocate(0, 0)
        return Records(
            values=Packed(values, columns[2]),
            tombstone=tombstones,
            keys=Packed(keys, columns[3]) if self._keys else None,
            partition=partitions,
            offset=columns[0, :rows],
            time_ms=columns[1, :rows],
        )


class Unpacker:
    """Reads one response at a time: `begin`, then `scan` and `unpack` for each topic in it."""

    def __init__(self) -> None:
        self.tally = np.zeros(k.TALLY_ITEMS, np.int64)
        self._table = np.empty((0, k.BATCH_COLUMNS), np.int64)
        self._expander = Expander()

    def begin(self, data: Bytes) -> None:
        """`data` must be writeable: checking CRCs overwrites the bytes between batches."""
        self._data = data
        self.tally[k.MORE : k.SERIAL] = 0
        self.tally[k.SERIAL] += 1
        rows = len(data) // k.SMALLEST_PARTITION + 1
        if rows > len(self._table):
            self._table = np.empty((2 * rows, k.BATCH_COLUMNS), np.int64)

    def scan(self, at: int, version: int, asked: Ints, state: Ints) -> int:
        """List a topic's batches. Returns the place after the topic, or -1 if it is malformed."""
        return k.scan(self._data, at, version, asked, state, self._table, self.tally)

    def unpack(self, state: Ints, output: Output, refuse: Refuse) -> Iterator[None]:
        """Move the listed batches to `output`. Yields whenever that must be emptied first."""
        batches, compressed = self.tally[: k.NOTICES].tolist()
        if not batches:
            return
        table = self._table[:batches]
        self._check_crcs(table)
        for data, run in self._expanded(table) if compressed else [(self._data, table)]:
            row = 0
            while (row := k.walk(data, run, row, state, *output.arrays, output.fill)) < len(run):
                batch = run[row].tolist()
                if batch[k.KIND] != k.DATA:
                    after = _offset_after(table, batch)
                    refuse(batch[k.PARTITION], _REASONS[batch[k.KIND]], batch[k.BASE], after)
                    table[table[:, k.PARTITION] == batch[k.PARTITION], k.FROM] = -2
                elif len(output):
                    yield
                else:
                    output.make_room(batch[k.COUNT], batch[k.STOP] - batch[k.START])
            del data  # before the next run is expanded

    def _check_crcs(self, table: Ints) -> None:
        start, stop, expected = k.chain_crcs(self._data, table)
        view = self._data.data
        if crc32c(view[start:stop]) == expected:
            return
        listed = table[:, [k.KIND, k.START, k.STOP, k.CRC]].tolist()
        for row, (kind, start, stop, expected) in enumerate(listed):
            if kind >= k.CORRUPT:
                continue
            if crc32c(view[start - k.CHECKED_HEADER : stop]) != expected:
                table[row, k.KIND] = k.CORRUPT

    def _expanded(self, table: Ints) -> Iterator[tuple[Bytes, Ints]]:
        """Runs of batches with their plain bytes, to which the runs' rows are made to point."""
        view, expand = self._data.data, self._expander.expand
        first, plain, bounds = 0, bytearray(), [0]
        kinds = table[:, k.KIND].tolist()
        for row, (flags, start, stop) in enumerate(table[:, k.FLAGS : k.STOP + 1].tolist()):
            if kinds[row] != k.DATA:
                pass
            elif flags & k.CODEC:
                try:
                    expand(flags & k.CODEC, view[start:stop], plain)
                except TooLargeError:
                    table[row, k.KIND] = k.TOO_LARGE
                except DamagedError:
                    table[row, k.KIND] = k.CORRUPT
            else:
                plain += view[start:stop]
            bounds.append(len(plain))
            if len(plain) >= _EXPAND_BYTES or row == len(kinds) - 1:
                run = table[first : row + 1]
                run[:, k.START], run[:, k.STOP] = bounds[:-1], bounds[1:]
                yield np.frombuffer(plain, np.uint8), run
                first, plain, bounds = row + 1, bytearray(), [0]


def _offset_after(table: Ints, batch: list[int]) -> int:
    """Where to go on after a refused batch, without passing over any record of a good one."""
    if batch[k.KIND] != k.CORRUPT:
        return batch[k.NEXT]
    # The header may be the damaged part: trust its last offset only if its count agrees.
    if batch[k.NEXT] - batch[k.BASE] == batch[k.COUNT] and batch[k.NEXT] > batch[k.FROM]:
        return batch[k.NEXT]
    later = table[(table[:, k.PARTITION] == batch[k.PARTITION]) & (table[:, k.KIND] <= k.SILENT)]
    bases = later[later[:, k.BASE] > max(batch[k.BASE], batch[k.FROM]), k.BASE]
    return max(min(int(bases[0]), batch[k.NEXT]) if len(bases) else 0, batch[k.FROM] + 1)


def warm_up() -> None:
    """Compile or load the kernels now, so that the first fetch does not wait for them."""
    data, table = np.zeros(0, np.uint8), np.zeros((0, k.BATCH_COLUMNS), np.int64)
    state, output = np.zeros((0, k.STATE_COLUMNS), np.int64), Output(keys=False)
    k.scan(data, 0, 0, np.zeros(0, np.int64), state, table, np.zeros(k.TALLY_ITEMS, np.int64))
    k.chain_crcs(data, table)
    k.walk(data, table, 0, state, *output.arrays, output.fill)
