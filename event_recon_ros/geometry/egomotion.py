"""The camera's motion from flow alone, up to scale."""

import cv2
import numpy as np

_SAMPLE_COUNT = 400
_MIN_SAMPLE_COUNT = 30
_MAX_ERROR_PX = 1.0
_HEADING_COUNT = 160
# In a narrow view, rotation resembles translation. Of two equal fits, prefer less rotation.
_ROTATION_PENALTY = 2e-3
_MIN_PARALLAX_PX = 0.15
# A heading must explain the flow this much better than rotation alone does.
_MIN_GAIN_OVER_ROTATION = 2.0


def _sample_hemisphere(count: int) -> np.ndarray:
    """Return evenly spaced unit vectors. A hemisphere suffices: opposite headings fit equally."""
    z = np.linspace(0, 1, count)
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z], 1)


_HEADINGS = _sample_hemisphere(_HEADING_COUNT)


def estimate_egomotion(
    displacement_px: np.ndarray, error_px: np.ndarray, rays: np.ndarray, focal_px: float
) -> np.ndarray:
    """Return the 4 x 4 transform to the earlier camera frame, for a median inverse depth of 1.

    The arrays are those of a `FlowEstimate`, and `rays` (h x w x 2) is on the same grid. The
    translation is zero if the flow shows no parallax, or if too few cells are measured.
    """
    # A model also states a finite error for cells that it only interpolates.
    is_measured = (error_px < _MAX_ERROR_PX) & (error_px <= np.median(error_px))
    points, flow = _sample_flow(displacement_px, is_measured, rays)
    if len(points) < _MIN_SAMPLE_COUNT:
        return np.eye(4)
    u, v = points.T
    rotation_jacobian = np.stack([[-u * v, 1 + u * u, -v], [-1 - v * v, u * v, u]]).transpose(
        2, 0, 1
    )

    weights = np.ones(len(points))
    heading = np.zeros(3)
    for spread in (None, 0.15, 0.04):
        headings = _HEADINGS if spread is None else _sample_nearby_headings(heading, spread)
        heading, rotation, residual = _fit_motion(
            headings, points, flow, rotation_jacobian, weights
        )
        weights = 1 / (1 + (residual / (2 * np.median(residual) + 1e-9)) ** 2)

    lever = heading[:2] - points * heading[2]
    parallax = ((flow - rotation_jacobian @ rotation) * lever).sum(1)
    scale = np.median(parallax / ((lever**2).sum(1) + 1e-9))
    pure_rotation = np.linalg.lstsq(rotation_jacobian.reshape(-1, 3), flow.ravel(), rcond=None)[0]
    rotation_residual = np.linalg.norm(flow - rotation_jacobian @ pure_rotation, axis=1).mean()
    if rotation_residual < max(
        _MIN_PARALLAX_PX / focal_px, _MIN_GAIN_OVER_ROTATION * residual.mean()
    ):
        rotation, scale = pure_rotation, 0
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = cv2.Rodrigues(rotation)[0], heading * scale
    return transform


def _sample_flow(
    displacement_px: np.ndarray, valid_mask: np.ndarray, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return n x 2 rays of valid cells, and the difference from each to its earlier ray."""
    height, width = valid_mask.shape
    stride = max(1, int(np.sqrt(np.count_nonzero(valid_mask) / _SAMPLE_COUNT)))
    y, x = np.multiply(np.nonzero(valid_mask[::stride, ::stride]), stride)
    earlier = (np.stack([x, y], 1) - displacement_px[y, x]).astype(np.float32)
    inside = ((earlier >= 0) & (earlier <= [width - 1, height - 1])).all(1)
    points = rays[y[inside], x[inside]].astype(float)
    if not len(points):
        return points, points
    return points, cv2.remap(rays, earlier[None, inside], None, cv2.INTER_LINEAR)[0] - points  # type: ignore[call-overload]


def _sample_nearby_headings(heading: np.ndarray, spread: float) -> np.ndarray:
    first, second = np.linalg.svd(heading[None])[2][1:]
    steps = np.linspace(-spread, spread, 5)
    nearby = (heading + steps[:, None, None] * first + steps[:, None] * second).reshape(-1, 3)
    return nearby / np.linalg.norm(nearby, axis=1, keepdims=True)


def _fit_motion(
    headings: np.ndarray,
    points: np.ndarray,
    flow: np.ndarray,
    rotation_jacobian: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimize the flow perpendicular to the parallax, which does not depend on depth."""
    lever_x = headings[:, :1] - headings[:, 2:] * points[:, 0]
    lever_y = headings[:, 1:2] - headings[:, 2:] * points[:, 1]
    scales = weights / (lever_x**2 + lever_y**2 + 1e-4)
    along_x, along_y = np.concatenate([rotation_jacobian, flow[..., None]], 2).transpose(1, 0, 2)

    def compute_moments(scale: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (scale @ (first[:, :, None] * second[:, None]).reshape(-1, 16)).reshape(-1, 4, 4)

    mixed = compute_moments(scales * lever_x * lever_y, along_x, along_y)
    normal = (
        compute_moments(scales * lever_x**2, along_y, along_y) - mixed - mixed.transpose(0, 2, 1)
    )
    normal += compute_moments(scales * lever_y**2, along_x, along_x)
    damped = normal[:, :3, :3] + _ROTATION_PENALTY * weights.sum() * np.eye(3)
    rotations = np.linalg.solve(damped, normal[:, :3, 3:])[..., 0]
    best = np.argmin(normal[:, 3, 3] - (rotations * normal[:, :3, 3]).sum(1))
    residual_x, residual_y = (flow - rotation_jacobian @ rotations[best]).T
    perpendicular = np.abs(lever_x[best] * residual_y - lever_y[best] * residual_x)
    return headings[best], rotations[best], perpendicular * np.sqrt(scales[best] / weights)
