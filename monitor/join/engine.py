"""`Join`: one monitor's predictions joined with its labels. It has no clock and no threads.

The rules compare event times only, so the result does not depend on which topic is read first,
or in what pieces. For a prediction at time p:

- A prediction with the same id and segment, within `wait` of p, is a duplicate. The first stays.
- A label with its id belongs to it if the label's time is within `wait` of p, before or after.
- That label counts if its time is at most p + `mature_after`, and is late otherwise. Of those that
  count the latest wins, and of two with one time, the later to arrive. A prediction's own label is
  used only when none counts.
- A retraction is a label like others. If it wins, the prediction has no label from the topic.
- With no timestamp field, a label's time is when it was written to Kafka, which for old history is
  long after p. So any label that is present at maturity counts, unless the predictions have no
  timestamp field either: then the two times are comparable.

Three queues in the store hold the state: pending predictions, released predictions (which have
matured, and are kept to recognise duplicates and late labels) and labels. The index holds exactly
what they hold. An entry expires `wait` after its own time or that of the last entry it belongs to,
whichever is later. In the last two queues, the column "time" is that later time and "at" is the
entry's own.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from monitor.decode.ids import NO_ID
from monitor.events import (
    NEGATIVE,
    POSITIVE,
    RETRACTED,
    SECOND,
    UNLABELLED,
    Bools,
    Events,
    Ints,
    LabelEvents,
    stable_order,
)
from monitor.join import table
from monitor.join.coverage import NONE, Coverage
from monitor.join.index import IdIndex
from monitor.join.layout import PendingLayout
from monitor.join.queue import BLOCK_ROWS, Columns, TimeQueue, concat, in_time_order, take
from monitor.join.stats import JoinStats, LabelDelays
from monitor.saved import Saved, from_snapshot, to_snapshot
from monitor.settings import MonitorSettings
from monitor.state.store import Store

SECTION_PREFIX = "join/"  # then the monitor's name

# Where labels are rare, `provisional` gives up after this many rows per row asked for, or MIN_SCAN.
SCAN_FACTOR = 20
MIN_SCAN = 1 << 20
MAX_UNMARKED = 1 << 17  # labelled predictions that are noted before their blocks are marked


class SavedJoinCounts(Saved, frozen=True):
    duplicate_predictions: int
    duplicate_labels: int
    corrections: int
    late_labels: int
    orphan_labels: int
    refused: int
    delay_seconds: int
    delay_microseconds: int
    delays_up_to_powers_of_two_seconds: list[int]


class SavedJoin(Saved, frozen=True):
    """The key "state" of the join's section. `monitor.join.queue` describes the other keys."""

    slots: int
    counts: SavedJoinCounts
    matured: Coverage
    labelled_from: int
    labelled_until: int


# Where the index keeps each single number of `SavedJoinCounts`.
_COUNT_PLACES = {
    "duplicate_predictions": table.DUPLICATE_PREDICTIONS,
    "duplicate_labels": table.DUPLICATE_LABELS,
    "corrections": table.CORRECTIONS,
    "late_labels": table.LATE,
    "orphan_labels": table.ORPHANS,
    "refused": table.REFUSED,
    "delay_seconds": table.DELAY_SECONDS,
    "delay_microseconds": table.DELAY_MICROS,
}


@dataclass(frozen=True, slots=True)
class LabelMatches:
    """What became of each of some labels."""

    predicted_at: Ints  # the time of its last prediction, or its own time if it met none
    is_news: Bools  # it was accepted, and does not repeat its id's latest label


