"""Kafka's four codecs, with a limit on what one batch may expand to."""

import zlib
from collections.abc import Iterator

import cramjam
import lz4.frame  # type: ignore[import-untyped]
import zstandard

MAX_BATCH_BYTES = 32 * 2**20
_STEP = 2**18  # bytes expanded between two looks at the limit
_XERIAL = b"\x82SNAPPY\x00"  # Java's framing: a 16-byte header, then blocks with their lengths
_DAMAGE = (zlib.error, cramjam.DecompressionError, zstandard.ZstdError, RuntimeError)


class BatchTooLargeError(Exception):
    """The batch expands to more than MAX_BATCH_BYTES."""


class CorruptBatchError(Exception):
    """The bytes are not what their codec writes."""


class Decompressor:
    """Keeps the codecs' contexts, which cost more to make than a small batch to decompress."""

    def __init__(self) -> None:
        self._zstd_context = zstandard.ZstdDecompressor()
        self._lz4_context = lz4.frame.create_decompression_context()
        self._codecs = {1: self._gzip, 2: self._snappy, 3: self._lz4, 4: self._zstd}

    def decompress(self, codec: int, data: memoryview, plain: bytearray) -> None:
        """Append the expanded bytes to `plain`; on an error, append none."""
        if codec not in self._codecs:
            raise CorruptBatchError
        before = len(plain)
        try:
            for piece in self._codecs[codec](data):
                plain += piece
                if len(plain) - before > MAX_BATCH_BYTES:
                    raise BatchTooLargeError
        except (*_DAMAGE, CorruptBatchError, BatchTooLargeError) as error:
            del plain[before:]
            lz4.frame.reset_decompression_context(self._lz4_context)
            raise error if isinstance(error, BatchTooLargeError) else CorruptBatchError from None

    def _gzip(self, data: bytes | memoryview) -> Iterator[bytes | memoryview]:
        while data:
            member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            while not member.eof:
                piece = member.decompress(data, _STEP)
                if not piece and not member.eof:
                    raise CorruptBatchError
                data = member.unconsumed_tail
                yield piece
            data = member.unused_data

    def _snappy(self, data: memoryview) -> Iterator[bytes | memoryview]:
        blocks = [data]
        if data[:8] == _XERIAL:
            blocks = []
            at = 16
            while at < len(data):
                start = at + 4
                at = start + int.from_bytes(data[at:start], "big")
                if not start < at <= len(data):
                    raise CorruptBatchError
                blocks.append(data[start:at])
        for block in blocks:
            if cramjam.snappy.decompress_raw_len(block) > MAX_BATCH_BYTES:
                raise BatchTooLargeError
            yield memoryview(cramjam.snappy.decompress_raw(block))

    def _lz4(self, data: memoryview) -> Iterator[bytes | memoryview]:
        ended = False
        while data or not ended:
            piece, used, ended = lz4.frame.decompress_chunk(self._lz4_context, data, _STEP)
            if not (piece or used):
                raise CorruptBatchError
            data = data[used:]
            yield piece

    def _zstd(self, data: memoryview) -> Iterator[bytes | memoryview]:
        stream = self._zstd_context.stream_reader(data, read_across_frames=True)
        while piece := stream.read(_STEP):
            yield piece
