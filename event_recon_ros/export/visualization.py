"""Colour views of flow and depth, as H x W x 3 uint8 in OpenCV's BGR order."""

import cv2
import numpy as np

from event_recon_ros.image_ops import to_uint8
from event_recon_ros.results import Result

_CAPTION_PX = 18
# A lower bound on the adaptive scale, so that the noise of a static scene stays dark.
_MIN_FULL_SPEED_PX_PER_S = 30.0


def colorize_flow(result: Result) -> np.ndarray | None:
    """Render flow with hue as direction and brightness as speed. None without flow."""
    flow = result.flow
    if flow is None:
        return None
    flow_x, flow_y = cv2.split(cv2.patchNaNs(flow.copy()))
    speed, degrees = cv2.cartToPolar(flow_x, flow_y, angleInDegrees=True)
    full_speed = max(_MIN_FULL_SPEED_PX_PER_S, float(np.percentile(speed[::8, ::8], 98)))
    hue, value = (
        cv2.convertScaleAbs(degrees, alpha=0.5),
        cv2.convertScaleAbs(speed, alpha=255 / full_speed),
    )
    return cv2.cvtColor(cv2.merge([hue, np.full_like(hue, 255), value]), cv2.COLOR_HSV2BGR)


def colorize_depth(result: Result) -> np.ndarray | None:
    """Render metric or else relative depth: red is near, blue is far and black is unknown."""
    if result.depth is None and result.relative_depth is None:
        return None
    candidates = (None if result.depth is None else 1 / result.depth, result.relative_depth)
    for inverse_depth in candidates:
        if inverse_depth is None or not (is_finite := np.isfinite(inverse_depth)).any():
            continue
        values = inverse_depth[is_finite]
        far, near = np.percentile(values[:: 1 + len(values) // 2000], (2, 98)) * (0.85, 1.05)
        levels = cv2.addWeighted(
            inverse_depth,
            255 / (near - far),
            inverse_depth,
            0,
            -255 * far / (near - far),
            dtype=cv2.CV_8U,
        )
        return cv2.copyTo(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), is_finite.view(np.uint8))
    return np.zeros((*result.image.shape[:2], 3), np.uint8)


def render_preview(result: Result) -> np.ndarray:
    """Render the image, with flow and depth to its right if the result has them."""
    image = to_uint8(result.image)
    panels = (
        cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR),
        colorize_flow(result),
        colorize_depth(result),
    )
    return np.hstack([panel for panel in panels if panel is not None])


def add_captions(image: np.ndarray, names: list[str]) -> np.ndarray:
    """Return `image` with one of `names` above each of its equally wide panels."""
    image = cv2.copyMakeBorder(image, _CAPTION_PX, 0, 0, 0, cv2.BORDER_CONSTANT)
    for index, name in enumerate(names):
        corner = index * image.shape[1] // len(names) + 3, _CAPTION_PX - 5
        cv2.putText(
            image, name, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA
        )
    return image
