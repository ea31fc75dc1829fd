import io
import json
import random
import tracemalloc
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pytest

from monitor.decode.formats import make_decoder
from monitor.errors import InputError
from monitor.settings import SchemaFile
from tests.formats.producers import avro_values, connect, damaged, decode, framed, record

WHEN = datetime(2024, 3, 1, 12, 0, 0, 250_000, UTC)
MICROS = 1_709_294_400_250_000
ID = uuid.UUID("12345678-1234-5678-1234-567812345678")
SIMPLE = record("Scored", label="int", score="double", id="string")
VERDICT = {"type": "enum", "name": "Verdict", "symbols": ["legit", "fraud"]}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def bare(schema, event):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, event)
    return stream.getvalue()


def from_file(tmp_path, schema, paths):
    (tmp_path / "event.avsc").write_text(json.dumps(schema))
    return make_decoder("avro", paths, SchemaFile(str(tmp_path / "event.avsc")), None)


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("double", 0.1 + 0.2, 0.1 + 0.2),
        ("float", 0.7, 0.7),
        ("boolean", False, False),
        ("long", 2**63 - 1, 2**63 - 1),
        ("string", "Zürich", "Zürich"),
        (["null", "float"], None, None),
        (["float", "null"], 0.3, 0.3),
        (["null", "int", VERDICT], 1, 1),
        (["null", "int", VERDICT], "fraud", "fraud"),
        (["string", logical("long", "timestamp-millis")], "soon", "soon"),
        (["null", logical("long", "timestamp-millis")], WHEN, MICROS),
        (logical("long", "timestamp-micros"), WHEN, MICROS),
        (logical("long", "timestamp-nanos"), MICROS * 1000 + 7, MICROS),
        (logical("long", "local-timestamp-millis"), MICROS // 1000, MICROS),
        (logical("int", "date"), date(2024, 3, 1), "2024-03-01"),
        (logical("bytes", "decimal", precision=6, scale=4), Decimal("-0.7001"), -0.7001),
        (logical("fixed", "decimal", name="D", size=9, precision=20), Decimal(10**19), 10**19),
        (logical("string", "uuid"), ID, str(ID)),
        (logical("fixed", "uuid", name="U", size=16), ID.bytes, str(ID)),
        (logical("string", "made-up"), "text", "text"),
    ],
)
def test_a_type_gives_what_json_would_and_is_passed_over_when_unwanted(
    registry, kind, written, expected
):
    schema = record("Event", before="double", x=kind, after="string")
    values = avro_values(registry, schema, [{"before": 1.0, "x": written, "after": "end"}])
    [found] = decode(connect(registry, "avro", ["x"]), values).columns["x"]
    assert (found, type(found)) == (expected, type(expected))
    assert decode(connect(registry, "avro", ["after"]), values).columns == {"after": ["end"]}


def test_float_scores_of_up_to_six_digits_equal_their_json_twins(registry):
    rng = random.Random(1)
    scores = [float(f"{rng.random():.{rng.randint(1, 6)}g}") for _ in range(2000)]
    assert sum(float(np.float32(score)) < score for score in scores) > 500
    values = avro_values(registry, record("E", score="float"), [{"score": s} for s in scores])
    assert decode(connect(registry, "avro", ["score"]), values).columns == {"score": scores}


def test_nested_records_maps_and_dotted_names(registry):
    model = record("Model", score="float", name="string")
    schema = record(
        "Event",
        live=model,
        shadow=["null", "Model"],
        spare="Model",
        scores={"type": "map", "values": ["null", "float"]},
        models={"type": "map", "values": "Model"},
        **{"geo.country": "string"},
    )
    one = {"score": 0.7, "name": "a"}
    full = {"live": one, "shadow": one, "spare": one, "scores": {"v2.1": 0.9}, "models": {"m": one}}
    full["geo.country"] = "DE"
    values = avro_values(
        registry, schema, [full, full | {"shadow": None, "scores": {}, "models": {}}]
    )
    expected = {
        "live.score": [0.7, 0.7],
        "shadow.score": [0.7, None],
        "scores.v2.1": [0.9, None],
        "models.m.name": ["a", None],
        "geo.country": ["DE", "DE"],
        "live.score.deeper": [None, None],
    }
    decoder = connect(registry, "avro", list(expected))
    assert decode(decoder, values).columns == expected
    assert {"live.name", "scores.v2.1", "geo.country"} < set(decoder.field_names(values[0]))
    assert decoder.field_names(values[0][:-1]) == []


