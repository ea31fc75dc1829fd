"""`scorewatch evaluate`."""

import re
from argparse import Namespace

from monitor.errors import InputError
from monitor.files.source import Source
from monitor.normal_forms import label_text
from monitor.offline import terminal
from monitor.settings import Fields, MonitorSettings

SMALL_FILE = 20_000  # rows that plain Python counts sooner than Numba loads
DEFAULT_GOALS = {"min_precision": [0.9], "min_recall": [0.9], "max_fpr": [0.01]}


def main(arguments: Namespace) -> None:
    settings, source = _settings(arguments), Source(arguments.file)
    terminal.check_outputs([arguments.html, arguments.save_baseline], [arguments.file])
    is_small = source.has_at_most(SMALL_FILE)
    try:
        with terminal.interpreted(is_small and arguments.owns_process):
            _evaluate(arguments, settings, source, is_small)
    except InputError as error:
        raise InputError(_with_flags(str(error))) from None


def _evaluate(
    arguments: Namespace, settings: MonitorSettings, source: Source, is_small: bool
) -> None:
    from monitor.offline.evaluation import Evaluation, Goal
    from monitor.offline.evaluation_text import as_text

    with terminal.progress_bar("Reading", not is_small) as progress:
        evaluation = Evaluation(source, settings, progress)
    goals: list[Goal] = [("best_f1", None)]
    for goal, default in DEFAULT_GOALS.items():
        goals += [(goal, limit) for limit in getattr(arguments, goal) or default]
    reading, title = evaluation.reading, terminal.show_path(arguments.file)
    for skipped in reading.skipped.values():
        skipped.why = _with_flags(skipped.why)
    document = evaluation.document(goals)
    document["notes"] = list(map(_with_flags, document["notes"]))
    if arguments.save_baseline:
        from monitor.files.baselines import check_classes
        from monitor.files.saved import write_baseline

        check_classes(baseline := evaluation.tally.baseline(), arguments.file)
        write_baseline(arguments.save_baseline, baseline)
    if arguments.html:
        from monitor.export.page.files import write_evaluation

        series = evaluation.counts, settings.segment_by, evaluation.segments
        name = arguments.file.name
        write_evaluation(arguments.html, name, settings.threshold, *series, reading.rejected)
    if arguments.json:
        terminal.print_json(document, reading.skipped_lines())
    else:
        print(as_text(title, document, reading.skipped_lines()))


def _settings(arguments: Namespace) -> MonitorSettings:
    positive, negative = arguments.positive_label, arguments.negative_label
    if negative is not None and (positive is None or label_text(positive) == label_text(negative)):
        raise InputError("--negative-label needs a --positive-label that differs from it")
    segment_by, challengers = arguments.segment_by or [], arguments.challenger or []
    for name in arguments.score, arguments.label, arguments.weight, *segment_by, *challengers:
        if name is not None and not (name and name.isprintable() and not set(name) & set('"\\')):
            raise InputError(f"{name!r} cannot be the name of a column")
    return MonitorSettings(
        name="evaluate",
        topic="evaluate",
        fields=Fields(arguments.score, arguments.label, weight=arguments.weight),
        positive_label=positive,
        negative_label=negative,
        threshold=arguments.threshold,
        segment_by=tuple(dict.fromkeys(segment_by)),
        challengers={name: name for name in challengers},
    )


def _with_flags(message: str) -> str:
    """The reader's messages name config keys, which are flags here."""
    keys = r"(?<=\()(?:fields\.(\w+)|(segment_by)|(challenger)s)(?=\))|(?<= )(\w+tive_label)\b"
    message = re.sub(keys, lambda key: "--" + key[key.lastindex or 0].replace("_", "-"), message)
    return message.replace(
        "Set --positive-label", "Set --positive-label (positive_label in a config)"
    )
