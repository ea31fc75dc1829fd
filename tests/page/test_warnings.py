"""How warnings, baselines and verdicts on few events show, in the scrape and on the page."""

import dataclasses
import re

import pytest
from msgspec.structs import replace

from monitor.alerts.baseline_status import Raise
from monitor.export.page import files
from tests.page.serving import Model, fetch, serving, status_of, strict_json
from tests.support.daemon import Scrape


def scrape(server):
    return Scrape(fetch(f"{server.url}/metrics")[2].decode())


def assert_is_clean(browser):
    assert not re.search("undefined|NaN|null|false|object", browser.text())
    assert browser.errors() == []


def with_cause(model, cause, **changes):
    """The model's status, with each drop put down to `cause`."""
    drops = [alert for alert in model.monitor.report().firing if not alert.is_drift]
    return model.status(firing=[replace(alert, cause=cause, **changes) for alert in drops])


@pytest.mark.parametrize(
    ("cause", "words"), [("prevalence", "share of positives"), ("mix", "mix of segments")]
)
def test_a_drop_that_the_traffic_explains_warns_and_says_why(browser, fraud, cause, words):
    with serving(status_of(with_cause(fraud, cause))) as server:
        found = scrape(server)
        assert found.by("metric", "alert_firing") == {}
        assert found.by("country", "segment_alert_firing") == {}
        assert found.by("cause", "explained_drop_firing", metric="roc_auc") == {cause: 1}
        assert found.by("country", "segment_explained_drop_firing") == {"BR": 1}

        browser.open(f"{server.url}/?metric=roc_auc")
        browser.sees(f"which the {words} explains", "#notices .warn")
        assert browser.text("#verdict") == "fraud needs a look"
        assert "Warning" in browser.chart("history")
        assert "country = BR Warning" in browser.texts("#segments tbody tr")[0]
        assert "Firing" not in browser.text() and not browser.texts("#notices .bad")
        assert_is_clean(browser)


def test_a_floor_pages_whatever_the_cause(fraud):
    with serving(status_of(with_cause(fraud, "prevalence", against="floor"))) as server:
        found = scrape(server)
        [monitor] = strict_json(f"{server.url}/api/status")["monitors"]
    assert found("alert_firing", metric="roc_auc") == 1
    assert found.by("metric", "explained_drop_firing") == {}
    assert monitor["alert_count"] > 0 == monitor["warning_count"]


def test_a_replay_counts_warnings_apart_from_alerts(browser, fraud, tmp_path):
    status = with_cause(fraud, "mix")
    firing = status.report.firing
    ended = replace(firing[0], resolved_at=firing[0].fired_at + 1, ending="escalated")
    files.write_replay(tmp_path / "a.html", "a", status.report, status.timeline, [ended])
    browser.open((tmp_path / "a.html").as_uri())
    browser.sees(f"0 alerts and {len(firing) + 1} warnings")
    browser.sees("Became an alert", "#details")
    assert_is_clean(browser)


def test_a_baseline_that_does_not_arm_says_why(browser):
    model = Model().run(2)
    learning = dataclasses.replace(model.monitor.report().learning, refusal="chance")
    with serving(status_of(model.status(learning=learning))) as server:
        assert scrape(server).by("reason", "baseline_refused") == {"chance": 1}
        browser.open(server.url)
        browser.sees("no better than chance", "#notices")
        assert browser.text("#verdict") == "m needs a look"
        assert_is_clean(browser)


def test_a_raised_baseline_says_so(browser):
    model = Model().run(15)
    report = model.monitor.report()
    raised = Raise(report.clock, "roc_auc", 0.75, 0.9)
    learning = dataclasses.replace(report.learning, raised=raised)
    with serving(status_of(model.status(learning=learning))) as server:
        assert scrape(server)("baseline_raised_timestamp_seconds") == report.clock / 1e6
        browser.open(server.url)
        browser.sees("ROC AUC from 0.750 to 0.900", "#notices")
        assert browser.text("#verdict") == "m is healthy"
        assert_is_clean(browser)


def test_a_handful_of_one_class_gets_no_verdict(browser):
    model = Model(segment_by=["arm"], compare=["a", "b"]).run(2, segments=["a", "c"])
    few = model.stream.take(40, auc=0.1, segments=["b"])
    few.label[:] = 0
    few.label[few.score.argsort()[:3]] = 1
    with serving(status_of(model.add(few).status())) as server:
        browser.open(server.url)
        browser.sees("arm = b", "#segments")
        assert "arm = b Too few" in browser.texts("#segments tbody tr")[-1]
        assert_is_clean(browser)
