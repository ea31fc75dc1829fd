"""Timestamps in any form, as microseconds since 1970.

A number is a Unix time in seconds, milliseconds, microseconds or nanoseconds, and its size tells
which. Text is ISO 8601, and is UTC if it has neither an offset nor the name of a zone.
A row without a usable time gets a negative code that says why.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import repeat
from operator import add
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from monitor.compiled import kernel
from monitor.decode.columns import Column, as_list
from monitor.decode.msgpack_kernels import FIXED_EXTENSION, read_unsigned
from monitor.decode.serialized import Serialized
from monitor.decode.values import number, numbers
from monitor.events import SECOND, Bytes, Coded, Floats, Ints

MISSING_TIME = -1
BAD_TIME = -2
FUTURE_TIME = -3
DATE_AS_NUMBER = -4
MAX_SKEW = 365 * 86_400 * SECOND  # a time further ahead is a placeholder, not a wrong clock's

# The years 2000 to 2099 as numbers that would pass for Unix times in 1970.
DAYS_SINCE_1970 = 10_957, 47_481
COMPACT_DATES = 2000_01_01, 2099_12_31

# As Java writes a zone, `+01:00[Europe/Paris]`, and as databases do, `13:00:00 Europe/Berlin`.
_ZONE_NAME = re.compile(r"\[([\w/+-]{1,40})\]$| ([A-Za-z]{1,12}/[\w/+-]{1,30})$", re.ASCII)

RUN = 4096  # texts parsed at a time, so that their objects stay in the processor's cache

# The first byte of MessagePack's two usual forms of timestamp, and the second byte of both.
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
        # All rows are read in the form that the first few have. The rest are read one by one.
        column = column if isinstance(column, Serialized) else Serialized.of(as_list(column))
        written = next(filter(None, map(_as_datetime, column[:8].tolist())), None)
        micros = _iso_times(column, written) if written else _unix_times(numbers(column))
        missed = np.flatnonzero(micros == BAD_TIME)
        unix_times = [_unix_time(value) for value in column[missed].tolist()]
        micros[missed] = _unix_times(np.array(unix_times))
    micros[micros > now + MAX_SKEW] = FUTURE_TIME
    return micros


def refuse_placeholders(micros: Ints, may_be_date: bool) -> None:
    """Give codes to a topic's times that are not meant as the moments in 1970 that they spell."""
    if micros.min(initial=MAX_SKEW) >= MAX_SKEW:
        return
    micros[micros == 0] = MISSING_TIME  # producers write 0 for a time that was never set
    if may_be_date:
        seconds, fraction = np.divmod(micros, SECOND)
        for first, last in DAYS_SINCE_1970, COMPACT_DATES:
            micros[(fraction == 0) & (first <= seconds) & (seconds <= last)] = DATE_AS_NUMBER


def _unix_times(value: Floats) -> Ints:
    # Usually all are valid and in one unit.
    if len(value) and value.min() >= 0 and _scale(value.min()) == _scale(value.max()) > 0:
        return np.rint(value * float(_scale(value[0]))).astype(np.int64)
    scale = _scale(value)
    is_valid = (value >= 0) & (scale > 0)
    micros = np.where(is_valid, np.nan_to_num(value).clip(0, 1e20) * scale, BAD_TIME)
    return np.rint(np.where(np.isnan(value), MISSING_TIME, micros)).astype(np.int64)


def _scale(value: Any) -> Any:
    """Microseconds in the unit of a Unix time, or 0 if it is too large for any.

    Each unit takes over where the one before would pass the year 5000.
    """
    return np.array([1e6, 1e3, 1.0, 1e-3, 0.0])[np.searchsorted([1e11, 1e14, 1e17, 1e20], value)]


def _as_datetime(value: Any) -> datetime | None:
    if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
        value = value.strip()
        zone = _ZONE_NAME.search(value)
        text = value[: zone.start()] if zone else value
        with suppress(ValueError, KeyError, OSError):  # the last two are for an unknown zone
            written = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
            if zone and not written.tzinfo:
                return written.replace(tzinfo=ZoneInfo(zone[1] or zone[2]))
            return written
    return value if isinstance(value, datetime) else None


def _unix_time(value: Any) -> float:
    if (written := _as_datetime(value)) is None:
        return number(value)
    seconds = (written if written.tzinfo else written.replace(tzinfo=UTC)).timestamp()
    return seconds if seconds < 1e11 else math.inf


def _iso_times(column: Serialized, first: datetime) -> Ints:
    """`datetime.timestamp` is slow, so the times are written as MessagePack and read from that."""
    parts = []
    for start in range(0, len(column), RUN):
        texts = column[start : start + RUN].tolist()
        with_zones = texts if first.tzinfo else map(add, texts, repeat("Z"))
        each = map(datetime.fromisoformat, with_zones)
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
    """MessagePack's timestamps. Other values give BAD_TIME, among them times with no zone."""
    micros = np.full(len(starts), BAD_TIME)
    for row, at in enumerate(starts):
        if data[at] == SECONDS_ONLY and data[at + 1] == TIMESTAMP:
            micros[row] = np.int64(read_unsigned(data, at + 2, 4)) * SECOND
        elif data[at] == WITH_NANOS and data[at + 1] == TIMESTAMP:
            bits = np.int64(read_unsigned(data, at + 2, 8))
            seconds = bits & ((1 << 34) - 1)
            nanos = (bits >> 34) & ((1 << 30) - 1)
            micros[row] = seconds * SECOND + nanos // 1000
    return micros
