"""The self-contained files."""

import subprocess
import sys

import pytest
from sklearn.metrics import auc, roc_auc_score

from monitor.errors import InputError
from monitor.export.page import files
from monitor.stats.counts import Counts
from tests.page.serving import MARKUP, Model
from tests.support.streams import Stream


def ranked(events):
    return Counts.of(events, 0.5).ranked()


def assert_is_inert_and_offline(browser):
    requests = "performance.getEntriesByType('resource').length"
    assert browser.run(f"return [window.hit, document.images.length, {requests}]") == [None, 0, 0]
    assert browser.errors() == []


def test_an_evaluation(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CHARTED_SEGMENTS", 2)
    stream, path = Stream(), tmp_path / "report.html"
    events = stream.take(300_000)
    parts = {(value,): stream.take(3000, 0.6 + i / 15) for i, value in enumerate(MARKUP)}
    segments = {key: ranked(part) for key, part in parts.items()}
    title = f"</title>{MARKUP[0]}$script\udcff"
    files.write_evaluation(path, title, 0.5, ranked(events), ["<i>"], segments, {"bad_label": 2})
    assert path.stat().st_size < 2e6

    browser.open(path.as_uri())
    truth = roc_auc_score(events.label, events.score)
    browser.sees(f"{truth:.3f}", "#tiles")
    assert browser.text("#verdict") == f"Evaluation of {title[:-1]}?"
    assert "bad_label\t2" in browser.text("#details")
    curve = browser.chart("roc")["Model"]
    assert auc(curve["x"], curve["y"]) == pytest.approx(truth, abs=1e-4)

    assert browser.texts("#segments tbody a")[0] == f"<i> = {MARKUP[0]}"
    browser.click(MARKUP[0], "#segments")
    worst = parts[MARKUP[0],]
    browser.sees(f"{roc_auc_score(worst.label, worst.score):.3f}", "#tiles")
    browser.click(MARKUP[3], "#segments")
    browser.sees("charts only for the worst segments")
    assert_is_inert_and_offline(browser)


def test_a_replay(browser, tmp_path):
    model = Model(segment_by=["country"], windows=[5000, "5m"])
    for steps, quality in (40, 0.85), (10, 0.4), (30, 0.85):
        model.run(steps, segments=MARKUP[:3], auc={MARKUP[0]: quality})
    status, path = model.status(), tmp_path / "replay.html"
    files.write_replay(path, "old.csv", status.report, status.timeline, model.alerts.values())

    browser.open(path.as_uri())
    pages = sum(alert.pages for alert in model.alerts.values())
    browser.sees(f"{pages} alerts and {len(model.alerts) - pages} warning")
    browser.click(f"ROC AUC for country = {MARKUP[0]}", "#details")
    browser.sees(MARKUP[0], "#subject")
    layers = browser.chart("history")
    span, line = layers["Alert firing"], layers["ROC AUC"]
    lowest = min(zip(line["y"], line["x"], strict=True))
    assert lowest[0] < 0.6 and span["x0"][0] < lowest[1] <= span["x1"][0] < line["x"][-1]
    browser.click("Last 5m")
    browser.sees("Last 5m", "#windows [aria-current]")
    assert_is_inert_and_offline(browser)


def test_files_without_events(browser, tmp_path):
    status = Model(segment_by=["country"]).status()
    files.write_evaluation(tmp_path / "a.html", "a", 0.5, Counts.empty().ranked(), [], {}, {})
    files.write_replay(tmp_path / "b.html", "b", status.report, status.timeline, [])
    for name in "a.html", "b.html":
        browser.open((tmp_path / name).as_uri())
        browser.sees("0 labelled events")
        assert_is_inert_and_offline(browser)


def test_a_file_that_cannot_be_written(tmp_path):
    with pytest.raises(InputError, match=r"cannot write .*No such file"):
        files.write_evaluation(tmp_path / "no" / "a.html", "a", 0.5, Counts.empty(), [], {}, {})


def test_an_evaluation_loads_neither_numba_nor_bokeh(tmp_path):
    script = """if True:
        import sys, types, numpy
        from monitor.stats.sums import WIDTH
        from monitor.export.page.files import write_evaluation
        counts = types.SimpleNamespace(sums=numpy.zeros((1, WIDTH)), bins=numpy.ones((1, 3)))
        write_evaluation(sys.argv[1], "a", 0.5, counts, [], {}, {})
        assert not {"numba", "bokeh"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.html"], check=True)
