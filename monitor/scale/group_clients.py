"""kafka-python's producer and consumer, mended for a worker. Both use its private parts."""

import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaProtocolError, KafkaTimeoutError
from kafka.protocol.producer import TxnOffsetCommitRequest

from monitor.kafka.client import Consumer

# A killed worker's open transaction holds up the exporter, and its partitions' next owner, until
# the broker aborts it.
TRANSACTION_TIMEOUT_MS = 15_000
_FENCED_COMMIT = 3  # the first version of TxnOffsetCommit that names a generation (Kafka 2.5)


class TransactionalProducer(KafkaProducer):  # type: ignore[misc]
    """The inherited transaction calls wait for ever, and `close` fails, while brokers are down."""

    def __init__(self, **options: Any) -> None:
        with ExitStack() as on_failure:

            def make_client(**options: Any) -> Any:
                client = Consumer._careful_client(**options)
                on_failure.callback(client.close)
                self._client = client
                return client

            super().__init__(kafka_client=make_client, **options)
            on_failure.pop_all()

    def can_fence_by_generation(self) -> bool:
        """kafka-python silently leaves the generation out for a broker that cannot check it."""
        version = self._client.api_version(TxnOffsetCommitRequest, max_version=_FENCED_COMMIT)
        return bool(version == _FENCED_COMMIT)

    def commit_with(self, offsets: Mapping[Any, Any], generation: Any) -> None:
        """Add the offsets to the open transaction, and commit it."""
        manager = self._transaction_manager
        deadline = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000
        if offsets:
            self._wait(manager.send_offsets_to_transaction(offsets, generation), deadline)
        self._wait(manager.begin_commit(), deadline)

    def close_at_once(self) -> None:
        self._unregister_cleanup()
        self._closed = True
        self._sender.force_close()

    def _wait(self, result: Any, deadline: float) -> None:
        self._sender.wakeup()
        if not result.wait(max(0.0, deadline - time.monotonic()) * 1000):
            raise KafkaTimeoutError


class GroupConsumer(Consumer):
    """Joins in the background. The inherited `poll` throws away a join that ends between calls."""

    def must_join(self) -> bool:
        self._coordinator.poll_heartbeat()
        return bool(self._coordinator.need_rejoin())

    def join(self) -> Any:
        """A kafka-python future of the partitions and the generation that they belong to."""
        return self._manager.call_soon(self._join)

    def stable_offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, Any]:
        """The group's offsets, once any transaction of the last owner has ended."""
        asked = {TopicPartition(topic, partition) for partition in partitions}
        found = self._coordinator.fetch_committed_offsets(asked, 2 * TRANSACTION_TIMEOUT_MS)
        return {item.partition: found[item] for item in asked if item in found}

    def known_partitions(self, topic: str) -> set[int]:
        """The inherited `partitions_for_topic` may wait for ever."""
        return set(self._cluster.partitions_for_topic(topic) or ())

    async def _join(self) -> tuple[set[Any], Any]:
        # A leader that has no metadata yet would give every member nothing.
        while not all(map(self.known_partitions, self.subscription())):
            await self._cluster.request_update()
        self._coordinator.request_rejoin()
        try:
            await self._coordinator.ensure_active_group_async()
        except struct.error:  # a member that the leader left out gets an assignment of no bytes
            raise KafkaProtocolError from None
        return self.assignment(), self.group_metadata()
