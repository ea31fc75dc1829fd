"""Compiled loops over a fetch response: `scan` lists its batches, and `copy_records` reads them.

Compiled indexing is unchecked, so every length read from the broker is compared with the end
of its container before it is used.

A response holds topics, a topic holds partitions, and a partition holds record batches. A batch in
message format 2 has a header of 61 bytes, with big-endian numbers at these places:

     0 base offset (8)     16 format (1)    23 last offset delta (4)    43 producer id (8)
     8 length (4)          17 CRC-32C (4)   27 first time (8)           51 producer epoch, sequence
    12 leader epoch (4)    21 flags (2)     35 newest time (8)          57 record count (4)

Its records follow, compressed as one piece if the flags name a codec. In a record, all numbers are
zigzag varints, and a size of -1 means null:

    size, one unused byte, time delta, offset delta, key size, key, value size, value, headers

The kernels share their results through arrays of integers, whose columns are named below. `at` is
always a place in the bytes.
"""

from typing import Any

import numpy as np

from monitor.compiled import kernel
from monitor.events import Bools, Bytes, Ints

MAX_BATCH_RECORDS = 1_000_000

# Columns of a topic's state, which has one row per partition.
OFFSET = 0  # the next offset to read; -1 until known
END = 1  # the newest known read_committed end; -1 until known
HELD = 2  # 1 while the partition must not be read
ERROR = 3  # the Kafka error code of the last fetch
REPLICA = 4  # the broker that the leader told us to read from, or -1
SERVED = 5  # the number of the last response that had batches for it
LARGEST = 6  # bytes in the largest batch of that response
NEWEST_TIME = 7  # the newest record time read, in milliseconds; -1 if none is known
NEWEST_OFFSET = 8  # of the first record with that time
STATE_COLUMNS = 9

# Columns of the batch table.
PARTITION = 0
KIND = 1
FROM = 2  # the batch is read only while its partition stands at this offset
NEXT = 3  # where the partition stands afterwards
BASE = 4  # the offset that the records' offset deltas count from
TIME = 5  # the time that their time deltas count from, or the append time
COUNT = 6
FLAGS = 7
START = 8  # the records are at [START, STOP)
STOP = 9
CRC = 10
BATCH_COLUMNS = 11

# Kinds of batch. SKIPPED ones (markers, aborted data) only move the position. `scan` gives
# the last two kinds no more than a place in their partition: no time, count, bytes or CRC.
DATA, SKIPPED, TOO_LARGE, CORRUPT, OLD_FORMAT = range(5)

# Items of a response's counts. The first three are counted per topic.
BATCHES = 0
COMPRESSED = 1
NOTICES = 2  # partitions whose error code or replica needs attention
WITH_MORE = 3  # partitions that got batches and have more
UNSERVED = 4  # partitions that got none though they have some
WITH_BYTES = 5  # partitions that got any bytes
RESPONSE_NUMBER = 6
COUNT_ITEMS = 7

# Items of `fill`, which says how full a record buffer is.
ROWS, VALUE_BYTES, KEY_BYTES = range(3)

HEADERS_AT = 4  # a row of the `columns` of `copy_records`
VECTOR = 32  # bytes that the processor copies in one step
COMPACT_VERSION = 12  # from this fetch version on, lengths are varints and structures end in tags

# Message format 2. The CRC covers the last 40 bytes of the header, and the records.
HEADER = 61
CHECKED_HEADER = 40
# Bits of a batch's flags.
CODEC = 0x07
APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
SMALLEST_RECORD = 7
SMALLEST_PARTITION = 30  # bytes of a partition with no data, in any version
CRC_PRIMER = 0x641F6454  # these bytes, little-endian, take a CRC-32C register from 0 to its start

# Field widths. Numba would compile a callee once for each plain literal.
I16 = np.int64(2)
I32 = np.int64(4)
I64 = np.int64(8)


