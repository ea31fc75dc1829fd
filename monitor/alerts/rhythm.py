"""Daily and weekly rhythms: where a check is expected to be at each hour of the week.

A week is cut into cells, usually of an hour. A check's *residual* is its proportion less what the
baseline and the traffic explain. For the last week, each cell keeps the mean residual and its
precision, the inverse of its sampling variance. Once a day:

1. The week is smoothed into flat pieces. A change of level is kept only if it is significant, so
   independent events give one flat line and no rhythm.
2. The *daily shape* is the median over the days, each taken relative to its own level.
3. What is left, relative to the week's median, is the *weekly shape*. It is kept only for the day
   in the middle of the week. A lasting drop or a slow decay moves that median along with it, and so
   leaves no shape. Only a dip that ended within half a week does.
4. The weekly shape in use is the median of the last three weeks. A dip in the first week is
   expected in the second. After that it must have come in two weeks of three.

The expected offset from the baseline is the two shapes, less their mean over the hours in which
the baseline was learned.
"""

import math
from typing import Any

from monitor.alerts.arrays import (
    BASELINE,
    EXPECTED,
    FIRST_WEEK,
    PRECISION,
    RESIDUAL,
    WEEK_HOURS,
    DetectorArrays,
)
from monitor.compiled import inner_kernel
from monitor.events import HOUR, Floats
from monitor.stats.metrics import STEADY

# What a change of level must add to the chi-square of the fit. A dip has two, and so needs z = 3.7.
CHANGE_COST = 7.0
MIN_DAYS = 3  # the fewest whose median is safe from one bad day

# A week whose mean is known less well than to 0.03 can show no rhythm, and is not worth a fit.
MIN_PRECISION = 1 / 0.03**2

# Rows of the scratch array, which has a column more than a week has cells.
VALUES, WEIGHTS, SMOOTH, HOUR_VALUES, HOUR_WEIGHTS, DAY_LEVELS = range(6)
SUMMED_VALUES, SUMMED_WEIGHTS, GAIN, PIECE_START, SORTED, SCRATCH_ROWS = range(6, 12)


