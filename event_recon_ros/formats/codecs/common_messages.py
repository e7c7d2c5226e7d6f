"""Standard ROS messages converted to this package's types. They may come from rclpy or a bag."""

import re
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.formats.calibration_file import build_calibration
from event_recon_ros.formats.samples import Imu
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity, Pose, build_rigid_transform
from event_recon_ros.geometry.static_transforms import StaticTransformTree
from event_recon_ros.time_units import NS_PER_S

_GRAY_CONVERSIONS = {
    "rgb": cv2.COLOR_RGB2GRAY,
    "bgr": cv2.COLOR_BGR2GRAY,
    "rgba": cv2.COLOR_RGBA2GRAY,
    "bgra": cv2.COLOR_BGRA2GRAY,
}
# Planar odometry marks z, roll and pitch as not measured with variances such as 1e6.
_UNMEASURED_VARIANCE = 1e3
_ENCODING_PATTERN = re.compile(r"(rgba?|bgra?|mono|bayer_[bgr]{4})?(8|16)(?(1)|UC1)")


def get_stamp_ns(message: Any) -> int:
    """Return `header.stamp` in nanoseconds."""
    return int(message.header.stamp.sec) * NS_PER_S + int(message.header.stamp.nanosec)


def to_calibration(info: Any) -> Calibration | None:
    """Convert a `CameraInfo` to the calibration of the delivered pixels (REP 104).

    Returns None for an uncalibrated camera: a zero focal length, or dv-ros2's placeholder.
    """
    matrix, distortion = (info.k, info.d) if hasattr(info, "k") else (info.K, info.D)
    fx, _, cx, _, fy, cy = map(float, matrix[:6])
    placeholder = info.width, info.width, info.width / 2, info.height / 2
    if fx == 0 or ((fx, fy, cx, cy) == placeholder and not any(distortion)):
        return None
    matrix = fx, 0, cx, 0, fy, cy, 0, 0, 1
    full = build_calibration(info.width, info.height, matrix, distortion, info.distortion_model)
    roi, bin_x, bin_y = info.roi, info.binning_x or 1, info.binning_y or 1
    width, height = (roi.width or info.width) // bin_x, (roi.height or info.height) // bin_y
    if (width, height) == (info.width, info.height):
        return full
    along_x, along_y = (
        full.crop_and_scale(roi.x_offset, roi.y_offset, width, height, step)
        for step in (bin_x, bin_y)
    )
    return replace(along_x, fy=along_y.fy, cy=along_y.cy)


def to_pose(message: Any, camera_frame_id: str, static_transforms: StaticTransformTree) -> Pose:
    """Convert a `PoseStamped` of the optical frame, or an `Odometry` with its largest variances."""
    t_ns, world = get_stamp_ns(message), message.header.frame_id or "world"
    if not hasattr(message, "child_frame_id"):
        return Pose(t_ns, _to_matrix(message.pose.position, message.pose.orientation), world=world)
    body, pose = message.child_frame_id, message.pose.pose
    mount = static_transforms.lookup_optical_transform(body, camera_frame_id)
    matrix = _to_matrix(pose.position, pose.orientation)
    variances = np.asarray(message.pose.covariance)[::7]
    variances = np.where((variances > 0) & (variances < _UNMEASURED_VARIANCE), variances, 0)
    standard_deviations = np.sqrt(variances.reshape(2, 3).max(1)).tolist()
    return Pose(t_ns, matrix, body or "an unnamed frame", mount, world, *standard_deviations)


def add_transforms(message: Any, static_transforms: StaticTransformTree) -> None:
    """Add the transforms of a `TFMessage` to `static_transforms`."""
    for link in message.transforms:
        matrix = _to_matrix(link.transform.translation, link.transform.rotation)
        static_transforms.add(link.header.frame_id, link.child_frame_id, matrix)


def to_imu(message: Any) -> Imu:
    """Convert an `Imu` message, without its orientation."""
    vectors = message.linear_acceleration, message.angular_velocity
    return Imu(get_stamp_ns(message), *((vector.x, vector.y, vector.z) for vector in vectors))


def find_imu_rotation(
    imu_frame_id: str, camera_frame_id: str, static_transforms: StaticTransformTree
) -> np.ndarray | None:
    """Return the 3 x 3 rotation from an IMU's frame to the optical frame, or None if unknown."""
    # Some drivers label a camera's IMU with this frame, whatever its axes are.
    if imu_frame_id.strip("/") == "base_link":
        return None
    mount = static_transforms.lookup_optical_transform(imu_frame_id, camera_frame_id)
    return None if mount is None else mount[:3, :3].T


def to_angular_velocity(message: Any, to_optical: np.ndarray) -> AngularVelocity:
    """Convert an `Imu` message, with the rotation that `find_imu_rotation` returns."""
    sample = to_imu(message)
    return AngularVelocity(sample.t, tuple(to_optical @ sample.angular_velocity_rad_per_s))


def to_floats(image: Any) -> np.ndarray:
    """Convert a 32FC1 or 32FC2 `Image` to H x W or H x W x 2 float32."""
    if image.encoding not in ("32FC1", "32FC2"):
        raise InputError(f"flow and depth must be 32FC2 and 32FC1, not {image.encoding}")
    channels = int(image.encoding[-1])
    values = _get_rows(image, 4 * channels).copy()
    floats = values.view(">f4" if image.is_bigendian else "<f4").astype(np.float32)
    return floats.reshape(image.height, image.width, 2) if channels == 2 else floats


def to_gray_image(image: Any) -> np.ndarray:
    """Convert an 8-bit or 16-bit `Image` to H x W uint8 gray."""
    if not (match := _ENCODING_PATTERN.fullmatch(image.encoding)):
        raise InputError(f"frames with encoding={image.encoding} are not supported")
    layout, sample_bytes = match[1], int(match[2]) // 8
    channel_count = len(layout) if layout in _GRAY_CONVERSIONS else 1
    high_byte = 0 if image.is_bigendian else sample_bytes - 1
    pixels = _get_rows(image, channel_count * sample_bytes)[:, high_byte::sample_bytes].copy()
    if channel_count == 1:
        return pixels
    pixels = pixels.reshape(image.height, image.width, channel_count)
    return cv2.cvtColor(pixels, _GRAY_CONVERSIONS[layout])


def _get_rows(image: Any, pixel_bytes: int) -> np.ndarray:
    row_bytes = image.width * pixel_bytes
    if len(image.data) != image.height * image.step or not 0 < row_bytes <= image.step:
        raise InputError(
            f"a {image.width}x{image.height} {image.encoding} image with step={image.step} "
            f"cannot have {len(image.data)} bytes"
        )
    return np.asarray(image.data, np.uint8).reshape(image.height, image.step)[:, :row_bytes]


def _to_matrix(position: Any, rotation: Any) -> np.ndarray:
    quaternion = rotation.x, rotation.y, rotation.z, rotation.w
    return build_rigid_transform((position.x, position.y, position.z), quaternion)
