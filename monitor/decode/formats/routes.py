"""Routes: how Avro and Protobuf get from decoded events to the values at a dotted path.

A route is a list of steps. Each step maps a whole list of items to another, for example by taking
one field of each, or by converting each to what the same event would hold as JSON. A path has
several routes where the schema offers alternatives, as in a union.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from monitor.config.paths import as_slice
from monitor.decode.columns import as_list
from monitor.decode.documents import Documents
from monitor.decode.formats.framing import MALFORMED
from monitor.decode.lists import Lists
from monitor.decode.records import Decoded
from monitor.decode.serialized import Serialized

MAX_DECIMAL_BYTES = 64
MAX_DECIMAL_SCALE = 150
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])

Items: TypeAlias = list[Any]
Step: TypeAlias = Callable[[Items], Items]  # None stays None
Route: TypeAlias = Sequence[Step]  # from decoded events to one field's values


class BadItemError(Exception):
    """Raised by a step for an item that the schema does not allow."""


def splits(path: str) -> Iterator[tuple[str, str | None]]:
    """Each way to read `path` as a name and the rest. A name may hold dots; longest first."""
    yield path, None
    for at in reversed(range(len(path))):
        if path[at] == ".":
            yield path[:at], path[at + 1 :]


def columns_of(routes: Mapping[str, Sequence[Route]], events: Items) -> Decoded:
    """Follow each path's routes; the first that gives a value wins. A None event is malformed."""
    bad = [row for row, event in enumerate(events) if event is None]
    columns = {}
    for path, alternatives in routes.items():
        found = [_follow(route, events, bad) for route in alternatives]
        column = found[0] if found else [None] * len(events)
        for other in found[1:]:
            column = list(map(_either, column, other))
        columns[path] = column
    for row in bad:
        for column in columns.values():
            column[row] = None
    return Decoded(columns, dict.fromkeys(bad, MALFORMED))


def _either(first: Any, second: Any) -> Any:
    """The items of one list may each be found by another route."""
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(_either, first, second))
    return second if first is None else first


def _follow(route: Route, column: Items, bad: list[int]) -> Items:
    for at, step in enumerate(route):
        if isinstance(step, _Spread):
            return _follow_items(route[at + 1 :], step(column), bad)
        try:
            column = step(column)
        except BadItemError:
            column = [_step_one_item(step, item, row, bad) for row, item in enumerate(column)]
    return column


def _follow_items(route: Route, lists: Items, bad: list[int]) -> Items:
    """Follow a route from the items of all lists at once, and put the values back into lists."""
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    bad_items: list[int] = []
    values = Lists(sizes, _follow(route, list(chain.from_iterable(lists)), bad_items))
    bad += values.owners[bad_items].tolist()
    return as_list(values)


class _Spread:
    """A step to some items of each list. The rest of its route is followed from each item."""

    def __init__(self, part: slice) -> None:
        self._part = part

    def __call__(self, column: Items) -> Items:
        return [() if items is None else items[self._part] for items in column]


def into_list(step: str) -> Step | None:
    """The step of a route for a path's position, * or slice."""
    if part := as_slice(step):
        return _Spread(part)
    if step.isdecimal():
        at = int(step)
        return each(lambda items: items[at] if at < len(items) else None)
    return None


def into_text(path: str) -> Step:
    """A step to the values at a path, in text that holds JSON."""
    return lambda column: as_list(Documents(Serialized.of(column)).follow(path.split(".")))


def _step_one_item(step: Step, item: Any, row: int, bad: list[int]) -> Any:
    try:
        return step([item])[0]
    except BadItemError:
        bad.append(row)
        return None


def each(convert: Callable[[Any], Any]) -> Step:
    """A step that converts every item but None."""
    return lambda column: [None if item is None else convert(item) for item in column]


def entry(key: str | int) -> Step:
    """One entry of each mapping."""
    return lambda column: [None if item is None else item.get(key) for item in column]


def shortest_floats(column: Items) -> Items:
    """32-bit floats as the decimals they print as: 0.7, and not 0.699999988 below a threshold."""
    with np.errstate(all="ignore"):
        exact = np.array(column, np.float64)  # None becomes NaN
        magnitude = np.floor(np.log10(np.abs(exact)))
        # In this range, rounding by a power of ten is exact, and much faster than going by text.
        usual = (magnitude >= -14) & (magnitude <= 5)
        shortest = exact.copy()
        scale = POWERS_OF_TEN[np.where(usual, 8 - magnitude, 8).astype(np.int64)]
        # Round to 9, 8, 7 and 6 digits, and keep the shortest that is still the same float.
        # Nine always suffice, and a number of fewer than six is unchanged by rounding to six.
        for _ in range(4):
            rounded = np.rint(exact * scale) / scale
            np.copyto(shortest, rounded, where=rounded.astype(np.float32) == exact)
            scale /= 10
        rare = ~usual & np.isfinite(magnitude)
        shortest[rare] = exact[rare].astype(np.float32).astype("S32").astype(np.float64)
    numbers: Items = shortest.tolist()
    for row in np.flatnonzero(np.isnan(exact)).tolist():  # to tell None from NaN again
        numbers[row] = column[row]
    return numbers


def decimal(unscaled: bytes, scale: int) -> int | float:
    """A big-endian two's-complement number, divided by 10 ** scale."""
    if len(unscaled) > MAX_DECIMAL_BYTES or abs(scale) > MAX_DECIMAL_SCALE:
        raise BadItemError
    number = int.from_bytes(unscaled, signed=True)
    power: int = 10 ** abs(scale)
    return number / power if scale > 0 else number * power