@inner_kernel
def cell_at(arrays: DetectorArrays, time: int) -> int:
    """Cells are numbered from 1970 on. Cell n is in column n % cells of a weekly table."""
    return int(time // (WEEK_HOURS // arrays.weekly.shape[3] * HOUR))


@inner_kernel
def note_residual(week: Any, cell: int, residual: float, precision: float) -> None:
    column = cell % week.shape[1]
    summed = week[PRECISION, column] + precision
    week[RESIDUAL, column] += (residual - week[RESIDUAL, column]) * precision / summed
    week[PRECISION, column] = summed


@inner_kernel
def _smooth(values: Floats, weights: Floats, out: Floats, scratch: Floats) -> None:
    """The flat pieces with the best chi-square at CHANGE_COST each: optimal partitioning."""
    summed_values = scratch[SUMMED_VALUES]
    summed_weights = scratch[SUMMED_WEIGHTS]
    gain = scratch[GAIN]  # the best for the cells before each index
    summed_values[0] = summed_weights[0] = gain[0] = 0.0
    for end in range(1, len(values) + 1):
        summed_values[end] = summed_values[end - 1] + weights[end - 1] * values[end - 1]
        summed_weights[end] = summed_weights[end - 1] + weights[end - 1]
        best = -math.inf
        best_start = 0
        for start in range(end):
            piece = summed_values[end] - summed_values[start]
            own = gain[start] + piece * piece / (summed_weights[end] - summed_weights[start] + 1e-6)
            if own > best:
                best = own
                best_start = start
        gain[end] = best - CHANGE_COST
        scratch[PIECE_START, end] = best_start
    end = len(values)
    while end > 0:
        start = int(scratch[PIECE_START, end])
        piece = summed_values[end] - summed_values[start]
        for cell in range(start, end):
            out[cell] = piece / (summed_weights[end] - summed_weights[start] + 1e-6)
        end = start


@inner_kernel
def _insert(ordered: Floats, length: int, value: float) -> int:
    """Put a value among the first `length`, which are in order. Returns the new length."""
    at = length
    while at > 0 and ordered[at - 1] > value:
        ordered[at] = ordered[at - 1]
        at -= 1
    ordered[at] = value
    return length + 1


@inner_kernel
def _middle(ordered: Floats, length: int) -> float:
    return float(ordered[(length - 1) // 2] + ordered[length // 2]) / 2 if length else 0.0


@inner_kernel
def _median_of_three(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@inner_kernel
def _smooth_median(scratch: Floats, start: int, end: int) -> float:
    """The median of the smoothed cells that had events."""
    length = 0
    for cell in range(start, end):
        if scratch[WEIGHTS, cell] > 0:
            length = _insert(scratch[SORTED], length, scratch[SMOOTH, cell])
    return _middle(scratch[SORTED], length)


@inner_kernel
def _fit_daily_shape(daily: Any, first_cell: int, scratch: Floats) -> None:
    """The median catches a strong shape. A weak one shows in the mean of what smoothing left."""
    per_day = len(daily)
    for day in range(7):
        scratch[DAY_LEVELS, day] = _smooth_median(scratch, day * per_day, (day + 1) * per_day)
    for hour in range(per_day):
        days = 0
        left = weight = 0.0
        for day in range(7):
            cell = day * per_day + hour
            if scratch[WEIGHTS, cell] > 0:
                smooth = scratch[SMOOTH, cell]
                days = _insert(scratch[SORTED], days, smooth - scratch[DAY_LEVELS, day])
                left += scratch[WEIGHTS, cell] * (scratch[VALUES, cell] - smooth)
                weight += scratch[WEIGHTS, cell]
        is_known = days >= MIN_DAYS
        value = _middle(scratch[SORTED], days) + left / weight if is_known else 0.0
        scratch[HOUR_VALUES, hour] = value
        scratch[HOUR_WEIGHTS, hour] = weight if is_known else 0.0
    if scratch[HOUR_WEIGHTS][:per_day].sum() == 0:
        return
    shape = scratch[DAY_LEVELS][:per_day]
    _smooth(scratch[HOUR_VALUES][:per_day], scratch[HOUR_WEIGHTS][:per_day], shape, scratch)
    for hour in range(per_day):
        daily[(first_cell + hour) % per_day] = shape[hour] - shape[0]


@inner_kernel
def _fit_week(arrays: DetectorArrays, s: int, c: int, end: int, scratch: Floats) -> None:
    """Fit the week before cell `end`. Its weekly shape is left in the SMOOTH row."""
    week = arrays.weekly[s, c]
    daily = arrays.daily[s, c]
    cells = week.shape[1]
    values = scratch[VALUES][:cells]
    weights = scratch[WEIGHTS][:cells]
    for i in range(cells):
        values[i] = week[RESIDUAL, (end + i) % cells]
        weights[i] = week[PRECISION, (end + i) % cells]
        scratch[SMOOTH, i] = 0.0
    if weights.sum() < MIN_PRECISION:
        return
    _smooth(values, weights, scratch[SMOOTH], scratch)
    _fit_daily_shape(daily, end, scratch)
    has_daily_shape = False
    for i in range(cells):
        values[i] -= daily[(end + i) % len(daily)]
        has_daily_shape |= daily[i % len(daily)] != 0
    if has_daily_shape:
        _smooth(values, weights, scratch[SMOOTH], scratch)
    level = _smooth_median(scratch, 0, cells)
    arrays.references[s, c]["recent_level"] = level
    for i in range(cells):
        scratch[SMOOTH, i] -= level


@inner_kernel
def set_expected(arrays: DetectorArrays, s: int, c: int, check: Any) -> None:
    """Work out the EXPECTED row from the shapes."""
    week = arrays.weekly[s, c]
    daily = arrays.daily[s, c]
    # A baseline that has no hours of its own stands for a whole week.
    hours = arrays.pool_hours[s, BASELINE]
    if hours.sum() == 0 or not math.isnan(check["given"]):
        hours = week[PRECISION]
    summed = weight = 0.0
    for cell in range(len(hours)):
        shape = daily[cell % len(daily)] + _median_of_three(
            week[FIRST_WEEK, cell], week[FIRST_WEEK + 1, cell], week[FIRST_WEEK + 2, cell]
        )
        week[EXPECTED, cell] = shape
        summed += shape * (hours[cell] + 1e-9)
        weight += hours[cell] + 1e-9
    better = check["better"]
    has_two_weeks = arrays.series[s]["cells_kept"] >= 2 * len(hours)
    for cell in range(len(hours)):
        shape = float(week[EXPECTED, cell])
        offset = shape - summed / weight
        if better == STEADY or better * offset > 0:
            # A dip lowers that mean, and so makes all other hours look high. No hour is expected
            # to be better than it really was.
            offset = _median_of_three(offset, 0.0, shape + arrays.references[s, c]["recent_level"])
        if better * offset > 0 and not has_two_weeks:
            # Nor is one good day expected to come again.
            good_day = max(0.0, better * (shape - daily[cell % len(daily)]))
            offset = better * max(0.0, better * offset - good_day)
        week[EXPECTED, cell] = offset


@inner_kernel
def fit_rhythms(
    arrays: DetectorArrays, s: int, checks: Any, end: int, keep_until: int, scratch: Floats
) -> None:
    """Fit the week before cell `end`, and keep the weekly shape of the cells up to `keep_until`."""
    series = arrays.series[s]
    cells = arrays.weekly.shape[3]
    keep_from = max(series["next_to_keep"], end - cells)
    for c in range(len(checks)):
        _fit_week(arrays, s, c, end, scratch)
        week = arrays.weekly[s, c]
        for cell in range(keep_from, keep_until):
            column = cell % cells
            shape = scratch[SMOOTH, cell - (end - cells)]
            # The first week also fills the oldest row, so that it is the median while it is alone.
            is_first = series["cells_kept"] + cell - keep_from < cells
            week[FIRST_WEEK + 2, column] = shape if is_first else week[FIRST_WEEK + 1, column]
            week[FIRST_WEEK + 1, column] = week[FIRST_WEEK, column]
            week[FIRST_WEEK, column] = shape
        # Whether a dip is a rhythm is not known before it has ended.
        if not arrays.verdicts[s, c]["firing"]:
            set_expected(arrays, s, c, checks[c])
    if keep_until > keep_from:
        series["cells_kept"] += keep_until - keep_from
        series["next_to_keep"] = keep_until


@inner_kernel
def move_to_cell(arrays: DetectorArrays, s: int, checks: Any, cell: int, scratch: Floats) -> None:
    """Make room for this cell's residuals, after the daily fit if that is due."""
    series = arrays.series[s]
    cells = arrays.weekly.shape[3]
    per_day = cells // 7
    has_begun = series["next_fit"] > 0
    if has_begun and cell == series["last_cell"]:
        return
    # After a leap in time, of a week or backward, the last week's residuals are of no use.
    is_leap = not (has_begun and 0 < cell - series["last_cell"] < cells)
    if is_leap:
        series["first_cell"] = series["next_to_keep"] = cell
        series["next_fit"] = cell + MIN_DAYS * per_day
    for passed in range(cell + 1 - cells if is_leap else series["last_cell"] + 1, cell + 1):
        if passed == series["next_fit"]:
            is_whole_week = passed - series["first_cell"] >= cells
            keep_until = passed - 3 * per_day if is_whole_week else 0
            fit_rhythms(arrays, s, checks, passed, keep_until, scratch)
            series["next_fit"] += per_day
        for c in range(len(checks)):
            arrays.weekly[s, c, RESIDUAL, passed % cells] = 0
            arrays.weekly[s, c, PRECISION, passed % cells] = 0
    series["last_cell"] = cell
