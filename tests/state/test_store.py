import os
import stat
from contextlib import closing

import numpy as np
import pytest

from monitor.errors import RunError
from monitor.state import store as module
from monitor.state.database import Database, Value
from monitor.state.store import STATE_FILE, Store
from tests.state.helpers import Spy, assert_same, reopened


def test_every_kind_of_value_comes_back(tmp_path):
    nested = np.dtype([("a", "i1"), ("b", "f8", (2, 3)), ("c", [("d", ">u2")])], align=True)
    rows = np.zeros(5, nested)
    rows["b"] = 1.5
    snapshot = {
        "plain": np.arange(100_000.0).reshape(100, -1),
        "strided": np.arange(30).reshape(5, 6).T[::2],
        "structured": rows,
        "empty": np.empty((0, 3), np.int8),
        "scalar": np.array(7),
        "zeros": np.zeros(100_001),
        "flags": np.array([True, False]),
        "text \ud800/é": ["\ud800", "\0", "日本", {"n": 2**70, "x": float("inf")}],
        "nothing": None,
        "number": np.int64(3),
    }
    store = Store(tmp_path)
    store.save("a\udc00", snapshot)
    assert_same(store.load("a\udc00"), snapshot)
    store.commit()
    loaded = reopened(store, tmp_path).load("a\udc00")
    assert_same(loaded, snapshot)
    assert all(v.flags.writeable for v in loaded.values() if isinstance(v, np.ndarray))


def test_random_changes_match_a_dict(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "WRITE_AHEAD_BYTES", 20_000)
    rng = np.random.default_rng(1)

    def value():
        size = rng.choice([0, 5, 512, 3000])
        return rng.integers(9, size=size) * (rng.random(size) < 0.002) if size != 5 else "text"

    store, now, committed = Store(tmp_path), {}, {}
    for _ in range(600):
        section, key = str(rng.choice(["a", "b"])), str(rng.choice(["x", "y", "z"]))
        match rng.integers(7):
            case 0:
                now[section] = {key: value(), "x": value()}
                store.save(section, now[section])
            case 1 | 2:
                now[section] = now.get(section, {}) | {key: value()}
                store.put(section, key, now[section][key])
            case 3:
                now[section] = {k: v for k, v in now.get(section, {}).items() if k != key}
                store.delete(section, key)
            case 4:
                now[section] = {}
                store.drop(section)
            case 5:
                store.commit()
                committed = dict(now)
            case 6:
                store, now = reopened(store, tmp_path), dict(committed)
        assert store.sections() == sorted(name for name in now if now[name])
        for name in "ab":
            assert_same(store.load(name), now.get(name, {}))


def test_only_changed_pages_are_written(tmp_path):
    ring, sparse = np.arange(1.0, 100_000), np.zeros(1_000_000)
    store = Store(tmp_path)
    store.save("a", {"ring": ring, "sparse": sparse, "n": 1})
    store.commit()
    assert (tmp_path / STATE_FILE).stat().st_size < 2 * ring.nbytes
    store = reopened(store, tmp_path)
    spy = Spy(store)
    store.save("a", {"ring": ring, "sparse": sparse, "n": 1})
    store.commit()
    assert spy.total_changes == 0
    ring[5], sparse[500_000] = 0, 1
    store.save("a", {"ring": ring, "sparse": sparse, "n": 1})
    store.commit()
    assert spy.total_changes == 5  # two pages, their entries and the root


def test_a_read_only_array_is_not_read_again(tmp_path):
    memory = np.ones(10)
    frozen = memory[:]
    store = Store(tmp_path)
    for writeable, expected in [(True, 2), (False, 3), (False, 3)]:
        memory += 1
        frozen.flags.writeable = writeable
        store.save("a", {"x": frozen})
        store.commit()
        assert store.load("a")["x"][0] == expected


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
def test_zero_pages_do_not_become_resident(tmp_path):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    sparse = np.zeros(100 << 20, np.uint8)
    sparse[:: 1 << 20] = 1
    store = Store(tmp_path)
    store.save("a", {"x": sparse})
    store.commit()
    before = resident()
    loaded = store.load("a")
    store.save("a", loaded)
    store.commit()
    assert resident() - before < 20 << 20
    assert loaded["x"].sum() == 100


def test_files_stop_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "WRITE_AHEAD_BYTES", 1)
    store, sizes = Store(tmp_path), []
    for step in range(30):
        store.put("a", str(step), np.full(20_000, step + 1))
        store.delete("a", str(step - 3))
        store.commit()
        store.put("a", "never committed", np.ones(20_000))
        assert store.unwritten_bytes() == 0
        store.delete("a", "never committed")
        if step % 2:
            store = reopened(store, tmp_path)
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert sizes[-1] == sizes[10]


def test_two_daemons_cannot_share_a_directory(tmp_path):
    first = Store(tmp_path)
    with pytest.raises(RunError, match="another scorewatch is using"):
        Store(tmp_path)
    assert reopened(first, tmp_path).sections() == []


def test_state_is_private(tmp_path):
    directory = tmp_path / "odd ?#% name"
    store = Store(directory, spare="x")
    store.save("a", {"x": 1})
    store.commit()
    for path in [directory, *directory.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_file_in_place_of_the_directory(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(RunError, match="set another state_dir"):
        Store(tmp_path / "state")


def test_pages_fill_the_file(tmp_path):
    store, array = Store(tmp_path), np.random.default_rng(0).random(1_000_000)
    store.save("a", {"x": array})
    store.commit()
    assert (tmp_path / STATE_FILE).stat().st_size < 1.05 * array.nbytes


def test_an_array_saved_in_pages_of_another_size_is_updated_whole(tmp_path):
    array = np.repeat([1.0, 0.0, 2.0], 40_000)
    with closing(Database(tmp_path / STATE_FILE)) as database:
        database.commit({"a": {"x": Value(array, page=4096)}})
    store = Store(tmp_path)
    assert_same(store.load("a"), {"x": array})
    array[50_000] = 3
    store.save("a", {"x": array})
    store.commit()
    assert_same(reopened(store, tmp_path).load("a"), {"x": array})
