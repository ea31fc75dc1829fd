"""`baseline.file`: a saved baseline, or a data file to count one from."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from monitor.alerts.baseline import Baseline
from monitor.errors import InputError
from monitor.events import NEGATIVE, Events
from monitor.files.history_file import HistoryFile
from monitor.files.reading import Reading, open_file, without_join
from monitor.files.saved import is_saved_baseline, read_baseline
from monitor.files.source import Source
from monitor.files.tally import FileCounts
from monitor.settings import MonitorSettings
from monitor.stats.metrics import MIN_EVIDENCE, rarer_class

log = logging.getLogger("scorewatch")


def load_baseline(settings: MonitorSettings) -> Baseline | None:
    if settings.baseline.file is None:
        return None
    try:
        source = Source(Path(settings.baseline.file))
        baseline = read_baseline(source) if is_saved_baseline(source) else _count(source, settings)
        check_classes(baseline, source.path)
        return _for_segments(baseline, settings.segment_by, source.path)
    except InputError as error:
        raise InputError(f"monitor {settings.name}: baseline.file: {error}") from None


def check_classes(baseline: Baseline, path: Path) -> None:
    rarer = rarer_class(baseline.labelled.sums[0])
    if rarer == 0:
        raise InputError(f"{path} needs both positive and negative labels to be a baseline")
    if rarer < MIN_EVIDENCE:
        log.warning(
            "%s has fewer than %d events of one class, too few for most alerts", path, MIN_EVIDENCE
        )


def _count(source: Source, settings: MonitorSettings) -> Baseline:
    """Count a data file. A validation set may lack the time, version, entity and `where` fields."""
    file = open_file(source, settings)
    own = without_join(settings, file)
    entity = own.fields.entity if own.fields.entity and file.has(own.fields.entity) else None
    own = replace(
        own,
        fields=replace(own.fields, version=None, entity=entity),
        where={path: allowed for path, allowed in settings.where.items() if file.has(path)},
        challengers={},
    )

    def with_missing_labels(events: Events) -> Events:
        if settings.labels and settings.labels.missing == "negative":
            return dataclasses.replace(events, label=np.maximum(events.label, NEGATIVE))
        return events

    def history() -> Iterator[Events]:
        """Reads the file again, so that the daemon need not keep it in memory."""
        for events, _ in HistoryFile(source, None, own, None).pieces():
            yield with_missing_labels(events)

    untimed = replace(own, fields=replace(own.fields, timestamp=None))
    reading = Reading(file, untimed)
    counts = FileCounts(untimed)
    for events, _ in reading.events():
        counts.add(with_missing_labels(events))
    for line in *reading.skipped_lines(), *reading.notes():
        log.warning("%s: %s", source.path, line)
    baseline = counts.baseline()
    return dataclasses.replace(baseline, history=history) if _has_times(source, own) else baseline


def _has_times(source: Source, settings: MonitorSettings) -> bool:
    """Whether a file's events can be put in the order of their times, to learn a rhythm from."""
    try:
        return (
            bool(settings.fields.timestamp) and HistoryFile(source, None, settings, None).is_timed
        )
    except InputError:
        return False


def _for_segments(baseline: Baseline, segment_by: tuple[str, ...], path: Path) -> Baseline:
    """The baseline with the monitor's segment fields. Segments that it lacks learn their own."""
    if not (segment_by and baseline.segment_by):
        return dataclasses.replace(baseline, segment_by=segment_by, segments={})
    if sorted(baseline.segment_by) != sorted(segment_by):
        raise InputError(
            f"{path} has segments by {list(baseline.segment_by)}, but segment_by is "
            f"{list(segment_by)}. Save it again with the same fields, or give the data file"
        )
    order = list(map(baseline.segment_by.index, segment_by))
    segments = {tuple(key[i] for i in order): c for key, c in baseline.segments.items()}
    return dataclasses.replace(baseline, segment_by=segment_by, segments=segments)
