"""Connections made by kafka-python. Reading uses its private parts only here.

Its event loop runs on a thread of its own, because name lookups and credentials can block.
"""

import logging
import math
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from typing import Any

from kafka import KafkaConsumer
from kafka.errors import KafkaConnectionError, KafkaError
from kafka.net.compat import KafkaNetClient
from kafka.net.connection import KafkaConnection
from kafka.net.inet import KafkaNetSocket
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.consumer import FetchRequest

from monitor.kafka.error_hints import Address, BrokerError, ConnectionStage, explain
from monitor.kafka.options import tls_context

# Its log lines repeat through an outage, and some hold payloads and passwords.
logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)

CONNECT_TIMEOUT = 10.0  # seconds for TCP, TLS and SASL together
_STOP_TIMEOUT_MS = 500
_THROTTLE_MEMORY = 30.0  # seconds for which a quota's delay is still reported after its end


class BrokerConnection(KafkaConnection):  # type: ignore[misc]
    def __init__(self, net: Any, options: Mapping[str, Any]) -> None:
        super().__init__(net, **options)
        # Later versions of this request add nothing we use, and kafka-python cannot connect
        # to librdkafka's mock, which is the demo's broker, with them.
        self._api_versions_idx = 2

    def fetch_versions(self) -> range:
        oldest, newest = self.broker_version_data.api_versions.get(FetchRequest.API_KEY, (0, -1))
        return range(oldest, newest + 1)

    def session_seconds(self) -> float:
        """How long the broker accepts this login."""
        return float(self._reauth.session_lifetime_ms / 1000 or "inf")

    def detach(self) -> socket.socket:
        """Give up the open, authenticated socket."""
        taken: socket.socket = self.transport._sock
        self.transport._sock = None
        self.close()
        return taken


class _TcpTransport(KafkaTCPTransport):  # type: ignore[misc]
    def _sock_recv(self) -> tuple[bytes, Exception | None]:
        """A broker closes the connection right after it refuses a login.

        kafka-python drops bytes that arrive together with the close, and so the reason. Here they
        are delivered first, and the next read meets the close again.
        """
        data, error = super()._sock_recv()
        return data, None if data else error


class _TlsTransport(_TcpTransport, KafkaSSLTransport):  # type: ignore[misc]
    async def handshake_by(self, deadline: float) -> None:
        """The inherited handshake waits for ever."""
        while True:
            try:
                self._sock.do_handshake()
                return
            except ssl.SSLWantReadError:
                await self._net.wait_read(self._sock, deadline)
            except ssl.SSLWantWriteError:
                await self._net.wait_write(self._sock, deadline)


