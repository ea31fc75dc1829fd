"""Simulated classifiers."""

from statistics import NormalDist

import msgspec
import numpy as np

from monitor.events import SECOND, Coded, Events
from monitor.settings import Duration, MonitorSettings, Span

START = 1_700_000_000  # Unix seconds


def binormal(random, size, auc=0.85, prevalence=0.1):
    """Scores in (0, 1) and labels. `auc` may be one value for each event."""
    levels, which = np.unique(np.round(auc, 5), return_inverse=True)
    separation = np.sqrt(2) * np.array([NormalDist().inv_cdf(a) for a in levels])[which]
    label = random.random(size) < prevalence
    margin = random.normal(size=size) + label * separation
    return 1 / (1 + np.exp(1.2 - margin)), label.astype(np.int8)


class Stream:
    """Events at a steady rate, each call going on where the last one stopped."""

    def __init__(self, seed=0, rate=1.0, prevalence=0.1, start=START):
        self.random = np.random.default_rng(seed)
        self.rate, self.prevalence, self.now = rate, prevalence, start

    def take(self, size, auc=0.85, segments=None):
        """`segments` is how many there are, or a list of names; `auc` may be a dict by name."""
        segment = None
        if segments is not None:
            names = [f"s{i}" for i in range(segments)] if isinstance(segments, int) else segments
            codes = self.random.integers(0, len(names), size).astype(np.int32)
            segment = Coded(codes, [(name,) for name in names])
            if isinstance(auc, dict):
                auc = np.array([auc.get(name, 0.85) for name in names])[codes]
        score, label = binormal(self.random, size, auc, self.prevalence)
        time = np.rint((self.now + np.arange(size) / self.rate) * SECOND).astype(np.int64)
        self.now += size / self.rate
        return Events(score, label, time, segment)


def events(score, label, time=None, **more):
    """From plain lists; `time` is in Unix seconds."""
    time = np.full(len(score), START) if time is None else time
    micros = np.rint(np.asarray(time, float) * SECOND).astype(np.int64)
    return Events(np.asarray(score, float), np.asarray(label, np.int8), micros, **more)


def settings(**keys):
    """A monitor's settings, from the keys of the config file."""

    def parse(kind, value):
        assert kind in (Duration, Span)
        return kind.parse(str(value))

    keys = {"name": "m", "topic": "t", **keys}
    return msgspec.convert(keys, MonitorSettings, dec_hook=parse)


def as_json(events, segment_field="country"):
    """The events as producers would send them, with the time in `ts`."""
    columns = {
        "score": events.score.tolist(),
        "label": [None if label < 0 else label for label in events.label.tolist()],
        "ts": (events.time / SECOND).tolist(),
    }
    if events.segment is not None:
        columns[segment_field] = [events.segment.values[c][0] for c in events.segment.codes]
    rows = zip(*columns.values(), strict=True)
    return [msgspec.json.encode(dict(zip(columns, row, strict=True))) for row in rows]
