"""`Merger`: puts the rows of all workers in event-time order.

Workers drain a backlog at different speeds. Counted as they come, one worker's Friday would be
judged, and learned from, before another's Monday. So rows wait until every partition of the
monitor's topic has passed them. While all workers are caught up, nothing waits.
"""

from dataclasses import dataclass

import numpy as np

from monitor.events import Events, Snapshot
from monitor.scale.condense import LONGEST_CELL, in_time_order
from monitor.scale.summary import WorkerProgress, Summary

HELD_ROWS = 2_000_000  # past this, the oldest half is counted without waiting
PATIENCE = 30.0  # seconds; partitions that hold rows up without moving are then passed over


@dataclass
class _Held:
    message: bytes
    rows: Events
    released: int = 0


class Merger:
    def __init__(self) -> None:
        self.fresh_rows = 0  # since the last release
        # By partition of the monitor's topic.
        self._until = np.zeros(0, np.int64)
        self._in_backlog = np.zeros(0, np.bool_)
        self._passed_over = np.zeros(0, np.bool_)
        self._held: dict[int, _Held] = {}
        self._serial = 0
        self._stuck_at: int | None = None  # the limit that rows have been waiting at
        self._stuck_since = 0.0

    @property
    def partitions(self) -> int:
        """0 until a worker has been heard from."""
        return len(self._until)

    @property
    def is_behind(self) -> bool:
        """Whether a partition is known to have a backlog, or has not been reported on yet."""
        return bool((self._in_backlog & ~self._passed_over).any())

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def offer(self, summary: Summary, message: bytes) -> None:
        self._note(summary.progress)
        if summary.rows:
            self._held[self._serial] = _Held(message, summary.rows)
            self._serial += 1
            self.fresh_rows += len(summary.rows)

    def release(self, now: int, seconds: float) -> Events | None:
        """The rows that need wait no longer. `now` is real time, and `seconds` a steady clock."""
        self.fresh_rows = 0
        limit = self._limit(now)
        if self._stuck_at != limit:
            self._stuck_at, self._stuck_since = limit, seconds
        if seconds - self._stuck_since > PATIENCE:
            self._passed_over |= self._until - LONGEST_CELL <= limit
            limit = self._limit(now)
        if sum(len(h.rows) - h.released for h in self._held.values()) > HELD_ROWS:
            times = np.concatenate([h.rows.time[h.released :] for h in self._held.values()])
            limit = max(limit, int(np.quantile(times, 0.5, method="lower")))
        ready = []
        for serial, held in list(self._held.items()):
            time = held.rows.time
            if time[held.released] <= limit:
                end = int(time.searchsorted(limit, "right"))
                ready.append(held.rows[held.released : end])
                held.released = end
                if end == len(time):
                    del self._held[serial]
        if not self._held:
            self._stuck_at = None
        return in_time_order(ready) if ready else None

    def snapshot(self) -> Snapshot:
        """The summary topic's position is past the waiting rows, so they are saved too."""
        saved: Snapshot = {
            "until": self._until,
            "in_backlog": self._in_backlog,
            "released": [[serial, held.released] for serial, held in self._held.items()],
        }
        for serial, held in self._held.items():
            saved[f"held/{serial}"] = np.frombuffer(held.message, np.uint8)
        return saved

    def restore(self, saved: Snapshot, fingerprint: int) -> int:
        """Returns how many waiting events were made under other settings, and are dropped."""
        self._until, self._in_backlog = saved["until"], saved["in_backlog"]
        self._passed_over = np.zeros(len(self._until), np.bool_)
        dropped = 0
        for serial, released in saved["released"]:
            summary = Summary.decode(message := saved[f"held/{serial}"].tobytes())
            assert summary.rows is not None
            if summary.fingerprint == fingerprint:
                self._held[serial] = _Held(message, summary.rows, released)
            else:
                dropped += summary.rows[released:].size
            self._serial = serial + 1
        return dropped

    def _note(self, progress: WorkerProgress) -> None:
        if (count := progress.partitions) != self.partitions:
            more = 0, max(0, count - self.partitions)
            self._until = np.pad(self._until[:count], more)
            self._in_backlog = np.pad(self._in_backlog[:count], more, constant_values=True)
            self._passed_over = np.pad(self._passed_over[:count], more)
        owned = [p for p in progress.owned if p < count]
        self._passed_over[owned] &= self._until[owned] == progress.watermark
        self._until[owned], self._in_backlog[owned] = progress.watermark, progress.in_backlog

    def _limit(self, now: int) -> int:
        """The start of the newest cell that is complete."""
        awaited = self._until[~self._passed_over & (self._until < now)]
        return int(awaited.min(initial=np.iinfo(np.int64).max)) - LONGEST_CELL
