"""The Confluent wire format: a zero byte, a 4-byte schema id, then the encoded event."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from monitor.decode.columns import as_list
from monitor.decode.records import Decoded, NotYetError, Packed
from monitor.events import Bytes, Ints, Rows

HEADER = 5
MAX_INDEXES = 100  # how deeply Protobuf message types may be nested
# Decoded events take many times their encoded size, so only this much is decoded at once.
CHUNK_BYTES = 128 * 1024

MALFORMED = "malformed"
WRONG_FORMAT = "wrong_format"
UNKNOWN_SCHEMA = "unknown_schema"
BAD_SCHEMA = "bad_schema"


class SchemaError(Exception):
    """A schema cannot be used. The message says why."""


class Source(NamedTuple):
    """A schema's text, and the name by which other schemas refer to it."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Spans:
    """Byte strings in one buffer, which can be chosen and trimmed without touching each."""

    data: bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, values: Packed) -> "Spans":
        return cls(values.data.tobytes(), values.bounds[:-1], values.bounds[1:] - 1)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Rows) -> "Spans":
        return Spans(self.data, self.starts[rows], self.ends[rows])

    @property
    def sizes(self) -> Ints:
        return self.ends - self.starts

    def byte(self, at: int) -> Bytes:
        """One byte of each; meaningless for those that are shorter."""
        return np.frombuffer(self.data, np.uint8).take(self.starts + at, mode="clip")

    def after(self, count: int) -> "Spans":
        return Spans(self.data, np.minimum(self.starts + count, self.ends), self.ends)

    def items(self) -> list[bytes]:
        data = self.data
        return [data[a:b] for a, b in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def chunks(self, rows: Ints) -> Iterator[Ints]:
        """`rows`, about CHUNK_BYTES at a time."""
        if len(rows):
            chunk = np.cumsum(self[rows].sizes) // CHUNK_BYTES
            yield from np.split(rows, np.flatnonzero(np.diff(chunk)) + 1)


class Reader(Protocol):
    """Reads what follows the header, in values that share a schema."""

    def read(self, bodies: Spans) -> Decoded: ...

    def field_names(self, body: bytes) -> list[str]: ...


def is_framed(value: bytes) -> bool:
    return len(value) >= HEADER and value[0] == 0


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The unsigned number at `at`, and where it ends. Raises ValueError."""
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise ValueError("unfinished number")


def message_indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """Which message of its file a Protobuf body holds, and where it starts. Raises ValueError."""
    count, at = varint(body, 0)
    if count > 2 * MAX_INDEXES:
        raise ValueError("too many message indexes")
    indexes = []
    for _ in range(count // 2):
        index, at = varint(body, at)
        indexes.append(index)
    if any(number & 1 for number in (count, *indexes)):  # zigzag coding: odd means negative
        raise ValueError("negative message index")
    return tuple(index // 2 for index in indexes) or (0,), at


class Table:
    """A `Decoded` that is filled in group by group."""

    def __init__(self, paths: Sequence[str], size: int) -> None:
        self._columns: dict[str, list[Any]] = {path: [None] * size for path in paths}
        self._unreadable: dict[int, str] = {}

    def put(self, rows: Ints, part: Decoded) -> None:
        """`rows` are ascending."""
        adjacent = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        for path, found in part.columns.items():
            column, items = self._columns[path], as_list(found)
            if adjacent:
                column[rows[0] : rows[-1] + 1] = items
            else:
                for row, item in zip(rows.tolist(), items, strict=True):
                    column[row] = item
        self._unreadable.update({int(rows[row]): why for row, why in part.unreadable.items()})

    def reject(self, rows: Ints, reason: str) -> None:
        self._unreadable.update(dict.fromkeys(rows.tolist(), reason))

    def done(self) -> Decoded:
        return Decoded(self._columns, self._unreadable)


# From how often each id occurs, to each id's reader or the reason to reject its values.
Resolve = Callable[[Mapping[int, int]], Mapping[int, Reader | str]]


class RegistryDecoder:
    """Reads each value with the schema that its header names."""

    def __init__(self, paths: Sequence[str], resolve: Resolve) -> None:
        self._paths = paths
        self._resolve = resolve

    def decode(self, values: Packed) -> Decoded:
        table, spans = Table(self._paths, len(values)), Spans.of(values)
        unframed = (spans.sizes > 0) & (spans.byte(0) != 0)
        short = spans.sizes < HEADER
        table.reject(np.flatnonzero(short), MALFORMED)
        table.reject(np.flatnonzero(unframed), WRONG_FORMAT)

        rows = np.flatnonzero(~unframed & ~short)
        ids = np.column_stack([spans.byte(at) for at in range(1, HEADER)]).view(">u4")[rows, 0]
        distinct, counts = np.unique(ids, return_counts=True)
        readers = self._resolve(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        groups = np.split(rows[np.argsort(ids, kind="stable")], np.cumsum(counts))[:-1]
        bodies = spans.after(HEADER)
        for schema_id, group in zip(distinct.tolist(), groups, strict=True):
            reader = readers[schema_id]
            if isinstance(reader, str):
                table.reject(group, reader)
                continue
            for chunk in bodies.chunks(group):
                table.put(chunk, reader.read(bodies[chunk]))
        return table.done()

    def field_names(self, value: bytes) -> list[str]:
        if not is_framed(value):
            return []
        schema_id = int.from_bytes(value[1:HEADER])
        try:
            reader = self._resolve({schema_id: 1})[schema_id]
        except NotYetError:
            return []
        return [] if isinstance(reader, str) else reader.field_names(value[HEADER:])
