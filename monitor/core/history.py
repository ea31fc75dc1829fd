"""`History`: a monitor's metrics over time, for the charts.

A point keeps sums rather than metrics, so any metric and its interval can be read off it later.
Each group of series (predictions, overall and segments) has four tiers of points, which reach back
from minutes to a month. A tier's points lie in blocks: read-only record arrays whose fields name
the windows that they hold. Other threads share the blocks without a copy, and a snapshot writes
only what was added.

A point names the owner of each of its rows by a hash, since a slot may pass to another segment.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as xxh3

from monitor.core.report import Report
from monitor.core.series import SeriesReport
from monitor.events import DAY, HOUR, SECOND, Floats, Ints, Snapshot
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.sums import COLUMNS, KS, OUTCOMES, RANKED, SQUARE, SUMMED, WIDTH, widened

SPANS = (480 * SECOND, 3 * HOUR, 2 * DAY, 30 * DAY)  # one tier of points covers each
BLOCKS = 4  # full ones in a tier, besides the one that is being filled
BLOCK_POINTS = 120  # fewer where they would not fit in BLOCK_BYTES
BLOCK_BYTES = 30_000_000 // (len(SPANS) * (BLOCKS + 1))

# The columns that a point keeps. Without weights, the squares equal the cells.
SQUARES = COLUMNS[SQUARE : SQUARE + len(OUTCOMES)]
PLAIN = (*(name for name in SUMMED if name not in (*SQUARES, "count")), *RANKED)
WEIGHTED = (*PLAIN, *SQUARES)

Owners = NDArray[np.uint64]
WHOLE: Owners = np.ones(1, np.uint64)  # the owner of a group's only series; 0 is nobody


class HistoryBlock(Saved, frozen=True):
    """`points` has the fields time, threshold and owner, and one of sums for each window."""

    columns: tuple[str, ...]
    points: NDArray[Any]

    @property
    def capacity(self) -> int:
        """How many points a full block of this layout has."""
        return min(max(BLOCK_BYTES // self.points.itemsize, 1), BLOCK_POINTS)


class SavedHistory(Saved, frozen=True):
    # By the group's name, the span that a tier covers, and the block's number.
    groups: dict[str, dict[int, dict[int, HistoryBlock]]]


class SavedPoint(Saved, frozen=True):
    spans: list[int]  # of the tiers in which it was due
    block: HistoryBlock  # which has just this point


class SavedPoints(Saved, frozen=True):
    """What one report added to the history. It is logged, since a replay makes no reports."""

    groups: dict[str, SavedPoint]


Tiers = Sequence[Sequence[HistoryBlock]]  # finest tier first, oldest block first


@dataclass(frozen=True)
class Trace:
    """One series in one window, at rising times."""

    time: Ints
    threshold: Floats
    sums: Floats  # rows that a `Metric` can read


@dataclass(frozen=True)
class Timeline:
    """The history at one moment. It never changes, so any thread may read it."""

    segment_by: Sequence[str]
    groups: Mapping[str, Tiers]

    def predictions(self, window: str) -> Trace:
        return _trace(self.groups["predictions"], window, WHOLE[0])

    def labelled(self, window: str, segment: Segment = ()) -> Trace:
        if segment:
            return _trace(self.groups["segments"], window, _owner(self.segment_by, segment))
        return _trace(self.groups["overall"], window, WHOLE[0])


class History:
    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._columns = WEIGHTED if settings.fields.weight else PLAIN
        self._groups = {
            name: [Tier(level) for level in range(len(SPANS))]
            for name in ("predictions", "overall", "segments")
        }
        self._owners: dict[Segment, np.uint64] = {}

    def record(self, report: Report) -> SavedPoints | None:
        """Add the points that are due, and return them if there are any."""
        offers = [
            ("predictions", predicted_until(report), report.predictions),
            ("overall", judged_until(report), report.overall),
        ]
        if report.segments and report.slots:
            offers.append(("segments", judged_until(report), report.segments))
        points = {}
        for name, time, group in offers:
            if spans := [tier.span for tier in self._groups[name] if time and tier.wants(time)]:
                points[name] = SavedPoint(spans, self._point(name, time, report, group))
        self.add(SavedPoints(points))
        return SavedPoints(points) if points else None

    def add(self, points: SavedPoints) -> None:
        for name, point in points.groups.items():
            for tier in self._groups[name]:
                if tier.span in point.spans:
                    tier.add(point.block)

    def timeline(self) -> Timeline:
        groups = {name: [tier.blocks for tier in tiers] for name, tiers in self._groups.items()}
        return Timeline(self._settings.segment_by, groups)

    def snapshot(self) -> Snapshot:
        groups = {
            name: {tier.span: tier.snapshot() for tier in tiers if tier.blocks}
            for name, tiers in self._groups.items()
        }
        return to_snapshot(SavedHistory(groups))

    def restore(self, section: Snapshot) -> None:
        """Each tier takes the saved points whose span is nearest to its own."""
        groups = from_snapshot(SavedHistory, section).groups if section else {}
        for name, tiers in self._groups.items():
            if saved := groups.get(name):
                for tier in tiers:
                    distance = {span: abs(math.log(span / tier.span)) for span in saved}
                    tier.restore(saved[min(saved, key=distance.__getitem__)])

    def _point(self, name: str, time: int, report: Report, group: SeriesReport) -> HistoryBlock:
        owners, slots = self._shown(report.slots) if name == "segments" else (WHOLE, [0])
        point = self._empty_point(len(owners))
        point["time"] = time
        point["threshold"] = self._settings.threshold
        point["owner"][0, : len(owners)] = owners
        columns = [COLUMNS.index(column) for column in self._columns]
        for window, counts in group.windows.items():
            sums = counts.sums[slots]
            if name == "predictions":
                sums[0, KS] = report.drift(window)["score_ks"]
            with np.errstate(over="ignore"):  # sums of enormous squared weights
                point[window][0, : len(owners)] = sums[:, columns]
        return HistoryBlock(self._columns, point)

    def _shown(self, slots: Mapping[Segment, int]) -> tuple[Owners, list[int]]:
        """The owners and the slots of the segments in view."""
        known = self._owners
        fields = self._settings.segment_by
        self._owners = {segment: known.get(segment) or _owner(fields, segment) for segment in slots}
        return np.fromiter(self._owners.values(), np.uint64), list(slots.values())

    def _empty_point(self, series: int) -> NDArray[Any]:
        # Room to grow, so that not every new segment changes the layout and starts a block.
        rows = min(1 << (series - 1).bit_length(), self._settings.max_segments + 1)
        sums = [(str(w), "f4", (rows, len(self._columns))) for w in self._settings.windows]
        return np.zeros(1, [("time", "i8"), ("threshold", "f8"), ("owner", "u8", (rows,)), *sums])


class Tier:
    """The latest points at one spacing. The larger a point is, the further apart they are."""

    def __init__(self, level: int) -> None:
        self.blocks: tuple[HistoryBlock, ...] = ()
        self.span = SPANS[level]
        # When time leaps, as in a replay, coarse tiers still reach back further than fine ones.
        self._stride = 1 << level
        self._offers = 0  # since the last point
        self._first = 0  # the oldest block's number; a block keeps its name in the store

    def wants(self, time: int) -> bool:
        self._offers += 1
        if not self.blocks:
            return True
        last = self.blocks[-1]
        step = self.span / (BLOCKS * last.capacity)
        return self._offers >= self._stride and abs(time - int(last.points["time"][-1])) >= step

    def add(self, new: HistoryBlock) -> None:
        """`new` has one point. It joins the last block if that has its layout and room for it."""
        self._offers = 0
        blocks = list(self.blocks)
        if blocks and _can_join(blocks[-1], new):
            joined = b"".join([blocks.pop().points.data, new.points.data])
            new = HistoryBlock(new.columns, np.frombuffer(joined, new.points.dtype))
        new.points.flags.writeable = False
        while math.fsum(len(block.points) / block.capacity for block in blocks) > BLOCKS:
            del blocks[0]
            self._first += 1
        self.blocks = (*blocks, new)

    def snapshot(self) -> dict[int, HistoryBlock]:
        return dict(enumerate(self.blocks, self._first))

    def restore(self, saved: dict[int, HistoryBlock]) -> None:
        self._first = min(saved)
        self.blocks = tuple(saved[number] for number in sorted(saved))
        for block in self.blocks:
            block.points.flags.writeable = False


def predicted_until(report: Report) -> int:
    """Where the windows of predictions end; 0 before the first event."""
    return report.clock and report.clock + report.idle


def judged_until(report: Report) -> int:
    """Where the windows of labelled events end, which is earlier with delayed labels."""
    if report.labels is None:
        return predicted_until(report)
    return 0 if report.labels.judging_starts else max(report.labels.matured_until, 0)


def _can_join(last: HistoryBlock, new: HistoryBlock) -> bool:
    has_layout = last.columns == new.columns and last.points.dtype == new.points.dtype
    return has_layout and len(last.points) < last.capacity


def _owner(segment_by: Sequence[str], segment: Segment) -> np.uint64:
    return np.uint64(xxh3(ascii([*segment_by, *segment]).encode()) | 2)


def _trace(tiers: Tiers, window: str, owner: np.uint64) -> Trace:
    parts = [Trace(np.empty(0, np.int64), np.empty(0), np.empty((0, WIDTH)))]
    for block in (block for blocks in reversed(tiers) for block in blocks):
        points = block.points
        if window in (points.dtype.names or ()):
            at, rows = np.nonzero(points["owner"] == owner)
            sums = widened(points[window][at, rows], block.columns)
            if SQUARES[0] not in block.columns:
                sums[:, SQUARE : SQUARE + len(OUTCOMES)] = sums[:, : len(OUTCOMES)]
            parts.append(Trace(points["time"][at], points["threshold"][at], sums))
    time = np.concatenate([part.time for part in parts])
    # A point is shown if all that follow it are later. So a finer tier replaces a coarser one, and
    # when events resume where they stopped, they replace the idle time that was drawn meanwhile.
    is_shown = np.ones(len(time), np.bool_)
    is_shown[:-1] = time[:-1] < np.minimum.accumulate(time[::-1])[::-1][1:]
    threshold = np.concatenate([part.threshold for part in parts])
    sums = np.concatenate([part.sums for part in parts])
    return Trace(time[is_shown], threshold[is_shown], sums[is_shown])
