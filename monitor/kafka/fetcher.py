"""Keeps one fetch going to each broker, and unpacks the answers into the topics' cursors."""

import math
import selectors
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from kafka.errors import KafkaProtocolError

from monitor.events import Ints
from monitor.kafka import kernels as k
from monitor.kafka.batches import Unpacker
from monitor.kafka.client import Client
from monitor.kafka.error_hints import Address, BrokerError, Stage, error_name, explain
from monitor.kafka.fetch_protocol import BY_ID, BY_NAME, Line, Request, Response, Wanted
from monitor.kafka.positions import Cursor

# Seconds between fetches from a broker with no backlog, after an answer with and without data.
LIVE_PACE, IDLE_PACE = 0.1, 0.2
_ALL_BUFFERS = 16 * 2**20  # bytes asked of all brokers together
_LEAST_FETCH, _LEAST_SHARE = 2**19, 2**16  # bytes asked of one broker, and for one partition
_NO_CAP = 50 * 2**20  # Kafka clients' usual limit on a response
_SLOW_STORE_MS = 500  # the wait allowed to a broker that has records and sent none
_DIAL_CHECK = 0.005  # seconds
_NOTHING = np.empty(0, np.int64)


@dataclass(slots=True)
class _Source:
    """One broker: the partitions it serves, and the state of the line to it."""

    address: Address
    parts: list[tuple[Cursor, Ints]] = field(default_factory=list)
    dialing: Any = None  # a future
    line: Line | None = None
    request: Request | None = None
    # Of the request in flight, by topic: the cursor, its generation, partitions and offsets.
    asked: dict[bytes, tuple[Cursor, int, Ints, Ints]] | None = None
    due: float = 0.0  # when to send, or when to give up on the answer
    throttled_until: float = 0.0
    wait_ms: int = 0
    failures: int = 0
    problem: str | None = None


