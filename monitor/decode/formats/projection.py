"""`Projection`: parses only the wanted fields of a JSON document, and finds them afterwards.

From the dotted paths it builds a msgspec struct with just those fields, so the parser skips all
others. The structs are then written as MessagePack. A struct always writes its fields in the same
order and under the same names, so a kernel can step from value to value without reading a name.

The layout tells it how. It has one row for each field, in the order in which they are written.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from monitor.compiled import kernel
from monitor.config.paths import is_list_step
from monitor.decode.documents import Documents
from monitor.decode.msgpack_kernels import MAP, NIL, SHORT_ARRAY, end_of, read_head
from monitor.decode.serialized import Serialized, as_data
from monitor.events import Bytes, Ints

# Columns of the layout.
GAP = 0  # bytes before the field's value: its name, and for a first field the struct's head
INNER = 1  # how many of the next rows are fields inside it

FieldPath = tuple[str, ...]


class Projection:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = list(paths)
        self._fields: list[FieldPath] = []
        self._rows: list[list[int]] = []
        nested = [tuple(path.split(".")) for path in paths]
        # A key may itself hold the dots. That is rare, so these go last: msgspec tries in turn.
        flat = [(path,) for path in paths]
        self.row_type = self._struct((), nested + flat)
        self._layout = np.array(self._rows, np.int64).reshape(-1, 2)

    def columns(self, rows: bytearray, size: int) -> dict[str, Serialized]:
        """From `size` structs as MessagePack, written one by one or in lists."""
        data = as_data(rows)
        starts = dict(zip(self._fields, _locate(data, self._layout, size), strict=True))
        columns = {}
        whole: dict[FieldPath, Documents] = {}
        for path in self._paths:
            parts = tuple(path.split("."))
            # The struct may end above the path's end, in a field that is kept whole.
            depth = max(n + 1 for n in range(len(parts)) if parts[: n + 1] in starts)
            column = Serialized(data, starts[parts[:depth]])
            column = whole.setdefault(parts[:depth], Documents(column)).walk(parts[depth:]).values
            if len(parts) > 1:
                column = column.overridden_by(Serialized(data, starts[path,]))
            columns[path] = column
        return columns

    def _struct(self, owner: FieldPath, paths: list[FieldPath]) -> Any:
        """The struct type for the `paths` below `owner`. Adds its fields to the layout."""
        keys = list(dict.fromkeys(path[0] for path in paths))
        head_bytes = 1 if len(keys) < 16 else 3
        types = []
        for key in keys:
            row = [head_bytes + len(msgspec.msgpack.encode(key)), 0]
            head_bytes = 0
            self._fields.append((*owner, key))
            self._rows.append(row)
            rows_before = len(self._rows)
            rests = [path[1:] for path in paths if path[0] == key]
            # A field that may be a list is kept whole.
            is_object = all(rest and not is_list_step(rest[0]) for rest in rests)
            types.append(self._struct((*owner, key), rests) | None if is_object else Any)
            row[INNER] = len(self._rows) - rows_before
        names = {f"f{i}": key for i, key in enumerate(keys)}
        fields = [(name, kind, None) for name, kind in zip(names, types, strict=True)]
        return msgspec.defstruct("Row", fields, rename=names, gc=False)


@kernel
def _locate(data: Bytes, layout: Ints, size: int) -> Ints:
    """Where each field of each row is. Those inside a null are given the place of that null."""
    starts = np.empty((len(layout), size), np.int64)
    at = 0
    for row in range(size if len(layout) else 0):
        if SHORT_ARRAY <= data[np.uint64(at)] < MAP:  # a list begins
            at = read_head(data, at)[0]
        field = 0
        while field < len(layout):
            at += layout[np.uint64(field), GAP]
            inner = layout[np.uint64(field), INNER]
            starts[np.uint64(field), row] = at
            field += 1
            if inner == 0:
                at = end_of(data, at)
            elif data[np.uint64(at)] == NIL:
                for absent in range(field, field + inner):
                    starts[absent, row] = at
                field += inner
                at += 1
    return starts
