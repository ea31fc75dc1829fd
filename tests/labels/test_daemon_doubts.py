"""Stray times, pauses and restarts in the real daemon: all is right, or a problem says so."""

import pandas as pd
import pytest

from tests.labels.helpers import ALL, HOUR, confusion
from tests.labels.outage import BACK, END, LABELS, MISSED, PREDICTIONS, STOP
from tests.labels.test_daemon import TIMED, monitor, send
from tests.reliability.quick import quickly
from tests.support.daemon import Daemon
from tests.support.streams import START

JOINED = monitor(fields=TIMED, label_fields=TIMED, wait="1h", missing="negative")
QUALITY = ("roc_auc", "precision", "recall")


@pytest.fixture(autouse=True)
def _quick_ticks():
    with quickly():
        yield


def judged_until(daemon, time):
    return daemon.when(lambda s: (s("matured_timestamp_seconds", monitor="m") or 0) > time)


def send_period(broker, start, end, labels=LABELS):
    send(broker, "scored", PREDICTIONS[PREDICTIONS.ts.between(start, end - 1)])
    send(broker, "labels", labels[labels.ts.between(start, end - 1)])


def assert_never_paged(daemon):
    assert not [metric for metric in QUALITY if f"firing: {metric}" in daemon.log]


def test_one_label_stamped_now_amid_history_changes_nothing(tmp_path, broker):
    stray = LABELS[:1].assign(id=10**9, ts=int(pd.Timestamp.now("UTC").timestamp()))
    send(broker, "scored", PREDICTIONS)
    send(broker, "labels", pd.concat([LABELS[:999], stray, LABELS[999:][lambda f: f.ts < BACK]]))
    with Daemon(tmp_path, broker, [JOINED]) as daemon:
        assert judged_until(daemon, BACK - 1.1 * HOUR)("matured_timestamp_seconds") < BACK - HOUR
        send(broker, "labels", LABELS[LABELS.ts >= BACK])
        scrape = judged_until(daemon, END - 1.1 * HOUR)
    judged = PREDICTIONS[PREDICTIONS.ts <= scrape("matured_timestamp_seconds")]
    assert scrape.confusion(ALL) == confusion(judged, "truth")
    assert scrape.by("cause", "monitor_problem") == {}


def test_an_unsorted_upload_with_a_pause_is_taken_out_and_named(tmp_path, broker):
    labels = LABELS.sample(frac=1, random_state=0)
    send(broker, "scored", PREDICTIONS)
    send(broker, "labels", labels[::2])
    with Daemon(tmp_path, broker, [JOINED]) as daemon:
        assert judged_until(daemon, END - 1.1 * HOUR)("monitor_state", state="armed")
        send(broker, "labels", labels[1::2])
        scrape = daemon.when(lambda s: s("monitor_problem", cause="labels_in_doubt"))
        daemon.logged("are taken out of baselines and alerts")
    assert scrape("monitor_state", state="learning")


@pytest.mark.parametrize("way", ["down", "removed", "set aside"])
def test_labels_that_a_monitor_did_not_see_come_make_no_page(tmp_path, broker, way):
    other = monitor("other", TIMED, TIMED, wait="1h")  # which reads on meanwhile
    send_period(broker, START, STOP)
    with Daemon(tmp_path, broker, [JOINED, other]) as daemon:

        def configure(*monitors):
            daemon.config["monitors"] = [*monitors, other]
            daemon.write_config()
            daemon.reload()

        judged_until(daemon, STOP - 1.1 * HOUR)
        if way == "down":  # and the stall's labels are resent in two runs
            daemon.stop()
            send_period(broker, STOP, BACK, LABELS[LABELS.id % 2 == 0])
            daemon.start().logged("this monitor was not running")
            send(broker, "labels", LABELS[MISSED & (LABELS.id % 2 == 1)])
        else:
            configure(*[] if way == "removed" else [JOINED | {"where": {"typo": "x"}}])
            send_period(broker, STOP, BACK)
            daemon.when(
                lambda s: (
                    s("labels_total", monitor="other") == (LABELS.ts < BACK).sum()
                    and s("events_total", monitor="other") == (PREDICTIONS.ts < BACK).sum()
                )
            )
            configure(JOINED)
        send_period(broker, BACK, END)
        scrape = judged_until(daemon, END - 1.1 * HOUR)
    assert scrape("monitor_problem", monitor="m", cause="labels_in_doubt")
    assert scrape("monitor_state", monitor="m", state="armed")
    assert "are not judged" in daemon.log
    assert_never_paged(daemon)
