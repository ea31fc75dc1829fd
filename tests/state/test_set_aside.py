"""A mistake in the config costs nothing."""

import time
from contextlib import closing

import pytest

from monitor.daemon.set_aside import KEPT_SECONDS, MOST_KEPT, discard_expired
from monitor.stats.metrics import METRICS
from monitor.stats.sums import COUNT
from tests.state.choices import FIRST, JOIN
from tests.state.running import Documents, Running

KEYS = FIRST | {"where": {"model": "a"}, "baseline": {"learn": 3000}}
AUC = METRICS["roc_auc"]
SLIPS = {
    "where": {"where": {"model": "b"}},
    "score": {"fields": FIRST["fields"] | {"score": "other"}},
    "label": {"positive_label": "0"},
    "baseline.id": {"baseline": {"learn": 3000, "id": "oops"}},
    "segment_by": {"segment_by": ["b"]},
    "max_segments": {"max_segments": 1},
    "windows": {"windows": [10_000]},
    "timestamp": {"fields": FIRST["fields"] | {"timestamp": "ts2"}},
}


@pytest.fixture
def documents():
    return Documents(0)


def in_an_incident(folder, documents, **keys):
    running = Running(folder, **KEYS | keys)
    for auc in (0.9, 0.9, 0.5):
        running.feed(documents.take(5000, auc))
    return closing(running)


def what_matters(report):
    return (
        report.baseline(AUC),
        sorted((alert.key, alert.fired_at) for alert in report.firing),
        report.segments.baseline_values(AUC).tolist(),
    )


def size(report, window):
    return report.overall.windows[window].sums[0, COUNT]


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
@pytest.mark.parametrize("way", ["reload", "crash"])
def test_the_old_state_returns_when_a_slip_is_undone(tmp_path, documents, slip, way):
    with in_an_incident(tmp_path, documents) as running:
        before = running.report()
        assert any(alert.segment for alert in before.firing)
        assert "comes back if the change is undone" in getattr(running, way)(**KEYS | slip)
        meanwhile = running.feed(documents.take(50, 0.5))
        assert "is back" in getattr(running, way)(**KEYS)
        after = running.report()
    assert what_matters(after) == what_matters(before)
    assert size(after, "24h") >= size(before, "24h")
    assert after.counters == meanwhile.counters


def test_what_a_slip_left_alone_has_the_events_that_came_meanwhile(tmp_path, documents):
    with in_an_incident(tmp_path, documents) as running:
        running.reload(**KEYS | SLIPS["baseline.id"])
        meanwhile = running.feed(documents.take(2000))
        running.reload(**KEYS)
        assert running.report().values("24h") == meanwhile.values("24h")


def test_the_state_returns_after_many_slips_and_a_slip_in_the_undoing(tmp_path, documents):
    with in_an_incident(tmp_path, documents) as running:
        before = running.report()
        for typo in range(2 * MOST_KEPT):
            running.reload(**KEYS | {"where": {"model": f"typo{typo}"}})
        running.reload(**KEYS | SLIPS["segment_by"])
        assert running.report().baseline(AUC) == before.baseline(AUC)
        running.reload(**KEYS)
        assert what_matters(running.report()) == what_matters(before)
        assert sum(name.startswith("aside/") for name in running.store.sections()) <= MOST_KEPT


@pytest.mark.parametrize("slip", [SLIPS["where"], {"labels": None}], ids=["where", "no join"])
def test_what_waited_in_a_join_returns(tmp_path, documents, slip):
    with in_an_incident(tmp_path, documents, labels=JOIN) as running:
        pending = running.report().labels.pending
        running.reload(**KEYS | {"labels": JOIN} | slip)
        running.crash(**KEYS, labels=JOIN)
        assert running.report().labels.pending == pending > 0


def test_a_wider_where_is_compared_with_the_old_baseline(tmp_path, documents):
    with in_an_incident(tmp_path, documents) as running:
        running.reload(**KEYS | {"where": {"model": ["a", "b"]}})
        report = running.feed(documents.take(5000, 0.7))
    assert "roc_auc" in [worse.metric for worse in report.worse_than_previous]


def test_it_is_deleted_after_a_week(tmp_path, documents):
    with in_an_incident(tmp_path, documents) as running:
        running.reload(**KEYS | SLIPS["where"])
        discard_expired(running.store, time.time() + KEPT_SECONDS - 60)
        assert "aside/1" in running.store.sections()
        discard_expired(running.store, time.time() + KEPT_SECONDS + 60)
        assert "aside/1" not in running.store.sections()
        assert "is back" not in running.reload(**KEYS)
