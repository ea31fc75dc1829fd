"""`DataFile`: a file of any format, as the same tables that Kafka's records become."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from monitor.decode.columns import Column, as_list, take
from monitor.decode.hints import fields_seen
from monitor.decode.table import RECORD_TIME, UNREADABLE, Key, Table, convert
from monitor.decode.timestamps import BAD_TIME, times
from monitor.errors import InputError
from monitor.events import SECOND, Coded, Ints
from monitor.files.dates import Dates
from monitor.files.source import Format, Progress, Source

ROW, LINE = Key("row", ""), Key("line", "")  # both count from 1; Parquet has no lines
TIMESTAMP = "timestamp"  # the column that stands in for a Kafka record's time


class DataFile:
    def __init__(self, source: Source, expected: Iterable[str], labels: Iterable[str] = ()) -> None:
        """`expected` names help to find the header. `labels` are the classes the user named."""
        self.path = source.path
        self._format = _format(source, expected, labels)
        self.row_shape, self.names = self._format.row_shape, self._format.names
        self._found: dict[str, str | None] = {}

    def has(self, path: str) -> bool:
        return self._find(path) is not None

    def require(self, path: str, setting: str) -> None:
        self._found[path] = self._find(path) or self._format.find(path, search=True)
        if self._found[path] is None:
            hint = fields_seen([name for name in self.names if name], path)
            hint = hint.replace("Fields seen", "Columns found")
            raise InputError(f"{self.path} has no column {path!r} ({setting}). {hint}")

    def tables(self, keys: Sequence[Key], progress: Progress | None = None) -> Iterator[Table]:
        """A column that the file lacks is null. RECORD_TIME is a second for each row."""
        names = {key: self._find(key.path) for key in keys if key.path}
        own = {key: Key(key.kind, name) for key, name in names.items() if name is not None}
        lacking = [key for key in names if key not in own]
        dates = {
            key: Dates(f"{self.path}, column {at.path!r}", partial(self._values, at))
            for key, at in own.items()
            if key.kind == "time"
        }
        now, done = time.time_ns() // 1000, 0
        for part in self._format.parts(list(dict.fromkeys(own.values())), progress):
            columns: dict[Key, Any] = {}
            if not (size := len(next(iter(part.columns.values())))):
                continue
            for key, at in own.items():
                columns |= convert({key.path: part.columns[at]}, [key], now)
                if key in dates:
                    _read_other_dates(part.columns[at], columns[key], dates[key], now)
            for key in lacking:
                columns |= convert({key.path: Coded(np.zeros(size, np.int32), [None])}, [key], now)
            columns[ROW] = np.arange(done + 1, done + size + 1)
            done += size
            if RECORD_TIME in keys:
                columns[RECORD_TIME] = columns[ROW] * SECOND
            if part.lines is not None:
                columns[LINE] = part.lines
            if part.unreadable:
                reasons = [None, *sorted(set(part.unreadable.values()))]
                codes = np.zeros(size, np.int32)
                codes[list(part.unreadable)] = list(map(reasons.index, part.unreadable.values()))
                columns[UNREADABLE] = Coded(codes, reasons)
            yield Table(columns)

    def _find(self, path: str) -> str | None:
        if path not in self._found:
            self._found[path] = self._format.find(path, search=False)
        return self._found[path]

    def _values(self, key: Key) -> Iterator[Any]:
        for part in self._format.parts([key], None):
            column = part.columns[key]
            yield from column.values if isinstance(column, Coded) else as_list(column)


def _format(source: Source, expected: Iterable[str], labels: Iterable[str]) -> Format:
    """Each is imported only when needed, for a quick start."""
    if source.is_parquet:
        from monitor.files.parquet import Parquet

        return Parquet(source)
    if source.is_json:
        from monitor.files.lines import JsonLines

        return JsonLines(source)
    from monitor.files.delimited import Delimited

    return Delimited(source, expected, labels)


def _read_other_dates(column: Column, micros: Ints, dates: Dates, now: int) -> None:
    """Fill in the times that were neither Unix times nor ISO 8601."""
    if len(rows := np.flatnonzero(micros == BAD_TIME)):
        micros[rows] = times(list(map(dates.rewrite, as_list(take(column, rows)))), now)
