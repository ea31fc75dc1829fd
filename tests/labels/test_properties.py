"""For any history, a stray time, a pause or a restart changes nothing, or a problem names it."""

import numpy as np
import pandas as pd
import pytest

from monitor.events import SECOND
from monitor.stats.metrics import METRICS
from tests.labels.helpers import DAY, HOUR, Rig, scored, told
from tests.support import truth
from tests.support.streams import START

SEEDS = pytest.mark.parametrize("seed", range(12))
SIZE = 20_000
PIECES = 8
NOW = START + 100 * DAY


class History:
    """Some days of predictions and labels, in pieces as a job would upload them."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.span = int(random.choice([DAY, 2 * DAY, 10 * DAY]))
        self.decays = bool(seed % 2)
        auc = np.where(np.arange(SIZE) < 0.7 * SIZE, 0.88, 0.6 if self.decays else 0.88)
        self.predictions = scored(SIZE, self.span, seed, auc=auc)
        mature_after = int(random.choice([HOUR // 2, 2 * HOUR]))
        labels = told(self.predictions, (1, int(mature_after * random.uniform(0.05, 1))))
        missing = str(random.choice(["negative", "negative", "ignore"]))
        self.labels = labels[labels.label == 1] if missing == "negative" else labels
        self.labels = self.labels.assign(partition=random.integers(3, size=len(self.labels)))
        if random.random() < 0.4:
            self.labels = self.labels.sample(frac=1, random_state=seed)
        self.join = {
            "wait": f"{mature_after * random.choice([1, 100])}s",
            "mature_after": f"{mature_after}s",
            "missing": missing,
        }
        self.keys = {"baseline": {"learn": f"{self.span // 4}s"}}

    def upload(self, folder, predictions=None, labels=None, between=None):
        """`between` is called with the rig, after one of the pieces."""
        rig = Rig(folder, keys=self.keys, **self.join)
        rig.now = NOW
        frames = [self.predictions if predictions is None else predictions]
        frames += [self.labels if labels is None else labels]
        interrupted = self.random.integers(PIECES - 1)
        for piece in range(PIECES):
            parts = (f[len(f) * piece // PIECES : len(f) * (piece + 1) // PIECES] for f in frames)
            rig.tick(2, *parts)
            if between and piece == interrupted:
                between(rig)
        rig.rest()
        return rig

    def with_strays(self, frame, row, time):
        strays = frame[: self.random.integers(1, 4)].assign(ts=time, id=lambda f: f.id + 10**7)
        return pd.concat([frame[:row], strays, frame[row:]])


def outcome(rig):
    baseline = [rig.report.baseline(METRICS[name]) for name in ("roc_auc", "precision", "recall")]
    return baseline, "roc_auc" in {alert.metric for alert in rig.report.firing}


def assert_same(rig, plain, history):
    baseline, pages = outcome(rig)
    assert baseline == pytest.approx(outcome(plain)[0], abs=0.01)
    assert pages == outcome(plain)[1] == history.decays
    assert history.decays or rig.alerts == []


@SEEDS
@pytest.mark.parametrize("topic", ["predictions", "labels"])
def test_a_stray_time_changes_nothing(tmp_path, seed, topic):
    history = History(seed)
    frame = getattr(history, topic)
    row = 0 if seed % 3 == 0 else history.random.integers(len(frame))
    time = history.random.choice([1, NOW, frame.ts.max() + DAY])
    plain = history.upload(tmp_path / "plain")
    frames = {topic: history.with_strays(frame, row, time)}
    rig = history.upload(tmp_path / "strays", **frames)
    assert_same(rig, plain, history)
    assert rig.lost == [] and rig.matured_until == plain.matured_until


@SEEDS
def test_a_pause_in_an_upload_changes_nothing_or_is_named(tmp_path, seed):
    history = History(seed)
    plain = history.upload(tmp_path / "plain")
    rig = history.upload(tmp_path / "paused", between=Rig.rest)
    if history.labels.ts.is_monotonic_increasing or not rig.lost:
        assert_same(rig, plain, history)
    else:
        (doubt,) = rig.report.labels.doubts
        assert doubt.is_recent and doubt.was_judged and doubt.start == START * SECOND
        assert history.decays or not [alert for alert in rig.report.firing if not alert.is_drift]
        if rig.report.state == "armed":  # on what came after the pause
            first = doubt.end / SECOND
            learned = history.predictions.query(f"{first} < ts <= {first + history.span // 4}")
            precision = truth.metrics(learned.score, learned.truth)["precision"]
            assert rig.report.baseline(METRICS["precision"]) == pytest.approx(precision, abs=0.01)


@SEEDS
def test_a_restart_changes_nothing(tmp_path, seed):
    history = History(seed)
    plain = history.upload(tmp_path / "plain")
    rig = history.upload(tmp_path / "restarted", between=Rig.restart)
    assert_same(rig, plain, history)
    assert rig.lost == [] and rig.confusion == plain.confusion


@SEEDS
def test_a_snapshot_at_any_time_holds_all_of_the_joins_state(tmp_path, seed):
    history = History(seed)
    stop = START + history.random.uniform(0.2, 0.6) * history.span
    labels = history.labels
    is_down = labels.ts.between(stop, stop + history.span / 8)
    labels = labels[~(is_down & ((labels.partition == 0) | (seed % 2 == 0)))]
    rigs = [Rig(tmp_path / name, keys=history.keys, **history.join) for name in "ab"]
    for part in range(1, 9):
        for rig in rigs:
            until = START + history.span * part // 8
            rig.play(history.predictions, labels, until, history.span // 40)
        rigs[0].monitor.refresh_provisional()
        rigs[1].reopen()
    straight, reopened = (rig.monitor.snapshot() for rig in rigs)
    assert all(straight[key] == reopened[key] for key in straight if key.startswith("join/"))
    assert rigs[0].lost and rigs[0].confusion == rigs[1].confusion
