"""A data file's bytes, and what every format's reader has in common. Imports no kernel."""

import gzip
import io
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Protocol, cast

from monitor.decode.columns import Column
from monitor.decode.table import Key
from monitor.errors import InputError
from monitor.events import Ints

BLOCK = 2 << 20  # characters that are parsed at a time
MAX_LINE = 16 << 20
GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"
AS_IS = "surrogateescape"  # bytes that are not UTF-8 pass through to the format's reader
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}

ProgressCallback = Callable[[float], None]  # told the share of the file that has been read


@dataclass(frozen=True)
class Part:
    """Some consecutive data rows. Blank rows are not among them."""

    columns: Mapping[Key, Column]
    lines: Ints | None  # in a text file, where each row starts
    unreadable: Mapping[int, str] = field(default_factory=dict)  # row: the rejection reason


class FileFormat(Protocol):
    row_shape: str  # what a malformed row is not
    names: list[str]  # the columns, as dotted paths

    def find(self, path: str, search: bool) -> str | None:
        """The file's own name for a column. To `search` is to read past the first rows for it."""

    def parts(self, keys: Sequence[Key], progress: ProgressCallback | None) -> Iterator[Part]:
        """`keys` hold the file's own names."""


class Source:
    """A data file. Its format is told from its content, as its name is often wrong about that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path} is not a regular file")
            with path.open("rb") as file:
                self._is_gzip = file.read(2) == GZIP_MAGIC
        self._size = status.st_size
        with self._text() as (text, _):
            head = text.read(BLOCK)
        self.is_short = len(head) < BLOCK  # the head is all of it
        self.head = _bytes(head)
        self.is_parquet = self.head.startswith(PARQUET_MAGIC)
        is_named_json = bool(JSON_SUFFIXES & set(map(str.lower, path.suffixes[-2:])))
        is_array = re.match(rb"\s*\[\s*[{\]]", self.head)
        self.is_json = self.head.lstrip().startswith(b"{") or (
            is_named_json and b"\n{" in self.head and not is_array  # its first line is damaged
        )
        # Each line may also be a list of events, or an event that was encoded twice.
        self.is_json |= bool(re.match(rb'\s*(\[\s*[{\[].*\]\s*\n\s*\[|"\{\\")', self.head))
        if not self.is_parquet:
            self._check_text(is_one_array=bool(is_array) and not self.is_json)

    def has_at_most(self, rows: int) -> bool:
        if self.is_parquet:
            with self.parquet() as file:
                return bool(file.metadata.num_rows <= rows)
        return self.is_short and self.head.count(b"\n") <= rows

    def read(self, limit: int) -> bytes:
        with self._text() as (text, _):
            content = self.head if self.is_short else _bytes(text.read(limit + 1))
        if len(content) > limit:
            raise InputError(f"{self.path} is larger than the limit of {limit >> 20} MB")
        return content

    def blocks(self, progress: ProgressCallback | None) -> Iterator[bytes]:
        """The text in pieces of whole lines, each of which ends in a newline."""
        with self._text() as (text, raw):
            while block := text.read(BLOCK):
                if len(rest := text.readline(MAX_LINE + 1)) > MAX_LINE:
                    raise InputError(f"{self.path} has a line of over {MAX_LINE >> 20} MB")
                block += rest
                yield _bytes(block if block.endswith("\n") else block + "\n")
                if progress:
                    progress(raw.tell() / max(self._size, raw.tell()))

    @contextmanager
    def parquet(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._open() as (file, _), ExitStack() as stack:
            if self._is_gzip:  # Parquet is read from its end, and gzip cannot seek
                plain = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, plain)
                file = plain
            try:
                yield pq.ParquetFile(file, buffer_size=BLOCK, pre_buffer=False)
            except (pa.ArrowException, UnicodeError) as error:
                raise InputError(f"{self.path} cannot be read as Parquet: {error}") from None

    def _check_text(self, is_one_array: bool) -> None:
        if not self.head.strip():
            raise InputError(f"{self.path} is empty")
        if self.head.startswith(ZIP_MAGIC):
            raise InputError(f"{self.path} is a spreadsheet or a zip archive: save the data as CSV")
        if b"\0" in self.head[:64]:
            raise InputError(
                f"{self.path} is neither Parquet nor UTF-8 text, plain or gzipped: save it as UTF-8"
            )
        if is_one_array:
            raise InputError(
                f"{self.path} is one JSON array. JSON Lines has one object on each line: "
                "convert it with jq -c '.[]'"
            )

    @contextmanager
    def _text(self) -> Iterator[tuple[IO[str], IO[bytes]]]:
        """Without a byte order mark, and with every kind of line ending as a newline."""
        with self._open() as (file, raw), io.TextIOWrapper(file, "utf-8-sig", AS_IS) as text:
            yield text, raw

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The content, and the file that it comes from."""
        with self._explained(), self.path.open("rb") as raw:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if self._is_gzip else raw, raw

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.path} is a damaged gzip file: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror or error}") from None


def _bytes(text: str) -> bytes:
    return text.encode(errors=AS_IS)


def match_name(path: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one that differs from it in no more than case or spaces."""
    if path in names:
        return path
    alike = {name for name in names if plain_name(name) == plain_name(path)}
    return alike.pop() if len(alike) == 1 else None


def plain_name(name: str) -> str:
    return "_".join(re.findall(r"[^\s_#\ufeff-]+", name.casefold()))
