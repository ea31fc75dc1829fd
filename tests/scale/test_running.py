"""Workers and an exporter as processes, on Apache Kafka."""

import signal
import time
from contextlib import closing
from dataclasses import replace

import pytest
import yaml

from monitor.config.schema import KafkaSettings
from monitor.scale.group_offsets import TopicsRead
from monitor.scale.member import Member
from tests.scale.deployment import GROUP, SUMMARIES, TOPIC, Churn, Deployment, assert_matches
from tests.scale.helpers import summary
from tests.support.apache_kafka import ApacheKafka
from tests.support.brokers import Mock
from tests.support.daemon import scorewatch, until
from tests.support.streams import Stream, settings

CODEC_AT, GZIP = 22, 1  # in a record batch


def test_workers_that_join_at_once_die_and_freeze_count_exactly(tmp_path, kafka):
    with Churn(tmp_path, kafka, session_timeout_ms=3000) as churn:
        churn.flow_until_shared_by(churn.workers)
        churn.kill_worker(0)
        churn.kill_exporter()
        churn.freeze_worker(1)
        kafka.send(TOPIC, [b"not json", {"score": 0.5, "label": "maybe", "ts": 1}])
        churn.exporter.when(lambda s: len(s.by("reason", "events_rejected_total")) == 2)
        assert not churn.workers[0].scrape().all("events_total")
        scrape = churn.finish()
    assert scrape.by("reason", "events_rejected_total") == {"malformed": 1, "bad_label": 1}
    assert not scrape.by("metric", "alert_firing")
    assert "rejected 1 (bad_label), first at topic" in "".join(w.log for w in churn.workers)
    assert {path.name for path in (tmp_path / "a").iterdir()} == {"config.yaml", "daemon.log"}


@pytest.mark.apache_kafka
def test_a_worker_waits_for_its_topics_and_outlives_an_outage(tmp_path):
    stream = Stream(rate=1000)
    with ApacheKafka() as broker, Deployment(tmp_path, broker) as it:
        worker = it.start("worker", client={"session_timeout_ms": 3000}, start="latest")
        exporter = it.start("exporter")
        worker.logged(f"nothing is read until the summary topic {SUMMARIES} is there")
        worker.when(lambda s: len(s.by("topic", "kafka_topic_missing")) == 2)
        assert worker.get("/-/ready")[0] == 503 and worker.get("/-/healthy")[0] == 200
        assert not broker.topics()

        broker.create_topic(TOPIC, 2)
        it.send(stream.take(500))
        it.sent.clear()  # they came before the worker's start
        broker.create_topic(SUMMARIES)
        worker.ready()
        it.send(stream.take(2000))
        exporter.counted(2000)
        broker.stop()
        worker.when(lambda scrape: scrape("kafka_up") == 0)
        broker.start()
        it.send(stream.take(2000))
        exporter.counted(4000)

        worker.reload()
        it.send(stream.take(2000))
        it.assert_exact(exporter)
        assert broker.committed(f"{GROUP}.workers", TOPIC, 2) == {0: 3250, 1: 3250}
        broker.kill()
        worker.stop()


def test_a_recreated_topic_is_counted_under_start_latest(tmp_path, kafka):
    stream = Stream(rate=1000)
    with Deployment(tmp_path, kafka) as it:

        def assert_counted_with_gaps(least):
            it.assert_exact(exporter)
            worker.when(lambda s: s("kafka_gaps_total", topic=TOPIC, reason="recreated") >= least)

        it.create_topics(2)
        worker = it.start("worker", start="latest")
        exporter = it.start("exporter")
        worker.ready()
        it.send(stream.take(1000))
        exporter.counted(1000)

        kafka.delete_topic(TOPIC)
        worker.when(lambda scrape: scrape("kafka_topic_missing", topic=TOPIC))
        kafka.create_topic(TOPIC, 2)
        it.send(stream.take(5000))
        assert_counted_with_gaps(2)

        worker.process.send_signal(signal.SIGSTOP)  # so that it never sees the topic missing
        kafka.delete_topic(TOPIC)
        kafka.create_topic(TOPIC, 2)
        it.send(stream.take(5000))
        worker.process.send_signal(signal.SIGCONT)
        assert_counted_with_gaps(4)

        worker.stop()
        kafka.delete_topic(TOPIC)
        kafka.create_topic(TOPIC, 3)
        it.send(stream.take(5000))
        worker.start()
        assert_counted_with_gaps(3)
        worker.stop()


