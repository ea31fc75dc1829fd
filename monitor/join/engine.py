"""The join of one monitor's predictions with its labels. It has no clock and no threads.

The rules compare event times only, so the result does not depend on which topic is read first,
or in what pieces. For a prediction at time p:

- A prediction with the same id and segment, within `wait` of p, is a duplicate. The first stays.
- A label with its id belongs to it if the label's time is within `wait` of p, before or after.
- That label counts if its time is at most p + `mature_after`, and is late otherwise. Of those that
  count the latest wins, and of two with one time, the later to arrive. A prediction's own label is
  used only when none counts.
- With no timestamp field, a label's time is when it was written to Kafka, which for old history is
  long after p. So any label that is present at maturity counts, unless the predictions have no
  timestamp field either: then the two times are comparable.

Three queues in the store hold the state: pending predictions, matured predictions (to recognise
duplicates and late labels) and labels. The index holds exactly what they hold. An entry expires
`wait` after its own time or that of the last entry it belongs to, whichever is later.
"""

from collections.abc import Iterator

import numpy as np

from monitor.decode.ids import NO_ID
from monitor.events import (
    NEGATIVE,
    POSITIVE,
    SECOND,
    UNLABELLED,
    Events,
    Ints,
    LabelEvents,
    stable_order,
)
from monitor.join import table
from monitor.join.index import Index
from monitor.join.layout import Layout
from monitor.join.queue import BLOCK_ROWS, Columns, Queue, concat, in_time_order, take
from monitor.join.stats import JoinStats, suggest_mature_after
from monitor.settings import MonitorSettings
from monitor.state.store import Store

SECTION_PREFIX = "join/"  # then the monitor's name

# Where labels are rare, `provisional` gives up after this many rows per row asked for, or MIN_SCAN.
SCAN_FACTOR, MIN_SCAN = 20, 1 << 20
MAX_HITS = 1 << 17


