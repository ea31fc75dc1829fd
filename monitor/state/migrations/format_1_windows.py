"""From format 1 to format 2: counts, windows, the places of segments, and the page's history."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.events import Floats
from monitor.saved import Tree

_PANES = 30
_HISTORY_SPANS = [seconds * 1_000_000 for seconds in (480, 3 * 3600, 2 * 86_400, 30 * 86_400)]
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
    has_events = ring is not None and "seen" in ring
    return {
        "by_count": _recent_events(ring) if ring and has_events else None,
        "summaries": None if has_events else ring,
        "by_time": {
            duration: _time_window(window, int(duration), threshold)
            for duration, window in timed.items()
        },
        "waiting": None,
    }


def _recent_events(ring: Tree) -> Tree:
    columns = {name: column for name, column in ring.items() if name != "seen"}
    length = columns["score"].shape[1] if columns else 0
    return {"length": length, "seen": ring["seen"], "columns": columns, "coded": None}


def _time_window(window: Tree, duration: int, threshold: float) -> Tree:
    panes = {}
    for number in window["panes"]:
        counts = migrate_counts(window[str(number)])
        panes[number] = {0: {"threshold": threshold, "plain": counts, "packed": None}}
    return {"pane_width": duration // _PANES, "panes": panes}


def migrate_slots(slots: Tree) -> Tree:
    """Format 1 did not count the segments' events, so all start level."""
    return slots | {
        "events": np.zeros(len(slots["keys"]), np.int64),
        "candidates": {"values": [], "counts": np.zeros(0, np.int64)},
        "halved_on": 0,
        "unreviewed": 0,
    }


def migrate_history(history: Tree) -> Tree:
    """Format 1 has blocks by track, level and number. A level becomes the span that it covered."""
    return {
        "groups": {
            name: {
                _HISTORY_SPANS[int(level)]: {
                    number: _history_block(points) for number, points in blocks.items()
                }
                for level, blocks in tiers.items()
            }
            for name, tiers in history.items()
        }
    }


def _history_block(points: NDArray[Any]) -> Tree:
    """The last field is a window's. It has the squares only if the monitor had weights."""
    width = points.dtype[-1].shape[-1]
    return {"columns": [*_CELLS, *_RANKED, *_SQUARES][:width], "points": points}