def test_a_transaction_left_open_times_out_and_is_never_counted(tmp_path, kafka, monkeypatch):
    monkeypatch.setattr("monitor.scale.member.TRANSACTION_TIMEOUT_MS", 5000)
    with Deployment(tmp_path, kafka) as it:
        it.create_topics(1)
        events = it.send(Stream(rate=1000).take(1000))
        exporter = it.start("exporter")
        exporter.scrape()

        def die_midway():
            yield "m", next(summary(settings(**it.monitor), events).messages())
            member._producer.flush()
            raise InterruptedError

        own = KafkaSettings(kafka.address, "earliest", GROUP, SUMMARIES)
        with closing(Member(own, [TOPIC], TopicsRead([TOPIC]))) as member:
            until(member.poll)
            with pytest.raises(InterruptedError):
                member.commit(die_midway(), {})
        it.send(Stream(1, rate=1000).take(1500))
        worker = it.start("worker")
        it.assert_exact(exporter)
        worker.stop()


def test_a_producer_whose_clock_is_ahead_loses_nothing(tmp_path, kafka):
    with Deployment(tmp_path, kafka) as it:
        it.create_topics(1)
        it.send(Stream(rate=1000, start=time.time() + 3 * 3600).take(1000))
        worker = it.start("worker")
        exporter = it.start("exporter")
        assert it.assert_exact(exporter)("monitor_problem", cause="clock_ahead") == 1
        for process in worker, exporter:
            assert f"times in topic {TOPIC} are about 3h ahead" in process.log
        worker.stop()


def test_each_missing_acl_is_named_and_the_documented_ones_are_enough(tmp_path, kafka):
    user = kafka.user()
    with Deployment(tmp_path, kafka) as it:
        it.create_topics(1)
        it.send(Stream().take(100))
        kafka.allow(user.name, "READ", "TOPIC", TOPIC)
        kafka.allow(user.name, "READ", "GROUP", f"{GROUP}.workers")
        kafka.allow(user.name, "WRITE", "TRANSACTIONAL_ID", f"{GROUP}.workers.a")
        client = {"group_instance_id": "a", "session_timeout_ms": 3000}
        worker = it.start("worker", client=client, login=user, summary_compression="gzip")
        worker.logged(
            f"nothing is read until this worker has Write on the summary topic {SUMMARIES}"
        )
        assert "create it" not in worker.log

        kafka.allow(user.name, "DESCRIBE", "TOPIC", SUMMARIES)
        worker.logged("it needs Write on the summary topic")
        kafka.allow(user.name, "WRITE", "TOPIC", SUMMARIES)
        worker.logged("workers need Read on the summary topic")
        it.assert_exact(it.start("exporter"))
        worker.stop()
    (segment,) = (kafka.folder / "data-1" / f"{SUMMARIES}-0").glob("*.log")
    assert segment.read_bytes()[CODEC_AT] & 7 == GZIP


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
            replace(summary(settings(**it.monitor), summarised, filtered=7), group=GROUP),
        ]
        messages = [next(item.messages()) for item in made]
        mock.send(SUMMARIES, [messages[-1][:-1], None, b"SWS\x09....", *messages])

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
        ("worker", {"fields": {"entity": "card"}}, "which events share an entity"),
        ("worker", {"topic": "scorewatch.summaries"}, "also kafka.summary_topic"),
    ],
)
def test_what_cannot_be_scaled_out_is_refused(tmp_path, role, keys, words):
    config = {"kafka": {"bootstrap_servers": "kafka.invalid:9092"}}
    config["monitors"] = [{"name": "m", "topic": "t", **keys}]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    done = scorewatch("run", "--config", tmp_path / "c.yaml", "--role", role)
    assert done.returncode == 2 and words in done.stderr
