"""`Member`: a place in the workers' consumer group, and transactions made in its name.

kafka-python's consumer only holds the membership, and fetches nothing. Every transaction
names the group generation that gave the worker its partitions, so the broker refuses one from a
worker that has since lost them. The two subclasses use private parts of kafka-python.
"""

import logging
import struct
import time
import uuid
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from kafka import KafkaProducer, TopicPartition
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import (
    IncompatibleBrokerVersion,
    KafkaError,
    KafkaProtocolError,
    KafkaTimeoutError,
)
from kafka.protocol.producer import TxnOffsetCommitRequest
from kafka.structs import OffsetAndMetadata

from monitor.config.schema import KafkaSettings
from monitor.kafka.client import Consumer
from monitor.kafka.options import client_options
from monitor.kafka.reader import Position

log = logging.getLogger("scorewatch")

# A killed worker's open transaction holds up the exporter, and its partitions' next owner, until
# the broker aborts it.
TRANSACTION_TIMEOUT_MS = 15_000
_CLOSE_TIMEOUT_MS = 2000
_DEFAULTS = {
    "bootstrap_timeout_ms": 10_000,
    "metadata_max_age_ms": 10_000,  # how soon new partitions are noticed
    "metrics_enabled": False,
}
_SESSION_TIMEOUT_MS = 15_000  # how soon a killed worker's partitions go to others
_PROCESS = uuid.uuid4().hex
_FENCED_COMMIT = 3  # the first version of TxnOffsetCommit that names a generation (Kafka 2.5)


def group_name(kafka: KafkaSettings) -> str:
    """Not `kafka.group` itself, where the single daemon and the exporter mirror their positions."""
    return f"{kafka.group}.workers"


@dataclass(frozen=True)
class Assignment:
    partitions: Mapping[str, frozenset[int]]  # by topic
    positions: Mapping[str, Position]  # a partition that has no offset begins at its start
    generation: Any  # kafka-python's group metadata


class _Note(msgspec.Struct):
    """Kept as the metadata of each committed offset."""

    topic_id: str | None = None
    first_partitions: int = 0  # the topic's, when the group began to read it

    @classmethod
    def of(cls, committed: Any) -> "_Note":
        try:
            return msgspec.json.decode(committed.metadata or "", type=cls)
        except msgspec.DecodeError:  # a tool has reset the offset
            return cls()


class _Producer(KafkaProducer):  # type: ignore[misc]
    """The inherited transaction calls wait for ever, and `close` fails, while brokers are down."""

    def __init__(self, **options: Any) -> None:
        with ExitStack() as unless_made:

            def client(**options: Any) -> Any:
                made = Consumer._careful_client(**options)
                unless_made.callback(made.close)
                self._client = made
                return made

            super().__init__(kafka_client=client, **options)
            unless_made.pop_all()

    def names_generations(self) -> bool:
        """kafka-python silently leaves the generation out for a broker that cannot check it."""
        version = self._client.api_version(TxnOffsetCommitRequest, max_version=_FENCED_COMMIT)
        return bool(version == _FENCED_COMMIT)

    def commit_with(self, offsets: Mapping[Any, Any], generation: Any) -> None:
        manager, deadline = self._transaction_manager, time.monotonic()
        deadline += TRANSACTION_TIMEOUT_MS / 1000
        if offsets:
            self._wait(manager.send_offsets_to_transaction(offsets, generation), deadline)
        self._wait(manager.begin_commit(), deadline)

    def _wait(self, result: Any, deadline: float) -> None:
        self._sender.wakeup()
        if not result.wait(max(0.0, deadline - time.monotonic()) * 1000):
            raise KafkaTimeoutError

    def drop(self) -> None:
        self._unregister_cleanup()
        self._closed = True
        self._sender.force_close()


class _Consumer(Consumer):
    """Joins in the background. The inherited `poll` throws away a join that ends between calls."""

    def must_join(self) -> bool:
        self._coordinator.poll_heartbeat()
        return bool(self._coordinator.need_rejoin())

    def stable_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, Any]:
        """The group's offsets, once any transaction of the last owner has ended."""
        asked = {TopicPartition(topic, partition) for partition in partitions}
        found = self._coordinator.fetch_committed_offsets(asked, 2 * TRANSACTION_TIMEOUT_MS)
        return {item.partition: found[item] for item in asked if item in found}

    def known_partitions(self, topic: str) -> set[int]:
        """The inherited `partitions_for_topic` may wait for ever."""
        return set(self._cluster.partitions_for_topic(topic) or ())

    def join(self) -> Any:
        """A kafka-python future of the partitions and the generation that they belong to."""
        return self._manager.call_soon(self._join)

    async def _join(self) -> tuple[set[Any], Any]:
        self._coordinator.request_rejoin()
        try:
            await self._coordinator.ensure_active_group_async()
        except struct.error:  # a member that the leader left out gets an assignment of no bytes
            raise KafkaProtocolError from None
        return self.assignment(), self.group_metadata()


