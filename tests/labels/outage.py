"""A day of traffic with an outage of labels from STOP to BACK, and the ways to read it."""

import numpy as np

from monitor.events import SECOND
from tests.labels.helpers import HOUR, MINUTE, Rig, confusion, positives, scored
from tests.support.streams import START

STOP, BACK, END = (START + hours * HOUR for hours in (6, 12, 24))
STEP = 5 * MINUTE
PREDICTIONS = scored(48_000, END - START)
LABELS = positives(PREDICTIONS)
MISSED = LABELS.ts.between(STOP, BACK)


def read(folder, way, labels, predictions=PREDICTIONS, missing="negative", end=END):
    rig = Rig(folder, wait="1d", mature_after="1h", missing=missing)
    watched = {"live": end, "restart in it": STOP + 2 * HOUR, "restart after it": STOP - HOUR}
    rig.play(predictions, labels, watched.get(way, START), STEP)
    rig.restart()
    topics = {"predictions": predictions, "labels": labels.sort_values("sent", kind="stable")}
    topics = {name: f[f.sent.between(rig.now, end - 1)] for name, f in topics.items()}
    rig.now = end
    if way.endswith("first"):
        for name in sorted(topics, key=lambda name: not way.startswith(name)):
            for _, piece in topics[name].groupby(topics[name].sent // (2 * HOUR)):
                rig.tick(**{name: piece})
            rig.rest()
    else:
        rig.tick(**topics)
    rig.rest(3 * MINUTE)
    assert rig.matured_until > end - 1.1 * HOUR and rig.alerts == []
    return rig


def judged(rig, predictions=PREDICTIONS):
    kept = predictions[predictions.ts <= rig.matured_until]
    for start, end in np.array(rig.lost).reshape(-1, 2) / SECOND:
        kept = kept[~kept.ts.between(start, end)]
    return confusion(kept, "truth")
