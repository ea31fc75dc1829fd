"""`Joining`: a monitor with a label join, fed from two files in step."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from monitor.alerts.alert import Changes
from monitor.alerts.baseline import Baseline
from monitor.events import Events, LabelEvents
from monitor.join.monitor import JoinedMonitor, explain_lost
from monitor.join.table import FOREVER
from monitor.settings import MonitorSettings
from monitor.state.store import Store

LABELS_AT_ONCE = 1 << 17


class Joining:
    def __init__(self, monitor: JoinedMonitor, labels: LabelEvents) -> None:
        self.monitor, self._labels = monitor, labels
        self._delay = monitor.mature_after
        self._clock = self._labels_given = 0

    def add(self, events: Events) -> Changes:
        """An alert's row is the prediction by whose time the daemon would have known of it."""
        clock = np.maximum.accumulate(events.time)
        self._clock = max(self._clock, int(clock[-1]))
        changes = self.monitor.add(events)
        self._give_labels(self._clock)
        found = []
        for _, alert in changes + self.monitor.advance():
            time = (alert.resolved_at or alert.fired_at) + (0 if alert.is_drift else self._delay)
            found.append((min(int(np.searchsorted(clock, time)), len(events) - 1), alert))
        return found

    def finish(self) -> Changes:
        """Let the last predictions mature, as far as the labels reach."""
        end = int(self._labels.time[-1])
        self._give_labels(end)
        changes = self.monitor.wait(min(max(end - self._clock, 0), self._delay))
        return changes + self.monitor.advance(now=FOREVER)

    def notes(self) -> list[str]:
        """What the report should say of gaps in the labels."""
        return [f"The {explain_lost(period)}." for period in self.monitor.take_lost()]

    def _give_labels(self, until: int) -> None:
        """Up to and including the first that is past `until`, which shows that none is missing."""
        labels = self._labels
        end = min(int(np.searchsorted(labels.time, until, "right")) + 1, len(labels.time))
        for start in range(self._labels_given, end, LABELS_AT_ONCE):
            rows = slice(start, min(start + LABELS_AT_ONCE, end))
            part = LabelEvents(labels.id[rows], labels.label[rows], labels.time[rows])
            self.monitor.add_labels(part, {})
        self._labels_given = max(self._labels_given, end)


@contextmanager
def joining(
    settings: MonitorSettings, baseline: Baseline | None, labels: LabelEvents
) -> Iterator[Joining]:
    with (
        tempfile.TemporaryDirectory(prefix="scorewatch-") as folder,
        closing(Store(Path(folder))) as store,
    ):
        yield Joining(JoinedMonitor(settings, baseline, store), labels)
