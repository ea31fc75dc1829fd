"""One SQLite file of checksummed entries. The format is described in `store`."""

import itertools
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

from monitor.events import Snapshot
from monitor.state.entries import PAGE, ZERO, Entry, assemble, describe, padded, raw
from monitor.state.migrations import FORMAT_VERSION, migrate

APPLICATION_ID = b"scrw"
PAGE_BITS = 24  # a page's row id is its entry's id, then this many bits of page number
CACHE_KIB = 2048
BUSY_SECONDS = 5.0

SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = OFF;
PRAGMA application_id = {int.from_bytes(APPLICATION_ID)};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE root (checksum INTEGER);
CREATE TABLE entries (id INTEGER PRIMARY KEY, head BLOB, head_hash INTEGER, checksum INTEGER);
CREATE TABLE pages (id INTEGER PRIMARY KEY, data BLOB);
INSERT INTO root VALUES (0);
"""

# SQLite's codes for trouble with the machine rather than with the file's contents.
UNAVAILABLE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}


class DamageError(Exception):
    """The file does not hold what was written to it."""


class NewerFormatError(Exception):
    """The file has a later format version, which is the argument."""


@dataclass(frozen=True, slots=True)
class Value:
    """A value that waits to be written."""

    value: Any
    page: int = PAGE


# By section and key. An `Entry` has its pages in the file already, and None deletes the key.
Staged: TypeAlias = Mapping[str, Mapping[str, Value | Entry | None]]


class Database:
    """Opening checks every byte of every entry, and writes nothing to a file that exists."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            _create(path)
        self.version = _check_header(path)  # until the first commit, which must bring it up to date
        self.entries: dict[str, dict[str, Entry]] = {}
        self._db = _connect(path, "mode=rw")
        try:
            with _reading():
                self._verify()
        except BaseException:
            self.close()
            raise
        last = max((e.id for keys in self.entries.values() for e in keys.values()), default=0)
        self._ids = itertools.count(last + 1)
        self._strays: int | None = last + 1  # pages written ahead of a commit that never came
        self._page_bytes = 0
        self._unused: set[int] = set()  # ids that may have rows, but are in no entry

    def _verify(self) -> None:
        self._db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
        if self._db.execute("PRAGMA quick_check(1)").fetchall() != [(b"ok",)]:
            raise DamageError("SQLite's own check fails")
        self.root = 0  # the checksum of the whole file
        for id, head, head_hash, checksum in self._db.execute("SELECT * FROM entries").fetchall():
            section, key = _names(head, head_hash)
            self.entries.setdefault(section, {})[key] = _read(self._db, id, head, checksum)[1]
            self.root ^= checksum
        if self._db.execute("SELECT checksum FROM root").fetchall() != [(self.root,)]:
            raise DamageError("entries are missing, or belong to different checkpoints")
        for pragma in ("journal_mode = PERSIST", "synchronous = FULL", "secure_delete = OFF"):
            self._db.execute(f"PRAGMA {pragma}")

    def read(self, entry: Entry) -> Any:
        with _reading():
            return _read(self._db, entry.id, entry.head, entry.checksum(), keep=True)[0]

    def write_ahead(self, values: Mapping[tuple[str, str], Value]) -> list[Entry]:
        """Write only pages. They mean nothing until `commit` is given their entries."""
        with self._transaction():
            return [self._write_pages(*names, value, None) for names, value in values.items()]

    def commit(self, changes: Staged) -> int:
        """Apply all changes or none. After a failure, the next call must cover the same keys.

        Returns how many bytes of pages it wrote.
        """
        self._page_bytes = 0
        written: dict[tuple[str, str], Entry | None] = {}
        # The pages of a renamed entry go with it, and a new value under its old name needs others.
        taken = {c.id for keys in changes.values() for c in keys.values() if isinstance(c, Entry)}
        with self._transaction():
            for section, keys in changes.items():
                for key, change in keys.items():
                    old = self.entries.get(section, {}).get(key)
                    new = change
                    if isinstance(new, Value):
                        own = old if old and old.id not in taken else None
                        new = self._write_pages(section, key, new, own)
                    if new is not old:
                        written[section, key] = new
            root = self._write_entries(written)
            if self.version != FORMAT_VERSION:
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.version = FORMAT_VERSION
        self.root = root
        self._unused = set()
        for (section, key), new in written.items():
            keys = self.entries.setdefault(section, {})
            if new:
                keys[key] = new
            else:
                del keys[key]
            if not keys:
                del self.entries[section]
        return self._page_bytes

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            self._db.execute("BEGIN")
            if self._strays is not None:
                self._db.execute("DELETE FROM pages WHERE id >= ?", [self._strays << PAGE_BITS])
            yield
            self._db.execute("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._db.rollback()
            raise
        self._strays = None

    def _write_pages(self, section: str, key: str, staged: Value, old: Entry | None) -> Entry:
        value = staged.value
        page = staged.page
        if old and old.is_frozen_as(value):
            return old
        id = old.id if old else next(self._ids)
        new = Entry.of(id, describe(section, key, value, page), value, page, old)
        if new is old:
            return old
        before = old.hashes if old else new.hashes[:0]
        size = max(len(before), len(new.hashes))
        after = padded(new.hashes, size)
        changed = np.flatnonzero(padded(before, size) != after)
        if not old:
            self._unused.add(id)
        elif old.head == new.head and not len(changed):
            old.whole = new.whole
            old.frozen = new.frozen
            return old
        else:
            old.distrust(changed)  # a commit that reports an error may still have happened
        zero = after[changed] == ZERO
        first = id << PAGE_BITS
        if zero.any():
            gone = [(first + n,) for n in changed[zero].tolist()]
            self._db.executemany("DELETE FROM pages WHERE id = ?", gone)
        if not zero.all():
            data = raw(value)
            self._page_bytes += min(len(data), page * int(np.count_nonzero(~zero)))
            self._db.executemany(
                "INSERT INTO pages VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data=excluded.data",
                ((first + n, data[n * page : (n + 1) * page]) for n in changed[~zero].tolist()),
            )
        return new

    def _write_entries(self, written: Mapping[tuple[str, str], Entry | None]) -> int:
        """Returns the new root checksum."""
        root = self.root
        unused = set(self._unused)
        for (section, key), new in written.items():
            if old := self.entries.get(section, {}).get(key):
                root ^= old.committed
                if not new or new.id != old.id:
                    unused.add(old.id)
                    old.distrust(np.flatnonzero(old.hashes))
            if new:
                new.committed = new.checksum()
                root ^= new.committed
                row = (new.id, new.head, xxh3(new.head) >> 1, new.committed)
                self._db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
        unused -= {new.id for new in written.values() if new}  # a renamed entry keeps its pages
        for id in unused:
            self._db.execute("DELETE FROM entries WHERE id = ?", [id])
            self._db.execute("DELETE FROM pages WHERE id >= ? AND id < ?", _page_ids(id))
        if written or unused:
            self._db.execute("UPDATE root SET checksum = ?", [root])
        return root


def read_intact(
    path: Path, section_prefix: str, key_prefix: str
) -> tuple[dict[str, Snapshot], bool]:
    """The matching values that pass their checksums, and whether that is all of them."""
    found, is_whole = _read_matching(path, section_prefix, key_prefix)
    version = FORMAT_VERSION
    with suppress(DamageError, NewerFormatError, OSError):
        version = _check_header(path)
    migrated = {}
    for name, section in found.items():
        with suppress(LookupError):  # a part of it is lost
            migrated[name] = migrate(name, section, version)
    return migrated, is_whole


def _read_matching(
    path: Path, section_prefix: str, key_prefix: str
) -> tuple[dict[str, Snapshot], bool]:
    found: dict[str, Snapshot] = {}
    # A commit cut short leaves a journal that only a writer can apply; "immutable" ignores it.
    for options in ("mode=ro", "mode=ro&immutable=1"):
        with (
            suppress(DamageError, sqlite3.Error),
            _reading(),
            closing(_connect(path, options)) as db,
        ):
            db.execute("PRAGMA writable_schema = ON")  # lets SQLite read a truncated file
            db.execute("BEGIN")
            root = 0
            for id, head, head_hash, checksum in db.execute("SELECT * FROM entries"):
                with suppress(DamageError), _reading():
                    section, key = _names(head, head_hash)
                    if section.startswith(section_prefix) and key.startswith(key_prefix):
                        value = _read(db, id, head, checksum, keep=True)[0]
                        found.setdefault(section, {})[key] = value
                    root ^= checksum
            return found, db.execute("SELECT checksum FROM root").fetchall() == [(root,)]
    return found, False


def _create(path: Path) -> None:
    """The file appears whole or not at all, so an empty one is always damage."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(_connect(draft, "mode=rw")) as db:
        db.executescript(SCHEMA)
    Path(f"{path}-journal").unlink(missing_ok=True)  # of a file that was removed
    draft.rename(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _check_header(path: Path) -> int:
    """Returns the format version. Done by hand, as SQLite takes an empty file for a new one."""
    with path.open("rb") as file:
        header = file.read(100)
    version = int.from_bytes(header[60:64])
    if not header.startswith(b"SQLite format 3\0") or header[68:72] != APPLICATION_ID:
        raise DamageError("it does not start like a state file" if header else "it is empty")
    if version > FORMAT_VERSION:
        raise NewerFormatError(version)
    if version < 1 or header[18:20] != b"\1\1":
        raise DamageError("its header is wrong")
    return version


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    db = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    db.text_factory = bytes
    return db


@contextmanager
def _reading() -> Iterator[None]:
    """Turns the errors that damaged bytes cause into `DamageError`."""
    try:
        yield
    except (sqlite3.Error, TypeError, ValueError, IndexError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in UNAVAILABLE:
            raise
        raise DamageError("it cannot be parsed") from error


def _names(head: bytes, head_hash: int) -> tuple[str, str]:
    if xxh3(head) >> 1 != head_hash:
        raise DamageError("an entry fails its checksum")
    fields = json.loads(head)
    return fields["section"], fields["key"]


def _page_ids(id: int) -> tuple[int, int]:
    return id << PAGE_BITS, (id + 1) << PAGE_BITS


def _read(
    db: sqlite3.Connection, id: int, head: bytes, checksum: int, *, keep: bool = False
) -> tuple[Any, Entry]:
    query = "SELECT id - :first, data FROM pages WHERE id >= :first AND id < :end"
    first, end = _page_ids(id)
    with closing(db.execute(query, {"first": first, "end": end})) as pages:
        value, hashes = assemble(head, pages, keep=keep)
    entry = Entry(id, head, hashes, committed=checksum)
    if entry.checksum() != checksum:
        raise DamageError("an entry fails its checksum")
    return value, entry