class Join:
    _index: IdIndex
    _pending: TimeQueue
    _released: TimeQueue
    _labels: TimeQueue
    matured: Coverage  # of all time
    labelled_from: int  # the time of the oldest prediction that has a label
    labelled_until: int  # and of the newest

    def __init__(self, store: Store, monitor: MonitorSettings) -> None:
        assert monitor.labels is not None
        labels = monitor.labels
        self._store = store
        self._section = SECTION_PREFIX + monitor.name
        self._layout = PendingLayout.of_monitor(monitor)
        self.mature_after = int(labels.wait if labels.mature_after is None else labels.mature_after)
        self.wait = max(int(labels.wait), self.mature_after)
        self.is_missing_negative = labels.missing == "negative"
        # Then a label's time may be that of an upload, long after its prediction.
        self.is_untimed = labels.fields.timestamp is None and monitor.fields.timestamp is not None
        self._restore()

    def add_predictions(self, events: Events) -> Events:
        """Returns those that were accepted: not duplicates, and not refused."""
        assert events.id is not None
        if not events.id.all():
            self._index.count_refused(int(np.count_nonzero(events.id == NO_ID)))
            events = events[events.id != NO_ID]
        if not len(events):
            return events
        rows = self._layout.columns(events)
        outcomes = self._index.add_predictions(rows["id"], rows["time"], rows["tag"])
        accepted = np.flatnonzero(outcomes)
        self._pending.append(take(rows, accepted))
        labelled = events.time[(outcomes == table.PAIRED) | (events.label != UNLABELLED)]
        self._note_labelled(labelled, labelled)
        return events if len(accepted) == len(events) else events[accepted]

    def add_labels(self, labels: LabelEvents) -> LabelMatches:
        valid = np.isin(labels.label, [NEGATIVE, POSITIVE, RETRACTED], kind="sort")
        valid &= labels.id != NO_ID
        self._index.count_refused(int(np.count_nonzero(~valid)))
        ids = labels.id[valid]
        times = labels.time[valid]
        values = labels.label[valid]
        outcomes, is_news, firsts, lasts = self._index.add_labels(ids, times, values)
        rows = {"time": np.maximum(times, lasts), "id": ids, "at": times, "label": values}
        self._labels.append(rows if outcomes.all() else take(rows, outcomes != table.DROPPED))
        paired = outcomes == table.PAIRED
        self._note_labelled(firsts[paired], lasts[paired])

        matches = LabelMatches(labels.time.copy(), np.zeros(len(valid), np.bool_))
        matches.predicted_at[valid] = np.where(paired, lasts, times)
        matches.is_news[valid] = is_news
        return matches

    def advance(
        self, progress: int, waived_until: int = 0, keep_ids: bool = False
    ) -> Iterator[Events]:
        """Yields what has matured, given that both topics are read up to and including `progress`.

        A chunk has left the join when it is yielded, so the state may be saved between chunks.
        No label up to the time `waived_until` is too late. With `keep_ids`, no prediction expires.
        """
        progress = int(progress)
        for rows in self._pending.pop(progress - self.mature_after):
            last_labels = self._resolve(rows, release=True, waived_until=waived_until)
            self.matured += _coverage_of(rows)
            if self.is_missing_negative:
                rows["label"][rows["label"] == UNLABELLED] = NEGATIVE
            released = {
                "time": np.maximum(rows["time"], last_labels),
                "id": rows["id"].copy(),  # the caller gets the originals
                "at": rows["time"].copy(),
                "tag": rows["tag"],
            }
            self._released.append(released)
            yield self._layout.events(rows)
        if not keep_ids:
            self._expire_predictions(progress - self.wait)
        self._expire_labels(progress - self.wait)
        self._index.shrink()

    def coverage(self, after: int, until: int, waived_until: int = 0) -> Coverage:
        """That of a period's pending predictions, if they were to mature now."""
        total = NONE
        for rows in self._pending.between(after, until):
            self._resolve(rows, release=False, waived_until=waived_until)
            total += _coverage_of(rows)
        return total

    def has_rows(self, after: int, until: int, enough: int) -> bool:
        """Whether a period has that many pending predictions and labels."""
        queues = self._pending, self._labels
        sizes = (len(rows["time"]) for queue in queues for rows in queue.between(after, until))
        return any(total >= enough for total in itertools.accumulate(sizes))

    def provisional(self, since: int, limit: int) -> Events:
        """The newest labelled predictions that have not matured, in time order.

        Blocks are read from the newest, until none that is left can hold a row of the answer.
        """
        self._mark_blocks()
        parts = [self._layout.empty() | {"arrival": np.empty(0, np.int64)}]
        budget = max(MIN_SCAN, SCAN_FACTOR * limit)
        enough = limit
        floor = (since, -1)  # the time and block of the oldest row that can be in the answer
        marked = self._pending.marked_blocks() if limit > 0 else []
        for block in sorted(marked, key=lambda block: (block.last, block.number), reverse=True):
            if (block.last, block.number) < floor or budget <= 0:
                break
            rows = self._pending.read(block)
            budget -= len(rows["time"])
            rows["arrival"] = block.number * BLOCK_ROWS + np.arange(block.done, block.rows)
            rows = take(rows, slice(int(np.searchsorted(rows["time"], floor[0])), None))
            self._resolve(rows, release=False)
            parts.append(take(rows, np.flatnonzero(rows["label"] != UNLABELLED)))
            if sum(len(part["time"]) for part in parts) >= enough:
                newest = _newest(parts, limit)
                parts = [newest]
                enough = limit + limit // 4
                floor = (int(newest["time"][0]), int(newest["arrival"][0]) // BLOCK_ROWS)
        return self._layout.events(_newest(parts, limit))

    def delays(self, observed: int) -> LabelDelays:
        counts = tuple(self._index.counts[table.DELAYS :].tolist())
        return LabelDelays(counts, observed, self.mature_after, self.wait)

    def stats(self) -> JoinStats:
        counts = self._index.counts.tolist()
        return JoinStats(
            pending=len(self._pending),
            waiting_labels=counts[table.WAITING],
            duplicate_predictions=counts[table.DUPLICATE_PREDICTIONS],
            duplicate_labels=counts[table.DUPLICATE_LABELS],
            corrections=counts[table.CORRECTIONS],
            late_labels=counts[table.LATE],
            orphan_labels=counts[table.ORPHANS],
            refused=counts[table.REFUSED],
            matured_labelled=self.matured.labelled,
            matured_unlabelled=self.matured.predictions - self.matured.labelled,
            delay_counts=tuple(counts[table.DELAYS :]),
            delay_sum=counts[table.DELAY_SECONDS] * SECOND + counts[table.DELAY_MICROS],
        )

    def save(self) -> None:
        """Stage everything. Once the join has changed, every commit must be preceded by this."""
        for queue in (self._pending, self._released, self._labels):
            queue.save()
        counts = self._index.counts.tolist()
        saved = SavedJoin(
            slots=counts[table.SLOTS],
            counts=SavedJoinCounts(
                delays_up_to_powers_of_two_seconds=counts[table.DELAYS :],
                **{name: counts[place] for name, place in _COUNT_PLACES.items()},
            ),
            matured=self.matured,
            labelled_from=self.labelled_from,
            labelled_until=self.labelled_until,
        )
        self._store.put(self._section, "state", to_snapshot(saved))

    def drop(self) -> None:
        """Forget everything, in the store too at its next commit."""
        self._store.drop(self._section)
        self._restore()

    def _restore(self) -> None:
        state = self._store.get(self._section, "state")
        saved = from_snapshot(SavedJoin, state) if state else None
        self.matured = saved.matured if saved else NONE
        self.labelled_from = saved.labelled_from if saved else table.FOREVER
        self.labelled_until = saved.labelled_until if saved else 0
        self._unmarked: list[tuple[Ints, Ints]] = []
        self._unmarked_rows = 0
        self._pending = TimeQueue(self._store, self._section, "pending", self._layout.conform)
        self._released = TimeQueue(self._store, self._section, "released")
        self._labels = TimeQueue(self._store, self._section, "labels")

        index = self._index = IdIndex(self._limits(), saved.slots if saved else 0)
        for _, rows in self._labels.restore(["time", "id", "at", "label"]):
            index.add_labels(rows["id"], rows["at"], rows["label"])
        for _, rows in self._released.restore(["time", "id", "at", "tag"]):
            index.add_predictions(rows["id"], rows["at"], rows["tag"], released=True, screen=False)
        for block, rows in self._pending.restore(["time", "id", "tag", "label"]):
            outcomes = index.add_predictions(rows["id"], rows["time"], rows["tag"], screen=False)
            if ((outcomes == table.PAIRED) | (rows["label"] != UNLABELLED)).any():
                self._pending.mark(block)
        if saved:
            singles = {place: getattr(saved.counts, name) for name, place in _COUNT_PLACES.items()}
            index.restore_counts(singles, saved.counts.delays_up_to_powers_of_two_seconds)

    def _limits(self) -> table.DelayLimits:
        if self.is_untimed:
            return table.DelayLimits(self.wait, table.FOREVER, table.FOREVER)
        return table.DelayLimits(self.wait, self.wait, self.mature_after)

    def _resolve(self, rows: Columns, *, release: bool, waived_until: int = 0) -> Ints:
        """Gives pending rows the label that counts. Returns the time of each one's last label."""
        labels, lasts = self._index.resolve(
            rows["id"], rows["time"], rows["tag"], release=release, waived_until=waived_until
        )
        rows["label"] = np.where(labels == UNLABELLED, rows["label"], labels)
        return lasts

    def _expire_predictions(self, cutoff: int) -> None:
        """One that has a younger label goes back in its queue, under that label's time."""
        for rows in self._released.pop(cutoff - 1):
            rows["time"] = self._index.expire_predictions(
                rows["id"], rows["at"], rows["tag"], cutoff
            )
            self._released.append(take(rows, np.flatnonzero(rows["time"] >= cutoff)))

    def _expire_labels(self, cutoff: int) -> None:
        """One that has a younger prediction goes back in its queue, under that one's time."""
        for rows in self._labels.pop(cutoff - 1):
            rows["label"], rows["time"] = self._index.expire_labels(rows["id"], rows["at"], cutoff)
            self._labels.append(take(rows, np.flatnonzero(rows["time"] >= cutoff)))

    def _note_labelled(self, firsts: Ints, lasts: Ints) -> None:
        """Remember periods that hold a labelled prediction, so `provisional` can skip the rest."""
        if len(firsts):
            self.labelled_from = min(self.labelled_from, int(firsts.min()))
            self.labelled_until = max(self.labelled_until, int(lasts.max()))
            self._unmarked.append((firsts, lasts))
            self._unmarked_rows += max(len(firsts), 100)  # small arrays have their overhead
            if self._unmarked_rows > MAX_UNMARKED:
                self._mark_blocks()

    def _mark_blocks(self) -> None:
        self._pending.flush()
        if self._unmarked:
            firsts, lasts = map(np.concatenate, zip(*self._unmarked, strict=True))
            self._pending.mark_overlapping(firsts, lasts)
        self._unmarked = []
        self._unmarked_rows = 0


def _coverage_of(rows: Columns) -> Coverage:
    return Coverage(len(rows["label"]), int(np.count_nonzero(rows["label"] != UNLABELLED)))


def _newest(parts: list[Columns], limit: int) -> Columns:
    rows = concat(parts)
    rows = in_time_order(take(rows, stable_order(rows["arrival"])))
    return take(rows, slice(max(0, len(rows["time"]) - limit), None))
