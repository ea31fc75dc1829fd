"""`Report`: what a monitor knows at one moment. It never changes, so any thread may read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from monitor.alerts.alert import Alert, Shortfall
from monitor.alerts.arrays import GATHERING
from monitor.alerts.baseline import Baseline
from monitor.core.series import Learning, SeriesReport
from monitor.events import Floats, Ints
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.comparison import Comparison
from monitor.stats.counts import Counts
from monitor.stats.drift import DISTANCES
from monitor.stats.metrics import METRICS, Metric

State = Literal["no_events", "all_filtered", "no_labels", "one_class", "learning", "armed"]
STATES: tuple[State, ...] = get_args(State)

NO_DATA, LABELS_STALLED = "no_data", "labels_stalled"


@dataclass(frozen=True)
class LabelReport:
    """The label join. Times and durations are microseconds."""

    pending: int  # predictions that have not matured
    waiting_labels: int  # labels that have met no prediction yet
    coverage: float | None  # the share of lately matured predictions that had a label
    counters: Mapping[str, int]
    rejected: Mapping[str, int]  # label records, by reason
    delay_bounds: Sequence[int]
    delay_counts: Sequence[int]  # up to each bound, and then the rest; not cumulative
    delay_sum: int
    mature_after: int
    suggested_mature_after: int | None
    matured_until: int  # predictions up to this time have been judged; 0 if none
    judging_starts: int | None  # when the first prediction matures, until it has
    provisional: Mapping[str, Counts]  # by window: labelled but not matured, and so biased


@dataclass(frozen=True)
class Report:
    settings: MonitorSettings
    state: State
    has_positives: bool  # among all labels so far
    clock: int  # the newest event time; 0 before the first event
    idle: int  # how long there has been nothing to read since
    counters: Mapping[str, int]  # "events", "labelled", "late", "filtered", "overflowed"
    rejected: Mapping[str, int]  # by reason
    overall: SeriesReport
    predictions: SeriesReport  # labelled or not
    segments: SeriesReport | None
    slots: Mapping[Segment, int]  # the segments in view, and their series in `segments`
    learning: Learning
    firing: Sequence[Alert]
    past: Sequence[Alert]  # the latest that ended, oldest first
    silences: Mapping[str, bool]  # alerts on missing input, such as NO_DATA
    worse_than_previous: Sequence[Shortfall]  # this baseline against the one it replaced
    worse_than_overall: Sequence[Shortfall]  # new segments against the overall baseline
    comparisons: Sequence[Comparison]
    estimated: Mapping[str, Counts]  # by window: from scores alone, while labels are awaited
    estimate_warnings: Sequence[Shortfall]
    labels: LabelReport | None = None

    def track_for(self, metric: Metric) -> SeriesReport:
        return self.predictions if metric.name == "flag_rate" else self.overall

    def value(self, metric: Metric, window: str) -> float:
        return float(metric.values(self.track_for(metric).windows[window].sums[0]))

    def baseline(self, metric: Metric) -> float:
        return float(self.track_for(metric).baseline_values(metric)[0])

    def expected(self, metric: Metric, window: str, times: Ints | None = None) -> Floats:
        """The baseline as the rhythm moves it, over a window that ends at each of these times.

        Left out, the one time is where the window ends now.
        """
        return np.full(1 if times is None else len(times), self.baseline(metric))

    def values(self, window: str) -> dict[str, float]:
        return {name: self.value(metric, window) for name, metric in METRICS.items()}

    def drift(self, window: str) -> dict[str, float]:
        track = self.predictions
        baseline: Floats = np.empty((0, 3))
        if track.phases[0] != GATHERING:
            baseline = track.baselines.bins
        bins = track.windows[window].bins
        return {name: distance(bins, baseline) for name, (distance, _) in DISTANCES.items()}


def learned_baseline(report: Report) -> Baseline | None:
    """A monitor's armed baselines, in a form that can be written to a file."""
    if report.overall.phases[0] == GATHERING:
        return None
    segments = {}
    if track := report.segments:
        armed = (track.phases != GATHERING).tolist()
        segments = {key: track.baselines[slot] for key, slot in report.slots.items() if armed[slot]}
    settings, labelled, predictions = report.settings, report.overall, report.predictions
    return Baseline(
        settings.threshold, labelled.baselines, predictions.baselines, settings.segment_by, segments
    )
