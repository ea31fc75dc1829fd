"""The figures of one series, as the JSON of both commands has them."""

import dataclasses

from monitor.events import Floats
from monitor.export.shapes import Document, quality
from monitor.files.reading import Reading
from monitor.stats.metrics import METRICS, auc_variance
from monitor.stats.sums import COUNT

# Each is AUC or a plain share of events, so that its interval is a standard one.
WITH_INTERVAL = [name for name in METRICS if name not in ("average_precision", "f1", "mcc")]


def figures(sums: Floats) -> Document:
    """From a row of ranked sums."""
    variances = {"roc_auc": float(auc_variance(sums))}
    return {"labelled": int(sums[COUNT]), **quality(sums, WITH_INTERVAL), "variances": variances}


def account(reading: Reading) -> Document:
    """What became of a file's rows."""
    intake = reading.intake
    return {
        "rows": intake.rows,
        "events": intake.accepted,
        "unlabelled": intake.unlabelled,
        "filtered": intake.filtered,
        "rejected": dict(intake.rejected),
        "skipped": {why: dataclasses.asdict(rows) for why, rows in reading.skipped().items()},
    }
