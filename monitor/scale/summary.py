"""`Summary`: what a worker tells the exporter about one monitor, and its bytes in Kafka.

A message is "SWS", a version byte, the CRC-32 of the rest, and a MessagePack array.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.core.settings_change import meaning
from monitor.events import POSITIVE, UNLABELLED, Coded, Events
from monitor.settings import MonitorSettings

MAGIC, VERSION = b"SWS", 1
MAX_BYTES = 900_000  # Kafka's default limit is 1 MiB, for a whole batch
MAX_PARTITIONS = 200_000

# The settings that a worker applies. The others are the exporter's, and may differ.
MEANING = (
    *("topic", "where", "positive_label", "negative_label", "threshold", "segment_by"),
    *("fields.score", "fields.label", "fields.timestamp", "fields.weight"),
)

_HEADER = struct.Struct(">3sBI")
_COLUMNS = {
    "score": "<f8",
    "label": "i1",
    "time": "<i8",
    "weight": "<f8",
    "square": "<f8",
    "count": "<f8",
}
_ROW = np.dtype([*_COLUMNS.items(), ("segment", "<i4")])

Natural = Annotated[int, msgspec.Meta(ge=0)]


class Progress(msgspec.Struct, frozen=True, array_like=True):
    """How far a worker has come, so that the exporter can put summaries in event-time order."""

    partitions: Annotated[int, msgspec.Meta(ge=0, le=MAX_PARTITIONS)]  # of the monitor's topic
    owned: tuple[Natural, ...]  # those that this speaks for
    until: Natural  # their events before this time have been sent
    in_backlog: bool  # they are not yet read to where they ended when the worker got them


class _Body(msgspec.Struct, array_like=True):
    monitor: str
    fingerprint: int
    progress: Progress
    filtered: Natural
    rejected: dict[str, Natural]
    segments: list[tuple[str, ...]]
    rows: memoryview
    group: str = ""


class UnreadableError(Exception):
    """The message is the reason: "damaged_summary" or "summary_version"."""


@dataclass(frozen=True)
class Summary:
    monitor: str
    fingerprint: int
    progress: Progress
    filtered: int
    rejected: Mapping[str, int]
    rows: Events | None  # in time order, each standing for `count` events
    group: str = ""  # the worker's `kafka.group`

    @property
    def records(self) -> int:
        return self.filtered + sum(self.rejected.values()) + (self.rows.size if self.rows else 0)

    def messages(self) -> Iterator[bytes]:
        """As many as it takes to keep each under `MAX_BYTES`."""
        rows = self.rows
        if rows is None or len(rows) * _ROW.itemsize < MAX_BYTES:
            message = self._encode()
            if rows is None or len(rows) == 1 or len(message) <= MAX_BYTES:
                yield message
                return
        half = len(rows) // 2
        # Until the second half has come, the exporter must wait for it.
        until = min(self.progress.until, int(rows.time[half]))
        progress = msgspec.structs.replace(self.progress, until=until)
        yield from replace(self, progress=progress, rows=rows[:half]).messages()
        yield from replace(self, filtered=0, rejected={}, rows=rows[half:]).messages()

    def _encode(self) -> bytes:
        table, segments = np.zeros(len(self.rows or ()), _ROW), []
        if self.rows:
            for name in _COLUMNS:
                table[name] = getattr(self.rows, name)
            if segment := self.rows.segment:
                used, table["segment"] = np.unique(segment.codes, return_inverse=True)
                segments = [segment.values[code] for code in used.tolist()]
        head = self.monitor, self.fingerprint, self.progress, self.filtered, dict(self.rejected)
        body = msgspec.msgpack.encode(_Body(*head, segments, table.view(np.uint8).data, self.group))
        return _HEADER.pack(MAGIC, VERSION, zlib.crc32(body)) + body

    @classmethod
    def decode(cls, message: bytes) -> "Summary":
        """The rows are read-only views of `message`."""
        try:
            magic, version, crc = _HEADER.unpack_from(message)
            if magic == MAGIC and version != VERSION:
                raise UnreadableError("summary_version")
            data = memoryview(message)[_HEADER.size :]
            if magic != MAGIC or zlib.crc32(data) != crc:
                raise ValueError
            body = msgspec.msgpack.decode(data, type=_Body)
            rows = _rows(body)
        except (struct.error, ValueError, msgspec.DecodeError):
            raise UnreadableError("damaged_summary") from None
        counted = body.filtered, body.rejected, rows
        return cls(body.monitor, body.fingerprint, body.progress, *counted, body.group)


def fingerprint(settings: MonitorSettings) -> int:
    described = meaning(settings, None)
    return xxh3_64_intdigest(msgspec.json.encode([described[k] for k in MEANING], order="sorted"))


def _rows(body: _Body) -> Events | None:
    table = np.frombuffer(body.rows, _ROW)
    if not len(table):
        return None
    codes, time = table["segment"], table["time"]
    is_sound = (
        np.isfinite(table["score"])
        & np.isfinite(table["weight"] + table["square"] + table["count"])
        & (np.minimum(table["weight"], table["square"]) >= 0)
        & (table["count"] >= 1)
        & (table["label"] >= UNLABELLED)
        & (table["label"] <= POSITIVE)
        & (codes >= 0)
        & (codes < max(1, len(body.segments)))
        & (np.diff(time, prepend=0) >= 0)
    )
    if not is_sound.all():
        raise ValueError
    segment = Coded(codes, body.segments) if body.segments else None
    return Events(segment=segment, **{name: table[name] for name in _COLUMNS})
