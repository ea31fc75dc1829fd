"""`Feed`: one topic's records, decoded once and released in event-time order.

While there is a backlog, one partition's fetch may reach hours past another's. So rows are held
here until they are due (`time_order`) by the watermark of the partitions that have unread records
(`progress`). While no partition is behind, nothing is held.

What holds at all times:

- A row is a whole record, however many predictions it holds. They count only toward the limits.
- The released rows of a partition are a prefix of it, and `position` is where that prefix ends.
- Memory is bounded, as a partition that runs ahead is paused. The slowest one never is.
- No row's time is more than CLOCK_SLACK ahead of the time at which it was read.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Iterable
from typing import Any, Self

import numpy as np

from monitor.daemon.progress import END_OF_TIME, PartitionProgress
from monitor.daemon.time_order import advance_clocks, find_due, in_order
from monitor.decode.items import row_sizes
from monitor.decode.lists import Lists, items_of, with_items
from monitor.decode.records import NotYetError
from monitor.decode.selection import skew_key
from monitor.decode.table import Key, Table
from monitor.decode.timestamps import MISSING_TIME
from monitor.decode.topic import OFFSET, PARTITION, TopicDecoder
from monitor.events import SECOND, Floats, Ints
from monitor.kafka.positions import Bookmark
from monitor.kafka.reader import Fetched, Position
from monitor.saved import Saved
from monitor.windows.clock import FIELDS, QUORUM, READING, SUPPORT

log = logging.getLogger("scorewatch")

HELD_ROWS = 300_000  # over all partitions; one that passes its share is paused
MAX_HELD_TABLES = 64
PATIENCE = 15.0  # seconds; a partition that delivers nothing for so long is not waited for
CLOCK_SLACK = 300 * SECOND  # a time further ahead than this is replaced by the time of reading

_READING = Key("reading", "")  # of the clock of the row's partition


class SavedPosition(Saved, frozen=True):
    """The fields of `Position`."""

    topic_id: str | None
    offsets: dict[int, int]
    epochs: dict[int, int]
    cluster_id: str | None
    bookmarks: dict[int, tuple[int, int]]


class SavedFeed(Saved, frozen=True):
    position: SavedPosition | None
    gaps: dict[str, int]
    skipped: dict[str, int]


class Feed:
    def __init__(self, decoder: TopicDecoder, position: Position | None = None) -> None:
        self.decoder = decoder
        self.gaps: Counter[str] = Counter()  # by reason: times that records were skipped
        self.skipped: Counter[str] = Counter()  # by reason: offsets skipped, where that is known
        self.stalled: str | None = None  # why records cannot be decoded for now
        self.paused: set[int] = set()  # partitions that should not be fetched
        self.fresh_rows = 0  # decoded since the last release
        self._position = position  # after the last record that was decoded
        self._undecoded: deque[Fetched] = deque()
        self._held: list[Table] = []
        self._clocks = np.zeros((0, len(FIELDS)), np.int64)  # by partition
        self._progress = PartitionProgress(PATIENCE)

    @classmethod
    def restored(cls, decoder: TopicDecoder, saved: SavedFeed) -> Self:
        position = None
        if at := saved.position:
            bookmarks = {partition: Bookmark(*mark) for partition, mark in at.bookmarks.items()}
            position = Position(at.topic_id, at.offsets, at.epochs, at.cluster_id, bookmarks)
        feed = cls(decoder, position)
        feed.gaps.update(saved.gaps)
        feed.skipped.update(saved.skipped)
        return feed

    def snapshot(self) -> SavedFeed:
        saved = None
        if at := self.position():
            bookmarks = {p: (mark.time_ms, mark.offsets_after) for p, mark in at.bookmarks.items()}
            saved = SavedPosition(
                at.topic_id, dict(at.offsets), dict(at.epochs), at.cluster_id, bookmarks
            )
        return SavedFeed(saved, dict(self.gaps), dict(self.skipped))

    def successor(self, position: Position | None) -> Self:
        """A feed that starts at `position`, and whose counts of gaps go on from these."""
        feed = type(self)(self.decoder, position)
        feed.gaps.update(self.gaps)
        feed.skipped.update(self.skipped)
        return feed

    def offer(self, fetched: Iterable[Fetched], now: int) -> list[Table]:
        """Decode records. Returns rows that cannot wait, which is rare. `now` is real time."""
        self._undecoded.extend(fetched)
        flushed: list[Table] = []
        while self._undecoded:
            item = self._undecoded[0]
            self._grow(item.position.offsets)
            try:
                table = self.decoder.decode(item.records, now) if len(item.records) else None
            except NotYetError as error:
                if self.stalled != str(error):
                    log.warning("topic %s is paused: %s", item.topic, error)
                self.stalled = str(error)
                self.paused = set(item.position.offsets)
                return flushed
            self._undecoded.popleft()
            self._position = item.position
            if table is not None:
                self._hold(table, now)
            if item.gaps:
                # No position may stay before a gap, or a restart would count the gap again.
                flushed += self.release(set())
                self._clocks[:] = 0
                self._progress.move(np.arange(len(self._clocks)), 0, time.monotonic())
                for gap in item.gaps:
                    self.count_gap(gap.reason, gap.events)
        if self.stalled:
            log.info("topic %s is read again", self.decoder.topic)
            self.stalled = None
            self.paused = set()
        return flushed

    def count_gap(self, reason: str, skipped: int) -> None:
        self.gaps[reason] += 1
        self.skipped[reason] += skipped

    def release(self, behind: Collection[int]) -> list[Table]:
        """The rows that no partition in `behind` can still come before: one table, or none."""
        self._grow(behind)
        self.fresh_rows = 0
        seconds = time.monotonic()
        self._progress.keep_alive(_as_array(self.paused), seconds)
        awaited = _as_array(behind)
        limit = self._progress.watermark(awaited[~self._progress.is_stuck(seconds)[awaited]])
        released = self._take_due(limit)
        if not self.stalled:
            share = HELD_ROWS // max(1, len(self._progress))
            is_ahead = self._progress.reached > limit
            self.paused = set(np.flatnonzero((self._held_items() > share) & is_ahead).tolist())
        return released

    def watermark(self, unread: Collection[int]) -> int:
        """Every row before this time has been released, if only these partitions are unread."""
        self._grow(unread)
        held = [int(np.maximum(self._time(t), t.columns[_READING]).min()) for t in self._held]
        return min([self._progress.watermark(_as_array(unread)), *held])

    def held_rows(self) -> dict[int, int]:
        """By partition."""
        rows = np.zeros(len(self._progress), np.int64)
        for table in self._held:
            rows += np.bincount(table.columns[PARTITION], minlength=len(rows))
        return {partition: count for partition, count in enumerate(rows.tolist()) if count}

    def position(self) -> Position | None:
        """Where to start again so that each record not yet released is read, and no other."""
        if self._position is None or not self._held:
            return self._position
        first_held = np.full(len(self._progress), np.iinfo(np.int64).max)
        for table in self._held:
            np.minimum.at(first_held, table.columns[PARTITION], table.columns[OFFSET])
        offsets = {p: min(at, int(first_held[p])) for p, at in self._position.offsets.items()}
        return self._position.moved_to(offsets)

    def _held_items(self) -> Floats:
        """By partition. A record counts once for each item in its lists."""
        items = np.zeros(len(self._progress))
        for table in self._held:
            items += np.bincount(table.columns[PARTITION], self._sizes(table), len(items))
        return items

    def _sizes(self, table: Table) -> Ints | None:
        return row_sizes(table, self.decoder.list_keys) if self.decoder.list_keys else None

    def _grow(self, partitions: Collection[int]) -> None:
        """Make room for these partitions."""
        added = max(partitions, default=-1) + 1 - len(self._clocks)
        if added > 0:
            self._clocks = np.pad(self._clocks, [(0, added), (0, 0)])
            self._progress.resize(len(self._clocks), time.monotonic())

    def _hold(self, table: Table, now: int) -> None:
        columns: dict[Key, Any] = dict(table.columns)
        for key in self.decoder.time_keys:
            times = items_of(columns[key])
            if times.max(initial=0) > now + CLOCK_SLACK:
                skew = np.where(times > now + CLOCK_SLACK, times - now, 0)
                columns[skew_key(key)] = with_items(columns[key], skew)
                columns[key] = with_items(columns[key], times - skew)
        table = Table(columns)
        at_rows, has_rows = advance_clocks(self._clocks, columns[PARTITION], self._time(table))
        # Until enough events agree with a clock, its first ones may turn out to be strays.
        clocks = self._clocks[has_rows]
        readings = np.where(clocks[:, SUPPORT] >= QUORUM, clocks[:, READING], 0)
        self._progress.move(has_rows, readings, time.monotonic())
        self._held.append(Table(columns | {_READING: at_rows}))
        sizes = self._sizes(table)
        self.fresh_rows += len(table) if sizes is None else int(sizes.sum())

    def _take_due(self, limit: int) -> list[Table]:
        due = np.full(len(self._progress), END_OF_TIME)
        origin = int(self._clocks[:, READING].max(initial=0))
        ready: list[Table] = []
        stretches: list[Ints] = []
        held: list[Table] = []
        for table in reversed(self._held):
            partition = table.columns[PARTITION]
            readings = table.columns[_READING]
            own, waiting = find_due(partition, self._time(table), readings, due, limit, origin)
            if own.size:
                ready.insert(0, table)
                stretches.insert(0, own)
            if len(waiting):
                held.insert(0, table[waiting].detached() if own.size else table)
        self._held = held if len(held) <= MAX_HELD_TABLES else [Table.concat(held).detached()]
        return [in_order(ready, stretches)] if ready else []

    def _time(self, table: Table) -> Ints:
        """Each row's time by the first monitor that can read one; negative if none can."""
        first, *others = self.decoder.time_keys
        times = _earliest(table.columns[first])
        for key in others:
            times = np.where(times < 0, _earliest(table.columns[key]), times)
        return times


def _earliest(column: Ints | Lists) -> Ints:
    """Each row's time. A list of times has its earliest one."""
    if not isinstance(column, Lists):
        return column
    times = np.full(len(column), END_OF_TIME)
    np.minimum.at(times, column.owners, np.where(column.items < 0, END_OF_TIME, column.items))
    return np.where(times == END_OF_TIME, MISSING_TIME, times)


def _as_array(partitions: Collection[int]) -> Ints:
    return np.fromiter(partitions, np.int64, len(partitions))
