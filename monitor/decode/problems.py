"""Likely mistakes in a monitor's setup, told from what its events look like.

The daemon shows these as problems, `check` prints them, and `replay` and `evaluate` add them to
their notes. Each rule is written once, here. A message starts in lower case, as it follows the
monitor's name in the log; `as_notes` makes sentences of them.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from monitor.alerts.alert import format_time
from monitor.alerts.baseline_status import REFUSALS
from monitor.core.report import Report
from monitor.decode.hints import SettingName, as_config_key, fields_seen
from monitor.decode.intake import FEW_EVENTS, RECENT_RECORDS, Intake
from monitor.events import SECOND
from monitor.segments.slots import MISSING
from monitor.settings import format_duration
from monitor.stats.counts import Counts
from monitor.stats.histogram import SCORE
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT

INVERTED_BELOW = 0.45  # the upper end of AUC's interval; a model at chance level stays above it
LATE_POSITIVES = 0.05  # the share of labels that may come too late under `missing: negative`
LEAST_BACKFILL = 100  # events; fewer are stragglers
AMPLE_EVENTS = 10_000  # a window with this many is enough to judge scores by

Problems: TypeAlias = dict[str, str | None]  # by cause: what is wrong, or None when nothing is


class RecentCounts:
    """What a monitor's counters have added over its recent records."""

    def __init__(self, report: Report) -> None:
        self._older = totals(report)
        self._newer = self._older

    def update(self, report: Report) -> Counter[str]:
        now = totals(report)
        added = now - self._newer
        if added["events"] + added["rejected"] >= RECENT_RECORDS:
            self._older = self._newer
            self._newer = now
        return now - self._older


def totals(report: Report) -> Counter[str]:
    """The report's counters, with "rejected" and a "rejected/REASON" for each reason."""
    rejected = {f"rejected/{why}": count for why, count in _faults(report.rejected).items()}
    return Counter({**report.counters, **rejected, "rejected": sum(rejected.values())})


def find_problems(
    report: Report, recent: Counter[str], intake: Intake, label_intake: Intake | None = None
) -> Problems:
    """Every cause that the monitor can have. `recent` is from `RecentCounts` or `totals`."""
    skewed = label_intake if label_intake and label_intake.skew > intake.skew else intake
    is_one_class = report.state == "one_class" and report.counters["labelled"] >= FEW_EVENTS
    return {
        "mostly_rejected": _mostly_rejected(recent, intake),
        "all_filtered": _all_filtered(intake) if report.state == "all_filtered" else None,
        "no_labels": _no_labels(report, recent, intake),
        "one_class": one_class(report.has_positives, intake) if is_one_class else None,
        "segment_missing": _segment_missing(report, intake),
        "version_missing": _version_missing(report, intake),
        "partly_read": partly_read(intake),
        "backfill": _backfill(report),
        "clock_ahead": clock_ahead(skewed.skew, skewed.settings.topic),
        "baseline_refused": _baseline_refused(report),
        **_score_problems(report),
        **_join_problems(report),
    }


def as_notes(problems: Problems) -> list[str]:
    return [text[0].upper() + text[1:].rstrip(".") + "." for text in problems.values() if text]


def one_class(is_positive: bool, intake: Intake, name: SettingName = as_config_key) -> str:
    settings = intake.settings
    hint = _values_seen(intake, "label", settings.fields.label)
    if settings.labels and is_positive and settings.labels.missing == "ignore":
        hint = " If only positives are ever reported, set labels.missing to negative."
    elif is_positive and not settings.labels and intake.unlabelled:
        return (
            f"every label is positive, and {intake.unlabelled:,} events have none. If the producer "
            "leaves out a label of 0 or false, as proto3's JSON does, set "
            f"{name('defaults.label')} to 0"
        )
    return (
        f"every label is {'positive' if is_positive else 'negative'}, so AUC and some other "
        f"metrics are undefined: check {name('positive_label')}.{hint}"
    )


def partly_read(intake: Intake) -> str | None:
    if not intake.partly_read:
        return None
    return (
        f"{intake.partly_read:,} events come from records that seem to hold several predictions in "
        f"{intake.unread_path!r}, and {intake.settings.fields.score!r} leaves the others out. To "
        "read them all, put a * in place of that position, or the slice 1::2 for a flat list of "
        "pairs. If one item is meant, write it as a slice, such as 0:1 in place of 0"
    )


def clock_ahead(skew: int, topic: str) -> str | None:
    if not skew:
        return None
    about = format_duration(skew - 30 * SECOND)  # which rounds up
    return (
        f"times in topic {topic} are about {about} ahead of real time, so its records count at the "
        "time they are read. Check the producer's clock and scorewatch's. A time without a zone is "
        "read as UTC"
    )


def threshold_problems(
    predictions: Counts, threshold: float, name: SettingName = as_config_key, window: str = ""
) -> Problems:
    """`predictions` are those of one `window`, whose bins are coarse, or of a whole file."""
    problems: Problems = {"flags_all": None, "flags_none": None}
    flag_rate = float(METRICS["flag_rate"].values(predictions.sums[0]))
    if flag_rate in (0, 1):
        scores = predictions.bins[:, SCORE]
        run_from = f"in window {window} run from about" if window else "run from"
        problems["flags_all" if flag_rate else "flags_none"] = (
            f"the threshold {threshold:g} flags {'every event' if flag_rate else 'nothing'}: "
            f"scores {run_from} {scores[0]:.4g} to {scores[-1]:.4g}. Set {name('threshold')}"
        )
        if flag_rate and threshold <= 0.5 <= scores[0] < scores[-1] <= 1:
            problems["flags_all"] = (
                f"{problems['flags_all']}. If the score is that of the predicted class, name that "
                f"class's field in {name('fields.score_of')} instead"
            )
    return problems


