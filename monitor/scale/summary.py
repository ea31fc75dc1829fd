"""`Summary`: what a worker tells the exporter about one monitor, and its bytes in Kafka.

A message is "SWS", a version byte, the CRC-32 of the rest, and a MessagePack array (`_Body`).
Workers and exporters of different releases run side by side during an upgrade. So within a version,
a field may only be added at the end of an array, with a default: older readers skip it.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.events import POSITIVE, UNLABELLED, Coded, Events
from monitor.settings import MonitorSettings

MAGIC = b"SWS"
VERSION = 1
MAX_BYTES = 900_000  # Kafka's default limit is 1 MiB, for a whole batch
MAX_PARTITIONS = 200_000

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


class WorkerProgress(msgspec.Struct, frozen=True, array_like=True):
    """How far a worker has read, so that the exporter can put summaries in event-time order."""

    partitions: Annotated[int, msgspec.Meta(ge=0, le=MAX_PARTITIONS)]  # of the monitor's topic
    owned: tuple[Natural, ...]  # the partitions that the next two fields are about
    watermark: Natural  # their events before this time have been sent
    in_backlog: bool  # they are not yet read to where they ended when the worker got them


class _Body(msgspec.Struct, array_like=True):
    monitor: str
    fingerprint: int
    progress: WorkerProgress
    filtered: Natural
    rejected: dict[str, Natural]
    segments: list[tuple[str, ...]]
    rows: memoryview
    group: str = ""
    skew: Natural = 0


class UnreadableSummaryError(Exception):
    """The message is the reason: "damaged_summary" or "summary_version"."""


@dataclass(frozen=True)
class Summary:
    monitor: str
    fingerprint: int
    progress: WorkerProgress
    filtered: int
    rejected: Mapping[str, int]
    rows: Events | None  # in time order, each standing for `count` events
    group: str = ""  # the worker's `kafka.group`
    skew: int = 0  # how far ahead of the worker's clock recent events were stamped, if they were

    @property
    def records(self) -> int:
        events = self.rows.size if self.rows else 0
        return events + self.filtered + sum(self.rejected.values())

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
        watermark = min(self.progress.watermark, int(rows.time[half]))
        progress = msgspec.structs.replace(self.progress, watermark=watermark)
        yield from replace(self, progress=progress, rows=rows[:half]).messages()
        yield from replace(self, filtered=0, rejected={}, rows=rows[half:]).messages()

    def _encode(self) -> bytes:
        table = np.zeros(len(self.rows or ()), _ROW)
        segments = []
        if self.rows:
            for name in _COLUMNS:
                table[name] = getattr(self.rows, name)
            if segment := self.rows.segment:
                used, table["segment"] = np.unique(segment.codes, return_inverse=True)
                segments = [segment.values[code] for code in used.tolist()]
        body = _Body(
            monitor=self.monitor,
            fingerprint=self.fingerprint,
            progress=self.progress,
            filtered=self.filtered,
            rejected=dict(self.rejected),
            segments=segments,
            rows=table.view(np.uint8).data,
            group=self.group,
            skew=self.skew,
        )
        data = msgspec.msgpack.encode(body)
        return _HEADER.pack(MAGIC, VERSION, zlib.crc32(data)) + data

    @classmethod
    def decode(cls, message: bytes) -> "Summary":
        """The rows are read-only views of `message`."""
        try:
            magic, version, crc = _HEADER.unpack_from(message)
            if magic == MAGIC and version != VERSION:
                raise UnreadableSummaryError("summary_version")
            data = memoryview(message)[_HEADER.size :]
            if magic != MAGIC or zlib.crc32(data) != crc:
                raise ValueError
            body = msgspec.msgpack.decode(data, type=_Body)
            rows = _rows(body)
        except (struct.error, ValueError, msgspec.DecodeError):
            raise UnreadableSummaryError("damaged_summary") from None
        return cls(
            monitor=body.monitor,
            fingerprint=body.fingerprint,
            progress=body.progress,
            filtered=body.filtered,
            rejected=body.rejected,
            rows=rows,
            group=body.group,
            skew=body.skew,
        )


def applied_by_workers(settings: MonitorSettings) -> dict[str, Any]:
    """The settings on which workers and the exporter must agree. The others may differ.

    Their order and form are part of the summary format, through `fingerprint`.
    """
    where = {
        path: sorted([allowed] if isinstance(allowed, str) else allowed)
        for path, allowed in settings.where.items()
    }
    version = {"fields.version": settings.fields.version} if settings.fields.version else {}
    return {
        "topic": settings.topic,
        "where": where,
        "positive_label": settings.positive_label,
        "negative_label": settings.negative_label,
        "threshold": settings.threshold,
        "segment_by": settings.segment_by,
        "fields.score": settings.fields.score,
        "fields.label": settings.fields.label,
        "fields.timestamp": settings.fields.timestamp,
        "fields.weight": settings.fields.weight,
        **version,
        **{key: f"{key}={to}" for key, to in settings.reading_options.items() if to is not None},
    }


def fingerprint(settings: MonitorSettings) -> int:
    values = list(applied_by_workers(settings).values())
    return xxh3_64_intdigest(msgspec.json.encode(values, order="sorted"))


def _rows(body: _Body) -> Events | None:
    """Raises `ValueError` for rows that no worker could have made."""
    table = np.frombuffer(body.rows, _ROW)
    if not len(table):
        return None
    codes = table["segment"]
    is_sound = (
        np.isfinite(table["score"])
        & np.isfinite(table["weight"] + table["square"] + table["count"])
        & (np.minimum(table["weight"], table["square"]) >= 0)
        & (table["count"] >= 1)
        & (table["label"] >= UNLABELLED)
        & (table["label"] <= POSITIVE)
        & (codes >= 0)
        & (codes < max(1, len(body.segments)))
        & (np.diff(table["time"], prepend=0) >= 0)
    )
    if not is_sound.all():
        raise ValueError
    segment = Coded(codes, body.segments) if body.segments else None
    return Events(segment=segment, **{name: table[name] for name in _COLUMNS})
