"""`Detector`: the arrays of a group of series, and every way in which they are changed.

It knows series by slot and deals in numbers. `AlertGroup` makes alerts of what it finds.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import (
    AGAINST_BASELINE,
    AGAINST_FLOOR,
    BASELINE,
    EXPECTED,
    FINAL,
    GATHERING,
    KEPT,
    NEWEST,
    NOT_REFUSED,
    OPEN,
    PLAN,
    PRECISION,
    WAITING,
    Geometry,
    new_arrays,
)
from monitor.alerts.baseline import Plan
from monitor.alerts.baseline_learning import CHANCE_Z, measure_baseline, refusal_of
from monitor.alerts.checks import NO_CHECK, Check, as_table
from monitor.alerts.mix import WEIGHT, Mix
from monitor.alerts.rhythm import cell_at, fit_rhythms
from monitor.alerts.saved_detector import SavedDetector, restore_arrays, save_arrays
from monitor.alerts.scan import new_workspace, scan
from monitor.alerts.steps import LAST_ROW, SLOT, STEP_EVENTS, cut
from monitor.events import Floats, Ints
from monitor.stats.counts import Batch, Counts
from monitor.stats.histogram import compress
from monitor.stats.metrics import RATIO
from monitor.stats.sums import AUC, BINS, COUNT, END, KS, START

NO_MIX = np.zeros((0, 2, WEIGHT))
SURELY_NOT_CHANCE = 0.6  # a file with this AUC is taken at the user's word, however small it is


@dataclass(frozen=True)
class Change:
    """An alert that fired or ended. Levels are in the metric's own terms."""

    slot: int
    check: Check
    firing: bool
    against_floor: bool
    baseline: float
    expected: float
    by_traffic: float  # how far prevalence and mix together moved the expected level
    by_prevalence: float
    depth: float
    others_fire: bool  # other checks of the same metric, after this step
    sums: Floats  # of the span that decided it
    baseline_sums: Floats
    row: int  # the event, of those just added, that ended the span


@dataclass(frozen=True)
class Lesson:
    """The rhythm and wobble that one series learned from a baseline file's history."""

    steps: int
    duration: int
    cells_kept: int
    hours: NDArray[np.float32]
    weekly: NDArray[np.float32]
    daily: NDArray[np.float32]
    recent_levels: Floats
    wobble: NDArray[Any]  # (levels, checks)


