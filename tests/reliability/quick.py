"""The real command with less waiting between its steps, which can also die at a chosen one."""

import os
import signal
import sys
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
DIE = "SCOREWATCH_TEST_DIE"

# The steps of a checkpoint: the call at which to die, and whether it has been made by then.
STEPS = {
    "after_counting": ("daemon.checkpoints.Checkpoints.take", False),
    "before_the_log_entry": ("state.log.Log.append", False),
    "after_the_log_entry": ("state.log.Log.append", True),
    "after_staging_positions": ("daemon.logged_monitor.LoggedMonitor.save", False),
    "after_staging_one_monitor": ("daemon.logged_monitor.LoggedMonitor.save", True),
    "after_writing_pages": ("state.database.Database._write_entries", False),
    "before_the_commit": ("state.database.Database._write_entries", True),
    "before_emptying_the_log": ("state.log.Log.restart", False),
    "before_the_spare_copy": ("state.log.Log.restart", True),
    "before_the_mirror": ("kafka.reader.TopicReader.commit_offsets", False),
    "before_publishing": ("kafka.reader.TopicReader.commit_offsets", True),
}


def set_pace(tick):
    from monitor.daemon import checkpoints, daemon
    from monitor.kafka import reader

    daemon.SHORTEST_TICK = daemon.LONGEST_TICK = tick
    reader.REFRESH_EVERY = 0.1
    checkpoints.REPLAY_SECONDS = tick  # so that short tests see both kinds of checkpoint


def die_at(step):
    """Kill this process at that step of the first checkpoint that has new records in it."""
    from pkgutil import resolve_name

    from monitor.daemon.checkpoints import Checkpoints
    from monitor.daemon.pipeline import Pipeline

    place, is_after = STEPS[step]
    owner, _, name = place.rpartition(".")
    owner = resolve_name(f"monitor.{owner}")
    method, tick, has_news = getattr(owner, name), Pipeline.tick, []

    def watched_tick(pipeline):
        has_news.append(pipeline.has_new_records)
        return tick(pipeline)

    def fatal(*arguments):
        if not any(has_news):
            return method(*arguments)
        if is_after:
            method(*arguments)
        return os.kill(os.getpid(), signal.SIGKILL)

    Checkpoints._is_snapshot_due = lambda *_: "log_entry" not in step
    Pipeline.tick = watched_tick
    setattr(owner, name, fatal)


def quickly(tick=0.05):
    """While this context is open, `tests.support.daemon` starts the quick command."""
    launch = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); import {__name__} as q; q.main({tick})"
    )
    return mock.patch("tests.support.daemon.COMMAND", [sys.executable, "-c", launch])


def main(tick):
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from monitor.cli.main import main as command

    if sys.argv[1] == "run":
        set_pace(tick)
    if step := os.environ.get(DIE):
        die_at(step)
    sys.exit(command())
