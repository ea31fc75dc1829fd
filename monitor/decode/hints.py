"""Words for why rows were rejected or left out. They quote no more of an event than a label."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace

from monitor.decode.selection import KEY_AS_ID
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
    if reason == "missing_id" and path in (None, KEY_AS_ID):
        seen = fields_seen(field_names)
        return f"the record has no key. Set {section}.id to the id field. {seen}"
    if fault == "missing" and path:
        seen = fields_seen(field_names, path)
        return f"they have no value in {path!r} ({section}.{role}). {seen}"
    if reason == "bad_label":
        return _why_bad_label(settings, table.columns[Key("label", fields.label)][rows], name)
    return {
        "bad_score": f"{fields.score!r} is not a finite number. If it is a list, name an item "
        f"of it, as in {fields.score + '.1'!r}",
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
    # A field that holds free text or long numbers is more likely personal data than a label.
    is_plain = re.fullmatch(r"[\w .:<>=+-]{1,24}", word) and not re.search(r"\d{7}", word)
    if not is_plain:
        return "a longer value"
    return repr(word) if isinstance(value, str) else word
