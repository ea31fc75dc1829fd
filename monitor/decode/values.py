"""What the values in a column mean: numbers, labels and text."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from monitor.decode.columns import Column, as_list
from monitor.decode.lists import Lists
from monitor.events import NEGATIVE, POSITIVE, UNLABELLED, Bools, Coded, Floats
from monitor.normal_forms import NOT_A_SCALAR, label_text, text

BAD_LABEL = -2
ROUNDING = 0.02  # by how much rounded probabilities may miss a sum of 1


def numbers(column: Column) -> Floats:
    """NaN where the value is absent, and infinite where it is not a finite number."""
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False)
    if isinstance(column, Coded):
        return numbers(list(column.values))[column.codes]
    if isinstance(column, list | Lists):
        return np.array(list(map(number, as_list(column))), np.float64)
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
    if not isinstance(column, list | Lists):
        return column.coded()
    known: dict[tuple[type, Any], int] = {}  # by type too, as True == 1
    scalars = (value if value.__hash__ else NOT_A_SCALAR for value in as_list(column))
    codes = [known.setdefault((type(value), value), len(known)) for value in scalars]
    return Coded(np.array(codes, np.int32), [value for _, value in known])


def has_several(column: Column, unless_probabilities: bool = False) -> Bools:
    """Whether each row is a list of several values. Numbers that add up to 1 may count as one."""
    if not isinstance(column, Lists):
        return np.zeros(len(column), np.bool_)
    values = numbers(column.items)
    is_absent = np.isnan(values)
    several: Bools = (column.sums(1.0 - is_absent) if is_absent.any() else column.sizes) > 1
    if unless_probabilities:
        several &= ~(np.abs(column.sums(values) - 1) <= ROUNDING)
    return several


def has_several_pairs(column: Column) -> Bools:
    """Whether each row has an inner list that adds up like several pairs of probabilities."""
    if not (isinstance(column, Lists) and isinstance(inner := column.items, Lists)):
        return np.zeros(len(column), np.bool_)
    sums = inner.sums(numbers(inner.items))
    is_pairs = (inner.sizes > 2) & (np.abs(sums - inner.sizes / 2) <= ROUNDING)
    return np.bincount(column.owners[is_pairs], minlength=len(column)) > 0


def label_reader(
    positive: str | None, negative: str | None, default: str | None = None
) -> Callable[[Any], int]:
    """From one value to POSITIVE, NEGATIVE, UNLABELLED or BAD_LABEL. `default` is for no value."""
    known = {"1": POSITIVE, "0": NEGATIVE}
    if positive is not None:
        known = {label_text(positive): POSITIVE}
        known |= {} if negative is None else {label_text(negative): NEGATIVE}
    # With only `positive_label` set, every other value is a negative.
    other = NEGATIVE if len(known) == 1 else BAD_LABEL

    def read(value: Any) -> int:
        if _is_absent(value):
            return UNLABELLED if default is None else read(default)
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
