"""The compiled loops of the join's index: a hash table that is kept sorted by key.

Linear probing, with no wrap-around. A key's home slot rises with the key, so one id's slots are
neighbours, a search stops at the first larger key, and a resize is one pass in order. A removal
leaves the key with no flags: searches pass over it, and an insertion nearby takes its place.

A slot is three 64-bit words, and holds a prediction, a label, or one of each for the same id:

    KEY         58 bits of the id's hash, then the flags
    PREDICTION  53 bits of time, then the upper half of the tag (a hash of the segment's values)
    LABEL       53 bits of time, then the lower half of that tag

The flags say what a slot holds. RELEASED marks a prediction that has matured, and MATCHED a label
that has met a prediction. IS_RETRACTION marks a label that says that the id has none.
A slot's prediction and label need not belong together: that is decided
by their times, over all the slots of the id.
"""

from typing import NamedTuple

import numpy as np

from monitor.compiled import kernel
from monitor.events import NEGATIVE, POSITIVE, RETRACTED, SECOND, UNLABELLED, Bools, Ints, Labels
from monitor.join.prefetch import prefetch

KEY, PREDICTION, LABEL, WORDS = range(4)
SLOT_BYTES = 8 * WORDS
HAS_PREDICTION, RELEASED, HAS_LABEL, IS_POSITIVE, MATCHED = (1 << bit for bit in range(5))
IS_RETRACTION = 1 << 5
FLAGS = 63
VALUE_FLAGS = IS_POSITIVE | IS_RETRACTION
TAG_HALF = 11
HALF_MASK = (1 << TAG_HALF) - 1
TAG_MASK = (1 << 2 * TAG_HALF) - 1
MAX_TIME = (1 << 52) - 1  # the years 1828 to 2111
FOREVER = 1 << 60

MAX_PER_ID = 100  # predictions, and labels; an id that is a constant must not slow the table
DELAY_BUCKETS = 26  # up to 1 s, 2 s, 4 s and so on to 388 days, then one for the rest
AHEAD = 16  # how many rows early a row's slots are prefetched
CACHE_LINES = 7  # and how much of them

# What became of an added row.
DROPPED, ADDED, PAIRED = range(3)

# Places in the array of counts. The first three describe the table as it is, the rest all time.
SLOTS, INSERTED, WAITING = range(3)
DUPLICATE_PREDICTIONS, DUPLICATE_LABELS, CORRECTIONS, LATE, ORPHANS, REFUSED = range(3, 9)
DELAY_SECONDS, DELAY_MICROS, DELAYS = range(9, 12)
COUNTS = DELAYS + DELAY_BUCKETS + 1


class DelayLimits(NamedTuple):
    """Limits on a label's time minus its prediction's time."""

    wait: int  # the two belong together from minus this
    longest: int  # to this
    deadline: int  # and up to here the label counts


@kernel
def _home(key: int, capacity: int) -> int:
    return ((key >> 32) + (1 << 31)) * capacity >> 32


@kernel
def _find(table: Ints, capacity: int, key: int) -> tuple[int, int]:
    """The range of slots that hold `key`; if it is empty, where they would be."""
    start = _home(key, capacity)
    while table[start, KEY] != 0 and table[start, KEY] < key:
        start += 1
    end = start
    while table[end, KEY] != 0 and table[end, KEY] & ~FLAGS == key:
        end += 1
    return start, end


@kernel
def _look_ahead(table: Ints, capacity: int, keys: Ints, row: int) -> None:
    home = _home(keys[min(row + AHEAD, len(keys) - 1)], capacity)
    for line in range(CACHE_LINES):
        prefetch(table.ctypes.data + SLOT_BYTES * home + 64 * line)


@kernel
def _insert(table: Ints, capacity: int, slot: int, key: int, counts: Ints) -> int:
    """Open a slot for `key` just before `slot`, by moving neighbours into an unused one."""
    counts[SLOTS] += 1
    counts[INSERTED] += 1
    home = _home(key, capacity)
    gap = slot - 1
    step = 1
    while gap >= home and table[gap, KEY] & FLAGS:
        gap -= 1
    if gap >= home:
        slot -= 1
    else:
        gap = slot
        step = -1
        while table[gap, KEY] & FLAGS:
            gap += 1
    for at in range(gap, slot, step):
        for word in range(WORDS):
            table[at, word] = table[at + step, word]
    table[slot, KEY] = key
    return slot


@kernel
def _clear(table: Ints, slot: int, flags: int, counts: Ints) -> None:
    """Take the prediction or the label out of a slot."""
    table[slot, KEY] &= ~flags
    if table[slot, KEY] & FLAGS == 0:
        counts[SLOTS] -= 1


@kernel
def _tag(table: Ints, slot: int) -> int:
    tag: int = (table[slot, PREDICTION] & HALF_MASK) << TAG_HALF | table[slot, LABEL] & HALF_MASK
    return tag


