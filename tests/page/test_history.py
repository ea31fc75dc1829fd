import dataclasses
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import precision_score, roc_auc_score

from monitor.core.history import History, SavedPoints
from monitor.events import DAY, HOUR, SECOND
from monitor.saved import from_snapshot, to_snapshot
from monitor.state.log import decode, encode
from monitor.state.store import Store
from monitor.stats.counts import Counts
from monitor.stats.metrics import METRICS
from tests.page.serving import Model
from tests.support.streams import START

AUC = METRICS["roc_auc"]


def at(report, seconds, **changes):
    return dataclasses.replace(report, clock=round((START + seconds) * SECOND), **changes)


def through_store(history, folder, new_settings):
    with closing(Store(folder)) as store:
        store.save("history", history.snapshot())
        store.commit()
    restored = History(new_settings)
    with closing(Store(folder)) as store:
        restored.restore(store.load("history"))
    return restored


@pytest.fixture(scope="module")
def wide():
    model = Model(segment_by=["shop"], max_segments=1000)
    return model.run(1, 20_000, segments=1000).status().report


@pytest.mark.parametrize("weighted", [False, True])
def test_each_point_has_the_metrics_of_its_moment(weighted):
    model, intervals = Model(windows=[500], fields={"weight": "w"} if weighted else {}), []
    for _ in range(20):
        events = model.stream.take(500)
        weight = model.stream.random.lognormal(size=500) if weighted else None
        model.add(dataclasses.replace(events, weight=weight))
        intervals.append(AUC.intervals(model.monitor.report().overall.windows["500"].sums[0]))
    trace = model.history.timeline().labelled("500")
    assert trace.time.tolist() == [e.time[-1] for e in model.events]
    aucs = [roc_auc_score(e.label, e.score, sample_weight=e.weight) for e in model.events]
    precisions = [
        precision_score(e.label, e.score >= 0.5, sample_weight=e.weight) for e in model.events
    ]
    assert AUC.values(trace.sums) == pytest.approx(aucs, abs=1e-6)
    assert METRICS["precision"].values(trace.sums) == pytest.approx(precisions, abs=1e-6)
    assert np.transpose(AUC.intervals(trace.sums)) == pytest.approx(np.array(intervals), abs=1e-6)


def test_a_timeline_never_changes():
    model = Model().run(3)
    timeline = model.history.timeline()
    before = timeline.labelled("1h")
    model.run(3)
    assert np.array_equal(timeline.labelled("1h").sums, before.sums)
    assert len(model.history.timeline().labelled("1h").time) == 6


def test_a_thousand_segments_cover_minutes_and_weeks_in_30_mb(wide):
    history, largest = History(wide.settings), 0
    seconds = [*range(0, 45 * 86400, 7200), *range(45 * 86400, 45 * 86400 + 900)]
    for second in seconds:
        history.record(at(wide, second))
        blocks = (v for key, v in history.snapshot().items() if key.endswith("points"))
        largest = max(largest, sum(block.nbytes for block in blocks))
    assert largest < 31e6
    for segment in (), ("s7",):
        age = (START + seconds[-1]) * SECOND - history.timeline().labelled("1h", segment).time
        assert age.max() > 30 * DAY
        assert np.count_nonzero(age < 300 * SECOND) >= 25
        assert np.count_nonzero((age > HOUR) & (age < 2 * DAY)) >= 10


def test_a_replay_of_years_is_covered_from_its_start(wide):
    history = History(wide.settings)
    for step in range(400):
        history.record(at(wide, step * 3 * 86400))
    assert history.timeline().labelled("1h", ("s7",)).time[0] == START * SECOND


def test_a_checkpoint_writes_only_the_new_point(wide, tmp_path):
    history = History(wide.settings)
    with closing(Store(tmp_path)) as store:
        for step in range(21):
            before = np.frombuffer((tmp_path / "state.db").read_bytes(), np.uint8)
            history.record(at(wide, 10 * step))
            store.save("history", history.snapshot())
            store.commit()
        after = np.frombuffer((tmp_path / "state.db").read_bytes(), np.uint8)
    changed = np.count_nonzero(after[: len(before)] != before) + len(after) - len(before)
    assert len(after) > 2e6
    assert 0 < changed < 300_000


def test_a_slot_that_is_reused_does_not_pass_on_its_history():
    model = Model(segment_by=["shop"], max_segments=2, windows=["1m"])
    model.run(3, segments=["stays", "old"])
    slot = model.monitor.report().slots["old",]
    model.stream.now += 2 * 3600
    model.run(2, segments=["stays"]).run(4, segments=["stays", "new"])
    assert model.monitor.report().slots["new",] == slot
    timeline = model.history.timeline()
    points = {name: len(timeline.labelled("1m", (name,)).time) for name in ("old", "new", "stays")}
    assert points == {"old": 3, "new": 4, "stays": 9}


def test_it_survives_restarts_and_goes_on_in_the_same_blocks(tmp_path):
    keys = {"segment_by": ["shop"], "windows": [100, "1 h"]}
    steady, restarted = Model(**keys), Model(**keys)
    for _ in range(4):
        steady.run(3, segments=3)
        restarted.run(3, segments=3)
        restarted.history = through_store(restarted.history, tmp_path, restarted.settings)
    assert restarted.history.snapshot().keys() == steady.history.snapshot().keys()
    ours, theirs = (m.history.timeline().labelled("1 h", ("s1",)) for m in (restarted, steady))
    assert len(ours.time) == 12
    assert np.array_equal(ours.sums, theirs.sums)


def test_logged_points_rebuild_the_same_history():
    report = Model(segment_by=["shop"]).run(1, segments=3).status().report
    history = History(report.settings)
    replayed = History(report.settings)
    for second in range(0, 3000, 20):
        points = history.record(at(report, second))
        replayed.add(from_snapshot(SavedPoints, decode(encode(to_snapshot(points)))))
    assert history.record(at(report, second)) is None
    assert replayed.snapshot().keys() == history.snapshot().keys()
    for key, value in history.snapshot().items():
        assert np.asarray(replayed.snapshot()[key]).tobytes() == np.asarray(value).tobytes()


def test_changed_settings_keep_what_still_has_its_meaning(tmp_path):
    old = Model(windows=[100, "1h"], segment_by=["shop"]).run(3, segments=2)
    new = Model(windows=["5m", "1h"], segment_by=["city"], threshold=0.7, fields={"weight": "w"})
    new.history, new.stream = through_store(old.history, tmp_path, new.settings), old.stream
    timeline = new.run(2, segments=2).history.timeline()
    assert timeline.labelled("1h").threshold.tolist() == [0.5, 0.5, 0.5, 0.7, 0.7]
    assert len(timeline.labelled("5m").time) == 2
    assert len(timeline.labelled("1h", ("s0",)).time) == 2  # city s0 is not shop s0


def test_resumed_events_replace_the_idle_time():
    report = Model().run(1).status().report
    history = History(report.settings)
    for second, idle in [(0, 0), (10, 0), (10, HOUR), (10, DAY), (20, 0), (30, 0)]:
        history.record(at(report, second, idle=idle))
    assert (history.timeline().labelled("1h").time // SECOND - START).tolist() == [0, 10, 20, 30]


def test_nothing_is_recorded_before_the_first_event():
    model = Model()
    model.monitor.wait(HOUR)
    model.history.record(model.monitor.report())
    assert not any(key.endswith("points") for key in model.history.snapshot())
    assert model.history.timeline().predictions("1h").sums.shape == (0, Counts.empty().sums.size)
