"""The log between snapshots."""

from contextlib import closing

import numpy as np
import pytest

from monitor.state.store import LOG_FILE, Store


@pytest.fixture
def logged(tmp_path):
    """A snapshot and three entries. Gives the log's size after each."""
    sizes = []
    with closing(Store(tmp_path)) as store:
        store.save("position", {"offset": 0, "stale": True})
        store.commit()
        for offset in (1, 2, 3):
            store.append(
                {"position": {"offset": offset}}, {"calls": {str(offset): np.ones(offset)}}
            )
            sizes.append(store.log_bytes)
    return sizes


def reopened(folder):
    with closing(Store(folder)) as store:
        return store.get("position", "offset"), store.keys("calls")


def test_entries_replace_sections_and_add_keys(tmp_path, logged):
    with closing(Store(tmp_path)) as store:
        assert store.load("position") == {"offset": 3}
        assert [len(array) for array in store.load("calls").values()] == [1, 2, 3]


def test_a_log_that_is_cut_or_damaged_anywhere_gives_an_earlier_whole_checkpoint(tmp_path, logged):
    path = tmp_path / LOG_FILE
    whole = path.read_bytes()
    for at in range(len(whole)):
        entries = sum(size <= at for size in logged)
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert reopened(tmp_path) == (entries, ["1", "2", "3"][:entries])


def test_appending_goes_on_after_an_unfinished_entry(tmp_path, logged):
    path = tmp_path / LOG_FILE
    path.write_bytes(path.read_bytes()[:-1])
    with closing(Store(tmp_path)) as store:
        store.append({"position": {"offset": 9}}, {})
    assert reopened(tmp_path) == (9, ["1", "2"])


def test_the_log_of_an_earlier_snapshot_is_ignored(tmp_path, logged):
    """As after a crash between a commit and the emptying of the log."""
    stale = (tmp_path / LOG_FILE).read_bytes()
    with closing(Store(tmp_path)) as store:
        store.save("position", {"offset": 4})
        store.drop("calls")
        store.commit()
    (tmp_path / LOG_FILE).write_bytes(stale)
    assert reopened(tmp_path) == (4, [])


def test_a_renamed_section_is_whole_and_not_written_again(tmp_path):
    values = np.arange(100_000.0)
    with closing(Store(tmp_path)) as store:
        store.save("a", {"values": values, "name": "a"})
        store.save("b", {"other": values[:10]})
        assert store.commit() >= values.nbytes
        store.rename("a", "b")
        store.save("a", {"values": np.zeros(3)})
        assert store.commit() == 0
    with closing(Store(tmp_path)) as store:
        assert store.keys("b") == ["values", "name"]
        assert (store.get("b", "values") == values).all()
        assert store.get("a", "values").tolist() == [0, 0, 0]
