"""`AlertGroup`: the baselines and alerts of a group of series. It is all that a monitor sees."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from monitor.alerts.alert import Alert, Changes, Ending, Shortfall, fire, shortfalls
from monitor.alerts.arrays import FINAL, GATHERING
from monitor.alerts.baseline_status import Baselines, Learning
from monitor.alerts.detector import Change, Detector, SavedDetector
from monitor.alerts.significance import detectable_drop, shortfall
from monitor.events import Events, Ints
from monitor.saved import Saved
from monitor.segments.slots import Segment
from monitor.stats.counts import Batch, Counts
from monitor.stats.metrics import NEGATIVES, POSITIVES, SCORE_DRIFT, Metric, effective_size
from monitor.stats.sums import COUNT, END, START

PAST_ALERTS = 100
WORST_SEGMENTS = 3
NO_EVENTS = Events(np.empty(0), np.empty(0, np.int8), np.empty(0, np.int64))


class SavedAlerts(Saved, frozen=True):
    firing: list[Alert]
    past: list[Alert]
    detector: SavedDetector


class AlertGroup:
    def __init__(
        self,
        detector: Detector,
        keys: Sequence[Segment],
        threshold: float,
        given: Mapping[Segment, Counts],
    ) -> None:
        self._detector = detector
        self._keys = keys
        self._threshold = threshold
        self._given = given
        self._budget = float(detector.plan["false_alarm_rate"])
        self._firing: dict[tuple[int, str], Alert] = {}
        self.past: deque[Alert] = deque(maxlen=PAST_ALERTS)
        self._use_given(range(len(keys)))

    @property
    def metrics(self) -> Sequence[Metric]:
        return self._detector.metrics

    def add(self, batch: Batch, slot: Ints, clock: Ints, now: int) -> Changes:
        return self._apply(self._detector.add(batch, slot, clock, now, len(self._keys)))

    def settle(self, now: int) -> Changes:
        return self.add(Batch(NO_EVENTS, self._threshold), NO_EVENTS.time, NO_EVENTS.time, now)

    def open(self, slot: int) -> None:
        self._detector.clear(slot)
        self._use_given([slot])

    def share_budget(self, series: int) -> None:
        self._detector.plan["false_alarm_rate"] = self._budget / series

    def retire(self, slots: Collection[int], now: int) -> list[Alert]:
        ended = []
        for slot, metric in [place for place in self._firing if place[0] in slots]:
            ended.append(
                self._end((slot, metric), now, "retired", self._detector.depth(slot, metric))
            )
            self._detector.restart(slot, [metric])
        return ended

    def take_out(self, since: int, now: int) -> list[Alert]:
        ended = []
        for place, alert in list(self._firing.items()):
            if alert.fired_at >= since:
                ended.append(self._end(place, now, "retracted", self._detector.depth(*place)))
        sums = self._detector.baselines(len(self._keys)).sums
        for slot, key in enumerate(self._keys):
            quiet = [m.name for m in self.metrics if (slot, m.name) not in self._firing]
            self._detector.restart(slot, quiet)
            after = sums[slot, END] - since
            if key not in self._given and after > 0.05 * (sums[slot, END] - sums[slot, START]):
                self._detector.forget_baseline(slot)
        return ended + self._end_stopped(now)

    def renew_with(self, other: "AlertGroup", now: int) -> list[Alert]:
        return []

    def firing(self) -> list[Alert]:
        return [
            replace(alert, depth=self._detector.depth(*place))
            for place, alert in self._firing.items()
        ]

    def name_worst(
        self, alert: Alert, segments: "AlertGroup", shown: Mapping[Segment, int]
    ) -> Alert:
        metric = next(m for m in self.metrics if m.name == alert.metric)
        overall = self._detector.baselines(1)
        baselines = segments.baselines()
        ranked = []
        for segment, slot in shown.items():
            sums = segments._detector.since(slot, alert.since).ranked().sums[0]
            usual = baselines.counts.sums[slot] if baselines.is_armed[slot] else overall.sums[0]
            if (strength := shortfall(metric, sums, usual)) > 0.75:
                values = float(metric.values(sums)), float(metric.values(usual))
                ranked.append((strength, Shortfall(metric.name, segment, *values)))
        ranked.sort(key=lambda item: -item[0])
        alert = replace(alert, worst_segments=tuple(item[1] for item in ranked[:WORST_SEGMENTS]))
        for place, known in self._firing.items():
            if (known.key, known.fired_at) == (alert.key, alert.fired_at):
                self._firing[place] = alert
        return alert

    def worse_than(self, reference: Counts, slots: Mapping[Segment, int]) -> list[Shortfall]:
        return shortfalls(self.metrics, self._detector.baselines(len(self._keys)), slots, reference)

    def baselines(self) -> Baselines:
        used = len(self._keys)
        phases = self._detector.phases(used)
        counts = self._detector.baselines(used)
        return Baselines(counts, phases != GATHERING, phases == FINAL, self._detector.given, {})

    def learning(self) -> Learning:
        detector = self._detector
        phase, plan = detector.phases(1)[0], detector.plan
        counts = detector.gathered(0) if phase == GATHERING else detector.baselines(1)
        sums = counts.ranked().sums[0]
        positives, negatives = (
            round(float(effective_size(sums, c))) for c in (POSITIVES, NEGATIVES)
        )
        have = sums[COUNT], sums[END] - sums[START], min(positives, negatives)
        need = plan["arm_events"], plan["arm_duration"], plan["arm_per_class"]
        progress = min([0.99, *(h / n for h, n in zip(have, need, strict=True) if n)])
        learned = [m for m in self.metrics if m.name not in detector.given]
        return Learning(
            progress=float(progress) if phase == GATHERING else 1.0,
            is_final=bool(phase == FINAL),
            events=int(sums[COUNT]),
            positives=positives,
            negatives=negatives,
            detectable={m.name: detectable_drop(m, sums) for m in learned if phase != GATHERING},
        )

    def snapshot(self) -> SavedAlerts:
        return SavedAlerts(self.firing(), list(self.past), self._detector.snapshot(len(self._keys)))

    def restore(
        self,
        saved: SavedAlerts,
        now: int,
        *,
        new_threshold: bool,
        new_baseline: bool,
        new_segments: bool,
    ) -> None:
        used = len(self._keys)
        self._detector.restore(saved.detector)
        if new_threshold:
            self._detector.move_threshold(self._threshold, used)
        if new_baseline:
            for slot in range(used):
                self._detector.forget_baseline(slot)

        def carried(alert: Alert) -> Alert:
            return replace(alert, worst_segments=()) if new_segments else alert

        self.past.extend(map(carried, saved.past))
        for alert in map(carried, saved.firing):
            self._firing[self._keys.index(alert.segment), alert.metric] = alert
        self._end_stopped(now)
        self._use_given(range(used))

    def _use_given(self, slots: Collection[int]) -> None:
        for slot in slots:
            if self._keys[slot] in self._given:
                self._detector.set_baseline(slot, self._given[self._keys[slot]])

    def _end_stopped(self, now: int) -> list[Alert]:
        stopped = [place for place in self._firing if self._detector.depth(*place) is None]
        return [self._end(place, now, "reset", self._firing[place].depth) for place in stopped]

    def _apply(self, changes: list[Change]) -> Changes:
        found = []
        for change in changes:
            place = change.slot, change.metric.name
            if change.firing:
                is_drift = SCORE_DRIFT in self.metrics
                alert = self._firing[place] = fire(change, self._keys[change.slot], is_drift)
            else:
                alert = self._end(place, int(change.sums[END]), "recovered", change.depth)
            found.append((change.row, alert))
        return found

    def _end(self, place: tuple[int, str], time: int, ending: Ending, depth: float | None) -> Alert:
        alert = replace(self._firing.pop(place), resolved_at=time, ending=ending, depth=depth)
        self.past.append(alert)
        return alert
