"""Resamples images and flow to a camera without distortion."""

import cv2
import numpy as np

from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.image_ops import resample_image


class Rectifier:
    """Maps the pixels of `source` to those of `calibration`, which has no distortion."""

    def __init__(self, source: Calibration) -> None:
        self._source = source
        self.calibration, self._map = source.compute_rectification()
        self._grid_maps: dict[tuple[int, int, int], tuple[np.ndarray, np.ndarray]] = {}

    def rectify_image(self, image: np.ndarray) -> np.ndarray:
        """Resample an H x W or H x W x C image, replicating its border."""
        return resample_image(image, self._map, cv2.BORDER_REPLICATE)

    def rectify_flow(
        self, displacement_px: np.ndarray, error_px: np.ndarray, stride: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Transform the arrays of a `FlowEstimate`. The error is infinite outside the source."""
        height, width = error_px.shape
        if (grid := (width, height, stride)) not in self._grid_maps:
            self._grid_maps[grid] = self._compute_grid_maps(*grid)
        to_source, jacobians = self._grid_maps[grid]
        source_px = resample_image(displacement_px, to_source, cv2.BORDER_REPLICATE)
        # The Jacobian at the vector's midpoint makes the transformation exact to second order.
        products = resample_image(jacobians, to_source - source_px / 2, cv2.BORDER_REPLICATE)
        products *= source_px.repeat(2, axis=2)
        error_px = cv2.remap(  # type: ignore[call-overload]
            error_px, to_source, None, cv2.INTER_NEAREST, None, cv2.BORDER_CONSTANT, np.inf
        )
        return products[..., :2] + products[..., 2:], error_px

    def _compute_grid_maps(
        self, width: int, height: int, stride: int
    ) -> tuple[np.ndarray, np.ndarray]:
        grid = self._source.crop_and_scale(0, 0, width, height, stride)
        padded = grid.crop_and_scale(-1, -1, width + 2, height + 2, 1)
        points = padded.compute_rays() * np.array([grid.fx, grid.fy], np.float32)
        differences = points[1:-1, 2:] - points[1:-1, :-2], points[2:, 1:-1] - points[:-2, 1:-1]
        return grid.compute_rectification()[1], np.dstack(differences) / 2
