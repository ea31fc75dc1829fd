import random
from base64 import b64encode

import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import ParseDict

from monitor.decode.formats import make_decoder
from monitor.errors import InputError
from monitor.settings import SchemaFile
from tests.formats.producers import compile_proto, connect, damaged, decode, framed, protobuf_values

GEO = 'syntax = "proto3"; package shop; message Geo { string country = 1; int32 zone = 2; }'
EVENTS = """
syntax = "proto3";
package shop;
import "shop/geo.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
import "google/type/decimal.proto";

message Scored {
  enum Verdict { VERDICT_UNSPECIFIED = 0; LEGIT = 1; FRAUD = 2; }
  enum Channel { WEB = 0; APP = 1; }
  float score = 1;
  int32 label = 2;
  optional bool late_label = 3;
  google.protobuf.FloatValue weight = 4;
  google.protobuf.Timestamp ts = 5;
  Verdict verdict = 6;
  Channel channel = 7;
  Geo geo = 8;
  map<string, float> scores = 9;
  map<string, Geo> places = 10;
  google.protobuf.Struct extra = 11;
  oneof who { string user = 12; Geo branch = 13; }
  google.type.Date day = 14;
  google.type.Decimal amount = 15;
  repeated Geo route = 16;
  map<string, double> features = 17;
}
message Outer {
  map<string, string> tags = 1;
  message Inner { int32 label = 1; double score = 2; }
}
"""
FULL = {
    "score": 0.7,
    "label": 1,
    "late_label": False,
    "weight": 0.1,
    "ts": "2024-03-01T12:00:00.250Z",
    "verdict": "FRAUD",
    "channel": "APP",
    "geo": {"country": "DE"},
    "scores": {"v2.1": 0.9},
    "places": {"home": {"country": "FR"}},
    "extra": {"a": {"b": 7}, "c.d": "x", "e": None},
    "user": "",
    "day": {"year": 2024, "month": 3, "day": 1},
    "amount": {"value": "1.25"},
    "route": [{"zone": 1}],
    "features": {"f": 1.0},
}
# By path: its value in FULL, and in a message with nothing set.
EXPECTED = {
    "score": [0.7, 0.0],
    "label": [1, 0],
    "late_label": [False, None],
    "lateLabel": [False, None],
    "weight": [0.1, None],
    "ts": [1_709_294_400_250_000, None],
    "verdict": ["FRAUD", None],
    "channel": ["APP", "WEB"],
    "geo.country": ["DE", None],
    "geo.zone": [0, None],
    "scores.v2.1": [0.9, None],
    "places.home.country": ["FR", None],
    "extra.a.b": [7, None],
    "extra.c.d": ["x", None],
    "extra.e": [None, None],
    "user": ["", None],
    "branch.zone": [None, None],
    "day": ["2024-03-01", None],
    "amount": ["1.25", None],
    "absent": [None, None],
    "score.deeper": [None, None],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    (folder / "shop").mkdir()
    (folder / "shop/geo.proto").write_text(GEO)
    (folder / "shop/events.proto").write_text(EVENTS)
    return folder


@pytest.fixture(scope="module")
def types(root):
    return compile_proto(root, "shop/events.proto")


@pytest.fixture(scope="module")
def events(types):
    return [ParseDict(FULL, types("shop.Scored")()), types("shop.Scored")()]


def from_file(path, paths, message=None):
    return make_decoder("protobuf", paths, SchemaFile(str(path), message), None)


def test_types_and_presence_through_the_registry(registry, events):
    values = protobuf_values(registry, events)
    decoder = connect(registry, "protobuf", list(EXPECTED))
    decoded = decode(decoder, values)
    assert (repr(decoded.columns), decoded.unreadable) == (repr(EXPECTED), {})
    assert {"score", "geo.country", "ts", "features.f"} < set(decoder.field_names(values[0]))
    assert "label" in decoder.field_names(values[1])
    assert decoder.field_names(values[0][:-1]) == []


def test_a_registry_that_serves_only_proto_text(registry, events):
    registry.refuses_format = True
    registry.register("geo", GEO, "PROTOBUF")
    link = {"name": "shop/geo.proto", "subject": "geo", "version": 1}
    schema_id = registry.register("scores-value", EVENTS, "PROTOBUF", [link])
    values = [framed(schema_id, b"\0" + event.SerializeToString()) for event in events]
    assert decode(connect(registry, "protobuf", list(EXPECTED)), values).columns == EXPECTED


@pytest.mark.parametrize("name", ["shop/events.proto", "all.desc"])
def test_a_schema_file_reads_framed_and_unframed_values(registry, root, types, events, name):
    full, empty = protobuf_values(registry, events)
    [other] = protobuf_values(registry, [types("shop.Outer.Inner")(label=1)])
    decoder = from_file(root / name, list(EXPECTED), "Scored")
    assert decode(decoder, [full, empty]).columns == EXPECTED
    decoded = decode(decoder, [events[0].SerializeToString(), b"", full, other, b"\0\0"])
    assert decoded.columns["score"] == [0.7, None, 0.7, None, None]
    assert decoded.unreadable == {1: "malformed", 3: "other_message", 4: "malformed"}
    assert decoder.field_names(full) == decoder.field_names(full[6:]) != []


def test_an_unframed_event_of_zeros_takes_no_bytes_and_counts(tmp_path):
    path = tmp_path / "e.proto"
    path.write_text('syntax = "proto3"; message E { double score = 1; int32 label = 2; }')
    event = compile_proto(tmp_path, path.name)("E")
    values = [event(score=score, label=label) for score, label in [(0, 0), (0.5, 1), (0, 0)]]
    decoder = from_file(path, ["score", "label"], "E")
    decoded = decode(decoder, [value.SerializeToString() for value in values])
    assert (decoded.columns, decoded.unreadable) == ({"score": [0, 0.5, 0], "label": [0, 1, 0]}, {})
    assert decode(decoder, [b""]).columns == {"score": [0], "label": [0]}


def test_message_indexes_choose_the_type_of_each_value(registry, types, events):
    [first, _] = protobuf_values(registry, events)
    [outer] = protobuf_values(registry, [types("shop.Outer")(tags={"a": "b"})])
    [inner] = protobuf_values(registry, [types("shop.Outer.Inner")(label=1, score=0.25)])
    spelt_out = first[:5] + b"\x02\x00" + first[6:]
    bad = [first[:5] + tail for tail in (b"", b"\x02", b"\x02\x7e", b"\x01", b"\xfe" * 20)]
    decoded = decode(
        connect(registry, "protobuf", ["score"]), [inner, first, outer, inner, spelt_out, *bad]
    )
    assert decoded.columns["score"][:5] == [0.25, 0.7, None, 0.25, 0.7]
    assert decoded.unreadable == dict.fromkeys(range(5, 10), "malformed")


def test_descriptors_with_relative_type_names_and_no_types(registry):
    file = text_format.Parse(
        """syntax: "proto3" package: "shop" dependency: "google/protobuf/timestamp.proto"
        message_type {
          name: "E" enum_type { name: "V" value { name: "OK" number: 0 } }
          field { name: "the_verdict" number: 1 type_name: "V" }
          field { name: "ts" number: 2 type_name: "google.protobuf.Timestamp" }
        }""",
        FileDescriptorProto(),
    )
    schema_id = registry.register("s", b64encode(file.SerializeToString()).decode(), "PROTOBUF")
    decoder = connect(registry, "protobuf", ["theVerdict", "ts"])
    decoded = decode(decoder, [framed(schema_id, b"\0\x12\x02\x08\x01")])
    assert decoded.columns == {"theVerdict": ["OK"], "ts": [1_000_000]}


def test_values_of_every_size_in_one_batch(registry, types):
    users = ["u" * size for size in (0, 120, 125, 126, 16_380, 16_381, 1_000_000, 1)]
    values = protobuf_values(registry, [types("shop.Scored")(user=user) for user in users])
    assert decode(connect(registry, "protobuf", ["user"]), values).columns == {"user": users}


def test_proto2_defaults_are_not_values_and_confluent_decimals_are(tmp_path):
    (tmp_path / "old.proto").write_text("""
        syntax = "proto2";
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        message Old {
          optional confluent.type.Decimal score = 1 [(confluent.field_meta).tags = "PII"];
          optional int32 label = 2 [default = 1];
        }""")
    decoder = from_file(tmp_path / "old.proto", ["score", "label"])
    seven_tenths, huge_scale = b"\x0a\x05\x0a\x01\x07\x18\x01", b"\x0a\x05\x18\xff\xff\xff\x7f"
    decoded = decode(decoder, [seven_tenths, b"\x10\x00", huge_scale])
    assert decoded.columns == {"score": [0.7, None, None], "label": [None, 0, None]}
    assert decoded.unreadable == {2: "malformed"}


def test_a_field_that_changed_type_since_the_schema_file_is_not_read_as_zero(root, types):
    as_double, newer_field = b"\x09" + bytes(8), b"\xa0\x06\x01"
    decoded = decode(from_file(root / "all.desc", ["score"], "Scored"), [as_double, newer_field])
    assert (decoded.columns, decoded.unreadable) == ({"score": [None, 0.0]}, {0: "malformed"})


def test_damaged_values_never_affect_their_neighbours(registry, events):
    [good, _] = protobuf_values(registry, events)
    rng = random.Random(4)
    values = [value for _ in range(2000) for value in (damaged(rng, good), good)]
    values += [good[:6] + b"\x42\xff\xff\xff\xff\x07", good, good[:6] + b"\x0b" * 500_000, good]
    decoder = connect(registry, "protobuf", list(EXPECTED))
    decoded = decode(decoder, values)
    assert len(decoded.unreadable) > 1000
    assert {4000, 4002} < decoded.unreadable.keys()
    for path, column in decoded.columns.items():
        assert set(column[1::2]) == {EXPECTED[path][0]}
        assert {column[row] for row in decoded.unreadable} == {None}
    assert 0 < sum(bool(decoder.field_names(value)) for value in values[:400:2]) < 200


@pytest.mark.parametrize("message", [None, "Scorde"])
def test_the_error_lists_the_messages_to_choose_from(root, types, message):
    with pytest.raises(InputError, match=r"schema\.message.*shop\.Scored, shop\.Outer$"):
        from_file(root / "all.desc", ["score"], message)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.proto", 'syntax = "proto3"; message A { int32 x }', r"a\.proto:1:\d+"),
        ("a.proto", 'syntax = "proto3"; import "gone.proto";', r"gone\.proto"),
        ("a.proto", 'syntax = "proto3";', "defines no message"),
        ("a.avsc", '{"type": "record"}', "neither a .proto file nor a descriptor set"),
    ],
)
def test_an_invalid_schema_file_is_an_input_error(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=expected):
        from_file(tmp_path / name, ["score"])
