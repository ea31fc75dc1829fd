"""`Monitor`: one model's windows, baselines and alerts. Events go in and reports come out.

It holds groups of series, each with windows and alerts of its own:

    predictions  every prediction, labelled or not, for the drift signals
    overall      every labelled event; it learns the baseline
    segments     the labelled events of each segment
    versions     both kinds for each version. Their alerts replace those of the first two groups

A monitor is deterministic, and real time comes in only as an argument. The daemon's log of calls
relies on that.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from monitor.alerts.alert import Alert, Changes, Shortfall, format_time, shortfalls
from monitor.alerts.baseline import Baseline
from monitor.alerts.setup import AlertSetup
from monitor.core.event_times import EventTimes, SavedEventTimes, TimedBatch, Timing, renumbered
from monitor.core.report import NO_DATA, Report, State
from monitor.core.segment_series import SavedSegments, SegmentSeries
from monitor.core.series import SavedSeries, SeriesGroup, SeriesReport
from monitor.core.settings_change import Meaning, SettingsChange, compare, meaning, new_windows
from monitor.core.versions import SavedVersions, Versions, split_version
from monitor.events import HOUR, POSITIVE, Coded, Events, Snapshot, nested, part_of
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.segments.slots import Slots, idle_limit
from monitor.settings import MonitorSettings
from monitor.stats.comparison import Comparison, compare_segments, paired
from monitor.stats.counts import Counts, SavedCounts
from monitor.stats.estimate import calibrate, estimate
from monitor.windows.count_window import CountWindows, RecentEvents
from monitor.windows.windows import Windows

BATCH = 1 << 17  # events counted at a time: enough to repay the Python, few enough for the cache
USUAL_GAPS = 20  # by default, a silence shorter than this many average gaps is no alert


class SavedMonitor(Saved, frozen=True):
    meaning: Meaning
    counters: dict[str, int]
    rejected: dict[str, int]
    prediction_seen: dict[str, int]
    labelled_seen: dict[str, int]
    idle: int
    times: SavedEventTimes
    judged_times: SavedEventTimes | None  # with a label join
    alerts_from: int
    predictions: SavedSeries
    overall: SavedSeries
    segments: SavedSegments | None
    versions: SavedVersions | None
    previous: SavedCounts | None


class Monitor:
    count_windows: type[CountWindows] = RecentEvents

    def __init__(self, settings: MonitorSettings, baseline: Baseline | None = None) -> None:
        self.settings = settings
        self._file = baseline and baseline.at_threshold(settings.threshold)
        setup = AlertSetup(settings, self._file)
        self._predictions = SeriesGroup(self._windows(1), setup.drift())
        self._overall = SeriesGroup(self._windows(1), setup.overall())
        self._segments = None
        if settings.segment_by:
            slots = Slots(settings.max_segments, len(settings.segment_by), idle_limit(settings))
            windows = self._windows(slots.capacity)
            self._segments = SegmentSeries(slots, windows, setup.segments(slots.keys))
        self._versions = None
        if settings.fields.version:
            self._versions = Versions(settings, setup, self._overall.alerts, self.count_windows)
        self._times = EventTimes()
        self._judged_times = EventTimes() if settings.labels else self._times
        self._alerts_from = 0  # earlier predictions are from before `baseline.id` changed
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
        segments = len(self._segments.keys) if self._segments else 0
        return max(BATCH, min(4 * BATCH, 128 * segments))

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
        self._times.clock.wait(duration)
        if self.settings.labels:
            self._judged_times.clock.wait(duration)
        changes = self._predictions.settle(self._idle)
        idle = max(self._idle, self._judged_idle())
        by_segment = self._segments.settle(idle) if self._segments else []
        whole = self._overall.settle(idle)
        if self._versions:
            changes = self._versions.serving.series.settle(self._idle)
            whole = self._versions.quality.settle(idle)
        changes += by_segment + [(row, self._name_worst(alert)) for row, alert in whole]
        return self._announced(changes)

    def report(self) -> Report:
        now = self._times.clock.latest + self._idle
        judged_now = self._judged_now()
        overall = self._overall.report(judged_now)
        segments = self._segments.report(judged_now) if self._segments else None
        predictions = self._predictions.report(now)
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
        firing, past = self._alerts()
        return Report(
            settings=self.settings,
            state=self._state(has_baseline),
            has_positives=self._labelled_seen["positive_rows"] > 0,
            clock=self._times.clock.latest,
            idle=self._idle,
            counters=Counter(self._counters),
            rejected=dict(self._rejected),
            overall=overall,
            predictions=predictions,
            segments=segments,
            slots=slots,
            learning=self._overall.alerts.learning(),
            firing=firing,
            past=past,
            silences={NO_DATA: self._is_silent()},
            worse_than_previous=previous,
            worse_than_overall=newcomers,
            comparisons=self._paired()
            + (compare_segments(self.settings, segments.windows, slots) if segments else []),
            estimated=estimated,
            estimate_warnings=warnings,
            backfill=self._times.recent_backfill(self._times.clock.reading + self._idle),
            versions=self._versions.report(judged_now) if self._versions else None,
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
            times=self._times.snapshot(),
            judged_times=self._judged_times.snapshot() if self.settings.labels else None,
            alerts_from=self._alerts_from,
            predictions=self._predictions.snapshot_series(),
            overall=self._overall.snapshot_series(),
            segments=self._segments.snapshot() if self._segments else None,
            versions=self._versions.snapshot() if self._versions else None,
            previous=self._previous.snapshot() if self._previous else None,
        )
        return nested("monitor", to_snapshot(saved))

    def restore(self, section: Snapshot) -> list[str]:
        """Take up the state that still means the same thing, and say what does not.

        `section` may have the key "changed_at": the event time at which today's settings began.
        Left out, that is where the saved state ends.
        """
        saved = from_snapshot(SavedMonitor, part_of(section, "monitor"))
        named_segments = saved.segments.slots.named if saved.segments else 0
        now = meaning(self.settings, self._file)
        change = compare(saved.meaning, now, named_segments)
        self._counters.update(saved.counters)
        self._rejected.update(saved.rejected)
        self._restore_previous(saved, change)
        if change.events:
            return list(change.notes)
        notes = [*change.notes, *new_windows(saved.meaning, self.settings)]
        self._restore_series(saved, change)
        if change.times:
            return notes
        self._idle = saved.idle
        self._times = EventTimes(saved.times)
        self._judged_times = self._times
        if self.settings.labels:
            self._judged_times = EventTimes(None if change.labels else saved.judged_times)
        self._alerts_from = saved.alerts_from
        if saved.meaning["baseline.id"] != now["baseline.id"] and self._times.clock.reading:
            self._alerts_from = max(self._times.clock.reading, section.get("changed_at", 0))
            notes.append(f"they go by predictions made from {format_time(self._alerts_from)} on")
        return notes

    def _restore_series(self, saved: SavedMonitor, change: SettingsChange) -> None:
        self._prediction_seen.update(saved.prediction_seen)
        self._predictions.restore_series(saved.predictions, change)
        if not change.labels:
            self._labelled_seen.update(saved.labelled_seen)
            self._overall.restore_series(saved.overall, change)
        if change.times:  # these are on the old clock
            del self._labelled_seen["first"], self._labelled_seen["last"]
        if self._segments and saved.segments and not change.segments:
            self._segments.restore(saved.segments, change)
        if self._versions and saved.versions and not change.versions:
            self._versions.restore(saved.versions, change)

    def _restore_previous(self, saved: SavedMonitor, change: SettingsChange) -> None:
        """A baseline that is learned afresh is compared with the last one that was armed."""
        if change.baseline or change.labels:
            self._previous = saved.overall.detector.baseline()
        if self._previous is None and saved.previous:
            self._previous = Counts.restored(saved.previous)
        if self._previous and change.threshold:
            self._previous = self._previous.at_threshold(self.settings.threshold)

    def _windows(self, capacity: int) -> Windows:
        return Windows(self.settings, self.count_windows, capacity)

    def _judged_groups(self) -> list[SeriesGroup]:
        groups = [self._overall, self._segments, self._versions and self._versions.quality]
        return [group for group in groups if group]

    def _predicted_groups(self) -> list[SeriesGroup]:
        return [self._predictions, *([self._versions.serving.series] if self._versions else [])]

    def _take_out(self, since: int) -> Changes:
        """Undo what baselines and alerts made of the labelled events from this time on."""
        changes = Changes()
        for group in self._judged_groups():
            ended = group.alerts.take_out(since, self._overall.clock)
            if not (self._versions and group is self._overall):
                changes += [(-1, alert) for alert in ended]
        return self._announced(changes)

    def _add(self, events: Events, *, predicted: bool = True, judged: bool = True) -> Changes:
        """With a label join each event comes twice: when `predicted`, and when `judged`."""
        changes = Changes()
        times = self._times if predicted else self._judged_times
        size = -(-len(events) // max(1, round(len(events) / self.batch_size))) or 1
        for start in range(0, len(events), size):
            part = events[start : start + size]
            version = None
            if self._versions:
                part, version = split_version(part)
            timing = times.advance(part, self.settings.threshold, self._alerts_from)
            found = self._add_predictions(timing, version) if predicted else []
            found += self._add_judged(timing, version) if judged else []
            changes += [(start + row, alert) for row, alert in self._announced(found)]
        return sorted(changes, key=lambda change: change[0])

    def _judged_idle(self) -> int:
        """How far the labelled windows are shown past their clock's reading."""
        return self._idle

    def _judged_now(self) -> int:
        """Where the labelled windows end."""
        clock = self._judged_times.clock
        if self.settings.labels:
            return max(clock.latest, clock.reading + self._judged_idle())
        return clock.latest + self._idle

    def _add_predictions(self, timing: Timing, version: Coded | None) -> Changes:
        timed = timing.events
        size = timed.batch.events.size
        if timing.has_restarted:
            for group in self._predicted_groups():
                group.forget_alerts()
        self._idle = 0
        late = self._predictions.windows.count_late(timed.batch, timed.reading)
        self._counters.update(events=size, late=late, backfilled=timing.backfilled)
        self._prediction_seen["events"] += size
        changes = self._predictions.add(timed, int(timed.reading[-1]))
        if self._versions and version is not None:
            clock = self._times.clock
            usual_gap = (clock.reading - clock.start) // self._prediction_seen["events"]
            reference = self._overall.alerts.baselines()
            baseline = reference.counts if reference.is_armed[0] else None
            return self._versions.serving.add(timed, version, usual_gap, baseline)
        return changes

    def _add_judged(self, timing: Timing, version: Coded | None) -> Changes:
        timed = timing.events
        seen = self._labelled_seen
        if timing.has_restarted:
            del seen["first"], seen["last"]
            for group in self._judged_groups():
                group.forget_alerts()
        rows, labelled = timed.labelled()
        changes = renumbered(self._overall.add(labelled, int(timed.reading[-1])), rows)
        if self._versions and version is not None:
            changes = self._versions.add_judged(timed, version)
        if self._segments:
            changes = self._add_to_segments(self._segments, timed, changes)
        # A quality baseline that was replaced is of another model, which has scores of its own.
        ended = self._predictions.alerts.renew_with(self._overall.alerts, self._predictions.clock)
        if not self._versions:
            changes += [(len(timed) - 1, alert) for alert in ended]
        if len(events := labelled.batch.events):
            seen["last"] = int(labelled.reading[-1])
            seen.setdefault("first", int(labelled.reading[0]))
            positives = int(np.count_nonzero(events.label == POSITIVE))
            seen.update(events=events.size, rows=len(events), positive_rows=positives)
            self._counters["labelled"] += events.size
        return changes

    def _add_to_segments(
        self, segments: SegmentSeries, timed: TimedBatch, whole: Changes
    ) -> Changes:
        """Stop at each event where an alert on the `whole` fired, so that it can name the worst."""
        changes = Changes()
        done = 0
        for row, fired in [*whole, (len(timed) - 1, None)]:
            if (end := row + 1) > done:
                part = timed.between(done, end)
                segment = part.batch.events.segment
                assert segment is not None
                events_before = self._labelled_seen["events"] + done
                found, overflowed = segments.take(part, segment, events_before)
                self._counters["overflowed"] += overflowed
                changes += [(done + at, alert) for at, alert in found]
                done = end
            if fired:
                changes.append((row, self._name_worst(fired)))
        return changes

    def _name_worst(self, alert: Alert) -> Alert:
        if self._segments and alert.ending is None:
            whole = self._versions.quality if self._versions else self._overall
            return whole.alerts.name_worst(
                alert, self._segments.alerts, self._segments.slots.shown()
            )
        return alert

    def _announced(self, changes: Changes) -> Changes:
        if self._versions:
            return [(row, self._versions.announced(alert)) for row, alert in changes]
        return changes

    def _alerts(self) -> tuple[list[Alert], list[Alert]]:
        """Those that fire, and the latest that have ended, oldest first."""
        versions = self._versions
        groups = [self._predictions, self._overall]
        if versions:
            groups = [versions.serving.series, versions.quality]
        groups += [self._segments] if self._segments else []
        firing = [alert for group in groups for alert in group.alerts.firing()]
        past = [alert for group in groups for alert in group.alerts.past]
        if versions:
            firing = [*map(versions.shown, firing), *versions.serving.canaries.firing.values()]
            past = [*map(versions.shown, past), *versions.serving.canaries.past]
        return firing, sorted(past, key=lambda alert: alert.fired_at)

    def _estimates(
        self, predictions: SeriesReport, baseline: Counts
    ) -> tuple[dict[str, Counts], list[Shortfall]]:
        calibration = calibrate(baseline.bins)
        threshold = self.settings.threshold
        estimated = {w: estimate(c, calibration, threshold) for w, c in predictions.windows.items()}
        if self._versions and self._versions.serving.has_changed:
            return estimated, []  # the calibration may be that of another version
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
