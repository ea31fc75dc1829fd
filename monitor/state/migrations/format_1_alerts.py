"""From format 1 to format 2: a monitor with its series, baselines and alerts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.saved import Tree
from monitor.state.migrations.format_1_windows import (
    migrate_counts,
    migrate_slots,
    migrate_sums,
    migrate_windows,
)

_WHOLE = ("series", "block_bins", "block_sums", "pool_bins", "pool_sums")
_POOL_ORDER = [0, 3, 2, 1]  # the open step, the newest, the waiting, and the baseline
_FINAL = 2


def _records(fields: str) -> np.dtype[Any]:
    """A name that ends with a point is of a float, and any other of an integer."""
    return np.dtype([(f.rstrip("."), "f8" if f.endswith(".") else "i8") for f in fields.split()])


# Format 2's records. They are spelled out here, as the product's own will change again.
_SERIES = _records(
    "steps first_time open_events. open_since phase is_given gathered. begun baseline_steps "
    "refusal passed_probe renewals better_since raised_at raised_from. raised_to. taught_steps "
    "taught_time last_cell first_cell next_fit next_to_keep cells_kept"
)
_REFERENCE = _records("share. size. positive_cost. negative_cost. cut. recent_level.")
_VERDICT = _records(
    "since firing against limit. side. fired_step fired_level fired_events. fired_drop. "
    "mean_drop. depth."
)
_WOBBLE = _records("weight. noise. rises. falls. rehearsed.")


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
        "entities": None,
        "mix": None,
        "renewals": 0,
        "windows": migrate_windows(old.get("ring"), old.get("timed", {}), threshold),
    }


def _alert(old: Tree) -> Tree:
    """Format 1 paged on every drop."""
    cause = "scores" if old["is_drift"] else "model"
    return old | {"cause": cause, "expected": None, "version": None}


def _detector(old: Tree) -> Tree:
    """The references are left unmeasured, which the detector mends as it restores them."""
    by_metric = {name: part for name, part in old.items() if name not in _WHOLE}
    # Score drift was one distance, and is now one check for each decile.
    checks = [name for name in by_metric if name != "score_drift"]
    checks += [f"score_drift.{n}" for n in range(1, 10) if "score_drift" in by_metric]
    series = _renamed(old["series"], _SERIES)
    used = len(series)
    pool_sums = old["pool_sums"][:, _POOL_ORDER]
    pool_bins = [np.ascontiguousarray(old["pool_bins"][:, pool]) for pool in _POOL_ORDER]
    # A complete baseline's pools now hold the evidence for raising it.
    pool_sums[series["phase"] == _FINAL, 1:3] = 0
    verdicts = np.zeros((used, len(checks)), _VERDICT)
    wobble = np.zeros((old["block_sums"].shape[1], used, len(checks)), _WOBBLE)
    for c, check in enumerate(checks):
        name, _, decile = check.partition(".")
        verdicts[:, c] = _verdicts(by_metric[name])
        if not decile:
            wobble[:, :, c] = _wobble(by_metric[name]["wobble"]).T
            continue
        # A firing distance goes on as that far a move of the median, whichever way it went.
        verdicts[:, c]["firing"] *= decile == "5"
        verdicts[:, c]["depth"] = 0.5 - np.minimum(verdicts[:, c]["depth"], 0.5)
    levels = int(series["steps"].max(initial=0)).bit_length()
    return {
        "step_events": 250,
        "kept_blocks": 3,
        "checks": checks,
        "series": series,
        "levels": {str(n): _level(old, n, wobble[n]) for n in range(min(levels, len(wobble)))},
        "pool_bins": {str(pool): bins for pool, bins in enumerate(pool_bins[:3])},
        "baseline_bins": pool_bins[3],
        "pool_sums": migrate_sums(np.ascontiguousarray(pool_sums)),
        "measured_sums": migrate_sums(pool_sums[:, 3].copy()),
        "open_mix": np.zeros((used, 2, 3)),
        "references": np.zeros((used, len(checks)), _REFERENCE),
        "verdicts": verdicts,
        "rhythms": None,
    }


def _level(old: Tree, level: int, wobble: NDArray[Any]) -> Tree:
    """Format 1 kept four blocks, with block b at b % 4. Format 2 keeps three, at b % 3."""
    newest = (old["series"]["steps"][:, None] >> level) - 1
    numbers = newest - (newest - np.arange(3)) % 3
    places = np.arange(len(numbers))[:, None], level, numbers % 4
    return {
        "bins": old["block_bins"][places],
        "sums": migrate_sums(old["block_sums"][places]),
        "offsets": np.zeros((len(numbers), 3, wobble.shape[1], 3)),
        "wobble": wobble,
    }


def _verdicts(old: Tree) -> NDArray[Any]:
    was = old["verdicts"]
    share, size = old["references"][np.arange(len(was)), was["against"], :2].T
    verdicts = _renamed(was, _VERDICT)
    verdicts["limit"] = np.where(np.isinf(size), share, np.nan)
    verdicts["side"] = np.where(was["share"] < share, 1, -1)
    verdicts["fired_drop"] = verdicts["mean_drop"] = np.nan_to_num(abs(was["share"] - share))
    return verdicts


def _wobble(old: NDArray[Any]) -> NDArray[Any]:
    """Format 1 had the sums of all moves and of the rises."""
    wobble = np.zeros(old.shape[:2], _WOBBLE)
    wobble["weight"], wobble["noise"], moves, wobble["rises"] = np.moveaxis(old, -1, 0)
    wobble["falls"] = moves - wobble["rises"]
    return wobble


def _renamed(old: NDArray[Any], kind: np.dtype[Any]) -> NDArray[Any]:
    """Records of another kind, with the fields that both have. The rest are zero."""
    new = np.zeros(old.shape, kind)
    for name in set(old.dtype.names or ()) & set(kind.names or ()):
        new[name] = old[name]
    return new
