"""What reading hands over: records, the position after them, and any jumps on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from monitor.decode.records import Records


class Bookmark(NamedTuple):
    """A place in a partition that can be found again in a copy with other offsets.

    A mirror keeps the records' order and times. A time alone is not enough, because many records
    share a millisecond and times are not in order. So a bookmark names the first record that had
    the newest time read so far, which Kafka can look up, and counts offsets from that record.
    """

    time_ms: int
    offsets_after: int  # negative if the place is before that record


@dataclass(frozen=True)
class Position:
    """Where reading stands in one topic. Each mapping is by partition.

    A partition that has a bookmark and no offset has yet to be found in this cluster.
    """

    topic_id: str | None
    offsets: Mapping[int, int]  # the next offset to read
    # The leader epoch that each was read under, to notice a log that is cut short meanwhile.
    epochs: Mapping[int, int] = field(default_factory=dict, compare=False)
    cluster_id: str | None = None
    bookmarks: Mapping[int, Bookmark] = field(default_factory=dict, compare=False)

    def moved_to(self, offsets: Mapping[int, int]) -> "Position":
        """The position at other offsets of the same partitions.

        >>> Position(None, {0: 50}, bookmarks={0: Bookmark(1000, 8)}).moved_to({0: 40}).bookmarks
        {0: Bookmark(time_ms=1000, offsets_after=-2)}
        """
        bookmarks = dict(self.bookmarks)
        for partition in bookmarks.keys() & offsets.keys():
            time_ms, offsets_after = bookmarks[partition]
            moved_by = offsets[partition] - self.offsets[partition]
            bookmarks[partition] = Bookmark(time_ms, offsets_after + moved_by)
        return replace(self, offsets=offsets, bookmarks=bookmarks)


# Why a position jumped, and how the log says it.
GAP_REASONS = {
    "recreated": "the topic was recreated",
    "other_cluster": "the topic is now read from another cluster",
    "retention": "the broker deleted records before they were read",
    "truncated": "the broker lost records that were already read",
    "corrupt_batch": "a batch is corrupt",
    "batch_too_large": "a batch is over the size limit",
    "old_format": "records are in a message format from before Kafka 0.11",
}


@dataclass(frozen=True)
class Gap:
    partition: int
    reason: str  # a key of GAP_REASONS
    events: int  # offsets skipped; 0 if unknown


@dataclass(frozen=True)
class Fetched:
    topic: str
    records: Records
    position: Position  # of all the topic's partitions, after these records
    gaps: Sequence[Gap]
