"""Protobuf values, read by the protobuf library.

Many values are joined into one list message, so that they take one call of the parser. The wanted
fields are then taken from the parsed events by routes.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import Error as JsonError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from monitor.decode.documents import paths_in
from monitor.decode.formats import descriptors
from monitor.decode.formats.framing import (
    CHUNK_BYTES,
    MALFORMED,
    PREFIX,
    DecodedBuilder,
    SchemaError,
    SchemaText,
    Spans,
    is_framed,
    message_indexes,
)
from monitor.decode.formats.routes import (
    BadItemError,
    Items,
    Route,
    Step,
    columns_of,
    decimal,
    each,
    entry,
    into_list,
    into_text,
    shortest_floats,
    splits,
)
from monitor.decode.records import Decoded, Packed
from monitor.events import SECOND
from monitor.settings import SchemaFile

OTHER_MESSAGE = "other_message"
RETRY_GROUPS = (24, 5, 1)  # ever smaller groups, in which a bad value is searched for
LIST_TAG = 1 << 3 | 2  # field 1, with a length
# By convention, an enum's zero has such a name when it stands for "not set".
UNSET_NAME = re.compile(r"(.*_)?(UNSPECIFIED|UNKNOWN)", re.IGNORECASE)
WRAPPER = re.compile(r"google\.protobuf\.(Double|Float|U?Int(32|64)|Bool|String|Bytes)Value")


def from_registry(sources: Sequence[SchemaText], paths: Sequence[str]) -> "ProtobufReader":
    files = descriptors.from_sources(sources)
    return ProtobufReader(
        files, descriptors.messages(files[sources[-1].name]), paths, is_local=False
    )


def from_file(schema: SchemaFile, paths: Sequence[str]) -> "ProtobufFileDecoder":
    files, roots = descriptors.from_path(Path(schema.file))
    every = [
        _NamedMessage(file, indexes, name)
        for file in files
        for indexes, name in descriptors.messages(files[file]).items()
    ]
    top_level = [m for m in every if m.file in roots and len(m.indexes) == 1]
    matches = top_level
    if schema.message is not None:
        matches = [m for m in every if m.name == schema.message.lstrip(".")]
        matches = matches or [m for m in every if m.name.endswith(f".{schema.message}")]
    if not top_level and not matches:
        raise SchemaError("it defines no message")
    if len(matches) != 1:
        names = ", ".join(message.name for message in matches or top_level)
        raise SchemaError(f"set schema.message to the topic's message, one of: {names}")
    [message] = matches
    reader = ProtobufReader(files, {message.indexes: message.name}, paths, is_local=True)
    return ProtobufFileDecoder(reader, message.indexes, paths)


class _NamedMessage(NamedTuple):
    file: str
    indexes: tuple[int, ...]
    name: str


class ProtobufReader:
    """Reads the messages of one file, each value as the type that its indexes name."""

    def __init__(
        self,
        files: descriptors.Files,
        names: Mapping[tuple[int, ...], str],
        paths: Sequence[str],
        is_local: bool,
    ) -> None:
        self._files = files
        self._names = names
        self._paths = paths
        self._is_local = is_local
        parts = {descriptors.normalized_name(part) for path in paths for part in path.split(".")}
        self._pool = descriptors.make_pool(files, keep=parts)
        self._types: dict[tuple[int, ...], _TypeReader] = {}

    def read(self, bodies: Spans) -> Decoded:
        builder = DecodedBuilder(self._paths, len(bodies))
        left = np.ones(len(bodies), bool)
        while left.any():
            # The first value left, and all others with the same indexes.
            rows = np.array([left.argmax()])
            [body] = bodies[rows].items()
            try:
                indexes, start = message_indexes(body)
            except ValueError:
                builder.reject(rows, MALFORMED)
            else:
                rows = np.flatnonzero(left & (bodies.sizes >= start))
                for at in range(start):
                    if len(rows) == 1:
                        break
                    rows = rows[bodies[rows].byte(at) == body[at]]
                if indexes in self._names:
                    builder.put(rows, self.read_type(indexes, bodies[rows].after(start)))
                else:
                    builder.reject(rows, OTHER_MESSAGE if self._is_local else MALFORMED)
            left[rows] = False
        return builder.done()

    def read_type(self, indexes: tuple[int, ...], payloads: Spans) -> Decoded:
        if indexes not in self._types:
            name = self._names[indexes]
            self._types[indexes] = _TypeReader(self._pool, name, self._paths, self._is_local)
        return self._types[indexes].read(payloads)

    def field_names(self, body: bytes) -> list[str]:
        try:
            indexes, start = message_indexes(body)
        except ValueError:
            return []
        return self.type_field_names(indexes, body[start:])

    def type_field_names(self, indexes: tuple[int, ...], payload: bytes) -> list[str]:
        if indexes not in self._names or len(payload) > CHUNK_BYTES:
            return []
        try:
            pool = descriptors.make_pool(self._files)
            event = MessageToDict(
                descriptors.message_class(pool, self._names[indexes]).FromString(payload),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=pool,
            )
        except (SchemaError, DecodeError, JsonError, TypeError, ValueError):
            return []
        return list(paths_in(event))


class ProtobufFileDecoder:
    """Reads framed and unframed values as one message type. No message starts with a zero."""

    def __init__(
        self, reader: ProtobufReader, indexes: tuple[int, ...], paths: Sequence[str]
    ) -> None:
        self._reader = reader
        self._indexes = indexes
        self._paths = paths
        self._framed_lead = 0  # framed values less unframed ones

    def decode(self, values: Packed) -> Decoded:
        builder = DecodedBuilder(self._paths, len(values))
        spans = Spans.of(values)
        is_empty = spans.sizes == 0
        unframed = ~is_empty & (spans.byte(0) != 0)
        self._framed_lead += int((~is_empty).sum() - 2 * unframed.sum())
        if self._framed_lead <= 0:  # without framing, score 0.0 with label 0 takes no bytes
            unframed |= is_empty
        for rows in spans.chunks(np.flatnonzero(unframed)):
            builder.put(rows, self._reader.read_type(self._indexes, spans[rows]))
        for rows in spans.chunks(np.flatnonzero(~unframed)):
            builder.put(rows, self._reader.read(spans[rows].after(PREFIX)))
        return builder.done()

    def field_names(self, value: bytes) -> list[str]:
        if is_framed(value):
            return self._reader.field_names(value[PREFIX:])
        return self._reader.type_field_names(self._indexes, value) if value else []


class _TypeReader:
    """Reads messages of one type."""

    def __init__(self, pool: Any, name: str, paths: Sequence[str], check_types: bool) -> None:
        self._list = descriptors.list_class(pool, name)
        router = _Router(check_types)
        message = pool.FindMessageTypeByName(name)
        self._routes = {path: list(router.inside(message, path)) for path in paths}

    def read(self, payloads: Spans) -> Decoded:
        # With a tag and a length before each, the values are one message and take one call.
        sizes = payloads.sizes
        # Each length is a varint that is padded to four bytes, so all prefixes have five.
        lengths = [sizes >> shift & 0x7F | 0x80 for shift in (0, 7, 14)] + [sizes >> 21]
        prefixes = np.column_stack([np.full(len(sizes), LIST_TAG), *lengths]).astype(np.uint8)
        pieces = [b""] * (2 * len(payloads))
        pieces[::2] = prefixes.view("V5").ravel().tolist()
        pieces[1::2] = payloads.items()
        return columns_of(self._routes, self._parse(pieces))

    def _parse(self, pieces: list[bytes]) -> Items:
        """None for each bad value, which is found by trying ever smaller groups."""
        try:
            events: Items = self._list.FromString(b"".join(pieces)).items[:]
        except (DecodeError, UnicodeDecodeError):
            if len(pieces) == 2:
                return [None]
            step = 2 * next(size for size in RETRY_GROUPS if 2 * size < len(pieces))
            events = []
            for at in range(0, len(pieces), step):
                events += self._parse(pieces[at : at + step])
        return events


class _Router:
    """Finds the routes from a message to the values at a dotted path."""

    def __init__(self, check_types: bool) -> None:
        self._check_types = check_types

    def inside(self, message: Any, path: str) -> Iterator[Route]:
        if message.full_name == "google.protobuf.Struct":
            path = f"fields.{path}"
        elif message.full_name == "google.protobuf.Value":
            yield from self._field(message, f"list_value.{path}")
            path = f"struct_value.{path}"
        elif message.full_name == "google.protobuf.ListValue":
            path = f"values.{path}"
        yield from self._field(message, path)

    def _field(self, message: Any, path: str) -> Iterator[Route]:
        name, dot, rest = path.partition(".")
        by_json_name = {field.json_name: field for field in message.fields}
        field = message.fields_by_name.get(name) or by_json_name.get(name)
        if field is None:
            return
        get = _getter(field, self._check_types)
        if not field.is_repeated:
            yield from ((get, *route) for route in self._from(field, rest if dot else None))
        elif not dot:
            yield (get,)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            for head, tail in splits(rest) if key.type == key.TYPE_STRING else ():
                yield from ((get, entry(head), *route) for route in self._from(value, tail))
        else:
            head, dot, tail = rest.partition(".")
            if step := into_list(head):
                yield from ((get, step, *r) for r in self._from(field, tail if dot else None))

    def _from(self, field: Any, rest: str | None) -> Iterator[Route]:
        if rest is None:
            yield _conversion(field)
        elif field.message_type:
            yield from self.inside(field.message_type, rest)
        elif field.type == FieldDescriptor.TYPE_STRING:
            yield (into_text(rest),)


def _getter(field: Any, check_type: bool) -> Step:
    """A step that takes one field of each message, with None where the field is not set."""
    name = field.name
    number = field.number

    def plain(column: Items) -> Items:
        # Without presence, a zero is left off the wire and is a real value.
        try:
            return list(map(attrgetter(name), column))
        except AttributeError:
            return [None if event is None else getattr(event, name) for event in column]

    def if_set(column: Items) -> Items:
        return [
            getattr(event, name) if event is not None and event.HasField(name) else None
            for event in column
        ]

    def checked(column: Items) -> Items:
        # A local file may be out of date. A field written with another type is parsed as
        # unknown, and must not pass for a zero.
        items = plain(column)
        for event, item in zip(column, items, strict=True):
            if not item and event is not None:
                unknown: Any = UnknownFieldSet(event)
                if len(unknown) and any(other.field_number == number for other in unknown):
                    raise BadItemError
        return items

    def scalar_if_set(column: Items) -> Items:
        # Only a zero can stand for "not set", so most values need no second look.
        pairs = zip(column, plain(column), strict=True)
        return [
            item if item or item is None or event.HasField(name) else None for event, item in pairs
        ]

    if field.has_presence:
        return if_set if field.message_type or field.default_value else scalar_if_set
    return checked if check_type and not field.is_repeated else plain


def _conversion(field: Any) -> Route:
    """From a field's value to what the same event holds as JSON."""
    if field.type == FieldDescriptor.TYPE_FLOAT:
        return [shortest_floats]
    if field.enum_type:
        names: dict[int | None, str | None] = {
            value.number: value.name for value in reversed(field.enum_type.values)
        }
        if UNSET_NAME.fullmatch(names.get(0) or ""):
            names[0] = None
        return [lambda column: [names.get(number, number) for number in column]]
    if not field.message_type:
        return []
    name = field.message_type.full_name
    if WRAPPER.fullmatch(name) or name == "google.type.Decimal":
        inner = field.message_type.fields_by_name["value"]
        return [_getter(inner, check_type=False), *_conversion(inner)]
    match name:
        case "google.protobuf.Timestamp":
            return [each(lambda time: time.seconds * SECOND + time.nanos // 1000)]
        case "google.protobuf.Value":
            return [each(_dynamic)]
        case "google.type.Date":
            return [each(lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}")]
        case "confluent.type.Decimal":
            return [each(lambda number: decimal(number.value, number.scale))]
    return []


def _dynamic(value: Any) -> Any:
    """What a google.protobuf.Value holds."""
    kind = value.WhichOneof("kind")
    if kind == "number_value" and value.number_value.is_integer():
        return int(value.number_value)  # JSON spells it 7, and so does a segment's label
    return None if kind in (None, "null_value") else getattr(value, kind)
