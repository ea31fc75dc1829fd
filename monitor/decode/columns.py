"""The forms in which a field's values come from a decoder or a file."""

from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from monitor.decode.lists import Lists
from monitor.events import Coded, Ints

if TYPE_CHECKING:  # importing it loads Numba
    from monitor.decode.serialized import Serialized

# An array holds numbers, with NaN for null.
Column: TypeAlias = "list[Any] | NDArray[Any] | Coded | Serialized | Lists"


def take(column: Column, rows: Ints) -> Column:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def as_list(column: Column) -> list[Any]:
    if isinstance(column, Lists):
        items = iter(as_list(column.items))
        return [list(islice(items, size)) or None for size in column.sizes.tolist()]
    if isinstance(column, Coded):
        return list(map(column.values.__getitem__, column.codes.tolist()))
    return column if isinstance(column, list) else column.tolist()
