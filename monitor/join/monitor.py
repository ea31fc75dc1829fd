"""`JoinedMonitor`: a monitor whose labels come later, from a topic of their own.

The drift signals see each prediction at once. Windows, baselines and alerts see it when it has
matured, so that labels which come early cannot bias them.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import numpy as np

from monitor.alerts.alert import Changes, format_time
from monitor.alerts.baseline import Baseline
from monitor.core.monitor import Monitor
from monitor.core.report import LABELS_STALLED, LabelReport, Report
from monitor.core.settings_change import JOIN_KEYS, differing, meaning
from monitor.events import Events, Ints, LabelEvents, Snapshot, nested, part_of
from monitor.join.engine import Join
from monitor.join.maturity import Maturity, Period
from monitor.join.stats import DELAY_BOUNDS
from monitor.join.table import FOREVER
from monitor.settings import MonitorSettings
from monitor.state.store import Store
from monitor.stats.counts import Counts
from monitor.windows.time_window import pane_bins, shown_bins

PROVISIONAL_EVENTS = 200_000  # the newest that a provisional time window goes by
COVERAGE_EVENTS = 10_000  # coverage goes by at least this many of the last that matured


def explain_lost(period: Period) -> str:
    start, end = map(format_time, period)
    return (
        f"predictions from {start} to {end} are not judged: a gap in the label feed has lost "
        "some of their labels, which would bias the figures"
    )


class JoinedMonitor(Monitor):
    def __init__(self, settings: MonitorSettings, baseline: Baseline | None, store: Store) -> None:
        super().__init__(settings, baseline)
        self._join = Join(store, settings)
        self._maturity = Maturity(settings, self._join)
        self._rejected_labels: Counter[str] = Counter()
        self._coverage_marks = [(0, 0), (0, 0)]  # earlier counts of matured with and without
        self._provisional: dict[str, Counts] = {}
        self._provisional_of: object = None

    @property
    def is_stalled(self) -> bool:
        return self._maturity.is_stalled(self._idle)

    @property
    def mature_after(self) -> int:
        return self._join.mature_after

    @property
    def stalled_partitions(self) -> list[int]:
        return self._maturity.stalled_partitions()

    def add(self, events: Events) -> Changes:
        """Take predictions. The rows of the changes count the ones that are not duplicates."""
        events = self._join.add_predictions(events)
        if len(events):
            self._maturity.note_predictions(events.time)
        return self._add(events, judged=False)

    def add_labels(
        self, labels: LabelEvents, rejected: Mapping[str, int], partition: Ints | None = None
    ) -> None:
        self._rejected_labels.update(rejected)
        if len(labels.id):
            self._maturity.note_labels(labels.time, self._join.add_labels(labels), partition)

    def wait_for_labels(self, duration: int) -> None:
        """Let real time pass in which the label topic was read to its end, with labels or none."""
        self._maturity.pass_time(duration)

    def advance(self, in_order: bool = True, unread_from: int = FOREVER, now: int = 0) -> Changes:
        """Judge what has matured.

        `in_order` says that both topics are sorted by time, so neither needs time to settle.
        Labels from the time `unread_from` on may still be unread. The real time `now` ends the wait
        after a stall, if no further label does.
        """
        changes = Changes()
        for events in self._maturity.advance(self._idle, in_order, unread_from, now):
            changes += [(-1, alert) for _, alert in self._add(events, predicted=False)]
        return changes

    def take_lost(self) -> list[Period]:
        """The periods found since the last call, whose labels are lost. They are not judged."""
        lost, self._maturity.newly_lost = self._maturity.newly_lost, []
        return lost

    def refresh_provisional(self) -> None:
        """Rebuild the view of what has not matured. It is costly, so the caller says when."""
        now, stats = self._predictions.clock + self._idle, self._join.stats()
        windows = self.settings.windows
        starts = [self._predictions.windows.start(span, now) for span in windows]
        if (state := (stats, self._maturity.state.pace.labels, starts)) == self._provisional_of:
            return
        self._provisional_of = state
        limit = max(span.events or PROVISIONAL_EVENTS for span in windows)
        events = self._join.provisional(min(starts), limit)
        for span, start in zip(windows, starts, strict=True):
            first = -span.events if span.events else int(np.searchsorted(events.time, start))
            counts = Counts.of(events[first:], self.settings.threshold, pane_bins(1))
            self._provisional[str(span)] = counts.ranked(shown_bins(1))

    def report(self) -> Report:
        report, stats = super().report(), self._join.stats()
        state, mature_after = self._maturity.state, self.mature_after
        matured = stats.matured_labelled, stats.matured_unlabelled
        if sum(matured) - sum(self._coverage_marks[1]) >= COVERAGE_EVENTS:
            self._coverage_marks = [self._coverage_marks[1], matured]
        with_label, without = np.subtract(matured, self._coverage_marks[0]).tolist()
        is_waiting = state.first and not self._overall.clock
        labels = LabelReport(
            pending=stats.pending,
            waiting_labels=stats.waiting_labels,
            coverage=with_label / (with_label + without) if with_label + without else None,
            counters={
                "labels": state.pace.labels,
                "duplicate_predictions": stats.duplicate_predictions,
                "duplicate_labels": stats.duplicate_labels,
                "corrections": stats.corrections,
                "late_labels": stats.late_labels,
                "orphan_labels": stats.orphan_labels,
                "refused": stats.refused,
                "matured_unlabelled": stats.matured_unlabelled,
            },
            rejected=dict(self._rejected_labels),
            delay_bounds=DELAY_BOUNDS,
            delay_counts=stats.delay_counts,
            delay_sum=stats.delay_sum,
            mature_after=mature_after,
            suggested_mature_after=stats.suggested_mature_after,
            matured_until=max(0, state.progress - mature_after),
            judging_starts=state.first + mature_after if is_waiting else None,
            provisional=dict(self._provisional),
        )
        # Until the first predictions mature, having none with a label is no fault.
        is_early = report.state == "no_labels" and state.pace.labels and not self._overall.clock
        return dataclasses.replace(
            report,
            state="learning" if is_early else report.state,
            silences={**report.silences, LABELS_STALLED: self.is_stalled},
            labels=labels,
        )

    def snapshot(self) -> Snapshot:
        """Also stages the join in the store, so that the two are committed together."""
        self._join.save()
        own = {
            "maturity": self._maturity.snapshot(),
            "rejected": dict(self._rejected_labels),
            "coverage_marks": self._coverage_marks,
        }
        return super().snapshot() | nested("join", own)

    def restore(self, snapshot: Snapshot) -> list[str]:
        notes = super().restore(snapshot)
        saved = part_of(snapshot, "join")
        self._rejected_labels.update(saved["rejected"] if saved else {})
        was = snapshot["monitor/meaning"]
        if changed := differing(was, meaning(self.settings, None), JOIN_KEYS):
            self._join.drop()
            dropped = f"{' and '.join(changed)} changed: waiting predictions and labels are dropped"
            return [*notes, dropped] if saved else notes
        if saved:
            self._maturity = Maturity(self.settings, self._join, saved["maturity"])
            self._coverage_marks = [tuple(mark) for mark in saved["coverage_marks"]]
        return notes

    def _judged_idle(self) -> int:
        """Matured windows end where maturity has reached, whatever real time says."""
        return max(0, self._maturity.state.progress - self.mature_after - self._overall.clock)
