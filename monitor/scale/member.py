"""`Member`: a place in the workers' consumer group, and transactions made in its name.

kafka-python's consumer only holds the membership, and fetches nothing. Summaries and offsets are
committed in one transaction. That names the group generation which gave the worker its partitions,
so the broker refuses it from a worker that has since lost them. Each event therefore counts once.
"""

import logging
import time
import uuid
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from kafka import KafkaProducer, TopicPartition
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import IncompatibleBrokerVersion, KafkaError, TopicAuthorizationFailedError
from kafka.structs import OffsetAndMetadata

from monitor.config.schema import KafkaSettings
from monitor.kafka.options import client_options
from monitor.kafka.reader import Position
from monitor.scale.group_clients import TRANSACTION_TIMEOUT_MS, GroupConsumer, TransactionalProducer
from monitor.scale.group_offsets import OffsetNote, TopicsRead, counts_in, newest_note

log = logging.getLogger("scorewatch")

STORE_TOPICS_EVERY = 30.0  # seconds between writes of `TopicsRead`
_SHORT_TIMEOUT_MS = 2000  # for requests that nothing is lost without
_DEFAULTS = {
    "bootstrap_timeout_ms": 10_000,
    "metadata_max_age_ms": 10_000,  # how soon new partitions are noticed
    "session_timeout_ms": 15_000,  # how soon a killed worker's partitions go to others
    "metrics_enabled": False,
}
_PROCESS_ID = uuid.uuid4().hex


def group_name(kafka: KafkaSettings) -> str:
    """Not `kafka.group` itself, where the single daemon and the exporter mirror their positions."""
    return f"{kafka.group}.workers"


@dataclass(frozen=True)
class Assignment:
    partitions: Mapping[str, frozenset[int]]  # by topic
    positions: Mapping[str, Position]  # a partition that has no offset begins at its start
    recreated: frozenset[str]  # topics whose offsets Kafka has dropped
    generation: Any  # kafka-python's group metadata


UNASSIGNED = Assignment({}, {}, frozenset(), None)


