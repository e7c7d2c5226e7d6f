"""`joint`'s flow tracker: Lucas-Kanade on an event trace. It has no weights.

The trace is the net polarity with an exponential decay. Under constant motion it moves with the
scene exactly, whatever the contrast threshold, and no error of the image feeds back into it.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from event_recon_ros.models import joint_constants as constants


class Track(NamedTuple):
    """`flow` and the `candidates` for its correction are px over the step. All but `trace` have
    `FLOW_STRIDE`."""

    flow: Tensor
    candidates: list[Tensor]
    features: Tensor
    trace: Tensor


def track_flow(polarity: Tensor, duration: Tensor, trace: Tensor, velocity: Tensor) -> Track:
    """Correct the flow that `velocity` predicts. `duration` is in nominal steps."""
    velocity = warp_backward(velocity, _scale_velocity(velocity, duration) / constants.FLOW_STRIDE)
    prior, decay = _scale_velocity(velocity, duration), (-duration / 2).exp()
    smoothed = functional.avg_pool2d(functional.avg_pool2d(_pad(polarity), 2, 1), 2, 1)
    next_trace = decay * (decay * trace + constants.TRACE_PER_EVENT * smoothed)
    current, warped = map(functional.softsign, (next_trace, warp_backward(trace, upsample(prior))))
    moments = _compute_moments(current, warped)
    means = functional.avg_pool2d(
        torch.cat([current, warped, current.abs(), (current - warped).abs()], 1), 4
    )

    coarse_moments = _compute_moments(means[:, :1], means[:, 1:2])
    coarse = 4 * upsample(_solve_update(coarse_moments, constants.COARSE_WINDOW))
    wide = _solve_update(moments, constants.WIDE_WINDOW)
    shared = constants.COARSE_GAIN * coarse + constants.WIDE_GAIN * wide
    windows = constants.NARROW_WINDOW, constants.MEDIUM_WINDOW, constants.WIDE_WINDOW
    narrow, medium, fill = (_fit_flow(moments, prior, prior + shared, size) for size in windows)
    innovation = shared + constants.NARROW_GAIN * narrow + constants.MEDIUM_GAIN * medium
    measured = prior + get_evidence_scale(duration) * innovation
    flow = functional.avg_pool2d(_pad(measured), 3, 1)

    candidates = [coarse, wide, narrow, medium, fill, measured - flow, innovation]
    tensor = _blur(moments[:, :3], constants.NARROW_WINDOW)
    structure = tensor / (tensor[:, :1] + tensor[:, 1:2] + 8 * constants.DAMPING)
    activity, residual = means[:, 2:3], means[:, 3:]
    mismatch = [
        _blur(residual, size) / (_blur(activity, size) + 0.005)
        for size in (constants.NARROW_WINDOW, constants.WIDE_WINDOW)
    ]
    log_duration = duration.log().clamp(min=-4).expand_as(activity)
    cues = torch.cat([flow, *candidates, structure, *mismatch], 1)
    levels = torch.cat([means[:, :1], activity, residual], 1)
    speed = (flow.square().sum(1, keepdim=True) + 0.01).log() / 2
    features = torch.cat([2 * cues, 16 * levels, flow / 8, speed, log_duration], 1)
    return Track(flow, candidates, features, next_trace)


def get_evidence_scale(duration: Tensor) -> Tensor:
    """A short step holds little evidence, so its corrections and its error are scaled down."""
    return (2 * duration).clamp(max=1)


def warp_backward(previous: Tensor, flow_px: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample `previous` at (x, y) - `flow_px`, with a replicated border."""
    height, width = previous.shape[2:]
    x = torch.arange(width, device=previous.device) - flow_px[:, 0]
    y = torch.arange(height, device=previous.device)[:, None] - flow_px[:, 1]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    return functional.grid_sample(previous, grid, mode, "border", align_corners=False)


def upsample(values: Tensor) -> Tensor:
    return functional.interpolate(values, scale_factor=4, mode="bilinear")


def _scale_velocity(velocity: Tensor, duration: Tensor) -> Tensor:
    return (velocity * duration).clamp(-constants.MAX_FLOW_PX, constants.MAX_FLOW_PX)


def _pad(values: Tensor) -> Tensor:
    return functional.pad(values, (1, 1, 1, 1), "replicate")


def _blur(values: Tensor, size: int) -> Tensor:
    rows = functional.avg_pool2d(values, (size, 1), 1, (size // 2, 0))
    return functional.avg_pool2d(rows, (1, size), 1, (0, size // 2))


def _compute_moments(current: Tensor, warped: Tensor) -> Tensor:
    """Means over 4x4 pixels of xx, yy, xy, xr and yr, for gradients x and y and residual r."""
    padded, residual = _pad(current + warped), current - warped
    x = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 4
    y = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 4
    return functional.avg_pool2d(torch.cat([x * x, y * y, x * y, x * residual, y * residual], 1), 4)


def _solve_update(moments: Tensor, size: int) -> Tensor:
    """The update that the window's cells share, as when the camera accelerates."""
    return _solve_system(_blur(moments, size), constants.WIDE_DAMPING)


def _fit_flow(moments: Tensor, warp_flow: Tensor, start: Tensor, size: int) -> Tensor:
    """The update from `start` to the one flow that fits the window best.

    Each cell was warped by its own `warp_flow`, so this also spreads flow from textured cells.
    """
    window = _blur(_shift_moments(moments, -warp_flow), size)
    return _solve_system(_shift_moments(window, start), constants.DAMPING)


def _shift_moments(moments: Tensor, flow: Tensor) -> Tensor:
    """The moments, to first order, after a further warp by `flow`."""
    (xx, yy, xy, xr, yr), (x, y) = moments.split(1, 1), flow.split(1, 1)
    return torch.cat([xx, yy, xy, xr + xx * x + xy * y, yr + xy * x + yy * y], 1)


def _solve_system(moments: Tensor, damping: float) -> Tensor:
    xx, yy, xy, xr, yr = moments.split(1, 1)
    xx, yy = xx + damping, yy + damping
    update = torch.cat([xy * yr - yy * xr, xy * xr - xx * yr], 1) / (xx * yy - xy * xy)
    return update.clamp(-constants.MAX_UPDATE_PX, constants.MAX_UPDATE_PX)
