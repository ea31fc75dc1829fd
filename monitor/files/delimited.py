"""CSV and TSV, with the header, delimiter and decimal mark found from the content.

The text is read in blocks that end outside quotes. Arrow parses a large block in which each line
is one row with as many cells as the header. Python's `csv` parses any other block: it is slower,
but can tell which rows are malformed. Both give the same values.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from monitor.decode.columns import Column, as_list, take
from monitor.decode.table import Key
from monitor.errors import InputError
from monitor.events import Coded
from monitor.files.cells import CellReader, decimal_marks
from monitor.files.source import (
    MAX_LINE,
    Part,
    ProgressCallback,
    Source,
    match_name,
    plain_name,
)

DELIMITERS = ",;\t|"
HEADER_LINES = 100  # how far down the header may be
MAX_TOTAL = 1 << 16  # bytes in a row of sums
SMALL_BLOCK = 1 << 17  # bytes; not worth importing Arrow for
NULL_NUMBERS = ["", "NA", "N/A", "NULL", "null", "None", "\\N"]  # others take the slower way

CsvRow = tuple[
    int, list[str] | None
]  # its line in the block, from 0, and its cells unless malformed


class Delimited:
    row_shape = "a row of as many cells as the header has, with its quotes closed"

    def __init__(self, source: Source, expected: Iterable[str], labels: Iterable[str]) -> None:
        """The header is the first row with the most of the `expected` names."""
        self._source = source
        self._labels = list(labels)
        csv.field_size_limit(MAX_LINE)
        lines = list(map(_text, source.head.splitlines(True)[:HEADER_LINES]))
        self._delimiter, self._header_lines, self.names = _header(lines, expected)

    def find(self, path: str, search: bool) -> str | None:
        name = match_name(path, self.names)
        if name is not None and self.names.count(name) > 1:
            raise InputError(f"{self._source.path} has more than one column named {name!r}")
        return name

    def parts(self, keys: Sequence[Key], progress: ProgressCallback | None) -> Iterator[Part]:
        cells = CellReader(self._decimal_mark(keys), self._labels)
        for line, block in self._blocks(progress):
            part = None
            if len(block) > SMALL_BLOCK:
                part = self._parse_with_arrow(block, line, keys, cells)
            part = part or self._parse_with_csv(block, line, keys, cells)
            if part.lines is not None and self._ends_in_total(block):
                part = replace(part, unreadable={**part.unreadable, len(part.lines) - 1: "total"})
            yield part

    def _ends_in_total(self, block: bytes) -> bool:
        """Whether the last row holds a spreadsheet's sums, which could pass for an event."""
        last = block[-MAX_TOTAL:].rstrip(f"{self._delimiter} \n".encode()).rpartition(b"\n")[2]
        word = re.match(rb'(?i)"?(grand total|totals?|sum)"? *[,;\t|]', last)
        # If other rows start with the same word, it is only a value.
        return bool(word and (b"\n" + block).count(b"\n" + word[0]) == 1)

    def _blocks(self, progress: ProgressCallback | None) -> Iterator[tuple[int, bytes]]:
        """The text below the header, cut outside quotes, with each piece's first line number."""
        line = self._header_lines + 1
        carried = b""
        for number, block in enumerate(self._source.blocks(progress)):
            if number == 0:
                block = b"".join(block.split(b"\n", self._header_lines)[self._header_lines :])
            block = carried + block
            carried = b""
            if b'"' in block and block.count(b'"') % 2 and (end := _before_open_quote(block)):
                block, carried = block[:end], block[end:]
            yield line, block
            line += _count_lines(block)
        if carried:
            yield line, carried

    def _decimal_mark(self, keys: Sequence[Key]) -> str:
        """The decimal mark, by a vote of the first numbers that can be read in only one way."""
        places = [self.names.index(key.path) for key in keys if key.kind == "number"]
        unsettled = None  # the line and text of the first number such as 1,234
        votes = Counter[str]()
        for line, block in self._blocks(None) if places else ():
            if self._delimiter == "," and b'"' not in block:
                break
            for at, row in self._rows(block):
                for cell in [row[place] for place in places] if row else ():
                    if len(marks := decimal_marks(cell)) == 1:
                        votes.update(marks)
                    elif marks and "," in cell:
                        unsettled = unsettled or (line + at, cell)
                if votes.total() >= HEADER_LINES:
                    break
            if votes or not unsettled:
                break
        if votes:
            return max(".,", key=votes.__getitem__)
        if not unsettled:
            return "."
        if self._delimiter == ";":  # which is used where the comma is taken
            return ","
        raise InputError(
            f"{self._source.path}, line {unsettled[0]}: the number {unsettled[1]!r} is ambiguous, "
            "as its comma may mark decimals or thousands. Write numbers with a decimal point"
        )

    def _parse_with_arrow(
        self, block: bytes, line: int, keys: Sequence[Key], cells: CellReader
    ) -> Part | None:
        """None if the block is not regular enough."""
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        from monitor.files import arrow

        names = {key: str(self.names.index(key.path)) for key in keys}
        has_loose_quotes = b'"' in block and f'{self._delimiter} "'.encode() in block
        if has_loose_quotes or len(set(names.values())) < len(names):
            return None
        read = arrow_csv.ReadOptions(
            column_names=list(map(str, range(len(self.names)))),
            use_threads=False,
            block_size=len(block) + 1,
        )
        parse = arrow_csv.ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False)
        table = None
        words = pa.dictionary(pa.int32(), pa.string())
        # What does not parse as numbers is read again as text: first times, and then all.
        for numeric in ("number", "time"), ("number",), ():
            types = dict.fromkeys(numeric, pa.float64()) | {"label": words, "text": words}
            options = arrow_csv.ConvertOptions(
                column_types={
                    name: types.get(key.kind, pa.string()) for key, name in names.items()
                },
                include_columns=list(names.values()),
                null_values=NULL_NUMBERS,
                decimal_point=cells.decimal_mark,
            )
            with suppress(pa.ArrowInvalid):
                table = arrow_csv.read_csv(pa.BufferReader(block), read, parse, options)
                break
        if table is None or len(table) != _count_lines(block):
            return None
        columns: dict[Key, Column] = {}
        for key, name in names.items():
            array = table[name].combine_chunks()
            if array.type == pa.float64():
                columns[key] = arrow.floats(array)
            else:
                text = arrow.coded(array) if array.type == words else array.to_pylist()
                columns[key] = cells.read(key.kind, text)
        lines = np.arange(line, line + len(table))
        if blank := self._blank_rows(block, columns[keys[0]]):
            kept = np.delete(np.arange(len(table)), blank)
            return Part({key: take(column, kept) for key, column in columns.items()}, lines[kept])
        return Part(columns, lines)

    def _blank_rows(self, block: bytes, column: Column) -> list[int]:
        """The rows without any content. Only those with nothing in `column` can be such."""
        if isinstance(column, Coded):
            rows = np.flatnonzero(np.array([not value for value in column.values])[column.codes])
        elif isinstance(column, np.ndarray):
            rows = np.flatnonzero(np.isnan(column))
        else:
            rows = np.flatnonzero([value is None for value in as_list(column)])
        lines = block.splitlines() if len(rows) else []
        filler = f'{self._delimiter} \t"'.encode()
        return [row for row in rows.tolist() if not lines[row].strip(filler)]

    def _parse_with_csv(
        self, block: bytes, line: int, keys: Sequence[Key], cells: CellReader
    ) -> Part:
        found = list(self._rows(block))
        nothing = [""] * len(self.names)
        rows = [row or nothing for _, row in found]
        places = {key: self.names.index(key.path) for key in keys}
        return Part(
            {key: cells.read(key.kind, [row[at] for row in rows]) for key, at in places.items()},
            np.array([at for at, _ in found], np.int64) + line,
            {number: "malformed" for number, (_, row) in enumerate(found) if row is None},
        )

    def _rows(self, block: bytes) -> Iterator[CsvRow]:
        """The rows that are not blank. Spreadsheets leave out or add empty cells at the end."""
        width = len(self.names)
        for at, row in _split(list(map(_text, block.splitlines(True))), self._delimiter):
            if row is not None and not "".join(row).strip():
                continue
            if row is None or (len(row) == 1 < width) or "".join(row[width:]).strip():
                yield at, None
            else:
                yield at, row + [""] * (width - len(row))


