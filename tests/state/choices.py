"""Random configs that `check` accepts, each a step away from the last."""

import copy

from monitor.config.rules import check_monitors
from monitor.errors import InputError
from tests.support.streams import settings

JOIN = {"topic": "labels", "wait": "20m", "mature_after": "5m", "fields": {"timestamp": "ts"}}
RETRACTING = JOIN | {"retract": {"label": "0"}}
FIRST = {"fields": {"timestamp": "ts", "id": "id"}, "segment_by": ["a"]}

# By dotted key. None leaves the key out.
CHOICES = {
    "fields.score": [None, "other"],
    "fields.label": [None, "flipped", "absent"],
    "fields.timestamp": [None, "ts", "ts2"],
    "fields.weight": [None, "weight"],
    "fields.id": ["id", "id2"],
    "fields.entity": [None, "user"],
    "fields.version": [None, "model", "b"],
    "fields.score_of": [None, None, "flipped"],
    "defaults.label": [None, "0"],
    "defaults.score": [None, 0.0],
    "where": [None, {"model": "a"}, {"model": ["a", "b"]}, {"model": "typo"}],
    "positive_label": [None, "1", "0"],
    "threshold": [None, 0.3, 5],
    "segment_by": [None, ["a"], ["b"], ["a", "b"], ["b", "a"], ["id"]],
    "max_segments": [None, 1, 3, 20],
    "segment_metrics": [None, ["f1"]],
    "segment_intervals": [None, True],
    "compare": [None, ["a0", "a1"]],
    "challengers": [None, {"new": "other"}, {"new": "other", "same": "score"}],
    "windows": [None, [100], ["10m"], [20_000, 50, "7d"]],
    "baseline.learn": [None, 1000, "30m"],
    "baseline.id": [None, "second"],
    "baseline.values": [None, {"roc_auc": 0.9}, {"recall": 0.99}],
    "baseline.file": [None, "FILE"],
    "alerts.metrics": [None, [], ["average_precision", "f1"], ["prevalence", "recall"]],
    "alerts.floor": [None, {"roc_auc": 0.8}, {"false_positive_rate": 0.01}],
    "alerts.min_drop": [None, {"roc_auc": 0.2}],
    "alerts.false_alarm_every": [None, "1d"],
    "alerts.no_data_after": [None, "1s"],
    "labels": [None, JOIN, JOIN | {"missing": "negative"}, JOIN | {"wait": "2h"}, RETRACTING],
}


def changed(random, keys, baseline_file):
    """`keys` with one to three settings chosen anew."""
    while True:
        new = copy.deepcopy(keys)
        for path in random.sample(sorted(CHOICES), random.randint(1, 3)):
            *parent, name = path.split(".")
            place = new.setdefault(parent[0], {}) if parent else new
            place.pop(name, None)
            if (value := random.choice(CHOICES[path])) is not None:
                place[name] = str(baseline_file) if value == "FILE" else value
        try:
            check_monitors([settings(**new)])
        except InputError:
            continue
        if new != keys:
            return new


def write_baseline_file(path, documents):
    rows = zip(*documents.values(), strict=True)
    lines = [",".join(documents), *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines) + "\n")
    return path
