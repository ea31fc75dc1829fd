"""Paths into lists, keys, headers and JSON inside text, and the settings that fill in values."""

import json
import random
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest

from monitor.core.settings_change import compare, meaning
from monitor.daemon.feed import Feed
from monitor.decode import items
from monitor.decode.hints import as_labels
from monitor.decode.ids import hash_ids
from monitor.decode.intake import Intake
from monitor.decode.problems import one_class, partly_read
from monitor.decode.records import Packed, Records
from monitor.decode.selection import select, wanted, wanted_labels
from monitor.decode.suggestions import candidate_keys, suggest
from monitor.decode.topic import TopicDecoder
from monitor.events import RETRACTED, SECOND
from monitor.kafka.reader import Fetched, Position
from tests.support.streams import START, settings

NOW = (START + 10**6) * SECOND
JOIN = {"topic": "labels", "wait": "1h"}


def records(values, keys=None, headers=(), partition=0):
    size = len(values)
    return Records(
        Packed.of([v if isinstance(v, bytes) else json.dumps(v).encode() for v in values]),
        np.zeros(size, bool),
        Packed.of(keys or [b""] * size),
        np.full(size, partition, np.int32),
        np.arange(size),
        np.full(size, START * 1000),
        {name: Packed.of(column) for name, column in dict(headers).items()},
    )


def take(values, keys=None, headers=(), **monitor):
    """The events, and the intake that has counted them."""
    monitor = settings(**monitor)
    decoder = TopicDecoder("t", wanted(monitor), "json", None, None)
    intake = Intake(monitor, decoder)
    return intake.take_events(decoder.decode(records(values, keys, headers), NOW)).events, intake


def take_labels(values, keys=None, **labels):
    monitor = settings(labels=JOIN | labels)
    decoder = TopicDecoder("labels", wanted_labels(monitor), "json", None, None)
    intake = Intake(as_labels(monitor), decoder)
    return intake.take_labels(decoder.decode(records(values, keys), NOW)).events, intake


def pairs(events):
    return list(zip(events.score.tolist(), events.label.tolist(), strict=True))


