"""`Reading`: one monitor's events from a file, with an account of every row that is not one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from monitor.decode.hints import (
    SHOWN_VALUES,
    as_labels,
    negative_values,
    several_negatives,
    values_seen,
    why_rejected,
)
from monitor.decode.selection import Selection, select, select_labels, wanted, wanted_labels
from monitor.decode.table import Key, Table
from monitor.errors import InputError
from monitor.events import Coded, Events, Ints, LabelEvents
from monitor.files.data_file import LINE, ROW, DataFile
from monitor.files.source import Progress, Source
from monitor.settings import MonitorSettings


@dataclass
class Skipped:
    """The rows that were rejected for one reason."""

    rows: int
    first_row: int  # of the data rows, from 1
    first_line: int | None
    why: str


def open_file(source: Source, settings: MonitorSettings, *more: str) -> DataFile:
    expected = [key.path for key in wanted(settings) if key.path]
    labels = filter(None, (settings.positive_label, settings.negative_label))
    return DataFile(source, [*expected, *more], labels)


def without_join(settings: MonitorSettings, file: DataFile) -> MonitorSettings:
    """For a file that has the labels beside the scores, under either topic's name for them."""
    fields, labels = settings.fields, settings.labels
    if labels and not file.has(fields.label) and file.has(labels.fields.label):
        fields = replace(fields, label=labels.fields.label)
    return replace(settings, fields=fields, labels=None)


class Reading:
    """One pass over a file. Raises `InputError` unless the file fits the settings."""

    def __init__(self, file: DataFile, settings: MonitorSettings) -> None:
        self.file, self.settings = file, settings
        self.rows = self.filtered = self.unlabelled = self.negatives = self.positives = 0
        self.skipped: dict[str, Skipped] = {}
        self._sample = Table({})
        self._negative_values: dict[str, Any] = {}  # the first few, by their one spelling

    @property
    def accepted(self) -> int:
        return self.unlabelled + self.negatives + self.positives

    @property
    def rejected(self) -> dict[str, int]:
        return {reason: skipped.rows for reason, skipped in self.skipped.items()}

    def events(self, progress: Progress | None = None) -> Iterator[tuple[Events, Ints]]:
        """Accepted predictions, and the number of the row that each is."""
        settings, fields = self.settings, self.settings.fields
        for role in "score", "label", "timestamp", "weight":
            if (path := getattr(fields, role)) and not (role == "label" and settings.labels):
                self.file.require(path, f"fields.{role}")
        self._require(settings.segment_by, "segment_by")
        self._require(list(settings.where), "where")
        self._require(list(settings.challengers.values()), "challengers")
        self._require([fields.id] if settings.labels and fields.id else [], "fields.id")
        for table in self.file.tables(wanted(settings), progress):
            selection = select(settings, table)
            self._note(table, selection, settings)
            if len(selection.events):
                yield selection.events, table.columns[ROW][selection.rows]
        self._check(settings.fields.label)

    def labels(self, progress: Progress | None = None) -> Iterator[LabelEvents]:
        """For a file that stands for the label topic."""
        keys = wanted_labels(self.settings)
        for key, role in zip(keys, ("id", "label", "timestamp"), strict=True):
            self.file.require(key.path, f"labels.fields.{role}")
        own = as_labels(self.settings)
        for table in self.file.tables(keys, progress):
            selection = select_labels(self.settings, table)
            self._note(table, selection, own)
            yield selection.events
        self._check(own.fields.label)

    def skipped_lines(self) -> list[str]:
        lines = []
        for reason, skipped in self.skipped.items():
            rows = "1 row" if skipped.rows == 1 else f"{skipped.rows:,} rows"
            line = f" (line {skipped.first_line})" if skipped.first_line else ""
            where = f"first at row {skipped.first_row}{line}"
            lines.append(f"{rows} skipped as {reason}, {where}: {skipped.why}")
        return lines

    def notes(self) -> list[str]:
        note = several_negatives(list(self._negative_values.values()))
        return [note] if note else []

    def _require(self, paths: Sequence[str], setting: str) -> None:
        for path in paths:
            self.file.require(path, setting)

    def _note(self, table: Table, selection: Selection[Any], settings: MonitorSettings) -> None:
        self._sample = self._sample if self.rows else table
        self.rows += len(table)
        self.filtered += selection.filtered
        unlabelled, negatives, positives = np.bincount(selection.events.label + 1, minlength=3)
        self.unlabelled += int(unlabelled)
        self.negatives += int(negatives)
        self.positives += int(positives)
        if len(self._negative_values) <= SHOWN_VALUES:
            column = table.columns[Key("label", settings.fields.label)]
            self._negative_values |= negative_values(settings, column[selection.rows])
        for reason, rows in selection.rejected.items():
            if reason not in self.skipped:
                row = int(table.columns[ROW][rows[0]])
                line = int(table.columns[LINE][rows[0]]) if LINE in table.columns else None
                self.skipped[reason] = Skipped(
                    0, row, line, self._why(reason, settings, table, rows)
                )
            self.skipped[reason].rows += len(rows)

    def _why(self, reason: str, settings: MonitorSettings, table: Table, rows: Ints) -> str:
        fault, _, role = reason.partition("_")
        if fault == "missing":
            return f"no value in {getattr(settings.fields, role)!r}"
        if reason == "total":
            return "a row of sums"
        if reason == "malformed":
            return f"not {self.file.row_shape}"
        return why_rejected(reason, settings, table, rows, self.file.names)

    def _check(self, label: str) -> None:
        """Rejections are counted, unless they show that the settings do not fit the file."""
        path, settings, why = self.file.path, self.settings, "\n  ".join(self.skipped_lines())
        if not self.rows:
            raise InputError(f"{path} has no data rows")
        if self.filtered and not self.accepted and not why:
            seen = (f"{p!r} is {values_seen(self._column('text', p))}" for p in settings.where)
            raise InputError(f"{path}: `where` matches no row: {'; '.join(seen)}")
        if not self.accepted:
            raise InputError(f"{path} has no usable row:\n  {why}")
        unknown = self.rejected.get("bad_label", 0)
        needs_negatives = not (settings.labels and settings.labels.missing == "negative")
        is_one_class = not self.positives or (needs_negatives and not self.negatives)
        if unknown and (is_one_class or (unknown > self.accepted and not settings.negative_label)):
            raise InputError(f"{path} has unknown labels:\n  {why}")
        if settings.positive_label is not None and self.negatives and not self.positives:
            column = self._column("label", label)
            if len({column.values[code] for code in np.unique(column.codes).tolist()} - {None}) > 1:
                raise InputError(
                    f"{path}: no row has the positive_label {settings.positive_label!r}: "
                    f"{label!r} is {values_seen(column)}"
                )

    def _column(self, kind: str, path: str) -> Coded:
        column: Coded = self._sample.columns[Key(kind, path)]
        return column
