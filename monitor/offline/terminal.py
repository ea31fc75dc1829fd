"""What the commands that read files share. Imports no kernel."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from monitor.compiled import INTERPRET
from monitor.errors import InputError, unknown
from monitor.files.source import ProgressCallback
from monitor.settings import MonitorSettings


@contextmanager
def interpreted(is_wanted: bool) -> Iterator[None]:
    """Kernels that are first imported in here run as plain Python, and Numba is never loaded."""
    is_set_here = is_wanted and INTERPRET not in os.environ
    if is_set_here:
        os.environ[INTERPRET] = "1"
    try:
        with np.errstate(all="ignore"):  # as silent as compiled code is
            yield
    finally:
        if is_set_here:
            del os.environ[INTERPRET]


@contextmanager
def progress_bar(title: str, is_wanted: bool = True) -> Iterator[ProgressCallback | None]:
    if not (is_wanted and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, completed=share)


def choose_monitor(monitors: Sequence[MonitorSettings], name: str | None) -> MonitorSettings:
    by_name = {monitor.name: monitor for monitor in monitors}
    if name is None and len(monitors) > 1:
        raise InputError(f"choose a monitor with --monitor: {', '.join(by_name)}")
    if name is not None and name not in by_name:
        raise InputError(f"--monitor: {unknown('monitor', name, by_name)}")
    return monitors[0] if name is None else by_name[name]


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | str | None]) -> None:
    """Before the work is done, and before a slip of the hand costs an input."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise InputError(f"cannot write {path}: this command already uses that file")
        if not os.path.isdir(path.parent):
            raise InputError(f"cannot write {path}: there is no folder {path.parent}")
        taken.add(os.path.realpath(path))


def print_json(document: dict[str, Any], warnings: Sequence[str]) -> None:
    """Strict JSON, with null for NaN, in ASCII whatever the locale."""
    for warning in warnings:
        print(f"scorewatch: {warning}", file=sys.stderr)
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(document))))


def show_path(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
