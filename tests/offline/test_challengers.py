"""The paired test of a file that is read in many pieces, against DeLong's definition."""

import tempfile

import numpy as np
import pytest

from monitor.files import source
from tests.offline.helpers import frame_of
from tests.support.streams import Stream


def delong(frame, names):
    """The difference in AUC and its standard error, from every positive against every negative."""
    positives, negatives = (frame[frame.label == label] for label in (1, 0))
    main, other = (
        np.sign(np.subtract.outer(*(c[n].values for c in (positives, negatives)))) for n in names
    )
    gap, variance = (other - main) / 2, 0
    for wins, own, rest in (gap, positives.w, negatives.w), (gap.T, negatives.w, positives.w):
        placed = np.average(wins, axis=1, weights=rest)
        mean, size = np.average(placed, weights=own), own.sum() ** 2 / (own**2).sum()
        variance += np.average((placed - mean) ** 2, weights=own) / (size - 1)
    return mean, np.sqrt(variance)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_ties_gaps_and_weights(run, write, monkeypatch, is_weighted):
    monkeypatch.setattr(source, "BLOCK", 2000)
    random = np.random.default_rng(0)
    frame = frame_of(Stream(prevalence=0.2).take(1500)).sort_values("label").round(2)
    frame["v2"] = (frame.score + random.normal(0, 0.1, 1500)).round(1).where(frame.index % 7 > 0)
    frame["v3"] = 1 - frame.score
    frame["w"] = random.choice([0, 0.5, 3], 1500) if is_weighted else 1.0
    flags = ["--challenger", "v2", "--challenger", "v3", *["--weight", "w"] * is_weighted]
    found = run("evaluate", write(frame), "--json", *flags).json["challengers"]
    for name in "v2", "v3":
        scored = frame.dropna(subset=name)
        difference, error = delong(scored, ["score", name])
        auc = found[name]["metrics"]["roc_auc"]
        assert (auc["difference"], auc["z"]) == pytest.approx((difference, difference / error))
        assert found[name]["events"] == len(scored)


def test_no_room_for_the_temporary_file(run, write, monkeypatch, tmp_path):
    path = write("score,label,v2\n0.1,0,0.2\n0.9,1,0.7\n")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    done = run("evaluate", path, "--challenger", "v2")
    assert done.status == 1 and "TMPDIR" in done.err
    assert run("evaluate", path).status == 0
