"""From format 1 to format 2: counts, windows, the places of segments, and the page's history."""

from monitor.saved import Tree


def migrate_counts(counts: Tree) -> Tree:
    return counts


def migrate_windows(ring: Tree | None, timed: Tree, threshold: float) -> Tree:
    """`ring` holds the count windows of a group of series, and `timed` its time windows."""
    return {
        "by_count": ring,
        "by_time": {
            duration: {"panes": {i: migrate_counts(window[str(i)]) for i in window["panes"]}}
            for duration, window in timed.items()
        },
    }


def migrate_slots(slots: Tree) -> Tree:
    return slots


def migrate_history(history: Tree) -> Tree:
    return history
