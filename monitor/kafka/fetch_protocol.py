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
class Wanted:
    topic: str
    topic_id: str | None
    partitions: Ints
    epochs: Ints
    max_bytes: int  # for each partition


class Request:
    """A fetch without a session. It is built once, and sent again with new `offsets`."""

    def __init__(
        self, version: int, wanted: Sequence[Wanted], max_bytes: int, options: Mapping[str, Any]
    ) -> None:
        self.version = version
        compact = version == BY_ID
        no_tags = bytes(compact)
        frame = bytearray(struct.pack(">ihhi", 0, _FETCH, version, 0))
        frame += _STRING.encode(options["client_id"]) + no_tags
        self._wait_at = len(frame) + 4
        frame += struct.pack(">iiiib", -1, 0, 1, max_bytes, READ_COMMITTED)
        if version >= 7:
            frame += struct.pack(">ii", 0, -1)  # no session
        frame += _length(len(wanted), compact)
        self.names: list[bytes] = [  # of the topics, as the response will spell them
            UUID(item.topic_id).bytes if compact else _STRING.encode(item.topic) for item in wanted
        ]
        kind, places = _entry_type(version), []
        for item, name in zip(wanted, self.names, strict=True):
            frame += name + _length(len(item.partitions), compact)
            places.append(len(frame))
            frame += (b"\xff" * (kind.itemsize - compact) + no_tags) * len(
                item.partitions
            ) + no_tags
        if version >= 7:
            frame += _length(0, compact)  # no forgotten topics
        if version >= 11:
            frame += _STRING.encode(options.get("client_rack", ""), compact) + no_tags
        struct.pack_into(">i", frame, 0, len(frame) - 4)
        self._frame = frame
        self.offsets = []
        for item, place in zip(wanted, places, strict=True):
            entries = np.frombuffer(frame, kind, len(item.partitions), place)
            entries["partition"], entries["max_bytes"] = item.partitions, item.max_bytes
            if version >= 9:
                entries["epoch"] = item.epochs
            self.offsets.append(entries["offset"])

    def encode(self, serial: int, wait_ms: int) -> bytes:
        struct.pack_into(">i", self._frame, 8, serial)
        struct.pack_into(">i", self._frame, self._wait_at, wait_ms)
        return bytes(self._frame)


class Response:
    """The outer fields of a fetch response. Raises KafkaProtocolError where they do not fit."""

    def __init__(self, data: Bytes, version: int, serial: int) -> None:
        self.data, self.version = data, version
        layout = ">ixih4xB" if version == BY_ID else ">iih4xi" if version >= 7 else ">iii"
        self.at = struct.calcsize(layout)
        if len(data) < self.at:
            raise KafkaProtocolError
        answers, self.throttle_ms, *error, self.topics = struct.unpack_from(layout, data.data)
        self.error: int = error[0] if error else 0
        if answers != serial:
            raise KafkaProtocolError
        if version == BY_ID:
            if self.topics > 0x7F:  # a varint; two bytes count 16,382 topics
                self.topics += (int.from_bytes(data.data[self.at : self.at + 1]) - 1) << 7
                self.at += 1
            self.topics -= 1

    def next_topic(self) -> bytes:
        """The name at `at`, which moves on to the topic's partitions."""
        view, start = self.data.data, self.at
        self.at += 16 if self.version == BY_ID else 2 + int.from_bytes(view[start : start + 2])
        return bytes(view[start : self.at])


class Line:
    """One request at a time, without blocking. Failures are OSError or KafkaProtocolError."""

    def __init__(
        self, link: socket.socket, versions: list[int], lasts: float, max_bytes: int
    ) -> None:
        self.socket = link
        self._versions = versions
        self._version = 0  # of the last request
        # A new connection takes the place of logging in again.
        self.retire_at = time.monotonic() + 0.8 * lasts
        self.unsent = b""
        self._max_bytes = max_bytes
        self._serial = 0
        self._buffer = np.empty(2**16, np.uint8)
        self._received = 0

    def version_for(self, wanted: Sequence[Wanted]) -> int:
        have_ids = all(item.topic_id for item in wanted)
        return max(version for version in self._versions if have_ids or version != BY_ID)

    def send(self, request: Request, wait_ms: int) -> None:
        self._version = request.version
        self._serial = (self._serial + 1) % 2**31
        self.unsent = request.encode(self._serial, wait_ms)
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except _WOULD_BLOCK:
            pass

    def receive(self) -> Response | None:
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
                return Response(buffer[4:size], self._version, self._serial)
