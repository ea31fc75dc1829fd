"""A worker reads batches as the single daemon does, and agrees with its exporter on how."""

from monitor.decode.selection import wanted
from monitor.decode.topic import TopicDecoder
from monitor.scale.summariser import PendingSummary
from monitor.scale.summary import fingerprint
from tests.decode.test_paths import NOW, records
from tests.scale.helpers import CAUGHT_UP
from tests.support.streams import settings


def test_a_summary_counts_each_item():
    monitor = settings(fields={"score": "*.s", "label": "*.y"}, defaults={"label": "0"})
    decoder = TopicDecoder("t", wanted(monitor), "json", None, None)
    pending = PendingSummary(monitor, decoder)
    pending.add(decoder.decode(records([[{"s": 0.9, "y": 1}, {"s": 0.2}, {}]] * 50), NOW))
    summary = pending.take(CAUGHT_UP, "group")
    rows = summary.rows
    assert [rows[rows.label == label].size for label in (-1, 0, 1)] == [0, 50, 50]
    assert summary.rejected == {"missing_score": 50}


def test_settings_that_change_what_events_say_change_the_fingerprint():
    choices = [{}, {"fields": {"score_of": "0"}}, {"defaults": {"label": "0"}}]
    choices += [{"defaults": {"score": 0}}, {"defaults": {"weight": 0}}]
    assert len({fingerprint(settings(**keys)) for keys in choices}) == len(choices)
