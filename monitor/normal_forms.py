"""One spelling for each value, so that events and the config can be compared."""

import math
from contextlib import suppress
from datetime import datetime
from typing import Any

NOT_A_SCALAR = ...  # stands in for a list or an object, which cannot be a dictionary key

_BOOLEAN_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def label_text(value: str | float) -> str:
    """One spelling for each label: 1, 1.0, "1.0", true and "Yes" are all "1"."""
    word = text(value).strip().casefold()
    with suppress(ValueError):
        word = text(float(word))
    return _BOOLEAN_WORDS.get(word, word)


def text(value: Any) -> str:
    """A scalar as users would write it. Empty if it is absent or not a scalar."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # a lone surrogate breaks scrapes
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, float) and math.isnan(value):
        return ""
    return str(value) if isinstance(value, int | float | datetime) else ""
