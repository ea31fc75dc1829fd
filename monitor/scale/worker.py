"""`Worker`: the service that stays in the group, reads, and commits summaries with offsets.

After any error from Kafka it leaves the group and joins again. It need not know whether its last
transaction went through, because the group's offsets will tell.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

from kafka import errors
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from monitor.config.schema import Config
from monitor.daemon.service import POLL, Service
from monitor.export.families import Families
from monitor.scale.group_offsets import TopicsRead
from monitor.scale.member import UNASSIGNED, Member, group_name
from monitor.scale.summariser import Summariser

log = logging.getLogger("scorewatch")

COMMIT_EVERY = 1.0  # seconds
IDLE_COMMIT_EVERY = 5.0  # with nothing new, the exporter still hears that the worker is there
UNASSIGNED_TICK = 0.2  # seconds between looks at the group, until it has given partitions
RETRY_AFTER = (0.5, 2.0, 10.0)  # seconds, by the number of failures in a row
COUNTERS = {
    "records": "Records in committed summaries, once for each monitor that reads them.",
    "summaries": "Messages committed to the summary topic.",
    "summary_bytes": "Their size before compression.",
    "assignments": "Times that the group has given this worker its partitions.",
}
_ADVICE = {
    errors.TopicAuthorizationFailedError: "it needs Write on the summary topic",
    errors.GroupAuthorizationFailedError: "it needs Read on the group",
    errors.TransactionalIdAuthorizationFailedError: (
        "it needs Write on transactional ids that start with the group's name"
    ),
    errors.CommitFailedError: "its partitions have gone to another worker",
    errors.ProducerFencedError: "its transaction timed out, or another has its group_instance_id",
    errors.FencedInstanceIdError: "another worker has the same group_instance_id",
    errors.InvalidSessionTimeoutError: "the brokers do not allow this session_timeout_ms",
    errors.MessageSizeTooLargeError: "the summary topic's max.message.bytes must be 1 MB or more",
    errors.UnsupportedCompressionTypeError: "set kafka.summary_compression to another codec",
    errors.KafkaConfigurationError: "settings under kafka.client contradict each other",
    errors.IncompatibleBrokerVersion: "workers need Kafka 2.5 or newer",
    errors.KafkaTimeoutError: "the group or transaction coordinator does not answer in time",
}


class CommitRecord:
    """How a worker's transactions have gone, and when it may try again."""

    def __init__(self) -> None:
        self.time: float | None = None  # of the last that succeeded
        self.problem: str | None = None
        self.failures = 0
        self.retry_at = 0.0
        self._failures_in_a_row = 0

    def succeed(self) -> None:
        if self.problem:
            log.info("summaries are committed again")
        self.time = time.time()
        self.problem = None
        self._failures_in_a_row = 0

    def fail(self, group: str, error: Exception) -> None:
        causes = [error, *error.args]  # the producer wraps some
        kind = type(next((cause for cause in causes if type(cause) in _ADVICE), error))
        advice = f": {_ADVICE[kind]}" if kind in _ADVICE else ""
        problem = f"cannot work in group {group} ({kind.__name__}){advice}"
        if problem != self.problem:
            log.warning("%s. It will join again, and go on from the committed offsets", problem)
        self.problem = problem
        pause = RETRY_AFTER[min(self._failures_in_a_row, len(RETRY_AFTER) - 1)]
        self.retry_at = time.monotonic() + pause
        self.failures += 1
        self._failures_in_a_row += 1


