"""A worker's one working thread: stay in the group, read, and commit summaries with offsets."""

import gc
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable

from kafka import errors
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from monitor.config.schema import Config
from monitor.daemon.daemon import POLL, STUCK_AFTER
from monitor.daemon.memory import map_large_arrays
from monitor.daemon.monitor_log import MonitorLog
from monitor.daemon.precompile import warm_up
from monitor.decode.topic import topic_decoders
from monitor.errors import InputError
from monitor.export.families import Families
from monitor.export.http import Server
from monitor.export.status import Status
from monitor.kafka.options import client_options
from monitor.scale.assignment import Share
from monitor.scale.group_offsets import TopicsRead
from monitor.scale.member import UNASSIGNED, Assignment, Member, group_name

log = logging.getLogger("scorewatch")

COMMIT_EVERY = 1.0  # seconds
IDLE_COMMIT_EVERY = 5.0  # with nothing new, the exporter still hears that the worker is there
UNJOINED_TURN = 0.2  # seconds between looks at the group, until it has given partitions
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
    errors.KafkaConfigurationError: "settings under kafka.client contradict each other",
    errors.IncompatibleBrokerVersion: "workers need Kafka 2.5 or newer",
    errors.KafkaTimeoutError: "the group or transaction coordinator does not answer in time",
}


