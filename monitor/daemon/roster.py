"""Which monitors have state, and what becomes of it when they leave the config or come back.

A monitor that leaves keeps its state, so that a slip costs no baseline. If another appears at the
same moment and counts the very same thing, it is that monitor under a new name.
"""

import logging
from collections.abc import Sequence

from monitor.daemon.running_monitor import RunningMonitor
from monitor.daemon.set_aside import is_same_meaning
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.state.store import Store

log = logging.getLogger("scorewatch")

SECTION = "roster"


class SavedRoster(Saved, frozen=True):
    is_running: dict[str, bool]  # by name


def take_roster(store: Store, monitors: Sequence[RunningMonitor]) -> None:
    """Call it before the monitors are restored."""
    saved = store.load(SECTION)
    was_running = dict(from_snapshot(SavedRoster, saved).is_running) if saved else {}
    names = [monitor.settings.name for monitor in monitors]
    gone = [name for name, ran in was_running.items() if ran and name not in names]
    for monitor in monitors:
        name = monitor.settings.name
        if was_running.get(name) is False:
            log.warning(
                "%s: it is back in the config and takes up its old state. It has missed what "
                "other monitors read of its topics in the meantime",
                name,
            )
        elif name not in was_running and (old_name := _former_name(store, monitor, gone)):
            log.info("%s: it is %s under a new name, and takes over its state", name, old_name)
            for new, old in zip(monitor.sections(name), monitor.sections(old_name), strict=True):
                store.rename(old, new)
            gone.remove(old_name)
            del was_running[old_name]
    for name in gone:
        log.info("%s: it is no longer in the config. Its state is kept", name)
    is_running = dict.fromkeys(was_running, False) | dict.fromkeys(names, True)
    if (roster := to_snapshot(SavedRoster(is_running))) != saved:
        store.save(SECTION, roster)


def _former_name(store: Store, monitor: RunningMonitor, gone: list[str]) -> str | None:
    """Of several that fit, the one with the same threshold is the likeliest."""
    now = monitor.meaning
    saved = {name: store.get(f"{monitor.kind}/{name}", "monitor/meaning") for name in gone}
    fitting = [name for name, was in saved.items() if was and is_same_meaning(was, now)]
    return max(fitting, key=lambda name: saved[name] == now, default=None)
