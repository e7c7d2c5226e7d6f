"""A Kalman filter of each cell's inverse depth, propagated along the flow and updated by parallax.

A state is h x w x 8 float32 on the flow's grid. Its channels are the inverse depth (1/m), the
inverse of its variance, the number of consecutive consistent measurements, the accumulated flow
(x and y, in image pixels) that the camera's motion does not explain, the rounding error (x and y,
in cells) of the propagation, without which flow below half a cell would never move the state, and
the number of steps for which a mismatch with the keyframe is still in effect.
"""

from typing import NamedTuple

import cv2
import numpy as np

from event_recon_ros.depth.camera_motion import CameraMotion
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.kernels import kernel
from event_recon_ros.time_units import NS_PER_S

# Depth is published only where its standard deviation is below this fraction of it.
MAX_RELATIVE_STD = 0.13
_INVERSE_DEPTH, _PRECISION, _COUNT, _RESIDUAL_X, _RESIDUAL_Y, _CARRY_X, _CARRY_Y, _MISMATCH = range(
    8
)
# The flow's standard deviation along each axis, in image pixels.
_NOISE_PER_ERROR = 0.8
_NOISE_FLOOR_PX = 0.06
_NOISE_PER_DISPLACEMENT = 0.02
# Flow errors are correlated over time, so the precision is limited to that of this many frames.
_MAX_INDEPENDENT_FRAMES = 4.0
# Measurements against one keyframe are correlated more strongly.
_MAX_INDEPENDENT_ALIGNMENTS = 1.5
_MIN_MEASUREMENT_COUNT = 2
# A mismatch with the keyframe marks a cell as near an edge for this many steps.
_MISMATCH_STEP_COUNT = 3
# Propagated depth smears over edges. Its relative deviation grows by this per pixel of motion.
_PROCESS_NOISE, _UNMEASURED_PROCESS_NOISE = 0.01, 0.0025
# A residual above this many standard deviations invalidates a cell's depth.
_MAX_DEVIATIONS = 2.0
# A residual above this many is evidence of a moving object, or of wrong poses.
_SIGNIFICANT_DEVIATIONS = 3.0
_MIN_SAMPLE_COUNT = 30
# Flow has a bias of up to this, which is no evidence of a wrong scale.
_FLOW_BIAS_PX = 0.3
# Without a baseline, unexplained flow is accumulated, so that slow objects are detected too.
_MAX_RESIDUAL_PX = 2.0
_RESIDUAL_TIME_CONSTANT_S = 2.0
_RESIDUAL_DECAY_PER_PX = 0.2
_MAX_INVERSE_DEPTH = 5.0
# Sizes in image pixels: the centre of an approaching object has no flow, and is filled in.
_MOVING_HOLE_PX, _MOVING_MARGIN_PX = 40, 12
_SPECKLE_PX = 10
_EDGE_PX, _MAX_EDGE_RATIO = 6, 1.3
# A plane's inverse depth equals its mean over a window. Cells below this relative standard
# deviation contribute to the mean.
_PLANE_PX, _MAX_PLANE_DEVIATION, _MAX_NEIGHBOUR_STD = 28, 0.1, 0.2
# The disc around the focus of expansion, which has one independent error per square of this side.
_FOCUS_RADIUS_PX, _FOCUS_CORRELATION_PX = 36, 40
_MAX_FOCUS_DEVIATION, _MIN_FOCUS_INLIER_FRACTION = 0.25, 0.5


class FilterUpdate(NamedTuple):
    """The new state, and its evidence about the poses. NaN means too few samples.

    `moving_mask` is h x w uint8 with values 0 and 1. `outlier_fraction` is the fraction of cells
    with significant parallax that violate the epipolar constraint. `scale_ratio` is the mean
    ratio of measured to predicted inverse depth.
    """

    state: np.ndarray
    moving_mask: np.ndarray
    outlier_fraction: float
    scale_ratio: float


