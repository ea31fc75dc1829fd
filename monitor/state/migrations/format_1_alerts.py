"""From format 1 to format 2: a monitor with its series, baselines and alerts."""

from monitor.saved import Tree
from monitor.state.migrations.format_1_windows import migrate_counts, migrate_slots, migrate_windows

_WHOLE = ("series", "block_bins", "block_sums", "pool_bins", "pool_sums")


def migrate_monitor(old: Tree) -> Tree:
    threshold = old["meaning"]["threshold"]
    segments = None
    if "segments" in old:
        segments = {
            "series": _series(old["segments"], threshold),
            "slots": migrate_slots(old["segments"]["slots"]),
            "newcomer": old["segments"]["newcomer"],
        }
    return {
        "meaning": old["meaning"],
        "counters": old["counters"],
        "rejected": old["rejected"],
        "prediction_seen": old["prediction_seen"],
        "labelled_seen": old["labelled_seen"],
        "idle": old["idle"],
        "predictions": _series(old["predictions"], threshold),
        "overall": _series(old["overall"], threshold),
        "segments": segments,
        "previous": migrate_counts(old["previous"]) if "previous" in old else None,
    }


def migrate_baseline(old: Tree) -> Tree:
    """The copy of the learned baselines that `export-baseline` reads."""
    return old["about"] | {"counts": migrate_counts(old["counts"])}  # type: ignore[no-any-return]


def _series(old: Tree, threshold: float) -> Tree:
    return {
        "clock": old["clock"],
        "firing": [_alert(alert) for alert in old["firing"]],
        "past": [_alert(alert) for alert in old["past"]],
        "detector": _detector(old["watch"]),
        "windows": migrate_windows(old.get("ring"), old.get("timed", {}), threshold),
    }


def _alert(old: Tree) -> Tree:
    """Format 1 paged on every drop."""
    cause = "scores" if old["is_drift"] else "model"
    return old | {"cause": cause, "expected": None, "version": None}


def _detector(old: Tree) -> Tree:
    by_metric = {name: part for name, part in old.items() if name not in _WHOLE}
    return {name: old[name] for name in _WHOLE} | {"by_metric": by_metric}
