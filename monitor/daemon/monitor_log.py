"""`MonitorLog`: what the log says about one monitor. It tells each thing once, or now and then."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable

from monitor.alerts.alert import Alert, describe, format_time
from monitor.core.report import LABELS_STALLED, NO_DATA, Report
from monitor.daemon.problems import Problems
from monitor.settings import MonitorSettings, format_duration

log = logging.getLogger("scorewatch")

REJECTIONS_EVERY = 60.0  # seconds between lines on one reason
PROGRESS_EVERY = 60.0
PROBLEMS_EVERY = 600.0  # between lines on a problem that lasts, or that comes and goes

ENDINGS = {
    "recovered": "has recovered",
    "retired": "is no longer watched: the segment went idle and is retired",
    "reset": "is no longer judged as it was: the settings changed",
}
SILENCES = {
    NO_DATA: "labelled events have stopped",
    LABELS_STALLED: "labels have stopped, on one partition or all, so judging waits for them",
}


class MonitorLog:
    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._said_at: dict[str, float] = {}
        self._unsaid: Counter[str] = Counter()
        self._last: Report | None = None
        self._open_problems: set[str] = set()

    def say(self, level: int, message: str) -> None:
        log.log(level, "%s: %s", self._settings.name, message)

    def alert(self, alert: Alert, in_backlog: bool = False) -> None:
        segment_by = self._settings.segment_by
        kind = "drift warning" if alert.is_drift else "alert"
        if alert.ending and alert.resolved_at is not None:
            where = f" for {describe(segment_by, alert.segment)}" if alert.segment else ""
            verb = "resolved" if alert.ending == "recovered" else "ended"
            kind = f"in the backlog, an old {kind}" if in_backlog else kind
            self.say(
                logging.INFO,
                f"{kind} {verb}: {alert.metric}{where} {ENDINGS[alert.ending]}. It fired from "
                f"{format_time(alert.fired_at)} to {format_time(alert.resolved_at)}, and was "
                f"{alert.depth:.3f} at its worst.",
            )
        elif not in_backlog:
            self.say(logging.WARNING, f"{kind} firing: {alert.explain(segment_by)}")

    def rejected(self, topic: str, reason: str, count: int, explain: Callable[[], str]) -> None:
        subject = f"{topic} {reason}"
        self._unsaid[subject] += count
        if self._is_due(subject, REJECTIONS_EVERY):
            level = logging.INFO if reason == "tombstone" else logging.WARNING
            self.say(level, f"rejected {self._unsaid.pop(subject):,} ({reason}), {explain()}")

    def review(self, report: Report, problems: Problems) -> None:
        """Tell what changed since the last report."""
        last, self._last = self._last or report, report
        for cause, problem in problems.items():
            if problem and self._is_due(cause, PROBLEMS_EVERY):
                self.say(logging.WARNING, problem)
                self._open_problems.add(cause)
            elif not problem and cause in self._open_problems:
                self.say(logging.INFO, f"the problem {cause} has cleared")
                self._open_problems.remove(cause)
        self._baseline(report, last)
        self._segments(report, last)
        self._awaited_labels(report)
        for name, is_on in report.silences.items():
            if is_on and not last.silences.get(name):
                self.say(logging.WARNING, f"alert firing: {name}: {SILENCES[name]}")
            elif last.silences.get(name) and not is_on:
                self.say(logging.INFO, f"alert resolved: {name}")

    def _baseline(self, report: Report, last: Report) -> None:
        now, was = report.learning, last.learning
        size = f"{now.events:,} events ({now.positives:,} positive, {now.negatives:,} negative)"
        if now.progress < 1:
            if now.events > was.events and self._is_due("learning", PROGRESS_EVERY):
                self.say(logging.INFO, f"learning the baseline: {now.progress:.0%}, from {size}")
        elif report is last or was.progress < 1 or now.is_final > was.is_final:
            drops = (
                f"{n} {drop:.3f}" for n, drop in now.detectable.items() if not math.isnan(drop)
            )
            stage = "is complete" if now.is_final else "arms the alerts and goes on growing"
            self.say(
                logging.INFO,
                f"a baseline of {size} {stage}. Smallest drops that it can show: "
                f"{', '.join(drops) or 'none'}",
            )
        known = [] if report is last else [s.metric for s in last.worse_than_previous]
        for worse in report.worse_than_previous:
            if worse.metric not in known:
                self.say(
                    logging.WARNING,
                    f"the new baseline is significantly worse than the old one: {worse.metric} "
                    f"is {worse.value:.3f} against {worse.reference:.3f}",
                )

    def _segments(self, report: Report, last: Report) -> None:
        segment_by = self._settings.segment_by
        if gone := [describe(segment_by, key) for key in last.slots if key not in report.slots]:
            more = f" and {len(gone) - 5} more" if len(gone) > 5 else ""
            self.say(logging.INFO, f"idle segments retired: {'; '.join(gone[:5])}{more}")
        grew = report.counters["overflowed"] > last.counters["overflowed"]
        if grew and self._is_due("overflow", PROBLEMS_EVERY):
            self.say(
                logging.WARNING,
                f"segments past max_segments ({self._settings.max_segments}), and values of over "
                "256 characters, are counted together as __other__",
            )
        known = {(s.metric, s.segment) for s in last.worse_than_overall}
        for worse in report.worse_than_overall:
            if (worse.metric, worse.segment) not in known:
                self.say(
                    logging.WARNING,
                    f"the new segment {describe(segment_by, worse.segment)} is worse than the "
                    f"overall baseline: {worse.metric} is {worse.value:.3f} against "
                    f"{worse.reference:.3f}",
                )

    def _awaited_labels(self, report: Report) -> None:
        for worse in report.estimate_warnings:
            if self._is_due(f"estimate {worse.metric}", PROBLEMS_EVERY):
                self.say(
                    logging.WARNING,
                    f"while labels are awaited, {worse.metric} is estimated at {worse.value:.3f} "
                    f"against {worse.reference:.3f}",
                )
        if not (labels := report.labels):
            return
        if labels.judging_starts and self._is_due("judging", math.inf):
            self.say(
                logging.INFO,
                f"the first predictions mature when both topics reach "
                f"{format_time(labels.judging_starts)}. Until then nothing pages, and the figures "
                "are provisional",
            )
        suggested = labels.suggested_mature_after
        is_off = suggested and not suggested / 2 <= labels.mature_after <= 4 * suggested
        if suggested and is_off and self._is_due(f"suggestion {suggested}", math.inf):
            self.say(
                logging.WARNING if suggested > labels.mature_after else logging.INFO,
                f"99% of labels come within {format_duration(suggested)}: consider that for "
                f"labels.mature_after, which is {format_duration(labels.mature_after)}",
            )

    def _is_due(self, subject: str, every: float) -> bool:
        now = time.monotonic()
        if subject in self._said_at and now - self._said_at[subject] < every:
            return False
        self._said_at[subject] = now
        return True
