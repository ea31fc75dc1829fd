"""`Feed`: one topic's records, decoded once and handed on in event-time order.

While there is a backlog, one partition's fetch may reach hours past another's. Rows wait here
until every partition with a backlog has passed them, and saved positions stop before those rows.
"""

import dataclasses
import logging
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence

import numpy as np

from monitor.daemon.ordering import find_stretches, in_order, note_progress
from monitor.decode.records import NotYetError
from monitor.decode.table import Key, Table
from monitor.decode.topic import OFFSET, PARTITION, TopicDecoder
from monitor.events import Ints, Snapshot
from monitor.kafka.reader import Fetched, Position

log = logging.getLogger("scorewatch")

HELD_ROWS = 300_000  # over all partitions; one that passes its share is paused
MAX_HELD_TABLES = 64
STUCK_AFTER = 15.0  # seconds; a partition that delivers nothing for so long holds nobody up
PROGRESS = Key("progress", "")  # the newest event time of the row's partition, up to that row


class Feed:
    def __init__(self, decoder: TopicDecoder, saved: Snapshot) -> None:
        self.decoder = decoder
        self.gaps: Counter[str] = Counter(saved.get("gaps", {}))
        self.skipped: Counter[str] = Counter(saved.get("skipped", {}))
        self.stalled: str | None = None
        self.paused: set[int] = set()
        self.fresh_rows = 0  # decoded since the last release
        self._position = saved_position(saved)
        self._undecoded: deque[Fetched] = deque()
        self._held: list[Table] = []
        self._newest = np.zeros(0, np.int64)  # by partition
        self._delivered = np.zeros(0)  # by partition: when it last had records, or was paused

    def offer(self, fetched: Iterable[Fetched], now: int) -> list[Table]:
        """Decode records. Returns rows that cannot wait, which is rare."""
        self._undecoded.extend(fetched)
        flushed: list[Table] = []
        while self._undecoded:
            item = self._undecoded[0]
            self._grow(max(item.position.offsets, default=-1) + 1)
            try:
                table = self.decoder.decode(item.records, now) if len(item.records) else None
            except NotYetError as error:
                if self.stalled != str(error):
                    log.warning("topic %s is paused: %s", item.topic, error)
                self.stalled, self.paused = str(error), set(item.position.offsets)
                return flushed
            self._undecoded.popleft()
            self._position = item.position
            if table is not None:
                self._hold(table)
            if item.gaps:
                # No position may stay before a gap, or a restart would count the gap again.
                flushed += self.release(set())
                self._newest[:] = 0
                for gap in item.gaps:
                    self.gaps[gap.reason] += 1
                    self.skipped[gap.reason] += gap.events
        if self.stalled:
            log.info("topic %s is read again", self.decoder.topic)
            self.stalled, self.paused = None, set()
        return flushed

    def release(self, behind: set[int]) -> list[Table]:
        """The rows that no partition in `behind` can still come before: one table, or none."""
        self._grow(max(behind, default=-1) + 1)
        now, self.fresh_rows = time.monotonic(), 0
        self._delivered[list(self.paused)] = now
        waited_for = [p for p in behind if now - self._delivered[p] < STUCK_AFTER]
        limit = int(self._newest[waited_for].min(initial=np.iinfo(np.int64).max))
        ready, held, stretches = list[Table](), list[Table](), list[Ints]()
        for table in self._held:
            columns = table.columns[PARTITION], self._time(table), table.columns[PROGRESS]
            own, waiting = find_stretches(*columns, self._newest, limit, sum(map(len, ready)))
            if own.size:
                ready.append(table)
                stretches.append(own)
            if len(waiting):
                held.append(table[waiting].detached() if own.size else table)
        self._held = held if len(held) <= MAX_HELD_TABLES else [Table.concat(held).detached()]
        if not self.stalled:
            share = HELD_ROWS // max(1, len(self._newest))
            self.paused = {p for p, rows in self.held_rows().items() if rows > share}
        return [in_order(Table.concat(ready), stretches)] if ready else []

    def watermark(self, behind: set[int]) -> int:
        """Every row before this event time has been released, if `behind` is all that is unread."""
        self._grow(max(behind, default=-1) + 1)
        times = [int(table.columns[PROGRESS].min()) for table in self._held]
        return min([*times, *self._newest[list(behind)].tolist()], default=np.iinfo(np.int64).max)

    def held_rows(self) -> dict[int, int]:
        rows = np.zeros(len(self._newest), np.int64)
        for table in self._held:
            rows += np.bincount(table.columns[PARTITION], minlength=len(rows))
        return {partition: count for partition, count in enumerate(rows.tolist()) if count}

    def position(self) -> Position | None:
        """Where to start again so that each record not yet released is read, and no other."""
        if self._position is None or not self._held:
            return self._position
        first = np.full(len(self._newest), np.iinfo(np.int64).max)
        for table in self._held:
            np.minimum.at(first, table.columns[PARTITION], table.columns[OFFSET])
        offsets = {p: min(at, int(first[p])) for p, at in self._position.offsets.items()}
        return dataclasses.replace(self._position, offsets=offsets)

    def snapshot(self) -> Snapshot:
        saved: Snapshot = {"gaps": dict(self.gaps), "skipped": dict(self.skipped)}
        if position := self.position():
            saved |= {"topic_id": position.topic_id, "offsets": sorted(position.offsets.items())}
            saved["epochs"] = sorted(position.epochs.items())
        return saved

    def _grow(self, partitions: int) -> None:
        if (more := partitions - len(self._newest)) > 0:
            self._newest = np.append(self._newest, np.zeros(more, np.int64))
            self._delivered = np.append(self._delivered, np.full(more, time.monotonic()))

    def _hold(self, table: Table) -> None:
        columns = table.columns[PARTITION], self._time(table)
        progress = note_progress(*columns, self._newest, self._delivered, time.monotonic())
        self._held.append(Table({**table.columns, PROGRESS: progress}))
        self.fresh_rows += len(table)

    def _time(self, table: Table) -> Ints:
        """Each row's time by the first monitor that can read one; negative if none can."""
        columns: Sequence[Ints] = [table.columns[key] for key in self.decoder.time_keys]
        result = columns[0]
        for column in columns[1:]:
            result = np.where(result < 0, column, result)
        return result


def saved_position(saved: Snapshot) -> Position | None:
    if "offsets" not in saved:
        return None
    return Position(saved["topic_id"], dict(saved["offsets"]), dict(saved["epochs"]))