@kernel
def _signed(data: Bytes, at: int, size: Any) -> Any:
    value = np.int64(np.int8(data[at]))
    for index in range(at + 1, at + size):
        value = (value << 8) | np.int64(data[index])
    return value


@kernel
def _varint(data: Bytes, at: Any, stop: Any) -> tuple[Any, Any]:
    """A zigzag varint and the place after it, which is past `stop` if it does not fit."""
    if stop - at > 1:  # nearly all take one or two bytes
        value = np.int64(data[np.uint64(at)])
        if value < 0x80:
            return (value >> 1) ^ -(value & 1), at + 1
        byte = np.int64(data[np.uint64(at + 1)])
        if byte < 0x80:
            return ((value & 0x7F) >> 1 | byte << 6) ^ -(value & 1), at + 2
    value = np.int64(0)
    shift = 0
    while at < stop and shift < 64:
        byte = np.int64(data[np.uint64(at)])
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value >> 1) ^ -(value & 1), at
        shift += 7
    return np.int64(0), stop + 1


@kernel
def _unsigned(data: Bytes, at: Any) -> tuple[Any, Any]:
    """An unsigned varint and the place after it, which is past the end if it does not fit."""
    value, at = _varint(data, at, len(data))
    return ((value << 1) ^ (value >> 63)) & 0xFFFFFFFF, at


@kernel
def _length(data: Bytes, at: Any, compact: bool) -> tuple[Any, Any]:
    """An array's length, 0 for null, and the place after it, as `_unsigned` gives it."""
    if compact:
        length, at = _unsigned(data, at)
        return max(length - 1, 0), at
    return max(_signed(data, at, I32), 0) if at + 4 <= len(data) else 0, at + 4


@kernel
def _skip_tags(data: Bytes, at: Any) -> Any:
    tags, at = _unsigned(data, at)
    while tags and at <= len(data):
        size, at = _unsigned(data, _unsigned(data, at)[1])
        tags = tags - 1
        at = at + size
    return at


@kernel
def _append(target: Bytes, to: Any, source: Bytes, at: Any, size: Any) -> Any:
    """Copy bytes and add a newline. Unsigned indices let the loop use vector instructions."""
    # Whole vectors, where there is room to overshoot, spare the loop its byte-by-byte tail.
    whole = (size + VECTOR - 1) & -VECTOR
    for index in range(whole if whole <= min(len(source) - at, len(target) - to) else size):
        target[np.uint64(to + index)] = source[np.uint64(at + index)]
    target[np.uint64(to + size)] = 10
    return to + size + 1


@kernel
def _find_header(data: Bytes, at: Any, end: Any, name: Bytes) -> tuple[Any, Any]:
    """The place and size of the value of a record's last header of this name. Size 0 if none."""
    found_at = np.int64(0)
    found_size: Any = np.int64(0)
    count, at = _varint(data, at, end)
    while count > 0 and at < end:
        name_size, name_at = _varint(data, at, end)
        if not 0 <= name_size < end - name_at:
            break
        size, at = _varint(data, name_at + name_size, end)
        if at > end or not -1 <= size <= end - at:
            break
        same = 0
        while name_size == len(name) and same < name_size and data[name_at + same] == name[same]:
            same += 1
        if same == len(name):
            found_at = at
            found_size = max(size, 0)
        at += max(size, 0)
        count -= 1
    return found_at, found_size


@kernel
def _aborted(data: Bytes, at: int, count: int, size: int) -> Ints:
    """The producer and first offset of each aborted transaction, sorted by that offset.

    Brokers send them nearly sorted, which suits an insertion sort.
    """
    table = np.empty((count, 2), np.int64)
    for item in range(count):
        first = _signed(data, at + size * item + 8, I64)
        place = item
        while place and table[place - 1, 1] > first:
            table[place, 0] = table[place - 1, 0]
            table[place, 1] = table[place - 1, 1]
            place -= 1
        table[place, 0] = _signed(data, at + size * item, I64)
        table[place, 1] = first
    return table


