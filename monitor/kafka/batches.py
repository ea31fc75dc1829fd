"""From one topic's part of a fetch response to `Records`, with no Python per record."""

from collections.abc import Callable, Iterator

import numpy as np
from crc32c import crc32c

from monitor.decode.records import Packed, RecordParts, Records
from monitor.events import Bytes, Ints
from monitor.kafka import kernels as k
from monitor.kafka.compression import BatchTooLargeError, CorruptBatchError, Decompressor

ROUND_RECORDS = 50_000  # a round that holds this much is worth handing over
ROUND_BYTES = 3_000_000
_EXPAND_BYTES = 2**19  # batches are expanded in runs that stay in the processor's cache
_SMALL_ROUND = 2**16  # bytes
_SCHEMA_HEADER = b"__value_schema_id"
_NOWHERE = -2  # as a batch's FROM: no partition stands at this offset, so the batch is not read
_REASONS = {k.CORRUPT: "corrupt_batch", k.TOO_LARGE: "batch_too_large", k.OLD_FORMAT: "old_format"}

# Told of a batch that cannot be read: its partition, the reason, its base offset, and the offset
# after it. The partition stays where it was, and its later batches in this response are ignored.
Refuse = Callable[[int, str, int, int], None]


class RecordBuffer:
    """The records gathered for one topic in one round. It has room for two rounds' worth."""

    def __init__(self, parts: RecordParts, enough_bytes: int = ROUND_BYTES) -> None:
        self._keys = parts.keys or bool(parts.headers)  # headers are kept in the keys' buffer
        self._headers = parts.headers
        header = _SCHEMA_HEADER if parts.schema_header else b""
        self._header_name = np.frombuffer(bytearray(header), np.uint8)
        self._enough_bytes = enough_bytes
        self._fill = np.zeros(3, np.int64)
        self._allocate(0, 0)

    def _allocate(self, records: int, size: int) -> None:
        columns = np.empty((k.HEADERS_AT + bool(self._headers), records + 1), np.int64)
        columns[:, 0] = 0
        self._arrays = (
            np.empty(size, np.uint8),
            np.empty(size if self._keys else 0, np.uint8),
            columns,
            np.empty(records, np.int32),
            np.empty(records, np.bool_),
        )

    def __len__(self) -> int:
        return int(self._fill[k.ROWS])

    def append(self, data: Bytes, table: Ints, row: int, state: Ints) -> int:
        """Copy the batches from `row` on. Returns the first row that is bad or does not fit."""
        return k.copy_records(data, table, row, state, self._header_name, *self._arrays, self._fill)

    def has_enough(self) -> bool:
        rows, value_bytes, key_bytes = self._fill.tolist()
        return bool(rows >= ROUND_RECORDS or value_bytes + key_bytes >= self._enough_bytes)

    def make_room(self, records: int, size: int) -> None:
        """Allocate for a batch of this size. Call it only while the buffer is empty."""
        self._allocate(max(records, 2 * ROUND_RECORDS), max(size, 2 * self._enough_bytes))

    def take(self) -> Records:
        rows, value_bytes, key_bytes = self._fill.tolist()
        values, keys, columns, partitions, tombstones = self._arrays
        values = values[:value_bytes]
        keys = keys[:key_bytes]
        columns = columns[:, : rows + 1]
        partitions = partitions[:rows]
        tombstones = tombstones[:rows]
        if value_bytes + key_bytes < _SMALL_ROUND:  # so that a few records pin no large buffer
            values = values.copy()
            keys = keys.copy()
            columns = columns.copy()
            partitions = partitions.copy()
            tombstones = tombstones.copy()
        self._fill[:] = 0
        self._allocate(0, 0)
        packed_keys = Packed(keys, columns[3]) if self._keys else None
        headers = {}
        if self._headers:
            starts = columns[k.HEADERS_AT, :rows].copy()
            headers = {
                name: _parts(keys, starts, columns[3, 1:] - 1, name) for name in self._headers
            }
            packed_keys = _parts(keys, columns[3, :-1].copy(), starts - 1)
        return Records(
            values=Packed(values, columns[2]),
            tombstone=tombstones,
            keys=packed_keys,
            partition=partitions,
            offset=columns[0, :rows],
            time_ms=columns[1, :rows],
            headers=headers,
        )


def _parts(data: Bytes, starts: Ints, ends: Ints, header: str = "") -> Packed:
    name = np.frombuffer(bytearray(header.encode()), np.uint8)
    return Packed(*k.copy_parts(data, starts, ends, name))


