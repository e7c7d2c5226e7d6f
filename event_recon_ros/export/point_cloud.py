"""Converts depth images to point clouds."""

from functools import lru_cache

import numpy as np

from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.image_ops import to_gray_uint8
from event_recon_ros.results import Result

POINT_FIELDS = ("x", "y", "z", "intensity")
_compute_cached_rays = lru_cache(maxsize=1)(Calibration.compute_rays)


def to_points(result: Result) -> np.ndarray:
    """Return N x 4 float32 `POINT_FIELDS` for the finite depths, in metres in the optical frame."""
    if result.depth is None or result.calibration is None:
        return np.empty((0, len(POINT_FIELDS)), np.float32)
    indices = np.flatnonzero(np.isfinite(result.depth))
    points = np.empty((len(indices), len(POINT_FIELDS)), np.float32)
    points[:, 2] = depth_m = result.depth.take(indices)
    rays = _compute_cached_rays(result.calibration).reshape(-1, 2).take(indices, 0)
    # Column by column: NumPy is slow where the innermost axis is short.
    points[:, 0], points[:, 1] = rays[:, 0] * depth_m, rays[:, 1] * depth_m
    points[:, 3] = to_gray_uint8(result.image).take(indices)
    return points
