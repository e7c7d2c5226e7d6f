"""Finds a board's corners in a uint8 image."""

import cv2
import numpy as np

from event_recon_ros.intrinsics.board import Board, View
from event_recon_ros.intrinsics.tag_grid import MIN_TAG_COUNT, fit_tag_grid

_CHECKERBOARD_FLAGS = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
_SUBPIXEL_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.01)
# Smaller images are upscaled, since a tag's bits may be only two pixels wide.
_MIN_TAG_SEARCH_WIDTH_PX = 640
# Grey levels below the local mean. The low one finds faint tags, and the high one separates
# Kalibr's tags from the squares that touch their corners.
_THRESHOLD_OFFSETS = (10, 30)


def detect_view(image: np.ndarray, board: Board) -> View | None:
    """Return the corners of a whole checkerboard, or of at least `MIN_TAG_COUNT` tags."""
    if board.kind == "checkerboard":
        return _detect_checkerboard(image, board)
    return fit_tag_grid(image, detect_tags(image), board)


def detect_tags(image: np.ndarray) -> dict[int, np.ndarray]:
    """Return the approximate 4 x 2 corners of each tag36h11 tag by its ID."""
    scale = max(1, _MIN_TAG_SEARCH_WIDTH_PX / image.shape[1])
    upscaled = cv2.resize(
        _stretch_contrast(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC
    )
    # Kalibr's tags have a border of two bits, and standard tags one.
    tags = _find_tag_quads(upscaled, border_bits=2)
    if len(tags) < MIN_TAG_COUNT:
        tags = max(tags, _find_tag_quads(upscaled, border_bits=1), key=len)
    return {tag_id: (quad.astype(float) + 0.5) / scale - 0.5 for tag_id, quad in tags.items()}


def _find_tag_quads(image: np.ndarray, border_bits: int) -> dict[int, np.ndarray]:
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
    dictionary.maxCorrectionBits = 4
    parameters = cv2.aruco.DetectorParameters()
    window_px = image.shape[1] // 22 | 1
    parameters.adaptiveThreshWinSizeMin = parameters.adaptiveThreshWinSizeMax = window_px
    parameters.perspectiveRemoveIgnoredMarginPerCell = 0.25
    parameters.polygonalApproxAccuracyRate = 0.05
    parameters.minMarkerDistanceRate = 0.05
    parameters.markerBorderBits = border_bits
    tags: dict[int, np.ndarray] = {}
    for offset in _THRESHOLD_OFFSETS:
        parameters.adaptiveThreshConstant = offset
        quads, ids, _ = cv2.aruco.ArucoDetector(dictionary, parameters).detectMarkers(image)
        if quads:
            tags = {int(i): quad[0] for i, quad in zip(np.ravel(ids), quads, strict=True)} | tags
    return tags


def _stretch_contrast(image: np.ndarray) -> np.ndarray:
    """Reconstructions use about half of the grey range, and OpenCV's thresholds are absolute."""
    low, high = np.percentile(image[::4, ::4], (0.5, 99.5))
    levels = np.interp(np.arange(256), (low, max(high, low + 1)), (0, 255))
    return cv2.LUT(image, levels.astype(np.uint8))


def _detect_checkerboard(image: np.ndarray, board: Board) -> View | None:
    size = board.column_count, board.row_count
    is_found, corners = cv2.findChessboardCorners(
        _stretch_contrast(image), size, flags=_CHECKERBOARD_FLAGS
    )
    if not is_found:
        return None
    grid = corners.reshape(board.row_count, board.column_count, 2)
    spacing_px = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    window = (max(2, round(0.45 * spacing_px)),) * 2
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1)
    corners = cv2.cornerSubPix(blurred, corners, window, (-1, -1), _SUBPIXEL_CRITERIA)
    cells = np.indices(size[::-1], float)[::-1].reshape(2, -1).T
    return View(corners.reshape(-1, 2).astype(float), cells, 0 * cells)
