"""Measures inverse depth by aligning the image with an earlier one along the epipolar lines.

The baseline spans many steps, so parallax is measurable where one step's flow is a fraction of a
pixel: far away, and near the focus of expansion.
"""

from typing import NamedTuple

import cv2
import numpy as np

from event_recon_ros.depth.camera_motion import CameraMotion
from event_recon_ros.depth.filter import compute_ray_grid, create_window, rotate_ray
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.image_ops import resample_image, to_gray_uint8
from event_recon_ros.kernels import kernel

# Images are aligned at this stride. Sizes are in image pixels.
_STRIDE = 2
# The window is a weighted sum of two squares, so that it blurs depth edges less.
_WINDOW_PX, _INNER_WINDOW_PX, _INNER_WEIGHT = 20, 10, 0.6
_HIGH_PASS_PX = 10
# Texture is normalized to a variance of 1, unless its contrast is below this many grey levels.
_MIN_CONTRAST = 4.0
# A keyframe covers the rays up to this tangent of the viewing angle.
_MAX_RAY = 1.5
_NOISE_FLOOR_PX = 0.25
# Residuals are correlated, so a window counts as this few independent samples.
_INDEPENDENT_SAMPLE_COUNT = 5.0
_MIN_RESIDUAL_VARIANCE = 0.02
# Limits of the residual's variance over the texture's. It is 2 for unrelated images.
_MAX_MATCH_RESIDUAL, _MIN_MISMATCH_RESIDUAL = 0.5, 1.0


class Keyframe(NamedTuple):
    """`samples` (h x w x 3) is the texture at `t_ns` without distortion, and its x and y gradient.

    `travel_px` is how far the scene has moved since then, and `aligned_ns` the time of the latest
    alignment.
    """

    t_ns: int
    samples: np.ndarray
    aligned_ns: int
    travel_px: float = 0.0


class Alignment(NamedTuple):
    """h x w measurements. A precision is the inverse of a variance, and 0 where unmeasured.

    `is_mismatch` marks the cells where the images contradict the initial inverse depth.
    `offset_rad` is the match's distance from the epipolar line.
    """

    inverse_depth: np.ndarray
    precision: np.ndarray
    is_mismatch: np.ndarray
    offset_rad: np.ndarray
    offset_precision: np.ndarray


