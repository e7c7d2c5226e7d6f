"""The CPU form of `models/architectures/tracker.py`. Flow is channels-last."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32

from event_recon_ros.inference import tracker_kernels as kernels
from event_recon_ros.models import joint_constants as constants


class Track(NamedTuple):
    """The U-Net's features are twice `flow` and `candidates`, and then the h x w `cues`."""

    flow: np.ndarray
    candidates: tuple[np.ndarray, ...]
    cues: tuple[np.ndarray, ...]
    trace: np.ndarray


class Warper:
    """Warps H x W images along flow in cells. Each warp overwrites the result of the last."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._x, self._y, self._warped = np.empty((3, *shape), float32)

    def warp_backward(self, image: np.ndarray, flow: np.ndarray, interpolation: int) -> np.ndarray:
        x, y = cv2.split(-flow)
        maps = _upsample(x, self._x), _upsample(y, self._y)
        return _remap_relative(image, *maps, interpolation, self._warped)


def track_flow(
    warper: Warper, polarity: np.ndarray, duration: float, trace: np.ndarray, velocity: np.ndarray
) -> Track:
    """`warper` has the shape of `trace`. `velocity` is in px per nominal step."""
    prior = _scale_velocity(advect_cells(velocity, _scale_velocity(velocity, duration)), duration)
    warped, current = warper.warp_backward(trace, prior, cv2.INTER_LINEAR), np.empty_like(trace)
    decay = float32(math.exp(-duration / 2))
    next_trace = kernels.update_trace(polarity, trace, decay, current, warped)
    moments = kernels.compute_moments(current, warped)
    means = kernels.compute_means(current, warped)

    coarse_moments = kernels.compute_moments(means[0], means[1])
    coarse = _upsample(4 * _solve_update(coarse_moments, constants.COARSE_WINDOW))
    wide = _solve_update(moments, constants.WIDE_WINDOW)
    shared = constants.COARSE_GAIN * coarse + constants.WIDE_GAIN * wide
    unwarped, start = kernels.shift_moments(moments, -prior), prior + shared
    sizes = constants.NARROW_WINDOW, constants.MEDIUM_WINDOW, constants.WIDE_WINDOW
    windows = [_blur(unwarped, size) for size in sizes]
    narrow, medium, fill = (_fit_window(window, start) for window in windows)
    innovation = shared + constants.NARROW_GAIN * narrow + constants.MEDIUM_GAIN * medium
    measured = prior + get_evidence_scale(duration) * innovation
    flow = cv2.blur(measured, (3, 3), borderType=cv2.BORDER_REPLICATE)

    candidates = coarse, wide, narrow, medium, fill, measured - flow, innovation
    xx, yy, xy = (windows[0][..., channel] for channel in range(3))
    normalizer = 2 / (xx + yy + 8 * constants.DAMPING)
    level, _, activity, residual = means
    mismatch = (
        2 * _blur(residual, size) / (_blur(activity, size) + 0.005)
        for size in (constants.NARROW_WINDOW, constants.WIDE_WINDOW)
    )
    x, y = cv2.split(flow)
    cues = (
        *(entry * normalizer for entry in (xx, yy, xy)),
        *mismatch,
        *(16 * mean for mean in (level, activity, residual)),
        x / 8,
        y / 8,
        np.log(x * x + y * y + 0.01) / 2,
        np.full_like(x, max(-4.0, math.log(duration))),
    )
    return Track(flow, candidates, cues, next_trace)


def fit_flow(current: np.ndarray, warped: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The narrow update of `flow`, from an image and the previous one that `flow` has warped."""
    unwarped = kernels.shift_moments(kernels.compute_moments(current, warped), -flow)
    return _fit_window(_blur(unwarped, constants.NARROW_WINDOW), flow)


def advect_cells(values: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return _remap_relative(values, flow * (-1 / constants.FLOW_STRIDE), None, cv2.INTER_LINEAR)


def get_evidence_scale(duration: float) -> float:
    return min(1.0, 2 * duration)


def _scale_velocity(velocity: np.ndarray, duration: float) -> np.ndarray:
    return (velocity * duration).clip(-constants.MAX_FLOW_PX, constants.MAX_FLOW_PX)


def _solve_update(moments: np.ndarray, size: int) -> np.ndarray:
    return kernels.solve_system(_blur(moments, size), constants.WIDE_DAMPING)


def _fit_window(window: np.ndarray, start: np.ndarray) -> np.ndarray:
    return kernels.solve_system(kernels.shift_moments(window, start), constants.DAMPING)


def _blur(values: np.ndarray, size: int) -> np.ndarray:
    return cv2.blur(values, (size, size), borderType=cv2.BORDER_CONSTANT)


def _upsample(values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return cv2.resize(values, (4 * values.shape[1], 4 * values.shape[0]), out)


def _remap_relative(
    image: np.ndarray,
    offsets: np.ndarray,
    y_offsets: np.ndarray | None,
    interpolation: int,
    out: np.ndarray | None = None,
) -> np.ndarray:
    flags = interpolation | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, offsets, y_offsets, flags, out, cv2.BORDER_REPLICATE)  # type: ignore[arg-type]
