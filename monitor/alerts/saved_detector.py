"""A detector's arrays as saved state, and how they are read into a detector of another shape.

Checks are matched by name. A histogram with more bins than there is room for is grouped again.
Levels that the detector lacks are dropped, and so is a rhythm in cells of another length.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.arrays import BASELINE, GATHERING, KEPT, WEEKS, DetectorArrays
from monitor.alerts.steps import STEP_EVENTS
from monitor.events import Floats
from monitor.saved import LayoutError, Saved, copy_records
from monitor.stats.counts import Counts
from monitor.stats.histogram import compress
from monitor.stats.sums import BINS, SavedSums


class SavedLevel(Saved, frozen=True):
    bins: Floats  # (series, kept_blocks, bins, 3)
    sums: SavedSums
    offsets: Floats
    wobble: NDArray[Any]


class SavedRhythms(Saved, frozen=True):
    weeks: int
    weekly: NDArray[np.float32]
    daily: NDArray[np.float32]
    pool_hours: NDArray[np.float32]


class SavedDetector(Saved, frozen=True):
    """The arrays are those of `DetectorArrays`. Their shapes say how many bins and cells."""

    step_events: int
    kept_blocks: int
    checks: list[str]
    series: NDArray[Any]
    levels: dict[int, SavedLevel]  # those that any series has reached
    pool_bins: dict[int, Floats]
    baseline_bins: Floats
    pool_sums: SavedSums
    measured_sums: SavedSums
    open_mix: Floats
    references: NDArray[Any]
    verdicts: NDArray[Any]
    rhythms: SavedRhythms | None

    def baseline(self) -> Counts | None:
        """The first series' baseline, if it was armed."""
        if self.series["phase"][0] == GATHERING:
            return None
        sums = self.pool_sums.restored()[:1, BASELINE].copy()
        return Counts(sums, self.baseline_bins[0, : int(sums[0, BINS])].copy()).ranked()


def save_arrays(arrays: DetectorArrays, checks: list[str], used: int) -> SavedDetector:
    """Views, not copies."""
    series = arrays.series[:used]
    steps = int((series["steps"] + series["taught_steps"]).max(initial=0))
    levels = {
        level: SavedLevel(
            bins=arrays.block_bins[level, :used],
            sums=SavedSums.of(arrays.block_sums[level, :used]),
            offsets=arrays.block_offsets[level, :used],
            wobble=arrays.wobble[level, :used],
        )
        for level in range(min(steps.bit_length(), len(arrays.block_sums)))
    }
    return SavedDetector(
        step_events=STEP_EVENTS,
        kept_blocks=KEPT,
        checks=checks,
        series=series,
        levels=levels,
        pool_bins={pool: bins[:used] for pool, bins in enumerate(arrays.pool_bins)},
        baseline_bins=arrays.baseline_bins[:used],
        pool_sums=SavedSums.of(arrays.pool_sums[:used]),
        measured_sums=SavedSums.of(arrays.measured_sums[:used]),
        open_mix=arrays.open_mix[:used],
        references=arrays.references[:used],
        verdicts=arrays.verdicts[:used],
        rhythms=SavedRhythms(
            WEEKS, arrays.weekly[:used], arrays.daily[:used], arrays.pool_hours[:used]
        ),
    )


def restore_arrays(arrays: DetectorArrays, checks: list[str], saved: SavedDetector) -> None:
    """Into arrays that are still empty. A check that was not saved begins at the next step."""
    rhythms = saved.rhythms
    geometry = saved.step_events, saved.kept_blocks, rhythms.weeks if rhythms else WEEKS
    if geometry != (STEP_EVENTS, KEPT, WEEKS):
        raise LayoutError(f"Cannot read steps, blocks and weeks of the sizes {geometry}")
    used = len(saved.series)
    known = {c: saved.checks.index(name) for c, name in enumerate(checks) if name in saved.checks}

    copy_records(arrays.series[:used], saved.series)
    pool_sums = arrays.pool_sums[:used]
    copy_records(pool_sums, saved.pool_sums.restored())
    copy_records(arrays.measured_sums[:used], saved.measured_sums.restored())
    copy_records(arrays.open_mix[:used], saved.open_mix)
    for pool, bins in enumerate(arrays.pool_bins):
        _copy_histograms(bins[:used], pool_sums[:, pool], saved.pool_bins[pool])
    _copy_histograms(arrays.baseline_bins[:used], pool_sums[:, BASELINE], saved.baseline_bins)
    arrays.verdicts["since"][:used] = saved.series["steps"][:, None]
    for c, was in known.items():
        copy_records(arrays.references[:used, c], saved.references[:, was])
        copy_records(arrays.verdicts[:used, c], saved.verdicts[:, was])

    for level, own in saved.levels.items():
        if level < len(arrays.block_sums):
            sums = arrays.block_sums[level, :used]
            copy_records(sums, own.sums.restored())
            _copy_histograms(arrays.block_bins[level, :used], sums, own.bins)
            for c, was in known.items():
                copy_records(arrays.block_offsets[level, :used, :, c], own.offsets[:, :, was])
                copy_records(arrays.wobble[level, :used, c], own.wobble[:, was])

    if rhythms and rhythms.weekly.shape[-1] == arrays.weekly.shape[-1]:
        copy_records(arrays.pool_hours[:used], rhythms.pool_hours)
        for c, was in known.items():
            copy_records(arrays.weekly[:used, c], rhythms.weekly[:, was])
            copy_records(arrays.daily[:used, c], rhythms.daily[:, was])
    else:
        arrays.series["next_fit"][:used] = 0
        arrays.series["cells_kept"][:used] = 0


def _copy_histograms(bins: Floats, sums: Floats, saved: Floats) -> None:
    """`sums` have the saved lengths, and get the new ones."""
    rows = min(bins.shape[-2], saved.shape[-2])
    copy_records(bins[..., :rows, :], saved[..., :rows, :])
    for place in map(tuple, np.argwhere(sums[..., BINS] > rows)):
        whole = saved[place][: int(sums[place][BINS])].copy()
        sums[place][BINS] = compress(whole, bins[place])
