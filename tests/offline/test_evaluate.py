import contextlib
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from monitor.compiled import INTERPRET
from monitor.files import tally
from monitor.offline.curves import MAX_POINTS
from monitor.stats.counts import Counts
from monitor.stats.sums import AP, AUC
from tests.offline.helpers import assert_as_scikit_learn, frame_of
from tests.support.daemon import COMMAND, scorewatch
from tests.support.needs import reference
from tests.support.streams import Stream, settings

# File, score column, threshold; AUC, average precision, precision and recall by scikit-learn.
PUBLISHED = """
asah s100b 0.205 0.731368563686 0.685620923172 0.650000000000 0.634146341463
asah ndka 11.08 0.611957994580 0.486248722622 0.453125000000 0.707317073171
asah wfns 4 0.823678861789 0.680336637117 0.684210526316 0.634146341463
yardstick_two_class score 0.5 0.939313857390 0.946557023999 0.819494584838 0.879844961240
rocr_hiv_svm score 0 0.903460578123 0.829454233920 0.869739478958 0.556410256410
fawcett2006 score 0.5 0.680000000000 0.735747580593 0.600000000000 0.600000000000
elec2 score 0.5 0.782321570450 0.773374640289 0.890504256713 0.411238129801
noaa_weather score 0.5 0.822021978219 0.666794500595 0.707043211977 0.423908608731
"""


def table(scores, labels):
    return pd.DataFrame({"score": scores, "label": labels})


@pytest.mark.parametrize("line", PUBLISHED.strip().splitlines())
def test_published_values(run, line):
    name, score, threshold, *expected = line.split()
    path = reference("data", f"{name}.csv")
    found = run("evaluate", path, "--score", score, "--threshold", threshold, "--json").json
    names = "roc_auc", "average_precision", "precision", "recall"
    assert [f"{found['metrics'][name]:.12f}" for name in names] == expected


def test_delong_as_proc_publishes_it(run):
    def asah(score, *more):
        return run(
            "evaluate", reference("data", "asah.csv"), "--json", "--score", score, *more
        ).json

    variances = [asah(score)["variances"]["roc_auc"] for score in ("s100b", "ndka", "wfns")]
    published = [0.00266868245717244, 0.0031908105493913, 0.00146991470882363]
    assert variances == pytest.approx(published, rel=1e-13, abs=0)
    interval = asah("ndka")["intervals"]["roc_auc"]
    assert interval == pytest.approx([0.501244999271703, 0.722670989888189], abs=1e-14)
    test = asah("s100b", "--challenger", "wfns")["challengers"]["wfns"]["metrics"]["roc_auc"]
    assert (test["z"], test["p"]) == pytest.approx(
        (2.20898359144091, 0.0271757822291882), abs=1e-13
    )


def test_labels_need_naming_unless_they_are_plain(run, write):
    path = write(table([0.1, 0.4, 0.35, 0.8], [1, 1, 2, 2]))
    message = run("evaluate", path).refusal
    assert "'label' is 2" in message
    assert "--positive-label" in message
    assert "'label' is 1, 2" in run("evaluate", path, "--positive-label", "3").refusal
    found = run("evaluate", path, "--positive-label", "2", "--json").json
    assert found["metrics"]["roc_auc"] == 0.75
    assert found["roc"] == {
        "fpr": [0, 0, 0.5, 0.5, 1],
        "tpr": [0, 0.5, 0.5, 1, 1],
        "thresholds": [None, 0.8, 0.4, 0.35, 0.1],
    }


@pytest.mark.parametrize(
    ("scores", "labels", "expected", "note"),
    [
        (
            [0.1] * 10_000,
            [1, 1] + [0] * 9998,
            {"accuracy": 0.9998, "recall": 0, "precision": None},
            "makes accuracy misleading",
        ),
        ([0.5] * 9 + [0.9], [1] * 9 + [0], {"roc_auc": 0}, "may be inverted"),
        ([0.5, 0.5, 0.5, 0.9], [0, 1, 0, 1], {"roc_auc": 0.75, "flag_rate": 1}, "every event"),
        ([0.0001, 0.0002, 0.0003, 0.0004], [0, 0, 1, 1], {"roc_auc": 1}, "flags nothing"),
        ([40, 41, 42, 43], [0, 0, 1, 1], {"roc_auc": 1}, "from 40 to 43"),
        ([0.1, 0.6, 0.3], [0, 0, 0], {"roc_auc": None, "recall": None}, "Every label is negative"),
        ([0.1, 0.6, 0.7, 0.2], [0, None, 1, 0], {"roc_auc": 1}, "3 labelled events, 1 without"),
    ],
)
def test_awkward_data(run, write, scores, labels, expected, note):
    path = write(table(scores, labels))
    assert expected.items() <= run("evaluate", path, "--json").json["metrics"].items()
    assert note in run("evaluate", path).text


