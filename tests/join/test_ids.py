import numpy as np

from monitor.decode.ids import hash_ids
from monitor.decode.records import Packed


def test_one_id_in_every_spelling():
    for number in (123, -5, 0, 2**70):
        text = str(number)
        spellings = [number, float(number), text, text.encode()]
        hashes = [*hash_ids(spellings), *hash_ids(Packed.of([text.encode()]))]
        hashes += [hash_ids([value, value])[1] for value in spellings]
        assert len(set(hashes)) == 1
        assert hashes[0] != 0


def test_no_id():
    values = [None, "", b"", True, 1.5, float("nan"), float("inf"), [1], {"a": 1}]
    assert not hash_ids(values).any()
    assert not any(hash_ids([value])[0] for value in values)
    assert len(hash_ids([])) == len(hash_ids(Packed.of([]))) == 0


def test_odd_text_is_hashed_alike_in_any_company():
    values = ["a\nb", "a", "b", "\ud800", "é", "\0", "\0\0", "0123", "123", "a,b"]
    together = hash_ids(values).tolist()
    assert together == [hash_ids([value])[0] for value in values]
    assert len(set(together) - {0}) == len(values)


def test_similar_ids_do_not_collide():
    ids = [f"order-{n:012}" for n in range(200_000)] + list(range(200_000))
    assert len(np.unique(hash_ids(ids) >> np.uint64(16))) == len(ids)


def test_saved_hashes_stay_valid():
    assert hash_ids(["123", "a-longer-id-of-three-words"]).tolist() == [
        14835765933520293973,
        8072151358611462818,
    ]
