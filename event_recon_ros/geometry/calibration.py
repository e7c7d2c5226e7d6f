"""A camera's intrinsic calibration."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from event_recon_ros.errors import InputError

_COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}


@dataclass(frozen=True)
class Calibration:
    """Focal lengths and centre in pixels, and distortion as in `sensor_msgs/CameraInfo`.

    For the right camera of a pair, `to_left_camera` is the 4 x 4 matrix that takes points there.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()
    to_left_camera: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.model not in _COEFFICIENT_COUNTS:
            known = ", ".join(_COEFFICIENT_COUNTS)
            raise InputError(f"the distortion model '{self.model}' is not one of {known}")
        count = _COEFFICIENT_COUNTS[self.model]
        if any(self.distortion[count:]):
            raise InputError(f"{self.model} has {count} coefficients, not {len(self.distortion)}")
        padded = (*map(float, self.distortion), *[0.0] * count)[:count]
        object.__setattr__(self, "distortion", padded)
        numbers = (self.fx, self.fy, self.cx, self.cy, *padded)
        if not all(map(math.isfinite, numbers)) or min(self.fx, self.fy) <= 0:
            raise InputError(
                f"a calibration needs finite values and positive focal lengths: {numbers}"
            )

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def projection(self) -> np.ndarray:
        return np.hstack([self.matrix, np.zeros((3, 1))])

    def crop_and_scale(
        self, left: int, top: int, width: int, height: int, step: int
    ) -> "Calibration":
        """Crop at (`left`, `top`) and downscale by `step`. The result is `width` x `height`."""
        cx, cy = (self.cx - left + 0.5) / step - 0.5, (self.cy - top + 0.5) / step - 0.5
        fx, fy = self.fx / step, self.fy / step
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def compute_rectification(self) -> tuple["Calibration", np.ndarray]:
        """Return the same camera without distortion, and its `compute_pixel_map`."""
        target = replace(self, model="plumb_bob", distortion=())
        return target, self.compute_pixel_map(target, np.eye(3))

    def compute_pixel_map(self, target: "Calibration", rotation: np.ndarray) -> np.ndarray:
        """Return H x W x 2 float32: the position in this camera of each pixel of `target`.

        `target` has no distortion, and the 3 x 3 `rotation` maps this camera's frame to its frame.
        """
        module = cv2.fisheye if self.model == "equidistant" else cv2
        size = target.width, target.height
        return np.dstack(
            module.initUndistortRectifyMap(
                self.matrix, np.array(self.distortion), rotation, target.matrix, size, cv2.CV_32FC1
            )
        )

    def describe_size_mismatch(self, width: int, height: int) -> str:
        """Return an error message if the size is not `width` x `height`, else an empty string."""
        if (self.width, self.height) == (width, height):
            return ""
        return (
            f"the calibration is for {self.width}x{self.height}, but the sensor is {width}x{height}"
        )

    def compute_rays(self) -> np.ndarray:
        """Return H x W x 2 float32: each pixel's ray (x, y) at z = 1 in the optical frame."""
        grid = np.meshgrid(np.arange(self.width), np.arange(self.height))
        pixels = np.dstack(grid).reshape(-1, 1, 2).astype(np.float32)
        module = cv2.fisheye if self.model == "equidistant" else cv2
        rays = module.undistortPoints(pixels, self.matrix, np.array(self.distortion))
        return rays.reshape(self.height, self.width, 2)
