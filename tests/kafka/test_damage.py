"""Batches and responses that cannot be read as they are. Their neighbours still count."""

import pytest

from tests.kafka.watching import Watch, numbered
from tests.support.record_batches import batch
from tests.support.scripted_broker import FETCH


@pytest.mark.parametrize("place", [2, 9, 11, 16, 19, 25, 60, 80])
def test_a_corrupt_batch_is_skipped_and_its_neighbours_count(scripted, place, said):
    """Damage to the base offset, length, format, CRC, last offset, count and records."""
    log, other = scripted.create_topic("t", 2)
    for start in (0, 10, 20):
        log.append(numbered(start, start + 10))
        other.append(numbered(start + 30, start + 40))
    data = bytearray(log.batches[1][1])
    data[place] ^= 0x40
    log.batches[1] = 20, bytes(data)
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 10) + numbered(20, 60))
        assert {gap[:2] for gap in watch.gaps} == {(0, "corrupt_batch")}
        assert (sum(gap[2] for gap in watch.gaps), said("a batch is corrupt")) == (10, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1] + b"\xff",  # a record
        lambda data: (len(data) - 34).to_bytes(4) + data[4:-30],  # the partition's length
        lambda data: data[:4] + b"\x7f" + data[5:],  # the correlation id
        lambda data: b"\x7f" + data[1:],  # the response's length
    ],
)
def test_damage_on_the_way_is_fetched_again(scripted, damage):
    scripted.create_topic("t")[0].append(numbered(0, 10))
    scripted.edit = lambda key, data: (
        damage(data) if key == FETCH and scripted.requests[FETCH] <= 2 else data
    )
    with Watch(scripted) as watch:
        watch.expect(numbered(0, 10))
        assert not watch.gaps


def test_a_batch_that_expands_past_the_limit(scripted):
    [log] = scripted.create_topic("t")
    log.append([b"before"])
    log.append([bytes(2**20)] * 33, codec="zstd")
    log.append([b"after"])
    with Watch(scripted) as watch:
        watch.expect([b"before", b"after"])
        assert watch.gaps == [(0, "batch_too_large", 33)]


def test_compacted_offsets_are_no_gap(scripted):
    [log] = scripted.create_topic("t")
    log.batches = [(10, batch(0, [b"a", None], deltas=[3, 9])), (41, batch(40, [b"b"]))]
    with Watch(scripted) as watch:
        watch.expect([b"a", None, b"b"])
        assert ([row[1] for row in watch.rows], watch.gaps) == ([3, 9, 40], [])
