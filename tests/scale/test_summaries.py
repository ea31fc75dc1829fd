"""What summaries keep of their events, against scikit-learn and the single daemon's monitor."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monitor.core.monitor import Monitor
from monitor.events import SECOND, UNLABELLED, Coded, Events
from monitor.scale.summarised import SummarisedMonitor
from monitor.scale.summary import Summary, UnreadableSummaryError, WorkerProgress, fingerprint
from monitor.stats.sums import AUC, COUNT, FN, FP, START, TN, TP
from tests.scale.helpers import CAUGHT_UP, summary, through_workers
from tests.support import truth
from tests.support.streams import Stream, settings

KAFKA_LIMIT = 1_000_000


def report(kind, chosen, events):
    monitor = kind(chosen)
    monitor.add(events)
    return monitor.report()


@pytest.mark.parametrize("size", [9_000, 150_000])
@pytest.mark.parametrize("shape", truth.SHAPES)
def test_confusion_is_exact_and_auc_is_close(shape, size):
    score, label, threshold = truth.shaped(shape, size)
    events = replace(Stream(rate=100_000).take(size), score=score, label=label)
    chosen = settings(threshold=threshold)
    rows = through_workers(chosen, events, workers=1 if size < 10_000 else 3)
    sums = report(SummarisedMonitor, chosen, rows).overall.windows["1h"].sums[0]
    assert sums[[TN, FP, FN, TP]].tolist() == truth.confusion(score, label, threshold)
    assert sums[AUC] == pytest.approx(roc_auc_score(label, score), abs=1e-4)
    assert len(rows) <= 2 * 3 * 4096


def test_segments_keep_their_own_counts_and_auc():
    events = Stream(rate=400_000).take(400_000, segments=["big"] * 20 + list(map(str, range(20))))
    chosen = settings(segment_by=["country"])
    got = report(SummarisedMonitor, chosen, through_workers(chosen, events))
    overall = got.overall.windows["1h"].sums[0, AUC]
    assert overall == pytest.approx(roc_auc_score(events.label, events.score), abs=1e-4)
    names = np.array(events.segment.values)[events.segment.codes, 0]
    assert len(got.slots) == 21
    for (name,), slot in got.slots.items():
        own, sums = events[names == name], got.segments.windows["1h"].sums[slot]
        assert sums[[TN, FP, FN, TP]].tolist() == truth.confusion(own.score, own.label)
        assert sums[AUC] == pytest.approx(roc_auc_score(own.label, own.score), abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_time_windows_hold_what_the_single_daemons_hold(seed):
    """With weights, some of them zero, unlabelled events, and panes that are no whole seconds."""
    random = np.random.default_rng(seed)
    events = Stream(seed, rate=random.choice([0.5, 300, 30_000])).take(40_000, segments=3)
    weight = [None, random.integers(0, 3, 40_000) * 1.0, random.lognormal(size=40_000)][seed % 3]
    label = np.where(random.random(40_000) < 0.3, UNLABELLED, events.label).astype(np.int8)
    events = replace(events, weight=weight, label=label)
    chosen = settings(windows=["3s", "45s", "1h"], segment_by=["country"])
    got = report(SummarisedMonitor, chosen, through_workers(chosen, events))
    wanted = report(Monitor, chosen, events)
    assert got.counters == wanted.counters
    for window in chosen.windows:
        for track in ("overall", "predictions"):
            ours, theirs = (getattr(r, track).windows[window].sums[0] for r in (got, wanted))
            assert ours[COUNT] == theirs[COUNT]
            assert ours[:START] == pytest.approx(theirs[:START], rel=1e-9)
        for key, slot in got.slots.items():
            theirs = wanted.segments.windows[window].sums[wanted.slots[key]]
            assert got.segments.windows[window].sums[slot, :START] == pytest.approx(theirs[:START])


def test_count_windows_move_by_whole_summaries_and_are_saved():
    chosen, stream = settings(windows=[100, 2500], segment_by=["country"]), Stream(rate=1000)
    monitor, events = SummarisedMonitor(chosen), stream.take(10_000, segments=2)
    for start in range(0, 10_000, 2000):
        monitor.add(through_workers(chosen, events[start : start + 2000]))
    restored = SummarisedMonitor(chosen)
    assert restored.restore(monitor.snapshot()) == []
    for got in monitor.report(), restored.report():
        for window, size in ("100", 1000), ("2500", 3000):
            sums, last = got.overall.windows[window].sums[0], events[-size:]
            assert sums[[TN, FP, FN, TP]].tolist() == truth.confusion(last.score, last.label)
            assert sums[AUC] == pytest.approx(roc_auc_score(last.label, last.score), abs=1e-4)
        assert got.segments.windows["100"].sums[:, COUNT].sum() == 1000


def test_a_baseline_ends_between_summaries():
    """A quiet second leaves a step open, which must not close on the next one's lowest scores."""
    chosen, stream, parts = settings(baseline={"learn": 200}), Stream(prevalence=0.5), []
    for size in (40, 8000, 8000, 8000):
        stream.rate = size
        parts.append(stream.take(size))
    rows = through_workers(chosen, Events.concat(parts))
    sums = report(SummarisedMonitor, chosen, rows).overall.baselines.sums[0]
    learned = Events.concat(parts[:2])
    assert sums[[TN, FP, FN, TP]].tolist() == truth.confusion(learned.score, learned.label)


