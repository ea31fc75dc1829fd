"""The layout of saved state as text. `python -m tests.state.layout` writes that of a new format."""

import importlib
import pkgutil
import re
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec import inspect

import monitor
from monitor.daemon.logged_monitor import KINDS_OF_CALL
from monitor.saved import Saved
from monitor.state.migrations import FORMAT_VERSION
from tests.state.choices import FIRST, JOIN
from tests.state.running import Documents, Running

STORED = Path(__file__).parent / f"layout-{FORMAT_VERSION}.txt"


def layout():
    calls = [f"call {name}: {', '.join(k.__struct_fields__)}" for name, k in KINDS_OF_CALL.items()]
    return "\n\n".join([*_declared(), "\n".join(sorted(calls)), "\n".join(_arrays())]) + "\n"


def _declared():
    """The names and types in each `Saved` struct. What the class is called is no part of it."""
    for module in pkgutil.walk_packages(monitor.__path__, "monitor."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    kinds, found = [Saved], set()
    while kinds:
        kind = kinds.pop()
        kinds += kind.__subclasses__()
        if kind.__module__.startswith("monitor.") and kind.__qualname__ in vars(
            importlib.import_module(kind.__module__)
        ):
            fields = inspect.type_info(kind).fields
            found.add("\n".join(f"{f.encode_name}: {_spelled(f.type)}" for f in fields))
    return sorted(found - {""})


def _spelled(kind):
    match kind:
        case inspect.StructType() if issubclass(kind.cls, Saved):
            return "{" + ", ".join(field.encode_name for field in kind.fields) + "}"
        case inspect.StructType():
            return (
                "{" + ", ".join(f"{f.encode_name}: {_spelled(f.type)}" for f in kind.fields) + "}"
            )
        case inspect.CustomType():
            return "array of " + re.findall(r"\w+", repr(kind.cls))[-1]
        case inspect.UnionType():
            return " or ".join(map(_spelled, kind.types))
        case inspect.DictType():
            return f"{_spelled(kind.value_type)} by {_spelled(kind.key_type)}"
        case inspect.ListType() | inspect.VarTupleType():
            return f"list of {_spelled(kind.item_type)}"
        case inspect.TupleType():
            return "(" + ", ".join(map(_spelled, kind.item_types)) + ")"
        case inspect.LiteralType():
            return " or ".join(map(repr, kind.values))
    return type(kind).__name__.removesuffix("Type").lower()


def _arrays():
    """What types cannot say: the fields of record arrays and the keys of a join's blocks."""
    fields = FIRST["fields"] | {"weight": "weight", "entity": "user"}
    keys = FIRST | {"fields": fields, "labels": JOIN, "challengers": {"new": "other"}}
    lines, documents = set(), Documents(0)
    with tempfile.TemporaryDirectory() as folder, closing(Running(Path(folder), **keys)) as running:
        for auc in (0.9, 0.9, 0.5):
            running.feed(documents.take(2500, auc))
        running.snapshot()
        for section in running.store.sections():
            for key, value in running.store.load(section).items():
                if isinstance(value, np.ndarray) and (value.dtype.names or "join" in section):
                    name = re.sub(r"\b\d+\b", "N", f"{section}: {key}")
                    lines.add(f"{name}: {value.dtype}, {value.ndim} axes")
    return sorted(lines)


if __name__ == "__main__":
    with STORED.open("x") as file:  # the layout of a format is written once
        file.write(layout())
