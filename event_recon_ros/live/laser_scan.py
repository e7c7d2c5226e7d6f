"""Projects depth onto a horizontal plane, as a planar laser scanner would measure it."""

from typing import NamedTuple

import numpy as np

from event_recon_ros.node_options import NodeOptions

ANGLE_INCREMENT_RAD = float(np.radians(0.5))
_HALF_BIN_COUNT = 180


class ScanFrame(NamedTuple):
    """A frame at the camera's centre, with x forward and z up.

    The 3 x 3 `rotation` takes points in this frame to the optical frame.
    """

    frame_id: str
    rotation: np.ndarray


def compute_scan_rotation(up: np.ndarray | None) -> np.ndarray:
    """`up` is a unit vector in the optical frame. None is that of a level camera."""
    level_up = np.array([0.0, -1.0, 0.0])
    up = level_up if up is None else up
    left = np.cross(up, (0, 0, 1))
    if np.linalg.norm(left) < 1e-3:  # the optical axis is vertical: the image's top is forward
        left = np.cross(up, level_up)
    left /= np.linalg.norm(left)
    return np.column_stack([np.cross(left, up), left, up])


def compute_scan_ranges(
    points: np.ndarray, rotation: np.ndarray, options: NodeOptions
) -> np.ndarray:
    """Return the nearest range (m) of N x 3 optical-frame `points` per bearing, -90° to +90°.

    As in REP 117, NaN is unknown, -inf is below `scan_min_range` and +inf above `scan_max_range`.
    """
    x, y, z = (points @ rotation.astype(np.float32)).T
    is_included = (x > 0) & (z >= options.scan_min_height) & (z <= options.scan_max_height)
    x, y = x[is_included], y[is_included]
    indices = np.rint(np.arctan2(y, x) / ANGLE_INCREMENT_RAD).astype(int) + _HALF_BIN_COUNT
    ranges = np.full(2 * _HALF_BIN_COUNT + 1, np.inf, np.float32)
    np.minimum.at(ranges, indices, np.hypot(x, y))
    ranges[np.isinf(ranges)] = np.nan
    ranges[ranges > options.scan_max_range] = np.inf
    ranges[ranges < options.scan_min_range] = -np.inf
    return ranges
