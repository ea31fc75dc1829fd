"""`ListDecoder`: selectors and spreading paths for the formats that are read by routes.

A route gives a Python list for each event where its path spreads. A selector such as
`classes.name=spam.score` is read as `classes.*.name` and `classes.*.score`, and picked from those.
"""

from collections.abc import Callable, Sequence
from typing import Any

from monitor.config.paths import as_selector, spreads, with_step
from monitor.decode.columns import as_list
from monitor.decode.documents import Documents
from monitor.decode.records import Decoded, Decoder, Packed
from monitor.decode.serialized import Serialized
from monitor.decode.values import matches


class ListDecoder:
    def __init__(self, paths: Sequence[str], make: Callable[[Sequence[str]], Decoder]) -> None:
        self._paths = paths
        self._selections = {path: found for path in paths if (found := _Selection.of(path))}
        wanted = list(paths)  # a selector may also be the key of a map
        for selection in self._selections.values():
            wanted += [selection.names, selection.values]
        self._decoder = make(list(dict.fromkeys(wanted)))

    def decode(self, values: Packed) -> Decoded:
        decoded = self._decoder.decode(values)
        columns: dict[str, Any] = {}
        for path in self._paths:
            column = as_list(decoded.columns[path])
            if selection := self._selections.get(path):
                names = as_list(decoded.columns[selection.names])
                picked = map(selection.pick, names, as_list(decoded.columns[selection.values]))
                column = [b if a is None else a for a, b in zip(picked, column, strict=True)]
            columns[path] = column
            if stars := ["*" for step in path.split(".") if spreads(step)]:
                columns[path] = Documents(Serialized.of(column)).follow(stars)
        return Decoded(columns, decoded.unreadable)

    def field_names(self, value: bytes) -> list[str]:
        return self._decoder.field_names(value)


class _Selection:
    def __init__(self, path: str, at: int, field: str, wanted: str) -> None:
        before = path.split(".")[:at]
        self.names = ".".join([*before, "*", field])
        self.values = with_step(path, at, "*")
        self._wanted = [wanted]
        self._is_in_each_item = spreads(".".join(before))

    @classmethod
    def of(cls, path: str) -> "_Selection | None":
        for at, step in enumerate(path.split(".")):
            if selector := as_selector(step):
                return cls(path, at, *selector)
        return None

    def pick(self, names: Any, values: Any) -> Any:
        if self._is_in_each_item:
            return list(map(self._first_match, names or (), values or ())) or None
        return self._first_match(names, values)

    def _first_match(self, names: Any, values: Any) -> Any:
        pairs = zip(names or (), values or (), strict=False)
        return next((value for name, value in pairs if matches(self._wanted, name)), None)
