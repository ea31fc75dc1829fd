"""From a YAML file to a checked `Config`.

1. YAML is parsed with every scalar left as text.
2. The tree is walked beside the schema, to check keys, expand ${...} and resolve relative paths.
3. msgspec converts it to the settings' types, and its errors are reworded in YAML's terms.
4. `monitor.config.rules` checks what types cannot express.

No error quotes a line of the file, since it may hold a secret.
"""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from monitor.config.rules import check_monitors, check_server
from monitor.config.schema import Config, Secret
from monitor.errors import InputError, unknown
from monitor.settings import Duration, MonitorSettings, Span

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000  # after aliases are expanded
NO_BREAK_SPACE = "\xa0".encode()
NEWLINE = b"\n"
_RETYPE = "line {} has a no-break space: retype it"
_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
# From msgspec's words to YAML's, in this order.
_REWORDED = {
    r"Object missing required field": "missing the key",
    r"Expected `str` matching regex .*": "a topic's name has only letters, digits, . _ and -",
    r"Expected `str` of length >= 1": "must not be empty",
    r"Expected": "expected",
    r"got `str`": "got text",
    r"got `float`": "got a fraction",
    r"`str( \| null)?`": "a single value",
    r"`str \| array`": "a value or a list",
    r"`object( \| null)?`": "keys with values",
    r"`array`": "a list",
    r"`null`": "nothing",
    r"`float`": "a number",
    r"`int`": "a whole number",
    r"`bool`": "true or false",
}


def load_config(path: Path) -> Config:
    config: Config = _load(path, Config)
    return config


def load_monitors(path: Path) -> tuple[MonitorSettings, ...]:
    """Only the monitors, for work that needs neither a broker nor its secrets."""
    monitors: tuple[MonitorSettings, ...] = _load(path, _MonitorsOnly).monitors
    return monitors


class _MonitorsOnly(msgspec.Struct):
    monitors: tuple[MonitorSettings, ...]


