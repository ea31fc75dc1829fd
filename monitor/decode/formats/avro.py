"""Avro values, read by fastavro, with one call for each value.

The writer's schema is first rewritten into one that has the same encoding but is cheaper and safer
to read. The wanted fields are then taken from the decoded events by routes.
"""

import json
from collections.abc import Sequence
from datetime import date, timedelta
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from fastavro import parse_schema, schemaless_reader

from monitor.decode.documents import paths_in
from monitor.decode.formats.framing import (
    PREFIX,
    DecodedBuilder,
    SchemaError,
    SchemaText,
    Spans,
    is_framed,
)
from monitor.decode.formats.routes import (
    BadItemError,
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
from monitor.settings import SchemaFile

AMBIGUOUS = "ambiguous_framing"
# A topic counts as framed once framed values lead by this many, and likewise as unframed.
SETTLED = 100
RECORDS = ("record", "error")
WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
NEVER: list[Any] = []  # a union without branches: reading it fails


def from_registry(sources: Sequence[SchemaText], paths: Sequence[str]) -> "AvroReader":
    return AvroReader([source.text for source in sources], paths)


def from_file(schema: SchemaFile, paths: Sequence[str]) -> "AvroFileDecoder":
    if schema.message is not None:
        raise SchemaError("schema.message is for Protobuf only; remove it")
    return AvroFileDecoder(AvroReader([Path(schema.file).read_bytes()], paths), paths)


class AvroReader:
    """Reads the values of one schema: the last of `texts`, which may refer to the others."""

    def __init__(self, texts: Sequence[str | bytes], paths: Sequence[str]) -> None:
        named: dict[str, Any] = {}
        try:
            for text in texts:
                self._json = json.loads(text, object_hook=_without_default)
                parsed = parse_schema(self._json, named)
            rewriter = _SchemaRewriter(named, paths)
            self._schema = parse_schema(rewriter.root(parsed))
        except Exception as error:  # fastavro reports a bad schema with many kinds of error
            raise SchemaError(f"not an Avro schema ({type(error).__name__}: {error})") from None
        self._routes = rewriter.routes
        self._named = named

    def read(self, bodies: Spans) -> Decoded:
        return self.columns(self.events(bodies.items()))

    def columns(self, events: list[Any]) -> Decoded:
        return columns_of(self._routes, events)

    def events(self, bodies: list[bytes]) -> list[Any]:
        """None for a body that is not exactly one event."""
        schema = self._schema
        events: list[Any] = []
        # A stream and a call per value: a bad length then cannot reach into the next value.
        # No reader's schema: fastavro does not check the lengths of the fields that it skips.
        for stream in map(BytesIO, bodies):
            try:
                event = schemaless_reader(stream, schema)
            except Exception:  # fastavro reports bad bytes with many kinds of error
                event = None
            events.append(None if stream.read(1) else event)
        return events

    def field_names(self, body: bytes) -> list[str]:
        if self.events([body])[0] is None:
            return []
        try:
            # In a record, since only a parsed record remembers the schemas that it refers to.
            root = {"type": "record", "name": "_", "fields": [{"name": "_", "type": self._json}]}
            event: Any = schemaless_reader(BytesIO(body), parse_schema(root, dict(self._named)))
        except Exception:  # such as a date out of range
            return []
        return list(paths_in(event["_"]))


class AvroFileDecoder:
    """Reads framed and unframed values with one local schema."""

    def __init__(self, reader: AvroReader, paths: Sequence[str]) -> None:
        self._reader = reader
        self._paths = paths
        self._framed_lead = 0  # framed values less unframed ones, within SETTLED

    def decode(self, values: Packed) -> Decoded:
        builder = DecodedBuilder(self._paths, len(values))
        spans = Spans.of(values)
        for rows in spans.chunks(np.arange(len(values))):
            events, ambiguous = self._events(spans[rows].items())
            builder.put(rows, self._reader.columns(events))
            builder.reject(rows[ambiguous], AMBIGUOUS)
        return builder.done()

    def _events(self, items: list[bytes]) -> tuple[list[Any], list[int]]:
        """The events, and the rows that cannot be told to be framed or unframed.

        An unframed value may start with a zero byte too. One that fits the schema both ways is
        taken to be written like most others on its topic.
        """
        bodies = {row: item[PREFIX:] for row, item in enumerate(items) if is_framed(item)}
        if self._framed_lead == SETTLED:
            framed = self._decodable(bodies)
            bare = self._decodable({row: v for row, v in enumerate(items) if row not in framed})
        else:
            bare = self._decodable(dict(enumerate(items)))
            if self._framed_lead == -SETTLED:
                bodies = {row: body for row, body in bodies.items() if row not in bare}
            framed = self._decodable(bodies)
        self._framed_lead = max(-SETTLED, min(SETTLED, self._framed_lead + len(framed) - len(bare)))
        events = bare | framed if self._framed_lead > 0 else framed | bare
        ambiguous = list(framed.keys() & bare.keys()) if self._framed_lead == 0 else []
        for row in ambiguous:
            del events[row]
        return [events.get(row) for row in range(len(items))], ambiguous

    def _decodable(self, bodies: dict[int, bytes]) -> dict[int, Any]:
        """The events, by row, of those bodies that fit the schema."""
        events = zip(bodies, self._reader.events(list(bodies.values())), strict=True)
        return {row: event for row, event in events if event is not None}

    def field_names(self, value: bytes) -> list[str]:
        names = self._reader.field_names(value[PREFIX:]) if is_framed(value) else []
        return names or self._reader.field_names(value)


def _without_default(node: dict[str, Any]) -> dict[str, Any]:
    """A writer's defaults play no part in reading, and registries hold many invalid ones."""
    node.pop("default", None)
    return node


class _WantedPath(NamedTuple):
    path: str
    rest: str | None  # the part of the path not yet walked
    route: tuple[Step, ...]

    def then(self, key: str, rest: str | None) -> "_WantedPath":
        return _WantedPath(self.path, rest, (*self.route, entry(key)))

    def in_list(self) -> "_WantedPath | None":
        head, dot, rest = (self.rest or "").partition(".")
        step = into_list(head)
        return _WantedPath(self.path, rest if dot else None, (*self.route, step)) if step else None


class _SchemaRewriter:
    """Rewrites a schema into one with the same encoding that is cheaper and safer to read.

    Logical types are dropped, and converted by `routes` for the wanted fields alone. Each
    wanted field gets a name of its own, which tells the branches of a union apart.
    """

    def __init__(self, named: dict[str, Any], paths: Sequence[str]) -> None:
        self.routes: dict[str, list[Route]] = {path: [] for path in paths}
        self._named = named
        self._count = 0
        self._copies: dict[str, str] = {}  # of records with nothing wanted, by original name
        self._widths: dict[str, int | None] = {}

    def root(self, schema: Any) -> Any:
        wanted = [_WantedPath(path, path, ()) for path in self.routes]
        if self._resolve(schema)["type"] in RECORDS:
            return self._rewrite(schema, wanted)
        return self._boxed(schema, wanted)

    def _name(self) -> str:
        self._count += 1
        return f"n{self._count}"

    def _resolve(self, schema: Any) -> dict[str, Any]:
        """Any way of writing a type, as a dict with the key "type"."""
        if isinstance(schema, list):
            return {"type": "union", "branches": schema}
        node: dict[str, Any] = schema
        return self._named.get(schema, {"type": schema}) if isinstance(schema, str) else node

    def _rewrite(self, schema: Any, wanted: list[_WantedPath]) -> Any:
        """The rewritten schema. Adds a route for each wanted path that ends here."""
        node = self._resolve(schema)
        kind = node["type"]
        if kind == "union":
            return self._union(node["branches"], wanted)
        for want in wanted:
            if want.rest is None and kind != "null":
                self.routes[want.path].append((*want.route, *_conversion(node)))
            elif want.rest and kind == "string":
                self.routes[want.path].append((*want.route, into_text(want.rest)))
        inside = [want for want in wanted if want.rest is not None]
        if kind in RECORDS:
            return self._record(node, inside)
        if kind == "map":
            keyed = [want.then(*split) for want in inside for split in splits(want.rest or "")]
            return {"type": "map", "values": self._rewrite(node["values"], keyed)}
        if kind == "array":
            # A few bytes could claim millions of items that take no room.
            empty = self._width(node["items"]) == 0
            listed = list(filter(None, (want.in_list() for want in inside)))
            items = NEVER if empty else self._rewrite(node["items"], listed)
            return {"type": "array", "items": items}
        if kind == "fixed":
            return self._fixed(node["size"])
        return "int" if kind == "enum" else kind

    def _union(self, branches: list[Any], wanted: list[_WantedPath]) -> list[Any]:
        filled = [branch for branch in branches if self._resolve(branch)["type"] != "null"]
        rewrite = self._boxed if wanted and len(filled) > 1 else self._rewrite
        rewritten = [rewrite(branch, wanted) if branch in filled else "null" for branch in branches]
        # fastavro would count a negative branch number from the end of the list.
        return rewritten + [NEVER] * len(branches)

    def _boxed(self, schema: Any, wanted: list[_WantedPath]) -> Any:
        """`schema` as the one field of a record, which adds no bytes."""
        name = self._name()
        inner = self._rewrite(schema, [want.then(name, want.rest) for want in wanted])
        return {"type": "record", "name": name, "fields": [{"name": name, "type": inner}]}

    def _record(self, node: dict[str, Any], wanted: list[_WantedPath]) -> Any:
        if not wanted and node["name"] in self._copies:
            return self._copies[node["name"]]
        name = self._name()
        if not wanted:
            self._copies[node["name"]] = name
        fields: list[dict[str, Any]] = []
        gap = 0  # bytes of unwanted fields of constant width, passed over in one read
        for field in node["fields"]:
            key = self._name()
            names = (field["name"], *field.get("aliases", ()))
            inside = [
                want.then(key, rest)
                for want in wanted
                for head, rest in splits(want.rest or "")
                if head in names
            ]
            width = None if inside else self._width(field["type"])
            if width is not None:
                gap += width
                continue
            if gap:
                fields.append({"name": "_", "type": self._fixed(gap)})
                gap = 0
            inner = self._rewrite(field["type"], inside)
            fields.append({"name": key if inside else "_", "type": inner})
        if gap:
            fields.append({"name": "_", "type": self._fixed(gap)})
        return {"type": "record", "name": name, "fields": fields}

    def _fixed(self, size: int) -> Any:
        return {"type": "fixed", "name": self._name(), "size": size}

    def _width(self, schema: Any) -> int | None:
        """The bytes that every value of `schema` takes, if that is constant."""
        node = self._resolve(schema)
        if node["type"] not in RECORDS:
            return node["size"] if node["type"] == "fixed" else WIDTHS.get(node["type"])
        name = node["name"]
        if name not in self._widths:
            self._widths[name] = None  # the answer meanwhile, for a record that holds itself
            widths = [self._width(field["type"]) for field in node["fields"]]
            self._widths[name] = None if None in widths else sum(filter(None, widths))
        return self._widths[name]


def _conversion(node: dict[str, Any]) -> list[Step]:
    """From what is read for a wanted field to what the same event holds as JSON."""
    match node["type"], node.get("logicalType"):
        case "float", _:
            return [shortest_floats]
        case "enum", _:
            return [each(lambda index: _symbol(node["symbols"], index))]
        case "long", "timestamp-millis" | "local-timestamp-millis":
            return [each(lambda millis: millis * 1000)]
        case "long", "timestamp-nanos" | "local-timestamp-nanos":
            return [each(lambda nanos: nanos // 1000)]
        case "int", "date":
            return [each(_date)]
        case "bytes" | "fixed", "decimal":
            return [each(lambda unscaled: decimal(unscaled, node.get("scale", 0)))]
        case "fixed", "uuid" if node["size"] == 16:
            return [each(lambda raw: str(UUID(bytes=raw)))]
    return []


def _symbol(symbols: list[str], index: int) -> str:
    if not 0 <= index < len(symbols):
        raise BadItemError
    return symbols[index]


def _date(days: int) -> str:
    try:
        return (date(1970, 1, 1) + timedelta(days)).isoformat()
    except OverflowError:
        raise BadItemError from None
