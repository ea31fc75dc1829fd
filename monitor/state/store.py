"""The state directory: sections of named values, kept as a snapshot and a log.

    state.db          the snapshot: SQLite, with application_id "scrw"; user_version is the format
    state.db-journal  after a crash it undoes the unfinished commit; its space is used again
    state.log         changes to sections since the snapshot; see `monitor.state.log`
    spare.db          a second copy of a few keys of the snapshot, read only by `salvage`
    lock              empty; the daemon holds an flock on it

Both databases have these tables:

    entries (id, head, head_hash, checksum)
        One row per value. `head` is ASCII JSON with "section", "key", and either "value" or, for
        an array, "dtype" (as in a .npy file), "shape" and "page" (a size in bytes).
    pages (id, data)
        An array's bytes in C order, cut into pages; id = entry id * 2**24 + page number. A page of
        zeros has no row. Pages without an entry were written ahead of a commit, and are ignored.
    root (checksum)
        One row: the XOR of all entries' checksums.

A hash is 64-bit xxh3, and a stored one drops its lowest bit. `head_hash` is that of `head`.
`checksum` is that of `head` followed by each page's hash (little-endian, 0 for a page of zeros),
seeded with the entry's id. A commit writes only the pages whose hash changed. Freed space is
reused, so the file stays at the size of the largest state it has held.
"""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from monitor.errors import RunError
from monitor.events import Snapshot
from monitor.state.database import (
    DamageError,
    Database,
    NewerFormatError,
    Value,
    read_intact,
)
from monitor.state.entries import BLOB_PAGE, Entry, as_read_back
from monitor.state.log import Log
from monitor.state.migrations import FORMAT_VERSION, migrate

STATE_FILE = "state.db"
LOG_FILE = "state.log"
SPARE_FILE = "spare.db"
LOCK_FILE = "lock"
WRITE_AHEAD_BYTES = 8 << 20  # arrays given to `put` leave memory once there is this much of them

log = logging.getLogger(__name__)


class CheckpointError(RunError):
    """A write failed. Nothing staged is lost, and the next checkpoint must be a commit."""


