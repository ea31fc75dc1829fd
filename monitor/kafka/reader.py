"""Reads topics from saved positions, through any fault of the cluster."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from monitor.config.schema import KafkaSettings
from monitor.kafka.batches import ROUND_BYTES, Output, warm_up
from monitor.kafka.client import Client
from monitor.kafka.cluster import Cluster, Survey
from monitor.kafka.fetcher import Fetcher
from monitor.kafka.offset_commits import Mirror
from monitor.kafka.options import client_options, unused
from monitor.kafka.positions import Cursor, Fetched, Gap, Position

__all__ = ["Fetched", "Gap", "KafkaStatus", "Position", "Reader"]

log = logging.getLogger("scorewatch")

SURVEY_EVERY = 1.0  # seconds, and one more for every _PARTITIONS_A_SECOND, up to _SLOWEST_SURVEY
_PARTITIONS_A_SECOND = 200
_SLOWEST_SURVEY = 4.0
_HURRIED_SURVEY = 0.1  # seconds after the last one, when a fetch has failed
SILENCE = 5.0  # seconds without an answer after which Kafka counts as down
NO_ANSWER = f"no broker has answered for {SILENCE:.0f} seconds"


@dataclass(frozen=True)
class KafkaStatus:
    up: bool
    problem: str | None  # plain words with the likely cause
    missing: frozenset[str]  # topics that are absent, or not authorized
    ends: Mapping[str, Mapping[int, int]]  # the newest known read_committed end offsets
    lag: Mapping[str, Mapping[int, int]]


class Reader:
    """For one thread. Nothing touches the network before the first `poll`."""

    def __init__(
        self,
        kafka: KafkaSettings,
        topics: Mapping[str, bool],
        saved: Mapping[str, Position],
        *,
        back: int | None = None,
        quiet: bool = False,
    ) -> None:
        """`topics` says whether each one's keys are wanted. `back` overrides `kafka.start`.

        A `quiet` reader logs no problems, as its caller reports them.
        """
        options = client_options(kafka)
        if ignored := unused(kafka):
            log.info("kafka.client: reading does not use %s", ", ".join(ignored))
        warm_up()
        if back is None and kafka.start == "latest":
            back = 0
        enough = ROUND_BYTES // min(max(len(topics), 1), 4)
        self._cursors = {
            topic: Cursor(topic, Output(keys, enough), saved.get(topic), back)
            for topic, keys in topics.items()
        }
        self._client = Client(options)
        self._cluster = Cluster(self._client)
        self._fetcher = Fetcher(self._client, self._cursors)
        self._mirror = Mirror(self._client, self._cluster, kafka.group)
        self._survey = Survey(False, None)
        self._surveying: Any = None  # a future
        self._survey_began = self._heard = self._polled = -math.inf
        self._survey_every = SURVEY_EVERY
        self._quiet = quiet
        self._told: set[str] = set()
        self._told_well = self._closed = False

    def poll(self, timeout: float) -> list[Fetched]:
        """What is new, one item a topic at most. Returns early with a full or last round."""
        now = time.monotonic()
        deadline = now + timeout
        if now - self._polled > SILENCE:
            self._distrust_survey()
        cursors = self._cursors.values()
        full, waited = self._fetcher.resume(), False
        while not full:
            wake = self._keep_surveying(now)
            busy, due = self._fetcher.send(now)
            if (waited and now >= deadline) or any(
                cursor.gaps or (cursor.output.enough() if busy else len(cursor.output))
                for cursor in cursors
            ):
                break
            full = self._fetcher.receive(max(0.0, min(deadline, wake, due) - now))
            now, waited = time.monotonic(), True
        self._polled = time.monotonic()
        self._mirror.advance()
        return [fetched for cursor in cursors if (fetched := cursor.take())]

    def assign(self, partitions: Mapping[str, frozenset[int]]) -> None:
        """From now on read only these. The other partitions and topics are still surveyed."""
        for topic, cursor in self._cursors.items():
            cursor.assign(partitions.get(topic, frozenset()))
        self._told_well = True  # the caller says what is read

    def partitions(self, topic: str) -> int:
        """How many the topic is known to have."""
        return len(self._cursors[topic].state)

    def behind(self, topic: str) -> set[int]:
        """The partitions known to have unread records."""
        return self._cursors[topic].behind()

    def caught_up(self, topic: str) -> bool:
        """Whether the topic can be reached, and is read up to the ends of a recent survey."""
        fresh = time.monotonic() - self._heard < SILENCE + self._survey_every
        return fresh and self._cursors[topic].caught_up()

    def started(self) -> bool:
        """Whether every topic exists and has been read to the ends found at first contact."""
        return all(cursor.started() for cursor in self._cursors.values())

    def hold(self, topic: str, partitions: set[int]) -> None:
        """Pause exactly these partitions."""
        self._cursors[topic].hold(partitions)

    def mirror(self, positions: Mapping[str, Position]) -> None:
        """Commit to `kafka.group` in the background, for lag tools."""
        if self._closed:
            return
        self._mirror.offer(
            {
                topic: position.offsets
                for topic, position in positions.items()
                if topic in self._cursors and not self._cursors[topic].missing()
            }
        )

    def status(self) -> KafkaStatus:
        cursors = self._cursors.items()
        return KafkaStatus(
            up=self._survey.up,
            problem="; ".join(self._problems()) or None,
            missing=frozenset(topic for topic, cursor in cursors if cursor.missing()),
            ends={topic: cursor.ends() for topic, cursor in cursors},
            lag={topic: cursor.lag() for topic, cursor in cursors},
        )

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._survey.up:
                self._mirror.finish()
            self._fetcher.close()
            self._client.close()

    def _distrust_survey(self) -> None:
        """After a long time between polls, the topics may no longer be the ones being read."""
        self._surveying, self._survey_began = None, -math.inf
        for cursor in self._cursors.values():
            cursor.adopt(None)

    def _keep_surveying(self, now: float) -> float:
        """Start a survey or take one in, as is due. Returns when to call again."""
        if self._surveying is None:
            due = self._survey_began + self._survey_every
            for cursor in self._cursors.values():
                if cursor.hurry:
                    due = self._survey_began + _HURRIED_SURVEY
            if now < due:
                return due
            epochs = {topic: cursor.before_survey() for topic, cursor in self._cursors.items()}
            self._surveying = self._client.begin(self._cluster.survey, epochs)
            self._survey_began = now
        if self._surveying.is_done:
            done, self._surveying = self._surveying, None
            fault = f"the cluster's answer cannot be read ({type(done.exception).__name__})"
            self._adopt(done.value or Survey(False, fault))
            return now
        waited = now - self._survey_began
        silent = min(waited, now - self._fetcher.answered) > SILENCE
        if silent and (self._survey.up or not self._survey.problem):
            self._survey = Survey(False, NO_ANSWER)
            self._tell()
        return now + min(max(waited, 0.004), 0.1)  # look often at first, then less

    def _adopt(self, survey: Survey) -> None:
        self._survey = survey
        if survey.up:
            self._heard = time.monotonic()
            self._fetcher.brokers = survey.brokers
        for topic, cursor in self._cursors.items():
            cursor.adopt(survey.topics.get(topic))
        partitions = sum(map(self.partitions, self._cursors))
        self._survey_every = min(SURVEY_EVERY + partitions / _PARTITIONS_A_SECOND, _SLOWEST_SURVEY)
        self._tell()

    def _problems(self) -> list[str]:
        found = [self._survey.problem]
        if self._survey.up:
            found += [self._fetcher.problem(), *(c.problem() for c in self._cursors.values())]
        return list(dict.fromkeys(filter(None, found)))

    def _tell(self) -> None:
        """Log each problem once, and the end of them all."""
        if self._quiet:
            return
        problems = self._problems()
        for problem in problems:
            if problem not in self._told:
                log.warning("Kafka: %s", problem)
        self._told.update(problems)
        if not problems and (self._told or not self._told_well):
            log.info("Kafka: reading %s%s", ", ".join(self._cursors), " again" * self._told_well)
            self._told, self._told_well = set(), True
