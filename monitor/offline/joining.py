"""`Joining`: a monitor with a label join, fed from two files in step."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from monitor.alerts.alert import Changes
from monitor.alerts.baseline import Baseline
from monitor.events import Events, LabelEvents
from monitor.join.monitor import JoinedMonitor
from monitor.join.table import FOREVER
from monitor.settings import MonitorSettings
from monitor.state.store import Store
from monitor.windows.clock import QUORUM, EventClock

LABELS_AT_ONCE = 1 << 17


class Joining:
    def __init__(self, monitor: JoinedMonitor, labels: LabelEvents) -> None:
        """`labels` are sorted by time."""
        self.monitor = monitor
        self._labels = labels
        self._labels_given = 0
        self._clock = EventClock()

    def add(self, events: Events) -> Changes:
        """An alert's row is the prediction by whose time the daemon would have known of it."""
        readings = self._clock.advance(events.time).reading
        changes = self.monitor.add(events)
        changes += self._give_labels(self._clock.reading)
        changes += self.monitor.advance()
        found = []
        for _, alert in changes:
            delay = 0 if alert.is_drift else self.monitor.mature_after
            known_at = (alert.resolved_at or alert.fired_at) + delay
            found.append((min(int(np.searchsorted(readings, known_at)), len(events) - 1), alert))
        return found

    def finish(self) -> Changes:
        """Let the last predictions mature, as far as the labels reach."""
        end = int(self._labels.time[-1])
        changes = self._give_labels(end)
        lead = max(end - self._clock.latest, 0)
        changes += self.monitor.wait(min(lead, self.monitor.mature_after))
        return changes + self.monitor.advance(now=FOREVER)

    def notes(self) -> list[str]:
        """What the report should say of periods whose labels are in doubt."""
        labels = self.monitor.report().labels
        assert labels is not None
        return [f"The {doubt.explanation}." for doubt in labels.doubts]

    def _give_labels(self, until: int) -> Changes:
        """Those up to `until`, and enough later ones to show that none before them is missing."""
        labels = self._labels
        end = min(int(np.searchsorted(labels.time, until, "right")) + QUORUM, len(labels.time))
        changes = Changes()
        for start in range(self._labels_given, end, LABELS_AT_ONCE):
            rows = slice(start, min(start + LABELS_AT_ONCE, end))
            part = LabelEvents(labels.id[rows], labels.label[rows], labels.time[rows])
            changes += self.monitor.add_labels(part, {})
        self._labels_given = max(self._labels_given, end)
        return changes


@contextmanager
def joining(
    settings: MonitorSettings, baseline: Baseline | None, labels: LabelEvents
) -> Iterator[Joining]:
    with (
        tempfile.TemporaryDirectory(prefix="scorewatch-") as folder,
        closing(Store(Path(folder))) as store,
    ):
        yield Joining(JoinedMonitor(settings, baseline, store), labels)