class Store:
    """Changes are staged, seen by reads at once, and made durable by `commit`.

    Keys that start with `spare` are also kept in a second file, so that `salvage` finds them
    whatever happens to the first.
    """

    def __init__(self, directory: Path, spare: str | None = None) -> None:
        self._directory = directory
        self._spare_prefix = spare
        self._staged: dict[str, dict[str, Value | Entry | None]] = {}
        self._spare_staged: dict[str, dict[str, Value | None]] = {}
        self._put_bytes = 0
        with ExitStack() as opened, self._explained():
            directory.mkdir(0o700, parents=True, exist_ok=True)
            lock = os.open(directory / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (directory / SPARE_FILE).exists() and not (directory / STATE_FILE).exists():
                raise DamageError("it is missing")
            self._main = Database(directory / STATE_FILE)
            opened.callback(self._main.close)
            self._spare = None if spare is None else _open_spare(directory / SPARE_FILE)
            if self._spare:
                opened.callback(self._spare.close)
            self._log = Log(directory / LOG_FILE)
            opened.callback(self._log.close)
            self._stage_log()
            self.needs_commit = False  # true once a section is replaced in a way that no log has
            if self._main.version < FORMAT_VERSION:
                self._migrate()
            self._opened = opened.pop_all()

    def sections(self) -> list[str]:
        return sorted(name for name in {*self._main.entries, *self._staged} if self.keys(name))

    def keys(self, section: str) -> list[str]:
        return list(self._items(section))

    def load(self, section: str, prefix: str = "") -> Snapshot:
        """A copy of the section's keys that start so; {} if there are none."""
        return {key: self.get(section, key) for key in self.keys(section) if key.startswith(prefix)}

    def save(self, section: str, snapshot: Snapshot) -> None:
        """Replace the section. Its values are not copied: the commit reads them."""
        self.needs_commit = True
        values = {key: Value(value) for key, value in snapshot.items()}
        self._staged[section] = {**dict.fromkeys(self._main.entries.get(section, ())), **values}
        if self._spare and self._spare_prefix is not None:
            self._spare_staged[section] = {
                **dict.fromkeys(self._spare.entries.get(section, ())),
                **{key: v for key, v in values.items() if key.startswith(self._spare_prefix)},
            }

    def drop(self, section: str) -> None:
        self.save(section, {})

    def rename(self, section: str, name: str) -> None:
        """Replace the section `name` with this one. Its arrays are not written again."""
        moved = {
            key: item.renamed(name) if isinstance(item, Entry) else item
            for key, item in self._items(section).items()
        }
        self.drop(section)
        self.drop(name)
        self._staged[name] |= moved

    def get(self, section: str, key: str) -> Any:
        """A copy of one value, or None if there is none."""
        committed = self._main.entries.get(section, {}).get(key)
        item = self._staged.get(section, {}).get(key, committed)
        if isinstance(item, Entry):
            with self._explained():
                return self._main.read(item)
        return None if item is None else as_read_back(item.value)

    def put(self, section: str, key: str, value: Any) -> None:
        """Set one value and keep the rest of its section. The value must not change afterwards."""
        self._staged.setdefault(section, {})[key] = Value(value, BLOB_PAGE)
        self._put_bytes += value.nbytes if isinstance(value, np.ndarray) else 0
        if self._put_bytes >= WRITE_AHEAD_BYTES:
            self._put_bytes = 0
            with suppress(sqlite3.Error):  # they stay in memory, and `commit` reports the cause
                self._write_ahead()

    def delete(self, section: str, key: str) -> None:
        self._staged.setdefault(section, {})[key] = None

    def unwritten_bytes(self) -> int:
        """The size of the arrays from `put` that are in memory. It grows while the disk is full."""
        return sum(item.value.nbytes for item in self._unwritten().values())

    @property
    def log_bytes(self) -> int:
        return self._log.size

    @property
    def snapshot_bytes(self) -> int:
        return (self._directory / STATE_FILE).stat().st_size

    def append(self, replaced: Mapping[str, Snapshot], added: Mapping[str, Snapshot]) -> None:
        """Durably log sections that replace others, and keys that are added to sections.

        They are seen once the store is opened again, unless a commit comes first. Staged changes
        are no part of this. Raises `CheckpointError`.
        """
        try:
            self._log.append({"replaced": replaced, "added": added})
        except OSError as error:
            raise self._cannot_save(error.strerror) from error

    def commit(self) -> int:
        """Write everything staged in one durable transaction, and empty the log.

        Returns how many bytes of arrays had changed. Raises `CheckpointError`.
        """
        try:
            changed = self._main.commit(self._staged)
            self._staged = {}
            self._put_bytes = 0
            self._log.restart(self._main.root)
            self.needs_commit = False
        except (sqlite3.Error, OSError) as error:
            raise self._cannot_save(error) from error
        if self._spare:
            try:
                self._spare.commit(self._spare_staged)
                self._spare_staged = {}
            except sqlite3.Error as error:
                log.warning("cannot update %s: %s", self._directory / SPARE_FILE, error)
        return changed

    def close(self) -> None:
        """Release the directory. What was not committed is forgotten."""
        self._opened.close()

    def _cannot_save(self, cause: object) -> CheckpointError:
        return CheckpointError(f"cannot save the state in {self._directory}: {cause}")

    def _items(self, section: str) -> dict[str, Value | Entry]:
        known = {**self._main.entries.get(section, {}), **self._staged.get(section, {})}
        return {key: item for key, item in known.items() if item is not None}

    def _stage_log(self) -> None:
        replaced: dict[str, Snapshot] = {}
        added: dict[str, Snapshot] = {}
        for entry in self._log.read(self._main.root):
            replaced |= entry["replaced"]
            for section, values in entry["added"].items():
                added.setdefault(section, {}).update(values)
        for section, values in replaced.items():
            self.save(section, values)
        for section, values in added.items():
            self._staged.setdefault(section, {}).update({k: Value(v) for k, v in values.items()})

    def _migrate(self) -> None:
        """Stage every section in today's format. The file keeps the old until the next commit."""
        log.info("converting the state from format %d to %d", self._main.version, FORMAT_VERSION)
        for name in self.sections():
            items = self._items(name)
            blocks = {
                k: item for k, item in items.items() if isinstance(item, Entry) and item.is_blob
            }
            old = {key: self.get(name, key) for key in items if key not in blocks}
            self.save(name, migrate(name, old, self._main.version))
            self._staged[name] |= blocks

    def _unwritten(self) -> dict[tuple[str, str], Value]:
        return {
            (section, key): item
            for section, keys in self._staged.items()
            for key, item in keys.items()
            if isinstance(item, Value)
            and item.page == BLOB_PAGE
            and isinstance(item.value, np.ndarray)
        }

    def _write_ahead(self) -> None:
        values = self._unwritten()
        for (section, key), entry in zip(values, self._main.write_ahead(values), strict=True):
            self._staged[section][key] = entry

    @contextmanager
    def _explained(self) -> Iterator[None]:
        directory = self._directory
        path = directory / STATE_FILE
        try:
            yield
        except BlockingIOError:
            raise RunError(
                f"another scorewatch is using {directory}. Stop it, or set another state_dir."
            ) from None
        except NewerFormatError as error:
            raise RunError(
                f"{path} has format version {error}, from a newer scorewatch; this one reads "
                f"version {FORMAT_VERSION}. It was left as it is. Upgrade scorewatch, or move "
                f"{directory} aside to start afresh."
            ) from None
        except DamageError as error:
            raise RunError(
                f"{path} is damaged: {error}. It was left as it is. Restore {directory} from a "
                "backup, or move it aside to start afresh. `scorewatch export-baseline` can still "
                "recover learned baselines from it."
            ) from error
        except (OSError, sqlite3.Error) as error:
            raise RunError(
                f"cannot use the state in {directory}: {error}. Check its permissions and free "
                "space, or set another state_dir."
            ) from error


def _open_spare(path: Path) -> Database:
    try:
        return Database(path)
    except (DamageError, NewerFormatError):
        log.warning("%s is damaged, and is rebuilt from %s, which is intact", path, STATE_FILE)
        path.unlink()
        return Database(path)


def salvage(directory: Path, section_prefix: str, key_prefix: str) -> dict[str, Snapshot]:
    """The intact values whose section and key start so. Takes no lock and changes nothing."""
    found, whole = read_intact(directory / STATE_FILE, section_prefix, key_prefix)
    if not whole:
        spare, _ = read_intact(directory / SPARE_FILE, section_prefix, key_prefix)
        for section, snapshot in spare.items():
            found[section] = found.get(section, {}) | snapshot
    return found