class Join:
    _index: Index
    _pending: Queue
    _released: Queue
    _started: int | None  # the time of the first predictions
    _progress: int | None
    labelled_from: int  # the time of the oldest prediction that has a label
    labelled_until: int  # and of the newest

    def __init__(self, store: Store, monitor: MonitorSettings) -> None:
        assert monitor.labels is not None
        labels = monitor.labels
        self._store, self._section = store, SECTION_PREFIX + monitor.name
        self._layout = Layout.of_monitor(monitor)
        self.mature_after = int(labels.wait if labels.mature_after is None else labels.mature_after)
        self._wait = max(int(labels.wait), self.mature_after)
        self.is_silence_negative = labels.missing == "negative"
        # Then a label's time may be that of an upload, long after its prediction.
        self.is_untimed = labels.fields.timestamp is None and monitor.fields.timestamp is not None
        self._restore()

    def add_predictions(self, events: Events) -> Events:
        """Returns those that were accepted: not duplicates, and not refused."""
        assert events.id is not None
        if not events.id.all():
            self._index.counts[table.REFUSED] += np.count_nonzero(events.id == NO_ID)
            events = events[events.id != NO_ID]
        if not len(events):
            return events
        rows = self._layout.columns(events)
        outcomes = self._index.add_predictions(rows["id"], rows["time"], rows["tag"])
        accepted = np.flatnonzero(outcomes)
        self._pending.append(take(rows, accepted))
        labelled = events.time[(outcomes == table.PAIRED) | (events.label != UNLABELLED)]
        self._note_labelled(labelled, labelled)
        if self._started is None:
            # Early in the batch, as a backlog's first may span days, but not set by a stray time.
            self._started = int(np.quantile(events.time, 0.01, method="higher"))
        return events if len(accepted) == len(events) else events[accepted]

    def add_labels(self, labels: LabelEvents) -> Ints:
        """Returns the time of each one's last prediction, or its own time if it met none."""
        known = (labels.label == NEGATIVE) | (labels.label == POSITIVE)
        valid = known & (labels.id != NO_ID)
        self._index.counts[table.REFUSED] += np.count_nonzero(~valid)
        ids, times, values = labels.id[valid], labels.time[valid], labels.label[valid]
        outcomes, firsts, lasts = self._index.add_labels(ids, times, values)
        rows = {"time": np.maximum(times, lasts), "id": ids, "at": times, "label": values}
        self._labels.append(rows if outcomes.all() else take(rows, outcomes != table.DROPPED))
        paired = outcomes == table.PAIRED
        self._note_labelled(firsts[paired], lasts[paired])
        predicted_at = labels.time.copy()
        predicted_at[valid] = np.where(paired, lasts, times)
        return predicted_at

    def advance(self, progress: int, lenient: int = 0) -> Iterator[Events]:
        """Yields what has matured, given that both topics are read up to and including `progress`.

        A chunk has left the join when it is yielded, so the state may be saved between chunks.
        No label up to the time `lenient` is too late.
        """
        self._progress = progress = int(progress)
        for rows in self._pending.pop(progress - self.mature_after):
            last_labels = self._resolve(rows, release=True, lenient=lenient)
            unlabelled = rows["label"] == UNLABELLED
            self._matured += np.bincount(unlabelled, minlength=2)
            if self.is_silence_negative:
                rows["label"][unlabelled] = NEGATIVE
            until = np.maximum(rows["time"], last_labels)
            ids, times = rows["id"].copy(), rows["time"].copy()  # the caller gets the originals
            self._released.append({"time": until, "id": ids, "at": times, "tag": rows["tag"]})
            yield self._layout.events(rows)
        self._expire(progress - self._wait)

    def provisional(self, since: int, limit: int) -> Events:
        """The newest labelled predictions that have not matured, in time order."""
        self._mark_blocks()
        parts = [self._layout.empty() | {"arrival": np.empty(0, np.int64)}]
        budget, enough = max(MIN_SCAN, SCAN_FACTOR * limit), limit
        floor = (since, -1)  # the time and block of the oldest row that can be in the answer
        marked = [block for block in self._pending.blocks if block.marked and limit > 0]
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
                parts, enough = [_newest(parts, limit)], limit + limit // 4
                floor = (int(parts[0]["time"][0]), int(parts[0]["arrival"][0]) // BLOCK_ROWS)
        return self._layout.events(_newest(parts, limit))

    def totals(self, until: int) -> tuple[int, int]:
        """How many predictions and labels there are up to a time that has not matured."""
        counts = self._index.counts
        predictions = int(self._matured.sum()) + len(self._pending)
        labels = int(counts[table.DELAYS :].sum() + counts[table.WAITING] + counts[table.ORPHANS])
        later_predictions, later_labels = (
            queue.count_after(until) for queue in (self._pending, self._labels)
        )
        return predictions - later_predictions, labels - later_labels

    def overdue_share(self, after: int, until: int) -> float:
        """Of the labels of a period, those more than `mature_after` after their prediction."""
        overdue = labels = 0
        for rows in self._labels.between(after, until):
            lasts = self._index.last_predictions(rows["id"], rows["at"])
            is_overdue = (lasts > -table.FOREVER) & (rows["at"] > lasts + self.mature_after)
            overdue, labels = overdue + int(np.count_nonzero(is_overdue)), labels + len(lasts)
        return overdue / max(labels, 1)

    def stats(self) -> JoinStats:
        counts = self._index.counts.tolist()
        delays = tuple(counts[table.DELAYS :])
        observed = 0
        if self._started is not None and self._progress is not None:
            observed = self._progress - self._started
        return JoinStats(
            pending=len(self._pending),
            waiting_labels=counts[table.WAITING],
            duplicate_predictions=counts[table.DUPLICATE_PREDICTIONS],
            duplicate_labels=counts[table.DUPLICATE_LABELS],
            corrections=counts[table.CORRECTIONS],
            late_labels=counts[table.LATE],
            orphan_labels=counts[table.ORPHANS],
            refused=counts[table.REFUSED],
            matured_labelled=int(self._matured[0]),
            matured_unlabelled=int(self._matured[1]),
            delay_counts=delays,
            delay_sum=counts[table.DELAY_SECONDS] * SECOND + counts[table.DELAY_MICROS],
            suggested_mature_after=suggest_mature_after(delays, observed, self._wait),
        )

    def save(self) -> None:
        """Stage everything. Once the join has changed, every commit must be preceded by this."""
        for queue in (self._pending, self._released, self._labels):
            queue.save()
        state = {
            "slots": int(self._index.counts[table.SLOTS]),
            "counts": self._index.counts[table.LIFETIME :].tolist(),
            "matured": self._matured.tolist(),
            "started": self._started,
            "progress": self._progress,
            "labelled_from": self.labelled_from,
            "labelled_until": self.labelled_until,
        }
        self._store.put(self._section, "state", state)

    def drop(self) -> None:
        """Forget everything, in the store too at its next commit."""
        self._store.drop(self._section)
        self._restore()

    def _restore(self) -> None:
        state = self._store.get(self._section, "state") or {}
        self._matured = np.array(state.get("matured", [0, 0]))  # with a label, and without
        self._started = state.get("started")
        self._progress = state.get("progress")
        self.labelled_until = state.get("labelled_until", 0)
        self.labelled_from = state.get("labelled_from", 0 if self.labelled_until else table.FOREVER)
        self._hits: list[tuple[Ints, Ints]] = []
        self._hit_count = 0
        self._pending = Queue(self._store, self._section, "pending", self._layout.conform)
        self._released = Queue(self._store, self._section, "released")
        self._labels = Queue(self._store, self._section, "labels")

        index = self._index = Index(self._rules(), state.get("slots", 0))
        for _, rows in self._labels.restore(["time", "id", "at", "label"]):
            index.add_labels(rows["id"], rows["at"], rows["label"])
        for _, rows in self._released.restore(["time", "id", "at", "tag"]):
            index.add_predictions(rows["id"], rows["at"], rows["tag"], released=True, screen=False)
        for block, rows in self._pending.restore(["time", "id", "tag", "label"]):
            outcomes = index.add_predictions(rows["id"], rows["time"], rows["tag"], screen=False)
            block.marked = bool(((outcomes == table.PAIRED) | (rows["label"] != UNLABELLED)).any())
        index.counts[table.LIFETIME :] = state.get("counts", 0)

    def _rules(self) -> table.Rules:
        if self.is_untimed:
            return table.Rules(self._wait, table.FOREVER, table.FOREVER)
        return table.Rules(self._wait, self._wait, self.mature_after)

    def _resolve(self, rows: Columns, *, release: bool, lenient: int = 0) -> Ints:
        """Gives pending rows the label that counts. Returns the time of each one's last label."""
        labels, lasts = self._index.resolve(
            rows["id"], rows["time"], rows["tag"], release=release, lenient=lenient
        )
        rows["label"] = np.where(labels == UNLABELLED, rows["label"], labels)
        return lasts

    def _expire(self, cutoff: int) -> None:
        """An entry that belongs to a younger one goes back in its queue, under that one's time."""
        for rows in self._released.pop(cutoff - 1):
            rows["time"] = self._index.expire_predictions(
                rows["id"], rows["at"], rows["tag"], cutoff
            )
            self._released.append(take(rows, np.flatnonzero(rows["time"] >= cutoff)))
        for rows in self._labels.pop(cutoff - 1):
            rows["label"], rows["time"] = self._index.expire_labels(rows["id"], rows["at"], cutoff)
            self._labels.append(take(rows, np.flatnonzero(rows["time"] >= cutoff)))
        self._index.shrink()

    def _note_labelled(self, firsts: Ints, lasts: Ints) -> None:
        """Remember periods that hold a labelled prediction, so `provisional` can skip the rest."""
        if len(firsts):
            self.labelled_from = min(self.labelled_from, int(firsts.min()))
            self.labelled_until = max(self.labelled_until, int(lasts.max()))
            self._hits.append((firsts, lasts))
            self._hit_count += max(len(firsts), 100)  # small arrays have their overhead
            if self._hit_count > MAX_HITS:
                self._mark_blocks()

    def _mark_blocks(self) -> None:
        self._pending.flush()
        blocks = [block for block in self._pending.blocks if not block.marked]
        if blocks and self._hits:
            firsts, lasts = (
                np.sort(np.concatenate(ends)) for ends in zip(*self._hits, strict=True)
            )
            begun = np.searchsorted(firsts, [block.last for block in blocks], "right")
            ended = np.searchsorted(lasts, [block.next for block in blocks])
            for block, overlaps in zip(blocks, (begun > ended).tolist(), strict=True):
                block.marked = overlaps
        self._hits, self._hit_count = [], 0


def _newest(parts: list[Columns], limit: int) -> Columns:
    rows = concat(parts)
    rows = in_time_order(take(rows, stable_order(rows["arrival"])))
    return take(rows, slice(max(0, len(rows["time"]) - limit), None))
