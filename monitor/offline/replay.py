"""`Replay`: a history file run through a monitor, and the alerts that it raised."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from monitor.alerts.alert import Alert, Changes, format_time
from monitor.alerts.baseline import Baseline
from monitor.core.history import History
from monitor.core.monitor import Monitor
from monitor.decode.problems import as_notes, find_problems, totals
from monitor.errors import InputError
from monitor.events import SECOND, Events, Ints
from monitor.export import shapes
from monitor.export.shapes import Document, seconds
from monitor.files.history_file import HistoryFile
from monitor.files.source import ProgressCallback
from monitor.offline.figures import account, figures
from monitor.offline.terminal import show_path
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT, END, START

# Problems that the report's other sections and notes already explain.
TOLD_ELSEWHERE = ("mostly_rejected", "baseline_refused", "backfill", "partly_read")


@dataclass
class Incident:
    alert: Alert  # as last known
    fired_row: int
    has_paged: bool  # which `alert` no longer says once its version is retired
    resolved_row: int | None = None


class Replay:
    def __init__(
        self,
        file: HistoryFile,
        baseline: Baseline | None,
        history: History | None,
        progress: ProgressCallback | None,
    ) -> None:
        """`history` is filled in for the charts, if it is given."""
        self.file = file
        self._history = history
        self._progress = progress
        self.incidents: list[Incident] = []
        self._firing: dict[object, Incident] = {}
        self._last_row = 0
        self._join_notes: list[str] = []
        if file.label_reading:
            from monitor.offline.joining import joining

            with joining(file.settings, baseline, file.labels) as joined:
                self._play(joined.monitor, joined.add, joined.finish)
                self._join_notes = joined.notes()
        else:
            monitor = Monitor(file.settings, baseline)
            self._play(monitor, monitor.add, list)
        has_no_order = not file.is_timed or file.order.clock.start == file.order.clock.latest
        if has_no_order and file.grouped_by and self.report.state == "armed":
            raise InputError(
                f"{file.reading.file.path} is sorted by {file.grouped_by} and has no times to "
                "restore its order by, so its alerts would mean nothing. Set fields.timestamp, or "
                "save the rows in the order in which they happened"
            )

    def document(self) -> Document:
        file = self.file
        report = self.report
        windows = report.overall.windows
        incidents = sorted(self.incidents, key=lambda incident: incident.alert.fired_at)
        return {
            "monitor": file.settings.name,
            **account(file.reading),
            "start": seconds(file.order.clock.start) if file.is_timed else None,
            "end": seconds(file.order.clock.latest) if file.is_timed else None,
            "state": report.state,
            "baseline": self._baseline(),
            "windows": {name: figures(counts.sums[0]) for name, counts in windows.items()},
            "alerts": [self._alert(each) for each in incidents if each.has_paged],
            "warnings": [self._alert(each) for each in incidents if not each.has_paged],
            "labels": self._labels(),
            "notes": [*file.reading.notes(), *file.notes(), *self._join_notes, *self._notes()],
        }

    def _play(
        self, monitor: Monitor, add: Callable[[Events], Changes], finish: Callable[[], Changes]
    ) -> None:
        intake = self.file.reading.intake
        monitor.skip(intake.filtered, intake.rejected)
        done = 0
        for events, rows in self.file.pieces():
            self._record(add(events), rows)
            self._last_row = int(rows[-1])
            done += len(rows)
            if self._history:
                self._history.record(monitor.report())
            if self._progress:
                self._progress(done / self.file.order.events)
        self._record(finish(), None)
        last = monitor.report()
        self._record(monitor.wait(SECOND), None)  # so that the last step is judged
        # Alerts and baselines as they are now, but windows as they were at the last event.
        now = monitor.report()
        self.report = dataclasses.replace(
            now,
            idle=last.idle,
            **{
                name: dataclasses.replace(series, windows=getattr(last, name).windows)
                for name in ("overall", "predictions", "segments")
                if (series := getattr(now, name))
            },
        )
        for alert in now.firing:
            self._firing[alert.key].alert = alert

    def _record(self, changes: Changes, rows: Ints | None) -> None:
        """`rows` are the numbers of the events that caused the changes, or None after the last."""
        for at, alert in changes:
            row = self._last_row if rows is None or at < 0 else int(rows[at])
            if alert.ending is None:
                self._firing[alert.key] = Incident(alert, row, alert.pages)
                self.incidents.append(self._firing[alert.key])
            else:
                incident = self._firing.pop(alert.key)
                incident.alert = alert
                incident.resolved_row = row

    def _alert(self, incident: Incident) -> Document:
        alert = incident.alert
        segment_by = self.file.settings.segment_by
        document: Document = msgspec.to_builtins(alert) | shapes.alert(alert, segment_by)
        if not self.file.is_timed:
            since = format_time(alert.since), f"row {alert.since // SECOND:,}"
            document["explanation"] = document["explanation"].replace(*since)
        return document | {
            "fired_event": incident.fired_row,
            "resolved_event": incident.resolved_row,
            "worst_segments": [
                {
                    "segment": shapes.segment(s.segment, segment_by),
                    "value": s.value,
                    "baseline": s.reference,
                }
                for s in alert.worst_segments
            ],
        }

    def _baseline(self) -> Document:
        report = self.report
        settings = self.file.settings
        learning = report.learning
        sums = report.overall.baselines.sums[0]
        is_ready = learning.progress == 1
        has_period = is_ready and self.file.is_timed and not settings.baseline.file
        return {
            "file": settings.baseline.file and show_path(settings.baseline.file),
            "given": settings.baseline.values,
            "ready": is_ready,
            "final": learning.is_final,
            "progress": learning.progress,
            "refusal": learning.refusal,
            "events": int(sums[COUNT]) if is_ready else learning.events,
            "positives": learning.positives,
            "negatives": learning.negatives,
            "start": seconds(int(sums[START])) if has_period else None,
            "end": seconds(int(sums[END])) if has_period else None,
            "metrics": {name: report.baseline(m) for name, m in METRICS.items()},
        }

    def _labels(self) -> Document | None:
        join = self.report.labels
        reading = self.file.label_reading
        if not (join and reading):
            return None
        own = {key: account(reading)[key] for key in ("rows", "rejected", "skipped")}
        matched = {"judged": self.report.counters["labelled"], "pending": join.pending}
        return {**own, **join.counters, **matched, "coverage": join.coverage}

    def _notes(self) -> Iterator[str]:
        report = self.report
        join = report.labels
        problems = find_problems(report, totals(report), self.file.reading.intake)
        for cause in TOLD_ELSEWHERE:
            del problems[cause]
        yield from as_notes(problems)
        if late := report.counters["late"]:
            yield f"{late:,} events came later than the longest time window reaches back."
        if backfilled := report.counters["backfilled"]:
            yield (
                f"{backfilled:,} events came far later than the others usually do, so baselines "
                "and alerts left them out."
            )
        if overflowed := report.counters["overflowed"]:
            yield f"{overflowed:,} events were past max_segments, and count as `__other__`."
        if join and join.pending:
            yield (
                f"{join.pending:,} predictions were not judged, as the labels end less than "
                "labels.mature_after (by default, labels.wait) after them."
            )
        if join and join.coverage == 0 and not problems["labels_unmatched"]:
            yield "No prediction met a label in time: check the id fields and labels.mature_after."
