"""Keeping the process's memory close to what it uses."""

import ctypes

from numpy._core import multiarray

from monitor.config.schema import Config

MANY_SEGMENTS = 500

# glibc's numbers for the settings of `mallopt`.
_TRIM_THRESHOLD = -1  # free memory at the top of the heap beyond this goes back to the system
_MMAP_THRESHOLD = -3  # a block of this size gets pages of its own, which go back when it is freed

_LARGE_ARRAY = 1_500_000  # bytes: more than a column of the largest batch, less than a full pane
_HUGE_ARRAY = 32_000_000
_SMALL_SPARE_HEAP = 16_000_000
_SPARE_HEAP = 64_000_000

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def avoid_huge_pages() -> None:
    """Arrays sized for `max_segments` are mostly untouched, and one write would cost 2 MB."""
    multiarray._set_madvise_hugepage(False)  # type: ignore[attr-defined]


def has_many_segments(config: Config) -> bool:
    return sum(m.max_segments for m in config.monitors if m.segment_by) >= MANY_SEGMENTS


def map_large_arrays(config: Config) -> None:
    """Reuse the heap for a batch's arrays, as fresh pages cost a fault each.

    With many segments, memory counts for more: panes stay off the heap, where they would leave
    holes, and less of it is kept spare.
    """
    has_many = has_many_segments(config)
    if _IS_GLIBC:
        _libc.mallopt(_MMAP_THRESHOLD, _LARGE_ARRAY if has_many else _HUGE_ARRAY)
        _libc.mallopt(_TRIM_THRESHOLD, _SMALL_SPARE_HEAP if has_many else _SPARE_HEAP)


def release_freed() -> None:
    """Panes outlive the batches made around them, and glibc keeps the holes between them."""
    if _IS_GLIBC:
        _libc.malloc_trim(0)
