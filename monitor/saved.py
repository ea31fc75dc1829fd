"""Declared state: what a part of the product saves, as a type.

Each part declares a `Saved` struct. Its field names are the names on disk, so renaming an attribute
of the running code changes nothing there. Decoding is strict: a missing or unknown name, or a value
or array of another type, is an error and never a guess. A change to one of these structs needs a
migration in `monitor.state.migrations`, and `tests/state/test_layout.py` fails until it has one.

The store holds flat snapshots. A struct becomes one by joining nested names with "/":

>>> class SavedPane(Saved, frozen=True):
...     start: int
>>> class SavedWindow(Saved, frozen=True):
...     panes: dict[int, SavedPane]
>>> to_snapshot(SavedWindow({7: SavedPane(420)}))
{'panes/7/start': 420}
>>> from_snapshot(SavedWindow, {'panes/7/start': 420})
SavedWindow(panes={7: SavedPane(start=420)})
"""

from typing import Any, TypeAlias, TypeVar, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.errors import RunError
from monitor.events import Snapshot

S = TypeVar("S", bound="Saved")

# A snapshot with its names nested again. Migrations work on these.
Tree: TypeAlias = dict[str, Any]


class LayoutError(RunError):
    """Saved state does not have the layout that its format declares."""

    def __str__(self) -> str:
        return (
            f"the saved state cannot be read: {self.args[0]}. It was left as it is. Restore "
            "state_dir from a backup, or move it aside to start afresh."
        )


class Saved(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A field holds an array, a `Saved`, a dict of either, or anything that JSON can hold.

    Fields have no defaults, as a default would hide a missing name.
    """


def to_snapshot(saved: Saved) -> Snapshot:
    """Arrays are not copied."""
    return flatten(msgspec.structs.asdict(saved))


def from_snapshot(kind: type[S], snapshot: Snapshot) -> S:
    try:
        return msgspec.convert(unflatten(snapshot), kind, dec_hook=_check_array, str_keys=True)
    except msgspec.ValidationError as error:
        raise LayoutError(str(error)) from None


def flatten(tree: Tree) -> Snapshot:
    snapshot: Snapshot = {}
    for name, value in tree.items():
        if isinstance(value, np.ndarray):
            snapshot[str(name)] = value
        elif _is_branch(value):
            inner = to_snapshot(value) if isinstance(value, Saved) else flatten(value)
            snapshot |= {f"{name}/{key}": item for key, item in inner.items()}
        else:
            snapshot[str(name)] = msgspec.to_builtins(value, str_keys=True, enc_hook=_plain_number)
    return snapshot


def unflatten(snapshot: Snapshot) -> Tree:
    tree: Tree = {}
    for key, value in snapshot.items():
        *parents, name = key.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def copy_records(target: NDArray[Any], saved: NDArray[Any]) -> None:
    """`target[:] = saved`, which NumPy would do by position whatever the fields are called."""
    if saved.dtype != target.dtype or saved.shape != target.shape:
        raise LayoutError(f"Expected {target.shape} of {target.dtype}, got {saved.dtype}")
    target[:] = saved


def _is_branch(value: Any) -> bool:
    """Whether the value's parts get keys of their own. Other values are saved as one JSON value."""
    if isinstance(value, dict):
        return any(isinstance(item, np.ndarray) or _is_branch(item) for item in value.values())
    return isinstance(value, Saved)


def _plain_number(value: np.generic) -> Any:
    return value.item()


def _check_array(kind: Any, value: Any) -> NDArray[Any]:
    """`kind` is an `NDArray[...]`, whose last argument is `np.dtype[scalar]`."""
    scalar = get_args(kind)[-1]
    scalar = (get_args(scalar) or [scalar])[0]  # from Python 3.12, NDArray may be a `type` alias
    if not isinstance(value, np.ndarray):
        raise TypeError(f"Expected an array, got `{type(value).__name__}`")
    if scalar is not Any and value.dtype.type is not scalar:
        raise TypeError(f"Expected an array of `{scalar.__name__}`, got `{value.dtype}`")
    return value
