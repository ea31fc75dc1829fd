"""One saved value: its description, its pages and their checksums."""

import json
import mmap
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as xxh3

# About a page of memory, so that what is not stored is not made resident. With SQLite's own bytes,
# four just fill one page of the file.
PAGE = 4072
BLOB_PAGE = 256 * 1024  # for arrays that are only ever replaced whole
UNKNOWN = 1  # in place of the hash of a page that a failed commit may have written
ZERO = 0  # in place of the hash of a page of zeros

_encode = json.JSONEncoder(separators=(",", ":"), default=np.generic.item).encode
_zeros = memoryview(bytes(BLOB_PAGE))


@dataclass(slots=True)
class Entry:
    """What is remembered of a value in the file."""

    id: int
    head: bytes  # JSON: the names, and the value itself or an array's layout
    hashes: NDArray[np.uint64]  # one per page
    # Two short cuts to "unchanged": the hash of the whole array, and the array if it is read-only.
    whole: int | None = None
    frozen: "weakref.ref[NDArray[Any]] | None" = None
    committed: int = 0  # its part in the root checksum

    @classmethod
    def of(cls, id: int, head: bytes, value: Any, page: int, old: Self | None = None) -> Self:
        """Describe `value`. If it is what `old` describes, the result may be `old` itself."""
        if not isinstance(value, np.ndarray):
            return old if old and old.head == head else cls(id, head, np.empty(0, np.uint64))
        data = raw(value)
        whole = xxh3(data)
        frozen = None if value.flags.writeable else weakref.ref(value)
        if old and old.whole == whole and old.head == head:
            old.frozen = frozen
            return old
        starts = range(0, len(data), page)
        hashes = np.array([xxh3(data[at : at + page]) for at in starts], np.uint64)
        if starts:
            hashes[hashes == xxh3(_zeros[:page])] = ZERO
            if hashes[-1] == xxh3(_zeros[: len(data) - starts[-1]]):
                hashes[-1] = ZERO
        return cls(id, head, hashes, whole, frozen)

    @property
    def is_blob(self) -> bool:
        """Whether it is an array that is only ever replaced whole."""
        return bool(json.loads(self.head).get("page") == BLOB_PAGE)

    def renamed(self, section: str) -> "Entry":
        """The same pages, under the same key in another section."""
        head = json.loads(self.head) | {"section": section}
        return Entry(self.id, _encode(head).encode(), self.hashes.copy())

    def is_frozen_as(self, value: Any) -> bool:
        if self.frozen is None or not isinstance(value, np.ndarray):
            return False
        return self.frozen() is value and not value.flags.writeable

    def checksum(self) -> int:
        return xxh3(self.head + self.hashes.tobytes(), self.id) >> 1  # SQLite's are signed

    def distrust(self, pages: NDArray[np.intp]) -> None:
        """Make the next commit write the head and these pages, whatever they then hold."""
        self.head = b""
        self.whole = None
        self.frozen = None
        size = max(len(self.hashes), int(pages.max(initial=-1)) + 1)
        self.hashes = padded(self.hashes, size)
        self.hashes[pages] = UNKNOWN


def describe(section: str, key: str, value: Any, page: int) -> bytes:
    head: dict[str, Any] = {"section": section, "key": key}
    if not isinstance(value, np.ndarray):
        head["value"] = value
    elif value.dtype.hasobject:
        raise TypeError(f"{section}: {key} is an array of Python objects")
    else:
        head.update(dtype=dtype_to_descr(value.dtype), shape=value.shape, page=page)
    return _encode(head).encode()


def as_read_back(value: Any) -> Any:
    """A copy, as it would come from the file: a tuple is then a list, for one."""
    return value.copy() if isinstance(value, np.ndarray) else json.loads(_encode(value))


def raw(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def padded(hashes: NDArray[np.uint64], size: int) -> NDArray[np.uint64]:
    return np.concatenate([hashes, np.full(size - len(hashes), ZERO, np.uint64)])


def assemble(
    head: bytes, pages: Iterable[tuple[int, bytes]], *, keep: bool
) -> tuple[Any, NDArray[np.uint64]]:
    """The value that numbered pages make up (an array only if `keep`), and their hashes."""
    layout = json.loads(head)
    if "value" in layout:
        return layout["value"], np.empty(0, np.uint64)
    dtype = descr_to_dtype(layout["dtype"])
    shape = layout["shape"]
    page = layout["page"]
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    hashes = np.full(-(-size // page), ZERO, np.uint64)
    # np.zeros asks for huge pages, where one stored page would make 2 MB resident.
    sparse = keep and page < BLOB_PAGE and size > BLOB_PAGE
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE) if sparse else bytearray(size * keep)
    view = memoryview(memory)
    for number, data in pages:
        hashes[number] = xxh3(data)
        if keep:
            view[number * page : (number + 1) * page] = data
    return (np.ndarray(shape, dtype, memory) if keep else None), hashes