def test_several_writer_schemas_in_one_batch(registry):
    renamed = record("E", geo="string", p="float", label=["null", "int"])
    renamed["fields"][1]["aliases"] = ["score"]
    [old] = avro_values(registry, record("E", score="double"), [{"score": 0.25}])
    [new] = avro_values(registry, renamed, [{"geo": "FR", "p": 0.7, "label": 1}])
    decoded = decode(connect(registry, "avro", ["score", "label"]), [old, new, b"", old] * 5000)
    assert decoded.columns["score"] == [0.25, 0.7, None, 0.25] * 5000
    assert decoded.columns["label"] == [None, 1, None, None] * 5000
    assert decoded.unreadable == dict.fromkeys(range(2, 20_000, 4), "malformed")


def test_references_and_a_union_of_event_types(registry):
    def link(name, schema, *references):
        registry.register(f"types/{name}", schema, references=references)
        return {"name": name, "subject": f"types/{name}", "version": 1}

    geo = link("shop.Geo", record("shop.Geo", country="string"))
    card = link("shop.Card", record("shop.Card", score="float", geo="Geo"), geo)
    wire = link("shop.Wire", record("shop.Wire", geo="Geo", score="double"), geo)
    schema_id = registry.register("all", ["shop.Card", "shop.Wire"], references=[card, wire])
    values = [
        framed(schema_id, b"\0" + bare("float", 0.7) + bare("string", "DE")),
        framed(schema_id, b"\2" + bare("string", "FR") + bare("double", 0.123456789012)),
        *avro_values(
            registry, record("E", geo="shop.Geo"), [{"geo": {"country": "IT"}}], references=[geo]
        ),
    ]
    decoder = connect(registry, "avro", ["score", "geo.country"])
    assert decode(decoder, values).columns == {
        "score": [0.7, 0.123456789012, None],
        "geo.country": ["DE", "FR", "IT"],
    }
    assert decoder.field_names(values[0]) == ["score", "geo.country"]


def test_a_default_of_the_wrong_type_does_not_matter(tmp_path):
    schema = {
        "type": "record",
        "name": "E",
        "fields": [{"name": "x", "type": "int", "default": ""}],
    }
    assert decode(from_file(tmp_path, schema, ["x"]), [b"\x02"]).columns == {"x": [1]}


def test_every_cut_and_any_trailing_byte_costs_one_row(registry):
    [good] = avro_values(registry, SIMPLE, [{"label": 1, "score": 0.5, "id": "abc"}])
    bad = [good[:size] for size in range(len(good))] + [good + b"\0", good + good]
    values = [value for other in bad for value in (other, good)]
    decoded = decode(connect(registry, "avro", ["score"]), values)
    assert decoded.columns["score"] == [None, 0.5] * len(bad)
    assert decoded.unreadable == dict.fromkeys(range(0, len(values), 2), "malformed")


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("string", b"\0", bare("long", 2**60)),
        ("string", b"\0", bare("long", -1)),
        ("string", b"\0", b"\x02\xff"),
        (["null", "int"], b"\0", b"\x01\x02"),
        (["null", "int"], b"\0", b"\x04"),
        (VERDICT, b"\0", b"\x01"),
        (VERDICT, b"\0", b"\x04"),
        ({"type": "array", "items": "null"}, b"\0", bare("long", 9_000_000) + b"\0"),
        ({"type": "array", "items": record("Empty")}, b"\0", bare("long", 9_000_000) + b"\0"),
        ({"type": "map", "values": "null"}, b"\0", bare("long", 2**60)),
        (record("Node", next=["null", "Node"]), b"\2\2\0", b"\2" * 500_000 + b"\0"),
        (logical("int", "date"), b"\0", bare("int", 2**31 - 1)),
        (logical("bytes", "decimal", precision=5), b"\2\0", bare("bytes", b"\1" * 500_000)),
    ],
    ids=lambda item: "" if isinstance(item, bytes) else None,
)
def test_an_impossible_value_is_malformed_in_little_memory(registry, kind, good, bad):
    schema_id = registry.register("s", record("E", x=kind, n="int"))
    decoder = connect(registry, "avro", ["x", "n"])
    values = [framed(schema_id, body + b"\x02") for body in (good, bad, good)]
    decode(decoder, values[:1])
    tracemalloc.start()
    try:
        decoded = decode(decoder, values)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (decoded.columns["n"], decoded.unreadable) == ([1, None, 1], {1: "malformed"})
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ("string", bare("long", -1)),
        ("string", bare("long", 2**60)),
        (["null", "int"], b"\x01\x02"),
        ({"type": "array", "items": "null"}, bare("long", 9_000_000) + b"\0"),
        ({"type": "array", "items": "float"}, bare("long", 2**60)),
        ({"type": "map", "values": "null"}, bare("long", 2**60)),
        (record("Node", next=["null", "Node"]), b"\2" * 500_000 + b"\0"),
    ],
    ids=lambda item: "" if isinstance(item, bytes) else None,
)
def test_an_impossible_value_in_an_unwanted_last_field_is_malformed(registry, kind, bad):
    schema_id = registry.register("s", record("E", n="int", x=kind))
    values = [framed(schema_id, b"\x02" + body) for body in (b"\0", bad, b"")]
    decoded = decode(connect(registry, "avro", ["n"]), values)
    assert decoded.columns == {"n": [1, None, None]}
    assert decoded.unreadable.keys() == {1, 2}


