"""Temporally filtered DIS flow between reconstructed images, as input for the refiner."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from event_recon_ros.flow.dis_matcher import (
    DIS_MAX_WORKING_PIXELS,
    DIS_MIN_SIDE_PX,
    create_dis_matcher,
)
from event_recon_ros.image_ops import warp_image
from event_recon_ros.kernels import kernel
from event_recon_ros.time_units import NS_PER_S

REFINER_MODEL = "flow-refiner"
DIS_FLOW_CHANNELS = slice(3, 5)
_REFINER_SIZE_MULTIPLE_PX = 8
# Camera acceleration changes the flow smoothly at this scale. Finer innovation is noise.
_INNOVATION_BLUR_PX = 33
_PREDICTION_WEIGHT = 0.6
_NOISE_PX = 0.6
_MIN_GRAY_RANGE = 10
_TRACKING_LOSS_RATIO, _RECOVERY_RATIO = 0.7, 0.9
_SEARCH_RADIUS_PX = 2
_HIGH_PASS_WINDOW_PX, _NOISE_GRAY_LEVELS = 7, 8


@dataclass
class TrackerFrame:
    """An h x w uint8 `image` on the tracker's grid, and its h x w x 2 `velocity` in grid px/s."""

    t_ns: int
    image: np.ndarray
    velocity: np.ndarray | None = None

    @cached_property
    def detail(self) -> np.ndarray:
        """The contrast-normalized high-pass image. Shading lags, and would bias the flow low."""
        window, gray = (_HIGH_PASS_WINDOW_PX, _HIGH_PASS_WINDOW_PX), self.image.astype(np.float32)
        edges = gray - cv2.blur(gray, window)
        edges /= np.sqrt(cv2.blur(edges * edges, window) + _NOISE_GRAY_LEVELS**2)
        return cv2.addWeighted(edges, 40, edges, 0, 128, dtype=cv2.CV_8U)


class DisTracker:
    """Tracks on a grid of `size` (width, height) cells, each `stride` image pixels wide.

    The grid may extend past the right and bottom edges of the image.
    """

    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self.stride = 2 ** max(
            1, int(np.ceil(np.log2(width * height / DIS_MAX_WORKING_PIXELS) / 2))
        )
        grid_width, grid_height = (
            max(
                DIS_MIN_SIDE_PX,
                -(-side // (self.stride * _REFINER_SIZE_MULTIPLE_PX)) * _REFINER_SIZE_MULTIPLE_PX,
            )
            for side in (width, height)
        )
        self.size = grid_width, grid_height
        self._matcher = create_dis_matcher(finest_scale=0)
        self._matcher.setVariationalRefinementIterations(2)
        self._matcher.setVariationalRefinementAlpha(40)
        self._matcher.setGradientDescentIterations(5)

    def downsample_image(self, image: np.ndarray) -> np.ndarray:
        """Pad and downsample an H x W image to the grid."""
        right, bottom = (
            self.stride * side - image_side
            for side, image_side in zip(self.size, image.shape[1::-1], strict=True)
        )
        padded = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        return cv2.resize(padded, self.size, interpolation=cv2.INTER_AREA)

    def compute_texture_mask(self, frame: TrackerFrame) -> np.ndarray:
        """Return the h x w mask of cells whose flow is measured rather than interpolated."""
        gray_range = cv2.morphologyEx(frame.image, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        gray_range[-(-self._height // self.stride) :] = 0
        gray_range[:, -(-self._width // self.stride) :] = 0
        return gray_range >= _MIN_GRAY_RANGE

    def build_refiner_input(self, current: TrackerFrame, earlier: TrackerFrame) -> np.ndarray:
        """Return the refiner's 7 x h x w float32 input, and set `current.velocity`.

        The channels are the image, its difference from `earlier` with and without warping, the
        filtered displacement (x, y) in grid pixels, and the measured minus the filtered one.
        """
        span_s = np.float32((current.t_ns - earlier.t_ns) / NS_PER_S)
        initial_px = None if earlier.velocity is None else earlier.velocity * -span_s
        measured_px = -self._matcher.calc(current.detail, earlier.detail, initial_px)  # type: ignore[arg-type]
        displacement_px = measured_px
        if (recovered_px := self._reinitialize_flow(current, earlier, measured_px)) is not None:
            displacement_px = measured_px = recovered_px
        elif earlier.velocity is not None:
            innovation_px = (
                measured_px
                - warp_image(earlier.velocity, measured_px, cv2.BORDER_REPLICATE) * span_s
            )
            displacement_px = _filter_flow_temporally(
                measured_px,
                innovation_px,
                cv2.blur(innovation_px, (_INNOVATION_BLUR_PX, _INNOVATION_BLUR_PX)),
            )
        current.velocity = displacement_px / span_s
        current_image, earlier_image = (
            frame.image * np.float32(1 / 32) for frame in (current, earlier)
        )
        differences = (
            warp_image(earlier_image, displacement_px, cv2.BORDER_REPLICATE) - current_image,
            earlier_image - current_image,
        )
        return np.stack(
            [
                current_image - 3,
                *differences,
                *cv2.split(displacement_px),
                *cv2.split(measured_px - displacement_px),
            ]
        )

    def _reinitialize_flow(
        self, current: TrackerFrame, earlier: TrackerFrame, measured_px: np.ndarray
    ) -> np.ndarray | None:
        """If tracking is lost, search again from the global shift. Return None unless better."""

        def compute_residual(displacement_px: np.ndarray) -> float:
            return cv2.norm(
                warp_image(earlier.detail, displacement_px, cv2.BORDER_REPLICATE),
                current.detail,
                cv2.NORM_L1,
            )

        residual = compute_residual(measured_px)
        if residual <= _TRACKING_LOSS_RATIO * cv2.norm(earlier.detail, current.detail, cv2.NORM_L1):
            return None
        current_image, earlier_image = (
            frame.detail - np.float32(128) for frame in (current, earlier)
        )
        backward_shift_px, _ = cv2.phaseCorrelate(current_image, earlier_image)
        if (
            np.abs(cv2.mean(measured_px)[:2] + np.array(backward_shift_px)).max()
            < _SEARCH_RADIUS_PX
        ):
            return None
        initial_px = np.full_like(measured_px, backward_shift_px)
        shifted = warp_image(earlier.detail, -initial_px, cv2.BORDER_REPLICATE)
        recovered_px = -initial_px - self._matcher.calc(current.detail, shifted, None)  # type: ignore[call-overload]
        return recovered_px if compute_residual(recovered_px) < _RECOVERY_RATIO * residual else None


@kernel
def _filter_flow_temporally(
    measured_px: np.ndarray, innovation_px: np.ndarray, smooth_innovation_px: np.ndarray
) -> np.ndarray:
    filtered_px = np.empty_like(measured_px)
    for y, x in np.ndindex(measured_px.shape[:2]):
        noise_x = innovation_px[y, x, 0] - smooth_innovation_px[y, x, 0]
        noise_y = innovation_px[y, x, 1] - smooth_innovation_px[y, x, 1]
        weight = _PREDICTION_WEIGHT / (1 + (noise_x**2 + noise_y**2) / _NOISE_PX**2)
        filtered_px[y, x, 0] = measured_px[y, x, 0] - weight * noise_x
        filtered_px[y, x, 1] = measured_px[y, x, 1] - weight * noise_y
    return filtered_px
