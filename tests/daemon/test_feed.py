"""The order in which a feed hands on several partitions' records."""

import numpy as np
import pytest

from monitor.daemon.feed import Feed
from monitor.decode.records import Packed, Records
from monitor.decode.table import RECORD_TIME
from monitor.decode.topic import OFFSET, PARTITION, TopicDecoder
from monitor.kafka.reader import Fetched, Position


@pytest.mark.parametrize("seed", range(10))
def test_any_fetches_and_restarts_give_each_record_once_in_time_order(seed):
    random = np.random.default_rng(seed)
    logs = [np.sort(random.integers(1, 10**6, size)) for size in random.integers(1, 3000, 5)]
    decoder = TopicDecoder("t", [RECORD_TIME], "json", None, None)
    feed, read, released = Feed(decoder, {}), dict.fromkeys(range(5), 0), []
    while behind := {p for p in read if read[p] < len(logs[p])}:
        p = random.choice(sorted(behind))
        offsets = np.arange(read[p], min(read[p] + random.integers(1, 400), len(logs[p])))
        read[p], size = int(offsets[-1]) + 1, len(offsets)
        columns = np.zeros(size, bool), None, np.full(size, p, np.int32), offsets, logs[p][offsets]
        records = Records(Packed.of([b"{}"] * size), *columns)
        feed.offer([Fetched("t", records, Position(None, dict(read)), [])], 10**15)
        released += feed.release({p for p in read if read[p] < len(logs[p])})
        if random.random() < 0.1:
            feed = Feed(decoder, feed.snapshot())
            read = dict(feed.position().offsets)
    time, partition, offset = (
        np.concatenate([table.columns[key] for table in released])
        for key in (RECORD_TIME, PARTITION, OFFSET)
    )
    assert (np.diff(time) >= 0).all()
    assert [offset[partition == p].tolist() for p in read] == [
        list(range(len(log))) for log in logs
    ]
    assert feed.position().offsets == read
