"""`Doubts`: the periods that are kept out of baselines and alerts, and the labels that come late.

A period is in doubt when over a tenth of its labels were not there at its maturity. Either a gap in
the label feed gave warning of that, and it is left out (see `monitor.join.gaps`). Or the labels
themselves show it by coming afterwards, and it is taken out again.
"""

from typing import Literal, TypeAlias

import numpy as np
from msgspec.structs import replace

from monitor.alerts.alert import format_time
from monitor.core.report import DoubtedPeriod
from monitor.events import DAY, HOUR, UNLABELLED, Events, Ints
from monitor.join.coverage import SHORT_SHARE
from monitor.join.table import FOREVER
from monitor.saved import Saved

KEPT_DOUBTS = 100
FEW_LABELS = 20  # fewer late ones take nothing out
LATE_LABELS_ADD_UP_FOR = HOUR  # of real time
RECENT_FOR = DAY  # of real time

Cause: TypeAlias = Literal["pause", "partition", "restart", "start", "expired", "late"]

_EXPLANATIONS: dict[Cause, str] = {
    "pause": "are not judged: a gap in the label feed has lost some of their labels, which would "
    "bias the figures",
    "partition": "are not judged: a partition of the label topic was silent, and the loss of its "
    "labels would bias the figures",
    "restart": "are not judged: they have too few labels from the time in which this monitor was "
    "not running, which would bias the figures",
    "start": "are not judged: the label topic begins later, so they would all count as negatives",
    "expired": "are not judged if they came more than labels.wait late, as their labels may have "
    "expired by then",
    "late": "are taken out of baselines and alerts: many of their labels came after they had been "
    "judged. The windows still hold them as they were judged. Send labels in order of time or "
    "without pauses, or raise labels.mature_after",
}


class Doubt(Saved, frozen=True):
    start: int  # both ends are included
    end: int
    cause: Cause
    found_at: int  # by `Doubts.real_time`


class SavedDoubts(Saved, frozen=True):
    periods: list[Doubt]
    real_time: int
    late_labels: int
    late_from: int


class Doubts:
    def __init__(self) -> None:
        self._periods: list[Doubt] = []
        self.real_time = 0  # how long the label topic has been watched
        self._late_labels = 0  # in this hour of real time
        self._late_from = FOREVER  # the oldest prediction time of those

    def add(self, start: int, end: int, cause: Cause) -> None:
        """A period that continues the last one becomes part of it."""
        doubt = Doubt(start, end, cause, self.real_time)
        if self._periods and (last := self._periods[-1]).cause == cause:
            touches = start <= last.end + 1 and last.start <= end + 1
            if touches or (cause == "expired" and self._is_recent(last)):
                self._periods.pop()
                doubt = replace(doubt, start=min(start, last.start), end=max(end, last.end))
        self._periods = [*self._periods[1 - KEPT_DOUBTS :], doubt]

    def remove_labels(self, events: Events) -> bool:
        """Leave out those of these sorted predictions that a gap has put in doubt, if any."""
        is_any = False
        for doubt in self._periods:
            if doubt.cause != "expired" and doubt.end >= events.time[0]:
                first, end = np.searchsorted(events.time, [doubt.start, doubt.end + 1]).tolist()
                events.label[first:end] = UNLABELLED
                is_any |= first < end
        return is_any

    def add_late_labels(self, time: Ints, judged_until: int, rate: float, delay: int) -> int | None:
        """Take the prediction times of labels that would have counted had they come sooner.

        If they are over a tenth of the labels of all that was judged since the oldest of them,
        that is in doubt, and its start is returned. Labels come at `rate`, and within `delay`.
        """
        for doubt in self._periods:
            time = time[(time < doubt.start) | (time > doubt.end + delay)]
        if not len(time):
            return None
        oldest = int(time.min())
        self._late_labels += len(time)
        self._late_from = min(self._late_from, oldest)
        # These labels are also weighed alone, so that one much older label cannot hide them.
        for labels, since in (self._late_labels, self._late_from), (len(time), oldest):
            if labels >= max(FEW_LABELS, SHORT_SHARE * rate * (judged_until - since + delay)):
                self._forget_late_labels()
                return since
        return None

    def pass_time(self, duration: int) -> None:
        hour = self.real_time // LATE_LABELS_ADD_UP_FOR
        self.real_time += duration
        if self.real_time // LATE_LABELS_ADD_UP_FOR > hour:
            self._forget_late_labels()

    def report(self) -> list[DoubtedPeriod]:
        return [
            DoubtedPeriod(
                start=doubt.start,
                end=doubt.end,
                was_judged=doubt.cause == "late",
                is_recent=self._is_recent(doubt),
                explanation=f"predictions from {format_time(doubt.start)} to "
                f"{format_time(doubt.end)} {_EXPLANATIONS[doubt.cause]}",
            )
            for doubt in self._periods
        ]

    def snapshot(self) -> SavedDoubts:
        return SavedDoubts(
            periods=list(self._periods),
            real_time=self.real_time,
            late_labels=self._late_labels,
            late_from=self._late_from,
        )

    def restore(self, saved: SavedDoubts) -> None:
        self._periods = list(saved.periods)
        self.real_time = saved.real_time
        self._late_labels = saved.late_labels
        self._late_from = saved.late_from

    def _is_recent(self, doubt: Doubt) -> bool:
        return self.real_time - doubt.found_at < RECENT_FOR

    def _forget_late_labels(self) -> None:
        self._late_labels = 0
        self._late_from = FOREVER
