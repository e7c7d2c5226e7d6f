"""The camera's motion over an interval, with its uncertainty, from poses that may be faulty."""

from typing import NamedTuple

import cv2
import numpy as np

from event_recon_ros.geometry.poses import Pose, Trajectory
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

# Identical poses over a shorter time are one measurement republished, not a standstill.
_MAX_REPEAT_NS = 150 * NS_PER_MS
# The default uncertainty of translation and rotation: a drift per second, and a scale error.
_DRIFT_RATES = np.array([0.007, 0.002])
_SCALE_ERRORS = np.array([0.02, 0.03])
_MIN_BASELINE_DEVIATIONS = 4.0
_STATIONARY_DEVIATIONS = 1.5
_MIN_CLOCK_SHIFT_NS = 30 * NS_PER_MS
# Drift and clock errors are the same in consecutive steps, so the filter must not average them out.
_SYSTEMATIC_VARIANCE_WEIGHT = 3.0
_VISIBLE_MOTION = np.array([0.02, 0.01])
_JITTER_MARGIN_NS = 20 * NS_PER_MS
_JITTER_MARGIN_POSES = 2
# Over a longer time, real motion departs from constant acceleration.
_MAX_JITTER_SPAN_NS = 50 * NS_PER_MS


class CameraMotion(NamedTuple):
    """`to_earlier` (4 x 4) maps points from the camera frame at an interval's end to its start."""

    to_earlier: np.ndarray
    translation_std_m: float = 0.0
    rotation_std_rad: float = 0.0
    is_stationary: bool = False

    @property
    def baseline_m(self) -> float:
        return float(np.linalg.norm(self.to_earlier[:3, 3]))

    @property
    def has_baseline(self) -> bool:
        """Whether the translation is large enough, relative to its uncertainty, to triangulate."""
        return self.baseline_m > _MIN_BASELINE_DEVIATIONS * self.translation_std_m

    @property
    def changes_view(self) -> bool:
        """Whether the motion is certain, and large enough to shift a typical scene by pixels."""
        stds = np.array([self.translation_std_m, self.rotation_std_rad])
        limits = np.maximum(_MIN_BASELINE_DEVIATIONS * stds, _VISIBLE_MOTION)
        return bool((_compute_norms(compute_twist(self.to_earlier)) > limits).any())


class Rotation(NamedTuple):
    """The 3 x 3 rotation of a `CameraMotion`, from a source other than the poses."""

    to_earlier: np.ndarray
    std_rad: float


def compute_twist(transform: np.ndarray) -> np.ndarray:
    """Return a 4 x 4 transform's translation, followed by its rotation vector."""
    return np.append(transform[:3, 3], cv2.Rodrigues(transform[:3, :3])[0])


