"""`Replay`: a history file run through a monitor, and the alerts that it raised."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from monitor.alerts.alert import Alert, Changes, format_time
from monitor.alerts.baseline import Baseline
from monitor.core.history import History
from monitor.core.monitor import Monitor
from monitor.errors import InputError
from monitor.events import SECOND, Events, Ints
from monitor.export import shapes
from monitor.export.shapes import Document, seconds
from monitor.files.source import Progress
from monitor.offline.figures import account, figures
from monitor.offline.history_file import Past
from monitor.offline.terminal import show_path
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT, END, START


@dataclass
class Incident:
    alert: Alert  # as last known
    fired_row: int
    resolved_row: int | None = None


class Replay:
    def __init__(
        self,
        past: Past,
        baseline: Baseline | None,
        history: History | None,
        progress: Progress | None,
    ) -> None:
        self.past, self._history, self._progress = past, history, progress
        self.incidents: list[Incident] = []
        self._firing: dict[object, Incident] = {}
        self._last_row = 0
        self._gaps: list[str] = []  # notes on gaps in the labels
        if past.label_reading:
            from monitor.offline.joining import joining

            with joining(past.settings, baseline, past.labels) as joined:
                self._play(joined.monitor, joined.add, joined.finish)
                self._gaps = joined.notes()
        else:
            monitor = Monitor(past.settings, baseline)
            self._play(monitor, monitor.add, list)
        has_no_order = not past.is_timed or past.order.first_time == past.order.last_time
        if has_no_order and past.grouped_by and self.report.state == "armed":
            raise InputError(
                f"{past.reading.file.path} is sorted by {past.grouped_by} and has no times to "
                "restore its order by, so its alerts would mean nothing. Set fields.timestamp, or "
                "save the rows in the order in which they happened"
            )

    def document(self) -> Document:
        past, report = self.past, self.report
        windows = report.overall.windows
        incidents = sorted(self.incidents, key=lambda incident: incident.alert.fired_at)
        return {
            "monitor": past.settings.name,
            **account(past.reading),
            "start": seconds(past.order.first_time) if past.is_timed else None,
            "end": seconds(past.order.last_time) if past.is_timed else None,
            "state": report.state,
            "baseline": self._baseline(),
            "windows": {name: figures(counts.sums[0]) for name, counts in windows.items()},
            "alerts": [self._alert(each) for each in incidents if not each.alert.is_drift],
            "warnings": [self._alert(each) for each in incidents if each.alert.is_drift],
            "labels": self._labels(),
            "notes": [*past.reading.notes(), *past.notes(), *self._gaps, *self._notes()],
        }

    def _play(
        self, monitor: Monitor, add: Callable[[Events], Changes], finish: Callable[[], Changes]
    ) -> None:
        monitor.skip(self.past.reading.filtered, self.past.reading.rejected)
        done = 0
        for events, rows in self.past.pieces():
            self._note(add(events), rows)
            self._last_row, done = int(rows[-1]), done + len(rows)
            if self._history:
                self._history.record(monitor.report())
            if self._progress:
                self._progress(done / self.past.order.events)
        self._note(finish(), None)
        last = monitor.report()
        self._note(monitor.wait(SECOND), None)  # so that the last step is judged
        # Alerts and baselines as they are now, but windows as they were at the last event.
        now = monitor.report()
        self.report = dataclasses.replace(
            now,
            idle=last.idle,
            **{
                name: dataclasses.replace(track, windows=getattr(last, name).windows)
                for name in ("overall", "predictions", "segments")
                if (track := getattr(now, name))
            },
        )
        for alert in now.firing:
            self._firing[alert.key].alert = alert

    def _note(self, changes: Changes, rows: Ints | None) -> None:
        for at, alert in changes:
            row = self._last_row if rows is None or at < 0 else int(rows[at])
            if alert.ending is None:
                self._firing[alert.key] = Incident(alert, row)
                self.incidents.append(self._firing[alert.key])
            else:
                incident = self._firing.pop(alert.key)
                incident.alert, incident.resolved_row = alert, row

    def _alert(self, incident: Incident) -> Document:
        alert, by = incident.alert, self.past.settings.segment_by
        document: Document = msgspec.to_builtins(alert) | shapes.alert(alert, by)
        if not self.past.is_timed:
            since = format_time(alert.since), f"row {alert.since // SECOND:,}"
            document["explanation"] = document["explanation"].replace(*since)
        return document | {
            "fired_event": incident.fired_row,
            "resolved_event": incident.resolved_row,
            "worst_segments": [
                {
                    "segment": shapes.segment(s.segment, by),
                    "value": s.value,
                    "baseline": s.reference,
                }
                for s in alert.worst_segments
            ],
        }

    def _baseline(self) -> Document:
        report, settings = self.report, self.past.settings
        learning, sums = report.learning, report.overall.baselines.sums[0]
        is_ready = learning.progress == 1
        has_period = is_ready and self.past.is_timed and not settings.baseline.file
        return {
            "file": settings.baseline.file and show_path(settings.baseline.file),
            "given": settings.baseline.values,
            "ready": is_ready,
            "final": learning.is_final,
            "progress": learning.progress,
            "events": int(sums[COUNT]) if is_ready else learning.events,
            "positives": learning.positives,
            "negatives": learning.negatives,
            "start": seconds(int(sums[START])) if has_period else None,
            "end": seconds(int(sums[END])) if has_period else None,
            "metrics": {name: report.baseline(m) for name, m in METRICS.items()},
        }

    def _labels(self) -> Document | None:
        join, reading = self.report.labels, self.past.label_reading
        if not (join and reading):
            return None
        own = {key: account(reading)[key] for key in ("rows", "rejected", "skipped")}
        matched = {"judged": self.report.counters["labelled"], "pending": join.pending}
        return {**own, **join.counters, **matched, "coverage": join.coverage}

    def _notes(self) -> Iterator[str]:
        report, join = self.report, self.report.labels
        if late := report.counters["late"]:
            yield f"{late:,} events came later than the longest time window reaches back."
        if overflowed := report.counters["overflowed"]:
            yield f"{overflowed:,} events were past max_segments, and count as `__other__`."
        if join and join.pending:
            yield (
                f"{join.pending:,} predictions were not judged, as the labels end less than "
                "labels.mature_after (by default, labels.wait) after them."
            )
        if join and join.coverage == 0:
            yield "No prediction met a label in time: check the id fields and labels.mature_after."
