"""`Table`: the columns that any monitor wants of one source, each converted once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from monitor.decode import values
from monitor.decode.columns import Column, as_list
from monitor.decode.lists import items_of, with_items
from monitor.decode.records import Packed
from monitor.events import Coded, Rows, concat_columns, pick

KINDS = ("number", "label", "text", "time", "id")


class Key(NamedTuple):
    kind: str  # how the field is read: one of KINDS, or one from `items.neighbour_keys`
    path: str


# Columns that come from the source rather than from a field.
RECORD_TIME = Key("time", "")  # for monitors with no timestamp field
RECORD_KEY = Key("id", "")  # for label joins with no id field
UNREADABLE = Key("unreadable", "")  # Coded: a rejection reason, or None; absent if all are None


class Table:
    """Picking rows and joining tables copy a column only when it is read, and most never are."""

    def __init__(self, columns: Mapping[Key, Any], size: int | None = None) -> None:
        self.columns = columns  # arrays, `Coded` and `Lists` of those, all of one length
        self._size = len(next(iter(columns.values()), ())) if size is None else size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rows: Rows) -> "Table":
        if isinstance(rows, slice):
            size = len(range(self._size)[rows])
        else:
            rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
            size = len(rows)
        return Table.lazy(self.columns, lambda key: pick(self.columns[key], rows), size)

    @classmethod
    def lazy(cls, keys: Iterable[Key], make: Callable[[Key], Any], size: int) -> "Table":
        """A table whose columns are made when they are first read."""
        return cls(_LazyColumns(keys, make), size)

    @classmethod
    def concat(cls, parts: Sequence["Table"]) -> "Table":
        def join(key: Key) -> Any:
            return concat_columns([part._column(key) for part in parts])

        keys = dict.fromkeys(key for part in parts for key in part.columns)
        return parts[0] if len(parts) == 1 else cls.lazy(keys, join, sum(map(len, parts)))

    def detached(self) -> "Table":
        """The same rows, no longer keeping alive the tables that they were picked from."""
        return Table(dict(self.columns), self._size)

    def _column(self, key: Key) -> Any:
        """Some columns are left out of a table in which they would say nothing."""
        if key == UNREADABLE and key not in self.columns:
            return Coded(np.zeros(self._size, np.int32), [None])
        if key.kind == "skew" and key not in self.columns:
            times = self.columns[Key("time", key.path)]
            return with_items(times, np.zeros(len(items_of(times)), np.int64))
        return self.columns[key]


class _LazyColumns(Mapping[Key, Any]):
    """Makes each column when it is first read."""

    def __init__(self, keys: Iterable[Key], make: Callable[[Key], Any]) -> None:
        self._columns: dict[Key, Any] = dict.fromkeys(keys)
        self._make = make

    def __getitem__(self, key: Key) -> Any:
        if self._columns[key] is None:
            self._columns[key] = self._make(key)
        return self._columns[key]

    def __contains__(self, key: object) -> bool:
        return key in self._columns

    def __iter__(self) -> Iterator[Key]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def convert(raw: Mapping[str, "Column | Packed"], keys: Iterable[Key], now: int) -> dict[Key, Any]:
    """Read fields, by dotted path, in each of the ways they are wanted. `now` is real time."""
    # These load Numba, which a command must be free to decide against before it reads anything.
    from monitor.decode.ids import hash_ids
    from monitor.decode.serialized import Serialized
    from monitor.decode.timestamps import times

    def in_bulk(column: Column) -> Column:
        return Serialized.of(column) if isinstance(column, list) else column

    readers: dict[str, Any] = {
        "number": lambda column: values.numbers(in_bulk(column)),
        "label": lambda column: values.coded(in_bulk(column)),
        "text": lambda column: values.coded(in_bulk(column)),
        "id": lambda column: hash_ids(as_list(column)),
        "time": lambda column: times(column, now),
    }

    def read(key: Key) -> Any:
        column = raw[key.path]
        if isinstance(column, Packed):
            return hash_ids(column) if key.kind == "id" else readers[key.kind](column.texts())
        if key.kind == "several pairs":
            return values.has_several_pairs(column)
        if key.kind.startswith("several"):
            return values.has_several(column, key.kind == "several scores" and key.path[-1] == "*")
        return with_items(column, readers[key.kind](items_of(column)))

    return {key: read(key) for key in keys if key.path}
