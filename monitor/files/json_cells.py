"""`JsonCells`: lets a path go on into a text table's cells that hold JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from monitor.decode.columns import Column, as_list
from monitor.decode.documents import Documents
from monitor.decode.lists import items_of
from monitor.decode.serialized import Serialized
from monitor.decode.table import Key
from monitor.files.source import FileFormat, Part, ProgressCallback


class JsonCells:
    def __init__(self, table: FileFormat) -> None:
        self._table = table
        self.row_shape = table.row_shape
        self.names = table.names
        self._owners: dict[str, str] = {}  # by path, the column whose cells it leads into

    def find(self, path: str, search: bool) -> str | None:
        if name := self._table.find(path, search):
            return name
        owners = [name for name in self.names if name and path.startswith(f"{name}.")]
        if not owners:
            return None
        self._owners[path] = max(owners, key=len)
        key = Key("text", path)
        for part in self.parts([key], None):
            if any(value is not None for value in as_list(items_of(part.columns[key]))):
                return path
            if not search:
                break
        return None

    def parts(self, keys: Sequence[Key], progress: ProgressCallback | None) -> Iterator[Part]:
        cells = {
            key: Key("text", self._owners[key.path]) for key in keys if key.path in self._owners
        }
        wanted = list(dict.fromkeys(cells.get(key, key) for key in keys))
        for part in self._table.parts(wanted, progress):
            documents = {
                own: Documents(Serialized.of(as_list(part.columns[own])))
                for own in set(cells.values())
            }
            columns: dict[Key, Column] = dict(part.columns)
            for key, own in cells.items():
                columns[key] = documents[own].follow(key.path[len(own.path) + 1 :].split("."))
            yield replace(part, columns=columns)
