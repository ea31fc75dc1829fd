"""`Checkpoints`: making the pipeline's state durable, by an entry in the log or by a snapshot.

An entry costs about 12 bytes for each event, whatever the size of the state. A snapshot costs the
pages that have changed, and empties the log. So a snapshot is taken only

- when replaying the log would make a restart slow,
- when it is the cheaper of the two, as in a backlog, or
- when the log cannot go on: after a change of settings, a migration or a failed write.

A reload and a clean stop take one too, so that an upgrade finds no log.
"""

import logging
import time
from typing import Protocol

from monitor.state.store import CheckpointError, Store

log = logging.getLogger("scorewatch")

REPLAY_SECONDS = 1.5  # of CPU time, that a restart may spend on the log
SNAPSHOT_SHARE = 0.5  # a large state may log for longer: snapshots take at most this share of that
MAX_LOG_BYTES = 64 << 20
ROW_BYTES = 12  # about what an event takes in the log
SMALL_SNAPSHOT = 1 << 20  # bytes; no snapshot is taken to cost less


class Checkpointed(Protocol):
    @property
    def replay_seconds(self) -> float:
        """How long it would take to replay all that has happened since the last snapshot."""

    @property
    def unlogged_rows(self) -> float:
        """The events and labels since the last checkpoint; infinite if they were not kept."""

    def log(self, store: Store) -> None:
        """Append what has happened since the last checkpoint."""

    def save(self, store: Store) -> None:
        """Stage a snapshot."""


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._needs_snapshot = False
        self._snapshot_seconds = 0.0  # the CPU time of the last one
        self._snapshot_bytes = store.snapshot_bytes  # that the last one wrote, or may have
        self.time: float | None = None  # of the last checkpoint that succeeded
        self.problem: str | None = None
        self.failures = 0

    def require_snapshot(self) -> None:
        self._needs_snapshot = True

    def take(self, source: Checkpointed) -> bool:
        """Whether the state is now durable. If not, monitoring goes on from memory."""
        try:
            if self._needs_snapshot or self._store.needs_commit or self._is_snapshot_due(source):
                self._snapshot(source)
            else:
                source.log(self._store)
        except CheckpointError as error:
            if self.problem is None:
                log.error("%s. Monitoring goes on, from memory", error)
            self.problem = str(error)
            self.failures += 1
            self._needs_snapshot = True
            return False
        if self.problem:
            log.info("state is saved again")
        self.problem = None
        self.time = time.time()
        return True

    def _is_snapshot_due(self, source: Checkpointed) -> bool:
        return (
            source.replay_seconds > max(REPLAY_SECONDS, self._snapshot_seconds / SNAPSHOT_SHARE)
            or source.unlogged_rows * ROW_BYTES > max(SMALL_SNAPSHOT, self._snapshot_bytes)
            or self._store.log_bytes > MAX_LOG_BYTES
        )

    def _snapshot(self, source: Checkpointed) -> None:
        began = time.thread_time()
        source.save(self._store)
        self._snapshot_bytes = self._store.commit()
        self._snapshot_seconds = time.thread_time() - began
        self._needs_snapshot = False