ROWS = [{"s": 0.9, "y": 1}, {"s": 0.25, "y": 0}]
RANKED = [
    [{"label": "POS", "score": 0.9}, {"label": "NEG", "score": 0.1}],
    [{"label": "NEG", "score": 0.75}, {"label": "POS", "score": 0.25}],
]
# Values that all hold the predictions of ROWS, with the paths of their score and label.
SHAPES = {
    "objects": ([{"out": ROWS}], "out.*.s", "out.*.y"),
    "columns": ([{"score": [0.9, 0.25], "label": [1, 0]}], "score.*", "label.*"),
    "top level": ([ROWS], "*.s", "*.y"),
    "lists or not": ([ROWS[:1], ROWS[1]], "*.s", "*.y"),
    "pairs": ([{"p": [[0.1, 0.9], [0.75, 0.25]], "y": [1, 0]}], "p.*.1", "y.*"),
    "tensor": ([{"o": [{"d": [0.1, 0.9, 0.75, 0.25]}], "y": [1, 0]}], "o.0.d.1::2", "y.*"),
    "from the end": ([{"s": [5, 0.9, 0.25], "y": [1, 0, 7]}], "s.-2:", "y.:-1"),
    "in text": ([{"data": json.dumps(row)} for row in ROWS], "data.s", "data.y"),
    "list in text": ([{"data": json.dumps({"out": ROWS})}], "data.out.*.s", "data.out.*.y"),
    "encoded twice": ([json.dumps(row) for row in ROWS], "s", "y"),
    "dotted": ([{"a": {"m.s": r["s"]}, "b.c": r} for r in ROWS], "a.m.s", "b.c.y"),
    "keys like steps": ([{"t": {"1:2": r["s"], "a=b": r["y"]}} for r in ROWS], "t.1:2", "t.a=b"),
    "ranked": ([{"c": RANKED[0], "y": 1}, {"c": RANKED[1], "y": 0}], "c.label=POS.score", "y"),
    "ranked batch": ([{"c": RANKED, "y": [1, 0]}], "c.*.label=POS.score", "y.*"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_events(shape):
    values, score, label = SHAPES[shape]
    events, intake = take([*values * 40, b"{"], fields={"score": score, "label": label})
    assert pairs(events) == [(0.9, 1), (0.25, 0)] * 40
    assert (intake.rejected, intake.partly_read) == ({"malformed": 1}, 0)


@pytest.mark.parametrize("seed", range(10))
def test_any_batches_give_the_events_of_their_items(seed):
    """However the decoder has read the earlier ones, which decides the way that it takes."""
    rng = random.Random(seed)
    monitor = settings(
        fields={"score": "d.rows.*.s", "label": "d.y.*", "weight": "w", "timestamp": "d.rows.*.t"},
        segment_by=["d.rows.*.c", "shop"],
        where={"d.rows.*.c": ["a", "b"]},
    )
    decoder = TopicDecoder("t", wanted(monitor), "json", None, None)
    for _ in range(5):
        in_text = rng.choice([0, 0.2, 1])
        values = []
        expected = []
        for _ in range(rng.choice([1, 60])):
            rows = [
                {"s": rng.random(), "c": rng.choice("abc"), "t": START + rng.randrange(99)}
                for _ in range(rng.choice([1, 2, 20]))
            ]
            labels = rng.choice([None, rng.choices([0, 1], k=len(rows))])
            data = {"rows": rows, "y": labels}
            value = {"d": json.dumps(data) if rng.random() < in_text else data}
            values.append(value | {"w": rng.randint(1, 5), "shop": rng.choice("xy")})
            expected += [
                (row["s"], y, row["t"] * SECOND, values[-1]["w"], (row["c"], values[-1]["shop"]))
                for row, y in zip(rows, labels or [-1] * len(rows), strict=True)
                if row["c"] != "c"
            ]
        events = select(monitor, decoder.decode(records(values), NOW)).events
        segments = [events.segment.values[code] for code in events.segment.codes]
        columns = events.score, events.label, events.time, events.weight, segments
        assert list(zip(*columns, strict=True)) == expected


def test_a_faulty_record_is_one_rejection_and_a_faulty_item_spares_the_others(monkeypatch):
    monkeypatch.setattr(items, "MAX_ITEMS", 3)
    values = [
        {"s": [0.1, 0.2], "y": [1], "m": "a"},
        {"s": [0.1, 0.2], "y": [1], "m": "b"},
        {"s": [0.1] * 4, "m": "a"},
        {"s": [], "m": "a"},
        {"s": [0.3, "high", None], "y": [1, 0, 0], "m": "a"},
    ]
    events, intake = take(values, fields={"score": "s.*", "label": "y.*"}, where={"m": "a"})
    assert (pairs(events), intake.filtered) == ([(0.3, 1)], 1)
    reasons = {"unequal_lists": 1, "too_many_items": 1, "missing_score": 2, "bad_score": 1}
    assert intake.rejected == reasons
    assert "offset 4" in intake.examples["bad_score"].explanation


def anything(rng, depth):
    match rng.randrange(6) if depth else 0:
        case 1 | 2:
            return [anything(rng, depth - 1) for _ in range(rng.randrange(3))]
        case 3 | 4:
            return {key: anything(rng, depth - 1) for key in rng.sample(["a", "b", "a.b"], 2)}
        case 5:
            return json.dumps(anything(rng, depth - 1))
    return rng.choice([None, 0, 1, 0.5, "x", "[", "{\ud800", 10**30, float("nan"), START])


@pytest.mark.parametrize("seed", range(30))
def test_a_record_is_read_alike_whatever_its_neighbours_hold(seed):
    rng = random.Random(seed)

    def path(*spread):
        steps = [*rng.choices(["a", "b", "0", "a=1"], k=rng.randint(1, 2)), *spread]
        return ".".join(rng.sample(steps, len(steps)))

    fields = {"score": path("*"), "label": path("::2"), "timestamp": path(*rng.choice(["", "*"]))}
    keys = {"fields": fields | {"entity": path("*")}, "segment_by": [path("*")]}
    values = [{"a": anything(rng, 3), "b": anything(rng, 3)} for _ in range(30)]
    values += [anything(rng, 3) for _ in range(10)]
    events, intake = take(values, **keys)
    alone = [take([value], **keys) for value in values]
    assert pairs(events) == [pair for own, _ in alone for pair in pairs(own)]
    assert intake.rejected == sum((own.rejected for _, own in alone), Counter())


def test_the_predictions_of_a_record_are_held_and_released_together():
    monitor = settings(fields={"score": "s.*", "timestamp": "t.*"})
    feed = Feed(TopicDecoder("t", wanted(monitor), "json", None, None))
    ahead = NOW // SECOND + 3600
    own = [{"s": [0.1, 0.2], "t": [START + i, START + i + 500]} for i in range(100)]
    other = [{"s": [0.3, 0.4], "t": [START + i, ahead]} for i in range(50)]
    for partition, values in enumerate([own, other]):
        position = Position(None, {0: 100, 1: 50 * partition})
        feed.offer([Fetched("t", records(values, partition=partition), position, [])], NOW)
    (first,) = feed.release({1})
    offsets = feed.position().offsets
    assert 0 < offsets[0] < 100
    assert len(select(monitor, first).events) == 2 * sum(offsets.values())
    assert sum(feed.held_rows().values()) == 150 - sum(offsets.values())
    (rest,) = feed.release(())
    assert len(select(monitor, rest).events) == 300 - 2 * sum(offsets.values())
    assert select(monitor, first).events.time.max() == NOW


@pytest.mark.parametrize(
    ("value", "score", "label", "is_told"),
    [
        ({"out": ROWS}, "out.0.s", "out.0.y", True),
        ({"out": ROWS[:1]}, "out.0.s", "out.0.y", False),
        ({"s": [0.9, 0.1], "y": [1, 0]}, "s.0", "y.0", True),
        ({"s": [0.1, 0.9, 0.75, 0.25]}, "s.1", "y", True),
        ({"s": [[0.1, 0.9], [0.1, 0.9]]}, "s.0.1", "y", True),
        ({"o": [{"d": [0.1, 0.9, 0.75, 0.25]}]}, "o.*.d.1", "y", True),
        ({"o": [{"d": [-2, 3]}]}, "o.*.d.1", "y", False),
        ({"s": [0.1, 0.9]}, "s.1", "y", False),
        ({"s": [0.33, 0.33, 0.33]}, "s.1", "y", False),
        ({"s": [-2, 3]}, "s.1:2", "y", False),
    ],
)
def test_predictions_that_a_position_leaves_out_are_told_of(value, score, label, is_told):
    events, intake = take([value], fields={"score": score, "label": label})
    assert (len(events), bool(partly_read(intake))) == (1, is_told)


def test_keys_and_headers_are_fields_like_others():
    keys = [b'{"shop": "x"}', b'{"shop": "y"}', b"", b"\xff\n"]
    headers = {"a.b": [b"in", b"out", b"out", b"out"], "y": [b"1", b"0", b"", b"true"]}
    events, intake = take(
        [{"score": score} for score in range(4)],
        keys,
        headers,
        fields={"label": "@header.y"},
        where={"@header.a.b": "out"},
        segment_by=["@key.shop", "@key"],
    )
    assert (pairs(events), intake.filtered) == ([(1, 0), (2, -1), (3, 1)], 1)
    assert [events.segment.values[code] for code in events.segment.codes] == [
        ("y", '{"shop": "y"}'),
        ("__missing__", "__missing__"),
        ("__missing__", "\\xff\n"),
    ]


def test_predictions_under_one_id_meet_their_labels_by_position():
    values = [{"id": "a", "s": [0.1, 0.2]}, {"id": "b", "s": [0.3]}]
    fields = {"id": "id", "score": "s.*"}
    own = {"id": "id", "label": "y.*"}
    events, _ = take(values, fields=fields, labels=JOIN | {"fields": own})
    labels, _ = take_labels([{"id": "a", "y": [1, 0]}, {"id": "b", "y": 1}], fields=own)
    assert events.id.tolist() == labels.id.tolist() and len(set(events.id)) == 3

    events, intake = take(values, fields=fields, labels=JOIN)
    assert (events.id.tolist(), intake.rejected) == (hash_ids(["b"]).tolist(), {"shared_id": 2})


def test_a_delete_has_its_id_before_or_in_the_key_and_may_lack_a_time():
    values = [
        {"op": "c", "after": {"id": 1, "y": 1, "at": START - 5}},
        {"op": "d", "before": {"id": 2}},
        {"op": "d"},
        {"op": "d"},
        {"op": "u", "before": {"id": 5}},
    ]
    keys = [b"", b"", b'{"id": 3}', b"", b""]
    fields = {"id": "after.id", "label": "after.y", "timestamp": "after.at"}
    labels, intake = take_labels(values, keys, fields=fields, retract={"op": "d"})
    assert labels.id.tolist() == hash_ids([1, 2, 3]).tolist()
    assert labels.label.tolist() == [1, RETRACTED, RETRACTED]
    assert (labels.time // SECOND).tolist() == [START - 5, START, START]
    assert intake.rejected == {"missing_id": 1, "missing_label": 1}


def test_defaults_stand_for_absent_fields():
    values = [{"score": 0.8}, {"label": 1, "w": 2}]
    defaults = {"score": 0, "label": "0", "weight": 1}
    events, _ = take(values, fields={"weight": "w"}, defaults=defaults)
    assert (pairs(events), events.weight.tolist()) == ([(0.8, 0), (0, 1)], [1, 2])
    events, intake = take([{"r": [{}]}, {}], fields={"score": "r.*.s"}, defaults=defaults)
    assert (pairs(events), intake.rejected) == ([(0, 0)], {"missing_score": 1})
    _, intake = take([{"score": 0.8}, {"score": 0.9, "label": 1}])
    assert "defaults.label to 0" in one_class(True, intake)
    joined, _ = take(values[:1], [b"a"], defaults={"label": "0"}, labels=JOIN)
    assert joined.label.tolist() == [-1]


def test_the_score_of_the_predicted_class_becomes_that_of_the_positive_one():
    values = [{"score": 0.9, "c": c} for c in ("spam", "ham", None)] + [{"score": 7, "c": "ham"}]
    events, intake = take(values, fields={"score_of": "c"}, positive_label="spam")
    assert events.score.tolist() == [0.9, 0.1]
    assert intake.rejected == {"missing_score_of": 1, "bad_score": 1}


@pytest.mark.parametrize(
    ("keys", "part"),
    [
        ({"defaults": {"label": "0"}}, "labels"),
        ({"defaults": {"score": 0}}, "events"),
        ({"fields": {"score_of": "c"}}, "events"),
        ({"labels": JOIN | {"retract": {"op": "d"}}}, "labels"),
    ],
)
def test_counts_start_afresh_when_a_setting_changes_what_events_say(keys, part):
    was, now = (meaning(settings(**{"labels": JOIN} | own), None) for own in ({}, keys))
    assert getattr(compare(was, now, 0), part) and getattr(compare(now, was, 0), part)
    assert not compare(now, now, 0).notes


NOON = datetime(2023, 11, 1, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2023-11-01T13:00:00+01:00[Europe/Paris]", NOON),
        ("2023-11-01T12:00:00Z[UTC]", NOON),
        ("2023-11-01 13:00:00 Europe/Berlin", NOON),
        ("2023-11-01 08:00:00 America/New_York", NOON),
        ("2023-11-01 13:00:00 Europe/Nowhere", "bad_timestamp"),
        ("2023-11-01 13:00:00[Europe]", "bad_timestamp"),
        (20240101, "ambiguous_timestamp"),
        ("20240101", "ambiguous_timestamp"),
        (19723, "ambiguous_timestamp"),
    ],
)
def test_zone_names_and_dates_as_numbers(written, expected):
    events, intake = take([{"score": 1, "t": written}], fields={"timestamp": "t"})
    assert [*(events.time / SECOND), *intake.rejected] == [expected]


TENSOR = {"shape": [2, 2], "data": [0.2, 0.8, 0.6, 0.4]}
SPARK = {"probability": {"type": 1, "values": [0.2, 0.8]}}


@pytest.mark.parametrize(
    ("value", "score", "words"),
    [
        ({"score": [0.9, 0.1]}, "score", "read each with 'score.*'"),
        (ROWS, "score", '"*.score"'),
        ({"score": "Iyg="}, "score", "decimal.format"),
        (SPARK, "probability.1", "Did you mean 'probability.values.1'"),
        (SPARK, "probability", "Did you mean 'probability.values.1'"),
        ({"data": '{"score": 0.9}'}, "score", "Did you mean 'data.score'"),
    ],
)
def test_a_rejection_names_its_cause(value, score, words):
    _, intake = take([value], fields={"score": score})
    (example,) = intake.examples.values()
    assert words in example.explanation


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[{"score": 0.9, "label": 1}] * 3], '{score: "*.score", label: "*.label"}'),
        ([{"score": [0.9, 0.3], "label": [1, 1]}], '{score: "score.*", label: "label.*"}'),
        (
            [{"instances": [[0.5, 0.2]]}, {"predictions": [[0.2, 0.8]]}],
            '{score: "predictions.*.1"}',
        ),
        ([{"outputs": [TENSOR]}], '{score: "outputs.0.data.1::2"}'),
        (RANKED, '{score: "label=POS.score"}'),
        (
            [SPARK | {"y": 1, "at": 3, "ts": START}],
            "{score: probability.values.1, label: y, timestamp: ts}",
        ),
        (
            [{"amount": 7.5, "p": 0.5, "truth": truth} for truth in ("ok", "ok", "bad")],
            "{score: p, label: truth}, and positive_label: bad if the rarer class is the positive",
        ),
        ([{"amount": 7.5, "label": 1}], None),
    ],
)
def test_suggested_fields(values, expected):
    decoder = take(values)[1].origin
    table = decoder.for_keys(candidate_keys(decoder.field_names())).decode(records(values), NOW)
    assert suggest(table, ["score", "label", "timestamp"]) == (expected and f"fields: {expected}")
