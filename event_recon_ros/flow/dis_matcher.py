"""OpenCV's dense inverse search (DIS) between two images."""

import cv2
import numpy as np

# DIS needs several patches along each side at every pyramid level.
DIS_MIN_SIDE_PX = 32
DIS_MAX_WORKING_PIXELS = 120_000


def create_dis_matcher(finest_scale: int) -> cv2.DISOpticalFlow:
    """Create DIS with the fast preset. A `finest_scale` of 0 searches at full resolution."""
    matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    matcher.setFinestScale(finest_scale)
    return matcher


class FlowMatcher:
    """Unrefined DIS flow between two `width` x `height` uint8 images."""

    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self._matcher = create_dis_matcher(1 if width * height <= 4 * DIS_MAX_WORKING_PIXELS else 2)

    def compute_displacement_px(self, image: np.ndarray, previous_image: np.ndarray) -> np.ndarray:
        """Return H x W x 2 float32 displacement since `previous_image`, on the grid of `image`."""
        backward = self._matcher.calc(self._pad_image(image), self._pad_image(previous_image), None)  # type: ignore[call-overload]
        return -backward[: self._height, : self._width]

    def _pad_image(self, image: np.ndarray) -> np.ndarray:
        if min(image.shape) >= DIS_MIN_SIDE_PX:
            return image
        return np.pad(image, [(0, max(0, DIS_MIN_SIDE_PX - side)) for side in image.shape], "edge")
