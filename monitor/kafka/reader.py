"""Reads topics from saved positions, through any fault of the cluster."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from monitor.config.schema import KafkaSettings
from monitor.decode.records import RecordParts
from monitor.kafka.batches import ROUND_BYTES, RecordBuffer, warm_up
from monitor.kafka.client import NetworkClient
from monitor.kafka.cluster import Cluster, ClusterMetadata
from monitor.kafka.fetcher import Fetcher
from monitor.kafka.offset_commits import OffsetCommitter
from monitor.kafka.options import client_options, unused
from monitor.kafka.positions import Fetched, Gap, Position
from monitor.kafka.topic_state import TopicState

__all__ = ["Fetched", "Gap", "KafkaStatus", "Position", "TopicReader"]

log = logging.getLogger("scorewatch")

# Seconds between metadata refreshes. Each _PARTITIONS_A_SECOND add one, up to _SLOWEST_REFRESH.
REFRESH_EVERY = 1.0
_PARTITIONS_A_SECOND = 200
_SLOWEST_REFRESH = 4.0
_URGENT_REFRESH = 0.1  # seconds after the last one, when a fetch has failed
SILENCE = 5.0  # seconds without an answer after which Kafka counts as down
NO_ANSWER = f"no broker has answered for {SILENCE:.0f} seconds"


@dataclass(frozen=True)
class KafkaStatus:
    up: bool
    problem: str | None  # plain words with the likely cause
    missing: frozenset[str]  # topics that are absent, or not authorized
    forbidden: frozenset[str]  # those of `missing` that are not authorized
    ends: Mapping[str, Mapping[int, int]]  # the newest known read_committed end offsets
    lag: Mapping[str, Mapping[int, int]]
    throttle_seconds: float  # the delay that a quota last imposed; 0 if none has lately


class TopicReader:
    """For one thread. Nothing touches the network before the first `poll`.

    The records that one `poll` returns are called a round.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        topics: Mapping[str, RecordParts],
        saved: Mapping[str, Position],
        *,
        back: int | None = None,
        quiet: bool = False,
    ) -> None:
        """Without a saved position, `back` starts so many offsets before each partition's end.

        A `quiet` reader logs no problems, as its caller reports them.
        """
        options = client_options(kafka)
        if ignored := unused(kafka):
            log.info("kafka.client: reading does not use %s", ", ".join(ignored))
        warm_up()
        if back is None and kafka.start == "latest":
            back = 0
        round_bytes = ROUND_BYTES // min(max(len(topics), 1), 4)
        self._topics = {
            name: TopicState(name, RecordBuffer(parts, round_bytes), saved.get(name), back)
            for name, parts in topics.items()
        }
        self._client = NetworkClient(options)
        self._cluster = Cluster(self._client)
        self._fetcher = Fetcher(self._client, self._topics)
        self._committer = OffsetCommitter(self._client, self._cluster, kafka.group)
        self._metadata = ClusterMetadata(False, None)
        self._refreshing: Any = None  # a future
        self._refresh_began = -math.inf
        self._refresh_every = REFRESH_EVERY
        self._last_refreshed = -math.inf
        self._last_polled = -math.inf
        self._quiet = quiet
        self._logged_problems: set[str] = set()
        self._has_logged_reading = False
        self._has_logged_quota = False
        self._closed = False

    def poll(self, timeout: float) -> list[Fetched]:
        """What is new, one item a topic at most. Returns early with a full or last round."""
        now = time.monotonic()
        deadline = now + timeout
        if now - self._last_polled > SILENCE:
            self._forget_metadata()
        is_full = self._fetcher.resume()
        has_waited = False
        while not is_full:
            refresh_due = self._keep_refreshing(now)
            awaits_response, fetch_due = self._fetcher.send(now)
            if (has_waited and now >= deadline) or self._has_round(awaits_response):
                break
            is_full = self._fetcher.receive(max(0.0, min(deadline, refresh_due, fetch_due) - now))
            now = time.monotonic()
            has_waited = True
        self._last_polled = time.monotonic()
        self._committer.advance()
        return [fetched for topic in self._topics.values() if (fetched := topic.take())]

    def assign(self, partitions: Mapping[str, frozenset[int]]) -> None:
        """From now on read only these. The metadata of all the others is still refreshed."""
        for name, topic in self._topics.items():
            topic.assign(partitions.get(name, frozenset()))
        self._has_logged_reading = True  # the caller says what is read

    def partitions(self, topic: str) -> int:
        """How many the topic is known to have."""
        return len(self._topics[topic].state)

    def behind(self, topic: str) -> set[int]:
        """The partitions known to have unread records."""
        return self._topics[topic].behind()

    def caught_up(self, topic: str) -> bool:
        """Whether the topic can be reached, and is read up to the ends of a recent refresh."""
        is_recent = time.monotonic() - self._last_refreshed < SILENCE + self._refresh_every
        return is_recent and self._topics[topic].caught_up()

    def started(self) -> bool:
        """Whether every topic exists and has been read to the ends found at first contact."""
        return all(topic.started() for topic in self._topics.values())

    def hold(self, topic: str, partitions: set[int]) -> None:
        """Pause exactly these partitions."""
        self._topics[topic].hold(partitions)

    def commit_offsets(self, positions: Mapping[str, Position]) -> None:
        """Commit to `kafka.group` in the background, for lag tools."""
        if self._closed:
            return
        self._committer.offer(
            {
                topic: position.offsets
                for topic, position in positions.items()
                if topic in self._topics and not self._topics[topic].missing()
            }
        )

    def status(self) -> KafkaStatus:
        topics = self._topics.values()
        return KafkaStatus(
            up=self._metadata.up,
            problem="; ".join(self._problems()) or None,
            missing=frozenset(topic.name for topic in topics if topic.missing()),
            forbidden=frozenset(topic.name for topic in topics if topic.forbidden()),
            ends={topic.name: topic.ends() for topic in topics},
            lag={topic.name: topic.lag() for topic in topics},
            throttle_seconds=self._client.throttle_seconds(),
        )

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._metadata.up:
                self._committer.finish()
            self._fetcher.close()
            self._client.close()

    def _has_round(self, awaits_response: bool) -> bool:
        """While more records are on their way, only a large round is worth handing over."""
        return any(
            topic.gaps or (topic.buffer.has_enough() if awaits_response else len(topic.buffer))
            for topic in self._topics.values()
        )

    def _forget_metadata(self) -> None:
        """After a long time between polls, the topics may no longer be the ones being read."""
        self._refreshing = None
        self._refresh_began = -math.inf
        for topic in self._topics.values():
            topic.update(None)

    def _keep_refreshing(self, now: float) -> float:
        """Start a refresh or take in its answer, as is due. Returns when to call again."""
        if self._refreshing is None:
            is_urgent = any(topic.needs_refresh for topic in self._topics.values())
            due = self._refresh_began + (_URGENT_REFRESH if is_urgent else self._refresh_every)
            if now < due:
                return due
            queries = {name: topic.begin_refresh() for name, topic in self._topics.items()}
            self._refreshing = self._client.begin(self._cluster.describe, queries)
            self._refresh_began = now
        if self._refreshing.is_done:
            answer = self._refreshing
            self._refreshing = None
            fault = f"the cluster's answer cannot be read ({type(answer.exception).__name__})"
            self._update(answer.value or ClusterMetadata(False, fault))
            return now
        waited = now - self._refresh_began
        silent_for = min(
            waited, now - self._fetcher.last_answer, now - self._client.throttled_until
        )
        if silent_for > SILENCE and (self._metadata.up or not self._metadata.problem):
            self._metadata = ClusterMetadata(False, NO_ANSWER)
            self._log_problems()
        self._log_quota()
        return now + min(max(waited, 0.004), 0.1)  # look often at first, then less

    def _update(self, metadata: ClusterMetadata) -> None:
        self._metadata = metadata
        if metadata.up:
            self._last_refreshed = time.monotonic()
            self._fetcher.use_addresses(metadata.brokers)
        for name, topic in self._topics.items():
            topic.update(metadata.topics.get(name))
        partitions = sum(map(self.partitions, self._topics))
        self._refresh_every = min(
            REFRESH_EVERY + partitions / _PARTITIONS_A_SECOND, _SLOWEST_REFRESH
        )
        if self._client.throttle_seconds():
            self._refresh_every = _SLOWEST_REFRESH  # leave more of a request quota to the fetches
        self._log_problems()
        self._log_quota()

    def _problems(self) -> list[str]:
        found = [self._metadata.problem]
        if self._metadata.up:
            found += [self._fetcher.problem(), *(t.problem() for t in self._topics.values())]
        return list(dict.fromkeys(filter(None, found)))

    def _log_problems(self) -> None:
        """Log each problem once, and the end of them all."""
        if self._quiet:
            return
        problems = self._problems()
        for problem in problems:
            if problem not in self._logged_problems:
                log.warning("Kafka: %s", problem)
        self._logged_problems.update(problems)
        if not problems and (self._logged_problems or not self._has_logged_reading):
            again = " again" if self._has_logged_reading else ""
            log.info("Kafka: reading %s%s", ", ".join(self._topics), again)
            self._logged_problems = set()
            self._has_logged_reading = True

    def _log_quota(self) -> None:
        delay = self._client.throttle_seconds()
        if delay and not self._has_logged_quota:
            log.warning(
                "Kafka: a quota throttles client %s, last by %.3f s. If lag grows, raise the "
                "consumer_byte_rate or request_percentage of this client id or its user",
                self._client.options["client_id"],
                delay,
            )
        elif self._has_logged_quota and not delay:
            log.info("Kafka: the quota no longer throttles reading")
        self._has_logged_quota = bool(delay)
