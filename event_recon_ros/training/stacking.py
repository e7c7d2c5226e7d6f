"""Stacks per-substep polarity sums on the training device, as `events.stacking` stacks events.

Bin edges fall between substeps, and `latest` is approximated by the sign of a bin's sum.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.simulation.batch_kernels import SUBSTEP_COUNT
from event_recon_ros.simulation.sampling import sample_log_uniform
from event_recon_ros.time_units import NOMINAL_STEP_S

_DEFAULT_METHOD_PROBABILITY = 0.7


class StackingParameters(NamedTuple):
    """`window` is a number of events for `is_sbn`, and otherwise seconds."""

    is_sbn: bool
    is_voxel: bool
    is_latest: bool
    window: float


def sample_stacking(
    rng: np.random.Generator, spec: ModelSpec, pixel_count: int, is_varied: bool
) -> StackingParameters:
    method, is_latest, scale = spec.stacking, spec.stacking == "sbn", 1.0
    if is_varied and spec.takes_polarity and rng.random() > _DEFAULT_METHOD_PROBABILITY:
        method = str(rng.choice(["sbt", "sbt", "sbn", "sbn", "voxel"]))
        is_latest, scale = rng.random() < 0.5, sample_log_uniform(rng, 0.2, 3.5)
    elif is_varied:
        scale = sample_log_uniform(rng, *((0.5, 2) if method == "sbn" else (0.8, 1.1)))
    window = spec.events_per_pixel * pixel_count if method == "sbn" else NOMINAL_STEP_S
    is_voxel = method == "voxel"
    return StackingParameters(method == "sbn", is_voxel, is_latest and not is_voxel, scale * window)


def stack_counts(
    counts: Tensor, durations_s: Tensor, parameters: Tensor, spec: ModelSpec, step_count: int
) -> tuple[Tensor, Tensor]:
    """Return slot x step x plane x H x W inputs, and slot x step window lengths in seconds.

    `counts` is slot x substep x H x W and `durations_s` slot x substep. Both end with `step_count`
    steps, after any history. `parameters` holds each slot's `StackingParameters`.
    """
    device, channels, substep_count = counts.device, spec.channels, counts.shape[1]
    is_sbn, is_voxel, is_latest, window = parameters.T[..., None, None]
    values = counts.flatten(2).to(torch.bfloat16 if counts.is_cuda else torch.float32)
    event_counts = torch.linalg.vector_norm(values, 1, 2).float()
    sizes = torch.where(is_sbn > 0, event_counts[:, None], durations_s[:, None])
    ends = substep_count - SUBSTEP_COUNT * torch.arange(step_count - 1, -1, -1, device=device)
    offsets = ends[:, None] - torch.arange(substep_count, device=device)
    is_in_step = ((offsets > 0) & (offsets <= SUBSTEP_COUNT)).expand(len(counts), -1, -1)
    sizes = sizes * (offsets > 0)
    ages = sizes.sum(2, keepdim=True) - sizes.cumsum(2) + sizes / 2
    if spec.takes_overlap:
        is_in_window = (offsets > 0) & ((ages < window) | (offsets == 1))
    else:
        is_in_window, window = is_in_step, (sizes * is_in_step).sum(2, keepdim=True) + 1e-9
    # Dither makes the mean position of each bin edge exact.
    dither = sizes * (torch.rand(*sizes.shape[:2], 1, device=device) - 0.5)
    bins = ((1 - (ages + dither) / window) * channels).floor().clamp(0, channels - 1)[:, :, None]
    positions = ((1 - ages / window).clamp(0, 1) * (channels - 1))[:, :, None]
    indices = torch.arange(channels, device=device)[:, None]
    voxel_weights = (1 - (positions - indices).abs()).clamp(min=0)
    weights = torch.where(is_voxel[..., None] > 0, voxel_weights, bins == indices)
    weights = weights * is_in_window[:, :, None]
    if spec.takes_polarity:
        weights = torch.cat([weights, is_in_step[:, :, None]], 2)
    planes = weights.flatten(1, 2).to(values.dtype) @ values
    planes = planes.float().view(*weights.shape[:3], *counts.shape[2:])
    limit = torch.where(is_latest > 0, 1, torch.inf)[..., None, None]
    planes[:, :, :channels].clamp_(-limit, limit)
    return planes, (durations_s[:, None] * is_in_window).sum(2)
