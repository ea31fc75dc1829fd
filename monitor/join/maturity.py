"""`Maturity`: how far both topics have come, and so which predictions may be judged.

A prediction at time p is judged once `progress` has reached p + `mature_after`. Progress is the
lower of the two topics' watermarks, and never goes back. It stops short of predictions that a gap
in the label feed may have touched, until `monitor.join.gaps` has checked them.
"""

from collections.abc import Iterator

import numpy as np

from monitor.events import DAY, HOUR, UNLABELLED, Events, Ints, stable_order
from monitor.join.doubts import Doubts, SavedDoubts
from monitor.join.engine import Join, LabelMatches
from monitor.join.gaps import CheckContext, Gaps, SavedGaps
from monitor.join.partitions import LabelPartitions, SavedPartitions
from monitor.join.pauses import LabelPauses, Pause, SavedPauses
from monitor.join.stats import LabelDelays
from monitor.join.table import FOREVER
from monitor.join.watermark import SavedWatermark, Watermark
from monitor.saved import Saved
from monitor.settings import MonitorSettings
from monitor.windows.clock import QUORUM


class SavedMaturity(Saved, frozen=True):
    progress: int
    progress_by_day: tuple[int, int]
    predicted_at_last_label: int
    restarted_at: int
    has_checked_start: bool
    predictions: SavedWatermark
    labels: SavedWatermark
    pauses: SavedPauses
    partitions: SavedPartitions
    gaps: SavedGaps
    doubts: SavedDoubts


