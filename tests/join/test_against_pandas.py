"""Shuffled streams, read in random pieces with crashes, against an offline join."""

import numpy as np
import pandas as pd
import pytest

from monitor.events import SECOND, Events
from monitor.join import index, queue, table
from monitor.join.engine import Join
from monitor.join.stats import DELAY_BOUNDS
from monitor.settings import Fields
from monitor.state import store as store_module
from monitor.state.store import Store
from tests.join.helpers import labels, predictions, settings

IDS, SPAN, WAIT = 3000, 1000 * SECOND, 100 * SECOND
END = 10 * SPAN


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """So that a short stream splits and merges blocks, resizes the table and writes ahead."""
    monkeypatch.setattr(queue, "BLOCK_ROWS", 128)
    monkeypatch.setattr(queue, "CHUNK_ROWS", 64)
    monkeypatch.setattr(queue, "STRIDE", 8)
    monkeypatch.setattr(index, "MIN_CAPACITY", 8)
    monkeypatch.setattr(store_module, "WRITE_AHEAD_BYTES", 30_000)


def streams(rng):
    """Whole seconds make many ties. Every id comes back once, long after it has expired."""

    def rows(count, offsets):
        which = rng.integers(2 * IDS, size=count)
        time = born[which] + rng.choice(offsets, count) * SECOND + which // IDS * 4 * SPAN
        frame = pd.DataFrame({"id": which % IDS + 1, "time": time, "life": which // IDS})
        return frame.iloc[np.argsort(time + rng.integers(30 * SECOND, size=count))]

    born = rng.integers(-SPAN // SECOND // 2, SPAN // SECOND // 2, size=2 * IDS) * SECOND
    scored = rows(3 * IDS, [0, 0, 0, 1, 7]).reset_index(drop=True)
    scored["version"] = rng.choice(["v1", "v2", "é"], len(scored))
    # An id's first prediction is its earliest, which makes "late" the same in any reading order.
    scored["time"] = scored.groupby(["id", "life"])["time"].transform(np.sort)
    scored["score"] = rng.random(len(scored))
    scored["own"] = rng.choice([-1] * 8 + [0, 1], len(scored))
    told = rows(3 * IDS, [-101, -100, -3, 0, 0, 5, 5, 5, 39, 40, 41, 47, 100, 101, 108])
    told["label"] = rng.integers(2, size=len(told))
    return scored, told.reset_index(drop=True)


def offline(scored, told, mature_after):
    first = scored.drop_duplicates(["id", "life", "version"]).reset_index(drop=True)
    pairs = first.reset_index().merge(
        told.reset_index(names="arrival"), on="id", suffixes=("", "_l")
    )
    pairs["delay"] = pairs.time_l - pairs.time
    pairs = pairs[pairs.delay.abs() <= WAIT]
    counted = pairs[pairs.delay <= mature_after].sort_values(["time_l", "arrival"])
    first["label"] = counted.groupby("index").label.last()
    first["label"] = first.label.fillna(first.own).astype(int)
    return first.sort_values("time", kind="stable"), pairs.groupby(["id", "time_l"]).delay.max()


def as_events(frame):
    score = frame.score.to_numpy()
    extras = {"weight": score + 1, "challengers": np.column_stack([-score, 2 * score])}
    return predictions(frame.id, frame.time, score, frame.own, frame.version, **extras)


def assert_rows(events, frame):
    assert events.time.tolist() == frame.time.tolist()
    assert events.id.tolist() == frame.id.tolist()
    assert events.label.tolist() == frame.label.tolist()
    assert events.score.tolist() == frame.score.tolist()
    if len(frame):
        assert [events.segment.values[c] for c in events.segment.codes] == list(zip(frame.version))
        np.testing.assert_array_equal(events.weight, events.score + 1)
        np.testing.assert_array_equal(events.challengers, np.outer(events.score, [-1, 2]))


def progress_after(frame):
    """By rows read: the time up to which nothing more will come."""
    return np.append(np.minimum.accumulate(frame.time.to_numpy()[::-1])[::-1] - 1, END)


@pytest.mark.parametrize(
    ("seed", "mature_after", "missing", "pace"),
    [
        (1, 40 * SECOND, "ignore", (300, 300)),
        (2, WAIT, "ignore", (300, 300)),
        (3, 40 * SECOND, "negative", (2000, 200)),
        (4, WAIT, "negative", (200, 2000)),
        (5, 40 * SECOND, "ignore", (90, 90)),
    ],
)
def test_equals_an_offline_join(tmp_path, seed, mature_after, missing, pace):
    rng = np.random.default_rng(seed)
    scored, told = streams(rng)
    columns = {"segment_by": ("version",), "challengers": {"a": "a", "b": "b"}}
    fields = Fields(timestamp="ts", weight="w")
    config = settings(WAIT, mature_after, missing, fields=fields, **columns)
    store = Store(tmp_path)
    join = Join(store, config)
    progresses = progress_after(scored), progress_after(told)
    p, t, accepted, out = checkpoint = 0, 0, 0, ()
    saved_stats, progress = join.stats(), -END
    while progress < END:
        piece = scored[p : p + rng.integers(pace[0])]
        accepted += len(join.add_predictions(as_events(piece)))
        p += len(piece)
        piece = told[t : t + rng.integers(pace[1])]
        join.add_labels(labels(piece.id, piece.time, piece.label))
        t += len(piece)
        progress = min(progresses[0][p], progresses[1][t])
        out += tuple(join.advance(progress))

        if rng.random() < 0.15:
            since, limit = progress - rng.integers(60 * SECOND), rng.choice([0, 1, 50, 10_000])
            known, _ = offline(scored[:p], told[:t], mature_after)
            known = known[known.time > progress - mature_after]
            assert join.stats().pending == len(known)
            expected = known[(known.label >= 0) & (known.time >= since)].tail(limit)
            assert_rows(join.provisional(since, limit), expected)
        if rng.random() < 0.4:
            join.save()
            store.commit()
            checkpoint, saved_stats = (p, t, accepted, out), join.stats()
        elif rng.random() < 0.2:
            store.close()
            store = Store(tmp_path)
            join = Join(store, config)
            (p, t, accepted, out), progress = checkpoint, -END
            assert join.stats() == saved_stats

    expected, delays = offline(scored, told, mature_after)
    stats = join.stats()
    assert stats.matured_labelled == (expected.label >= 0).sum()
    assert stats.matured_unlabelled == (expected.label < 0).sum()
    if missing == "negative":
        expected["label"] = expected.label.clip(0)
    assert_rows(Events.concat(out), expected)
    assert accepted == len(expected) == len(scored) - stats.duplicate_predictions
    assert stats.late_labels == (delays > mature_after).sum()
    assert stats.orphan_labels == len(told.drop_duplicates(["id", "time"])) - len(delays)
    assert stats.delay_sum == delays.clip(0).sum()
    buckets = np.bincount(np.searchsorted(DELAY_BOUNDS, delays), minlength=len(DELAY_BOUNDS) + 1)
    assert stats.delay_counts == tuple(buckets)
    assert stats.pending == stats.waiting_labels == stats.refused == 0
    assert not (join._index._table[:, table.KEY] & table.FLAGS).any()
    join.save()
    assert sorted(store.keys("join/m")) == ["labels", "pending", "released", "state"]
