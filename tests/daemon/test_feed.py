"""The order in which a feed hands on several partitions' records, and its watermark."""

import numpy as np
import pytest

from monitor.daemon import feed as limits
from monitor.daemon.feed import Feed, SavedFeed
from monitor.decode.records import Packed, Records
from monitor.decode.selection import skew_key
from monitor.decode.table import RECORD_TIME, Table
from monitor.decode.topic import OFFSET, PARTITION, TopicDecoder
from monitor.events import DAY, SECOND
from monitor.kafka.positions import Bookmark
from monitor.kafka.reader import Fetched, Position
from monitor.saved import from_snapshot, to_snapshot
from monitor.state.migrations.format_1_reading import migrate_topic

NOW = 1_800_000_000 * SECOND
HISTORY_MS = 1_700_000_000_000
DECODER = TopicDecoder("t", [RECORD_TIME], "json", None, None)


def fetched(logs, partition, start, read):
    offsets = np.arange(start, read[partition])
    records = Records(
        values=Packed.of([b"{}"] * len(offsets)),
        tombstone=np.zeros(len(offsets), bool),
        keys=None,
        partition=np.full(len(offsets), partition, np.int32),
        offset=offsets,
        time_ms=logs[partition][offsets],
    )
    return [Fetched("t", records, Position(None, dict(read)), [])]


def restored(feed):
    return Feed.restored(DECODER, from_snapshot(SavedFeed, to_snapshot(feed.snapshot())))


def drain(logs, random, restarts=0.0):
    """Fetch at random. Returns the released rows, and each watermark with the rows before it."""
    feed, read, released, watermarks = Feed(DECODER), dict.fromkeys(range(len(logs)), 0), [], []

    def behind():
        return {p for p in read if read[p] < len(logs[p])}

    while behind():
        partition = random.choice(sorted(behind() - feed.paused))
        start = read[partition]
        read[partition] = min(start + int(random.integers(1, 400)), len(logs[partition]))
        feed.offer(fetched(logs, partition, start, read), NOW)
        released += feed.release(behind())
        watermarks.append((feed.watermark(behind()), sum(map(len, released))))
        if random.random() < restarts:
            feed = restored(feed)
            read = dict(feed.position().offsets)
    assert feed.position().offsets == read
    return Table.concat(released).columns, watermarks


def sorted_logs(random, span_ms, least=1):
    sizes = random.integers(least, 3000, 5)
    return [HISTORY_MS + np.sort(random.integers(1, span_ms, size)) for size in sizes]


@pytest.mark.parametrize("seed", range(12))
def test_any_fetches_and_restarts_give_each_record_once_in_time_order(seed, monkeypatch):
    monkeypatch.setattr(limits, "HELD_ROWS", [50, 300_000][seed % 2])
    random = np.random.default_rng(seed)
    logs = sorted_logs(random, [10**3, 10**6, 10**10][seed % 3])
    rows, _ = drain(logs, random, restarts=0.1)
    assert (np.diff(rows[RECORD_TIME]) >= 0).all()
    for partition, log in enumerate(logs):
        assert rows[OFFSET][rows[PARTITION] == partition].tolist() == list(range(len(log)))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("stray", [NOW, NOW + DAY, SECOND], ids=["now", "a day ahead", "1970"])
def test_a_stray_time_disturbs_neither_the_order_nor_the_watermark(stray, seed):
    random = np.random.default_rng(seed)
    logs = sorted_logs(random, 10**7, least=500)
    place = 0 if seed == 0 else random.integers(50, len(logs[0]) - 1)
    logs[0][place] = stray // 1000
    rows, watermarks = drain(logs, random)
    is_stray = (rows[PARTITION] == 0) & (rows[OFFSET] == place)
    # A stray that comes first is known for one only when the 32 rows after it agree.
    in_doubt = (rows[PARTITION] == 0) & (rows[OFFSET] <= 32) if place == 0 else is_stray
    assert (np.diff(rows[RECORD_TIME][~in_doubt]) >= 0).all()
    offsets = rows[OFFSET][rows[PARTITION] == 0].tolist()
    assert (sorted(offsets) if place == 0 else offsets) == list(range(len(logs[0])))
    for watermark, released in watermarks[:-1]:
        assert (rows[RECORD_TIME][released:][~is_stray[released:]] >= watermark).all()
    assert HISTORY_MS * 1000 < watermarks[-2][0] < NOW


def test_times_that_are_far_ahead_become_the_time_of_reading():
    ahead = np.array([-60, 200, 600, 86_400]) * SECOND
    feed = Feed(DECODER)
    feed.offer(fetched([(NOW + ahead) // 1000], 0, 0, {0: 4}), NOW)
    (table,) = feed.release(set())
    by_offset = np.argsort(table.columns[OFFSET])
    assert (table.columns[RECORD_TIME][by_offset] - NOW).tolist() == [*ahead[:2], 0, 0]
    assert table.columns[skew_key(RECORD_TIME)][by_offset].tolist() == [0, 0, *ahead[2:]]


def test_a_position_is_saved_whole_and_the_first_releases_opens():
    position = Position("id", {0: 5}, {0: 2}, "cluster", {0: Bookmark(9, 1), 1: Bookmark(8, 0)})
    found = restored(Feed(DECODER, position)).position()
    assert (found, found.epochs, found.bookmarks) == (position, {0: 2}, position.bookmarks)

    counts = {"gaps": {"retention": 1}, "skipped": {"retention": 7}}
    old = counts | {"topic_id": "id", "offsets": [[0, 5]], "epochs": [[0, 2]]}
    feed = Feed.restored(DECODER, from_snapshot(SavedFeed, migrate_topic(old)))
    assert (feed.position(), feed.position().epochs) == (Position("id", {0: 5}), {0: 2})
    assert feed.skipped == {"retention": 7}
    assert from_snapshot(SavedFeed, migrate_topic(counts)).position is None
