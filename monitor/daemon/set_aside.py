"""State whose meaning has changed is set aside for a week, and comes back with its settings.

So a slip in the config costs nothing but the events that were read under it. The section of a
monitor is renamed to aside/NUMBER, and that of its label join to aside/NUMBER/join, which
writes none of their data again. The section "aside" lists them.
"""

from typing import Any

from monitor.core.settings_change import (
    EVENT_KEYS,
    JOIN_KEYS,
    LABEL_KEYS,
    NEW_BASELINE_KEYS,
    Meaning,
    compare,
    differing,
)
from monitor.events import Snapshot, nested, part_of
from monitor.saved import Saved, Tree, flatten, from_snapshot, to_snapshot, unflatten
from monitor.state.store import Store

KEPT_SECONDS = 7 * 86_400
MOST_KEPT = 4  # for each monitor; the one that was in use for the fewest events goes first
INDEX = "aside"

# A change to one of these may make some part of a monitor start afresh. The costliest come first.
_COSTLY_KEYS = [
    EVENT_KEYS,
    LABEL_KEYS,
    ["id"],
    NEW_BASELINE_KEYS,
    ["segment_by"],
    ["fields.version"],
    ["fields.timestamp"],
    ["max_segments"],
    ["windows"],
]


class SavedAside(Saved, frozen=True):
    owner: str  # the monitor's section
    meaning: Meaning
    since: float  # Unix seconds
    events: int  # how many labelled events it had counted


class SavedAsides(Saved, frozen=True):
    by_number: dict[int, SavedAside]


def exchange(store: Store, section: str, now: Meaning, time: float) -> tuple[Snapshot, list[str]]:
    """The saved state from which a monitor with this meaning goes on, and notes for the log."""
    current = store.load(section)
    if not current or all(_fit(was := current["monitor/meaning"], now)):
        return current, []
    asides = _read_index(store)
    own = sorted((n for n, aside in asides.items() if aside.owner == section), reverse=True)
    number = max(asides, default=0) + 1
    events = current["monitor/labelled_seen"].get("events", 0)
    asides[number] = SavedAside(section, was, time, events)
    store.rename(section, _place(number))
    join = f"join/{section.partition('/')[2]}"
    is_other_join = bool(differing(was, now, JOIN_KEYS))
    if is_other_join:
        store.rename(join, _join_place(number))

    note = "the old state is kept for 7 days, and comes back if the change is undone"
    best = max([number, *own], key=lambda n: _fit(asides[n].meaning, now))
    if best != number:
        note = (
            "these settings were in use before, so the state that was set aside then is back. "
            "It lacks the events that were read under other settings"
        )
        current = _combined(store.load(_place(best)), current, is_other_join)
        if is_other_join:
            store.rename(_join_place(best), join)
        if all(_fit(asides[best].meaning, now)):
            own.remove(best)
            _discard(store, asides, best)
    if len(own) >= MOST_KEPT:
        _discard(store, asides, min(own, key=lambda n: asides[n].events))
    store.save(INDEX, to_snapshot(SavedAsides(asides)))
    return current, [note]


def is_same_meaning(was: Meaning, now: Meaning) -> bool:
    return all(_fit(was, now))


def discard_expired(store: Store, time: float) -> None:
    asides = _read_index(store)
    if expired := [n for n, aside in asides.items() if time - aside.since > KEPT_SECONDS]:
        for number in expired:
            _discard(store, asides, number)
        store.save(INDEX, to_snapshot(SavedAsides(asides)))


def _fit(was: Meaning, now: Meaning) -> list[bool]:
    """The larger this is, the more of a state with meaning `was` can be kept."""
    return [not differing(was, now, keys) for keys in _COSTLY_KEYS]


def _combined(aside: Snapshot, current: Snapshot, is_other_join: bool) -> Snapshot:
    """What the change being undone had left alone is newer in `current`. The rest is `aside`'s."""
    old = unflatten(part_of(aside, "monitor"))
    new = unflatten(part_of(current, "monitor"))
    monitor = _combined_monitor(old, new)
    if not is_other_join:
        monitor["meaning"] = monitor["meaning"] | {"id": new["meaning"]["id"]}
    join = part_of(aside if is_other_join else current, "join")
    history = part_of(current, "history")
    return nested("monitor", flatten(monitor)) | nested("join", join) | nested("history", history)


def _combined_monitor(aside: Tree, current: Tree) -> Tree:
    counters = {name: current[name] for name in ("counters", "rejected")}
    change = compare(current["meaning"], aside["meaning"], 0)
    if change.events or change.threshold or change.challengers:
        return aside | counters

    def series(old: Tree, new: Tree) -> Tree:
        alerts = old if change.baseline else new
        timed = old if change.times else new
        by_time = old["windows"]["by_time"] | timed["windows"]["by_time"]
        return alerts | {"clock": timed["clock"], "windows": new["windows"] | {"by_time": by_time}}

    def segments(old: Tree | None, new: Tree | None) -> Tree | None:
        if not old or not new or change.segments:
            return old
        keys = old["slots"]["keys"]
        if keys == new["slots"]["keys"]:  # series can be mixed only if their slots agree
            return new | {"series": series(old["series"], new["series"])}
        had_no_room = len(keys) > current["meaning"]["max_segments"]
        return old if had_no_room or change.baseline or change.times else new

    combined = aside if change.labels or change.baseline or change.times else current
    combined = combined | counters | {"meaning": aside["meaning"]}
    combined["predictions"] = series(aside["predictions"], current["predictions"])
    combined["segments"] = segments(aside["segments"], current["segments"])
    combined["times"] = (aside if change.times else current)["times"]
    combined["judged_times"] = (aside if change.times or change.labels else current)["judged_times"]
    if change.versions:
        combined["versions"] = aside["versions"]
    if not change.labels:
        combined["overall"] = series(aside["overall"], current["overall"])
    if change.segments and not change.labels:
        _forget_worst_segments([combined["overall"], combined["versions"]])
    return combined


def _forget_worst_segments(tree: Any) -> None:
    """Those that alerts have named meanwhile are values of other `segment_by` fields."""
    if isinstance(tree, dict) and "worst_segments" in tree:
        tree["worst_segments"] = []
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            _forget_worst_segments(item)


def _read_index(store: Store) -> dict[int, SavedAside]:
    saved = store.load(INDEX)
    return from_snapshot(SavedAsides, saved).by_number if saved else {}


def _discard(store: Store, asides: dict[int, SavedAside], number: int) -> None:
    del asides[number]
    store.drop(_place(number))
    store.drop(_join_place(number))


def _place(number: int) -> str:
    return f"aside/{number}"


def _join_place(number: int) -> str:
    return f"aside/{number}/join"
