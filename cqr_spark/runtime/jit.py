"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile with Numba, once per machine where a cache can be written, otherwise once per process."""

    def compile_(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:  # Numba finds no folder for its cache, as when the package is in a zip.
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return compile_
