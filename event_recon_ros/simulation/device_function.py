"""How the simulator's per-pixel functions are compiled. `cuda.py` recompiles them for a GPU."""

from typing import cast

import numba

from event_recon_ros.kernels import Function


def device_function(function: Function) -> Function:
    """Compile for inlining into a kernel. `function` may not allocate.

    Without reference counts on its array views, the batched simulator is nearly twice as fast.
    """
    options = {"fastmath": {"contract", "arcp", "nsz", "afn"}, "error_model": "numpy"}
    return cast(Function, numba.njit(_nrt=False, forceinline=True, **options)(function))  # type: ignore[call-overload]
