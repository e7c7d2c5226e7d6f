"""Detects a rotation that the poses do not report, from offsets across the epipolar lines.

During sideways motion, a yaw drift mostly resembles a different depth. It differs by a small
vertical offset in the image's corners, which is measurable over a keyframe's baseline.
"""

from typing import NamedTuple

import numpy as np

from event_recon_ros.depth.camera_motion import CameraMotion
from event_recon_ros.depth.keyframe import Alignment
from event_recon_ros.kernels import kernel

_SAMPLE_SPACING_PX = 12
# The alignments within `_CORRELATION_S` count as one.
_TIME_CONSTANT_S, _CORRELATION_S = 1.0, 0.04
_PRIOR_STD_RAD_PER_S, _HEADING_STD_RAD = 0.1, 0.03
# An error of the calibration resembles a drift of up to this fraction of the parallax.
_SYSTEMATIC_ERROR = 0.08
# Errors persist longer than `_CORRELATION_S`, so the significance threshold rises with time.
_OBSERVED_TIMES_S, _MIN_DEVIATIONS = (0.15, 0.65), (2.0, 4.5)
# A drift is detectable after either.
_MIN_PARALLAX_RAD, _MIN_OBSERVED_S = 0.04, 0.3


class RotationDrift(NamedTuple):
    """`rad_per_s` is the significant part of the drift's rotation vector, in the optical frame.

    `is_checked` once the alignments, over `observed_s`, suffice to detect a drift.
    `equations` (3 x 4) holds the accumulated normal equations of the drift.
    """

    equations: np.ndarray = np.zeros((3, 4))
    rad_per_s: np.ndarray = np.zeros(3)
    observed_s: float = 0.0
    is_checked: bool = False


def update_rotation_drift(
    prior: RotationDrift,
    alignment: Alignment,
    rays: np.ndarray,
    stride: int,
    motion: CameraMotion,
    age_s: float,
    step_s: float,
) -> RotationDrift:
    """Add an alignment with a keyframe of `age_s`, `step_s` after that of `prior`."""
    spacing = max(1, _SAMPLE_SPACING_PX // stride)
    normal, parallax_rad = _sum_normal_equations(alignment, rays, spacing, motion.to_earlier[:3, 3])
    # An error of the heading is eliminated, so that it is not taken for a rotation.
    heading_normal = normal[4:, 4:] + np.eye(3) / _HEADING_STD_RAD**2
    reduced = normal[:3, :4] - normal[:3, 4:] @ np.linalg.solve(heading_normal, normal[4:, :4])
    reduced *= np.array([age_s, age_s, age_s, 1]) * age_s * min(1, step_s / _CORRELATION_S)
    equations = prior.equations * np.exp(-step_s / _TIME_CONSTANT_S) + reduced
    covariance = np.linalg.inv(equations[:, :3] + np.eye(3) / _PRIOR_STD_RAD_PER_S**2)
    drift = covariance @ equations[:, 3]
    observed_s = prior.observed_s + step_s
    deviations = np.interp(observed_s, _OBSERVED_TIMES_S, _MIN_DEVIATIONS)
    variance = covariance.diagonal() + (motion.rotation_std_rad / age_s) ** 2
    threshold = deviations**2 * variance + (_SYSTEMATIC_ERROR * parallax_rad / age_s) ** 2
    is_checked = (
        prior.is_checked or parallax_rad > _MIN_PARALLAX_RAD or observed_s > _MIN_OBSERVED_S
    )
    return RotationDrift(equations, drift * (drift**2 > threshold), observed_s, is_checked)


@kernel
def _sum_normal_equations(
    alignment: Alignment, rays: np.ndarray, spacing: int, shift: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return 7 x 7 products of the rotation's Jacobian, the offset and the heading's Jacobian.

    Also return the mean parallax in radians.
    """
    normal, baseline_m = np.zeros((7, 7)), np.sqrt((shift**2).sum())
    parallax_sum_rad, count = 0.0, 0
    for y in range(spacing // 2, rays.shape[0], spacing):
        for x in range(spacing // 2, rays.shape[1], spacing):
            if not alignment.offset_precision[y, x] > 0:
                continue
            u, v, offset = rays[y, x, 0], rays[y, x, 1], float(alignment.offset_rad[y, x])
            lever_x, lever_y = shift[0] - u * shift[2], shift[1] - v * shift[2]
            lever = np.sqrt(lever_x**2 + lever_y**2) + 1e-9
            across_x, across_y = -lever_y / lever, lever_x / lever
            radial, gain = u * across_x + v * across_y, alignment.inverse_depth[y, x] * baseline_m
            terms = (
                -across_y - v * radial,
                across_x + u * radial,
                u * across_y - v * across_x,
                offset * np.float64(1),
                gain * across_x,
                gain * across_y,
                -gain * radial,
            )
            # The weight limits the influence of false matches.
            weight = 1 / (1 / alignment.offset_precision[y, x] + offset**2 / 4)
            for row in range(7):
                for column in range(7):
                    normal[row, column] += weight * terms[row] * terms[column]
            parallax_sum_rad += alignment.inverse_depth[y, x] * lever
            count += 1
    return normal, parallax_sum_rad / max(1, count)
