"""Protobuf schemas as descriptors: from a registry, a .proto file or a descriptor set."""

import base64
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from monitor.decode.formats.framing import SchemaError, SchemaText

COMPILE_SECONDS = 30

# Files that registries take as given. The google ones come with the installed libraries.
GOOGLE_FILE = re.compile(r"google/(protobuf|type)/\w+\.proto")
CONFLUENT_FILES = {
    "confluent/type/decimal.proto": """
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/type/variant.proto": """
        package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }""",
    "confluent/meta.proto": """
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
          string doc = 1; map<string, string> params = 2;
          repeated string tags = 3; repeated Rule rules = 4;
        }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}

Files = dict[str, FileDescriptorProto]  # by name, each after the files that it imports


def from_sources(sources: Sequence[SchemaText]) -> Files:
    """Registry schemas, which are base64 descriptors or, from some registries, .proto text."""
    given: Files = {}
    for name, text in sources:
        try:
            file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except (ValueError, DecodeError):
            file = _compile_text(text, given)
        file.name = name
        given[name] = file
    return _with_imports([sources[-1].name], given)


def from_path(path: Path) -> tuple[Files, list[str]]:
    """A local schema's files, and the names of those that no other imports."""
    data = path.read_bytes()
    if path.suffix == ".proto":
        # Imports are written from the root of a source tree, which is some folder above.
        files = _protoc(path, path.parents, _imported(data.decode(errors="replace"), {}))
    else:
        try:
            files = FileDescriptorSet.FromString(data).file
        except DecodeError:
            files = []
    if not files:
        raise SchemaError("neither a .proto file nor a descriptor set (protoc -o)")
    imported = {name for file in files for name in file.dependency}
    given = {file.name: file for file in files}
    return _with_imports(given, given), [name for name in given if name not in imported]


def messages(file: FileDescriptorProto) -> dict[tuple[int, ...], str]:
    """The full name of each message in a file, by its indexes."""
    prefix = f"{file.package}." if file.package else ""
    return {indexes: name for indexes, name, _ in _walk(file.message_type, (), prefix)}


def _walk(
    types: Iterable[DescriptorProto], above: tuple[int, ...], prefix: str
) -> Iterator[tuple[tuple[int, ...], str, DescriptorProto]]:
    for index, message in enumerate(types):
        if not message.options.map_entry:  # these take up an index, but are never an event
            yield (*above, index), prefix + message.name, message
            yield from _walk(message.nested_type, (*above, index), f"{prefix}{message.name}.")


def make_pool(files: Files, keep: Collection[str] | None = None) -> DescriptorPool:
    """With `keep`, lists and messages by any other name are left unparsed, to spare memory."""
    pool = DescriptorPool()
    for original in files.values():
        file = FileDescriptorProto()
        file.CopyFrom(original)
        if keep is not None and not GOOGLE_FILE.fullmatch(file.name):
            for _, _, message in _walk(file.message_type, (), ""):
                for at in reversed(range(len(message.field))):
                    if _can_drop(message.field[at], keep):
                        del message.field[at]
        try:
            pool.Add(file)
        except TypeError as error:
            raise SchemaError(f"not a valid Protobuf schema ({error})") from None
    return pool


def message_class(pool: DescriptorPool, name: str) -> Any:
    return GetMessageClass(pool.FindMessageTypeByName(name))


def list_class(pool: DescriptorPool, name: str) -> Any:
    """A message whose one field, `items`, is a list of the message `name`."""
    package = f"scorewatch_list.{name}"
    imports = [pool.FindMessageTypeByName(name).file.name]
    file = FileDescriptorProto(name=f"<{package}>", package=package, dependency=imports)
    file.message_type.add(name="_List").field.add(
        name="items", number=1, label="LABEL_REPEATED", type="TYPE_MESSAGE", type_name=f".{name}"
    )
    pool.Add(file)
    return message_class(pool, f"{package}._List")


def normalized_name(name: str) -> str:
    """The same for a field's name and for its camelCase JSON name."""
    return name.replace("_", "").lower()


def _can_drop(field: FieldDescriptorProto, keep: Collection[str]) -> bool:
    if field.HasField("oneof_index") or {
        normalized_name(field.name),
        normalized_name(field.json_name),
    } & set(keep):
        return False
    return field.label == field.LABEL_REPEATED or field.type == field.TYPE_MESSAGE


def _with_imports(names: Iterable[str], given: Files) -> Files:
    ordered: Files = {}
    started = set()

    def add(name: str) -> None:
        if name in started:
            return
        started.add(name)
        file = given.get(name) or _built_in(name)
        if file is None:
            raise SchemaError(f"it imports {name!r}, which is missing")
        for dependency in file.dependency:
            add(dependency)
        ordered[name] = file

    for name in names:
        add(name)
    return ordered


def _built_in(name: str) -> FileDescriptorProto | None:
    if name in CONFLUENT_FILES:
        return _confluent_file(name)
    if not GOOGLE_FILE.fullmatch(name):
        return None
    try:
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    except ImportError:
        return None
    return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


@cache
def _confluent_file(name: str) -> FileDescriptorProto:
    file = _compile_text(f'syntax = "proto3"; {CONFLUENT_FILES[name]}', {})
    file.name = name
    return file


def _imported(text: str, given: Files) -> Files:
    """The given files, and the built-in ones that .proto text mentions."""
    mentioned = re.findall(r"(?:google|confluent)/[\w/]+\.proto", text)
    return _with_imports([*given, *filter(_built_in, mentioned)], given)


def _compile_text(text: str, given: Files) -> FileDescriptorProto:
    with TemporaryDirectory() as folder:
        # A name of our own: the registry's must not choose where a file is written.
        path = Path(folder, "registry-schema.proto")
        path.write_text(text, encoding="utf-8")
        return _protoc(path, [path.parent], _imported(text, given))[-1]


def _protoc(path: Path, roots: Sequence[Path], known: Files) -> Sequence[FileDescriptorProto]:
    if find_spec("grpc_tools") is None:
        raise SchemaError(
            '.proto text needs protoc. In a clone of scorewatch, run: pip install ".[protobuf]"'
        )
    with TemporaryDirectory() as folder:
        imports = Path(folder, "imports")
        output = Path(folder, "output")
        imports.write_bytes(FileDescriptorSet(file=known.values()).SerializeToString())
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"]
        command += [f"--descriptor_set_in={imports}", f"--descriptor_set_out={output}"]
        command += [*(f"--proto_path={root}" for root in roots), str(path)]
        try:
            # In a process of its own, because protoc prints its errors and may abort.
            done = subprocess.run(command, capture_output=True, timeout=COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise SchemaError(f"protoc did not finish in {COMPILE_SECONDS} s") from None
        if done.returncode:
            errors = done.stderr.decode(errors="replace").splitlines()
            raise SchemaError("protoc says: " + " ".join(errors[:3]))
        return FileDescriptorSet.FromString(output.read_bytes()).file