def _load(path: Path, kind: Any) -> Any:
    try:
        tree = _read_yaml(path)
        if kind is _MonitorsOnly:
            daemon_only = set(Config.__struct_fields__) - {"monitors"}
            tree = {key: value for key, value in tree.items() if key not in daemon_only}
        tree = _TreePreparer(path.absolute().parent).prepare(tree, inspect.type_info(kind), "")
        config = msgspec.convert(tree, kind, strict=False, dec_hook=_parse)
        check_monitors(config.monitors)
        if isinstance(config, Config):
            check_server(config)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        for theirs, ours in _REWORDED.items():
            problem = re.sub(theirs, ours, problem)
        raise InputError(f"{path}: {place.strip('.`') or 'top level'}: {problem}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply") from None
    return config


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type, so that NO stays Norway and 1e-3 a number."""

    yaml_implicit_resolvers = {
        first: [pair for pair in pairs if pair[0].endswith((":null", ":merge"))]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        # YAML takes a no-break space for a letter, so it hides an indent, a dash or a colon.
        if node.style is None and re.search(r"(^-?|:)\xa0", node.value):
            raise InputError(_RETYPE.format(node.start_mark.line + 1))
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            # As in `{password:a}` or `{password: a,b}`, whose keys no later message may quote.
            if node.flow_style and value.tag.endswith(":null") and value.value == "":
                raise InputError(
                    f"line {key.start_mark.line + 1}: an entry in braces has no value. Write a "
                    "space after each colon, and put a value that has a comma in quotes"
                )
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise InputError(f"line {key.start_mark.line + 1}: {key.value!r} is set twice")
                seen.add(key.value)
        return node


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"a config file may have at most {MAX_BYTES >> 20} MB")
        tree = yaml.load(content, _TextLoader)
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, secrets and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        problem = re.sub(r"(alias|tag|handle) .*", r"\1: put the value in quotes", str(problem))
        if (at := content.find(NO_BREAK_SPACE)) >= 0:  # from a web page, and invisible
            problem += "; " + _RETYPE.format(content.count(NEWLINE, 0, at) + 1)
        if problem.endswith("but got '{'"):
            problem += ". Inside brackets or braces, put ${...} in quotes"
        if problem.endswith("but got '['"):
            problem += ". A path picks from a list with a dot: scores.1"
        if "'@'" in problem or "alias" in str(error.context):
            problem += ". Put a path that starts with @ or * in quotes"
        raise InputError(f"line {line}: not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise InputError("not UTF-8 text: save the file as UTF-8") from None
    if not isinstance(tree, dict):
        raise InputError("expected the keys `kafka` and `monitors`")
    return tree


class _TreePreparer:
    """Walks the tree beside the schema: checks keys, expands references and resolves paths."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._values = 0

    def prepare(self, value: Any, kind: inspect.Type, place: str) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise InputError(f"it holds more than {MAX_VALUES:,} values")
        options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
        if isinstance(value, str):
            value = self._expand(value, place)
            if isinstance(kind, inspect.VarTupleType):  # one item needs no brackets
                if "," in value:
                    raise InputError(f"{place}: put a list in brackets, as in [a, b]")
                return [value]
            if isinstance(kind, inspect.LiteralType) and value not in kind.values:
                raise InputError(f"{place}: {unknown('value', value, map(str, kind.values))}")
            if isinstance(kind, inspect.FloatType | inspect.IntType):
                return _as_number(value, place)
            return str(self._folder / os.path.expanduser(value)) if _is_path(place) else value
        if isinstance(value, list):
            inner = next(
                (o.item_type for o in options if isinstance(o, inspect.VarTupleType)), None
            )
            inner = inner or inspect.AnyType()
            return [self.prepare(item, inner, f"{place}[{i}]") for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        _check_mapping(value, kind, place or "top level")
        section = next((o for o in options if isinstance(o, inspect.StructType)), None)
        if section is None:
            inner = kind.value_type if isinstance(kind, inspect.DictType) else inspect.AnyType()
            return {key: self.prepare(item, inner, f"{place}.{key}") for key, item in value.items()}
        fields = {field.name: field for field in section.fields}
        for key in value:
            if key not in fields:
                raise InputError(f"{place or 'top level'}: {_unknown_key(str(key), section)}")
        if not place and "state_dir" in fields:
            value = {**value, "state_dir": value.get("state_dir") or fields["state_dir"].default}
        return {
            key: self.prepare(item, fields[key].type, f"{place}.{key}".lstrip("."))
            for key, item in value.items()
            if item is not None
        }

    def _expand(self, text: str, place: str) -> str:
        def replacement(match: re.Match[str]) -> str:
            is_escaped, reference = match.groups()
            if is_escaped:  # $${NAME} stands for the text ${NAME}
                return match[0][1:]
            if reference.startswith("file:"):
                path = self._folder / reference.removeprefix("file:")
                try:
                    return path.read_text("utf-8-sig").rstrip("\r\n")
                except (OSError, UnicodeError) as error:
                    why = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
                    raise InputError(f"{place}: cannot read {path}: {why}") from None
            name, has_default, default = reference.partition(":-")
            if name not in os.environ and not has_default:
                raise InputError(f"{place}: the environment variable {name} is not set")
            return os.environ.get(name) or default

        return _REFERENCE.sub(replacement, text)


def _check_mapping(value: dict[Any, Any], kind: inspect.Type, place: str) -> None:
    if isinstance(kind, inspect.VarTupleType):
        raise InputError(f"{place}: expected a list. Start each entry with a dash and a space")
    if value and (condition := re.search(r"\.(?:where|retract)\.(.*)", place)):
        path = f"{condition[1]}.{next(iter(value))}"
        raise InputError(f"{place}: name a nested field by its dotted path, such as {path}")


def _unknown_key(key: str, section: inspect.StructType) -> str:
    """A key that is only indented too little is told where it belongs."""
    for field in section.fields:
        if isinstance(field.type, inspect.StructType) and key in field.type.cls.__struct_fields__:
            return f"unknown key {key!r} here: indent it under {field.name!r}"
    return unknown("key", key, section.cls.__struct_fields__)


def _is_path(place: str) -> bool:
    if re.search(r"\.(where|retract|challengers|extensions)\.", place):  # the user's own names
        return False
    return place.endswith(("file", "state_dir"))


def _as_number(text: str, place: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise InputError(f"{place}: {text!r} is not a number") from None
    return int(number) if number.is_integer() else number


def _parse(kind: type, value: Any) -> Any:
    if not isinstance(value, str):
        raise TypeError("expected a single value")
    return kind.parse(value) if issubclass(kind, Duration | Span) else Secret(value)
