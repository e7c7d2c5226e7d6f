"""The rectification of a pair of cameras."""

from dataclasses import dataclass

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.geometry.calibration import Calibration

_MIN_BASELINE_M = 1e-4
# The cosine of the smallest angle between the baseline and the viewing direction.
_MAX_BASELINE_COSINE = 0.7


@dataclass(frozen=True)
class StereoRig:
    """Two virtual pinhole cameras with equal `calibration`, `baseline_m` apart along their x axis.

    The 3 x 3 rotations map each real camera's frame to its virtual one, like `CameraInfo.r`.
    """

    calibration: Calibration
    baseline_m: float
    left_rotation: np.ndarray
    right_rotation: np.ndarray

    @property
    def right_projection(self) -> np.ndarray:
        """The right camera's 3 x 4 `CameraInfo.p`. The left one is `calibration.projection`."""
        projection = self.calibration.projection
        projection[0, 3] = -self.calibration.fx * self.baseline_m
        return projection


def build_stereo_rig(left: Calibration, right: Calibration) -> StereoRig:
    """Return a rig with the left camera's size, focal length and principal point."""
    if (to_left := right.to_left_camera) is None:
        raise InputError(
            "stereo needs the baseline: set calibration to a Kalibr or DSEC file of both cameras, "
            "or set the right camera's Calibration.to_left_camera"
        )
    baseline_m = float(np.linalg.norm(to_left[:3, 3]))
    forward = to_left[:3, 2] + (0, 0, 1)
    forward /= np.linalg.norm(forward)
    x_axis = to_left[:3, 3] / max(baseline_m, _MIN_BASELINE_M)
    if not (baseline_m >= _MIN_BASELINE_M and abs(x_axis @ forward) < _MAX_BASELINE_COSINE):
        raise InputError(
            f"stereo needs cameras side by side, but the right one is at {to_left[:3, 3]} m "
            "in the left one's optical frame"
        )
    y_axis = np.cross(forward, x_axis)
    y_axis /= np.linalg.norm(y_axis)
    rotation = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
    calibration = Calibration(left.width, left.height, left.fx, left.fx, left.cx, left.cy)
    return StereoRig(calibration, baseline_m, rotation, rotation @ to_left[:3, :3])
