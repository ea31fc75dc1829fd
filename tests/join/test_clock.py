"""The event clock follows honest streams, and stray times do not move it."""

import itertools

import numpy as np
import pytest

from monitor.events import DAY, HOUR, SECOND
from monitor.saved import from_snapshot, to_snapshot
from monitor.windows import clock as module
from monitor.windows.clock import LEAST_TOLERANCE, QUORUM, EventClock, SavedClock

START = 1_700_000_000 * SECOND
NOW = START + 400 * DAY
SEEDS = pytest.mark.parametrize("seed", range(20))


def arrivals(random, size, gap, start=START):
    return start + np.cumsum(random.exponential(gap, size)).astype(np.int64)


def settled_at(time):
    clock = EventClock()
    clock.advance(np.full(QUORUM, time))
    return clock


def history(random, size=600):
    """Dense or sparse, and a little out of order."""
    gap = random.choice([SECOND // 100, SECOND, 60 * SECOND, HOUR // 4])
    return arrivals(random, size, gap) + random.integers(0, gap, size)


def messy(random):
    time = history(random)
    time[random.integers(len(time)) :] += random.choice([0, HOUR, 30 * DAY])
    for row in random.choice([0, *random.integers(len(time), size=5)], 4):
        time[row : row + random.integers(1, 50)] = random.choice([0, NOW, time[row] + DAY])
    return time


@SEEDS
def test_batches_and_restarts_change_nothing(seed):
    random = np.random.default_rng(seed)
    time = messy(random)
    count = random.integers(1, 9, len(time)).astype(float) if seed % 2 else None
    whole, cut = EventClock(), EventClock()
    expected = whole.advance(time, count)
    parts, restart = [], None
    for first, end in itertools.pairwise([0, *np.sort(random.integers(600, size=60)), 600]):
        parts.append(cut.advance(time[first:end], None if count is None else count[first:end]))
        restart = restart if parts[-1].restart is None else first + parts[-1].restart
        cut = EventClock(from_snapshot(SavedClock, to_snapshot(cut.snapshot())))
    np.testing.assert_array_equal(np.concatenate([p.reading for p in parts]), expected.reading)
    np.testing.assert_array_equal(np.concatenate([p.time for p in parts]), expected.time)
    assert (restart, cut.snapshot()) == (expected.restart, whole.snapshot())


@SEEDS
def test_the_fast_path_agrees_with_the_rule(seed):
    time = messy(np.random.default_rng(seed))
    clock, state = EventClock(), np.zeros(len(module.FIELDS), np.int64)
    for own, reading in zip(time, clock.advance(time).reading, strict=True):
        module._take(state, own, 1)
        assert state[module.READING] == reading
    assert SavedClock(*state.tolist()) == clock.snapshot()


@SEEDS
def test_the_reading_goes_back_only_at_a_restart(seed):
    found = EventClock().advance(messy(np.random.default_rng(seed)))
    assert set(np.flatnonzero(np.diff(found.reading) < 0) + 1) <= {found.restart}
    assert (found.time <= found.reading).all()


@SEEDS
@pytest.mark.parametrize("stray", ["now", "1970", "a day ahead"])
def test_a_few_strays_amid_history_move_nothing(seed, stray):
    random = np.random.default_rng(seed)
    time = history(random)
    row, strays = random.integers(100, 500), random.integers(1, 20)
    value = {"now": NOW, "1970": 0, "a day ahead": time[row] + DAY}[stray]
    clock = EventClock()
    found = clock.advance(np.insert(time, row, [value] * strays))
    honest = np.delete(found.reading, range(row, row + strays))
    assert (honest <= np.maximum.accumulate(time)).all()
    assert clock.reading == clock.latest == time.max()
    assert found.time.min() >= time.min() and found.time.max() <= time.max()
    assert found.restart is None


@SEEDS
@pytest.mark.parametrize("stray", [0, NOW])
def test_a_first_event_that_is_a_stray_starts_nothing(seed, stray):
    time = history(np.random.default_rng(seed))
    clock = EventClock()
    found = clock.advance(np.insert(time, 0, stray))
    assert found.restart < 2 * QUORUM
    assert time.min() <= clock.start <= time[:QUORUM].max()
    assert found.time[found.restart :].min() >= time.min()
    assert clock.reading == clock.latest == time.max()


@pytest.mark.parametrize("gap", [1000, SECOND, HOUR, 7 * DAY])
def test_a_steady_stream_is_followed_event_by_event(gap):
    time = START + gap * np.arange(500)
    clock = EventClock()
    assert clock.advance(time[: 3 * QUORUM]).restart is None
    rest = time[3 * QUORUM :]
    found = clock.advance(rest)
    assert found.time is rest
    np.testing.assert_array_equal(found.reading, rest)


@SEEDS
def test_windows_are_shown_at_the_newest_time_of_any_sorted_stream(seed):
    random = np.random.default_rng(seed)
    gaps = random.choice([0, SECOND, HOUR, 30 * DAY], 300, p=[0.3, 0.6, 0.08, 0.02])
    time = START + np.cumsum(gaps)
    clock = EventClock()
    for row in range(len(time)):
        clock.advance(time[row : row + 1])
        assert clock.latest == time[row]
        assert clock.reading >= time[max(0, row - 2 * QUORUM)]


def test_a_real_jump_is_believed_on_a_quorum_of_events_or_of_a_summary():
    before = START + SECOND * np.arange(100)
    after = before + 30 * DAY
    found = EventClock().advance(np.append(before, after))
    assert (found.reading[100 : 99 + QUORUM] == before[-1]).all()
    np.testing.assert_array_equal(found.reading[99 + QUORUM :], after[QUORUM - 1 :])

    clock = settled_at(START)
    found = clock.advance(np.array([NOW, START, NOW]), np.array([1.0, 500.0, 500.0]))
    assert found.reading.tolist() == [START, START, NOW]


def test_idle_time_vouches_for_that_much_and_no_more():
    clock = settled_at(START)
    clock.wait(HOUR)
    found = clock.advance(np.array([START + DAY, START + HOUR, START + 2 * HOUR]))
    assert found.reading.tolist() == [START, START + HOUR, START + HOUR]


@SEEDS
def test_shuffled_history_is_followed_to_its_end(seed):
    random = np.random.default_rng(seed)
    time = random.permutation(arrivals(random, 2000, 400 * SECOND))
    clock = EventClock()
    clock.advance(time)
    assert clock.reading == clock.latest >= np.sort(time)[-5]


def test_a_backfill_does_not_take_the_clock_back():
    live = NOW + SECOND * np.arange(100)
    clock = EventClock()
    found = clock.advance(np.concatenate([live, START + SECOND * np.arange(5000), live + 99]))
    assert found.restart is None and clock.start == NOW
    assert clock.reading - live[-1] < LEAST_TOLERANCE


@SEEDS
def test_the_kernel_for_many_clocks_skips_unreadable_times(seed):
    time = messy(np.random.default_rng(seed))
    with_unreadable, readings = np.repeat(time, 2), np.empty(2 * len(time), np.int64)
    with_unreadable[::2] = -1
    module.advance_clock(np.zeros(len(module.FIELDS), np.int64), with_unreadable, readings)
    np.testing.assert_array_equal(readings[1::2], EventClock().advance(time).reading)
