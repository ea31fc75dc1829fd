"""The shipped recipes for KServe and Debezium, through Apache Kafka and a crash, and in files."""

import json
import time
from functools import partial
from pathlib import Path

import confluent_kafka
import numpy as np
import pytest
import yaml
from sklearn.metrics import confusion_matrix, roc_auc_score

from monitor.cli.main import main
from tests.support.daemon import Daemon
from tests.support.streams import binormal

CONFIG = Path(__file__).parents[2] / "config"
HOUR = 3600
DAY = 86_400
SIZE = 900
SCORE, LABEL = binormal(np.random.default_rng(0), SIZE, prevalence=0.3)
SCORE = SCORE.clip(0, 1)
TIMES = np.arange(SIZE) * 1200
REQUEST = np.repeat(np.arange(SIZE // 3), np.resize([1, 2, 3, 4, 5], SIZE // 3))
IS_DELETED = np.arange(SIZE) % 5 == 0  # these were given the wrong label first


def recipe(name):
    (monitor,) = yaml.safe_load((CONFIG / name).read_text())["monitors"]
    return monitor | {"windows": [10_000]}


def kserve(start):
    """(topic, time, key, headers, value): requests of one to five instances, and their labels."""
    for number in range(SIZE // 3):
        rows = np.flatnonzero(number == REQUEST)
        at = start + number * HOUR
        request = {"instances": [[6.8, 2.8]] * len(rows)}
        response = {"predictions": [[1 - score, score] for score in SCORE[rows].tolist()]}
        for kind, value in ("request", request), ("response", response):
            headers = {
                "ce_specversion": "1.0",
                "ce_id": f"request-{number}",
                "ce_type": f"org.kubeflow.serving.inference.{kind}",
                "ce_inferenceservicename": "churn",
            }
            yield "kserve.logs", at, None, headers, value
        labels = {"request_id": f"request-{number}", "labels": LABEL[rows].tolist()}
        yield "churn.labels", at + 60, None, {}, labels


def debezium(start):
    for id, (score, label) in enumerate(zip(SCORE.tolist(), LABEL.tolist(), strict=True)):
        at = start + int(TIMES[id])
        yield "fraud.scored", at, None, {}, {"transaction_id": id, "score": score, "ts": at}
        key = {"transaction_id": id}
        row = key | {"is_fraud": bool(label ^ IS_DELETED[id])}
        changes = [{"op": "c", "before": None, "after": row}]
        if IS_DELETED[id]:
            changes += [{"op": "d", "before": key, "after": None}, None]
        for step, change in enumerate(changes):
            when = at + 60 + step * (id % 2)  # some are deleted in the same millisecond
            value = change and change | {"source": {"ts_ms": when * 1000}}
            yield "bank.public.verdicts", when, json.dumps(key), {}, value


def produce(kafka, records):
    producer = confluent_kafka.Producer(kafka.connection())
    for topic, at, key, headers, value in records:
        text = value and json.dumps(value)
        producer.produce(topic, text, key, timestamp=at * 1000, headers=headers)
    assert producer.flush(60) == 0


def has_matured(name, until, scrape):
    return (scrape("matured_timestamp_seconds", monitor=name) or 0) >= until


def cells(rows):
    return confusion_matrix(LABEL[rows], SCORE[rows] >= 0.5).ravel().tolist()


def test_both_recipes_equal_scikit_learn_after_a_crash(tmp_path, kafka, capsys):
    start = int(time.time()) - SIZE // 3 * HOUR
    records = sorted([*kserve(start), *debezium(start)], key=lambda record: record[1])
    for topic in {record[0] for record in records}:
        kafka.create_topic(topic, 2, **{"retention.ms": "-1"})
    monitors = [recipe("kserve.yaml"), recipe("debezium-labels.yaml")]
    produce(kafka, records[:-300])
    with Daemon(tmp_path, kafka, monitors) as daemon:
        daemon.when(lambda scrape: scrape("labels_corrected_total", monitor="fraud"))
        daemon.kill()
        produce(kafka, records[-300:])
        daemon.start()
        expected = {"churn": (REQUEST * HOUR, True), "fraud": (TIMES, ~IS_DELETED)}
        for name, (times, has_label) in expected.items():
            scrape = daemon.when(partial(has_matured, name, start + 5 * DAY))
            rows = has_label & (start + times <= scrape("matured_timestamp_seconds", monitor=name))
            assert scrape.confusion("10000", monitor=name) == cells(rows)
            auc = scrape("roc_auc", monitor=name, window="10000")
            assert auc == pytest.approx(roc_auc_score(LABEL[rows], SCORE[rows]), abs=1e-9)
            assert scrape("events_total", monitor=name) == SIZE
            assert scrape("events_duplicate_total", monitor=name) == 0
        assert scrape.by("reason", "events_rejected_total") == {}
        assert scrape.by("reason", "labels_rejected_total") == {"tombstone": IS_DELETED.sum()}

    labels = {"topic": "bank.public.verdicts", "wait": "1d"}
    daemon.config["monitors"] = [{"name": "m", "topic": "kserve.logs", "labels": labels}]
    daemon.write_config()
    assert main(["check", "--config", str(daemon.path), "--connect"]) == 1
    shown = capsys.readouterr().out
    assert 'fields: {score: "predictions.*.1"}' in shown
    assert "{label: after.is_fraud, id: after.transaction_id, timestamp: source.ts_ms}" in shown


def test_replay_reads_deletes_from_a_file(tmp_path, capsys):
    records = sorted(debezium(1_700_000_000), key=lambda record: record[1])
    for topic in "fraud.scored", "bank.public.verdicts":
        lines = [json.dumps(value) for own, *_, value in records if own == topic and value]
        (tmp_path / topic).write_text("\n".join(lines))
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"monitors": [recipe("debezium-labels.yaml")]}))
    files = [tmp_path / "fraud.scored", "--labels", tmp_path / "bank.public.verdicts"]
    assert main(["replay", "--json", "--config", *map(str, [config, *files])]) == 0
    confusion = json.loads(capsys.readouterr().out)["windows"]["10000"]["confusion"]
    rows = ~IS_DELETED & (TIMES[-1] - 7 * DAY >= TIMES)
    assert [confusion[cell] for cell in ("tn", "fp", "fn", "tp")] == cells(rows)
