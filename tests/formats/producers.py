"""Values from confluent-kafka's own serializers, and a caller like the daemon."""

import json
import subprocess
import sys
import time
from pathlib import Path

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2

from monitor.config.schema import RegistrySettings
from monitor.decode.formats import make_decoder
from monitor.decode.records import NotYetError, Packed

CONTEXT = SerializationContext("scores", "value")
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def record(name, /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def client(registry):
    return SchemaRegistryClient({"url": registry.url})


def avro_values(registry, schema, events, references=()):
    links = [SchemaReference(**reference) for reference in references]
    typed = Schema(json.dumps(schema), "AVRO", links)
    serialize = AvroSerializer(client(registry), typed, conf=BY_TOPIC)
    return [serialize(event, CONTEXT) for event in events]


def protobuf_values(registry, events):
    serialize = ProtobufSerializer(type(events[0]), client(registry), BY_TOPIC)
    return [serialize(event, CONTEXT) for event in events]


def compile_proto(root, name):
    """Writes `root`/all.desc, and returns a function from a message's name to its class."""
    libraries = Path(date_pb2.__file__).parents[2]
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{root}", f"-I{libraries}"]
    subprocess.run([*command, "--include_imports", f"-o{root / 'all.desc'}", name], check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((root / "all.desc").read_bytes()).file:
        pool.Add(file)
    return lambda message: message_factory.GetMessageClass(pool.FindMessageTypeByName(message))


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def connect(registry, format, paths, **settings):
    return make_decoder(
        format, paths, None, RegistrySettings(url=registry.url, **settings), "scores"
    )


def decode(decoder, values):
    """Offers the values until they are taken."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return decoder.decode(Packed.of(values))
        except NotYetError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def damaged(rng, value):
    """`value` with a few bytes after its header changed, dropped or added."""
    data = bytearray(value)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(5, len(data))
        filler = rng.choice([rng.randbytes(rng.randint(0, 3)), b"\xff" * rng.randint(1, 11)])
        data[at : at + rng.randint(0, 2)] = filler
    return bytes(data)
