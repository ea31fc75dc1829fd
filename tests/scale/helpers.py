"""Summaries made and merged without a broker."""

import numpy as np

from monitor.events import Events
from monitor.scale.condense import condense, in_time_order
from monitor.scale.summary import Summary, WorkerProgress, fingerprint

NEVER = 2**62  # a time that no event reaches
CAUGHT_UP = WorkerProgress(1, (0,), NEVER, False)


def summary(settings, events, progress=CAUGHT_UP, filtered=0, rejected=()):
    rows = condense(events, settings) if events else None
    return Summary(settings.name, fingerprint(settings), progress, filtered, dict(rejected), rows)


def through_workers(settings, events, workers=3, rounds=2) -> Events:
    """The rows that an exporter gets when each worker condenses its events in several rounds."""
    row, parts = np.arange(len(events)), []
    for worker in range(workers):
        pieces = np.array_split(row[worker::workers], rounds)
        rows = in_time_order([condense(events[piece], settings) for piece in pieces])
        parts += [Summary.decode(message).rows for message in summary(settings, rows).messages()]
    return in_time_order(parts)
