import numpy as np
import pytest

from monitor.events import DAY, HOUR, SECOND
from monitor.join import engine, queue
from monitor.join.coverage import Coverage
from monitor.join.engine import Join
from monitor.join.table import MAX_PER_ID
from monitor.settings import Fields
from monitor.state.store import STATE_FILE, Store
from tests.join.helpers import labels, matured, predictions, settings

MONTH = settings(30 * DAY)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    yield store
    store.close()


def restarted(join, store, config):
    join.save()
    store.commit()
    return Join(store, config)


def test_a_label_on_day_20_is_credited_to_day_0(store):
    join = Join(store, MONTH)
    join.add_predictions(predictions([7], 0))
    join.add_labels(labels([7], 20 * DAY, 1))
    assert matured(join, 30 * DAY - 1) == []
    assert join.provisional(0, 10).time.tolist() == [0]
    assert matured(join, 30 * DAY) == [(7, 0, 1)]
    assert matured(join, 31 * DAY) == []


def test_the_same_label_twice_then_a_correction(store):
    join = Join(store, MONTH)
    join.add_predictions(predictions([7], 0))
    join.add_labels(labels([7, 7, 7], [DAY, DAY, 2 * DAY], [1, 1, 0]))
    assert matured(join, 30 * DAY) == [(7, 0, 0)]
    stats = join.stats()
    assert (stats.duplicate_labels, stats.corrections, stats.matured_labelled) == (1, 1, 1)


def test_a_label_that_arrives_after_maturity_is_late_whatever_its_time(store):
    join = Join(store, settings(30 * DAY, DAY))
    join.add_predictions(predictions([7], 0))
    assert matured(join, 2 * DAY) == [(7, 0, -1)]
    join = restarted(join, store, settings(30 * DAY, DAY))
    join.add_labels(labels([7, 8], HOUR, 1))
    assert len(join.add_predictions(predictions([7], 0))) == 0
    assert (join.stats().late_labels, join.stats().waiting_labels) == (1, 1)
    assert matured(join, 40 * DAY) == []
    assert (join.stats().orphan_labels, join.stats().waiting_labels) == (1, 0)


def test_a_prediction_that_arrives_mature_leaves_at_the_next_advance(store):
    join = Join(store, MONTH)
    join.add_predictions(predictions([1, 2], [0, 50 * DAY]))
    assert matured(join, 60 * DAY) == [(1, 0, -1)]
    join.add_predictions(predictions([3], -DAY, label=1))
    assert matured(join, 60 * DAY) == [(3, -DAY, 1)]


def test_old_history_with_labels_timed_by_their_records(store):
    today, config = 900 * DAY, settings(7 * DAY, DAY, timestamp=None)
    join = Join(store, config)
    ids = np.arange(1, 201)
    join.add_labels(labels(ids, today, 1))
    join.add_predictions(predictions(ids, ids * DAY))
    assert matured(join, 300 * DAY) == [(n, n * DAY, 1) for n in ids]
    join = restarted(join, store, config)
    assert matured(join, today + 8 * DAY) == []
    stats = join.stats()
    assert (stats.late_labels, stats.orphan_labels) == (0, 0)
    assert join.delays(observed=today).suggested_mature_after is None


def test_record_times_on_both_topics_are_comparable(store):
    join = Join(store, settings(7 * DAY, DAY, timestamp=None, fields=Fields()))
    join.add_predictions(predictions([1, 2], 0))
    join.add_labels(labels([1, 2], [DAY, DAY + 1], 1))
    assert matured(join, 2 * DAY) == [(1, 0, 1), (2, 0, -1)]


@pytest.mark.parametrize("timestamp", ["ts", None])
def test_an_id_can_be_used_again_after_the_wait(store, timestamp):
    join = Join(store, settings(DAY, timestamp=timestamp))
    for turn in range(2 * MAX_PER_ID):
        time = turn * 30 * HOUR
        join.add_predictions(predictions([7], time))
        join.add_labels(labels([7], time + HOUR, turn % 2))
        assert matured(join, time + DAY + 1) == [(7, time, turn % 2)]


def test_missing_and_constant_ids_are_refused(store):
    join = Join(store, settings(DAY, segment_by=("version",)))
    join.add_labels(labels([0, 8], 0, [1, -1]))
    assert len(join.add_predictions(predictions([0, 8], 0))) == 1
    assert join.stats().refused == 3
    join.add_labels(labels([7] * 500, range(500), 1))
    assert len(join.add_predictions(predictions([7] * 500, 0, versions=range(500)))) == MAX_PER_ID
    assert join.stats().refused == 3 + 2 * (500 - MAX_PER_ID)


def test_changed_limits_apply_from_the_restart(store):
    join = Join(store, MONTH)
    join.add_predictions(predictions([1, 2], 0))
    join.add_labels(labels([1, 2], [DAY, 3 * DAY], 1))
    join = restarted(join, store, settings(5 * DAY, 2 * DAY))
    assert matured(join, 4 * DAY) == [(1, 0, 1), (2, 0, -1)]


