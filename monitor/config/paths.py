"""The syntax of a path, which says where in a record a field is. Its steps are joined by dots.

    name        a field of an object
    1           one item of a list
    *, 1::2     every item of a list, or a slice of them: the path spreads over the list
    label=POS   a selector: the first item of a list whose field `label` is POS

A path starts in the record's value, unless it starts with `@key` or `@header.NAME`.
"""

import re
from collections.abc import Iterator

from monitor.settings import SPREAD_STEP

KEY = "@key"
HEADER = "@header."


def as_slice(step: str) -> slice | None:
    """The items that a step spreads over, if it does.

    >>> as_slice("1::2"), as_slice("*"), as_slice("1")
    (slice(1, None, 2), slice(None, None, None), None)
    """
    if not SPREAD_STEP.fullmatch(step):
        return None
    return slice(None) if step == "*" else slice(*(int(n) if n else None for n in step.split(":")))


def as_selector(step: str) -> tuple[str, str] | None:
    """The field and the value that a step picks an item by, if it does."""
    match = re.fullmatch(r"([^=]+)=([^=]+)", step)
    return (match[1], match[2]) if match else None


def is_list_step(step: str) -> bool:
    return step.isdecimal() or bool(as_slice(step) or as_selector(step))


def steps_of(path: str) -> list[str]:
    """A header's name is one step, even if it holds dots."""
    return [path] if path.startswith(HEADER) else path.split(".")


def spreads(path: str | None) -> bool:
    """Whether the path gives a value for each item of a list."""
    return any(map(as_slice, steps_of(path or "")))


def is_in_key(path: str) -> bool:
    return path.partition(".")[0] == KEY


def with_step(path: str, at: int, step: str) -> str:
    steps = steps_of(path)
    return ".".join([*steps[:at], step, *steps[at + 1 :]])


def path_problems(path: str) -> Iterator[str]:
    if not (path and path.isprintable() and not set(path) & set('"\\')):
        yield f"{path!r} cannot be a field name: it has a quote, backslash or control character"
    steps = steps_of(path)
    if sum(as_slice(step) is not None for step in steps) > 1:
        yield f"{path!r} has more than one * or slice. Name one item of the inner list, as in a.*.1"
    if sum(as_selector(step) is not None for step in steps) > 1:
        yield f"{path!r} picks by value twice, and a path may do so once"
    if path == HEADER:
        yield f"name the header, as in {HEADER}ce_id"