class Fetcher:
    def __init__(self, client: Client, cursors: Mapping[str, Cursor]) -> None:
        self.brokers: Mapping[int, Address] = {}
        self.answered = -math.inf  # when a broker last did
        self._client = client
        self._options = client.options
        self._cursors = cursors
        self._sources: dict[Address, _Source] = {}
        self._selector = selectors.DefaultSelector()
        self._unpacker = Unpacker()
        self._unfinished: Iterator[None] | None = None

    def resume(self) -> bool:
        """Go on with a response that overfilled the last round. True if it fills this one too."""
        if self._unfinished is not None:
            for _ in self._unfinished:
                return True
            self._unfinished = None
        return False

    def send(self, now: float) -> tuple[bool, float]:
        """Send what is due. Returns whether an answer is expected soon, and when to call again."""
        for cursor in self._cursors.values():
            if cursor.replan:
                self._plan()
                break
        busy, wake = False, math.inf
        for source in self._sources.values():
            try:
                self._advance(source, now)
            except (OSError, BrokerError) as error:
                self._fail(source, error)
            if source.dialing or (source.line and source.line.unsent):
                wake = min(wake, now + (LIVE_PACE if source.failures else _DIAL_CHECK))
            elif source.asked:
                busy |= not source.wait_ms
            elif source.parts:
                wake = min(wake, source.due)
        return busy, wake

    def receive(self, timeout: float) -> bool:
        """Unpack the answers that come within `timeout`. True if the round is full."""
        for key, _ in self._selector.select(timeout):
            source = key.data
            try:
                response = source.line.receive()
            except (OSError, KafkaProtocolError) as error:
                if source.asked or source.parts:
                    self._fail(source, error)
                self._hang_up(source)
                continue
            if response is not None:
                self._unfinished = self._read(source, response)
                if self.resume():
                    return True
        now = time.monotonic()
        for source in self._sources.values():
            if source.asked and now > source.due:
                self._fail(source, TimeoutError())
        return False

    def problem(self) -> str | None:
        """One failure is routine, as brokers restart; the same broker failing again is not."""
        return next((item.problem for item in self._sources.values() if item.failures > 1), None)

    def close(self) -> None:
        for source in self._sources.values():
            self._hang_up(source)
        self._selector.close()

    def _plan(self) -> None:
        """Give each partition to the broker that serves it, the longest unserved first."""
        served = {address for address, source in self._sources.items() if source.parts}
        for source in self._sources.values():
            source.parts, source.request = [], None
        in_use = set()
        for cursor in self._cursors.values():
            cursor.replan = False
            order = np.argsort(cursor.state[:, k.SERVED], kind="stable")
            nodes = cursor.sources()[order]
            in_use |= {self.brokers.get(node) for node in set(cursor.leader.tolist())}
            for node in set(nodes.tolist()) - {-1}:
                if node not in self.brokers:  # a replica that has left the cluster
                    cursor.fail(order[nodes == node])
                    continue
                address = self.brokers[node]
                source = self._sources.setdefault(address, _Source(address))
                source.parts.append((cursor, order[nodes == node]))
        # A failing broker's record is kept while its partitions wait for a survey.
        waiting = any(np.any(cursor.leader < 0) for cursor in self._cursors.values())
        for address, source in list(self._sources.items()):
            source.parts.sort(key=_longest_unserved)
            if source.parts and not source.asked:
                if address not in served or any(map(_has_backlog, source.parts)):
                    source.due = 0
            elif not (source.parts or source.asked or address in in_use):
                self._hang_up(source)
                if not (waiting and address in self.brokers.values()):
                    del self._sources[address]

    def _advance(self, source: _Source, now: float) -> None:
        if source.dialing and source.dialing.is_done:
            attempt, source.dialing = source.dialing, None
            if attempt.failed():
                raise BrokerError(str(attempt.exception))
            source.line, source.request = attempt.value, None
            self._selector.register(attempt.value.socket, selectors.EVENT_READ, source)
        line = source.line
        if line and line.unsent:
            line.flush()
        if source.asked or source.dialing or not source.parts:
            return
        if now < source.throttled_until:
            source.due = source.throttled_until
        elif line is None or now > line.retire_at:
            self._hang_up(source)
            source.dialing = self._client.begin(self._dial, source.address)
        elif now >= source.due:
            request = source.request = source.request or self._request(source, line)
            source.asked = {}
            for index, (cursor, partitions) in enumerate(source.parts):
                offsets = cursor.state[:, k.OFFSET].copy()
                request.offsets[index][:] = offsets[partitions]
                source.asked[request.names[index]] = cursor, cursor.generation, partitions, offsets
            source.due = now + self._options["request_timeout_ms"] / 1000
            line.send(request, source.wait_ms)

    async def _dial(self, address: Address) -> Line:
        connection = await self._client.connect(address)
        versions = [item for item in (*BY_NAME, BY_ID) if item in connection.fetch_versions()]
        if not set(versions) & set(BY_NAME):
            connection.close()
            raise BrokerError(f"{address} offers none of the fetch versions from 4 to 11")
        lasts, limit = connection.session_seconds(), self._options["receive_message_max_bytes"]
        return Line(connection.detach(), versions, lasts, limit)

    def _request(self, source: _Source, line: Line) -> Request:
        """Share the bytes evenly, so that partitions advance together."""
        budget = max(_LEAST_FETCH, _ALL_BUFFERS // len(self._sources))
        budget = min(budget, self._options["fetch_max_bytes"])
        share = max(_LEAST_SHARE, budget // sum(len(item) for _, item in source.parts))
        wanted = []
        for cursor, partitions in source.parts:
            fits_a_batch = int(cursor.state[:, k.LARGEST].max()) * 5 // 4
            limit = min(max(share, fits_a_batch), self._options["max_partition_fetch_bytes"])
            epochs = cursor.epoch[partitions]
            wanted.append(Wanted(cursor.topic, cursor.live_id, partitions, epochs, limit))
        if sum(item.max_bytes * len(item.partitions) for item in wanted) <= budget:
            budget = _NO_CAP  # the shares are the limit, so no partition need go without
        return Request(line.version_for(wanted), wanted, budget, self._options)

    def _read(self, source: _Source, response: Response) -> Iterator[None]:
        """Unpack one response. Yields whenever a topic's output is full."""
        if not source.asked:
            self._fail(source, KafkaProtocolError())
            return
        if response.error:
            refusal = f"{source.address} refuses to be read ({error_name(response.error)})"
            self._fail(source, BrokerError(refusal))
            return
        unpacker = self._unpacker
        unpacker.begin(response.data)
        for _ in range(response.topics):
            topic = response.next_topic()
            if topic not in source.asked:
                self._fail(source, KafkaProtocolError())
                return
            cursor, generation, partitions, offsets = source.asked[topic]
            if generation != cursor.generation:
                offsets = _NOTHING
            response.at = unpacker.scan(response.at, response.version, offsets, cursor.state)
            if response.at < 0:
                self._fail(source, KafkaProtocolError())
                return
            if unpacker.tally[k.NOTICES]:
                cursor.notice_errors(partitions)
            yield from unpacker.unpack(cursor.state, cursor.output, cursor.refuse)
        self._pace(source, response.throttle_ms)

    def _pace(self, source: _Source, throttle_ms: int) -> None:
        more, starved, fed = self._unpacker.tally[k.MORE : k.SERIAL].tolist()
        source.asked, source.failures, source.wait_ms, source.due = None, 0, 0, 0
        now = self.answered = time.monotonic()
        source.throttled_until = now + throttle_ms / 1000
        if starved and fed and source.parts:
            source.parts[0][0].replan = True  # so that they come first
        elif not more:
            # On a common beat, so that all brokers' records come in one round.
            pace = LIVE_PACE if fed else IDLE_PACE
            source.due = (now // pace + 1) * pace
            source.wait_ms = _SLOW_STORE_MS if starved else 0

    def _fail(self, source: _Source, error: Exception) -> None:
        source.failures += 1
        source.problem = (
            str(error)
            if isinstance(error, BrokerError)
            else explain(error, Stage.REQUEST, source.address, self._options)
        )
        for cursor, partitions in source.parts:
            cursor.fail(partitions)
            cursor.hurry &= source.failures == 1
        source.parts = []
        self._hang_up(source)

    def _hang_up(self, source: _Source) -> None:
        if source.line:
            self._selector.unregister(source.line.socket)
            source.line.socket.close()
        if source.dialing:
            source.dialing.add_callback(lambda line: line.socket.close())
        source.line = source.dialing = source.asked = None


def _has_backlog(part: tuple[Cursor, Ints]) -> bool:
    state = part[0].state[part[1]]
    return bool(np.any(state[:, k.OFFSET] < state[:, k.END]))


def _longest_unserved(part: tuple[Cursor, Ints]) -> float:
    state = part[0].state[part[1]]
    waiting = state[state[:, k.OFFSET] < state[:, k.END], k.SERVED]
    return float(waiting[0]) if len(waiting) else math.inf
