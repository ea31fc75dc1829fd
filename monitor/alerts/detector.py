"""`Detector`: the baselines and alert states of a group of series."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import (
    AGAINST_BASELINE,
    AGAINST_FLOOR,
    BASELINE,
    FINAL,
    GATHERING,
    KEPT,
    LEVELS,
    NEWEST,
    OPEN,
    PLAN,
    POOLS,
    SERIES,
    VERDICT,
    WAITING,
    DetectorArrays,
)
from monitor.alerts.baseline_learning import set_references
from monitor.alerts.rule import CHANGE, LOOK, scan
from monitor.alerts.significance import NO_REFERENCE, SHARE, SIZE, as_tests
from monitor.alerts.steps import LAST_ROW, SLOT, STEP_EVENTS, cut
from monitor.events import Floats, Ints
from monitor.saved import Saved, copy_records
from monitor.stats.counts import Batch, Counts
from monitor.stats.histogram import compress
from monitor.stats.metrics import RATIO, Metric
from monitor.stats.sums import AP, BINS, COUNT, END, START, WIDTH

BLOCK_BINS = 64
FINE_BLOCK_BINS = 512  # coarse bins bias average precision by more than its `min_drop`


class SavedTest(Saved, frozen=True):
    verdicts: NDArray[Any]  # of VERDICT
    references: Floats
    wobble: Floats


class SavedDetector(Saved, frozen=True):
    series: NDArray[Any]  # of SERIES
    block_bins: Floats
    block_sums: Floats
    pool_bins: Floats
    pool_sums: Floats
    by_metric: dict[str, SavedTest]

    def baseline(self) -> Counts | None:
        """The first series' baseline, if it was armed."""
        if self.series["phase"][0] == GATHERING:
            return None
        sums = self.pool_sums[:1, BASELINE].copy()
        return Counts(sums, self.pool_bins[0, BASELINE, : int(sums[0, BINS])].copy()).ranked()


@dataclass(frozen=True)
class Change:
    """An alert that fired or resolved."""

    slot: int
    metric: Metric
    firing: bool
    against_floor: bool
    reference: float
    depth: float
    sums: Floats  # of the span that decided it
    baseline_sums: Floats
    row: int  # the event, of those just added, that ended the span


