"""Fetch requests and responses on one authenticated socket, which kafka-python opened.

They bypass its protocol objects, which cost more per partition than reading a batch does, and
its buffers, which copy a response five times.
"""

import socket
import ssl
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

import numpy as np
from kafka.errors import InvalidReceiveError, KafkaProtocolError
from kafka.protocol.schemas.fields.codecs import String, UnsignedVarInt32

from monitor.events import Bytes, Ints
from monitor.kafka.cluster import READ_COMMITTED

# From Kafka 0.11's version, which brought transactions, to the last with fixed-width fields.
BY_NAME = range(4, 12)
# Kafka 3.1's names a topic by its id, so a recreated topic is never read at the old offsets.
BY_ID = 13
_FETCH = 1  # the API key
_STRING = String()
_KEEP_BUFFER = 8 * 2**20  # a larger receive buffer is given back after use
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@cache
def _entry_type(version: int) -> np.dtype[np.void]:
    """One partition in a request. Each field is listed with the version that brought it."""
    fields = [
        ("partition", ">i4", 0),
        ("epoch", ">i4", 9),
        ("offset", ">i8", 0),
        ("last_epoch", ">i4", 12),
        ("log_start", ">i8", 5),
        ("max_bytes", ">i4", 0),
        ("tags", "u1", 12),
    ]
    return np.dtype([(name, kind) for name, kind, since in fields if version >= since])


def _length(count: int, compact: bool) -> bytes:
    return bytes(UnsignedVarInt32.encode(count + 1)) if compact else struct.pack(">i", count)


@dataclass(frozen=True, slots=True)
class FetchTopic:
    name: str
    topic_id: str | None
    partitions: Ints
    epochs: Ints
    max_bytes: int  # for each partition


class FetchRequest:
    """A fetch without a session. It is built once, and then only its offsets are overwritten."""

    def __init__(
        self, version: int, topics: Sequence[FetchTopic], max_bytes: int, options: Mapping[str, Any]
    ) -> None:
        self.version = version
        compact = version == BY_ID
        no_tags = bytes(compact)
        # The size and the correlation id are filled in later.
        frame = bytearray(struct.pack(">ihhi", 0, _FETCH, version, 0))
        frame += _STRING.encode(options["client_id"]) + no_tags
        self._wait_at = len(frame) + 4
        # The replica id of a consumer, the wait, the least and most bytes, and the isolation level.
        frame += struct.pack(">iiiib", -1, 0, 1, max_bytes, READ_COMMITTED)
        if version >= 7:
            frame += struct.pack(">ii", 0, -1)  # no session
        frame += _length(len(topics), compact)
        self.names: list[bytes] = [  # of the topics, as the response will spell them
            UUID(item.topic_id).bytes if compact else _STRING.encode(item.name) for item in topics
        ]
        kind = _entry_type(version)
        places = []
        for item, name in zip(topics, self.names, strict=True):
            frame += name + _length(len(item.partitions), compact)
            places.append(len(frame))
            unset_entry = b"\xff" * (kind.itemsize - compact) + no_tags  # every field is -1
            frame += unset_entry * len(item.partitions) + no_tags
        if version >= 7:
            frame += _length(0, compact)  # no forgotten topics
        if version >= 11:
            frame += _STRING.encode(options.get("client_rack", ""), compact) + no_tags
        struct.pack_into(">i", frame, 0, len(frame) - 4)
        self._frame = frame
        self._offsets = []  # views into the frame, one for each topic
        for item, place in zip(topics, places, strict=True):
            entries = np.frombuffer(frame, kind, len(item.partitions), place)
            entries["partition"] = item.partitions
            entries["max_bytes"] = item.max_bytes
            if version >= 9:
                entries["epoch"] = item.epochs
            self._offsets.append(entries["offset"])

    def encode(self, correlation_id: int, offsets: Sequence[Ints], wait_ms: int) -> bytes:
        for in_frame, topic_offsets in zip(self._offsets, offsets, strict=True):
            in_frame[:] = topic_offsets
        struct.pack_into(">i", self._frame, 8, correlation_id)
        struct.pack_into(">i", self._frame, self._wait_at, wait_ms)
        return bytes(self._frame)


