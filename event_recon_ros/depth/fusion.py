"""Combines depth from stereo with depth from motion."""

import numpy as np

from event_recon_ros.depth.filter import MAX_RELATIVE_STD
from event_recon_ros.kernels import kernel

_MAX_DEVIATIONS = 2.0


@kernel
def fuse_depths(
    stereo_depth: np.ndarray,
    stereo_confidence: np.ndarray,
    motion_depth: np.ndarray,
    motion_confidence: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse-variance mean and its confidence. All arrays are H x W float32.

    Where the two disagree, stereo is used: it depends neither on poses nor on a static scene.
    """
    depth, confidence = stereo_depth.copy(), stereo_confidence.copy()
    for y, x in np.ndindex(depth.shape):
        if not confidence[y, x] > 0:
            depth[y, x], confidence[y, x] = motion_depth[y, x], motion_confidence[y, x]
        elif motion_confidence[y, x] > 0:
            # Variances are relative, in units of MAX_RELATIVE_STD squared.
            variance = (1 - confidence[y, x]) ** 2
            total_variance = variance + (1 - motion_confidence[y, x]) ** 2
            difference = motion_depth[y, x] / depth[y, x] - 1
            if difference**2 < (_MAX_DEVIATIONS * MAX_RELATIVE_STD) ** 2 * total_variance:
                gain = variance / total_variance
                depth[y, x] *= 1 + gain * difference
                confidence[y, x] = 1 - np.sqrt(variance * (1 - gain))
    return depth, confidence
