"""What the charts draw from a score histogram: the sweep of thresholds, and the distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.events import Floats
from monitor.export.shapes import curve_rows

EVEN_POINTS = 400  # of a sweep, spread evenly along the ROC curve
TOP_POINTS = 100  # further points among the top scores, where precision moves most
BARS = 40
TAIL = 0.002  # the share at each end that is folded into the outermost bar
CROWDED = 0.15  # a linear axis will not do if half of a class lies within this share of it
TICKS = 7


def sweep(bins: Floats, threshold: float) -> dict[str, list[float]]:
    """True and false positives at falling thresholds. Thinning leaves each point exact."""
    score, positives, negatives = bins[::-1].T
    tp = np.cumsum(positives)
    fp = np.cumsum(negatives)
    last_flagged = np.flatnonzero(score >= threshold)[-1:]
    rows = np.union1d(curve_rows(tp, fp, EVEN_POINTS, TOP_POINTS), last_flagged)
    return {"thresholds": score[rows].tolist(), "tp": tp[rows].tolist(), "fp": fp[rows].tolist()}


@dataclass(frozen=True)
class Scale:
    name: str
    to_axis: Callable[[Floats], Floats]
    to_score: Callable[[Floats], Floats]


LINEAR = Scale("linear", lambda score: score, lambda x: x)
LOG = Scale("log", np.log, np.exp)
LOG_ODDS = Scale("log-odds", lambda p: np.log(p) - np.log1p(-p), lambda x: 1 / (1 + np.exp(-x)))


def distribution(bins: Floats, baseline: Floats) -> dict[str, Any] | None:
    """Each class's share in bars of equal width, on a scale that keeps the scores apart."""
    if len(bins) == 0:
        return None
    classes = [
        (histogram[:, 0], weights)  # the scores, and one class's weight at each
        for histogram in (bins, baseline)
        for weights in histogram[:, 1:].T
        if weights.any()
    ]
    with np.errstate(all="ignore"):
        scale, low, high = _choose_scale(classes)
        edges = np.linspace(low, high, BARS + 1)
        return {
            "scale": scale.name,
            "edges": edges.tolist(),
            "edge_scores": scale.to_score(edges).tolist(),
            "ticks": _ticks(scale, low, high),
            "window": _shares(bins, scale, edges),
            "baseline": _shares(baseline, scale, edges),
        }


def _quantiles(score: Floats, weight: Floats, shares: Sequence[float]) -> Floats:
    mass = np.cumsum(weight)
    found: Floats = score[np.searchsorted(mass, mass[-1] * np.array(shares))]
    return found


def _choose_scale(classes: list[tuple[Floats, Floats]]) -> tuple[Scale, float, float]:
    """The scale, and the ends of the axis on it."""
    marks = np.array([_quantiles(*c, (TAIL, 0.25, 0.75, 1 - TAIL)) for c in classes])
    low = float(marks.min())
    high = float(marks.max())
    if low == high:
        margin = abs(low) / 2 or 0.5
        return LINEAR, low - margin, high + margin
    narrowest_middle_half = (marks[:, 2] - marks[:, 1]).min()
    if low >= 0 and narrowest_middle_half < CROWDED * (high - low):
        scale = LOG_ODDS if high <= 1 else LOG
        # Scores of exactly 0 or 1 have no place on these scales, and join the outermost bars.
        axes = [(scale.to_axis(score), weight) for score, weight in classes]
        inner = [(x[np.isfinite(x)], weight[np.isfinite(x)]) for x, weight in axes]
        ends = np.array([_quantiles(x, w, (TAIL, 1 - TAIL)) for x, w in inner if w.any()])
        is_wide = ends.size and np.ptp(ends) > np.log(100)
        if is_wide and max(len(x) for x, _ in inner) > BARS:
            return scale, float(ends.min()), float(ends.max())
    return LINEAR, low, high


def _shares(bins: Floats, scale: Scale, edges: Floats) -> dict[str, list[float] | None]:
    """Each class's share in each bar. Scores beyond the axis join the outermost bars."""
    scores = np.maximum(bins[:, 0], scale.to_score(edges[:1]))
    x = np.clip(scale.to_axis(scores), edges[0], edges[-1])
    x[np.isnan(x)] = edges[-1]
    found: dict[str, list[float] | None] = {}
    for name, weight in ("positive", bins[:, 1]), ("negative", bins[:, 2]):
        if not (total := weight.sum()):
            found[name] = None
            continue
        if len(x) <= 2 * BARS:  # a few distinct scores stay where they are
            mass = np.histogram(x, edges, weights=weight)[0]
        else:
            # A bin is spread over the scores around it, or thin tails would show false gaps.
            between = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
            below = np.interp(edges[1:-1], between, np.concatenate([[0], np.cumsum(weight)]))
            mass = np.diff(below, prepend=0, append=total)
        found[name] = (mass / total).round(5).tolist()
    return found


def _ticks(scale: Scale, low: float, high: float) -> list[tuple[float, float]]:
    """Places on the axis with the round scores that they stand for; none for a linear axis."""
    if scale is LINEAR:
        return []
    scores: Floats = np.array([float(f"1e{power}") for power in range(-300, 300)])
    if scale is LOG_ODDS:
        scores = np.concatenate([scores[scores < 1], [0.5], 1 - 0.1 ** np.arange(1, 13)])
    places = scale.to_axis(scores)
    rows = np.flatnonzero((places >= low) & (places <= high))
    return [(float(places[i]), float(scores[i])) for i in rows[:: len(rows) // (TICKS + 1) + 1]]
