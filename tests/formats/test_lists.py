"""The same batch of predictions in every format, on a topic and in a file."""

import io
import json

import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor.cli.main import main
from monitor.decode.columns import as_list
from monitor.decode.formats import make_decoder
from monitor.decode.records import Packed
from monitor.settings import SchemaFile
from tests.formats.producers import compile_proto, record


def classes(score):
    return [{"name": "spam", "p": score}, {"name": "ham", "p": 0.5}]


EVENTS = [
    {
        "rows": [
            {"score": 0.7, "label": 1, "classes": classes(0.75)},
            {"score": 0.2, "label": None, "classes": classes(0.25)[::-1]},
        ],
        "data": [0.3, 0.7, 0.8, 0.2],
        "note": '{"ids": [4, 5], "shop": "x"}',
    },
    {"rows": [{"score": 0.1, "label": 0, "classes": []}], "data": [], "note": "plain"},
]
EXPECTED = {
    "rows.*.score": [[0.7, 0.2], [0.1]],
    "rows.*.label": [[1, None], [0]],
    "rows.1.score": [0.2, None],
    "data.1::2": [[0.7, 0.2], None],
    "data.1": [0.7, None],
    "rows.0.classes.name=spam.p": [0.75, None],
    "rows.*.classes.name=spam.p": [[0.75, 0.25], [None]],
    "note.shop": ["x", None],
    "note.ids.*": [[4, 5], None],
    "nothing.*": [None, None],
}
PROTO = """syntax = "proto3";
message Class { string name = 1; double p = 2; }
message Row { float score = 1; optional int32 label = 2; repeated Class classes = 3; }
message Batch { repeated Row rows = 1; repeated float data = 2; string note = 3; }
"""


def array(items):
    return {"type": "array", "items": items}


def as_json(folder):
    return None, [json.dumps(event).encode() for event in EVENTS]


def as_avro(folder):
    named = array(record("Class", name="string", p="double"))
    row = record("Row", score="float", label=["null", "int"], classes=named)
    schema = record("Batch", rows=array(row), data=array("float"), note="string")
    (folder / "a.avsc").write_text(json.dumps(schema))
    values = [io.BytesIO() for _ in EVENTS]
    for value, event in zip(values, EVENTS, strict=True):
        fastavro.schemaless_writer(value, schema, event)
    return SchemaFile(str(folder / "a.avsc")), [value.getvalue() for value in values]


def as_protobuf(folder):
    (folder / "a.proto").write_text(PROTO)
    batch = compile_proto(folder, "a.proto")("Batch")
    values = [batch(**event).SerializeToString() for event in EVENTS]
    return SchemaFile(str(folder / "all.desc"), "Batch"), values


@pytest.mark.parametrize("write", [as_json, as_avro, as_protobuf])
def test_paths_into_lists_and_text(write, tmp_path):
    schema, values = write(tmp_path)
    decoder = make_decoder(write.__name__.removeprefix("as_"), list(EXPECTED), schema, None)
    decoded = decoder.decode(Packed.of(values))
    assert {path: as_list(column) for path, column in decoded.columns.items()} == EXPECTED
    assert not decoded.unreadable
    assert {"rows.*.score", "data.*", "note.shop"} <= set(decoder.field_names(values[0]))


@pytest.mark.parametrize("name", ["a.jsonl", "lists.jsonl", "a.parquet", "a.csv"])
def test_files_of_batches(name, tmp_path, capsys):
    lists = [[{"score": r["score"], "label": r["label"]} for r in e["rows"]] for e in EVENTS]
    path = tmp_path / name
    start = "*" if name == "lists.jsonl" else "rows.*"
    if name == "a.parquet":
        row = pa.struct({"score": pa.float32(), "label": pa.int8()})
        pq.write_table(pa.table({"rows": pa.array(lists, pa.list_(row))}), path)
    elif name == "a.csv":
        pd.DataFrame({"id": [1, 2], "rows": map(json.dumps, lists)}).to_csv(path, index=False)
    else:
        lines = lists if start == "*" else EVENTS
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    def evaluate(start):
        flags = ["--score", f"{start}.score", "--label", f"{start}.label", "--threshold", "0.7"]
        assert main(["evaluate", str(path), "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    assert evaluate(start)["confusion"] == {"tp": 1, "fp": 0, "fn": 0, "tn": 1}
    assert "seem to hold several predictions" in evaluate(start.replace("*", "0"))["notes"][0]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        ([{"score": 0.9, "label": 1}, {"score": 0.2}], ["--default-label", "0"]),
        (
            [{"score": 0.8, "label": 1, "c": 1}, {"score": 0.9, "label": 0, "c": 0}],
            ["--score-of", "c"],
        ),
    ],
)
def test_evaluate_names_the_flag_that_reads_a_file_right(rows, flags, tmp_path, capsys):
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    assert main(["evaluate", str(path)]) == 0
    assert flags[0] in capsys.readouterr().out
    assert main(["evaluate", str(path), "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["confusion"] == {"tp": 1, "fp": 0, "fn": 0, "tn": 1}
