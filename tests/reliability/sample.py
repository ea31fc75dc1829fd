"""Stored samples of saved state, one for each format version.

`python -m tests.reliability.sample` writes the sample of today's version. Once that version is
released its sample is never written again: it stands for what users have on disk.
"""

import gzip
import json
import shutil
import sqlite3
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np

from monitor.state.migrations import FORMAT_VERSION
from monitor.state.store import STATE_FILE
from tests.reliability.helpers import later
from tests.reliability.traffic import MONITORS, START
from tests.support import truth
from tests.support.daemon import Daemon
from tests.support.scripted_broker import Scripted
from tests.support.streams import binormal

SAMPLES = Path(__file__).parent / "samples"
STORED = sorted(SAMPLES.glob("format-*"))
PARTS, SIZE, WITHHELD = 4, 400, 20
SPACING = 5  # seconds between events
SAVED = ("_total", "_baseline", "_firing", "_events", "_roc_auc", "_precision", "_recall", "_state")
SAVED += ("_pending_predictions", "_pending_labels", "_alert_since_timestamp_seconds")


def figures(scrape):
    """What a scrape says of the monitors' saved state."""
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for sample in scrape.samples
        if "monitor" in sample.labels
        and sample.name.endswith(SAVED)
        and "estimate" not in sample.name
    }


def history(daemon):
    """The times of the points that the page charts."""
    document = json.loads(daemon.get("/api/series?monitor=inline&window=1h")[1])
    return document["history"]["labelled"]["time"]


def unpack(folder, state):
    state.mkdir()
    (state / STATE_FILE).write_bytes(gzip.decompress((folder / f"{STATE_FILE}.gz").read_bytes()))
    return json.loads(gzip.decompress((folder / "expected.json.gz").read_bytes()))


def go_on(broker, stored):
    """The same topics, holding only what came after the sample was saved."""
    with broker.lock:
        for name, topic in stored["topics"].items():
            [log] = broker.create_topic(name)
            broker.ids[name], log.start = uuid.UUID(topic["id"]), topic["end"]
            log.append(_encoded(topic["rest"]))


def _encoded(documents):
    return [json.dumps(document).encode() for document in documents]


def _record(folder):
    """The model decays halfway. A few labels come before their prediction, and a few after."""
    size = PARTS * SIZE
    auc = np.where(np.arange(size) < size / 2, 0.9, 0.5)
    score, label = binormal(np.random.default_rng(0), size, auc, prevalence=0.3)
    score = score.round(2)
    labels = [
        {"id": i, "label": y, "ts": START + SPACING * i} for i, y in enumerate(label.tolist())
    ]
    scored = [
        {**known, "score": s, "country": "ab"[known["id"] % 2]}
        for known, s in zip(labels, score.tolist(), strict=True)
    ]
    last = {"id": "last", "label": 0, "ts": START + SPACING * size + 7200}
    rest = {
        "scored": [*scored[-WITHHELD:], last | {"score": 0.5}],
        "labels": [*labels[-2 * WITHHELD : -WITHHELD], last],
    }
    del scored[-WITHHELD:], labels[-2 * WITHHELD : -WITHHELD]
    monitors = [monitor | {"baseline": {"learn": SIZE}} for monitor in MONITORS]
    with Scripted() as broker:
        logs = {name: broker.create_topic(name)[0] for name in rest}
        logs["scored"].append([b"not JSON"])
        with Daemon(folder, broker, monitors) as daemon:
            for start in range(0, size, SIZE):
                with broker.lock:
                    logs["scored"].append(_encoded(scored[start : start + SIZE]))
                    logs["labels"].append(_encoded(labels[start : start + SIZE]))
                daemon.counted(min(start + SIZE, len(scored)), monitor="joined")
            later(daemon, reports=2)
            for name in rest:  # with nothing to read from, no time passes
                logs[name].leader = -1
            scrape, times = later(daemon, reports=3), history(daemon)
            daemon.stop()
    return {
        "monitors": monitors,
        "scrape": "\n".join(line for line in scrape.text.splitlines() if "monitor=" in line) + "\n",
        "history": times,
        "topics": {
            name: {"id": str(broker.ids[name]), "end": logs[name].end, "rest": rest[name]}
            for name in rest
        },
        "joined_in_the_end": truth.confusion(score, label),
    }


def main():
    out = SAMPLES / f"format-{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as folder:
        expected = json.dumps(_record(Path(folder))).encode()
        with closing(sqlite3.connect(Path(folder, "state", STATE_FILE))) as db:
            db.execute("VACUUM")
            state = db.serialize()
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    for name, data in (STATE_FILE, state), ("expected.json", expected):
        (out / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
    print(f"Wrote {out}")


if __name__ == "__main__":
    main()
