"""`AlertGroup`: the baselines and alerts of a group of series. It is all that a monitor sees.

At most one alert fires for each series and metric, and it fires exactly while the detector says so.
"""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from monitor.alerts.alert import Alert, Changes, Ending, Shortfall, shortfalls
from monitor.alerts.arrays import FINAL, NOT_REFUSED
from monitor.alerts.baseline_status import Baselines, Learning, baselines_of, learning_of
from monitor.alerts.detector import Change, Detector, Lesson
from monitor.alerts.diagnosis import fired_alert, worst_segments
from monitor.alerts.entities import EntityFilter, SavedEntities
from monitor.alerts.mix import Mix, SavedMix
from monitor.alerts.saved_detector import SavedDetector
from monitor.events import Events, Ints
from monitor.saved import Saved
from monitor.segments.slots import Segment
from monitor.stats.counts import Batch, Counts
from monitor.stats.metrics import SCORE_DRIFT, Metric
from monitor.stats.sums import END, KS, START

PAST_ALERTS = 100
DOUBTED_SHARE = 0.05  # a learned baseline is begun again if more of its time than this is in doubt
NO_EVENTS = Events(np.empty(0), np.empty(0, np.int8), np.empty(0, np.int64))

Place = tuple[int, str]  # a slot and a metric


class SavedAlerts(Saved, frozen=True):
    firing: list[Alert]
    past: list[Alert]
    detector: SavedDetector
    entities: SavedEntities | None
    mix: SavedMix | None
    renewals: int


@dataclass(frozen=True)
class FromFile:
    """What a baseline file holds for a group, by the key of each series."""

    counts: Mapping[Segment, Counts] = field(default_factory=dict)
    lessons: Mapping[Segment, Lesson] = field(default_factory=dict)
    segments: Mapping[Segment, Counts] = field(default_factory=dict)  # for the mix


