"""Guesses a topic's `fields` from its recent records, for settings that do not fit it.

A path is a candidate for a role if most records have a value of the right kind there: a score has
fractions, a label has two values, and a time is after the year 2000. Among candidates, the name
decides. A field that could be the score but is not named like one must lie between 0 and 1.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from monitor.config.paths import spreads, steps_of, with_step
from monitor.decode.hints import is_plain_label
from monitor.decode.lists import Lists, items_of
from monitor.decode.table import RECORD_TIME, Key, Table
from monitor.decode.values import BAD_LABEL, ROUNDING, label_reader
from monitor.events import DAY, UNLABELLED, Coded
from monitor.normal_forms import text

ENOUGH = 0.25  # the share of records with a value; a logger's topic also holds the requests
YEAR_2000 = 10_957 * DAY

# Words in a path that speak for a role, the strongest first.
SCORE_WORDS = ("score|prob", "pred|confidence|risk|logit", "output")
LABEL_WORDS = (
    "truth|actual|y_?true|outcome",
    "label|target",
    r"class|fraud|click|churn|spam|\by\b",
)
TIME_WORDS = (r"time|\bts\b|ts_ms|_at\b|date",)
ID_WORDS = (r"(\b|_)(id|uuid)s?\b",)
POSITIVE_WORDS = "pos.*|label_1|1|true|yes"


def candidate_keys(names: Iterable[str]) -> list[Key]:
    """The columns that `suggest` needs, for the paths that a topic's records have."""
    paths = [name for name in names if name.isprintable() and not set(name) & set('"\\')]
    keys = [Key(kind, path) for path in paths for kind in ("number", "label")]
    return [RECORD_TIME, *keys, *(Key("time", path) for path in _ranked(paths, TIME_WORDS))]


def suggest(table: Table, roles: Sequence[str]) -> str | None:
    """Settings in YAML for these `fields`. None if no path fits the first role."""
    paths = [key.path for key in table.columns if key.kind == "number"]
    labels = [path for path in _ranked(paths, LABEL_WORDS) if _classes(table, path)]
    if "score" in roles:
        found = {"score": next(_scores(table, paths, labels), None)}
        # A list of labels needs a list of scores.
        paths = [path for path in paths if spreads(found["score"]) or not spreads(path)]
        labels = [path for path in labels if path in paths and not _names_scores(table, path)]
    else:
        found = {}
    times = (key.path for key in table.columns if key.kind == "time" and key.path in paths)
    found["label"] = next(iter(labels), None)
    found["timestamp"] = next((path for path in times if _has_times(table, path)), None)
    found["id"] = next((path for path in _ranked(paths, ID_WORDS) if _is_usual(table, path)), None)
    if found[roles[0]] is None:
        return None
    fields = ", ".join(f"{role}: {_quoted(path)}" for role in roles if (path := found[role]))
    positive = _positive_label(table, labels[0]) if labels and "label" in roles else ""
    return f"fields: {{{fields}}}{positive}"


def _ranked(paths: Sequence[str], words: Sequence[str]) -> list[str]:
    """The paths that have one of the words. Debezium's `before` holds what a row no longer is."""
    current = [path for path in paths if "before" not in steps_of(path)]
    found = (path for word in words for path in current if re.search(word, path, re.IGNORECASE))
    return list(dict.fromkeys(found))


def _scores(table: Table, paths: Sequence[str], labels: Sequence[str]) -> Iterator[str]:
    """Paths for the score, the likeliest first."""
    named = _ranked(paths, SCORE_WORDS)
    for path in dict.fromkeys([*named, *paths]):
        column = table.columns[Key("number", path)]
        values = items_of(column)[np.isfinite(items_of(column))]
        is_probability = ((values >= 0) & (values <= 1)).all()
        if (values % 1).any() and _is_usual(table, path) and (is_probability or path in named):
            yield _positive_class(table, path, labels)


def _positive_class(table: Table, path: str, labels: Sequence[str]) -> str:
    """If `path` gives both classes' probabilities, the path to the second class's alone."""
    steps = steps_of(path)
    column = table.columns[Key("number", path)]
    if steps[-1] == "0":  # of a list inside a list
        second = with_step(path, len(steps) - 1, "1")
        return second if Key("number", second) in table.columns else path
    if not isinstance(column, Lists) or (column.sizes % 2).any():
        return path
    if not (np.abs(column.items.reshape(-1, 2).sum(axis=1) - 1) <= ROUNDING).all():
        return path
    at = steps.index("*")
    if column.sizes.max() > 2:
        return with_step(path, at, "1::2")
    for name in labels:
        if _names_scores(table, name) and steps_of(name)[:-1] == steps[:-1]:
            classes = list(map(text, _classes(table, name)))
            likely = (c for c in classes if re.fullmatch(POSITIVE_WORDS, c, re.IGNORECASE))
            return with_step(path, at, f"{steps_of(name)[-1]}={next(likely, max(classes))}")
    return with_step(path, at, "1")


def _names_scores(table: Table, path: str) -> bool:
    """Whether a field only says which class each score is for: every list has both values."""
    column = table.columns[Key("label", path)]
    if not (isinstance(column, Lists) and np.isin(column.sizes, (0, 2)).all()):
        return False
    return bool((column.items.codes[::2] != column.items.codes[1::2]).all())


def _classes(table: Table, path: str) -> list[Any]:
    """A field's values, the rarer first, if it has one or two and they may be shown."""
    column: Coded = items_of(table.columns[Key("label", path)])
    counts = np.bincount(column.codes)
    values = [column.values[code] for code in np.argsort(counts).tolist() if counts[code]]
    values = [value for value in values if label_reader(None, None)(value) != UNLABELLED]
    return values if len(values) <= 2 and all(is_plain_label(text(v)) for v in values) else []


def _positive_label(table: Table, path: str) -> str:
    classes = _classes(table, path)
    if BAD_LABEL not in map(label_reader(None, None), classes):
        return ""
    return f", and positive_label: {_quoted(text(classes[0]))} if the rarer class is the positive"


def _is_usual(table: Table, path: str) -> bool:
    column = table.columns[Key("number", path)]
    has_value = ~np.isnan(items_of(column))
    records = (
        np.unique(column.owners[has_value]) if isinstance(column, Lists) else column[has_value]
    )
    return len(records) >= ENOUGH * len(table)


def _has_times(table: Table, path: str) -> bool:
    times = items_of(table.columns[Key("time", path)])
    return bool(np.count_nonzero(times > YEAR_2000) >= ENOUGH * len(table))


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"\w[\w.]*", word) else json.dumps(word, ensure_ascii=False)
