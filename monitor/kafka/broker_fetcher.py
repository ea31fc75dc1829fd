"""Keeps one fetch going to one broker, and unpacks each response into the topics' buffers.

While there is a backlog, the next fetch goes out as soon as a response is unpacked. After that,
fetches follow a steady beat and ask the broker not to wait, so that a trickle of records arrives
as a few large responses and not as many small ones.

A fetch with a backlog does let the broker wait. That costs nothing when the records are on its
disk, as it then answers at once. When they are in tiered storage, a broker before Kafka 3.8
cancels the read once the wait is over, so a short wait would never return a record.
"""

import math
import selectors
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from kafka.errors import KafkaProtocolError

from monitor.events import Ints
from monitor.kafka import kernels as k
from monitor.kafka.batches import ResponseParser
from monitor.kafka.client import NetworkClient
from monitor.kafka.error_hints import Address, BrokerError, ConnectionStage, error_name, explain
from monitor.kafka.fetch_protocol import (
    BY_ID,
    BY_NAME,
    FetchConnection,
    FetchRequest,
    FetchResponse,
    FetchTopic,
)
from monitor.kafka.topic_state import TopicState

# Seconds between fetches with no backlog, after a response with and without records.
LIVE_PACE = 0.1
IDLE_PACE = 0.2
_BACKLOG_WAIT_MS = 10_000  # the default of `fetch_max_wait_ms`
_LEAST_SHARE = 2**16  # bytes asked for one partition
_NO_CAP = 50 * 2**20  # Kafka clients' usual limit on a response
_CONNECT_CHECK = 0.005  # seconds between looks at a connection that is being opened
_NO_OFFSETS = np.empty(0, np.int64)


class TopicPartitions(NamedTuple):
    """The partitions of one topic that are fetched from one broker."""

    topic: TopicState
    partitions: Ints

    def backlogged(self) -> Ints:
        """The state rows of those that have unread records."""
        state = self.topic.state[self.partitions]
        rows: Ints = state[state[:, k.OFFSET] < state[:, k.END]]
        return rows


class _SentTopic(NamedTuple):
    """One topic's part of the request in flight."""

    topic: TopicState
    generation: int
    partitions: Ints
    offsets: Ints  # of all the topic's partitions


