"""The Numba configuration of all compiled loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# All fast-math flags except those that assume that no value is NaN or infinite.
_FAST_MATH_FLAGS = {"contract", "reassoc", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    """Compile on first use. The result releases the GIL, and is cached on disk where possible."""
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH_FLAGS, error_model="numpy")(function)
    # Without a writable cache directory, this raises, and each process compiles again.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)
