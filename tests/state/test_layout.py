"""Saved state is declared, decoded strictly, and changes only with a migration."""

from contextlib import closing

import numpy as np
import pytest

from monitor.errors import RunError
from tests.state.choices import FIRST
from tests.state.layout import STORED, layout
from tests.state.running import Running


def test_the_layout_is_that_of_its_format_version():
    """If this fails, state on users' disks would be misread. docs/state.md says what to do."""
    assert layout() == STORED.read_text()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("monitor/idle", None),
        ("monitor/unknown", 1),
        ("monitor/counters", {"events": "many"}),
        ("monitor/segments/slots/last_seen", np.zeros(0)),
    ],
    ids=["a missing name", "an unknown name", "another type", "another type of array"],
)
def test_state_of_another_layout_is_refused(tmp_path, key, value):
    with closing(Running(tmp_path, **FIRST)) as running:
        changed = running.store.load("monitor/m") | {key: value}
        running.store.save("monitor/m", changed if value is not None else _without(changed, key))
        running.store.commit()
        with pytest.raises(RunError, match=f"cannot be read.*{key.split('/')[-1]}"):
            running.crash(**FIRST)


def _without(snapshot, name):
    return {key: value for key, value in snapshot.items() if key != name}
