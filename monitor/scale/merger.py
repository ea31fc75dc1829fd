"""`Merger`: puts the rows of all workers in event-time order.

Workers drain a backlog at different speeds. Counted as they come, one worker's Friday would be
judged, and learned from, before another's Monday. So rows are held until the watermark of the
monitor's topic has passed their cell (`monitor.daemon.progress`).

A worker that is caught up reports a watermark a little ahead of real time. Its partitions are not
waited for until that time has come, so while all workers are caught up, nothing is held.
"""

from dataclasses import dataclass, replace

import numpy as np

from monitor.daemon.progress import PartitionProgress
from monitor.events import Bools, Bytes, Events, Ints
from monitor.saved import Saved
from monitor.scale.condense import LONGEST_CELL, in_time_order
from monitor.scale.summary import Summary, WorkerProgress

HELD_ROWS = 2_000_000  # past this, the oldest half is counted without waiting
PATIENCE = 30.0  # seconds; a partition that does not move for so long is not waited for


class SavedMerger(Saved, frozen=True):
    """The position in the summary topic is past the held rows, so they are saved too."""

    reached: Ints  # by partition
    in_backlog: Bools  # by partition
    held: dict[int, Bytes]  # messages, by serial number
    released: dict[int, int]  # how many of the first rows of each have been counted


@dataclass
class _HeldSummary:
    message: bytes
    rows: Events  # views of `message`
    released: int = 0


class Merger:
    """`now` is real time, and `seconds` a steady clock."""

    def __init__(self) -> None:
        self.fresh_rows = 0  # since the last release
        self._progress = PartitionProgress(PATIENCE)
        self._in_backlog = np.zeros(0, np.bool_)  # also while no worker has reported on it
        self._held: dict[int, _HeldSummary] = {}
        self._next_serial = 0

    @property
    def partitions(self) -> int:
        """0 until a worker has been heard from."""
        return len(self._progress)

    @property
    def held_bytes(self) -> int:
        return sum(len(held.message) for held in self._held.values())

    def is_behind(self, seconds: float) -> bool:
        """Whether a partition that is still waited for has a backlog."""
        return bool((self._in_backlog & ~self._progress.is_stuck(seconds)).any())

    def offer(self, summary: Summary, message: bytes, seconds: float) -> None:
        self._note(summary.progress, seconds)
        if summary.rows:
            self._hold(message, summary.rows)
            self.fresh_rows += len(summary.rows)

    def release(self, now: int, seconds: float) -> Events | None:
        """The rows that need wait no longer."""
        self.fresh_rows = 0
        limit = self._limit(now, seconds)
        ready = []
        for serial, held in list(self._held.items()):
            if held.rows.time[held.released] > limit:
                continue
            end = int(held.rows.time.searchsorted(limit, "right"))
            ready.append(held.rows[held.released : end])
            held.released = end
            if end > 0.9 * len(held.rows):
                self._keep_only_rest(serial)
        return in_time_order(ready) if ready else None

    def snapshot(self) -> SavedMerger:
        return SavedMerger(
            reached=self._progress.reached,
            in_backlog=self._in_backlog,
            held={serial: np.frombuffer(h.message, np.uint8) for serial, h in self._held.items()},
            released={serial: held.released for serial, held in self._held.items()},
        )

    def restore(self, saved: SavedMerger, fingerprint: int, seconds: float) -> int:
        """Returns how many held events were summarised under other settings, and are dropped."""
        self._progress.resize(len(saved.reached), seconds)
        self._progress.move(np.arange(len(saved.reached)), saved.reached, seconds)
        self._in_backlog = saved.in_backlog.copy()
        dropped = 0
        for serial, released in sorted(saved.released.items()):
            message = saved.held[serial].tobytes()
            summary = Summary.decode(message)
            assert summary.rows is not None
            if summary.fingerprint == fingerprint:
                self._held[serial] = _HeldSummary(message, summary.rows, released)
            else:
                dropped += summary.rows[released:].size
            self._next_serial = serial + 1
        return dropped

    def _note(self, progress: WorkerProgress, seconds: float) -> None:
        count = progress.partitions
        if count != self.partitions:
            added = (0, max(0, count - self.partitions))
            self._in_backlog = np.pad(self._in_backlog[:count], added, constant_values=True)
            self._progress.resize(count, seconds)
        owned = np.array([p for p in progress.owned if p < count], np.int64)
        self._in_backlog[owned] = progress.in_backlog
        moved = owned[self._progress.reached[owned] != progress.watermark]
        self._progress.move(moved, progress.watermark, seconds)

    def _limit(self, now: int, seconds: float) -> int:
        """The start of the newest cell to release."""
        is_awaited = ~self._progress.is_stuck(seconds) & (self._progress.reached < now)
        limit = self._progress.watermark(is_awaited) - LONGEST_CELL
        times = [held.rows.time[held.released :] for held in self._held.values()]
        if sum(map(len, times)) > HELD_ROWS:
            limit = max(limit, int(np.quantile(np.concatenate(times), 0.5, method="lower")))
        return limit

    def _hold(self, message: bytes, rows: Events) -> None:
        self._held[self._next_serial] = _HeldSummary(message, rows)
        self._next_serial += 1

    def _keep_only_rest(self, serial: int) -> None:
        """A stray from the future waits long, and must not keep its whole message in memory."""
        held = self._held.pop(serial)
        if rest := held.rows[held.released :]:
            for message in replace(Summary.decode(held.message), rows=rest).messages():
                rows = Summary.decode(message).rows
                assert rows is not None
                self._hold(message, rows)
