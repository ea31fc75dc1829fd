"""The parts of the page's documents that need only counts."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from monitor.events import Floats
from monitor.export.page.scores import distribution, sweep
from monitor.export.shapes import Document, quality
from monitor.stats.metrics import (
    DRIFT_SIGNALS,
    METRICS,
    MIN_EVIDENCE,
    Metric,
    rarer_class,
)
from monitor.stats.sums import COUNT

if TYPE_CHECKING:  # importing it loads Numba
    from monitor.stats.counts import Counts

CHARTED = METRICS | DRIFT_SIGNALS
WITH_INTERVAL = [name for name, metric in METRICS.items() if metric.has_interval]
DIGITS = 5  # in long columns, which are only drawn or ranked
NO_BINS = np.empty((0, 3))


def definitions() -> Document:
    directions = {1: "higher", -1: "lower", 0: "steady"}
    return {
        name: {"title": metric.title, "help": metric.help, "better": directions[metric.better]}
        for name, metric in CHARTED.items()
    }


def figures(sums: Floats) -> Document:
    """Of one row of ranked sums."""
    return {"events": round(sums[COUNT]), **quality(sums, WITH_INTERVAL)}


def curves(counts: "Counts", baseline: Floats, threshold: float) -> Document:
    return {
        "sweep": sweep(counts.bins, threshold),
        "baseline_sweep": sweep(baseline, threshold),
        "scores": distribution(counts.bins, baseline),
    }


def columns(metric: Metric, sums: Floats) -> Document:
    """A metric for many rows of sums, with its interval if it has one."""
    found = {"value": metric.values(sums)}
    if metric.has_interval:
        found["lower"], found["upper"] = metric.intervals(sums)
    return {name: column.round(DIGITS).tolist() for name, column in found.items()}


def segment_table(
    segments: Iterable[tuple[str, ...]],
    sums: Floats,
    baselines: Mapping[str, Floats],
    overall: Mapping[str, float],
) -> Document:
    """Columns for the metrics in `baselines`. A segment without one is held to `overall`."""
    metrics = {}
    for name, own in baselines.items():
        metric = METRICS[name]
        reference = np.where(np.isnan(own), overall[name], own)
        evidence = rarer_class(sums) if metric.formula else metric.evidence(sums)
        too_few = evidence < MIN_EVIDENCE
        shortfall = np.where(too_few, np.nan, _sure_shortfall(metric, sums, reference))
        metrics[name] = columns(metric, sums) | {
            "baseline": own.round(DIGITS).tolist(),
            "overall": overall[name],
            "shortfall": shortfall.round(DIGITS).tolist(),
            "too_few": too_few.tolist(),
        }
    events = sums[:, COUNT].round().astype(np.int64).tolist()
    return {"segments": list(segments), "events": events, "metrics": metrics}


def _sure_shortfall(metric: Metric, sums: Floats, reference: Floats) -> Floats:
    """How much worse even the better end of the interval is, so tiny segments do not lead."""
    low, high = (metric.values(sums),) * 2 if metric.formula else metric.intervals(sums)
    too_low = reference - high
    too_high = low - reference
    return {1: too_low, -1: too_high, 0: np.maximum(too_low, too_high)}[metric.better]
