"""The `kernel` decorator: Numba compilation, cached on disk."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# Set to "1", before the first kernel is imported, by commands whose input is too small to repay
# loading Numba.
INTERPRET = "NUMBA_DISABLE_JIT"

# Where to cache when none of Numba's own places is writable, as on a read-only file system.
spare_cache: list[Path] = []


def kernel(function: F) -> F:
    """Compile `function` on its first call. Indexing inside it is not bounds-checked."""
    return _compile(function)


def inner_kernel(function: F) -> F:
    """A kernel that creates no arrays, which spares it the reference counting on each slice."""
    return _compile(function, _nrt=False)


def _compile(function: F, **options: bool) -> F:
    if os.environ.get(INTERPRET) == "1":
        return function
    import numba

    function.__qualname__ += f"_{_fingerprint(function):08x}"
    # Without the GIL, a scrape goes on beside a long loop.
    compiled = numba.njit(error_model="numpy", nogil=True, **options)(function)
    for place in [numba.config.CACHE_DIR, *spare_cache]:
        numba.config.CACHE_DIR = str(place)
        try:
            compiled.enable_caching()
            break
        except RuntimeError:  # not writable
            continue
    return cast(F, compiled)


def _fingerprint(function: Callable[..., Any]) -> int:
    """Numba's cache misses changes to constants and callees in other files; its name will not."""
    code = function.__code__
    parts: list[object] = [code.co_code, code.co_consts, os.environ.get("NUMBA_BOUNDSCHECK")]
    for name in code.co_names:
        used = function.__globals__.get(name)
        if isinstance(used, int | float):
            parts.append(used)
        elif hasattr(used, "py_func"):
            parts.append(cast(Any, used).py_func.__qualname__)
    return zlib.crc32(repr(parts).encode())
