"""A call of each of the join's kernels, so that they are compiled before they are needed."""

import numpy as np

from monitor.decode.ids import hash_ids
from monitor.join.index import MIN_CAPACITY, IdIndex
from monitor.join.partitions import LabelPartitions
from monitor.join.table import DelayLimits
from monitor.windows.clock import EventClock


def warm_up() -> None:
    time = np.arange(MIN_CAPACITY)  # enough to make the index grow
    ids = hash_ids(time.tolist())
    index = IdIndex(DelayLimits(1, 1, 1), 0)
    index.add_predictions(ids, time, time)
    index.add_labels(ids, time, np.ones(len(time), np.int8))
    index.resolve(ids, time, time, release=True, waived_until=0)
    index.expire_predictions(ids, time, time, len(time))
    index.expire_labels(ids, time, len(time))
    LabelPartitions().add(time[:1], time[:1])
    EventClock().advance(time[:1])
