"""Kafka records as columns, and what a format's decoder makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from monitor.decode.columns import Column
from monitor.events import Bools, Bytes, Ints


@dataclass(frozen=True, slots=True)
class Packed:
    """Byte strings in one buffer, each followed by a newline that is not part of it."""

    data: Bytes
    bounds: Ints  # item i is data[bounds[i] : bounds[i + 1] - 1]

    @classmethod
    def of(cls, items: Sequence[bytes]) -> "Packed":
        data = np.frombuffer(bytearray(b"\n".join([*items, b""])), np.uint8)
        return cls(data, np.cumsum([0, *(len(item) + 1 for item in items)], dtype=np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, row: int) -> bytes:
        return self.data[self.bounds[row] : self.bounds[row + 1] - 1].tobytes()

    def texts(self) -> list[str]:
        """Bytes that are not UTF-8 are escaped."""
        texts = self.data.tobytes().decode(errors="backslashreplace").split("\n")[:-1]
        if len(texts) == len(self):  # no item holds a newline
            return texts
        return [self[row].decode(errors="backslashreplace") for row in range(len(self))]


class RecordParts(NamedTuple):
    """What a decoder needs from each record of its topic, besides the value."""

    keys: bool = False
    # Put the bytes of the record's `__value_schema_id` header, if it has one, before its value.
    # That header holds exactly the prefix which the value would otherwise have started with.
    schema_header: bool = False
    headers: tuple[str, ...] = ()  # by name


@dataclass(frozen=True, slots=True)
class Records:
    """Committed records of one topic. Each partition's rows are in offset order."""

    values: Packed
    tombstone: Bools  # the value is null, and packed as empty
    keys: Packed | None  # only if asked for; a null key is packed as empty
    partition: NDArray[np.int32]
    offset: Ints
    time_ms: Ints  # -1 where the record has none
    headers: Mapping[str, Packed] = field(default_factory=dict)  # those asked for; empty if absent

    def __len__(self) -> int:
        return len(self.offset)


@dataclass(frozen=True, slots=True)
class Decoded:
    """The wanted fields of some record values: one item per value in every column."""

    # By dotted path. Items are None (null or absent), bool, int, float, str or datetime;
    # anything else is a value that no field accepts. An unreadable row may hold anything.
    # The column of a path that spreads is `Lists` of such items.
    columns: Mapping[str, Column]
    unreadable: Mapping[int, str]  # row: the rejection reason, such as "malformed"


class NotYetError(Exception):
    """These values cannot be decoded now, for a passing reason. Offer them again later."""


class Decoder(Protocol):
    """One input format. It is built for a set of dotted paths."""

    def decode(self, values: Packed) -> Decoded:
        """Raises only `NotYetError`: a bad value is one unreadable row."""

    def field_names(self, value: bytes) -> list[str]:
        """The dotted paths in one value, for hints; empty if it is unreadable."""