def compute_ray_grid(calibration: Calibration) -> np.ndarray:
    """Return h x w x 3 float32: each cell's ray (u, v) at z = 1, and the local focal length.

    The focal length is in cells per unit of u or v. It is 0 where the rays are invalid.
    """
    rays = calibration.compute_rays()
    if min(rays.shape[:2]) < 2:
        return np.insert(rays, 2, 0, axis=2)
    along_y, along_x = np.gradient(rays, axis=(0, 1))
    spacing = np.linalg.norm([along_x, along_y], axis=3).max(0)
    is_valid = (along_x[..., 0] > 0) & (along_y[..., 1] > 0)
    return np.dstack([rays, is_valid / np.maximum(spacing, np.float32(1e-9))])


def update_depth_state(
    prior: np.ndarray | None,
    flow: FlowEstimate,
    rays: np.ndarray,
    motion: CameraMotion,
    measure: bool = True,
    changed_mask: np.ndarray | None = None,
) -> FilterUpdate:
    """Propagate `prior` from the flow's start to its end and, with `measure`, fuse the parallax.

    The nonzero cells of `changed_mask` (h x w uint8) are treated as moving, whatever their flow.
    """
    if prior is None:
        prior = np.zeros((*flow.error_px.shape, 8), np.float32)
    duration_s = (flow.end_ns - flow.start_ns) / NS_PER_S
    state, moving_mask, *statistics = _update_cells(
        prior,
        flow.displacement_px,
        flow.error_px,
        flow.stride,
        rays,
        motion.to_earlier,
        motion.translation_std_m,
        motion.rotation_std_rad,
        measure,
        motion.has_baseline,
        float(np.exp(-duration_s / _RESIDUAL_TIME_CONSTANT_S)),
    )
    if changed_mask is not None:
        moving_mask |= changed_mask > 0
    if cv2.countNonZero(moving_mask):
        for operation, size_px in (
            (cv2.MORPH_OPEN, _SPECKLE_PX),
            (cv2.MORPH_CLOSE, _MOVING_HOLE_PX),
            (cv2.MORPH_DILATE, 2 * _MOVING_MARGIN_PX),
        ):
            moving_mask = cv2.morphologyEx(
                moving_mask, operation, create_window(size_px, flow.stride)
            )
        state[moving_mask.view(bool), _PRECISION : _COUNT + 1] = 0
    return FilterUpdate(state, moving_mask, *statistics)


@kernel
def fuse_alignment(
    update: FilterUpdate,
    inverse_depth: np.ndarray,
    new_precision: np.ndarray,
    is_mismatch: np.ndarray,
) -> None:
    """Fuse the arrays of a keyframe's `Alignment` into `update.state`, in place."""
    state = update.state
    for y, x in np.ndindex(inverse_depth.shape):
        if is_mismatch[y, x]:
            state[y, x, _MISMATCH] = _MISMATCH_STEP_COUNT
        elif new_precision[y, x] > 0 and not update.moving_mask[y, x]:
            mean, precision, count = _fuse_measurement(
                (state[y, x, _INVERSE_DEPTH], state[y, x, _PRECISION], state[y, x, _COUNT]),
                float(inverse_depth[y, x]),
                float(new_precision[y, x]),
                _MAX_INDEPENDENT_ALIGNMENTS,
            )
            state[y, x, _INVERSE_DEPTH], state[y, x, _PRECISION] = mean, precision
            state[y, x, _COUNT] = count


@kernel
def limit_precision(
    state: np.ndarray, rays: np.ndarray, to_earlier: np.ndarray, rotation_error_rad: np.ndarray
) -> None:
    """Limit each cell's precision, in place, to the effect of a step's rotation error vector."""
    if not rotation_error_rad.any():
        return
    pitch, yaw, roll = rotation_error_rad
    for y, x in np.ndindex(state.shape[:2]):
        u, v = rays[y, x, 0], rays[y, x, 1]
        lever_x = to_earlier[0, 3] - u * to_earlier[2, 3]
        lever_y = to_earlier[1, 3] - v * to_earlier[2, 3]
        radial = u * yaw - v * pitch
        error = (yaw - v * roll + u * radial) * lever_x + (u * roll - pitch + v * radial) * lever_y
        limit = (lever_x**2 + lever_y**2) ** 2 / (error**2 + 1e-30)
        state[y, x, _PRECISION] = min(state[y, x, _PRECISION], limit)


def get_mean(state: np.ndarray) -> np.ndarray:
    """Return each cell's inverse depth, however uncertain."""
    return np.ascontiguousarray(state[..., _INVERSE_DEPTH])


