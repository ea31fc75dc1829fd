"""A reader under test, with everything it has handed over."""

import time
from collections import Counter

from monitor.config.schema import KafkaSettings
from monitor.decode.records import RecordParts
from monitor.kafka.reader import TopicReader
from tests.support.brokers import PATIENCE
from tests.support.record_batches import rows


def numbered(start, stop, size=0):
    return [b"%d" % number + b" " * size for number in range(start, stop)]


class Watch:
    def __init__(self, broker, topics=("t",), saved=None, client=None, back=None, **keys):
        settings = KafkaSettings(broker.address, client=broker.client | (client or {}), **keys)
        self.reader = TopicReader(
            settings, dict.fromkeys(topics, RecordParts(keys=True)), saved or {}, back=back
        )
        self.rows, self.gaps, self.positions, self.rounds = [], [], {}, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()

    def poll(self):
        for fetched in self.reader.poll(0.02):
            self.rows += rows(fetched.records)
            self.gaps += [(gap.partition, gap.reason, gap.events) for gap in fetched.gaps]
            self.positions[fetched.topic] = fetched.position
            self.rounds.append(len(fetched.records))

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, (self.status, len(self.rows), self.gaps)
            self.poll()

    def expect(self, values):
        """Read until exactly these values have come, once each, and nothing is left."""
        self.until(lambda: len(self.rows) >= len(values) and self.settled())
        assert Counter(row[4] for row in self.rows) == Counter(values)

    def refreshes(self, count):
        """Poll while this many more refreshes are made."""
        seen = set()
        self.until(lambda: seen.add(self.reader._refresh_began) or len(seen) > count + 1)

    def settled(self):
        status = self.status
        idle = all(self.reader.caught_up(t) and not self.reader.behind(t) for t in status.lag)
        return idle and status.up and status.problem is None

    def problem(self, words):
        self.until(lambda: words in (self.status.problem or ""))
        return self.status

    @property
    def status(self):
        return self.reader.status()