@kernel
def _list_batches(
    data: Bytes,
    at: int,
    stop: int,
    offset: int,
    high_watermark: int,
    aborted: Ints,
    table: Ints,
    row: int,
) -> tuple[int, int, int]:
    """List one partition's whole batches, up to the first bad one.

    Returns the next free row, the offset after the batches, and the largest one's size.
    """
    first_row = row
    asked = offset
    largest = 0
    closed = 0
    while stop - at > 16:
        base = _signed(data, at, I64)
        size = _signed(data, at + 8, I32) + 12
        magic = data[at + 16]
        if size > stop - at:
            break  # cut off by the fetch's size limit
        largest = max(largest, size)
        if magic < 2 and size > 16 and 0 <= base < high_watermark:
            # An old message carries its last offset. A run of them is refused as one.
            if base >= offset:
                if row == first_row or table[row - 1, KIND] != OLD_FORMAT:
                    table[row, KIND] = OLD_FORMAT
                    table[row, FROM] = offset
                    table[row, BASE] = base
                    row += 1
                offset = table[row - 1, NEXT] = base + 1
            at += size
            continue
        if row > first_row and table[row - 1, KIND] == OLD_FORMAT:
            break
        after = base + _signed(data, at + 23, I32) + 1 if size >= HEADER else base
        if after > high_watermark:
            break  # written during the fetch, or its offsets are damaged: the next fetch tells
        table[row, FROM] = offset
        table[row, BASE] = base
        # The base offset is outside the CRC, so it is checked against its neighbours.
        if magic != 2 or not 0 <= base < after or (offset > asked and base < offset):
            table[row, KIND] = CORRUPT
            table[row, NEXT] = offset + 1
            return row + 1, offset + 1, largest
        flags = _signed(data, at + 21, I16)
        count = _signed(data, at + 57, I32)
        kind = SKIPPED if flags & CONTROL or after <= offset or count == 0 else DATA
        if flags & TRANSACTIONAL:
            # A producer's batches are aborted from a listed first offset up to its next marker.
            # The marker strikes the entry out, and entries before `closed` are all struck out.
            producer = _signed(data, at + 43, I64)
            for item in range(closed, len(aborted)):
                if aborted[item, 1] >= after:
                    break
                if aborted[item, 0] == producer:
                    kind = SKIPPED
                    if flags & CONTROL:
                        aborted[item, 0] = -1
            while closed < len(aborted) and aborted[closed, 0] == -1:
                closed += 1
        offset = max(offset, after)
        table[row, KIND] = TOO_LARGE if kind == DATA and count > MAX_BATCH_RECORDS else kind
        table[row, NEXT] = offset
        table[row, COUNT] = count
        table[row, FLAGS] = flags
        table[row, TIME] = _signed(data, at + (35 if flags & APPEND_TIME else 27), I64)
        table[row, START] = at + HEADER
        table[row, STOP] = at + size
        table[row, CRC] = _signed(data, at + 17, I32) & 0xFFFFFFFF
        row += 1
        at += size
    return row, offset, largest


