"""The chain of migrations. Each takes the saved state from one format version to the next.

A migration works on plain trees, and spells out every name and constant of the two formats that it
connects. It imports nothing from the parts whose state it converts, so that later changes to those
parts cannot change what it does.

The blocks of a label join's queues may not fit in memory, so migrations do not see them.
"""

from collections.abc import Callable

from monitor.events import Snapshot
from monitor.state.migrations import format_1

# By the version that each starts from. Each converts one section, given its name and its values.
MIGRATIONS: dict[int, Callable[[str, Snapshot], Snapshot]] = {1: format_1.migrate_section}

FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(name: str, section: Snapshot, version: int) -> Snapshot:
    """A section of that format version, in today's."""
    for step in range(version, FORMAT_VERSION):
        section = MIGRATIONS[step](name, section)
    return section
