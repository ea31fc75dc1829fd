"""The label join in the real daemon, with a broker on a socket."""

import subprocess
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.labels.helpers import ALL, DAY, HOUR, confusion, offline, scored, told
from tests.labels.outage import BACK, END, LABELS, MISSED, PREDICTIONS, STOP
from tests.support import truth
from tests.support.daemon import Daemon, scorewatch
from tests.support.needs import program
from tests.support.streams import START

TIMED = {"timestamp": "ts"}


def monitor(name="m", fields=(), label_fields=(), keys=(), **labels):
    labels = {"topic": "labels", "fields": dict(label_fields), **labels}
    own = {"name": name, "topic": "scored", "fields": dict(fields), "windows": [int(ALL)]}
    return own | {"labels": labels, **dict(keys)}


def send(broker, topic, frame, **options):
    """The id is both a number in the value and text in the key."""
    values = frame.drop(columns=["sent", "truth"], errors="ignore").to_dict("records")
    broker.send(topic, values, keys=frame.id.astype(str), **options)


def messy(size):
    """Two model versions score each id. Rows repeat, and labels change, come late or stray."""
    random, first = np.random.default_rng(0), scored(size, 2 * DAY)
    second = first.assign(score=first.score * random.uniform(0.5, 1.5, size), ts=first.ts + 1)
    predictions = pd.concat([first.assign(version="a"), second.assign(version="b")])
    predictions["w"] = random.choice([0.5, 1, 4], len(predictions))
    predictions["next"] = predictions.score + predictions.truth / 10
    group = random.choice(["plain", "none", "late", "corrected"], size, p=[0.7, 0.1, 0.1, 0.1])
    labels = [
        told(first[group == "plain"], (2, HOUR)),
        told(first[group == "late"], (2 * HOUR, 3 * HOUR)),
        told(first[group == "corrected"], 10).assign(label=lambda f: 1 - f.label),
        told(first[group == "corrected"], 500),
        told(first[:77], 5).assign(id=lambda f: f.id + 10**7),
    ]
    repeated = [predictions, predictions[::10]], [*labels, labels[0][::10]]
    shuffled = [pd.concat(frames).sample(frac=1, random_state=0) for frames in repeated]
    return *shuffled, Counter(group.tolist())