@pytest.mark.parametrize("seed", range(3))
def test_weights_segments_and_curves_match_scikit_learn(run, write, monkeypatch, seed):
    monkeypatch.setattr(tally, "CHUNK", 100)
    monkeypatch.setattr("monitor.files.source.BLOCK", 5000)
    stream = Stream(seed, prevalence=0.3)
    frame = frame_of(stream.take(1500, segments=3)).round(2 + seed)
    frame["w"] = stream.random.uniform(0.1, 5, len(frame))
    options = "--weight", "w", "--segment-by", "country", "--threshold", 0.3, "--json"
    found = run("evaluate", write(frame), *options).json
    assert_as_scikit_learn(found, frame, 0.3, frame["w"])
    for segment, (name, own) in zip(found["segments"], frame.groupby("country"), strict=True):
        assert segment["segment"] == {"country": name}
        assert_as_scikit_learn(segment, own, 0.3, own["w"])

    truth = {"y_true": frame["label"], "y_score": frame["score"], "sample_weight": frame["w"]}
    fpr, tpr, _ = metrics.roc_curve(**truth, drop_intermediate=False)
    precision, recall, thresholds = metrics.precision_recall_curve(**truth)
    np.testing.assert_allclose([found["roc"]["fpr"], found["roc"]["tpr"]], [fpr, tpr])
    ours = [found["pr"][name][::-1] for name in ("precision", "recall", "thresholds")]
    np.testing.assert_allclose(ours, [precision[:-1], recall[:-1], thresholds])


def test_each_suggested_threshold_is_the_best_and_does_what_it_says(run, write):
    frame = frame_of(Stream(prevalence=0.3).take(2000))
    goals = "--min-precision", 0.7, "--min-recall", 0.8, "--max-fpr", 0.05
    choices = run("evaluate", write(frame), *goals, "--json").json["thresholds"]
    precision, recall, _ = metrics.precision_recall_curve(frame["label"], frame["score"])
    fpr, tpr, _ = metrics.roc_curve(frame["label"], frame["score"], drop_intermediate=False)
    best = [
        ("f1", max(2 * precision * recall / (precision + recall))),
        ("recall", max(recall[precision >= 0.7])),
        ("precision", max(precision[recall >= 0.8])),
        ("recall", max(tpr[fpr <= 0.05])),
    ]
    for choice, (name, value) in zip(choices, best, strict=True):
        flagged = frame["score"] >= choice["threshold"]
        assert choice[name] == pytest.approx(value)
        assert getattr(metrics, f"{name}_score")(frame["label"], flagged) == pytest.approx(value)


def test_a_goal_out_of_reach_has_no_threshold(run, write):
    assert "Precision at least 0.9 none" in run("evaluate", write(table([0.1, 0.9], [1, 0]))).text


def test_curves_of_a_large_file_are_thinned_but_keep_their_area(run, write):
    found = run("evaluate", write(frame_of(Stream().take(50_000)), "a.parquet"), "--json").json
    roc = found["roc"]
    assert found["exact"]
    assert len(roc["fpr"]) <= MAX_POINTS
    assert (roc["fpr"][-1], roc["tpr"][-1]) == (1, 1)
    assert metrics.auc(roc["fpr"], roc["tpr"]) == pytest.approx(found["metrics"]["roc_auc"], 1e-4)


@pytest.mark.parametrize("prevalence", [0.001, 0.1])
def test_past_the_exact_limit(prevalence):
    events, counted = Stream(prevalence=prevalence).take(1_600_000), tally.FileCounts(settings())
    for start in range(0, len(events), 100_000):
        counted.add(events[start : start + 100_000])
        assert counted.is_exact == (start + 100_000 <= tally.EXACT_SCORES)
    found, exact = counted.labelled(), Counts.of(events, 0.5).ranked()
    assert len(found.bins) <= tally.COARSE_BINS
    assert found.sums[0, :4].tolist() == exact.sums[0, :4].tolist()
    assert found.sums[0, [AUC, AP]] == pytest.approx(exact.sums[0, [AUC, AP]], abs=1e-5)


