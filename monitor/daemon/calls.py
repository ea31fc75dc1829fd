"""The calls that change a monitor, as values that can be logged and made again after a crash.

A monitor is deterministic, so its last snapshot and the calls since then give the very state that
it had. Each call is declared like other saved state, and is logged under its name in `CALLS`.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.alert import Changes
from monitor.core.monitor import Monitor
from monitor.events import Coded, Events, Floats, Ints, Labels
from monitor.saved import Saved
from monitor.segments.slots import Segment


class Call(Saved, frozen=True):
    @property
    def rows(self) -> int:
        """How many events or labels it carries."""
        return 0

    def apply(self, monitor: Any) -> Changes:
        raise NotImplementedError


class SavedSegmentColumn(Saved, frozen=True):
    codes: NDArray[np.int32]
    values: list[Segment]


class AddEvents(Call, frozen=True):
    """The columns of `Events`."""

    score: Floats
    label: Labels
    time: Ints
    segment: SavedSegmentColumn | None
    weight: Floats | None
    challengers: Floats | None
    id: NDArray[np.uint64] | None
    count: Floats | None
    square: Floats | None
    entity: NDArray[np.uint64] | None

    @classmethod
    def of(cls, events: Events) -> Self:
        columns = {name: getattr(events, name) for name in cls.__struct_fields__}
        if events.segment is not None:
            values = list(events.segment.values)
            columns["segment"] = SavedSegmentColumn(events.segment.codes, values)
        return cls(**columns)

    @property
    def rows(self) -> int:
        return len(self.score)

    def apply(self, monitor: Monitor) -> Changes:
        columns = {name: getattr(self, name) for name in self.__struct_fields__}
        if self.segment:
            columns["segment"] = Coded(self.segment.codes, self.segment.values)
        return monitor.add(Events(**columns))


class Skip(Call, frozen=True):
    filtered: int
    rejected: dict[str, int]

    def apply(self, monitor: Monitor) -> Changes:
        monitor.skip(self.filtered, self.rejected)
        return []


class Wait(Call, frozen=True):
    duration: int

    def apply(self, monitor: Monitor) -> Changes:
        return monitor.wait(self.duration)


CALLS: dict[str, type[Call]] = {"add_events": AddEvents, "skip": Skip, "wait": Wait}
