"""From format 1 to format 2: the join."""

from monitor.saved import Tree


def migrate_monitor(join: Tree) -> Tree:
    """What a monitor's own section holds about its join."""
    return join


def migrate_state(state: Tree) -> Tree:
    """The key "state" of the join's section. Its queues' blocks stay as they are."""
    return state
