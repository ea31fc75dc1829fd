"""Shares the partitions among the brokers that serve them, and waits on all their sockets."""

import math
import selectors
import time
from collections.abc import Iterator, Mapping

import numpy as np

from monitor.kafka.batches import ResponseParser
from monitor.kafka.broker_fetcher import BrokerFetcher, TopicPartitions
from monitor.kafka.client import NetworkClient
from monitor.kafka.error_hints import Address
from monitor.kafka.topic_state import TopicState

_ALL_BUFFERS = 16 * 2**20  # bytes asked of all brokers together
_LEAST_FETCH = 2**19  # bytes asked of one broker


class Fetcher:
    def __init__(self, client: NetworkClient, topics: Mapping[str, TopicState]) -> None:
        self.last_answer = -math.inf  # when a broker last sent a response
        self._client = client
        self._topics = topics.values()
        self._addresses: Mapping[int, Address] = {}  # by broker id
        self._brokers: dict[Address, BrokerFetcher] = {}
        self._planned_revisions: list[int] = []
        self._selector = selectors.DefaultSelector()
        self._parser = ResponseParser()
        self._unfinished: Iterator[None] | None = None

    def use_addresses(self, addresses: Mapping[int, Address]) -> None:
        self._addresses = addresses

    def resume(self) -> bool:
        """Go on with a response that overfilled the last round. True if it fills this one too."""
        if self._unfinished is not None:
            for _ in self._unfinished:
                return True
            self._unfinished = None
        return False

    def send(self, now: float) -> tuple[bool, float]:
        """Send what is due. Returns whether a response is awaited, and when to call again."""
        if self._planned_revisions != self._revisions():
            self._plan()
        brokers = self._brokers.values()
        max_bytes = max(_LEAST_FETCH, _ALL_BUFFERS // max(len(brokers), 1))
        wake = min([broker.send(now, max_bytes) for broker in brokers], default=math.inf)
        return any(broker.awaits_response for broker in brokers), wake

    def receive(self, timeout: float) -> bool:
        """Unpack the responses that come within `timeout`. True if the round is full."""
        for key, _ in self._selector.select(timeout):
            broker: BrokerFetcher = key.data
            if response := broker.receive():
                self.last_answer = time.monotonic()
                self._unfinished = broker.unpack(response, self._parser)
                if self.resume():
                    return True
        now = time.monotonic()
        for broker in self._brokers.values():
            broker.check_timeout(now)
        return False

    def problem(self) -> str | None:
        return next(filter(None, (broker.problem() for broker in self._brokers.values())), None)

    def close(self) -> None:
        for broker in self._brokers.values():
            broker.disconnect()
        self._selector.close()

    def _revisions(self) -> list[int]:
        return [topic.revision for topic in self._topics]

    def _plan(self) -> None:
        """Give each partition to the broker that serves it."""
        self._planned_revisions = self._revisions()
        shares: dict[Address, list[TopicPartitions]] = {address: [] for address in self._brokers}
        leaders = set()
        for topic in self._topics:
            nodes = topic.brokers_to_ask()
            leaders |= {self._addresses.get(node) for node in set(topic.leader.tolist())}
            for node in set(nodes.tolist()) - {-1}:
                share = TopicPartitions(topic, np.flatnonzero(nodes == node))
                if node in self._addresses:
                    shares.setdefault(self._addresses[node], []).append(share)
                else:  # a replica that has left the cluster
                    topic.fail(share.partitions)
        lacks_leader = any(np.any(topic.leader < 0) for topic in self._topics)
        for address, own in shares.items():
            if address not in self._brokers:
                self._brokers[address] = BrokerFetcher(address, self._client, self._selector)
            broker = self._brokers[address]
            broker.assign(own)
            if not (own or broker.awaits_response or address in leaders):
                broker.disconnect()
                # A broker's count of failures is kept while partitions may still come back to it.
                if not (lacks_leader and address in self._addresses.values()):
                    del self._brokers[address]
