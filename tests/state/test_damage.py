import sqlite3
from contextlib import closing

import numpy as np
import pytest

from monitor.errors import RunError
from monitor.state.store import SPARE_FILE, STATE_FILE, Store, salvage
from tests.state.helpers import assert_same, snapshot

BASELINES = {"baseline/counts": snapshot(1)["baseline/counts"]}


@pytest.fixture
def path(tmp_path):
    store = Store(tmp_path, spare="baseline/")
    store.save("monitor/a", snapshot(1))
    store.save("kafka", {"position": 123456, "baseline/other": 1})
    store.commit()
    store.close()
    return tmp_path / STATE_FILE


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def edited(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def executed(sql):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(sql)

    return damage


DAMAGE = {
    "garbage": edited(lambda data: np.random.default_rng(0).bytes(len(data))),
    "emptied": edited(lambda data: b""),
    "removed": lambda path: path.unlink(),
    "cut_in_half": edited(lambda data: data[: len(data) // 2]),
    "cut_to_the_header": edited(lambda data: data[:100]),
    "zeroed_after_the_header": edited(lambda data: data[:100].ljust(len(data), b"\0")),
    "changed_value": edited(lambda data: data.replace(b"123456", b"123457")),
    "changed_array": edited(lambda data: data.replace(np.float64(777).tobytes(), bytes(8))),
    "lost_page": executed("DELETE FROM pages WHERE id = (SELECT min(id) FROM pages)"),
    "lost_entry": executed("DELETE FROM entries WHERE id = 2"),
    "lost_table": executed("DROP TABLE pages"),
    "someone_elses_database": executed("PRAGMA application_id = 0"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_refused_untouched_and_baselines_survive(path, tmp_path, kind):
    DAMAGE[kind](path)
    before = contents(tmp_path)
    for _ in range(2):  # a refusal gives up the lock
        with pytest.raises(RunError, match=r"is damaged.*move it aside"):
            Store(tmp_path, spare="baseline/")
    found = salvage(tmp_path, "monitor/", "baseline/")
    assert list(found) == ["monitor/a"]
    assert_same(found["monitor/a"], BASELINES)
    assert contents(tmp_path) == before


def test_a_flipped_bit_is_refused_or_harmless(path, tmp_path):
    rng, intact, refused = np.random.default_rng(2), path.read_bytes(), 0
    for at in [*range(120), *rng.integers(5 * 4096, size=150), *rng.integers(len(intact), size=80)]:
        data = bytearray(intact)
        data[at] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        assert_same(salvage(tmp_path, "monitor/", "baseline/")["monitor/a"], BASELINES)
        try:
            store = Store(tmp_path)
        except RunError:
            refused += 1
            assert path.read_bytes() == data
        else:
            assert_same(store.load("monitor/a"), snapshot(1))
            store.commit()
            store.close()
    assert refused > 100


def test_a_newer_format_is_refused_untouched(path, tmp_path):
    executed("PRAGMA user_version = 99")(path)
    before = contents(tmp_path)
    with pytest.raises(RunError, match=r"format version 99.*Upgrade scorewatch"):
        Store(tmp_path)
    assert contents(tmp_path) == before


def test_damage_while_running_is_not_read_as_data(path, tmp_path):
    store = Store(tmp_path)
    executed("UPDATE pages SET data = zeroblob(length(data))")(path)
    with pytest.raises(RunError, match="is damaged"):
        store.load("monitor/a")


def test_salvage_without_a_spare_finds_what_is_intact(path, tmp_path):
    (tmp_path / SPARE_FILE).unlink()
    DAMAGE["changed_array"](path)
    expected = snapshot(1)
    del expected["ring"]
    assert_same(salvage(tmp_path, "monitor/", "")["monitor/a"], expected)


def test_salvage_beside_a_daemon_sees_the_last_commit(path, tmp_path):
    store = Store(tmp_path, spare="baseline/")
    store.drop("monitor/a")
    assert_same(salvage(tmp_path, "monitor/", "baseline/")["monitor/a"], BASELINES)
    store.commit()
    assert salvage(tmp_path, "monitor/", "baseline/") == {}
    assert salvage(tmp_path / "nowhere", "", "") == {}


def test_a_damaged_spare_is_rebuilt(path, tmp_path):
    DAMAGE["cut_in_half"](tmp_path / SPARE_FILE)
    store = Store(tmp_path, spare="baseline/")
    store.save("monitor/a", store.load("monitor/a"))
    store.commit()
    store.close()
    path.unlink()
    assert_same(salvage(tmp_path, "", "")["monitor/a"], BASELINES)
