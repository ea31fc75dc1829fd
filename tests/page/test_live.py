"""The served page, in a browser."""

import dataclasses
import re
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from sklearn.metrics import precision_score, recall_score

from monitor.core.report import DoubtedPeriod
from monitor.events import HOUR, Events, LabelEvents
from monitor.export.page.figures import CHARTED
from monitor.export.status import TopicStatus
from monitor.join.monitor import JoinedMonitor
from monitor.state.store import Store
from monitor.stats.metrics import METRICS, Metric
from monitor.stats.sums import FN, TN
from tests.page.serving import MARKUP, Model, decayed, fetch, serving, status_of
from tests.support.streams import events


def chosen(browser):
    return parse_qs(urlsplit(browser.driver.current_url).query)


def publish(browser, server, status):
    """Without waiting for the page's timer, which has a test of its own."""
    server.status = status
    browser.driver.execute_async_script("load().then(arguments[0])")


def test_it_opens_on_the_unwell_model_and_says_since_when_and_why(browser, fraud):
    churn = Model(name="churn").run(15)
    alert = next(a for a in fraud.alerts.values() if a.key == (False, "roc_auc", ()))
    rejected = {"bad_score": 1234}
    with serving(status_of(churn.status(), fraud.status(rejected=rejected))) as server:
        browser.open(server.url)
        browser.sees("bad_score\t1,234", "#details")
        assert browser.text("#verdict") == "fraud is unwell"
        assert alert.explain(["country"]) in browser.text("#notices")
        assert "country = BR Firing" in browser.texts("#segments tbody tr")[0]

        browser.click("ROC AUC fell")
        browser.sees("ROC AUC over time")
        layers = browser.chart("history")
        assert layers.keys() == {"ROC AUC", "Alert firing", "95% interval", "Baseline"}
        assert layers["Baseline"]["y"][0] == pytest.approx(alert.baseline)
        assert layers["Alert firing"]["x0"] == pytest.approx([alert.fired_at / 1000], abs=1)
        for name in "roc", "pr":
            assert browser.chart(name).keys() == {"Baseline", "Window", "Threshold"}
        assert browser.chart("scores").keys() == {"Positive", "Negative", "Baseline"}

        browser.open(f"{server.url}/?monitor=churn")
        browser.sees("churn", "#subject")
        assert browser.text("#notices") == ""
        assert browser.errors() == []


def test_the_slider_shows_what_precision_and_recall_would_be(browser, fraud):
    last = Events.concat(fraud.events)[-5000:]
    with serving(status_of(fraud.status())) as server:
        browser.open(server.url)
        browser.sees("Now, at 0.5")
        slider, tried = browser.find("#slider"), []
        drag = ActionChains(browser.driver, 0).click_and_hold(slider).move_by_offset(-90, 0)
        for move in drag.release().perform, lambda: slider.send_keys(Keys.RIGHT * 3):
            move()
            tried.append(float(chosen(browser)["threshold"][0]))
            flagged = last.score >= tried[-1]
            truth = precision_score(last.label, flagged), recall_score(last.label, flagged)
            shown = browser.texts("#trial tbody tr:last-child td")[:2]
            assert list(map(float, shown)) == pytest.approx(truth, abs=0.004)
        assert tried[0] < tried[1] < 0.5
        assert "Trial" in browser.chart("roc")
        browser.find("#reset").click()
        assert "threshold" not in chosen(browser)
        assert f"{np.sum(last.label[last.score >= 0.5]):,}" == browser.texts("#confusion b")[0]


def test_a_refresh_and_a_reload_keep_what_the_user_chose(browser):
    model = decayed()
    with serving(status_of(model.status())) as server:
        browser.open(server.url)
        browser.click("Last 1h")
        browser.sees("Last 1h", "#windows [aria-current]")
        browser.click("country = DE", "#segments")
        browser.sees("country = DE", "#subject")
        browser.find("#threshold").send_keys(Keys.CONTROL, "a", Keys.NULL, "0.25")
        browser.find("#search").send_keys("de")
        before = browser.text("#subject")
        server.status = status_of(model.run(1, segments=["DE"]).status())
        browser.until(lambda: browser.text("#subject") != before)
        assert browser.run("return document.activeElement.id") == "search"
        assert len(browser.texts("#segments tbody tr")) == 1
        assert "At 0.25" in browser.text("#trial")

        browser.driver.refresh()
        browser.sees("At 0.25", "#trial")
        assert "country = DE" in browser.text("#subject")
        assert browser.text("#windows [aria-current]") == "Last 1h"
        browser.driver.back()
        browser.until(lambda: re.match(r"fraud\s*\d", browser.text("#subject")))