@kernel
def scan(
    data: Bytes, at: int, version: int, asked: Ints, state: Ints, table: Ints, counts: Ints
) -> int:
    """List the batches in one topic's partitions, which start at `at`, and note their ends.

    `asked` has the offset requested for each partition, or -1 to ignore it. `table` needs a row
    for every SMALLEST_PARTITION bytes. Returns the place after the topic, or -1 if malformed.
    """
    counts[BATCHES] = counts[COMPRESSED] = counts[NOTICES] = 0
    row = counts[BATCHES]
    compact = version >= COMPACT_VERSION
    head = 30 if version >= 5 else 22
    abort_size = 16 + compact
    partitions, at = _length(data, at, compact)
    for _ in range(partitions):
        aborts, aborts_at = _length(data, at + head, compact)
        size, start = _length(data, aborts_at + aborts * abort_size + 4 * (version >= 11), compact)
        if start + size > len(data):
            return -1
        partition = _signed(data, at, I32)
        error = _signed(data, at + 4, I16)
        high_watermark = _signed(data, at + 6, I64)
        last_stable = _signed(data, at + 14, I64)
        replica = _signed(data, aborts_at + aborts * abort_size, I32) if version >= 11 else -1
        at = _skip_tags(data, start + size) if compact else start + size
        counts[WITH_BYTES] += size > 0
        if not 0 <= partition < min(len(asked), len(state)) or asked[partition] < 0:
            continue
        if error or state[partition, ERROR] or replica >= 0:
            state[partition, ERROR] = error
            if replica >= 0:
                state[partition, REPLICA] = replica
            counts[NOTICES] += 1
        if error:
            continue
        end = state[partition, END] = max(
            state[partition, END], last_stable if last_stable >= 0 else high_watermark
        )
        offset = asked[partition]
        if state[partition, HELD]:
            continue
        if size:
            first = row
            aborted = _aborted(data, aborts_at, aborts, abort_size)
            row, offset, largest = _list_batches(
                data, start, start + size, offset, high_watermark, aborted, table, first
            )
            if offset == asked[partition] < min(end, high_watermark) and counts[WITH_BYTES] == 1:
                # Brokers always send a response's first batch whole, so its header is damaged.
                table[row, KIND] = CORRUPT
                table[row, FROM] = offset
                table[row, BASE] = offset
                offset = table[row, NEXT] = offset + 1
                row += 1
            for item in range(first, row):
                table[item, PARTITION] = partition
                counts[COMPRESSED] += table[item, KIND] == DATA and table[item, FLAGS] & CODEC != 0
            if offset > asked[partition]:
                state[partition, SERVED] = counts[RESPONSE_NUMBER]
                state[partition, LARGEST] = largest
        if offset < end:
            counts[WITH_MORE if offset > asked[partition] else UNSERVED] += 1
    counts[BATCHES] = row
    at = _skip_tags(data, at) if compact else at
    return at if at <= len(data) else -1


@kernel
def chain_crcs(data: Bytes, table: Ints) -> tuple[int, int, int]:
    """Overwrite the bytes between the batches so that one CRC call checks them all.

    A batch followed by the complement of its CRC leaves the register at 0, zeros keep it there,
    and the primer starts the next batch afresh. So if every batch is intact, the CRC of the
    whole span is the last batch's. Returns the span and that CRC.
    """
    first = stop = crc = 0
    for row in range(len(table)):
        if table[row, KIND] >= CORRUPT:
            continue
        start = table[row, START] - CHECKED_HEADER
        if stop:
            for place in range(stop, start):
                data[np.uint64(place)] = 0
            for byte in range(4):
                data[stop + byte] = (~crc >> 8 * byte) & 0xFF
                data[start - 4 + byte] = (CRC_PRIMER >> 8 * byte) & 0xFF
        else:
            first = start
        stop = table[row, STOP]
        crc = table[row, CRC]
    return first, stop, crc


@kernel
def copy_parts(data: Bytes, starts: Ints, ends: Ints, header_name: Bytes) -> tuple[Bytes, Ints]:
    """These stretches end to end, and their bounds. With a name, only that header of each."""
    out = np.empty((ends - starts).sum() + len(starts), np.uint8)
    bounds = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        at = starts[row]
        size = ends[row] - at
        if len(header_name):
            at, size = _find_header(data, at, ends[row], header_name)
        bounds[row + 1] = _append(out, bounds[row], data, at, size)
    return out[: bounds[-1]], bounds


