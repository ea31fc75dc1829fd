"""Ids as 64-bit hashes of their text. The hashes are saved, so they are part of the format."""

from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.compiled import kernel
from monitor.decode.records import Packed
from monitor.events import Bytes, Ints

Ids: TypeAlias = NDArray[np.uint64]

NO_ID = 0

# The multipliers of SplitMix64's finaliser.
MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
MIX_2 = np.uint64(0x94D049BB133111EB)


def hash_ids(values: list[Any] | Packed) -> Ids:
    """123, 123.0, "123" and b"123" are one id. Empty text and other types give `NO_ID`."""
    packed = values if isinstance(values, Packed) else _pack(values)
    with np.errstate(over="ignore"):  # for when the kernel is interpreted
        return _hash(packed.data, packed.bounds)


def at_positions(ids: Ids, positions: Ints) -> Ids:
    """Ids for the items of lists that have one id each. A first item keeps its list's id."""
    return np.where(ids == NO_ID, ids, ids + positions.astype(np.uint64) * MIX_1)


def _pack(values: list[Any]) -> Packed:
    """Each id's text. Columns of only integers or only strings are packed in bulk."""
    types = set(map(type, values))
    if types == {int}:
        return _lines(msgspec.json.encode(values)[1:-1].replace(b",", b"\n"))
    if types == {str}:
        packed = _lines(_text("\n".join(values)))
        if len(packed) == len(values):  # no id holds a newline
            return packed
    return Packed.of([_text(value) for value in values])


def _lines(text: bytes) -> Packed:
    data = np.frombuffer(bytearray(text + b"\n"), np.uint8)
    return Packed(data, np.concatenate([[0], np.flatnonzero(data == ord("\n")) + 1]))


def _text(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return b"%d" % value
    return value if isinstance(value, bytes) else b""


@kernel
def _hash(data: Bytes, bounds: Ints) -> Ids:
    """Mixes in eight bytes at a time. Empty text hashes to `NO_ID`."""
    hashes = np.zeros(len(bounds) - 1, np.uint64)
    for row in range(len(hashes)):
        start = bounds[row]
        end = bounds[row + 1] - 1
        state = np.uint64(end - start) * MIX_2
        for at in range(start, end, 8):
            word = np.uint64(0)
            for byte in range(at, min(at + 8, end)):
                word = word << np.uint64(8) | np.uint64(data[byte])
            state ^= word
            state = (state ^ state >> np.uint64(30)) * MIX_1
            state = (state ^ state >> np.uint64(27)) * MIX_2
            state ^= state >> np.uint64(31)
        hashes[row] = state
    return hashes
