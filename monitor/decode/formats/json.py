"""JSON values to columns, hundreds of values to one call of the parser.

A value takes the first of three ways that can read it:

1. A run of values is parsed as JSON Lines into structs of the wanted fields.
2. If a run fails, it is cut into short runs, and a short run that fails is parsed value by value.
3. A value that still fails, or is not wrapped in braces, is parsed whole. That reads NaN,
   unexpected types, lists and JSON inside text, or gives the reason to reject the value.

Every value gets exactly one row. One that waits for the third way gets a blank row meanwhile.
Where most values need the third way, all take it at once. The ways differ only in speed.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import compress, count, islice, pairwise, repeat, takewhile
from operator import not_

import msgspec
import numpy as np

from monitor.compiled import kernel
from monitor.config.paths import as_slice, is_list_step
from monitor.decode.columns import Column
from monitor.decode.documents import Documents, parse_each, paths_in
from monitor.decode.formats.projection import Projection
from monitor.decode.msgpack_kernels import CLOSE_BRACE, OPEN_BRACE, SPACE
from monitor.decode.records import Decoded, Packed
from monitor.decode.serialized import UNPACKABLE, Serialized
from monitor.events import Bytes, Ints

# How many values are parsed at once.
LONG_RUN = 1024
SHORT_RUN = 32
REGISTRY_PREFIX = 5  # bytes: a zero byte and a schema id
MAX_FIELD_NAMES = 50

_UNPARSED = (ValueError, *UNPACKABLE)


class JsonDecoder:
    def __init__(self, paths: Sequence[str]) -> None:
        self._steps = {path: path.split(".") for path in paths}
        # The structs go as far as the list that a path spreads over.
        self._heads = {
            path: list(takewhile(lambda step: not as_slice(step), steps))
            for path, steps in self._steps.items()
        }
        self._can_project = all(self._heads.values())
        self._takes_lists = any(is_list_step(steps[0]) for steps in self._steps.values())
        heads = dict.fromkeys(".".join(head) for head in self._heads.values() if head)
        self._projection = Projection(list(heads))
        self._decoder = msgspec.json.Decoder(self._projection.row_type)
        self._write = msgspec.msgpack.Encoder().encode_into
        self._blank = msgspec.msgpack.encode(self._projection.row_type())
        self._run = LONG_RUN
        self._projects = self._can_project

    def decode(self, values: Packed) -> Decoded:
        unwrapped = _find_unwrapped(values.data, values.bounds).tolist()
        heads: dict[str, Serialized] = {}
        if self._projects and 2 * len(unwrapped) <= len(values):
            heads, rows = self._project(values, unwrapped)
        if not heads or _may_have_dotted_keys(values, heads):
            heads = {}
            rows = np.arange(len(values))
        elif not len(rows):
            return Decoded(self._follow(heads), {})

        unreadable: dict[int, str] = {}
        whole = Documents(self._parse_whole(values, rows, unreadable))
        columns: dict[str, Column]
        if heads:
            for head, column in heads.items():
                heads[head] = column.replace(rows, whole.walk(head.split(".")).values)
            columns = self._follow(heads)
        else:
            columns = {path: whole.follow(steps) for path, steps in self._steps.items()}
        # The structs have no room for JSON inside text.
        self._projects = self._can_project and 2 * whole.parsed_texts <= len(values)
        return Decoded(columns, unreadable)

    def field_names(self, value: bytes) -> list[str]:
        return list(islice(paths_in(parse_each([value])[0]), MAX_FIELD_NAMES))

    def _project(self, values: Packed, unwrapped: list[int]) -> tuple[dict[str, Serialized], Ints]:
        """The columns that the structs give, and the rows that must be parsed whole."""
        # Rows are written out as they are parsed, so that their objects never leave the cache.
        rows = bytearray()
        failed = list[int]()
        for before, stop in pairwise([-1, *unwrapped, len(values)]):
            self._parse(values, before + 1, stop, self._run, rows, failed)
            rows += self._blank  # the one after the last is never read
        # Where bad values are frequent, most long runs would be parsed in vain.
        self._run = SHORT_RUN if len(failed) * 4 * LONG_RUN > len(values) else LONG_RUN
        return self._projection.columns(rows, len(values)), np.array(failed + unwrapped, np.int64)

    def _follow(self, heads: Mapping[str, Serialized]) -> dict[str, Column]:
        """Take each path's steps after its head."""
        documents = {head: Documents(column) for head, column in heads.items()}
        return {
            path: documents[".".join(head)].follow(self._steps[path][len(head) :])
            for path, head in self._heads.items()
        }

    def _parse_whole(self, values: Packed, rows: Ints, unreadable: dict[int, str]) -> Serialized:
        """These rows' documents. Adds the rows that have none to `unreadable`."""
        spans = map(slice, values.bounds[rows].tolist(), (values.bounds[rows + 1] - 1).tolist())
        texts = list(map(values.data.tobytes().__getitem__, spans))
        documents = parse_each(texts)
        kinds = (dict, list) if self._takes_lists else dict
        for at in compress(count(), map(not_, map(isinstance, documents, repeat(kinds)))):
            if isinstance(documents[at], str):  # it was encoded twice
                documents[at] = parse_each([documents[at]])[0]
            if not isinstance(documents[at], kinds):
                documents[at] = None
                unreadable[int(rows[at])] = _why_unreadable(texts[at])
        return Serialized.of(documents)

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


def _why_unreadable(value: bytes) -> str:
    try:
        json.loads(value)
    except (RecursionError, ValueError) as error:
        return "too_deep" if isinstance(error, RecursionError) else "malformed"
    return "malformed"


def _may_have_dotted_keys(values: Packed, columns: Mapping[str, Serialized]) -> bool:
    """Whether a value may be null only because some of its path's steps are one key.

    The structs have fields for a path as nested keys and as one key, but for nothing in between.
    """
    pairs = [
        ".".join(pair).encode()
        for path, column in columns.items()
        if path.count(".") > 1 and column.is_null().any()
        for pair in pairwise(path.split("."))
    ]
    return bool(pairs) and any(map(values.data.tobytes().__contains__, pairs))


@kernel
def _find_unwrapped(data: Bytes, bounds: Ints) -> Ints:
    """The values that are not wrapped in braces. Blanks out a registry prefix in place."""
    unwrapped = np.empty(len(bounds), np.int64)
    found = 0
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
            unwrapped[found] = row
            found += 1
    return unwrapped[:found]
