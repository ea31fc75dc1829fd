"""`Evaluation`: all that one file says about a model."""

import math
from collections.abc import Sequence

from monitor.decode.hints import SettingName
from monitor.decode.problems import as_notes, inverted, one_class, threshold_problems
from monitor.errors import InputError
from monitor.export import shapes
from monitor.export.shapes import Document
from monitor.files.reading import Reading, open_file
from monitor.files.source import ProgressCallback, Source
from monitor.files.tally import EXACT_SCORES, FileCounts
from monitor.offline.challengers import ChallengerTests
from monitor.offline.curves import ThresholdSweep
from monitor.offline.figures import account, figures
from monitor.settings import MonitorSettings

IMBALANCED = 0.8  # the commoner class's share

Goal = tuple[str, float | None]  # what a threshold is to reach, and the limit


class Evaluation:
    def __init__(
        self,
        source: Source,
        settings: MonitorSettings,
        name: SettingName,
        progress: ProgressCallback | None,
    ) -> None:
        self.settings = settings
        self._name = name
        self.file_counts = FileCounts(settings)
        self.reading = Reading(open_file(source, settings, name=name), settings)
        with ChallengerTests(settings) as challengers:
            for events, _ in self.reading.events(progress):
                self.file_counts.add(events)
                challengers.add(events)
            if self.reading.intake.unlabelled == self.reading.intake.accepted:
                raise InputError(f"{source.path}: no row has a value in {settings.fields.label!r}")
            self.counts = self.file_counts.labelled()
            self.segments = self.file_counts.segments()
            self._challengers = challengers.document()

    def document(self, goals: Sequence[Goal]) -> Document:
        sweep = ThresholdSweep(self.counts.bins)
        overall = figures(self.counts.sums[0])
        segment_by = self.settings.segment_by
        return {
            **account(self.reading),
            "threshold": self.settings.threshold,
            "exact": self.file_counts.is_exact,
            **overall,
            "thresholds": [sweep.choose(*goal) for goal in goals],
            "segments": [
                {"segment": shapes.segment(key, segment_by), **figures(counts.sums[0])}
                for key, counts in self.segments.items()
            ],
            "challengers": self._challengers,
            "notes": [*self.reading.notes(), *self._notes(overall["metrics"])],
            "roc": sweep.roc(),
            "pr": sweep.pr(),
        }

    def _notes(self, metrics: Document) -> list[str]:
        prevalence = metrics["prevalence"]
        if math.isnan(prevalence):
            return ["Every labelled row has a weight of 0, so all metrics are undefined."]
        problems = threshold_problems(self.counts, self.settings.threshold, self._name)
        problems["inverted"] = inverted(self.counts, self._name)
        if prevalence in (0, 1):
            problems["one_class"] = one_class(prevalence == 1, self.reading.intake, self._name)
        notes = as_notes(problems)
        commoner = max(prevalence, 1 - prevalence)
        if IMBALANCED <= commoner < 1:
            notes.append(
                "The classes are imbalanced, which makes accuracy misleading: calling every event "
                f"{'positive' if prevalence > 0.5 else 'negative'} would score {commoner:.4f}, and "
                f"this model scores {metrics['accuracy']:.4f}. Go by precision, recall and average "
                "precision."
            )
        if not self.file_counts.is_exact:
            notes.append(
                f"There are over {EXACT_SCORES:,} distinct scores, so neighbours were grouped. The "
                "confusion matrix is exact, and overall AUC and average precision are within 1e-5."
            )
        return notes