class ResponseParser:
    """Reads one response at a time: `begin`, then `scan` and `unpack` for each topic in it."""

    def __init__(self) -> None:
        self.counts = np.zeros(k.COUNT_ITEMS, np.int64)
        self._table = np.empty((0, k.BATCH_COLUMNS), np.int64)
        self._decompressor = Decompressor()

    def begin(self, data: Bytes) -> None:
        """`data` must be writeable: checking CRCs overwrites the bytes between batches."""
        self._data = data
        self.counts[k.WITH_MORE : k.RESPONSE_NUMBER] = 0
        self.counts[k.RESPONSE_NUMBER] += 1
        rows = len(data) // k.SMALLEST_PARTITION + 1
        if rows > len(self._table):
            self._table = np.empty((2 * rows, k.BATCH_COLUMNS), np.int64)

    def scan(self, at: int, version: int, asked: Ints, state: Ints) -> int:
        """List a topic's batches. Returns the place after the topic, or -1 if it is malformed."""
        return k.scan(self._data, at, version, asked, state, self._table, self.counts)

    def unpack(self, state: Ints, buffer: RecordBuffer, refuse: Refuse) -> Iterator[None]:
        """Move the listed batches to `buffer`. Yields whenever that must be emptied first."""
        batches, compressed = self.counts[: k.NOTICES].tolist()
        if not batches:
            return
        table = self._table[:batches]
        self._check_crcs(table)
        for data, run in self._expanded(table) if compressed else [(self._data, table)]:
            row = 0
            while (row := buffer.append(data, run, row, state)) < len(run):
                batch = run[row].tolist()
                if batch[k.KIND] != k.DATA:
                    after = _offset_after(table, batch)
                    refuse(batch[k.PARTITION], _REASONS[batch[k.KIND]], batch[k.BASE], after)
                    table[table[:, k.PARTITION] == batch[k.PARTITION], k.FROM] = _NOWHERE
                elif len(buffer):
                    yield
                else:
                    buffer.make_room(batch[k.COUNT], batch[k.STOP] - batch[k.START])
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
        view = self._data.data
        expand = self._decompressor.decompress
        first = 0
        plain = bytearray()
        bounds = [0]
        kinds = table[:, k.KIND].tolist()
        for row, (flags, start, stop) in enumerate(table[:, k.FLAGS : k.STOP + 1].tolist()):
            if kinds[row] != k.DATA:
                pass
            elif flags & k.CODEC:
                try:
                    expand(flags & k.CODEC, view[start:stop], plain)
                except BatchTooLargeError:
                    table[row, k.KIND] = k.TOO_LARGE
                except CorruptBatchError:
                    table[row, k.KIND] = k.CORRUPT
            else:
                plain += view[start:stop]
            bounds.append(len(plain))
            if len(plain) >= _EXPAND_BYTES or row == len(kinds) - 1:
                run = table[first : row + 1]
                run[:, k.START] = bounds[:-1]
                run[:, k.STOP] = bounds[1:]
                yield np.frombuffer(plain, np.uint8), run
                first = row + 1
                plain = bytearray()
                bounds = [0]


def _offset_after(table: Ints, batch: list[int]) -> int:
    """Where to go on after a refused batch, without passing over any record of a good one."""
    if batch[k.KIND] != k.CORRUPT:
        return batch[k.NEXT]
    # The header may be the damaged part: trust its last offset only if its count agrees.
    if batch[k.NEXT] - batch[k.BASE] == batch[k.COUNT] and batch[k.NEXT] > batch[k.FROM]:
        return batch[k.NEXT]
    later = table[(table[:, k.PARTITION] == batch[k.PARTITION]) & (table[:, k.KIND] <= k.SKIPPED)]
    bases = later[later[:, k.BASE] > max(batch[k.BASE], batch[k.FROM]), k.BASE]
    return max(min(int(bases[0]), batch[k.NEXT]) if len(bases) else 0, batch[k.FROM] + 1)


def warm_up() -> None:
    """Compile or load the kernels now, so that the first fetch does not wait for them."""
    data = np.zeros(0, np.uint8)
    table = np.zeros((0, k.BATCH_COLUMNS), np.int64)
    state = np.zeros((0, k.STATE_COLUMNS), np.int64)
    buffer = RecordBuffer(RecordParts())
    k.scan(data, 0, 0, np.zeros(0, np.int64), state, table, np.zeros(k.COUNT_ITEMS, np.int64))
    k.chain_crcs(data, table)
    buffer.append(data, table, 0, state)
    _parts(data, np.zeros(0, np.int64), np.zeros(0, np.int64))