class Worker(Collector):
    """`stop` and `reload` only set a flag, so signal handlers and other threads may call them."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        self._should_stop = self._should_reload = False
        self._turned = math.inf
        self._member: Member | None = None
        self._counters = Counter(dict.fromkeys(COUNTERS, 0))
        self._partitions = self._failures = self._failures_in_a_row = 0
        self._retry_at = self._committed_at = 0.0
        self._committed: object = None
        self._commit_time: float | None = None
        self._problem: str | None = None
        self._is_ready = self._lacks_summary_topic = False
        self._reload_ok = True
        self.status: Status | None = None

    def stop(self) -> None:
        self._should_stop = True

    def reload(self) -> None:
        self._should_reload = True

    def run(self) -> None:
        self._configure(config := self._load())
        with Server(config.listen, config.http, lambda: self.status, self._is_healthy) as server:
            server.registry.register(self)
            log.info("serving metrics at %s/metrics", server.url)
            warm_up(False, lambda: self._should_stop)
            if self._should_stop:
                return
            map_large_arrays(config)
            gc.freeze()
            self._share = Share(config, self._decoders, self._journals, UNASSIGNED)
            try:
                self._loop()
            finally:
                self._leave()
                self._share.reader.close()
        log.info("stopped")

    def collect(self) -> Iterable[Family]:
        out = Families()
        out.gauge("worker_partitions", "Partitions that this worker has.", {}, self._partitions)
        for name, help in COUNTERS.items():
            out.counter(f"worker_{name}", help, {}, self._counters[name])
        return out.by_name.values()

    def _configure(self, config: Config) -> None:
        client_options(config.kafka)
        self._decoders, self._config = topic_decoders(config), config
        self._topics_read = TopicsRead(self._decoders)
        self._journals = {settings.name: MonitorLog(settings) for settings in config.monitors}

    def _loop(self) -> None:
        due, is_last = 0.0, False
        while not is_last:
            self._turned, is_last = time.monotonic(), self._should_stop
            is_due = is_last or self._turned >= due or self._share.is_full
            try:
                if is_due:
                    self._commit()
                if is_due and not is_last:
                    self._keep_place()
            except errors.KafkaError as error:
                self._fail(error)
            if is_due:
                self._publish()
                due = self._turned + (
                    UNJOINED_TURN if self._share.assignment is UNASSIGNED else COMMIT_EVERY
                )
            if self._should_reload:
                self._should_reload = False
                self._reload()
            if not is_last:
                wait = min(POLL, max(due - time.monotonic(), 0.0))
                self._share.read(wait, time.time_ns() // 1000)

    def _keep_place(self) -> None:
        """Be in the group exactly while there is work that can be done, and follow its lead."""
        settings, kafka = self._config.kafka, self._share.reader.status()
        if kafka.up or kafka.problem:  # else it has yet to hear from the cluster
            topics = [t for t in self._decoders if kafka.up and kafka.ends[t]]
            topics = [t for t in topics if t not in kafka.missing]
            lacks_summary_topic = settings.summary_topic in kafka.missing
            if lacks_summary_topic and not self._lacks_summary_topic:
                log.error(
                    "nothing is read until the summary topic %s is there: create it, with one "
                    "partition, or set kafka.summary_topic",
                    settings.summary_topic,
                )
            self._lacks_summary_topic = lacks_summary_topic
            if self._member and (lacks_summary_topic or topics != self._member.topics):
                self._leave()
            is_possible = topics and not lacks_summary_topic
            if is_possible and not self._member and time.monotonic() >= self._retry_at:
                if not self._problem:
                    log.info("joining group %s", group_name(settings))
                self._member = Member(settings, topics, self._topics_read)
        if not self._member:
            return
        if (assignment := self._member.poll()) is None:
            self._share.give_up()
        elif assignment is not self._share.assignment:
            self._take(assignment)
            self._counters["assignments"] += 1
            named = "; ".join(f"{t} {sorted(p)}" for t, p in assignment.partitions.items())
            log.info("group %s gave this worker %s", group_name(settings), named or "nothing")

    def _take(self, assignment: Assignment) -> None:
        old = self._share
        old.reader.close()
        self._share = Share(self._config, self._decoders, self._journals, assignment, old)
        self._committed = None

    def _commit(self) -> None:
        share = self._share
        if not self._member or share.assignment is UNASSIGNED or not share.reader.status().up:
            return
        positions = share.settle()
        state, now = (positions, share.has_read_backlog), time.monotonic()
        is_news = state != self._committed or now - self._committed_at >= IDLE_COMMIT_EVERY
        if is_news and (summaries := list(share.summaries(time.time_ns() // 1000))):
            messages = [(s.monitor, message) for s in summaries for message in s.messages()]
            self._member.commit(messages, positions)
            self._committed, self._committed_at, self._commit_time = state, now, time.time()
            self._counters.update(
                records=sum(summary.records for summary in summaries),
                summaries=len(messages),
                summary_bytes=sum(len(message) for _, message in messages),
            )
        if self._problem:
            log.info("summaries are committed again")
        self._problem, self._failures_in_a_row = None, 0
        if share.has_read_backlog and not self._is_ready:
            self._is_ready = True
            log.info("ready: the backlog of this worker's partitions is summarised")

    def _fail(self, error: Exception) -> None:
        """Whether the last transaction went through, the group's offsets will tell."""
        causes = [error, *error.args]  # the producer wraps some
        kind = type(next((c for c in causes if type(c) in _ADVICE), error))
        advice = f": {_ADVICE[kind]}" if kind in _ADVICE else ""
        problem = f"cannot work in group {group_name(self._config.kafka)} ({kind.__name__}){advice}"
        if problem != self._problem:
            log.warning("%s. It will join again, and go on from the committed offsets", problem)
        self._problem = problem
        self._leave()
        pause = RETRY_AFTER[min(self._failures_in_a_row, len(RETRY_AFTER) - 1)]
        self._retry_at = time.monotonic() + pause
        self._failures += 1
        self._failures_in_a_row += 1

    def _leave(self) -> None:
        self._share.give_up()
        if self._member:
            self._member.close()
        self._member = None

    def _reload(self) -> None:
        try:
            self._configure(self._load())
        except InputError as error:
            log.error("reload refused, so the old config stays: %s", error)
            self._reload_ok = False
            return
        self._reload_ok = True
        self._leave()
        self._take(UNASSIGNED)
        log.info("config reloaded")

    def _publish(self) -> None:
        kafka = self._share.reader.status()
        self._partitions = sum(map(len, self._share.assignment.partitions.values()))
        if kafka.up or kafka.problem:
            self.status = Status(
                time=time.time(),
                ready=self._is_ready,
                monitors=[],
                topics=self._share.topics(),
                kafka_up=kafka.up,
                kafka_problem=kafka.problem or self._problem,
                checkpoint_time=self._commit_time,
                checkpoint_problem=self._problem,
                checkpoint_failures=self._failures,
                reload_ok=self._reload_ok,
            )

    def _is_healthy(self) -> bool:
        return time.monotonic() - self._turned < STUCK_AFTER