class Member:
    """Every call may raise `KafkaError`. After that, close it and make another."""

    def __init__(
        self, kafka: KafkaSettings, topics: Collection[str], topics_read: TopicsRead
    ) -> None:
        self.topics = topics
        self._kafka = kafka
        self._topics_read = topics_read
        self._store_topics_at = 0.0
        self._may_store_topics = True
        self._assignment: Assignment | None = None
        self._notes: dict[str, OffsetNote] = {}
        options = _DEFAULTS | client_options(kafka)
        options.setdefault("heartbeat_interval_ms", min(1000, options["session_timeout_ms"] // 3))
        group = group_name(kafka)
        compression = None if kafka.summary_compression == "none" else kafka.summary_compression
        with ExitStack() as opened:
            self._producer = TransactionalProducer(
                **{k: v for k, v in options.items() if k in KafkaProducer.DEFAULT_CONFIG},
                transactional_id=f"{group}.{options.get('group_instance_id', _PROCESS_ID)}",
                transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
                max_block_ms=TRANSACTION_TIMEOUT_MS,
                compression_type=compression,
            )
            opened.callback(self._producer.close_at_once)
            if not self._producer.can_fence_by_generation():
                if "api_version" not in options:
                    raise IncompatibleBrokerVersion
                log.warning(
                    "below Kafka 2.5, a stalled worker can count events twice; "
                    "remove kafka.client.api_version"
                )
            self._producer.init_transactions()  # ends whatever this id had left open
            self._consumer = GroupConsumer(
                **options,
                group_id=group,
                partition_assignment_strategy=[RoundRobinPartitionAssignor],
            )
            opened.callback(self._consumer.close, False, _SHORT_TIMEOUT_MS)
            self._consumer.subscribe(list(topics))
            self._joining = self._consumer.join()
            self._opened = opened.pop_all()

    def poll(self) -> Assignment | None:
        """The same object for as long as it holds; None while the group rebalances."""
        if self._assignment and self._consumer.must_join():
            self._assignment = None
            self._joining = self._consumer.join()
        if self._assignment is None and self._joining.is_done:
            if self._joining.failed():
                raise self._joining.exception
            self._assignment = self._take_up(*self._joining.value)
        return self._assignment

    def commit(
        self, messages: Iterable[tuple[str, bytes]], positions: Mapping[str, Position]
    ) -> None:
        """Write keyed messages to the summary topic and move the group's offsets, or neither."""
        assert self._assignment is not None
        self._producer.begin_transaction()
        sent = None
        for key, value in messages:
            sent = self._producer.send(self._kafka.summary_topic, value, key.encode())
            if sent.failed():  # it never became part of the transaction, which would not notice
                raise sent.exception
        offsets = {}
        for topic, position in positions.items():
            self._notes[topic] = self._notes[topic].for_topic(position.topic_id)
            note = self._notes[topic].encode()
            for partition, offset in position.offsets.items():
                epoch = position.epochs.get(partition, -1)
                offsets[TopicPartition(topic, partition)] = OffsetAndMetadata(offset, note, epoch)
        self._producer.commit_with(offsets, self._assignment.generation)

        if new := {item.topic for item in offsets if item.topic not in self._topics_read}:
            self._topics_read.add(new)
            self._store_topics_at = 0.0
        if self._may_store_topics and time.monotonic() >= self._store_topics_at:
            self._store_topics_read(sent.value.offset + 1 if sent and sent.succeeded() else 0)

    def close(self) -> None:
        with suppress(KafkaError):
            self._opened.close()

    def _take_up(self, partitions: set[Any], generation: Any) -> Assignment:
        # The list is read before the offsets and written after them. So a topic that another
        # worker is just beginning is never taken for one that has lost its offsets.
        self._load_topics_read()
        owned = {
            topic: frozenset(item.partition for item in partitions if item.topic == topic)
            for topic in sorted({item.topic for item in partitions})
        }
        positions = {}
        recreated = set()
        for topic in owned:
            every = self._consumer.known_partitions(topic) | owned[topic]
            committed = self._consumer.stable_offsets(topic, owned[topic])
            if len(committed) < len(owned[topic]):  # the others' notes say where those begin
                committed = self._consumer.stable_offsets(topic, every)
            if not committed and topic in self._topics_read:
                log.warning("Topic %s was recreated; reading the new one from its start", topic)
                recreated.add(topic)
            first_note = OffsetNote(first_partitions=0 if topic in recreated else max(every) + 1)
            self._notes[topic] = newest_note(committed) or first_note
            positions[topic] = self._start(topic, owned[topic], committed)
        return Assignment(owned, positions, frozenset(recreated), generation)

    def _start(self, topic: str, owned: frozenset[int], committed: Mapping[int, Any]) -> Position:
        """With the topic's id and epochs, the reader notices a log that was replaced or cut."""
        note = self._notes[topic]
        own = {p: at for p, at in committed.items() if p in owned and counts_in(at, note.topic_id)}
        offsets = {partition: at.offset for partition, at in own.items()}
        epochs = {partition: at.leader_epoch for partition, at in own.items()}
        unread = [TopicPartition(topic, p) for p in owned - own.keys() if p < note.first_partitions]
        if unread and self._kafka.start == "latest":
            ends = self._consumer.end_offsets(unread, TRANSACTION_TIMEOUT_MS)
            offsets |= {item.partition: end for item, end in ends.items()}
        return Position(note.topic_id, offsets, epochs)

    def _load_topics_read(self) -> None:
        for committed in self._consumer.stable_offsets(self._kafka.summary_topic, [0]).values():
            self._topics_read.merge(committed.metadata or "")

    def _store_topics_read(self, summary_end: int) -> None:
        """This is outside the transaction, as it needs an ACL that summaries do not.

        The offset itself means nothing. It follows the topic's end so that lag tools stay quiet.
        """
        try:
            self._load_topics_read()
            value = OffsetAndMetadata(summary_end, self._topics_read.encode(), -1)
            place = TopicPartition(self._kafka.summary_topic, 0)
            self._consumer.commit({place: value}, _SHORT_TIMEOUT_MS)
        except TopicAuthorizationFailedError:
            self._may_store_topics = False
            log.warning(
                "workers need Read on the summary topic %s to notice a topic that is recreated "
                "while they are down. Summaries are not affected",
                self._kafka.summary_topic,
            )
        except KafkaError:  # as during a rebalance; the next commit tries again
            return
        self._store_topics_at = time.monotonic() + STORE_TOPICS_EVERY
