"""An evaluation's document, for people."""

import math

from monitor.alerts.alert import describe
from monitor.export.shapes import Document
from monitor.offline.layout import amount, bullets, number, section, table
from monitor.stats.metrics import METRICS

SHOWN_METRICS = ["roc_auc", "average_precision", "precision", "recall", "f1", "accuracy"]
SHOWN_METRICS += ["specificity", "false_positive_rate", "mcc", "prevalence", "flag_rate"]
SHOWN_SEGMENTS = 50
GOALS = {
    "best_f1": "Best F1",
    "min_precision": "Precision at least {:g}",
    "min_recall": "Recall at least {:g}",
    "max_fpr": "False positive rate at most {:g}",
}


def as_text(title: str, document: Document, skipped: list[str]) -> str:
    unused = {
        "without a label": document["unlabelled"],
        "skipped": sum(document["rejected"].values()),
    }
    rest = "".join(f", {rows:,} {what}" for what, rows in unused.items() if rows)
    lines = [f"{title}: {document['labelled']:,} labelled events{rest}"]
    lines += bullets("Skipped rows", skipped)
    lines += section(
        f"Confusion matrix, flagging scores of {document['threshold']!r} and up",
        _confusion(document["confusion"]),
    )
    lines += section("Metrics", _metrics(document))
    lines += section("Thresholds", _thresholds(document["thresholds"]))
    lines += section("Segments, largest first", _segments(document["segments"]))
    for name, compared in document["challengers"].items():
        title = f"Challenger {name!r}, paired over {compared['events']:,} events"
        lines += section(title, _challenger(compared["metrics"]))
    return "\n".join(lines + bullets("Notes", document["notes"]))


def _confusion(cells: Document) -> list[str]:
    tp, fp, fn, tn = cells.values()
    rows = {"Positive": (tp, fn), "Negative": (fp, tn), "Total": (tp + fp, fn + tn)}
    body = [[name, *map(amount, (*row, sum(row)))] for name, row in rows.items()]
    return table([["", "Flagged", "Not flagged", "Total"], *body])


def _metrics(document: Document) -> list[str]:
    rows = [
        [
            METRICS[name].title,
            number(document["metrics"][name]),
            _range(document["intervals"].get(name)),
        ]
        for name in SHOWN_METRICS
    ]
    return table([["", "Value", "95% interval"], *rows])


def _thresholds(choices: list[Document]) -> list[str]:
    columns = {
        "Precision": "precision",
        "Recall": "recall",
        "FPR": "false_positive_rate",
        "F1": "f1",
    }
    rows = [["", "Threshold", *columns]]
    for choice in choices:
        cells = ["none", *[""] * len(columns)]
        if choice["threshold"] is not None:
            cells = [repr(choice["threshold"]), *(number(choice[key]) for key in columns.values())]
        rows.append([GOALS[choice["goal"]].format(choice["limit"]), *cells])
    return table(rows)


def _segments(segments: list[Document]) -> list[str]:
    names = ["precision", "recall", "prevalence"]
    rows = [["", "Events", "ROC AUC", "95% interval", *(METRICS[name].title for name in names)]]
    for each in sorted(segments, key=lambda each: -each["labelled"])[:SHOWN_SEGMENTS]:
        name = describe(list(each["segment"]), tuple(each["segment"].values()))
        auc = number(each["metrics"]["roc_auc"]), _range(each["intervals"]["roc_auc"])
        rows.append(
            [name, f"{each['labelled']:,}", *auc, *(number(each["metrics"][n]) for n in names)]
        )
    hidden = len(segments) - SHOWN_SEGMENTS
    more = [f"  and {hidden:,} more, which --json lists"] if hidden > 0 else []
    return table(rows) + more if segments else []


def _challenger(metrics: Document) -> list[str]:
    rows = [["", "Main", "Challenger", "Difference", "95% interval", "Z", "p"]]
    for name, row in metrics.items():
        values = [number(row[key]) for key in ("main", "challenger", "difference")]
        test = ["", ""] if math.isnan(row["z"]) else [number(row["z"]), f"{row['p']:.3g}"]
        interval = _range(row["interval"])
        if row["too_few"]:
            interval = "too few ({:,.0f} and {:,.0f})".format(*row["evidence"])
        rows.append([METRICS[name].title, *values, interval, *test])
    return table(rows)


def _range(bounds: tuple[float, float] | None) -> str:
    return " to ".join(map(number, bounds)) if bounds else ""
