"""The README's quick start, on Apache Kafka, against scikit-learn."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn import metrics

from tests.support.daemon import Daemon, scorewatch
from tests.support.streams import binormal

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def test_the_quick_start_gives_scikit_learns_figures(kafka, tmp_path):
    text = re.search(r"(?s)cat > scorewatch.yaml <<'END'\n(.*?)\nEND", README)[1]
    text = text.replace("localhost:9092", kafka.address)
    (tmp_path / "scorewatch.yaml").write_text(text)
    config = yaml.safe_load(text)
    topic = config["monitors"][0]["topic"]
    score, label = binormal(np.random.default_rng(0), 30_000)
    kafka.create_topic(topic, 3)
    pairs = zip(score.tolist(), label.tolist(), strict=True)
    kafka.send(topic, [{"score": one, "label": its_label} for one, its_label in pairs])

    check, run = (
        shlex.split(re.search(rf"(?m)^scorewatch ({name} .*)", README)[1], comments=True)
        for name in ("check", "run")
    )
    checked = scorewatch(*check, cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert run == ["run", "--config", "scorewatch.yaml"]  # which is how `Daemon` starts it

    daemon = Daemon(tmp_path, kafka, [])
    daemon.config = config | {"listen": daemon.config["listen"]}
    with daemon:
        scrape = daemon.ready()
        assert daemon.get("/")[0] == 200
    flagged = score >= 0.5
    assert scrape.confusion("24h") == metrics.confusion_matrix(label, flagged).ravel().tolist()
    for name, expected, tolerance in [
        ("precision", metrics.precision_score(label, flagged), 1e-12),
        ("recall", metrics.recall_score(label, flagged), 1e-12),
        ("roc_auc", metrics.roc_auc_score(label, score), 1e-4),  # the README's promise
    ]:
        assert scrape(name, window="24h") == pytest.approx(expected, abs=tolerance)
