"""Workers and an exporter as processes, and the changes that they must count exactly through."""

import signal
from contextlib import ExitStack

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monitor.events import Events
from tests.support import truth
from tests.support.daemon import Daemon, until
from tests.support.streams import Stream, as_json

TOPIC, SUMMARIES, GROUP = "events", "summaries", "g"


class Deployment(ExitStack):
    def __init__(self, folder, broker, **monitor):
        super().__init__()
        self.folder = folder
        self.broker = broker
        self.monitor = {"name": "m", "topic": TOPIC, "fields": {"timestamp": "ts"}, **monitor}
        self.sent = []

    def create_topics(self, partitions):
        self.broker.create_topic(TOPIC, partitions)
        self.broker.create_topic(SUMMARIES)

    def start(self, role, name=None, client=(), login=None, **kafka):
        login = login or self.broker
        kafka |= {"group": GROUP, "summary_topic": SUMMARIES, "client": login.client | dict(client)}
        arguments = ["--role", role] if role else []
        folder = self.folder / (name or role)
        return self.enter_context(
            Daemon(folder, login, [self.monitor], kafka=kafka, arguments=arguments)
        )

    def send(self, events):
        self.broker.send(TOPIC, as_json(events))
        self.sent.append(events)
        return events

    def assert_exact(self, exporter):
        """Wait until the exporter has all that was sent, and hold it to scikit-learn."""
        events = Events.concat(self.sent)
        scrape = exporter.counted(len(events))
        assert scrape("events_total") == len(events)
        assert_matches(scrape, events)
        if events.segment:
            names = np.concatenate(events.segment.values)[events.segment.codes]
            for name in set(names):
                assert_matches(scrape, events[names == name], 1e-3, "segment_", country=name)
        return scrape


def assert_matches(scrape, events, tolerance=1e-4, prefix="", **labels):
    assert scrape.confusion("1h", prefix, **labels) == truth.confusion(events.score, events.label)
    auc = scrape(f"{prefix}roc_auc", window="1h", **labels)
    assert auc == pytest.approx(roc_auc_score(events.label, events.score), abs=tolerance)


class Churn(Deployment):
    """Three workers that join at once, with no `group_instance_id`, under steady traffic."""

    PARTITIONS = 8

    def __init__(self, folder, broker, **client):
        super().__init__(folder, broker, segment_by=["country"])
        self._stream = Stream(rate=60_000)
        self.create_topics(self.PARTITIONS)
        self.send(self._stream.take(60_000, segments=2))
        self.exporter = self.start("exporter")
        self.workers = [self.start("worker", name, client) for name in "abc"]

    def flow_until(self, condition):
        def send_and_look():
            self.send(self._stream.take(500, segments=2))
            return condition()

        until(send_and_look, describe=lambda: "\n".join(worker.log for worker in self.workers))

    def flow_until_shared_by(self, workers):
        """Until these workers have all the partitions, and each has committed since."""

        def shares():
            return [worker.scrape()("worker_partitions") for worker in workers]

        def records():
            return np.array([worker.scrape()("worker_records_total") for worker in workers])

        self.flow_until(lambda: all(now := shares()) and sum(now) == self.PARTITIONS)
        before = records()
        self.flow_until(lambda: (records() > before).all())

    def kill_worker(self, number):
        victim = self.workers[number]
        victim.kill()
        self.flow_until_shared_by([worker for worker in self.workers if worker is not victim])
        victim.start()
        self.flow_until_shared_by(self.workers)

    def freeze_worker(self, number):
        """It wakes after its session has ended, with counts that others have since committed."""
        victim = self.workers[number]
        victim.process.send_signal(signal.SIGSTOP)
        self.flow_until_shared_by([worker for worker in self.workers if worker is not victim])
        victim.process.send_signal(signal.SIGCONT)
        self.flow_until_shared_by(self.workers)

    def kill_exporter(self):
        self.exporter.kill()
        self.exporter.start()

    def finish(self):
        """Stop the workers, and check that every event has counted exactly once."""
        self.exporter.counted(sum(map(len, self.sent)))
        for worker in self.workers:
            worker.stop()
        assert self.broker.committed(f"{GROUP}.workers", TOPIC, self.PARTITIONS) == (
            self.broker.end_offsets(TOPIC)
        )
        self.exporter.stop()  # once it is ready again, it has read every summary
        self.exporter.start().ready()
        return self.assert_exact(self.exporter)
