"""Bit depth conversion, warping and resampling of images."""

from functools import lru_cache

import cv2
import numpy as np


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Convert uint16, or float with white at 1, with saturation. uint8 is returned unchanged."""
    if image.dtype == np.uint8:
        return image
    scale = 1 / 257 if image.dtype == np.uint16 else 255
    return cv2.addWeighted(image, scale, image, 0, 0, dtype=cv2.CV_8U)


def to_gray_uint8(image: np.ndarray) -> np.ndarray:
    """Convert an H x W gray or H x W x 3 RGB image to H x W uint8."""
    return to_uint8(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def warp_image(
    earlier: np.ndarray, displacement_px: np.ndarray, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """Sample `earlier` at each pixel minus the H x W x 2 float32 `displacement_px` (x first).

    With the default `border`, samples outside the image are NaN.
    """
    return resample_image(earlier, _get_pixel_grid(*earlier.shape[:2]) - displacement_px, border)


def resample_image(image: np.ndarray, source_px: np.ndarray, border: int) -> np.ndarray:
    """Sample `image` bilinearly at the h x w x 2 float32 coordinates `source_px` (x first)."""
    return cv2.remap(image, source_px, None, cv2.INTER_LINEAR, None, border, (np.nan,) * 4)  # type: ignore[call-overload]


@lru_cache(maxsize=4)
def _get_pixel_grid(height: int, width: int) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def upsample_image(
    image: np.ndarray, stride: int, size: tuple[int, int], interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Scale by `stride`, and crop the top left to `size` (width, height)."""
    scaled = cv2.resize(image, None, fx=stride, fy=stride, interpolation=interpolation)
    return np.ascontiguousarray(scaled[: size[1], : size[0]])
