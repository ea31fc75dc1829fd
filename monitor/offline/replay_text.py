"""A replay's document, for people."""

import math
from collections.abc import Sequence

from monitor.alerts.alert import describe, format_time
from monitor.alerts.baseline_status import REFUSALS
from monitor.events import SECOND
from monitor.export.shapes import Document
from monitor.offline.layout import bullets, number, section, table, wrap
from monitor.stats.metrics import METRICS

SHOWN_METRICS = ("roc_auc", "average_precision", "precision", "recall")
UNUSED = {"unlabelled": "without a label", "filtered": "left out by `where`"}
NEVER_ARMED = {"no_labels": "no event has a label", "one_class": "all labels are of one class"}


def as_text(title: str, document: Document, skipped: list[str], metrics: Sequence[str]) -> str:
    """`metrics` are those that have an alert."""
    lines = [f"{title} through monitor {document['monitor']}: {_events(document)}"]
    if document["start"] is not None:
        lines.append(f"From {_time(document['start'])} to {_time(document['end'])}")
    lines += bullets("Skipped rows", skipped)
    lines += section("Baseline", wrap(_baseline(document, metrics)))
    is_timed = document["start"] is not None
    alerts = document["alerts"]
    warnings = document["warnings"]
    nothing = "  None." if document["state"] == "armed" else "  None, but see the baseline."
    lines += section(f"Alerts: {len(alerts):,}", _alerts(alerts, is_timed) or [nothing])
    lines += section(f"Warnings: {len(warnings):,}", _alerts(warnings, is_timed))
    lines += section("Windows at the end", _windows(document["windows"]))
    return "\n".join(lines + bullets("Notes", document["notes"]))


def _events(document: Document) -> str:
    text = f"{document['events']:,} events"
    labels = document["labels"]
    for key, words in UNUSED.items():
        if document[key] and not (labels and key == "unlabelled"):
            text += f", {document[key]:,} {words}"
    if labels:
        text += f", {labels['labels']:,} labels, {labels['judged']:,} judged"
    return text


def _baseline(document: Document, metrics: Sequence[str]) -> str:
    baseline = document["baseline"]
    known = [name for name in metrics if not math.isnan(baseline["metrics"][name])]
    values = ", ".join(f"{name} {number(baseline['metrics'][name])}" for name in known)
    events = f"{baseline['events']:,} labelled events"
    if not baseline["ready"]:
        why = NEVER_ARMED.get(
            document["state"],
            f"it had {events} ({baseline['positives']:,} positive, {baseline['negatives']:,} "
            f"negative), {baseline['progress']:.0%} of what it needs",
        )
        advice = " Give a longer history, a shorter baseline.learn, or a baseline.file."
        if baseline["refusal"]:
            why = f"the baseline was refused, as {REFUSALS[baseline['refusal']]}"
            advice = ""
        if known:
            return f"From baseline.values: {values}. None was learned for other metrics: {why}."
        return (
            f"The monitor never armed, so only a floor could have raised an alert: {why}.{advice}"
        )
    if baseline["file"]:
        text = f"From {baseline['file']}, of {events}"
    else:
        text = f"Learned from {events}"
        if baseline["start"] is not None:
            text += f", {_time(baseline['start'])} to {_time(baseline['end'])}"
        text += "" if baseline["final"] else ", and still growing at the end"
    given = f" baseline.values sets {', '.join(baseline['given'])}." if baseline["given"] else ""
    return f"{text}{values and ': '}{values}.{given}"


def _alerts(alerts: list[Document], is_timed: bool) -> list[str]:
    lines = []
    for alert in alerts:
        segment = describe(list(alert["segment"]), tuple(alert["segment"].values()))
        version = "" if alert["version"] is None else f" of version {alert['version']!r}"
        end = "still firing"
        if alert["ending"]:
            end = f"{_when(alert, 'resolved', is_timed)} ({alert['ending']})"
        lines += [
            "",
            f"  {alert['metric']}{segment and ' for '}{segment}{version}",
            f"    start  {_when(alert, 'fired', is_timed)}",
            f"    end    {end}",
            f"    depth  {alert['depth']:.3f} against {alert['baseline']:.3f}",
            *wrap(alert["explanation"], "    ", "    "),
        ]
    return lines[1:]


def _when(alert: Document, change: str, is_timed: bool) -> str:
    row = f"row {alert[f'{change}_event']:,}"
    return f"{_time(alert[f'{change}_at'])}, {row}" if is_timed else row


def _windows(windows: Document) -> list[str]:
    rows = [
        [name, f"{window['labelled']:,}", *(number(window["metrics"][m]) for m in SHOWN_METRICS)]
        for name, window in windows.items()
    ]
    return table([["", "Labelled", *(METRICS[name].title for name in SHOWN_METRICS)], *rows])


def _time(seconds: float) -> str:
    return format_time(round(seconds * SECOND))
