"""`Serialized`: a column of Python values, kept as MessagePack.

msgspec writes a value in a few nanoseconds, and compiled code can read what it wrote. So values
become arrays without a Python statement for each.

A column is one buffer and the place in it at which each row's value starts. Picking rows, or
stepping into objects and lists, only makes new places. The buffer always ends with a null, at
which the rows without a value point.
"""

import json
import sys
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from monitor.decode import msgpack_kernels as kernels
from monitor.decode.lists import Lists
from monitor.events import Bools, Bytes, Coded, Floats, Ints
from monitor.normal_forms import NOT_A_SCALAR

# What msgspec raises for an integer past 64 bits, a lone surrogate, and deep nesting.
UNPACKABLE = (OverflowError, UnicodeError, RecursionError)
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
        return cls(data, kernels.find_items(data, len(values)))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Ints | slice) -> "Serialized":
        return Serialized(self.data, self.starts[rows])

    def tolist(self) -> list[Any]:
        """Lists and objects come back empty."""
        values: list[Any] = _decode(kernels.gather(self.data, self.starts).data)
        return values

    def numbers(self) -> tuple[Floats, Ints]:
        """NaN for null, and the rows that hold neither a number nor null."""
        return kernels.read_numbers(self.data, self.starts)

    def coded(self) -> Coded:
        with np.errstate(over="ignore"):  # for when the kernel is interpreted
            codes, firsts = kernels.code_values(self.data, self.starts)
        distinct = self[firsts].tolist()
        return Coded(codes, [value if value.__hash__ else NOT_A_SCALAR for value in distinct])

    def is_null(self) -> Bools:
        is_null: Bools = self.data.take(self.starts) == kernels.NIL
        return is_null

    def json_texts(self) -> Ints:
        """The rows whose text may hold a JSON object or list."""
        return kernels.find_json_texts(self.data, self.starts)

    def lists(self) -> Lists:
        """The items of each list. Any other value but null is a list of one."""
        sizes, starts = kernels.find_list_items(self.data, self.starts)
        return Lists(sizes, Serialized(self.data, starts))

    def overridden_by(self, other: "Serialized") -> "Serialized":
        """With the values of `other` instead, where those are not null."""
        is_null = other.is_null()
        if other.data is self.data:
            return Serialized(self.data, np.where(is_null, self.starts, other.starts))
        rows = np.flatnonzero(~is_null)
        return self.replace(rows, other[rows])

    def replace(self, rows: Ints, new: "Serialized") -> "Serialized":
        """With the values of `new` in these rows."""
        starts = self.starts.copy()
        starts[rows] = new.starts + len(self.data)
        return Serialized(np.concatenate([self.data, new.data]), starts)

    def inside(self, key: str) -> "Serialized":
        """One field of each object, or one item of each list."""
        index = min(int(key), sys.maxsize) if key.isdecimal() else sys.maxsize
        packed = np.frombuffer(bytearray(_encode(key)), np.uint8)
        return Serialized(self.data, kernels.find_inside(self.data, self.starts, packed, index))


def as_data(packed: bytearray) -> Bytes:
    """The buffer of a `Serialized`, with the null at its end."""
    packed.append(kernels.NIL)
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