class Detector:
    def __init__(
        self,
        metrics: Sequence[Metric],
        capacity: int,
        pool_bins: int,
        given: Mapping[str, float],
        floors: Mapping[str, float],
    ) -> None:
        """`given` are baseline values. A metric given as NaN is held to its floor alone."""
        self.metrics, self.given = metrics, given
        self.plan = np.zeros(1, PLAN)[0]
        self._tests = as_tests(metrics)
        self._blank = np.tile(NO_REFERENCE, (len(metrics), 2, 1))
        for t, metric in enumerate(metrics):
            for against, values in (AGAINST_BASELINE, given), (AGAINST_FLOOR, floors):
                if metric.name in values:
                    self._blank[t, against, :2] = metric.to_share(values[metric.name]), math.inf
        bins = FINE_BLOCK_BINS if any(m.column == AP for m in metrics) else BLOCK_BINS
        self._arrays = DetectorArrays(
            series=np.zeros(capacity, SERIES),
            block_bins=np.zeros((capacity, LEVELS, KEPT, bins, 3)),
            block_sums=np.zeros((capacity, LEVELS, KEPT, WIDTH)),
            pool_bins=np.zeros((capacity, POOLS, pool_bins, 3)),
            pool_sums=np.zeros((capacity, POOLS, WIDTH)),
            verdicts=np.zeros((capacity, len(metrics)), VERDICT),
            references=np.tile(self._blank, (capacity, 1, 1, 1)),
            wobble=np.zeros((capacity, len(metrics), LEVELS, 4)),
        )
        self._baselines = Counts.empty(0)
        self._scratch = np.empty((2, max(KEPT * bins, 2 * pool_bins), 3))

    def add(self, batch: Batch, slot: Ints, clock: Ints, now: int, used: int) -> list[Change]:
        arrays, count = self._arrays, batch.events.count
        sizes = np.empty(0, np.int64) if count is None else np.rint(count).astype(np.int64)
        step_of, steps = cut(arrays.series[:used], self.plan, slot, clock, sizes, now)
        if len(steps) == 0:
            return []
        # A baseline of a stated length is held to the same accuracy as a window.
        is_stated = self.plan["final_events"] + self.plan["final_duration"] == 0
        is_fine = is_stated and arrays.series["phase"][0] == GATHERING
        size = arrays.pool_bins.shape[2] if is_fine else arrays.block_bins.shape[3]
        counts = batch.count(step_of, len(steps), size)
        look = np.zeros(1, LOOK)[0]
        changes = np.zeros(len(self._tests), CHANGE)
        spans = np.zeros((len(self._tests) + 1, WIDTH))
        found, done = [], 0
        while done < len(steps):
            rest = counts.between(done, len(steps))
            taken, changed = scan(
                arrays, self._tests, self.plan, steps[done:], rest.sums, rest.bins,
                look, self._scratch, changes, spans,
            )  # fmt: skip
            done += taken
            s, row = int(steps[done - 1, SLOT]), int(steps[done - 1, LAST_ROW])
            for change, sums in zip(changes[:changed], spans, strict=False):
                metric = self.metrics[change["test"]]
                found.append(
                    Change(
                        slot=s,
                        metric=metric,
                        firing=bool(change["firing"]),
                        against_floor=bool(change["against"] == AGAINST_FLOOR),
                        reference=metric.from_share(float(change["reference"])),
                        depth=metric.from_share(float(change["depth"])),
                        sums=sums.copy(),
                        baseline_sums=arrays.pool_sums[s, BASELINE].copy(),
                        row=row,
                    )
                )
        return found

    def depth(self, slot: int, name: str) -> float | None:
        """The worst value of a metric's alert; None unless it is firing."""
        for metric, verdict in zip(self.metrics, self._arrays.verdicts[slot], strict=True):
            if metric.name == name and verdict["firing"]:
                return float(metric.from_share(verdict["depth"]))
        return None

    def phases(self, used: int) -> Ints:
        phases: Ints = self._arrays.series["phase"][:used].copy()
        return phases

    def baselines(self, used: int) -> Counts:
        """What each series has learned so far, armed or not, ranked."""
        sums = self._arrays.pool_sums[:used, BASELINE, : END + 1]
        if not np.array_equal(sums, self._baselines.sums[:, : END + 1]):
            self._baselines = self._pool(BASELINE, slice(used)).ranked()
        return self._baselines

    def gathered(self, slot: int) -> Counts:
        """The baseline with the events that are about to join it."""
        rows = slice(slot, slot + 1)
        return self._pool(BASELINE, rows).merge(self._pool(OPEN, rows))

    def since(self, slot: int, start: float) -> Counts:
        """About the events from time `start` on, as closely as whole blocks allow."""
        steps, arrays = int(self._arrays.series["steps"][slot]), self._arrays
        total, covered = self._pool(OPEN, slice(slot, slot + 1)), steps
        for level in range(LEVELS):
            newest = steps >> level
            oldest = max(0, newest - KEPT)
            oldest += oldest % 2  # stop where a block of the next level ends
            for number in reversed(range(oldest, covered >> level)):
                sums = arrays.block_sums[slot, level, number % KEPT]
                if sums[START] + sums[END] < 2 * start:
                    return total
                bins = arrays.block_bins[slot, level, number % KEPT, : int(sums[BINS])]
                total = total.merge(Counts(sums[None].copy(), bins))
            covered = min(covered, oldest << level)
        return total

    def set_baseline(self, slot: int, counts: Counts) -> None:
        sums = self._arrays.pool_sums[slot, BASELINE]
        sums[:] = counts.sums[0]
        sums[BINS] = compress(counts.bins, self._arrays.pool_bins[slot, BASELINE])
        series = self._arrays.series[slot]
        series["phase"], series["baseline_steps"] = FINAL, counts.sums[0, COUNT] // STEP_EVENTS
        set_references(self._arrays, slot, self._tests)

    def forget_baseline(self, slot: int) -> None:
        """Start learning again, from the next event."""
        arrays = self._arrays
        arrays.pool_sums[slot], arrays.references[slot] = 0, self._blank
        series = arrays.series[slot]
        series["phase"] = GATHERING
        series["gathered"] = series["open_events"] = series["baseline_steps"] = 0
        self.restart(slot, [metric.name for metric in self.metrics])

    def restart(self, slot: int, names: Sequence[str]) -> None:
        """End these metrics' alerts, and leave all steps so far out of their scans."""
        for t, metric in enumerate(self.metrics):
            if metric.name in names:
                verdict = self._arrays.verdicts[slot, t]
                verdict["firing"], verdict["since"] = 0, self._arrays.series["steps"][slot]

    def clear(self, slot: int) -> None:
        arrays = self._arrays
        arrays.series[slot] = arrays.block_sums[slot] = arrays.wobble[slot] = 0
        self.forget_baseline(slot)

    def move_threshold(self, threshold: float, used: int) -> None:
        """Read the baselines off their histograms again, and forget steps counted the old way."""
        arrays = self._arrays
        for pool in (OPEN, BASELINE, WAITING, NEWEST):
            arrays.pool_sums[:used, pool] = (
                self._pool(pool, slice(used)).at_threshold(threshold).sums
            )
        for slot in range(used):
            self.restart(slot, [m.name for m in self.metrics if m.column == RATIO])
        self._set_references(used)

    def snapshot(self, used: int) -> SavedDetector:
        arrays = self._arrays
        return SavedDetector(
            series=arrays.series[:used],
            block_bins=arrays.block_bins[:used],
            block_sums=arrays.block_sums[:used],
            pool_bins=arrays.pool_bins[:used],
            pool_sums=arrays.pool_sums[:used],
            by_metric={
                metric.name: SavedTest(
                    verdicts=arrays.verdicts[:used, t].copy(),
                    references=arrays.references[:used, t].copy(),
                    wobble=arrays.wobble[:used, t].copy(),
                )
                for t, metric in enumerate(self.metrics)
            },
        )

    def restore(self, saved: SavedDetector) -> None:
        arrays = self._arrays
        used = len(saved.series)
        copy_records(arrays.series[:used], saved.series)
        arrays.pool_bins[:used] = saved.pool_bins
        arrays.pool_sums[:used] = saved.pool_sums
        same_blocks = saved.block_bins.shape[1:] == arrays.block_bins.shape[1:]
        if same_blocks:  # levels not yet reached stay untouched, and so take no memory
            levels = int(saved.series["steps"].max(initial=0)).bit_length()
            arrays.block_bins[:used, :levels] = saved.block_bins[:, :levels]
            arrays.block_sums[:used, :levels] = saved.block_sums[:, :levels]
        for t, metric in enumerate(self.metrics):
            verdicts = arrays.verdicts[:used, t]
            test = saved.by_metric.get(metric.name)
            if test:
                copy_records(verdicts, test.verdicts)
                arrays.wobble[:used, t] = test.wobble
                # An alert ends if the user changed the limit that it fired against.
                was = test.references[np.arange(used), verdicts["against"]]
                now = self._blank[t, verdicts["against"]]
                is_given = np.isinf(was[:, SIZE]) | np.isinf(now[:, SIZE])
                verdicts["firing"][is_given & (was[:, SHARE] != now[:, SHARE])] = 0
            if not same_blocks or not test:
                verdicts["since"] = arrays.series["steps"][:used]
        self._set_references(used)

    def _set_references(self, used: int) -> None:
        for slot in np.flatnonzero(self.phases(used) != GATHERING).tolist():
            set_references(self._arrays, slot, self._tests)

    def _pool(self, pool: int, slots: slice) -> Counts:
        sums, bins = self._arrays.pool_sums[slots, pool], self._arrays.pool_bins[slots, pool]
        return Counts(sums.copy(), bins[np.arange(bins.shape[1]) < sums[:, BINS, None]])
