"""Where reading stands in one topic, and every rule that moves it other than by reading.

`TopicState.state` has one row for each partition, with the columns that `kernels` lists. The
kernels advance its offsets as they copy records. Every other change is made here, and these hold:

- A partition is fetched only while it has a leader, and any failure takes the leader away. Only a
  metadata refresh that began after the failure gives it back, once it has checked that the log is
  still the one being read: the same cluster, the same topic id, and no records lost.
- An offset never jumps without a `Gap`.
- `generation` rises whenever offsets stop meaning what they did. The response to a fetch that was
  sent in an earlier generation is ignored.
"""

import logging
import time

import numpy as np
from kafka import errors

from monitor.events import Bools, Ints
from monitor.kafka import kernels as k
from monitor.kafka.batches import RecordBuffer
from monitor.kafka.cluster import TopicMetadata, TopicQuery
from monitor.kafka.error_hints import error_name
from monitor.kafka.positions import GAP_REASONS, Bookmark, Fetched, Gap, Position

log = logging.getLogger("scorewatch")

REFETCHES = 2  # of a corrupt batch, before it is skipped
_PATIENCE = 3  # refreshes in a row for which a partition may fail before it is reported
_LOG_EVERY = 60  # seconds between lines about one kind of gap in one partition
_REPLICA_SECONDS = 300  # after which the leader is asked again which replica to read from
_STALE_SECONDS = 30  # for which a broker that lags may describe a deleted topic, or miss a live one
_ABSENT = errors.UnknownTopicOrPartitionError.errno
_FORBIDDEN = errors.TopicAuthorizationFailedError.errno
_OUT_OF_RANGE = errors.OffsetOutOfRangeError.errno


