"""`scorewatch demo`: broker, model and daemon in one process, so that Ctrl-C ends them all."""

import logging
import signal
import socket
import tempfile
from argparse import Namespace
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

from rich.console import Console
from rich.live import Live

from monitor.config.schema import Config, KafkaSettings
from monitor.daemon.daemon import Daemon
from monitor.demo import view
from monitor.demo.broker import MockBroker, connect_producer
from monitor.demo.model import HEALTHY_SECONDS, TOPIC, FraudModel
from monitor.settings import BaselineSettings, Fields, MonitorSettings, Span

PORT = 8947
LINE_EVERY = 2.0  # seconds, when the output is not a terminal

MONITOR = MonitorSettings(
    name="fraud",
    topic=TOPIC,
    fields=Fields(timestamp="ts"),
    segment_by=("country",),
    windows=tuple(map(Span.parse, (view.WINDOW, "1m", "1h"))),
    baseline=BaselineSettings(learn=Span.parse("30000")),
)


def main(arguments: Namespace) -> None:
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    if arguments.produce_to:
        _produce(arguments.produce_to, stop)
        return
    console = Console(highlight=False, soft_wrap=True)
    if console.is_terminal:  # the view says it all, and log lines would tear it
        logging.getLogger("scorewatch").setLevel(logging.ERROR)
    with (
        MockBroker() as broker,
        tempfile.TemporaryDirectory() as state,
        ThreadPoolExecutor() as pool,
    ):
        broker.create_topic(TOPIC, 4)
        model = FraudModel(broker.producer)
        model.send_history()
        listen = arguments.listen or f"127.0.0.1:{PORT if _is_free(PORT) else 0}"
        config = Config(KafkaSettings(broker.address), (MONITOR,), listen, state_dir=state)
        daemon = Daemon(lambda: config)
        running = pool.submit(daemon.run)
        running.add_done_callback(lambda _: stop.set())
        try:
            _watch(console, daemon, model, pool, stop)
        finally:
            stop.set()
            daemon.stop()
        running.result()


def _watch(
    console: Console, daemon: Daemon, model: FraudModel, pool: ThreadPoolExecutor, stop: Event
) -> None:
    while not daemon.url:
        if stop.wait(0.05):
            return
    console.print(f"Status page: {daemon.url}/\nMetrics:     {daemon.url}/metrics")
    console.print(f"The model decays {HEALTHY_SECONDS} seconds after it starts. Ctrl-C stops.\n")
    with console.status("Starting. The first run compiles the fast path, in about 15 seconds."):
        while not (daemon.status and daemon.status.ready):
            if stop.wait(0.05):
                return
    sending: Future[None] = pool.submit(model.run, stop.is_set)
    sending.add_done_callback(lambda _: stop.set())
    with Live(console=console, auto_refresh=False) as live:
        while not stop.is_set():
            report = daemon.status.monitors[0].report
            if console.is_terminal:
                live.update(view.panel(report, model.decayed), refresh=True)
            else:
                print(view.line(report, model.decayed), flush=True)
            stop.wait(0.5 if console.is_terminal else LINE_EVERY)
    sending.result()


def _produce(servers: str, stop: Event) -> None:
    model = FraudModel(connect_producer(servers, {}))
    print(f"Sending simulated events to topic {TOPIC} at {servers}. Ctrl-C stops.", flush=True)
    model.send_history()
    model.run(stop.is_set)


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
