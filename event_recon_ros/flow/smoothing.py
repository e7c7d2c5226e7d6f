"""Flow-compensated temporal smoothing of images."""

import cv2
import numpy as np

from event_recon_ros.flow.dis_matcher import FlowMatcher
from event_recon_ros.image_ops import to_uint8, warp_image


class TemporalSmoother:
    """Blends each image with the warped previous output, which gets `weight` (0 to 1)."""

    def __init__(self, width: int, height: int, weight: float) -> None:
        self._matcher, self._weight = FlowMatcher(width, height), np.float32(weight)
        self._previous: np.ndarray | None = None

    def reset(self) -> None:
        self._previous = None

    def smooth_image(self, intensity: np.ndarray) -> np.ndarray:
        """Return the smoothed version of H x W float32 `intensity`, with white at 1."""
        if self._previous is not None:
            pair = (to_uint8(image) for image in (intensity, self._previous))
            difference = (
                warp_image(self._previous, self._matcher.compute_displacement_px(*pair)) - intensity
            )
            intensity = intensity + self._weight * cv2.patchNaNs(difference)
        self._previous = intensity
        return intensity
