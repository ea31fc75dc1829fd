"""What the text in a CSV cell stands for: the value that a JSON event would hold."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from monitor.decode.columns import Column
from monitor.decode.values import coded
from monitor.events import Coded

# What R, pandas, databases and spreadsheets write for no value. In a segment, NA is Namibia.
NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-"})
BOOLEANS = {"true": True, "false": False}

_GROUPED = {  # by decimal mark: a number with thousands separators
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[,'\s\u2019]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[.'\s\u2019]\d{3})+(?:,\d*)?"),
}


def decimal_marks(cell: str) -> set[str]:
    """The marks under which this is a number: one for 0,5, and both for 7 or 1,234."""
    return {mark for mark in ".," if isinstance(_number(cell, mark), float)}


class CellReader:
    def __init__(self, decimal_mark: str, labels: Iterable[str]) -> None:
        """`labels` are the classes that the user named, which may be spelled like no value."""
        self.decimal_mark = decimal_mark
        self._no_label = NO_VALUE - {label.strip().casefold() for label in labels}

    def read(self, kind: str, cells: list[str] | Coded) -> Column:
        if kind in ("number", "time") and isinstance(cells, list):
            return self._numbers(cells)
        if kind == "id" and isinstance(cells, list):
            return [_id(cell) for cell in map(str.strip, cells)]
        column = coded(cells)
        meaning = self._label if kind == "label" else _text
        return Coded(column.codes, [meaning(cell or "") for cell in column.values])

    def _numbers(self, cells: Sequence[str]) -> Column:
        if self.decimal_mark == ".":
            with suppress(ValueError):
                return np.fromiter(map(float, cells), np.float64, len(cells))
        if all(":" in cell[10:17] for cell in cells):  # times of day, which are read later
            return list(cells)
        return [_number(cell, self.decimal_mark) for cell in cells]

    def _label(self, cell: str) -> Any:
        if cell.strip().casefold() in self._no_label:
            return None
        number = _number(cell, self.decimal_mark)
        return number if isinstance(number, float) and number.is_integer() else cell.strip()


def _id(cell: str) -> str | None:
    """pandas writes whole numbers as 17.0 once a column has a gap."""
    if cell.endswith(".0") and cell[:-2].isdecimal():
        return cell[:-2]
    return None if cell.casefold() in NO_VALUE else cell


def _text(cell: str) -> Any:
    return BOOLEANS.get(cell.strip().lower(), cell.strip())


def _number(cell: str, mark: str) -> float | str | None:
    """The text itself if it is no number."""
    if mark == ".":
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.strip()
    if cell.casefold() in NO_VALUE:
        return None
    digits = cell.replace("\u2212", "-").removesuffix("%").rstrip()
    if _GROUPED[mark].fullmatch(digits):
        digits = re.sub(rf"[^-\d{mark}]", "", digits)
    elif mark == "," and "." in digits:
        return cell
    try:
        return float(digits.replace(mark, ".") + ("e-2" if cell.endswith("%") else ""))
    except ValueError:
        return cell
