"""`Status`: the immutable view of the whole daemon that HTTP threads read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from monitor.core.history import Timeline
from monitor.core.report import Report


@dataclass(frozen=True)
class MonitorStatus:
    report: Report  # without the alerts that are still withheld
    timeline: Timeline
    problems: Mapping[str, str | None]  # by cause: what is wrong, or None when nothing is


@dataclass(frozen=True)
class TopicStatus:
    missing: bool
    lag: Mapping[int, int]  # by partition
    gaps: Mapping[str, int]  # by reason: times that records were skipped
    skipped: Mapping[str, int]  # by reason: offsets skipped, where that is known
    stalled: str | None  # why its records cannot be decoded for now


@dataclass(frozen=True)
class Status:
    time: float  # Unix seconds
    ready: bool
    monitors: Sequence[MonitorStatus]
    topics: Mapping[str, TopicStatus]
    kafka_up: bool
    kafka_problem: str | None
    checkpoint_time: float | None  # of the last that succeeded
    checkpoint_problem: str | None
    checkpoint_failures: int
    reload_ok: bool
    throttle_seconds: float = 0.0  # the delay that a Kafka quota last imposed, if it did lately
