"""The arrays in which a detector keeps its state.

Events are cut into steps. A step is a block of level 0, two of those make a block of level 1, and
so on. Each level keeps its last KEPT blocks. With the block that has just closed they give spans of
1 to 4 blocks, so a few dozen histograms cover every length from one step to billions of events.

Arrays that have a level have it as their first axis. A level that no series has reached is then
never touched and takes no memory, and the higher levels lie on pages that seldom change.

In the kernels, `s` numbers a series and `c` a check.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.events import Floats
from monitor.stats.sums import WIDTH

KEPT = 3  # block number b of a level is at index b % KEPT
WEEK_HOURS = 168

# Pools of events. The open step gathers in OPEN. On their way to the baseline, steps gather in
# NEWEST and then sit out a round in WAITING. The baseline's bins are in an array of their own.
OPEN, NEWEST, WAITING, BASELINE = range(4)

GATHERING, GROWING, FINAL = range(3)  # phases of a baseline; it is armed from GROWING on
NOT_REFUSED, AT_CHANCE, NO_TRUE_POSITIVES = range(3)
AGAINST_BASELINE, AGAINST_FLOOR = range(2)

# How the rhythm and the mix move a check's expected level over a block: as it is, and if the rhythm
# came a cell late or early. They are multiplied by the weight of the check's events, so that they
# add up over blocks.
OFFSET, IF_LATE, IF_EARLY, OFFSETS = range(4)

# What the mix of segments adds to a step, for each class: see `monitor.alerts.mix`.
FLAG_EFFECT, AUC_EFFECT, AP_EFFECT = range(3)
OF_POSITIVES, OF_NEGATIVES = range(2)

# Rows of the weekly tables: see `monitor.alerts.rhythm`. FIRST_WEEK is the newest of WEEKS rows.
WEEKS = 3
RESIDUAL, PRECISION, EXPECTED, FIRST_WEEK = range(4)

SERIES = np.dtype(
    [
        ("steps", "i8"),  # closed so far
        ("first_time", "i8"),  # 0 before the first event
        ("open_events", "f8"),
        ("open_since", "i8"),
        ("phase", "i8"),
        ("is_given", "i8"),  # the baseline is from a file
        ("gathered", "f8"),  # events since the baseline was begun, the open step's too
        ("begun", "i8"),  # the time of the first of them
        ("baseline_steps", "i8"),
        ("refusal", "i8"),
        ("passed_probe", "i8"),
        ("renewals", "i8"),  # how often the baseline was raised, or begun again after a refusal
        ("better_since", "i8"),  # when the model became far better than its baseline; else 0
        ("raised_at", "i8"),  # 0 if never
        ("raised_from", "f8"),
        ("raised_to", "f8"),
        ("taught_steps", "i8"),  # of a baseline file's history
        ("taught_time", "i8"),
        ("last_cell", "i8"),  # cells of the rhythm are numbered from 1970 on
        ("first_cell", "i8"),
        ("next_fit", "i8"),  # 0 until the first cell
        ("next_to_keep", "i8"),
        ("cells_kept", "i8"),
    ]
)

# The baseline as one check sees it. Its size is infinite when the user gave the value.
REFERENCE = np.dtype(
    [
        ("share", "f8"),
        ("size", "f8"),
        ("positive_cost", "f8"),  # for AUC: see `significance.class_costs`
        ("negative_cost", "f8"),
        ("cut", "f8"),  # for score drift: the score at the check's quantile
        ("recent_level", "f8"),  # the median residual of the last week
    ]
)

VERDICT = np.dtype(
    [
        ("since", "i8"),  # spans begin no earlier than this step
        ("firing", "i8"),
        ("against", "i8"),
        ("limit", "f8"),  # the floor or given baseline that it fired against; NaN if learned
        ("side", "f8"),  # 1 if the proportion was too low, and -1 if too high
        ("fired_step", "i8"),
        ("fired_level", "i8"),
        ("fired_events", "f8"),
        ("fired_drop", "f8"),
        ("mean_drop", "f8"),  # since then, with the newest blocks counting most
        ("depth", "f8"),  # the proportion at its worst
    ]
)

# For one level: see `monitor.alerts.wobble`.
WOBBLE = np.dtype(
    [
        ("weight", "f8"),
        ("noise", "f8"),
        ("rises", "f8"),
        ("falls", "f8"),
        ("rehearsed", "f8"),  # the strongest alarm within a baseline file's own history
    ]
)

PLAN = np.dtype(
    [
        ("arm_events", "f8"),  # a baseline is armed once it has these events,
        ("arm_duration", "i8"),  # has gathered for this long,
        ("arm_per_class", "f8"),  # and has this many of each class
        ("needs_true_positives", "i8"),
        ("final_events", "f8"),  # it then grows until it has these three
        ("final_duration", "i8"),
        ("final_per_class", "f8"),
        ("raising_check", "i8"),  # the check that can raise a complete baseline, or NO_CHECK
        ("learns", "i8"),  # 0 if baselines and rhythms are copied from another detector
        ("rehearses", "i8"),  # 1 to note how strong alarms get, and fire none
        ("first_level", "i8"),  # lower levels are not judged
        ("false_alarm_rate", "f8"),  # per microsecond, for one metric of one series
    ]
)


@dataclass(frozen=True)
class Geometry:
    """How finely a detector keeps its histograms and rhythms."""

    levels: int
    block_bins: int
    pool_bins: int
    baseline_bins: int
    week_cells: int  # a multiple of 7 that divides WEEK_HOURS


class DetectorArrays(NamedTuple):
    series: NDArray[Any]  # (series,) of SERIES
    block_bins: Floats  # (levels, series, KEPT, bins, 3)
    block_sums: Floats  # (levels, series, KEPT, WIDTH)
    block_offsets: Floats  # (levels, series, KEPT, checks, OFFSETS)
    wobble: NDArray[Any]  # (levels, series, checks) of WOBBLE
    pool_bins: Floats  # (BASELINE, series, bins, 3)
    baseline_bins: Floats  # (series, bins, 3)
    pool_sums: Floats  # (series, pools, WIDTH)
    measured_sums: Floats  # (series, WIDTH): the baseline when the references were last set
    pool_hours: NDArray[np.float32]  # (series, pools, cells): events by hour of the week
    open_mix: Floats  # (series, classes, effects)
    references: NDArray[Any]  # (series, checks) of REFERENCE
    verdicts: NDArray[Any]  # (series, checks) of VERDICT
    weekly: NDArray[np.float32]  # (series, checks, FIRST_WEEK + WEEKS, cells)
    daily: NDArray[np.float32]  # (series, checks, cells of a day)


def new_arrays(geometry: Geometry, series: int, checks: int) -> DetectorArrays:
    blocks = geometry.levels, series, KEPT
    cells = geometry.week_cells
    return DetectorArrays(
        series=np.zeros(series, SERIES),
        block_bins=np.zeros((*blocks, geometry.block_bins, 3)),
        block_sums=np.zeros((*blocks, WIDTH)),
        block_offsets=np.zeros((*blocks, checks, OFFSETS)),
        wobble=np.zeros((geometry.levels, series, checks), WOBBLE),
        pool_bins=np.zeros((BASELINE, series, geometry.pool_bins, 3)),
        baseline_bins=np.zeros((series, geometry.baseline_bins, 3)),
        pool_sums=np.zeros((series, BASELINE + 1, WIDTH)),
        measured_sums=np.zeros((series, WIDTH)),
        pool_hours=np.zeros((series, BASELINE + 1, cells), np.float32),
        open_mix=np.zeros((series, OF_NEGATIVES + 1, AP_EFFECT + 1)),
        references=np.zeros((series, checks), REFERENCE),
        verdicts=np.zeros((series, checks), VERDICT),
        weekly=np.zeros((series, checks, FIRST_WEEK + WEEKS, cells), np.float32),
        daily=np.zeros((series, checks, cells // 7), np.float32),
    )
