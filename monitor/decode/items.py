"""From a table with a row for each record, to one with a row for each prediction or label.

A topic's table keeps one row for each record until a monitor takes it, so a record's predictions
are held, released and checkpointed together. Each monitor then spreads the lists that it reads.

- The lists of one record must be of one length. A list that is absent or empty is all nulls.
- Other columns are repeated for each item.
- A record with no items stays one row, of nulls that no default may fill.
- A record whose lists cannot be spread stays one row, with the reason in LIST_FAULT.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from monitor.config.paths import spreads, steps_of, with_step
from monitor.decode.ids import NO_ID
from monitor.decode.lists import Lists, positions
from monitor.decode.table import KINDS, Key, Table
from monitor.decode.timestamps import MISSING_TIME
from monitor.events import Coded, Ints, concat_columns, pick
from monitor.settings import MonitorSettings

MAX_ITEMS = 100_000  # in one record

POSITION = Key("position", "")  # of the row in its record's lists
LIST_SIZE = Key("list size", "")  # how many items the row's record has
LIST_FAULT = Key("list fault", "")  # Coded: a rejection reason, or None

_NULLS = {
    "number": np.array([np.nan]),
    "time": np.array([MISSING_TIME]),
    "skew": np.array([0]),
    "id": np.array([NO_ID], np.uint64),
    "label": Coded(np.zeros(1, np.int32), [None]),
    "text": Coded(np.zeros(1, np.int32), [None]),
}


def spread(table: Table, keys: Iterable[Key]) -> Table:
    """The same table if none of `keys` is a column of lists."""
    columns = [table.columns[key] for key in keys if spreads(key.path) and key.kind in KINDS]
    lengths = np.array([column.sizes for column in columns if isinstance(column, Lists)])
    if not len(lengths):
        return table
    longest = lengths.max(axis=0)
    is_unequal = ((lengths != longest) & (lengths > 0)).any(axis=0)
    faults = np.select([longest > MAX_ITEMS, is_unequal], [1, 2]).astype(np.int32)
    sizes = np.where(faults, 1, np.maximum(longest, 1))
    records = np.repeat(np.arange(len(table)), sizes)
    position = positions(sizes)
    added = {
        POSITION: position,
        LIST_SIZE: longest[records],
        LIST_FAULT: Coded(faults[records], [None, "too_many_items", "unequal_lists"]),
    }

    def column(key: Key) -> Any:
        if key in added:
            return added[key]
        own = table.columns[key]
        if not isinstance(own, Lists):
            return pick(own, records)
        if np.array_equal(own.sizes, sizes):
            return own.items
        has_item = position < own.sizes[records]
        places = np.where(has_item, own.firsts[records] + position, len(own.items))
        return pick(concat_columns([own.items, _NULLS[key.kind]]), places)

    return Table.lazy([*table.columns, *added], column, len(records))


def row_sizes(table: Table, keys: Iterable[Key]) -> Ints:
    """How many items each record has at most, among these columns of lists; at least 1."""
    sizes = np.ones(len(table), np.int64)
    for key in keys:
        np.maximum(sizes, table.columns[key].sizes, out=sizes)
    return sizes


def neighbour_keys(settings: MonitorSettings) -> list[Key]:
    """Columns that say whether a record has predictions beside the one that a position picks.

    For the score `outputs.0.score`, that is so if `outputs.*.score` has several values. A list of
    numbers that add up to 1 is one prediction, unless its labels are a list too.
    """
    score = settings.fields.score
    if spreads(score):
        # A position into a field of each item may still be one into a flattened tensor.
        *owner, last = steps_of(score)
        is_in_field = last.isdecimal() and not spreads(owner[-1])
        return [Key("several pairs", ".".join([*owner, "*"]))] if is_in_field else []
    compared = {path for other in settings.challengers.values() for path in _widened(other)}
    keys = [Key("several scores", path) for path in _widened(score) if path not in compared]
    if keys and not settings.labels:
        keys += [Key("several", path) for path in _widened(settings.fields.label)]
    return keys


def _widened(path: str) -> list[str]:
    """The path with a * in place of each of its positions in turn."""
    steps = steps_of(path)
    return [with_step(path, at, "*") for at, step in enumerate(steps) if step.isdecimal()]
