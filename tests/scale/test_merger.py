"""The exporter's ordering of summaries from workers that run at different speeds."""

import numpy as np

from monitor.events import SECOND, Events
from monitor.saved import from_snapshot, to_snapshot
from monitor.scale import merger as limits
from monitor.scale.merger import PATIENCE, Merger, SavedMerger
from monitor.scale.summarised import SummarisedMonitor
from monitor.scale.summary import WorkerProgress, fingerprint
from monitor.state.migrations.format_1_reading import migrate_merger
from monitor.stats.sums import AUC
from tests.scale.helpers import NEVER, summary
from tests.support.streams import START, Stream, settings

SETTINGS = settings(baseline={"learn": 20_000})
NOW = (START + 10**6) * SECOND


def send(merger, partition, events, until=None, seconds=0):
    """One of two workers. With no `until` it is caught up."""
    progress = WorkerProgress(
        2, (partition,), NEVER if until is None else int(until), until is not None
    )
    made = summary(SETTINGS, events, progress)
    merger.offer(made, next(made.messages()), seconds)


def released(merger, seconds=0):
    rows = merger.release(NOW, seconds)
    return rows.size if rows else 0


def test_a_fast_worker_does_not_teach_the_baseline_its_future():
    stream = Stream(rate=100)
    events = Events.concat([stream.take(20_000, auc=0.85), stream.take(20_000, auc=0.7)])
    merger, monitor, times = Merger(), SummarisedMonitor(SETTINGS), []
    for partition in range(2):  # the first ends before the second begins
        own = events[partition::2]
        for end in range(1000, 20_001, 1000):
            send(merger, partition, own[end - 1000 : end], own.time[end] if end < 20_000 else None)
            if rows := merger.release(NOW, 0):
                times += rows.time.tolist()
                monitor.add(rows)
        assert merger.is_behind(0) == (partition == 0)
    report = monitor.report()
    assert times == sorted(times) and report.counters["events"] == 40_000
    assert report.overall.baselines.sums[0, AUC] > 0.835
    assert "roc_auc" in {alert.metric for alert in report.firing}


def test_nothing_waits_while_all_are_caught_up_but_an_old_word_counts_for_less():
    merger, stream = Merger(), Stream()
    send(merger, 1, None)
    send(merger, 0, stream.take(10))
    assert released(merger) == 10
    send(merger, 1, None, until=(START + 15) * SECOND)
    send(merger, 0, stream.take(10))
    assert released(merger) == 5


def test_a_partition_that_stops_moving_is_passed_over_until_it_moves():
    merger, stream = Merger(), Stream()
    send(merger, 1, None, until=START * SECOND)
    send(merger, 0, stream.take(10))
    assert released(merger, PATIENCE) == 0 and merger.is_behind(PATIENCE)
    assert released(merger, PATIENCE + 1) == 10 and not merger.is_behind(PATIENCE + 1)
    send(merger, 1, None, until=START * SECOND, seconds=200)
    send(merger, 0, stream.take(10), seconds=200)
    assert released(merger, 200) == 10
    send(merger, 1, None, until=(START + 1) * SECOND, seconds=201)
    send(merger, 0, stream.take(10), seconds=201)
    assert released(merger, 201) == 0 and merger.is_behind(201)


def test_a_stray_from_the_future_waits_alone():
    merger, events = Merger(), Stream().take(1000)
    events.time[500] = NOW - SECOND
    send(merger, 0, events)
    whole = merger.held_bytes
    send(merger, 1, None, until=(START + 2000) * SECOND)
    assert released(merger) == 999 and merger.held_bytes < whole / 100
    send(merger, 1, None)
    assert released(merger) == 1


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "HELD_ROWS", 1000)
    merger, stream, out = Merger(), Stream(), 0
    for sent in range(300, 6000, 300):
        send(merger, 0, stream.take(300))
        out += released(merger)
        assert sent - out <= 1000
    assert merger.held_bytes


def test_waiting_rows_are_saved_and_dropped_if_their_meaning_changed():
    merger, events = Merger(), Stream().take(100)
    send(merger, 0, events)
    send(merger, 1, None, until=events.time[40])
    assert released(merger) == 40
    saved = from_snapshot(SavedMerger, to_snapshot(merger.snapshot()))
    same, changed = Merger(), Merger()
    assert same.restore(saved, fingerprint(SETTINGS), 0) == 0
    assert changed.restore(saved, fingerprint(settings(threshold=0.9)), 0) == 60
    assert released(same) == 0 and not changed.held_bytes
    send(same, 1, None)
    assert np.array_equal(same.release(NOW, 0).score, events.score[40:])


def test_rows_that_the_first_release_held_are_taken_up():
    events = Stream().take(100)
    message = next(summary(SETTINGS, events).messages())
    old = {
        "until": np.array([NEVER, events.time[40]]),
        "in_backlog": np.array([False, True]),
        "released": [[7, 40]],
        "held/7": np.frombuffer(message, np.uint8),
    }
    merger = Merger()
    merger.restore(from_snapshot(SavedMerger, migrate_merger(old)), fingerprint(SETTINGS), 0)
    assert released(merger) == 0 and merger.is_behind(0)
    send(merger, 1, None)
    assert np.array_equal(merger.release(NOW, 0).score, events.score[40:])