class Worker(Service[Summariser], Collector):
    def __init__(self, load: Callable[[], Config]) -> None:
        super().__init__(load, collectors=[self])
        self._member: Member | None = None
        self._commits = CommitRecord()
        self._counters = Counter(dict.fromkeys(COUNTERS, 0))
        self._partitions = 0
        self._committed: object = None  # what the last transaction said
        self._committed_at = 0.0
        self._summary_topic_problem: str | None = None

    def collect(self) -> Iterable[Family]:
        out = Families()
        out.gauge("worker_partitions", "Partitions that this worker has.", {}, self._partitions)
        for name, help in COUNTERS.items():
            out.counter(f"worker_{name}", help, {}, self._counters[name])
        return out.by_name.values()

    def _prepare(self, config: Config) -> Summariser:
        return Summariser(config)

    def _start(self, prepared: Summariser) -> None:
        self._summariser = prepared
        self._group = group_name(prepared.kafka)
        self._topics_read = TopicsRead(prepared.topics)
        self._tick_at = 0.0
        prepared.start(UNASSIGNED)

    def _turn(self) -> None:
        summariser = self._summariser
        if self._turn_began >= self._tick_at or summariser.is_full:
            self._checkpoint()
            self._attempt(self._keep_membership)
            self._attempt(self._follow_group)
            self._partitions = sum(map(len, summariser.assignment.partitions.values()))
            if summariser.loop.has_heard_from_kafka:
                self._publish(summariser.loop, self._commits, kafka_problem=self._commits.problem)
            is_assigned = summariser.assignment is not UNASSIGNED
            self._tick_at = self._turn_began + (COMMIT_EVERY if is_assigned else UNASSIGNED_TICK)
        summariser.read(min(POLL, max(self._tick_at - time.monotonic(), 0.0)))

    def _checkpoint(self) -> None:
        self._attempt(self._commit)

    def _close(self) -> None:
        self._leave()
        self._summariser.loop.close()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except errors.KafkaError as error:
            self._leave()
            self._commits.fail(self._group, error)

    def _commit(self) -> None:
        summariser = self._summariser
        if not self._member or summariser.assignment is UNASSIGNED:
            return
        if not summariser.loop.reader.status().up:
            return
        positions = summariser.flush()
        state = summariser.assignment, positions, summariser.has_read_backlog
        if state == self._committed and time.monotonic() < self._committed_at + IDLE_COMMIT_EVERY:
            return
        summaries = summariser.take_summaries(time.time_ns() // 1000)
        messages = [(each.monitor, message) for each in summaries for message in each.messages()]
        if messages:  # a worker with no partitions has none
            self._member.commit(messages, positions)
        self._committed = state
        self._committed_at = time.monotonic()
        self._commits.succeed()
        self._counters.update(
            records=sum(summary.records for summary in summaries),
            summaries=len(messages),
            summary_bytes=sum(len(message) for _, message in messages),
        )
        if summariser.has_read_backlog and not self._is_ready:
            self._is_ready = True
            log.info("ready: the backlog of this worker's partitions is summarised")

    def _keep_membership(self) -> None:
        """Be in the group exactly while there is work that can be done."""
        if not self._summariser.loop.has_heard_from_kafka:
            return
        topics = self._workable_topics()
        if self._member and topics != self._member.topics:
            self._leave()
        if topics and not self._member and time.monotonic() >= self._commits.retry_at:
            if not self._commits.problem:
                log.info("joining group %s", self._group)
            self._member = Member(self._summariser.kafka, topics, self._topics_read)

    def _workable_topics(self) -> list[str]:
        kafka = self._summariser.loop.reader.status()
        name = self._summariser.kafka.summary_topic
        problem = None
        if name in kafka.forbidden:
            problem = f"this worker has Write on the summary topic {name}: grant that ACL"
        elif name in kafka.missing:
            problem = (
                f"the summary topic {name} is there: create it, with one partition, or set "
                "kafka.summary_topic"
            )
        if problem and problem != self._summary_topic_problem:
            log.error("nothing is read until %s", problem)
        self._summary_topic_problem = problem
        if problem or not kafka.up:
            return []
        return [t for t in self._summariser.topics if kafka.ends[t] and t not in kafka.missing]

    def _follow_group(self) -> None:
        if not self._member:
            return
        assignment = self._member.poll()
        if assignment is None:
            self._summariser.give_up()
        elif assignment is not self._summariser.assignment:
            self._summariser.loop.close()
            self._summariser.start(assignment)
            self._counters["assignments"] += 1
            named = "; ".join(f"{t} {sorted(p)}" for t, p in assignment.partitions.items())
            log.info("group %s gave this worker %s", self._group, named or "nothing")

    def _leave(self) -> None:
        self._summariser.give_up()
        if self._member:
            self._member.close()
        self._member = None
