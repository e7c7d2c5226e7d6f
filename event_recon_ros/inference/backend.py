"""Backends that run a model one step at a time and hold its state."""

import ctypes
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from event_recon_ros.errors import InputError, describe_error
from event_recon_ros.models.model_file import Model
from event_recon_ros.settings import Settings

_PIXELS_FOR_ONE_THREAD = 500_000
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackendOptions:
    """The settings that select and configure a backend."""

    device: str = Settings.device
    backend: str = Settings.backend
    threads: int = Settings.threads


class Backend(Protocol):
    name: str
    accumulator: Any

    def step(self, inputs: Mapping[str, np.ndarray], commit_state: bool) -> dict[str, np.ndarray]:
        """Run one step from `ModelSpec.inputs` to `ModelSpec.outputs`.

        Tensors are float32, without a batch axis, and the next step may overwrite them.
        Unless `commit_state`, the state is unchanged.
        """

    def reset(self) -> None: ...


def create_backend(model: Model, shape: tuple[int, int], options: BackendOptions) -> Backend:
    """Create the backend for the padded `shape`. CUDA is used only after it matches the CPU."""
    is_large = shape[0] * shape[1] > _PIXELS_FOR_ONE_THREAD and (os.cpu_count() or 1) > 1
    threads, failure = options.threads or 1 + is_large, ""
    is_automatic = options.device == "auto" and options.backend != "onnxruntime"
    if options.device == "cuda" or (is_automatic and _has_cuda()):
        try:
            return _create_checked_cuda_backend(model, shape, threads)
        except Exception as error:  # drivers and PyTorch raise many types
            failure = f"CUDA failed its self-check: {describe_error(error)}"
            if options.device == "cuda":
                raise InputError(f"device=cuda cannot be used: {failure}") from error
            _logger.warning("using the CPU, since %s", failure)
    backend: Backend
    if options.backend == "torch":
        from event_recon_ros.inference.pytorch import CudaGraphBackend

        backend = CudaGraphBackend(model, shape, "cpu", threads)
    else:
        from event_recon_ros.inference.onnx_runtime import OnnxBackend

        backend = OnnxBackend(model, shape, threads)
    backend.name += failure and f" ({failure})"
    return backend


def _create_checked_cuda_backend(model: Model, shape: tuple[int, int], threads: int) -> Backend:
    from event_recon_ros.inference.pytorch import CudaGraphBackend
    from event_recon_ros.inference.self_check import check_backend

    create = partial(CudaGraphBackend, model, device="cuda", threads=threads)
    check_backend(create, model)
    return create(shape)


def _has_cuda() -> bool:
    # Importing PyTorch takes seconds, so look for the driver first.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()
