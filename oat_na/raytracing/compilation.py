"""Numba decorators shared by the ray-tracing kernels.

`kernel` compiles a function that Python calls. It releases the GIL, and is cached on disk.
`subkernel` compiles a function that only kernels call, which saves compiling its Python wrapper.

Numba's cache does not track dependencies between files: after editing a subkernel, delete
`__pycache__`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import njit

from oat_na.core.arrays import RecordArray
from oat_na.execution.progress import logger

# These fastmath flags keep the semantics of NaN and infinity, on which the kernels rely.
_compile_function = partial(njit, error_model="numpy", fastmath={"contract", "nsz", "arcp"})
subkernel = _compile_function(no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, with a cache if numba has a writable directory."""
    dispatcher = _compile_function(nogil=True)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _warn_of_missing_cache()
    return dispatcher


kernel = _compile_kernel


@cache
def _warn_of_missing_cache() -> None:
    logger.warning(
        "Neither the installation nor the home directory is writable, so the ray tracer is "
        "compiled in every run. Set NUMBA_CACHE_DIR to a writable directory to cache it."
    )


def declare_fields(dtype: str, *names: str) -> list[tuple[str, str]]:
    """Return the fields of a structured dtype that have the given `names` and one `dtype`."""
    return [(name, dtype) for name in names]


@subkernel
def ensure_capacity(records: RecordArray, capacity: int) -> RecordArray:
    """Return `records`, copied to a larger array if it has fewer than `capacity` elements."""
    if capacity <= len(records):
        return records
    resized = np.empty(2 * capacity, records.dtype)
    for index, record in enumerate(records):  # a slice assignment takes seconds to compile
        resized[index] = record
    return resized