def _text(line: bytes) -> str:
    # Other encodings do no harm in the columns that are not read, and show in those that are.
    return line.decode(errors="backslashreplace")


def _count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _before_open_quote(block: bytes) -> int:
    """The end of the last line after which all quotes are closed; 0 if there is none."""
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    ends = np.flatnonzero(data == ord("\n"))
    closed = ends[np.searchsorted(quotes, ends) % 2 == 0]
    return int(closed[-1]) + 1 if len(closed) else 0


def _split(lines: list[str], delimiter: str) -> Iterator[CsvRow]:
    """Lines as rows. A quote that is never closed spoils its own line, and not the next ones."""
    at = 0
    while at < len(lines):
        first = at
        rest = map(lines.__getitem__, range(first, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                yield at, row
                at = first + reader.line_num
        except csv.Error:
            is_closed = lines[at].count('"') % 2 == 0  # as with a space after a closing quote
            lenient = csv.reader(lines[at : at + 1], delimiter=delimiter, skipinitialspace=True)
            yield at, next(lenient) if is_closed else None
            at += 1


def _header(lines: list[str], expected: Iterable[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines up to the first data row, and the names."""
    wanted = set(map(plain_name, expected))
    candidates = []
    for delimiter in DELIMITERS:
        rows = list(_split(lines, delimiter))
        widths = Counter(len(row) for _, row in rows if row)
        ends = [*(at for at, _ in rows[1:]), len(lines)]
        for (at, row), end in zip(rows, ends, strict=True):
            names = [cell.strip() for cell in row or ()]
            known = len(wanted & set(map(plain_name, names)))
            # With no name to go by, the first full row of the usual width is the best guess.
            rank = known, sum(map(bool, names)) > 1, widths[len(names)], -at
            candidates.append((rank, (delimiter, end, names)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
