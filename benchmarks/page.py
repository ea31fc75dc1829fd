"""With 1,000 segments: how soon the page shows, and what it and its history cost ingestion.

Run `python -m benchmarks.page [SEGMENTS]`. It needs Chromium. Events go straight into a
monitor, with no Kafka or decoding, so the page's share of the work is as large as it can be.
"""

import dataclasses
import multiprocessing
import statistics
import sys
import tempfile
import time

from monitor.core.history import History
from monitor.events import SECOND
from tests.page.serving import Model, fetch, serving, status_of
from tests.support.browser import chromium

SEGMENTS, BATCH = 1000, 100_000
VIEWERS, REFRESH = 5, 3.0  # each asks again after so many seconds, as the page does
SECONDS, RUNS = 6, 5
REQUESTS = ["status", "series?metric=roc_auc", "segments?metric=roc_auc"]

# Notes when the table of segments, and then every chart, has been painted.
STOPWATCH = """window.seen = {};
(function look() {
  if (document.querySelector("#segments tbody tr")) seen.text ??= performance.now();
  const charts = seen.text ? [...drawnPlots.values()].filter(({ view }) => view.is_idle) : [];
  if (charts.length === 4) seen.charts = performance.now();
  else requestAnimationFrame(() => setTimeout(look));
})()"""


def cpu_ms(work, clock=time.process_time):
    start = clock()
    work()
    return 1000 * (clock() - start)


def fill_history(model):
    """Forty days up to now, ever closer together. Returns what each of the last records took."""
    report = model.monitor.report()
    ages = [*range(40 * 86400, 172800, -3600), *range(172800, 10800, -300)]
    ages += [*range(10800, 600, -20), *range(600, 0, -1)]
    reports = [dataclasses.replace(report, clock=report.clock - age * SECOND) for age in ages]
    model.history = History(model.settings)
    return [cpu_ms(lambda r=r: model.history.record(r), time.thread_time) for r in reports][-500:]


def refresh(url):
    for request in REQUESTS:
        assert fetch(f"{url}/api/{request}", headers={"Accept-Encoding": "gzip"})[0] == 200


def view(url, is_watching):
    while is_watching.wait():
        refresh(url)
        time.sleep(REFRESH / VIEWERS)


def ingest(model, server, batch):
    """Events for each CPU second of the whole process, with a report every second."""
    events, cpu = 0, time.process_time()
    for _ in range(SECONDS):
        due = time.monotonic() + 1
        while time.monotonic() < due:
            batch.time[:] += batch.time[-1] - batch.time[0]
            model.monitor.add(batch)
            events += len(batch)
        status = model.status()
        model.history.record(status.report)
        server.status = status_of(status)
    return events / (time.process_time() - cpu)


def visit(browser, url):
    command = browser.driver.execute_cdp_cmd
    browser.driver.get("about:blank")
    command("Performance.disable", {})
    command("Performance.enable", {"timeDomain": "threadTicks"})
    browser.driver.get(url)
    time.sleep(1)  # asking the browser how far it is would slow it
    seen = browser.until(lambda: browser.run("return seen.charts && seen"))
    spent = {m["name"]: m["value"] for m in command("Performance.getMetrics", {})["metrics"]}
    return seen | {"cpu": 1000 * spent["ThreadTime"]}


def load_times(url):
    """Milliseconds to text and to charts: with an empty cache, and on coming back."""
    found = {"first visit": [], "later visit": []}
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as profile, chromium(profile) as browser:
            command = "Page.addScriptToEvaluateOnNewDocument"
            browser.driver.execute_cdp_cmd(command, {"source": STOPWATCH})
            time.sleep(3)  # the browser's own start is not the page's
            for times in found.values():
                times.append(visit(browser, url))
    return found


def main(segments=SEGMENTS):
    single = Model().run(20)
    model = Model(segment_by=["shop"], max_segments=segments)
    model.stream.rate = 100_000
    model.run(max(2, segments // 50), BATCH, segments=segments)
    for name, own in ("one series", single), (f"{segments:,} segments", model):
        times = fill_history(own)
        saved = own.history.snapshot()
        size = sum(block.nbytes for key, block in saved.items() if key.endswith("points")) / 1e6
        print(
            f"history, {name}: {size:.1f} MB; a record takes {statistics.mean(times):.2f} ms "
            f"on average, {max(times):.2f} ms at most"
        )

    with serving(status_of(model.status())) as server:
        cost = statistics.median(cpu_ms(lambda: refresh(server.url)) for _ in range(20))
        print(f"one refresh: {cost:.0f} ms of CPU, or {cost / REFRESH / 1000:.2%} of a core")
        for name, times in load_times(server.url).items():
            ms = {key: statistics.median(own[key] for own in times) for key in times[0]}
            print(
                f"{name}: text after {ms['text']:.0f} ms, all charts after {ms['charts']:.0f} ms; "
                f"{ms['cpu']:.0f} ms of CPU on the browser's main thread"
            )

        processes = multiprocessing.get_context("spawn")
        is_watching = processes.Event()
        viewers = processes.Process(target=view, args=(server.url, is_watching), daemon=True)
        viewers.start()
        batch, rates = model.stream.take(BATCH, segments=segments), {0: [], VIEWERS: []}
        for _ in range(RUNS):
            for count, switch in (0, is_watching.clear), (VIEWERS, is_watching.set):
                switch()
                rates[count].append(ingest(model, server, batch) / 1e6)
        viewers.terminate()
    for count, own in rates.items():
        print(
            f"ingestion with {count} viewers: {statistics.median(own):.2f}M events a CPU second "
            f"({min(own):.2f} to {max(own):.2f})"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
