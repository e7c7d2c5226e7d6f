"""The description of a calibration board, and of one observation of it."""

import re
from dataclasses import dataclass

import numpy as np

from event_recon_ros.errors import InputError

# The tag36h11 family has this many codes.
_MAX_TAG_COUNT = 587
_MIN_SIDE_COUNT, _MAX_SIDE_COUNT = 3, 100


@dataclass(frozen=True)
class Board:
    """A "checkerboard", counted in inner corners, or an "aprilgrid", counted in tags."""

    kind: str
    column_count: int
    row_count: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.column_count}x{self.row_count}"


@dataclass(frozen=True)
class View:
    """N corners in one image. Each array is N x 2 float64, x first.

    A corner's position on the board, in grid cells, is `cells + tag_size * offsets`. `offsets` is
    +-0.5 for the corners of a tag, and 0 for those of a checkerboard. Tags have four
    consecutive corners each, and `side_normals`: the outward unit normal in the image of the side
    from each corner to the next.
    """

    pixels: np.ndarray
    cells: np.ndarray
    offsets: np.ndarray
    side_normals: np.ndarray | None = None

    def compute_board_points(self, tag_size: float) -> np.ndarray:
        """Return the N x 3 positions in the board's frame, where z is 0."""
        return np.pad(self.cells + tag_size * self.offsets, ((0, 0), (0, 1)))


def parse_board(text: str) -> Board:
    """Parse `checkerboard:COLUMNSxROWS` or `aprilgrid:COLUMNSxROWS`."""
    if not (match := re.fullmatch(r"(checkerboard|aprilgrid):(\d{1,9})x(\d{1,9})", text.lower())):
        raise InputError(
            "board must be checkerboard:COLUMNSxROWS (inner corners) or aprilgrid:COLUMNSxROWS "
            f"(tags), such as checkerboard:8x5, not '{text}'"
        )
    kind, counts = match[1], (int(match[2]), int(match[3]))
    if min(counts) < _MIN_SIDE_COUNT or max(counts) > _MAX_SIDE_COUNT:
        raise InputError(
            f"board must have {_MIN_SIDE_COUNT} to {_MAX_SIDE_COUNT} columns and rows, not '{text}'"
        )
    if kind == "aprilgrid" and counts[0] * counts[1] > _MAX_TAG_COUNT:
        raise InputError(f"board must have at most {_MAX_TAG_COUNT} tags, not '{text}'")
    return Board(kind, *counts)
