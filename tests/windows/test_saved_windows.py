"""Windows that are restored under another threshold, geometry or set of sums."""

import numpy as np
import pytest

from monitor.events import DAY, HOUR, SECOND
from monitor.saved import LayoutError
from monitor.stats.counts import Batch
from monitor.stats.sums import AP, AUC, COLUMNS, COUNT, TP, WIDTH, SavedSums
from monitor.windows import time_window
from monitor.windows.count_window import RecentEvents
from monitor.windows.windows import Windows
from tests.support import truth
from tests.support.streams import START, Stream, events, settings
from tests.windows.helpers import confusion, fed, restarted


@pytest.mark.parametrize("segments", [3, 50])
def test_a_new_threshold_keeps_the_time_windows(segments):
    stream = Stream(rate=100).take(300_000, segments=segments)
    keys = {"segment_by": ["s"]}
    monitor = fed(stream, 10, **keys)
    before = monitor.report()
    changed = restarted(monitor, threshold=0.45, **keys)
    after = changed.report()
    assert np.array_equal(*(r.overall.windows["1h"].sums[:, [AUC, AP]] for r in (before, after)))
    assert after.values("1h")["prevalence"] == before.values("1h")["prevalence"]
    expected = truth.confusion(stream.score, stream.label, 0.45)
    assert confusion(after.overall, "1h") == pytest.approx(expected, abs=len(stream) / 3000)
    own = stream[stream.segment.codes == 1]
    expected = truth.confusion(own.score, own.label, 0.45)
    found = confusion(after.segments, "1h", after.slots["s1",])
    assert found == pytest.approx(expected, abs=len(own) / 200)

    undone = restarted(changed, **keys).report()
    for window, counts in before.segments.windows.items():
        assert np.array_equal(undone.segments.windows[window].sums, counts.sums)
    assert confusion(undone.overall, "1h") == truth.confusion(stream.score, stream.label)


def test_events_under_a_passing_threshold_leave_the_older_cells_exact():
    stream = Stream(rate=1000).take(50_100)
    changed = restarted(fed(stream[:50_000]), threshold=0.9)
    changed.add(stream[50_000:])  # into the same pane, and too few to be grouped
    report = restarted(changed).report()
    assert confusion(report.overall, "1h") == truth.confusion(stream.score, stream.label)


@pytest.mark.parametrize("panes", [7, 100])
@pytest.mark.parametrize("segments", [1, 50])
def test_panes_of_another_width_leave_the_window_on_time(monkeypatch, panes, segments):
    keys = {"windows": ["1h"], "segment_by": ["s"]}
    stream = Stream(rate=5).take(18_000, segments=segments)
    monitor = fed(stream, 5, **keys)
    monkeypatch.setattr(time_window, "PANES", panes)
    monitor = restarted(monitor, **keys)
    held = []
    for _ in range(4):
        held.append(monitor.report().segments.windows["1h"].sums[:, COUNT].sum())
        monitor.wait(HOUR // 2)
    assert held[0] == 18_000
    assert 9000 <= held[1] <= 9000 + 18_000 * (1 / panes + 1 / 30)
    assert held[3] == 0


@pytest.mark.parametrize("used", [1, 50])
def test_events_ahead_of_the_clock_wait_out_of_view(used):
    windows = Windows(settings(windows=["1h"]), RecentEvents, used)
    ahead = [0, 600, *range(86_400, 86_400 * 200, 86_400)] * 30
    now = START * SECOND
    stream = events([0.9] * len(ahead), [1] * len(ahead), START + np.array(ahead))
    windows.add(Batch(stream, 0.5), np.zeros(len(ahead), np.int64), now, used)
    later = [0, HOUR // 2, 3 * DAY, 100 * DAY]
    assert [windows.counts(now + t, used)["1h"].sums[0, TP] for t in later] == [30, 60, 30, 0]


def test_sums_are_read_by_their_columns_names():
    sums = SavedSums(("count", "tp"), np.array([[5.0, 2.0]])).restored()
    assert sums.shape == (1, WIDTH)
    assert (sums[0, COUNT], sums[0, TP], sums.sum()) == (5, 2, 7)
    for columns in ("count", "unheard_of"), COLUMNS:
        with pytest.raises(LayoutError):
            SavedSums(columns, np.zeros((1, 2))).restored()