class KeyframeMatcher:
    """Aligns images that have `calibration`."""

    def __init__(self, calibration: Calibration) -> None:
        size = max(1, calibration.width // _STRIDE), max(1, calibration.height // _STRIDE)
        grid = calibration.crop_and_scale(0, 0, *size, _STRIDE)
        self._rays = compute_ray_grid(grid)
        points = self._rays[..., :2].clip(-_MAX_RAY, _MAX_RAY) * (grid.fx, grid.fy)
        points = (points + np.array([grid.cx, grid.cy])).round().astype(int).reshape(-1, 2)
        (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
        pinhole = Calibration(*size, grid.fx, grid.fy, grid.cx, grid.cy)
        pinhole = pinhole.crop_and_scale(left, top, right - left + 1, bottom - top + 1, 1)
        self._intrinsics = np.array([pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy])
        self._pixel_map = grid.compute_pixel_map(pinhole, np.eye(3))

    def extract_texture(self, image: np.ndarray) -> np.ndarray:
        """Return the reduced image without its local mean and contrast, as float32."""
        height, width = self._rays.shape[:2]
        cropped = to_gray_uint8(image)[: height * _STRIDE, : width * _STRIDE]
        reduced = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
        smooth = cv2.GaussianBlur(reduced.astype(np.float32), (3, 3), 0)
        window = create_window(_HIGH_PASS_PX, _STRIDE).shape
        detail = smooth - cv2.blur(smooth, window)
        return detail / np.sqrt(cv2.blur(detail * detail, window) + np.float32(_MIN_CONTRAST**2))

    def create_keyframe(self, t_ns: int, texture: np.ndarray) -> Keyframe:
        values = resample_image(texture, self._pixel_map, cv2.BORDER_CONSTANT)
        gradients = [cv2.Sobel(values, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0)]
        return Keyframe(t_ns, cv2.merge([values, *gradients]), t_ns)

    def align_texture(
        self,
        texture: np.ndarray,
        keyframe: Keyframe,
        motion: CameraMotion,
        inverse_depth: np.ndarray,
        rays: np.ndarray,
        stride: int,
    ) -> Alignment:
        """Take one Gauss-Newton step from `inverse_depth` (h x w, with `rays` and `stride`).

        `motion` is that since the keyframe.
        """
        to_earlier = motion.to_earlier
        sums = _sum_cells(
            texture,
            keyframe.samples,
            self._rays,
            self._intrinsics,
            to_earlier,
            inverse_depth,
            stride,
        )
        outer, inner = (
            cv2.boxFilter(
                sums, -1, create_window(size_px, stride).shape, borderType=cv2.BORDER_CONSTANT
            )
            for size_px in (_WINDOW_PX, _INNER_WINDOW_PX)
        )
        sums = cv2.addWeighted(outer, 1 - _INNER_WEIGHT, inner, _INNER_WEIGHT, 0)
        return _solve_cells(
            sums, rays, stride, to_earlier, motion.translation_std_m, motion.rotation_std_rad
        )


@kernel
def _sum_cells(
    texture: np.ndarray,
    samples: np.ndarray,
    rays: np.ndarray,
    intrinsics: np.ndarray,
    to_earlier: np.ndarray,
    inverse_depth: np.ndarray,
    stride: int,
) -> np.ndarray:
    """Return each cell's sums of the terms that `_solve_cells` unpacks."""
    height, width = inverse_depth.shape
    sums = np.zeros((height, width, 8), np.float32)
    fx, fy, cx, cy = intrinsics
    shift_x, shift_y, shift_z = to_earlier[0, 3], to_earlier[1, 3], to_earlier[2, 3]
    columns = np.minimum(np.arange(texture.shape[1]) * _STRIDE // stride, width - 1)
    for y in range(texture.shape[0]):
        row = min(y * _STRIDE // stride, height - 1)
        for x, column in enumerate(columns):
            u, v, mean = rays[y, x, 0], rays[y, x, 1], max(0.0, inverse_depth[row, column])
            point_x, point_y, point_z = rotate_ray(to_earlier, u, v)
            scale = 1 / (point_z + mean * shift_z)
            earlier_u, earlier_v = (
                (point_x + mean * shift_x) * scale,
                (point_y + mean * shift_y) * scale,
            )
            from_x, from_y = fx * earlier_u + cx, fy * earlier_v + cy
            is_inside = 0 <= from_x < samples.shape[1] - 1 and 0 <= from_y < samples.shape[0] - 1
            if not (is_inside and scale > 0):
                continue
            left, top = int(from_x), int(from_y)
            value = gradient_x = gradient_y = 0.0
            for dy, weight_y in enumerate((top + 1 - from_y, from_y - top)):
                for dx, weight_x in enumerate((left + 1 - from_x, from_x - left)):
                    value += weight_x * weight_y * samples[top + dy, left + dx, 0]
                    gradient_x += weight_x * weight_y * samples[top + dy, left + dx, 1]
                    gradient_y += weight_x * weight_y * samples[top + dy, left + dx, 2]
            lever_x, lever_y = shift_x - earlier_u * shift_z, shift_y - earlier_v * shift_z
            slope = scale * (gradient_x * fx * lever_x + gradient_y * fy * lever_y)
            across = scale * (gradient_y * fy * lever_x - gradient_x * fx * lever_y)
            residual = texture[y, x] - value
            target = slope * mean + residual
            if not np.isnan(target):
                sums[row, column, 0] += slope * slope
                sums[row, column, 1] += slope * target
                sums[row, column, 2] += slope * across
                sums[row, column, 3] += across * across
                sums[row, column, 4] += across * target
                sums[row, column, 5] += residual * residual
                sums[row, column, 6] += (texture[y, x] ** 2 + value**2) / 2
                sums[row, column, 7] += 1
    return sums


@kernel
def _solve_cells(
    sums: np.ndarray,
    rays: np.ndarray,
    stride: int,
    to_earlier: np.ndarray,
    translation_std_m: float,
    rotation_std_rad: float,
) -> Alignment:
    shape = sums.shape[:2]
    inverse_depth, precision, offset_rad, offset_precision = np.zeros((4, *shape), np.float32)
    is_mismatch = np.zeros(shape, np.bool_)
    shift_x, shift_y, shift_z = to_earlier[0, 3], to_earlier[1, 3], to_earlier[2, 3]
    scale_variance = translation_std_m**2 / (shift_x**2 + shift_y**2 + shift_z**2)
    for y, x in np.ndindex(shape):
        (
            slope_squared,
            slope_target,
            slope_across,
            across_squared,
            across_target,
            residual_squared,
            texture_squared,
            count,
        ) = sums[y, x]
        # At least half of the window must be visible in the keyframe.
        if not (2 * count > (stride / _STRIDE) ** 2 and slope_squared > 1e-8):
            continue
        floor = _MIN_RESIDUAL_VARIANCE * count
        residual_ratio = residual_squared / (texture_squared + floor)
        is_mismatch[y, x] = residual_ratio > _MIN_MISMATCH_RESIDUAL
        u, v, focal_px = rays[y, x, 0], rays[y, x, 1], rays[y, x, 2] * stride
        if not (residual_ratio < _MAX_MATCH_RESIDUAL and focal_px > 0):
            continue
        inverse_depth[y, x] = mean = slope_target / slope_squared
        # At the focus of expansion, the window's extent provides the lever.
        lever_squared = (shift_x - u * shift_z) ** 2 + (shift_y - v * shift_z) ** 2
        lever_squared += (shift_z * _WINDOW_PX / focal_px) ** 2 / 6
        noise = (residual_squared + floor) / _INDEPENDENT_SAMPLE_COUNT
        floor_variance = (_NOISE_FLOOR_PX / focal_px) ** 2
        angle_variance = floor_variance + (rotation_std_rad * (1 + u * u + v * v)) ** 2
        precision[y, x] = 1 / (
            noise / slope_squared + angle_variance / lever_squared + mean**2 * scale_variance
        )
        across_squared -= slope_across**2 / slope_squared
        if across_squared > 1e-8:
            offset = (across_target - slope_across * mean) / across_squared
            offset_rad[y, x] = offset * np.sqrt(lever_squared)
            offset_precision[y, x] = 1 / (noise * lever_squared / across_squared + floor_variance)
    return Alignment(inverse_depth, precision, is_mismatch, offset_rad, offset_precision)
