"""The small requests around fetching: who leads each partition, where it ends, and commits.

These coroutines run on the client's thread, and share nothing with the caller but their results.
"""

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
from monitor.kafka.client import Client
from monitor.kafka.error_hints import Address, BrokerError, error_name

READ_COMMITTED = 1
_EARLIEST, _LATEST = -2, -1


@dataclass(frozen=True, slots=True)
class Layout:
    """One topic as the cluster describes it. Arrays are by partition, with -1 for unknown."""

    error: int
    topic_id: str | None
    leader: Ints
    epoch: Ints  # counts the partition's changes of leader
    start: Ints
    end: Ints
    kept: Ints  # after a change of leader: where the new leader's copy of what we read ends


@dataclass(frozen=True, slots=True)
class Survey:
    up: bool
    problem: str | None
    brokers: Mapping[int, Address] = field(default_factory=dict)
    topics: Mapping[str, Layout] = field(default_factory=dict)


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        servers = collect_hosts(client.options["bootstrap_servers"])
        self._bootstrap = [Address(host, port) for host, port, _ in servers]
        self._brokers: dict[int, Address] = {}
        self._coordinator: Address | None = None

    async def survey(self, epochs: Mapping[str, Ints]) -> Survey:
        """Describe these topics, given the leader epochs under which they have been read."""
        topics = [MetadataRequest.MetadataRequestTopic(name=name) for name in epochs]
        try:
            metadata = await self._ask_any(
                lambda: MetadataRequest(
                    topics=topics,
                    allow_auto_topic_creation=False,
                    min_version=4,  # older requests create the topics they name
                    max_version=12,
                )
            )
        except BrokerError as error:
            return Survey(False, str(error))
        if not metadata.brokers:
            return Survey(False, "the cluster lists no brokers; it may be starting")
        self._brokers = {item.node_id: Address(item.host, item.port) for item in metadata.brokers}
        layouts = {
            topic.name: self._layout(topic, metadata.API_VERSION)
            for topic in metadata.topics
            if topic.name in epochs
        }
        leaders = {node for layout in layouts.values() for node in layout.leader.tolist()} - {-1}
        probes = [
            self._client.begin(self._probe, node, layouts, epochs) for node in sorted(leaders)
        ]
        failures = []
        for probe in probes:
            try:
                await probe
            except BrokerError as error:
                failures.append(str(error))
        for layout in layouts.values():
            layout.leader[(layout.start < 0) | (layout.end < 0)] = -1
        up = not failures or len(failures) < len(probes)
        return Survey(up, failures[0] if failures else None, self._brokers, layouts)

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

    def _layout(self, topic: Any, version: int) -> Layout:
        listed = [] if topic.error_code else topic.partitions
        leader, epoch, start, end, kept = np.full((5, len(listed)), -1, np.int64)
        for item in listed:
            if item.leader_id in self._brokers and 0 <= item.partition_index < len(listed):
                leader[item.partition_index] = item.leader_id
                if version >= 9:  # before Kafka 2.4 the epoch could be stale
                    epoch[item.partition_index] = item.leader_epoch
        topic_id = str(topic.topic_id) if version >= 10 and topic.topic_id else None
        return Layout(topic.error_code, topic_id, leader, epoch, start, end, kept)

    async def _probe(
        self, node: int, layouts: Mapping[str, Layout], epochs: Mapping[str, Ints]
    ) -> None:
        """Fill in the offsets of the partitions that one broker leads."""
        address = self._brokers[node]
        entry = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition
        led = {
            name: partitions
            for name, layout in layouts.items()
            if (partitions := np.flatnonzero(layout.leader == node).tolist())
        }
        try:
            await self._find_kept(address, led, layouts, epochs)
            for time in (_EARLIEST, _LATEST):
                request = ListOffsetsRequest(
                    replica_id=-1,
                    isolation_level=READ_COMMITTED,
                    topics=[
                        (name, [entry(partition_index=p, timestamp=time) for p in led[name]])
                        for name in led
                    ],
                    min_version=2,
                    max_version=3,
                )
                for topic in (await self._client.ask(address, request)).topics:
                    layout = layouts[topic.name]
                    found = layout.start if time == _EARLIEST else layout.end
                    for item in topic.partitions:
                        if not item.error_code:
                            found[item.partition_index] = item.offset
        except BrokerError as error:
            if address in self._bootstrap:
                raise
            raise BrokerError(f"{error} (the address that broker {node} advertises)") from None

    async def _find_kept(
        self,
        address: Address,
        led: Mapping[str, list[int]],
        layouts: Mapping[str, Layout],
        epochs: Mapping[str, Ints],
    ) -> None:
        """Ask a new leader how much of the old leader's log it has."""
        entry = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition
        for name, partitions in led.items():
            layout, old, new = layouts[name], epochs[name].tolist(), layouts[name].epoch.tolist()
            moved = [
                entry(partition=p, current_leader_epoch=new[p], leader_epoch=old[p])
                for p in partitions
                if p < len(old) and 0 <= old[p] < new[p]
            ]
            if not moved:
                continue
            request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(name, moved)])
            if not await self._client.supports(address, request):
                return
            for topic in (await self._client.ask(address, request)).topics:
                for item in topic.partitions:
                    if not item.error_code:
                        layout.kept[item.partition] = item.end_offset
                    elif issubclass(errors.for_code(item.error_code), errors.RetriableError):
                        layout.leader[item.partition] = -1

    async def commit(self, group: str, offsets: Mapping[str, Mapping[int, int]]) -> None:
        """Store offsets for a group without joining it."""
        address, self._coordinator = self._coordinator, None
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
