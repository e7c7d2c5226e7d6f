"""Runs a network over the steps of a batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.training.batch import TrainingBatch

_MAX_PLANAR_CHANNELS = 4


def unroll_network(
    network: Callable[..., tuple[Tensor, ...]], spec: ModelSpec, batch: TrainingBatch
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """Return each output with a leading step axis, and the final state."""
    # With equal strides and gradient flags in every step, a compiled network has one variant.
    state = [part.detach().requires_grad_(torch.is_grad_enabled()) for part in batch.state]
    steps, count = [], len(spec.outputs)
    for planes, duration_s in zip(batch.planes, batch.durations_s, strict=True):
        scalars = [duration_s] if spec.takes_step_duration else []
        results = network(planes, *scalars, *map(_normalize_layout, state))
        steps.append(results[:count])
        state = list(results[count:])
    outputs = (torch.stack(output).float() for output in zip(*steps, strict=True))
    return dict(zip(spec.outputs, outputs, strict=True)), [part.float() for part in state]


def _normalize_layout(part: Tensor) -> Tensor:
    if part.shape[1] > _MAX_PLANAR_CHANNELS:
        return part.float().contiguous(memory_format=torch.channels_last)
    return part.float().reshape(-1).view(part.shape)
