"""`MonitorLog`: what the log says about one monitor. It tells each thing once, or now and then."""

import logging
import math
import time

from monitor.alerts.alert import Alert, describe, format_time
from monitor.core.report import LABELS_STALLED, NO_DATA, Report
from monitor.decode.hints import several_negatives
from monitor.decode.intake import Intake
from monitor.decode.problems import Problems
from monitor.settings import MonitorSettings, format_duration

log = logging.getLogger("scorewatch")

REJECTIONS_EVERY = 60.0  # seconds between lines on one reason
PROGRESS_EVERY = 60.0
PROBLEMS_EVERY = 600.0  # between lines on a problem that lasts, or that comes and goes

ENDINGS = {
    "recovered": "has recovered",
    "retired": "is no longer watched: the segment went idle and is retired",
    "reset": "is no longer judged as it was: the settings changed",
    "escalated": "now pages",
    "retracted": "is no longer judged for that period: its labels are in doubt",
}
SILENCES = {
    NO_DATA: "labelled events have stopped",
    LABELS_STALLED: "labels have stopped, on one partition or all, so judging waits for them",
}


class Throttle:
    """Keeps a subject from filling the log."""

    def __init__(self) -> None:
        self._said_at: dict[str, float] = {}

    def is_due(self, subject: str, every: float) -> bool:
        """True at most once in `every` seconds."""
        now = time.monotonic()
        if subject in self._said_at and now - self._said_at[subject] < every:
            return False
        self._said_at[subject] = now
        return True


class MonitorLog:
    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._throttle = Throttle()
        self._last_report: Report | None = None
        self._open_problems: set[str] = set()

    def say(self, level: int, message: str) -> None:
        log.log(level, "%s: %s", self._settings.name, message)

    def alert(self, alert: Alert, in_backlog: bool = False) -> None:
        """Of an alert `in_backlog`, only the end is told."""
        segment_by = self._settings.segment_by
        kind = "drift warning" if alert.is_drift else "alert" if alert.pages else "warning"
        if alert.ending and alert.resolved_at is not None:
            where = f" for {describe(segment_by, alert.segment)}" if alert.segment else ""
            where += "" if alert.version is None else f" of version {alert.version!r}"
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

    def intake(self, intake: Intake) -> None:
        """Tell of new rejections, and of labels that may not be meant as negatives."""
        topic = intake.settings.topic
        for reason, count in list(intake.unreported.items()):
            if self._throttle.is_due(f"{topic} {reason}", REJECTIONS_EVERY):
                level = logging.INFO if reason == "tombstone" else logging.WARNING
                why = intake.examples[reason].explanation
                self.say(level, f"rejected {count:,} ({reason}), {why}")
                intake.mark_reported(reason)
        warning = several_negatives(intake.negative_labels.values())
        if warning and self._throttle.is_due("negative labels", math.inf):
            self.say(logging.WARNING, warning)

    def problems(self, problems: Problems) -> None:
        for cause, problem in problems.items():
            if problem and self._throttle.is_due(cause, PROBLEMS_EVERY):
                self.say(logging.WARNING, problem)
                self._open_problems.add(cause)
            elif not problem and cause in self._open_problems:
                self.say(logging.INFO, f"the problem {cause} has cleared")
                self._open_problems.remove(cause)

    def changes(self, report: Report) -> None:
        """Tell what has changed since the last report."""
        last = self._last_report or report
        self._last_report = report
        self._baseline(report, last)
        self._retired_versions(report, last)
        self._segments(report, last)
        self._awaited_labels(report)
        for name, is_on in report.silences.items():
            if is_on and not last.silences.get(name):
                self.say(logging.WARNING, f"alert firing: {name}: {SILENCES[name]}")
            elif last.silences.get(name) and not is_on:
                self.say(logging.INFO, f"alert resolved: {name}")

    def _baseline(self, report: Report, last: Report) -> None:
        now = report.learning
        was = last.learning
        size = f"{now.events:,} events ({now.positives:,} positive, {now.negatives:,} negative)"
        if now.progress < 1:
            if now.events > was.events and self._throttle.is_due("learning", PROGRESS_EVERY):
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
        if now.raised and now.raised != was.raised:
            self.say(
                logging.INFO,
                f"the baseline was raised at {format_time(now.raised.time)}, as the model had been "
                f"far better for a week: {now.raised.metric} goes from {now.raised.before:.3f} to "
                f"{now.raised.after:.3f}",
            )
        known = [] if report is last else [s.metric for s in last.worse_than_previous]
        for worse in report.worse_than_previous:
            if worse.metric not in known:
                self.say(
                    logging.WARNING,
                    f"the new baseline is significantly worse than the old one: {worse.metric} "
                    f"is {worse.value:.3f} against {worse.reference:.3f}",
                )

    def _retired_versions(self, report: Report, last: Report) -> None:
        paged = {alert.key for alert in last.firing if alert.pages}
        for alert in report.firing:
            if alert.cause == "retired_version" and alert.key in paged:
                self.say(
                    logging.INFO,
                    f"the alert on {alert.metric} no longer pages, as version {alert.version!r} "
                    "has stopped serving",
                )

    def _segments(self, report: Report, last: Report) -> None:
        segment_by = self._settings.segment_by
        if gone := [describe(segment_by, key) for key in last.slots if key not in report.slots]:
            more = f" and {len(gone) - 5} more" if len(gone) > 5 else ""
            self.say(logging.INFO, f"idle segments retired: {'; '.join(gone[:5])}{more}")
        grew = report.counters["overflowed"] > last.counters["overflowed"]
        if grew and self._throttle.is_due("overflow", PROBLEMS_EVERY):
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
            if self._throttle.is_due(f"estimate {worse.metric}", PROBLEMS_EVERY):
                self.say(
                    logging.WARNING,
                    f"while labels are awaited, {worse.metric} is estimated at {worse.value:.3f} "
                    f"against {worse.reference:.3f}",
                )
        if not (labels := report.labels):
            return
        if labels.judging_starts and self._throttle.is_due("judging", math.inf):
            self.say(
                logging.INFO,
                f"the first predictions mature when both topics reach "
                f"{format_time(labels.judging_starts)}. Until then nothing pages, and the figures "
                "are provisional",
            )
        suggested = labels.suggested_mature_after
        is_off = suggested and not suggested / 2 <= labels.mature_after <= 4 * suggested
        if suggested and is_off and self._throttle.is_due(f"suggestion {suggested}", math.inf):
            self.say(
                logging.WARNING if suggested > labels.mature_after else logging.INFO,
                f"99% of labels come within {format_duration(suggested)}: consider that for "
                f"labels.mature_after, which is {format_duration(labels.mature_after)}",
            )
