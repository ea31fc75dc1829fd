"""`EventClock`: how far a stream has come in event time. One stray time cannot move it.

The clock follows every event that is within a tolerance of its reading:

    tolerance = 1 minute + 8 * the usual distance between neighbouring events' times
                         + the real time that the topic has been idle

So it keeps up with a dense stream, a sparse one and a shuffled one. An event that is further ahead
proposes a jump, and the events that follow vote: those that are far ahead too for it, the others
against it. The clock jumps once the proposal leads by 32 events.

The first event sets the clock, but may itself be a stray. Until 32 events have agreed with the
reading, a jump may therefore go backward too, and either kind of jump is reported as a restart.

An event's results depend only on the events before it, so they are the same however the stream is
cut into batches. The price is that the first events after a real jump look like strays, and the
clock has two answers for them:

    `reading`  is safe to act on for good: dropping panes, ending a baseline, judging a prediction.
               Apart from a restart, it never goes back.
    `latest`   is where time windows are shown. It includes a jump that no event has contradicted
               yet, and goes back when one does.
"""

from dataclasses import dataclass

import numpy as np

from monitor.compiled import kernel
from monitor.events import SECOND, Floats, Ints
from monitor.saved import Saved

QUORUM = 32  # events
LEAST_TOLERANCE = 60 * SECOND
USUAL_DISTANCES = 8  # in the tolerance. Random arrivals are further apart once in 3,000 events
MEMORY_BITS = 4  # the usual distance is a moving average over about 2**4 rows


class SavedClock(Saved, frozen=True):
    reading: int
    latest: int
    start: int  # the earliest time that agreed with the clock
    previous: int  # the time of the last row
    usual_distance: int
    idle: int  # real time with nothing to read, since the reading last moved
    rows: int  # how many the usual distance goes by, up to its memory
    support: int  # events that agreed with the reading, up to QUORUM
    proposal: int  # where a jump would lead
    proposal_start: int
    widest_step: int  # from one event to the next, on the way to the proposal
    votes: int  # the proposal's lead; 0 if there is no proposal


# The kernel has the same fields in an array.
FIELDS = SavedClock.__struct_fields__
READING, LATEST, START, PREVIOUS, USUAL_DISTANCE, IDLE, ROWS, SUPPORT = range(8)
PROPOSAL, PROPOSAL_START, WIDEST_STEP, VOTES = range(8, len(FIELDS))


@dataclass(frozen=True, slots=True)
class ClockReadings:
    """What the clock made of a batch."""

    reading: Ints  # at each event
    # Each event's time for baselines and alerts: its own, but not before the clock's start and not
    # after its reading. It is the very array that was given if no time had to change.
    time: Ints
    # The row at which the clock's first events turned out to be strays, or None. What was learned
    # before this row has the wrong times. The clock is then settled, so it happens only once.
    restart: int | None


class EventClock:
    def __init__(self, saved: SavedClock | None = None) -> None:
        values = [getattr(saved, name) if saved else 0 for name in FIELDS]
        self._state = np.array(values, np.int64)

    @property
    def reading(self) -> int:
        """It is 0 before the first event."""
        return int(self._state[READING])

    @property
    def latest(self) -> int:
        return int(self._state[LATEST])

    @property
    def start(self) -> int:
        return int(self._state[START])

    @property
    def is_settled(self) -> bool:
        """Whether the clock can no longer restart."""
        return bool(self._state[SUPPORT] >= QUORUM)

    def advance(self, time: Ints, count: Floats | None = None) -> ClockReadings:
        """Take events in the order of their arrival. A summary's row stands for `count` of them."""
        times = np.ascontiguousarray(time)
        counts = np.empty(0) if count is None else np.ascontiguousarray(count)
        reading, changed, restart = _advance(self._state, times, counts)
        return ClockReadings(
            reading=reading,
            time=changed if len(changed) else time,
            restart=restart if restart >= 0 else None,
        )

    def wait(self, duration: int) -> None:
        """Let real time pass with nothing to read. The next event may be that much later."""
        self._state[IDLE] += duration

    def accept_latest(self) -> bool:
        """Jump to `latest` on evidence from elsewhere. Returns whether that is a restart."""
        state = self._state
        is_restart = not self.is_settled and state[VOTES] > 0
        if is_restart:
            state[START] = state[PROPOSAL_START]
        state[READING] = state[LATEST]
        state[VOTES] = state[IDLE] = 0
        return bool(is_restart)

    def snapshot(self) -> SavedClock:
        return SavedClock(*self._state.tolist())


@kernel
def advance_clock(state: Ints, time: Ints, readings: Ints) -> None:
    """Fill in `readings`, for a kernel that keeps many clocks. A negative time is no evidence.

    `state` has one number for each of FIELDS, and a new clock's are zeros.
    """
    row = _follow_ordinary(state, time, readings, 0)
    while row < len(time):
        if time[row] >= 0:
            _take(state, time[row], 1)
        readings[row] = state[READING]
        row = _follow_ordinary(state, time, readings, row + 1)


