"""The demo's view in the terminal."""

import math

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from monitor.core.report import Report
from monitor.core.series import SeriesReport
from monitor.segments.slots import Segment
from monitor.stats.metrics import METRICS

WINDOW = "10000"
SHOWN = [METRICS[name] for name in ("roc_auc", "precision", "recall")]


def headline(report: Report, decayed: bool) -> str:
    story = "fraudsters have adapted" if decayed else "the model is healthy"
    return f"{report.counters['events']:,} events. Simulation: {story}."


def line(report: Report, decayed: bool) -> str:
    """For output that is not a terminal."""
    values = ", ".join(f"{m.name} {_number(report.value(m, WINDOW))}" for m in SHOWN)
    firing = [alert.metric for alert in report.firing if not alert.segment and not alert.is_drift]
    alerts = f"ALERT FIRING: {', '.join(firing)}" if firing else "No alerts."
    return f"{headline(report, decayed)} Last 10,000: {values}. {alerts}"


def panel(report: Report, decayed: bool) -> RenderableType:
    table = Table(
        "Last 10,000", *(f"{m.title} (baseline)" for m in SHOWN), box=None, padding=(0, 2)
    )
    firing = {alert.key for alert in report.firing}
    rows: list[tuple[Segment, SeriesReport, int]] = [((), report.overall, 0)]
    if report.segments:
        rows += [(segment, report.segments, slot) for segment, slot in sorted(report.slots.items())]
    for segment, series, slot in rows:
        cells = []
        for metric in SHOWN:
            value = _number(metric.values(series.windows[WINDOW].sums)[slot])
            cell = f"{value} ({_number(series.baseline_values(metric)[slot])})"
            is_firing = (False, metric.name, segment) in firing
            cells.append(Text(f"{cell} ALERT", "bold red") if is_firing else Text(cell, "green"))
        table.add_row(" ".join(segment) or "all countries", *cells)
    alerts = [
        Text(f"\nAlert firing: {alert.explain(report.settings.segment_by)}", "red")
        for alert in report.firing
        if not alert.segment and not alert.is_drift
    ]
    return Group(Text(f"{headline(report, decayed)}\n", "bold"), table, *alerts[:1])


def _number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"
