"""Metric depth from two simultaneous images, by semi-global matching."""

import cv2
import numpy as np

from event_recon_ros.depth.filter import MAX_RELATIVE_STD
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.stereo_rig import build_stereo_rig
from event_recon_ros.image_ops import resample_image, to_gray_uint8

# A larger image is matched at a reduced size. The sizes below are in the reduced pixels.
_MAX_MATCHED_PIXELS = 120_000
_DISPARITY_COUNT = 64
# The penalties per block pixel for a disparity change of one, and of more.
_SMALL_PENALTY, _LARGE_PENALTY = 24, 128
_BLOCK_PX = 9
_DISPARITY_STD_PX = 0.3
_MAX_LEFT_RIGHT_DIFFERENCE_PX = 1
_TEXTURE_WINDOW_PX, _MIN_TEXTURE = 15, 0.5
_SPECKLE_AREA_PX = 100


class StereoMatcher:
    """Matches images with the calibrations `left` and `right`, which may differ in size."""

    def __init__(self, left: Calibration, right: Calibration) -> None:
        self.rig = rig = build_stereo_rig(left, right)
        self._maps = [
            camera.compute_pixel_map(rig.calibration, rotation)
            for camera, rotation in ((left, rig.left_rotation), (right, rig.right_rotation))
        ]
        self._step = step = int(np.ceil(np.sqrt(left.width * left.height / _MAX_MATCHED_PIXELS)))
        self._size = max(1, left.width // step), max(1, left.height // step)
        self._is_visible = [
            self._reduce(
                ((points > -0.5) & (points < (camera.width - 0.5, camera.height - 0.5)))
                .all(2)
                .view(np.uint8)
            ).view(bool)
            for points, camera in zip(self._maps, (left, right), strict=True)
        ]
        matched = rig.calibration.crop_and_scale(0, 0, *self._size, step)
        rays = np.insert(left.compute_rays(), 2, 1, axis=2) @ rig.left_rotation.T
        points = rays[..., :2] / rays[..., 2:] * matched.fx + (matched.cx, matched.cy)
        self._left_map = np.where(rays[..., 2:] > 0, points, -1).astype(np.float32)
        self._depth_times_disparity = np.float32(matched.fx * rig.baseline_m / rays[..., 2])
        self._matcher = cv2.StereoSGBM.create(
            minDisparity=0,
            numDisparities=_DISPARITY_COUNT,
            blockSize=_BLOCK_PX,
            P1=_SMALL_PENALTY * _BLOCK_PX**2,
            P2=_LARGE_PENALTY * _BLOCK_PX**2,
            disp12MaxDiff=_MAX_LEFT_RIGHT_DIFFERENCE_PX,
            preFilterCap=31,
            uniquenessRatio=10,
            speckleWindowSize=_SPECKLE_AREA_PX,
            speckleRange=1,
            mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
        )

    def rectify_images(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Resample both images to the rig's virtual cameras."""
        return (
            resample_image(left, self._maps[0], cv2.BORDER_REPLICATE),
            resample_image(right, self._maps[1], cv2.BORDER_REPLICATE),
        )

    def estimate_depth(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match a rectified pair. Return depth and confidence on the real left camera's pixels."""
        left, right = (self._reduce(to_gray_uint8(image)) for image in (left, right))
        disparity = self._match(left, right)
        columns = np.rint(np.arange(left.shape[1], dtype=np.float32) - disparity).astype(np.intp)
        is_in_right = np.take_along_axis(self._is_visible[1], columns.clip(0, left.shape[1] - 1), 1)
        gradient = cv2.Sobel(left, cv2.CV_32F, 1, 0, ksize=1)
        texture = cv2.blur(np.abs(gradient), (_TEXTURE_WINDOW_PX,) * 2)
        is_valid = (
            is_in_right
            & (columns >= 0)
            & (disparity > _DISPARITY_STD_PX / MAX_RELATIVE_STD)
            & (disparity < _DISPARITY_COUNT - 1)
            & (texture >= _MIN_TEXTURE)
            & self._is_visible[0]
        )
        disparity[~is_valid] = np.nan
        disparity = cv2.remap(  # type: ignore[call-overload]
            disparity, self._left_map, None, cv2.INTER_NEAREST, None, cv2.BORDER_CONSTANT, np.nan
        )
        confidence = 1 - np.float32(_DISPARITY_STD_PX / MAX_RELATIVE_STD) / disparity
        return self._depth_times_disparity / disparity, np.fmax(confidence, np.float32(0))

    def _reduce(self, image: np.ndarray) -> np.ndarray:
        width, height = self._size
        cropped = image[: height * self._step, : width * self._step]
        return cv2.resize(cropped, self._size, interpolation=cv2.INTER_AREA)

    def _match(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the disparity in pixels, negative where invalid."""
        # OpenCV leaves the first `_DISPARITY_COUNT` columns unmatched, so both images are padded.
        left, right = (
            cv2.copyMakeBorder(image, 0, 0, _DISPARITY_COUNT, 0, cv2.BORDER_REPLICATE)
            for image in (left, right)
        )
        return self._matcher.compute(left, right)[:, _DISPARITY_COUNT:] * np.float32(1 / 16)
