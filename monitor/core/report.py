"""`Report`: what a monitor knows at one moment. It never changes, so any thread may read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from monitor.alerts.alert import Alert, Shortfall
from monitor.alerts.baseline import Baseline
from monitor.alerts.baseline_status import Learning
from monitor.core.event_times import Backfill
from monitor.core.series import SeriesReport
from monitor.core.versions import VersionsReport
from monitor.events import Floats, Ints
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings, Span
from monitor.stats.comparison import Comparison
from monitor.stats.counts import Counts
from monitor.stats.drift import DISTANCES
from monitor.stats.metrics import METRICS, Metric
from monitor.stats.sums import END, START

State = Literal["no_events", "all_filtered", "no_labels", "one_class", "learning", "armed"]
STATES: tuple[State, ...] = get_args(State)

NO_DATA = "no_data"
LABELS_STALLED = "labels_stalled"


@dataclass(frozen=True)
class DoubtedPeriod:
    """Predictions whose labels are in doubt, and which baselines and alerts therefore leave out."""

    start: int
    end: int
    was_judged: bool  # then it was taken out again, and the windows still hold it
    is_recent: bool  # found within the last day of real time
    explanation: str  # whole sentences for the user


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
    doubts: Sequence[DoubtedPeriod] = ()  # the latest, oldest first


@dataclass(frozen=True)
class Report:
    settings: MonitorSettings
    state: State
    has_positives: bool  # among all labels so far
    clock: int  # the newest event time that is no stray; 0 before the first event
    idle: int  # how long there has been nothing to read since
    counters: Mapping[str, int]  # events, labelled, late, backfilled, filtered, overflowed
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
    backfill: Backfill | None  # that came lately
    versions: VersionsReport | None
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
        group = self.track_for(metric)
        sums = group.windows[window].sums[0]
        duration = Span.parse(window).duration or int(sums[END] - sums[START])
        if times is None:
            # With delayed labels, the labelled windows end where predictions have matured.
            labels = self.labels if group is self.overall else None
            times = np.array([labels.matured_until if labels else self.clock + self.idle])
        return group.reference.expected(metric, times, duration)

    def values(self, window: str) -> dict[str, float]:
        return {name: self.value(metric, window) for name, metric in METRICS.items()}

    def drift(self, window: str) -> dict[str, float]:
        group = self.predictions
        baseline: Floats = np.empty((0, 3))
        if group.reference.is_armed[0]:
            baseline = group.baselines.bins
        bins = group.windows[window].bins
        return {name: distance(bins, baseline) for name, (distance, _) in DISTANCES.items()}


def learned_baseline(report: Report) -> Baseline | None:
    """A monitor's armed baselines, in a form that can be written to a file."""
    if not report.overall.reference.is_armed[0]:
        return None
    segments = {}
    if group := report.segments:
        armed = group.reference.is_armed.tolist()
        segments = {key: group.baselines[slot] for key, slot in report.slots.items() if armed[slot]}
    settings = report.settings
    labelled = report.overall
    predictions = report.predictions
    return Baseline(
        settings.threshold, labelled.baselines, predictions.baselines, settings.segment_by, segments
    )
