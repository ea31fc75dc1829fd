"""Timestamps in any form, as microseconds since 1970."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from itertools import repeat
from operator import add
from typing import Any

import numpy as np

from monitor.compiled import kernel
from monitor.decode.columns import Column
from monitor.decode.msgpack_kernels import FIXED_EXTENSION, word
from monitor.decode.serialized import Serialized
from monitor.decode.values import number, numbers
from monitor.events import SECOND, Bytes, Coded, Floats, Ints

MISSING_TIME = -1
BAD_TIME = -2
FUTURE_TIME = -3
MAX_SKEW = 365 * 86_400 * SECOND  # a time further ahead is a placeholder, not a wrong clock's

RUN = 4096  # texts parsed at a time, so that their objects stay in the processor's cache

# MessagePack's two usual forms of timestamp, and the byte that follows each.
SECONDS_ONLY = FIXED_EXTENSION + 2
WITH_NANOS = FIXED_EXTENSION + 3
TIMESTAMP = 0xFF


def times(column: Column, now: int) -> Ints:
    """Each time, or one of the negative codes above. `now` is real time."""
    if isinstance(column, Coded):
        return times(list(column.values), now)[column.codes]
    if isinstance(column, np.ndarray):
        micros = _unix_times(numbers(column))
    else:
        # Read them in bulk the way the first are written, and then what that missed.
        column = Serialized.of(column) if isinstance(column, list) else column
        written = next(filter(None, map(_as_datetime, column[:8].tolist())), None)
        micros = _iso_times(column, written) if written else _unix_times(numbers(column))
        missed = np.flatnonzero(micros == BAD_TIME)
        micros[missed] = _unix_times(np.array(list(map(_unix_time, column[missed].tolist()))))
    micros[micros > now + MAX_SKEW] = FUTURE_TIME
    return micros


def _unix_times(value: Floats) -> Ints:
    """The unit goes by size: each takes over where the one before would pass the year 5000."""
    if len(value) and value.min() >= 0 and _scale(value.min()) == _scale(value.max()) > 0:
        return np.rint(value * float(_scale(value[0]))).astype(np.int64)
    scale = _scale(value)
    micros = np.where(
        (value >= 0) & (scale > 0), np.nan_to_num(value).clip(0, 1e20) * scale, BAD_TIME
    )
    return np.rint(np.where(np.isnan(value), MISSING_TIME, micros)).astype(np.int64)


def _scale(value: Any) -> Any:
    return np.array([1e6, 1e3, 1.0, 1e-3, 0.0])[np.searchsorted([1e11, 1e14, 1e17, 1e20], value)]


def _as_datetime(value: Any) -> datetime | None:
    if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
        with suppress(ValueError):
            return datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
    return value if isinstance(value, datetime) else None


def _unix_time(value: Any) -> float:
    if (written := _as_datetime(value)) is None:
        return number(value)
    seconds = (written if written.tzinfo else written.replace(tzinfo=UTC)).timestamp()
    return seconds if seconds < 1e11 else math.inf


def _iso_times(column: Serialized, first: datetime) -> Ints:
    """`datetime.timestamp` is slow, so MessagePack does the arithmetic, a run at a time."""
    parts = []
    for start in range(0, len(column), RUN):
        texts = column[start : start + RUN].tolist()
        each = map(datetime.fromisoformat, texts if first.tzinfo else map(add, texts, repeat("Z")))
        parsed: list[Any] = []
        while len(parsed) < len(texts):
            try:
                parsed.extend(each)  # keeps what it took before an error
            except (TypeError, ValueError):
                parsed.append(None)
        run = Serialized.of(parsed)
        parts.append(_unpack_times(run.data, run.starts))
    return np.concatenate(parts)


@kernel
def _unpack_times(data: Bytes, starts: Ints) -> Ints:
    """All else gives BAD_TIME, as does a time with no zone, which is packed as text."""
    micros = np.full(len(starts), BAD_TIME)
    for row, at in enumerate(starts):
        if data[at] == SECONDS_ONLY and data[at + 1] == TIMESTAMP:
            micros[row] = np.int64(word(data, at + 2, 4)) * SECOND
        elif data[at] == WITH_NANOS and data[at + 1] == TIMESTAMP:
            bits = np.int64(word(data, at + 2, 8))
            micros[row] = (bits & (1 << 34) - 1) * SECOND + (bits >> 34 & (1 << 30) - 1) // 1000
    return micros
