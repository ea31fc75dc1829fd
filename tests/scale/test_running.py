"""Workers and an exporter as processes, on a broker with groups and transactions."""

import uuid
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import yaml
from kafka.errors import ProducerFencedError
from sklearn.metrics import roc_auc_score

from monitor.config.schema import KafkaSettings
from monitor.events import Events
from monitor.kafka.reader import Position
from monitor.scale.member import Member
from tests.scale.helpers import summary
from tests.support import truth
from tests.support.brokers import Mock
from tests.support.daemon import Daemon, scorewatch, until
from tests.support.streams import Stream, as_json, settings

TXN_OFFSET_COMMIT, ILLEGAL_GENERATION = 28, 22


class Deployment(ExitStack):
    def __init__(self, folder, broker, **monitor):
        super().__init__()
        self.folder, self.broker = folder, broker
        self.group = self.topic = f"t{uuid.uuid4().hex}"
        self.summaries = f"{self.topic}.summaries"
        self.monitor = {"name": "m", "topic": self.topic, "fields": {"timestamp": "ts"}, **monitor}

    def create_topics(self, partitions):
        self.broker.create_topic(self.topic, partitions)
        self.broker.create_topic(self.summaries)

    def start(self, role, name=None, client=(), **kafka):
        client = self.broker.client | dict(client)
        if role == "worker" and name:  # a static member, whose successor need not wait for it
            client["group_instance_id"] = name
        kafka |= {"group": self.group, "summary_topic": self.summaries, "client": client}
        folder, arguments = self.folder / (name or role), ["--role", role] if role else []
        daemon = Daemon(folder, self.broker, [self.monitor], kafka=kafka, arguments=arguments)
        return self.enter_context(daemon)

    def send(self, events):
        self.broker.send(self.topic, as_json(events))
        return events


def assert_matches(scrape, events, tolerance=1e-4, prefix="", **labels):
    assert scrape.confusion("1h", prefix, **labels) == truth.confusion(events.score, events.label)
    auc = scrape(f"{prefix}roc_auc", window="1h", **labels)
    assert auc == pytest.approx(roc_auc_score(events.label, events.score), abs=tolerance)


def test_three_workers_with_one_killed_and_one_added_count_exactly(tmp_path, broker):
    stream, sent = Stream(rate=60_000), []
    with Deployment(tmp_path, broker, segment_by=["country"]) as it:

        def flow_until(condition):
            """Events keep coming while the group changes."""

            def send_and_look():
                sent.append(it.send(stream.take(3000, segments=2)))
                return condition()

            until(send_and_look, describe=lambda: "\n".join(w.log for w in workers))

        def all_work():
            shares = [w.scrape() for w in workers]
            partitions = [share("worker_partitions") for share in shares]
            are_busy = all(share("worker_records_total") for share in shares)
            return are_busy and all(partitions) and sum(partitions) == 8

        it.create_topics(8)
        sent.append(it.send(stream.take(60_000, segments=2)))
        exporter, workers = it.start("exporter"), []
        for name in "abc":  # one by one: noida-db loses its way when new members' joins cross
            workers.append(it.start("worker", name))
            flow_until(all_work)
        # It dies with counts in memory but between transactions; the zombie below is inside one.
        commits = workers[1].scrape()("worker_summaries_total")
        flow_until(lambda: workers[1].scrape()("worker_summaries_total") > commits)
        sent.append(it.send(stream.take(3000, segments=2)))
        workers[1].kill()
        sent.append(it.send(stream.take(20_000, segments=2)))
        workers[1].start()
        flow_until(all_work)
        exporter.kill()
        exporter.start()
        workers.append(it.start("worker", "d"))
        flow_until(all_work)
        broker.send(it.topic, [b"not json", {"score": 0.5, "label": "maybe", "ts": 1}])

        events = Events.concat(sent)
        exporter.counted(len(events))
        for worker in workers:
            worker.when(lambda s: not any(lag.value for lag in s.all("kafka_lag_events")))
            assert not worker.scrape().all("events_total")
            assert sorted(p.name for p in worker.path.parent.iterdir()) == [
                "config.yaml",
                "daemon.log",
            ]
        scrape = exporter.when(lambda s: len(s.by("reason", "events_rejected_total")) == 2)
        assert scrape("events_total") == len(events)
        assert scrape.by("reason", "events_rejected_total") == {"malformed": 1, "bad_label": 1}
        assert_matches(scrape, events)
        names = np.array(events.segment.values)[events.segment.codes, 0]
        for name in ("s0", "s1"):
            assert_matches(scrape, events[names == name], 1e-3, "segment_", country=name)
        assert not scrape.by("metric", "alert_firing")
        assert "rejected 1 (bad_label), first at topic" in "".join(w.log for w in workers)
        for process in [*workers, exporter]:
            process.process.terminate()
        for process in [*workers, exporter]:
            assert process.process.wait() == 0


