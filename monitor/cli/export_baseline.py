"""`scorewatch export-baseline`."""

from argparse import Namespace
from pathlib import Path

from monitor.alerts.baseline import BASELINE_KEYS, Baseline
from monitor.config.load import load_config, load_monitors
from monitor.errors import InputError, RunError
from monitor.files.saved import write_baseline
from monitor.offline import terminal
from monitor.saved import LayoutError
from monitor.scale.rules import exporter_section
from monitor.state.store import SPARE_FILE, STATE_FILE, salvage
from monitor.stats.sums import COUNT, END


def main(arguments: Namespace) -> None:
    settings = terminal.choose_monitor(load_monitors(arguments.config), arguments.monitor)
    directory = arguments.state_dir or Path(load_config(arguments.config).state_dir)
    state_files = [directory / STATE_FILE, directory / SPARE_FILE]
    terminal.check_outputs([arguments.out], [arguments.config, *state_files])
    try:
        if not any(path.is_file() for path in state_files):
            raise InputError(f"there is no saved state in {directory}")
    except OSError as error:
        raise InputError(f"cannot read {directory}: {error.strerror}") from None
    sections = salvage(directory, "", BASELINE_KEYS)
    names = f"monitor/{settings.name}", exporter_section(settings.name)
    saved = [sections[name] for name in names if sections.get(name)]
    if not saved:
        raise RunError(
            f"{directory} holds no baseline for monitor {settings.name}: it is still learning, "
            "has not been saved yet, or is damaged in both copies"
        )
    try:
        # A folder that has served both the single daemon and an exporter holds two.
        baseline = max(map(Baseline.restored, saved), key=lambda b: b.labelled.sums[0, END])
        write_baseline(arguments.out, baseline)
    except LayoutError:
        raise RunError(
            f"the baseline of monitor {settings.name} in {directory} is damaged"
        ) from None
    events = int(baseline.labelled.sums[0, COUNT])
    segments = len(baseline.segments)
    print(
        f"Wrote the baseline of monitor {settings.name} to {terminal.show_path(arguments.out)}: "
        f"{events:,} labelled events" + (f", {segments:,} segments." if segments else ".")
    )
