"""Events as NumPy columns: the one shape in which data enters the core."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Labels: TypeAlias = NDArray[np.int8]
Rows: TypeAlias = slice | Ints | Bools

# Saved state: names joined by "/", each with an array or a value that JSON can hold.
# An array that is not writeable never changes, so the store need not look at it again.
Snapshot: TypeAlias = dict[str, Any]

SECOND = 1_000_000  # times and durations in the core are microseconds
HOUR = 3600 * SECOND
DAY = 24 * HOUR

UNLABELLED = -1
NEGATIVE = 0
POSITIVE = 1
RETRACTED = -3  # only among `LabelEvents`: the id no longer has a label


def pick(column: Any, rows: Rows) -> Any:
    """`column[rows]`, but twice as fast for row numbers."""
    if isinstance(column, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype != np.bool_:
        return column.take(rows, axis=0)
    return column[rows]


@dataclass(frozen=True, slots=True)
class Coded:
    """A column with few distinct values: row i holds `values[codes[i]]`."""

    codes: NDArray[np.int32]
    values: Sequence[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Rows) -> "Coded":
        codes = pick(self.codes, rows)
        if len(self.values) <= 2 * len(codes) + 1024:
            return Coded(codes, self.values)
        # Drop unused values, or a field full of ids would grow with every concat.
        used, inverse = np.unique(codes, return_inverse=True)
        return Coded(inverse.astype(np.int32), [self.values[i] for i in used.tolist()])

    @classmethod
    def concat(cls, parts: Sequence["Coded"]) -> "Coded":
        if all(part.values is parts[0].values for part in parts):
            return cls(np.concatenate([part.codes for part in parts]), parts[0].values)
        known: dict[tuple[type, Any], int] = {}  # by type too, as True == 1
        codes = []
        for part in parts:
            renumbered = [known.setdefault((type(v), v), len(known)) for v in part.values]
            codes.append(np.array(renumbered, np.int32).take(part.codes))
        return cls(np.concatenate(codes), [value for _, value in known])


def concat_columns(parts: Sequence[Any]) -> Any:
    """Join the parts of one column, be it an array, a class with `concat` or absent."""
    if parts[0] is None or len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0].concat(parts)


@dataclass(frozen=True, slots=True)
class Events:
    """Accepted predictions, in the order in which they count."""

    score: Floats
    label: Labels
    time: Ints
    segment: Coded | None = None  # values are tuples of text, one for each field of `grouping`
    weight: Floats | None = None
    challengers: Floats | None = None  # one column per challenger; NaN where it gave no score
    id: NDArray[np.uint64] | None = None  # a hash of the id's text, for the label join
    # In a worker's summary a row stands for `count` events, whose weights add up to `weight`
    # and whose squared weights add up to `square`.
    count: Floats | None = None
    square: Floats | None = None
    entity: NDArray[np.uint64] | None = None  # a hash of the user, card or device; 0 if it has none

    def __len__(self) -> int:
        return len(self.score)

    @property
    def size(self) -> int:
        """How many events the rows stand for."""
        return len(self) if self.count is None else round(self.count.sum())

    def __getitem__(self, rows: Rows) -> Self:
        columns: list[Any] = [None if c is None else pick(c, rows) for c in self._columns()]
        return type(self)(*columns)

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(*map(concat_columns, columns))

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True, slots=True)
class LabelEvents:
    """Labels that came apart from their predictions."""

    id: NDArray[np.uint64]
    label: Labels  # NEGATIVE, POSITIVE or RETRACTED
    time: Ints


def nested(name: str, snapshot: Snapshot) -> Snapshot:
    return {f"{name}/{key}": value for key, value in snapshot.items()}


def part_of(snapshot: Snapshot, name: str) -> Snapshot:
    """The inverse of `nested`; empty if there is no such part."""
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in snapshot.items() if k.startswith(prefix)}


def stable_order(keys: Ints) -> Ints:
    """`np.argsort(keys, kind="stable")`, several times faster when the keys' range is narrow."""
    if len(keys) == 0:
        return np.empty(0, np.int64)
    low = int(keys.min())
    bits = len(keys).bit_length()  # for the row's number, which is packed below its key
    if (int(keys.max()) - low).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys - low
    packed <<= bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed
