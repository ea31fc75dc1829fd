"""`Documents`: a column of JSON-like values, and how a path is followed into all of them at once.

Three rules go beyond the syntax in `monitor.config.paths`:

- A key may hold dots, or look like a slice or a selector. The longest key that has a value wins.
- A path goes on into text that holds a JSON object or list.
- Where a path spreads over a value that is no list, that value is the only item.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from monitor.config.paths import as_selector, as_slice
from monitor.decode.lists import Lists
from monitor.decode.serialized import Serialized
from monitor.decode.values import matches

NAMED_DEPTH = 5  # steps of the paths that hints list


class Documents:
    """Remembers each step that it has taken, so that paths with a common start share the work."""

    def __init__(self, values: Serialized) -> None:
        self.values = values
        self._fields: dict[str, Documents] = {}
        self._items: dict[str, Lists] = {}
        self._parsed_texts = 0

    @property
    def parsed_texts(self) -> int:
        """How many values on the paths so far were JSON inside text."""
        return self._parsed_texts + sum(field.parsed_texts for field in self._fields.values())

    def follow(self, steps: Sequence[str]) -> Serialized | Lists:
        at = next((at for at, step in enumerate(steps) if as_slice(step)), None)
        if at is None:
            return self.walk(steps).values
        lists = self.walk(steps[:at])._spread(steps[at])
        return Lists(lists.sizes, lists.items.follow(steps[at + 1 :]))

    def walk(self, steps: Sequence[str]) -> "Documents":
        """Take steps of which none spreads."""
        if not steps:
            return self
        found = self._field(steps[0]).walk(steps[1:])
        for length in range(2, len(steps) + 1):
            dotted = self._field(".".join(steps[:length]))
            if not dotted.values.is_null().all():
                found = Documents(found.values.overridden_by(dotted.walk(steps[length:]).values))
        return found

    @cached_property
    def _opened(self) -> Serialized:
        """The values, with JSON inside text parsed."""
        rows = self.values.json_texts()
        if not len(rows):
            return self.values
        self._parsed_texts = len(rows)
        parsed = parse_each(self.values[rows].tolist())
        return self.values.replace(rows, Serialized.of(parsed))

    def _field(self, step: str) -> "Documents":
        if step not in self._fields:
            found = self._opened.inside(step)
            if selector := as_selector(step):
                found = self._select(*selector).overridden_by(found)
            self._fields[step] = Documents(found)
        return self._fields[step]

    def _spread(self, step: str) -> Lists:
        """Its items are `Documents`."""
        if step not in self._items:
            if step != "*" and not (under_key := self._opened.inside(step)).is_null().all():
                lists = under_key.lists()
            else:
                lists = self._opened.lists().sliced(as_slice(step) or slice(None))
            self._items[step] = Lists(lists.sizes, Documents(lists.items))
        return self._items[step]

    def _select(self, field: str, wanted: str) -> Serialized:
        lists = self._opened.lists()
        names = lists.items.inside(field).coded()
        is_match = np.array([matches([wanted], name) for name in names.values], np.bool_)
        matching = np.flatnonzero(is_match[names.codes])
        rows, firsts = np.unique(lists.owners[matching], return_index=True)
        starts = np.full(len(lists), len(self._opened.data) - 1)
        starts[rows] = lists.items.starts[matching[firsts]]
        return Serialized(self._opened.data, starts)


def parse_each(texts: Sequence[Any]) -> list[Any]:
    """None for what is not JSON. Python's own parser takes the NaN that its producers write."""
    each = map(msgspec.json.decode, texts)
    parsed: list[Any] = []
    while len(parsed) < len(texts):
        try:
            parsed.extend(each)  # keeps what it took before an error
        except (ValueError, RecursionError):
            try:
                parsed.append(json.loads(texts[len(parsed)]))
            except (ValueError, RecursionError):
                parsed.append(None)
    return parsed


def paths_in(value: Any, steps: tuple[str, ...] = ()) -> Iterator[str]:
    """The path of each value in a document. The first item of a list stands for all.

    >>> list(paths_in({"id": 7, "out": [{"p": [0.2, 0.8]}], "data": '{"y": [1, 0]}'}))
    ['id', 'out.*.p.0', 'out.*.p.1', 'data.y.*']
    """
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = parse_each([value])[0]
    inside: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, dict):
        inside = value.items()
    elif isinstance(value, list):
        # A path spreads only once: over the outer list, or over the data of a listed tensor.
        has_tensors = any(isinstance(item, dict) and "shape" in item for item in value[:1])
        by_position = "*" in steps or has_tensors
        inside = enumerate(value[:2]) if by_position else zip("*", value, strict=False)
    inside = list(inside) if len(steps) < NAMED_DEPTH else []
    for step, inner in inside:
        yield from paths_in(inner, (*steps, str(step)))
    if steps and not inside:
        yield ".".join(steps)
