"""The arrays in which the alert scan keeps its state. The first axis of each is the series.

Events are cut into steps. Two steps make a block of level 1, two of those a block of level 2, and
so on. Each level keeps its last few blocks, so a few dozen histograms cover every span from one
step to billions of events.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.events import Floats

LEVELS = 20
KEPT = 4  # blocks a level; block number b is at index b % KEPT

# Pools. Healthy steps gather in NEWEST and then sit out a round in WAITING before they join the
# BASELINE, so that a drop which takes a while to detect is not learned.
OPEN, BASELINE, WAITING, NEWEST, POOLS = range(5)

GATHERING, GROWING, FINAL = range(3)  # phases of a baseline; alerts are armed from GROWING on
AGAINST_BASELINE, AGAINST_FLOOR = range(2)

# Wobble at one level: weighted sums over pairs of neighbouring blocks. The last three are of
# squared differences: expected from sampling, seen, and seen for the better.
WEIGHT, NOISE, MOVES, RISES = range(4)

SERIES = np.dtype(
    [
        ("steps", "i8"),  # closed so far
        ("events", "f8"),  # in those steps
        ("first_time", "i8"),  # 0 before the first event
        ("open_events", "f8"),
        ("open_since", "i8"),
        ("phase", "i8"),
        ("gathered", "f8"),  # events since the baseline was begun, the open step's too
        ("begun", "i8"),  # time of the first of them
        ("baseline_steps", "i8"),
    ]
)

# One for each series and metric.
VERDICT = np.dtype(
    [
        ("since", "i8"),  # earlier steps are left out of scans
        ("firing", "i8"),
        ("against", "i8"),
        ("fired_step", "i8"),
        ("fired_level", "i8"),
        ("fired_events", "f8"),
        ("share", "f8"),  # the metric over the whole incident
        ("size", "f8"),
        ("depth", "f8"),  # the metric at its worst
    ]
)

PLAN = np.dtype(
    [
        ("arm_events", "f8"),  # a baseline is armed once it has these events,
        ("arm_duration", "i8"),  # has gathered for this long,
        ("arm_per_class", "f8"),  # and has this many of each class
        ("final_events", "f8"),  # it then grows until it has these two
        ("final_duration", "i8"),
        ("first_level", "i8"),  # lower levels are not judged
        ("false_alarm_rate", "f8"),  # per microsecond, for one metric of one series
    ]
)


class DetectorArrays(NamedTuple):
    series: NDArray[Any]  # SERIES
    block_bins: Floats  # (series, LEVELS, KEPT, bins, 3)
    block_sums: Floats  # (series, LEVELS, KEPT, WIDTH)
    pool_bins: Floats  # (series, pools, bins, 3)
    pool_sums: Floats  # (series, pools, WIDTH)
    verdicts: NDArray[Any]  # (series, tests) of VERDICT
    references: Floats  # (series, tests, baseline or floor, 4)
    wobble: Floats  # (series, tests, LEVELS, 4)
