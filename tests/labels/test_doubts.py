"""Labels that come after their predictions were judged, or while nobody watched."""

import numpy as np
import pandas as pd
import pytest

from monitor.events import SECOND
from monitor.stats.metrics import METRICS
from tests.labels.helpers import DAY, HOUR, MINUTE, Rig, confusion, positives, scored, told
from tests.labels.outage import BACK, END, LABELS, MISSED, PREDICTIONS, STEP, STOP, judged
from tests.support import truth
from tests.support.streams import START


def true_precision(predictions):
    return truth.metrics(predictions.score, predictions.truth)["precision"]


def baseline_precision(rig):
    return rig.report.baseline(METRICS["precision"])


@pytest.mark.parametrize("labels_are_timed", [True, False])
@pytest.mark.parametrize("wait", ["1h", "30d"])
def test_an_unsorted_upload_with_a_pause_poisons_no_baseline(tmp_path, labels_are_timed, wait):
    rig = Rig(tmp_path, (True, labels_are_timed), wait=wait, mature_after="1h", missing="negative")
    history = scored(30_000, 10 * DAY)
    rig.now += 10 * DAY + 2 * HOUR
    labels = positives(history).sample(frac=1, random_state=0).assign(sent=rig.now)
    rig.tick(1, history, labels[::2])
    rig.rest()
    assert baseline_precision(rig) < 0.6 * true_precision(history)

    rig.tick(labels=labels[1::2].assign(sent=rig.now))
    (doubt,) = rig.report.labels.doubts
    assert doubt.was_judged and doubt.is_recent and "taken out" in doubt.explanation
    assert doubt.start == START * SECOND and doubt.end > (START + 9.9 * DAY) * SECOND
    assert rig.report.state == "learning"

    live = scored(30_000, 3 * DAY, seed=1, start=rig.now)
    rig.play(live, positives(live), rig.now + 3 * DAY, HOUR)
    assert baseline_precision(rig) == pytest.approx(true_precision(live), abs=0.04)
    assert rig.alerts == [] and not rig.report.labels.doubts[0].is_recent


def test_a_page_that_late_labels_explain_is_taken_back_and_the_baseline_stays(tmp_path):
    keys = {"baseline": {"learn": "5h"}}
    rig = Rig(tmp_path, keys=keys, mature_after="1h", missing="negative")
    is_held = (LABELS.ts > BACK) & (LABELS.id % 2 == 0)
    rig.play(PREDICTIONS, LABELS[~is_held], END, STEP)
    before = baseline_precision(rig)
    assert "precision" in {alert.metric for alert in rig.report.firing}
    rig.tick(labels=LABELS[is_held])
    assert not [alert for alert in rig.report.firing if not alert.is_drift]
    assert baseline_precision(rig) == before
    ((start, _),) = np.array(rig.lost) / SECOND
    assert BACK - 1.5 * HOUR < start < BACK


@pytest.mark.parametrize("again", ["all labels", "a few stragglers", "overdue labels"])
def test_labels_that_change_little_take_nothing_out(tmp_path, again):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    is_held = LABELS.id % {"all labels": 10**9, "a few stragglers": 30, "overdue labels": 4}[again]
    is_held = is_held == 0
    rig.play(PREDICTIONS, LABELS[~is_held], END, HOUR)
    late = LABELS if again == "all labels" else LABELS[is_held]
    rig.tick(labels=late.assign(ts=END) if again == "overdue labels" else late)
    assert rig.lost == [] and rig.report.state == "armed"


@pytest.mark.parametrize("second_run_after", [15, 20 * MINUTE, 3 * HOUR])
@pytest.mark.parametrize("first_run", ["every other label", "the older half"])
def test_a_stall_while_the_daemon_is_down_that_is_resent_in_two_runs(
    tmp_path, first_run, second_run_after
):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    is_second = (
        LABELS.id % 2 == 0 if first_run == "every other label" else LABELS.ts > STOP + 3 * HOUR
    )
    labels = LABELS.copy()
    labels.loc[MISSED, "sent"] = np.where(is_second[MISSED], BACK + second_run_after, BACK)
    rig.play(PREDICTIONS, labels, STOP, STEP)
    rig.restart()
    rig.now = BACK + 1
    rig.tick(0, *(frame[frame.sent.between(STOP, BACK)] for frame in (PREDICTIONS, labels)))
    rig.play(PREDICTIONS, labels, rig.now + 20, 1)
    rig.play(PREDICTIONS, labels, END, STEP)
    assert rig.alerts == [] and rig.matured_until > END - 1.5 * HOUR
    assert rig.confusion == pytest.approx(judged(rig), abs=10)


