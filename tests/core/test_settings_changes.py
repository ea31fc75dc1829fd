"""What a monitor keeps across a restart, with the same settings and with others."""

from contextlib import closing

import numpy as np
import pytest

from monitor.core.monitor import Monitor
from monitor.state.store import Store
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT, FN, FP, TN, TP
from tests.support import truth
from tests.support.streams import Stream, settings

KEYS = {"segment_by": ["s"], "baseline": {"learn": 20_000}}
AUC = METRICS["roc_auc"]


class Incident:
    """A monitor in the middle of an incident, and the state it saved."""

    def __init__(self, folder):
        self.stream, self.monitor = Stream(), Monitor(settings(**KEYS))
        self.monitor.add(self.stream.take(40_000, segments=2))
        self.decayed = self.stream.take(12_345, 0.6, 2)
        self.monitor.add(self.decayed)
        self.before, self._folder = self.monitor.report(), folder
        with closing(Store(folder)) as store:
            store.save("m", self.monitor.snapshot())
            store.commit()

    def restart(self, **changed):
        monitor = Monitor(settings(**KEYS | changed))
        with closing(Store(self._folder)) as store:
            notes = monitor.restore(store.load("m"))
        return monitor, monitor.report(), " ".join(notes)


@pytest.fixture
def incident(tmp_path):
    return Incident(tmp_path)


def size(track, window):
    return track.windows[window].sums[:, COUNT].sum()


def firing(report):
    return sorted(a.metric for a in report.firing if not a.segment and not a.is_drift)


def test_the_same_settings_go_on_as_if_nothing_happened(incident):
    monitor, report, notes = incident.restart()
    assert (notes, report.firing) == ("", incident.before.firing)
    more = incident.stream.take(50_000, segments=3)
    assert monitor.add(more) == incident.monitor.add(more) != []
    after, expected = monitor.report(), incident.monitor.report()
    for window in after.overall.windows:
        assert after.values(window) == expected.values(window)
        np.testing.assert_array_equal(
            after.segments.windows[window].sums, expected.segments.windows[window].sums
        )
    assert after.counters == expected.counters


def test_a_new_threshold_keeps_the_auc_baseline_and_its_alert(incident):
    monitor, report, notes = incident.restart(threshold=0.7)
    assert "threshold changed" in notes
    assert report.baseline(AUC) == incident.before.baseline(AUC)
    assert firing(report) == ["roc_auc"]
    for window in ("1h", "24h"):
        assert size(report.segments, window) == size(incident.before.segments, window) > 0
        assert report.value(AUC, window) == pytest.approx(incident.before.value(AUC, window))
    last = incident.decayed[-10_000:]
    cells = report.overall.windows["10000"].sums[0, [TN, FP, FN, TP]].tolist()
    assert cells == truth.confusion(last.score, last.label, 0.7)
    learned = Stream().take(40_000, segments=2)[:20_000]
    expected = truth.metrics(learned.score, learned.label, 0.7)["recall"]
    assert report.baseline(METRICS["recall"]) == pytest.approx(expected, abs=3e-3)
    monitor.add(incident.stream.take(50_000, segments=2))
    assert monitor.report().firing == []


def test_a_new_label_mapping_starts_afresh_but_counters_go_on(incident):
    _, report, notes = incident.restart(positive_label="0")
    assert "positive_label changed" in notes
    assert (size(report.overall, "10000"), report.firing, report.slots) == (0, [], {})
    assert size(report.predictions, "10000") == 10_000
    assert report.counters == incident.before.counters


def test_other_events_start_everything_afresh(incident):
    _, report, notes = incident.restart(where={"model": "b"})
    assert "where changed" in notes
    assert (report.state, size(report.predictions, "1h")) == ("no_events", 0)


def test_new_segments_keep_the_overall_series(incident):
    _, report, notes = incident.restart(segment_by=["t"])
    assert "segments start afresh" in notes
    assert (report.slots, report.values("1h")) == ({}, incident.before.values("1h"))
    assert firing(report) == firing(incident.before)


def test_windows_are_kept_by_length(incident):
    _, report, notes = incident.restart(windows=[500, 20_000, "60m", "2h"])
    assert [size(report.overall, w) for w in ("500", "20000", "2h")] == [500, 10_000, 0]
    assert report.values("60m") == incident.before.values("1h")
    assert "window 2h is new" in notes and "60m" not in notes


def test_other_alert_metrics_keep_the_baseline(incident):
    monitor, report, _ = incident.restart(alerts={"metrics": ["recall", "average_precision"]})
    assert firing(report) == ["recall"]
    monitor.add(incident.stream.take(3000, 0.6, 2))
    assert firing(monitor.report()) == ["average_precision", "recall"]


@pytest.mark.parametrize(("auc", "worse"), [(0.85, False), (0.75, True)])
def test_a_new_baseline_id_learns_again_and_compares(incident, auc, worse):
    monitor, report, _ = incident.restart(baseline={"learn": 20_000, "id": "retrained"})
    assert (report.state, report.firing) == ("learning", [])
    assert report.values("1h") == incident.before.values("1h")
    assert monitor.add(incident.stream.take(30_000, auc, 2)) == []
    report = monitor.report()
    assert report.baseline(AUC) == pytest.approx(auc, abs=0.015)
    assert ("roc_auc" in [s.metric for s in report.worse_than_previous]) == worse
