"""Columns kept as MessagePack, against the same steps done on the Python values."""

import json
import math
import random

import numpy as np
import pytest

from monitor.decode.columns import as_list
from monitor.decode.formats.json import JsonDecoder
from monitor.decode.records import Packed
from monitor.decode.serialized import Serialized
from monitor.decode.values import coded, number, numbers
from monitor.normal_forms import NOT_A_SCALAR

# Each side of every change of width in MessagePack, and what it has no form for.
EDGES = [
    sign * 2**bits + by
    for bits in (0, 5, 7, 8, 15, 16, 31, 32, 63, 64)
    for by in (-1, 0)
    for sign in (1, -1)
]
SCALARS = [*EDGES, None, True, False, 1.0, 0.25, -1e300, "0.5", "é", "\ud800", "a\0", "a"]
SCALARS += ["x" * size + end for size in (0, 6, 7, 8, 30, 31, 255, 70_000) for end in "ab"]
KEYS = ["a", "b", "0", "1", "a.b", "k" * 40]


def anything(rng, depth):
    size = rng.choice([0, 1, 2, 3, 17]) if depth == 1 else rng.randrange(4)
    match rng.randrange(4) if depth else 0:
        case 1:
            return [anything(rng, depth - 1) for _ in range(size)]
        case 2 | 3:
            keys = rng.sample(KEYS, min(size, 4)) + [f"other{i}" for i in range(size - 4)]
            return {key: anything(rng, depth - 1) for key in keys}
    return rng.choice(SCALARS[: rng.choice([12, 51, None])])


def follow(value, steps):
    """Any run of steps may be one key, and the longest that leads to a value wins."""
    if isinstance(value, list) and steps:
        value = dict(zip(map(str, range(len(value))), value, strict=True))
    if not (isinstance(value, dict) and steps):
        return None if steps else value
    lengths = range(len(steps), 0, -1)
    found = (follow(value.get(".".join(steps[:n])), steps[n:]) for n in lengths)
    return next((item for item in found if item is not None), None)


def spelled(values):
    """Tells true from 1, and no list or object from another."""
    return [repr(NOT_A_SCALAR if isinstance(v, list | dict) else v) for v in values]


@pytest.mark.parametrize("seed", range(20))
def test_numbers_and_codes_are_those_of_the_values(seed):
    rng = random.Random(seed)
    values = [anything(rng, rng.randrange(3)) for _ in range(rng.choice([0, 1, 15, 16, 500]))]
    column = Serialized.of(values)
    assert spelled(column.tolist()) == spelled(as_list(coded(column))) == spelled(values)
    np.testing.assert_array_equal(numbers(column), list(map(number, values)))


def test_each_of_many_values_gets_one_code():
    names = [f"segment-{n % 30_000}" for n in range(70_000)]
    column = coded(Serialized.of(names))
    assert (as_list(column), len(column.values)) == (names, 30_000)


def test_true_and_1_are_different_values():
    for column in [True, 1, 1.0, 1], Serialized.of([True, 1, 1.0, 1]):
        assert coded(column).codes.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("seed", range(40))
def test_any_paths_into_any_documents(seed):
    rng = random.Random(seed)
    paths = {".".join(rng.choices(KEYS, k=rng.randint(1, 2))) for _ in range(rng.choice([2, 40]))}
    documents = [{key: anything(rng, 2) for key in rng.sample(KEYS, 3)} for _ in range(60)]
    documents[7]["unread"] = math.nan
    decoded = JsonDecoder(sorted(paths)).decode(
        Packed.of([json.dumps(d).encode() for d in documents])
    )
    assert not decoded.unreadable
    for path, column in decoded.columns.items():
        truth = [follow(document, path.split(".")) for document in documents]
        assert spelled(column.tolist()) == spelled(truth), path


def test_no_depth_of_nesting_loses_a_neighbour():
    values = [b'{"a": %b, "b": 1}' % (b"[" * depth + b"]" * depth) for depth in range(1, 1600)]
    decoded = JsonDecoder(["a", "a.0", "b"]).decode(Packed.of([*values, b'{"a": 2, "b": 3}']))
    assert set(decoded.unreadable.values()) <= {"too_deep"}
    assert set(coded(decoded.columns["a"]).values) - {None} == {NOT_A_SCALAR, 2}
    assert numbers(decoded.columns["b"])[[0, 500, -1]].tolist() == [1, 1, 3]
