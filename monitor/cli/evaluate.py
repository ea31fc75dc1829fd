"""`scorewatch evaluate`."""

from argparse import Namespace

from msgspec.structs import astuple

from monitor.errors import InputError
from monitor.files.source import Source
from monitor.normal_forms import label_text
from monitor.offline import terminal
from monitor.settings import Defaults, Fields, MonitorSettings

SMALL_FILE = 20_000  # rows that plain Python counts sooner than Numba loads
DEFAULT_GOALS = {"min_precision": [0.9], "min_recall": [0.9], "max_fpr": [0.01]}


def main(arguments: Namespace) -> None:
    settings = _settings(arguments)
    source = Source(arguments.file)
    terminal.check_outputs([arguments.html, arguments.save_baseline], [arguments.file])
    is_small = source.has_at_most(SMALL_FILE)
    with terminal.interpreted(is_small and arguments.owns_process):
        _evaluate(arguments, settings, source, is_small)


def _evaluate(
    arguments: Namespace, settings: MonitorSettings, source: Source, is_small: bool
) -> None:
    """Imports come this late so that a small file's kernels run as plain Python."""
    from monitor.offline.evaluation import Evaluation, Goal
    from monitor.offline.evaluation_text import as_text

    with terminal.progress_bar("Reading", not is_small) as progress:
        evaluation = Evaluation(source, settings, _as_flag, progress)
    goals: list[Goal] = [("best_f1", None)]
    for goal, default in DEFAULT_GOALS.items():
        goals += [(goal, limit) for limit in getattr(arguments, goal) or default]
    reading = evaluation.reading
    document = evaluation.document(goals)
    if arguments.save_baseline:
        from monitor.files.baselines import check_classes
        from monitor.files.saved import write_baseline

        baseline = evaluation.file_counts.baseline()
        check_classes(baseline, arguments.file)
        write_baseline(arguments.save_baseline, baseline)
    if arguments.html:
        from monitor.export.page.files import write_evaluation

        write_evaluation(
            arguments.html,
            arguments.file.name,
            settings.threshold,
            evaluation.counts,
            settings.segment_by,
            evaluation.segments,
            reading.intake.rejected,
        )
    if arguments.json:
        terminal.print_json(document, reading.skipped_lines())
    else:
        print(as_text(terminal.show_path(arguments.file), document, reading.skipped_lines()))


def _settings(arguments: Namespace) -> MonitorSettings:
    positive = arguments.positive_label
    negative = arguments.negative_label
    if negative is not None and (positive is None or label_text(positive) == label_text(negative)):
        raise InputError("--negative-label needs a --positive-label that differs from it")
    segment_by = arguments.segment_by or []
    challengers = arguments.challenger or []
    fields = Fields(
        arguments.score, arguments.label, weight=arguments.weight, score_of=arguments.score_of
    )
    for name in *astuple(fields), *segment_by, *challengers:
        if name is not None and not (name and name.isprintable() and not set(name) & set('"\\')):
            raise InputError(f"{name!r} cannot be the name of a column")
    return MonitorSettings(
        name="evaluate",
        topic="evaluate",
        fields=fields,
        defaults=Defaults(label=arguments.default_label),
        positive_label=positive,
        negative_label=negative,
        threshold=arguments.threshold,
        segment_by=tuple(dict.fromkeys(segment_by)),
        challengers={name: name for name in challengers},
    )


def _as_flag(key: str) -> str:
    """The flag that stands for a monitor's config key."""
    if key == "challengers":
        return "--challenger"
    return "--" + key.removeprefix("fields.").replace("defaults.", "default-").replace("_", "-")
