"""A broker whose logs a test writes by hand, for what Apache Kafka 4 does not do on demand.

That is damaged batches and responses, hangs, old protocol versions, slow tiered storage, MSK's
login, and a refusal that quotes the password. It fetches as Kafka does (many batches, byte limits,
a cut-off last batch). kafka-python's protocol classes read and write its messages.
"""

import json
import socket
import socketserver
import struct
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from kafka.protocol import consumer, metadata, sasl

from tests.support.record_batches import batch, partition_data

FETCH, METADATA = 1, 3
MESSAGES = {
    1: (consumer, "Fetch", 11),
    2: (consumer, "ListOffsets", 5),
    3: (metadata, "Metadata", 12),
    17: (sasl, "SaslHandshake", 1),
    18: (metadata, "ApiVersions", 2),
    23: (consumer, "OffsetForLeaderEpoch", 3),
    36: (sasl, "SaslAuthenticate", 1),
}
OLDEST = {1: 4, 2: 1, 23: 2}  # Kafka 4 has dropped the versions before these
USER, PASSWORD = "watcher", "pass-word-5521"


@dataclass
class Log:
    batches: list = field(default_factory=list)  # (the offset after the batch, its bytes)
    start: int = 0
    epoch: int = 0
    epoch_ends: dict = field(default_factory=dict)
    leader: int = 1
    error: int = 0  # for fetches
    read_ms: int = 0  # that tiered storage takes; the read is cancelled if the fetch waits less

    @property
    def end(self):
        return self.batches[-1][0] if self.batches else self.start

    def append(self, values, **options):
        self.batches.append((self.end + len(values), batch(self.end, values, **options)))

    def elect(self, keep):
        """A new leader takes over, with only the records before `keep`."""
        self.batches = [item for item in self.batches if item[0] <= keep]
        self.epoch_ends[self.epoch] = self.end
        self.epoch += 1


class Scripted(socketserver.ThreadingTCPServer):
    """Hold `lock` to make several changes at once."""

    def __init__(self, tls=None, mechanism=None, versions=None):
        super().__init__(("127.0.0.1", 0), Session)
        self.port = self.server_address[1]
        self.address, self.client = f"127.0.0.1:{self.port}", {}
        self.tls, self.mechanism = tls, mechanism
        self.versions = {key: item[2] for key, item in MESSAGES.items()} | (versions or {})
        self.password, self.throttle_ms = PASSWORD, 0
        self.topics, self.ids = {}, {}
        self.requests, self.logins, self.links = Counter(), [], []
        self.lock = threading.RLock()
        self.edit = lambda key, data: data  # of each response; None withholds it

    def __enter__(self):
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self._thread.join()
        self.drop_connections()
        self.server_close()

    def drop_connections(self):
        for link in self.links:
            with suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)

    def create_topic(self, name, partitions=1):
        with self.lock:
            self.topics[name], self.ids[name] = [Log() for _ in range(partitions)], uuid.uuid4()
            return self.topics[name]


