"""The transforms of `/tf` and `/tf_static`, from which a moving camera's poses are composed."""

from typing import NamedTuple

import numpy as np

from event_recon_ros.geometry.poses import Pose, Trajectory
from event_recon_ros.time_units import NS_PER_S

_HISTORY_NS = 2 * NS_PER_S


class _Link(NamedTuple):
    parent: str
    transform: np.ndarray | Trajectory


class TransformBuffer:
    """Matrices are 4 x 4, and take points in the child frame to the parent frame."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}

    def has_frame(self, frame: str) -> bool:
        """Whether `frame` has a parent."""
        return frame in self._links

    def add(self, parent: str, child: str, matrix: np.ndarray, t_ns: int | None = None) -> None:
        """Add a transform at `t_ns`, or a static one."""
        parent, child = parent.strip("/"), child.strip("/")
        if t_ns is None:
            self._links[child] = _Link(parent, matrix)
            return
        link = self._links.get(child)
        if link and link.parent == parent and isinstance(link.transform, Trajectory):
            trajectory = link.transform
        else:
            trajectory = Trajectory()
            self._links[child] = _Link(parent, trajectory)
        trajectory.add(Pose(t_ns, matrix))
        trajectory.discard_before(t_ns - _HISTORY_NS)

    def lookup_latest_pose(self, frame: str, fixed_frame: str) -> Pose | None:
        """Return the pose of `frame` at the latest time that all of its moving links have reached.

        The pose is in `fixed_frame` if that is an ancestor, and otherwise in the root frame.
        The result is None if no link moves.
        """
        transforms: list[np.ndarray | Trajectory] = []
        # The length check ends the walk if the frames form a cycle.
        while frame != fixed_frame and frame in self._links and len(transforms) < len(self._links):
            frame, transform = self._links[frame]
            transforms.append(transform)
        times_ns = [item.last_ns or 0 for item in transforms if isinstance(item, Trajectory)]
        if not times_ns:
            return None
        t_ns, matrix = min(times_ns), np.eye(4)
        for item in transforms:
            step = item.interpolate_pose(t_ns) if isinstance(item, Trajectory) else item
            if step is None:
                return None
            matrix = step @ matrix
        return Pose(t_ns, matrix, world=frame)
