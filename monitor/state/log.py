"""The log: what has happened since the last snapshot, appended to one file.

    header  8 bytes: the root checksum of the snapshot that the log follows
    entry   8 bytes of length, 8 bytes of hash, then that many bytes of Zstandard

Numbers are little-endian. The hash is xxh3 of the compressed bytes, seeded with the header, so what
is left over from an older snapshot can never pass for an entry. An entry is whole or it does not
count, and neither does anything after it.
"""

import ast
import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from xxhash import xxh3_64_intdigest as xxh3

from monitor.state.entries import raw

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<Q")
_ENTRY = struct.Struct("<QQ")
_ARRAY = 1  # MessagePack's extension type for a NumPy array


class Log:
    """Call `read` or `restart` before `append`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._follows = 0
        self.size = 0  # bytes that count

    def read(self, snapshot: int) -> Iterator[Any]:
        """The entries that follow the snapshot with this root checksum."""
        self._follows = snapshot
        data = memoryview(self._path.read_bytes())
        if data[: _HEADER.size] != _HEADER.pack(snapshot):
            return
        self.size = _HEADER.size
        while self.size + _ENTRY.size <= len(data):
            length, checksum = _ENTRY.unpack_from(data, self.size)
            start = self.size + _ENTRY.size
            body = data[start : start + length]
            if len(body) != length or xxh3(body, snapshot) != checksum:
                break
            self.size = start + length
            yield decode(zstandard.decompress(body))
        if self.size < len(data):
            log.warning(
                "the last %d bytes of %s are unfinished or damaged. Their events are read from "
                "Kafka again",
                len(data) - self.size,
                self._path,
            )

    def append(self, entry: Any) -> None:
        """Durable once it returns. Raises `OSError`."""
        body = zstandard.compress(encode(entry), 1)
        data = _ENTRY.pack(len(body), xxh3(body, self._follows)) + body
        if self.size == 0:
            data = _HEADER.pack(self._follows) + data
        with open(self._file, "wb", closefd=False) as file:
            file.seek(self.size)
            file.write(data)
            file.truncate()
        os.fsync(self._file)
        self.size += len(data)

    def restart(self, snapshot: int) -> None:
        """Begin again, after a snapshot that holds all that was logged."""
        self._follows = snapshot
        self.size = 0
        os.ftruncate(self._file, 0)

    def close(self) -> None:
        os.close(self._file)


def encode(value: Any) -> bytes:
    """MessagePack, of plain values and NumPy arrays."""
    return msgspec.msgpack.encode(value, enc_hook=_encode_array)


def decode(data: bytes | memoryview) -> Any:
    return msgspec.msgpack.decode(data, ext_hook=_decode_array)


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    described = repr(dtype_to_descr(value.dtype)), value.shape, raw(value)
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(described))


def _decode_array(_: int, data: memoryview) -> Any:
    dtype, shape, values = msgspec.msgpack.decode(data, type=tuple[str, list[int], bytearray])
    return np.ndarray(shape, descr_to_dtype(ast.literal_eval(dtype)), values)