class AlertGroup:
    def __init__(
        self,
        detector: Detector,
        keys: Sequence[Segment],
        threshold: float,
        file: FromFile,
        *,
        by_version: bool = False,
        leader: "AlertGroup | None" = None,
    ) -> None:
        """`keys` name the series by slot. The caller may add to them, and then calls `open`.

        With `by_version`, a key is a model version. With a `leader`, every series is held to the
        baseline, rhythm and mix of its one series.
        """
        self.metrics: list[Metric] = list(
            {c.metric.name: c.metric for c in detector.checks}.values()
        )
        self.past: deque[Alert] = deque(maxlen=PAST_ALERTS)
        self._detector = detector
        self._keys = keys
        self._threshold = threshold
        self._file = file
        self._by_version = by_version
        self._leader = leader
        self._is_drift = any(metric.name == SCORE_DRIFT.name for metric in self.metrics)
        self._firing: dict[Place, Alert] = {}
        self._entities: EntityFilter | None = None  # until an event has an entity
        has_mix = leader is None and any(check.follows_mix for check in detector.checks)
        self._mix = Mix(threshold) if has_mix else None
        self._renewals = 0  # of the quality baseline, as last seen
        for slot in range(len(keys)):
            self.open(slot)

    def add(self, batch: Batch, slot: Ints, clock: Ints, now: int) -> Changes:
        """`clock` is the newest event time at each event. Steps that are due by `now` close too."""
        if batch.events.entity is None:
            return self._add_counted(batch, slot, clock, now)
        rows = np.flatnonzero(self._entity_filter().counted(batch.events, slot))
        if len(rows) == len(slot):
            return self._add_counted(batch, slot, clock, now)
        counted = Batch(batch.events[rows], self._threshold)
        changes = self._add_counted(counted, slot[rows], clock[rows], now)
        return [(int(rows[row]) if row >= 0 else row, alert) for row, alert in changes]

    def settle(self, now: int) -> Changes:
        """Judge the steps that are due by `now`."""
        return self.add(Batch(NO_EVENTS, self._threshold), NO_EVENTS.time, NO_EVENTS.time, now)

    def open(self, slot: int) -> None:
        """Give a slot to the series that `keys` now has there."""
        self._detector.clear(slot)
        self._use_file([slot])
        if self._mix:
            self._mix.clear()
            self._use_file_for_mix()

    def share_budget(self, series: int) -> None:
        """Divide the group's false alarms among this many series."""
        self._detector.share_budget(series)

    def retire(self, slots: Collection[int], now: int) -> list[Alert]:
        """End the alerts of series that are gone."""
        return [
            self._stop(place, now, "retired") for place in list(self._firing) if place[0] in slots
        ]

    def take_out(self, since: int, now: int) -> list[Alert]:
        """Undo what was made of the events from this time on, as their labels are in doubt."""
        detector = self._detector
        doubted = [place for place, alert in self._firing.items() if alert.fired_at >= since]
        ended = [self._stop(place, now, "retracted") for place in doubted]
        is_given = detector.series(len(self._keys))["is_given"]
        for slot, sums in enumerate(detector.baselines(len(self._keys)).sums):
            detector.forget_since(slot, since)
            is_doubted = sums[END] - since > DOUBTED_SHARE * (sums[END] - sums[START])
            if is_doubted and not is_given[slot] and not self._leader:
                self._forget_baseline(slot)
        return ended + self._end_stopped(now)

    def renew_with(self, quality: "AlertGroup", now: int) -> list[Alert]:
        """Learn the baselines again if that of `quality` was replaced since the last call."""
        renewals = int(quality._detector.series(1)["renewals"][0])
        is_renewed = renewals > self._renewals
        self._renewals = renewals
        if not is_renewed or self._file.counts:
            return []
        for slot in range(len(self._keys)):
            self._forget_baseline(slot)
        return self._end_stopped(now)

    def firing(self) -> list[Alert]:
        return [
            self._with_depth(alert, self._detector.depth(*at)) for at, alert in self._firing.items()
        ]

    def name_worst(
        self, alert: Alert, segments: "AlertGroup", shown: Mapping[Segment, int]
    ) -> Alert:
        """Add the segments that fell most clearly to an alert of this group that has just fired."""
        if not alert.pages:
            return alert
        metric = next(metric for metric in self.metrics if metric.name == alert.metric)
        overall = self._detector.baselines(1)
        worst = worst_segments(alert, metric, overall, segments._detector, shown)
        alert = replace(alert, worst_segments=worst)
        for place, known in self._firing.items():
            if (known.key, known.fired_at, known.cause) == (alert.key, alert.fired_at, alert.cause):
                self._firing[place] = alert
        return alert

    def worse_than(self, reference: Counts, slots: Mapping[Segment, int]) -> list[Shortfall]:
        """Which of these series have a baseline that is significantly worse than `reference`."""
        return shortfalls(self.metrics, self._detector.baselines(len(self._keys)), slots, reference)

    def baselines(self) -> Baselines:
        return baselines_of(self._detector, len(self._keys))

    def learning(self) -> Learning:
        """Of the first series."""
        return learning_of(self._detector)

    def lessons(self) -> dict[Segment, Lesson]:
        """What each series has learned. The group can take no more events after this."""
        return {key: self._detector.lesson(slot) for slot, key in enumerate(self._keys)}

    def snapshot(self) -> SavedAlerts:
        used = len(self._keys)
        return SavedAlerts(
            firing=self.firing(),
            past=list(self.past),
            detector=self._detector.snapshot(used),
            entities=self._entities.snapshot(used) if self._entities else None,
            mix=self._mix.snapshot() if self._mix else None,
            renewals=self._renewals,
        )

    def restore(
        self,
        saved: SavedAlerts,
        now: int,
        *,
        new_threshold: bool,
        new_baseline: bool,
        new_segments: bool,
    ) -> None:
        """The flags say what differs from the settings under which the state was saved."""
        slots = range(len(self._keys))
        self._detector.restore(saved.detector)
        self._renewals = saved.renewals
        if saved.entities:
            self._entity_filter().restore(saved.entities)
        if self._mix and saved.mix and not new_segments:
            self._mix.restore(saved.mix)
        if new_threshold:
            self._detector.move_threshold(self._threshold, len(slots))
            if self._mix:
                self._mix.forget_threshold()
        if new_baseline:
            for slot in slots:
                self._forget_baseline(slot)
        self._use_file(slots)
        self._use_file_for_mix()

        def carried(alert: Alert) -> Alert:
            """Values of the old `segment_by` fields must not be shown under the new names."""
            return replace(alert, worst_segments=()) if new_segments else alert

        self.past.extend(map(carried, saved.past))
        for alert in map(carried, saved.firing):
            key = alert.segment if alert.version is None else (alert.version,)
            self._firing[self._keys.index(key), alert.metric] = alert
        self._end_stopped(now)

    def _add_counted(self, batch: Batch, slot: Ints, clock: Ints, now: int) -> Changes:
        detector = self._detector
        used = len(self._keys)
        if self._leader:
            detector.follow(self._leader._detector, used)
            return self._apply(detector.add(batch, slot, clock, now, used, self._leader._mix))
        # The mix is learned with the baseline, so until that is complete they take turns.
        changes: Changes = []
        start = 0
        while self._mix and self._mix.room and start < len(slot) and batch.events.segment:
            end = min(start + self._mix.room, len(slot))
            if batch.events.count is not None:  # the rows of one summary stay together
                end = int(clock.searchsorted(clock[end - 1], "right"))
            part = batch.between(start, end)
            until = now if end == len(slot) else int(clock[end - 1])
            found = detector.add(part, slot[start:end], clock[start:end], until, used, self._mix)
            changes += self._apply(found, start)
            self._learn_mix(self._mix, part.events, clock[start:end])
            start = end
        if start > 0:
            batch = batch.between(start, len(slot))
            slot = slot[start:]
        found = detector.add(batch, slot, clock[start:], now, used, self._mix)
        return changes + self._apply(found, start)

    def _learn_mix(self, mix: Mix, events: Events, clock: Ints) -> None:
        series = self._detector.series(1)[0]
        baseline = self._detector.gathered(0)
        if series["refusal"] != NOT_REFUSED and not series["passed_probe"]:
            mix.clear()
            return
        mix.learn(events, clock, baseline)
        end = self._detector.baselines(1).sums[0, END]
        mix.follow_baseline(end, is_final=series["phase"] == FINAL)

    def _entity_filter(self) -> EntityFilter:
        if self._entities is None:
            capacity = self._detector.capacity
            self._entities = EntityFilter(capacity, self._threshold, by_label=not self._is_drift)
        return self._entities

    def _forget_baseline(self, slot: int) -> None:
        self._detector.forget_baseline(slot)
        if self._mix:
            self._mix.clear()

    def _use_file(self, slots: Iterable[int]) -> None:
        for slot in slots:
            key = self._keys[slot]
            counts = self._file.counts.get(key)
            # A segment that is no good in the file learns a baseline of its own.
            if counts is None or (key and self._detector.refusal(counts) != NOT_REFUSED):
                continue
            self._detector.set_baseline(slot, counts)
            is_taught = self._detector.series(slot + 1)["taught_time"][slot] > 0
            if key in self._file.lessons and not is_taught:
                self._detector.teach(slot, self._file.lessons[key])

    def _use_file_for_mix(self) -> None:
        if self._mix and self._file.counts:
            self._mix.learn_whole(self._file.segments, self._file.counts[()])

    def _apply(self, changes: list[Change], first_row: int = 0) -> Changes:
        found = []
        for change in changes:
            metric = change.check.metric
            place = change.slot, metric.name
            row = first_row + change.row if change.row >= 0 else first_row - 1
            time = int(change.sums[END])
            is_score_drift = metric.column == KS  # one alert stands for all its checks
            if not change.firing:
                if place in self._firing and not (is_score_drift and change.others_fire):
                    found.append((row, self._end(place, time, "recovered", change.depth)))
                continue
            if place in self._firing:
                if is_score_drift:
                    continue
                found.append((row, self._end(place, time, "escalated", None)))
            key = self._keys[change.slot]
            alert = fired_alert(change, key, is_drift=self._is_drift)
            if self._by_version:
                alert = replace(alert, segment=(), version=key[0])
            self._firing[place] = alert
            found.append((row, alert))
        return found

    def _with_depth(self, alert: Alert, depth: float | None) -> Alert:
        if depth is None:
            return alert
        is_distance = alert.metric == SCORE_DRIFT.name  # its deciles may show less than its value
        return replace(alert, depth=max(depth, alert.value) if is_distance else depth)

    def _stop(self, place: Place, now: int, ending: Ending) -> Alert:
        alert = self._end(place, now, ending, self._detector.depth(*place))
        self._detector.restart(place[0], [place[1]])
        return alert

    def _end_stopped(self, now: int) -> list[Alert]:
        """End the alerts that the detector no longer has."""
        stopped = [place for place in self._firing if self._detector.depth(*place) is None]
        return [self._end(place, now, "reset", None) for place in stopped]

    def _end(self, place: Place, time: int, ending: Ending, depth: float | None) -> Alert:
        alert = self._with_depth(self._firing.pop(place), depth)
        alert = replace(alert, resolved_at=time, ending=ending)
        self.past.append(alert)
        return alert
