"""`Monitor`: one model's windows, baselines and alerts. Events go in and reports come out."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from monitor.alerts.alert import Alert, Changes, Shortfall, shortfalls
from monitor.alerts.baseline import BASELINE_BINS as BASELINE_BINS
from monitor.alerts.baseline import SEGMENT_BASELINE_BINS as SEGMENT_BASELINE_BINS
from monitor.alerts.baseline import Baseline
from monitor.alerts.setup import AlertSetup
from monitor.core.report import NO_DATA, Report, State
from monitor.core.segment_series import SavedSegments, SegmentSeries
from monitor.core.series import SavedSeries, SeriesGroup, SeriesReport
from monitor.core.settings_change import Meaning, compare, meaning, new_windows
from monitor.events import HOUR, POSITIVE, Events, Ints, Snapshot, nested, part_of
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.settings import MonitorSettings
from monitor.stats.comparison import Comparison, compare_segments, paired
from monitor.stats.counts import Batch, Counts, SavedCounts
from monitor.stats.estimate import calibrate, estimate
from monitor.windows.count_window import CountWindows, RecentEvents

BATCH = 1 << 17  # events counted at a time: enough to repay the Python, few enough for the cache
USUAL_GAPS = 20  # by default, a silence shorter than this many average gaps is no alert


class SavedMonitor(Saved, frozen=True):
    meaning: Meaning
    counters: dict[str, int]
    rejected: dict[str, int]
    prediction_seen: dict[str, int]
    labelled_seen: dict[str, int]
    idle: int
    predictions: SavedSeries
    overall: SavedSeries
    segments: SavedSegments | None
    previous: SavedCounts | None


class Monitor:
    count_windows: type[CountWindows] = RecentEvents

    def __init__(self, settings: MonitorSettings, baseline: Baseline | None = None) -> None:
        self.settings = settings
        self._file = baseline and baseline.at_threshold(settings.threshold)
        setup = AlertSetup(settings, self._file)
        self._predictions = SeriesGroup(settings, setup.drift(), self.count_windows)
        self._overall = SeriesGroup(settings, setup.overall(), self.count_windows)
        self._groups = [self._predictions, self._overall]
        self._segments = None
        if settings.segment_by:
            self._segments = SegmentSeries(settings, setup, self.count_windows)
            self._groups.append(self._segments)
        self._counters: Counter[str] = Counter()
        self._rejected: Counter[str] = Counter()
        # Unlike the counters, these two start afresh when new settings change their meaning.
        self._prediction_seen: Counter[str] = Counter()
        self._labelled_seen: Counter[str] = Counter()
        self._idle = 0
        self._compared: tuple[int, list[Comparison]] = 0, []  # after so many labelled rows
        self._previous: Counts | None = None  # the baseline before this one

    @property
    def batch_size(self) -> int:
        """How many events are best added at a time."""
        return (
            max(BATCH, min(4 * BATCH, 512 * len(self._segments.keys))) if self._segments else BATCH
        )

    def add(self, events: Events) -> Changes:
        return self._add(events)

    def skip(self, filtered: int, rejected: Mapping[str, int]) -> None:
        """Count records that did not become events."""
        self._counters["filtered"] += filtered
        self._prediction_seen["filtered"] += filtered
        self._rejected.update(rejected)
        # Other reasons are for values that could not be read, and so not held against `where`.
        faulty = (
            n for why, n in rejected.items() if why.startswith(("missing_", "bad_", "future_"))
        )
        self._prediction_seen["faulty"] += sum(faulty)

    def wait(self, duration: int) -> Changes:
        """Let time pass with nothing to read. It ages what is shown, and makes no event late."""
        self._idle += duration
        idle = max(self._idle, self._judged_idle())
        by_segment = self._segments.settle(idle) if self._segments else []
        overall = [(row, self._name_worst(a)) for row, a in self._overall.settle(idle)]
        return self._predictions.settle(self._idle) + by_segment + overall

    def report(self) -> Report:
        overall = self._overall.report(self._judged_idle())
        segments = self._segments.report(self._judged_idle()) if self._segments else None
        predictions = self._predictions.report(self._idle)
        slots = self._segments.slots.shown() if self._segments else {}
        has_baseline = bool(overall.reference.is_armed[0])
        previous: list[Shortfall] = []
        newcomers: list[Shortfall] = []
        if has_baseline and self._previous:
            previous = self._overall.alerts.worse_than(self._previous, {(): 0})
        if has_baseline and self._segments and segments:
            newcomers = self._segments.newcomers_below(segments, overall.baselines)
        is_awaited = self._prediction_seen["events"] > self._labelled_seen["events"]
        estimated: dict[str, Counts] = {}
        warnings: list[Shortfall] = []
        if has_baseline and (is_awaited or self.settings.labels):
            estimated, warnings = self._estimates(predictions, overall.baselines)
        past = [alert for group in self._groups for alert in group.alerts.past]
        return Report(
            settings=self.settings,
            state=self._state(has_baseline),
            has_positives=self._labelled_seen["positive_rows"] > 0,
            clock=self._predictions.clock,
            idle=self._idle,
            counters=Counter(self._counters),
            rejected=dict(self._rejected),
            overall=overall,
            predictions=predictions,
            segments=segments,
            slots=slots,
            learning=self._overall.alerts.learning(),
            firing=[alert for group in self._groups for alert in group.alerts.firing()],
            past=sorted(past, key=lambda alert: alert.fired_at),
            silences={NO_DATA: self._is_silent()},
            worse_than_previous=previous,
            worse_than_overall=newcomers,
            comparisons=self._paired()
            + (compare_segments(self.settings, segments.windows, slots) if segments else []),
            estimated=estimated,
            estimate_warnings=warnings,
        )

    def snapshot(self) -> Snapshot:
        """Views of the live state: write them out before the monitor is used again."""
        saved = SavedMonitor(
            meaning=meaning(self.settings, self._file),
            counters=dict(self._counters),
            rejected=dict(self._rejected),
            prediction_seen=dict(self._prediction_seen),
            labelled_seen=dict(self._labelled_seen),
            idle=self._idle,
            predictions=self._predictions.snapshot_series(),
            overall=self._overall.snapshot_series(),
            segments=self._segments.snapshot() if self._segments else None,
            previous=self._previous.snapshot() if self._previous else None,
        )
        return nested("monitor", to_snapshot(saved))

    def restore(self, section: Snapshot) -> list[str]:
        """Take up the state that still means the same thing, and say what does not."""
        saved = from_snapshot(SavedMonitor, part_of(section, "monitor"))
        named_segments = saved.segments.slots.named if saved.segments else 0
        change = compare(saved.meaning, meaning(self.settings, self._file), named_segments)
        self._counters.update(saved.counters)
        self._rejected.update(saved.rejected)
        if not change.events:
            self._prediction_seen.update(saved.prediction_seen)
            self._predictions.restore_series(saved.predictions, change)
        if not change.labels:
            self._labelled_seen.update(saved.labelled_seen)
            self._overall.restore_series(saved.overall, change)
            self._idle = 0 if change.times else saved.idle
        if self._segments and saved.segments and not change.segments:
            self._segments.restore(saved.segments, change)
        # A baseline that is learned afresh is compared with the last one that was armed.
        if change.baseline or change.labels:
            self._previous = saved.overall.detector.baseline()
        if self._previous is None and saved.previous:
            self._previous = Counts.restored(saved.previous)
        if self._previous and change.threshold:
            self._previous = self._previous.at_threshold(self.settings.threshold)
        notes = list(change.notes)
        return notes if change.events else notes + new_windows(saved.meaning, self.settings)

    def _take_out(self, since: int) -> Changes:
        """Undo what baselines and alerts made of the labelled events from this time on."""
        groups = [group for group in self._groups if group is not self._predictions]
        now = self._overall.clock
        return [(-1, alert) for group in groups for alert in group.alerts.take_out(since, now)]

    def _add(self, events: Events, *, predicted: bool = True, judged: bool = True) -> Changes:
        """With a label join each event comes twice: when `predicted`, and when `judged`."""
        changes = []
        size = -(-len(events) // max(1, round(len(events) / self.batch_size))) or 1
        for start in range(0, len(events), size):
            batch = Batch(events[start : start + size], self.settings.threshold)
            found = self._add_predictions(batch) if predicted else []
            found += self._add_judged(batch) if judged else []
            changes += [(start + row, alert) for row, alert in found]
        return sorted(changes, key=lambda change: change[0])

    def _judged_idle(self) -> int:
        """How far the labelled windows are shown past their newest event."""
        return self._idle

    def _add_predictions(self, batch: Batch) -> Changes:
        events = batch.events
        group = self._predictions
        clock = group.advance(batch)
        self._idle = 0
        self._counters.update(events=events.size, late=group.windows.count_late(batch, clock))
        self._prediction_seen["events"] += events.size
        return group.add(batch, clock)

    def _add_judged(self, batch: Batch) -> Changes:
        clock = self._overall.advance(batch)
        rows, labelled = batch.labelled
        changes = batch.in_own_rows(self._overall.add(labelled, clock[rows]))
        if self._segments:
            changes = self._add_to_segments(self._segments, batch, clock, changes)
        # A quality baseline that was replaced is of another model, which has scores of its own.
        ended = self._predictions.alerts.renew_with(self._overall.alerts, self._predictions.clock)
        changes += [(len(clock) - 1, alert) for alert in ended]
        if len(events := labelled.events):
            seen = self._labelled_seen
            seen["last"] = int(clock[rows][-1])
            seen.setdefault("first", int(clock[rows][0]))
            positives = int(np.count_nonzero(events.label == POSITIVE))
            seen.update(events=events.size, rows=len(events), positive_rows=positives)
            self._counters["labelled"] += events.size
        return changes

    def _add_to_segments(
        self, segments: SegmentSeries, batch: Batch, clock: Ints, overall: Changes
    ) -> Changes:
        """Stop at each event where an overall alert fired, so that it can name the worst."""
        changes = []
        done = 0
        for row, fired in [*overall, (len(clock) - 1, None)]:
            if (end := row + 1) > done:
                part = batch.between(done, end)
                events_before = self._labelled_seen["events"] + done
                found, overflowed = segments.take(part, clock[done:end], events_before)
                self._counters["overflowed"] += overflowed
                changes += [(done + at, alert) for at, alert in found]
                done = end
            if fired:
                changes.append((row, self._name_worst(fired)))
        return changes

    def _name_worst(self, alert: Alert) -> Alert:
        if self._segments and alert.ending is None:
            shown = self._segments.slots.shown()
            return self._overall.alerts.name_worst(alert, self._segments.alerts, shown)
        return alert

    def _estimates(
        self, predictions: SeriesReport, baseline: Counts
    ) -> tuple[dict[str, Counts], list[Shortfall]]:
        calibration = calibrate(baseline.bins)
        threshold = self.settings.threshold
        estimated = {w: estimate(c, calibration, threshold) for w, c in predictions.windows.items()}
        # Against the baseline's own estimate, so that the method's bias raises no warning.
        usual = estimate(baseline, calibration, threshold)
        metrics = self._overall.alerts.metrics
        found = (s for c in estimated.values() for s in shortfalls(metrics, c, {(): 0}, usual))
        return estimated, list({shortfall.metric: shortfall for shortfall in found}.values())

    def _paired(self) -> list[Comparison]:
        seen = self._labelled_seen["rows"]
        if self.settings.challengers and self._compared[0] != seen:
            found = []
            for span in self.settings.windows:
                events = self._overall.windows.last(span.events) if span.events else None
                if events and events.challengers is not None:
                    for name, scores in zip(
                        self.settings.challengers, events.challengers.T, strict=True
                    ):
                        differences = paired(events, scores, self.settings.threshold)
                        found.append(Comparison(name, str(span), True, differences))
            self._compared = seen, found
        return self._compared[1]

    def _state(self, has_baseline: bool) -> State:
        seen = self._labelled_seen
        if not self._prediction_seen["events"]:
            is_filtered = self._prediction_seen["filtered"] and not self._prediction_seen["faulty"]
            return "all_filtered" if is_filtered else "no_events"
        if not seen["events"]:
            return "no_labels"
        if seen["positive_rows"] in (0, seen["rows"]):
            return "one_class"
        return "armed" if has_baseline or self.settings.baseline.values else "learning"

    def _is_silent(self) -> bool:
        seen = self._labelled_seen
        clock = self._overall.clock
        last = seen["last"] or clock
        usual_gap = (last - seen["first"]) // seen["events"] if seen["events"] else 0
        limit = self.settings.alerts.no_data_after or max(HOUR, USUAL_GAPS * usual_gap)
        return clock + self._idle - last >= limit
