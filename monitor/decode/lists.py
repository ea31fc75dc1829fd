"""`Lists`: the column of a path that spreads over a list, with a list of values in each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.events import Floats, Ints, Rows, concat_columns, pick


@dataclass(frozen=True, slots=True)
class Lists:
    sizes: Ints  # of each row's list; 0 where there is none
    items: Any  # a column of all the lists' items, end to end

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Rows) -> "Lists":
        sizes = self.sizes[rows]
        places = np.repeat(self.firsts[rows], sizes) + positions(sizes)
        return Lists(sizes, pick(self.items, places))

    @classmethod
    def concat(cls, parts: Sequence["Lists"]) -> "Lists":
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(sizes, concat_columns([part.items for part in parts]))

    @property
    def firsts(self) -> Ints:
        """Where in `items` each row's list starts."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def owners(self) -> Ints:
        """The row of each item."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def sums(self, values: Floats) -> Floats:
        """Each row's sum of `values`, which are one for each item."""
        if len(self) and self.sizes.min() == self.sizes.max():  # as is usual, and much faster
            with np.errstate(all="ignore"):  # a value that is no number is infinite
                return values.reshape(len(self), self.sizes[0]) @ np.ones(self.sizes[0])
        return np.bincount(self.owners, values, len(self)).astype(np.float64)

    def sliced(self, part: slice) -> "Lists":
        """The same slice of every list. Its step is positive."""
        if part == slice(None):
            return self
        lengths, which = np.unique(self.sizes, return_inverse=True)
        ranges = [range(length)[part] for length in lengths.tolist()]
        sizes = np.array([len(kept) for kept in ranges], np.int64)[which]
        starts = np.array([kept.start for kept in ranges], np.int64)[which]
        places = np.repeat(self.firsts + starts, sizes) + positions(sizes) * (part.step or 1)
        return Lists(sizes, pick(self.items, places))


def positions(sizes: Ints) -> Ints:
    """Each item's position in its own list.

    >>> positions(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def items_of(column: Any) -> Any:
    """All the values of a column, whether or not they are in lists."""
    return column.items if isinstance(column, Lists) else column


def with_items(column: Any, items: Any) -> Any:
    """A column of the same shape with other values."""
    return Lists(column.sizes, items) if isinstance(column, Lists) else items
