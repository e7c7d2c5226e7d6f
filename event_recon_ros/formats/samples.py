"""The samples that a recording may hold in addition to events."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from event_recon_ros.errors import InputError
from event_recon_ros.formats.columns import to_nanoseconds
from event_recon_ros.geometry.poses import Pose

# The body frame of MVSEC's poses, when the right camera is read.
LEFT_CAMERA = "the left camera"


class Frame(NamedTuple):
    """An image at `t` (ns), which `read` decodes.

    It is H x W uint8 grey, or float32 depth in metres, or H x W x 2 float32 flow in px/s over the
    `span_ns` before `t`. NaN marks unknown pixels.
    """

    t: int
    read: Callable[[], np.ndarray]
    span_ns: int = 0


class Imu(NamedTuple):
    """An IMU sample at `t` (ns), as x, y, z vectors in the IMU's frame."""

    t: int
    acceleration_m_per_s2: tuple[float, ...]
    angular_velocity_rad_per_s: tuple[float, ...]


class GroundTruthSource:
    """A file's poses, flow and depth, each from `from_ns` on or from any earlier time."""

    def poses(self, from_ns: int | None) -> Iterator[Pose]:
        """Yield poses in time order."""
        return iter(())

    def flows(self, from_ns: int | None) -> Iterator[Frame]:
        """Yield H x W x 2 float32 flow in px/s."""
        return iter(())

    def depths(self, from_ns: int | None) -> Iterator[Frame]:
        """Yield H x W float32 depth in metres."""
        return iter(())


def mask_invalid_depth(depth_m: np.ndarray) -> np.ndarray:
    """Return float32 depth with NaN in place of non-positive and non-finite values."""
    return np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, np.nan).astype(np.float32)


def read_gray_image(path: Path) -> np.ndarray:
    """Read an image file as H x W uint8."""
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if image is None:
        raise InputError(f"{path} is not a readable image")
    return image


def to_gray_frame(pixels: ArrayLike) -> np.ndarray:
    """Convert H x W, H x W x 1 or H x W x 3 (BGR) 8-bit levels to H x W uint8."""
    image = np.atleast_3d(np.asarray(pixels))
    if image.ndim != 3 or image.shape[2] not in (1, 3) or not image.max(initial=0) <= 255:
        raise InputError(f"a frame must be 8-bit gray or BGR, not {image.dtype} {image.shape}")
    image = image.round().astype(np.uint8)
    return image[..., 0] if image.shape[2] == 1 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def iterate_indexed_frames(
    times: np.ndarray, read: Callable[[int], np.ndarray], unit: str = "s"
) -> Iterator[Frame]:
    """Yield a frame for each of `times` (in `unit`), which `read` loads by its index."""
    for index, t_ns in enumerate(to_nanoseconds(np.ravel(times), unit).tolist()):
        yield Frame(t_ns, partial(read, index))
