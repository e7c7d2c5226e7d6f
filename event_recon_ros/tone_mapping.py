"""Stretches the contrast of a model's linear image, and brightens its midtones."""

import math

import cv2
import numpy as np

_GAMMA = 0.7
_CLIPPED_PERCENT = 1
_TIME_CONSTANT_MS = 300
# Limits the gain to 4, so that the noise of a blank image does not fill the output range.
_MIN_RANGE = 0.25
_SAMPLES_PER_SIDE = 64
_LOOKUP_TABLE = np.rint(255 * np.linspace(0, 1, 256) ** _GAMMA).astype(np.uint8)


class ToneMapper:
    """Stretches between running percentiles, and applies a gamma. Images are `shift_ms` apart."""

    def __init__(self, shift_ms: float) -> None:
        self._update_weight = -math.expm1(-shift_ms / _TIME_CONSTANT_MS)
        self.reset()

    def reset(self) -> None:
        self._limits, self._total_weight = np.zeros(2), 0.0

    def map_image(self, intensity: np.ndarray) -> np.ndarray:
        """Convert H x W float32 `intensity`, with white at 1, to a new uint8 array."""
        black, white = self._update_limits(intensity)
        gain = 255 / (white - black)
        stretched = cv2.addWeighted(intensity, gain, intensity, 0, -gain * black, dtype=cv2.CV_8U)
        return cv2.LUT(stretched, _LOOKUP_TABLE)

    def _update_limits(self, intensity: np.ndarray) -> tuple[float, float]:
        """Return the intensities that map to black and to white."""
        stride = max(1, min(intensity.shape) // _SAMPLES_PER_SIDE)
        samples = np.sort(intensity[::stride, ::stride], axis=None)
        clipped_count = len(samples) * _CLIPPED_PERCENT // 100
        # Normalizing by the total weight removes the moving average's bias towards its start.
        self._total_weight += self._update_weight * (1 - self._total_weight)
        difference = samples[[clipped_count, -1 - clipped_count]] - self._limits
        self._limits += self._update_weight / self._total_weight * difference
        low, high = self._limits
        margin = max(0, _MIN_RANGE - (high - low)) / 2
        return low - margin, high + margin
