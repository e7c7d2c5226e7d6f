"""Converts a model's float image to the published image."""

from dataclasses import dataclass

import cv2
import numpy as np

from event_recon_ros.events.bayer import BayerTiler
from event_recon_ros.flow.smoothing import TemporalSmoother
from event_recon_ros.settings import Settings
from event_recon_ros.tone_mapping import ToneMapper

_WHITE_AND_DTYPE_BY_BITS = {"8": (255, cv2.CV_8U), "16": (65535, cv2.CV_16U), "32": (1, cv2.CV_32F)}


@dataclass(frozen=True)
class PostprocessingOptions:
    """The settings that `ImagePostprocessor` uses."""

    smoothing: float = Settings.smoothing
    bits: str = Settings.bits
    tone_mapping: bool = Settings.tone_mapping
    shift_ms: float = Settings.shift_ms


class ImagePostprocessor:
    """Smoothing, tone mapping, bit depth and demosaicing of a `width` x `height` model image."""

    def __init__(
        self, width: int, height: int, options: PostprocessingOptions, tiler: BayerTiler | None
    ) -> None:
        self._smoother = (
            TemporalSmoother(width, height, options.smoothing) if options.smoothing else None
        )
        self._tone_mapper = ToneMapper(options.shift_ms) if options.tone_mapping else None
        self._white, self._dtype = _WHITE_AND_DTYPE_BY_BITS[options.bits]
        self._tiler = tiler

    def reset(self) -> None:
        """Discard the previous image of the smoothing, and the limits of the tone mapping."""
        if self._smoother:
            self._smoother.reset()
        if self._tone_mapper:
            self._tone_mapper.reset()

    def process_image(self, intensity: np.ndarray) -> np.ndarray:
        """Convert H x W float32 `intensity`, with white at 1, to a new gray or RGB array."""
        if self._smoother:
            intensity = self._smoother.smooth_image(intensity)
        if self._tone_mapper:
            image = self._tone_mapper.map_image(intensity)
        else:
            image = cv2.addWeighted(intensity, self._white, intensity, 0, 0, dtype=self._dtype)
        return self._tiler.to_rgb(image) if self._tiler else image
