"""With `missing: negative`, a label feed in trouble must make no false negatives and no page."""

import numpy as np
import pytest

from monitor.events import SECOND
from tests.labels.helpers import DAY, HOUR, MINUTE, Rig, confusion, positives, scored, told
from tests.support.streams import START

STOP, BACK, END = (START + hours * HOUR for hours in (6, 12, 18))
STEP = 5 * MINUTE
TIMED = pytest.mark.parametrize("timed", [(True, True), (True, False), (False, False)])


def assert_true_and_quiet(rig, predictions, behind):
    assert rig.matured_until > rig.now - behind
    assert rig.confusion == confusion(predictions[predictions.ts <= rig.matured_until], "truth")
    assert rig.alerts == [] and rig.lost == [] and rig.report.state == "armed"


def stalled(rig):
    return [time for time, is_on in rig.stalls.items() if is_on]


@TIMED
@pytest.mark.parametrize("backfill", ["first", "after live labels", "slow and shuffled"])
def test_a_stall_with_a_backfill(tmp_path, timed, backfill):
    rig = Rig(tmp_path, timed, wait="1d", mature_after="1h", missing="negative")
    predictions = scored(40_000, END - START)
    labels = positives(predictions)
    missed = labels.ts.between(STOP, BACK)
    labels.loc[missed, "sent"] = BACK + {
        "first": 0,
        "after live labels": HOUR,
        "slow and shuffled": np.random.default_rng(0).integers(0, HOUR, missed.sum()),
    }[backfill]  # fmt: skip
    rig.play(predictions, labels, BACK + STEP, STEP)
    assert rig.matured_until <= STOP - 20 * MINUTE  # the longest delay
    rig.restart()
    rig.play(predictions, labels, END, STEP)
    assert_true_and_quiet(rig, predictions, 1.5 * HOUR)
    assert stalled(rig) == list(range(STOP + HOUR, BACK + STEP, STEP))


@TIMED
def test_a_stall_whose_labels_never_come(tmp_path, timed):
    rig = Rig(tmp_path, timed, wait="1h", missing="negative")
    predictions = scored(40_000, END - START)
    labels = positives(predictions)
    rig.play(predictions, labels[~labels.ts.between(STOP, BACK)], END, STEP)
    ((start, end),) = np.array(rig.lost) / SECOND
    assert STOP - HOUR <= start <= STOP - 20 * MINUTE and BACK <= end <= BACK + STEP
    judged = predictions[
        (predictions.ts <= rig.matured_until) & ~predictions.ts.between(start, end)
    ]
    assert rig.matured_until > END - 1.5 * HOUR
    assert rig.confusion == confusion(judged, "truth")
    assert rig.alerts == []


def test_a_stall_in_history_that_is_played_in_quickly(tmp_path):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    predictions = scored(40_000, END - START)
    labels = positives(predictions)
    rig.tick(1, predictions[predictions.ts < STOP], labels[labels.ts < STOP])
    rig.tick(1, predictions[predictions.ts >= STOP])
    rig.rest()
    assert rig.report.silences["labels_stalled"] and rig.matured_until <= STOP - HOUR
    rig.tick(labels=labels[labels.ts > BACK])
    rig.rest()
    assert len(rig.lost) == 1 and not rig.report.silences["labels_stalled"]
    assert rig.matured_until > END - 1.5 * HOUR and rig.alerts == []


@TIMED
@pytest.mark.parametrize("every", [2, 4, 9])
def test_labels_in_bursts_seconds_apart(tmp_path, timed, every):
    rig = Rig(tmp_path, timed, wait="1m", mature_after="5s", missing="negative")
    predictions = scored(12_000, MINUTE)
    labels = positives(predictions, 1)
    labels["sent"] += (START + 1 - labels.sent) % every
    rig.play(predictions, labels, START + MINUTE, 1)
    assert_true_and_quiet(rig, predictions, 30)


def test_a_feed_that_falls_behind_and_catches_up(tmp_path):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    predictions = scored(40_000, END - START)
    labels = positives(predictions)
    labels["sent"] += np.interp(labels.ts, [START + 4 * HOUR, STOP, BACK], [0, 4 * HOUR, 0])
    rig.play(predictions, labels, END, STEP)
    assert_true_and_quiet(rig, predictions, 1.5 * HOUR)
    assert START + 10 * HOUR in stalled(rig) and max(stalled(rig)) < BACK


@TIMED
def test_a_daily_job_is_no_stall_until_it_misses_a_run(tmp_path, timed):
    rig = Rig(tmp_path, timed, mature_after="2d", missing="negative")
    predictions = scored(30_000, 10 * DAY)
    labels = positives(predictions, (1, 12 * HOUR))
    run = (labels.ts - START) // DAY + 1
    run[run == 6] = 7
    labels["sent"] = START + run * DAY + np.random.default_rng(0).integers(0, 2 * HOUR, len(run))
    rig.play(predictions, labels, START + 10 * DAY, HOUR)
    assert_true_and_quiet(rig, predictions, 3.1 * DAY)
    assert START + 6.3 * DAY < min(stalled(rig)) < max(stalled(rig)) <= START + 7.1 * DAY


def test_one_outage_does_not_hide_the_next(tmp_path):
    rig = Rig(tmp_path, mature_after="3d")
    predictions = scored(20_000, 6 * DAY)
    labels = told(predictions, MINUTE)
    day = (labels.ts - START) / DAY
    rig.play(predictions, labels[~day.between(2, 2.5) & (day < 5)], START + 5.2 * DAY, HOUR)
    assert rig.stalls[START + 5 * DAY + 2 * HOUR] and not rig.stalls[START + 4 * DAY]


def test_a_feed_that_never_starts(tmp_path):
    rig = Rig(tmp_path, mature_after="3h", missing="negative")
    predictions = scored(2000, 5 * HOUR)
    rig.play(predictions, positives(predictions)[:0], START + 5 * HOUR, HOUR // 2)
    assert min(stalled(rig)) == START + 3.5 * HOUR
    assert (rig.report.state, rig.report.labels.pending) == ("no_labels", 2000)