@pytest.mark.parametrize("segments", [None, 4])
def test_bursts_raise_no_alert_and_decay_does(segments):
    chosen, stream = settings(segment_by=["country"] if segments else []), Stream(3)
    monitor = SummarisedMonitor(chosen)

    def run(auc):
        fired = set()
        for size in [40, 8000] * 25:
            stream.rate = size
            rows = through_workers(chosen, stream.take(size, auc, segments), 1, 1)
            fired |= {alert.metric for _, alert in monitor.add(rows) if not alert.segment}
            assert auc < 0.85 or not monitor.report().firing
        return fired

    assert run(0.85) == set()
    assert "roc_auc" in run(0.75)


def many_ids():
    events = Stream(rate=10_000).take(8000)
    names = [(f"{i:\N{GRINNING FACE}>256}",) for i in range(8000)]
    return replace(events, segment=Coded(np.arange(8000, dtype=np.int32), names))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Stream(rate=1e6).take(200_000, segments=1000),
        many_ids,
        lambda: Stream(rate=1 / 2000, start=1_500_000_000).take(60_000, segments=2),
    ],
    ids=["1000 segments", "ids as segments", "four sparse years"],
)
def test_large_summaries_are_split_under_kafkas_limit(make):
    events, chosen = make(), settings(segment_by=["country"])
    messages = list(summary(chosen, events, filtered=5, rejected={"malformed": 2}).messages())
    assert len(messages) > 1 and max(map(len, messages)) < KAFKA_LIMIT
    parts = [Summary.decode(message) for message in messages]
    assert sum(part.records for part in parts) == len(events) + 7
    names = {name for part in parts for name in part.rows.segment.values}
    assert names == set(events.segment.values)
    for part, later in pairwise(parts):
        assert part.progress.watermark <= later.rows.time[0]
    assert parts[-1].progress == CAUGHT_UP


def test_any_damage_is_noticed():
    (message,) = summary(settings(), Stream().take(5)).messages()
    assert Summary.decode(message).rows.time[0] % SECOND == 0
    flipped = [message[:i] + bytes([b ^ 1]) + message[i + 1 :] for i, b in enumerate(message)]
    for damaged in [*flipped, *(message[:i] for i in range(len(message))), b'{"score": 1}']:
        reason = "summary_version" if damaged is flipped[3] else "damaged_summary"
        with pytest.raises(UnreadableSummaryError, match=reason):
            Summary.decode(damaged)


@pytest.mark.parametrize("column, value", [("score", np.nan), ("weight", -1), ("label", 2)])
def test_impossible_rows_are_refused(column, value):
    made = summary(settings(), Stream().take(5))
    getattr(made.rows, column)[2] = value
    with pytest.raises(UnreadableSummaryError):
        Summary.decode(next(made.messages()))


def test_the_fingerprint_follows_what_workers_apply_and_nothing_else():
    theirs = [{"threshold": 0.6}, {"positive_label": "no"}, {"where": {"a": "b"}}, {"topic": "u"}]
    theirs += [{"segment_by": ["a"]}, {"fields": {"weight": "w"}}, {"fields": {"label": "y"}}, {}]
    theirs += [{"fields": {"version": "v"}}]
    assert len({fingerprint(settings(**keys)) for keys in theirs}) == len(theirs)
    exporters = settings(windows=["2h"], max_segments=5, baseline={"id": "new"})
    assert fingerprint(exporters) == fingerprint(settings())


# Written by a worker of the first release.
VERSION_1 = bytes.fromhex(
    "53575301dad8c35498a16dcfa3b827524f5415209404920103cf00060a24182d8240c30581a96d616c666f726d65"
    "64029291a2444591a25553c45acdccccccccccec3f0100401e18240a0600000000000000f03f000000000000f03f"
    "000000000000f03f000000009a9999999999c93f0000401e18240a06000000000000000040000000000000004000"
    "0000000000004001000000a167"
)


def test_a_summary_of_the_first_release_is_read():
    chosen = settings(
        segment_by=["country"],
        where={"model": ["b", "a"], "env": "prod"},
        positive_label="fraud",
        threshold=0.4,
        fields={"timestamp": "ts"},
    )
    found = Summary.decode(VERSION_1)
    assert (found.monitor, found.group, found.fingerprint) == ("m", "g", fingerprint(chosen))
    assert found.progress == WorkerProgress(4, (1, 3), 1_700_000_001 * SECOND, True)
    assert (found.filtered, found.rejected, found.skew) == (5, {"malformed": 2}, 0)
    rows = found.rows
    names = [rows.segment.values[code] for code in rows.segment.codes]
    assert list(zip(names, rows.score, rows.label, rows.count, strict=True)) == [
        (("DE",), 0.9, 1, 1),
        (("US",), 0.2, 0, 2),
    ]


def test_versions_travel_through_workers():
    chosen = settings(segment_by=["country"], fields={"version": "model"})
    events = Stream(rate=1000).take(8000, segments=4)
    pairs = [("DE", "v1"), ("DE", "v2"), ("US", "v1"), ("US", "v2")]
    events = replace(events, segment=Coded(events.segment.codes, pairs))
    got = report(SummarisedMonitor, chosen, through_workers(chosen, events))
    assert (set(got.slots), set(got.versions.serving)) == ({("DE",), ("US",)}, {"v1", "v2"})
    own = events[events.segment.codes % 2 == 1]
    sums = got.versions.quality.windows["1h"].sums[got.versions.judged["v2"]]
    assert sums[[TN, FP, FN, TP]].tolist() == truth.confusion(own.score, own.label)
