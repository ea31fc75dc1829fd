"""`PendingLayout`: predictions as a queue's columns, and back."""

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
class PendingLayout:
    """The optional columns. They are saved by name, so pending rows outlive a changed config."""

    grouping: tuple[str, ...]  # the field of each item of a segment
    challengers: tuple[str, ...]
    weighted: bool
    entity: str | None

    @classmethod
    def of_monitor(cls, monitor: MonitorSettings) -> Self:
        return cls(
            grouping=monitor.grouping,
            challengers=tuple(monitor.challengers.values()),
            weighted=monitor.fields.weight is not None,
            entity=monitor.fields.entity,
        )

    def columns(self, events: Events) -> Columns:
        columns = {name: getattr(events, name) for name in REQUIRED}
        if events.segment is not None:
            tags = np.array(list(map(_tag, events.segment.values)), np.int32)
            columns["tag"] = tags[events.segment.codes]
            columns[_named("segment", self.grouping)] = events.segment
        if events.weight is not None:
            columns["weight"] = events.weight
        if events.entity is not None:
            columns[_named("entity", self.entity)] = events.entity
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
        fills: dict[str, np.generic] = {}
        for path in self.challengers:
            fills[_named("challenger", path)] = np.float64(np.nan)
        if self.weighted:
            fills["weight"] = np.float64(1)
        if self.entity:
            fills[_named("entity", self.entity)] = np.uint64(0)
        for name, fill in fills.items():
            result[name] = columns[name] if name in columns else np.full(rows, fill)
        if self.grouping:
            name = _named("segment", self.grouping)
            result[name] = columns[name] if name in columns else self._regrouped(columns)
        return result

    def events(self, columns: Columns) -> Events:
        scores = [columns[_named("challenger", path)] for path in self.challengers]
        return Events(
            segment=columns.get(_named("segment", self.grouping)),
            weight=columns.get("weight"),
            entity=columns.get(_named("entity", self.entity)),
            challengers=np.column_stack(scores) if scores else None,
            **{name: columns[name] for name in REQUIRED},
        )

    def empty(self) -> Columns:
        return self.conform({name: np.empty(0, dtype) for name, dtype in REQUIRED.items()})

    def _regrouped(self, columns: Columns) -> Coded:
        """The segments of rows that were saved under other fields. Those in common are kept."""
        fields: list[str] = []
        saved = Coded(np.zeros(len(columns["time"]), np.int32), [()])
        for name, column in columns.items():
            if name.startswith("segment "):
                fields = json.loads(name.removeprefix("segment "))
                saved = column
        by_field = (dict(zip(fields, values, strict=True)) for values in saved.values)
        segments = [tuple(own.get(field, MISSING) for field in self.grouping) for own in by_field]
        codes = {segment: code for code, segment in enumerate(dict.fromkeys(segments))}
        renumbered = np.array([codes[segment] for segment in segments], np.int32)
        return Coded(renumbered[saved.codes], list(codes))


@lru_cache(maxsize=1024)
def _named(kind: str, source: str | tuple[str, ...] | None) -> str:
    return f"{kind} {json.dumps(source)}"


@lru_cache(maxsize=1 << 15)
def _tag(values: tuple[str, ...]) -> int:
    return xxh3_64_intdigest(json.dumps(values).encode()) & TAG_MASK
