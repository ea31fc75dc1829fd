"""What the alert tests and the alert benchmark both do with a monitor."""

import copy

import numpy as np
import pandas as pd

from monitor.core.monitor import Monitor
from monitor.events import DAY, SECOND, Events
from monitor.files.baselines import load_baseline
from tests.support.streams import events, settings

FLIGHTS_AUC = 0.905
HORIZON = 200_000  # a drop that is not seen within this many events counts as seen then


def fired(changes):
    return [alert for _, alert in changes if alert.ending is None]


def pages(changes):
    return [alert for alert in fired(changes) if alert.pages]


def count_incidents(times):
    """Alerts within a day of each other are one incident. `times` are in microseconds."""
    return int((np.diff(np.sort(times), prepend=-np.inf) > DAY).sum())


def monitor_for(stream, **keys):
    """With default alerts, for a `Lifelike` stream. One window is enough, and quicker."""
    if stream.has_segments:
        keys["segment_by"] = ["group"]
    return Monitor(settings(windows=["1h"], **keys))


def events_until(monitor, take, is_wanted):
    """How many events from `take()` pass until an alert that `is_wanted` fires or ends."""
    count = 0
    while count < HORIZON:
        more = take()
        for row, alert in monitor.add(more):
            if is_wanted(alert):
                return count + row + 1
        count += len(more)
    return HORIZON


def is_new_page(alert):
    return alert.pages and alert.ending is None


def delay_of_drop(monitor, stream, drop):
    """In events, on copies of a monitor and its `Lifelike` stream."""
    monitor, stream = copy.deepcopy((monitor, stream))
    return events_until(monitor, lambda: stream.take(3600 / stream.rate, drop), is_new_page)


def read_events(path):
    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    return events(table.score, table.label, table.timestamp)


def days_to_find_planted_drop(flights, days):
    """For a drop of 0.10 in AUC from each of these days on. Infinite if not within three weeks.

    The drop is planted by shuffling the scores of some events, which leaves their distribution.
    """
    monitor = Monitor(settings(windows=["1h"]))
    random = np.random.default_rng(0)
    done = 0
    for day in days:
        start = flights.time[0] + day * DAY
        first, last = np.searchsorted(flights.time, [start, start + 21 * DAY])
        monitor.add(flights[done:first])
        done = first
        later = flights[first:last]
        rows = np.flatnonzero(random.random(len(later)) < 0.10 / (FLIGHTS_AUC - 0.5))
        score = later.score.copy()
        score[rows] = score[random.permutation(rows)]
        found = pages(copy.deepcopy(monitor).add(Events(score, later.label, later.time)))
        yield (found[0].fired_at - start) / DAY if found else np.inf


def monitor_with_file(path, **keys):
    own = settings(baseline={"file": str(path)}, fields={"timestamp": "timestamp"}, **keys)
    return Monitor(own, load_baseline(own))


def write_events(path, written):
    table = {"timestamp": written.time / SECOND, "score": written.score, "label": written.label}
    if written.segment is not None:
        table["group"] = np.array(written.segment.values)[written.segment.codes, 0]
    pd.DataFrame(table).to_parquet(path)
    return path
