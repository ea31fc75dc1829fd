"""What the values in a column mean: numbers, labels and text."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from monitor.decode.columns import Column
from monitor.events import NEGATIVE, POSITIVE, UNLABELLED, Coded, Floats
from monitor.normal_forms import NOT_A_SCALAR, label_text, text

BAD_LABEL = -2


def numbers(column: Column) -> Floats:
    """NaN where the value is absent, and infinite where it is not a finite number."""
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False)
    if isinstance(column, Coded):
        return numbers(list(column.values))[column.codes]
    if isinstance(column, list):
        return np.array(list(map(number, column)), np.float64)
    found, others = column.numbers()
    found[others] = numbers(column[others].tolist())
    return found


def number(value: Any) -> float:
    if _is_absent(value):
        return math.nan
    try:
        return math.inf if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.inf


def coded(column: Column) -> Coded:
    """The column as its distinct values, and a code for each row."""
    if isinstance(column, Coded):
        return column
    if isinstance(column, np.ndarray):
        values, inverse = np.unique(column, return_inverse=True)
        return Coded(inverse.astype(np.int32), values.tolist())
    if not isinstance(column, list):
        return column.coded()
    known: dict[tuple[type, Any], int] = {}  # by type too, as True == 1
    scalars = (value if value.__hash__ else NOT_A_SCALAR for value in column)
    codes = [known.setdefault((type(value), value), len(known)) for value in scalars]
    return Coded(np.array(codes, np.int32), [value for _, value in known])


def label_reader(positive: str | None, negative: str | None) -> Callable[[Any], int]:
    """From one value to POSITIVE, NEGATIVE, UNLABELLED or BAD_LABEL."""
    known = {"1": POSITIVE, "0": NEGATIVE}
    if positive is not None:
        known = {label_text(positive): POSITIVE}
        known |= {} if negative is None else {label_text(negative): NEGATIVE}
    # With only `positive_label` set, every other value is a negative.
    other = NEGATIVE if len(known) == 1 else BAD_LABEL

    def read(value: Any) -> int:
        if _is_absent(value):
            return UNLABELLED
        is_scalar = isinstance(value, str | int | float)
        return known.get(label_text(value), other) if is_scalar else BAD_LABEL

    return read


def matches(options: Sequence[str], value: Any) -> bool:
    """Text must be the same to the letter; a number or boolean may be spelled another way."""
    if isinstance(value, int | float) and abs(value) < 1 << 53:
        return label_text(value) in map(label_text, options)
    return text(value) in options


def _is_absent(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value  # only NaN differs from itself
