"""The small requests around fetching: who leads each partition, where it ends, and commits.

These coroutines run on the client's thread, and share nothing with the caller but their results.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from kafka import errors
from kafka.cluster import collect_hosts
from kafka.protocol.consumer import (
    ListOffsetsRequest,
    OffsetCommitRequest,
    OffsetForLeaderEpochRequest,
)
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from monitor.events import Ints
from monitor.kafka.client import NetworkClient
from monitor.kafka.error_hints import Address, BrokerError, error_name
from monitor.kafka.positions import Bookmark

READ_COMMITTED = 1
# The "times" with which ListOffsets asks for a partition's start and end.
_EARLIEST = -2
_LATEST = -1

TopicPartition = tuple[str, int]


@dataclass(frozen=True, slots=True)
class TopicQuery:
    """What a refresh needs to know about the reading of one topic."""

    epochs: Ints  # the leader epoch under which each partition has been read, or -1
    bookmarks: Mapping[int, Bookmark]  # to look for


@dataclass(frozen=True, slots=True)
class TopicMetadata:
    """One topic as the cluster describes it. Arrays are by partition, with -1 for unknown."""

    error: int
    cluster_id: str | None
    topic_id: str | None
    leader: Ints
    epoch: Ints  # counts the partition's changes of leader
    start: Ints
    end: Ints
    epoch_end: Ints  # after a change of leader: where the new leader's copy of what we read ends
    bookmarked: Ints  # the offset at which the query's bookmark was found


@dataclass(frozen=True, slots=True)
class ClusterMetadata:
    up: bool
    problem: str | None
    brokers: Mapping[int, Address] = field(default_factory=dict)
    topics: Mapping[str, TopicMetadata] = field(default_factory=dict)


class Cluster:
    def __init__(self, client: NetworkClient) -> None:
        self._client = client
        servers = collect_hosts(client.options["bootstrap_servers"])
        self._bootstrap = [Address(host, port) for host, port, _ in servers]
        self._brokers: dict[int, Address] = {}
        self._coordinator: Address | None = None

    async def describe(self, queries: Mapping[str, TopicQuery]) -> ClusterMetadata:
        """Ask any broker who leads these topics' partitions, and each leader for their offsets."""
        names = [MetadataRequest.MetadataRequestTopic(name=name) for name in queries]
        try:
            response = await self._ask_any(
                lambda: MetadataRequest(
                    topics=names,
                    allow_auto_topic_creation=False,
                    min_version=4,  # older requests create the topics they name
                    max_version=12,
                )
            )
        except BrokerError as error:
            return ClusterMetadata(False, str(error))
        if not response.brokers:
            return ClusterMetadata(False, "the cluster lists no brokers; it may be starting")
        self._brokers = {item.node_id: Address(item.host, item.port) for item in response.brokers}
        topics = {
            topic.name: self._topic_metadata(topic, response)
            for topic in response.topics
            if topic.name in queries
        }
        leaders = {node for topic in topics.values() for node in topic.leader.tolist()} - {-1}
        asking = [
            self._client.begin(self._ask_leader, node, topics, queries) for node in sorted(leaders)
        ]
        failures = []
        for answer in asking:
            try:
                await answer
            except BrokerError as error:
                failures.append(str(error))
        for topic in topics.values():
            topic.leader[(topic.start < 0) | (topic.end < 0)] = -1
        up = not failures or len(failures) < len(leaders)
        return ClusterMetadata(up, failures[0] if failures else None, self._brokers, topics)

    async def _ask_any(self, request: Callable[[], Any]) -> Any:
        """Ask the brokers in turn, those already connected first."""
        known = dict.fromkeys([*self._bootstrap, *self._brokers.values()])
        failures = {}
        for address in sorted(known, key=self._client.connected, reverse=True):
            try:
                return await self._client.ask(address, request())
            except BrokerError as error:
                failures[address] = error
        raise failures[self._bootstrap[0]]

    def _topic_metadata(self, topic: Any, response: Any) -> TopicMetadata:
        version = response.API_VERSION
        listed = [] if topic.error_code else topic.partitions
        topic_id = str(topic.topic_id) if version >= 10 and topic.topic_id else None
        unknown = np.full((6, len(listed)), -1, np.int64)
        metadata = TopicMetadata(topic.error_code, response.cluster_id, topic_id, *unknown)
        for item in listed:
            if item.leader_id in self._brokers and 0 <= item.partition_index < len(listed):
                metadata.leader[item.partition_index] = item.leader_id
                if version >= 9:  # before Kafka 2.4 the epoch could be stale
                    metadata.epoch[item.partition_index] = item.leader_epoch
        return metadata

    async def _ask_leader(
        self, node: int, topics: Mapping[str, TopicMetadata], queries: Mapping[str, TopicQuery]
    ) -> None:
        """Fill in the offsets of the partitions that one broker leads."""
        address = self._brokers[node]
        led = {
            name: np.flatnonzero(topic.leader == node).tolist() for name, topic in topics.items()
        }
        partitions = [(name, partition) for name in led for partition in led[name]]
        bookmarks = {
            (name, partition): bookmark
            for name in led
            for partition in led[name]
            if (bookmark := queries[name].bookmarks.get(partition))
        }
        try:
            for name in led:
                await self._find_epoch_ends(address, name, led[name], topics[name], queries[name])
            starts = await self._list_offsets(address, dict.fromkeys(partitions, _EARLIEST))
            ends = await self._list_offsets(address, dict.fromkeys(partitions, _LATEST))
            times = {key: bookmark.time_ms for key, bookmark in bookmarks.items()}
            firsts = await self._list_offsets(address, times)
            laters = await self._list_offsets(address, {key: times[key] + 1 for key in times})
        except BrokerError as error:
            if address in self._bootstrap:
                raise
            raise BrokerError(f"{error} (the address that broker {node} advertises)") from None
        unanswered = bookmarks.keys() - (firsts.keys() & laters.keys())
        for key in (starts.keys() & ends.keys()) - unanswered:
            name, partition = key
            start = topics[name].start[partition] = starts[key].offset
            end = topics[name].end[partition] = ends[key].offset
            if key in bookmarks:
                offset = _locate(bookmarks[key], firsts[key], laters[key], start, end)
                topics[name].bookmarked[partition] = offset

    async def _list_offsets(
        self, address: Address, times: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, Any]:
        """The `offset` and `timestamp` of each partition's first record at or after a time.

        The offset is -1 if there is no such record. Partitions with an error are left out.
        """
        if not times:
            return {}
        entry = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition
        entries: dict[str, list[Any]] = {}
        for (name, partition), time_ms in times.items():
            entries.setdefault(name, []).append(entry(partition_index=partition, timestamp=time_ms))
        request = ListOffsetsRequest(
            replica_id=-1,
            isolation_level=READ_COMMITTED,
            topics=list(entries.items()),
            min_version=2,
            max_version=3,
        )
        return {
            (topic.name, item.partition_index): item
            for topic in (await self._client.ask(address, request)).topics
            for item in topic.partitions
            if not item.error_code
        }

    async def _find_epoch_ends(
        self,
        address: Address,
        name: str,
        partitions: list[int],
        metadata: TopicMetadata,
        query: TopicQuery,
    ) -> None:
        """Ask a new leader how much of the old leader's log it has."""
        entry = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition
        old = query.epochs.tolist()
        new = metadata.epoch.tolist()
        moved = [
            entry(partition=p, current_leader_epoch=new[p], leader_epoch=old[p])
            for p in partitions
            if p < len(old) and 0 <= old[p] < new[p]
        ]
        if not moved:
            return
        request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(name, moved)])
        if not await self._client.supports(address, request):
            return
        for topic in (await self._client.ask(address, request)).topics:
            for item in topic.partitions:
                if not item.error_code:
                    metadata.epoch_end[item.partition] = item.end_offset
                elif issubclass(errors.for_code(item.error_code), errors.RetriableError):
                    metadata.leader[item.partition] = -1

    async def commit(self, group: str, offsets: Mapping[str, Mapping[int, int]]) -> None:
        """Store offsets for a group without joining it."""
        address = self._coordinator
        self._coordinator = None
        if address is None:
            found = await self._ask_any(
                lambda: FindCoordinatorRequest(key=group, key_type=0, max_version=2)
            )
            if found.error_code:
                raise BrokerError(error_name(found.error_code))
            address = Address(found.host, found.port)
        entry = OffsetCommitRequest.OffsetCommitRequestTopic.OffsetCommitRequestPartition
        topics = [
            OffsetCommitRequest.OffsetCommitRequestTopic(
                name=name,
                partitions=[
                    entry(partition_index=p, committed_offset=offset, committed_metadata="")
                    for p, offset in offsets[name].items()
                ],
            )
            for name in offsets
        ]
        request = OffsetCommitRequest(group_id=group, member_id="", topics=topics, max_version=7)
        for topic in (await self._client.ask(address, request)).topics:
            for item in topic.partitions:
                if item.error_code:
                    raise BrokerError(error_name(item.error_code))
        self._coordinator = address


def _locate(bookmark: Bookmark, first: Any, later: Any, start: int, end: int) -> int:
    """The bookmark's offset in this copy of a partition, or -1 if the copy does not reach it yet.

    `first` is the first record at or after the bookmark's time, and `later` the first after it.
    """
    if first.offset < 0:
        # A time in the future came from a wrong clock, and waiting for it would skip new records.
        return end if bookmark.time_ms > time.time() * 1000 else -1
    if first.timestamp != bookmark.time_ms:
        return int(first.offset)  # the bookmark's record was never copied
    offset = max(int(first.offset) + bookmark.offsets_after, start)
    if later.offset >= 0:
        return min(offset, int(later.offset))  # a later record cannot have been read
    return offset if offset <= end else -1
