"""Imports point one way, toward the core."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "monitor"

# Each may import only those on earlier lines.
LAYERS = [
    ["events", "errors", "compiled", "normal_forms"],
    ["settings", "saved"],
    ["stats"],
    ["windows"],
    ["segments"],
    ["alerts"],
    ["core"],
    ["config", "state", "credentials"],
    ["decode", "export"],
    ["kafka", "files", "join"],
    ["daemon", "offline", "demo"],
    ["scale"],
    ["cli"],
    ["__main__", "__init__"],
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
OUTSIDE_WORLD = {"time", "threading", "socket", "logging", "sqlite3", "subprocess", "random"}


def imports():
    """Each folder or top-level module, with a module that it imports."""
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield own, node.module
            elif isinstance(node, ast.Import):
                yield from ((own, alias.name) for alias in node.names)


def test_imports_point_toward_the_core():
    inner = {(own, name.split(".")[1]) for own, name in imports() if name.startswith("monitor.")}
    assert [(a, b) for a, b in inner if a != b and RANK[b] >= RANK[a]] == []


def test_the_core_has_no_clock_threads_or_network():
    used = {name for own, name in imports() if RANK[own] <= RANK["core"] and own != "compiled"}
    assert used & OUTSIDE_WORLD == set()
