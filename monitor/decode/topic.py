"""`TopicDecoder`: from one topic's records to a table of all that its monitors want."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from monitor.config.paths import HEADER, is_in_key, spreads
from monitor.config.schema import Config, RegistrySettings
from monitor.decode.columns import Column
from monitor.decode.documents import Documents
from monitor.decode.formats import format_hint, make_decoder
from monitor.decode.hints import why_rejected
from monitor.decode.ids import hash_ids
from monitor.decode.lists import items_of
from monitor.decode.records import Packed, RecordParts, Records
from monitor.decode.selection import wanted, wanted_labels
from monitor.decode.serialized import Serialized
from monitor.decode.table import KINDS, RECORD_KEY, RECORD_TIME, UNREADABLE, Key, Table, convert
from monitor.decode.timestamps import FUTURE_TIME, MAX_SKEW, MISSING_TIME, refuse_placeholders
from monitor.errors import InputError
from monitor.events import Coded, Ints
from monitor.settings import Format, MonitorSettings, SchemaFile

MAX_EVENT_BYTES = 1 << 20
SAMPLES = 8  # recent values kept, to say which fields they have

PARTITION = Key("partition", "")
OFFSET = Key("offset", "")


class TopicDecoder:
    def __init__(
        self,
        topic: str,
        keys: Iterable[Key],
        format: Format,
        schema: SchemaFile | None,
        registry: RegistrySettings | None,
    ) -> None:
        self.topic = topic
        self._keys = list(dict.fromkeys(keys))
        self.time_keys = [key for key in self._keys if key.kind == "time"]
        uses_registry = format != "json" and schema is None
        self.list_keys = [key for key in self._keys if spreads(key.path) and key.kind in KINDS]
        paths = list(dict.fromkeys(key.path for key in self._keys if key.path))
        self._key_paths = list(filter(is_in_key, paths))
        headers = tuple(path.removeprefix(HEADER) for path in paths if path.startswith(HEADER))
        needs_keys = RECORD_KEY in self._keys or bool(self._key_paths)
        self.parts = RecordParts(needs_keys, uses_registry, headers)
        paths = [path for path in paths if not (is_in_key(path) or path.startswith(HEADER))]
        self._format = format
        self._schema = schema
        self._registry = registry
        self._decoder = make_decoder(format, paths, schema, registry, topic)
        self._samples: deque[bytes] = deque(maxlen=SAMPLES)
        self._unreadable_sample = b""

    def decode(self, records: Records, now: int) -> Table:
        """Raises `NotYetError` when the records must be offered again."""
        values = records.values
        too_large = np.flatnonzero(np.diff(values.bounds) > MAX_EVENT_BYTES + 1).tolist()
        if too_large:
            values = Packed.of([b"" if r in too_large else values[r] for r in range(len(values))])
        decoded = self._decoder.decode(values)
        columns = convert({**decoded.columns, **self._beside_value(records)}, self._keys, now)
        if RECORD_TIME in self._keys:
            columns[RECORD_TIME] = _record_times(records.time_ms, now)
        for key in self.time_keys:
            refuse_placeholders(items_of(columns[key]), may_be_date=key != RECORD_TIME)
        if RECORD_KEY in self._keys and records.keys is not None:
            columns[RECORD_KEY] = hash_ids(records.keys)

        faults = {**decoded.unreadable, **dict.fromkeys(too_large, "too_large")}
        faults |= dict.fromkeys(np.flatnonzero(records.tombstone).tolist(), "tombstone")
        if faults:
            reasons = [None, *set(faults.values())]
            codes = np.zeros(len(records), np.int32)
            codes[list(faults)] = list(map(reasons.index, faults.values()))
            columns[UNREADABLE] = Coded(codes, reasons)
        self._samples.extend(values[row] for row in {0, len(values) - 1})
        if decoded.unreadable:
            self._unreadable_sample = values[max(decoded.unreadable)] or self._unreadable_sample
        # These are copied, as the originals would keep the reader's large buffers alive.
        columns[PARTITION] = records.partition.copy()
        columns[OFFSET] = records.offset.copy()
        return Table(columns)

    def for_keys(self, keys: Iterable[Key]) -> "TopicDecoder":
        """A decoder of other columns of the same topic."""
        return TopicDecoder(self.topic, keys, self._format, self._schema, self._registry)

    def field_names(self) -> list[str]:
        """The fields of some recent values."""
        names = (name for value in self._samples for name in self._decoder.field_names(value))
        return list(dict.fromkeys(names))

    def explain(self, reason: str, settings: MonitorSettings, table: Table, rows: Ints) -> str:
        """Where the first of some rejected rows is, and why they were rejected."""
        why = why_rejected(reason, settings, table, rows, self.field_names())
        sample = self._unreadable_sample if reason in ("malformed", "wrong_format") else b""
        if sample and (hint := format_hint(sample, self._format)):
            why += f". {hint}"
        partition = table.columns[PARTITION][rows[0]]
        offset = table.columns[OFFSET][rows[0]]
        return f"first at topic {self.topic} partition {partition} offset {offset}: {why}"

    def _beside_value(self, records: Records) -> dict[str, "Column | Packed"]:
        """The columns that come from keys and headers."""
        columns: dict[str, Column | Packed] = {HEADER + k: v for k, v in records.headers.items()}
        if self._key_paths and records.keys is not None:
            keys = Documents(Serialized.of(records.keys.texts()))
            columns |= {path: keys.follow(path.split(".")[1:]) for path in self._key_paths}
        return columns


def _record_times(time_ms: Ints, now: int) -> Ints:
    times = time_ms * 1000
    latest_ms = (now + MAX_SKEW) // 1000
    if time_ms.min() < 0 or time_ms.max() > latest_ms:
        times[time_ms < 0] = MISSING_TIME
        times[time_ms > latest_ms] = FUTURE_TIME
    return times


def topic_decoders(config: Config) -> dict[str, TopicDecoder]:
    """One for each topic, however many monitors read it."""
    encodings: dict[str, tuple[Format, SchemaFile | None]] = {}
    keys: dict[str, list[Key]] = {}

    def add(topic: str, format: Format, schema: SchemaFile | None, own: Iterable[Key]) -> None:
        if encodings.setdefault(topic, (format, schema)) != (format, schema):
            raise InputError(f"topic {topic} is read in two different formats or schemas")
        keys.setdefault(topic, []).extend(own)

    for monitor in config.monitors:
        add(monitor.topic, monitor.format, monitor.schema, wanted(monitor))
    for monitor in config.monitors:
        if labels := monitor.labels:
            format = labels.format or monitor.format
            add(labels.topic, format, labels.schema, wanted_labels(monitor))
    return {
        topic: TopicDecoder(topic, keys[topic], format, schema, config.kafka.schema_registry)
        for topic, (format, schema) in encodings.items()
    }
