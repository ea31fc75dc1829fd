"""From format 1, which saved attributes under their own names, to the declared format 2."""

from monitor.events import Snapshot, nested
from monitor.saved import flatten, unflatten
from monitor.state.migrations import format_1_alerts, format_1_join, format_1_windows


def migrate_section(name: str, old: Snapshot) -> Snapshot:
    kind = name.partition("/")[0]
    if kind in ("monitor", "exporter"):
        return _monitor(old)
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
        parts["monitor"] = format_1_alerts.migrate_monitor(tree)
        parts["history"] = format_1_windows.migrate_history(tree.get("history", {}))
    if "baseline" in tree:
        parts["baseline"] = format_1_alerts.migrate_baseline(tree["baseline"])
    if "join" in tree:
        parts["join"] = format_1_join.migrate_monitor(tree["join"])
    new: Snapshot = {}
    for name, part in parts.items():
        new |= nested(name, flatten(part))
    return new
