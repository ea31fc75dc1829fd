"""Files as people save them."""

import csv
import datetime as dt
import decimal
import gzip
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor.errors import InputError
from monitor.events import SECOND, Events
from monitor.files import delimited, source
from monitor.files.reading import Reading, open_file
from monitor.files.source import Source
from tests.offline.helpers import frame_of
from tests.support.streams import Stream, settings

SCORES, LABELS = [0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]


@pytest.fixture(params=["csv", "arrow"])
def either_parser(request, monkeypatch):
    monkeypatch.setattr(delimited, "SMALL_BLOCK", 0 if request.param == "arrow" else 1 << 40)


def read(path, **keys):
    own = settings(**keys)
    reading = Reading(open_file(Source(path), own), own)
    return Events.concat(events for events, _ in reading.events()), reading


def segments_of(events):
    return [events.segment.values[code] for code in events.segment.codes]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffscore,label\r\n0.1,0\r\n0.4,0\r\n0.35,1\r\n0.8,1",
        "score,label\r0.1,0\r0.4,0\r0.35,1\r0.8,1\r",
        "sep=;\nscore;label\n0,1;0,0\n0,4;0\n0,35;1,0\n0,8;1\n",
        'score,label\n"0,1",0\n"0,4",0\n"0,35",1\n"0,8",1\n',
        "Scores, March\nlabel,fraud\n\nlabel,score\n0,0.1\n0,0.4\n1,0.35\n1,0.8\n",
        "score,label\n\n0.1,0\n,\n0.4,0\n  \n0.35,1\n0.8,1\n\n\n",
        "score,label\n\n0.1,0\n,\n0.4,0\n0.35,1\n0.8,1\n",
        ' Score , LABEL \n 0.1 , no\n0.4, "False"\n0.35, TRUE\n0.8, 1.0\n',
        "score\tlabel\tnote\n.1\t0\n4e-1\t0\ta\t\t\n.35\t1\t\n.8\t1\tb\n",
        "score|label\n10%|0\n40%|0\n35%|1\n80 %|1\n",
        'note,score,label\n"two\nlines",0.1,0\n5" disk,0.4,0\n"a ""b""",0.35,1\n,0.8,1\n',
        b"note,score,label\ncaf\xe9,0.1,0\n,0.4,0\n,0.35,1\n,0.8,1\n",
        '\ufeff{"score":0.1,"label":0}\r\n\n{"score":"0.4","label":false}\n'
        '{"score":0.35,"label":"yes"}\n {"score":0.8,"label":1}',
    ],
)
def test_forms_of_one_table(write, either_parser, text):
    events, reading = read(write(text))
    assert (events.score.tolist(), events.label.tolist()) == (SCORES, LABELS)
    assert (reading.intake.rows, reading.intake.rejected) == (4, {})


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_every_format_gives_the_same_events(write, monkeypatch, either_parser, name):
    monkeypatch.setattr(source, "BLOCK", 5000)
    frame = frame_of(Stream().take(1000, segments=["DE", "NA", "São Paulo"])).round(9)
    events, _ = read(write(frame, name), fields={"timestamp": "timestamp"}, segment_by=["country"])
    assert frame_of(events).equals(frame)


def test_the_content_decides_the_format(write):
    parquet = write(frame_of(Stream().take(50)), "a.parquet").read_bytes()
    assert len(read(write(gzip.compress(parquet), "misnamed.csv"))[0]) == 50


def test_words_for_no_value(write, either_parser):
    text = "score,label,region\n" + "".join(
        f"0.5,{label},NA\n" for label in ("fraud", "ok", "NA", "n/a", "NULL", "", "\\N", "None")
    )
    events, _ = read(write(text), positive_label="fraud", segment_by=["region"])
    assert events.label.tolist() == [1, 0, *[-1] * 6]
    assert set(segments_of(events)) == {("NA",)}
    events, _ = read(write(text), positive_label="fraud", negative_label="none")
    assert events.label.tolist() == [1, *[-1] * 5, 0]


