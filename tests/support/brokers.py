"""What the tests' brokers share, and librdkafka's mock.

Each broker is a context manager with `address`, `client` (the value for `kafka.client`),
`create_topic` and `send`. Use `apache_kafka` where the truth is Kafka's behaviour, the mock for
faults that must begin at once, and `scripted_broker` for responses that no broker gives on demand.
"""

import ctypes
import json
import socket
from itertools import repeat

import confluent_kafka
from confluent_kafka.admin import AdminClient

from monitor.demo.broker import MockBroker

PATIENCE = 60  # seconds; only a failing test waits this long


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Writable:
    """What the brokers share: writing with librdkafka, a client independent of the product's."""

    address: str
    client: dict = {}

    def connection(self):
        return {"bootstrap.servers": self.address, "log_level": 2}

    def send(self, topic, values, partition=None, keys=None, times_ms=None, **settings):
        """Write values (bytes, text, None or a dict as JSON) and wait until they are stored.

        Without `partition`, keyed values go by their key and others go round the partitions.
        `settings` are librdkafka's, with `_` for `.`: `compression_type="lz4"`.
        """
        named = {name.replace("_", "."): value for name, value in settings.items()}
        producer = confluent_kafka.Producer({**self.connection(), **named})
        count = len(producer.list_topics(topic, PATIENCE).topics[topic].partitions)
        failures = []
        rows = zip(
            values,
            repeat(None) if keys is None else keys,
            repeat(0) if times_ms is None else times_ms,
            strict=False,
        )
        for row, (value, key, time_ms) in enumerate(rows):
            spread = row % count if key is None else -1
            producer.produce(
                topic,
                json.dumps(value) if isinstance(value, dict) else value,
                key,
                partition=spread if partition is None else partition,
                timestamp=int(time_ms),
                on_delivery=lambda error, _: error and failures.append(error),
            )
            if row % 50_000 == 49_999:
                producer.flush(PATIENCE)
        assert producer.flush(PATIENCE) == 0 and not failures, failures[:1]

    def topics(self):
        admin = AdminClient(self.connection())
        return set(admin.list_topics(timeout=PATIENCE).topics)

    def committed(self, group, topic, partitions):
        """A group's offsets, negative where it has none."""
        consumer = confluent_kafka.Consumer({**self.connection(), "group.id": group})
        asked = [confluent_kafka.TopicPartition(topic, number) for number in range(partitions)]
        try:
            return {item.partition: item.offset for item in consumer.committed(asked, PATIENCE)}
        finally:
            consumer.close()


class Mock(MockBroker, Writable):
    """librdkafka's mock with its fault controls. Brokers are numbered from 1."""

    client = {"api_version": ["2", "3"]}  # for kafka-python's own consumer and producer

    def _do(self, name, *arguments):
        assert self.control(name, *arguments) == 0, name

    def down(self, broker=None):
        for number in [broker] if broker else range(1, self.brokers + 1):
            self._do("broker_set_down", number)

    def up(self, broker=None):
        for number in [broker] if broker else range(1, self.brokers + 1):
            self._do("broker_set_up", number)

    def set_leader(self, topic, partition, broker):
        assert broker > 0, "the mock crashes when a partition without a leader is fetched"
        self._do("partition_set_leader", topic, partition, broker)

    def advertise(self, host, port, broker=1):
        self.control("broker_set_host_port", broker, host, port)

    def fail_requests(self, api_key, codes):
        """Answer the next requests of one kind with these Kafka error codes."""
        array = (ctypes.c_int * len(codes))(*codes)
        self.control("push_request_errors_array", api_key, ctypes.c_size_t(len(codes)), array)

    def stop_failing(self, api_key):
        self.control("clear_request_errors", api_key)