@kernel
def _value(table: Ints, slot: int) -> int:
    if table[slot, KEY] & IS_RETRACTION:
        return RETRACTED
    return POSITIVE if table[slot, KEY] & IS_POSITIVE else NEGATIVE


@kernel
def _between(
    table: Ints, start: int, end: int, word: int, low: int, high: int
) -> tuple[int, int, int, int]:
    """Slot and time of the first and the last PREDICTION or LABEL in a period. No slot is -1."""
    flag = HAS_PREDICTION if word == PREDICTION else HAS_LABEL
    first = last = -1
    first_time = FOREVER
    last_time = -FOREVER
    for slot in range(start, end):
        time = table[slot, word] >> TAG_HALF
        if table[slot, KEY] & flag and low <= time <= high:
            if time < first_time:
                first = slot
                first_time = time
            if time > last_time:
                last = slot
                last_time = time
    return first, first_time, last, last_time


@kernel
def _vacancy(table: Ints, start: int, end: int, flag: int) -> tuple[int, int]:
    """A slot that lacks `flag`, or else `end`; and how many have it."""
    vacant = end
    taken = 0
    for slot in range(start, end):
        if table[slot, KEY] & flag:
            taken += 1
        else:
            vacant = slot
    return vacant, taken


@kernel
def _match(table: Ints, label: int, prediction: int, limits: DelayLimits, counts: Ints) -> None:
    """Count a waiting label's meeting with its first prediction."""
    table[label, KEY] |= MATCHED
    counts[WAITING] -= 1
    delay = max(0, (table[label, LABEL] >> TAG_HALF) - (table[prediction, PREDICTION] >> TAG_HALF))
    if delay > limits.deadline or table[prediction, KEY] & RELEASED:
        counts[LATE] += 1
    bucket = 0
    while bucket < DELAY_BUCKETS and delay > SECOND << bucket:
        bucket += 1
    counts[DELAYS + bucket] += 1
    counts[DELAY_SECONDS] += delay // SECOND
    counts[DELAY_MICROS] += delay % SECOND


@kernel
def add_predictions(
    table: Ints,
    capacity: int,
    limits: DelayLimits,
    counts: Ints,
    keys: Ints,
    times: Ints,
    tags: Ints,
    flags: int,
    screen: bool,
) -> Labels:
    """Without `screen`, nothing is dropped: the rows were accepted before."""
    outcomes = np.zeros(len(keys), np.int8)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time = times[row]
        tag = tags[row]
        start, end = _find(table, capacity, keys[row])
        own, taken = _vacancy(table, start, end, HAS_PREDICTION)
        duplicate = False
        for slot in range(start, end):
            if table[slot, KEY] & HAS_PREDICTION and _tag(table, slot) == tag:
                duplicate |= abs(time - (table[slot, PREDICTION] >> TAG_HALF)) <= limits.wait
        if screen and (duplicate or taken >= MAX_PER_ID):
            counts[DUPLICATE_PREDICTIONS if duplicate else REFUSED] += 1
            continue
        if own == end:
            own = _insert(table, capacity, end, keys[row], counts)
            start = own - (end - start)
            end = own + 1
        table[own, KEY] |= flags
        table[own, PREDICTION] = time << TAG_HALF | tag >> TAG_HALF
        table[own, LABEL] = table[own, LABEL] & ~HALF_MASK | tag & HALF_MASK
        outcomes[row] = ADDED
        for slot in range(start, end):
            delay = (table[slot, LABEL] >> TAG_HALF) - time
            if table[slot, KEY] & HAS_LABEL and -limits.wait <= delay <= limits.longest:
                outcomes[row] = PAIRED
                if not table[slot, KEY] & MATCHED:
                    _match(table, slot, own, limits, counts)
    return outcomes


@kernel
def add_labels(
    table: Ints,
    capacity: int,
    limits: DelayLimits,
    counts: Ints,
    keys: Ints,
    times: Ints,
    values: Labels,
) -> tuple[Labels, Bools, Ints, Ints]:
    """Each row's outcome, whether it says something new, and its first and last prediction's times.

    A label with the very time of a known one, its twin, corrects that one in place.
    """
    outcomes = np.zeros(len(keys), np.int8)
    is_news = np.zeros(len(keys), np.bool_)
    firsts = np.empty_like(times)
    lasts = np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time = times[row]
        value = values[row]
        start, end = _find(table, capacity, keys[row])
        own, taken = _vacancy(table, start, end, HAS_LABEL)
        twin = _between(table, start, end, LABEL, time, time)[0]
        if twin < 0 and taken >= MAX_PER_ID:
            counts[REFUSED] += 1
            continue
        low = time - limits.wait
        high = time + limits.wait
        latest = _between(table, start, end, LABEL, low, high)[2]
        is_repeat = latest >= 0 and _value(table, latest) == value
        if latest >= 0:
            counts[DUPLICATE_LABELS if is_repeat else CORRECTIONS] += 1
        if twin >= 0 and _value(table, twin) == value:
            continue
        is_news[row] = not is_repeat
        if twin < 0 and own == end:
            own = _insert(table, capacity, end, keys[row], counts)
            start = own - (end - start)
            end = own + 1
        first, firsts[row], _, lasts[row] = _between(
            table, start, end, PREDICTION, time - limits.longest, high
        )
        outcomes[row] = PAIRED if first >= 0 else ADDED
        value_flags = IS_RETRACTION if value == RETRACTED else IS_POSITIVE * int(value)
        if twin >= 0:
            table[twin, KEY] = table[twin, KEY] & ~VALUE_FLAGS | value_flags
            continue
        table[own, KEY] |= HAS_LABEL | value_flags
        table[own, LABEL] = time << TAG_HALF | table[own, LABEL] & HALF_MASK
        counts[WAITING] += 1
        if first >= 0:
            _match(table, own, first, limits, counts)
    return outcomes, is_news, firsts, lasts


