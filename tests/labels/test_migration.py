"""A join that format 1 saved in the middle of a stall goes on as one that never stopped."""

import json
from pathlib import Path

import numpy as np
import pytest

from monitor.events import SECOND
from monitor.join.monitor import SavedJoinedMonitor
from monitor.saved import flatten, from_snapshot, to_snapshot
from monitor.state.migrations.format_1_join import migrate_monitor
from tests.labels.helpers import HOUR, MINUTE, Rig
from tests.labels.outage import BACK, END, PREDICTIONS, STEP, STOP, judged
from tests.labels.test_producers import IS_DOWN, MISSED, SPREAD

# What format 1 held under "join" ten minutes after each outage had ended.
SAVED = json.loads(Path(__file__).with_name("format-1-stalls.json").read_text())
LABELS = {"topic": SPREAD[~MISSED], "partition": SPREAD[~IS_DOWN]}


@pytest.mark.parametrize("outage", LABELS)
def test_a_stall_that_was_being_waited_for_is_still_left_out(tmp_path, outage):
    rig = Rig(tmp_path, wait="1d", mature_after="1h", missing="negative")
    rig.play(PREDICTIONS, LABELS[outage], BACK + 10 * MINUTE, STEP)
    migrated = from_snapshot(SavedJoinedMonitor, flatten(migrate_monitor(SAVED[outage])))
    own = {f"join/{key}": value for key, value in to_snapshot(migrated).items()}
    others = {key: v for key, v in rig.monitor.snapshot().items() if not key.startswith("join/")}
    rig.reopen(others | own)
    rig.play(PREDICTIONS, LABELS[outage], END, STEP)
    ((start, end),) = np.array(rig.lost) / SECOND
    assert STOP - HOUR < start < STOP - 20 * MINUTE and BACK < end < BACK + STEP
    assert rig.confusion == judged(rig) and rig.alerts == []
    assert rig.report.labels.counters["labels"] == (LABELS[outage].sent < END).sum()
