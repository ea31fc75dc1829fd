"""Where reading stands in one topic, and every rule that moves it other than by reading."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from kafka import errors

from monitor.decode.records import Records
from monitor.events import Ints
from monitor.kafka import kernels as k
from monitor.kafka.batches import Output
from monitor.kafka.cluster import Layout
from monitor.kafka.error_hints import error_name

log = logging.getLogger("scorewatch")

REFETCHES = 2  # of a corrupt batch, before it is skipped
_PATIENCE = 3  # surveys for which a partition may fail before it is reported
_LOG_EVERY = 60  # seconds between lines about one kind of gap in one partition
_REPLICA_SECONDS = 300  # after which the leader is asked again which replica to read from
_STALE_SECONDS = 30  # for which a broker that lags may describe a deleted topic, or miss a live one
_ABSENT = errors.UnknownTopicOrPartitionError.errno
_FORBIDDEN = errors.TopicAuthorizationFailedError.errno
_OUT_OF_RANGE = errors.OffsetOutOfRangeError.errno
_GAPS = {
    "retention": "the broker deleted records before they were read",
    "truncated": "the broker lost records that were already read",
    "corrupt_batch": "a batch is corrupt",
    "batch_too_large": "a batch is over the size limit",
    "old_format": "records are in a message format from before Kafka 0.11",
}


@dataclass(frozen=True)
class Position:
    topic_id: str | None
    offsets: Mapping[int, int]  # the next offset to read, by partition
    # The leader epoch that each was read under, to notice a log that is cut short meanwhile.
    epochs: Mapping[int, int] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Gap:
    partition: int
    reason: str  # "recreated", or a key of _GAPS
    events: int  # offsets skipped; 0 if unknown


@dataclass(frozen=True)
class Fetched:
    topic: str
    records: Records
    position: Position  # of all the topic's partitions, after these records
    gaps: Sequence[Gap]


class Cursor:
    """A partition is fetched only while it has a leader, which any failure takes away.

    The next survey gives it back, after checking that the log is still the one being read.
    """

    def __init__(
        self, topic: str, output: Output, saved: Position | None, back: int | None
    ) -> None:
        """With no saved position, reading begins `back` offsets from each end, if given."""
        self.topic = topic
        self.output = output
        self.live_id: str | None = None  # the topic's id in the last survey
        self.gaps: list[Gap] = []
        self.replan = False  # which partitions to fetch, or from where, has changed
        self.hurry = False  # a survey is wanted soon
        self.generation = 0  # a response to a request of an earlier generation is ignored
        self._reported = saved
        self._topic_id = saved.topic_id if saved else None
        self._back = None if saved and (saved.offsets or saved.topic_id) else back
        self._first_partitions = 0  # partitions added later are read from their start
        self._old_id, self._old_id_until = "", 0.0
        self._error: int | None = None  # the topic's error code in the last survey
        self._absent_since = self._absent_until = 0.0  # while surveys do not find the topic
        self._held: set[int] = set()
        self._assigned: frozenset[int] | None = None  # None for all
        self._logged: dict[tuple[int, str], float] = {}
        self._replicas_until = 0.0
        self._started = False
        self._forget()
        for partition, offset in (saved.offsets if saved else {}).items():
            self._grow(partition + 1)
            self.state[partition, k.OFFSET] = offset
            self.epoch[partition] = saved.epochs.get(partition, -1) if saved else -1
        self.before_survey()

    def _forget(self) -> None:
        self.state = np.empty((0, k.STATE_COLUMNS), np.int64)
        self.leader, self.epoch, self._goal, self._strikes = np.empty((4, 0), np.int64)
        self._recent_ends: list[Ints] = []
        self._suspects: dict[int, tuple[int, int]] = {}
        self._before = self.state
        self._failed = np.empty(0, np.bool_)

    def _grow(self, partitions: int) -> None:
        added = partitions - len(self.state)
        if added <= 0:
            return
        rows = np.zeros((added, k.STATE_COLUMNS), np.int64)
        rows[:, [k.OFFSET, k.END, k.REPLICA]] = -1
        self.state = np.concatenate([self.state, rows])
        self.leader, self.epoch, self._goal = (
            np.pad(column, (0, added), constant_values=-1)
            for column in (self.leader, self.epoch, self._goal)
        )
        self._strikes = np.pad(self._strikes, (0, added))
        self._failed = np.pad(self._failed, (0, added))
        self._recent_ends = []
        self._mark_held()

    # Surveys

    def before_survey(self) -> Ints:
        """Note what the coming survey can speak for. Returns the leader epochs in use."""
        self._before = self.state.copy()
        self._failed[:] = False
        self.hurry = False
        return self.epoch.copy()

    def adopt(self, layout: Layout | None) -> None:
        """Take in a survey; None if the cluster did not answer."""
        self.replan = True
        self.leader[:] = -1
        old = layout and layout.topic_id == self._old_id and time.monotonic() < self._old_id_until
        if layout is None or layout.error or old:
            self._recent_ends = []
            if layout is not None and layout.error:
                self._error = layout.error
                if layout.error == _ABSENT:
                    self._note_absence()
            return
        if self._is_new_topic(layout):
            self._start_again()
        count = len(layout.leader)
        if self._error == 0 and 0 < len(self.state) < count:
            log.info("Topic %s now has %d partitions", self.topic, count)
        self._first_partitions = self._first_partitions or count
        self.live_id, self._topic_id = layout.topic_id, layout.topic_id or self._topic_id
        self._error, self._absent_since = 0, 0.0
        self._grow(count)
        if time.monotonic() > self._replicas_until:
            self._replicas_until = time.monotonic() + _REPLICA_SECONDS
            self.state[:, k.REPLICA] = -1
        self._adopt_partitions(layout)

    def _note_absence(self) -> None:
        self._back = None  # all of a topic that appears later is new
        if len(self.state):
            self._absent_until = time.monotonic()
            self._absent_since = self._absent_since or self._absent_until

    def _is_new_topic(self, layout: Layout) -> bool:
        if self._topic_id and layout.topic_id:
            return self._topic_id != layout.topic_id
        # Brokers before Kafka 2.8 have no topic ids, so go by what was seen.
        if self._absent_since and self._absent_until - self._absent_since > _STALE_SECONDS:
            return True
        # A broker that has just started may miss a topic, so a short absence is no proof.
        was_absent = bool(self._absent_since)
        first_contact = was_absent or self._error is None
        if len(layout.end) < len(self.state):  # partitions never go, but news of them can be late
            return first_contact or bool(self._strikes[-1] >= _PATIENCE)
        read = np.flatnonzero(self._before[:, k.OFFSET] > 0)
        if not len(read) or not (first_contact or _OUT_OF_RANGE in self._before[:, k.ERROR]):
            return False
        is_short = (layout.end[read] >= 0) & (layout.end[read] < self._before[read, k.OFFSET])
        return bool(is_short.any() if was_absent else is_short.all())

    def _start_again(self) -> None:
        log.warning("Topic %s was recreated; reading the new one from its start", self.topic)
        unread = self.lag()
        self.gaps += [Gap(p, "recreated", unread.get(p, 0)) for p in range(len(self.state))]
        self._old_id, self._old_id_until = self._topic_id or "", time.monotonic() + _STALE_SECONDS
        self._topic_id = self._back = None
        self.generation += 1
        self._forget()

    def _adopt_partitions(self, layout: Layout) -> None:
        count = len(layout.leader)
        state, epoch = self.state[:count], self.epoch[:count]
        # A failure after the survey began needs the next one. A lower epoch is stale news,
        # unless it lasts: then the cluster was restored or replaced.
        stale = (layout.epoch >= 0) & (layout.epoch < epoch) & (self._strikes[:count] < _PATIENCE)
        led = (layout.leader >= 0) & ~self._failed[:count] & ~stale
        for p in np.flatnonzero(led & (state[:, k.OFFSET] < 0)).tolist():
            state[p, k.OFFSET] = layout.start[p]
            if self._back is not None and p < self._first_partitions:
                state[p, k.OFFSET] = max(layout.start[p], layout.end[p] - self._back)
        for p in np.flatnonzero(led & (layout.kept >= 0) & (epoch >= 0)).tolist():
            if layout.kept[p] < state[p, k.OFFSET]:
                self._rewind(p, int(layout.kept[p]))
        for p in np.flatnonzero(self._before[:count, k.ERROR] == _OUT_OF_RANGE).tolist():
            if not led[p] or state[p, k.OFFSET] != self._before[p, k.OFFSET]:
                continue
            if state[p, k.OFFSET] < layout.start[p]:
                self._skip(p, "retention", int(layout.start[p]))
            elif state[p, k.OFFSET] > layout.end[p]:
                self._rewind(p, int(layout.end[p]))
        if np.any(led & (layout.epoch != epoch)):
            self.generation += 1
        epoch[led] = layout.epoch[led]
        self.leader[:count][led] = layout.leader[led]
        state[led, k.END] = np.maximum(state[:, k.END], layout.end)[led]
        self._goal[:count] = np.where(self._goal[:count] < 0, state[:, k.END], self._goal[:count])
        unfetched = (state[:, k.HELD] != 0) | (layout.leader < 0)
        state[unfetched, k.ERROR] = 0  # no fetch will come to clear it
        healthy = (self.leader >= 0) & (self.state[:, k.ERROR] == 0)
        self._strikes = np.where(healthy, 0, self._strikes + 1)
        complete = np.all(self.leader >= 0)
        self._recent_ends = [*self._recent_ends[-1:], layout.end] if complete else []

    # Jumps

    def _skip(self, partition: int, reason: str, to: int) -> None:
        offset = int(self.state[partition, k.OFFSET])
        self.state[partition, [k.OFFSET, k.ERROR]] = to, 0
        self.gaps.append(Gap(partition, reason, max(to - offset, 0)))
        if time.monotonic() >= self._logged.get((partition, reason), 0):
            self._logged[partition, reason] = time.monotonic() + _LOG_EVERY
            line = "Topic %s partition %d: %s; going from offset %d to %d"
            log.warning(line, self.topic, partition, _GAPS[reason], offset, to)

    def _rewind(self, partition: int, to: int) -> None:
        self._skip(partition, "truncated", to)
        self.state[partition, k.END] = to
        self._goal[partition] = min(self._goal[partition], to)
        self._recent_ends = []
        self.generation += 1

    def refuse(self, partition: int, reason: str, base: int, after: int) -> None:
        """Leave a corrupt batch to be fetched again, a few times; skip any other at once."""
        self.replan = True
        if reason == "corrupt_batch":
            suspect, tries = self._suspects.get(partition, (base, 0))
            tries = tries + 1 if suspect == base else 1
            self._suspects[partition] = base, tries
            if tries <= REFETCHES:
                return
        self._skip(partition, reason, after)

    def fail(self, partitions: Ints) -> None:
        """Stop fetching these until a survey that begins after now."""
        self.hurry |= bool(np.any(self._strikes[partitions] == 0))
        self.leader[partitions] = self.state[partitions, k.REPLICA] = -1
        self._failed[partitions] = True
        self._recent_ends = []
        self.replan = True

    def notice_errors(self, partitions: Ints) -> None:
        """After a response for these partitions that changed an error code or a replica."""
        failed = partitions[self.state[partitions, k.ERROR] != 0]
        if len(failed):
            self.fail(failed)
        self.replan = True

    def hold(self, partitions: set[int]) -> None:
        if partitions != self._held:
            self._held = set(partitions)
            self._mark_held()

    def assign(self, partitions: frozenset[int]) -> None:
        """The others are never fetched, and have no backlog, lag or gaps."""
        self._assigned = partitions
        self._mark_held()

    def _is_assigned(self, partition: int) -> bool:
        return self._assigned is None or partition in self._assigned

    def _mark_held(self) -> None:
        every = range(len(self.state))
        self.state[:, k.HELD] = [p in self._held or not self._is_assigned(p) for p in every]
        self.replan = True

    # Reports

    def sources(self) -> Ints:
        """The broker to fetch each partition from, or -1."""
        replica = self.state[:, k.REPLICA]
        ready = (self.leader >= 0) & (self.state[:, k.HELD] == 0)
        return np.where(ready, np.where(replica >= 0, replica, self.leader), -1)

    def take(self) -> Fetched | None:
        """What has changed since the last call."""
        position = Position(self._topic_id, _known(self.state[:, k.OFFSET]), _known(self.epoch))
        if not self.gaps and (position == self._reported or not position.offsets):
            return None
        gaps = [gap for gap in self.gaps if self._is_assigned(gap.partition)]
        self._reported, self.gaps = position, []
        return Fetched(self.topic, self.output.take(), position, gaps)

    def ends(self) -> dict[int, int]:
        return _known(self.state[:, k.END])

    def lag(self) -> dict[int, int]:
        offset, end = self.state[:, k.OFFSET], self.state[:, k.END]
        lag = _known(np.where((offset < 0) | (end < 0), -1, np.maximum(end - offset, 0)))
        return {p: events for p, events in lag.items() if self._is_assigned(p)}

    def behind(self) -> set[int]:
        if self._error:
            return set()
        behind = set(np.flatnonzero(self.state[:, k.OFFSET] < self.state[:, k.END]).tolist())
        return behind if self._assigned is None else behind & self._assigned

    def caught_up(self) -> bool:
        offsets = self.state[:, k.OFFSET]
        reached = any(np.all(offsets >= ends) for ends in self._recent_ends)
        return reached and not np.any(self.state[:, k.ERROR])

    def started(self) -> bool:
        if not self._started and self._error == 0:
            reached = (self._goal >= 0) & (self.state[:, k.OFFSET] >= self._goal)
            self._started = bool(np.all(reached)) and not self.missing()
        return self._started

    def missing(self) -> bool:
        forbidden = np.any(self.state[:, k.ERROR] == _FORBIDDEN)
        return self._error in (_ABSENT, _FORBIDDEN) or bool(forbidden)

    def problem(self) -> str | None:
        if self._error == _ABSENT:
            return f"topic {self.topic} does not exist"
        if self.missing():
            return f"not authorized to read topic {self.topic}; it needs Describe and Read"
        if self._error:
            return f"topic {self.topic} is not available ({error_name(self._error)})"
        for p in np.flatnonzero(self._strikes >= _PATIENCE).tolist():
            code = int(self.state[p, k.ERROR])
            fault = f"cannot be fetched ({error_name(code)})" if code else "has no leader in reach"
            return f"topic {self.topic} partition {p} {fault}"
        return None


def _known(column: Ints) -> dict[int, int]:
    return {partition: value for partition, value in enumerate(column.tolist()) if value >= 0}
