"""The page as one file that needs no daemon and no network."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monitor.errors import InputError
from monitor.export.page.figures import NO_BINS, curves, definitions, figures, segment_table
from monitor.export.page.shell import self_contained
from monitor.export.shapes import Document
from monitor.settings import AlertSettings
from monitor.stats.metrics import METRICS
from monitor.stats.sums import WIDTH

if TYPE_CHECKING:  # importing these loads Numba
    from monitor.alerts.alert import Alert
    from monitor.core.history import Timeline
    from monitor.core.report import Report
    from monitor.segments.slots import Segment
    from monitor.stats.counts import Counts

CHARTED_SEGMENTS = 100  # the worst ones; the table has them all
WHOLE_FILE = "file"  # an evaluation's only window


def write_evaluation(
    path: str | Path,
    title: str,
    threshold: float,
    counts: "Counts",
    segment_by: Sequence[str],
    segments: Mapping["Segment", "Counts"],
    rejected: Mapping[str, int],
) -> None:
    """`counts` and each of `segments` are ranked, and of one series."""
    overall = figures(counts.sums[0])
    sums = np.array([own.sums[0] for own in segments.values()]).reshape(-1, WIDTH)
    no_baselines = dict.fromkeys(METRICS, np.full(len(sums), np.nan))
    table = segment_table(segments, sums, no_baselines, overall["metrics"])
    headline = list(AlertSettings().metrics)
    charted = {(): counts} | {key: segments[key] for key in _worst(table, headline[0])}
    series = [
        {"window": WHOLE_FILE, "segment": key}
        | figures(own.sums[0])
        | curves(own, NO_BINS, threshold)
        for key, own in charted.items()
    ]
    monitor = {
        "threshold": threshold,
        "segment_by": segment_by,
        "segments": len(segments),
        "alert_metrics": headline,
        "counters": {"labelled": overall["events"]},
        "rejected": dict(rejected),
        "windows": [{"window": WHOLE_FILE} | overall],
    }
    _write(path, title, "evaluation", monitor, series, {WHOLE_FILE: table})


def write_replay(
    path: str | Path, title: str, report: "Report", timeline: "Timeline", alerts: Iterable["Alert"]
) -> None:
    """`alerts` are all that fired, each in its last known state."""
    from monitor.export.page import documents

    past = [alert for alert in alerts if alert.resolved_at is not None]
    windows = list(report.overall.windows)
    tables = {window: documents.segments_document(report, window) for window in windows}
    alerted = [a.segment for a in (*report.firing, *past) if a.segment in report.slots]
    worst = _worst(tables[windows[0]], [*report.settings.alert_metrics, *METRICS][0])
    series = [
        documents.series_document(report, timeline, past, window, segment)
        | {"window": window, "segment": segment}
        for segment in [(), *list(dict.fromkeys(alerted + worst))[:CHARTED_SEGMENTS]]
        for window in windows
    ]
    _write(path, title, "replay", documents.monitor_document(report, {}, past), series, tables)


def _worst(table: Document, metric: str) -> list["Segment"]:
    shortfall = np.nan_to_num(table["metrics"][metric]["shortfall"], nan=-math.inf)
    return [table["segments"][row] for row in np.argsort(-shortfall)[:CHARTED_SEGMENTS]]


def _write(
    path: str | Path,
    title: str,
    kind: str,
    monitor: Document,
    series: list[Document],
    tables: Document,
) -> None:
    title = title.encode(errors="replace").decode()  # a file's name need not be valid text
    monitors = [{"name": title} | monitor]
    status = {"kind": kind, "title": title, "definitions": definitions(), "monitors": monitors}
    page = self_contained(title, {"status": status, "series": series, "segments": tables})
    try:
        Path(path).write_bytes(page.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
