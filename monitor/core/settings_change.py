"""Which saved state still means the same thing under today's settings.

State is saved with its `Meaning`: the settings that decide what its counts stand for. Comparing
that with today's gives a `SettingsChange`, which each part of a monitor consults as it restores.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from monitor.alerts.baseline import Baseline
from monitor.settings import Conditions, MonitorSettings

# Settings by the names that users know them under, as JSON values.
Meaning: TypeAlias = dict[str, Any]

# These are in a meaning only while they are set.
OPTIONAL_SCORE_KEYS = ["fields.score_of", "defaults.score"]
OPTIONAL_LABEL_KEYS = ["defaults.label", "labels.retract"]
OPTIONAL_KEYS = [*OPTIONAL_SCORE_KEYS, *OPTIONAL_LABEL_KEYS, "defaults.weight"]

EVENT_KEYS = ["topic", "fields.score", "fields.weight", "where"]
EVENT_KEYS += [*OPTIONAL_SCORE_KEYS, "defaults.weight"]
LABEL_KEYS = ["fields.label", "positive_label", "negative_label", "labels", "labels.missing"]
LABEL_KEYS += OPTIONAL_LABEL_KEYS
NEW_BASELINE_KEYS = ["baseline.id", "baseline.file"]

# What waits in a label join was read under these.
JOIN_KEYS = [
    "topic",
    "fields.score",
    "where",
    "fields.label",
    "positive_label",
    "negative_label",
    "labels",
    "id",
    *OPTIONAL_SCORE_KEYS,
    *OPTIONAL_LABEL_KEYS,
]


def meaning(settings: MonitorSettings, baseline: Baseline | None) -> Meaning:
    fields = settings.fields
    labels = settings.labels
    described = {
        "topic": settings.topic,
        "fields.score": fields.score,
        "fields.weight": fields.weight,
        "where": _in_order(settings.where),
        "fields.label": fields.label,
        "positive_label": settings.positive_label,
        "negative_label": settings.negative_label,
        "labels": labels and [labels.topic, labels.fields.label],
        "labels.missing": labels and labels.missing,
        "id": labels and [fields.id, labels.fields.id or fields.id],
        "challengers": list(settings.challengers.values()),
        "fields.timestamp": fields.timestamp,
        "fields.version": fields.version,
        "threshold": settings.threshold,
        "segment_by": settings.segment_by,
        "max_segments": settings.max_segments,
        "baseline.id": settings.baseline.id,
        "baseline.learn": settings.baseline.learn and str(settings.baseline.learn),
        "baseline.file": baseline and baseline.fingerprint(),
        "windows": [[span.events, span.duration] for span in settings.windows],
    }
    described |= {key: to for key, to in settings.reading_options.items() if to is not None}
    if labels and labels.retract:
        described["labels.retract"] = _in_order(labels.retract)
    return msgspec.json.decode(msgspec.json.encode(described), type=Meaning)


def _in_order(conditions: Conditions) -> dict[str, list[str]]:
    return {k: sorted([v] if isinstance(v, str) else v) for k, v in conditions.items()}


def differing(was: Meaning, now: Meaning, keys: list[str]) -> list[str]:
    """A setting that did not exist when the state was saved has not changed, unless optional."""
    unset = dict.fromkeys(OPTIONAL_KEYS)
    was = unset | was
    now = unset | now
    return [key for key in keys if was.get(key, now[key]) != now[key]]


@dataclass(frozen=True)
class SettingsChange:
    """Each flag says that the saved state is of something else than today's settings ask for."""

    events: bool = False
    labels: bool = False  # also if the events changed
    segments: bool = False  # also if the events or labels changed
    versions: bool = False
    times: bool = False
    threshold: bool = False
    challengers: bool = False
    baseline: bool = False
    notes: tuple[str, ...] = ()  # what follows from it, for the log


def compare(was: Meaning, now: Meaning, named_segments: int) -> SettingsChange:
    """`named_segments` is how many places for segments the saved state takes."""
    notes = []

    def changed(keys: list[str], consequence: str) -> bool:
        if names := differing(was, now, keys):
            notes.append(f"{' and '.join(names)} changed: {consequence}")
        return bool(names)

    from_here = ", from the next unread event. To read the topic again, use an empty state_dir"
    baseline = changed(NEW_BASELINE_KEYS, "the baseline and its alerts start afresh")
    if changed(EVENT_KEYS, f"windows, baselines and alerts start afresh{from_here}"):
        return SettingsChange(
            events=True,
            labels=True,
            segments=True,
            threshold=was["threshold"] != now["threshold"],
            baseline=baseline,
            notes=tuple(notes),
        )
    labels = changed(
        LABEL_KEYS, f"windows, baselines and alerts that use labels start afresh{from_here}"
    )
    times = changed(["fields.timestamp"], "time windows start afresh")
    threshold = changed(
        ["threshold"],
        "the alerts that depend on it start afresh; windows and baselines are read again at the "
        "new threshold",
    )
    versions = changed(["fields.version"], "versions start afresh")
    challengers = changed(["challengers"], "their comparisons start afresh")
    segments = changed(["segment_by"], "segments start afresh") or labels
    if not segments and named_segments > now["max_segments"]:
        notes.append("max_segments is below the number in use: segments start afresh")
        segments = True
    if not baseline:
        changed(["baseline.learn"], "a complete baseline stays until baseline.id changes too")
    return SettingsChange(
        labels=labels,
        segments=segments,
        versions=versions,
        times=times,
        threshold=threshold,
        challengers=challengers,
        baseline=baseline,
        notes=tuple(notes),
    )


def new_windows(was: Meaning, settings: MonitorSettings) -> list[str]:
    """Notes on the windows that the saved state cannot fill."""
    held = max(events for events, _ in was["windows"])
    return [
        f"window {span} is new and fills from now on"
        for span in settings.windows
        if span.events > held or (span.duration and [0, span.duration] not in was["windows"])
    ]
