"""Guesses the format of a value that could not be read."""

import re

import msgspec

from monitor.decode.formats.framing import (
    GUID_MAGIC,
    GUID_PREFIX,
    PREFIX,
    is_framed,
    message_indexes,
    varint,
)
from monitor.settings import Format

MAX_FIELDS = 100  # of a Protobuf message, to look at

# Protobuf's wire types.
VARINT = 0
WITH_LENGTH = 2
FIXED_SIZES = {1: 8, 5: 4}  # bytes, by wire type

# AWS Glue's prefix is a version byte of 3, 0 for no compression or 5 for zlib, and a UUID.
GLUE_STARTS = (b"\x03\x00", b"\x03\x05")
GLUE_PREFIX = 18
# Apicurio 2's is a zero byte and an 8-byte id, whose upper half is zero in practice.
APICURIO_START = bytes(5)
APICURIO_PREFIX = 9


def format_hint(value: bytes, configured: Format) -> str | None:
    """What to set, if a value that could not be read looks like another format."""
    if value.startswith(GLUE_STARTS) and len(value) >= GLUE_PREFIX:
        return (
            "The value has AWS Glue Schema Registry framing, which is not supported: "
            "produce it with Confluent's framing, or with none and set schema.file."
        )
    if value.startswith(APICURIO_START) and any(value[PREFIX:APICURIO_PREFIX]):
        return (
            "The value has Apicurio Registry's framing with an 8-byte id, which is not supported: "
            "set apicurio.registry.as-confluent on the producers, and use the registry's "
            "Confluent-compatible address."
        )
    if value.startswith(bytes([GUID_MAGIC])) and len(value) > GUID_PREFIX:
        return _framed_hint(value[GUID_PREFIX:], configured)
    if is_framed(value) and len(value) > PREFIX:
        return _framed_hint(value[PREFIX:], configured)
    if configured == "json" and re.fullmatch(rb"\s*\[.*\]\s*", value, re.DOTALL):
        return 'The value is a list. To read an event from each item, use paths such as "*.score".'
    if _is_json(value):
        return None if configured == "json" else "The value looks like JSON: set format: json."
    if not value or value[0] == 0 or _is_text(value):
        return None
    protobuf = _protobuf_fields_end(value, 0) >= len(value)
    if configured == "json":
        guess = "protobuf" if protobuf else "avro (or protobuf)"
        return (
            "The value is binary, without Schema Registry framing: "
            f"set format: {guess}, and schema.file unless a record header holds the schema id."
        )
    if protobuf and configured == "avro":
        return "The value looks like unframed Protobuf: set format: protobuf and schema.file."
    return (
        "The value is binary, without Schema Registry framing: set schema.file to the schema "
        "that it was written with. Ids in Apicurio's record headers are not read."
    )


def _framed_hint(body: bytes, configured: Format) -> str | None:
    if body.startswith((b'{"', b"{ ", b"{\n")):
        if configured == "json":
            return None
        return "The value looks like JSON with Schema Registry framing: set format: json."
    try:
        start = message_indexes(body)[1]
        fields_end = _protobuf_fields_end(body, start)
    except ValueError:
        start = fields_end = 0
    if configured == "protobuf" and fields_end > start:
        return None  # it starts well, so it is more likely damaged than something else
    guess = "protobuf" if fields_end >= len(body) else "avro"
    if guess == configured:
        return None
    return (
        f"The value looks like {guess.title()} with Schema Registry framing: "
        f"set format: {guess} and kafka.schema_registry.url."
    )


def _is_json(value: bytes) -> bool:
    try:
        msgspec.json.decode(value, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return False
    return True


def _is_text(value: bytes) -> bool:
    """Broken JSON, or text in any 8-bit encoding, has no control characters but spacing."""
    return all(byte >= 0x20 or byte in b"\t\r\n" for byte in value[:4096])


def _protobuf_fields_end(data: bytes, at: int) -> int:
    """Where the well-formed Protobuf fields from `at` end."""
    for _ in range(MAX_FIELDS):
        try:
            tag, end = varint(data, at)
            field_number, wire_type = divmod(tag, 8)
            if field_number == 0:
                return at
            if wire_type in FIXED_SIZES:
                end += FIXED_SIZES[wire_type]
            elif wire_type == VARINT:
                end = varint(data, end)[1]
            elif wire_type == WITH_LENGTH:
                length, end = varint(data, end)
                end += length
            else:
                return at
        except ValueError:
            return at
        if end > len(data):
            return at
        at = end
    return len(data)
