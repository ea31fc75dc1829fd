"""Likely mistakes in a monitor's setup, told from what its events look like."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from monitor.core.report import Report
from monitor.decode.hints import fields_seen, values_seen
from monitor.decode.table import Key, Table
from monitor.segments.slots import MISSING
from monitor.stats.histogram import SCORE
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT

RECENT_RECORDS = 1000  # verdicts on counters go by at least this many of the newest records
FEW_EVENTS = 20  # fewer say nothing about labels or the threshold

Problems = dict[str, str | None]  # by cause: what is wrong, or None when nothing is


class Recent:
    """What the counters have added lately."""

    def __init__(self, report: Report) -> None:
        self._older = self._newer = totals(report)

    def update(self, report: Report) -> Counter[str]:
        now = totals(report)
        added = now - self._newer
        if added["events"] + added["rejected"] >= RECENT_RECORDS:
            self._older, self._newer = self._newer, now
        return now - self._older


def totals(report: Report) -> Counter[str]:
    """The counters, with the rejections in all and under "/" and each reason."""
    rejected = {f"/{why}": n for why, n in report.rejected.items() if why != "tombstone"}
    return Counter({**report.counters, **rejected, "rejected": sum(rejected.values())})


def find_problems(
    report: Report,
    recent: Counter[str],
    sample: Table | None,
    why_rejected: Mapping[str, str],
    field_names: Callable[[], Sequence[str]],
) -> Problems:
    """`sample` holds some recent rows, and `why_rejected` the latest words for each reason."""
    settings, found = report.settings, {}

    def seen(kind: str, path: str) -> str:
        if sample is None or Key(kind, path) not in sample.columns:
            return ""
        values = values_seen(sample.columns[Key(kind, path)])
        if values == "absent":
            return f" No event has {path!r}. {fields_seen(field_names(), path)}"
        return f" Values of {path!r} seen: {values}."

    if recent["rejected"] > recent["events"]:
        reason = max((key for key in recent if key[0] == "/"), key=recent.__getitem__)[1:]
        found["mostly_rejected"] = f"most events are rejected: {why_rejected.get(reason, reason)}"
    if report.state == "all_filtered":
        hints = "".join(seen("text", path) for path in settings.where)
        found["all_filtered"] = f"`where` matches no event so far.{hints}"
    # After a change to the label settings, only events read since then say anything.
    enough = 1 if report.state == "no_labels" else RECENT_RECORDS
    if settings.labels is None and recent["events"] >= enough and not recent["labelled"]:
        hint = seen("label", settings.fields.label)
        found["no_labels"] = f"events have no label: check fields.label.{hint}"
    if report.state == "one_class" and report.counters["labelled"] >= FEW_EVENTS:
        side = "positive" if report.has_positives else "negative"
        hint = seen("label", settings.fields.label)
        if settings.labels and side == "positive" and settings.labels.missing == "ignore":
            hint = " If only positives are ever reported, set labels.missing to negative."
        found["one_class"] = f"every label so far is {side}: check positive_label.{hint}"
    for i, path in enumerate(settings.segment_by):
        if report.slots and all(segment[i] == MISSING for segment in report.slots):
            found["segment_missing"] = f"segments are all missing.{seen('text', path)}"
    causes = ["mostly_rejected", "all_filtered", "no_labels", "one_class", "segment_missing"]
    return {**dict.fromkeys(causes), **found, **_score_problems(report), **_join_problems(report)}


def _join_problems(report: Report) -> Problems:
    if (labels := report.labels) is None:
        return {}
    found: Problems = dict.fromkeys(["labels_rejected", "labels_unmatched", "labels_late"])
    counts = labels.counters
    rejected = {why: n for why, n in labels.rejected.items() if why != "tombstone"}
    if sum(rejected.values()) > counts["labels"]:
        reason = max(rejected, key=rejected.__getitem__)
        found["labels_rejected"] = f"most labels are rejected ({reason}): check labels.fields"
    matched = sum(labels.delay_counts)
    if min(counts["labels"], report.counters["events"]) >= FEW_EVENTS and not matched:
        found["labels_unmatched"] = (
            "no label has met a prediction so far: check that fields.id and labels.fields.id hold "
            "the same ids, and that both topics' times are right"
        )
    if counts["late_labels"] >= max(FEW_EVENTS, matched / 2):
        found["labels_late"] = (
            "most labels come after their prediction should have matured: raise labels.mature_after"
        )
    return found


def _score_problems(report: Report) -> Problems:
    found: Problems = dict.fromkeys(["flags_all", "flags_none", "inverted"])
    windows = report.predictions.windows
    # The smallest window that has enough to go by reacts soonest.
    sizes = {name: counts.sums[0, COUNT] for name, counts in windows.items()}
    enough = [name for name, size in sizes.items() if size >= min(10_000, max(sizes.values()))]
    window = min(enough, key=sizes.__getitem__)
    flag_rate, scores = report.value(METRICS["flag_rate"], window), windows[window].bins[:, SCORE]
    if sizes[window] >= FEW_EVENTS and flag_rate in (0, 1):
        found["flags_all" if flag_rate else "flags_none"] = (
            f"threshold {report.settings.threshold:g} flags "
            f"{'every event' if flag_rate else 'nothing'}: scores in window {window} run from "
            f"about {scores[0]:.4g} to {scores[-1]:.4g}"
        )
    sums = report.overall.windows[window].sums[0]
    if sums[COUNT] >= FEW_EVENTS and METRICS["roc_auc"].intervals(sums)[1] < 0.45:
        found["inverted"] = (
            "AUC is well under 0.5, so scores may be inverted: they should rise with the chance "
            "of a positive. Check fields.score and positive_label"
        )
    return found
