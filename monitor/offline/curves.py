"""`ThresholdSweep`: what every threshold would give, for curves and for choosing one."""

import numpy as np

from monitor.events import Bools, Floats
from monitor.export.shapes import Document, curve_rows
from monitor.stats.histogram import NEG, POS, SCORE

MAX_POINTS = 5000  # of a curve
SLACK = 1e-12  # so that rounding does not make 9 of 10 less than 0.9


class ThresholdSweep:
    """From the highest score down. Row i is for flagging the scores from `threshold[i]` up."""

    def __init__(self, bins: Floats) -> None:
        self.threshold = bins[::-1, SCORE]
        tp = np.cumsum(bins[::-1, POS])
        fp = np.cumsum(bins[::-1, NEG])
        positives = tp[-1:]  # an array, as there may be no bin at all
        negatives = fp[-1:]
        self.has_positives = bool(positives.any())
        self.has_negatives = bool(negatives.any())
        self._drawn = curve_rows(tp, fp, MAX_POINTS * 3 // 4, MAX_POINTS // 4 - 1)
        with np.errstate(all="ignore"):
            self.recall = tp / positives
            self.fpr = fp / negatives
            self.precision = tp / (tp + fp)
            self.f1 = 2 * tp / (tp + fp + positives)
            self.flag_rate = (tp + fp) / (positives + negatives)

    def roc(self) -> dict[str, list[float | None]]:
        """It starts at the origin, which no threshold gives."""
        if not (self.has_positives and self.has_negatives):
            return {"fpr": [], "tpr": [], "thresholds": []}
        rows = self._drawn
        return {
            "fpr": [0.0, *self.fpr[rows].tolist()],
            "tpr": [0.0, *self.recall[rows].tolist()],
            "thresholds": [None, *self.threshold[rows].tolist()],
        }

    def pr(self) -> dict[str, list[float]]:
        rows = self._drawn if self.has_positives else slice(0)
        columns = {"recall": self.recall, "precision": self.precision, "thresholds": self.threshold}
        return {name: column[rows].tolist() for name, column in columns.items()}

    def choose(self, goal: str, limit: float | None) -> Document:
        """The best threshold for a goal. Its figures are None if none reaches the goal."""
        bound = limit or 0.0
        allowed, gain = {
            "best_f1": lambda: (self.f1 > 0, self.f1),
            "min_precision": lambda: (self.precision >= bound - SLACK, self.recall),
            "min_recall": lambda: (self.recall >= bound - SLACK, self.precision),
            "max_fpr": lambda: (self.fpr <= bound + SLACK, self.recall),
        }[goal]()
        row = _best(allowed, gain)
        columns = {
            "threshold": self.threshold,
            "precision": self.precision,
            "recall": self.recall,
            "false_positive_rate": self.fpr,
            "f1": self.f1,
            "flag_rate": self.flag_rate,
        }
        found = {name: None if row is None else float(c[row]) for name, c in columns.items()}
        if row is not None:
            found["threshold"] = self._shortest(row)
        return {"goal": goal, "limit": limit, **found}

    def _shortest(self, row: int) -> float:
        """A score with few digits as it is; else a shorter number that flags the same events."""
        score = float(self.threshold[row])
        below = float(self.threshold[row + 1]) if row + 1 < len(self.threshold) else score
        for digits in range(6, 17):
            for near in score, score / 2 + below / 2:
                if below < (short := float(f"{near:.{digits}g}")) <= score:
                    return short
        return score


def _best(allowed: Bools, gain: Floats) -> int | None:
    """Of rows that gain the same, the one that flags least."""
    return int(np.argmax(np.where(allowed, gain, -1))) if allowed.any() else None
