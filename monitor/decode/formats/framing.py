"""The Confluent wire format, in which a prefix names the schema of each value.

    0x00 | schema id, 4 bytes    | for Protobuf, message indexes | the encoded event
    0x01 | schema GUID, 16 bytes | for Protobuf, message indexes | the encoded event

A producer may put everything before the event into a record header instead. The Kafka reader
joins the two again, so this module only ever sees a prefix.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias
from uuid import UUID

import numpy as np

from monitor.decode.columns import as_list
from monitor.decode.records import Decoded, NotYetError, Packed
from monitor.events import Bytes, Ints, Rows

ID_MAGIC = 0
GUID_MAGIC = 1
PREFIX = 5  # bytes, with a schema id
GUID_PREFIX = 17
MAX_INDEXES = 100  # how deeply Protobuf message types may be nested
# Decoded events take many times their encoded size, so only this much is decoded at once.
CHUNK_BYTES = 128 * 1024

MALFORMED = "malformed"
WRONG_FORMAT = "wrong_format"
UNKNOWN_SCHEMA = "unknown_schema"
BAD_SCHEMA = "bad_schema"

SchemaId: TypeAlias = int | UUID


class SchemaError(Exception):
    """A schema cannot be used. The message says why."""


class SchemaText(NamedTuple):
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
        """The byte at this place in each string. It is meaningless for shorter strings."""
        return np.frombuffer(self.data, np.uint8).take(self.starts + at, mode="clip")

    def after(self, count: int) -> "Spans":
        """The same strings without their first `count` bytes."""
        return Spans(self.data, np.minimum(self.starts + count, self.ends), self.ends)

    def items(self) -> list[bytes]:
        data = self.data
        return [data[a:b] for a, b in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def chunks(self, rows: Ints) -> Iterator[Ints]:
        """`rows`, about CHUNK_BYTES at a time."""
        if len(rows):
            chunk = np.cumsum(self[rows].sizes) // CHUNK_BYTES
            yield from np.split(rows, np.flatnonzero(np.diff(chunk)) + 1)


class SchemaReader(Protocol):
    """Reads what follows the prefix, in values that share a schema."""

    def read(self, bodies: Spans) -> Decoded: ...

    def field_names(self, body: bytes) -> list[str]: ...


def is_framed(value: bytes) -> bool:
    return len(value) >= PREFIX and value[0] == ID_MAGIC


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


class DecodedBuilder:
    """A `Decoded` that is filled in group by group."""

    def __init__(self, paths: Sequence[str], size: int) -> None:
        self._columns: dict[str, list[Any]] = {path: [None] * size for path in paths}
        self._unreadable: dict[int, str] = {}

    def put(self, rows: Ints, part: Decoded) -> None:
        """`rows` are ascending."""
        adjacent = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        for path, found in part.columns.items():
            column = self._columns[path]
            items = as_list(found)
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
Resolve = Callable[[Mapping[SchemaId, int]], Mapping[SchemaId, SchemaReader | str]]


class RegistryDecoder:
    """Reads each value with the schema that its prefix names."""

    def __init__(self, paths: Sequence[str], resolve: Resolve) -> None:
        self._paths = paths
        self._resolve = resolve

    def decode(self, values: Packed) -> Decoded:
        spans = Spans.of(values)
        sizes = spans.sizes
        magic = spans.byte(0)
        has_id = (magic == ID_MAGIC) & (sizes >= PREFIX)
        has_guid = (magic == GUID_MAGIC) & (sizes >= GUID_PREFIX)
        is_cut_short = (sizes == 0) | ((magic == ID_MAGIC) & ~has_id)

        builder = DecodedBuilder(self._paths, len(values))
        builder.reject(np.flatnonzero(is_cut_short), MALFORMED)
        builder.reject(np.flatnonzero(~(has_id | has_guid | is_cut_short)), WRONG_FORMAT)

        groups = _group_by_schema(spans, np.flatnonzero(has_id), PREFIX)
        groups |= _group_by_schema(spans, np.flatnonzero(has_guid), GUID_PREFIX)
        readers = self._resolve({schema_id: len(rows) for schema_id, rows in groups.items()})
        for schema_id, rows in groups.items():
            reader = readers[schema_id]
            if isinstance(reader, str):
                builder.reject(rows, reader)
                continue
            prefix = PREFIX if isinstance(schema_id, int) else GUID_PREFIX
            for chunk in spans.chunks(rows):
                builder.put(chunk, reader.read(spans[chunk].after(prefix)))
        return builder.done()

    def field_names(self, value: bytes) -> list[str]:
        prefix = GUID_PREFIX if value.startswith(bytes([GUID_MAGIC])) else PREFIX
        if len(value) < prefix or value[0] not in (ID_MAGIC, GUID_MAGIC):
            return []
        schema_id = _schema_id(value[1:prefix])
        try:
            reader = self._resolve({schema_id: 1})[schema_id]
        except NotYetError:
            return []
        return [] if isinstance(reader, str) else reader.field_names(value[prefix:])


def _schema_id(written: bytes) -> SchemaId:
    return int.from_bytes(written) if len(written) == PREFIX - 1 else UUID(bytes=written)


def _group_by_schema(spans: Spans, rows: Ints, prefix: int) -> dict[SchemaId, Ints]:
    """The ascending rows of each schema, among values whose prefix has this many bytes."""
    if not len(rows):
        return {}
    framed = spans[rows]
    written = np.column_stack([framed.byte(at) for at in range(1, prefix)])
    words = written.view(np.uint32)  # these sort much faster than strings of bytes
    order = np.lexsort(words.T)
    starts = np.flatnonzero(np.diff(words[order], axis=0).any(axis=1)) + 1
    return {
        _schema_id(written[group[0]].tobytes()): rows[group] for group in np.split(order, starts)
    }