def test_segments_past_the_limit_share_one_series(run, write, monkeypatch):
    monkeypatch.setattr(tally, "MAX_SEGMENTS", 5)
    path = write(frame_of(Stream().take(500, segments=60)))
    segments = run("evaluate", path, "--segment-by", "country", "--json").json["segments"]
    assert (len(segments), sum(each["labelled"] for each in segments)) == (6, 500)
    assert segments[0]["segment"] == {"country": "__other__"}


def test_the_report_shows_totals_and_skipped_rows(run, write):
    path = write("score,label\n0.1,0\n0.4,0\nhigh,1\n0.35,1\n0.8,1\n")
    text, skipped = (
        run("evaluate", path).text,
        "1 row skipped as bad_score, first at row 3 (line 4)",
    )
    assert "Flagged Not flagged Total Positive 1 1 2 Negative 0 2 2 Total 1 3 4" in text
    assert "ROC AUC 0.7500 0.2272 to 0.9668" in text
    assert skipped in text
    done = run("evaluate", path, "--json")
    assert (done.json["events"], done.json["rejected"]) == (4, {"bad_score": 1})
    assert skipped in done.err


def test_mistakes_in_the_command(run, write, tmp_path):
    path = write(table([0.1, 0.9], [0, 1]))
    assert "No such file" in run("evaluate", tmp_path / "absent.csv").refusal
    assert "not a regular file" in run("evaluate", tmp_path).refusal
    assert "no column 'p' (--score)" in run("evaluate", path, "--score", "p").refusal
    assert "(--segment-by)" in run("evaluate", path, "--segment-by", "land").refusal
    assert "--positive-label" in run("evaluate", path, "--negative-label", "0").refusal
    assert "no folder" in run("evaluate", path, "--html", tmp_path / "no" / "a.html").refusal
    assert "already uses" in run("evaluate", path, "--save-baseline", path).refusal
    assert scorewatch("evaluate", path, "--threshold", "nan").returncode == 2
    assert path.read_text().startswith("score,label")


def test_html(run, write, tmp_path):
    path = write(frame_of(Stream().take(300, segments=["Tuvalu", "Nauru"])))
    options = "--segment-by", "country", "--html", tmp_path / "a.html"
    assert "ROC AUC" in run("evaluate", path, *options).text
    assert "Tuvalu" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_small_file_needs_no_compiler_and_leaves_no_trace(run, write, name):
    path = write(frame_of(Stream().take(100)), name)
    script = (
        "import os, sys; from monitor.cli.main import main; main(); "
        f"print('numba' in sys.modules, 'pandas' in sys.modules, {INTERPRET!r} in os.environ)"
    )
    command = [sys.executable, "-c", script, "evaluate", path, "--json"]
    environment = {key: value for key, value in os.environ.items() if key != INTERPRET}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    interpreted, traces = done.stdout.splitlines()
    assert (traces, done.stderr) == ("False False False", "")
    compiled = run("evaluate", path, "--json").json
    assert json.loads(interpreted)["metrics"] == pytest.approx(compiled["metrics"], abs=1e-14)


def test_progress_shows_on_a_terminal_only(write):
    command = [*COMMAND, "evaluate", write(frame_of(Stream().take(30_000))), "--json"]
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with open(command[-2].with_suffix(".out"), "w+") as out:
        process = subprocess.Popen(command, stdout=out, stderr=theirs, env=environment)
        os.close(theirs)
        with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # its way to end
            while more := terminal.read(4096):
                shown += more
        assert process.wait() == 0
        out.seek(0)
        assert json.load(out)["events"] == 30_000
    assert b"Reading" in shown
    assert scorewatch(*command[len(COMMAND) :]).stderr == ""


def test_an_ascii_locale(write):
    path = write("score,label,city\n0.1,0,São Paulo\n")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "S\\xe3o" in scorewatch("evaluate", path, "--segment-by", "city", env=environment).stdout


def test_several_labels_that_count_as_negative_are_named(run, write, config):
    path = write("score,label\n0.9,fraud\n0.1,legit\n0.2,Legit\n0.3,\n0.8,pending\n")
    flags = "--positive-label", "fraud"
    text = run("evaluate", path, *flags).text
    assert "count as negative" in text and "'pending'" in text and "--negative-label" in text
    assert "'pending'" in run("replay", path, "--config", config(positive_label="fraud")).text
    assert "as negative" not in run("evaluate", path, *flags, "--negative-label", "legit").text
