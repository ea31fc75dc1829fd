"""What is judged, and when, for streams that are healthy but awkward."""

import numpy as np
import pandas as pd
import pytest

from monitor.events import SECOND
from monitor.stats.metrics import METRICS
from tests.labels.helpers import ALL, DAY, HOUR, MINUTE, Rig, cells, confusion, scored, told
from tests.support import truth
from tests.support.streams import START


def pieces(frame, count, shuffled):
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    return [frame[len(frame) * i // count : len(frame) * (i + 1) // count] for i in range(count)]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("first", ["predictions", "labels", "in turns"])
@pytest.mark.parametrize("labels_are_timed", [True, False])
def test_history_played_in_slowly(tmp_path, labels_are_timed, first, shuffled):
    rig = Rig(tmp_path, (True, labels_are_timed), wait="6h", mature_after="1h", missing="negative")
    predictions = scored(20_000, 10 * DAY)
    labels = told(predictions[predictions.truth == 1], (1, HOUR)).assign(sent=START + 100 * DAY)
    topics = {"predictions": predictions, "labels": labels}
    parts = [[{name: part} for part in pieces(topics[name], 12, shuffled)] for name in topics]
    if first == "in turns":
        steps = [step for pair in zip(*parts, strict=True) for step in pair]
    else:
        parts = parts if first == "predictions" else parts[::-1]
        steps = [*parts[0], *[{}] * 10, *parts[1]]
    for step in steps:
        rig.tick(**step)
    rig.rest()
    assert rig.matured_until > predictions.ts.max() - 2 * HOUR
    assert rig.confusion == confusion(predictions[predictions.ts <= rig.matured_until], "truth")
    assert rig.report.labels.counters["orphan_labels"] == 0


def test_history_in_two_uploads_whose_labels_have_no_time(tmp_path):
    rig = Rig(tmp_path, (True, False), mature_after="1h", missing="negative")
    predictions = scored(4000, 10 * DAY)
    for half in pieces(predictions, 2, False):
        rig.tick(predictions=half)
        rig.rest()
        rig.tick(labels=told(half[half.truth == 1], 0).assign(sent=rig.now + 100 * DAY))
        rig.rest()
    assert rig.matured_until > predictions.ts.max() - 2 * HOUR
    assert rig.confusion == confusion(predictions[predictions.ts <= rig.matured_until], "truth")


def test_early_labels_bias_only_the_provisional_figures(tmp_path):
    rig = Rig(tmp_path, mature_after="10h")
    predictions = scored(100_000, 2 * DAY)
    is_reviewed = (predictions.score >= 0.5) & (predictions.truth == 1)
    slow = np.random.default_rng(0).integers(6 * HOUR, 9 * HOUR, len(predictions))
    labels = told(predictions, np.where(is_reviewed, MINUTE, slow))

    rig.play(predictions, labels, START + 5 * HOUR, 20 * MINUTE)
    report = rig.report
    assert report.labels.judging_starts == (START + 10 * HOUR) * SECOND
    assert report.labels.pending == (predictions.ts < rig.now).sum()
    assert (report.state, report.labels.coverage, sum(rig.confusion)) == ("learning", None, 0)

    rig.play(predictions, labels, START + 2 * DAY, 20 * MINUTE)
    rig.monitor.refresh_provisional()
    report, is_mature = rig.report, predictions.ts <= rig.matured_until
    expected = truth.metrics(predictions.score[is_mature], predictions.truth[is_mature])
    assert report.values(ALL) == pytest.approx(report.values(ALL) | expected, abs=2e-3)
    assert rig.confusion == confusion(predictions[is_mature], "truth")
    known = predictions[~is_mature & predictions.id.isin(labels.id[labels.sent < rig.now])]
    provisional = report.labels.provisional[ALL].sums[0]
    assert cells(provisional) == confusion(known, "truth")
    assert METRICS["recall"].values(provisional) > expected["recall"] + 0.15
    assert (report.state, report.labels.coverage, report.labels.judging_starts) == (
        "armed",
        1,
        None,
    )
    assert rig.alerts == [] and not any(rig.stalls.values())


def test_a_real_drop_pages_once_it_has_matured(tmp_path):
    rig = Rig(tmp_path, mature_after="2h")
    predictions = scored(40_000, 20 * HOUR, auc=np.repeat([0.85, 0.65], 20_000))
    labels = told(predictions, (1, HOUR))
    rig.play(predictions, labels, START + 12 * HOUR, 10 * MINUTE)
    assert rig.alerts == []
    rig.play(predictions, labels, START + 14 * HOUR, 10 * MINUTE)
    assert "roc_auc" in {alert.metric for alert in rig.report.firing}


def test_coverage_delays_and_the_suggestion(tmp_path):
    rig = Rig(tmp_path, mature_after="5h")
    predictions = scored(8000, 20 * HOUR)
    labels = told(predictions[::4], (100, 1000))
    rig.play(predictions, labels, START + 21 * HOUR, HOUR)
    found = rig.report.labels
    assert found.coverage == pytest.approx(0.25, abs=0.001)
    assert found.suggested_mature_after == 1024 * SECOND
    assert sum(found.delay_counts) == found.counters["labels"] == len(labels)
    assert found.delay_sum == (labels.ts - predictions.ts).sum() * SECOND


@pytest.mark.parametrize(("missing", "pending"), [("ignore", 0), ("negative", 500)])
def test_when_both_topics_end_only_silence_that_is_harmless_matures(tmp_path, missing, pending):
    rig = Rig(tmp_path, (False, False), mature_after="5s", missing=missing)
    predictions = scored(500, 1)
    rig.play(predictions, told(predictions[:400], 1), START + 20, 1)
    assert rig.report.labels.pending == pending
    assert sum(rig.confusion) == (0 if pending else 400)


def test_a_few_labels_with_ancient_times_hold_nothing_up(tmp_path):
    rig = Rig(tmp_path, mature_after="1m")
    predictions = scored(12_000, 2 * MINUTE)
    labels = told(predictions, 1)
    strays = labels[::50].assign(id=lambda f: f.id + 10**6, ts=START - 1000 * DAY)
    rig.play(predictions, pd.concat([labels, strays]), START + 2 * MINUTE, 1)
    assert rig.matured_until > rig.now - MINUTE - 15


def test_estimates_warn_and_never_clear_an_alert(tmp_path):
    rig = Rig(tmp_path, keys={"windows": ["5000", ALL]}, mature_after="1h")
    healthy = scored(30_000, 10 * HOUR)
    rig.play(healthy, told(healthy, MINUTE), START + 10 * HOUR, HOUR // 2)
    estimated = METRICS["roc_auc"].values(rig.report.estimated["5000"].sums[0])
    assert estimated == pytest.approx(0.85, abs=0.02) and not rig.report.estimate_warnings

    vague = scored(6000, MINUTE, seed=1, start=rig.now).assign(score=lambda f: 0.3 + f.score / 10)
    rig.tick(MINUTE, vague)
    assert "roc_auc" in {warning.metric for warning in rig.report.estimate_warnings}
    assert rig.alerts == []

    # The same scores as ever, which no longer mean anything: the estimate cannot see it.
    broken = scored(30_000, 10 * HOUR, seed=2, start=rig.now)
    broken["truth"] = broken.truth.sample(frac=1, random_state=0).to_numpy()
    rig.play(broken, told(broken[:15_000], MINUTE), rig.now + 10 * HOUR, HOUR // 2)
    estimated = METRICS["roc_auc"].values(rig.report.estimated["5000"].sums[0])
    assert estimated == pytest.approx(0.85, abs=0.02)
    assert "roc_auc" in {alert.metric for alert in rig.report.firing}
    assert not any(alert.resolved_at for alert in rig.alerts)


@pytest.mark.parametrize("topics", [["predictions", "labels"], ["predictions"], ["labels"]])
def test_a_jump_on_one_record_is_believed_only_if_both_topics_make_it(tmp_path, topics):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    predictions = scored(5000, 10 * HOUR)
    rig.tick(30 * DAY, predictions, told(predictions, 1))
    last = scored(1, 1, seed=1, start=START + 20 * DAY)
    records = {"predictions": last, "labels": told(last, 1)}
    rig.tick(**{topic: records[topic] for topic in topics})
    rig.rest()
    assert (sum(rig.confusion) == 5000) == (len(topics) == 2)
    assert rig.lost == []
