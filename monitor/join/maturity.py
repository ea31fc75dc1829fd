"""`Maturity`: how far both topics have come, and so which predictions may be judged."""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Struct, field

from monitor.events import HOUR, UNLABELLED, Events, Ints, Snapshot, stable_order
from monitor.join.engine import Join
from monitor.join.pace import Pace
from monitor.join.partitions import Partitions
from monitor.join.stalls import Stall
from monitor.join.table import FOREVER
from monitor.join.watermark import Front
from monitor.settings import MonitorSettings

LONGEST_PATIENCE = HOUR // 2  # a silence within this and half of `mature_after` is no stall
NEGLIGIBLE_STALL = 0.02  # of the time over which a prediction's label may come
LATE_START = 1000  # predictions due before any label came, that show labels to have begun late

Period = tuple[int, int]  # both ends included


class _State(Struct):
    predictions: Front = field(default_factory=Front)
    labels: Front = field(default_factory=Front)
    pace: Pace = field(default_factory=Pace)
    partitions: Partitions = field(default_factory=Partitions)
    first: int = 0  # the time of the first prediction
    progress: int = 0
    stalls: list[Stall] = []  # by their start; progress stops at each until it is settled
    waived_until: int = 0  # after a stall, no label up to this time is too late
    lost: list[Period] = []  # whose predictions are not judged, as their labels were lost


