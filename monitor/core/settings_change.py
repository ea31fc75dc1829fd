"""Which saved state still means the same thing under today's settings."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from monitor.alerts.baseline import Baseline
from monitor.events import Snapshot
from monitor.segments.slots import OTHER
from monitor.settings import MonitorSettings

_TRACKS = ("overall", "segments", "predictions")
_LABELLED = ("overall/", "segments/", "labelled_")
_TIME_WINDOWS = tuple(f"{track}/timed/" for track in _TRACKS)
_FROM_HERE = ", from the next unread event. To read the topic again, use an empty state_dir"


def meaning(settings: MonitorSettings, baseline: Baseline | None) -> dict[str, Any]:
    """The settings that decide what the counts mean, by the names users know them under."""
    fields, labels = settings.fields, settings.labels
    where = {k: sorted([v] if isinstance(v, str) else v) for k, v in settings.where.items()}
    described: dict[str, Any] = msgspec.json.decode(
        msgspec.json.encode(
            {
                "topic": settings.topic,
                "fields.score": fields.score,
                "fields.weight": fields.weight,
                "where": where,
                "fields.label": fields.label,
                "positive_label": settings.positive_label,
                "negative_label": settings.negative_label,
                "labels": labels and [labels.topic, labels.fields.label],
                "labels.missing": labels and labels.missing,
                "id": labels and [fields.id, labels.fields.id or fields.id],
                "challengers": list(settings.challengers.values()),
                "fields.timestamp": fields.timestamp,
                "threshold": settings.threshold,
                "segment_by": settings.segment_by,
                "baseline.id": settings.baseline.id,
                "baseline.learn": settings.baseline.learn and str(settings.baseline.learn),
                "baseline.file": baseline and baseline.fingerprint(),
                "windows": [[span.events, span.duration] for span in settings.windows],
            }
        )
    )
    return described


def changed_keys(saved: Snapshot, settings: MonitorSettings, keys: list[str]) -> list[str]:
    now = meaning(settings, None)
    return _differing(saved["meaning"], now, keys)


def _differing(was: dict[str, Any], now: dict[str, Any], keys: list[str]) -> list[str]:
    """A setting that did not exist when the state was saved has not changed."""
    return [key for key in keys if was.get(key, now[key]) != now[key]]


@dataclass
class Carried:
    saved: Snapshot  # what is kept
    notes: list[str] = field(default_factory=list)  # what is not, for the log
    new_baseline: bool = False
    new_threshold: bool = False


def carry(saved: Snapshot, settings: MonitorSettings, baseline: Baseline | None) -> Carried:
    was, now = saved["meaning"], meaning(settings, baseline)
    carried = Carried(dict(saved))

    def changed(keys: list[str], consequence: str, dropped: tuple[str, ...] = ()) -> bool:
        if names := _differing(was, now, keys):
            carried.notes.append(f"{' and '.join(names)} changed: {consequence}")
            carried.saved = {k: v for k, v in carried.saved.items() if not k.startswith(dropped)}
        return bool(names)

    carried.new_baseline = changed(
        ["baseline.id", "baseline.file"], "the baseline and its alerts start afresh"
    )
    if changed(
        ["topic", "fields.score", "fields.weight", "where"],
        f"windows, baselines and alerts start afresh{_FROM_HERE}",
        (*_LABELLED, "predictions/", "prediction_"),
    ):
        return carried
    changed(
        ["fields.label", "positive_label", "negative_label", "labels", "labels.missing"],
        f"windows, baselines and alerts that use labels start afresh{_FROM_HERE}",
        _LABELLED,
    )
    changed(
        ["fields.timestamp"],
        "time windows start afresh",
        (*_TIME_WINDOWS, *(f"{track}/clock" for track in _TRACKS)),
    )
    carried.new_threshold = changed(
        ["threshold"],
        "time windows and the alerts that depend on it start afresh; count windows and "
        "baselines are read again at the new threshold",
        _TIME_WINDOWS,
    )
    changed(["challengers"], "their comparisons start afresh", ("overall/ring/challengers",))
    changed(["segment_by"], "segments start afresh", ("segments/",))
    keys = carried.saved.get("segments/slots/keys", [])
    if sum(set(key) != {OTHER} for key in keys) > settings.max_segments:
        carried.notes.append("max_segments is below the number in use: segments start afresh")
        carried.saved = {k: v for k, v in carried.saved.items() if not k.startswith("segments/")}
    if not carried.new_baseline:
        changed(["baseline.learn"], "a complete baseline stays until baseline.id changes too")
    held = max(events for events, _ in was["windows"])
    for span in settings.windows:
        if span.events > held or (span.duration and [0, span.duration] not in was["windows"]):
            carried.notes.append(f"window {span} is new and fills from now on")
    return carried
