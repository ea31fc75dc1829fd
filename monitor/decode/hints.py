"""Words for why rows were rejected or left out. They quote no more of an event than a label."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace

from monitor.config.paths import HEADER, KEY
from monitor.decode.items import MAX_ITEMS
from monitor.decode.table import Key, Table
from monitor.errors import guess
from monitor.events import Coded, Ints
from monitor.normal_forms import text
from monitor.settings import Fields, MonitorSettings

SHOWN_VALUES = 6
SHOWN_FIELDS = 30
LONGEST_FIELD = 60  # characters

# From a monitor's config key to what the user types for it, which in `evaluate` is a flag.
SettingName: TypeAlias = Callable[[str], str]


def as_config_key(key: str) -> str:
    return key


def why_rejected(
    reason: str,
    settings: MonitorSettings,
    table: Table,
    rows: Ints,
    field_names: Sequence[str],
    name: SettingName = as_config_key,
) -> str:
    fields = settings.fields
    is_labels = settings.labels is not None and settings.labels.topic == settings.topic
    section = "labels.fields" if is_labels else "fields"
    fault, _, role = reason.partition("_")
    path = getattr(fields, role, None)
    if reason == "missing_id" and path in (None, KEY):
        seen = fields_seen(field_names)
        return f"the record has no key. Set {section}.id to the id's field or {HEADER}NAME. {seen}"
    if fault == "missing" and path:
        seen = "" if path.startswith((HEADER, KEY)) else fields_seen(field_names, path)
        if role in ("score", "label", "weight") and path in field_names:
            seen += f" If a 0 is left out, as in proto3's JSON, set `defaults: {{{role}: 0}}`."
        return f"they have no value in {path!r} ({section}.{role}). {seen}".rstrip()
    if reason == "bad_score":
        return _why_bad_score(fields, field_names)
    if reason == "bad_label":
        return _why_bad_label(settings, table.columns[Key("label", fields.label)][rows], name)
    return {
        "bad_score_of": f"{fields.score_of!r} is neither class. It is read like a label",
        "unequal_lists": "the lists that paths with a * or a slice give differ in length",
        "too_many_items": f"a record may hold at most {MAX_ITEMS:,} items",
        "shared_id": "a record's predictions have one id, so no label can tell them apart. Give "
        "fields.id a *, or give labels.fields.label one to match labels by position",
        "ambiguous_timestamp": f"{fields.timestamp!r} looks like a date written as 20240101 or as "
        "days since 1970, and as a Unix time it would be in 1970. Send ISO 8601 or a Unix time, or "
        f"leave out {section}.timestamp to use the record's time",
        "bad_weight": f"{fields.weight!r} is negative, not a number, or outside 1e-15 to 1e15",
        "bad_timestamp": f"{fields.timestamp!r} is neither a Unix time nor ISO 8601",
        "missing_timestamp": f"the record has no time. Set {section}.timestamp",
        "future_timestamp": "their time is over a year ahead of this machine's clock",
        "too_large": "a value may have at most 1 MiB",
        "too_deep": "the value is nested too deeply",
        "tombstone": "the record's value is null",
    }.get(reason, f"the value cannot be read as {settings.format}")


def as_labels(settings: MonitorSettings) -> MonitorSettings:
    """The settings with the label topic's name, fields and format in place of the events'."""
    assert settings.labels is not None
    own = settings.labels.fields
    fields = Fields(label=own.label, timestamp=own.timestamp, id=own.id or settings.fields.id)
    format = settings.labels.format or settings.format
    return replace(settings, topic=settings.labels.topic, fields=fields, format=format)


def fields_seen(names: Sequence[str], wanted: str = "", title: str = "Fields seen") -> str:
    """Lists `names`, after a guess at which of them was meant by `wanted`."""
    if not names:
        return "No fields were seen."
    names = [name[:LONGEST_FIELD] for name in names]
    nested = [name for name in names if name.lower().endswith(f".{wanted.lower()}")]
    # Spark writes a vector as an object, with the numbers in `values`.
    owner, _, position = wanted.rpartition(".")
    if position.isdecimal() and f"{owner}.values.*" in names:
        nested = [f"{owner}.values.{position}"]
    nearest = "" if wanted in names else guess(wanted, nested, 0) or guess(wanted, names)
    return f"{nearest}{title}: {', '.join(map(repr, names[:SHOWN_FIELDS]))}."


def several_negatives(labels: Collection[Any], name: SettingName = as_config_key) -> str:
    """A label such as "pending" passes for a negative, and only the user can tell."""
    if len(labels) < 2:
        return ""
    advice = f"To skip all but one of them, set {name('negative_label')}."
    return f"All of these labels count as negative: {list_values(labels)}. {advice}"


def values_seen(column: Coded) -> str:
    """The most frequent values."""
    counts = np.bincount(column.codes)
    frequent = np.argsort(-counts, kind="stable")[: SHOWN_VALUES + 1].tolist()
    return list_values([column.values[code] for code in frequent if counts[code]])


def list_values(values: Collection[Any]) -> str:
    shown = dict.fromkeys(map(_show, list(values)[:SHOWN_VALUES]))
    return ", ".join(shown) + (" and more" if len(values) > SHOWN_VALUES else "")


def is_plain_label(word: str) -> bool:
    """A field that holds free text or long numbers is more likely personal data than a label."""
    return bool(re.fullmatch(r"[\w .:<>=+-]{1,24}", word)) and not re.search(r"\d{7}", word)


def _why_bad_score(fields: Fields, field_names: Sequence[str]) -> str:
    path = fields.score
    inside = [name for name in field_names if name.startswith(f"{path}.")]
    if f"{path}.*" in inside:
        return (
            f"{path!r} is a list. If it holds several predictions, read each with {path + '.*'!r}. "
            f"Only if it holds one prediction's class probabilities, use {path + '.1'!r}"
        )
    if inside:
        return f"{path!r} is not a number. {fields_seen(inside, f'{path}.1', 'It holds')}"
    if fields.score_of:
        return f"{path!r} is not a probability from 0 to 1, which fields.score_of needs"
    return (
        f"{path!r} is not a finite number. If it is short text such as 'Iyg=', it is a Kafka "
        "Connect decimal: set the JSON converter's decimal.format to NUMERIC"
    )


def _why_bad_label(settings: MonitorSettings, labels: Coded, name: SettingName) -> str:
    seen = f"{settings.fields.label!r} is {values_seen(labels)}"
    positive = name("positive_label")
    if settings.positive_label is not None:
        return f"{seen}, which is neither {positive} nor {name('negative_label')}"
    if positive != "positive_label":
        positive += " (positive_label in a config)"
    return (
        f"{seen}, and only 1/0, true/false and yes/no are understood. "
        f"Set {positive} to the value that means positive"
    )


def _show(value: Any) -> str:
    word = text(value)
    if not word:
        return "absent" if value is None or isinstance(value, str | float) else "not a scalar"
    if not is_plain_label(word):
        return "a longer value"
    return repr(word) if isinstance(value, str) else word
