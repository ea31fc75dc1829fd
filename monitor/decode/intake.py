"""`Intake`: one monitor's account of the rows of one topic or file.

Every command passes its tables through an intake, so all of them accept, filter and reject alike.
Each row is counted once: rows = accepted + filtered + rejected. A record that holds a list of
predictions has a row for each. Beside the counts, an intake keeps
what the hints in `monitor.decode.problems` go by: a sample of rows, the labels that count as
negative, and how far ahead the producer's clock is.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np

from monitor.decode.hints import SHOWN_VALUES, values_seen
from monitor.decode.items import neighbour_keys
from monitor.decode.selection import Selection, select, select_labels, skew_key, time_key
from monitor.decode.table import Key, Table
from monitor.decode.values import label_reader
from monitor.events import NEGATIVE, POSITIVE, Coded, Events, Ints, LabelEvents
from monitor.normal_forms import label_text
from monitor.settings import MonitorSettings

RECENT_RECORDS = 1000  # "recent" means at least this many of the newest records
FEW_EVENTS = 20  # fewer say nothing about a stream


class TableOrigin(Protocol):
    """A topic's decoder, or a file."""

    def field_names(self) -> Sequence[str]: ...

    def explain(self, reason: str, settings: MonitorSettings, table: Table, rows: Ints) -> str:
        """Words for why these rows were rejected."""


@dataclass(frozen=True)
class Rejection:
    """An example of one reason for rejecting rows."""

    explanation: str
    row: Table | None  # the first that the explanation is about, if it was seen in this process


class Intake:
    def __init__(self, settings: MonitorSettings, origin: TableOrigin) -> None:
        """For a topic or file of labels, `settings` are those from `as_labels`."""
        self.settings = settings
        self.origin = origin
        self.rows = 0
        self.accepted = 0
        self.positives = 0
        self.negatives = 0
        self.filtered = 0
        self.rejected: Counter[str] = Counter()  # by reason
        self.examples: dict[str, Rejection] = {}  # by reason
        self.unreported: Counter[str] = Counter()  # rejections since `mark_reported`, by reason
        # The first few labels that are negative only because they are not `positive_label`.
        self.negative_labels: dict[str, Any] = {}  # by their normal form
        self.partly_read = 0  # events whose records seem to hold predictions that are not read
        self.unread_path = ""  # the path that would give those
        self._sample = Table({})
        self._skew = 0
        self._skewed_events = 0
        self._last_skewed = 0  # the value of `accepted` when one was last seen

    @property
    def unlabelled(self) -> int:
        return self.accepted - self.positives - self.negatives

    @property
    def skew(self) -> int:
        """How far ahead of real time recent events were stamped. A few strays do not count."""
        return self._skew if self._skewed_events >= min(FEW_EVENTS, self.accepted) else 0

    def take_events(self, table: Table) -> Selection[Events]:
        selection = select(self.settings, table)
        self._count(selection)
        self._note_unread(selection)
        return selection

    def take_labels(self, table: Table) -> Selection[LabelEvents]:
        selection = select_labels(self.settings, table)
        self._count(selection)
        return selection

    def reject(self, reason: str, count: int, explanation: str) -> None:
        """Count rows that were rejected elsewhere, as by a worker."""
        self.examples[reason] = Rejection(explanation, None)
        self.rows += count
        self.rejected[reason] += count
        self.unreported[reason] += count

    def mark_reported(self, reason: str) -> None:
        """The next rejection for this reason becomes its example."""
        del self.unreported[reason]

    def values_seen(self, kind: str, path: str) -> str | None:
        """Words for the most frequent values of a field in recent rows, if any were read."""
        column = self._sample.columns.get(Key(kind, path))
        return None if column is None else values_seen(column)

    def _count(self, selection: Selection[Any]) -> None:
        table = selection.table
        label = selection.events.label
        self.rows += len(table)
        self.accepted += len(label)
        self.positives += int(np.count_nonzero(label == POSITIVE))
        self.negatives += int(np.count_nonzero(label == NEGATIVE))
        self.filtered += selection.filtered
        for reason, rows in selection.rejected.items():
            if reason not in self.unreported:
                explanation = self.origin.explain(reason, self.settings, table, rows)
                self.examples[reason] = Rejection(explanation, table[rows[:1]].detached())
            self.rejected[reason] += len(rows)
            self.unreported[reason] += len(rows)
        self._keep_sample(table)
        self._note_negative_labels(table, selection.rows)
        self._note_skew(table, selection.rows)

    def _note_unread(self, selection: Selection[Events]) -> None:
        if not (keys := neighbour_keys(self.settings)):
            return
        flags = np.array([selection.table.columns[key][selection.rows] for key in keys])
        if events := int(np.count_nonzero(flags.any(axis=0))):
            self.partly_read += events
            self.unread_path = keys[int(flags.any(axis=1).argmax())].path

    def _keep_sample(self, table: Table) -> None:
        settings = self.settings
        keys = [Key("text", path) for path in (*settings.where, *settings.grouping)]
        keys.append(Key("label", settings.fields.label))
        rows = np.arange(max(0, len(table) - RECENT_RECORDS), len(table))
        self._sample = Table({k: table.columns[k][rows] for k in keys if k in table.columns})

    def _note_negative_labels(self, table: Table, rows: Ints | slice) -> None:
        settings = self.settings
        if settings.positive_label is None or len(self.negative_labels) > SHOWN_VALUES:
            return
        column: Coded = table.columns[Key("label", settings.fields.label)]
        read = label_reader(settings.positive_label, settings.negative_label)

        def is_new(value: Any) -> bool:
            return read(value) == NEGATIVE and label_text(value) not in self.negative_labels

        if any(map(is_new, column.values)):  # which includes those of rows that were left out
            codes = np.flatnonzero(np.bincount(column.codes[rows])).tolist()
            new = filter(is_new, (column.values[code] for code in codes))
            for value in islice(new, SHOWN_VALUES + 1):
                self.negative_labels[label_text(value)] = value

    def _note_skew(self, table: Table, rows: Ints | slice) -> None:
        key = skew_key(time_key(self.settings.fields.timestamp))
        skew = table.columns[key][rows] if key in table.columns else np.zeros(0)
        skewed = skew[skew > 0]
        if len(skewed):
            self._skew = int(np.median(skewed))
            self._skewed_events += len(skewed)
            self._last_skewed = self.accepted
        elif self.accepted - self._last_skewed >= RECENT_RECORDS:
            self._skew = 0
            self._skewed_events = 0
