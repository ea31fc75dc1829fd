"""A monitor with its store, driven as the daemon drives it, but in this process."""

import math

import numpy as np

from monitor.daemon.calls import AddEvents, Wait
from monitor.daemon.join_calls import AddLabels, Advance, WaitForLabels
from monitor.daemon.logged_monitor import LoggedMonitor, make_monitor
from monitor.decode.selection import select, select_labels, wanted, wanted_labels
from monitor.decode.table import RECORD_TIME, Table, convert
from monitor.events import SECOND
from monitor.files.baselines import load_baseline
from monitor.state.store import Store
from tests.support.streams import START, binormal, settings

FOREVER = 1 << 62


class Documents:
    """Events with a field for every setting that a test may choose, as columns."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self._sent = 0

    def take(self, size, auc=0.9):
        random = self._random
        number = self._sent + np.arange(size)
        self._sent += size
        score, label = binormal(random, size, auc, prevalence=0.3)
        columns = {
            "score": score,
            "other": np.clip(score + random.normal(0, 0.1, size), 0, 1),
            "label": label,
            "flipped": 1 - label,
            "ts": START + 2 * number,
            "ts2": START + 2 * number - 100_000,
            "weight": random.choice([0.5, 1, 4], size),
            "id": number,
            "id2": -number - 1,
            "user": random.integers(0, 5000, size),
            "model": random.choice(["a", "b"], size, p=[0.9, 0.1]),
            "a": random.choice(["a0", "a1", "a2"], size),
            "b": random.choice(["b0", "b1"], size),
        }
        return {name: column.tolist() for name, column in columns.items()}


class Running:
    def __init__(self, folder, **keys):
        self._folder = folder
        self.store = Store(folder)
        self._open(keys)

    def feed(self, documents):
        """Count the events, log them, and return the report."""
        own = self.settings
        self.logged.call(AddEvents.of(select(own, _table(documents, wanted(own))).events))
        if own.labels:
            labels = select_labels(own, _table(documents, wanted_labels(own))).events
            partition = np.zeros(len(labels.id), np.int64)
            self.logged.call(AddLabels(labels.id, labels.label, labels.time, partition, {}))
            for _ in range(3):  # the join lets both topics settle for some seconds
                for call in Wait(4 * SECOND), WaitForLabels(4 * SECOND), Advance(FOREVER, 0):
                    self.logged.call(call)
        self.logged.call(Wait(SECOND))
        report = self.report()
        self.logged.chart(report)
        self.store.append({}, self.logged.log())
        return report

    def report(self):
        return self.logged.monitor.report()

    def reload(self, **keys):
        """Returns the log's notes."""
        self.snapshot()
        return self._open(keys)

    def crash(self, **keys):
        self.store.close()
        self.store = Store(self._folder)
        return self._open(keys)

    def snapshot(self):
        self.logged.save()
        self.store.commit()

    def close(self):
        self.store.close()

    def _open(self, keys):
        self.settings = settings(**keys)
        baseline = load_baseline(self.settings)
        self.logged = LoggedMonitor(self.store, "monitor", self.settings, baseline, make_monitor)
        if self.store.needs_commit or self.logged.replay_seconds == math.inf:
            self.snapshot()
        return " ".join(self.logged.notes)


def _table(documents, keys):
    absent = [None] * len(documents["score"])
    raw = {key.path: documents.get(key.path, absent) for key in keys}
    record_time = np.array(documents["ts"]) * SECOND
    return Table(convert(raw, keys, FOREVER) | {RECORD_TIME: record_time})
