"""`AlertSetup`: a monitor's alert groups, built from its settings and its baseline file."""

import dataclasses
import math
from collections.abc import Sequence

from monitor.alerts.baseline import BASELINE_BINS, SEGMENT_BASELINE_BINS, Baseline, plan_learning
from monitor.alerts.detector import Detector
from monitor.alerts.group import AlertGroup
from monitor.segments.slots import Segment
from monitor.settings import MonitorSettings
from monitor.stats.counts import Counts
from monitor.stats.metrics import DRIFT_SIGNALS, METRICS

DRIFT_BUDGET = 0.05
DRIFT_LEVEL = 2


class AlertSetup:
    def __init__(self, settings: MonitorSettings, file: Baseline | None) -> None:
        self._settings = settings
        self._file = file

    def drift(self) -> AlertGroup:
        given: dict[Segment, Counts] = {(): self._file.predictions} if self._file else {}
        return AlertGroup(_drift_watch(self._settings), [()], self._settings.threshold, given)

    def overall(self) -> AlertGroup:
        given: dict[Segment, Counts] = {(): self._file.labelled} if self._file else {}
        detector = _quality_watch(self._settings, for_segments=False)
        return AlertGroup(detector, [()], self._settings.threshold, given)

    def segments(self, keys: Sequence[Segment]) -> AlertGroup:
        given = self._file.segments if self._file else {}
        detector = _quality_watch(self._settings, for_segments=True)
        return AlertGroup(detector, keys, self._settings.threshold, given)


def _quality_watch(settings: MonitorSettings, *, for_segments: bool) -> Detector:
    alerts = settings.alerts
    metrics = [
        dataclasses.replace(
            metric,
            min_drop=(min_drop := alerts.min_drop.get(metric.name, metric.min_drop)),
            allowance=metric.allowance * min(1, min_drop / metric.min_drop),
        )
        for metric in map(METRICS.__getitem__, settings.alert_metrics)
    ]
    given = {name: math.nan for name in alerts.floor if name not in alerts.metrics}
    if for_segments:
        watch = Detector(
            metrics, settings.max_segments + 1, SEGMENT_BASELINE_BINS, given, alerts.floor
        )
    else:
        watch = Detector(metrics, 1, BASELINE_BINS, settings.baseline.values | given, alerts.floor)
    plan_learning(watch.plan, settings.baseline.learn, exactly=not for_segments, labelled=True)
    # Half of the budget goes to the overall series and half to the segments.
    share = (1 - DRIFT_BUDGET) / (2 if settings.segment_by else 1)
    tests = max(1, len(alerts.metrics) + len(alerts.floor))
    watch.plan["false_alarm_rate"] = share / tests / alerts.false_alarm_every
    return watch


def _drift_watch(settings: MonitorSettings) -> Detector:
    watch = Detector(list(DRIFT_SIGNALS.values()), 1, BASELINE_BINS, {}, {})
    plan_learning(watch.plan, settings.baseline.learn, exactly=True, labelled=False)
    watch.plan["first_level"] = DRIFT_LEVEL
    tests = 2 * len(DRIFT_SIGNALS)  # a move either way counts
    watch.plan["false_alarm_rate"] = DRIFT_BUDGET / tests / settings.alerts.false_alarm_every
    return watch
