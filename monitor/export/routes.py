"""What each HTTP path answers. Handlers only ever read the latest status."""

import asyncio
import base64
import gzip
import hmac
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

import msgspec
from prometheus_client.exposition import choose_encoder
from tornado.web import Application, Finish, HTTPError, RequestHandler

from monitor.config.schema import HttpSettings
from monitor.export.page.documents import segments_document, series_document, status_document
from monitor.export.page.figures import CHARTED
from monitor.export.page.shell import compressed_library, served_library, served_page
from monitor.export.prometheus import make_registry
from monitor.export.shapes import Document
from monitor.export.status import MonitorStatus, Status
from monitor.stats.metrics import METRICS

T = TypeVar("T")

FIRST_STATUS = 120.0  # seconds that a request waits for the state to be restored


class Site(Application):
    def __init__(
        self,
        settings: HttpSettings,
        latest: Callable[[], Status | None],
        is_healthy: Callable[[], bool],
    ) -> None:
        routes: list[Any] = [
            ("/metrics", Metrics),
            ("/-/healthy", Healthy),
            ("/-/ready", Ready),
            ("/", Page),
            (r"/static/bokeh\.js", Library),
            ("/api/status", StatusApi),
            ("/api/series", SeriesApi),
            ("/api/segments", SegmentsApi),
        ]
        super().__init__(routes, compress_response=True, default_handler_class=NotFound)
        self.latest = latest
        self.is_healthy = is_healthy
        self.registry = make_registry(latest)
        # The last report as it was rendered, by its time, the content type, and whether gzipped.
        self._scrapes: dict[tuple[float, str, bool], asyncio.Future[bytes]] = {}
        self.renderers = ThreadPoolExecutor(2, "render")  # so that a scrape does not delay probes
        self.page_renderer = ThreadPoolExecutor(1, "page")  # so that viewers do not delay scrapes
        self.credentials = b""
        if settings.username:
            self.credentials = base64.b64encode(f"{settings.username}:{settings.password}".encode())

    def scrape(self, reported: float, accept: str, is_gzipped: bool) -> asyncio.Future[bytes]:
        """Each report is rendered once: that holds the GIL, which the working thread needs."""
        encode, content_type = choose_encoder(accept)

        def render() -> bytes:
            text = encode(self.registry)
            return gzip.compress(text, 1) if is_gzipped else text

        key = reported, content_type, is_gzipped
        if key not in self._scrapes:
            self._scrapes = {k: text for k, text in self._scrapes.items() if k[0] == reported}
            self._scrapes[key] = asyncio.get_running_loop().run_in_executor(self.renderers, render)
        return self._scrapes[key]

    def close(self) -> None:
        self.renderers.shutdown(cancel_futures=True)
        self.page_renderer.shutdown(cancel_futures=True)


