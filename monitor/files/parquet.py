"""Parquet. Only the columns that are wanted are read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from monitor.decode.columns import Column
from monitor.decode.documents import Documents
from monitor.decode.formats.routes import shortest_floats
from monitor.decode.lists import items_of, with_items
from monitor.decode.serialized import Serialized
from monitor.decode.table import Key
from monitor.files import arrow
from monitor.files.source import Part, ProgressCallback, Source, match_name

BATCH_ROWS = 1 << 17
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Parquet:
    row_shape = "a Parquet row"

    def __init__(self, source: Source) -> None:
        self._source = source
        with source.parquet() as file:
            self._types = dict(_leaves(file.schema_arrow))
        self.names = list(self._types)

    def find(self, path: str, search: bool) -> str | None:
        return match_name(path, self.names) or (path if self._container(path) else None)

    def parts(self, keys: Sequence[Key], progress: ProgressCallback | None) -> Iterator[Part]:
        leaves = {key: self._container(key.path) or key.path for key in keys}
        with self._source.parquet() as file:
            wanted = list(dict.fromkeys(leaves.values()))
            done = 0
            for batch in file.iter_batches(BATCH_ROWS, columns=wanted, use_threads=False):
                table = pa.Table.from_batches([batch])
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                columns = {}
                for key, leaf in leaves.items():
                    array = table.column(table.column_names.index(leaf)).combine_chunks()
                    inner = key.path[len(leaf) + 1 :]
                    columns[key] = _items(array, inner) if inner else _column(array, key.kind)
                yield Part(columns, None)
                done += len(batch)
                if progress:
                    progress(done / file.metadata.num_rows)

    def _container(self, path: str) -> str | None:
        """The list, map or text column that `path` leads into."""
        nested = [
            name
            for name, type in self._types.items()
            if pa.types.is_nested(type) or type in (pa.string(), pa.large_string())
        ]
        found = next((name for name in nested if path.startswith(f"{name}.")), None)
        return None if path in self._types else found


def _leaves(fields: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def _items(array: Any, path: str) -> Column:
    """The values at `path` inside a column of lists, maps or JSON text."""
    is_map = pa.types.is_map(array.type)
    whole = Serialized.of([dict(v or ()) if is_map else v for v in array.to_pylist()])
    found = Documents(whole).follow(path.split("."))
    items = items_of(found).tolist()
    is_float32 = _type_at(array.type, path.split(".")) == pa.float32()
    column: Column = with_items(found, shortest_floats(items) if is_float32 else items)
    return column


def _type_at(type: Any, steps: Sequence[str]) -> Any:
    """The type that these steps lead to, or the last one on their way."""
    for step in steps:
        if pa.types.is_struct(type):
            type = type.field(step).type if type.get_field_index(step) >= 0 else None
        else:
            type = getattr(type, "item_type", getattr(type, "value_type", type))
        if type is None:
            break
    return type


def _column(array: Any, kind: str) -> Column:
    """An Arrow array as the values that JSON events would hold, for a `Key` of this kind."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    type = array.type
    if pa.types.is_nested(type) or pa.types.is_null(type):
        return list(array.to_pylist())
    if kind == "time" and (pa.types.is_timestamp(type) or pa.types.is_date(type)):
        array = array if pa.types.is_timestamp(type) else array.cast(pa.timestamp("s"))
        return arrow.floats(array.view(pa.int64())) / PER_SECOND[array.type.unit]
    if pa.types.is_decimal(type):  # by way of text, which rounds as a JSON parser does
        array = array.cast(pa.string()).cast(pa.float64())
    elif isinstance(type, pa.BaseExtensionType):  # such as a UUID
        return [None if value is None else str(value) for value in array.to_pylist()]
    elif not (pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_()):
        array = array.cast(pa.string())
    if kind not in ("number", "time") or array.type in (pa.string(), pa.bool_()):
        return arrow.coded(array)
    numbers: Any = arrow.floats(array)
    return np.array(shortest_floats(numbers)) if type == pa.float32() else numbers
