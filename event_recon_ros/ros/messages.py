"""Converts between this package's types and ROS messages."""

import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, TransformStamped
from sensor_msgs.msg import CameraInfo, Image, Imu, LaserScan, PointCloud2, PointField
from std_msgs.msg import Header

from event_recon_ros.errors import InputError
from event_recon_ros.export.point_cloud import POINT_FIELDS
from event_recon_ros.formats import samples
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import Pose, build_rigid_transform
from event_recon_ros.live.laser_scan import ANGLE_INCREMENT_RAD
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.time_units import NS_PER_S

ENCODINGS = {
    ("uint8", 1): "mono8",
    ("uint8", 3): "rgb8",
    ("uint16", 1): "mono16",
    ("uint16", 3): "rgb16",
    ("float32", 1): "32FC1",
    ("float32", 2): "32FC2",
}


def build_stamp(t_ns: int) -> Time:
    seconds, nanoseconds = divmod(t_ns, NS_PER_S)
    # `sec` has 32 bits, and a faulty sensor's timestamp must not raise an exception.
    return Time(sec=min(max(seconds, -(2**31)), 2**31 - 1), nanosec=nanoseconds)


def build_header(stamp_ns: int, frame_id: str) -> Header:
    return Header(stamp=build_stamp(stamp_ns), frame_id=frame_id)


def build_image(header: Header, pixels: Any, encoding: str = "") -> Image:
    """`pixels` is H x W or H x W x C."""
    height, width, channel_count = np.atleast_3d(pixels).shape
    encoding = encoding or ENCODINGS[pixels.dtype.name, channel_count]
    message = Image(header=header, height=height, width=width, encoding=encoding)
    message.step, message.data = pixels.nbytes // height, _to_byte_array(pixels)
    return message


def build_point_cloud(header: Header, points: np.ndarray) -> PointCloud2:
    """`points` is float32, with one column for each of `POINT_FIELDS`."""
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate(POINT_FIELDS)
    ]
    message = PointCloud2(header=header, height=1, width=len(points), fields=fields, is_dense=True)
    message.point_step, message.row_step = 4 * len(fields), points.nbytes
    message.data = _to_byte_array(points)
    return message


def build_laser_scan(header: Header, ranges: np.ndarray, options: NodeOptions) -> LaserScan:
    """`ranges` is float32, and is centred on the frame's x axis."""
    half_angle_rad = (len(ranges) - 1) / 2 * ANGLE_INCREMENT_RAD
    return LaserScan(
        header=header,
        angle_min=-half_angle_rad,
        angle_max=half_angle_rad,
        angle_increment=ANGLE_INCREMENT_RAD,
        range_min=options.scan_min_range,
        range_max=options.scan_max_range,
        ranges=array.array("f", ranges.tobytes()),
    )


def build_camera_info(
    header: Header, width: int, height: int, calibration: Calibration | None
) -> CameraInfo:
    """Without a calibration the matrices are zero, as REP 104 specifies."""
    message = CameraInfo(header=header, width=width, height=height)
    if calibration:
        message.distortion_model, message.d = calibration.model, list(calibration.distortion)
        message.k, message.r = calibration.matrix.ravel(), np.eye(3).ravel()
        message.p = calibration.projection.ravel()
    return message


def build_imu(sample: samples.Imu, frame_id: str) -> Imu:
    message = Imu(header=build_header(sample.t, frame_id))
    message.orientation_covariance[0] = -1  # there is no orientation
    _set_vector(message.linear_acceleration, sample.acceleration_m_per_s2)
    _set_vector(message.angular_velocity, sample.angular_velocity_rad_per_s)
    return message


def build_pose(pose: Pose) -> PoseStamped:
    message = PoseStamped(header=build_header(pose.t, pose.world))
    _set_pose(message.pose.position, message.pose.orientation, pose)
    return message


def build_transform(pose: Pose, child_frame_id: str) -> TransformStamped:
    header = build_header(pose.t, pose.world)
    message = TransformStamped(header=header, child_frame_id=child_frame_id)
    _set_pose(message.transform.translation, message.transform.rotation, pose)
    return message


def parse_image(message: Image) -> np.ndarray:
    """The inverse of `build_image`, for the encodings in `ENCODINGS`."""
    layouts = {encoding: layout for layout, encoding in ENCODINGS.items()}
    if message.encoding not in layouts:
        raise InputError(f"the encoding {message.encoding} is not one of {', '.join(layouts)}")
    dtype, channel_count = layouts[message.encoding]
    shape = (message.height, message.width, channel_count)
    return np.frombuffer(message.data, dtype).reshape(shape if channel_count > 1 else shape[:2])


def parse_transform(message: TransformStamped) -> tuple[str, str, np.ndarray]:
    """Return the parent frame, the child frame and the 4 x 4 matrix."""
    position, rotation = message.transform.translation, message.transform.rotation
    matrix = build_rigid_transform(
        (position.x, position.y, position.z), (rotation.x, rotation.y, rotation.z, rotation.w)
    )
    return message.header.frame_id, message.child_frame_id, matrix


def _set_vector(vector: Any, values: Any) -> None:
    vector.x, vector.y, vector.z = map(float, values)


def _set_pose(position: Any, rotation: Any, pose: Pose) -> None:
    _set_vector(position, pose.matrix[:3, 3])
    rotation.x, rotation.y, rotation.z, rotation.w = pose.to_quaternion_xyzw().tolist()


def _to_byte_array(values: np.ndarray) -> array.array:  # type: ignore[type-arg]
    # rclpy validates any other type byte by byte, which is hundreds of times slower.
    data = array.array("B")
    data.frombytes(np.ascontiguousarray(values).ravel().view(np.uint8).data)
    return data
