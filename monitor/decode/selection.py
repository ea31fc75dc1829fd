"""From a table to one monitor's events: each row is accepted, filtered out or rejected.

A row that cannot be read is rejected before `where` is applied, and any other fault only after.
A row with several faults is counted once, under the first reason that applies.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from monitor.config.paths import KEY, spreads, with_step
from monitor.decode import timestamps, values
from monitor.decode.ids import NO_ID, at_positions
from monitor.decode.items import LIST_FAULT, LIST_SIZE, POSITION, neighbour_keys, spread
from monitor.decode.table import RECORD_KEY, RECORD_TIME, UNREADABLE, Key, Table
from monitor.events import (
    NEGATIVE,
    RETRACTED,
    UNLABELLED,
    Bools,
    Coded,
    Events,
    Floats,
    Ints,
    LabelEvents,
    Labels,
)
from monitor.normal_forms import text
from monitor.segments.slots import MISSING, OTHER
from monitor.settings import Conditions, MonitorSettings

MAX_SEGMENT_VALUE = 256  # characters; a longer value goes to the overflow segment
MAX_WEIGHT = 1e15  # with these two, sums of squared weights neither overflow nor vanish
MIN_WEIGHT = 1e-15
DECIMALS = 15  # so that 1 - 0.9 is 0.1, and is flagged at that threshold

E = TypeVar("E", Events, LabelEvents)
Check = tuple[str, Bools]  # a rejection reason, and the rows that it applies to


@dataclass(frozen=True)
class Selection(Generic[E]):
    events: E
    table: Table  # with a row for each item, where the one given had lists
    rows: Ints | slice  # of that table, that became `events`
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
    keys += [Key("label", fields.score_of)] if fields.score_of else []
    keys += neighbour_keys(settings)
    return keys + [Key("number", p) for p in (fields.weight, *settings.challengers.values()) if p]


def wanted_labels(settings: MonitorSettings) -> list[Key]:
    """The columns that `select_labels` needs. The first three are the id, label and time."""
    assert settings.labels is not None
    fields = settings.labels.fields
    id_key = _id_key(fields.id or settings.fields.id)
    keys = [id_key, Key("label", fields.label), time_key(fields.timestamp)]
    if retract := settings.labels.retract:
        keys += [Key("text", path) for path in retract]
        keys += [*_deleted_id_keys(id_key.path), RECORD_TIME]
    return keys


def select_labels(settings: MonitorSettings, table: Table) -> Selection[LabelEvents]:
    assert settings.labels is not None
    keys = wanted_labels(settings)
    table = spread(table, keys)
    ids, column, time = (table.columns[key] for key in keys[:3])
    label = labels_of(settings, column, settings.defaults.label)
    if LIST_SIZE in table.columns and spreads(keys[1].path):
        label[table.columns[LIST_SIZE] == 0] = UNLABELLED
    if settings.labels.retract:
        is_retraction = _meets(settings.labels.retract, table)
        label[is_retraction] = RETRACTED
        for key in _deleted_id_keys(keys[0].path):
            ids = np.where(is_retraction & (ids == NO_ID), table.columns[key], ids)
        if RECORD_TIME in table.columns:  # a file has none
            lacks_time = is_retraction & (time == timestamps.MISSING_TIME)
            time = np.where(lacks_time, table.columns[RECORD_TIME], time)
    if POSITION in table.columns and _matches_by_position(settings):
        ids = at_positions(ids, table.columns[POSITION])
    rejected: dict[str, Ints] = {}
    is_kept = np.ones(len(table), np.bool_)
    checks = [*_reasons(table, UNREADABLE), *_reasons(table, LIST_FAULT)]
    checks += [("missing_label", label == UNLABELLED), ("bad_label", label == values.BAD_LABEL)]
    checks += [("missing_id", ids == NO_ID), *time_checks(time)]
    reject(checks, is_kept, rejected)
    rows: Ints | slice = np.flatnonzero(is_kept) if rejected else slice(None)
    return Selection(LabelEvents(ids[rows], label[rows], time[rows]), table, rows, 0, rejected)


def select(settings: MonitorSettings, table: Table) -> Selection[Events]:
    table = spread(table, wanted(settings))
    rejected: dict[str, Ints] = {}
    is_kept = np.ones(len(table), np.bool_)
    reject(_reasons(table, UNREADABLE), is_kept, rejected)
    readable = np.count_nonzero(is_kept)
    if settings.where:
        conditions = settings.where
        if LIST_FAULT in table.columns:  # such a row's first item does not speak for the others
            shared = {path: allowed for path, allowed in conditions.items() if not spreads(path)}
            is_faulty = table.columns[LIST_FAULT].codes > 0
            is_kept &= np.where(is_faulty, _meets(shared, table), _meets(conditions, table))
        else:
            is_kept &= _meets(conditions, table)
    filtered = int(readable - np.count_nonzero(is_kept))

    # Several models may share a topic, so narrow the rows before looking closer.
    rows: Ints | slice = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    narrowed = table[rows]
    events = _events(settings, narrowed)
    faulty: dict[str, Ints] = {}
    is_kept = np.ones(len(events), np.bool_)
    reject(chain(_record_checks(settings, narrowed), _checks(events)), is_kept, faulty)
    if faulty:
        rows = np.arange(len(table))[rows]
        rejected |= {reason: rows[at] for reason, at in faulty.items()}
        kept = np.flatnonzero(is_kept)
        rows = rows.take(kept)
        events = events[kept]
    return Selection(events, table, rows, filtered, rejected)


def reject(checks: Iterable[Check], is_kept: Bools, rejected: dict[str, Ints]) -> None:
    """Move rows from `is_kept` to `rejected`, each under the first reason that applies."""
    for reason, applies in checks:
        if len(rows := np.flatnonzero(applies & is_kept)):
            rejected[reason] = rows
            is_kept[rows] = False


def _meets(conditions: Conditions, table: Table) -> Bools:
    meets = np.ones(len(table), np.bool_)
    for path, allowed in conditions.items():
        column = table.columns[Key("text", path)]
        options = [allowed] if isinstance(allowed, str) else allowed
        codes = [code for code, value in enumerate(column.values) if values.matches(options, value)]
        meets &= column.codes == codes[0] if len(codes) == 1 else np.isin(column.codes, codes)
    return meets


def _reasons(table: Table, key: Key) -> Iterator[Check]:
    """The checks from a column of rejection reasons, which the table may lack."""
    if (column := table.columns.get(key)) is not None:
        yield from ((why, column.codes == code) for code, why in enumerate(column.values) if why)


def time_checks(time: Ints) -> Iterator[Check]:
    if len(time) and time.min() < 0:
        yield "missing_timestamp", time == timestamps.MISSING_TIME
        yield "bad_timestamp", time == timestamps.BAD_TIME
        yield "future_timestamp", time == timestamps.FUTURE_TIME
        yield "ambiguous_timestamp", time == timestamps.DATE_AS_NUMBER


def labels_of(settings: MonitorSettings, column: Coded, default: str | None = None) -> Labels:
    read = values.label_reader(settings.positive_label, settings.negative_label, default)
    labels: Labels = np.array([read(value) for value in column.values], np.int8).take(column.codes)
    return labels


def _id_key(path: str | None) -> Key:
    return RECORD_KEY if path in (None, KEY) else Key("id", str(path))


def _deleted_id_keys(path: str) -> list[Key]:
    """Where the id of a deleted row is, if that of other changes is in Debezium's `after`.

    >>> [key.path for key in _deleted_id_keys("payload.after.id")]
    ['payload.before.id', '@key.payload.id']
    """
    steps = path.split(".")
    if "after" not in steps[:-1]:
        return []
    at = steps.index("after")
    in_key = [] if spreads(path) else [Key("id", ".".join([KEY, *steps[:at], *steps[at + 1 :]]))]
    return [Key("id", with_step(path, at, "before")), *in_key]


def _matches_by_position(settings: MonitorSettings) -> bool:
    """Whether a list of labels under one id goes with the list of predictions under that id."""
    if settings.labels is None:
        return False
    fields = settings.labels.fields
    return spreads(fields.label) and not spreads(fields.id or settings.fields.id)


def _record_checks(settings: MonitorSettings, table: Table) -> Iterator[Check]:
    """The checks that the events alone cannot show."""
    yield from _reasons(table, LIST_FAULT)
    if settings.labels and LIST_SIZE in table.columns:
        # The join would take all but the first for duplicates.
        told_apart = any(map(spreads, (settings.fields.id, *settings.grouping)))
        if not (told_apart or _matches_by_position(settings)):
            yield "shared_id", table.columns[LIST_SIZE] > 1
    if path := settings.fields.score_of:
        classes = labels_of(settings, table.columns[Key("label", path)])
        yield "missing_score_of", classes == UNLABELLED
        yield "bad_score_of", classes == values.BAD_LABEL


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
    ids = columns[_id_key(fields.id)] if settings.labels else None
    if ids is not None and POSITION in columns and _matches_by_position(settings):
        ids = at_positions(ids, columns[POSITION])
    # With a join, the default is for the label topic.
    default_label = None if settings.labels else settings.defaults.label
    return Events(
        score=_scores(settings, table),
        label=labels_of(settings, columns[Key("label", fields.label)], default_label),
        time=columns[time_key(fields.timestamp)],
        segment=_segments(settings, table),
        weight=_numbers(table, fields.weight, settings.defaults.weight) if fields.weight else None,
        challengers=challengers,
        id=ids,
        entity=columns[_id_key(fields.entity)] if fields.entity else None,
    )


def _numbers(table: Table, path: str, default: float | None) -> Floats:
    numbers: Floats = table.columns[Key("number", path)]
    return numbers if default is None else np.where(np.isnan(numbers), default, numbers)


def _scores(settings: MonitorSettings, table: Table) -> Floats:
    """A probability of the negative class becomes that of the positive one."""
    scores = _numbers(table, settings.fields.score, settings.defaults.score)
    if LIST_SIZE in table.columns and spreads(settings.fields.score):
        scores = np.where(table.columns[LIST_SIZE] == 0, np.nan, scores)
    if (path := settings.fields.score_of) is None:
        return scores
    is_negative = labels_of(settings, table.columns[Key("label", path)]) == NEGATIVE
    scores = np.where(is_negative, np.round(1 - scores, DECIMALS), scores)
    return np.where((scores < 0) | (scores > 1), np.inf, scores)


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
