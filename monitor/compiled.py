"""The `kernel` decorator: Numba compilation, cached on disk."""

import logging
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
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
            compiled._cache = _forgiving_cache()(function)  # as `enable_caching` does
            break
        except RuntimeError:  # not writable
            continue
    return cast(F, compiled)


@cache
def _forgiving_cache() -> Any:
    """Numba's cache class, changed so that a damaged file or a full disk costs only a compile."""
    from numba.core.caching import FunctionCache

    class ForgivingCache(FunctionCache):  # type: ignore[misc]
        def load_overload(self, signature: Any, context: Any) -> Any:
            try:
                code = super().load_overload(signature, context)
            except Exception:  # unpickling a damaged file can raise anything
                with suppress(OSError):
                    self.flush()  # an empty index, to which the new code can be added
                return None
            # Two processes that compile at once can save different signatures under one file name.
            return code if code and code.signature.args == tuple(signature) else None

        def save_overload(self, signature: Any, code: Any) -> None:
            try:
                super().save_overload(signature, code)
            except Exception as error:  # also from a damaged index that could not be replaced
                _warn_once(getattr(error, "strerror", None) or "its index is damaged")

    return ForgivingCache


@cache
def _warn_once(cause: str) -> None:
    log = logging.getLogger("scorewatch")
    log.warning("compiled code cannot be cached (%s), so the next start compiles again", cause)


def _fingerprint(function: Callable[..., Any]) -> int:
    """A hash of a kernel with the constants and kernels that it uses, to become part of its name.

    Numba's cache only notices changes to the kernel's own file, and would serve stale code.
    """
    code = function.__code__
    parts: list[object] = [code.co_code, code.co_consts, os.environ.get("NUMBA_BOUNDSCHECK")]
    for name in code.co_names:
        used = function.__globals__.get(name)
        if isinstance(used, int | float):
            parts.append(used)
        elif hasattr(used, "py_func"):
            parts.append(cast(Any, used).py_func.__qualname__)
    return zlib.crc32(repr(parts).encode())
