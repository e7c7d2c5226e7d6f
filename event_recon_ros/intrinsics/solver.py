"""Fits a `plumb_bob` camera to views of a board, and estimates the uncertainty of the fit.

`cv2.calibrateCamera` has no robust loss, cannot fit the tags' size, and assumes independent errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.intrinsics.board import View

# The parameters are fx, fy, cx, cy, k1, k2, p1, p2, the tags' dilation in pixels and their size in
# grid cells. Reconstruction shifts edges towards the dark or the bright side, and one pixel of
# dilation that is not modelled changes the focal length by 1.6 % at 346 x 260.
_PARAMETER_COUNT = 10
_INITIAL_TAG_SIZE = 0.77
_MAX_ITERATION_COUNT = 60
_CONVERGED_STEP = 1e-3
# Keeps the normal equations invertible: a checkerboard does not constrain the tags' size.
_DAMPING = 1e-9
# Errors are correlated within a view and between consecutive views, but little between blocks.
_BLOCK_COUNT = 20


@dataclass(frozen=True)
class CameraFit:
    """`std_px` is the standard deviation of fx, fy, cx and cy.

    For each view, `errors_px` has the reprojection error of each corner, and `normals` the board's
    unit normal in the optical frame.
    """

    calibration: Calibration
    std_px: np.ndarray
    views: Sequence[View]
    errors_px: Sequence[np.ndarray]
    normals: np.ndarray

    @property
    def rms_error_px(self) -> float:
        return float(np.sqrt(np.mean(np.concatenate(self.errors_px) ** 2)))


def fit_camera(views: Sequence[View], width: int, height: int) -> CameraFit | None:
    """Minimize a Cauchy loss by Gauss-Newton over `views` in time order. None if it diverges."""
    parameters = np.array(
        [width, width, (width - 1) / 2, (height - 1) / 2, 0, 0, 0, 0, 0, _INITIAL_TAG_SIZE], float
    )
    try:
        poses = np.array([_estimate_pose(view, parameters) for view in views])
        for _ in range(_MAX_ITERATION_COUNT):
            linearized = [_linearize(v, parameters, p) for v, p in zip(views, poses, strict=True)]
            reduced, pose_solutions = _eliminate_poses(
                list(map(_average_along_sides, views, linearized))
            )
            step = _solve_step(reduced.sum(0))
            # Limit the change of the focal length, since the initial guess may be far off.
            fraction = 1 / max(1, 5 * np.abs(step[:2] / parameters[:2]).max())
            parameters += fraction * step
            poses += fraction * (pose_solutions[..., -1] - pose_solutions[..., :-1] @ step)
            if np.abs(step).max() < _CONVERGED_STEP:
                break
        std_px = _estimate_std(reduced)[:4]
    except (np.linalg.LinAlgError, cv2.error):
        return None
    if not np.isfinite([*parameters, *std_px]).all():
        return None
    fx, fy, cx, cy, *distortion, _, _ = parameters.tolist()
    calibration = Calibration(width, height, fx, fy, cx, cy, distortion=tuple(distortion))
    normals = np.array([cv2.Rodrigues(pose[:3])[0][:, 2] for pose in poses])
    return CameraFit(calibration, std_px, views, list(map(_compute_errors, linearized)), normals)


def _build_matrix(parameters: np.ndarray) -> np.ndarray:
    return Calibration(0, 0, *parameters[:4]).matrix


def _estimate_pose(view: View, parameters: np.ndarray) -> np.ndarray:
    points, matrix = view.compute_board_points(parameters[-1]), _build_matrix(parameters)
    _, rotation, translation = cv2.solvePnP(points, view.pixels, matrix, parameters[4:8])
    return np.append(rotation, translation)


def _linearize(view: View, parameters: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return 2N x 17: the Jacobian for the pose and the parameters, then the residual."""
    points, matrix = view.compute_board_points(parameters[-1]), _build_matrix(parameters)
    projected, jacobian = cv2.projectPoints(points, pose[:3], pose[3:], matrix, parameters[4:8])
    directions = view.offsets @ cv2.Rodrigues(pose[:3])[0][:, :2].T
    by_tag_size = (jacobian[:, 3:6] * directions.repeat(2, 0)).sum(1)
    dilations = _compute_dilations(view)
    residuals = view.pixels - parameters[-2] * dilations - projected.reshape(-1, 2)
    return np.column_stack([jacobian[:, :14], dilations.ravel(), by_tag_size, residuals.ravel()])


def _compute_dilations(view: View) -> np.ndarray:
    """Return each corner's displacement if its tag grows by one pixel on every side."""
    if view.side_normals is None:
        return np.zeros_like(view.pixels)
    normals = view.side_normals.reshape(-1, 4, 2)
    previous = np.roll(normals, 1, axis=1)
    return ((normals + previous) / (1 + (normals * previous).sum(2, keepdims=True))).reshape(-1, 2)


def _average_along_sides(view: View, system: np.ndarray) -> np.ndarray:
    """For tags, keep one row for each side: its mean offset along its normal.

    The sides' directions are biased in a blurred image, and would shorten the focal length.
    """
    if view.side_normals is None:
        return system
    corners = system.reshape(-1, 4, 2, system.shape[1])
    midpoints = (corners + np.roll(corners, -1, axis=1)) / 2
    return (midpoints * view.side_normals.reshape(-1, 4, 2, 1)).sum(2).reshape(-1, system.shape[1])


def _compute_errors(system: np.ndarray) -> np.ndarray:
    """Return the norm of each pair of residuals, in pixels."""
    return np.hypot(*system[:, -1].reshape(-1, 2).T)


def _eliminate_poses(linearized: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each view's Schur complement (10 x 11) and pose solution (6 x 11), residual last."""
    errors_px = list(map(_compute_errors, linearized))
    scale_px = 2 * np.median(np.concatenate(errors_px)) + 1e-6
    products = np.array(
        [
            system.T / (1 + (errors / scale_px) ** 2).repeat(2) @ system
            for system, errors in zip(linearized, errors_px, strict=True)
        ]
    )
    pose_solutions = np.linalg.solve(products[:, :6, :6], products[:, :6, 6:])
    return products[:, 6:-1, 6:] - products[:, 6:-1, :6] @ pose_solutions, pose_solutions


def _solve_step(system: np.ndarray) -> np.ndarray:
    return np.linalg.solve(system[:, :-1] + _DAMPING * np.eye(_PARAMETER_COUNT), system[:, -1])


def _estimate_std(reduced: np.ndarray) -> np.ndarray:
    """A jackknife that leaves out one block of consecutive views at a time."""
    blocks = np.array_split(reduced, min(_BLOCK_COUNT, len(reduced)))
    steps = np.array([_solve_step(reduced.sum(0) - block.sum(0)) for block in blocks])
    return steps.std(0) * np.sqrt(len(blocks) - 1)
