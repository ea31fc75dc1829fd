"""Files to read, and the commands in this process."""

import json
from dataclasses import dataclass

import pandas as pd
import pytest
from sklearn import metrics

from monitor.events import SECOND


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    @property
    def text(self):
        """On one line."""
        assert self.status == 0, self.err
        return " ".join(self.out.split())

    @property
    def refusal(self):
        assert (self.status, self.out) == (2, "")
        return self.err


def frame_of(*parts):
    """Events as the rows of a history file."""
    frames = []
    for events in parts:
        frame = pd.DataFrame(
            {"timestamp": events.time // SECOND, "score": events.score, "label": events.label}
        )
        if events.segment is not None:
            frame["country"] = [events.segment.values[code][0] for code in events.segment.codes]
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def assert_as_scikit_learn(figures, frame, threshold=0.5, weight=None, tolerance=1e-9):
    label, score, options = frame["label"], frame["score"], {"sample_weight": weight}
    tn, fp, fn, tp = metrics.confusion_matrix(label, score >= threshold, **options).ravel()
    assert figures["confusion"] == pytest.approx({"tp": tp, "fp": fp, "fn": fn, "tn": tn}, rel=1e-9)
    expected = {
        "roc_auc": metrics.roc_auc_score(label, score, **options),
        "average_precision": metrics.average_precision_score(label, score, **options),
        "f1": metrics.f1_score(label, score >= threshold, **options),
    }
    found = {name: figures["metrics"][name] for name in expected}
    assert found == pytest.approx(expected, abs=tolerance)
