"""Locates all visible tags of an AprilGrid, starting from the few that were decoded.

In a reconstruction, a tag's outline is clear even where its bits are not.
"""

import cv2
import numpy as np

from event_recon_ros.intrinsics.board import Board, View

MIN_TAG_COUNT = 6
_MIN_DECODED_COUNT = 3
# In grid cells. Tags that are numbered for another column count are sheared by more than this.
_MAX_LAYOUT_ERROR = 0.15
_NEIGHBOUR_COUNT = 5
# A predicted tag is accepted if its corners move by at most this fraction of its side length, and
# its contrast is at least this fraction of the decoded tags' median.
_MAX_CORRECTION, _MIN_CONTRAST = 0.12, 0.4
_MARGIN_PX = 2
# The search range across a tag's edge, as a fraction of its length.
_EDGE_RADIUS, _MIN_EDGE_RADIUS_PX = 0.07, 2.0


def fit_tag_grid(image: np.ndarray, tags: dict[int, np.ndarray], board: Board) -> View | None:
    """Return the corners of at least `MIN_TAG_COUNT` tags, given the decoded `tags` by their ID."""
    cells = np.indices((board.row_count, board.column_count), float)[::-1].reshape(2, -1).T
    ids = [tag_id for tag_id in tags if tag_id < len(cells)]
    if len(ids) < _MIN_DECODED_COUNT:
        return None
    image = image.astype(np.float32)
    quads = np.full((len(cells), 4, 2), np.nan)
    quads[ids], contrasts = _refine_quads(image, np.array([tags[tag_id] for tag_id in ids]))
    if (offsets := _measure_corner_offsets(quads[ids], cells[ids])) is None:
        return None
    _add_undecoded_tags(image, quads, cells[:, None] + offsets, np.median(contrasts))
    is_found = np.isfinite(quads).all((1, 2))
    quads, cells = quads[is_found], cells[is_found]
    if len(quads) < MIN_TAG_COUNT:
        return None
    unit_offsets = np.tile(np.sign(offsets) / 2, (len(quads), 1))
    normals = measure_sides(quads)[2].reshape(-1, 2)
    return View(quads.reshape(-1, 2), cells.repeat(4, 0), unit_offsets, normals)


def _measure_corner_offsets(quads: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
    """Return a tag's 4 x 2 corners relative to its cell, or None if `quads` do not fit `cells`."""
    centres = np.insert(quads.mean(1), 2, 1, axis=1)
    if not np.isfinite(centres).all() or np.linalg.matrix_rank(cells - cells[0]) < 2:
        return None
    to_cells = np.linalg.lstsq(centres, cells, rcond=None)[0]
    offsets = ((quads - centres[:, None, :2]) @ to_cells[:2]).mean(0)
    offsets = np.sign(offsets) * np.abs(offsets).mean()
    points = (cells[:, None] + offsets).reshape(-1, 2)
    if (homography := cv2.findHomography(quads.reshape(-1, 2), points)[0]) is None:
        return None
    errors = cv2.perspectiveTransform(quads, homography).reshape(-1, 2) - points
    return offsets if np.abs(errors).max() < _MAX_LAYOUT_ERROR else None


def _add_undecoded_tags(
    image: np.ndarray, quads: np.ndarray, points: np.ndarray, contrast: float
) -> None:
    """Fill in the NaN `quads`, ring by ring. `points` are all tags' corners in grid cells.

    Each is predicted from its nearest tags only, since distortion bends the grid.
    """
    distances = np.linalg.norm(points[:, None, 0] - points[:, 0], axis=2)
    is_tried = np.isfinite(quads).all((1, 2))
    while True:
        found_ids = np.flatnonzero(np.isfinite(quads).all((1, 2)))
        new_ids = np.flatnonzero(~is_tried & (distances[:, found_ids].min(1) < 1.5))
        if not len(new_ids):
            return
        is_tried[new_ids] = True
        predicted = np.empty((len(new_ids), 4, 2))
        for index, tag_id in enumerate(new_ids):
            nearest = found_ids[distances[tag_id, found_ids].argsort()[:_NEIGHBOUR_COUNT]]
            pairs = points[nearest].reshape(-1, 2), quads[nearest].reshape(-1, 2)
            if (homography := cv2.findHomography(*pairs)[0]) is None:
                return
            predicted[index] = cv2.perspectiveTransform(points[tag_id, None], homography)[0]
        fitted, contrasts = _refine_quads(image, predicted)
        limits_px = _MAX_CORRECTION * measure_sides(predicted)[1].mean((1, 2))
        upper_px = np.subtract(image.shape[::-1], 1 + _MARGIN_PX)
        is_accepted = (
            (np.linalg.norm(fitted - predicted, axis=2).max(1) < limits_px)
            & (contrasts > _MIN_CONTRAST * contrast)
            & ((fitted > _MARGIN_PX) & (fitted < upper_px)).all((1, 2))
        )
        quads[new_ids[is_accepted]] = fitted[is_accepted]


def _refine_quads(image: np.ndarray, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit twice, since the first search window is not centred on the edge."""
    return _fit_quad_edges(image, _fit_quad_edges(image, quads)[0])


def _fit_quad_edges(image: np.ndarray, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each side of N x 4 x 2 clockwise dark `quads` to the gradient, and intersect the sides.

    Return the new quads, and the contrast across each one's weakest side. `cv2.cornerSubPix` is
    less accurate, because blur rounds a tag's corners.
    """
    sides, lengths_px, unit_normals = measure_sides(quads)
    radii_px = np.maximum(_MIN_EDGE_RADIUS_PX, _EDGE_RADIUS * lengths_px)
    normals = unit_normals * radii_px
    along, across = np.linspace(0.15, 0.85, 12), np.linspace(-1, 1, 13)
    centres = quads[:, :, None] + along[:, None] * sides[:, :, None]
    samples = centres[..., None, :] + across[:, None] * normals[:, :, None, None]
    x, y = cv2.split(samples.reshape(4 * len(quads), -1, 2).astype(np.float32))
    profiles = cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    gradients = np.diff(profiles.reshape(samples.shape[:-1]))
    weights = gradients.clip(1e-3) ** 2
    shifts = weights @ (across[1:] + across[:-1]) / 2 / weights.sum(-1)
    slopes, intercepts = np.polyfit(along, shifts.reshape(-1, len(along)).T, 1).reshape(2, -1, 4, 1)
    starts = quads + intercepts * normals
    ends = starts + sides + slopes * normals
    lines = np.cross(np.insert(starts, 2, 1, axis=2), np.insert(ends, 2, 1, axis=2))
    corners = np.cross(np.roll(lines, 1, axis=1), lines)
    return corners[..., :2] / corners[..., 2:], gradients.sum(3).mean(2).min(1)


def measure_sides(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vector, length and outward unit normal of the side that starts at each corner."""
    sides = np.roll(quads, -1, axis=1) - quads
    lengths_px = np.linalg.norm(sides, axis=2, keepdims=True)
    return sides, lengths_px, sides[..., ::-1] * (1, -1) / lengths_px