def test_skipped_rows_are_counted_and_placed(write, either_parser):
    rows = ["0.1,0", "", "high,1", "NaN,1", "inf,0", "true,0", "0.2,maybe", "0.3,1,7", '"0.4,1']
    events, reading = read(write("\n".join(["Title", "score,label", *rows, "0.9,1"])))
    assert events.score.tolist() == [0.1, 0.9]
    places = {why: (s.rows, s.first_row, s.first_line) for why, s in reading.skipped().items()}
    assert places == {
        "bad_score": (3, 2, 5),
        "missing_score": (1, 3, 6),
        "bad_label": (1, 6, 9),
        "malformed": (2, 7, 10),
    }


def test_an_unclosed_quote_swallows_no_rows(write, either_parser):
    events, reading = read(write('score,label,note\n0.1,0,"oops\n0.4,0,\n0.35,1,\n0.8,1,\n'))
    assert (events.score.tolist(), reading.intake.rejected) == (SCORES[1:], {"malformed": 1})


def test_a_row_of_sums_is_no_event(write, either_parser):
    path = write("id,score,label\na,0.1,0\nb,0.8,1\nc,0.7,1\nTotal,1.6,2\n,,\n")
    events, reading = read(path, positive_label="1")
    assert (events.label.tolist(), reading.intake.rejected) == ([0, 1, 1], {"total": 1})
    assert len(read(write("kind,score,label\nsum,0.1,0\nsum,0.8,1\n"))[0]) == 2


@pytest.mark.parametrize("seed", range(10))
def test_any_cut_into_blocks_reads_what_was_written(write, monkeypatch, either_parser, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(source, "BLOCK", chance.randrange(60, 400))
    notes = ["a", "b,c", 'say "d"', "e;f", "two\nlines", "é", "three\n\nlines"]
    rows = [(chance.choice(notes), chance.random(), chance.randrange(2)) for _ in range(200)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=chance.choice(",;\t"))
    writer.writerows([("note", "score", "label"), *rows])
    events, _ = read(write(text.getvalue()), segment_by=["note"])
    notes = [note for (note,) in segments_of(events)]
    assert list(zip(notes, events.score.tolist(), events.label.tolist(), strict=True)) == rows


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ('score,label,w\n0.5,1,"1,234"\n0.5,0,"1,234.5"\n', [1234, 1234.5]),
        ("score;label;w\n0,5;1;1.234\n0,5;0;1 234,5\n", [1234, 1234.5]),
        ("score;label;w\n1,234;1;1,500\n2;0;2\n", [1.5, 2]),
        ("score;label;w\n0.5;1;1.234\n0.5;0;2\n", [1.234, 2]),
    ],
)
def test_the_file_settles_its_decimal_mark(write, either_parser, text, weights):
    assert read(write(text), fields={"weight": "w"})[0].weight.tolist() == weights


