"""JSON values to columns, hundreds of values to one call of the parser.

A value takes the first of three ways that can read it:

1. A run of values is parsed as JSON Lines into structs of the wanted fields.
2. If a run fails, it is cut into short runs, and a short run that fails is parsed value by value.
3. A value that still fails, or is not wrapped in braces, goes to Python's lenient parser. That
   reads NaN and unexpected types, or gives the reason to reject the value.

Every value gets exactly one row. One that waits for the third way gets a blank row meanwhile.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import msgspec
import numpy as np

from monitor.compiled import kernel
from monitor.decode.formats.projection import Projection
from monitor.decode.records import Decoded, Packed
from monitor.decode.serialized import UNPACKABLE, Serialized
from monitor.events import Bytes, Ints

# How many values are parsed at once.
LONG_RUN = 1024
SHORT_RUN = 32
OPEN_BRACE, CLOSE_BRACE, SPACE = b"{} "
REGISTRY_PREFIX = 5  # bytes: a zero byte and a schema id
MAX_FIELD_NAMES = 50

_UNPARSED = (ValueError, *UNPACKABLE)


class JsonDecoder:
    def __init__(self, paths: Sequence[str]) -> None:
        self._projection = Projection(paths)
        self._decoder = msgspec.json.Decoder(self._projection.row_type)
        self._write = msgspec.msgpack.Encoder().encode_into
        self._blank = msgspec.msgpack.encode(self._projection.row_type())
        self._run = LONG_RUN

    def decode(self, values: Packed) -> Decoded:
        # Rows are written out as they are parsed, so that their objects never leave the cache.
        rows = bytearray()
        failed = list[int]()
        unwrapped = _find_unwrapped(values.data, values.bounds).tolist()
        for before, stop in pairwise([-1, *unwrapped, len(values)]):
            self._parse(values, before + 1, stop, self._run, rows, failed)
            rows += self._blank  # the one after the last is never read
        # Where bad values are frequent, most long runs would be parsed in vain.
        self._run = SHORT_RUN if len(failed) * 4 * LONG_RUN > len(values) else LONG_RUN

        columns = self._projection.columns(rows, len(values))
        unreadable = {}
        documents = {}
        for row in sorted(failed + unwrapped):
            if isinstance(document := _parse_leniently(values[row]), str):
                unreadable[row] = document
            else:
                documents[row] = document
        if documents:
            whole = Serialized.of(list(documents.values()))
            for path, column in columns.items():
                columns[path] = column.replace(list(documents), whole.dig(path))
        return Decoded(columns, unreadable)

    def field_names(self, value: bytes) -> list[str]:
        document = _parse_leniently(value)
        return [] if isinstance(document, str) else list(islice(_leaves(document), MAX_FIELD_NAMES))

    def _parse(
        self, values: Packed, first: int, end: int, run: int, rows: bytearray, failed: list[int]
    ) -> None:
        """Write a row for each value, and note the values that need a second look."""
        # Every value here starts with { and ends with }, so no document can run on into the next
        # value. As many documents as values then means one in each.
        data = values.data.data
        parse = self._decoder.decode_lines
        write = self._write
        edges = pairwise([*values.bounds[first:end:run].tolist(), values.bounds[end]])
        for start, (at, stop) in zip(range(first, end, run), edges, strict=True):
            size = min(run, end - start)
            written = len(rows)
            try:
                if len(parsed := parse(data[at:stop])) == size:
                    write(parsed, rows, -1)
                    del parsed
                    continue
            except _UNPARSED:
                del rows[written:]
            if run > SHORT_RUN:
                self._parse(values, start, start + size, SHORT_RUN, rows, failed)
            else:
                self._parse_each(values, start, start + size, rows, failed)

    def _parse_each(
        self, values: Packed, first: int, end: int, rows: bytearray, failed: list[int]
    ) -> None:
        data = values.data.data
        edges = values.bounds[first : end + 1].tolist()
        # Chained maps keep the loop over the values out of Python.
        texts = map(data.__getitem__, map(slice, edges, edges[1:]))
        each = map(self._decoder.decode, texts)
        packed = map(msgspec.msgpack.encode, each)
        parts = list[bytes]()
        while len(parts) < end - first:
            try:
                parts.extend(packed)  # keeps what it took before an error
            except _UNPARSED:
                failed.append(first + len(parts))
                parts.append(self._blank)
        rows += b"".join(parts)


def _parse_leniently(value: bytes) -> dict[str, Any] | str:
    """The object, or why there is none. Takes the NaN that Python producers write."""
    try:
        document = json.loads(value)
    except RecursionError:
        return "too_deep"
    except ValueError:
        return "malformed"
    return document if isinstance(document, dict) else "malformed"


def _leaves(document: dict[str, Any], depth: int = 3) -> Iterator[str]:
    """The dotted path of each value, down to `depth` levels of nesting."""
    for key, value in document.items():
        if isinstance(value, dict) and value and depth:
            yield from (f"{key}.{leaf}" for leaf in _leaves(value, depth - 1))
        else:
            yield key


@kernel
def _find_unwrapped(data: Bytes, bounds: Ints) -> Ints:
    """The values that are not wrapped in braces. Blanks out a registry prefix in place."""
    unwrapped = np.empty(len(bounds), np.int64)
    count = 0
    for row in range(len(bounds) - 1):
        first = bounds[row]
        last = bounds[row + 1] - 2
        is_plain = first < last and data[np.uint64(first)] == OPEN_BRACE
        if is_plain and data[np.uint64(last)] == CLOSE_BRACE:
            continue
        if (
            last - first > REGISTRY_PREFIX
            and data[first] == 0
            and data[first + REGISTRY_PREFIX] == OPEN_BRACE
        ):
            for i in range(first, first + REGISTRY_PREFIX):
                data[i] = SPACE
        while first < last and data[first] <= SPACE:
            first += 1
        while last > first and data[last] <= SPACE:
            last -= 1
        if first >= last or data[first] != OPEN_BRACE or data[last] != CLOSE_BRACE:
            unwrapped[count] = row
            count += 1
    return unwrapped[:count]
