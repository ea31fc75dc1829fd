"""`DataFile`: a file of any format, as the same tables that Kafka's records become."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from monitor.decode.columns import Column, as_list, take
from monitor.decode.hints import SettingName, as_config_key, fields_seen, why_rejected
from monitor.decode.lists import items_of
from monitor.decode.table import RECORD_TIME, UNREADABLE, Key, Table, convert
from monitor.decode.timestamps import BAD_TIME, times
from monitor.errors import InputError
from monitor.events import SECOND, Coded, Ints
from monitor.files.dates import Dates
from monitor.files.source import FileFormat, ProgressCallback, Source
from monitor.settings import MonitorSettings

ROW = Key("row", "")  # of the data rows, from 1
LINE = Key("line", "")  # from 1; Parquet has no lines
TIMESTAMP = "timestamp"  # the column that stands in for a Kafka record's time


class DataFile:
    def __init__(
        self,
        source: Source,
        expected: Iterable[str],
        labels: Iterable[str] = (),
        setting_name: SettingName = as_config_key,
    ) -> None:
        """`expected` names help to find the header. `labels` are the classes the user named."""
        self.path = source.path
        self.setting_name = setting_name
        self._format = _open_format(source, expected, labels)
        self._columns: dict[str, str | None] = {}  # the file's own name for each path

    def has(self, path: str) -> bool:
        return self._find(path) is not None

    def require(self, path: str, setting: str) -> None:
        """Look for the column in the whole file if need be. `setting` is what names it."""
        self._columns[path] = self._find(path) or self._format.find(path, search=True)
        if self._columns[path] is None:
            hint = fields_seen(self.field_names(), path, "Columns found")
            setting = self.setting_name(setting)
            raise InputError(f"{self.path} has no column {path!r} ({setting}). {hint}")

    def field_names(self) -> list[str]:
        return [name for name in self._format.names if name]

    def explain(self, reason: str, settings: MonitorSettings, table: Table, rows: Ints) -> str:
        fault, _, role = reason.partition("_")
        if fault == "missing":
            return f"no value in {getattr(settings.fields, role)!r}"
        if reason == "total":
            return "a row of sums"
        if reason == "malformed":
            return f"not {self._format.row_shape}"
        return why_rejected(reason, settings, table, rows, self.field_names(), self.setting_name)

    def tables(
        self, keys: Sequence[Key], progress: ProgressCallback | None = None
    ) -> Iterator[Table]:
        """A column that the file lacks is null. RECORD_TIME is a second for each row."""
        names = {key: self._find(key.path) for key in keys if key.path}
        in_file = {key: Key(key.kind, name) for key, name in names.items() if name is not None}
        dates = {
            key: Dates(f"{self.path}, column {own.path!r}", partial(self._values, own))
            for key, own in in_file.items()
            if key.kind == "time"
        }
        now = time.time_ns() // 1000
        rows_before = 0
        for part in self._format.parts(list(dict.fromkeys(in_file.values())), progress):
            size = len(next(iter(part.columns.values())))
            if not size:
                continue
            columns: dict[Key, Any] = {}
            for key in names:
                raw = part.columns[in_file[key]] if key in in_file else _nulls(size)
                columns |= convert({key.path: raw}, [key], now)
                if key in dates:
                    _read_other_dates(items_of(raw), items_of(columns[key]), dates[key], now)
            columns[ROW] = np.arange(rows_before + 1, rows_before + size + 1)
            rows_before += size
            if RECORD_TIME in keys:
                columns[RECORD_TIME] = columns[ROW] * SECOND
            if part.lines is not None:
                columns[LINE] = part.lines
            if part.unreadable:
                columns[UNREADABLE] = _reasons(part.unreadable, size)
            yield Table(columns)

    def _find(self, path: str) -> str | None:
        if path not in self._columns:
            self._columns[path] = self._format.find(path, search=False)
        return self._columns[path]

    def _values(self, key: Key) -> Iterator[Any]:
        for part in self._format.parts([key], None):
            column = items_of(part.columns[key])
            yield from column.values if isinstance(column, Coded) else as_list(column)


def _open_format(source: Source, expected: Iterable[str], labels: Iterable[str]) -> FileFormat:
    """Each is imported only when needed, for a quick start."""
    if source.is_parquet:
        from monitor.files.parquet import Parquet

        return Parquet(source)
    if source.is_json:
        from monitor.files.lines import JsonLines

        return JsonLines(source)
    from monitor.files.delimited import Delimited
    from monitor.files.json_cells import JsonCells

    return JsonCells(Delimited(source, expected, labels))


def _nulls(size: int) -> Coded:
    return Coded(np.zeros(size, np.int32), [None])


def _reasons(by_row: Mapping[int, str], size: int) -> Coded:
    reasons = [None, *sorted(set(by_row.values()))]
    codes = np.zeros(size, np.int32)
    codes[list(by_row)] = list(map(reasons.index, by_row.values()))
    return Coded(codes, reasons)


def _read_other_dates(column: Column, micros: Ints, dates: Dates, now: int) -> None:
    """Fill in the times that were neither Unix times nor ISO 8601."""
    if len(rows := np.flatnonzero(micros == BAD_TIME)):
        micros[rows] = times(list(map(dates.rewrite, as_list(take(column, rows)))), now)
