"""The pieces of JSON that the page and the commands share. Imports no kernel.

Times are Unix seconds. An undefined value stays NaN here, and msgspec writes it as null.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from monitor.events import SECOND, Floats, Ints
from monitor.stats.metrics import METRICS
from monitor.stats.sums import OUTCOMES

if TYPE_CHECKING:
    from monitor.alerts.alert import Alert
    from monitor.stats.comparison import Difference

Document: TypeAlias = dict[str, Any]


def quality(sums: Floats, with_interval: Iterable[str]) -> Document:
    """Of one row of ranked sums."""
    return {
        "confusion": dict(zip(OUTCOMES, map(_short, sums.tolist()), strict=False)),
        "metrics": {name: float(metric.values(sums)) for name, metric in METRICS.items()},
        "intervals": {name: _interval(*METRICS[name].intervals(sums)) for name in with_interval},
    }


def difference(found: "Difference") -> Document:
    return {
        "main": found.main,
        "challenger": found.challenger,
        "difference": found.value,
        "interval": _interval(*found.interval),
        "too_few": found.too_few,
        "evidence": [round(n) if math.isfinite(n) else None for n in found.evidence],
    }


def alert(found: "Alert", segment_by: Sequence[str]) -> Document:
    return {
        "metric": found.metric,
        "segment": segment(found.segment, segment_by),
        "version": found.version,
        "pages": found.pages,
        "cause": found.cause,
        "against": found.against,
        "value": found.value,
        "interval": found.interval,
        "baseline": float(found.baseline),
        "expected": found.expected,
        "since": seconds(found.since),
        "fired_at": seconds(found.fired_at),
        "resolved_at": seconds(found.resolved_at),
        "ending": found.ending,
        "explanation": found.explain(segment_by),
    }


def segment(values: Sequence[str], segment_by: Sequence[str]) -> dict[str, str]:
    """Empty for the whole monitor."""
    return dict(zip(segment_by, values, strict=False))


def seconds(time: int | None) -> float | None:
    return None if time is None else _short(time / SECOND)


def curve_rows(tp: Floats, fp: Floats, even: int, top: int) -> Ints:
    """Which rows of running totals to draw, from the highest score down.

    At most `even` lie evenly along the ROC curve, and `top` more where the PR curve moves most.
    """
    if len(tp) <= even + top:
        return np.arange(len(tp))
    length = tp / (tp[-1] or 1) + fp / (fp[-1] or 1)
    spaced = np.searchsorted(length, np.linspace(0, length[-1], even))
    # With the row before each, a heavy tie is drawn as the straight line that it is.
    heavy = spaced[1:][np.diff(spaced) == 0] - 1
    dense = np.geomspace(1, len(tp), top).astype(np.int64) - 1  # ends at the last row
    return np.unique(np.concatenate([spaced, heavy, dense]).clip(0))


def _interval(low: Any, high: Any) -> tuple[float, float] | None:
    return None if np.isnan(low) else (float(low), float(high))


def _short(number: float) -> float:
    """A whole number is written without its ".0"."""
    return int(number) if number.is_integer() and abs(number) < 1 << 53 else number
