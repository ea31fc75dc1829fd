"""The input formats. A new one is added here and to `Format` in `monitor.settings`."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module

from monitor.config.paths import spreads
from monitor.config.schema import RegistrySettings
from monitor.decode.formats.sniff import format_hint
from monitor.decode.records import Decoder
from monitor.errors import InputError
from monitor.settings import Format, SchemaFile

__all__ = ["format_hint", "make_decoder"]


def make_decoder(
    format: Format,
    paths: Sequence[str],
    schema: SchemaFile | None,
    registry: RegistrySettings | None,
    topic: str = "",
) -> Decoder:
    """A decoder of `paths`. Reads local files but not the network, and raises `InputError`."""
    if format == "json":
        from monitor.decode.formats.json import JsonDecoder

        return JsonDecoder(paths)
    make = partial(_schema_decoder, format, schema=schema, registry=registry, topic=topic)
    if any(spreads(path) or "=" in path for path in paths):
        from monitor.decode.formats.lists import ListDecoder

        return ListDecoder(paths, make)
    return make(paths)


def _schema_decoder(
    format: Format,
    paths: Sequence[str],
    schema: SchemaFile | None,
    registry: RegistrySettings | None,
    topic: str,
) -> Decoder:
    from monitor.decode.formats.framing import RegistryDecoder, SchemaError

    # Each of the other formats is a module with `from_file` and `from_registry`.
    try:
        module = import_module(f"{__name__}.{format}")
    except ImportError as error:
        raise InputError(
            f"format: {format} needs an optional extra ({error}). "
            f'In a clone of scorewatch, run: pip install ".[{format}]"'
        ) from None
    if schema is not None:
        try:
            decoder: Decoder = module.from_file(schema, paths)
        except OSError as error:
            raise InputError(f"cannot read schema.file {schema.file}: {error.strerror}") from None
        except SchemaError as error:
            raise InputError(f"schema.file {schema.file}: {error}") from None
        return decoder
    if registry is None:
        raise InputError(
            f"format: {format} needs a schema. Set kafka.schema_registry.url, "
            "or schema.file beside the topic"
        )

    from monitor.decode.formats.lookup import SchemaLookup
    from monitor.decode.formats.registry import Registry

    lookup = SchemaLookup(
        Registry(registry, topic), format, lambda sources: module.from_registry(sources, paths)
    )
    return RegistryDecoder(paths, lookup.resolve)
