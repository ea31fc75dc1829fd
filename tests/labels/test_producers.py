"""One of several label producers stops."""

import numpy as np
import pytest

from monitor.events import SECOND
from tests.labels.helpers import DAY, HOUR, MINUTE, Rig, positives, scored, told
from tests.labels.outage import BACK, END, LABELS, MISSED, PREDICTIONS, STEP, STOP, judged, read
from tests.support.streams import START


def spread(labels):
    return labels.assign(partition=np.random.default_rng(0).integers(0, 3, len(labels)))


SPREAD = spread(LABELS)
IS_DOWN = MISSED & (SPREAD.partition == 2)


@pytest.mark.parametrize("way", ["live", "at once", "labels first", "restart in it"])
def test_a_partition_that_lost_its_labels_for_a_while(tmp_path, way):
    rig = read(tmp_path, way, SPREAD[~IS_DOWN])
    ((start, end),) = np.array(rig.lost) / SECOND
    assert STOP - HOUR < start < STOP - 20 * MINUTE and BACK < end < BACK + STEP
    assert rig.confusion == judged(rig)
    if way == "live":
        stalled = [time for time, is_on in rig.stalls.items() if is_on]
        assert stalled == list(range(STOP + HOUR + STEP, BACK + STEP, STEP))


@pytest.mark.parametrize("way", ["live", "at once"])
@pytest.mark.parametrize("moved", [["sent"], ["sent", "ts"]])
def test_a_partition_that_sends_what_it_missed(tmp_path, way, moved):
    labels = SPREAD.copy()
    labels.loc[IS_DOWN, moved] = BACK
    rig = read(tmp_path, way, labels)
    assert rig.lost == [] and rig.confusion == judged(rig)


@pytest.mark.parametrize("way", ["live", "at once"])
@pytest.mark.parametrize("layout", ["rerouted", "one at a time"])
def test_labels_that_come_by_another_partition_are_no_stall(tmp_path, way, layout):
    partition = {
        "rerouted": SPREAD.partition.where(SPREAD.ts < STOP, SPREAD.partition % 2),
        "one at a time": np.random.default_rng(0).integers(0, 6, 999)[np.arange(len(SPREAD)) // 50],
    }[layout]
    rig = read(tmp_path, way, SPREAD.assign(partition=partition))
    assert rig.lost == [] and rig.confusion == judged(rig) and not any(rig.stalls.values())


@pytest.mark.parametrize("step", [HOUR, 3 * DAY])
def test_a_partition_that_never_returns_is_given_up_after_a_day(tmp_path, step):
    predictions = scored(40_000, 3 * DAY)
    labels = spread(positives(predictions))
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    rig.play(predictions, labels[(labels.ts < END) | (labels.partition < 2)], END + 2 * DAY, step)
    rig.rest()
    ((_, end),) = np.array(rig.lost) / SECOND
    assert end == pytest.approx(END + DAY, abs=STEP)
    assert rig.matured_until > rig.now - 3 * HOUR and not rig.monitor.is_stalled


@pytest.mark.parametrize("way", ["live", "at once"])
def test_positives_have_a_partition_of_their_own_that_stops(tmp_path, way):
    labels = told(PREDICTIONS, MINUTE).assign(partition=lambda frame: frame.label)
    is_down = labels.ts.between(STOP, BACK) & (labels.partition == 1)
    rig = read(tmp_path, way, labels[~is_down], missing="ignore")
    assert len(rig.lost) == 1 and rig.alerts == []


def test_fewer_positives_on_every_partition_still_page(tmp_path):
    rig = Rig(tmp_path, mature_after="1h", missing="negative")
    rig.play(PREDICTIONS, SPREAD[(SPREAD.ts < BACK) | (SPREAD.id % 2 == 0)], END, STEP)
    (alert,) = [alert for alert in rig.report.firing if alert.metric == "precision"]
    assert alert.prevalence[1] < alert.prevalence[0]
    assert rig.lost == [] and rig.matured_until > START + 22 * HOUR
