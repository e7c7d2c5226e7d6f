"""Time to contact, from the local expansion of the flow."""

import cv2
import numpy as np

from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.kernels import kernel
from event_recon_ros.time_units import NS_PER_S

# An affine flow is fitted around each block. Both sizes are in image pixels.
BLOCK_PX, _WINDOW_PX = 8, 40
_TIME_CONSTANT_S = 0.3
_NOISE_FLOOR_PX = 0.1
# The flow is smooth, so it has one independent error per area of this side and per this time.
_CORRELATION_PX, _CORRELATION_S = 6.0, 0.1
_MAX_RELATIVE_STD = 0.25
# Rotation and the ground also expand the flow, but with a shear of a third of the expansion.
_MAX_SHEAR_RATIO = 0.28


def update_expansion(prior: np.ndarray | None, flow: FlowEstimate) -> np.ndarray:
    """Add one interval's flow to `prior`, which ends at that interval's start.

    The result is h x w x 8 on a grid of `BLOCK_PX`: the weighted central moments xx, xy, yy, xu,
    yu, xv and yv of position (x, y) and velocity (u, v), and their weighted age in seconds.
    """
    duration_s = (flow.end_ns - flow.start_ns) / NS_PER_S
    sums = _sum_blocks(flow.displacement_px, flow.error_px, flow.stride)
    side = _WINDOW_PX // BLOCK_PX
    sums = cv2.boxFilter(sums, -1, (side, side), normalize=False, borderType=cv2.BORDER_CONSTANT)
    moments = np.zeros((*sums.shape[:2], 8)) if prior is None else prior
    return _add_moments(moments, sums, duration_s)


@kernel
def _sum_blocks(displacement: np.ndarray, error: np.ndarray, stride: int) -> np.ndarray:
    height, width = error.shape
    shape = -(-height * stride // BLOCK_PX), -(-width * stride // BLOCK_PX), 12
    sums, step = np.zeros(shape), max(1, BLOCK_PX // 2 // stride)
    area = (step * stride / _CORRELATION_PX) ** 2
    for row in range(0, height, step):
        for column in range(0, width, step):
            weight = area / (_NOISE_FLOOR_PX + stride * error[row, column]) ** 2
            if weight > 0:
                x, y = float(column * stride), float(row * stride)
                u, v = stride * displacement[row, column, 0], stride * displacement[row, column, 1]
                terms = 1.0, x, y, u * 1.0, v * 1.0, x * x, x * y, y * y, x * u, y * u, x * v, y * v
                block = sums[row * stride // BLOCK_PX, column * stride // BLOCK_PX]
                for index, term in enumerate(terms):
                    block[index] += weight * term
    return sums


@kernel
def _add_moments(prior: np.ndarray, sums: np.ndarray, duration_s: float) -> np.ndarray:
    moments = prior * np.exp(-duration_s / _TIME_CONSTANT_S)
    scale = duration_s**2 * min(1.0, duration_s / _CORRELATION_S)
    pairs = (1, 1), (1, 2), (2, 2), (1, 3), (2, 3), (1, 4), (2, 4)
    for row, column in np.ndindex(sums.shape[:2]):
        block, total = sums[row, column], moments[row, column]
        total[7] += duration_s * (total[0] + total[2])
        if block[0] > 1e-3:
            for index, (first, second) in enumerate(pairs):
                central = block[5 + index] - block[first] * block[second] / block[0]
                total[index] += central * (scale if index < 3 else scale / duration_s)
    return moments


@kernel
def compute_time_to_contact(moments: np.ndarray) -> np.ndarray:
    """Return h x w float32 seconds, or NaN without a significant, isotropic expansion."""
    time_s = np.full(moments.shape[:2], np.nan, np.float32)
    for row, column in np.ndindex(time_s.shape):
        xx, xy, yy, xu, yu, xv, yv, age = moments[row, column]
        determinant = xx * yy - xy * xy
        du_dx, du_dy = (yy * xu - xy * yu) / determinant, (xx * yu - xy * xu) / determinant
        dv_dx, dv_dy = (yy * xv - xy * yv) / determinant, (xx * yv - xy * xv) / determinant
        rate, shear = (du_dx + dv_dy) / 2, np.hypot(du_dx - dv_dy, du_dy + dv_dx) / 2
        std = np.sqrt((xx + yy) / determinant) / 2
        if shear < _MAX_SHEAR_RATIO * rate and std < _MAX_RELATIVE_STD * rate:
            # The average describes an earlier instant, when the contact was further away.
            time_s[row, column] = max(1 / rate - age / (xx + yy), 0.5 / rate)
    return time_s
