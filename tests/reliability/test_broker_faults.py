"""Faults of the cluster, as the log, the metrics and the final counts show them."""

import time

from monitor.events import Events
from tests.reliability.helpers import MONITOR, confusion, later, write
from tests.support.brokers import Mock
from tests.support.daemon import Daemon, until
from tests.support.streams import Stream, as_json


def test_outages_and_leader_moves_lose_nothing_and_offsets_are_mirrored(tmp_path):
    stream, sent = Stream(), []
    impatient = MONITOR | {"name": "impatient", "alerts": {"no_data_after": "2s"}}
    impatient["windows"] = ["2s"]
    with Mock(brokers=2) as broker:

        def send():
            sent.append(stream.take(600))
            broker.send("t", as_json(sent[-1]))

        broker.create_topic("t", 3)
        send()
        broker.down()
        with Daemon(tmp_path, broker, [MONITOR, impatient], kafka={"group": "lag"}) as daemon:
            daemon.logged("WARNING Kafka: ")
            assert daemon.scrape()("kafka_up") == 0
            assert (daemon.get("/-/healthy")[0], daemon.get("/-/ready")[0]) == (200, 503)
            broker.up()
            assert daemon.ready()("events_total", monitor="m") == 600

            for leader in (1, 2):
                for partition in range(3):
                    broker.set_leader("t", partition, leader)
                send()
                daemon.counted(600 * len(sent), monitor="m")

            broker.down()
            before = daemon.when(lambda scrape: not scrape("kafka_up"))
            time.sleep(2.5)  # longer than the window and than no_data_after
            after = later(daemon)
            assert after.all("confusion_events") == before.all("confusion_events")
            assert after.all("alert_firing") == before.all("alert_firing")

            broker.up()
            send()
            scrape = daemon.counted(2400, monitor="m")
            assert scrape.confusion("24h") == confusion(Events.concat(sent))
            assert scrape("kafka_up") == 1 and not scrape.all("kafka_gaps_total")
            daemon.logged("Kafka: reading t again")
            until(lambda: broker.committed("lag", "t", 3) == dict.fromkeys(range(3), 800))

            # The same silence from a broker that answers does count.
            daemon.when(lambda s: s("alert_firing", monitor="impatient", metric="no_data"))
            daemon.when(lambda scrape: not any(scrape.confusion("2s")))


def test_each_fault_of_a_topic_is_told_and_its_gap_counted_once(tmp_path, broker):
    stream, kept = Stream(), []

    def check(line, gaps, skipped):
        daemon.logged(line)
        daemon.counted(sum(map(len, kept)))
        scrape = later(daemon)
        assert scrape.confusion("24h") == confusion(Events.concat(kept))
        assert scrape.by("reason", "kafka_gaps_total") == gaps
        assert scrape.by("reason", "kafka_skipped_events_total") == skipped
        assert scrape("kafka_topic_missing") == 0 and not scrape.by("partition", "kafka_lag_events")

    with Daemon(tmp_path, broker, [MONITOR]) as daemon:
        scrape = daemon.when(lambda scrape: scrape("kafka_topic_missing"))
        assert (scrape("kafka_up"), scrape("ready")) == (1, 0) and "t" not in broker.topics
        logs = broker.create_topic("t", 2)
        kept.append(write(logs, stream.take(200)))
        check("topic t does not exist", {}, {})

        with broker.lock:
            logs.append(type(logs[0])())
            kept.append(write(logs, stream.take(300)))
        check("Topic t now has 3 partitions", {}, {})

        with broker.lock:
            write(logs[:1], stream.take(70))
            logs[0].start = logs[0].end
            kept.append(write(logs, stream.take(300)))
        gaps, skipped = {"retention": 1}, {"retention": 70}
        check("deleted records before they were read", gaps, skipped)

        with broker.lock:
            write(logs[1:2], stream.take(40))
            end, data = logs[1].batches[-1]
            logs[1].batches[-1] = end, data[:-9] + b"X" + data[-8:]
            kept.append(write(logs, stream.take(300)))
        gaps["corrupt_batch"], skipped["corrupt_batch"] = 1, 40
        check("a batch is corrupt", gaps, skipped)

        with broker.lock:
            del broker.topics["t"]
        daemon.when(lambda scrape: scrape("kafka_topic_missing"))
        kept.append(write(broker.create_topic("t", 1), stream.take(900)))
        gaps["recreated"] = 3  # one for each partition that it had
        check("Topic t was recreated", gaps, skipped)

        # Recreated while no daemon ran, and filled past the saved position.
        daemon.kill()
        kept.append(write(broker.create_topic("t", 2), stream.take(2000)))
        gaps["recreated"] += 1
        daemon.start()
        check("Topic t was recreated", gaps, skipped)