class Maturity:
    def __init__(
        self, settings: MonitorSettings, join: Join, saved: Snapshot | None = None
    ) -> None:
        self._join, self.after = join, join.mature_after
        self._alert_after = settings.alerts.no_data_after
        self._patience = min(self.after // 2, LONGEST_PATIENCE)
        self.state = msgspec.convert(saved or {}, _State, str_keys=True)
        self.newly_lost: list[Period] = []  # for the owner to tell and clear

    def snapshot(self) -> Snapshot:
        saved: Snapshot = msgspec.to_builtins(self.state, str_keys=True)
        return saved

    def note_predictions(self, time: Ints) -> None:
        self.state.predictions.note(time, self.after)
        self.state.first = self.state.first or int(time.min())

    def note_labels(self, time: Ints, predicted_at: Ints, partition: Ints | None) -> None:
        """`predicted_at` is the time of each one's prediction, or its own if it has met none."""
        state = self.state
        order = stable_order(time) if (time[1:] < time[:-1]).any() else slice(None)
        stalls = state.pace.note(time[order], state.predictions.clock, self._patience)
        if partition is not None:
            ended = state.partitions.note(partition[order].astype(np.int64), time[order])
            stalls += [stall for stall in ended if stall.end - stall.start > self._patience]
        if stalls:
            state.stalls = sorted(state.stalls + stalls, key=lambda stall: stall.start)
        # Labels that are uploaded in bulk show how far they are only by their predictions.
        is_upload = self._join.is_untimed and np.mean(predicted_at + self.after < time) > 0.5
        state.labels.note(predicted_at if is_upload else time, self.after)
        state.labels.clock = state.pace.clock

    def pass_time(self, duration: int) -> None:
        for part in self.state.predictions, self.state.labels, self.state.pace:
            part.pass_time(duration)

    def advance(self, idle: int, in_order: bool, unread_from: int, now: int) -> Iterator[Events]:
        """Yields what has matured. See `JoinedMonitor.advance`."""
        state = self.state
        if not state.predictions.clock:
            return
        is_settled = in_order or state.predictions.is_at_rest
        predicted = state.predictions.clock + idle if is_settled else state.predictions.reached
        labelled = min(self._labelled(in_order, unread_from), unread_from - 1)
        # Predictions that have ended are all there to be counted, whatever their clock says.
        counted = FOREVER if idle and is_settled else predicted
        limit = min(predicted, labelled, self._silent_from(min(counted, labelled)))
        limit = self._check_start(limit, counted)
        while state.stalls and state.stalls[0].start < limit:
            yield from self._move_to(state.stalls[0].start)
            if not self._settle(state.stalls[0], labelled, counted, now):
                limit = state.stalls[0].start
                break
            del state.stalls[0]
        yield from self._move_to(limit)

    def is_stalled(self, idle: int) -> bool:
        """Whether predictions have gone on for too long without labels, or too far ahead."""
        state, pace = self.state, self.state.pace
        newest, last = state.predictions.clock, pace.predicted_at_last or state.first
        limit = self._alert_after or pace.longest_silence(self.after)
        is_silent = newest > last and newest + idle - max(pace.clock, last) >= limit
        lag = state.predictions.reached - pace.clock if pace.labels else 0
        is_behind = lag >= (self._alert_after or max(limit, self.after))
        return is_silent or is_behind or bool(self.stalled_partitions())

    def stalled_partitions(self) -> list[int]:
        limit = self._alert_after or HOUR
        silent = self.state.partitions.silent(self.state.pace.clock)
        return sorted(n for n, stall in silent.items() if stall.end - stall.start >= limit)

    def _labelled(self, in_order: bool, unread_from: int) -> int:
        """The time up to which the label topic has delivered."""
        pace, newest = self.state.pace, self.state.predictions.clock
        labelled = pace.clock if in_order else self.state.labels.reached
        if pace.hold:
            labelled = min(labelled, pace.hold.start)
        elif not self._join.is_silence_negative and newest <= labelled == pace.clock:
            labelled += pace.quiet  # both topics have ended, and no silence becomes a negative
        if self._join.is_untimed and pace.clock - newest > self.after:
            # The labels' times say nothing about predictions this old, but their ids do.
            by_ids = self._join.labelled_until + self.after
            labelled = min(labelled, by_ids) if unread_from >= FOREVER else 0
        return labelled

    def _silent_from(self, known: int) -> int:
        """When the first partition stopped whose labels are absent up to the time `known`."""
        partitions, starts = self.state.partitions, [FOREVER]
        for number, stall in partitions.silent(known).items():
            if stall.end - stall.start > self._patience:
                tally = stall.tally(self._join, stall.end)
                if tally.is_trifle or tally.has_come:  # by way of other partitions
                    partitions.forget(number)
                    continue
            starts.append(stall.start)
        return min(starts)

    def _check_start(self, limit: int, counted: int) -> int:
        """Predictions from before the label feed began, or than it keeps, are no negatives.

        Returns `limit`, or 0 while too few predictions have been read to tell.
        """
        state = self.state
        has_begun = state.progress >= state.first + self.after
        if not self._join.is_silence_negative or has_begun or limit < state.first + self.after:
            return limit
        begins = min(state.pace.first, self._join.labelled_from + self.after)
        is_upload = self._join.is_untimed and begins < state.pace.first
        if is_upload or begins - self.after - state.first <= self._patience:
            return limit
        if self._join.totals(begins - self.after - 1)[0] >= LATE_START:
            if not state.lost:
                self._lose(state.first, begins)
        elif counted < begins - self.after:
            return 0
        return limit

    def _settle(self, stall: Stall, labelled: int, counted: int, now: int) -> bool:
        """Decide what the first stall means, if both topics have come far enough for that."""
        state, join, known = self.state, self._join, min(labelled, counted)

        def is_known(time: int) -> bool:
            """If no further label comes, real time ends the wait."""
            return known >= (min(time, state.pace.clock) if now >= stall.until else time)

        if not is_known(stall.end):
            if stall.tally(join, known).has_come:  # a backfill in order, or one stray time
                stall.start = known
            return False
        missed = stall.tally(join, min(stall.end - 1, state.pace.clock))
        if missed.is_trifle:
            return True
        while is_known(stall.until) and stall.wait_for_backfill(join):
            pass
        if not is_known(stall.until):
            return False
        if missed.is_mostly_absent:  # so labels carry the time when they were sent
            state.waived_until = max(state.waived_until, stall.until)
        reach = min(join.stats().suggested_mature_after or self.after, self.after)
        # Also with `missing: ignore`: the labels that a gap spares are the fast or the slow ones.
        if stall.end - stall.start > NEGLIGIBLE_STALL * reach:
            # Labels that the next silence missed are not this one's loss.
            later = (other.start for other in state.stalls if other.start >= stall.end)
            if stall.has_lost(join, min(stall.until, state.pace.clock, next(later, FOREVER))):
                self._lose(stall.start - reach + 1, stall.end)
        return True

    def _lose(self, start: int, end: int) -> None:
        self.state.lost.append((start, end))
        self.newly_lost.append((start, end))

    def _move_to(self, progress: int) -> Iterator[Events]:
        state = self.state
        state.progress = max(state.progress, progress)
        if not state.progress:
            return
        for events in self._join.advance(state.progress, state.waived_until):
            for start, end in state.lost:
                events.label[(start <= events.time) & (events.time <= end)] = UNLABELLED
            yield events
        state.lost = [period for period in state.lost if period[1] + self.after > state.progress]
        if state.progress >= state.waived_until:
            state.waived_until = 0
