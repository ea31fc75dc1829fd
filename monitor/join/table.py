"""The compiled loops of the join's index: a hash table that is kept sorted by key.

Linear probing, with no wrap-around. A key's home slot rises with the key, so one id's slots are
neighbours, a search stops at the first larger key, and a resize is one pass in order. A removal
leaves the key with no flags: searches pass over it, and an insertion nearby takes its place.

A slot is three 64-bit words, and holds a prediction, a label, or one of each for the same id:

    KEY         59 bits of the id's hash, then the flags
    PREDICTION  53 bits of time, then the upper half of the tag (a hash of the segment's values)
    LABEL       53 bits of time, then the lower half of that tag
"""

from typing import NamedTuple

import numpy as np

from monitor.compiled import kernel
from monitor.events import NEGATIVE, POSITIVE, SECOND, UNLABELLED, Ints, Labels
from monitor.join.prefetch import prefetch

KEY, PREDICTION, LABEL, WORDS = range(4)
SLOT_BYTES = 8 * WORDS
HAS_PREDICTION, RELEASED, HAS_LABEL, IS_POSITIVE, MATCHED = (1 << bit for bit in range(5))
FLAGS = 31
TAG_HALF = 11
HALF_MASK, TAG_MASK = (1 << TAG_HALF) - 1, (1 << 2 * TAG_HALF) - 1
MAX_TIME = (1 << 52) - 1  # the years 1828 to 2111
FOREVER = 1 << 60

MAX_PER_ID = 100  # predictions, and labels; an id that is a constant must not slow the table
DELAY_BUCKETS = 26  # up to 1 s, 2 s, 4 s and so on to 388 days, then one for the rest
AHEAD, CACHE_LINES = 16, 7  # how many rows early to prefetch a row's slots, and how much

# What became of an added row.
DROPPED, ADDED, PAIRED = range(3)

# Places in the array of counts. Those before LIFETIME describe the table as it is.
SLOTS, INSERTED, WAITING, LIFETIME = range(4)
DUPLICATE_PREDICTIONS, DUPLICATE_LABELS, CORRECTIONS, LATE, ORPHANS, REFUSED = range(3, 9)
DELAY_SECONDS, DELAY_MICROS, DELAYS = range(9, 12)
COUNTS = DELAYS + DELAY_BUCKETS + 1


class Rules(NamedTuple):
    """Limits on a label's time minus its prediction's time."""

    wait: int  # from -wait ...
    reach: int  # ... to reach, the two belong together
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
    gap, home, step = slot - 1, _home(key, capacity), 1
    while gap >= home and table[gap, KEY] & FLAGS:
        gap -= 1
    if gap >= home:
        slot -= 1
    else:
        gap, step = slot, -1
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
    return POSITIVE if table[slot, KEY] & IS_POSITIVE else NEGATIVE


@kernel
def _between(
    table: Ints, start: int, end: int, word: int, low: int, high: int
) -> tuple[int, int, int, int]:
    """Slot and time of the first and the last PREDICTION or LABEL in a period. No slot is -1."""
    flag = HAS_PREDICTION if word == PREDICTION else HAS_LABEL
    first, first_time, last, last_time = -1, FOREVER, -1, -FOREVER
    for slot in range(start, end):
        time = table[slot, word] >> TAG_HALF
        if table[slot, KEY] & flag and low <= time <= high:
            if time < first_time:
                first, first_time = slot, time
            if time > last_time:
                last, last_time = slot, time
    return first, first_time, last, last_time


@kernel
def _vacancy(table: Ints, start: int, end: int, flag: int) -> tuple[int, int]:
    """A slot that lacks `flag`, or else `end`; and how many have it."""
    vacant, taken = end, 0
    for slot in range(start, end):
        if table[slot, KEY] & flag:
            taken += 1
        else:
            vacant = slot
    return vacant, taken


@kernel
def _match(table: Ints, label: int, prediction: int, rules: Rules, counts: Ints) -> None:
    """Count a waiting label's meeting with its first prediction."""
    table[label, KEY] |= MATCHED
    counts[WAITING] -= 1
    delay = max(0, (table[label, LABEL] >> TAG_HALF) - (table[prediction, PREDICTION] >> TAG_HALF))
    if delay > rules.deadline or table[prediction, KEY] & RELEASED:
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
    rules: Rules,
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
        time, tag = times[row], tags[row]
        start, end = _find(table, capacity, keys[row])
        own, taken = _vacancy(table, start, end, HAS_PREDICTION)
        duplicate = False
        for slot in range(start, end):
            if table[slot, KEY] & HAS_PREDICTION and _tag(table, slot) == tag:
                duplicate |= abs(time - (table[slot, PREDICTION] >> TAG_HALF)) <= rules.wait
        if screen and (duplicate or taken >= MAX_PER_ID):
            counts[DUPLICATE_PREDICTIONS if duplicate else REFUSED] += 1
            continue
        if own == end:
            own = _insert(table, capacity, end, keys[row], counts)
            start, end = own - (end - start), own + 1
        table[own, KEY] |= flags
        table[own, PREDICTION] = time << TAG_HALF | tag >> TAG_HALF
        table[own, LABEL] = table[own, LABEL] & ~HALF_MASK | tag & HALF_MASK
        outcomes[row] = ADDED
        for slot in range(start, end):
            delay = (table[slot, LABEL] >> TAG_HALF) - time
            if table[slot, KEY] & HAS_LABEL and -rules.wait <= delay <= rules.reach:
                outcomes[row] = PAIRED
                if not table[slot, KEY] & MATCHED:
                    _match(table, slot, own, rules, counts)
    return outcomes


