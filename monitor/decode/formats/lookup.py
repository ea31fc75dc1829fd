"""`SchemaLookup`: from schema ids to readers, with caches and retries.

Every id gets one of three answers: a reader, a reason to reject its values, or "not yet", which
pauses the topic. A pause loses nothing, but one record must never hold up a topic for good. So:

- An id that the registry says it does not have is rejected.
- When a request fails in any other way, an id that is known to be good is asked for as a
  control. If that fails too, the registry is down or refuses the account, and the topic waits.
  If the control is answered, the fault lies with the one id, which is rejected after a few tries.

Values that only look framed carry made-up ids, perhaps thousands in a batch. To spare the
registry, ids above the highest that it has given out are rejected without a request. Where it
does not tell its highest id, only a few of a batch's unlikely ids are asked for.

Requests are made in a thread, one round at a time, so that a slow registry holds up only the
values that wait for it. While a round runs, only that thread changes any state.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from threading import Thread
from typing import Any, get_args

from monitor.decode.formats.framing import (
    BAD_SCHEMA,
    UNKNOWN_SCHEMA,
    WRONG_FORMAT,
    SchemaError,
    SchemaId,
    SchemaReader,
    SchemaText,
)
from monitor.decode.formats.registry import ForbiddenError, Registry, Schema
from monitor.decode.records import NotYetError
from monitor.settings import Format

log = logging.getLogger(__name__)

MAX_SCHEMAS = 1_000
MAX_MISSES = 10_000
MAX_ID = 2**31 - 1

WAIT_SECONDS = 1.0  # for a round to end, before the values are handed back
FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 5.0
MISS_SECONDS = 30.0  # how long "not found" is believed
UNISSUED_SECONDS = 1.0  # the same for an id above the highest, which one request rechecks
REPLICA_LAG_SECONDS = 0.5  # a registry's replica may hear of a schema after its first event
WARN_SECONDS = 60.0

# How often an id may fail while the control is answered. Redpanda answers 403 for an id that it
# does not have. Other failures are more likely to pass, and get about 8 seconds to do so.
TRIES_IF_FORBIDDEN = 2
TRIES = 6

NEXT_IDS = 10  # this many ids above the highest may be given out at any moment
UNLIKELY_IDS = 3  # a round stops asking for unlikely ids once this many were not found


class SchemaLookup:
    def __init__(
        self,
        registry: Registry,
        format: Format,
        build: Callable[[Sequence[SchemaText]], SchemaReader],
    ) -> None:
        self._registry = registry
        self._format = format
        self._build = build

        self._known = OrderedDict[SchemaId, SchemaReader | str]()  # an id never changes its schema
        self._misses = OrderedDict[SchemaId, tuple[str, float]]()  # the reason, and its expiry
        self._failed_tries = OrderedDict[SchemaId, int]()
        # Answers for the values on offer. They do not expire, or slow rounds would never end.
        self._answers: dict[SchemaId, SchemaReader | str] = {}

        self._control: SchemaId | None = None  # the id that was found last
        self._highest_found: int | None = None
        self._highest = 0  # the registry's highest id if it tells, or else the highest found
        self._tells_highest = True

        self._round: Thread | None = None
        self._failure: str | None = None  # why the last round did not answer every id
        self._backoff = 0.0
        self._retry_at = 0.0
        self._warn_at = 0.0

    def resolve(self, counts: Mapping[SchemaId, int]) -> Mapping[SchemaId, SchemaReader | str]:
        """Each id's reader or rejection reason, given how often it occurs. Raises `NotYetError`."""
        known = {i: reader for i in counts if (reader := self._known.get(i))}
        if len(known) == len(counts):
            return known
        if not self._is_busy():
            self._answers.update(known)
            self._start_round(counts)
        if self._is_busy() or counts.keys() - self._answers.keys():
            raise NotYetError(self._failure or "waiting for an answer from the schema registry")
        answers = self._answers
        self._answers = {}
        return answers

    def _is_busy(self) -> bool:
        return self._round is not None and self._round.is_alive()

    def _start_round(self, counts: Mapping[SchemaId, int]) -> None:
        """Ask for the ids that no cache answers, and wait a moment for the result."""
        now = time.monotonic()
        for schema_id in counts.keys() - self._answers.keys():
            reason, expiry = self._misses.get(schema_id, (UNKNOWN_SCHEMA, 0))
            if now < expiry or (isinstance(schema_id, int) and schema_id > MAX_ID):
                self._answers[schema_id] = reason
        pending = {i: count for i, count in counts.items() if i not in self._answers}
        if pending and now >= self._retry_at:
            self._round = Thread(target=self._run, args=[pending], name="registry", daemon=True)
            patience = WAIT_SECONDS if self._failure is None else WAIT_SECONDS / 20
            self._round.start()
            self._round.join(patience)

    def _run(self, pending: Mapping[SchemaId, int]) -> None:
        try:
            self._look_up(pending)
        except Exception as error:  # whatever it is, the values wait and the cause is shown
            is_expected = isinstance(error, NotYetError)
            self._failure = str(error) if is_expected else f"cannot load a schema: {error!r}"
            self._backoff = min(2 * self._backoff or FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)
            self._retry_at = time.monotonic() + self._backoff
        else:
            self._failure = None
            self._backoff = 0.0

    def _look_up(self, pending: Mapping[SchemaId, int]) -> None:
        """One round. Raises `NotYetError` if an id is left without an answer."""
        # The highest id is asked for after the values came, so an id above it cannot be valid.
        knows_highest = len(pending) > UNLIKELY_IDS and self._refresh_highest()
        asked_in_vain = 0
        unsettled = None
        for schema_id in sorted(pending, key=lambda i: (-pending[i], abs(self._past_highest(i)))):
            # A real schema's id comes again and again, or follows the ids before it.
            seen = schema_id in self._misses
            is_unlikely = not (pending[schema_id] > 1 or seen or self._is_next(schema_id))
            if knows_highest and isinstance(schema_id, int):
                if schema_id > self._highest and (seen or not self._is_next(schema_id)):
                    self._not_found(schema_id, self._miss_seconds(schema_id))
                    continue
            elif is_unlikely and asked_in_vain >= UNLIKELY_IDS:
                self._not_found(schema_id, 0)
                continue

            schema = None
            try:
                schema = self._load(schema_id)
            except NotYetError as error:
                is_up = self._answers_control()
                if not is_up and self._control is not None:
                    raise
                # With no control so far, another id of this round may yet become one.
                if not (is_up and self._gives_up_on(schema_id, error)):
                    unsettled = error
            if schema is None:
                asked_in_vain += is_unlikely
            elif schema.max_id is not None:
                knows_highest = True
        if unsettled:
            raise unsettled

    def _answers_control(self) -> bool:
        """Whether the registry serves the last id found, or else that of the topic's subject."""
        with suppress(NotYetError):
            if self._control is not None and self._fetch(self._control):
                return True
        with suppress(NotYetError):
            latest = self._registry.latest_id()
            return latest is not None and self._fetch(latest) is not None
        return False

    def _gives_up_on(self, schema_id: SchemaId, error: NotYetError) -> bool:
        """Count a failure of this id alone, and reject the id if that was its last try."""
        tries = self._failed_tries.get(schema_id, 0) + 1
        _remember(self._failed_tries, schema_id, tries, MAX_MISSES)
        if tries < (TRIES_IF_FORBIDDEN if isinstance(error, ForbiddenError) else TRIES):
            return False
        self._warn(f"schema {schema_id} is rejected: while it serves other schemas, {error}")
        self._not_found(schema_id, self._miss_seconds(schema_id))
        return True

    def _refresh_highest(self) -> bool:
        """Whether the registry told its highest id, which comes with any schema that it has."""
        if self._highest_found is not None and self._tells_highest:
            with suppress(NotYetError):  # an outage will show in the requests that matter
                return self._fetch(self._highest_found) is not None and self._tells_highest
        return False

    def _past_highest(self, schema_id: SchemaId) -> int:
        """How far an id is above the highest. GUIDs have no order, and give 0."""
        return schema_id - self._highest if isinstance(schema_id, int) else 0

    def _is_next(self, schema_id: SchemaId) -> bool:
        return 0 < self._past_highest(schema_id) <= NEXT_IDS

    def _may_be_brand_new(self, schema_id: SchemaId) -> bool:
        """Whether an id that was not found may have been given out a moment ago."""
        if not isinstance(schema_id, int):
            return True
        if schema_id <= self._highest:
            return False
        if not self._is_next(schema_id):
            self._refresh_highest()  # other topics' schemas take ids too
        return schema_id <= self._highest + NEXT_IDS

    def _miss_seconds(self, schema_id: SchemaId) -> float:
        """For how long an id that is unknown now is taken to stay so."""
        if self._is_next(schema_id):
            return 0
        knows_highest = self._highest_found is not None and self._tells_highest
        is_unissued = knows_highest and self._past_highest(schema_id) > 0
        return UNISSUED_SECONDS if is_unissued else MISS_SECONDS

    def _fetch(self, schema_id: SchemaId) -> Schema | None:
        schema = self._registry.by_id(schema_id, self._format)
        if schema is None:
            if schema_id == self._highest_found:  # it was deleted since
                self._highest_found = None
            return None
        self._control = schema_id
        if isinstance(schema_id, int):
            self._highest_found = max(self._highest_found or 0, schema_id)
            self._highest = max(self._highest_found, schema.max_id or 0)
            self._tells_highest = schema.max_id is not None
        return schema

    def _load(self, schema_id: SchemaId) -> Schema | None:
        """Ask for one id, and note its answer."""
        schema = self._fetch(schema_id)
        is_first_miss = schema is None and schema_id not in self._misses
        if is_first_miss and self._may_be_brand_new(schema_id):
            time.sleep(REPLICA_LAG_SECONDS)
            schema = self._fetch(schema_id)
        if schema is None:
            self._not_found(schema_id, self._miss_seconds(schema_id))
        elif schema.format != self._format:
            is_supported = schema.format in get_args(Format)
            advice = f"set format: {schema.format}" if is_supported else "it is not supported"
            log.warning(
                "the registry says that schema %s is %r, but the format is %s; %s",
                *(schema_id, schema.format, self._format, advice),
            )
            self._found(schema_id, WRONG_FORMAT)
        else:
            self._make_reader(schema_id, schema)
        return schema

    def _make_reader(self, schema_id: SchemaId, schema: Schema) -> None:
        try:
            self._found(schema_id, self._build(self._registry.with_references(schema)))
        except NotYetError:
            raise
        except Exception as error:  # no schema may stop a topic, whatever it makes a library do
            cause = str(error) if isinstance(error, SchemaError) else repr(error)
            log.warning("schema %s in the registry cannot be used: %r", schema_id, cause)
            self._reject(schema_id, BAD_SCHEMA, MISS_SECONDS)

    def _found(self, schema_id: SchemaId, answer: SchemaReader | str) -> None:
        self._answers[schema_id] = answer
        _remember(self._known, schema_id, answer, MAX_SCHEMAS)

    def _not_found(self, schema_id: SchemaId, seconds: float) -> None:
        if schema_id == 0:  # the upper half of one of Apicurio's 8-byte ids
            self._reject(schema_id, WRONG_FORMAT, seconds)
            return
        self._reject(schema_id, UNKNOWN_SCHEMA, seconds)
        self._warn(
            f"schema {schema_id} is not in the registry; do the producers use the one at "
            "kafka.schema_registry.url? For a schema context, end that in /contexts/NAME"
        )

    def _reject(self, schema_id: SchemaId, reason: str, seconds: float) -> None:
        self._answers[schema_id] = reason
        _remember(self._misses, schema_id, (reason, time.monotonic() + seconds), MAX_MISSES)

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + WARN_SECONDS
            log.warning("%s", message)


def _remember(cache: OrderedDict[SchemaId, Any], key: SchemaId, value: Any, limit: int) -> None:
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > limit:
        cache.popitem(last=False)
