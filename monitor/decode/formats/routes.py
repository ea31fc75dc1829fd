"""Routes: how Avro and Protobuf get from decoded events to the values at a dotted path.

A route is a list of steps. Each step maps a whole list of items to another, for example by taking
one field of each, or by converting each to what the same event would hold as JSON. A path has
several routes where the schema offers alternatives, as in a union.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from monitor.decode.formats.framing import MALFORMED
from monitor.decode.records import Decoded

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


def dotted_names(event: Any, prefix: str = "") -> list[str]:
    if not isinstance(event, dict):
        return [prefix[:-1]] if prefix else []
    return [name for key, item in event.items() for name in dotted_names(item, f"{prefix}{key}.")]


def columns_of(routes: Mapping[str, Sequence[Route]], events: Items) -> Decoded:
    """Follow each path's routes; the first that gives a value wins. A None event is malformed."""
    bad = [row for row, event in enumerate(events) if event is None]
    columns = {}
    for path, alternatives in routes.items():
        found = [_follow(route, events, bad) for route in alternatives]
        column = found[0] if found else [None] * len(events)
        for other in found[1:]:
            column = [b if a is None else a for a, b in zip(column, other, strict=True)]
        columns[path] = column
    for row in bad:
        for column in columns.values():
            column[row] = None
    return Decoded(columns, dict.fromkeys(bad, MALFORMED))


def _follow(route: Route, column: Items, bad: list[int]) -> Items:
    for step in route:
        try:
            column = step(column)
        except BadItemError:
            column = [_step_one_item(step, item, row, bad) for row, item in enumerate(column)]
    return column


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
