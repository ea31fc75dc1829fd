"""Other tools' default rules, on chunks of events. Only drops count, which favours them."""

import numpy as np


def chunk_metrics(events, chunk):
    """AUC, precision and recall of each whole chunk, as NannyML and Evidently compute them."""
    size = len(events) // chunk * chunk
    score = events.score[:size].reshape(-1, chunk)
    label = events.label[:size].reshape(-1, chunk)
    positives = label.sum(1)
    flagged = score >= 0.5
    ranks = np.take_along_axis(label, score.argsort(1), 1) @ np.arange(1.0, chunk + 1)
    hits = (flagged & (label == 1)).sum(1)
    with np.errstate(invalid="ignore"):
        auc = (ranks - positives * (positives + 1) / 2) / (positives * (chunk - positives))
        return np.column_stack([auc, hits / flagged.sum(1), hits / positives])


def nannyml(chunks, references, deviations=3.0):
    """Its default threshold: the reference chunks' mean less three standard deviations."""
    reference = chunks[:references]
    return chunks[references:] < np.nanmean(reference, 0) - deviations * np.nanstd(reference, 0)


def evidently(chunks, references):
    """Its default test: within 20% of the reference."""
    return chunks[references:] < 0.8 * np.nanmean(chunks[:references], 0)


def adwin_alarms(detector, events):
    """The rows at which River's ADWIN finds that the error rate has changed."""
    for row, is_wrong in enumerate(((events.score >= 0.5) != events.label).tolist()):
        detector.update(is_wrong)
        if detector.drift_detected:
            yield row


class Chunked:
    """A stream's chunks, for rules that have its first week as their reference."""

    def __init__(self, events_in_week):
        self._chunk = max(500, round(events_in_week / 120))  # about 5,000 at one event a second
        self._rest = None
        self._metrics = []
        self._times = []

    def add(self, events):
        events = events if self._rest is None else type(events).concat([self._rest, events])
        self._metrics.append(chunk_metrics(events, self._chunk))
        self._times.append(events.time[self._chunk - 1 :: self._chunk].copy())
        self._rest = events[len(events) // self._chunk * self._chunk :]

    def alert_times(self, rule, reference_end):
        times = np.concatenate(self._times)
        references = int(np.searchsorted(times, reference_end))
        return times[references:][rule(np.concatenate(self._metrics), references).any(1)]