class Session(socketserver.BaseRequestHandler):
    def handle(self):
        broker, link = self.server, self.request
        self.known = broker.mechanism is None
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if broker.tls:
            link = broker.tls.wrap_socket(link, server_side=True, do_handshake_on_connect=False)
        broker.links.append(link)
        with suppress(OSError), link, link.makefile("rb") as stream:
            while 0 < (size := int.from_bytes(stream.read(4), "big")) < 2**20:
                data = stream.read(size)
                key, version, serial = struct.unpack_from(">hhi", data)
                if key not in MESSAGES or not (self.known or key in (17, 18, 36)):
                    return
                if version < OLDEST.get(key, 0):
                    return
                module, name, _ = MESSAGES[key]
                request = getattr(module, f"{name}Request").decode(data, version, header=True)
                with broker.lock:
                    broker.requests[key] += 1
                    fields = getattr(self, f"on_{name.lower()}")(request)
                    answer = getattr(module, f"{name}Response")(version=version, **fields)
                    answer.with_header(correlation_id=serial)
                    data = broker.edit(key, answer.encode(header=True, framed=True))
                if data is not None:
                    link.sendall(data)

    def on_apiversions(self, _):
        offered = self.server.versions.items()
        return {"api_keys": [(key, min(OLDEST.get(key, 0), top), top) for key, top in offered]}

    def on_metadata(self, request):
        broker, topics = self.server, []
        kind = metadata.MetadataResponse.MetadataResponseTopic
        for name in (topic.name for topic in request.topics or []):
            if request.allow_auto_topic_creation and name not in broker.topics:
                broker.create_topic(name)
            partitions = [
                kind.MetadataResponsePartition(0, number, log.leader, log.epoch, [1], [1], [])
                for number, log in enumerate(broker.topics.get(name, []))
            ]
            error, topic_id = (0, broker.ids[name]) if partitions else (3, None)
            topics.append(kind(error, name, topic_id, False, partitions))
        return {"brokers": [(1, "127.0.0.1", broker.port, None)], "topics": topics}

    def log(self, topic, partition):
        logs = self.server.topics.get(topic, [])
        return logs[partition] if partition < len(logs) else None

    def on_listoffsets(self, request):
        kind = consumer.ListOffsetsResponse.ListOffsetsTopicResponse.ListOffsetsPartitionResponse

        def answer(topic, item):
            log = self.log(topic, item.partition_index)
            offset = log and (log.start if item.timestamp == -2 else log.end)
            error = 0 if log else 3
            return kind(partition_index=item.partition_index, error_code=error, offset=offset or 0)

        return {
            "topics": [(t.name, [answer(t.name, p) for p in t.partitions]) for t in request.topics]
        }

    def on_offsetforleaderepoch(self, request):
        def answer(topic, item):
            end = self.log(topic, item.partition).epoch_ends.get(item.leader_epoch, -1)
            return 0, item.partition, item.leader_epoch, end

        topics = request.topics
        return {"topics": [(t.topic, [answer(t.topic, p) for p in t.partitions]) for t in topics]}

    def on_fetch(self, request):
        assert request.isolation_level == 1
        if self.server.throttle_ms:
            return {"throttle_time_ms": self.server.throttle_ms, "responses": []}
        room, responses = request.max_bytes, []
        for topic in request.topics:
            responses.append((topic.topic, []))
            for item in topic.partitions:
                log, data = self.log(topic.topic, item.partition), b""
                if log is None:
                    error = 3
                elif item.current_leader_epoch not in (-1, log.epoch):
                    error = 74 if item.current_leader_epoch < log.epoch else 75
                else:
                    error = log.error or int(not log.start <= item.fetch_offset <= log.end)
                rest = [] if error else [raw for end, raw in log.batches if end > item.fetch_offset]
                if rest and log.read_ms:
                    time.sleep(min(log.read_ms, request.max_wait_ms) / 1000)
                    rest = rest if log.read_ms <= request.max_wait_ms else []
                limit = min(room, item.partition_max_bytes)
                if rest and (len(rest[0]) <= limit or room == request.max_bytes):
                    data = b"".join(rest)[: max(limit, len(rest[0]))]
                    room -= len(data)
                end = -1 if error else log.end
                responses[-1][1].append(partition_data(item.partition, data, end, error=error))
        return {"responses": responses}

    def on_saslhandshake(self, request):
        offered = self.server.mechanism
        if offered is None:
            return {"error_code": 34, "mechanisms": []}
        return {"error_code": 0 if request.mechanism == offered else 33, "mechanisms": [offered]}

    def on_saslauthenticate(self, request):
        broker, sent, reply = self.server, request.auth_bytes, b""
        broker.logins.append(sent)
        if broker.mechanism == "PLAIN":
            self.known = sent.decode().split("\0")[1:] == [USER, broker.password]
        elif broker.mechanism == "AWS_MSK_IAM":
            self.known, reply = json.loads(sent)["x-amz-credential"].startswith(f"{USER}/"), b"{}"
        if not self.known:
            return {"error_code": 58, "error_message": f"refused {sent!r}", "auth_bytes": b""}
        return {"auth_bytes": reply}
