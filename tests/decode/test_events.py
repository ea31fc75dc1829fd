"""From record values to events: each is exactly one event, one rejection, or filtered out."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from monitor.decode.records import Packed, Records
from monitor.decode.selection import select, wanted
from monitor.decode.topic import TopicDecoder
from monitor.events import SECOND
from tests.support.streams import START, settings

NOW = (START + 10**6) * SECOND
GOOD = b'{"score": 0.25, "label": 0, "ts": 1700000000, "w": 1.5, "country": "DE"}'


def read(values, **keys):
    values = [v if isinstance(v, bytes) else json.dumps(v).encode() for v in values]
    size, monitor = len(values), settings(**keys)
    records = Records(
        Packed.of(values),
        np.zeros(size, bool),
        None,
        np.zeros(size, np.int32),
        np.arange(size),
        np.full(size, START * 1000),
    )
    decoder = TopicDecoder("t", wanted(monitor), "json", None, None)
    return select(monitor, decoder.decode(records, NOW))


@pytest.fixture(params=[(1, 1), (5000, 100), (0, 200)], ids=["few", "among many", "all alike"])
def one(request):
    """Reads a value beside good ones or its own twins, as long and short lists go different ways.

    Gives its event, or its rejection reason.
    """

    def read_one(value, **keys):
        before, after = request.param
        neighbour = GOOD if before else value
        selection = read([neighbour] * before + [value] + [neighbour] * after, **keys)
        reasons = [why for why, rows in selection.rejected.items() if before in rows]
        accepted = np.arange(before + after + 1)[selection.rows]
        assert len(accepted) + sum(selection.rejected_counts.values()) == before + after + 1
        if before and "positive_label" not in keys:
            assert len(accepted) == before + after + (not reasons)
        return reasons[0] if reasons else selection.events[accepted == before]

    return read_one


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "malformed"),
        (b" \n", "malformed"),
        (b"[1]", "malformed"),
        (b"\xff\xfe", "malformed"),
        (b'{"score": 0.5', "malformed"),
        (b'{"score": 0.5 "label": 1}', "malformed"),
        (GOOD + GOOD, "malformed"),
        (GOOD + b"\n" + GOOD, "malformed"),
        (b'{"score": 0.5, "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "too_deep"),
        ({"label": 1}, "missing_score"),
        ({"score": None}, "missing_score"),
        (b'{"score": NaN}', "missing_score"),
        (b'{"score": -Infinity}', "bad_score"),
        (b'{"score": 1e999}', "bad_score"),
        ({"score": 10**400}, "bad_score"),
        ({"score": True}, "bad_score"),
        ({"score": "high"}, "bad_score"),
        ({"score": [0.5]}, "bad_score"),
        ({"score": {}}, "bad_score"),
        ({"score": 0.5, "label": -1}, "bad_label"),
        ({"score": 0.5, "label": 2}, "bad_label"),
        ({"score": 0.5, "label": 0.5}, "bad_label"),
        ({"score": 0.5, "label": "fraud"}, "bad_label"),
        ({"score": 0.5, "label": []}, "bad_label"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_rejections(one, value, reason):
    assert one(value) == reason


def test_an_oversized_value_is_refused_and_its_neighbours_kept():
    selection = read([GOOD, {"score": 0.5, "x": "y" * 2**20}, GOOD])
    assert (len(selection.events), selection.rejected_counts) == (2, {"too_large": 1})


@pytest.mark.parametrize(
    "halves",
    [
        [b'{"score": 0.5, "x":', b'{"y": 1}}'],
        [b'{"score": 0.5, "x": {}', b'{"score": 1}}'],
        [b'{"score": 0.5, "x": "}', b'{"}'],
    ],
)
def test_two_broken_values_never_make_one_event(halves):
    selection = read([GOOD, *halves, GOOD + GOOD, GOOD])
    assert (len(selection.events), selection.rejected_counts) == (2, {"malformed": 3})


@pytest.mark.parametrize(
    ("value", "score"),
    [
        ({"score": 1}, 1),
        ({"score": 850}, 850),
        ({"score": -3.5}, -3.5),
        ({"score": " 1e-3 "}, 0.001),
        (b'{\n  "score": 0.75\n}\r\n', 0.75),
        (b'\xef\xbb\xbf{"score": 0.75}', 0.75),
        (b'{"score": 0.75, "feature": NaN}', 0.75),
        (b'\0\0\0\0\x07{"score": 0.75}', 0.75),
    ],
)
def test_scores(one, value, score):
    assert one(value).score.tolist() == [score]


@pytest.mark.parametrize(
    ("labels", "keys", "expected"),
    [
        ([1, 1.0, True, "1", "1.0", "TRUE", " Yes"], {}, 1),
        ([0, 0.0, False, "0", "0.0", "False", "no"], {}, 0),
        ([None, "", float("nan")], {}, -1),
        (["fraud", "Fraud"], {"positive_label": "fraud"}, 1),
        (["legit", 1, -1], {"positive_label": "fraud"}, 0),
        ([None, ""], {"positive_label": "fraud"}, -1),
        ([2, 2.0, "2"], {"positive_label": "2"}, 1),
        ([-1], {"positive_label": "1", "negative_label": "-1"}, 0),
        (["unsure"], {"positive_label": "1", "negative_label": "0"}, "bad_label"),
    ],
)
def test_labels(one, labels, keys, expected):
    for label in labels:
        event = one({"score": 0.5, "label": label}, **keys)
        assert (event if isinstance(event, str) else event.label[0]) == expected, label


TEN = datetime(2023, 11, 15, 10, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("ts", "expected"),
    [
        *((int(TEN) * 10**digits, TEN) for digits in (0, 3, 6, 9)),
        (TEN + 0.25, TEN + 0.25),
        (str(int(TEN) * 1000), TEN),
        ("2023-11-15T10:00:00Z", TEN),
        ("2023-11-15T12:00:00+02:00", TEN),
        ("2023-11-15T12:00:00.250+0200", TEN + 0.25),
        ("2023-11-15T10:00:00.250000000Z", TEN + 0.25),
        ("2023-11-15 10:00:00", TEN),
        ("2023-11-15 10:00:00 UTC", TEN),
        ("2023-11-15", TEN - 36_000),
        (None, "missing_timestamp"),
        (0, "missing_timestamp"),
        ("01-09-2026", "bad_timestamp"),
        ("0001-01-01T00:00:00Z", "bad_timestamp"),
        (-5, "bad_timestamp"),
        (True, "bad_timestamp"),
        (1e300, "bad_timestamp"),
        ("2099-01-01T00:00:00Z", "future_timestamp"),
        (NOW // SECOND + 366 * 86400, "future_timestamp"),
        (NOW // SECOND + 299, NOW // SECOND + 299),
    ],
)
def test_timestamps(one, ts, expected):
    event = one({"score": 0.5, "ts": ts}, fields={"timestamp": "ts"})
    assert (event if isinstance(event, str) else event.time[0] / SECOND) == expected


@pytest.mark.parametrize(
    ("w", "expected"), [(2, 2), (0, 0), (-1, "bad_weight"), (None, "missing_weight")]
)
def test_weights(one, w, expected):
    event = one({"score": 0.5, "w": w}, fields={"weight": "w"})
    assert (event if isinstance(event, str) else event.weight[0]) == expected


@pytest.mark.parametrize(
    ("country", "expected"),
    [
        *((value, "__missing__") for value in (None, "", [1])),
        *((value, "7") for value in (7, 7.0, "7")),
        (True, "true"),
        (2**63 + 1, str(2**63 + 1)),
        ("\ud800", "\\ud800"),
        ("x" * 257, "__other__"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_segment_values(one, country, expected):
    segment = one({"score": 0.5, "country": country}, segment_by=["country"]).segment
    assert segment.values[segment.codes[0]] == (expected,)


def test_nested_fields_lists_and_dotted_keys():
    values = [
        {"out": {"p": [0.9, 0.1]}, "truth": {"y": 1}, "user": {"geo": {"c": "DE"}, "tier": 2}},
        {"out": {"p": [0.8, 0.2]}, "truth.y": 0, "user": None},
        {"out": {"p": [0.7, 0.3]}, "truth": "pending", "user": {"tier": 1}},
        {"out": {"p": [0.7]}},
    ]
    keys = {
        "fields": {"score": "out.p.1", "label": "truth.y"},
        "segment_by": ["user.geo.c", "user.tier"],
    }
    selection = read(values, **keys)
    events = selection.events
    assert (events.score.tolist(), events.label.tolist()) == ([0.1, 0.2, 0.3], [1, 0, -1])
    assert [events.segment.values[code] for code in events.segment.codes] == [
        ("DE", "2"),
        ("__missing__", "__missing__"),
        ("__missing__", "1"),
    ]
    assert selection.rejected_counts == {"missing_score": 1}


@pytest.mark.parametrize(
    ("wanted_value", "kept"),
    [("a", [0]), ("2", [2, 3, 4]), ("2.0", [2, 3]), ("true", [5]), (["a", "A"], [0, 1])],
)
def test_where(wanted_value, kept):
    models = ["a", "A", 2, 2.0, "2", True, None]
    values = [{"score": i, "model": model} for i, model in enumerate(models)]
    selection = read([*values, {"score": "bad", "model": "other"}], where={"model": wanted_value})
    assert selection.events.score.tolist() == kept
    assert (selection.filtered, selection.rejected) == (8 - len(kept), {})
