"""Optical flow over one interval, independent of how it was estimated."""

from typing import NamedTuple

import numpy as np

from event_recon_ros.image_ops import upsample_image
from event_recon_ros.time_units import NS_PER_S


class FlowEstimate(NamedTuple):
    """Flow from `start_ns` to `end_ns`, on an h x w grid with `stride` image pixels per cell.

    The grid starts at the image's top left corner, and may extend past its right and bottom edges.
    `displacement_px` (h x w x 2 float32, x first) is each cell's position at `end_ns` minus its
    position at `start_ns`, indexed by the former. `error_px` (h x w float32) is its expected error,
    and infinite where the flow was not measured. Both are in grid pixels, not image pixels.
    """

    start_ns: int
    end_ns: int
    displacement_px: np.ndarray
    error_px: np.ndarray
    stride: int

    def compute_velocity(self, width: int, height: int) -> np.ndarray:
        """Return height x width x 2 float32 flow in image pixels per second."""
        scale = np.float32(self.stride * NS_PER_S / (self.end_ns - self.start_ns))
        return upsample_image(self.displacement_px * scale, self.stride, (width, height))
