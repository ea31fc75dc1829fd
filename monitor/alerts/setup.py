"""`AlertSetup`: a monitor's alert groups, built from its settings and its baseline file.

A file with times is also a history, and is read twice. The first reading learns its rhythm and
wobble. The second is a rehearsal: knowing those, it notes the strongest alarm in spans of each
length. The user has called this period healthy, so only a stronger alarm fires later.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from monitor.alerts.arrays import WEEK_HOURS, Geometry
from monitor.alerts.baseline import BASELINE_BINS, SEGMENT_BASELINE_BINS, Baseline, History, Plan
from monitor.alerts.baseline_learning import ARM_PER_CLASS
from monitor.alerts.checks import NO_CHECK, Check, plan_checks
from monitor.alerts.detector import Detector, Lesson
from monitor.alerts.group import AlertGroup, FromFile
from monitor.events import DAY
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.counts import Batch
from monitor.stats.metrics import DRIFT_SIGNALS, METRICS, MIN_EVIDENCE, Metric, cells
from monitor.stats.sums import AP, AUC, TP
from monitor.windows.clock import EventClock

MAX_VERSIONS = 16
ARM_PREDICTIONS = 1000  # for the drift signals, which have no classes to count
FINAL_EVENTS = 50_000
FINAL_DURATION = DAY
FINAL_PER_CLASS = 500  # with fewer, the baseline's own error would hide a drop of 0.05 in AUC

DRIFT_BUDGET = 0.05  # the share of false alarms left to the drift signals
DRIFT_LEVEL = 2  # drift is looked for every four steps, as it is in no hurry

# Grouping lowers a span's AUC by up to 0.001 with 64 bins, and 0.002 with 32. It would move average
# precision by more than its `min_drop`, so that metric gets FINE_BINS.
WHOLE = Geometry(20, 64, BASELINE_BINS // 4, BASELINE_BINS, WEEK_HOURS)
FEW_SEGMENTS = Geometry(20, 64, 64, SEGMENT_BASELINE_BINS, WEEK_HOURS)
MANY_SEGMENTS = Geometry(12, 32, 48, SEGMENT_BASELINE_BINS // 2, WEEK_HOURS // 3)
MOST_FEW_SEGMENTS = 500
FINE_BINS = 512

Lessons = Mapping[Segment, Lesson]


class AlertSetup:
    def __init__(self, settings: MonitorSettings, file: Baseline | None) -> None:
        self._settings = settings
        self._is_rehearsing = False
        self._for_drift = self._for_overall = self._for_segments = FromFile()
        if file:
            self._for_drift = FromFile({(): file.predictions})
            self._for_overall = FromFile({(): file.labelled}, segments=file.segments)
            self._for_segments = FromFile(file.segments if settings.segment_by else {})
        if file and file.history:
            self._is_rehearsing = True
            self._use_lessons(self._read(file.history))
            self._use_lessons(self._read(file.history))
            self._is_rehearsing = False

    def drift(self) -> AlertGroup:
        return AlertGroup(self._drift_detector(1), [()], self._settings.threshold, self._for_drift)

    def overall(self) -> AlertGroup:
        detector = self._overall_detector(1)
        return AlertGroup(detector, [()], self._settings.threshold, self._for_overall)

    def segments(self, keys: Sequence[Segment]) -> AlertGroup:
        """Segments learn their own baselines, unless the file has them."""
        settings = self._settings
        checks = self._quality_checks({}, has_mix=False)
        is_few = settings.max_segments <= MOST_FEW_SEGMENTS
        geometry = _fine_enough(FEW_SEGMENTS if is_few else MANY_SEGMENTS, checks)
        plan = self._quality_plan(checks, exactly=False)
        detector = Detector(checks, max(settings.max_segments + 1, len(keys)), geometry, plan)
        return AlertGroup(detector, keys, settings.threshold, self._for_segments)

    def version_quality(self, keys: Sequence[Segment], overall: AlertGroup) -> AlertGroup:
        """Each version is held to the baseline of `overall`, which must get the events first."""
        detector = self._overall_detector(MAX_VERSIONS, learns=False)
        threshold = self._settings.threshold
        return AlertGroup(detector, keys, threshold, FromFile(), by_version=True, leader=overall)

    def version_drift(self, keys: Sequence[Segment]) -> AlertGroup:
        """Each version learns its own scores."""
        detector = self._drift_detector(MAX_VERSIONS)
        return AlertGroup(detector, keys, self._settings.threshold, FromFile(), by_version=True)

    def _overall_detector(self, capacity: int, *, learns: bool = True) -> Detector:
        settings = self._settings
        checks = self._quality_checks(settings.baseline.values, has_mix=bool(settings.segment_by))
        # Segments may well have no true positives. The whole model should not.
        needs_true_positives = any(c.is_learned and c.metric.hits == cells(TP) for c in checks)
        plan = self._quality_plan(checks, exactly=True)
        plan = dataclasses.replace(plan, needs_true_positives=needs_true_positives, learns=learns)
        if not learns:
            plan = dataclasses.replace(plan, raising_check=NO_CHECK)
        return Detector(checks, capacity, self._whole(checks), plan, settings.baseline.values)

    def _drift_detector(self, capacity: int) -> Detector:
        checks = plan_checks(list(map(self._tuned, DRIFT_SIGNALS.values())), {}, {}, has_mix=False)
        ways = 2 * len(DRIFT_SIGNALS)  # a move either way counts
        plan = self._plan(DRIFT_BUDGET / ways, exactly=True, labelled=False)
        plan = dataclasses.replace(plan, first_level=DRIFT_LEVEL)
        return Detector(checks, capacity, self._whole(checks), plan)

    def _whole(self, checks: Sequence[Check]) -> Geometry:
        """A baseline of a stated length is as accurate as a window, so its steps are kept fine."""
        pool_bins = BASELINE_BINS if self._settings.baseline.learn else WHOLE.pool_bins
        return _fine_enough(dataclasses.replace(WHOLE, pool_bins=pool_bins), checks)

    def _quality_checks(self, values: Mapping[str, float], *, has_mix: bool) -> list[Check]:
        alerts = self._settings.alerts
        metrics = [self._tuned(METRICS[name]) for name in self._settings.alert_metrics]
        floor_only = {name: math.nan for name in alerts.floor if name not in alerts.metrics}
        return plan_checks(metrics, {**values, **floor_only}, alerts.floor, has_mix=has_mix)

    def _tuned(self, metric: Metric) -> Metric:
        """A user who wants to hear of smaller drops wants that on the first day too."""
        min_drop = self._settings.alerts.min_drop.get(metric.name, metric.min_drop)
        allowance = metric.allowance * min(1, min_drop / metric.min_drop)
        return dataclasses.replace(metric, min_drop=min_drop, allowance=allowance)

    def _quality_plan(self, checks: Sequence[Check], *, exactly: bool) -> Plan:
        settings = self._settings
        # Half of the budget goes to the overall series and half to the segments.
        share = (1 - DRIFT_BUDGET) / (2 if settings.segment_by else 1)
        limits = max(1, len(settings.alerts.metrics) + len(settings.alerts.floor))
        plan = self._plan(share / limits, exactly=exactly, labelled=True)
        # AUC says best whether the model itself is better, so it comes first where it is watched.
        learned = [c for c, check in enumerate(checks) if check.is_learned and check.metric.better]
        learned.sort(key=lambda c: checks[c].metric.column != AUC)
        if learned and settings.baseline.learn is None:
            return dataclasses.replace(plan, raising_check=learned[0])
        return plan

    def _plan(self, budget: float, *, exactly: bool, labelled: bool) -> Plan:
        """To learn `exactly` the length that the user asked for, or else to arm early and grow."""
        learn = self._settings.baseline.learn
        rate = budget / self._settings.alerts.false_alarm_every
        if learn and exactly:
            return Plan(
                arm_events=learn.events,
                arm_duration=learn.duration,
                arm_per_class=MIN_EVIDENCE if labelled else 0,
                rehearses=self._is_rehearsing,
                false_alarm_rate=rate,
            )
        return Plan(
            arm_events=0 if labelled else ARM_PREDICTIONS,
            arm_per_class=ARM_PER_CLASS if labelled else 0,
            final_events=learn.events if learn else FINAL_EVENTS,
            final_duration=learn.duration if learn else FINAL_DURATION,
            final_per_class=FINAL_PER_CLASS if labelled and not learn else 0,
            rehearses=self._is_rehearsing,
            false_alarm_rate=rate,
        )

    def _read(self, history: History) -> list[Lessons]:
        """Run the history through groups that fire nothing: for drift, overall and segments."""
        keys = list(self._for_segments.counts)
        slots = {key: slot for slot, key in enumerate(keys)}
        groups = drift, overall, segments = self.drift(), self.overall(), self.segments(keys)
        threshold = self._settings.threshold
        event_clock = EventClock()  # as the monitor's, so that steps are cut where it will cut them
        for events in filter(len, history()):
            readings = event_clock.advance(events.time)
            batch = Batch(dataclasses.replace(events, time=readings.time), threshold)
            clock = readings.reading
            now = int(clock[-1])
            drift.add(batch, batch.one_group, clock, now)
            rows, labelled = batch.labelled
            overall.add(labelled, labelled.one_group, clock[rows], now)
            if keys and (segment := labelled.events.segment) is not None:
                slot = np.array([slots.get(key, -1) for key in segment.values])[segment.codes]
                known = np.flatnonzero(slot >= 0)
                segments.add(
                    Batch(labelled.events[known], threshold), slot[known], clock[rows][known], now
                )
        for group in groups:
            group.settle(event_clock.reading + DAY)
        return [group.lessons() for group in groups]

    def _use_lessons(self, found: list[Lessons]) -> None:
        drift, overall, segments = found
        self._for_drift = _with_lessons(self._for_drift, drift)
        self._for_overall = _with_lessons(self._for_overall, overall)
        self._for_segments = _with_lessons(self._for_segments, segments)


def _with_lessons(file: FromFile, lessons: Lessons) -> FromFile:
    """Of the rehearsal only the alarms are kept, so that the monitor starts as it did."""
    if not file.lessons:
        for lesson in lessons.values():
            lesson.wobble["rehearsed"] = 0
        return dataclasses.replace(file, lessons=lessons)
    for key, lesson in file.lessons.items():
        lesson.wobble["rehearsed"] = lessons[key].wobble["rehearsed"][: len(lesson.wobble)]
    return file


def _fine_enough(geometry: Geometry, checks: Sequence[Check]) -> Geometry:
    if all(check.metric.column != AP for check in checks):
        return geometry
    pool_bins = max(geometry.pool_bins, SEGMENT_BASELINE_BINS)
    baseline_bins = max(geometry.baseline_bins, SEGMENT_BASELINE_BINS)
    return dataclasses.replace(
        geometry, block_bins=FINE_BINS, pool_bins=pool_bins, baseline_bins=baseline_bins
    )
