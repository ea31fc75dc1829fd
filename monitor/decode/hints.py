"""Words for why rows were rejected or left out. They quote no more of an event than a label."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from monitor.decode.selection import KEY_AS_ID
from monitor.decode.table import Key, Table
from monitor.decode.values import label_reader
from monitor.errors import guess
from monitor.events import NEGATIVE, Coded, Ints
from monitor.normal_forms import label_text, text
from monitor.settings import Fields, MonitorSettings

SHOWN_VALUES, SHOWN_FIELDS, LONGEST_FIELD = 6, 30, 60


def why_rejected(
    reason: str, settings: MonitorSettings, table: Table, rows: Ints, names: Sequence[str]
) -> str:
    """`names` are the fields that were seen."""
    fields = settings.fields
    is_labels = settings.labels is not None and settings.labels.topic == settings.topic
    section = "labels.fields" if is_labels else "fields"
    fault, _, role = reason.partition("_")
    path = getattr(fields, role, None)
    if reason == "missing_id" and path in (None, KEY_AS_ID):
        return f"the record has no key. Set {section}.id to the id field. {fields_seen(names)}"
    if fault == "missing" and path:
        return f"they have no value in {path!r} ({section}.{role}). {fields_seen(names, path)}"
    if reason == "bad_label":
        seen = values_seen(table.columns[Key("label", fields.label)][rows])
        if settings.positive_label is not None:
            return f"{fields.label!r} is {seen}, which is neither positive_label nor negative_label"
        return (
            f"{fields.label!r} is {seen}, and only 1/0, true/false and yes/no are understood. "
            "Set positive_label to the value that means positive"
        )
    return {
        "bad_score": f"{fields.score!r} is not a finite number. If it is a list, name an item "
        f"of it, as in {fields.score + '.1'!r}",
        "bad_weight": f"{fields.weight!r} is negative, not a number, or outside 1e-15 to 1e15",
        "bad_timestamp": f"{fields.timestamp!r} is neither a Unix time nor ISO 8601",
        "missing_timestamp": f"the record has no time. Set {section}.timestamp",
        "future_timestamp": "their time is over 5 minutes ahead of this machine's clock. "
        "A time without a zone is read as UTC",
        "too_large": "a value may have at most 1 MiB",
        "too_deep": "the value is nested too deeply",
        "tombstone": "the record's value is null",
    }.get(reason, f"the value cannot be read as {settings.format}")


def as_labels(settings: MonitorSettings) -> MonitorSettings:
    """The settings with the label topic's fields and format, for `why_rejected`."""
    assert settings.labels is not None
    own = settings.labels.fields
    fields = Fields(label=own.label, timestamp=own.timestamp, id=own.id or settings.fields.id)
    format = settings.labels.format or settings.format
    return replace(settings, topic=settings.labels.topic, fields=fields, format=format)


def fields_seen(names: Sequence[str], wanted: str = "") -> str:
    if not names:
        return "No fields were seen."
    names = [name[:LONGEST_FIELD] for name in names]
    nested = [name for name in names if name.lower().endswith(f".{wanted.lower()}")]
    nearest = "" if wanted in names else guess(wanted, nested, 0) or guess(wanted, names)
    return f"{nearest}Fields seen: {', '.join(map(repr, names[:SHOWN_FIELDS]))}."


def negative_values(settings: MonitorSettings, column: Coded) -> dict[str, Any]:
    """The labels that count as negative only because they are not `positive_label`."""
    if settings.positive_label is None:
        return {}
    read = label_reader(settings.positive_label, settings.negative_label)
    values = (column.values[code] for code in np.flatnonzero(np.bincount(column.codes)).tolist())
    return {label_text(value): value for value in values if read(value) == NEGATIVE}


def several_negatives(values: Sequence[Any]) -> str:
    """A label such as "pending" passes for a negative, and only the user can tell."""
    if len(values) < 2:
        return ""
    seen = values_seen(Coded(np.arange(len(values), dtype=np.int32), values))
    advice = "To skip all but one of them, set negative_label."
    return f"All of these labels count as negative: {seen}. {advice}"


def values_seen(column: Coded) -> str:
    """The most frequent values."""
    counts = np.bincount(column.codes)
    frequent = [
        code
        for code in np.argsort(-counts, kind="stable")[: SHOWN_VALUES + 1].tolist()
        if counts[code]
    ]
    shown = dict.fromkeys(_show(column.values[code]) for code in frequent[:SHOWN_VALUES])
    return ", ".join(shown) + (" and more" if len(frequent) > SHOWN_VALUES else "")


def _show(value: Any) -> str:
    word = text(value)
    if not word:
        return "absent" if value is None or isinstance(value, str | float) else "not a scalar"
    # A field that holds free text or long numbers is more likely personal data than a label.
    is_plain = re.fullmatch(r"[\w .:<>=+-]{1,24}", word) and not re.search(r"\d{7}", word)
    return (repr(word) if isinstance(value, str) else word) if is_plain else "a longer value"
