"""Alerts as values that can explain themselves."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from monitor.alerts.significance import OneLook
from monitor.events import SECOND
from monitor.segments.slots import Segment
from monitor.stats.counts import Counts
from monitor.stats.metrics import Metric

MOVED_KS = 0.05  # beyond sampling noise, a distance that counts as "scores moved"

# Why a metric is below its baseline. Drift warnings, which see no labels, have the cause "scores".
# "retired_version" stands for "model" once the version that was worse no longer serves.
Cause = Literal["model", "prevalence", "mix", "scores", "retired_version"]

# "escalated" ends a warning whose metric now pages. "retracted" ends an alert on a period whose
# labels turned out to be in doubt.
Ending = Literal["recovered", "retired", "reset", "escalated", "retracted"]


class Shortfall(Struct, frozen=True):
    """A metric that is significantly worse than something it was compared with."""

    metric: str
    segment: Segment
    value: float
    reference: float


class Alert(Struct, frozen=True):
    metric: str
    segment: Segment
    is_drift: bool  # a signal that needs no labels: it warns rather than pages
    against: Literal["baseline", "floor"]
    value: float  # over the span that fired
    interval: tuple[float, float] | None
    baseline: float  # or the floor
    depth: float  # the worst value since
    span_events: int
    since: int  # when that span began
    fired_at: int
    prevalence: tuple[float, float] | None  # from, to; if it moved
    score_distance: float | None  # KS distance from the baseline; None if there is no baseline
    scores_moved: bool
    worst_segments: tuple[Shortfall, ...] = ()
    resolved_at: int | None = None
    ending: Ending | None = None
    cause: Cause = "model"
    expected: float | None = None  # the level that it was held to, if that is not the baseline
    version: str | None = None  # of the model, if the alert is about one version

    @property
    def pages(self) -> bool:
        """Everything else is a warning."""
        return self.cause == "model" or (
            self.against == "floor" and self.cause != "retired_version"
        )

    @property
    def key(self) -> tuple[object, ...]:
        """No two alerts with the same key fire at once."""
        key = self.is_drift, self.metric, self.segment
        return key if self.version is None else (*key, self.version)

    def explain(self, segment_by: Sequence[str]) -> str:
        where = f" for {describe(segment_by, self.segment)}" if self.segment else ""
        if self.version is not None:
            where += f" of version {self.version!r}"
        text = f"{self.metric}{where} is {self.value:.3f}"
        if self.interval:
            text += f" (95% interval {self.interval[0]:.3f} to {self.interval[1]:.3f})"
        text += f" against a {self.against} of {self.baseline:.3f}, over a span of"
        text += f" {self.span_events:,} events since {format_time(self.since)}."
        if self.expected is not None:
            what = "these hours and this traffic" if self.pages else "these hours"
            text += f" For {what}, {self.expected:.3f} was expected."
        if self.is_drift:
            return text
        if self.cause == "mix":
            text += " The mix of segments changed, which explains the drop."
        if self.prevalence:
            text += f" Prevalence changed from {self.prevalence[0]:.3g} to {self.prevalence[1]:.3g}"
            text += ", which explains the drop." if self.cause == "prevalence" else "."
        elif self.score_distance is not None:
            text += " Prevalence held."
        if self.score_distance is not None:
            is_unclear = self.score_distance > MOVED_KS
            verb = "moved" if self.scores_moved else "may have moved" if is_unclear else "held"
            text += f" Scores {verb} (KS distance {self.score_distance:.2f})."
        if self.worst_segments:
            worst = (
                f"{describe(segment_by, s.segment)} {s.value:.3f} against {s.reference:.3f}"
                for s in self.worst_segments
            )
            text += f" Worst segments: {'; '.join(worst)}."
        return text


# Alerts that fired or ended, each with the row of the added events at which it did (-1: none).
Changes = list[tuple[int, Alert]]


def shortfalls(
    metrics: Sequence[Metric], counts: Counts, slots: Mapping[Segment, int], reference: Counts
) -> list[Shortfall]:
    """Which of these series of `counts` are significantly worse than the one of `reference`."""
    found = []
    for metric in metrics:
        values = metric.values(counts.sums)
        limit = float(metric.values(reference.sums[0]))
        look = OneLook(metric, reference.sums[0])
        for segment, slot in slots.items():
            is_lower = metric.better * (limit - values[slot]) > metric.min_drop
            if is_lower and look.shortfall(counts.sums[slot]) > 1:
                found.append(Shortfall(metric.name, segment, float(values[slot]), limit))
    return found


def describe(segment_by: Sequence[str], segment: Segment) -> str:
    """With values quoted and escaped, so that they cannot forge a log line."""
    return ", ".join(f"{name}={value!r}" for name, value in zip(segment_by, segment, strict=True))


def format_time(time: int) -> str:
    return datetime.fromtimestamp(time // SECOND, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