class Maturity:
    def __init__(self, settings: MonitorSettings, join: Join) -> None:
        self._join = join
        self._mature_after = join.mature_after
        self._alert_after = settings.alerts.no_data_after
        self.progress = 0
        self._progress_by_day = (0, 0)  # when the last day of real time began, and this one
        self._predicted_at_last_label = 0  # the predictions' clock when a label last came
        self._restarted_at = 0  # the labels' clock at a restart, until the topic is caught up
        self._has_checked_start = False
        self._predictions = Watermark(far=join.mature_after)
        self._labels = Watermark(far=join.mature_after)
        self._pauses = LabelPauses(join.mature_after)
        self._partitions = LabelPartitions()
        self.doubts = Doubts()
        self._gaps = Gaps(join, self.doubts)

    @property
    def first(self) -> int:
        """The time of the first prediction, strays aside; 0 before it."""
        return self._predictions.clock.start

    @property
    def judged_until(self) -> int:
        return max(0, self.progress - self._mature_after)

    @property
    def labels(self) -> int:
        return self._pauses.labels

    @property
    def delays(self) -> LabelDelays:
        return self._join.delays(observed=self.progress - self.first)

    def add_predictions(self, time: Ints) -> None:
        self._predictions.add(time)

    def add_labels(self, time: Ints, matches: LabelMatches, partition: Ints | None) -> int | None:
        """Returns the time from which judged predictions must be taken out again, if any must."""
        is_overdue = time > matches.predicted_at + self._mature_after
        # Labels that are uploaded with no times show how far they are only by their predictions.
        is_upload = self._join.is_untimed and bool(np.mean(is_overdue) > 0.5)
        if self._labels.add(time, matches.predicted_at if is_upload else time):
            self._forget_label_times()
        self._find_gaps(time, partition)
        self._predicted_at_last_label = self._predictions.clock.reading

        is_late = matches.is_news & (matches.predicted_at <= self.judged_until)
        if not (is_upload and len(time) >= QUORUM):
            is_late &= ~is_overdue  # it would not have counted anyway
        return self._weigh_late_labels(matches.predicted_at[is_late]) if is_late.any() else None

    def note_restart(self) -> None:
        if self._gaps.knows_usual:
            self._restarted_at = self._restarted_at or self._labels.clock.reading

    def wait_for_predictions(self, duration: int) -> None:
        self._predictions.clock.wait(duration)

    def wait_for_labels(self, duration: int) -> None:
        day = self.doubts.real_time // DAY
        self._labels.clock.wait(duration)
        for part in self._predictions, self._labels, self._pauses, self.doubts:
            part.pass_time(duration)
        if self.doubts.real_time // DAY > day:
            self._progress_by_day = (self._progress_by_day[1], self.progress)

    def advance(self, idle: int, in_order: bool, unread_from: int, now: int) -> Iterator[Events]:
        """Yields what has matured. See `JoinedMonitor.advance`."""
        clock = self._predictions.clock
        if not clock.reading:
            return
        both_rest = (
            now > 0 if in_order else self._predictions.is_at_rest and self._labels.is_at_rest
        )
        if both_rest and unread_from >= FOREVER:
            self._accept_common_jump()
        is_at_rest = in_order or self._predictions.is_at_rest
        predicted = clock.reading + idle if is_at_rest else self._predictions.reached
        labelled = min(self._labelled_until(in_order, unread_from), unread_from - 1)
        limit = min(predicted, labelled)
        if limit < self.first and not clock.is_settled:
            return  # the only predictions so far may be strays
        if limit >= self.first + self._mature_after:
            known = CheckContext(
                first=self.first,
                # Predictions that have ended can all be counted, whatever their clock says.
                until=labelled if idle and is_at_rest else limit,
                delays=self._join.delays(observed=limit - self.first),
                waited_until=now if labelled >= self._labels.clock.reading else 0,
            )
            self._add_gap_at_start(known.delays)
            self._add_gap_since_restart(labelled, known.delays, unread_from >= FOREVER)
            silent_after = self._gaps.watch_partitions(self._partitions, known)
            limit = min(limit, silent_after + self._mature_after)
            while (checked := self._gaps.next_check(known.delays) + self._mature_after) < limit:
                yield from self._move_to(checked)
                if not self._gaps.check(known):
                    return
        yield from self._move_to(limit)

    def is_stalled(self, idle: int) -> bool:
        """Whether predictions have gone on for too long without labels, or are too far ahead."""
        predicted = self._predictions.clock.reading
        labelled = self._labels.clock.latest
        last = self._predicted_at_last_label or self.first
        limit = self._alert_after or self._pauses.alert_after
        is_silent = predicted > last and predicted + idle - max(labelled, last) >= limit
        lag = self._predictions.reached - labelled if self.labels else 0
        is_behind = lag >= (self._alert_after or max(limit, self._mature_after))
        return is_silent or is_behind or bool(self.stalled_partitions())

    def stalled_partitions(self) -> list[int]:
        now = self._labels.clock.reading
        after = self._alert_after or HOUR
        return self._gaps.stalled_partitions(now, after, self.delays.usual)

    def snapshot(self) -> SavedMaturity:
        return SavedMaturity(
            progress=self.progress,
            progress_by_day=self._progress_by_day,
            predicted_at_last_label=self._predicted_at_last_label,
            restarted_at=self._restarted_at,
            has_checked_start=self._has_checked_start,
            predictions=self._predictions.snapshot(),
            labels=self._labels.snapshot(),
            pauses=self._pauses.snapshot(),
            partitions=self._partitions.snapshot(),
            gaps=self._gaps.snapshot(),
            doubts=self.doubts.snapshot(),
        )

    def restore(self, saved: SavedMaturity) -> None:
        self.progress = saved.progress
        self._progress_by_day = saved.progress_by_day
        self._predicted_at_last_label = saved.predicted_at_last_label
        self._restarted_at = saved.restarted_at
        self._has_checked_start = saved.has_checked_start
        self._predictions.restore(saved.predictions)
        self._labels.restore(saved.labels)
        self._pauses.restore(saved.pauses)
        self._partitions.restore(saved.partitions)
        self._gaps.restore(saved.gaps)
        self.doubts.restore(saved.doubts)

    def _labelled_until(self, in_order: bool, unread_from: int) -> int:
        """The time up to which the label topic has delivered."""
        reading = self._labels.clock.reading
        labelled = reading if in_order else self._labels.reached
        have_ended = self._predictions.clock.reading <= labelled == reading
        if have_ended and not self._join.is_missing_negative:
            labelled += self._pauses.quiet  # the silence makes no negatives, so it does no harm
        if self._are_labels_uploaded():
            by_ids = self._join.labelled_until + self._mature_after
            labelled = min(labelled, by_ids) if unread_from >= FOREVER else 0
        return labelled

    def _are_labels_uploaded(self) -> bool:
        """Then their times say nothing about predictions this old, but their ids do."""
        lead = self._labels.clock.reading - self._predictions.clock.reading
        return self._join.is_untimed and lead > self._mature_after

    def _accept_common_jump(self) -> None:
        """A jump on too few records is real if the other topic skips the same time.

        A topic that has had hardly any records has no better evidence to wait for.
        """
        predictions = self._predictions.clock
        labels = self._labels.clock
        margin = self._mature_after
        is_common = abs(predictions.latest - labels.latest) <= margin
        for clock in predictions, labels:
            if clock.latest == clock.reading:
                continue
            skipped = (clock.reading + margin, clock.latest - margin)
            if clock.is_settled and (not is_common or self._join.has_rows(*skipped, QUORUM)):
                continue
            has_restarted = clock.accept_latest()
            if clock is labels and has_restarted:
                self._forget_label_times()
            elif clock is labels:
                self._add_pauses(self._pauses.jump_to(clock.reading))

    def _forget_label_times(self) -> None:
        self._pauses.forget_times()
        self._gaps.clear()
        self._has_checked_start = self.judged_until >= self.first > 0

    def _find_gaps(self, time: Ints, partition: Ints | None) -> None:
        time = time.clip(self._labels.clock.start, self._labels.clock.reading)
        order = stable_order(time) if (time[1:] < time[:-1]).any() else slice(None)
        time = time[order]
        self._add_pauses(self._pauses.add(time))
        if partition is not None:
            for start, end in self._partitions.add(partition[order], time):
                self._gaps.add(start, end, "partition")

    def _add_pauses(self, pauses: list[Pause]) -> None:
        for pause in pauses:
            if not pause.is_habit:
                self._gaps.add(pause.start, pause.end, "pause")
            elif pause.length > self._mature_after // 2:  # it may have made labels overdue
                self._gaps.add(pause.start, pause.end, None)

    def _add_gap_at_start(self, delays: LabelDelays) -> None:
        """The label job may have started after the predictions, or its topic may keep less."""
        if self._has_checked_start:
            return
        self._has_checked_start = True
        begins = min(self._labels.clock.start, self._join.labelled_from + delays.usual)
        if self._join.is_missing_negative and begins > self.first + delays.usual:
            self._gaps.add(self.first, begins, "start")

    def _add_gap_since_restart(self, labelled: int, delays: LabelDelays, is_read: bool) -> None:
        """Nobody saw whether labels came on time. A long backlog makes several gaps in a row."""
        if not 0 < self._restarted_at < min(labelled, self._labels.clock.reading):
            return
        end = self._labels.clock.reading
        length = end - self._restarted_at
        matters = length > self._pauses.usual_silence and delays.reach(length) > 0
        if matters:
            self._gaps.add_unwatched(self._restarted_at, end, delays)
        if matters or is_read:
            self._restarted_at = 0 if is_read else end

    def _weigh_late_labels(self, predicted_at: Ints) -> int | None:
        # Repeats of labels that have expired look new. So labels older than `wait` are trusted to
        # be new only for what was judged in the last day or two of real time.
        judged_lately = self._progress_by_day[0] - self._mature_after
        horizon = max(self.first, min(self.progress - self._join.wait, judged_lately))
        delay = self.delays.usual
        rate = self.labels / max(max(self._labels.reached, self.progress) - self.first, 1)
        late = predicted_at[predicted_at >= horizon]
        oldest = self.doubts.add_late_labels(late, self.judged_until, rate, delay)
        if oldest is None:
            return None
        since = max(self.first, oldest - delay)
        self.doubts.add(since, self.judged_until, "late")
        return since

    def _move_to(self, progress: int) -> Iterator[Events]:
        expired_until = self.progress - self._join.wait
        self.progress = max(self.progress, progress)
        if not self.progress:
            return
        before = self._join.matured
        is_any_in_doubt = False
        # More of an upload may follow, and would be taken for orphans once its ids are forgotten.
        keep_ids = self._are_labels_uploaded() and self._predictions.is_at_rest
        for events in self._join.advance(self.progress, self._gaps.waived_until, keep_ids):
            is_any_in_doubt |= self.doubts.remove_labels(events)
            if self._join.is_missing_negative and events.time[0] < expired_until:
                is_any_in_doubt |= self._leave_out_expired(events, expired_until)
            yield events
        if not is_any_in_doubt:
            self._gaps.learn_usual(self._join.matured - before)

    def _leave_out_expired(self, events: Events, expired_until: int) -> bool:
        """Leave out predictions whose labels would have expired. Returns whether they are many."""
        expired = int(np.searchsorted(events.time, expired_until))
        events.label[:expired] = UNLABELLED
        if expired >= QUORUM:
            self.doubts.add(int(events.time[0]), int(events.time[expired - 1]), "expired")
        return expired >= QUORUM
