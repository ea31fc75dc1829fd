"""A label stall has one outcome, whether it is watched, read later, or replayed from files."""

import numpy as np
import pandas as pd
import pytest

from monitor.events import SECOND, LabelEvents
from monitor.offline.joining import joining
from tests.labels.helpers import (
    ALL,
    DAY,
    HOUR,
    MINUTE,
    Rig,
    cells,
    in_doubt,
    micros,
    positives,
    scored,
    told,
)
from tests.labels.outage import BACK, END, LABELS, MISSED, PREDICTIONS, STEP, STOP, judged, read
from tests.support.streams import START

WAYS = ["live", "at once", "labels first", "predictions first", "restart in it", "restart after it"]


@pytest.mark.parametrize("way", WAYS)
def test_labels_that_were_lost_are_not_negatives(tmp_path, way):
    rig = read(tmp_path, way, LABELS[~MISSED])
    last, first = LABELS.ts[LABELS.ts < STOP].max(), LABELS.ts[LABELS.ts > BACK].min()
    assert rig.lost == [((last - 2048) * SECOND + 1, first * SECOND)]
    assert rig.confusion == judged(rig)


@pytest.mark.parametrize("way", WAYS[:4])
@pytest.mark.parametrize("missing", ["negative", "ignore"])
@pytest.mark.parametrize("speed", [2, 100])
def test_labels_that_are_sent_late_with_a_later_time_are_no_negatives(
    tmp_path, way, missing, speed
):
    labels = LABELS if missing == "negative" else told(PREDICTIONS[::2], (1, 20 * MINUTE))
    labels = labels[labels.ts < END]
    caught_up = np.maximum(labels.ts, BACK + (labels.ts - STOP) // speed)
    time = labels.ts.where(labels.ts < STOP, caught_up)
    rig = read(tmp_path, way, labels.assign(ts=time, sent=time), missing=missing)
    if speed == 2:  # it takes as long as the stall to catch up, which is not waited for
        ((start, end),) = np.array(rig.lost) / SECOND
        assert STOP - 1.1 * HOUR < start < STOP and BACK <= end < BACK + 2 * HOUR
    else:
        assert rig.lost == []
    is_known = PREDICTIONS.id.isin(labels.id) | (missing == "negative")
    assert rig.confusion == judged(rig, PREDICTIONS[is_known])


@pytest.mark.parametrize("way", WAYS[:2])
def test_a_stall_excuses_no_label_that_comes_long_after_it(tmp_path, way):
    late = LABELS[MISSED].assign(ts=BACK, sent=BACK)
    flipped = late.assign(label=0, ts=END - HOUR, sent=END - HOUR)
    rig = read(tmp_path, way, pd.concat([LABELS[~MISSED], late, flipped]))
    assert rig.lost == [] and rig.confusion == judged(rig)


@pytest.mark.parametrize("way", WAYS[:2])
def test_a_second_outage_is_not_yet_a_rhythm(tmp_path, way):
    hour = (LABELS.ts - START) / HOUR
    rig = read(tmp_path, way, LABELS[~hour.between(6, 9) & ~hour.between(14, 17)])
    assert len(rig.lost) == 2 and rig.confusion == judged(rig)


@pytest.mark.parametrize("way", WAYS[:4])
def test_predictions_from_before_the_label_topic_begins_are_not_negatives(tmp_path, way):
    rig = read(tmp_path, way, LABELS[LABELS.ts > STOP])
    ((start, end),) = np.array(rig.lost) / SECOND
    assert start == START and STOP < end < STOP + MINUTE
    assert rig.confusion == judged(rig)


@pytest.mark.parametrize("way", WAYS[:2])
def test_a_night_in_which_both_topics_rest_is_no_stall(tmp_path, way):
    predictions = PREDICTIONS[~PREDICTIONS.ts.between(STOP, BACK)]
    rig = read(tmp_path, way, positives(predictions), predictions)
    assert rig.lost == [] and rig.confusion == judged(rig, predictions)


@pytest.mark.parametrize("way", WAYS[:2])
def test_the_slow_labels_that_outlive_a_stall_are_no_fair_sample(tmp_path, way):
    predictions = scored(150_000, END - START)
    is_reviewed = (predictions.score >= 0.5) & (predictions.truth == 1)
    labels = told(predictions, np.where(is_reviewed, MINUTE, 55 * MINUTE))
    rig = read(tmp_path, way, labels[~labels.ts.between(STOP, BACK)], predictions, "ignore")
    known = predictions[predictions.id.isin(labels.id[labels.sent < END])]
    assert len(rig.lost) == 1 and rig.confusion == judged(rig, known)


def test_one_label_from_the_future_holds_nothing_up(tmp_path):
    stray = LABELS[:1].assign(id=10**9, ts=END + HOUR, sent=STOP)
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    rig.play(PREDICTIONS, pd.concat([LABELS, stray]), BACK, STEP)
    assert rig.matured_until > BACK - 1.5 * HOUR
    assert rig.lost == [] and rig.confusion == judged(rig)


def test_a_job_that_runs_every_two_hours_hides_no_decay(tmp_path):
    predictions = scored(48_000, 2 * DAY)
    predictions.loc[(predictions.ts > START + DAY) & (predictions.id % 2 == 0), "truth"] = 0
    labels = positives(predictions)
    labels["ts"] += (START - labels.ts) % (2 * HOUR)
    rig = Rig(tmp_path, mature_after="3h", missing="negative")
    rig.tick(3 * DAY, predictions, labels)
    rig.rest()
    assert rig.lost == [] and rig.confusion == judged(rig, predictions)
    assert "precision" in {alert.metric for alert in rig.report.firing}


@pytest.mark.parametrize("pieces", [1, 7])
def test_a_replay_leaves_out_what_the_daemon_does(tmp_path, pieces):
    labels = LABELS[~MISSED & (LABELS.ts < END)]
    rig = read(tmp_path, "live", labels)
    ids, values = labels.id.to_numpy(np.uint64), labels.label.to_numpy(np.int8)
    with joining(rig.settings, None, LabelEvents(ids, values, micros(labels.ts))) as joined:
        changes = []
        for rows in np.array_split(np.arange(len(PREDICTIONS)), pieces):
            changes += joined.add(rig.events(PREDICTIONS.iloc[rows]))
        changes += joined.finish()
        assert [alert for _, alert in changes if not alert.is_drift] == []
        assert cells(joined.monitor.report().overall.windows[ALL].sums[0]) == rig.confusion
        assert in_doubt(joined.monitor) == rig.lost
