"""A topic of any length at little cost: a pool of batches, stamped again as they are fetched."""

import struct

import numpy as np

from benchmarks.workloads import TOPIC, json_values
from tests.support.record_batches import batch, sealed

BATCH = 500
FIRST_TIME, LAST_TIME = 27, 35  # places in a batch's header


class Endless:
    def __init__(self, broker, work, pool=200_000, batch_size=BATCH):
        values = json_values(work, np.zeros(pool), np.random.default_rng(0))
        batches = [batch(0, values[at : at + batch_size]) for at in range(0, pool, batch_size)]
        self._logs = broker.create_topic(TOPIC, work.partitions)
        for log in self._logs:
            log.batches = _Stamped(batches, batch_size)
        self._batch_size = batch_size
        self._broker, self._batches = broker, 0

    @property
    def records(self):
        return self._batches * self._batch_size

    def extend(self, records, start, end):
        """Add records, spread evenly between two Unix times."""
        with self._broker.lock:
            batches = records // self._batch_size
            for when in np.linspace(start, end, batches, endpoint=False).tolist():
                log = self._logs[self._batches % len(self._logs)]
                log.batches.stamps.append((self._batches, int(when * 1000)))
                self._batches += 1


class _Stamped:
    """Reads like `Log.batches`."""

    def __init__(self, pool, batch_size):
        self._batch_size = batch_size
        self._pool, self.stamps = pool, []

    def __len__(self):
        return len(self.stamps)

    def __getitem__(self, index):
        index = range(len(self))[index]
        number, millis = self.stamps[index]
        data = bytearray(self._pool[number % len(self._pool)])
        struct.pack_into(">q", data, 0, index * self._batch_size)
        struct.pack_into(">q", data, FIRST_TIME, millis)
        struct.pack_into(">q", data, LAST_TIME, millis + self._batch_size)
        return (index + 1) * self._batch_size, sealed(data)
