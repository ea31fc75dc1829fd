"""`Serialized`: a column of Python values, kept as MessagePack.

msgspec writes a value in a few nanoseconds, and compiled code can read what it wrote. So values
become arrays without a Python statement for each.
"""

import json
import sys
from dataclasses import dataclass
from functools import reduce
from typing import Any

import msgspec
import numpy as np

from monitor.decode import msgpack_kernels as k
from monitor.decode.columns import NOT_A_SCALAR
from monitor.events import Bytes, Coded, Floats, Ints

UNPACKABLE = (OverflowError, UnicodeError, RecursionError)  # past 64 bits, a lone surrogate, deep
DEEPEST_PATH = 100

_encode = msgspec.msgpack.Encoder(enc_hook=lambda _: []).encode
_decode = msgspec.msgpack.Decoder(ext_hook=lambda _, text: json.loads(bytes(text))).decode


@dataclass(frozen=True, slots=True)
class Serialized:
    data: Bytes  # ends with a null, for the rows that have no value
    starts: Ints  # where each row's value is

    @classmethod
    def of(cls, values: list[Any]) -> "Serialized":
        try:
            packed = _encode(values)
        except UNPACKABLE:
            packed = _encode(_packable(values, DEEPEST_PATH))
        data = as_data(bytearray(packed))
        return cls(data, k.find_items(data, len(values)))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Ints | slice) -> "Serialized":
        return Serialized(self.data, self.starts[rows])

    def tolist(self) -> list[Any]:
        """Lists and objects come back empty."""
        values: list[Any] = _decode(k.gather(self.data, self.starts).data)
        return values

    def numbers(self) -> tuple[Floats, Ints]:
        """NaN for null, and the rows that hold neither a number nor null."""
        return k.read_numbers(self.data, self.starts)

    def coded(self) -> Coded:
        with np.errstate(over="ignore"):  # for when the kernel is interpreted
            codes, firsts = k.code_values(self.data, self.starts)
        return Coded(codes, [v if v.__hash__ else NOT_A_SCALAR for v in self[firsts].tolist()])

    def dig(self, path: str) -> "Serialized":
        """Follow a dotted path through objects and lists. A key may itself hold the dots."""
        found = reduce(Serialized.inside, path.split("."), self)
        return found.unless(self.inside(path).starts) if "." in path else found

    def unless(self, starts: Ints) -> "Serialized":
        """With the values at `starts` instead, where those are not null."""
        return Serialized(self.data, np.where(self.data.take(starts) == k.NIL, self.starts, starts))

    def replace(self, rows: list[int], new: "Serialized") -> "Serialized":
        starts = self.starts.copy()
        starts[rows] = new.starts + len(self.data)
        return Serialized(np.concatenate([self.data, new.data]), starts)

    def inside(self, key: str) -> "Serialized":
        """One field of each object, or one item of each list."""
        index = min(int(key), sys.maxsize) if key.isdecimal() else sys.maxsize
        packed = np.frombuffer(bytearray(_encode(key)), np.uint8)
        return Serialized(self.data, k.find_inside(self.data, self.starts, packed, index))


def as_data(packed: bytearray) -> Bytes:
    packed.append(k.NIL)
    return np.frombuffer(packed, np.uint8)


def _packable(value: Any, depth: int) -> Any:
    """A scalar that MessagePack has no form for is kept as JSON."""
    if isinstance(value, list | tuple):
        return [_packable(item, depth - 1) for item in value if depth]
    if isinstance(value, dict):
        keys = [key for key in value if depth and _packable(key, 0) is key]
        return {key: _packable(value[key], depth - 1) for key in keys}
    try:
        _encode(value)
    except UNPACKABLE:
        return msgspec.msgpack.Ext(0, json.dumps(value).encode())
    return value
