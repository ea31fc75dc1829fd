"""The calls that only a monitor with a label join takes. See `monitor.daemon.calls`."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.alert import Changes
from monitor.daemon.calls import Call
from monitor.events import Ints, LabelEvents, Labels

if TYPE_CHECKING:
    from monitor.join.monitor import JoinedMonitor  # its kernels take time to load


class AddLabels(Call, frozen=True):
    id: NDArray[np.uint64]
    label: Labels
    time: Ints
    partition: Ints
    rejected: dict[str, int]

    @property
    def rows(self) -> int:
        return len(self.id)

    def apply(self, monitor: "JoinedMonitor") -> Changes:
        labels = LabelEvents(self.id, self.label, self.time)
        return monitor.add_labels(labels, self.rejected, self.partition)


class WaitForLabels(Call, frozen=True):
    duration: int

    def apply(self, monitor: "JoinedMonitor") -> Changes:
        monitor.wait_for_labels(self.duration)
        return []


class NoteRestart(Call, frozen=True):
    def apply(self, monitor: "JoinedMonitor") -> Changes:
        monitor.note_restart()
        return []


class Advance(Call, frozen=True):
    unread_from: int
    now: int

    def apply(self, monitor: "JoinedMonitor") -> Changes:
        return monitor.advance(False, self.unread_from, self.now)


JOIN_CALLS: dict[str, type[Call]] = {
    "add_labels": AddLabels,
    "wait_for_labels": WaitForLabels,
    "note_restart": NoteRestart,
    "advance": Advance,
}