def test_pending_predictions_outlive_changed_columns(store):
    before = settings(DAY, segment_by=("version",), challengers={"a": "a", "b": "b"})
    after = settings(
        DAY, fields=Fields(weight="w"), segment_by=("x", "y"), challengers={"b": "b", "c": "c"}
    )
    join = Join(store, before)
    join.add_predictions(predictions([1], 0, versions=["v1"], challengers=np.array([[0.1, 0.2]])))
    join = restarted(join, store, after)
    join.add_labels(labels([1], DAY, 1))
    (events,) = join.advance(30 * DAY)
    assert (events.label.tolist(), events.weight.tolist()) == ([1], [1.0])
    assert events.segment.values == [("__missing__", "__missing__")]
    np.testing.assert_array_equal(events.challengers, [[0.2, np.nan]])


@pytest.mark.parametrize("distinct_times", [1, 3, 10**9])
def test_chunks_are_bounded_and_ordered(store, distinct_times):
    times = np.random.default_rng(0).integers(distinct_times, size=400_000)
    ids = np.arange(1, len(times) + 1)
    join = Join(store, MONTH)
    for at in range(0, len(ids), 50_000):
        join.add_predictions(predictions(ids[at : at + 50_000], times[at : at + 50_000]))
    chunks = [chunk.id for chunk in join.advance(31 * DAY)]
    assert max(map(len, chunks)) <= queue.CHUNK_ROWS + queue.STRIDE
    assert len(chunks) <= 5
    np.testing.assert_array_equal(np.concatenate(chunks), ids[np.argsort(times, kind="stable")])


def test_provisional_reads_little_of_a_long_backlog(store, monkeypatch):
    monkeypatch.setattr(queue, "BLOCK_ROWS", 100)
    monkeypatch.setattr(engine, "MIN_SCAN", 0)
    ids = np.arange(1, 10_001)
    join = Join(store, MONTH)
    join.add_predictions(predictions(ids, ids))
    join.add_labels(labels(ids[:5000], DAY, 1))
    reads, read = [], join._pending.read
    monkeypatch.setattr(join._pending, "read", lambda block: reads.append(block) or read(block))
    assert join.provisional(0, 150).id.tolist() == list(range(4851, 5001))
    assert len(reads) == 2
    join.add_labels(labels(ids[99::100], DAY, 1))  # one label in each of the newer blocks
    assert join.provisional(0, 20).id.tolist() == [9700, 9800, 9900, 10_000]


def test_a_trickle_leaves_few_blocks_and_the_disk_stops_growing(store, tmp_path):
    join, sizes = Join(store, settings(100 * SECOND, 50 * SECOND)), []
    for second in range(1, 601):
        ids = np.arange(3) + 3 * second
        join.add_predictions(predictions(ids, second * SECOND))
        join.add_labels(labels(ids, second * SECOND, 1))
        assert len(matured(join, second * SECOND)) == (3 if second > 50 else 0)
        if second % 5 == 0:
            join.save()
            store.commit()
            assert len(store.keys("join/m")) < 100
            sizes.append((tmp_path / STATE_FILE).stat().st_size)
    assert sizes[-1] <= 1.2 * sizes[60]


def test_mature_after_is_suggested_once_long_delays_could_have_been_seen(store):
    join, ids = Join(store, MONTH), np.arange(1, 1001)
    join.add_predictions(predictions(ids, 0))
    join.add_labels(labels(ids, ids * SECOND, 1))
    assert join.delays(observed=1100 * SECOND).suggested_mature_after is None
    assert join.delays(observed=HOUR).suggested_mature_after == 1024 * SECOND


def test_the_coverage_of_a_period_with_and_without_overdue_labels(store, monkeypatch):
    monkeypatch.setattr(queue, "BLOCK_ROWS", 64)
    random, ids = np.random.default_rng(0), np.arange(1, 1001)
    times = random.integers(10 * HOUR, size=len(ids))
    told = times + random.integers(2 * HOUR, size=len(ids))
    join = Join(store, settings(3 * HOUR, HOUR))
    for rows in np.split(ids - 1, 10):
        join.add_predictions(predictions(ids[rows], times[rows]))
        join.add_labels(labels(ids[rows], told[rows], 1))
    matured(join, 6 * HOUR)
    for time in random.integers(6 * HOUR, 9 * HOUR, 20):
        is_inside = (time < times) & (times <= time + HOUR)
        on_time = (is_inside & (told <= times + HOUR)).sum()
        assert join.coverage(time, time + HOUR) == Coverage(is_inside.sum(), on_time)
        assert join.coverage(time, time + HOUR, waived_until=DAY).share == 1


def test_pending_predictions_keep_their_entity_and_the_segment_fields_that_stay(store):
    fields = Fields(timestamp="ts", entity="card")
    join = Join(store, settings(DAY, fields=fields, segment_by=("country",)))
    cards = np.array([2**63 + 1, 5], np.uint64)
    join.add_predictions(predictions([1, 2], 0, versions=["de", "fr"], entity=cards))
    join = restarted(join, store, settings(DAY, fields=fields, segment_by=("app", "country")))
    (events,) = join.advance(30 * DAY)
    assert events.entity.tolist() == cards.tolist()
    segments = [events.segment.values[code] for code in events.segment.codes]
    assert segments == [("__missing__", "de"), ("__missing__", "fr")]


def test_drop_removes_only_its_own_state(store):
    joins = [Join(store, settings(DAY, name=name)) for name in ("m", "m/2")]
    for join in joins:
        join.add_predictions(predictions([1], 0))
        join.save()
    store.commit()
    joins[0].drop()
    store.commit()
    assert store.sections() == ["join/m/2"]
    assert len(joins[0].add_predictions(predictions([1], 0))) == 1
