"""`Reading`: one pass over a file for one monitor, with an account of every row.

The rows go through the same `Intake` as a topic's. What is particular to a file is that it ends,
so settings that do not fit it are an error rather than a problem.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from monitor.decode.hints import (
    SettingName,
    as_config_key,
    as_labels,
    list_values,
    several_negatives,
)
from monitor.decode.intake import Intake
from monitor.decode.problems import as_notes, partly_read
from monitor.decode.selection import wanted, wanted_labels
from monitor.decode.table import KINDS
from monitor.errors import InputError
from monitor.events import Events, Ints, LabelEvents
from monitor.files.data_file import LINE, ROW, DataFile
from monitor.files.source import ProgressCallback, Source
from monitor.settings import MonitorSettings


@dataclass(frozen=True)
class SkippedRows:
    """The rows that were rejected for one reason."""

    rows: int
    first_row: int  # of the data rows, from 1
    first_line: int | None
    why: str


def open_file(
    source: Source, settings: MonitorSettings, *more: str, name: SettingName = as_config_key
) -> DataFile:
    """`more` are columns that the file may have beside those in `settings`."""
    expected = [key.path for key in wanted(settings) if key.path and key.kind in KINDS]
    labels = filter(None, (settings.positive_label, settings.negative_label))
    return DataFile(source, [*expected, *more], labels, name)


def without_join(settings: MonitorSettings, file: DataFile) -> MonitorSettings:
    """For a file that has the labels beside the scores, under either topic's name for them."""
    fields = settings.fields
    labels = settings.labels
    if labels and not file.has(fields.label) and file.has(labels.fields.label):
        fields = replace(fields, label=labels.fields.label)
    return replace(settings, fields=fields, labels=None)


class Reading:
    """Call `events` once, or `labels` if the file stands for the label topic (`of_labels`).

    Both raise `InputError` unless the file fits the settings.
    """

    def __init__(self, file: DataFile, settings: MonitorSettings, of_labels: bool = False) -> None:
        self.file = file
        self.settings = settings
        self.intake = Intake(as_labels(settings) if of_labels else settings, file)

    def events(self, progress: ProgressCallback | None = None) -> Iterator[tuple[Events, Ints]]:
        """Accepted predictions, and the number of the row that each is."""
        for path, setting in self._needed_columns():
            if path:
                self.file.require(path, setting)
        for table in self.file.tables(wanted(self.settings), progress):
            selection = self.intake.take_events(table)
            if len(selection.events):
                yield selection.events, selection.table.columns[ROW][selection.rows]
        self._check_fit()

    def labels(self) -> Iterator[LabelEvents]:
        keys = wanted_labels(self.settings)
        for key, role in zip(keys, ("id", "label", "timestamp"), strict=False):
            self.file.require(key.path, f"labels.fields.{role}")
        for path in self.settings.labels.retract if self.settings.labels else ():
            self.file.require(path, "labels.retract")
        for table in self.file.tables([key for key in keys if key.path]):
            yield self.intake.take_labels(table).events
        self._check_fit()

    def skipped(self) -> dict[str, SkippedRows]:
        """By reason."""
        found = {}
        for reason, example in self.intake.examples.items():
            assert example.row is not None
            columns = example.row.columns
            found[reason] = SkippedRows(
                rows=self.intake.rejected[reason],
                first_row=int(columns[ROW][0]),
                first_line=int(columns[LINE][0]) if LINE in columns else None,
                why=example.explanation,
            )
        return found

    def skipped_lines(self) -> list[str]:
        lines = []
        for reason, skipped in self.skipped().items():
            rows = "1 row" if skipped.rows == 1 else f"{skipped.rows:,} rows"
            line = f" (line {skipped.first_line})" if skipped.first_line else ""
            where = f"first at row {skipped.first_row}{line}"
            lines.append(f"{rows} skipped as {reason}, {where}: {skipped.why}")
        return lines

    def notes(self) -> list[str]:
        note = several_negatives(self.intake.negative_labels.values(), self.file.setting_name)
        return ([note] if note else []) + as_notes({"partly_read": partly_read(self.intake)})

    def _needed_columns(self) -> Iterator[tuple[str | None, str]]:
        """Each with the setting that names it."""
        settings = self.settings
        fields = settings.fields
        yield fields.score, "fields.score"
        yield (fields.id, "fields.id") if settings.labels else (fields.label, "fields.label")
        yield fields.timestamp, "fields.timestamp"
        yield fields.weight, "fields.weight"
        yield fields.score_of, "fields.score_of"
        yield from ((path, "segment_by") for path in settings.segment_by)
        yield from ((path, "where") for path in settings.where)
        yield from ((path, "challengers") for path in settings.challengers.values())

    def _check_fit(self) -> None:
        """Rejections are only counted, unless they show that the settings do not fit the file."""
        path = self.file.path
        intake = self.intake
        settings = intake.settings
        why = "\n  ".join(self.skipped_lines())
        if not intake.rows:
            raise InputError(f"{path} has no data rows")
        if intake.filtered == intake.rows:
            seen = (f"{field!r} is {intake.values_seen('text', field)}" for field in settings.where)
            raise InputError(f"{path}: `where` matches no row: {'; '.join(seen)}")
        if not intake.accepted:
            raise InputError(f"{path} has no usable row:\n  {why}")

        unknown = intake.rejected["bad_label"]
        needs_negatives = not (settings.labels and settings.labels.missing == "negative")
        is_one_class = not intake.positives or (needs_negatives and not intake.negatives)
        are_most_unknown = unknown > intake.accepted and not settings.negative_label
        if unknown and (is_one_class or are_most_unknown):
            raise InputError(f"{path} has unknown labels:\n  {why}")
        if not intake.positives and len(intake.negative_labels) > 1:
            raise InputError(
                f"{path}: no row has the {self.file.setting_name('positive_label')} "
                f"{settings.positive_label!r}: {settings.fields.label!r} is "
                f"{list_values(intake.negative_labels.values())}"
            )