class TopicState:
    def __init__(
        self, name: str, buffer: RecordBuffer, saved: Position | None, back: int | None
    ) -> None:
        """With no saved position, reading begins `back` offsets from each end, if given."""
        self.name = name
        self.buffer = buffer
        self.live_id: str | None = None  # the topic's id in the last refresh
        self.gaps: list[Gap] = []
        self.generation = 0
        self.revision = 0  # rises when it changes which partitions to fetch, or from where
        self.needs_refresh = False
        self._reported = saved
        saved = saved or Position(None, {})
        self._topic_id = saved.topic_id
        self._cluster_id = saved.cluster_id
        self._back = None if saved.offsets or saved.topic_id else back
        self._first_partitions = 0  # partitions added later are read from their start
        self._deleted_id = ""  # of the topic that this one replaced
        self._ignore_deleted_until = 0.0
        self._error: int | None = None  # the topic's error code in the last refresh
        self._first_absent = 0.0  # when refreshes began to miss the topic; 0 while they find it
        self._last_absent = 0.0
        self._held: set[int] = set()
        self._assigned: frozenset[int] | None = None  # None for all
        self._quiet_until: dict[tuple[int, str], float] = {}  # by partition and gap reason
        self._replicas_until = 0.0
        self._started = False
        self._forget_partitions()
        self._restore(saved)
        self.begin_refresh()

    def _forget_partitions(self) -> None:
        self.state = np.empty((0, k.STATE_COLUMNS), np.int64)
        self.leader: Ints = np.empty(0, np.int64)
        self.epoch: Ints = np.empty(0, np.int64)
        self._first_end: Ints = np.empty(0, np.int64)  # each partition's end at first contact
        self._failed_refreshes: Ints = np.empty(0, np.int64)  # in a row
        self._failed_during_refresh: Bools = np.empty(0, np.bool_)
        self._before_refresh = self.state
        self._recent_ends: list[Ints] = []  # of up to two refreshes, with no failure since
        self._corrupt: dict[int, tuple[int, int]] = {}  # a batch's base offset, and its fetches
        # Partitions whose offset is still to be found in this cluster. They are not fetched.
        self._seeking: dict[int, Bookmark] = {}

    def _restore(self, saved: Position) -> None:
        self._seeking = {p: mark for p, mark in saved.bookmarks.items() if p not in saved.offsets}
        self._grow(max([*saved.offsets, *self._seeking], default=-1) + 1)
        for partition, offset in saved.offsets.items():
            self._place(partition, offset, saved.bookmarks.get(partition))
            self.epoch[partition] = saved.epochs.get(partition, -1)

    def _place(self, partition: int, offset: int, bookmark: Bookmark | None) -> None:
        self.state[partition, k.OFFSET] = offset
        if bookmark:
            self.state[partition, k.NEWEST_TIME] = bookmark.time_ms
            self.state[partition, k.NEWEST_OFFSET] = offset - bookmark.offsets_after

    def _grow(self, partitions: int) -> None:
        added = partitions - len(self.state)
        if added <= 0:
            return
        rows = np.zeros((added, k.STATE_COLUMNS), np.int64)
        rows[:, [k.OFFSET, k.END, k.REPLICA, k.NEWEST_TIME]] = -1
        self.state = np.concatenate([self.state, rows])
        self.leader = np.pad(self.leader, (0, added), constant_values=-1)
        self.epoch = np.pad(self.epoch, (0, added), constant_values=-1)
        self._first_end = np.pad(self._first_end, (0, added), constant_values=-1)
        self._failed_refreshes = np.pad(self._failed_refreshes, (0, added))
        self._failed_during_refresh = np.pad(self._failed_during_refresh, (0, added))
        self._recent_ends = []
        self._mark_held()

    # Metadata refreshes

    def begin_refresh(self) -> TopicQuery:
        """Note the state that the coming answer will apply to, and say what to ask."""
        self._before_refresh = self.state.copy()
        self._failed_during_refresh[:] = False
        self.needs_refresh = False
        return TopicQuery(self.epoch.copy(), dict(self._seeking))

    def update(self, metadata: TopicMetadata | None) -> None:
        """Take in the answer to a refresh; None if there was none."""
        self.revision += 1
        self.leader[:] = -1
        if metadata is None or metadata.error or self._describes_deleted_topic(metadata):
            self._recent_ends = []
            if metadata is not None and metadata.error:
                self._note_error(metadata.error)
            return
        count = len(metadata.leader)
        if self._is_other_cluster(metadata):
            self._switch_cluster(metadata)
            return
        if self._is_new_topic(metadata):
            self._start_again()
        if self._error == 0 and 0 < len(self.state) < count:
            log.info("Topic %s now has %d partitions", self.name, count)
        self._first_partitions = self._first_partitions or count
        self.live_id = metadata.topic_id
        self._topic_id = metadata.topic_id or self._topic_id
        self._cluster_id = metadata.cluster_id or self._cluster_id
        self._error = 0
        self._first_absent = 0.0
        self._grow(count)
        if time.monotonic() > self._replicas_until:
            self._replicas_until = time.monotonic() + _REPLICA_SECONDS
            self.state[:, k.REPLICA] = -1
        self._update_partitions(metadata)

    def _describes_deleted_topic(self, metadata: TopicMetadata) -> bool:
        is_recent = time.monotonic() < self._ignore_deleted_until
        return is_recent and metadata.topic_id == self._deleted_id

    def _note_error(self, error: int) -> None:
        self._error = error
        if error != _ABSENT:
            return
        self._back = None  # all of a topic that appears later is new
        if len(self.state):
            self._last_absent = time.monotonic()
            self._first_absent = self._first_absent or self._last_absent

    def _is_other_cluster(self, metadata: TopicMetadata) -> bool:
        if self._topic_id and self._topic_id == metadata.topic_id:
            return False  # topic ids are random, so this is the same log under any cluster id
        both_known = bool(self._cluster_id and metadata.cluster_id)
        return both_known and self._cluster_id != metadata.cluster_id

    def _switch_cluster(self, metadata: TopicMetadata) -> None:
        """Give up the offsets, and have the next refresh look for the bookmarks."""
        log.warning(
            "Topic %s is now in cluster %s, not %s. Taking it for a mirror: reading resumes by "
            "record time, and skips records that are older than those already read",
            self.name,
            metadata.cluster_id,
            self._cluster_id,
        )
        count = len(metadata.leader)
        bookmarks = self._bookmarks()
        # A partition without a bookmark resumes after the newest record read from any other.
        times = [mark.time_ms for mark in bookmarks.values() if mark.time_ms > 0]
        after_newest = Bookmark(max(times, default=time.time_ns() // 10**6) + 1, 0)
        self.gaps += [Gap(partition, "other_cluster", 0) for partition in range(count)]
        self._cluster_id = metadata.cluster_id
        self._topic_id = metadata.topic_id
        self._first_absent = 0.0
        self.generation += 1
        self.needs_refresh = True
        self._forget_partitions()
        self._seeking = {p: bookmarks.get(p, after_newest) for p in range(count)}
        self._grow(count)

    def _is_new_topic(self, metadata: TopicMetadata) -> bool:
        if self._topic_id and metadata.topic_id:
            return self._topic_id != metadata.topic_id
        # Brokers before Kafka 2.8 have no topic ids, so go by what was seen. A broker that has
        # just started may miss a topic, so only a long absence is proof.
        was_absent = bool(self._first_absent)
        if was_absent and self._last_absent - self._first_absent > _STALE_SECONDS:
            return True
        first_contact = was_absent or self._error is None
        if len(metadata.end) < len(self.state):
            # A topic never loses partitions, but a broker may be late to learn of new ones.
            return first_contact or bool(self._failed_refreshes[-1] >= _PATIENCE)
        before = self._before_refresh
        read = np.flatnonzero(before[:, k.OFFSET] > 0)
        if not len(read) or not (first_contact or _OUT_OF_RANGE in before[:, k.ERROR]):
            return False
        is_short = (metadata.end[read] >= 0) & (metadata.end[read] < before[read, k.OFFSET])
        return bool(is_short.any() if was_absent else is_short.all())

    def _start_again(self) -> None:
        log.warning("Topic %s was recreated; reading the new one from its start", self.name)
        unread = self.lag()
        self.gaps += [Gap(p, "recreated", unread.get(p, 0)) for p in range(len(self.state))]
        self._deleted_id = self._topic_id or ""
        self._ignore_deleted_until = time.monotonic() + _STALE_SECONDS
        self._topic_id = None
        self._back = None
        self.generation += 1
        self._forget_partitions()

    def _update_partitions(self, metadata: TopicMetadata) -> None:
        count = len(metadata.leader)
        state = self.state[:count]
        epoch = self.epoch[:count]
        # A lower epoch comes from a broker that lags, unless it lasts: then the cluster was
        # restored or replaced.
        is_stale = (metadata.epoch >= 0) & (metadata.epoch < epoch)
        is_stale &= self._failed_refreshes[:count] < _PATIENCE
        has_leader = (metadata.leader >= 0) & ~self._failed_during_refresh[:count] & ~is_stale
        self._seek_bookmarks(metadata, has_leader)
        self._choose_first_offsets(metadata, has_leader)
        self._follow_log_changes(metadata, has_leader)
        if np.any(has_leader & (metadata.epoch != epoch)):
            self.generation += 1
        epoch[has_leader] = metadata.epoch[has_leader]
        self.leader[:count][has_leader] = metadata.leader[has_leader]
        state[has_leader, k.END] = np.maximum(state[:, k.END], metadata.end)[has_leader]
        self._first_end = np.where(self._first_end < 0, self.state[:, k.END], self._first_end)
        unfetched = (state[:, k.HELD] != 0) | (metadata.leader < 0)
        state[unfetched, k.ERROR] = 0  # no fetch will come to clear it
        healthy = (self.leader >= 0) & (self.state[:, k.ERROR] == 0)
        self._failed_refreshes = np.where(healthy, 0, self._failed_refreshes + 1)
        complete = np.all(self.leader >= 0)
        self._recent_ends = [*self._recent_ends[-1:], metadata.end] if complete else []

    def _seek_bookmarks(self, metadata: TopicMetadata, has_leader: Bools) -> None:
        if not self._seeking:
            return
        for partition in self._seeking.keys() & np.flatnonzero(has_leader).tolist():
            if (offset := int(metadata.bookmarked[partition])) >= 0:
                self._place(partition, offset, self._seeking.pop(partition))
            else:  # the mirror lags, so all that it has was already read
                self.state[partition, k.OFFSET] = metadata.end[partition]
        self._mark_held()

    def _choose_first_offsets(self, metadata: TopicMetadata, has_leader: Bools) -> None:
        is_new = has_leader & (self.state[: len(has_leader), k.OFFSET] < 0)
        for partition in np.flatnonzero(is_new).tolist():
            offset = start = int(metadata.start[partition])
            if self._back is not None and partition < self._first_partitions:
                offset = max(start, int(metadata.end[partition]) - self._back)
            self._place(partition, offset, Bookmark(0, 0) if offset == start else None)

    def _follow_log_changes(self, metadata: TopicMetadata, has_leader: Bools) -> None:
        """Move the offsets that the log no longer has."""
        count = len(has_leader)
        offsets = self.state[:count, k.OFFSET]
        has_new_leader = has_leader & (metadata.epoch_end >= 0) & (self.epoch[:count] >= 0)
        for partition in np.flatnonzero(has_new_leader & (metadata.epoch_end < offsets)).tolist():
            self._rewind(partition, int(metadata.epoch_end[partition]))
        before = self._before_refresh[:count]
        for partition in np.flatnonzero(before[:, k.ERROR] == _OUT_OF_RANGE).tolist():
            if not has_leader[partition] or offsets[partition] != before[partition, k.OFFSET]:
                continue
            if offsets[partition] < metadata.start[partition]:
                self._jump(partition, "retention", int(metadata.start[partition]))
            elif offsets[partition] > metadata.end[partition]:
                self._rewind(partition, int(metadata.end[partition]))

    # Jumps and failures

    def _jump(self, partition: int, reason: str, to: int) -> None:
        offset = int(self.state[partition, k.OFFSET])
        self.state[partition, k.OFFSET] = to
        self.state[partition, k.ERROR] = 0
        self.gaps.append(Gap(partition, reason, max(to - offset, 0)))
        if time.monotonic() >= self._quiet_until.get((partition, reason), 0):
            self._quiet_until[partition, reason] = time.monotonic() + _LOG_EVERY
            line = "Topic %s partition %d: %s; going from offset %d to %d"
            log.warning(line, self.name, partition, GAP_REASONS[reason], offset, to)

    def _rewind(self, partition: int, to: int) -> None:
        self._jump(partition, "truncated", to)
        self.state[partition, k.END] = to
        self._first_end[partition] = min(self._first_end[partition], to)
        self._recent_ends = []
        self.generation += 1

    def refuse(self, partition: int, reason: str, base: int, after: int) -> None:
        """Leave a corrupt batch to be fetched again, a few times; skip any other at once."""
        self.revision += 1
        if reason == "corrupt_batch":
            last_base, fetches = self._corrupt.get(partition, (base, 0))
            fetches = fetches + 1 if last_base == base else 1
            self._corrupt[partition] = (base, fetches)
            if fetches <= REFETCHES:
                return
        self._jump(partition, reason, after)

    def fail(self, partitions: Ints, *, is_repeated: bool = False) -> None:
        """Stop fetching these until a refresh that begins after now.

        A first failure asks for that refresh at once, since a leader has probably moved.
        """
        if not is_repeated and np.any(self._failed_refreshes[partitions] == 0):
            self.needs_refresh = True
        self.leader[partitions] = -1
        self.state[partitions, k.REPLICA] = -1
        self._failed_during_refresh[partitions] = True
        self._recent_ends = []
        self.revision += 1

    def notice_errors(self, partitions: Ints) -> None:
        """Call this after a response for these partitions changed an error code or a replica."""
        failed = partitions[self.state[partitions, k.ERROR] != 0]
        if len(failed):
            self.fail(failed)
        self.revision += 1

    # Which partitions to fetch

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
        self.state[:, k.HELD] = [
            partition in self._held
            or partition in self._seeking
            or not self._is_assigned(partition)
            for partition in range(len(self.state))
        ]
        self.revision += 1

    def brokers_to_ask(self) -> Ints:
        """The id of the broker to fetch each partition from, or -1."""
        replica = self.state[:, k.REPLICA]
        ready = (self.leader >= 0) & (self.state[:, k.HELD] == 0)
        return np.where(ready, np.where(replica >= 0, replica, self.leader), -1)

    # Reports

    def take(self) -> Fetched | None:
        """What has changed since the last call."""
        offsets = _known(self.state[:, k.OFFSET])
        for partition in self._seeking:
            offsets.pop(partition, None)
        is_same = self._reported == Position(self._topic_id, offsets, cluster_id=self._cluster_id)
        if not self.gaps and (is_same or not offsets):
            return None
        position = Position(
            self._topic_id, offsets, _known(self.epoch), self._cluster_id, self._bookmarks()
        )
        gaps = [gap for gap in self.gaps if self._is_assigned(gap.partition)]
        self._reported = position
        self.gaps = []
        return Fetched(self.name, self.buffer.take(), position, gaps)

    def _bookmarks(self) -> dict[int, Bookmark]:
        rows = self.state[:, [k.OFFSET, k.NEWEST_TIME, k.NEWEST_OFFSET]].tolist()
        return self._seeking | {
            partition: Bookmark(newest_time, offset - newest_offset)
            for partition, (offset, newest_time, newest_offset) in enumerate(rows)
            if newest_time >= 0
        }

    def ends(self) -> dict[int, int]:
        return _known(self.state[:, k.END])

    def lag(self) -> dict[int, int]:
        offset = self.state[:, k.OFFSET]
        end = self.state[:, k.END]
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
            reached = (self._first_end >= 0) & (self.state[:, k.OFFSET] >= self._first_end)
            self._started = bool(np.all(reached)) and not self.missing()
        return self._started

    def forbidden(self) -> bool:
        return self._error == _FORBIDDEN or bool(np.any(self.state[:, k.ERROR] == _FORBIDDEN))

    def missing(self) -> bool:
        return self._error == _ABSENT or self.forbidden()

    def problem(self) -> str | None:
        if self._error == _ABSENT:
            return f"topic {self.name} does not exist"
        if self.forbidden():
            return f"not authorized to read topic {self.name}; it needs Describe and Read"
        if self._error:
            return f"topic {self.name} is not available ({error_name(self._error)})"
        for partition in np.flatnonzero(self._failed_refreshes >= _PATIENCE).tolist():
            code = int(self.state[partition, k.ERROR])
            fault = f"cannot be fetched ({error_name(code)})" if code else "has no leader in reach"
            return f"topic {self.name} partition {partition} {fault}"
        return None


def _known(column: Ints) -> dict[int, int]:
    return {partition: value for partition, value in enumerate(column.tolist()) if value >= 0}
