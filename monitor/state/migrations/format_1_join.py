"""From format 1 to format 2: the join. The blocks of its queues stay as they are."""

from monitor.saved import Tree

FOREVER = 1 << 60
QUORUM = 32  # events that settle a clock
MOST_STEPS = 8
COUNTS = [
    "duplicate_predictions",
    "duplicate_labels",
    "corrections",
    "late_labels",
    "orphan_labels",
    "refused",
    "delay_seconds",
    "delay_microseconds",
]

# Format 1 read an absent name as these values.
FRONT = {
    "clock": 0,
    "reached": 0,
    "oldest": FOREVER,
    "oldest_before": FOREVER,
    "round_time": 0,
    "round_records": 0,
}
PACE: Tree = {
    "clock": 0,
    "first": 0,
    "labels": 0,
    "predicted_at_last": 0,
    "watched_at_last": 0,
    "watched": 0,
    "quiet": 0,
    "has_news": False,
    "gaps": [],
    "hold": None,
}
MATURITY: Tree = {
    "predictions": {},
    "labels": {},
    "pace": {},
    "partitions": {"labels": 0, "known": {}},
    "first": 0,
    "progress": 0,
    "stalls": [],
    "waived_until": 0,
    "lost": [],
}


def migrate_monitor(join: Tree) -> Tree:
    """What a monitor's own section holds about its join."""
    older, newer = map(_coverage, join["coverage_marks"])
    usual = {name: newer[name] - older[name] for name in newer}
    return {
        "maturity": _maturity(MATURITY | join["maturity"], usual),
        "rejected_labels": join["rejected"],
        "coverage_since": older,
        "next_coverage_since": newer,
    }


def migrate_state(state: Tree) -> Tree:
    """The key "state" of the join's section."""
    counts = state["counts"]
    labelled_until = state.get("labelled_until", 0)
    matured = _coverage(state["matured"])
    return {
        "slots": state["slots"],
        **{f"counts/{name}": count for name, count in zip(COUNTS, counts, strict=False)},
        "counts/delays_up_to_powers_of_two_seconds": counts[len(COUNTS) :],
        "matured/predictions": matured["predictions"],
        "matured/labelled": matured["labelled"],
        "labelled_from": state.get("labelled_from", 0 if labelled_until else FOREVER),
        "labelled_until": labelled_until,
    }


def _coverage(counts: list[int]) -> Tree:
    labelled, unlabelled = counts
    return {"predictions": labelled + unlabelled, "labelled": labelled}


def _maturity(old: Tree, usual: Tree) -> Tree:
    pace = PACE | old["pace"]
    return {
        "progress": old["progress"],
        "progress_by_day": [old["progress"], old["progress"]],
        "predicted_at_last_label": pace["predicted_at_last"],
        "restarted_at": pace["hold"]["start"] if pace["hold"] else 0,
        "has_checked_start": bool(old["lost"]) or usual["predictions"] > 0,
        "predictions": _watermark(FRONT | old["predictions"], old["first"]),
        "labels": _watermark(FRONT | old["labels"], pace["first"]),
        "pauses": _pauses(pace),
        "partitions": _partitions(old["partitions"]),
        "gaps": {
            "gaps": [_gap(stall) for stall in old["stalls"]],
            "silences": [],
            "usual": {"older": usual, "newer": _coverage([0, 0])},
            "waived_until": old["waived_until"],
        },
        "doubts": {
            "periods": [
                {"start": start, "end": end, "cause": "pause", "found_at": 0}
                for start, end in old["lost"]
            ],
            "real_time": 0,
            "late_labels": 0,
            "late_from": FOREVER,
        },
    }


def _watermark(front: Tree, first: int) -> Tree:
    newest = front["clock"]
    clock = {
        "reading": newest,
        "latest": newest,
        "start": first,
        "previous": newest,
        "usual_distance": 0,
        "idle": 0,
        "rows": 1 if newest else 0,
        "support": QUORUM if newest else 0,
        "proposal": 0,
        "proposal_start": 0,
        "widest_step": 0,
        "votes": 0,
    }
    return {
        "clock": clock,
        "reached": front["reached"],
        "oldest_in_round": front["oldest"],
        "oldest_in_last_round": front["oldest_before"],
        "round_time": front["round_time"],
        "round_records": front["round_records"],
    }


def _pauses(pace: Tree) -> Tree:
    return {
        "labels": pace["labels"],
        "first": pace["first"],
        "last": pace["clock"],
        "watched": pace["watched"],
        "watched_at_last": pace["watched_at_last"],
        "quiet": pace["quiet"],
        "has_new_labels": pace["has_news"],
        "recent": [
            {"start": end - length, "end": end, "has_recurred": has_recurred, "is_habit": False}
            for end, length, has_recurred in pace["gaps"]
        ],
    }


def _partitions(old: Tree) -> Tree:
    known = {int(number): own for number, own in old["known"].items()}
    unknown = {"last": -1, "clock": 0, "turns": 0, "longest": 0, "outage": 0}
    rows = (known.get(number, unknown) for number in range(max(known, default=-1) + 1))
    by_number = [
        {
            "place": own["last"] + 1,
            "time": own["clock"],
            "turns": own["turns"],
            "longest_wait": own["longest"],
            "last_silence": own["outage"],
        }
        for own in rows
    ]
    return {"labels": old["labels"], "by_number": by_number}


def _gap(stall: Tree) -> Tree:
    cause = "pause" if stall["share"] == 1 else "partition"
    return {
        "start": stall["start"],
        "end": stall["end"],
        "cause": None if stall["is_rhythm"] else cause,
        "steps": 0 if stall["is_rhythm"] else MOST_STEPS,
        "checked_until": 0,
        "is_short": False,
    }
