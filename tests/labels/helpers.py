"""Simulated predictions and labels, the offline join, and a `JoinedMonitor` in made-up time."""

import numpy as np
import pandas as pd

from monitor.events import SECOND, Coded, Events, LabelEvents
from monitor.join.monitor import JoinedMonitor
from monitor.state.store import Store
from monitor.stats.sums import FN, FP, TN, TP
from tests.support import truth
from tests.support.streams import START, binormal, settings

MINUTE, HOUR, DAY = 60, 3600, 86_400  # frames hold Unix seconds
ALL = "1000000"  # a count window that holds every event


def scored(size, span, seed=0, start=START, **model):
    """Predictions with their true label in `truth`. `sent` is when a row reaches its topic."""
    score, label = binormal(np.random.default_rng(seed), size, **{"prevalence": 0.2, **model})
    time = start + np.arange(size) * span // size
    ids = seed * 10**8 + np.arange(1, size + 1)
    return pd.DataFrame({"id": ids, "ts": time, "sent": time, "score": score, "truth": label})


def told(predictions, delay):
    """The true labels. `delay` is a number, a column, or the limits of a uniform one."""
    if isinstance(delay, tuple):
        delay = np.random.default_rng(1).integers(*delay, len(predictions))
    time = predictions.ts + delay
    frame = {"id": predictions.id, "ts": time, "sent": time, "label": predictions.truth}
    return pd.DataFrame(frame).sort_values("ts", kind="stable")


def positives(predictions, delay=(1, 20 * MINUTE)):
    return told(predictions[predictions.truth == 1], delay)


def offline(predictions, labels, mature_after, until, missing="ignore"):
    """The labelled predictions up to the time `until`, by the documented rules."""
    first = predictions.drop_duplicates([key for key in ("id", "version") if key in predictions])
    first = first[first.ts <= until].reset_index(drop=True)
    pairs = first.reset_index().merge(labels, on="id", suffixes=("", "_label"))
    pairs = pairs[pairs.ts_label <= pairs.ts + mature_after].sort_values("ts_label", kind="stable")
    first["label"] = pairs.groupby("index").label.last()
    return first.fillna({"label": 0}) if missing == "negative" else first.dropna(subset="label")


def confusion(frame, column="label"):
    return truth.confusion(frame.score, frame[column].astype(int), weight=frame.get("w"))


def micros(seconds):
    return np.rint(np.asarray(seconds, float) * SECOND).astype(np.int64)


class Rig:
    """Calls the monitor as the daemon does. `stalls` and `alerts` keep what each tick showed."""

    def __init__(self, folder, timed=(True, True), keys=(), **labels):
        fields = [{"timestamp": "ts"} if is_timed else {} for is_timed in timed]
        labels = {"topic": "labels", "wait": "30d", "fields": fields[1], **labels}
        keys = {"windows": [ALL], "fields": fields[0], **dict(keys)}
        self.settings, self._timed, self._folder = settings(labels=labels, **keys), timed, folder
        self._store = Store(folder)
        self.monitor = JoinedMonitor(self.settings, None, self._store)
        self.now, self.stalls, self.alerts = START, {}, []

    def restart(self):
        self.reopen()
        self.monitor.note_restart()

    def reopen(self, snapshot=None):
        self._store.save("monitor", snapshot or self.monitor.snapshot())
        self._store.commit()
        self._store.close()
        self._store = Store(self._folder)
        self.monitor = JoinedMonitor(self.settings, None, self._store)
        assert self.monitor.restore(self._store.load("monitor")) == []

    def tick(self, seconds=1, predictions=(), labels=()):
        self.now += seconds
        monitor, changes = self.monitor, []
        if len(predictions):
            changes += monitor.add(self.events(predictions))
        else:
            changes += monitor.wait(seconds * SECOND)
        if len(labels):
            ids, values = labels.id.to_numpy(np.uint64), labels.label.to_numpy(np.int8)
            time = micros(labels.ts if self._timed[1] else labels.sent)
            partition = labels.partition.to_numpy() if "partition" in labels else None
            changes += monitor.add_labels(LabelEvents(ids, values, time), {}, partition)
        changes += monitor.advance(False, now=self.now * SECOND)
        monitor.wait_for_labels(seconds * SECOND)
        changes += monitor.advance(False, now=self.now * SECOND)
        self.alerts += [alert for _, alert in changes if not alert.is_drift]

    def play(self, predictions, labels, until, step):
        """Deliver rows when they are `sent`."""
        frames = [frame.sort_values("sent", kind="stable") for frame in (predictions, labels)]
        while self.now < until:
            period = [self.now, self.now + step]
            self.tick(step, *(f[slice(*np.searchsorted(f.sent, period))] for f in frames))
            self.stalls[self.now] = self.monitor.is_stalled

    def rest(self, seconds=1):
        for _ in range(15):
            self.tick(seconds)

    @property
    def report(self):
        return self.monitor.report()

    @property
    def lost(self):
        return in_doubt(self.monitor)

    @property
    def matured_until(self):
        return self.report.labels.matured_until / SECOND

    @property
    def confusion(self):
        return cells(self.report.overall.windows[ALL].sums[0])

    def events(self, frame):
        segment = None
        if "version" in frame:
            codes, names = pd.factorize(frame.version)
            segment = Coded(codes.astype(np.int32), [(name,) for name in names])
        return Events(
            frame.score.to_numpy(copy=True),
            np.full(len(frame), -1, np.int8),
            micros(frame.ts if self._timed[0] else frame.sent),
            segment,
            id=frame.id.to_numpy(np.uint64),
        )


def in_doubt(monitor):
    return [(doubt.start, doubt.end) for doubt in monitor.report().labels.doubts]


def cells(sums):
    return sums[[TN, FP, FN, TP]].tolist()
