"""`HistoryFile`: past events, checked and ready to be played in the order that they happened."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from monitor.config.paths import KEY
from monitor.core.monitor import BATCH
from monitor.decode.selection import wanted_labels
from monitor.decode.timestamps import COMPACT_DATES, DAYS_SINCE_1970
from monitor.errors import InputError
from monitor.events import DAY, SECOND, LabelEvents, stable_order
from monitor.files.data_file import TIMESTAMP, DataFile
from monitor.files.reading import Reading, open_file, without_join
from monitor.files.row_order import NumberedEvents, RowOrder, by_time, in_even_pieces
from monitor.files.source import ProgressCallback, Source
from monitor.settings import MonitorSettings

PIECES = 300  # each gives one point of a chart
SMALLEST_PIECE = 25  # events
MAX_HELD = 2_000_000  # events; a larger file is read a second time
MAX_SORTED = 30_000_000  # rows; sorting holds them all in memory
DATES_AS_NUMBERS = {
    "a spreadsheet's day numbers": (36_526, 55_153),  # the years 2000 to 2050
    "days since 1970": DAYS_SINCE_1970,
    "dates written as YYYYMMDD": COMPACT_DATES,
}
ID_COLUMNS = ("key", "id")  # the first that a file has stands in for a Kafka record's key


class HistoryFile:
    """Reads the file once, so that all that is wrong with it shows before the replay starts."""

    def __init__(
        self,
        source: Source,
        labels: Source | None,
        settings: MonitorSettings,
        progress: ProgressCallback | None,
    ) -> None:
        file = open_file(source, settings, TIMESTAMP)
        timestamp = settings.fields.timestamp or (TIMESTAMP if file.has(TIMESTAMP) else None)
        settings = replace(
            settings, fields=replace(settings.fields, timestamp=timestamp), challengers={}
        )
        self.label_reading = _label_reading(labels, file, settings) if labels else None
        if self.label_reading:
            settings = self.label_reading.settings
            self.labels = _in_time_order(self.label_reading.labels())
        elif settings.labels:
            settings = without_join(settings, file)
            file.require(settings.fields.label, "give the labels' own file with --labels")
        self.settings = settings
        self.reading = Reading(file, settings)
        self.order = RowOrder()
        self._held: list[NumberedEvents] = []  # the whole file, or none of it
        for piece in self.reading.events(progress):
            self.order.add(piece[0])
            self._held = [*self._held, piece] if self.order.events <= MAX_HELD else []
        self._was_sorted = self.order.needs_sorting
        if self._was_sorted:
            self._sort()
        self._refuse_day_numbers()

    @property
    def is_timed(self) -> bool:
        return self.settings.fields.timestamp is not None

    @property
    def grouped_by(self) -> str | None:
        return self.order.grouped_by(self.reading.intake.positives, self.reading.intake.negatives)

    def pieces(self) -> Iterator[NumberedEvents]:
        size = min(max(self.order.events // PIECES, SMALLEST_PIECE), BATCH)
        return in_even_pieces(self._read_again(), size)

    def notes(self) -> Iterator[str]:
        if not self.is_timed:
            yield (
                f"The file has no {TIMESTAMP!r} column and fields.timestamp is not set, so its "
                "rows were taken as one event a second, in the order of the file."
            )
        elif self.order.clock.latest < 365 * DAY:
            yield "Every time is in 1970: numbers are read as Unix times."
        if self._was_sorted:
            yield "The file is not in time order, so its rows were sorted by time first."
        if self.grouped_by:
            yield (
                f"Rows seem to be grouped by {self.grouped_by}. If that is not how the events "
                "arrived, the alerts and windows mean little."
            )

    def _read_again(self) -> Iterable[NumberedEvents]:
        return self._held or Reading(self.reading.file, self.settings).events()

    def _refuse_day_numbers(self) -> None:
        first = self.order.clock.start / SECOND
        last = self.order.clock.latest / SECOND
        for form, (low, high) in DATES_AS_NUMBERS.items():
            if self.is_timed and low <= first <= last <= high:
                raise InputError(
                    f"{self.reading.file.path}: the times in {self.settings.fields.timestamp!r}, "
                    f"such as {first:.8g}, are ambiguous: they look like {form} rather than Unix "
                    "times. Format the column as YYYY-MM-DD hh:mm:ss and save it again"
                )

    def _sort(self) -> None:
        if self.order.events > MAX_SORTED:
            raise InputError(
                f"{self.reading.file.path} is not in time order, and has more than the "
                f"{MAX_SORTED:,} rows that can be sorted here. Sort it by time, oldest first"
            )
        self._held = [by_time(self._read_again())]
        self.order = RowOrder()
        self.order.add(self._held[0][0])


def _label_reading(source: Source, predictions: DataFile, settings: MonitorSettings) -> Reading:
    """With settings that name columns where the daemon would use a record's key or time."""
    if (labels := settings.labels) is None:
        raise InputError(f"--labels needs a monitor with `labels:`, and {settings.name} has none")
    names = [key.path for key in wanted_labels(settings) if key.path]
    file = open_file(source, settings, *names, TIMESTAMP, *ID_COLUMNS)
    fields = replace(
        settings.fields,
        id=_id_column(predictions, settings.fields.id),
        timestamp=settings.fields.timestamp or TIMESTAMP,
    )
    own = replace(
        labels.fields,
        id=_id_column(file, labels.fields.id or settings.fields.id),
        timestamp=labels.fields.timestamp or TIMESTAMP,
    )
    settings = replace(settings, fields=fields, labels=replace(labels, fields=own))
    return Reading(file, settings, of_labels=True)


def _id_column(file: DataFile, path: str | None) -> str:
    if path is not None and path != KEY:
        return path
    return next(filter(file.has, ID_COLUMNS), ID_COLUMNS[-1])


def _in_time_order(batches: Iterable[LabelEvents]) -> LabelEvents:
    columns = zip(*((batch.id, batch.label, batch.time) for batch in batches), strict=True)
    id, label, time = map(np.concatenate, columns)
    order = stable_order(time)
    return LabelEvents(id[order], label[order], time[order])
