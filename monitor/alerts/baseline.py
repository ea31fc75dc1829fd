"""Baselines as values, and the plans by which they are learned."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from monitor.alerts.checks import NO_CHECK
from monitor.events import Events, Snapshot, nested, part_of
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.segments.slots import Segment
from monitor.stats.counts import Counts, SavedCounts

BASELINE_BINS = 1024
SEGMENT_BASELINE_BINS = 256

_PART = "baseline"
BASELINE_KEYS = f"{_PART}/"  # what the keys of a baseline's snapshot start with

# Each call reads the events of a reference period again, in the order of their times.
History: TypeAlias = Callable[[], Iterable[Events]]


class SavedBaseline(Saved, frozen=True):
    threshold: float
    segment_by: tuple[str, ...]
    segments: list[Segment]
    counts: SavedCounts  # of the labelled events, of all predictions, and of each segment


@dataclass(frozen=True)
class Baseline:
    """A reference period. Each `Counts` holds one series."""

    threshold: float
    labelled: Counts
    predictions: Counts  # labelled or not, for the drift signals
    segment_by: tuple[str, ...]
    segments: Mapping[Segment, Counts]
    history: History | None = None  # for a data file with times

    def at_threshold(self, threshold: float) -> "Baseline":
        if threshold == self.threshold:
            return self
        return Baseline(
            threshold,
            self.labelled.at_threshold(threshold),
            self.predictions.at_threshold(threshold),
            self.segment_by,
            {key: counts.at_threshold(threshold) for key, counts in self.segments.items()},
            self.history,
        )

    def snapshot(self) -> Snapshot:
        parts = [self.labelled, self.predictions, *self.segments.values()]
        counts = Counts.stack(parts).snapshot()
        saved = SavedBaseline(self.threshold, self.segment_by, list(self.segments), counts)
        return nested(_PART, to_snapshot(saved))

    @classmethod
    def restored(cls, section: Snapshot) -> "Baseline":
        saved = from_snapshot(SavedBaseline, part_of(section, _PART))
        counts = Counts.restored(saved.counts)
        segments = {key: counts[2 + i] for i, key in enumerate(saved.segments)}
        return cls(saved.threshold, counts[0], counts[1], saved.segment_by, segments)

    def fingerprint(self) -> int:
        """Tells one reference period from another, whatever the threshold."""
        return zlib.crc32(self.labelled.bins.tobytes())


@dataclass(frozen=True)
class Plan:
    """How a detector learns and judges. The fields are those of `arrays.PLAN`, in its order."""

    arm_events: int = 0
    arm_duration: int = 0
    arm_per_class: int = 0
    needs_true_positives: bool = False
    final_events: int = 0
    final_duration: int = 0
    final_per_class: int = 0
    raising_check: int = NO_CHECK
    learns: bool = True
    rehearses: bool = False
    first_level: int = 0
    false_alarm_rate: float = 0.0

    @property
    def grows(self) -> bool:
        """Whether the baseline arms early and grows, or has a stated length."""
        return self.final_events + self.final_duration > 0
