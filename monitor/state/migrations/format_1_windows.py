"""From format 1 to format 2: counts, windows, the places of segments, and the page's history."""

from monitor.events import Floats
from monitor.saved import Tree

_CELLS = ["tp", "fp", "fn", "tn"]
_SQUARES = ["tp_squares", "fp_squares", "fn_squares", "tn_squares"]
_RANKED = ["auc", "ap", "positive_spread", "negative_spread", "ks"]
_COLUMNS = [*_CELLS, *_SQUARES, "count", "start", "end", "bins", *_RANKED]


def migrate_sums(sums: Floats) -> Tree:
    """An array whose last axis is a row of sums."""
    return {"columns": _COLUMNS, "values": sums}


def migrate_counts(counts: Tree) -> Tree:
    return {"sums": migrate_sums(counts["sums"]), "bins": counts["bins"]}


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
