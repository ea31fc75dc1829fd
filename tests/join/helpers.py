import numpy as np

from monitor.events import UNLABELLED, Coded, Events, LabelEvents
from monitor.settings import Duration, Fields, LabelFields, LabelSettings, MonitorSettings


def settings(wait, mature_after=None, missing="ignore", timestamp="ts", **keys):
    """`timestamp` is the labels' field, and `keys` are the monitor's own."""
    join = LabelSettings(
        topic="labels",
        wait=Duration(wait),
        mature_after=mature_after and Duration(mature_after),
        missing=missing,
        fields=LabelFields(timestamp=timestamp),
    )
    usual = {"name": "m", "topic": "scored", "fields": Fields(timestamp="ts")}
    return MonitorSettings(labels=join, **usual | keys)


def column(values, rows, dtype):
    return np.broadcast_to(np.asarray(values, dtype), rows).copy()


def predictions(ids, time, score=0.5, label=UNLABELLED, versions=None, **columns):
    rows = len(ids)
    if versions is not None:
        names, codes = np.unique(np.asarray(versions, str), return_inverse=True)
        columns["segment"] = Coded(codes.astype(np.int32), [(name,) for name in names.tolist()])
    return Events(
        column(score, rows, np.float64),
        column(label, rows, np.int8),
        column(time, rows, np.int64),
        id=column(ids, rows, np.uint64),
        **columns,
    )


def labels(ids, time, label):
    rows = len(ids)
    return LabelEvents(
        column(ids, rows, np.uint64), column(label, rows, np.int8), column(time, rows, np.int64)
    )


def matured(join, progress):
    """(id, time, label) of each prediction that matures."""
    return [
        row
        for chunk in join.advance(progress)
        for row in zip(chunk.id.tolist(), chunk.time.tolist(), chunk.label.tolist(), strict=True)
    ]
