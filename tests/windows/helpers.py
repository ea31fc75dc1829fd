import copy

import numpy as np

from monitor.core.monitor import Monitor
from monitor.stats.sums import FN, FP, TN, TP
from tests.support.streams import settings


def confusion(group, window, slot=0):
    return group.windows[window].sums[slot, [TN, FP, FN, TP]].tolist()


def fed(all_events, pieces=1, **keys):
    monitor = Monitor(settings(**keys))
    for rows in np.array_split(np.arange(len(all_events)), pieces):
        monitor.add(all_events[rows])
    return monitor


def restarted(monitor, **keys):
    """A monitor with these settings that has taken up a copy of the other's state."""
    new = Monitor(settings(**keys))
    new.restore(copy.deepcopy(monitor.snapshot()))
    return new