@kernel
def extract_inverse_depth(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse depth or NaN, and a confidence that is 0 where it is NaN."""
    inverse_depth = np.full(state.shape[:2], np.nan, np.float32)
    confidence = np.zeros(state.shape[:2], np.float32)
    for y in range(state.shape[0]):
        for x in range(state.shape[1]):
            mean = state[y, x, _INVERSE_DEPTH]
            margin = mean * np.sqrt(state[y, x, _PRECISION]) * np.float32(MAX_RELATIVE_STD)
            if margin > 1 and state[y, x, _COUNT] >= _MIN_MEASUREMENT_COUNT:
                inverse_depth[y, x], confidence[y, x] = mean, 1 - 1 / margin
    return inverse_depth, confidence


def extract_reliable_depth(
    state: np.ndarray, stride: int, trim_edges: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`extract_inverse_depth` without speckles, and without steep gradients between two depths.

    `trim_edges` also removes the wider band around an edge, over which depth spreads.
    """
    inverse_depth, confidence = extract_inverse_depth(state)
    known = np.fmax(inverse_depth, np.float32(0))
    edge_window, speckle_window = (create_window(size, stride) for size in (_EDGE_PX, _SPECKLE_PX))
    lowest = cv2.erode(np.fmin(inverse_depth, np.float32(np.inf)), edge_window)
    is_kept = cv2.morphologyEx((confidence > 0).view(np.uint8), cv2.MORPH_OPEN, speckle_window)
    known *= is_kept
    is_kept[cv2.dilate(known, edge_window) / _MAX_EDGE_RATIO > lowest] = 0
    if trim_edges:
        window = create_window(_PLANE_PX, stride)
        nearest = cv2.dilate(known, window)
        is_interior = is_kept & _find_planar_cells(state, nearest, window.shape)
        is_kept = cv2.morphologyEx(is_interior, cv2.MORPH_OPEN, speckle_window)
        # A thin obstacle has no interior, so its nearest cells are kept.
        is_thin = known > _MAX_EDGE_RATIO * cv2.dilate(known * is_kept, window)
        is_kept[is_thin & (known > (1 - _MAX_PLANE_DEVIATION) * nearest)] = 1
    return np.where(is_kept, inverse_depth, np.float32(np.nan)), confidence * is_kept


def fill_focus_of_expansion(
    inverse_depth: np.ndarray,
    confidence: np.ndarray,
    state: np.ndarray,
    rays: np.ndarray,
    stride: int,
    translation_m: np.ndarray,
) -> None:
    """Give the cells around the heading their common inverse depth, in place, if they have one.

    There, one cell's parallax is too small. The disc as a whole measures its expansion, which is
    the time to contact, and which an error of the rotation does not affect.
    """
    x_m, y_m, z_m = translation_m.tolist()
    lever_m = np.hypot(x_m - rays[..., 0] * z_m, y_m - rays[..., 1] * z_m)
    disc = np.nonzero(lever_m * rays[..., 2] * stride < _FOCUS_RADIUS_PX * abs(z_m))
    mean, precision = state[disc][:, _INVERSE_DEPTH], state[disc][:, _PRECISION]
    if not (total := precision.sum()) > 0:
        return
    order = mean.argsort()
    median = mean[order[precision[order].cumsum().searchsorted(total / 2)]]
    is_inlier = (np.abs(mean - median) < _MAX_FOCUS_DEVIATION * median) & (precision > 0)
    inlier_total = precision[is_inlier].sum()
    margin = MAX_RELATIVE_STD * median * np.sqrt(inlier_total) * stride / _FOCUS_CORRELATION_PX
    if margin > 1 and inlier_total > _MIN_FOCUS_INLIER_FRACTION * total:
        cells = tuple(axis[is_inlier & (confidence[disc] == 0)] for axis in disc)
        inverse_depth[cells], confidence[cells] = median, 1 - 1 / margin


def _find_planar_cells(state: np.ndarray, nearest: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """`nearest` is the largest inverse depth in each cell's window of `size`."""
    # A distant background has no depth of its own, but is known to be behind a near object.
    weights = (state[..., _PRECISION] * (_MAX_NEIGHBOUR_STD * nearest) ** 2 > 1).astype(np.float32)
    mean = get_mean(state)
    actual, expected = cv2.blur(mean * weights, size), mean * cv2.blur(weights, size)
    is_planar = np.abs(actual - expected) <= _MAX_PLANE_DEVIATION * expected
    return is_planar & (state[..., _MISMATCH] == 0)


def create_window(size_px: int, stride: int) -> np.ndarray:
    """Return a square of ones with an odd side, of about `size_px` on a grid of `stride`."""
    side = size_px // stride // 2 * 2 + 1
    return np.ones((side, side), np.uint8)


@kernel
def _update_cells(
    prior: np.ndarray,
    displacement: np.ndarray,
    error: np.ndarray,
    stride: int,
    rays: np.ndarray,
    to_earlier: np.ndarray,
    translation_std_m: float,
    rotation_std_rad: float,
    measure: bool,
    has_baseline: bool,
    residual_decay: float,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    height, width = error.shape
    state, moving_mask = np.zeros_like(prior), np.zeros((height, width), np.uint8)
    shift_x, shift_y, shift_z = to_earlier[0, 3], to_earlier[1, 3], to_earlier[2, 3]
    process_noise = _PROCESS_NOISE if measure and has_baseline else _UNMEASURED_PROCESS_NOISE
    significant_count = outlier_count = ratio_count = 0
    ratio_sum = 0.0
    for y in range(height):
        for x in range(width):
            from_x, from_y = x - displacement[y, x, 0], y - displacement[y, x, 1]
            u, v, focal_px = rays[y, x, 0], rays[y, x, 1], rays[y, x, 2] * stride
            if not (-0.5 < from_x < width - 0.5 and -0.5 < from_y < height - 0.5 and focal_px > 0):
                continue
            rotated_x, rotated_y, rotated_z = rotate_ray(to_earlier, u, v)
            moved_px = stride * (abs(displacement[y, x, 0]) + abs(displacement[y, x, 1]))

            source_x = min(max(0.0, from_x + prior[y, x, _CARRY_X]), width - 1.0)
            source_y = min(max(0.0, from_y + prior[y, x, _CARRY_Y]), height - 1.0)
            column, row = int(source_x + 0.5), int(source_y + 0.5)
            state[y, x, _CARRY_X], state[y, x, _CARRY_Y] = source_x - column, source_y - row
            mean, precision = prior[row, column, _INVERSE_DEPTH], prior[row, column, _PRECISION]
            count = prior[row, column, _COUNT]
            state[y, x, _MISMATCH] = max(0, prior[row, column, _MISMATCH] - has_baseline)
            residual_x, residual_y = (
                prior[row, column, _RESIDUAL_X],
                prior[row, column, _RESIDUAL_Y],
            )
            mean *= rotated_z / max(0.1, 1 - mean * shift_z)
            growth = (process_noise * moved_px) ** 2 + (mean * translation_std_m) ** 2
            precision /= 1 + precision * mean**2 * growth

            if measure and error[y, x] < np.inf:
                # The earlier ray is parallel to the rotated ray + inverse depth * shift.
                earlier_u, earlier_v = _interpolate_ray(rays, from_x, from_y)
                lever_x, lever_y = shift_x - earlier_u * shift_z, shift_y - earlier_v * shift_z
                parallax_x = earlier_u * rotated_z - rotated_x
                parallax_y = earlier_v * rotated_z - rotated_y
                lever_squared = lever_x**2 + lever_y**2 + 1e-18
                parallax_squared = parallax_x**2 + parallax_y**2
                measured = (lever_x * parallax_x + lever_y * parallax_y) / lever_squared
                noise_px = (
                    _NOISE_FLOOR_PX
                    + _NOISE_PER_ERROR * stride * error[y, x]
                    + _NOISE_PER_DISPLACEMENT * moved_px
                )
                norm_squared = 1 + u * u + v * v
                variance = (noise_px / focal_px) ** 2 + (rotation_std_rad * norm_squared) ** 2
                if has_baseline:
                    variance += (max(0.0, measured, mean) * translation_std_m) ** 2 * norm_squared
                    unexplained = parallax_squared - max(0.0, measured) ** 2 * lever_squared
                    is_outlier = unexplained > _SIGNIFICANT_DEVIATIONS**2 * variance
                    significant_count += parallax_squared > _SIGNIFICANT_DEVIATIONS**2 * variance
                    outlier_count += is_outlier
                    moving_mask[y, x] = is_outlier
                    new_precision = lever_squared / variance
                    if min(precision, new_precision) * (0.25 * mean) ** 2 > 1 and mean > 0:
                        bias = _FLOW_BIAS_PX / focal_px / np.sqrt(lever_squared)
                        nearest = min(measured + bias, max(measured - bias, mean))
                        ratio_sum += min(2.0, max(0.0, nearest / mean))
                        ratio_count += 1
                    if unexplained > _MAX_DEVIATIONS**2 * variance:
                        continue
                    mean, precision, count = _fuse_measurement(
                        (mean, precision, count), measured, new_precision, _MAX_INDEPENDENT_FRAMES
                    )
                    residual_x = residual_y = 0.0
                else:
                    is_known = mean > 0 and precision * (0.25 * mean) ** 2 > 1
                    step_x = parallax_x - is_known * mean * lever_x
                    step_y = parallax_y - is_known * mean * lever_y
                    tolerance = rotation_std_rad * norm_squared + (
                        mean * translation_std_m
                        if is_known
                        else _MAX_INVERSE_DEPTH * np.sqrt(lever_squared)
                    )
                    length = np.sqrt(step_x**2 + step_y**2) + 1e-12
                    gain = focal_px * max(0.0, 1 - tolerance / length)
                    explained_px = max(0.0, moved_px - 1.5 * focal_px * length)
                    decay = 1 / (1 + _RESIDUAL_DECAY_PER_PX * explained_px)
                    residual_x = (residual_x + gain * step_x) * decay
                    residual_y = (residual_y + gain * step_y) * decay
            if residual_x**2 + residual_y**2 > _MAX_RESIDUAL_PX**2:
                moving_mask[y, x] = 1
                limit = min(1.0, 1.5 * _MAX_RESIDUAL_PX / np.sqrt(residual_x**2 + residual_y**2))
                residual_x, residual_y = residual_x * limit, residual_y * limit
            state[y, x, _INVERSE_DEPTH], state[y, x, _PRECISION] = mean, precision
            state[y, x, _COUNT] = count
            state[y, x, _RESIDUAL_X] = residual_x * residual_decay
            state[y, x, _RESIDUAL_Y] = residual_y * residual_decay
    return (
        state,
        moving_mask,
        outlier_count / significant_count if significant_count >= _MIN_SAMPLE_COUNT else np.nan,
        ratio_sum / ratio_count if ratio_count >= _MIN_SAMPLE_COUNT else np.nan,
    )


@kernel
def _fuse_measurement(
    cell: tuple[float, float, float], measured: float, new_precision: float, max_independent: float
) -> tuple[float, float, float]:
    """Return the new mean, precision and count. A contradicting measurement restarts the cell."""
    mean, precision, count = cell
    innovation = (measured - mean) ** 2 * precision * new_precision
    if innovation > _MAX_DEVIATIONS**2 * (precision + new_precision):
        precision, count = 0.0, 0.0
    mean += (measured - mean) * new_precision / (precision + new_precision)
    limit = max_independent * new_precision
    return mean, max(precision, min(precision + new_precision, limit)), count + 1


@kernel
def rotate_ray(transform: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    """Apply the rotation of the 4 x 4 `transform` to (`u`, `v`, 1)."""
    return (
        transform[0, 0] * u + transform[0, 1] * v + transform[0, 2],
        transform[1, 0] * u + transform[1, 1] * v + transform[1, 2],
        transform[2, 0] * u + transform[2, 1] * v + transform[2, 2],
    )


@kernel
def _interpolate_ray(rays: np.ndarray, x: float, y: float) -> tuple[float, float]:
    left, top = min(int(x), rays.shape[1] - 2), min(int(y), rays.shape[0] - 2)
    fraction_x, fraction_y = x - left, y - top
    # Rays are nearly linear in x and y, so the bilinear cross term is negligible.
    u, v = rays[top, left, 0], rays[top, left, 1]
    return (
        u + fraction_x * (rays[top, left + 1, 0] - u) + fraction_y * (rays[top + 1, left, 0] - u),
        v + fraction_x * (rays[top, left + 1, 1] - v) + fraction_y * (rays[top + 1, left, 1] - v),
    )
