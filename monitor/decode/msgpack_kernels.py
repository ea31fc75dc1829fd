"""Compiled loops over MessagePack. They trust it, as msgspec wrote it in this process.

The first byte of a value gives its type (see spec.md in github.com/msgpack/msgpack):

    00-7F  a small integer itself        CA-CB  float of 4 or 8 bytes; msgspec writes only CB
    80-8F  map of up to 15 pairs         CC-CF  unsigned integer of 1, 2, 4 or 8 bytes
    90-9F  array of up to 15 items       D0-D3  signed integer of 1, 2, 4 or 8 bytes
    A0-BF  text of up to 31 bytes        D4-D8  extension of 1, 2, 4, 8 or 16 bytes
    C0-C3  null, unused, false, true     D9-DB  text, with a length of 1, 2 or 4 bytes
    C4-C6  binary, with such a length    DC-DF  array or map, with a count of 2 or 4 bytes
    C7-C9  extension, with such a length E0-FF  a small negative integer itself

Indices are cast to uint64 in the hot loops, which spares Numba its check for negative ones.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.compiled import inner_kernel, kernel
from monitor.events import Bytes, Floats, Ints

# The first byte of each family of types.
SHORT_MAP = 0x80
SHORT_ARRAY = 0x90
SHORT_TEXT = 0xA0
NIL = 0xC0
BINARY = 0xC4
EXTENSION = 0xC7
FLOAT = 0xCB
UNSIGNED = 0xCC
SIGNED = 0xD0
FIXED_EXTENSION = 0xD4
TEXT = 0xD9
ARRAY = 0xDC
MAP = 0xDE
NEGATIVE = 0xE0

OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, SPACE = b"{}[ "

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads keys over a table


@inner_kernel
def read_unsigned(data: Bytes, at: Any, size: Any) -> np.uint64:
    """The big-endian number in `size` bytes."""
    bits = np.uint64(0)
    for byte in range(size):
        bits = bits << np.uint64(8) | np.uint64(data[np.uint64(at + byte)])
    return bits


@inner_kernel
def read_head(data: Bytes, at: Any) -> tuple[Any, Any]:
    """Where the value at `at` ends, not counting any values in it, and how many those are.

    A map holds two values for each pair.
    """
    kind = np.int64(data[at])
    if kind < SHORT_MAP or kind >= NEGATIVE or NIL <= kind < BINARY:
        return at + 1, 0
    if kind < SHORT_TEXT:
        is_map = kind < SHORT_ARRAY
        return at + 1, (kind & 15) << is_map
    if kind < NIL:
        return at + 1 + (kind & 31), 0
    if FLOAT <= kind < FIXED_EXTENSION:
        return at + 1 + (1 << (kind & 3)), 0
    if FIXED_EXTENSION <= kind < TEXT:
        return at + 2 + (1 << (kind - FIXED_EXTENSION)), 0
    if kind >= ARRAY:
        width = 2 << (kind & 1)
        is_map = kind >= MAP
        return at + 1 + width, np.int64(read_unsigned(data, at + 1, width)) << is_map
    family = TEXT if kind >= TEXT else EXTENSION if kind >= EXTENSION else BINARY
    width = 1 << (kind - family)
    length = np.int64(read_unsigned(data, at + 1, width))
    type_bytes = family == EXTENSION
    return at + 1 + width + type_bytes + length, 0


@inner_kernel
def _end_of_any(data: Bytes, at: Any) -> Any:
    left = 1
    while left:
        at, inside = read_head(data, at)
        left += inside - 1
    return at


@inner_kernel
def end_of(data: Bytes, at: Any) -> Any:
    """Where a value ends. This is small enough to be inlined, so the usual kinds cost no call."""
    kind = np.int64(data[np.uint64(at)])
    if kind == FLOAT:
        return at + 9
    if kind < SHORT_MAP:
        return at + 1
    return at + 1 + kind - SHORT_TEXT if SHORT_TEXT <= kind < NIL else _end_of_any(data, at)


@inner_kernel
def _is_same(a: Bytes, b: Bytes, size: int) -> bool:
    byte = 0
    while byte < size and a[np.uint64(byte)] == b[np.uint64(byte)]:
        byte += 1
    return byte == size


@kernel
def find_items(data: Bytes, size: int) -> Ints:
    """Where each item starts, of the array at the start of `data`."""
    starts = np.empty(size, np.int64)
    at = read_head(data, np.int64(0))[0]
    for row in range(size):
        starts[row] = at
        at = end_of(data, at)
    return starts


@kernel
def find_inside(data: Bytes, starts: Ints, key: Bytes, index: int) -> Ints:
    """The place of each map's value for the packed `key`, or of each array's item `index`.

    Where there is none, the place is that of the null at the end of `data`.
    """
    found = np.full(len(starts), len(data) - 1)
    for row in range(len(starts)):
        kind = np.int64(data[starts[row]])
        at, inside = read_head(data, starts[row])
        if SHORT_MAP <= kind < SHORT_ARRAY or kind >= MAP:
            for _ in range(inside // 2):
                value_at = end_of(data, at)
                if value_at - at == len(key) and _is_same(data[at:], key, len(key)):
                    found[row] = value_at
                    break
                at = end_of(data, value_at)
        elif index < inside:
            for _ in range(index):
                at = end_of(data, at)
            found[row] = at
    return found


@kernel
def find_list_items(data: Bytes, starts: Ints) -> tuple[Ints, Ints]:
    """How many items each array has, and where all of them start.

    A null has no items, and any other value is its own only item.
    """
    sizes = np.empty(len(starts), np.int64)
    firsts = starts.copy()
    for row in range(len(starts)):
        kind = np.int64(data[starts[row]])
        if SHORT_ARRAY <= kind < SHORT_TEXT or ARRAY <= kind < MAP:
            firsts[row], sizes[row] = read_head(data, starts[row])
        else:
            sizes[row] = kind != NIL
    items = np.empty(sizes.sum(), np.int64)
    filled = 0
    for row in range(len(starts)):
        at = firsts[row]
        for _ in range(sizes[row]):
            items[np.uint64(filled)] = at
            filled += 1
            at = end_of(data, at)
    return sizes, items


@kernel
def find_json_texts(data: Bytes, starts: Ints) -> Ints:
    """The rows whose value is text that starts, after any spacing, like a JSON object or list."""
    rows = np.empty(len(starts), np.int64)
    count = 0
    for row in range(len(starts)):
        kind = np.int64(data[np.uint64(starts[row])])
        if SHORT_TEXT <= kind < NIL or TEXT <= kind < ARRAY:
            end = read_head(data, starts[row])[0]
            at = starts[row] + 1 + (1 << (kind - TEXT) if kind >= TEXT else 0)
            while at < end and data[at] <= SPACE:
                at += 1
            if at < end and (data[at] == OPEN_BRACE or data[at] == OPEN_BRACKET):
                rows[count] = row
                count += 1
    return rows[:count]


@kernel
def gather(data: Bytes, starts: Ints) -> Bytes:
    """These values as one array. A list or an object, which may be very deep, is left empty."""
    size = 5  # the head of an array with a 4-byte count
    for at in starts:
        size += read_head(data, at)[0] - at
    out = np.empty(size, np.uint8)
    to = 5
    out[0] = ARRAY + 1
    for byte in range(4):
        out[4 - byte] = len(starts) >> 8 * byte & 0xFF
    for at in starts:
        end, inside = read_head(data, at)
        for byte in range(end - at):
            out[np.uint64(to + byte)] = data[np.uint64(at + byte)]
        if inside:
            out[to] = SHORT_ARRAY
        to += 1 if inside else end - at
    return out[:to]


@kernel
def read_numbers(data: Bytes, starts: Ints) -> tuple[Floats, Ints]:
    """Each number, or else NaN, and the rows that hold neither a number nor null."""
    numbers = np.empty(len(starts))
    others = np.empty(len(starts), np.int64)
    other_count = 0
    for row in range(len(starts)):
        at = starts[row]
        kind = np.int64(data[np.uint64(at)])
        if kind == FLOAT:
            numbers[row] = np.uint64(read_unsigned(data, at + 1, 8)).view(np.float64)
        elif kind < SHORT_MAP or kind >= NEGATIVE:
            numbers[row] = kind - 256 * (kind >= NEGATIVE)
        elif UNSIGNED <= kind < SIGNED:
            numbers[row] = read_unsigned(data, at + 1, 1 << (kind & 3))
        elif SIGNED <= kind < FIXED_EXTENSION:
            # Shifting to the top and back extends the sign.
            spare = 64 - (8 << (kind & 3))
            numbers[row] = np.int64(read_unsigned(data, at + 1, 1 << (kind & 3))) << spare >> spare
        else:
            numbers[row] = math.nan
            others[other_count] = row
            other_count += kind != NIL
    return numbers, others[:other_count]


@kernel
def code_values(data: Bytes, starts: Ints) -> tuple[NDArray[np.int32], Ints]:
    """A code for each row, and the first row of each code. Equal bytes are equal values."""
    codes = np.empty(len(starts), np.int32)
    firsts = np.empty(len(starts), np.int64)
    keys = np.empty(len(starts), np.uint64)
    bits = 8
    distinct = 0
    while 1 << bits < 2 * len(starts):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)  # of codes, by open addressing
    for row in range(len(starts)):
        at = starts[row]
        size = end_of(data, at) - at
        key = np.uint64(0)  # up to 8 bytes it is the value itself, and past that a hash
        for byte in range(1, size, 7):
            key = (key * _GOLDEN >> np.uint64(8)) ^ read_unsigned(
                data, at + byte, min(7, size - byte)
            )
        key = key << np.uint64(8) | np.uint64(data[np.uint64(at)])
        place = key * _GOLDEN >> np.uint64(64 - bits)
        while table[place] >= 0:
            code = np.uint64(table[place])
            if keys[code] == key and (
                size <= 8 or _is_same(data[starts[firsts[code]] :], data[at:], size)
            ):
                break
            place = (place + np.uint64(1)) & np.uint64(len(table) - 1)
        else:
            keys[distinct] = key
            firsts[distinct] = row
            table[place] = distinct
            distinct += 1
        codes[row] = table[place]
    return codes, firsts[:distinct]
