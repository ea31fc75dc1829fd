"""Dates as people and spreadsheets write them, rewritten as ISO 8601."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from monitor.errors import InputError

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
CENTURY_SPLIT = 70  # a two-digit year below this is in the 2000s

_DATE = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<a>\d{1,4}|[a-z]{3,9})[-./\ ]\ ?(?P<b>\d{1,2}|[a-z]{3,9})[-./\ ,]\ ?(?P<c>\d{4}|\d{1,2})
    (?:(?:,?\ +|t)(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)
       \s?(?P<half>[ap]m)?\ ?(?:z|utc|gmt|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?""",
    re.VERBOSE,
)


class Dates:
    """One column's dates. Whether day or month comes first is settled once, by any of them."""

    def __init__(self, where: str, every_value: Callable[[], Iterable[Any]]) -> None:
        self._where = where
        self._every_value = every_value
        self._day_first: bool | None = None

    def rewrite(self, value: Any) -> Any:
        """A value that is no such date stays as it is."""
        if not (date := _match(value)):
            return value
        first = date["a"]
        second = date["b"]
        third = date["c"]
        if len(first) == 4 and first.isdecimal():
            year = first
            month = second
            day = third
        elif first.isalpha() or (second.isdecimal() and not self._is_day_first(date)):
            month = first
            day = second
            year = third
        else:
            day = first
            month = second
            year = third
        if month[:3] in MONTHS:
            month = str(MONTHS.index(month[:3]) + 1)
        if len(year) == 2:
            year = ("20" if int(year) < CENTURY_SPLIT else "19") + year
        hour = int(date["hour"] or 0)
        if date["half"]:
            hour = hour % 12 + 12 * (date["half"] == "pm")
        return f"{year}-{month:0>2}-{day:0>2}T{hour:02}{date['rest'] or ':00'}{date['zone'] or ''}"

    def _is_day_first(self, date: re.Match[str]) -> bool:
        if self._day_first is None and int(date["a"]) != int(date["b"]):
            orders = map(_order, filter(None, map(_match, self._every_value())))
            self._day_first = next((order for order in orders if order is not None), None)
            if self._day_first is None:
                raise InputError(
                    f"{self._where}: the date {date[0]!r} is ambiguous, as no date in the file "
                    "shows whether the day or the month comes first. Write dates as YYYY-MM-DD"
                )
        return bool(self._day_first)


def _match(value: Any) -> re.Match[str] | None:
    return _DATE.fullmatch(value.strip().lower()) if isinstance(value, str) else None


def _order(date: re.Match[str]) -> bool | None:
    """Whether the day comes first, if this date shows it."""
    if not (date["a"] + date["b"]).isdecimal():
        return None
    first = int(date["a"])
    second = int(date["b"])
    return first > second if min(first, second) <= 12 < max(first, second) <= 31 else None
