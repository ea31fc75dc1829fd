"""`Shape`: a struct that holds only the wanted fields of a document, and where they then lie."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from monitor.compiled import kernel
from monitor.decode.msgpack_kernels import MAP, NIL, SHORT_ARRAY, end_of, head
from monitor.decode.serialized import Serialized, as_data
from monitor.events import Bytes, Ints

# Columns of the layout, which has a row for each field, in the order in which they are written.
GAP = 0  # bytes before its value: its name, and before the first name the struct's header
INNER = 1  # how many of the next rows are inside it

Path = tuple[str, ...]


class Shape:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = list(paths)
        self._fields: list[Path] = []
        self._rows: list[list[int]] = []
        # A key may itself hold the dots. That is rare, and msgspec tries names in turn.
        spellings = [tuple(path.split(".")) for path in paths] + [(path,) for path in paths]
        self.row_type = self._struct((), spellings)
        self._layout = np.array(self._rows, np.int64).reshape(-1, 2)

    def columns(self, rows: bytearray, size: int) -> dict[str, Serialized]:
        """From `size` structs as MessagePack, written one by one or in lists."""
        data = as_data(rows)
        starts = dict(zip(self._fields, _locate(data, self._layout, size), strict=True))
        columns = {}
        for path in self._paths:
            parts = tuple(path.split("."))
            depth = max(n + 1 for n in range(len(parts)) if parts[: n + 1] in starts)
            column = Serialized(data, starts[parts[:depth]])
            for key in parts[depth:]:
                column = column.inside(key)
            columns[path] = column.unless(starts[path,]) if len(parts) > 1 else column
        return columns

    def _struct(self, owner: Path, paths: list[Path]) -> Any:
        keys = list(dict.fromkeys(path[0] for path in paths))
        types = []
        header = 1 if len(keys) < 16 else 3
        for key in keys:
            self._fields.append((*owner, key))
            self._rows.append(row := [header + len(msgspec.msgpack.encode(key)), 0])
            rests = [p[1:] for p in paths if p[0] == key]
            before = len(self._rows)
            header = 0
            # A number may be a place in a list, so such a field is kept whole.
            is_object = all(rest and not rest[0].isdecimal() for rest in rests)
            types.append(self._struct((*owner, key), rests) | None if is_object else Any)
            row[INNER] = len(self._rows) - before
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
            at = head(data, at)[0]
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
                field = field + inner
                at = at + 1
    return starts
