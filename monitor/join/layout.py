"""Predictions as a queue's columns, and back."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from monitor.events import Coded, Events
from monitor.join.queue import Columns
from monitor.join.table import TAG_MASK
from monitor.segments.slots import MISSING
from monitor.settings import MonitorSettings

REQUIRED = {"score": np.float64, "label": np.int8, "time": np.int64, "id": np.uint64}


@dataclass(frozen=True, slots=True)
class Layout:
    """The optional columns. They are saved by name, so pending rows outlive a changed config."""

    segment_by: tuple[str, ...]
    challengers: tuple[str, ...]
    weighted: bool

    @classmethod
    def of_monitor(cls, monitor: MonitorSettings) -> Self:
        weighted = monitor.fields.weight is not None
        return cls(monitor.segment_by, tuple(monitor.challengers.values()), weighted)

    def columns(self, events: Events) -> Columns:
        columns = {name: getattr(events, name) for name in REQUIRED}
        if events.segment is not None:
            tags = np.array(list(map(_tag, events.segment.values)), np.int32)
            columns["tag"] = tags[events.segment.codes]
            columns[_named("segment", self.segment_by)] = events.segment
        if events.weight is not None:
            columns["weight"] = events.weight
        if events.challengers is not None:
            for path, scores in zip(self.challengers, events.challengers.T, strict=True):
                columns[_named("challenger", path)] = scores
        return self.conform(columns)

    def conform(self, columns: Columns) -> Columns:
        """Drops the columns that are not in this layout, and fills those that are absent."""
        rows = len(columns["time"])
        result = {name: columns[name] for name in REQUIRED}
        # A hash of the segment's values. The store skips zeros, so without segments it is free.
        result["tag"] = columns["tag"] if "tag" in columns else np.zeros(rows, np.int32)
        fills = {_named("challenger", path): np.nan for path in self.challengers}
        for name, fill in (fills | {"weight": 1.0} if self.weighted else fills).items():
            result[name] = columns[name] if name in columns else np.full(rows, fill)
        if self.segment_by:
            name = _named("segment", self.segment_by)
            unknown = Coded(np.zeros(rows, np.int32), [(MISSING,) * len(self.segment_by)])
            result[name] = columns.get(name, unknown)
        return result

    def events(self, columns: Columns) -> Events:
        scores = [columns[_named("challenger", path)] for path in self.challengers]
        return Events(
            segment=columns.get(_named("segment", self.segment_by)),
            weight=columns.get("weight"),
            challengers=np.column_stack(scores) if scores else None,
            **{name: columns[name] for name in REQUIRED},
        )

    def empty(self) -> Columns:
        return self.conform({name: np.empty(0, dtype) for name, dtype in REQUIRED.items()})


@lru_cache(maxsize=1024)
def _named(kind: str, source: str | tuple[str, ...]) -> str:
    return f"{kind} {json.dumps(source)}"


@lru_cache(maxsize=1 << 15)
def _tag(values: tuple[str, ...]) -> int:
    return xxh3_64_intdigest(json.dumps(values).encode()) & TAG_MASK