@kernel
def copy_records(
    data: Bytes,
    table: Ints,
    row: int,
    state: Ints,
    header_name: Bytes,
    values: Bytes,
    keys: Bytes,
    columns: Ints,
    partitions: Any,
    tombstones: Bools,
    fill: Ints,
) -> int:
    """Append the records of batches from `row` on, and move their partitions' offsets.

    `columns` holds offsets, times, value bounds and key bounds; `keys` is empty if unwanted.
    If it has a fifth row, each key is followed by its record's headers, and that row says where.
    Unless `header_name` is empty, that header's bytes are put in front of each value.
    Returns the row at which it stopped: a bad batch, which it marks, or one with no room.
    """
    while row < len(table):
        partition = table[row, PARTITION]
        kind = table[row, KIND]
        offset = table[row, FROM]
        if state[partition, OFFSET] != offset or state[partition, HELD]:
            row += 1
            continue
        if kind > SKIPPED:
            break
        if kind == DATA:
            at = table[row, START]
            stop = table[row, STOP]
            count = table[row, COUNT]
            out = fill[ROWS]
            value_bytes = fill[VALUE_BYTES]
            key_bytes = fill[KEY_BYTES]
            if not 0 < count <= (stop - at) // SMALLEST_RECORD:
                table[row, KIND] = CORRUPT
                break
            if (
                out + count > len(partitions)
                or value_bytes + stop - at > len(values)
                or 0 < len(keys) < key_bytes + stop - at
            ):
                break
            base = table[row, BASE]
            after = table[row, NEXT]
            time = table[row, TIME]
            own_times = table[row, FLAGS] & APPEND_TIME == 0
            previous = -1
            newest_time = state[partition, NEWEST_TIME]
            newest_offset = state[partition, NEWEST_OFFSET]
            while count:
                size, at = _varint(data, at, stop)
                if size < SMALLEST_RECORD - 1 or size > stop - at:
                    break
                end = at + size
                time_delta, at = _varint(data, at + 1, end)
                delta, at = _varint(data, at, end)
                key_size, key_at = _varint(data, at, end)
                if not (previous < delta < after - base and -1 <= key_size < end - key_at):
                    break
                value_size, at = _varint(data, key_at + max(key_size, 0), end)
                if at >= end or not -1 <= value_size < end - at:
                    break
                if base + delta >= offset:  # a fetch may start in the middle of a batch
                    place = np.uint64(out)
                    out += 1
                    if len(header_name) and value_size >= 0:
                        header_at, header_size = _find_header(
                            data, at + value_size, end, header_name
                        )
                        value_bytes = _append(values, value_bytes, data, header_at, header_size)
                        value_bytes -= 1  # the value overwrites the newline
                    value_bytes = _append(values, value_bytes, data, at, max(value_size, 0))
                    columns[0, place] = base + delta
                    record_time = max(time + time_delta if own_times else time, -1)
                    columns[1, place] = record_time
                    if record_time > newest_time:
                        newest_time = record_time
                        newest_offset = base + delta
                    columns[2, np.uint64(out)] = value_bytes
                    partitions[place] = partition
                    tombstones[place] = value_size < 0
                    if len(keys):
                        key_bytes = _append(keys, key_bytes, data, key_at, max(key_size, 0))
                        if len(columns) > HEADERS_AT:
                            columns[HEADERS_AT, place] = key_bytes
                            at += max(value_size, 0)
                            key_bytes = _append(keys, key_bytes, data, at, end - at)
                        columns[3, np.uint64(out)] = key_bytes
                at = end
                previous = delta
                count -= 1
            if count or at != stop:
                table[row, KIND] = CORRUPT
                break
            fill[ROWS] = out
            fill[VALUE_BYTES] = value_bytes
            fill[KEY_BYTES] = key_bytes
            state[partition, NEWEST_TIME] = newest_time
            state[partition, NEWEST_OFFSET] = newest_offset
        state[partition, OFFSET] = table[row, NEXT]
        row += 1
    return row
