"""Brokers that hold a backlog, and keep it from their readers until told to serve it."""

import bisect
import struct
from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np
from kafka.protocol.producer import ProduceRequest, ProduceResponse
from kafka.record.default_records import DefaultRecordBatchBuilder

from tests.support.apache_kafka import ApacheKafka
from tests.support.brokers import PATIENCE, Mock
from tests.support.record_batches import CODECS, partition_data
from tests.support.scripted_broker import Scripted, Session

PRODUCE = 0


def batches(work, values, times):
    """The workload's record batches, each with its number of records."""
    for start in range(0, len(values), work.batch):
        part = values[start : start + work.batch]
        millis = (times[start : start + work.batch] * 1000).astype(np.int64).tolist()
        builder = DefaultRecordBatchBuilder(2, CODECS[work.codec], False, -1, -1, -1, 2**30)
        for row, value in enumerate(part):
            builder.append(row, millis[row], None, value, [])
        yield len(part), bytes(builder.build())


class KafkaBacklog(ApacheKafka):
    """Apache Kafka with its default settings, but that it keeps old records and has ACLs."""

    def __init__(self):
        settings = {
            "log.retention.ms": -1,
            "offsets.topic.num.partitions": 1,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
        }
        super().__init__(settings=settings)

    def fill(self, topic, work, values, times):
        """Write the requests by hand, since a producer would choose the batches' sizes."""
        if topic not in self.topics():
            self.create_topic(topic, work.partitions)
        unsent = (data for _, data in batches(work, values, times))
        with self.raw_connection() as ask:
            while one_each := list(enumerate(islice(unsent, work.partitions))):
                request = ProduceRequest(
                    version=7, acks=1, timeout_ms=PATIENCE * 1000, topic_data=[(topic, one_each)]
                )
                [answer] = ask(request, ProduceResponse).responses
                assert not any(item.error_code for item in answer.partition_responses), answer

    @contextmanager
    def withheld(self):
        """Deny everyone every topic."""
        denial = self.add_acl("DENY", "*", "ALL", "TOPIC", "*")
        yield
        self.remove_acl(denial)


class LogBroker(Scripted):
    """Answers as Apache Kafka does, from logs in memory that can be made up as they are read."""

    def __init__(self):
        super().__init__(versions={PRODUCE: 7})  # librdkafka takes this as leave to read zstd
        self.RequestHandlerClass = _Session

    def fill(self, topic, work, values, times):
        logs = self.topics.get(topic) or self.create_topic(topic, work.partitions)
        for log, (records, data) in zip(cycle(logs), batches(work, values, times)):
            log.batches.append((log.end + records, struct.pack(">q", log.end) + data[8:]))

    @contextmanager
    def withheld(self):
        topics, self.topics = self.topics, {}
        yield
        self.topics = topics


class _Session(Session):
    def on_fetch(self, request):
        room, responses = request.max_bytes, []
        for topic in request.topics:
            responses.append((topic.topic, []))
            for item in topic.partitions:
                log, parts = self.log(topic.topic, item.partition), []
                at = bisect.bisect_right(log.batches, item.fetch_offset, key=lambda b: b[0])
                limit = left = min(room, item.partition_max_bytes)
                while left > 0 and at < len(log.batches):
                    parts.append(log.batches[at][1])
                    left, at = left - len(parts[-1]), at + 1
                data = b"".join(parts)[: max(limit, 0)]
                room -= len(data)
                responses[-1][1].append(partition_data(item.partition, data, log.end))
        return {"responses": responses}


class MockBacklog(Mock):
    """librdkafka's mock, filled by librdkafka. It keeps 5 MB a partition."""

    def fill(self, topic, work, values, times):
        if topic not in self.topics():
            self.create_topic(topic, work.partitions)
        settings = {"compression_type": work.codec, "batch_size": 16_384, "linger_ms": 200}
        self.send(topic, values, times_ms=(times * 1000).astype(np.int64).tolist(), **settings)

    @contextmanager
    def withheld(self):
        self.down()
        yield
        self.up()
