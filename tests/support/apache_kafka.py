"""Apache Kafka on loopback: one JVM for each node, which is both a broker and a controller.

Most tests take the `kafka` fixture, a `SharedKafka`. A test that stops brokers, or needs other
broker settings, starts its own cluster: `with ApacheKafka(brokers=3) as cluster`.
"""

import base64
import json
import os
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import trustme
from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka import admin as requests
from cryptography.hazmat.primitives import serialization as formats
from kafka.protocol.admin import AlterClientQuotasRequest, AlterClientQuotasResponse

from tests.support import jvm
from tests.support.brokers import PATIENCE, Writable, free_port

NEWEST, OLDEST = "4.4.0", "4.0.0"
VERSION = os.environ.get("SCOREWATCH_TEST_KAFKA_VERSION", NEWEST)
PASSWORD = "correct horse battery"
_START_PATIENCE = 180  # seconds; a JVM starts slowly on a busy machine

# Few threads, small internal topics, and short waits for what Kafka does in the background.
SMALL = {
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "log.index.size.max.bytes": 2**16,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.retention.ms": -1,  # tests write records with old times
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 2**21,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}


def _wait_for(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "Kafka did not get there in time"
        time.sleep(0.02)


def _results(futures):
    return [future.result(PATIENCE) for future in futures.values()]


class ApacheKafka(Writable):
    """A cluster whose brokers are numbered from 1. Their data outlives `stop` and `kill`.

    `address` is the plaintext listener. `listeners` maps the names of more listeners to their
    security protocols, and `address_of` finds them.
    """

    def __init__(self, brokers=1, settings=SMALL, listeners=()):
        self.nodes = range(1, brokers + 1)
        self.cluster_id = base64.b32encode(os.urandom(15)).decode()[:21] + "A"
        self._settings = dict(settings)
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **dict(listeners)}
        self._java = jvm.java(VERSION)
        self._ports = {}
        self.processes = {}

    def __enter__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="kafka-")
        self.folder = Path(self._temporary.name)
        for place in [(name, node) for name in self._protocols for node in self.nodes]:
            while (port := free_port()) in self._ports.values():
                pass
            self._ports[place] = port
        self.address = self.address_of("PLAINTEXT")
        self.admin = requests.AdminClient(self.connection() | {"reconnect.backoff.max.ms": 200})
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.admin = None
        self.kill()
        self._temporary.cleanup()

    def address_of(self, listener):
        return ",".join(f"127.0.0.1:{self._ports[listener, node]}" for node in self.nodes)

    def log(self, node=1):
        return (self.folder / f"{node}.log").read_text(errors="replace")

    def start(self, *nodes):
        """Start these brokers, or all, and wait until they serve."""
        for node in nodes or self.nodes:
            path = self.folder / f"{node}.properties"
            path.write_text("".join(f"{k}={v}\n" for k, v in self._properties(node).items()))
            with (self.folder / f"{node}.log").open("wb") as log:
                self.processes[node] = subprocess.Popen(
                    [*self._java, "Broker", path, self.cluster_id],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                )
        _wait_for(lambda: all(map(self._serves, nodes or self.nodes)), _START_PATIENCE)

    def _serves(self, node):
        log = self.log(node)
        assert self.processes[node].poll() is None, log[-5000:]
        return "Kafka Server started" in log

    def stop(self, *nodes):
        """Shut these brokers down, or all. Each first hands its partitions to other brokers."""
        self._end(nodes, subprocess.Popen.terminate)

    def kill(self, *nodes):
        self._end(nodes, subprocess.Popen.kill)

    def _end(self, nodes, signal):
        for node in nodes or list(self.processes):
            process = self.processes.pop(node)
            signal(process)
            process.wait(_START_PATIENCE)
            process.stdin.close()

    def _properties(self, node):
        listeners = [f"{name}://127.0.0.1:{self._ports[name, node]}" for name in self._protocols]
        voters = [f"{n}@127.0.0.1:{self._ports['CONTROLLER', n]}" for n in self.nodes]
        protocols = [f"{name}:{protocol}" for name, protocol in self._protocols.items()]
        return {
            "node.id": node,
            "process.roles": "broker,controller",
            "log.dirs": self.folder / f"data-{node}",
            "listeners": ",".join(listeners),
            "listener.security.protocol.map": ",".join(protocols),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "broker.rack": f"rack-{node}",
            "default.replication.factor": len(self.nodes),
            "offsets.topic.replication.factor": len(self.nodes),
            "transaction.state.log.replication.factor": len(self.nodes),
            "transaction.state.log.min.isr": 1,
            **self._settings,
        }

    def partitions(self, topic):
        """The topic's partitions by number, each with `leader` and `isrs`. Creates no topic."""
        found = self.admin.list_topics(timeout=PATIENCE).topics.get(topic)
        return found.partitions if found else {}

    def topics(self):
        """The names of all topics but Kafka's internal ones."""
        names = self.admin.list_topics(timeout=PATIENCE).topics
        return {name for name in names if not name.startswith("__")}

    def create_topic(self, name, partitions=1, replicas=None, **config):
        """`config` has Kafka's topic settings, with `_` for `.`: `cleanup_policy="compact"`.

        `replicas` lists the brokers of every partition, the leader first.
        """
        named = {key.replace("_", "."): str(value) for key, value in config.items()}
        placement = {"replica_assignment": [replicas] * partitions} if replicas else {}
        topic = requests.NewTopic(name, partitions, config=named, **placement)
        _results(self.admin.create_topics([topic]))
        self._wait_for_partitions(name, partitions)

    def grow_topic(self, name, partitions):
        _results(self.admin.create_partitions([requests.NewPartitions(name, partitions)]))
        self._wait_for_partitions(name, partitions)

    def delete_topic(self, name):
        _results(self.admin.delete_topics([name]))
        self._wait_for_partitions(name, 0)

    def _wait_for_partitions(self, topic, count):
        """The controller answers before the brokers have acted on the change."""
        _wait_for(lambda: len(self.partitions(topic)) == count)

        def all_are_served():
            try:
                self.end_offsets(topic)
            except KafkaException:
                return False
            return True

        if count:
            _wait_for(all_are_served)

    def end_offsets(self, topic, isolation_level=IsolationLevel.READ_UNCOMMITTED):
        latest = requests.OffsetSpec.latest()
        asked = {TopicPartition(topic, number): latest for number in self.partitions(topic)}
        futures = self.admin.list_offsets(asked, isolation_level=isolation_level)
        return {key.partition: found.result(PATIENCE).offset for key, found in futures.items()}

    def committed(self, group, topic, partitions):
        """The first request about any group makes Kafka create its coordinator, and may fail."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return super().committed(group, topic, partitions)
            except KafkaException:
                if time.monotonic() > deadline:
                    raise

    def start_offset(self, topic, partition):
        asked = {TopicPartition(topic, partition): requests.OffsetSpec.earliest()}
        return _results(self.admin.list_offsets(asked))[0].offset

    def has_open_transaction(self, topic):
        return self.end_offsets(topic, IsolationLevel.READ_COMMITTED) != self.end_offsets(topic)

    def delete_records(self, topic, partition, before):
        _results(self.admin.delete_records([TopicPartition(topic, partition, before)]))

    def transactional_producer(self):
        producer = Producer(self.connection() | {"transactional.id": uuid.uuid4().hex})
        producer.init_transactions(PATIENCE)
        return producer

    @contextmanager
    def raw_connection(self):
        """Gives `ask(request, response_type)`, for requests that librdkafka has no call for."""
        with socket.create_connection(("127.0.0.1", self._ports["PLAINTEXT", 1]), PATIENCE) as link:

            def ask(request, response_type):
                request.with_header(client_id="tests")
                link.sendall(request.encode(header=True, framed=True))
                data = stream.read(int.from_bytes(stream.read(4)))
                return response_type.decode(data, request.API_VERSION, header=True)

            with link.makefile("rb") as stream:
                yield ask

    def set_quota(self, client_id, name, value):
        """`name` is `consumer_byte_rate` or `request_percentage`. None removes the quota."""
        entry = ([("client-id", client_id)], [(name, float(value or 0), value is None)])
        with self.raw_connection() as ask:
            request = AlterClientQuotasRequest(version=0, entries=[entry])
            [outcome] = ask(request, AlterClientQuotasResponse).entries
        assert not outcome.error_code, outcome

    def add_acl(self, permission, user, operation, kind, name):
        """Needs an authorizer in the settings. Returns what `remove_acl` takes."""
        parts = (
            requests.ResourceType[kind],
            name,
            requests.ResourcePatternType.LITERAL,
            f"User:{user}",
            "*",
            requests.AclOperation[operation],
            requests.AclPermissionType[permission],
        )
        _results(self.admin.create_acls([requests.AclBinding(*parts)]))
        acl = requests.AclBindingFilter(*parts)
        _wait_for(lambda: self.admin.describe_acls(acl).result(PATIENCE))
        return acl

    def remove_acl(self, acl):
        _results(self.admin.delete_acls([acl]))

    def read_with_java(self, topic):
        """What Kafka's own consumer reads, as (partition, offset, time, key, value)."""
        command = [*self._java, "PrintRecords", self.address, topic]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_START_PATIENCE)
        assert done.returncode == 0, done.stderr[-5000:]
        return [
            (*row[:3], *(text if text is None else bytes.fromhex(text) for text in row[3:]))
            for row in map(json.loads, done.stdout.splitlines())
        ]


