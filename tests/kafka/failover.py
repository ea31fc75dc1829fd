"""The real daemon under steady traffic, while the brokers of a cluster go down in turn."""

import threading

from confluent_kafka import Producer

from monitor.events import Events
from tests.reliability.helpers import MONITOR, confusion, later
from tests.support.brokers import PATIENCE
from tests.support.daemon import Daemon, until
from tests.support.streams import Stream, as_json

LEADER = None  # in place of a broker's number: whichever leads partition 0 by then


def survive_broker_faults(cluster, folder, faults):
    """A fault is `cluster.stop` or `cluster.kill`, and a broker. Returns the events counted.

    Each broker is started again before the next fault. The last one stays down.
    """
    cluster.create_topic("t", 6, min_insync_replicas=2)
    stream, sent, failures, stopping = Stream(rate=1000), [], [], threading.Event()

    def note(error, _):
        if error:
            failures.append(error)

    def produce():
        producer = Producer(cluster.connection() | {"enable.idempotence": True})
        while not stopping.wait(0.05):
            sent.append(stream.take(60))
            for number, value in enumerate(as_json(sent[-1])):
                producer.produce("t", value, partition=number % 6, on_delivery=note)
            producer.poll(0)
        failures.extend(["unsent"] * producer.flush(PATIENCE))

    producing = threading.Thread(target=produce)
    with Daemon(folder, cluster, [MONITOR]) as daemon:
        daemon.ready()
        producing.start()
        try:
            for end, node in faults:
                if stopped := set(cluster.nodes) - set(cluster.processes):
                    cluster.start(*stopped)
                    until(lambda: all(len(p.isrs) == 3 for p in cluster.partitions("t").values()))
                end(node or cluster.partitions("t")[0].leader)
                daemon.counted(60 * (len(sent) + 1))
        finally:
            stopping.set()
            producing.join()
        assert not failures
        daemon.counted(60 * len(sent))
        scrape = later(daemon)
        assert scrape("events_total") == 60 * len(sent)
        assert scrape.confusion("24h") == confusion(Events.concat(sent))
        assert scrape("kafka_up") == 1 and not scrape.by("reason", "kafka_gaps_total")
        ends = cluster.end_offsets("t")
        until(lambda: cluster.committed("scorewatch", "t", 6) == ends)
    return 60 * len(sent)
