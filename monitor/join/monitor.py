"""`JoinedMonitor`: a monitor whose labels come later, from a topic of their own.

The drift signals see each prediction at once. Windows, baselines and alerts see it when it has
matured, so that labels which come early cannot bias them.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import numpy as np

from monitor.alerts.alert import Changes
from monitor.alerts.baseline import Baseline
from monitor.core.monitor import Monitor
from monitor.core.report import LABELS_STALLED, LabelReport, Report
from monitor.core.settings_change import JOIN_KEYS, differing, meaning
from monitor.events import Events, Ints, LabelEvents, Snapshot, nested, part_of
from monitor.join.coverage import NONE, Coverage
from monitor.join.engine import Join
from monitor.join.maturity import Maturity, SavedMaturity
from monitor.join.stats import DELAY_BOUNDS
from monitor.join.table import FOREVER
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.settings import MonitorSettings
from monitor.state.store import Store
from monitor.stats.counts import Counts
from monitor.windows.resolution import pane_bins, shown_bins

PROVISIONAL_EVENTS = 200_000  # the newest that a provisional time window goes by
COVERAGE_EVENTS = 10_000  # coverage goes by at least this many of the last that matured


class SavedJoinedMonitor(Saved, frozen=True):
    maturity: SavedMaturity
    rejected_labels: dict[str, int]
    coverage_since: Coverage
    next_coverage_since: Coverage


class JoinedMonitor(Monitor):
    def __init__(self, settings: MonitorSettings, baseline: Baseline | None, store: Store) -> None:
        super().__init__(settings, baseline)
        self._join = Join(store, settings)
        self._maturity = Maturity(settings, self._join)
        self._rejected_labels: Counter[str] = Counter()
        # Earlier values of `Join.matured`. The coverage that is shown counts from the first.
        self._coverage_since = NONE
        self._next_coverage_since = NONE
        self._provisional: dict[str, Counts] = {}
        self._provisional_of: object = None  # the state from which it was built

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
            self._maturity.add_predictions(events.time)
        return self._add(events, judged=False)

    def add_labels(
        self, labels: LabelEvents, rejected: Mapping[str, int], partition: Ints | None = None
    ) -> Changes:
        """Labels that come too late may end the alerts that their absence caused."""
        self._rejected_labels.update(rejected)
        if not len(labels.id):
            return []
        matches = self._join.add_labels(labels)
        doubted_since = self._maturity.add_labels(labels.time, matches, partition)
        return [] if doubted_since is None else self._take_out(doubted_since)

    def wait(self, duration: int) -> Changes:
        self._maturity.wait_for_predictions(duration)
        return super().wait(duration)

    def wait_for_labels(self, duration: int) -> None:
        """Let real time pass in which the label topic was read to its end, with labels or none."""
        self._maturity.wait_for_labels(duration)

    def note_restart(self) -> None:
        """The monitor has not been running, so it may have missed labels or a stall of them."""
        self._maturity.note_restart()

    def advance(self, in_order: bool = True, unread_from: int = FOREVER, now: int = 0) -> Changes:
        """Judge what has matured.

        `in_order` says that both topics are sorted by time, so neither needs time to settle.
        Labels from the time `unread_from` on may still be unread. The real time `now` ends the wait
        after a gap, if no further label does. Sorted topics have ended once it is given.
        """
        changes = Changes()
        for events in self._maturity.advance(self._idle, in_order, unread_from, now):
            changes += [(-1, alert) for _, alert in self._add(events, predicted=False)]
        if (self._join.matured - self._next_coverage_since).predictions >= COVERAGE_EVENTS:
            self._coverage_since = self._next_coverage_since
            self._next_coverage_since = self._join.matured
        return changes

    def refresh_provisional(self) -> None:
        """Rebuild the view of what has not matured. It is costly, so the caller says when."""
        now = self._predictions.clock + self._idle
        windows = self.settings.windows
        starts = [self._predictions.windows.start(span, now) for span in windows]
        state = (self._join.stats(), self._maturity.labels, starts)
        if state == self._provisional_of:
            return
        self._provisional_of = state
        limit = max(span.events or PROVISIONAL_EVENTS for span in windows)
        events = self._join.provisional(min(starts), limit)
        for span, start in zip(windows, starts, strict=True):
            first = -span.events if span.events else int(np.searchsorted(events.time, start))
            counts = Counts.of(events[first:], self.settings.threshold, pane_bins(1))
            self._provisional[str(span)] = counts.ranked(shown_bins(1))

    def report(self) -> Report:
        report = super().report()
        # Until the first predictions mature, having none with a label is no fault.
        is_early = report.state == "no_labels" and self._maturity.labels and self._is_waiting()
        return dataclasses.replace(
            report,
            state="learning" if is_early else report.state,
            silences={**report.silences, LABELS_STALLED: self.is_stalled},
            labels=self._label_report(),
        )

    def snapshot(self) -> Snapshot:
        """Also stages the join in the store, so that the two are committed together."""
        self._join.save()
        saved = SavedJoinedMonitor(
            maturity=self._maturity.snapshot(),
            rejected_labels=dict(self._rejected_labels),
            coverage_since=self._coverage_since,
            next_coverage_since=self._next_coverage_since,
        )
        return super().snapshot() | nested("join", to_snapshot(saved))

    def restore(self, section: Snapshot) -> list[str]:
        notes = super().restore(section)
        changed = differing(section["monitor/meaning"], meaning(self.settings, None), JOIN_KEYS)
        if changed:
            self._join.drop()
        if not (part := part_of(section, "join")):
            return notes
        saved = from_snapshot(SavedJoinedMonitor, part)
        self._rejected_labels.update(saved.rejected_labels)
        if changed:
            keys = " and ".join(changed)
            return [*notes, f"{keys} changed: waiting predictions and labels are dropped"]
        self._maturity.restore(saved.maturity)
        self._coverage_since = saved.coverage_since
        self._next_coverage_since = saved.next_coverage_since
        return notes

    def _is_waiting(self) -> bool:
        """Whether the first prediction is there, and has not matured."""
        return self._maturity.judged_until < self._maturity.first

    def _label_report(self) -> LabelReport:
        stats = self._join.stats()
        coverage = self._join.matured - self._coverage_since
        maturity = self._maturity
        return LabelReport(
            pending=stats.pending,
            waiting_labels=stats.waiting_labels,
            coverage=coverage.share if coverage.predictions else None,
            counters={
                "labels": maturity.labels,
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
            mature_after=self.mature_after,
            suggested_mature_after=maturity.delays.suggested_mature_after,
            matured_until=maturity.judged_until,
            judging_starts=maturity.first + self.mature_after if self._is_waiting() else None,
            provisional=dict(self._provisional),
            doubts=maturity.doubts.report(),
        )

    def _judged_idle(self) -> int:
        """Matured windows end where maturity has reached, whatever real time says."""
        return max(0, self._maturity.judged_until - self._overall.clock)