def test_it_says_when_the_daemon_stops_answering_and_recovers(browser, fraud):
    with serving(status_of(fraud.status())) as server:
        browser.open(server.url)
        browser.sees("All metrics")
    browser.sees("The daemon is not answering")
    assert "All metrics" in browser.text()
    with serving(status_of(fraud.status()), urlsplit(server.url).port) as server:
        browser.sees("fraud is unwell", "#verdict")
        assert browser.text("#connection") == ""
        browser.run("newestReport.seenAt -= 60000")
        publish(browser, server, server.status)
        browser.sees("The daemon is stuck", "#verdict")


def test_each_state_and_trouble_is_explained(browser):
    healthy, silent, drifted = Model().run(15), Model().run(15), Model().run(15)
    silent.monitor.wait(30 * HOUR)
    for _ in range(5):
        batch = drifted.stream.take(2000)
        drifted.add(dataclasses.replace(batch, score=batch.score**0.3, label=batch.label * 0 - 1))
    ok, missing = healthy.status(), {"t": TopicStatus(True, {}, {}, {}, None)}
    cases = {
        "m is healthy": status_of(ok),
        "Nothing has been read from topic t": status_of(Model().status()),
        "none has a label yet": status_of(Model().add(events([0.1, 0.9], [-1, -1])).status()),
        "need both classes": status_of(Model().add(events([0.1, 0.9], [1, 1])).status()),
        "It has 4,000 labelled events": status_of(Model().run(2).status()),
        "No labelled events are arriving": status_of(silent.status()),
        "Scores have drifted": status_of(drifted.status()),
        "Scores may be inverted": status_of(healthy.status({"inverted": "scores may be inverted"})),
        "No broker answers": status_of(ok, kafka_up=False, kafka_problem="no broker answers"),
        "Topic t does not exist": status_of(ok, topics=missing),
        "The disk is full": status_of(ok, checkpoint_problem="the disk is full"),
        "reload was refused": status_of(ok, reload_ok=False),
        "7 events to go": status_of(ok, ready=False),
    }
    with serving(status_of(ok)) as server:
        browser.open(server.url)
        for words, status in cases.items():
            publish(browser, server, status)
            browser.sees(words)
            assert ("healthy" in browser.text("#verdict")) == (words == "m is healthy")
            assert not re.search("undefined|NaN|null|false|object", browser.text())
        assert browser.errors() == []
        browser.open(f"{server.url}/?monitor=gone&segment=x&window=9&metric=constructor&range=x")
        browser.sees("There is no monitor named gone")
        browser.sees("This segment is not in view")


def test_markup_stays_text(browser, marked_up):
    status = status_of(marked_up.status({"one_class": MARKUP[0]}), Model().status())
    with serving(status) as server:
        browser.open(f"{server.url}/?monitor={quote(MARKUP[1])}")
        browser.sees(f"{MARKUP[1]} is unwell", "#verdict")
        for value in MARKUP[:-1]:
            browser.click(value, "#segments")
            browser.sees(value, "#subject")
            browser.chart("history")
            assert chosen(browser)["segment"] == [value]
        assert browser.run("return [window.hit, document.images.length]") == [None, 0]
        assert browser.errors() == []


@contextmanager
def under_prefix(target):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix("/a/b") if self.path.startswith("/a/b/") else "/outside"
            status, headers, body = fetch(target + path, headers=self.headers.items())
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{proxy.server_port}/a/b/"
        finally:
            proxy.shutdown()


def test_it_works_under_a_path_prefix_with_basic_auth(browser, fraud):
    with (
        serving(status_of(fraud.status()), username="ann", password="pw") as server,
        under_prefix(server.url) as address,
    ):
        browser.open(f"http://ann:pw@{address}?monitor=fraud")
        browser.click("country = US", "#segments")
        browser.sees("country = US", "#subject")
        assert "Window" in browser.chart("roc")
        assert urlsplit(browser.driver.current_url).path == "/a/b/"
        assert browser.errors() == []


