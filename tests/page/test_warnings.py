"""How warnings, baselines and verdicts on few events show, in the scrape and on the page."""

import dataclasses
import re

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.metrics import precision_score

from monitor.alerts.baseline_status import Raise
from monitor.events import Events
from monitor.export.page import files
from tests.page.serving import MARKUP, Model, fetch, serving, status_of, strict_json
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


def test_fewer_positives_warn_and_do_not_page(browser):
    model = Model().run(15)
    model.stream.prevalence = 0.03
    with serving(status_of(model.run(30).status())) as server:
        found = scrape(server)
        assert found.by("metric", "alert_firing") == {}
        assert found.by("metric", "explained_drop_firing", cause="prevalence") == {"precision": 1}
        browser.open(server.url)
        browser.sees("which the share of positives explains", "#notices .warn")


def test_the_expected_level_follows_a_daily_rhythm(browser):
    model = Model(baseline={}, windows=["1h"])
    model.stream.rate = 0.5
    for hour in range(10 * 24 + 6):  # it ends in the middle of a quiet half of the day
        model.stream.prevalence = 0.05 if hour % 24 < 12 else 0.2
        model.run(1, 1800)
    quiet = Events.concat(model.events[2::24])
    usual = precision_score(quiet.label, quiet.score >= 0.5)
    with serving(status_of(model.status())) as server:
        expected = scrape(server)("precision_expected", window="1h")
        assert expected == pytest.approx(usual, abs=0.05)
        browser.open(f"{server.url}/?metric=precision&range=7d")
        browser.sees(f"Expected now {expected:.3f}", "#tiles")
        layers = browser.chart("history")
        assert layers["Expected"]["x"] == layers["Precision"]["x"]
        assert np.corrcoef(layers["Expected"]["y"], layers["Precision"]["y"])[0, 1] > 0.8
        assert_is_clean(browser)


def test_a_floor_pages_whatever_the_cause(fraud):
    with serving(status_of(with_cause(fraud, "prevalence", against="floor"))) as server:
        found = scrape(server)
        [monitor] = strict_json(f"{server.url}/api/status")["monitors"]
    assert found("alert_firing", metric="roc_auc") == 1
    assert found.by("metric", "explained_drop_firing") == {}
    assert monitor["alert_count"] > 0 == monitor["warning_count"]


def test_versions_are_named_and_one_that_is_gone_does_not_page(browser):
    """The version is the last item of each event's segment."""
    model = Model(fields={"version": "v"})
    model.run(30, segments=["v1"])
    for _ in range(20):
        batch = model.stream.take(2000, {MARKUP[1]: 0.6}, ["v1", MARKUP[1]])
        batch.score[batch.segment.codes == 1] *= 0.7
        model.add(batch)
    with serving(status_of(model.status())) as server:
        found = scrape(server)
        assert found.by("version", "alert_firing", metric="roc_auc") == {MARKUP[1]: 1}
        assert found("alert_firing", metric="roc_auc", version="v1") == 0
        assert found.by("version", "drift_firing", metric="canary_flag_rate") == {MARKUP[1]: 1}
        assert found("version_roc_auc", version="v1", window="10000") == pytest.approx(0.85, 0.03)
        browser.open(server.url)
        browser.sees(f"in version {MARKUP[1]}", "#notices .bad")
        browser.sees(
            f"Flag rate is unlike the incumbent's in version {MARKUP[1]}", "#notices .warn"
        )
        browser.sees(f"{MARKUP[1]} Firing\tYes\t0.", "#details")
        assert_is_clean(browser)

        server.status = status_of(model.run(60, segments=["v1"]).status())
        found = scrape(server)
        assert found.by("version", "version_serving") == {"v1": 1}
        assert found.by("version", "alert_firing", metric="roc_auc") == {}
        causes = found.by("cause", "explained_drop_firing", metric="roc_auc")
        assert causes == {"retired_version": 1}
        browser.sees("that version no longer serves", "#notices .warn")
        assert_is_clean(browser)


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
    with serving(status_of(Model().run(15, auc=0.5).status())) as server:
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
        assert scrape(server).all("challenger_roc_auc_difference_upper") == []
        browser.until(lambda: re.search(r"ROC AUC\t.*Too few: \d+ and 3\n", browser.text()))
        assert "arm = b Too few" in browser.texts("#segments tbody tr")[-1]
        assert_is_clean(browser)