@kernel
def _find_prediction(table: Ints, start: int, end: int, time: int, tag: int, flags: int) -> int:
    for slot in range(start, end):
        same = table[slot, PREDICTION] >> TAG_HALF == time and _tag(table, slot) == tag
        if same and table[slot, KEY] & (HAS_PREDICTION | RELEASED) == flags:
            return slot
    return -1


@kernel
def resolve(
    table: Ints,
    capacity: int,
    limits: DelayLimits,
    counts: Ints,
    keys: Ints,
    times: Ints,
    tags: Ints,
    release: bool,
    waived_until: int,
) -> tuple[Labels, Ints]:
    """The label that counts for each pending prediction, and the time of its last label.

    No label up to the time `waived_until` is too late.
    """
    values = np.empty(len(keys), np.int8)
    lasts = np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time = times[row]
        low = time - limits.wait
        deadline = max(time + limits.deadline, waived_until)
        high = max(time + limits.longest, waived_until)
        start, end = _find(table, capacity, keys[row])
        label = _between(table, start, end, LABEL, low, deadline)[2]
        has_label = label >= 0 and not table[label, KEY] & IS_RETRACTION
        values[row] = _value(table, label) if has_label else UNLABELLED
        lasts[row] = _between(table, start, end, LABEL, low, high)[3]
        own = _find_prediction(table, start, end, time, tags[row], HAS_PREDICTION)
        if release and own >= 0:
            table[own, KEY] |= RELEASED
    return values, lasts


@kernel
def expire_predictions(
    table: Ints,
    capacity: int,
    limits: DelayLimits,
    counts: Ints,
    keys: Ints,
    times: Ints,
    tags: Ints,
    cutoff: int,
) -> Ints:
    """Remove those whose last label, which is returned, is before `cutoff`."""
    lasts = np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time = times[row]
        start, end = _find(table, capacity, keys[row])
        low = time - limits.wait
        high = time + limits.longest
        lasts[row] = _between(table, start, end, LABEL, low, high)[3]
        reuse = _between(table, start, end, PREDICTION, time + limits.wait + 1, FOREVER)[0]
        if reuse >= 0 and limits.longest == FOREVER:
            lasts[row] = -FOREVER  # the id is in use again, and new labels must not keep this
        own = _find_prediction(table, start, end, time, tags[row], HAS_PREDICTION | RELEASED)
        if lasts[row] < cutoff and own >= 0:
            _clear(table, own, HAS_PREDICTION | RELEASED, counts)
    return lasts


@kernel
def expire_labels(
    table: Ints,
    capacity: int,
    limits: DelayLimits,
    counts: Ints,
    keys: Ints,
    times: Ints,
    cutoff: int,
) -> tuple[Labels, Ints]:
    """Remove those whose last prediction is before `cutoff`. Returns their values and its time."""
    values = np.zeros(len(keys), np.int8)
    lasts = np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time = times[row]
        start, end = _find(table, capacity, keys[row])
        own = _between(table, start, end, LABEL, time, time)[0]
        if own < 0:  # a label that was corrected in place is queued twice
            lasts[row] = -FOREVER
            continue
        values[row] = _value(table, own)
        low = time - limits.longest
        high = time + limits.wait
        lasts[row] = _between(table, start, end, PREDICTION, low, high)[3]
        if lasts[row] < cutoff:
            if not table[own, KEY] & MATCHED:
                counts[WAITING] -= 1
                counts[ORPHANS] += 1
            _clear(table, own, HAS_LABEL | VALUE_FLAGS | MATCHED, counts)
    return values, lasts


@kernel
def refill(table: Ints, capacity: int, old: Ints, free: int) -> int:
    """Append a piece of an old table to a new one. `free` is the slot after the last one filled."""
    for slot in range(len(old)):
        if old[slot, KEY] & FLAGS:
            free = max(free, _home(old[slot, KEY], capacity))
            for word in range(WORDS):
                table[free, word] = old[slot, word]
            free += 1
    return free
