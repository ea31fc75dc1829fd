"""From a table to one monitor's events: each row is accepted, filtered out or rejected.

A row that cannot be read is rejected before `where` is applied, and any other fault only after.
A row with several faults is counted once, under the first reason that applies.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from monitor.decode import timestamps, values
from monitor.decode.table import RECORD_KEY, RECORD_TIME, UNREADABLE, Key, Table
from monitor.events import UNLABELLED, Bools, Coded, Events, Ints, LabelEvents, Labels
from monitor.normal_forms import text
from monitor.segments.slots import MISSING, OTHER
from monitor.settings import MonitorSettings

MAX_SEGMENT_VALUE = 256  # characters; a longer value goes to the overflow segment
MAX_WEIGHT = 1e15  # with these two, sums of squared weights neither overflow nor vanish
MIN_WEIGHT = 1e-15

KEY_AS_ID = "@key"

E = TypeVar("E", Events, LabelEvents)
Check = tuple[str, Bools]  # a rejection reason, and the rows that it applies to


@dataclass(frozen=True)
class Selection(Generic[E]):
    events: E
    rows: Ints | slice  # of the table, that became `events`
    filtered: int
    rejected: Mapping[str, Ints]  # rows, by reason

    @property
    def rejected_counts(self) -> dict[str, int]:
        return {reason: len(rows) for reason, rows in self.rejected.items()}


def time_key(timestamp: str | None) -> Key:
    return Key("time", timestamp) if timestamp else RECORD_TIME


def skew_key(time: Key) -> Key:
    """The column that says by how much a feed has set that time back. It is absent if by none."""
    return Key("skew", time.path)


def wanted(settings: MonitorSettings) -> list[Key]:
    """The columns that `select` needs."""
    fields = settings.fields
    keys = [Key("number", fields.score), Key("label", fields.label), time_key(fields.timestamp)]
    keys += [Key("text", path) for path in (*settings.where, *settings.grouping)]
    keys += [_id_key(fields.id)] if settings.labels else []
    keys += [_id_key(fields.entity)] if fields.entity else []
    return keys + [Key("number", p) for p in (fields.weight, *settings.challengers.values()) if p]


def wanted_labels(settings: MonitorSettings) -> list[Key]:
    """The columns that `select_labels` needs: id, label and time."""
    assert settings.labels is not None
    fields = settings.labels.fields
    id_key = _id_key(fields.id or settings.fields.id)
    return [id_key, Key("label", fields.label), time_key(fields.timestamp)]


def select_labels(settings: MonitorSettings, table: Table) -> Selection[LabelEvents]:
    ids, column, time = (table.columns[key] for key in wanted_labels(settings))
    label = labels_of(settings, column)
    rejected: dict[str, Ints] = {}
    is_kept = np.ones(len(table), np.bool_)
    checks = [("missing_label", label == UNLABELLED), ("bad_label", label == values.BAD_LABEL)]
    checks += [("missing_id", ids == 0), *time_checks(time)]
    reject([*unreadable_checks(table), *checks], is_kept, rejected)
    rows: Ints | slice = np.flatnonzero(is_kept) if rejected else slice(None)
    return Selection(LabelEvents(ids[rows], label[rows], time[rows]), rows, 0, rejected)


def select(settings: MonitorSettings, table: Table) -> Selection[Events]:
    rejected: dict[str, Ints] = {}
    is_kept = np.ones(len(table), np.bool_)
    reject(unreadable_checks(table), is_kept, rejected)
    filtered = 0
    for path, allowed in settings.where.items():
        column = table.columns[Key("text", path)]
        options = [allowed] if isinstance(allowed, str) else allowed
        codes = [code for code, value in enumerate(column.values) if values.matches(options, value)]
        before = np.count_nonzero(is_kept)
        is_kept &= column.codes == codes[0] if len(codes) == 1 else np.isin(column.codes, codes)
        filtered += int(before - np.count_nonzero(is_kept))

    # Several models may share a topic, so narrow the rows before looking closer.
    rows: Ints | slice = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    events = _events(settings, table[rows])
    faulty: dict[str, Ints] = {}
    is_kept = np.ones(len(events), np.bool_)
    reject(_checks(events), is_kept, faulty)
    if faulty:
        rows = np.arange(len(table))[rows]
        rejected |= {reason: rows[at] for reason, at in faulty.items()}
        kept = np.flatnonzero(is_kept)
        rows = rows.take(kept)
        events = events[kept]
    return Selection(events, rows, filtered, rejected)


def reject(checks: Iterable[Check], is_kept: Bools, rejected: dict[str, Ints]) -> None:
    """Move rows from `is_kept` to `rejected`, each under the first reason that applies."""
    for reason, applies in checks:
        if len(rows := np.flatnonzero(applies & is_kept)):
            rejected[reason] = rows
            is_kept[rows] = False


def unreadable_checks(table: Table) -> Iterator[Check]:
    if (column := table.columns.get(UNREADABLE)) is not None:
        yield from ((why, column.codes == code) for code, why in enumerate(column.values) if why)


def time_checks(time: Ints) -> Iterator[Check]:
    if len(time) and time.min() < 0:
        yield "missing_timestamp", time == timestamps.MISSING_TIME
        yield "bad_timestamp", time == timestamps.BAD_TIME
        yield "future_timestamp", time == timestamps.FUTURE_TIME


def labels_of(settings: MonitorSettings, column: Coded) -> Labels:
    read = values.label_reader(settings.positive_label, settings.negative_label)
    labels: Labels = np.array([read(value) for value in column.values], np.int8).take(column.codes)
    return labels


def _id_key(path: str | None) -> Key:
    return RECORD_KEY if path in (None, KEY_AS_ID) else Key("id", str(path))


def _checks(events: Events) -> Iterator[Check]:
    if not np.isfinite(events.score).all():
        yield "missing_score", np.isnan(events.score)
        yield "bad_score", np.isinf(events.score)
    yield "bad_label", events.label == values.BAD_LABEL
    yield from time_checks(events.time)
    if events.id is not None:
        yield "missing_id", events.id == 0
    if (weight := events.weight) is not None:
        yield "missing_weight", np.isnan(weight)
        yield "bad_weight", (weight != 0) & ((weight < MIN_WEIGHT) | (weight > MAX_WEIGHT))


def _events(settings: MonitorSettings, table: Table) -> Events:
    fields = settings.fields
    columns = table.columns
    challengers = None
    if settings.challengers:
        scores = np.column_stack([columns[Key("number", p)] for p in settings.challengers.values()])
        challengers = np.where(np.isfinite(scores), scores, np.nan)
    return Events(
        score=columns[Key("number", fields.score)],
        label=labels_of(settings, columns[Key("label", fields.label)]),
        time=columns[time_key(fields.timestamp)],
        segment=_segments(settings, table),
        weight=columns[Key("number", fields.weight)] if fields.weight else None,
        challengers=challengers,
        id=columns[_id_key(fields.id)] if settings.labels else None,
        entity=columns[_id_key(fields.entity)] if fields.entity else None,
    )


def _segments(settings: MonitorSettings, table: Table) -> Coded | None:
    """One column of the combinations of `settings.grouping` that occur, each a tuple of text."""
    columns = [table.columns[Key("text", path)] for path in settings.grouping]
    if not columns:
        return None
    names = [[text(value) or MISSING for value in column.values] for column in columns]
    codes = columns[0].codes
    combined: list[tuple[str, ...]] = [(name,) for name in names[0]]
    for column, more in zip(columns[1:], names[1:], strict=True):
        pairs, inverse = np.unique(
            codes.astype(np.int64) * len(more) + column.codes, return_inverse=True
        )
        combined = [(*combined[p // len(more)], more[p % len(more)]) for p in pairs.tolist()]
        codes = inverse.astype(np.int32)
    if any(len(name) > MAX_SEGMENT_VALUE for own in names for name in own):
        size = len(settings.segment_by)  # a version, after these, overflows on its own
        combined = [_or_other(key[:size]) + _or_other(key[size:]) for key in combined]
    return Coded(codes, combined)


def _or_other(names: tuple[str, ...]) -> tuple[str, ...]:
    is_too_long = any(len(name) > MAX_SEGMENT_VALUE for name in names)
    return (OTHER,) * len(names) if is_too_long else names
