"""JSON Lines, through the decoder that reads JSON from Kafka."""

from collections.abc import Iterator, Sequence

import numpy as np

from monitor.decode.formats.json import JsonDecoder
from monitor.decode.lists import items_of
from monitor.decode.records import Packed
from monitor.decode.table import Key
from monitor.decode.values import coded
from monitor.files.source import Part, ProgressCallback, Source, match_name

NAMED_LINES = 200  # the lines at the top whose fields are listed in hints


class JsonLines:
    row_shape = "a JSON object on one line"

    def __init__(self, source: Source) -> None:
        self._source = source
        decoder = JsonDecoder([])
        top = source.head.split(b"\n", NAMED_LINES)[:NAMED_LINES]
        self.names = list(dict.fromkeys(name for line in top for name in decoder.field_names(line)))

    def find(self, path: str, search: bool) -> str | None:
        if name := match_name(path, self.names):
            return name
        key = Key("text", path)
        for part in self.parts([key], None):
            column = coded(items_of(part.columns[key]))
            seen = (column.values[code] for code in np.unique(column.codes).tolist())
            if any(value is not None and value == value for value in seen):  # NaN is null too
                return path
            if not search:
                break
        return None

    def parts(self, keys: Sequence[Key], progress: ProgressCallback | None) -> Iterator[Part]:
        decoder = JsonDecoder(list(dict.fromkeys(key.path for key in keys)))
        line = 1
        for block in self._source.blocks(progress):
            data = np.frombuffer(bytearray(block), np.uint8)
            values = Packed(data, np.concatenate([[0], np.flatnonzero(data == ord("\n")) + 1]))
            lines = np.arange(line, line + len(values))
            decoded = decoder.decode(values)
            line += len(values)
            if blank := [row for row in decoded.unreadable if not values[row].strip()]:
                kept = np.delete(np.arange(len(values)), blank)
                lines = lines[kept]
                decoded = decoder.decode(Packed.of([values[row] for row in kept.tolist()]))
            yield Part({key: decoded.columns[key.path] for key in keys}, lines, decoded.unreadable)