class Member:
    """Every call may raise `KafkaError`. After that, close it and make another."""

    def __init__(self, kafka: KafkaSettings, topics: Collection[str]) -> None:
        self.topics = topics
        self._kafka = kafka
        self._assignment: Assignment | None = None
        self._first_partitions: dict[str, int] = {}
        options, group = _DEFAULTS | client_options(kafka), group_name(kafka)
        session = options.setdefault("session_timeout_ms", _SESSION_TIMEOUT_MS)
        options.setdefault("heartbeat_interval_ms", min(1000, session // 3))
        with ExitStack() as opened:
            self._producer = _Producer(
                **{k: v for k, v in options.items() if k in KafkaProducer.DEFAULT_CONFIG},
                transactional_id=f"{group}.{options.get('group_instance_id', _PROCESS)}",
                transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
                max_block_ms=TRANSACTION_TIMEOUT_MS,
                compression_type="lz4",
            )
            opened.callback(self._producer.drop)
            if not self._producer.names_generations():
                if "api_version" not in options:
                    raise IncompatibleBrokerVersion
                log.warning(
                    "below Kafka 2.5, a stalled worker can count events twice; "
                    "remove kafka.client.api_version"
                )
            self._producer.init_transactions()  # ends whatever this id had left open
            self._consumer = _Consumer(
                **options,
                group_id=group,
                partition_assignment_strategy=[RoundRobinPartitionAssignor],
            )
            opened.callback(self._consumer.close, False, _CLOSE_TIMEOUT_MS)
            self._consumer.subscribe(list(topics))
            self._joining = self._consumer.join()
            self._opened = opened.pop_all()

    def poll(self) -> Assignment | None:
        """The same object for as long as it holds; None while the group rebalances."""
        if self._assignment and self._consumer.must_join():
            self._assignment, self._joining = None, self._consumer.join()
        if self._assignment or not self._joining.is_done:
            return self._assignment
        if self._joining.failed():
            raise self._joining.exception
        partitions, generation = self._joining.value
        by_topic = {
            topic: frozenset(p.partition for p in partitions if p.topic == topic)
            for topic in sorted({p.topic for p in partitions})
        }
        positions = {topic: self._start(topic, owned) for topic, owned in by_topic.items()}
        self._assignment = Assignment(by_topic, positions, generation)
        return self._assignment

    def commit(
        self, messages: Iterable[tuple[str, bytes]], positions: Mapping[str, Position]
    ) -> None:
        """Write keyed messages to the summary topic and move the group's offsets, or neither."""
        assert self._assignment is not None
        self._producer.begin_transaction()
        for key, value in messages:
            sent = self._producer.send(self._kafka.summary_topic, value, key.encode())
            if sent.failed():  # it never became part of the transaction, which would not notice
                raise sent.exception
        moved = {}
        for topic, position in positions.items():
            note = msgspec.json.encode(_Note(position.topic_id, self._first_partitions[topic]))
            for p, offset in position.offsets.items():
                epoch = position.epochs.get(p, -1)
                moved[TopicPartition(topic, p)] = OffsetAndMetadata(offset, note.decode(), epoch)
        self._producer.commit_with(moved, self._assignment.generation)

    def close(self) -> None:
        with suppress(KafkaError):
            self._opened.close()

    def _start(self, topic: str, owned: frozenset[int]) -> Position:
        """With the topic's id and epochs, a log that was cut short is not taken for a new one."""
        every = self._consumer.known_partitions(topic) | owned
        found = others = self._consumer.stable_offsets(topic, owned)
        from_end = owned.difference(found) if self._kafka.start == "latest" else ()
        if from_end:  # unless they are newer than the group
            others = self._consumer.stable_offsets(topic, every)
        noted = max((_Note.of(item).first_partitions for item in others.values()), default=0)
        first = self._first_partitions[topic] = noted or max(every) + 1
        offsets = {p: item.offset for p, item in found.items()}
        if unread := [TopicPartition(topic, p) for p in from_end if p < first]:
            ends = self._consumer.end_offsets(unread, TRANSACTION_TIMEOUT_MS)
            offsets |= {item.partition: end for item, end in ends.items()}
        ids = {_Note.of(item).topic_id for item in found.values()}
        epochs = {p: item.leader_epoch for p, item in found.items()}
        return Position(ids.pop() if len(ids) == 1 else None, offsets, epochs)
