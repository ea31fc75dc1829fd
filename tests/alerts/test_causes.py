"""Who is to blame for a drop: the model, the prevalence, the mix of segments, or one entity."""

import dataclasses

import numpy as np
import pytest

from monitor.alerts.entities import GAP, EntityFilter
from monitor.core.monitor import Monitor
from monitor.events import Coded, Events
from tests.support.alert_runs import fired, monitor_for, monitor_with_file, pages, write_events
from tests.support.lifelike import DAY, WEEK, Lifelike
from tests.support.streams import Stream, settings


def quality(changes):
    return [alert for _, alert in changes if not alert.is_drift and not alert.segment]


def settled(**keys):
    monitor, stream = Monitor(settings(**keys)), Stream()
    assert monitor.add(stream.take(3 * DAY)) == []
    return monitor, stream


def mixed(stream, size, hard_share, hard_auc=0.72, hard_name="hard"):
    is_hard = stream.random.random(size) < hard_share
    taken = stream.take(size, np.where(is_hard, hard_auc, 0.9))
    segment = Coded(is_hard.astype(np.int32), [("easy",), (hard_name,)])
    return dataclasses.replace(taken, segment=segment)


@pytest.mark.parametrize("metric", ["precision", "f1", "average_precision"])
def test_fewer_positives_warn_and_say_why(metric):
    monitor, stream = settled(alerts={"metrics": [metric]})
    stream.prevalence = 0.04
    (alert,) = quality(monitor.add(stream.take(DAY)))
    assert (alert.cause, alert.pages) == ("prevalence", False)
    assert alert.prevalence == pytest.approx((0.1, 0.04), abs=0.01)
    assert "which explains the drop" in alert.explain([])
    stream.prevalence = 0.1
    assert [alert.ending for alert in quality(monitor.add(stream.take(DAY)))] == ["recovered"]


def test_a_worse_model_pages_in_the_midst_of_a_warning():
    monitor, stream = settled(alerts={"metrics": ["precision"]})
    stream.prevalence = 0.04
    monitor.add(stream.take(20_000))
    warning, page = quality(monitor.add(stream.take(20_000, 0.65)))
    assert (warning.cause, warning.ending) == ("prevalence", "escalated")
    assert page.pages and page.value < page.expected < page.baseline
    assert [alert.cause for alert in monitor.report().firing if not alert.is_drift] == ["model"]


@pytest.mark.parametrize("seed", range(3))
def test_a_worse_model_is_never_put_down_to_the_traffic(seed):
    monitor, stream = Monitor(settings(segment_by=["s"])), Stream(seed)
    monitor.add(stream.take(3 * DAY, segments=4))
    alerts = quality(monitor.add(stream.take(DAY, 0.78, segments=4)))
    assert [alert.cause for alert in alerts] == ["model"] * 3


def test_a_floor_pages_whatever_the_cause():
    monitor, stream = settled(alerts={"metrics": ["precision"], "floor": {"precision": 0.2}})
    stream.prevalence = 0.03
    (alert,) = pages(monitor.add(stream.take(20_000)))
    assert (alert.against, alert.cause) == ("floor", "prevalence")


def test_more_positives_do_not_raise_the_bar():
    """Precision stays where it was, although at this prevalence it might have been far higher."""
    monitor, stream = settled(alerts={"metrics": ["precision"]})
    stream.prevalence = 0.3
    taken = stream.take(20_000)
    score = np.where(stream.random.random(len(taken)) < 0.42 * (1 - taken.label), 0.9, taken.score)
    assert np.mean(taken.label[score >= 0.5]) == pytest.approx(0.35, abs=0.02)
    assert pages(monitor.add(Events(score, taken.label, taken.time))) == []


@pytest.mark.parametrize("metric", ["roc_auc", "recall", "precision", "average_precision"])
def test_a_harder_mix_warns_and_a_worse_segment_then_pages(metric):
    monitor = Monitor(settings(segment_by=["s"], alerts={"metrics": [metric]}))
    stream = Stream()
    assert monitor.add(mixed(stream, 3 * DAY, 0.1)) == []
    (alert,) = quality(monitor.add(mixed(stream, DAY, 0.6)))
    assert (alert.cause, alert.pages) == ("mix", False)
    assert "The mix of segments changed" in alert.explain(["s"])
    assert quality(monitor.add(mixed(stream, DAY, 0.6, hard_auc=0.5)))[-1].pages


def test_a_segment_that_the_baseline_lacks_is_no_excuse():
    monitor, stream = Monitor(settings(segment_by=["s"])), Stream()
    monitor.add(mixed(stream, 3 * DAY, 0.1))
    alerts = quality(monitor.add(mixed(stream, DAY, 0.6, hard_name="new")))
    assert {alert.cause for alert in alerts} == {"model"}


def test_a_file_teaches_the_mix(tmp_path):
    stream = Stream()
    path = write_events(tmp_path / "file.parquet", mixed(stream, DAY, 0.1))
    monitor = monitor_with_file(path, segment_by=["group"])
    assert {alert.cause for alert in quality(monitor.add(mixed(stream, DAY, 0.6)))} == {"mix"}


def test_bursts_of_one_user_page_only_without_the_entity():
    def alerts(has_entities):
        stream = Lifelike("bursts", has_entities=has_entities)
        return fired(monitor_for(stream).add(stream.take(WEEK)))

    assert alerts(has_entities=True) == []
    assert any(alert.pages for alert in alerts(has_entities=False))


def test_a_bot_that_never_stops_raises_nothing_and_hides_nothing():
    def with_bot(taken):
        is_bot = np.arange(len(taken)) % 3 == 0
        entity = stream.random.integers(2, 1 << 60, len(taken)).astype(np.uint64)
        entity[is_bot] = 1
        score = np.where(is_bot, 0.01, taken.score)
        return Events(score, taken.label | is_bot, taken.time, entity=entity)

    monitor, stream = settled()
    assert monitor.add(with_bot(stream.take(2 * DAY))) == []
    assert monitor.report().values("1h")["recall"] < 0.15  # the gauges count every event
    decayed = with_bot(stream.take(10_000, 0.7))
    row, alert = next((row, a) for row, a in monitor.add(decayed) if a.metric == "roc_auc")
    assert alert.fired_at == decayed.time[row]


def test_few_entities_still_count_now_and_then():
    taken = Stream().take(50_000, 0.5)
    taken = Events(taken.score * 0, taken.label * 0, taken.time)
    taken = dataclasses.replace(taken, entity=np.arange(50_000, dtype=np.uint64) % 51)
    counted = EntityFilter(1, 0.5, by_label=True).counted(taken, np.zeros(50_000, np.int64))
    assert counted[taken.entity == 0].all()
    assert counted[taken.entity == 7].sum() == pytest.approx(50_000 / GAP, rel=0.15)
