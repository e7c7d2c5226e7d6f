"""Calibrates a camera from images of a board, or reports why the images do not suffice."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.intrinsics.board import Board, View
from event_recon_ros.intrinsics.detection import detect_view
from event_recon_ros.intrinsics.solver import CameraFit, fit_camera
from event_recon_ros.intrinsics.tag_grid import MIN_TAG_COUNT
from event_recon_ros.results import Result
from event_recon_ros.time_units import NS_PER_MS

_MIN_SEARCH_INTERVAL_NS = 60 * NS_PER_MS
_MIN_VIEW_COUNT, _MAX_VIEW_COUNT = 20, 500
# A board at rest generates no events, and its repeated image would understate the uncertainty.
_MIN_MOTION_PX = 2.0
# A view is an outlier if its RMS error is this multiple of the median view's.
_OUTLIER_ERROR_RATIO = 3.0
_MIN_TILT_RANGE_DEG = 20.0
# The limits in pixels are for this image diagonal or less, and grow in proportion to a larger one.
_REFERENCE_DIAGONAL_PX = 433
_MAX_RMS_ERROR_PX = 1.0
_MAX_CENTRE_STD_PX = 1.0
_MAX_FOCAL_RELATIVE_STD = 0.005
_MIN_COVERAGE = 0.5
_COVERAGE_GRID = (16, 12)


def calibrate_results(
    results: Iterable[Result], board: Board, progress: Callable[[int], None] = lambda t_ns: None
) -> CameraFit:
    """Detect `board` in the uint8 images of `results`, and return `calibrate_views`."""
    views: list[View] = []
    image_count, searched_ns = 0, 0
    for result in results:
        progress(result.t)
        if (image := result.image) is None:
            raise InputError("calibration needs the image output")
        if image_count and abs(result.t - searched_ns) < _MIN_SEARCH_INTERVAL_NS:
            continue
        image_count, searched_ns = image_count + 1, result.t
        width, height = image.shape[::-1]
        view = detect_view(image, board)
        if view and not (views and _is_duplicate(view, views[-1])):
            views.append(view)
    if not views:
        requirement = (
            "count the inner corners, not the squares, and keep all of them in the image"
            if board.kind == "checkerboard"
            else f"at least {MIN_TAG_COUNT} tag36h11 tags, numbered from 0 row by row, must be "
            "visible: check that columns and rows are not swapped"
        )
        raise InputError(f"{board} was found in none of {image_count} images: {requirement}")
    return calibrate_views(views, width, height)


def calibrate_views(views: Sequence[View], width: int, height: int) -> CameraFit:
    """Fit a camera to `views` in time order. Raise `InputError` if they do not determine it."""
    fit = _fit_enough_views(views[:: len(views) // _MAX_VIEW_COUNT + 1], width, height)
    errors_px = np.array([np.sqrt(np.mean(errors**2)) for errors in fit.errors_px])
    inlier_indices = np.flatnonzero(
        errors_px <= _OUTLIER_ERROR_RATIO * np.median(errors_px)
    ).tolist()
    if len(inlier_indices) < len(fit.views):
        fit = _fit_enough_views([fit.views[index] for index in inlier_indices], width, height)
    _check_fit(fit)
    return fit


def compute_coverage(fit: CameraFit) -> float:
    """Return the fraction of the cells of a 16 x 12 grid over the image that contain a corner."""
    x, y = np.concatenate([view.pixels for view in fit.views]).T
    limits = (0, fit.calibration.width), (0, fit.calibration.height)
    return float((np.histogram2d(x, y, _COVERAGE_GRID, limits)[0] > 0).mean())


def _is_duplicate(view: View, previous: View) -> bool:
    """Compare the nearest corners, since the detected subset and its order may differ."""
    distances_px = np.linalg.norm(view.pixels[:, None] - previous.pixels, axis=2).min(1)
    return bool(np.median(distances_px) < _MIN_MOTION_PX)


def _fit_enough_views(views: Sequence[View], width: int, height: int) -> CameraFit:
    if len(views) < _MIN_VIEW_COUNT:
        raise InputError(
            f"too few views: the board was found in {len(views)} distinct poses, and at least "
            f"{_MIN_VIEW_COUNT} are needed: record for longer, and keep the board moving"
        )
    if (fit := fit_camera(views, width, height)) is None:
        raise InputError(
            f"the fit to {len(views)} views diverged: check the board's columns and rows, and "
            "tilt it about both of its axes"
        )
    return fit


def _check_fit(fit: CameraFit) -> None:
    camera = fit.calibration
    scale = max(1, np.hypot(camera.width, camera.height) / _REFERENCE_DIAGONAL_PX)
    if fit.rms_error_px > _MAX_RMS_ERROR_PX * scale:
        raise InputError(
            f"the reprojection error is {fit.rms_error_px:.2f} px, above "
            f"{_MAX_RMS_ERROR_PX * scale:.2f}: the board must be flat with square cells, and the "
            "lens must fit the plumb_bob model"
        )
    # Normals are axes: a board whose corners are numbered in mirrored order has the opposite one.
    tilt_range_deg = np.degrees(np.arccos(min(1, np.abs(fit.normals @ fit.normals.T).min())))
    if tilt_range_deg < _MIN_TILT_RANGE_DEG:
        raise InputError(
            f"the board's tilt varies by less than {_MIN_TILT_RANGE_DEG:.0f} degrees, which leaves "
            "the focal length undetermined: tilt it about both of its axes"
        )
    focal_std, centre_std_px = max(fit.std_px[:2] / (camera.fx, camera.fy)), max(fit.std_px[2:])
    if focal_std > _MAX_FOCAL_RELATIVE_STD or centre_std_px > _MAX_CENTRE_STD_PX * scale:
        raise InputError(
            f"{len(fit.views)} views leave a standard deviation of {focal_std:.2%} in the focal "
            f"length and {centre_std_px:.2f} px in the centre, and the limits are "
            f"{_MAX_FOCAL_RELATIVE_STD:.2%} and {_MAX_CENTRE_STD_PX * scale:.2f} px: record for "
            "longer, with the board nearer and tilted further"
        )
    if (coverage := compute_coverage(fit)) < _MIN_COVERAGE:
        raise InputError(
            f"the corners cover {coverage:.0%} of the image, and the distortion needs at least "
            f"{_MIN_COVERAGE:.0%}: move the board to the edges of the image"
        )