def assert_clean(scrape):
    series = [(s.name, *sorted(s.labels.items())) for s in scrape.samples]
    assert len(series) == len(set(series))
    command = [program("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=scrape.text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_shuffled_stream_and_kill_9_give_the_offline_join(tmp_path, broker):
    predictions, labels, groups = messy(6000)
    keys = {"segment_by": ["version"], "compare": ["a", "b"], "challengers": {"next": "next"}}
    join = {"wait": "6h", "mature_after": "1h", "label_fields": TIMED, "keys": keys}
    monitors = [
        monitor("by field", {**TIMED, "id": "id", "weight": "w"}, **join),
        monitor("by key", TIMED, missing="negative", **join),
    ]
    is_early = predictions.ts < START + DAY, labels.ts < START + DAY
    send(broker, "scored", predictions[is_early[0]])
    send(broker, "labels", labels[is_early[1]])
    with Daemon(tmp_path, broker, monitors) as daemon:
        early = daemon.when(
            lambda s: (
                (s("matured_timestamp_seconds", monitor="by key") or 0) > START + 22 * HOUR
                and s("provisional_recall", monitor="by key")
            )
        )
        assert early("pending_predictions", monitor="by key") > 0
        end = {"id": 10**9, "ts": START + 4 * DAY}  # a last pair, so that all others expire
        send(broker, "labels", pd.concat([labels[~is_early[1]], labels[:1].assign(**end)]))
        send(
            broker, "scored", pd.concat([predictions[~is_early[0]], predictions[:1].assign(**end)])
        )
        daemon.kill()
        daemon.start().counted(12_001, monitor="by key")
        daemon.kill()
        scrape = daemon.start().when(
            lambda s: (
                [x.value for x in s.all("pending_predictions")] == [1, 1]
                and s("labels_orphaned_total", monitor="by key")
            )
        )
    weighted = offline(predictions, labels, HOUR, START + 3 * DAY)
    filled = offline(predictions, labels, HOUR, START + 3 * DAY, "negative").drop(columns="w")
    for name, frame in ("by field", weighted), ("by key", filled):
        own, weight = {"monitor": name}, frame.get("w")
        assert scrape.confusion(ALL, **own) == confusion(frame)
        expected = truth.metrics(frame.score, frame.label, weight=weight)
        assert scrape("roc_auc", **own) == pytest.approx(expected["roc_auc"], abs=1e-4)
        challenger = truth.metrics(frame.next, frame.label, weight=weight)
        versions = {}
        for version, rows in frame.groupby("version"):
            assert scrape.confusion(ALL, "segment_", version=version, **own) == confusion(rows)
            versions[version] = truth.metrics(rows.score, rows.label, weight=rows.get("w"))
        for metric in ("roc_auc", "precision", "recall"):
            for other, paired, difference in [
                ("next", "true", challenger[metric] - expected[metric]),
                ("b", "false", versions["b"][metric] - versions["a"][metric]),
            ]:
                low, value, high = (
                    scrape(
                        f"challenger_{metric}_difference{end}",
                        challenger=other,
                        paired=paired,
                        **own,
                    )
                    for end in ("_lower", "", "_upper")
                )
                assert low < value < high and value == pytest.approx(difference, abs=1e-3)
        assert scrape("events_duplicate_total", **own) == 1200
        assert scrape("labels_total", **own) == len(labels) + 1
        assert scrape("labels_duplicate_total", **own) == labels.duplicated().sum()
        assert scrape("labels_corrected_total", **own) == groups["corrected"]
        assert scrape("labels_late_total", **own) == groups["late"]
        assert scrape("labels_orphaned_total", **own) == 77
        assert scrape("label_coverage_ratio", **own) == pytest.approx(0.8, abs=0.02)
        assert scrape("label_delay_seconds_count", **own) > 5000
        assert scrape("estimated_roc_auc", **own) > 0.7
    assert_clean(early)
    assert_clean(scrape)


def test_history_whose_labels_have_no_time_is_played_into_a_running_daemon(tmp_path, broker):
    predictions = scored(6000, 10 * DAY)
    labels = told(predictions[predictions.truth == 1], 0).drop(columns="ts")
    monitors = [monitor(fields=TIMED, wait="1d", mature_after="1h", missing="negative")]
    with Daemon(tmp_path, broker, monitors) as daemon:
        daemon.ready()
        send(broker, "scored", predictions)
        waiting = daemon.counted(6000)
        assert waiting("paging_starts_timestamp_seconds") == START + HOUR
        assert waiting("pending_predictions") == 6000
        for part in labels[::2], labels[1::2]:
            before = daemon.scrape()("labels_total")
            send(broker, "labels", part)
            daemon.when(lambda s, before=before: s("labels_total") > before)
        scrape = daemon.when(lambda s: s("pending_predictions") < 30)
        assert "Until then nothing pages" in daemon.log
    judged = predictions[predictions.ts <= scrape("matured_timestamp_seconds")]
    assert scrape.confusion(ALL) == confusion(judged, "truth")


def test_a_live_feed_stalls_and_comes_back(tmp_path, broker):
    keys = {"alerts": {"no_data_after": "3s"}}
    predictions, sent, labelled = scored(200_000, 1), 0, 0

    def stream(condition, with_labels):
        def step(scrape):
            nonlocal sent, labelled
            now = [time.time() * 1000] * len(predictions)  # however slow this machine is
            send(broker, "scored", predictions[sent : sent + 100], times_ms=now)
            sent += 100
            if with_labels:
                due, labelled = predictions[labelled:sent], sent
                send(broker, "labels", told(due[due.truth == 1], 0), times_ms=now)
            return condition(scrape)

        return daemon.when(step)

    with Daemon(tmp_path, broker, [monitor(wait="2s", missing="negative", keys=keys)]) as daemon:
        daemon.ready()
        stream(lambda s: s("events_labelled_total"), True)
        stream(lambda s: s("alert_firing", metric="labels_stalled"), False)
        missed = sent
        scrape = stream(lambda s: s("events_labelled_total") > missed, True)
        assert "alert resolved: labels_stalled" in daemon.log
    judged = predictions[: int(scrape("events_labelled_total"))]
    assert scrape.confusion(ALL) == confusion(judged, "truth")
    assert not {"roc_auc", "precision", "recall"} & set(scrape.by("metric", "alert_firing"))


def test_a_backlog_with_a_stall_and_then_with_half_the_labels(tmp_path, broker):
    labels = LABELS[~MISSED & ((LABELS.ts < END - 4 * HOUR) | (LABELS.id % 2 == 0))]
    is_early = PREDICTIONS.ts < END - 4 * HOUR, labels.ts < END - 4 * HOUR
    send(broker, "scored", PREDICTIONS[is_early[0]])
    send(broker, "labels", labels[is_early[1]])
    monitors = [monitor(fields=TIMED, label_fields=TIMED, wait="1h", missing="negative")]
    with Daemon(tmp_path, broker, monitors) as daemon:
        early = daemon.when(lambda s: (s("matured_timestamp_seconds") or 0) > END - 5.1 * HOUR)
        assert "are not judged" in daemon.log and "firing: precision" not in daemon.log
        send(broker, "scored", PREDICTIONS[~is_early[0]])
        send(broker, "labels", labels[~is_early[1]])
        late = daemon.when(lambda s: s("monitor_problem", cause="labels_missing"))
        daemon.logged("check every producer of topic labels")
    first, last = labels.ts[labels.ts < STOP].max() - 2047, labels.ts[labels.ts > BACK].min()
    judged = PREDICTIONS[PREDICTIONS.ts <= early("matured_timestamp_seconds")]
    assert early.confusion(ALL) == confusion(judged[~judged.ts.between(first, last)], "truth")
    assert early.by("cause", "monitor_problem") == {"labels_in_doubt": 1}
    assert late("explained_drop_firing", metric="precision", cause="prevalence")


def test_an_alert_amid_fewer_positives_points_to_the_label_producers(tmp_path, broker):
    labels = told(PREDICTIONS, 1)
    is_late = PREDICTIONS.ts > END - 10 * HOUR
    send(broker, "scored", PREDICTIONS)
    send(broker, "labels", labels[~(is_late & (labels.label == 1) & (labels.id % 5 > 0))])
    monitors = [monitor(fields=TIMED, label_fields=TIMED, wait="1h")]
    with Daemon(tmp_path, broker, monitors) as daemon:
        scrape = daemon.when(lambda s: s("monitor_problem", cause="labels_missing"))
    assert scrape("label_coverage_ratio") < 0.95
    assert scrape("explained_drop_firing", metric="precision", cause="prevalence")


def test_a_silent_label_partition_is_named_and_the_model_is_not_blamed(tmp_path, broker):
    send(broker, "scored", PREDICTIONS[PREDICTIONS.ts < BACK])
    for partition, labels in LABELS.groupby(LABELS.id % 3):
        own = labels[labels.ts < (STOP if partition == 2 else BACK)]
        send(broker, "labels", own, partition=partition)
    monitors = [monitor(fields=TIMED, label_fields=TIMED, wait="1h", missing="negative")]
    with Daemon(tmp_path, broker, monitors) as daemon:
        daemon.logged("labels have stopped in partition 2 of topic labels")
        daemon.when(lambda s: s("alert_firing", metric="labels_stalled"))  # withheld in a backlog
        scrape = daemon.when(lambda s: (s("matured_timestamp_seconds") or 0) > STOP - 1.1 * HOUR)
    judged = PREDICTIONS[PREDICTIONS.ts <= scrape("matured_timestamp_seconds")]
    assert scrape.confusion(ALL) == confusion(judged, "truth")
    assert set(scrape.by("metric", "alert_firing")) == {"labels_stalled"}


def test_wrong_id_fields_are_named(tmp_path, broker):
    predictions = scored(200, HOUR).rename(columns={"sent": "order_id"})
    send(broker, "scored", predictions)
    send(broker, "labels", told(predictions, 5))
    monitors = [
        monitor("good", wait="1d"),
        monitor("misspelt", {"id": "id"}, {"id": "idd"}, wait="1d"),
        monitor("unrelated", {"id": "order_id"}, {"id": "id"}, wait="1d"),
    ]
    with Daemon(tmp_path, broker, monitors) as daemon:
        checked = scorewatch("check", "--config", daemon.path, "--connect")
        daemon.logged("unrelated: no label has met a prediction")
        scrape = daemon.ready()
    assert "no value in 'idd'" in daemon.log and "Did you mean 'id'?" in daemon.log
    assert scrape("labels_rejected_total", monitor="misspelt", reason="missing_id") == 200
    assert scrape.by("cause", "monitor_problem", monitor="good") == {}
    assert scrape.by("cause", "monitor_problem", monitor="misspelt") == {"labels_rejected": 1}
    positives = predictions.truth.sum()
    assert f"200 read: {positives} positive, {200 - positives} negative" in checked.stdout
    assert "Did you mean 'id'?" in checked.stdout
    assert checked.returncode == 1 and "settings of misspelt" in checked.stderr
