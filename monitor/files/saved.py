"""The baseline file: a `Baseline` as JSON. docs/files.md describes the format."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from monitor.alerts.baseline import Baseline
from monitor.errors import InputError
from monitor.files.source import Source
from monitor.stats.counts import Counts
from monitor.stats.histogram import NEG, POS, SCORE
from monitor.stats.sums import BINS, COUNT, FN, FP, OUTCOMES, SQUARE, TN, TP, WIDTH

FORMAT = "scorewatch-baseline"
VERSION = 1
MAX_BYTES = 512 << 20

Amount = Annotated[float, Meta(ge=0, le=1e100)]


class ConfusionJson(Struct):
    tp: Amount
    fp: Amount
    fn: Amount
    tn: Amount


class SeriesJson(Struct):
    events: Amount
    confusion: ConfusionJson  # sums of weights
    squares: ConfusionJson  # sums of squared weights
    scores: list[float]
    positives: list[Amount]
    negatives: list[Amount]


class SegmentJson(SeriesJson):
    values: tuple[str, ...]


class HeaderJson(Struct):
    format: str
    version: Annotated[int, Meta(ge=1)]


class BaselineJson(HeaderJson):
    threshold: float
    segment_by: tuple[str, ...]
    labelled: SeriesJson
    predictions: SeriesJson
    segments: list[SegmentJson]


def is_saved_baseline(source: Source) -> bool:
    return bool(re.search(rb'"format"\s*:\s*"%s"' % FORMAT.encode(), source.head))


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Raises `ValueError`, and writes nothing, if the counts do not add up."""
    segments = [
        SegmentJson(**msgspec.structs.asdict(_series(counts)), values=key)
        for key, counts in baseline.segments.items()
    ]
    saved = BaselineJson(
        format=FORMAT,
        version=VERSION,
        threshold=baseline.threshold,
        segment_by=baseline.segment_by,
        labelled=_series(baseline.labelled),
        predictions=_series(baseline.predictions),
        segments=segments,
    )
    _baseline(saved)  # checks that it can be read again
    try:
        path.write_bytes(msgspec.json.encode(saved) + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def read_baseline(source: Source) -> Baseline:
    content = source.read(MAX_BYTES)
    try:
        version = msgspec.json.decode(content, type=HeaderJson).version
        if version > VERSION:
            raise InputError(
                f"{source.path} has format version {version}, from a newer scorewatch; this one "
                f"reads version {VERSION}. Upgrade scorewatch, or save the baseline again"
            )
        return _baseline(msgspec.json.decode(content, type=BaselineJson))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{source.path} is a damaged baseline file: {error}. Save the baseline again"
        ) from None


def _baseline(saved: BaselineJson) -> Baseline:
    if any(len(segment.values) != len(saved.segment_by) for segment in saved.segments):
        raise ValueError("a segment's values do not match segment_by")
    segments = {segment.values: _counts(segment) for segment in saved.segments}
    labelled = _counts(saved.labelled)
    predictions = _counts(saved.predictions)
    return Baseline(saved.threshold, labelled, predictions, saved.segment_by, segments)


def _series(counts: Counts) -> SeriesJson:
    sums = _without_point_zero(counts.sums[0].tolist())
    columns = counts.bins.T.tolist()
    return SeriesJson(
        events=sums[COUNT],
        confusion=ConfusionJson(*sums[: len(OUTCOMES)]),
        squares=ConfusionJson(*sums[SQUARE : SQUARE + len(OUTCOMES)]),
        scores=columns[SCORE],
        positives=_without_point_zero(columns[POS]),
        negatives=_without_point_zero(columns[NEG]),
    )


def _without_point_zero(amounts: list[float]) -> list[float]:
    return [int(n) if n.is_integer() and n < 1 << 53 else n for n in amounts]


def _counts(series: SeriesJson) -> Counts:
    """Kernels trust their input, so it is checked here."""
    if not len(series.scores) == len(series.positives) == len(series.negatives):
        raise ValueError("scores, positives and negatives differ in length")
    bins = np.column_stack([series.scores, series.positives, series.negatives]).astype(np.float64)
    if not ((bins[1:, SCORE] > bins[:-1, SCORE]).all() and bins[:, POS:].any(axis=1).all()):
        raise ValueError("its scores do not rise, or one has no events")
    sums = np.zeros(WIDTH)
    sums[: len(OUTCOMES)] = msgspec.structs.astuple(series.confusion)
    sums[SQUARE : SQUARE + len(OUTCOMES)] = msgspec.structs.astuple(series.squares)
    sums[COUNT] = series.events
    sums[BINS] = len(bins)
    classes = sums[TP] + sums[FN], sums[FP] + sums[TN]
    has_squares = ((sums[:SQUARE] > 0) == (sums[SQUARE:COUNT] > 0)).all()
    has_events = sums[COUNT] >= len(bins)
    bins_agree = np.allclose(bins[:, POS:].sum(axis=0), classes, rtol=1e-9, atol=0)
    if not (bins_agree and has_squares and has_events):
        raise ValueError("its counts do not add up")
    return Counts(sums[None], bins)
