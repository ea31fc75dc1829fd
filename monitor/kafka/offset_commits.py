"""Copies positions to a consumer group for lag tools. Reading never depends on it."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from monitor.kafka.client import NetworkClient
from monitor.kafka.cluster import Cluster

log = logging.getLogger("scorewatch")

_RETRY_AFTER = (0.5, 2.0, 10.0)  # seconds, by the number of failures in a row
_QUIET_FAILURES = 2  # a coordinator that is moving or loading is routine
_FINISH_TIMEOUT = 1.0


class OffsetCommitter:
    """Has at most one commit in flight, and sends only the newest offsets that were offered."""

    def __init__(self, client: NetworkClient, cluster: Cluster, group: str) -> None:
        self._client = client
        self._cluster = cluster
        self._group = group
        self._offsets: dict[str, dict[int, int]] = {}
        self._has_unsent = False
        self._sending: Any = None  # a future
        self._failures = 0
        self._retry_at = 0.0

    def offer(self, offsets: Mapping[str, Mapping[int, int]]) -> None:
        """These replace any that have not been sent yet."""
        self._offsets = {topic: dict(found) for topic, found in offsets.items() if found}
        self._has_unsent = True
        self.advance()

    def advance(self) -> None:
        if self._sending and self._sending.is_done:
            self._note_outcome(self._sending.exception)
            self._sending = None
        idle = not self._sending and time.monotonic() >= self._retry_at
        if idle and self._has_unsent and self._offsets:
            self._has_unsent = False
            self._sending = self._client.begin(self._cluster.commit, self._group, self._offsets)

    def finish(self) -> None:
        """Give the last commit a moment to arrive."""
        deadline = time.monotonic() + _FINISH_TIMEOUT
        while self._sending and not self._failures and time.monotonic() < deadline:
            time.sleep(0.005)
            self.advance()

    def _note_outcome(self, error: Exception | None) -> None:
        if error is None:
            if self._failures > _QUIET_FAILURES:
                log.info("Kafka: committing to group %s again", self._group)
            self._failures = 0
            return
        if self._failures == _QUIET_FAILURES:
            line = "Kafka: cannot commit to group %s (%s); only lag tools are affected"
            log.warning(line, self._group, error)
        self._retry_at = time.monotonic() + _RETRY_AFTER[min(self._failures, len(_RETRY_AFTER) - 1)]
        self._failures += 1
        self._has_unsent = True