class PoseHistory(Trajectory):
    """A trajectory without republished poses. All times are on the poses' clock."""

    def __init__(self) -> None:
        super().__init__()
        self._repeat_start_ns = 0

    def add(self, pose: Pose) -> None:
        if not self._poses or not np.array_equal(pose.matrix, self._poses[-1].matrix):
            self._repeat_start_ns = pose.t
        elif 0 <= pose.t - self._repeat_start_ns <= _MAX_REPEAT_NS:
            return
        super().add(pose)

    def estimate_motion(
        self, start_ns: int, end_ns: int, time_std_s: float, rotation: Rotation | None = None
    ) -> CameraMotion | None:
        """Return the motion, or None without poses. `time_std_s` is the clock's uncertainty.

        `rotation` replaces that of the poses, with their jitter and their clock error.
        """
        if (to_earlier := self.compute_transform(start_ns, end_ns)) is None:
            return None
        twist, duration_s = compute_twist(to_earlier), (end_ns - start_ns) / NS_PER_S
        first_ns = max(start_ns, end_ns - _MAX_JITTER_SPAN_NS) - _JITTER_MARGIN_NS
        poses = self._get_poses(first_ns, end_ns + _JITTER_MARGIN_NS, _JITTER_MARGIN_POSES)
        jitter_variance = _measure_jitter(poses) ** 2
        variance = (_DRIFT_RATES * duration_s) ** 2
        magnitudes = _compute_norms(twist)
        stationary_limits = _STATIONARY_DEVIATIONS**2 * (variance + jitter_variance)
        is_stationary = bool((magnitudes**2 < stationary_limits).all())

        # Most of a pose's error is shared with its neighbours, and cancels in their motion. So does
        # the position error that accumulates because the heading is uncertain.
        first, last = (
            np.array([pose.position_std_m, pose.rotation_std_rad]) for pose in (poses[0], poses[-1])
        )
        growth = np.abs(last - first) * (end_ns - start_ns) / (poses[-1].t - poses[0].t)
        growth[0] = max(0, growth[0] - last[1] * magnitudes[0])
        variance += _SYSTEMATIC_VARIANCE_WEIGHT * growth**2
        variance += (_SCALE_ERRORS * magnitudes) ** 2
        # A clock error matters in proportion to the change in velocity. Later poses may be missing.
        shift_ns = max(_MIN_CLOCK_SHIFT_NS, round(time_std_s * NS_PER_S))
        has_later_poses = end_ns + shift_ns <= self._poses[-1].t
        clock_variance = np.zeros(2)
        for offset_ns in (-shift_ns, shift_ns if has_later_poses else -2 * shift_ns):
            shifted = self.compute_transform(start_ns + offset_ns, end_ns + offset_ns)
            if shifted is not None:
                change = _compute_norms(compute_twist(shifted) - twist) ** 2 - 4 * jitter_variance
                scale = (time_std_s * NS_PER_S / offset_ns) ** 2
                clock_variance = np.maximum(clock_variance, scale * change)
        sampling_variance = jitter_variance + _SYSTEMATIC_VARIANCE_WEIGHT * clock_variance
        if rotation:
            to_earlier[:3, :3] = rotation.to_earlier
            sampling_variance[1] = _SYSTEMATIC_VARIANCE_WEIGHT * rotation.std_rad**2
        translation_std_m, rotation_std_rad = np.sqrt(variance + sampling_variance).tolist()
        return CameraMotion(to_earlier, translation_std_m, rotation_std_rad, is_stationary)

    def integrate_twists(self, start_ns: int, end_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return n stamps around an interval, and n x 6 cumulative twists in the camera's frame."""
        poses = self._get_poses(start_ns, end_ns, 1)
        matrices = np.array([pose.matrix for pose in poses])
        steps = _compute_small_twists(matrices[:-1], matrices[1:])
        return np.array([pose.t for pose in poses]), np.insert(steps.cumsum(0), 0, 0, axis=0)

    def compute_transform(self, start_ns: int, end_ns: int) -> np.ndarray | None:
        """Return `CameraMotion.to_earlier`, or None without poses."""
        start, end = self.interpolate_pose(start_ns), self.interpolate_pose(end_ns)
        return None if start is None or end is None else np.linalg.inv(start) @ end

    def _get_poses(self, start_ns: int, end_ns: int, margin_count: int) -> list[Pose]:
        end = min(len(self._poses), self._get_index_after(end_ns) + margin_count)
        start = min(self._get_index_after(start_ns) - margin_count, end - 2 * margin_count)
        return self._poses[max(0, start) : end]


def _measure_jitter(poses: list[Pose]) -> np.ndarray:
    """Return the largest translation and rotation residuals from constant acceleration.

    Noise, jumps, stalls and wrong stamps all increase them.
    """
    if len(poses) < 4:
        return np.zeros(2)
    matrices, middle = np.array([pose.matrix for pose in poses]), len(poses) // 2
    twists = _compute_small_twists(matrices[middle], matrices)
    design = np.vander(np.array([pose.t - poses[middle].t for pose in poses]) / NS_PER_S, 3)
    return _compute_norms(twists - design @ np.linalg.lstsq(design, twists, rcond=None)[0]).max(0)


def _compute_small_twists(origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A batched `compute_twist` of each target in its origin's frame, for small rotations."""
    relative = origins[..., :3, :3].swapaxes(-1, -2) @ (targets - origins)[..., :3, :]
    rotations = (relative[:, [2, 0, 1], [1, 2, 0]] - relative[:, [1, 2, 0], [2, 0, 1]]) / 2
    return np.hstack([relative[:, :, 3], rotations])


def _compute_norms(twists: np.ndarray) -> np.ndarray:
    return np.linalg.norm(twists.reshape(*twists.shape[:-1], 2, 3), axis=-1)
