"""What `check --connect` shows of a topic."""

import numpy as np
import yaml
from sklearn.metrics import roc_auc_score

from monitor.cli.main import main
from tests.support.brokers import Mock
from tests.support.streams import Stream

MONITOR = {
    "name": "m",
    "topic": "t",
    "fields": {"score": "p.1", "weight": "w"},
    "baseline": {"learn": 5000, "values": {"recall": 0.7}},
    "challengers": {"v2": "v2", "v3": "misspelt"},
}


def test_it_shows_weights_metrics_and_challengers(tmp_path, capsys):
    events, weight = Stream().take(300), 1 + np.arange(300) % 4
    rows = zip(events.score.tolist(), events.label.tolist(), weight.tolist(), strict=True)
    path = tmp_path / "config.yaml"
    with Mock() as broker:
        broker.create_topic("t")
        broker.send("t", [{"p": [1 - s, s], "v2": s, "label": y, "w": w} for s, y, w in rows])
        kafka = {"bootstrap_servers": broker.address}
        path.write_text(yaml.safe_dump({"kafka": kafka, "monitors": [MONITOR]}))
        assert main(["check", "--config", str(path), "--connect"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    for words in [
        "score from 'p.1', label from 'label', time from the Kafka record, weight from 'w'",
        "baseline recall 0.7; others learned from the first 5,000 events",
        "weights 1 to 4",
        f"roc_auc {roc_auc_score(events.label, events.score, sample_weight=weight):.3f}",
        "v2: 300 events have a score",
        "v3: 0 events have a score in 'misspelt'",
    ]:
        assert words in shown
