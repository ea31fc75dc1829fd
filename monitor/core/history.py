"""`History`: a monitor's metrics over time, for the charts.

A point keeps sums rather than metrics, so any metric and its interval can be read off it later.
Points lie in blocks: read-only record arrays whose layout names the windows that they hold. Other
threads share them without a copy, and a checkpoint writes only what was added.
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
from monitor.events import DAY, HOUR, SECOND, Floats, Ints, Snapshot, nested, part_of
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.sums import AP, AUC, KS, NEGATIVE_SPREAD, POSITIVE_SPREAD, SQUARE, WIDTH

SPANS = (480 * SECOND, 3 * HOUR, 2 * DAY, 30 * DAY)  # one tier of points covers each
BLOCKS = 4  # full ones in a tier, besides the one that is being filled
BLOCK_POINTS = 120  # fewer where they would not fit in BLOCK_BYTES
BLOCK_BYTES = 30_000_000 // (len(SPANS) * (BLOCKS + 1))

CELLS, SQUARES = list(range(SQUARE)), list(range(SQUARE, 2 * SQUARE))
PLAIN = [*CELLS, AUC, AP, POSITIVE_SPREAD, NEGATIVE_SPREAD, KS]
WEIGHTED = PLAIN + SQUARES  # without weights, the squares equal the cells

Block = NDArray[Any]
Tiers = Sequence[Sequence[Block]]  # finest tier first, oldest block first
Owners = NDArray[np.uint64]
WHOLE: Owners = np.ones(1, np.uint64)  # the owner of a track's only series; 0 is nobody


@dataclass(frozen=True)
class Trace:
    """One series in one window, at rising times."""

    time: Ints
    threshold: Floats
    sums: Floats  # rows that a `Metric` can read


@dataclass(frozen=True)
class Timeline:
    segment_by: Sequence[str]
    tracks: Mapping[str, Tiers]

    def predictions(self, window: str) -> Trace:
        return _trace(self.tracks["predictions"], window, WHOLE[0])

    def labelled(self, window: str, segment: Segment = ()) -> Trace:
        if segment:
            return _trace(self.tracks["segments"], window, _owner(self.segment_by, segment))
        return _trace(self.tracks["overall"], window, WHOLE[0])


class History:
    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._columns = WEIGHTED if settings.fields.weight else PLAIN
        self._tracks = {
            name: [Tier(level) for level in range(len(SPANS))]
            for name in ("predictions", "overall", "segments")
        }
        self._owners: dict[Segment, np.uint64] = {}

    def record(self, report: Report) -> None:
        self._offer("predictions", predicted_until(report), report, report.predictions)
        self._offer("overall", judged_until(report), report, report.overall)
        if report.segments and report.slots:
            self._offer("segments", judged_until(report), report, report.segments)

    def timeline(self) -> Timeline:
        tracks = {name: [tier.blocks for tier in tiers] for name, tiers in self._tracks.items()}
        return Timeline(self._settings.segment_by, tracks)

    def snapshot(self) -> Snapshot:
        saved: Snapshot = {}
        for name, tiers in self._tracks.items():
            for level, tier in enumerate(tiers):
                saved |= nested(f"{name}/{level}", tier.snapshot())
        return saved

    def restore(self, saved: Snapshot) -> None:
        for name, tiers in self._tracks.items():
            for level, tier in enumerate(tiers):
                tier.restore(part_of(saved, f"{name}/{level}"))

    def _offer(self, name: str, time: int, report: Report, track: SeriesReport) -> None:
        due = [tier for tier in self._tracks[name] if time and tier.wants(time)]
        if not due:
            return
        owners, slots = self._shown(report.slots) if name == "segments" else (WHOLE, [0])
        point = self._empty_point(len(owners))
        point["time"], point["threshold"] = time, self._settings.threshold
        point["owner"][0, : len(owners)] = owners
        for window, counts in track.windows.items():
            sums = counts.sums[slots]
            if name == "predictions":
                sums[0, KS] = report.drift(window)["score_ks"]
            with np.errstate(over="ignore"):  # sums of enormous squared weights
                point[window][0, : len(owners)] = sums[:, self._columns]
        for tier in due:
            tier.add(point)

    def _shown(self, slots: Mapping[Segment, int]) -> tuple[Owners, list[int]]:
        """A point names the owner of each row, since a slot may pass to another segment."""
        known, by = self._owners, self._settings.segment_by
        self._owners = {segment: known.get(segment) or _owner(by, segment) for segment in slots}
        return np.fromiter(self._owners.values(), np.uint64), list(slots.values())

    def _empty_point(self, series: int) -> Block:
        # Room to grow, so that not every new segment changes the layout and starts a block.
        rows = min(1 << (series - 1).bit_length(), self._settings.max_segments + 1)
        sums = [(str(w), "f4", (rows, len(self._columns))) for w in self._settings.windows]
        return np.zeros(1, [("time", "i8"), ("threshold", "f8"), ("owner", "u8", (rows,)), *sums])


class Tier:
    """The latest points at one spacing. The larger a point is, the further apart they are."""

    def __init__(self, level: int) -> None:
        self.blocks: tuple[Block, ...] = ()
        self._span = SPANS[level]
        # When time leaps, as in a replay, coarse tiers still reach back further than fine ones.
        self._stride = 1 << level
        self._offers = 0  # since the last point
        self._first = 0  # the oldest block's number; a block keeps its name in the store

    def wants(self, time: int) -> bool:
        self._offers += 1
        if not self.blocks:
            return True
        last = self.blocks[-1]
        step = self._span / (BLOCKS * _capacity(last))
        return self._offers >= self._stride and abs(time - int(last["time"][-1])) >= step

    def add(self, point: Block) -> None:
        blocks, self._offers = list(self.blocks), 0
        if blocks and blocks[-1].dtype == point.dtype and len(blocks[-1]) < _capacity(point):
            point = np.frombuffer(b"".join([blocks.pop().data, point.data]), point.dtype)
        point.flags.writeable = False
        while math.fsum(len(block) / _capacity(block) for block in blocks) > BLOCKS:
            del blocks[0]
            self._first += 1
        self.blocks = (*blocks, point)

    def snapshot(self) -> Snapshot:
        return {str(number): block for number, block in enumerate(self.blocks, self._first)}

    def restore(self, saved: Snapshot) -> None:
        self._first = min(map(int, saved), default=0)
        self.blocks = tuple(saved[number] for number in sorted(saved, key=int))
        for block in self.blocks:
            block.flags.writeable = False


def predicted_until(report: Report) -> int:
    """Where the windows of predictions end; 0 before the first event."""
    return report.clock and report.clock + report.idle


def judged_until(report: Report) -> int:
    """Where the windows of labelled events end, which is earlier with delayed labels."""
    if report.labels is None:
        return predicted_until(report)
    return 0 if report.labels.judging_starts else max(report.labels.matured_until, 0)


def _capacity(block: Block) -> int:
    return min(max(BLOCK_BYTES // block.itemsize, 1), BLOCK_POINTS)


def _owner(segment_by: Sequence[str], segment: Segment) -> np.uint64:
    return np.uint64(xxh3(ascii([*segment_by, *segment]).encode()) | 2)


def _trace(tiers: Tiers, window: str, owner: np.uint64) -> Trace:
    parts = [Trace(np.empty(0, np.int64), np.empty(0), np.empty((0, WIDTH)))]
    for block in (block for blocks in reversed(tiers) for block in blocks):
        if window in (block.dtype.names or ()):
            points, rows = np.nonzero(block["owner"] == owner)
            kept, sums = block[window][points, rows], np.zeros((len(points), WIDTH))
            sums[:, SQUARES] = kept[:, CELLS]
            sums[:, WEIGHTED[: kept.shape[1]]] = kept
            parts.append(Trace(block["time"][points], block["threshold"][points], sums))
    time = np.concatenate([part.time for part in parts])
    # A point counts if all that follow it are later. So a finer tier replaces a coarser one, and
    # when events resume where they stopped, they replace the idle time that was drawn meanwhile.
    counts = np.ones(len(time), np.bool_)
    counts[:-1] = time[:-1] < np.minimum.accumulate(time[::-1])[::-1][1:]
    threshold = np.concatenate([part.threshold for part in parts])
    sums = np.concatenate([part.sums for part in parts])
    return Trace(time[counts], threshold[counts], sums[counts])