class Handler(RequestHandler):
    SUPPORTED_METHODS = ("GET", "HEAD")
    application: Site
    is_public = False

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")

    def write_error(self, status_code: int, **_: Any) -> None:
        if status_code == 405:
            self.set_header("Allow", ", ".join(self.SUPPORTED_METHODS))
        self.finish(f"{HTTPStatus(status_code).phrase.lower()}\n")

    def prepare(self) -> None:
        scheme, _, given = self.request.headers.get("Authorization", "").partition(" ")
        wanted = self.application.credentials
        is_right = scheme.lower() == "basic" and hmac.compare_digest(given.encode(), wanted)
        if wanted and not self.is_public and not is_right:
            self.set_status(401)
            self.set_header("WWW-Authenticate", 'Basic realm="scorewatch", charset="UTF-8"')
            raise Finish("wrong or missing credentials\n")

    async def head(self, *arguments: str) -> None:
        if answer := self.get(*arguments):
            await answer

    async def status(self) -> Status:
        """The latest status. At start it waits, so that no scrape misses a restored alert."""
        for _ in range(int(FIRST_STATUS / 0.05)):
            if status := self.application.latest():
                return status
            await asyncio.sleep(0.05)
        self.set_status(503)
        raise Finish("starting\n")

    def offer_gzip(self) -> bool:
        """Whether the client takes gzip. If so, the caller must compress the body.

        Tornado's own compression would block the thread that answers probes, and skip OpenMetrics.
        """
        if is_accepted := "gzip" in self.request.headers.get("Accept-Encoding", ""):
            self.set_header("Content-Encoding", "gzip")
        return is_accepted

    async def render_on(self, threads: ThreadPoolExecutor, render: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(threads, render)


class NotFound(Handler):
    def get(self) -> None:
        raise HTTPError(404)


class Metrics(Handler):
    async def get(self) -> None:
        reported = (await self.status()).time
        accept = self.request.headers.get("Accept", "")
        self.set_header("Content-Type", choose_encoder(accept)[1])
        self.write(await self.application.scrape(reported, accept, self.offer_gzip()))

    def compute_etag(self) -> None:
        """Prometheus uses no ETag, so the body is not hashed."""


class Probe(Handler):
    is_public = True  # a kubelet sends no credentials

    def answer(self, is_good: bool, good: str, bad: str) -> None:
        self.set_status(200 if is_good else 503)
        self.write(f"{good if is_good else bad}\n")


class Healthy(Probe):
    def get(self) -> None:
        self.answer(self.application.is_healthy(), "healthy", "the working thread is stuck")


class Ready(Probe):
    def get(self) -> None:
        status = self.application.latest()
        why = status and status.kafka_problem and "Kafka cannot be read: see the log"
        self.answer(bool(status and status.ready), "ready", why or "reading the backlog")


class Page(Handler):
    async def get(self) -> None:
        page, policy = await self.render_on(self.application.page_renderer, served_page)
        self.set_header("Content-Type", "text/html; charset=utf-8")
        self.set_header("Content-Security-Policy", policy)
        self.set_header("Cache-Control", "no-cache")
        self.write(page)


class Library(Handler):
    async def get(self) -> None:
        load = compressed_library if self.offer_gzip() else served_library
        self.set_header("Content-Type", "text/javascript; charset=utf-8")
        self.set_header("Cache-Control", "private, max-age=31536000, immutable")
        self.write(await self.render_on(self.application.page_renderer, load))

    def compute_etag(self) -> None:
        """No ETag is needed, as the address changes with the content."""


class Api(Handler):
    async def answer(self, make: Callable[[], Document]) -> None:
        body = await self.render_on(
            self.application.page_renderer, lambda: msgspec.json.encode(make())
        )
        self.set_header("Content-Type", "application/json")
        self.set_header("Cache-Control", "no-store")
        self.write(body)

    def refuse(self, what: str) -> NoReturn:
        self.set_status(404)
        raise Finish({"error": f"no such {what}"})

    def values(self, name: str) -> list[str]:
        """Exactly as sent: Tornado's own accessors alter spaces and control characters."""
        return [v.decode(errors="replace") for v in self.request.query_arguments.get(name, [])]

    def some_of(self, name: str, valid: Collection[str]) -> list[str]:
        """Left out, a parameter means all that are valid."""
        given = list(dict.fromkeys(self.values(name)))
        if not valid or any(value not in valid for value in given):
            self.refuse(name)
        return given or list(valid)

    async def monitor_and_window(self) -> tuple[MonitorStatus, str]:
        monitors = {m.report.settings.name: m for m in (await self.status()).monitors}
        monitor = monitors[self.some_of("monitor", monitors)[0]]
        return monitor, self.some_of("window", monitor.report.overall.windows)[0]


class StatusApi(Api):
    async def get(self) -> None:
        status = await self.status()
        await self.answer(lambda: status_document(status))


class SeriesApi(Api):
    async def get(self) -> None:
        monitor, window = await self.monitor_and_window()
        report = monitor.report
        timeline = monitor.timeline
        segment = tuple(self.values("segment"))
        if segment and segment not in report.slots:
            self.refuse("segment")
        names = self.some_of("metric", CHARTED)
        await self.answer(
            lambda: series_document(report, timeline, report.past, window, segment, names)
        )


class SegmentsApi(Api):
    async def get(self) -> None:
        monitor, window = await self.monitor_and_window()
        names = self.some_of("metric", METRICS)
        await self.answer(lambda: segments_document(monitor.report, window, names))
