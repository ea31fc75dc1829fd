"""Cutting each series' events into the steps that alerts look at.

Whether a step is due depends only on its count and its age. So after each decision `cut` works out
the first count and the first time at which the answer could change, and until then it only numbers
events.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import GATHERING
from monitor.compiled import inner_kernel, kernel
from monitor.events import HOUR, SECOND, Ints

STEP_EVENTS = 250  # a step closes with this many events and a second of event time,
LONGEST_STEP = HOUR  # or after this long,
SHORT_BURST = 2500  # or in any time with 2% of all events so far, within these limits
LONG_BURST = 25_000

# What `cut` says of each step. OPENED is the clock at its first event.
SLOT, CLOSED, LAST_ROW, OPENED = range(4)

# What `cut` keeps for each series: its open step and newest row, the time until which no decision
# is needed, and for how many more events, out of how many at the last decision.
STEP, ROW, UNTIL, ROOM, FULL_ROOM = range(5)


@inner_kernel
def _burst(series: Any) -> float:
    closed_events = series["gathered"] - series["open_events"]
    return float(min(LONG_BURST, max(SHORT_BURST, closed_events // 50)))


@inner_kernel
def _is_due(series: Any, plan: Any, now: int) -> bool:
    events = series["open_events"]
    age = now - series["open_since"]
    if events == 0:
        return False
    if events >= _burst(series) or age >= (SECOND if events >= STEP_EVENTS else LONGEST_STEP):
        return True
    if series["phase"] != GATHERING or plan["final_events"] + plan["final_duration"] > 0:
        return False
    # A baseline of a stated length ends on that very event.
    if series["open_since"] < series["begun"] + plan["arm_duration"] <= now:
        return True
    return bool(series["gathered"] - events < plan["arm_events"] <= series["gathered"])


@inner_kernel
def _plan_next_decision(series: Any, plan: Any, own: Ints) -> None:
    """Note the first count and the first time at which `_is_due` could change its answer."""
    events = series["open_events"]
    since = series["open_since"]
    is_full = events >= STEP_EVENTS
    room = (_burst(series) if is_full else STEP_EVENTS) - events
    own[UNTIL] = since + (SECOND if is_full else LONGEST_STEP)
    if series["gathered"] < plan["arm_events"]:
        room = min(room, plan["arm_events"] - series["gathered"])
    if since < series["begun"] + plan["arm_duration"]:
        own[UNTIL] = min(own[UNTIL], series["begun"] + plan["arm_duration"])
    own[ROOM] = own[FULL_ROOM] = int(room)


@inner_kernel
def _close_if_due(series: Any, plan: Any, now: int, own: Ints, steps: Ints, n: int) -> int:
    """Bring the series up to date. Returns 1 if that took row `n` of `steps`."""
    series["open_events"] += own[FULL_ROOM] - own[ROOM]
    series["gathered"] += own[FULL_ROOM] - own[ROOM]
    own[ROOM] = own[FULL_ROOM] = 0
    is_due = _is_due(series, plan, now)
    is_new = is_due and own[STEP] < 0  # all its events came in earlier calls
    step = n if is_new else own[STEP]
    if step >= 0:
        steps[step, CLOSED] = is_due
        steps[step, LAST_ROW] = own[ROW]
        steps[step, OPENED] = series["open_since"]
    if is_due:
        own[STEP] = -1
        series["open_events"] = 0.0
    return int(is_new)


@kernel
def cut(
    all_series: NDArray[Any], plan: Any, slot: Ints, clock: Ints, count: Ints, now: int
) -> tuple[Ints, Ints]:
    """Each event's step, and a row for each step. Steps that are due by `now` close too.

    `clock` is the newest event time at each event. `count` is empty unless rows are summaries.
    """
    step_of = np.empty(len(slot), np.int64)
    steps = np.empty((len(slot) + len(all_series) + 1, OPENED + 1), np.int64)
    state = np.zeros((len(all_series), FULL_ROOM + 1), np.int64)
    for each in range(len(all_series)):
        state[each, STEP] = state[each, ROW] = -1
    i = n = 0
    is_summary = len(count) > 0
    while i < len(slot):
        s = np.uint64(slot[i])
        # The rows of one summary are sorted by score, so no step may end among them.
        is_inside = is_summary and state[s, ROW] >= 0 and clock[state[s, ROW]] == clock[i]
        if (state[s, ROOM] <= 0 or clock[i] >= state[s, UNTIL]) and not is_inside:
            series = all_series[s]
            steps[n, SLOT] = s
            n += _close_if_due(series, plan, clock[i], state[s], steps, n)
            if state[s, STEP] < 0:
                state[s, STEP] = n
                steps[n, SLOT] = s
                n += 1
            if series["open_events"] == 0:
                series["open_since"] = clock[i]
            if series["gathered"] == 0:
                series["begun"] = clock[i]
            if series["first_time"] == 0:
                series["first_time"] = clock[i]
            _plan_next_decision(series, plan, state[s])
        # Neighbours mostly share a series, so go on for as long as it needs no decision.
        first = i
        end = i + 1 if is_summary else min(len(slot), i + state[s, ROOM])
        step = state[s, STEP]
        until = state[s, UNTIL]
        step_of[i] = step
        i += 1
        while i < end and slot[np.uint64(i)] == slot[first] and clock[np.uint64(i)] < until:
            step_of[np.uint64(i)] = step
            i += 1
        state[s, ROW] = i - 1
        state[s, ROOM] -= count[first] if is_summary else i - first
    for last in range(len(all_series)):
        steps[n, SLOT] = last
        n += _close_if_due(all_series[last], plan, now, state[last], steps, n)
    return step_of, steps[:n]
