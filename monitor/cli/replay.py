"""`scorewatch replay`."""

from argparse import Namespace

from monitor.config.load import load_monitors
from monitor.files.source import Source
from monitor.offline import terminal
from monitor.settings import MonitorSettings

SMALL_FILE = 1000  # rows that plain Python replays sooner than Numba loads


def main(arguments: Namespace) -> None:
    settings = terminal.choose_monitor(load_monitors(arguments.config), arguments.monitor)
    inputs = [arguments.file, arguments.labels, arguments.config, settings.baseline.file]
    terminal.check_outputs([arguments.html], inputs)
    source = Source(arguments.file)
    is_small = source.has_at_most(SMALL_FILE) and not (arguments.labels or settings.baseline.file)
    with terminal.interpreted(is_small and arguments.owns_process):
        _replay(arguments, settings, source, is_small)


def _replay(
    arguments: Namespace, settings: MonitorSettings, source: Source, is_small: bool
) -> None:
    """Imports come this late so that a small file's kernels run as plain Python."""
    from monitor.core.history import History
    from monitor.files.baselines import load_baseline
    from monitor.files.history_file import HistoryFile
    from monitor.offline.replay import Replay
    from monitor.offline.replay_text import as_text

    labels = Source(arguments.labels) if arguments.labels else None
    with terminal.progress_bar("Reading", not is_small) as progress:
        file = HistoryFile(source, labels, settings, progress)
    baseline = load_baseline(settings)
    history = History(settings) if arguments.html else None
    with terminal.progress_bar("Replaying", not is_small) as progress:
        replay = Replay(file, baseline, history, progress)
    document = replay.document()
    skipped = file.reading.skipped_lines()
    if file.label_reading:
        skipped += [f"--labels: {line}" for line in file.label_reading.skipped_lines()]
    if history:
        from monitor.export.page.files import write_replay

        alerts = [incident.alert for incident in replay.incidents]
        write_replay(arguments.html, arguments.file.name, replay.report, history.timeline(), alerts)
    if arguments.json:
        terminal.print_json(document, skipped + document["notes"])
    else:
        title = terminal.show_path(arguments.file)
        print(as_text(title, document, skipped, settings.alert_metrics))