class Detector:
    def __init__(
        self,
        checks: Sequence[Check],
        capacity: int,
        geometry: Geometry,
        plan: Plan,
        given: Mapping[str, float] | None = None,
    ) -> None:
        """`given` are the user's baseline values, also of metrics that have no check."""
        self.given = given or {}
        self.checks = checks
        self.capacity = capacity
        self.plan = plan
        self._geometry = geometry
        self._table = as_table(checks)
        self._plan = np.array([dataclasses.astuple(plan)], PLAN)[0]
        self._arrays = new_arrays(geometry, capacity, len(checks))
        self._work = new_workspace(geometry, len(checks))
        self._baselines = Counts.empty(0)

    def share_budget(self, series: int) -> None:
        self._plan["false_alarm_rate"] = self.plan.false_alarm_rate / max(1, series)

    def add(
        self, batch: Batch, slot: Ints, clock: Ints, now: int, used: int, mix: Mix | None
    ) -> list[Change]:
        arrays = self._arrays
        count = batch.events.count
        sizes = np.empty(0, np.int64) if count is None else np.rint(count).astype(np.int64)
        step_of, steps = cut(arrays.series[:used], self._plan, slot, clock, sizes, now)
        if len(steps) == 0:
            return []
        # A baseline of a stated length is held to the same accuracy as a window.
        is_fine = not self.plan.grows and arrays.series["phase"][0] == GATHERING
        bins = self._geometry.pool_bins if is_fine else self._geometry.block_bins
        counts = batch.count(step_of, len(steps), bins)
        effects = mix.by_step(batch.events, step_of, len(steps)) if mix else NO_MIX
        found = []
        done = 0
        while done < len(steps):
            rest = counts.between(done, len(steps))
            taken, changed = scan(
                arrays, self._table, self._plan, steps[done:], rest.sums, rest.bins,
                effects[done:], self._work,
            )  # fmt: skip
            done += taken
            found += [
                self._change(noted, steps[done - 1]) for noted in self._work.changes[:changed]
            ]
        return found

    def depth(self, slot: int, name: str) -> float | None:
        """The worst value of a metric's alert; None unless it is firing."""
        firing = [c for c in self._checks_of([name]) if self._arrays.verdicts[slot, c]["firing"]]
        return max((self._depth(slot, c) for c in firing), default=None)

    def series(self, used: int) -> NDArray[Any]:
        """A read-only view of their SERIES records."""
        view = self._arrays.series[:used].view()
        view.flags.writeable = False
        return view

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

    def rhythms(self, slot: int) -> dict[str, Floats]:
        """By metric: what its rhythm adds to the baseline in each cell of the week."""
        found = {}
        for c, check in enumerate(self.checks):  # a traffic check replaces its model check
            metric = check.metric
            baseline = self._arrays.references[slot, c]["share"]
            offsets = self._arrays.weekly[slot, c, EXPECTED].astype(np.float64)
            if metric.column != KS and offsets.any():
                levels = metric.from_share(np.clip(baseline + offsets, 0, 1))
                found[metric.name] = levels - metric.from_share(baseline)
        return found

    def since(self, slot: int, start: float) -> Counts:
        """About the events from time `start` on, as closely as whole blocks allow."""
        arrays = self._arrays
        steps = int(arrays.series["steps"][slot])
        total = self._pool(OPEN, slice(slot, slot + 1))
        first_step = steps  # of those in `total`
        for level in range(self._geometry.levels):
            oldest = max(0, (steps >> level) - KEPT)
            oldest += oldest % 2  # stop where a block of the next level ends
            for number in reversed(range(oldest, first_step >> level)):
                sums = arrays.block_sums[level, slot, number % KEPT]
                if sums[START] + sums[END] < 2 * start:
                    return total
                bins = arrays.block_bins[level, slot, number % KEPT, : int(sums[BINS])]
                total = total.merge(Counts(sums[None].copy(), bins))
            first_step = min(first_step, oldest << level)
        return total

    def refusal(self, counts: Counts) -> int:
        """Why the counts of a file will not do as a baseline."""
        if self.plan.arm_per_class == 0:
            return NOT_REFUSED
        sums = counts.ranked().sums[0]
        chance_z = 0.0 if sums[AUC] >= SURELY_NOT_CHANCE else CHANCE_Z
        return refusal_of(sums, chance_z, self.plan.needs_true_positives)

    def set_baseline(self, slot: int, counts: Counts) -> None:
        """Hold a series to a file's counts. If they are refused, it stays unarmed."""
        arrays = self._arrays
        sums = arrays.pool_sums[slot, BASELINE]
        sums[:] = counts.sums[0]
        sums[BINS] = compress(counts.bins, arrays.baseline_bins[slot])
        series = arrays.series[slot]
        series["is_given"] = 1
        series["refusal"] = self.refusal(counts)
        series["phase"] = FINAL if series["refusal"] == NOT_REFUSED else GATHERING
        series["baseline_steps"] = sums[COUNT] // STEP_EVENTS
        self._measure_afresh(slot)

    def forget_baseline(self, slot: int) -> None:
        """Start learning again, from the next event. Rhythm and wobble belong to the traffic."""
        arrays = self._arrays
        arrays.pool_sums[slot] = 0
        arrays.pool_hours[slot] = 0
        arrays.open_mix[slot] = 0
        arrays.wobble["rehearsed"][: self._levels_reached(slot), slot] = 0
        series = arrays.series[slot]
        series["phase"] = GATHERING
        for name in _OF_THE_BASELINE:
            series[name] = 0
        self._measure_afresh(slot)
        self.restart(slot, [check.metric.name for check in self.checks])

    def forget_since(self, slot: int, time: int) -> None:
        """Leave all steps so far out of later spans, and out of what is still to be learned."""
        arrays = self._arrays
        series = arrays.series[slot]
        arrays.verdicts["since"][slot] = series["steps"]
        for pool in OPEN, NEWEST, WAITING:
            arrays.pool_sums[slot, pool] = 0
            arrays.pool_hours[slot, pool] = 0
        arrays.open_mix[slot] = 0
        series["open_events"] = 0
        series["better_since"] = 0
        cells = self._geometry.week_cells
        doubted = np.arange(cell_at(arrays, time), series["last_cell"] + 1)[-cells:]
        arrays.weekly[slot, :, : PRECISION + 1, doubted % cells] = 0

    def restart(self, slot: int, names: Collection[str]) -> None:
        """End these metrics' alerts, and leave all steps so far out of their spans."""
        for c in self._checks_of(names):
            verdict = self._arrays.verdicts[slot, c]
            verdict["firing"] = 0
            verdict["since"] = self._arrays.series["steps"][slot]

    def clear(self, slot: int) -> None:
        """Make a slot ready for a new series."""
        arrays = self._arrays
        if arrays.series["first_time"][slot] or arrays.series["taught_steps"][slot]:
            levels = self._levels_reached(slot)
            arrays.block_sums[:levels, slot] = 0
            arrays.wobble[:levels, slot] = 0
            arrays.weekly[slot] = 0
            arrays.daily[slot] = 0
        arrays.series[slot] = 0
        arrays.references[slot] = 0
        self.forget_baseline(slot)

    def move_threshold(self, threshold: float, used: int) -> None:
        """Read the baselines off their histograms again, and forget steps counted the old way."""
        for pool in OPEN, NEWEST, WAITING, BASELINE:
            moved = self._pool(pool, slice(used)).at_threshold(threshold)
            self._arrays.pool_sums[:used, pool] = moved.sums
        ratios = [check.metric.name for check in self.checks if check.metric.column == RATIO]
        for slot in range(used):
            self.restart(slot, ratios)
            self._measure_afresh(slot)

    def follow(self, leader: "Detector", used: int) -> None:
        """Hold every series to the baseline and rhythm of `leader`, which has the same checks."""
        own = self._arrays
        led = leader._arrays
        for name in "phase", "baseline_steps", "first_time", "taught_time":
            own.series[name][:used] = led.series[name][0]
        # Spans from before a baseline was replaced are not judged by the new one.
        renewed = own.series["renewals"][:used] != led.series["renewals"][0]
        own.verdicts["since"][:used][renewed] = own.series["steps"][:used][renewed, None]
        own.series["renewals"][:used] = led.series["renewals"][0]
        own.baseline_bins[:used] = led.baseline_bins[0]
        own.pool_sums[:used, BASELINE] = led.pool_sums[0, BASELINE]
        own.measured_sums[:used] = led.measured_sums[0]
        own.references[:used] = led.references[0]
        own.weekly[:used, :, EXPECTED] = led.weekly[0, :, EXPECTED]
        # A version's life is too short to learn wobble, so a new one inherits that of the series
        # that has seen most. The leader's will do only for a start: where versions score on
        # different scales, its spans that hold two of them wobble for that reason alone.
        seen = own.series["steps"][:used] + own.series["taught_steps"][:used]
        for slot in np.flatnonzero(seen == 0).tolist():
            if seen.any():
                own.wobble[:, slot] = own.wobble[:, seen.argmax()]
                own.series["taught_steps"][slot] = seen.max()
            elif led.series["taught_steps"][0]:
                own.wobble[:, slot] = led.wobble[:, 0]
                own.series["taught_steps"][slot] = led.series["taught_steps"][0]

    def lesson(self, slot: int) -> Lesson:
        """What a series has learned. Its last days are fitted first, so it takes no more events."""
        arrays = self._arrays
        series = arrays.series[slot]
        end = int(series["last_cell"]) + 1
        keep_until = end if end - series["first_cell"] >= self._geometry.week_cells else 0
        fit_rhythms(arrays, slot, self._table, end, keep_until, self._work.for_rhythms)
        weekly = arrays.weekly[slot].copy()
        hours = weekly[:, PRECISION].sum(axis=0)
        weekly[:, : PRECISION + 1] = 0
        return Lesson(
            steps=int(series["steps"]),
            duration=int(series["open_since"] - series["first_time"]),
            cells_kept=int(series["cells_kept"]),
            hours=hours,
            weekly=weekly,
            daily=arrays.daily[slot].copy(),
            recent_levels=arrays.references["recent_level"][slot].copy(),
            wobble=arrays.wobble[: self._levels_reached(slot), slot].copy(),
        )

    def teach(self, slot: int, lesson: Lesson) -> None:
        arrays = self._arrays
        series = arrays.series[slot]
        series["taught_steps"] = lesson.steps
        series["taught_time"] = lesson.duration
        series["cells_kept"] = lesson.cells_kept
        series["next_fit"] = 0
        arrays.pool_hours[slot, BASELINE] = lesson.hours
        arrays.weekly[slot] = lesson.weekly
        arrays.daily[slot] = lesson.daily
        arrays.references["recent_level"][slot] = lesson.recent_levels
        arrays.wobble[: len(lesson.wobble), slot] = lesson.wobble

    def snapshot(self, used: int) -> SavedDetector:
        return save_arrays(self._arrays, [check.name for check in self.checks], used)

    def restore(self, saved: SavedDetector) -> None:
        arrays = self._arrays
        used = len(saved.series)
        for slot in np.flatnonzero(arrays.series["taught_steps"]).tolist():
            self.clear(slot)
        restore_arrays(arrays, [check.name for check in self.checks], saved)

        # An alert ends if the user changed the limit that it fired against.
        verdicts = arrays.verdicts[:used]
        table = self._table
        limit = np.where(verdicts["against"] == AGAINST_FLOOR, table["floor"], table["given"])
        is_same = np.isclose(limit, verdicts["limit"], 0, 0, equal_nan=True)
        is_gone = (verdicts["against"] == AGAINST_BASELINE) & (table["has_baseline"] == 0)
        verdicts["firing"][~is_same | is_gone] = 0

        references = arrays.references[:used]
        was_given = np.where(np.isinf(references["size"]), references["share"], np.nan)
        is_stale = ~np.isclose(was_given, table["given"], 0, 0, equal_nan=True)
        is_stale |= np.array([check.name not in saved.checks for check in self.checks], np.bool_)
        is_stale |= references["positive_cost"] == 0  # never measured
        for slot in np.flatnonzero(is_stale.any(axis=1)).tolist():
            self._measure_afresh(slot)

    def _measure_afresh(self, slot: int) -> None:
        """Set the references, with the residuals so far left as they are."""
        self._arrays.references["size"][slot] = 0
        measure_baseline(self._arrays, slot, self._table)

    def _change(self, noted: Any, step: Ints) -> Change:
        slot = int(step[SLOT])
        c = int(noted["check"])
        check = self.checks[c]
        metric = check.metric
        others = [other for other in self._checks_of([metric.name]) if other != c]
        model_expected = metric.from_share(noted["model_expected"])
        at_usual_prevalence = metric.from_share(noted["model_expected"] - noted["by_prevalence"])
        by_prevalence = float(model_expected - at_usual_prevalence)
        expected = float(metric.from_share(noted["expected"]))
        is_traffic = check.model_check != NO_CHECK
        return Change(
            slot=slot,
            check=check,
            firing=bool(noted["firing"]),
            against_floor=bool(noted["against"] == AGAINST_FLOOR),
            baseline=0.0 if metric.column == KS else float(metric.from_share(noted["baseline"])),
            expected=expected,
            by_traffic=float(model_expected - expected) if is_traffic else by_prevalence,
            by_prevalence=by_prevalence,
            depth=self._depth(slot, c),
            others_fire=bool(self._arrays.verdicts["firing"][slot, others].any()),
            sums=noted["sums"].copy(),
            baseline_sums=self._arrays.measured_sums[slot].copy(),
            row=int(step[LAST_ROW]),
        )

    def _depth(self, slot: int, c: int) -> float:
        metric = self.checks[c].metric
        share = float(self._arrays.verdicts[slot, c]["depth"])
        if metric.column == KS:
            return abs(share - float(self._arrays.references[slot, c]["share"]))
        return float(metric.from_share(share))

    def _checks_of(self, names: Collection[str]) -> list[int]:
        return [c for c, check in enumerate(self.checks) if check.metric.name in names]

    def _levels_reached(self, slot: int) -> int:
        series = self._arrays.series[slot]
        return int(series["steps"] + series["taught_steps"]).bit_length()

    def _pool(self, pool: int, slots: slice) -> Counts:
        arrays = self._arrays
        sums = arrays.pool_sums[slots, pool]
        bins = (arrays.baseline_bins if pool == BASELINE else arrays.pool_bins[pool])[slots]
        return Counts(sums.copy(), bins[np.arange(bins.shape[1]) < sums[:, BINS, None]])


# The fields of SERIES that are zero before a baseline is begun.
_OF_THE_BASELINE = (
    "is_given",
    "gathered",
    "open_events",
    "baseline_steps",
    "refusal",
    "passed_probe",
    "better_since",
    "raised_at",
    "taught_time",
)
