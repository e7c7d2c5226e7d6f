"""Fused CPU kernels for the tracker that `models/architectures/tracker.py` defines.

Images are H x W float32. Flow is h x w x 2, and moments are h x w x 5, in cells of 4x4 pixels.
"""

import numpy as np
from numpy import float32

from event_recon_ros.kernels import kernel
from event_recon_ros.models import joint_constants as constants

_MAX_COUNT, _MAX_UPDATE = float32(constants.MAX_EVENT_COUNT), float32(constants.MAX_UPDATE_PX)
_TRACE_PER_EVENT = float32(constants.TRACE_PER_EVENT)
_QUARTER, _ONE, _TWO = map(float32, (0.25, 1, 2))


@kernel
def update_trace(
    polarity: np.ndarray, trace: np.ndarray, decay: float32, current: np.ndarray, warped: np.ndarray
) -> np.ndarray:
    """Return the next trace. Fill `current` with its softsign, and apply that to `warped`."""
    height, width = trace.shape
    next_trace, sums = np.empty_like(trace), np.empty(width + 2, float32)
    retention, gain = decay * decay, decay * _TRACE_PER_EVENT / float32(16)
    centre, right = sums[1:], sums[2:]
    for y in range(height):
        above, row, below = polarity[max(0, y - 1)], polarity[y], polarity[min(height - 1, y + 1)]
        for x in range(width):
            centre[x] = clip_count(above[x]) + _TWO * clip_count(row[x]) + clip_count(below[x])
        sums[0], sums[width + 1] = sums[1], sums[width]
        previous, out = trace[y], next_trace[y]
        for x in range(width):
            out[x] = retention * previous[x] + gain * (sums[x] + _TWO * centre[x] + right[x])
        _apply_softsign(out, current[y])
        _apply_softsign(warped[y].copy(), warped[y])
    return next_trace


@kernel
def compute_means(current: np.ndarray, warped: np.ndarray) -> np.ndarray:
    """Return 4 x h x w means of `current`, `warped`, |`current`| and |`current` - `warped`|."""
    height, width = current.shape
    means, columns = np.empty((4, height // 4, width // 4), float32), np.empty((4, width), float32)
    first_sum, second_sum, activity, residual = columns[0], columns[1], columns[2], columns[3]
    for block_row in range(height // 4):
        columns[:] = 0
        for y in range(4 * block_row, 4 * block_row + 4):
            first, second = current[y], warped[y]
            for x in range(width):
                first_sum[x] += first[x]
                second_sum[x] += second[x]
            for x in range(width):
                activity[x] += abs(first[x])
                residual[x] += abs(first[x] - second[x])
        for channel in range(4):
            _average_blocks(columns[channel], means[channel, block_row])
    return means


@kernel
def compute_moments(current: np.ndarray, warped: np.ndarray) -> np.ndarray:
    height, width = current.shape
    moments = np.empty((height // 4, width // 4, 5), float32)
    sums, columns = np.empty((6, width + 2), float32), np.empty((5, width), float32)
    terms = np.empty((3, width), float32)
    gradient_x, gradient_y, residual = terms[0], terms[1], terms[2]
    xx, yy, xy, xr, yr = columns[0], columns[1], columns[2], columns[3], columns[4]
    for block_row in range(height // 4):
        top = 4 * block_row
        for row in range(6):
            y = min(height - 1, max(0, top + row - 1))
            first, second, out = current[y], warped[y], sums[row, 1:]
            for x in range(width):
                out[x] = first[x] + second[x]
            sums[row, 0], sums[row, width + 1] = sums[row, 1], sums[row, width]
        columns[:] = 0
        for row in range(4):
            left, right = sums[row + 1], sums[row + 1, 2:]
            above, below = sums[row, 1:], sums[row + 2, 1:]
            first, second = current[top + row], warped[top + row]
            # Short loops over few arrays are the ones that the compiler vectorises.
            for x in range(width):
                gradient_x[x] = _QUARTER * (right[x] - left[x])
                gradient_y[x] = _QUARTER * (below[x] - above[x])
            for x in range(width):
                residual[x] = first[x] - second[x]
            for x in range(width):
                xx[x] += gradient_x[x] * gradient_x[x]
                yy[x] += gradient_y[x] * gradient_y[x]
                xy[x] += gradient_x[x] * gradient_y[x]
            for x in range(width):
                xr[x] += gradient_x[x] * residual[x]
                yr[x] += gradient_y[x] * residual[x]
        for channel in range(5):
            _average_blocks(columns[channel], moments[block_row, :, channel])
    return moments


@kernel
def shift_moments(moments: np.ndarray, flow: np.ndarray) -> np.ndarray:
    shifted = moments.copy()
    values, offsets = shifted.ravel(), flow.ravel()
    for i in range(len(offsets) // 2):
        x, y = offsets[2 * i], offsets[2 * i + 1]
        values[5 * i + 3] += values[5 * i] * x + values[5 * i + 2] * y
        values[5 * i + 4] += values[5 * i + 2] * x + values[5 * i + 1] * y
    return shifted


@kernel
def solve_system(moments: np.ndarray, damping: float) -> np.ndarray:
    update = np.empty((moments.shape[0], moments.shape[1], 2), float32)
    values, out, diagonal = moments.ravel(), update.ravel(), float32(damping)
    for i in range(len(out) // 2):
        xx, yy, xy = values[5 * i] + diagonal, values[5 * i + 1] + diagonal, values[5 * i + 2]
        xr, yr, scale = values[5 * i + 3], values[5 * i + 4], _ONE / (xx * yy - xy * xy)
        out[2 * i] = min(_MAX_UPDATE, max(-_MAX_UPDATE, (xy * yr - yy * xr) * scale))
        out[2 * i + 1] = min(_MAX_UPDATE, max(-_MAX_UPDATE, (xy * xr - xx * yr) * scale))
    return update


@kernel
def clip_count(count: float32) -> float32:
    return min(_MAX_COUNT, max(-_MAX_COUNT, count))


@kernel
def _apply_softsign(values: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(values)):
        out[x] = values[x] / (_ONE + abs(values[x]))


@kernel
def _average_blocks(columns: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        total = columns[4 * x] + columns[4 * x + 1] + columns[4 * x + 2] + columns[4 * x + 3]
        out[x] = total * float32(1 / 16)