@kernel
def add_labels(
    table: Ints, capacity: int, rules: Rules, counts: Ints, keys: Ints, times: Ints, values: Labels
) -> tuple[Labels, Ints, Ints]:
    """Each row's outcome, and the times of its first and last prediction."""
    outcomes = np.zeros(len(keys), np.int8)
    firsts, lasts = np.empty_like(times), np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time, value = times[row], values[row]
        start, end = _find(table, capacity, keys[row])
        own, taken = _vacancy(table, start, end, HAS_LABEL)
        twin = _between(table, start, end, LABEL, time, time)[0]
        if twin < 0 and taken >= MAX_PER_ID:
            counts[REFUSED] += 1
            continue
        latest = _between(table, start, end, LABEL, time - rules.wait, time + rules.wait)[2]
        if latest >= 0:
            counts[DUPLICATE_LABELS if _value(table, latest) == value else CORRECTIONS] += 1
        if twin >= 0 and _value(table, twin) == value:
            continue
        if twin < 0 and own == end:
            own = _insert(table, capacity, end, keys[row], counts)
            start, end = own - (end - start), own + 1
        first, firsts[row], _, lasts[row] = _between(
            table, start, end, PREDICTION, time - rules.reach, time + rules.wait
        )
        outcomes[row] = PAIRED if first >= 0 else ADDED
        if twin >= 0:
            table[twin, KEY] ^= IS_POSITIVE
            continue
        table[own, KEY] |= HAS_LABEL | IS_POSITIVE * value
        table[own, LABEL] = time << TAG_HALF | table[own, LABEL] & HALF_MASK
        counts[WAITING] += 1
        if first >= 0:
            _match(table, own, first, rules, counts)
    return outcomes, firsts, lasts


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
    rules: Rules,
    counts: Ints,
    keys: Ints,
    times: Ints,
    tags: Ints,
    release: bool,
    lenient: int,
) -> tuple[Labels, Ints]:
    """The label that counts for each pending prediction, and the time of its last label.

    No label up to the time `lenient` is too late.
    """
    values, lasts = np.empty(len(keys), np.int8), np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time, low = times[row], times[row] - rules.wait
        start, end = _find(table, capacity, keys[row])
        label = _between(table, start, end, LABEL, low, max(time + rules.deadline, lenient))[2]
        values[row] = _value(table, label) if label >= 0 else UNLABELLED
        lasts[row] = _between(table, start, end, LABEL, low, max(time + rules.reach, lenient))[3]
        own = _find_prediction(table, start, end, time, tags[row], HAS_PREDICTION)
        if release and own >= 0:
            table[own, KEY] |= RELEASED
    return values, lasts


@kernel
def expire_predictions(
    table: Ints,
    capacity: int,
    rules: Rules,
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
        lasts[row] = _between(table, start, end, LABEL, time - rules.wait, time + rules.reach)[3]
        reused = _between(table, start, end, PREDICTION, time + rules.wait + 1, FOREVER)[0] >= 0
        if reused and rules.reach == FOREVER:
            lasts[row] = -FOREVER  # the id is in use again, and new labels must not keep this
        own = _find_prediction(table, start, end, time, tags[row], HAS_PREDICTION | RELEASED)
        if lasts[row] < cutoff and own >= 0:
            _clear(table, own, HAS_PREDICTION | RELEASED, counts)
    return lasts


@kernel
def expire_labels(
    table: Ints, capacity: int, rules: Rules, counts: Ints, keys: Ints, times: Ints, cutoff: int
) -> tuple[Labels, Ints]:
    """Remove those whose last prediction is before `cutoff`. Returns their values and its time."""
    values, lasts = np.zeros(len(keys), np.int8), np.empty_like(times)
    for row in range(len(keys)):
        _look_ahead(table, capacity, keys, row)
        time = times[row]
        start, end = _find(table, capacity, keys[row])
        own = _between(table, start, end, LABEL, time, time)[0]
        if own < 0:  # a label that was corrected in place is queued twice
            lasts[row] = -FOREVER
            continue
        values[row] = _value(table, own)
        low, high = time - rules.reach, time + rules.wait
        lasts[row] = _between(table, start, end, PREDICTION, low, high)[3]
        if lasts[row] < cutoff:
            if not table[own, KEY] & MATCHED:
                counts[WAITING] -= 1
                counts[ORPHANS] += 1
            _clear(table, own, HAS_LABEL | IS_POSITIVE | MATCHED, counts)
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
