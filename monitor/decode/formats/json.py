"""JSON values to columns, hundreds of values to one call of the parser."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import msgspec
import numpy as np

from monitor.compiled import kernel
from monitor.decode.formats.projection import Shape
from monitor.decode.records import Decoded, Packed
from monitor.decode.serialized import UNPACKABLE, Serialized
from monitor.events import Bytes, Ints

# Values parsed at once. One that does not parse sends a short run of them through one by one.
LONG_RUN = 1024
SHORT_RUN = 32
OPEN_BRACE, CLOSE_BRACE, SPACE = b"{} "
FRAME = 5  # the Schema Registry's header: a zero byte and a schema id
MAX_FIELD_NAMES = 50

_UNPARSED = (ValueError, *UNPACKABLE)


class JsonDecoder:
    def __init__(self, paths: Sequence[str]) -> None:
        self._shape = Shape(paths)
        self._decoder = msgspec.json.Decoder(self._shape.row_type)
        self._write = msgspec.msgpack.Encoder().encode_into
        self._blank = msgspec.msgpack.encode(self._shape.row_type())
        self._run = LONG_RUN

    def decode(self, values: Packed) -> Decoded:
        # Rows are written out as they are parsed, so that their objects never leave the cache.
        rows = bytearray()
        failed = list[int]()
        odd = _unlike_objects(values.data, values.bounds).tolist()
        for before, stop in pairwise([-1, *odd, len(values)]):
            self._parse(values, before + 1, stop, self._run, rows, failed)
            rows += self._blank  # the one after the last is never read
        self._run = SHORT_RUN if len(failed) * 4 * LONG_RUN > len(values) else LONG_RUN

        columns = self._shape.columns(rows, len(values))
        unreadable = {}
        documents = {}
        for row in sorted(failed + odd):
            if isinstance(document := _parse_leniently(values[row]), str):
                unreadable[row] = document
            else:
                documents[row] = document
        if documents:
            whole = Serialized.of(list(documents.values()))
            columns = {p: own.replace(list(documents), whole.dig(p)) for p, own in columns.items()}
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
        each = map(self._decoder.decode, map(data.__getitem__, map(slice, edges, edges[1:])))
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
    for key, value in document.items():
        if isinstance(value, dict) and value and depth:
            yield from (f"{key}.{leaf}" for leaf in _leaves(value, depth - 1))
        else:
            yield key


@kernel
def _unlike_objects(data: Bytes, bounds: Ints) -> Ints:
    """The values that are not wrapped in braces. Blanks out a registry header in place."""
    odd = np.empty(len(bounds), np.int64)
    n = 0
    for row in range(len(bounds) - 1):
        first = bounds[row]
        last = bounds[row + 1] - 2
        is_plain = first < last and data[np.uint64(first)] == OPEN_BRACE
        if is_plain and data[np.uint64(last)] == CLOSE_BRACE:
            continue
        if last - first > FRAME and data[first] == 0 and data[first + FRAME] == OPEN_BRACE:
            for i in range(first, first + FRAME):
                data[i] = SPACE
        while first < last and data[first] <= SPACE:
            first += 1
        while last > first and data[last] <= SPACE:
            last -= 1
        if first >= last or data[first] != OPEN_BRACE or data[last] != CLOSE_BRACE:
            odd[n] = row
            n += 1
    return odd[:n]