def test_a_worker_waits_for_its_topics_and_outlives_an_outage(tmp_path, broker):
    stream = Stream(rate=1000)
    with Deployment(tmp_path, broker) as it:
        worker, exporter = it.start("worker", start="latest"), it.start("exporter")
        worker.logged(f"nothing is read until the summary topic {it.summaries} is there")
        worker.when(lambda s: len(s.by("topic", "kafka_topic_missing")) == 2)
        assert worker.get("/-/ready")[0] == 503 and worker.get("/-/healthy")[0] == 200
        assert not {it.topic, it.summaries} & broker.topics()

        broker.create_topic(it.topic, 2)
        it.send(stream.take(500))  # before the worker's start, so left out
        broker.create_topic(it.summaries)
        worker.ready()
        sent = [it.send(stream.take(2000))]
        exporter.counted(2000)
        if hasattr(broker, "stop"):
            broker.stop()
            worker.when(lambda scrape: scrape("kafka_up") == 0)
            broker.start()
        sent.append(it.send(stream.take(2000)))
        exporter.counted(4000)

        worker.reload()
        sent.append(it.send(stream.take(2000)))
        assert_matches(exporter.counted(6000), Events.concat(sent))
        worker.stop()
        assert broker.committed(f"{it.group}.workers", it.topic, 2) == {0: 3250, 1: 3250}


def test_a_zombies_transaction_is_fenced_and_never_counted(tmp_path, broker):
    with Deployment(tmp_path, broker) as it:
        it.create_topics(1)
        events = it.send(Stream(rate=1000).take(1000))
        client = {"group_instance_id": "a"}
        kafka = KafkaSettings(broker.address, "earliest", it.group, it.summaries, client=client)
        zombie = Member(kafka, [it.topic])
        it.callback(zombie.close)
        until(zombie.poll)
        more, successors = Stream(1, rate=1000).take(1500), []

        def stall_midway():
            yield "m", next(summary(settings(**it.monitor), events).messages())
            zombie._producer.flush()
            it.send(more)
            successors.append(it.start("worker", "a"))
            successors[0].ready()

        with pytest.raises(ProducerFencedError):
            zombie.commit(stall_midway(), {it.topic: Position(None, {0: 1000})})
        successors[0].stop()
        # Only now: after an abort, noida-db hides that producer's later records from any client
        # that does not fetch them together with the aborted ones.
        assert_matches(it.start("exporter").ready(), Events.concat([events, more]))


def test_a_worker_that_is_refused_joins_again(tmp_path):
    with Mock() as mock, Deployment(tmp_path, mock) as it:
        it.create_topics(1)
        it.send(Stream().take(100))
        mock.fail_requests(TXN_OFFSET_COMMIT, [ILLEGAL_GENERATION])
        worker = it.start("worker", client={"session_timeout_ms": 3000})  # the mock waits it out
        worker.logged("its partitions have gone to another worker")
        scrape = worker.ready()
        assert scrape("worker_records_total") == 100 and scrape("checkpoint_failures_total") == 1
        mock.down()
        worker.stop()


def test_the_exporter_refuses_foreign_summaries_and_keeps_its_state_apart(tmp_path):
    stream = Stream(rate=1000)
    with Mock() as mock, Deployment(tmp_path, mock) as it:
        it.create_topics(1)
        raw, summarised = it.send(stream.take(3000)), stream.take(2000)
        made = [
            summary(settings(**it.monitor | {"threshold": 0.6}), stream.take(300)),
            summary(settings(**it.monitor | {"positive_label": "0"}), stream.take(40)),
            summary(settings(**it.monitor | {"name": "other"}), stream.take(10)),
            replace(summary(settings(**it.monitor), summarised), group="staging"),
            replace(summary(settings(**it.monitor), summarised, filtered=7), group=it.group),
        ]
        messages = [next(item.messages()) for item in made]
        mock.send(it.summaries, [messages[-1][:-1], None, b"SWS\x09....", *messages])

        for role, events in ("", raw), ("exporter", summarised), ("", raw):
            daemon = it.start(role, "shared")
            scrape = daemon.ready()
            assert scrape("events_total") == len(events)
            assert_matches(scrape, events)
            if role:
                assert scrape.by("reason", "events_rejected_total") == {"other_settings": 340}
                gaps = {"damaged_summary": 2, "summary_version": 1}
                assert scrape.by("reason", "kafka_gaps_total") == gaps
                assert scrape("events_filtered_total") == 7
                assert daemon.get("/api/status")[0] == 200
                for words in ("config differs", "'other', which this config", "export-baseline"):
                    assert words in daemon.log
                assert "from workers with kafka.group 'staging'" in daemon.log
            daemon.stop()


@pytest.mark.parametrize(
    "role, keys, words",
    [
        ("worker", {"labels": {"topic": "l", "wait": "1d"}}, "Join them upstream"),
        ("exporter", {"challengers": {"v2": "other"}}, "a monitor of its own"),
        ("worker", {"topic": "scorewatch.summaries"}, "also kafka.summary_topic"),
    ],
)
def test_what_cannot_be_scaled_out_is_refused(tmp_path, role, keys, words):
    config = {"kafka": {"bootstrap_servers": "kafka.invalid:9092"}}
    config["monitors"] = [{"name": "m", "topic": "t", **keys}]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    done = scorewatch("run", "--config", tmp_path / "c.yaml", "--role", role)
    assert done.returncode == 2 and words in done.stderr
