"""Runs the simulator's CPU kernels on CUDA, with one thread for each index of a 3D grid."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
import torch
from numba.core.dispatcher import Dispatcher

# numba-cuda 0.30 looks up this alias, which NumPy 2.5 removed, when it first compiles.
vars(np).setdefault("row_stack", np.vstack)
import numba_cuda  # noqa: E402, F401  Numba would otherwise use its own, obsolete CUDA target.
from numba import cuda  # noqa: E402

_BLOCK_SHAPE = (16, 8, 1)


def launch_kernel(
    function: Callable[..., None], shape: tuple[int, int, int], arrays: tuple
) -> None:
    """Call `function(i, j, k, arrays)` for each index of `shape`, on the default stream."""
    grid = [-(-size // block) for size, block in zip(shape[::-1], _BLOCK_SHAPE, strict=True)]
    create_kernel(function)[tuple(grid), _BLOCK_SHAPE](shape, arrays)


def view_tensor(tensor: torch.Tensor, dtype: np.dtype | None = None) -> Any:
    """Return a device array that shares the memory, with the bytes read as `dtype` if given."""
    cuda.select_device(tensor.device.index)
    array = cuda.as_cuda_array(tensor, sync=False)
    return array if dtype is None else array.view(dtype)


@cache
def create_kernel(function: Callable[..., None]) -> Any:
    device_function = _compile_device_function(function)

    def run_thread(shape: tuple[int, int, int], arrays: tuple) -> None:
        k, j, i = cuda.grid(3)  # type: ignore[call-arg, var-annotated]
        if j < shape[1] and k < shape[2]:
            device_function(i, j, k, arrays)

    return cuda.jit(fastmath=True)(run_thread)


@cache
def _compile_device_function(function: Any) -> Any:
    """Compile the same source for CUDA, with each kernel that it calls replaced likewise."""
    source = function.py_func
    namespace = dict(source.__globals__)
    for name in source.__code__.co_names:
        if isinstance(namespace.get(name), Dispatcher):
            namespace[name] = _compile_device_function(namespace[name])
    return cuda.jit(device=True, fastmath=True)(FunctionType(source.__code__, namespace))
