"""What the workers' group remembers in Kafka, and where a partition's next owner starts from it.

Workers keep no state of their own, so all of it is in the metadata of committed offsets:

- Each offset in a topic of events has an `OffsetNote`.
- The group's offset in the summary topic lists the topics that the group has read (`TopicsRead`).
  Kafka drops a topic's offsets when the topic is deleted, and this list outlives that. A listed
  topic with no offsets was therefore recreated, and all of it is unread.

`start: latest` skips only what a topic held when the group first met it. A partition that is added
later, and every partition of a recreated topic, is read from its start.
"""

import time
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec


class OffsetNote(msgspec.Struct, frozen=True):
    topic_id: str | None = None  # of the topic that the offset counts in
    first_partitions: int = 0  # how many the group first met; 0 once the topic has been recreated
    since: float = 0.0  # the Unix time at which the group first saw this id

    @classmethod
    def of(cls, committed: Any) -> "OffsetNote | None":
        try:
            return msgspec.json.decode(committed.metadata or "", type=cls)
        except msgspec.DecodeError:  # a tool has reset the offset
            return None

    def for_topic(self, topic_id: str | None) -> "OffsetNote":
        """The note to commit with offsets that were read in the topic with this id."""
        if topic_id in (None, self.topic_id):
            return self
        is_recreated = self.topic_id is not None
        return OffsetNote(topic_id, 0 if is_recreated else self.first_partitions, time.time())

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def newest_note(committed: Mapping[int, Any]) -> OffsetNote | None:
    """Notes differ when a commit for a deleted topic lands just after it has been recreated."""
    notes = filter(None, map(OffsetNote.of, committed.values()))
    return max(notes, key=lambda note: note.since, default=None)


def counts_in(committed: Any, topic_id: str | None) -> bool:
    """Whether a committed offset can belong to the topic with this id."""
    note = OffsetNote.of(committed)
    return note is None or note.topic_id in (None, topic_id)


class TopicsRead:
    """Which of the config's topics the group has had offsets in.

    Names are kept as checksums, as Kafka allows 4 kB of metadata. Workers overwrite each other's
    lists, so each merges the stored list into its own before it writes, and writes again regularly.
    """

    def __init__(self, configured: Iterable[str]) -> None:
        self._checksums = {topic: f"{zlib.crc32(topic.encode()):08x}" for topic in configured}
        self._read: set[str] = set()

    def __contains__(self, topic: str) -> bool:
        return topic in self._read

    def add(self, topics: Iterable[str]) -> None:
        self._read.update(topics)

    def merge(self, stored: str) -> None:
        listed = stored.split()
        self.add(topic for topic, checksum in self._checksums.items() if checksum in listed)

    def encode(self) -> str:
        return " ".join(self._checksums[topic] for topic in sorted(self._read))