def test_a_named_type_first_met_in_an_unwanted_field(registry):
    schema = record("E", a=record("Geo", c="string"), b=record("B", g="Geo", n="int"), z="double")
    event = {"a": {"c": "x"}, "b": {"g": {"c": "y"}, "n": 3}, "z": 1.0}
    [value] = avro_values(registry, schema, [event])
    decoded = decode(connect(registry, "avro", ["b.n"]), [value, value[:-1]])
    assert decoded.columns == {"b.n": [3, None]}


def test_damaged_values_are_rejected_or_read_as_fastavro_reads_them(registry):
    tags = {"type": "array", "items": record("Tag", k="string", w="float")}
    schema = record("E", tags=tags, a="double", b="boolean", label=["null", VERDICT], n="long")
    event = {"tags": [{"k": "x", "w": 1.0}], "a": 0.5, "b": True, "label": "fraud", "n": 300}
    [good] = avro_values(registry, schema, [event])
    rng = random.Random(2)
    values = [damaged(rng, good) for _ in range(5000)]
    decoded = decode(connect(registry, "avro", ["label", "n"]), values)
    assert 100 < len(decoded.unreadable) < 4900
    for row in set(range(len(values))) - decoded.unreadable.keys():
        truth = fastavro.schemaless_reader(io.BytesIO(values[row][5:]), schema)
        assert all(column[row] == truth[path] for path, column in decoded.columns.items())


@pytest.mark.parametrize("header", [b"", framed(7, b"")])
def test_a_schema_file_reads_values_that_start_with_a_zero_either_way(tmp_path, header):
    rng = random.Random(3)
    events = [
        {"label": rng.randint(0, 1), "score": rng.random(), "id": "\0" * rng.randint(0, 9)}
        for _ in range(9000)
    ]
    decoder = from_file(tmp_path, SIMPLE, ["label", "score", "id"])
    decoded = decode(decoder, [header + bare(SIMPLE, event) for event in events])
    assert decoded.columns == {path: [event[path] for event in events] for path in events[0]}


def test_a_value_that_fits_both_ways_follows_its_topic(tmp_path):
    schema = record("E", a="int", b="int", text="string")
    both = b"\0\0\x0a\x00\x07" + b"\x02\x04\x00"
    plain = bare(schema, {"a": 5, "b": 5, "text": ""})
    for before, expected in [(plain, 0), (framed(7, plain), 1)]:
        decoder = from_file(tmp_path, schema, ["a"])
        assert decode(decoder, [both]).unreadable == {0: "ambiguous_framing"}
        assert decode(decoder, [before, both]).columns == {"a": [5, expected]}


@pytest.mark.parametrize("text", ["", "{", "{}", '"Missing"', '{"type": "record"}'])
def test_an_invalid_schema_file_is_an_input_error(tmp_path, text):
    (tmp_path / "bad.avsc").write_text(text)
    with pytest.raises(InputError, match=r"bad\.avsc: not an Avro schema"):
        make_decoder("avro", ["score"], SchemaFile(str(tmp_path / "bad.avsc")), None)