@pytest.mark.parametrize(
    "times",
    [
        ("2024-09-01T14:30:00+02:00", "2024-09-13 00:00"),
        ("01-09-2024 12:30", "13-09-2024"),
        ("9/1/24 12:30:00 PM", "9/13/24 12:00 AM"),
        ("01.09.2024 12:30:00", "13.09.2024"),
        ("2024/9/1 12:30", "2024/09/13"),
        ("1 Sep 2024 12:30 UTC", "13-September-24"),
        ("Sun, 01 Sep 2024 14:30:00 +0200", "Sep 13, 2024"),
        ("1725193800000", "1726185600"),
    ],
)
def test_dates(write, either_parser, times):
    path = write(f'at,score,label\n"{times[0]}",0.1,0\n"{times[1]}",0.9,1\n')
    events, _ = read(path, fields={"timestamp": "at"})
    assert (events.time // SECOND).tolist() == [1725193800, 1726185600]


def test_a_date_far_down_settles_those_above(write, monkeypatch):
    monkeypatch.setattr(source, "BLOCK", 100)
    text = "at,score,label\n" + "01-09-2024,0.1,0\n" * 50
    with pytest.raises(InputError, match=r"'01-09-2024' is ambiguous.*day or the month"):
        read(write(text), fields={"timestamp": "at"})
    events, _ = read(write(text + "01-13-2024,0.1,0\n"), fields={"timestamp": "at"})
    assert events.time[0] // SECOND == dt.datetime(2024, 1, 9, tzinfo=dt.UTC).timestamp()


def test_nested_and_dotted_names(write, tmp_path):
    rows = [
        {"out": {"p": [1 - s, s], "other": 1}, "truth.is": y, "user": {"geo": {"land": "DE"}}}
        for s, y in zip(SCORES, LABELS, strict=True)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    keys = {"fields": {"score": "out.p.1", "label": "truth.is"}, "segment_by": ["user.geo.land"]}
    for path in tmp_path / "a.parquet", write("\n".join(map(json.dumps, rows))):
        events, _ = read(path, **keys)
        assert (events.score.tolist(), events.label.tolist()) == (SCORES, LABELS)
        assert set(segments_of(events)) == {("DE",)}


def test_a_json_field_may_first_appear_far_down(write, monkeypatch):
    monkeypatch.setattr(source, "BLOCK", 100)
    events, _ = read(write('{"score": 0.5}\n' * 50 + '{"score": 0.5, "label": 1}\n'))
    assert events.label.tolist() == [-1] * 50 + [1]


@pytest.mark.parametrize(
    ("score", "label", "time"),
    [
        (pa.float32(), pa.bool_(), pa.timestamp("ns", "Asia/Tokyo")),
        (pa.decimal128(5, 2), pa.int8(), pa.date32()),
        (pa.large_string(), pa.float64(), pa.timestamp("ms")),
    ],
)
def test_parquet_types(tmp_path, score, label, time):
    columns = {
        "score": pa.array([decimal.Decimal("0.7"), None, decimal.Decimal("0.35")]).cast(score),
        "label": pa.array([1, 0, None]).cast(label),
        "at": pa.array([1726185600] * 3, pa.timestamp("s")).cast(time),
        "land": pa.array(["DE", "DE", None]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    events, reading = read(path, fields={"timestamp": "at"}, segment_by=["land"])
    assert (events.score.tolist(), events.label.tolist()) == ([0.7, 0.35], [1, -1])
    assert segments_of(events) == [("DE",), ("__missing__",)]
    assert (np.unique(events.time) // SECOND).tolist() == [1726185600]
    assert reading.skipped_lines() == [
        "1 row skipped as missing_score, first at row 2: no value in 'score'"
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("score,label\n", "no data rows"),
        ("scores,label\n0.1,0\n", "no column 'score'.*Did you mean 'scores'.*'scores', 'label'"),
        ("Title\na;b\n1;2\n3;4\n", "Columns found: 'a', 'b'"),
        ('{"m": {"score": 1}, "label": 1}', "Did you mean 'm.score'"),
        ("score,score,label\n1,2,1\n", "more than one column named 'score'"),
        ("score,label\nhigh,1\n", "no usable row:\n.*bad_score"),
        ('score,label\n"1,234",1\n', "line 2: the number '1,234' is ambiguous"),
        ("score,label\n1,1\n".encode("utf-16"), "save it as UTF-8"),
        (b"PK\x03\x04\x14\x00", "spreadsheet"),
        ('[{"score": 1}]', "one JSON array"),
        (gzip.compress(b"score,label\n1,1\n", mtime=0)[:-6], "damaged gzip"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
    ],
)
def test_refusals_name_their_cause(write, content, words):
    with pytest.raises(InputError, match=words):
        read(write(content))
