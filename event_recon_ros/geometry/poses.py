"""Camera poses and their interpolation."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.time_units import NS_PER_MS

_MAX_GAP_NS = 500 * NS_PER_MS
_MAX_POSES = 1_000_000


@dataclass(frozen=True)
class Pose:
    """At `t` (ns), the 4 x 4 matrix that takes points in the moving frame to the world, in metres.

    `body_frame` names the moving frame when it is not the camera's optical frame. `mount` then
    takes points in the optical frame to that one, if it is known.

    `position_std_m` and `rotation_std_rad` are standard deviations, as in an odometry message's
    covariance. Only their growth over an interval adds to the uncertainty of its motion.
    """

    t: int
    matrix: np.ndarray
    body_frame: str = ""
    mount: np.ndarray | None = None
    world: str = "world"
    position_std_m: float = 0.0
    rotation_std_rad: float = 0.0

    def to_optical_frame(self, mount: np.ndarray | None = None) -> "Pose | None":
        """Return the optical frame's pose, or None if unknown. `mount` overrides `self.mount`."""
        mount = self.mount if mount is None else mount
        if mount is None:
            return None if self.body_frame else self
        return replace(self, matrix=self.matrix @ mount, body_frame="", mount=None)

    def to_quaternion_xyzw(self) -> np.ndarray:
        rotation = cv2.Rodrigues(self.matrix[:3, :3])[0].ravel()
        half_angle = np.linalg.norm(rotation) / 2
        return np.append(rotation / 2 * np.sinc(half_angle / np.pi), np.cos(half_angle))


class AngularVelocity(NamedTuple):
    """A gyroscope's sample at `t` (ns, on the events' clock), about the optical frame's axes."""

    t: int
    rad_per_s: tuple[float, ...]


def build_rigid_transform(position_m: Sequence[float], xyzw: Sequence[float]) -> np.ndarray:
    """Return a 4 x 4 transform. The quaternion is normalized."""
    length = float(np.linalg.norm(xyzw))
    if not (np.isfinite([*position_m, length]).all() and length > 1e-6):
        raise InputError(
            f"position {tuple(position_m)} with quaternion {tuple(xyzw)} is not a valid pose"
        )
    x, y, z, w = np.divide(xyzw, length)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * cross @ (w * np.eye(3) + cross)
    matrix[:3, 3] = position_m
    return matrix


def build_mount_matrix(camera_mount: Sequence[float]) -> np.ndarray | None:
    return build_rigid_transform(camera_mount[:3], camera_mount[3:]) if camera_mount else None


class Trajectory:
    """Interpolates between poses, and extrapolates past the last one, which may be late."""

    def __init__(self) -> None:
        self._poses: list[Pose] = []

    @property
    def last_ns(self) -> int | None:
        return self._poses[-1].t if self._poses else None

    def add(self, pose: Pose) -> None:
        """Append `pose`. An older one is dropped, or restarts the trajectory if it is far older."""
        # One pose stamped in the future must not block all poses up to its stamp.
        if len(self._poses) > 1 and self._poses[-2].t < pose.t < self._poses[-1].t:
            self._poses.pop()
        if self._poses and pose.t <= self._poses[-1].t:
            if self._poses[-1].t - pose.t <= _MAX_GAP_NS:
                return
            self.clear()
        self._poses.append(pose)
        if len(self._poses) > _MAX_POSES:
            del self._poses[: _MAX_POSES // 2]

    def clear(self) -> None:
        self._poses.clear()

    def discard_before(self, t_ns: int) -> None:
        del self._poses[: max(0, self._get_index_after(t_ns) - 2)]

    def interpolate_pose(self, t_ns: int) -> np.ndarray | None:
        """Return the 4 x 4 matrix at `t_ns`, or None in a gap of over `_MAX_GAP_NS`."""
        index = min(self._get_index_after(t_ns), len(self._poses) - 1)
        if index < 1:
            return None
        before, after = self._poses[index - 1 : index + 1]
        if t_ns > after.t:  # two close poses would multiply their noise
            before = self._poses[max(0, min(index, self._get_index_after(2 * after.t - t_ns)) - 1)]
        if max(after.t - self._poses[index - 1].t, t_ns - after.t) > _MAX_GAP_NS:
            return None
        fraction = (t_ns - before.t) / (after.t - before.t)
        rotation = cv2.Rodrigues(before.matrix[:3, :3].T @ after.matrix[:3, :3])[0]
        matrix = before.matrix + fraction * (after.matrix - before.matrix)
        matrix[:3, :3] = before.matrix[:3, :3] @ cv2.Rodrigues(fraction * rotation)[0]
        return matrix

    def _get_index_after(self, t_ns: int) -> int:
        return bisect.bisect_right(self._poses, t_ns, key=lambda pose: pose.t)
