import numpy as np
import pytest
from sklearn.metrics import auc, roc_auc_score, roc_curve

from monitor.export.page.figures import NO_BINS
from monitor.export.page.scores import distribution, sweep
from monitor.stats.counts import Counts
from tests.support.streams import events

SHAPES = {
    "probabilities": (lambda m: 1 / (1 + np.exp(-m)), "linear"),
    "crowded near 0": (lambda m: 1 / (1 + np.exp(9 - 2 * m)), "log-odds"),
    "saturated": (lambda m: (1 / (1 + np.exp(9 - 6 * m))).round(6), "log-odds"),
    "logits": (lambda m: 3 * m - 4, "linear"),
    "credit scores": (lambda m: np.clip(550 + 70 * m, 300, 850).round(), "linear"),
    "amounts": (lambda m: np.exp(2 * m), "log"),
    "five grades": (lambda m: np.clip(m, -2, 2).round(), "linear"),
    "zero or one": (lambda m: (m > 1) * 1.0, "linear"),
    "mostly zero": (lambda m: np.clip(m - 1, 0, None), "log"),
}


def sample(shape, size=50_000):
    random = np.random.default_rng(1)
    label = random.random(size) < 0.1
    return SHAPES[shape][0](random.normal(size=size) + 1.5 * label), label


@pytest.mark.parametrize("shape", SHAPES)
def test_a_thinned_sweep_lies_on_the_roc_curve(shape):
    score, label = sample(shape)
    threshold = np.quantile(score, 0.9)
    found = sweep(Counts.of(events(score, label), threshold).bins, threshold)
    fpr, tpr, thresholds = roc_curve(label, score, drop_intermediate=False)
    rows = np.searchsorted(-thresholds, -np.array(found["thresholds"]))
    assert len(rows) <= 700
    assert found["tp"] == pytest.approx(tpr[rows] * label.sum())
    assert found["fp"] == pytest.approx(fpr[rows] * (~label).sum())
    assert score[score >= threshold].min() in found["thresholds"]
    area = auc([0, *fpr[rows]], [0, *tpr[rows]])
    assert area == pytest.approx(roc_auc_score(label, score), abs=2e-4)


@pytest.mark.parametrize("size", [128, 2048])
@pytest.mark.parametrize("shape", SHAPES)
def test_bars_match_a_histogram_of_the_scores(shape, size):
    score, label = sample(shape)
    found = distribution(Counts.of(events(score, label), 0.5, size).bins, NO_BINS)
    assert found["scale"] == SHAPES[shape][1]
    edges = [-np.inf, *found["edge_scores"][1:-1], np.inf]
    for name, rows in ("positive", label), ("negative", ~label):
        truth = np.histogram(score[rows], edges)[0] / rows.sum()
        assert found["window"][name] == pytest.approx(truth, abs=0.02)
        assert sum(found["window"][name]) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("score", [[0.0], [0.3] * 5, [-1e300, 1e300], [0, 1e-320], [1, 1 + 1e-15]])
def test_odd_scores_still_give_a_whole_class(score):
    found = distribution(Counts.of(events(score, [1] * len(score)), 0.5).bins, NO_BINS)
    assert sum(found["window"]["positive"]) == pytest.approx(1)
    assert found["window"]["negative"] is None