@pytest.mark.parametrize("away", [5 * MINUTE, HOUR, 6 * HOUR])
def test_a_monitor_that_comes_back_has_missed_predictions_and_labels(tmp_path, away):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    predictions = scored(200_000, END - START)
    labels = positives(predictions)
    rig.play(predictions, labels, STOP, STEP)
    rig.now += away
    rig.restart()
    rig.play(predictions, labels, END, STEP)
    ((start, end),) = np.array(rig.lost) / SECOND
    assert STOP - HOUR < start < STOP - 15 * MINUTE and STOP <= end < STOP + away + STEP
    assert rig.alerts == [] and rig.matured_until > END - 1.5 * HOUR
    read = predictions[~predictions.ts.between(STOP, STOP + away - 1)]
    assert rig.confusion == pytest.approx(judged(rig, read), rel=0.001)


def test_decay_while_the_daemon_is_down_pages(tmp_path):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    predictions = scored(48_000, DAY, auc=np.repeat([0.85, 0.65], 24_000))
    labels = positives(predictions)
    rig.play(predictions, labels, BACK, STEP)
    rig.restart()
    rig.tick(END - BACK, *(frame[frame.sent.between(BACK, END)] for frame in (predictions, labels)))
    rig.rest()
    assert rig.lost == [] and "roc_auc" in {alert.metric for alert in rig.report.firing}


def test_positives_that_stay_fewer_after_a_gap_page_in_the_end(tmp_path):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    is_lost = LABELS.ts.between(STOP, STOP + 2 * HOUR) | (LABELS.ts > STOP) & (LABELS.id % 2 == 0)
    rig.play(PREDICTIONS, LABELS[~is_lost], END, STEP)
    assert max(end for _, end in rig.lost) < (STOP + 6.1 * HOUR) * SECOND
    assert "precision" in {alert.metric for alert in rig.report.firing}


@pytest.mark.parametrize(("gap", "is_lost"), [(HOUR, False), (5 * DAY, True)])
def test_with_labels_that_take_weeks_only_a_long_gap_matters(tmp_path, gap, is_lost):
    rig = Rig(tmp_path, wait="30d", missing="negative")
    predictions = scored(120_000, 120 * DAY)
    labels = positives(predictions, (1, 20 * DAY))
    stop = START + 60 * DAY
    rig.play(predictions, labels[~labels.ts.between(stop, stop + gap)], START + 120 * DAY, DAY // 2)
    assert bool(rig.lost) == is_lost and rig.alerts == []
    assert rig.matured_until >= rig.now - 31 * DAY


def test_a_few_very_slow_labels_do_not_dilute_a_gap(tmp_path):
    rig = Rig(tmp_path, wait="30d", missing="negative")
    predictions = scored(120_000, 80 * DAY)
    delay = np.where(predictions.id % 30 == 0, 20 * DAY, 10 * MINUTE)
    labels = told(predictions, delay).query("label == 1")
    stop = START + 45 * DAY
    rig.play(predictions, labels[~labels.ts.between(stop, stop + DAY)], START + 80 * DAY, DAY // 2)
    ((start, end),) = np.array(rig.lost) / SECOND
    assert stop - HOUR < start < stop and end < stop + 1.1 * DAY and rig.alerts == []


def test_old_predictions_that_are_backfilled_are_no_negatives(tmp_path):
    rig = Rig(tmp_path, wait="2h", mature_after="1h", missing="negative")
    old = scored(5000, DAY, seed=1, start=START - 30 * DAY).assign(sent=BACK)
    old_labels = positives(old).assign(sent=BACK - HOUR)
    rig.play(pd.concat([PREDICTIONS, old]), pd.concat([LABELS, old_labels]), END, STEP)
    assert rig.lost == [(old.ts.min() * SECOND, old.ts.max() * SECOND)] and rig.alerts == []
    assert rig.confusion == confusion(PREDICTIONS[PREDICTIONS.ts <= rig.matured_until], "truth")
