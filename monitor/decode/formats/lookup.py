"""Which reader a schema id has: caches, retries, and sparing the registry from made-up ids.

The registry is asked in a thread, one round at a time, so that a slow one holds up no more than
the values that wait for it. While a round runs, only that thread changes any state.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from threading import Thread
from typing import Any, get_args

from monitor.decode.formats.framing import (
    BAD_SCHEMA,
    UNKNOWN_SCHEMA,
    WRONG_FORMAT,
    Reader,
    SchemaError,
    Source,
)
from monitor.decode.formats.registry import Registry, Schema
from monitor.decode.records import NotYetError
from monitor.settings import Format

log = logging.getLogger(__name__)

MAX_SCHEMAS = 1_000
MAX_MISSES = 10_000
MAX_ID = 2**31 - 1

WAIT_SECONDS = 1.0  # for a round, before the values are handed back
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.25, 5.0
MISS_SECONDS = 30.0  # how long "not found" is believed
UNISSUED_SECONDS = 1.0  # the same for an id above the highest, which one request rechecks
REPLICA_LAG_SECONDS = 0.5  # a registry's replica may hear of a schema after its first event
WARN_SECONDS = 60.0

NEXT_IDS = 10  # this many above the highest may be given out at any moment
FEW = 3  # strange ids in a round are simply asked for, until this many have been unknown


class SchemaLookup:
    def __init__(
        self, registry: Registry, format: Format, build: Callable[[Sequence[Source]], Reader]
    ) -> None:
        self._registry, self._format, self._build = registry, format, build
        self._known = OrderedDict[int, Reader | str]()  # an id never changes its schema
        self._misses = OrderedDict[int, tuple[str, float]]()  # the reason, and until when it holds
        # Answers for the values on offer. They do not expire, or slow rounds would never end.
        self._answers: dict[int, Reader | str] = {}
        self._newest: int | None = None  # the highest id that was found
        self._highest = 0  # the same, or the registry's own highest if it tells
        self._tells_highest = True
        self._round: Thread | None = None
        self._failure: str | None = None
        self._retry_at = self._backoff = self._warn_at = 0.0

    def resolve(self, counts: Mapping[int, int]) -> Mapping[int, Reader | str]:
        """Each id's reader or rejection reason. Raises `NotYetError`."""
        known = {i: reader for i in counts if (reader := self._known.get(i))}
        if len(known) == len(counts):
            return known
        if not self._busy():
            now = time.monotonic()
            self._answers.update(known)
            for i in counts.keys() - self._answers.keys():
                reason, until = self._misses.get(i, (UNKNOWN_SCHEMA, 0))
                if now < until or i > MAX_ID:
                    self._answers[i] = reason
            pending = {i: count for i, count in counts.items() if i not in self._answers}
            if pending and now >= self._retry_at:
                self._round = Thread(target=self._run, args=[pending], name="registry", daemon=True)
                patience = WAIT_SECONDS if self._failure is None else WAIT_SECONDS / 20
                self._round.start()
                self._round.join(patience)
        if self._busy() or counts.keys() - self._answers.keys():
            raise NotYetError(self._failure or "waiting for an answer from the schema registry")
        answers, self._answers = self._answers, {}
        return answers

    def _busy(self) -> bool:
        return self._round is not None and self._round.is_alive()

    def _run(self, pending: Mapping[int, int]) -> None:
        try:
            self._look_up(pending)
        except Exception as error:  # whatever it is, the values wait and the cause is shown
            expected = isinstance(error, NotYetError)
            self._failure = str(error) if expected else f"cannot load a schema: {error!r}"
            self._backoff = min(2 * self._backoff or FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)
            self._retry_at = time.monotonic() + self._backoff
        else:
            self._failure, self._backoff = None, 0.0

    def _look_up(self, pending: Mapping[int, int]) -> None:
        # The highest id is asked for after the values came, so an id above it cannot be valid.
        ceiling = self._ask_highest() if len(pending) > FEW else None
        likeliest_first = sorted(pending, key=lambda i: (-pending[i], abs(i - self._highest)))
        in_vain = 0
        for schema_id in likeliest_first:
            seen = schema_id in self._misses
            # A real schema's id comes again and again, or follows the ids before it.
            is_strange = not (pending[schema_id] > 1 or seen or self._next(schema_id))
            if ceiling is not None:
                ask = schema_id <= ceiling or (self._next(schema_id) and not seen)
            else:
                ask = not is_strange or in_vain < FEW
            if not ask:
                self._miss(schema_id, UNKNOWN_SCHEMA, self._trust(schema_id) if ceiling else 0)
            elif (schema := self._load(schema_id)) is None:
                in_vain += is_strange
            elif schema.max_id is not None:
                ceiling = schema.max_id

    def _ask_highest(self) -> int | None:
        """The registry's highest id, if it tells. It comes with any schema that it has."""
        if self._newest is None or not self._tells_highest:
            return None
        probe = self._fetch(self._newest)
        return probe.max_id if probe else None

    def _is_brand_new(self, schema_id: int) -> bool:
        """Whether an id that was not found may have been given out a moment ago."""
        if schema_id <= self._highest:
            return False
        if not self._next(schema_id):
            self._ask_highest()  # other topics' schemas take ids too
        return schema_id <= self._highest + NEXT_IDS

    def _next(self, schema_id: int) -> bool:
        return 0 < schema_id - self._highest <= NEXT_IDS

    def _trust(self, schema_id: int) -> float:
        """For how many seconds an id that is unknown now is taken to stay so."""
        if self._next(schema_id):
            return 0
        unissued = self._newest is not None and self._tells_highest and schema_id > self._highest
        return UNISSUED_SECONDS if unissued else MISS_SECONDS

    def _fetch(self, schema_id: int) -> Schema | None:
        schema = self._registry.by_id(schema_id, self._format)
        if schema is not None:
            self._newest = max(self._newest or 0, schema_id)
            self._highest = max(self._newest, schema.max_id or 0)
            self._tells_highest = schema.max_id is not None
        elif schema_id == self._newest:  # deleted since, and no use as a probe
            self._newest = None
        return schema

    def _load(self, schema_id: int) -> Schema | None:
        schema = self._fetch(schema_id)
        first_miss = schema is None and schema_id not in self._misses
        if first_miss and self._is_brand_new(schema_id):
            time.sleep(REPLICA_LAG_SECONDS)
            schema = self._fetch(schema_id)
        if schema is None:
            self._miss(schema_id, UNKNOWN_SCHEMA, self._trust(schema_id))
        elif schema.format != self._format:
            advice = f"set format: {schema.format}" if schema.format in get_args(Format) else ""
            log.warning(
                "the registry says that schema %d is %r, but the format is %s; %s",
                *(schema_id, schema.format, self._format, advice or "it is not supported"),
            )
            self._found(schema_id, WRONG_FORMAT)
        else:
            try:
                self._found(schema_id, self._build(self._registry.sources(schema)))
            except SchemaError as error:
                log.warning("schema %d in the registry cannot be used: %r", schema_id, str(error))
                self._miss(schema_id, BAD_SCHEMA, MISS_SECONDS)
        return schema

    def _found(self, schema_id: int, answer: Reader | str) -> None:
        self._answers[schema_id] = answer
        _remember(self._known, schema_id, answer, MAX_SCHEMAS)

    def _miss(self, schema_id: int, reason: str, seconds: float) -> None:
        now = time.monotonic()
        self._answers[schema_id] = reason
        _remember(self._misses, schema_id, (reason, now + seconds), MAX_MISSES)
        if reason == UNKNOWN_SCHEMA and now >= self._warn_at:
            self._warn_at = now + WARN_SECONDS
            log.warning(
                "schema %d is not in the registry; do the producers use the one at "
                "kafka.schema_registry.url? For a schema context, end that in /contexts/NAME",
                schema_id,
            )


def _remember(cache: OrderedDict[int, Any], key: int, value: Any, limit: int) -> None:
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > limit:
        cache.popitem(last=False)