class FetchResponse:
    """The outer fields of a fetch response. Raises KafkaProtocolError where they do not fit."""

    def __init__(self, data: Bytes, version: int, correlation_id: int) -> None:
        self.data = data
        self.version = version
        # The correlation id, the throttle, from version 7 an error code, and the number of topics.
        layout = ">ixih4xB" if version == BY_ID else ">iih4xi" if version >= 7 else ">iii"
        self.topics_at = struct.calcsize(layout)
        if len(data) < self.topics_at:
            raise KafkaProtocolError
        fields = struct.unpack_from(layout, data.data)
        answered_id, self.throttle_ms, *error, self.topic_count = fields
        self.error: int = error[0] if error else 0
        if answered_id != correlation_id:
            raise KafkaProtocolError
        if version == BY_ID:
            # Here it is a varint, and one more than the count. Two bytes hold 16,382 topics.
            if self.topic_count > 0x7F:
                high_bits = int.from_bytes(data.data[self.topics_at : self.topics_at + 1])
                self.topic_count = high_bits << 7 | self.topic_count & 0x7F
                self.topics_at += 1
            self.topic_count -= 1

    def topic_name(self, at: int) -> tuple[bytes, int]:
        """The name or id of the topic that starts at `at`, and where its partitions start."""
        view = self.data.data
        size = 16 if self.version == BY_ID else 2 + int.from_bytes(view[at : at + 2])
        return bytes(view[at : at + size]), at + size


class FetchConnection:
    """One request at a time, without blocking. Failures are OSError or KafkaProtocolError."""

    def __init__(
        self, connected: socket.socket, versions: list[int], session_seconds: float, max_bytes: int
    ) -> None:
        self.socket = connected
        self._versions = versions
        self._version = 0  # of the last request
        # A new connection takes the place of logging in again before the SASL session ends.
        self.replace_at = time.monotonic() + 0.8 * session_seconds
        self._unsent = b""
        self._max_bytes = max_bytes
        self._correlation_id = 0
        self._buffer = np.empty(2**16, np.uint8)
        self._received = 0

    @property
    def has_unsent_bytes(self) -> bool:
        return bool(self._unsent)

    def version_for(self, topics: Sequence[FetchTopic]) -> int:
        have_ids = all(item.topic_id for item in topics)
        return max(version for version in self._versions if have_ids or version != BY_ID)

    def send(self, request: FetchRequest, offsets: Sequence[Ints], wait_ms: int) -> None:
        self._version = request.version
        self._correlation_id = (self._correlation_id + 1) % 2**31
        self._unsent = request.encode(self._correlation_id, offsets, wait_ms)
        self.flush()

    def flush(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self.socket.send(self._unsent) :]
        except _WOULD_BLOCK:
            pass

    def receive(self) -> FetchResponse | None:
        """The response once it is whole. Its bytes last until the next call."""
        while True:
            buffer = self._buffer
            try:
                count = self.socket.recv_into(buffer.data[self._received :])
            except _WOULD_BLOCK:
                return None
            if not count:
                raise ConnectionResetError
            self._received += count
            if self._received < 4:
                continue
            size = 4 + int.from_bytes(buffer.data[:4], "big")
            if size > self._max_bytes:
                raise InvalidReceiveError
            if size > len(buffer):
                self._buffer = np.empty(size + size // 4, np.uint8)
                self._buffer[: self._received] = buffer[: self._received]
            elif self._received >= size:
                self._received = 0
                if len(buffer) > _KEEP_BUFFER:
                    self._buffer = np.empty(2**16, np.uint8)
                return FetchResponse(buffer[4:size], self._version, self._correlation_id)