def inverted(labelled: Counts, name: SettingName = as_config_key) -> str | None:
    """`labelled` are ranked. With one event of a class, AUC has no interval and stands alone."""
    auc = METRICS["roc_auc"]
    highest = np.fmax(auc.intervals(labelled.sums[0])[1], auc.values(labelled.sums[0]))
    if not highest < INVERTED_BELOW:
        return None
    return (
        "AUC is well under 0.5, so scores may be inverted: they should rise with the chance of a "
        f"positive. Check {name('fields.score')} and {name('positive_label')}"
    )


def _mostly_rejected(recent: Counter[str], intake: Intake) -> str | None:
    if recent["rejected"] <= recent["events"]:
        return None
    reasons = [key for key in recent if key.startswith("rejected/")]
    reason = max(reasons, key=recent.__getitem__).removeprefix("rejected/")
    example = intake.examples.get(reason)
    return f"most events are rejected: {example.explanation if example else reason}"


def _all_filtered(intake: Intake) -> str:
    seen = "".join(_values_seen(intake, "text", path) for path in intake.settings.where)
    return f"`where` matches no event so far.{seen}"


def _no_labels(report: Report, recent: Counter[str], intake: Intake) -> str | None:
    # After a change to the label settings, only events read since then say anything.
    enough = 1 if report.state == "no_labels" else RECENT_RECORDS
    if report.settings.labels or recent["events"] < enough or recent["labelled"]:
        return None
    seen = _values_seen(intake, "label", report.settings.fields.label)
    return f"events have no label: check fields.label.{seen}"


def _segment_missing(report: Report, intake: Intake) -> str | None:
    for i, path in enumerate(report.settings.segment_by):
        if report.slots and all(segment[i] == MISSING for segment in report.slots):
            return f"segments are all missing.{_values_seen(intake, 'text', path)}"
    return None


def _version_missing(report: Report, intake: Intake) -> str | None:
    path = report.settings.fields.version
    if not (path and report.versions and list(report.versions.serving) == [MISSING]):
        return None
    return f"events name no version: check fields.version.{_values_seen(intake, 'text', path)}"


def _backfill(report: Report) -> str | None:
    backfill = report.backfill
    if backfill is None or backfill.events < LEAST_BACKFILL:
        return None
    return (
        f"{backfill.events:,} events from {format_time(backfill.earliest)} to "
        f"{format_time(backfill.latest)} came far later than this topic's usually do. Time windows "
        "count them where they belong; baselines and alerts leave them out"
    )


def _baseline_refused(report: Report) -> str | None:
    refusal = report.learning.refusal
    return f"the baseline is not armed: {REFUSALS[refusal]}" if refusal else None


def _score_problems(report: Report) -> Problems:
    # The smallest window that has enough to go by reacts soonest.
    sizes = {name: counts.sums[0, COUNT] for name, counts in report.predictions.windows.items()}
    enough = min(AMPLE_EVENTS, max(sizes.values()))
    window = min((name for name in sizes if sizes[name] >= enough), key=sizes.__getitem__)
    problems: Problems = dict.fromkeys(["flags_all", "flags_none", "inverted"])
    if sizes[window] >= FEW_EVENTS:
        predictions = report.predictions.windows[window]
        problems |= threshold_problems(predictions, report.settings.threshold, window=window)
    labelled = report.overall.windows[window]
    has_interval = not np.isnan(METRICS["roc_auc"].intervals(labelled.sums[0])[1])
    if labelled.sums[0, COUNT] >= FEW_EVENTS and has_interval:
        problems["inverted"] = inverted(labelled)
    return problems


def _join_problems(report: Report) -> Problems:
    if (labels := report.labels) is None:
        return {}
    problems: Problems = dict.fromkeys(["labels_rejected", "labels_unmatched", "labels_late"])
    counts = labels.counters
    rejected = _faults(labels.rejected)
    if sum(rejected.values()) > counts["labels"]:
        reason = max(rejected, key=rejected.__getitem__)
        problems["labels_rejected"] = f"most labels are rejected ({reason}): check labels.fields"
    matched = sum(labels.delay_counts)
    if min(counts["labels"], report.counters["events"]) >= FEW_EVENTS and not matched:
        problems["labels_unmatched"] = (
            "no label has met a prediction so far: check that fields.id and labels.fields.id hold "
            "the same ids, and that both topics' times are right"
        )
    late = counts["late_labels"]
    is_missing_negative = report.settings.labels and report.settings.labels.missing == "negative"
    if is_missing_negative and late >= max(FEW_EVENTS, LATE_POSITIVES * matched):
        problems["labels_late"] = (
            f"{late / max(late, matched):.0%} of labels come after their prediction was judged, "
            "and so it counted as a negative: raise labels.mature_after"
        )
    elif late >= max(FEW_EVENTS, matched / 2):
        problems["labels_late"] = (
            "most labels come after their prediction should have matured: raise labels.mature_after"
        )
    return problems


def _faults(rejected: Mapping[str, int]) -> dict[str, int]:
    """Without tombstones, which a compacted topic has by design."""
    return {reason: count for reason, count in rejected.items() if reason != "tombstone"}


def _values_seen(intake: Intake, kind: str, path: str) -> str:
    """A space and a sentence on a field's recent values, or nothing if no row was read."""
    values = intake.values_seen(kind, path)
    if values == "absent":
        return f" No event has {path!r}. {fields_seen(intake.origin.field_names(), path)}"
    return f" Values of {path!r} seen: {values}." if values else ""