class NetworkClient(NetworkSelector):  # type: ignore[misc]
    """`begin` and `close` are for the owner's thread; the coroutines run on the loop's."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(client_id=options["client_id"], slow_task_threshold_secs=0)
        self.options = options
        self._has_started = False
        self._transports: set[Any] = set()
        self._shared: dict[Address, Any] = {}
        self._stage = ConnectionStage.FIRST_REQUEST
        self.throttled_until = -math.inf  # when the delays that quotas have imposed end
        self._last_throttle = 0.0

    def note_throttle(self, throttle_ms: int) -> None:
        """Take in the delay that a response asks for. Either thread may call this."""
        if throttle_ms > 0:
            self._last_throttle = throttle_ms / 1000
            self.throttled_until = max(self.throttled_until, time.monotonic() + throttle_ms / 1000)

    def throttle_seconds(self) -> float:
        """The delay that a quota last imposed, or 0 if that is long past."""
        is_recent = time.monotonic() < self.throttled_until + _THROTTLE_MEMORY
        return self._last_throttle if is_recent else 0.0

    def begin(self, work: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Run a coroutine function on the loop. Returns a kafka-python future."""
        # Only once: a coroutine that ends during `close` may still call this.
        if not self._has_started:
            self._has_started = True
            self.start()
        return self.call_soon_with_future(work, *arguments)

    async def connect(self, address: Address) -> BrokerConnection:
        """A new connection, or BrokerError with the likely cause."""
        options = self.options
        transport = None
        stage = ConnectionStage.CONNECT
        deadline = time.monotonic() + min(CONNECT_TIMEOUT, options["request_timeout_ms"] / 1000)
        try:
            # Read again for each connection, so that renewed certificates are picked up.
            tls = tls_context(options) if "ssl_context" in options else None
            plain = await self._open(address, deadline)
            if tls:
                stage = ConnectionStage.TLS
                transport = _TlsTransport(self, plain, address.host, ssl_context=tls)
            else:
                transport = _TcpTransport(self, plain, address.host)
            self._transports = {item for item in self._transports if not item.is_closing()}
            self._transports.add(transport)
            if tls:
                await transport.handshake_by(deadline)
            stage = ConnectionStage.GREET
            connection = BrokerConnection(self, options)
            connection.connection_made(transport)
            await connection.initialize(deadline)
            if connection.broker_version_data is not None:
                stage = ConnectionStage.LOGIN
            await connection
            if not connection.connected:
                raise KafkaConnectionError
            transport = None  # now the connection's
        except Exception as error:
            raise BrokerError(explain(error, stage, address, options)) from None
        finally:
            if transport:
                transport.abort()
        return connection

    async def _open(self, address: Address, deadline: float) -> socket.socket:
        """Like kafka-python's `create_connection`, which leaves failed sockets open."""
        route = KafkaNetSocket(self.options.get("proxy_url"))
        found = route.dns_lookup(*address)
        for tried, (family, kind, protocol, _, socket_address) in enumerate(found):
            untried = len(found) - tried
            with ExitStack() as unless_connected:
                try:
                    plain: socket.socket = route.socket(family, kind, protocol)
                    unless_connected.enter_context(plain)
                    plain.setblocking(False)
                    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    now = time.monotonic()  # a dead address must leave time for the others
                    own_deadline = now + (deadline - now) / untried
                    await route.sock_connect(self, plain, socket_address, own_deadline)
                except (KafkaError, OSError):
                    if untried == 1:
                        raise
                    continue
                unless_connected.pop_all()
                return plain
        raise socket.gaierror

    def connected(self, address: Address) -> bool:
        attempt = self._shared.get(address)
        return bool(attempt and attempt.succeeded() and attempt.value.connected)

    async def _shared_connection(self, address: Address) -> Any:
        """The connection that all small requests to this address use."""
        attempt = self._shared.get(address)
        if attempt is None or (attempt.is_done and not self.connected(address)):
            attempt = self._shared[address] = self.begin(self.connect, address)
        return await attempt

    async def supports(self, address: Address, request: Any) -> bool:
        connection = await self._shared_connection(address)
        return request.API_KEY in connection.broker_version_data.api_versions

    async def ask(self, address: Address, request: Any) -> Any:
        connection = await self._shared_connection(address)
        try:
            while connection.paused and connection.connected:  # throttled by a quota
                await self.sleep(0.05)
            timeout_ms = min(CONNECT_TIMEOUT * 1000, self.options["request_timeout_ms"])
            response = await connection.send_request(request, timeout_ms)
        except Exception as error:
            raise BrokerError(explain(error, self._stage, address, self.options)) from None
        self._stage = ConnectionStage.REQUEST
        self.note_throttle(getattr(response, "throttle_time_ms", 0))
        return response

    def run_forever(self) -> None:
        try:
            super().run_forever()
        finally:
            # On this thread, so that `close` need not wait for a name lookup to return.
            self._io_thread = None
            self._release()

    def _release(self) -> None:
        for transport in self._transports:
            transport.abort()
        super().close()

    def close(self) -> None:
        thread = self._io_thread
        if thread is None:
            self._release()
            return
        self.call_soon_threadsafe(lambda: setattr(self, "_stop", True))
        thread.join(_STOP_TIMEOUT_MS / 1000)


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """kafka-python's own consumer, for joining a group. It creates no topic, leaks no thread."""

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(kafka_client=self._careful_client, **options)
        except BaseException:
            if client := getattr(self, "_client", None):
                client.close()
            raise

    @staticmethod
    def _careful_client(**options: Any) -> Any:
        client = KafkaNetClient(**options)
        client.cluster.config["allow_auto_create_topics"] = False  # the option does not reach it
        return client