def test_a_dark_phone_and_a_keyboard(browser, marked_up):
    with serving(status_of(marked_up.status())) as server:
        browser.open(server.url)
        look = """const { figure } = drawnPlots.get("history") ?? {};
            return figure && [figure.background_fill_color == "#ffffff", figure.width > 360]"""
        browser.until(lambda: browser.run(look) == [True, True])
        browser.emulate(360, scheme="dark")
        browser.until(lambda: browser.run(look) == [False, False])
        assert browser.run("return document.documentElement.scrollWidth") <= 360
        browser.until(lambda: len(browser.texts("#history .bk-Figure")) == 1)
        for _ in range(30):
            if browser.run("return document.activeElement.innerText") != "Last 1h":
                ActionChains(browser.driver).send_keys(Keys.TAB).perform()
        ActionChains(browser.driver).send_keys(Keys.ENTER).perform()
        browser.sees("Last 1h", "#windows [aria-current]")
        assert browser.run("return document.activeElement.innerText") == "Last 1h"


def test_a_new_metric_needs_no_change_to_the_page(browser, fraud, monkeypatch):
    for table in METRICS, CHARTED:
        monkeypatch.setitem(table, "npv", Metric("npv", "NPV", "Help.", 1 << TN, 1 << FN))
    last = Events.concat(fraud.events)[-5000:]
    with serving(status_of(fraud.status())) as server:
        browser.open(server.url)
        browser.click("NPV", "#details")
        browser.sees("Worst segments by NPV")
        truth = precision_score(last.label, last.score >= 0.5, pos_label=0)
        assert browser.chart("history")["NPV"]["y"][-1] == pytest.approx(truth, abs=1e-5)


def test_delayed_labels_are_named_provisional_and_estimated(browser, tmp_path):
    labels = {"topic": "l", "wait": "1h", "mature_after": "10m", "fields": {"timestamp": "ts"}}
    model = Model(labels=labels, fields={"id": "id"})

    def run(steps):
        for _ in range(steps):
            batch = model.stream.take(2000)
            ids = model.stream.random.integers(1, 2**63, 2000).astype(np.uint64)
            model.monitor.add(dataclasses.replace(batch, id=ids, label=batch.label * 0 - 1))
            model.monitor.add_labels(LabelEvents(id=ids, label=batch.label, time=batch.time), {})
            model.monitor.advance()
            model.history.record(model.monitor.report())
        model.monitor.refresh_provisional()
        return status_of(model.status())

    with closing(Store(tmp_path)) as store:
        model.monitor = JoinedMonitor(model.settings, None, store)
        with serving(run(2)) as server:
            browser.open(server.url)
            browser.sees("Nothing can page before")
            browser.sees("Predictions waiting to mature\t4,000")
            assert re.search(r"Provisional 0\.8", browser.text("#tiles"))
            publish(browser, server, run(25))
            browser.sees("Estimated 0.8", "#tiles")
            assert "Coverage of matured predictions\t100.0%" in browser.text()
            ends = browser.chart("history")["ROC AUC"]["x"][-1]
            assert ends == pytest.approx(model.monitor.report().labels.matured_until / 1000, abs=1)

            report = model.monitor.report()
            end = report.labels.matured_until
            doubt = DoubtedPeriod(end - HOUR // 10, end, True, True, f"Lost {MARKUP[1]}.")
            labels = dataclasses.replace(report.labels, doubts=[doubt])
            problems = {"labels_in_doubt": doubt.explanation}
            publish(browser, server, status_of(model.status(problems, labels=labels)))
            browser.sees(f"Labels in doubt\n\n{doubt.explanation}", "#notices")
            browser.sees(f"Periods in doubt\n\n{doubt.explanation}", "#details")
            assert browser.chart("history")["Labels in doubt"]["x0"] == [doubt.start / 1000]
            assert browser.errors() == []


def test_a_challenger_is_shown_with_its_verdict(browser):
    model = Model(challengers={MARKUP[3]: "v2"})
    batch = model.stream.take(5000)
    model.add(dataclasses.replace(batch, challengers=(batch.score + batch.label / 4)[:, None]))
    with serving(status_of(model.status())) as server:
        browser.open(f"{server.url}/?window=1h")
        browser.sees(f"{MARKUP[3]} against the main model · Last 10,000")
        assert re.search(r"ROC AUC\t0\.8\d+\t0\.9\d+\t\+0.* to \+0.*Better", browser.text())