@kernel
def _advance(state: Ints, time: Ints, count: Floats) -> tuple[Ints, Ints, int]:
    """The fields of `ClockReadings`. The second is empty if no time changes; no restart is -1."""
    readings = np.empty(len(time), np.int64)
    changed = np.empty(0, np.int64)
    restart = -1
    row = _follow_ordinary(state, time, readings, 0)
    while row < len(time):
        events = round(count[row]) if len(count) else 1
        if _take(state, time[row], events):
            restart = row
        readings[row] = state[READING]
        if not state[START] <= time[row] <= state[READING]:
            if len(changed) == 0:
                changed = time.copy()
            changed[row] = min(max(time[row], state[START]), state[READING])
        row = _follow_ordinary(state, time, readings, row + 1)
    return readings, changed, restart


@kernel
def _follow_ordinary(state: Ints, time: Ints, readings: Ints, row: int) -> int:
    """Does what `_take` would while no jump is in sight, but faster. Returns the next row."""
    is_warm = state[SUPPORT] >= QUORUM and state[ROWS] == 1 << MEMORY_BITS
    if not is_warm or state[VOTES] or state[IDLE] or state[LATEST] != state[READING]:
        return row
    reading = state[READING]
    previous = state[PREVIOUS]
    usual = state[USUAL_DISTANCE]
    start = state[START]
    while row < len(time):
        own = time[np.uint64(row)]
        distance = abs(own - previous)
        tolerance = LEAST_TOLERANCE + USUAL_DISTANCES * usual
        if distance > tolerance or own - reading > tolerance or own < start:
            break
        usual += (distance - usual) >> MEMORY_BITS
        reading = max(reading, own)
        readings[np.uint64(row)] = reading
        previous = own
        row += 1
    state[READING] = state[LATEST] = reading
    state[PREVIOUS] = previous
    state[USUAL_DISTANCE] = usual
    return row


@kernel
def _take(state: Ints, time: int, events: int) -> bool:
    """Apply the whole rule to one row. Returns whether the clock restarts."""
    if state[ROWS] == 0:
        state[READING] = state[LATEST] = state[START] = state[PREVIOUS] = time
        state[IDLE] = 0

    tolerance = LEAST_TOLERANCE + USUAL_DISTANCES * state[USUAL_DISTANCE]
    # While the pace of a sparse stream is being learned, its steps look like jumps at first.
    if state[VOTES] and state[WIDEST_STEP] <= tolerance:
        state[READING] = max(state[READING], state[PREVIOUS])
        state[SUPPORT] = min(QUORUM, state[SUPPORT] + state[VOTES])
        state[VOTES] = 0

    is_settled = state[SUPPORT] >= QUORUM
    is_ahead = time - state[READING] > tolerance + state[IDLE]
    is_before_start = time < state[START] - tolerance
    has_jumped = False
    if is_ahead or (is_before_start and not is_settled):
        has_jumped = _vote_for_jump(state, time, events, tolerance)
    else:
        state[SUPPORT] = min(QUORUM, state[SUPPORT] + events)
        is_void = state[SUPPORT] == QUORUM and state[PROPOSAL] < state[START]
        state[VOTES] = 0 if is_void else max(0, state[VOTES] - events)
        if not is_before_start:
            state[START] = min(state[START], time)
        if time > state[READING]:
            state[READING] = time
            state[IDLE] = 0

    if has_jumped and not is_settled:
        state[START] = state[PROPOSAL_START]
    if time < state[LATEST] - tolerance:
        state[LATEST] = state[READING]
    state[LATEST] = max(state[LATEST], state[READING], time)

    # The limit keeps one stray from widening the tolerance by much.
    distance = min(abs(time - state[PREVIOUS]), tolerance)
    state[ROWS] = min(state[ROWS] + 1, 1 << MEMORY_BITS)
    state[USUAL_DISTANCE] += (distance - state[USUAL_DISTANCE]) // state[ROWS]
    state[PREVIOUS] = time
    return has_jumped and not is_settled


@kernel
def _vote_for_jump(state: Ints, time: int, events: int, tolerance: int) -> bool:
    """Returns whether the clock jumps.

    The proposal follows its voters as the reading would. A voter that is far beyond it shows that
    time has come at least that far, and does not move it.
    """
    if state[VOTES] == 0 or time < state[PROPOSAL] - tolerance:
        state[PROPOSAL] = state[PROPOSAL_START] = time
        state[WIDEST_STEP] = abs(time - state[READING])
        state[VOTES] = 0
    elif time <= state[PROPOSAL] + tolerance + state[IDLE]:
        state[PROPOSAL] = max(state[PROPOSAL], time)
    state[WIDEST_STEP] = max(state[WIDEST_STEP], abs(time - state[PREVIOUS]))
    state[VOTES] += events
    if state[VOTES] < QUORUM:
        return False
    is_backward = state[PROPOSAL] < state[START]
    state[READING] = state[PROPOSAL] if is_backward else max(state[READING], state[PROPOSAL])
    state[SUPPORT] = QUORUM
    state[VOTES] = state[IDLE] = 0
    return True
