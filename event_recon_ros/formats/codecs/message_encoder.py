"""Serializes this package's types as ROS 2 messages, without a ROS installation."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.event_array import encode_event_array
from event_recon_ros.formats.codecs.serialization import EventMessage
from event_recon_ros.formats.samples import Imu
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import Pose
from event_recon_ros.time_units import NS_PER_S

_EXTRA_DEFINITIONS = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
    "dvs_msgs/msg/EventArray": (
        "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events"
    ),
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
}
_POINT_FIELD_FLOAT32 = 7


class EncodedMessage(NamedTuple):
    """A CDR message to be recorded on `topic` at `t_ns`."""

    t_ns: int
    topic: str
    type_name: str
    data: bytes


@cache
def load_typestore(is_ros1: bool = False) -> Typestore:
    """Return the standard types of Noetic or Humble, with dvs_msgs and tf2_msgs."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, definition in _EXTRA_DEFINITIONS.items():
        store.register(get_types_from_msg(definition, name))
    return store


class MessageEncoder:
    """Encodes messages whose topics are under `namespace` and whose headers name `frame_id`."""

    def __init__(self, namespace: str, frame_id: str) -> None:
        self._namespace, self._frame_id = namespace, frame_id

    def encode_events(self, name: str, events: Events, width: int, height: int) -> EncodedMessage:
        """Encode time-ordered events, stamped with the first and recorded at the last."""
        first_ns, last_ns = (_check_time_ns(int(t_ns)) for t_ns in events.t[[0, -1]])
        data = encode_event_array(EventMessage(first_ns, self._frame_id, width, height, events))
        return EncodedMessage(last_ns, f"{self._namespace}/{name}", "dvs_msgs/msg/EventArray", data)

    def encode_image(self, name: str, t_ns: int, pixels: np.ndarray) -> EncodedMessage:
        """Encode H x W (x C) uint8 or uint16 gray or RGB, or float32 with any channel count."""
        height, width, channel_count = np.atleast_3d(pixels).shape
        if pixels.dtype == np.float32:
            encoding = f"32FC{channel_count}"
        else:
            encoding = f"{'mono' if channel_count == 1 else 'rgb'}{8 * pixels.itemsize}"
        fields = height, width, encoding, 0, pixels[0].nbytes, _to_bytes(pixels)
        return self._encode_stamped(name, "sensor_msgs/Image", t_ns, *fields)

    def encode_camera_info(
        self, name: str, t_ns: int, size: tuple[int, int], calibration: Calibration | None
    ) -> EncodedMessage:
        """`size` is (width, height). Without a calibration the matrices are zero (REP 104)."""
        model, matrices = "", [np.zeros(count) for count in (0, 9, 9, 12)]
        if calibration:
            values = calibration.distortion, calibration.matrix, np.eye(3), calibration.projection
            model, matrices = calibration.model, [np.ravel(value) for value in values]
        full_roi = _build("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = size[1], size[0], model, *matrices, 0, 0, full_roi
        return self._encode_stamped(name, "sensor_msgs/CameraInfo", t_ns, *fields)

    def encode_point_cloud(
        self, name: str, t_ns: int, points: np.ndarray, field_names: Sequence[str]
    ) -> EncodedMessage:
        """Encode N x len(`field_names`) float32 points."""
        layout = [
            _build("sensor_msgs/PointField", field_name, 4 * index, _POINT_FIELD_FLOAT32, 1)
            for index, field_name in enumerate(field_names)
        ]
        fields = 1, len(points), layout, False, 4 * len(layout), points.nbytes, _to_bytes(points)
        return self._encode_stamped(name, "sensor_msgs/PointCloud2", t_ns, *fields, True)

    def encode_pose(self, pose: Pose) -> EncodedMessage:
        """Encode the optical frame's exact pose on `pose`, and any other on `odometry`."""
        pose = pose.to_optical_frame() or pose
        body = _build("geometry_msgs/Pose", *_build_pose_parts("geometry_msgs/Point", pose))
        variances = np.repeat([pose.position_std_m, pose.rotation_std_rad], 3) ** 2.0
        if not (pose.body_frame or variances.any()):
            type_name = "geometry_msgs/PoseStamped"
            return self._encode_stamped("pose", type_name, pose.t, body, frame_id=pose.world)
        zero_twist = _build("geometry_msgs/Twist", *[_build_vector((0, 0, 0))] * 2)
        fields = (
            pose.body_frame or f"{self._frame_id.removesuffix('_link')}_optical",
            _build("geometry_msgs/PoseWithCovariance", body, np.diag(variances).ravel()),
            _build("geometry_msgs/TwistWithCovariance", zero_twist, np.zeros(36)),
        )
        type_name = "nav_msgs/Odometry"
        return self._encode_stamped("odometry", type_name, pose.t, *fields, frame_id=pose.world)

    def encode_transform(self, pose: Pose) -> EncodedMessage:
        """Encode the optical frame's pose on /tf."""
        parts = _build_pose_parts("geometry_msgs/Vector3", pose)
        header = _build("std_msgs/Header", _build_stamp(pose.t), pose.world)
        transform = _build("geometry_msgs/Transform", *parts)
        stamped = _build("geometry_msgs/TransformStamped", header, self._frame_id, transform)
        return _serialize(pose.t, "/tf", _build("tf2_msgs/TFMessage", [stamped]))

    def encode_imu(self, name: str, sample: Imu) -> EncodedMessage:
        """Encode an IMU sample. A first covariance of -1 marks the orientation as absent."""
        fields = (
            *(_build("geometry_msgs/Quaternion", 0, 0, 0, 1), np.array([-1.0] + [0] * 8)),
            *(_build_vector(sample.angular_velocity_rad_per_s), np.zeros(9)),
            *(_build_vector(sample.acceleration_m_per_s2), np.zeros(9)),
        )
        return self._encode_stamped(name, "sensor_msgs/Imu", sample.t, *fields)

    def encode_trigger(self, name: str, t_ns: int) -> EncodedMessage:
        """Encode a rising trigger edge."""
        fields = _build_stamp(t_ns), "rising edge"
        return self._encode_stamped(name, "sensor_msgs/TimeReference", t_ns, *fields)

    def _encode_stamped(
        self, name: str, type_name: str, t_ns: int, *fields: Any, frame_id: str = ""
    ) -> EncodedMessage:
        header = _build("std_msgs/Header", _build_stamp(t_ns), frame_id or self._frame_id)
        return _serialize(t_ns, f"{self._namespace}/{name}", _build(type_name, header, *fields))


def _check_time_ns(t_ns: int) -> int:
    if not 0 <= t_ns < 2**31 * NS_PER_S:
        raise InputError(f"a bag cannot hold the time {t_ns / NS_PER_S:g} s")
    return t_ns


def _serialize(t_ns: int, topic: str, message: Any) -> EncodedMessage:
    data = load_typestore().serialize_cdr(message, message.__msgtype__)
    return EncodedMessage(t_ns, topic, message.__msgtype__, bytes(data))


def _build(type_name: str, *fields: Any) -> Any:
    return load_typestore().types[type_name.replace("/", "/msg/")](*fields)


def _build_stamp(t_ns: int) -> Any:
    return _build("builtin_interfaces/Time", *divmod(_check_time_ns(t_ns), NS_PER_S))


def _build_vector(xyz: Sequence[float]) -> Any:
    return _build("geometry_msgs/Vector3", *xyz)


def _build_pose_parts(position_type: str, pose: Pose) -> tuple[Any, Any]:
    orientation = _build("geometry_msgs/Quaternion", *pose.to_quaternion_xyzw())
    return _build(position_type, *pose.matrix[:3, 3]), orientation


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(np.uint8).ravel()
