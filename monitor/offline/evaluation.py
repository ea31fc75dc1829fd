"""`Evaluation`: all that one file says about a model."""

import math
from collections.abc import Sequence

from monitor.errors import InputError
from monitor.export import shapes
from monitor.export.shapes import Document
from monitor.files.reading import Reading, open_file
from monitor.files.source import Progress, Source
from monitor.files.tally import EXACT_SCORES, Tally
from monitor.offline.challengers import Challengers
from monitor.offline.curves import Sweep
from monitor.offline.figures import account, figures
from monitor.settings import MonitorSettings
from monitor.stats.histogram import SCORE

IMBALANCED = 0.8  # the commoner class's share

Goal = tuple[str, float | None]  # what a threshold is to reach, and the limit


class Evaluation:
    def __init__(self, source: Source, settings: MonitorSettings, progress: Progress | None):
        self.settings, self.tally = settings, Tally(settings)
        self.reading = Reading(open_file(source, settings), settings)
        with Challengers(settings) as challengers:
            for events, _ in self.reading.events(progress):
                self.tally.add(events)
                challengers.add(events)
            if self.reading.unlabelled == self.reading.accepted:
                raise InputError(f"{source.path}: no row has a value in {settings.fields.label!r}")
            self.counts, self.segments = self.tally.labelled(), self.tally.segments()
            self._challengers = challengers.document()

    def document(self, goals: Sequence[Goal]) -> Document:
        sweep, overall = Sweep(self.counts.bins), figures(self.counts.sums[0])
        by = self.settings.segment_by
        return {
            **account(self.reading),
            "threshold": self.settings.threshold,
            "exact": self.tally.is_exact,
            **overall,
            "thresholds": [sweep.choose(*goal) for goal in goals],
            "segments": [
                {"segment": shapes.segment(key, by), **figures(counts.sums[0])}
                for key, counts in self.segments.items()
            ],
            "challengers": self._challengers,
            "notes": [*self.reading.notes(), *self._notes(overall["metrics"])],
            "roc": sweep.roc(),
            "pr": sweep.pr(),
        }

    def _notes(self, metrics: Document) -> list[str]:
        notes, prevalence, auc = [], metrics["prevalence"], metrics["roc_auc"]
        if math.isnan(prevalence):
            return ["Every labelled row has a weight of 0, so all metrics are undefined."]
        side = "positive" if prevalence > 0.5 else "negative"
        if prevalence in (0, 1):
            notes.append(f"Every label is {side}, so AUC and some other metrics are undefined.")
        elif (commoner := max(prevalence, 1 - prevalence)) >= IMBALANCED:
            notes.append(
                f"The classes are imbalanced, which makes accuracy misleading: calling every event "
                f"{side} would score {commoner:.4f}, and this model scores "
                f"{metrics['accuracy']:.4f}. Go by precision, recall and average precision."
            )
        if auc < 0.5:
            notes.append(
                "AUC is under 0.5, so scores may be inverted: they should rise with the chance of "
                "a positive. Check --score and --positive-label."
            )
        if metrics["flag_rate"] in (0, 1):
            scores = self.counts.bins[:, SCORE]
            notes.append(
                f"The threshold {self.settings.threshold:g} flags "
                f"{'every event' if metrics['flag_rate'] else 'nothing'}: scores run from "
                f"{scores[0]:.4g} to {scores[-1]:.4g}. Set --threshold."
            )
        if not self.tally.is_exact:
            notes.append(
                f"There are over {EXACT_SCORES:,} distinct scores, so neighbours were grouped. The "
                "confusion matrix is exact, and overall AUC and average precision are within 1e-5."
            )
        return notes
