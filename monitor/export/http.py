"""`Server`: the listening sockets and TLS, on a thread of their own."""

import asyncio
import logging
import resource
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any, Self

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets

from monitor.config.rules import split_address
from monitor.config.schema import HttpSettings
from monitor.credentials import load_certificate
from monitor.errors import RunError
from monitor.export.routes import Site
from monitor.export.status import Status

IDLE_CONNECTION = 75.0  # seconds that a client may take to send a request
MAX_REQUEST_BYTES = 16 << 10
MAX_CONNECTIONS = 1024


class _BoundedServer(HTTPServer):
    """Keeps connections to a quarter of the files that the process may open.

    The rest are for state and Kafka. At the limit, the connection that has gone longest without a
    request makes way, so idle clients cannot lock out a scrape or a probe.
    """

    def initialize(self, *arguments: Any, **options: Any) -> None:
        super().initialize(*arguments, **options)
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        is_unlimited = open_files == resource.RLIM_INFINITY
        self._limit = MAX_CONNECTIONS if is_unlimited else min(open_files // 4, MAX_CONNECTIONS)
        self._streams: dict[IOStream, None] = {}  # the least recently used comes first

    def handle_stream(self, stream: IOStream, address: Any) -> None:
        if len(self._streams) >= self._limit:
            oldest = next(iter(self._streams))
            del self._streams[oldest]
            oldest.close()
        self._streams[stream] = None
        super().handle_stream(stream, address)

    def start_request(self, server_conn: Any, request_conn: Any) -> Any:
        """Tornado calls this whenever a connection starts to wait for its next request."""
        if server_conn.stream in self._streams:
            self._streams[server_conn.stream] = self._streams.pop(server_conn.stream)
        return super().start_request(server_conn, request_conn)

    def on_close(self, server_conn: Any) -> None:
        self._streams.pop(server_conn.stream, None)
        super().on_close(server_conn)


class Server:
    def __init__(
        self,
        listen: str,
        settings: HttpSettings,
        latest: Callable[[], Status | None],
        is_healthy: Callable[[], bool],
    ) -> None:
        self.site = Site(settings, latest, is_healthy)
        self.registry = self.site.registry  # for further collectors
        self._tls = tls_context(settings)
        host, port = split_address(listen)
        try:
            self._sockets = bind_sockets(port, host, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise RunError(
                f"cannot listen on {listen}: {error.strerror}. Change `listen`"
            ) from None
        port = self._sockets[0].getsockname()[1]
        host = f"[{host}]" if ":" in host else host or "localhost"
        self.url = f"{'https' if self._tls else 'http'}://{host}:{port}"
        self._stopped = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)

    def __enter__(self) -> Self:
        for name in ("tornado.access", "tornado.general"):  # they quote what clients send
            logging.getLogger(name).disabled = True
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()
        self.site.close()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = _BoundedServer(
            self.site,
            ssl_options=self._tls,
            idle_connection_timeout=IDLE_CONNECTION,
            body_timeout=IDLE_CONNECTION,
            max_header_size=MAX_REQUEST_BYTES,
            max_body_size=MAX_REQUEST_BYTES,
            max_buffer_size=4 * MAX_REQUEST_BYTES,
        )
        server.add_sockets(self._sockets)
        await self._stopped.wait()
        server.stop()
        await server.close_all_connections()


def tls_context(settings: HttpSettings) -> ssl.SSLContext | None:
    if not settings.cert_file:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    names = "http.cert_file and key_file"
    load_certificate(context, settings.cert_file, settings.key_file, names)
    return context
