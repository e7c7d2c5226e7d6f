"""The camera's rotation from a gyroscope, whose bias is measured against the poses."""

import cv2
import numpy as np

from event_recon_ros.depth.camera_motion import PoseHistory, Rotation
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_STORAGE_INTERVAL_NS = 4 * NS_PER_MS
_MAX_GAP_NS = 50 * NS_PER_MS
_MAX_EXTRAPOLATION_NS = 15 * NS_PER_MS
_MIN_FIT_S, _MAX_FIT_NS = 0.25, 2 * NS_PER_S
_FIT_INTERVAL_NS = 125 * NS_PER_MS
# The poses' rotation has one independent error in this time.
_CORRELATION_S = 0.1
# A gyroscope that differs from the poses by more has wrong axes or units.
_MAX_BIAS_RAD_PER_S, _MAX_RESIDUAL_RAD = 0.1, 0.02


class Gyroscope:
    """Integrates angular velocities. All times are on the events' clock."""

    def __init__(self) -> None:
        self._orientations, self._orientation = PoseHistory(), np.eye(4)
        self._previous: AngularVelocity | None = None
        self._first_ns = self._stored_ns = self._fitted_ns = 0
        self._bias: tuple[np.ndarray, float] | None = None

    def add(self, sample: AngularVelocity) -> None:
        """Add samples in time order. A gap or a step back in time restarts the integration."""
        previous = self._previous
        if not np.isfinite(sample.rad_per_s).all() or (previous and sample.t == previous.t):
            return
        self._previous = sample
        if previous and 0 < sample.t - previous.t <= _MAX_GAP_NS:
            mean_rad_per_s = np.add(previous.rad_per_s, sample.rad_per_s) / 2
            step = cv2.Rodrigues(mean_rad_per_s * (sample.t - previous.t) / NS_PER_S)[0]
            self._orientation[:3, :3] = self._orientation[:3, :3] @ step
            if sample.t - self._stored_ns < _STORAGE_INTERVAL_NS:
                return
        else:
            self._orientations.clear()
            self._first_ns, self._bias = sample.t, None
        self._stored_ns = sample.t
        self._orientations.add(Pose(sample.t, self._orientation.copy()))

    def discard_before(self, t_ns: int) -> None:
        self._orientations.discard_before(t_ns)

    def measure_rotation(
        self, start_ns: int, end_ns: int, poses: PoseHistory, pose_offset_ns: int
    ) -> Rotation | None:
        """Return None without samples over the interval, or if they contradict `poses`."""
        last_ns = self._orientations.last_ns
        if last_ns is None or start_ns < self._first_ns or end_ns > last_ns + _MAX_EXTRAPOLATION_NS:
            return None
        if abs(end_ns - self._fitted_ns) >= _FIT_INTERVAL_NS:
            self._fitted_ns, self._bias = end_ns, self._fit_bias(end_ns, poses, pose_offset_ns)
        to_earlier = self._orientations.compute_transform(start_ns, end_ns)
        if self._bias is None or to_earlier is None:
            return None
        (bias_rad_per_s, std_rad_per_s), duration_s = self._bias, (end_ns - start_ns) / NS_PER_S
        correction = cv2.Rodrigues(-bias_rad_per_s * duration_s)[0]
        return Rotation(to_earlier[:3, :3] @ correction, std_rad_per_s * duration_s)

    def _fit_bias(
        self, end_ns: int, poses: PoseHistory, offset_ns: int
    ) -> tuple[np.ndarray, float] | None:
        """Return the slope of the gyroscope's angles minus the poses', and its uncertainty."""
        start_ns = end_ns - _MAX_FIT_NS
        own_ns, own_twists = self._orientations.integrate_twists(start_ns, end_ns)
        pose_ns, pose_twists = poses.integrate_twists(start_ns + offset_ns, end_ns + offset_ns)
        own_s, pose_s = (own_ns - end_ns) / NS_PER_S, (pose_ns - offset_ns - end_ns) / NS_PER_S
        is_covered = (pose_s >= own_s[0]) & (pose_s <= own_s[-1])
        times_s = pose_s[is_covered]
        if len(times_s) < 4 or (span_s := times_s[-1] - times_s[0]) < _MIN_FIT_S:
            return None
        angles = np.transpose([np.interp(times_s, own_s, axis) for axis in own_twists.T[3:]])
        differences, design = angles - pose_twists[is_covered, 3:], np.vander(times_s, 2)
        line = np.linalg.lstsq(design, differences, rcond=None)[0]
        residual_rad = (differences - design @ line).std(0).max()
        if np.abs(line[0]).max() > _MAX_BIAS_RAD_PER_S or residual_rad > _MAX_RESIDUAL_RAD:
            return None
        return line[0], float(residual_rad * np.sqrt(12 * _CORRELATION_S / span_s**3))
