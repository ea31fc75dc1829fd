"""From format 1, which saved attributes under their own names, to the declared format 2."""

import numpy as np

from monitor.events import Snapshot, nested
from monitor.saved import Tree, flatten, unflatten
from monitor.state.migrations import (
    format_1_alerts,
    format_1_join,
    format_1_reading,
    format_1_windows,
)


def migrate_section(name: str, old: Snapshot) -> Snapshot:
    kind = name.partition("/")[0]
    if kind in ("monitor", "exporter"):
        return _monitor(old)
    if kind == "topic":
        return format_1_reading.migrate_topic(old)
    if kind == "merger":
        return format_1_reading.migrate_merger(old)
    if kind == "roster":
        return {"is_running": old}
    if kind == "join":
        return old | {"state": format_1_join.migrate_state(old["state"])}
    return old


def _monitor(old: Snapshot) -> Snapshot:
    """A salvaged section holds only its baseline."""
    tree = unflatten(old)
    parts = {}
    if "meaning" in tree:
        parts["monitor"] = format_1_alerts.migrate_monitor(tree) | _times(tree)
        parts["monitor"]["versions"] = None
        parts["history"] = format_1_windows.migrate_history(tree.get("history", {}))
    if "baseline" in tree:
        parts["baseline"] = format_1_alerts.migrate_baseline(tree["baseline"])
    if "join" in tree:
        parts["join"] = format_1_join.migrate_monitor(tree["join"])
    new: Snapshot = {}
    for name, part in parts.items():
        new |= nested(name, flatten(part))
    return new


def _times(old: Tree) -> Tree:
    """Format 1's clocks were just the newest times."""
    return {
        "times": _event_times(old["predictions"]),
        "judged_times": _event_times(old["overall"]) if old["meaning"]["labels"] else None,
        "alerts_from": 0,
    }


def _event_times(series: Tree) -> Tree:
    reading = series["clock"]
    clock = dict.fromkeys(("reading", "latest", "previous"), reading)
    clock |= dict.fromkeys(("usual_distance", "idle", "proposal", "proposal_start"), 0)
    clock |= {
        "widest_step": 0,
        "votes": 0,
        "start": int(series["watch"]["series"]["first_time"][0]),
    }
    clock |= {"rows": 1, "support": 32} if reading else {"rows": 0, "support": 0}
    backfill_filter = {
        "period_end": 0,
        "closed_periods": 0,
        "limit": 0,
        "events_by_class": np.zeros(20),
        "class_by_period": np.zeros(28, np.int64),
    }
    return {"clock": clock, "filter": backfill_filter, "backfill": None}
