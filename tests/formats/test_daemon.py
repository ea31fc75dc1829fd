"""Avro, Protobuf and framed JSON in the real daemon, with a broker and a registry on sockets."""

import json

import numpy as np
import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from tests.formats import producers
from tests.support import truth
from tests.support.brokers import Mock
from tests.support.daemon import PATIENCE, Daemon, scorewatch
from tests.support.streams import START, binormal

SIZE = 3000
SCORES, LABELS = binormal(np.random.default_rng(0), SIZE, prevalence=0.3)
SCORES = SCORES.round(2)  # so that some are at the threshold, which a float32 falls short of
EVENTS = [
    {
        "model": {"score": score},
        "label": label,
        "ts": (START + row) * 1000,
        "country": "DE"[row % 2],
    }
    for row, (score, label) in enumerate(zip(SCORES.tolist(), LABELS.tolist(), strict=True))
]
AVRO = producers.record(
    "Event",
    model=producers.record("Model", score="float"),
    label=["null", "int"],
    ts={"type": "long", "logicalType": "timestamp-millis"},
    country="string",
)
PROTO = """syntax = "proto3";
message Event { Model model = 1; optional int32 label = 2; int64 ts = 3; string country = 4; }
message Model { float score = 1; }
"""


@pytest.fixture
def broker():
    with Mock() as broker:
        yield broker


@pytest.fixture
def values(registry, tmp_path):
    (tmp_path / "event.proto").write_text(PROTO)
    kind = producers.compile_proto(tmp_path, "event.proto")("Event")
    plain = [json.dumps(event).encode() for event in EVENTS]
    schema_id = registry.register("framed-value", {"type": "object"}, "JSON")
    return {
        "json": plain,
        "framed": [producers.framed(schema_id, value) for value in plain],
        "avro": producers.avro_values(registry, AVRO, EVENTS),
        "protobuf": producers.protobuf_values(registry, [kind(**event) for event in EVENTS]),
    }


def make_daemon(folder, broker, registry, formats):
    """`formats` has one for each topic, whose monitor has the topic's name."""
    keys = {"fields": {"score": "model.score", "timestamp": "ts"}, "segment_by": ["country"]}
    monitors = [
        {"name": topic, "topic": topic, "format": format, "threshold": 0.7, **keys}
        for topic, format in formats.items()
    ]
    return Daemon(folder, broker, monitors, kafka={"schema_registry": {"url": registry.url}})


def test_every_format_gives_the_same_scrape(tmp_path, broker, registry, values):
    for topic in values:
        broker.create_topic(topic)
        broker.send(topic, values[topic])
    formats = {topic: topic for topic in values} | {"framed": "json"}
    with make_daemon(tmp_path, broker, registry, formats) as daemon:
        scrape = daemon.ready()
    series = {topic: {} for topic in values}
    for sample in scrape.samples:
        labels = dict(sample.labels)
        if topic := labels.pop("monitor", None):
            series[topic][sample.name, *sorted(labels.items())] = sample.value
    assert scrape.confusion("10000", monitor="json") == truth.confusion(SCORES, LABELS, 0.7)
    for topic in ("framed", "avro", "protobuf"):
        assert series[topic] == series["json"]


def test_schema_guids_in_record_headers_are_read(tmp_path, broker, registry):
    (tmp_path / "event.proto").write_text(PROTO)
    kind = producers.compile_proto(tmp_path, "event.proto")("Event")
    conf = producers.BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}
    client = producers.client(registry)
    sources = {
        "avro": (AvroSerializer(client, json.dumps(AVRO), conf=conf), dict),
        "protobuf": (ProtobufSerializer(kind, client, conf), kind),
    }
    producer = Producer(broker.connection())
    for topic, (serialize, make) in sources.items():
        broker.create_topic(topic)
        for event in EVENTS:
            context = SerializationContext(topic, "value", headers=[("trace", b"abc")])
            value = serialize(make(**event), context)
            assert dict(context.headers)["__value_schema_id"][0] == 1
            producer.produce(topic, value, headers=context.headers)
    assert producer.flush(PATIENCE) == 0
    with make_daemon(tmp_path, broker, registry, {topic: topic for topic in sources}) as daemon:
        scrape = daemon.ready()
        checked = scorewatch("check", "--config", daemon.path, "--connect")
    assert checked.returncode == 0, checked.stdout
    for topic in sources:
        assert scrape.confusion("10000", monitor=topic) == truth.confusion(SCORES, LABELS, 0.7)


def test_a_registry_outage_pauses_and_loses_nothing(tmp_path, broker, registry, values):
    topics = {"avro": "avro", "protobuf": "protobuf"}
    for topic in topics:
        broker.create_topic(topic, 3)
        broker.send(topic, values[topic][:1000])
    with make_daemon(tmp_path, broker, registry, topics) as daemon:
        daemon.ready()
        registry.fault = 503, b"", {}
        for topic in topics:
            broker.send(topic, values[topic][1000:2000])
            daemon.counted(2000, monitor=topic)  # with the schema that it knows
        daemon.kill()
        for topic in topics:
            broker.send(topic, values[topic][2000:])
        daemon.start().logged("topic avro is paused")
        paused = daemon.when(lambda s: len(s.by("topic", "kafka_topic_stalled")) == 2)
        assert paused.by("monitor", "events_total") == dict.fromkeys(topics, 2000)
        assert not paused("ready") and "503" in daemon.log
        daemon.kill()
        daemon.start().when(lambda s: len(s.by("topic", "kafka_topic_stalled")) == 2)
        registry.fault = None
        scrape = daemon.ready()
    for topic in topics:
        assert scrape.confusion("10000", monitor=topic) == truth.confusion(SCORES, LABELS, 0.7)
        assert scrape.by("reason", "events_rejected_total", monitor=topic) == {}
    assert scrape.by("topic", "kafka_topic_stalled") == {}


def test_a_wrong_format_is_named(tmp_path, broker, registry, values):
    wrong = {"avro": "json", "protobuf": "avro", "json": "protobuf"}
    for topic in wrong:
        broker.create_topic(topic)
        broker.send(topic, values[topic][:100])
    with make_daemon(tmp_path, broker, registry, wrong) as daemon:
        checked = scorewatch("check", "--config", daemon.path, "--connect")
        daemon.ready()
    assert checked.returncode == 1
    for text in daemon.log, checked.stdout:
        for topic in wrong:
            lines = [line for line in text.splitlines() if f"at topic {topic} " in line]
            assert lines and all(f"set format: {topic}" in line for line in lines), text
