"""A retraction is the latest word on an id like any label, also after a restart."""

from contextlib import closing

import pytest

from monitor.events import RETRACTED
from monitor.join.engine import Join
from monitor.state.store import Store
from tests.join.helpers import labels, matured, predictions, settings

# By id: each label's time and value in the order of arrival, and the label that counts.
CASES = {
    1: ([(110, 1), (120, RETRACTED)], None),
    2: ([(120, RETRACTED), (110, 1)], None),
    3: ([(110, 1), (110, RETRACTED)], None),
    4: ([(110, 1), (110, RETRACTED), (110, 1)], 1),
    5: ([(110, 0), (120, RETRACTED), (130, 1)], 1),
    6: ([(110, 1), (170, RETRACTED)], 1),
    7: ([(110, RETRACTED)], None),
}


@pytest.mark.parametrize(("missing", "without"), [("ignore", -1), ("negative", 0)])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_latest_label_or_retraction_counts(tmp_path, missing, without, restarts):
    monitor = settings(wait=100, mature_after=50, missing=missing)
    with closing(Store(tmp_path)) as store:
        join = Join(store, monitor)
        join.add_predictions(predictions(list(CASES), 100))
        for id, (told, _) in CASES.items():
            for time, value in told:
                join.add_labels(labels([id], time, value))
        if restarts:
            join.save()
            store.commit()
            join = Join(store, monitor)
        expected = [(id, 100, without if y is None else y) for id, (_, y) in CASES.items()]
        assert matured(join, 1000) == expected
        assert (join.stats().late_labels, join.stats().refused) == (1, 0)