class BrokerFetcher:
    def __init__(
        self, address: Address, client: NetworkClient, selector: selectors.BaseSelector
    ) -> None:
        self._address = address
        self._client = client
        self._options = client.options
        self._selector = selector
        self._shares: list[TopicPartitions] = []
        self._connecting: Any = None  # a future
        self._connection: FetchConnection | None = None
        self._request: FetchRequest | None = None  # reused until the shares change
        self._sent: dict[bytes, _SentTopic] = {}  # by the topic's name or id on the wire
        self._sent_at = 0.0
        self._wait_ms = 0  # that the request in flight allows the broker
        self._send_at = 0.0
        self._throttled_until = 0.0
        self._failures = 0  # in a row
        self._failure = ""
        self._expired_waits = 0  # in a row

    @property
    def awaits_response(self) -> bool:
        return bool(self._sent)

    def assign(self, shares: list[TopicPartitions]) -> None:
        if not self._shares or any(len(share.backlogged()) for share in shares):
            self._send_at = 0.0
        self._shares = shares
        self._request = None

    def problem(self) -> str | None:
        """One failure is routine, as brokers restart; the same broker failing again is not."""
        if self._failures > 1:
            return self._failure
        if self._expired_waits > 1:
            return (
                f"{self._address} has records but does not send them in time; if they are in"
                " tiered storage, raise fetch_max_wait_ms"
            )
        return None

    # Requests

    def send(self, now: float, max_bytes: int) -> float:
        """Connect or send a fetch, if one is due. Returns when to call again."""
        try:
            self._advance(now, max_bytes)
        except (OSError, BrokerError) as error:
            self._fail(error)
        if self._connecting or (self._connection and self._connection.has_unsent_bytes):
            return now + (LIVE_PACE if self._failures else _CONNECT_CHECK)
        if self._sent or not self._shares:
            return math.inf
        return max(self._send_at, self._throttled_until)

    def _advance(self, now: float, max_bytes: int) -> None:
        if self._connecting and self._connecting.is_done:
            self._finish_connecting()
        connection = self._connection
        if connection:
            connection.flush()
        if self._sent or self._connecting or not self._shares or now < self._throttled_until:
            return
        if connection is None or now > connection.replace_at:
            self.disconnect()
            self._connecting = self._client.begin(self._connect)
        elif now >= self._send_at:
            self._send_fetch(connection, now, max_bytes)

    async def _connect(self) -> FetchConnection:
        connection = await self._client.connect(self._address)
        versions = [item for item in (*BY_NAME, BY_ID) if item in connection.fetch_versions()]
        if not set(versions) & set(BY_NAME):
            connection.close()
            raise BrokerError(f"{self._address} offers none of the fetch versions from 4 to 11")
        session_seconds = connection.session_seconds()
        limit = self._options["receive_message_max_bytes"]
        return FetchConnection(connection.detach(), versions, session_seconds, limit)

    def _finish_connecting(self) -> None:
        attempt = self._connecting
        self._connecting = None
        if attempt.failed():
            raise BrokerError(str(attempt.exception))
        self._connection = attempt.value
        self._request = None
        self._selector.register(attempt.value.socket, selectors.EVENT_READ, self)

    def _send_fetch(self, connection: FetchConnection, now: float, max_bytes: int) -> None:
        if self._request is None:
            self._shares = _longest_unserved_first(self._shares)
            self._request = self._build_request(connection, max_bytes)
        self._sent = {
            name: _SentTopic(topic, topic.generation, partitions, topic.state[:, k.OFFSET].copy())
            for name, (topic, partitions) in zip(self._request.names, self._shares, strict=True)
        }
        self._sent_at = now
        has_backlog = any(len(share.backlogged()) for share in self._shares)
        self._wait_ms = self._options.get("fetch_max_wait_ms", _BACKLOG_WAIT_MS) * has_backlog
        offsets = [sent.offsets[sent.partitions] for sent in self._sent.values()]
        connection.send(self._request, offsets, self._wait_ms)

    def _build_request(self, connection: FetchConnection, max_bytes: int) -> FetchRequest:
        """Divide the bytes evenly, so that partitions advance together."""
        max_bytes = min(max_bytes, self._options["fetch_max_bytes"])
        partition_count = sum(len(share.partitions) for share in self._shares)
        even_part = max(_LEAST_SHARE, max_bytes // partition_count)
        topics = []
        for topic, partitions in self._shares:
            fits_a_batch = int(topic.state[:, k.LARGEST].max()) * 5 // 4
            limit = min(max(even_part, fits_a_batch), self._options["max_partition_fetch_bytes"])
            epochs = topic.epoch[partitions]
            topics.append(FetchTopic(topic.name, topic.live_id, partitions, epochs, limit))
        if sum(item.max_bytes * len(item.partitions) for item in topics) <= max_bytes:
            max_bytes = _NO_CAP  # the partitions' limits suffice, so none need go without
        return FetchRequest(connection.version_for(topics), topics, max_bytes, self._options)

    # Responses

    def receive(self) -> FetchResponse | None:
        """Read from the socket. Returns the response once it is whole."""
        assert self._connection
        try:
            return self._connection.receive()
        except (OSError, KafkaProtocolError) as error:
            if self._sent or self._shares:
                self._fail(error)
            self.disconnect()
            return None

    def unpack(self, response: FetchResponse, parser: ResponseParser) -> Iterator[None]:
        """Move a response's records to their topics' buffers. Yields whenever one is full."""
        waited_ms = (time.monotonic() - self._sent_at) * 1000
        try:
            yield from self._unpack_topics(response, parser)
        except (BrokerError, KafkaProtocolError) as error:
            self._fail(error)
            return
        counts = parser.counts.tolist()
        # Records from tiered storage may be missing while those of other partitions came.
        has_expired = counts[k.UNSERVED] and 0 < self._wait_ms <= waited_ms
        self._expired_waits = self._expired_waits + 1 if has_expired else 0
        self._sent = {}
        self._failures = 0
        self._schedule_next(counts, response.throttle_ms)

    def _unpack_topics(self, response: FetchResponse, parser: ResponseParser) -> Iterator[None]:
        if not self._sent:
            raise KafkaProtocolError
        if response.error:
            raise BrokerError(f"{self._address} refuses to be read ({error_name(response.error)})")
        parser.begin(response.data)
        at = response.topics_at
        for _ in range(response.topic_count):
            name, at = response.topic_name(at)
            if name not in self._sent:
                raise KafkaProtocolError
            topic, generation, partitions, offsets = self._sent[name]
            if generation != topic.generation:
                offsets = _NO_OFFSETS
            at = parser.scan(at, response.version, offsets, topic.state)
            if at < 0:
                raise KafkaProtocolError
            if parser.counts[k.NOTICES]:
                topic.notice_errors(partitions)
            yield from parser.unpack(topic.state, topic.buffer, topic.refuse)

    def _schedule_next(self, counts: list[int], throttle_ms: int) -> None:
        now = time.monotonic()
        self._throttled_until = now + throttle_ms / 1000
        self._client.note_throttle(throttle_ms)
        self._send_at = 0.0
        if counts[k.UNSERVED] and counts[k.WITH_BYTES]:
            self._request = None  # so that the unserved partitions come first in the next
        elif not counts[k.WITH_MORE]:
            # On a common beat, so that all brokers' records come in one round.
            pace = LIVE_PACE if counts[k.WITH_BYTES] else IDLE_PACE
            self._send_at = (now // pace + 1) * pace

    # Failures

    def check_timeout(self, now: float) -> None:
        allowed_ms = self._wait_ms + self._options["request_timeout_ms"]
        if self._sent and now > self._sent_at + allowed_ms / 1000:
            self._fail(TimeoutError())

    def _fail(self, error: Exception) -> None:
        self._failures += 1
        if isinstance(error, BrokerError):
            self._failure = str(error)
        else:
            self._failure = explain(error, ConnectionStage.REQUEST, self._address, self._options)
        for topic, partitions in self._shares:
            topic.fail(partitions, is_repeated=self._failures > 1)
        self._shares = []
        self.disconnect()

    def disconnect(self) -> None:
        if self._connection:
            self._selector.unregister(self._connection.socket)
            self._connection.socket.close()
        if self._connecting:
            self._connecting.add_callback(lambda connection: connection.socket.close())
        self._connection = None
        self._connecting = None
        self._sent = {}


def _longest_unserved_first(shares: list[TopicPartitions]) -> list[TopicPartitions]:
    """A broker fills a response in the order of the request, until the bytes run out."""
    ordered = []
    for topic, partitions in shares:
        order = np.argsort(topic.state[partitions, k.SERVED], kind="stable")
        ordered.append(TopicPartitions(topic, partitions[order]))
    return sorted(
        ordered, key=lambda share: min(share.backlogged()[:1, k.SERVED], default=math.inf)
    )