class SharedKafka(ApacheKafka):
    """One broker for many tests, with ACLs and a listener for each way to log in.

    The plaintext listener, `address`, may do everything. A user made by `user` may do only what
    `allow` grants. The TLS listeners have a certificate for 127.0.0.1 from `authority`.
    """

    def __init__(self):
        listeners = {
            "TLS": "SSL",
            "MUTUAL": "SSL",
            "SASL": "SASL_PLAINTEXT",
            "SASLTLS": "SASL_SSL",
        }
        super().__init__(listeners=listeners)
        self.authority = trustme.CA()

    def _properties(self, node):
        issued = self.authority.issue_cert("127.0.0.1")
        key = formats.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
        )
        (self.folder / "broker.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
        self.ca_file = str(self.folder / "ca.pem")
        self.authority.cert_pem.write_to_path(self.ca_file)
        security = "org.apache.kafka.common.security"
        plain = f'{security}.plain.PlainLoginModule required user_plain="{PASSWORD}";'
        scram = f"{security}.scram.ScramLoginModule required;"
        # Kafka's default validator takes unsigned tokens, and checks their subject and lifetime.
        oauth = (
            f"{security}.oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker";'
        )
        return super()._properties(node) | {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:plain",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-256,OAUTHBEARER",
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.oauthbearer.sasl.jaas.config": oauth,
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasltls.plain.sasl.jaas.config": plain,
            "listener.name.sasltls.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasltls.scram-sha-512.sasl.jaas.config": scram,
        }

    def listener(self, name, **client):
        """Stands for the broker in `Daemon(...)`: this listener, with these `kafka.client` keys."""
        return SimpleNamespace(address=self.address_of(name), client=client)

    def user(self, name=None, mechanism="SCRAM-SHA-256"):
        """Make a SCRAM user without rights. Returns a `listener` that also has the `name`."""
        name = name or f"user-{uuid.uuid4().hex[:8]}"
        kind = requests.ScramMechanism[mechanism.replace("-", "_")]
        details = requests.ScramCredentialInfo(kind, 4096)
        change = requests.UserScramCredentialUpsertion(name, details, PASSWORD.encode())
        _results(self.admin.alter_user_scram_credentials([change]))
        _wait_for(lambda: name in self.admin.describe_user_scram_credentials().result(PATIENCE))
        user = self.listener(
            "SASLTLS",
            security_protocol="SASL_SSL",
            ssl_cafile=self.ca_file,
            sasl_mechanism=mechanism,
            sasl_plain_username=name,
            sasl_plain_password=PASSWORD,
        )
        user.name = name
        return user

    def allow(self, user, operation, kind, name):
        """For example, `allow(user.name, "READ", "TOPIC", "t")`."""
        self.add_acl("ALLOW", user, operation, kind, name)

    def clear(self):
        """Delete all topics and groups. Returns False if a group still has members."""
        groups = self.admin.list_consumer_groups().result(PATIENCE).valid
        if any(group.state != ConsumerGroupState.EMPTY for group in groups):
            return False
        if groups:
            _results(self.admin.delete_consumer_groups([group.group_id for group in groups]))
        if topics := self.topics():
            _results(self.admin.delete_topics(list(topics)))
            _wait_for(lambda: not self.topics())
        return True
