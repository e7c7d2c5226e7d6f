"""Publishes what a recording holds beside its events."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, Imu
from tf2_msgs.msg import TFMessage

from event_recon_ros.errors import USER_ERRORS, describe_error
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.topics import IMU_FRAME_ID
from event_recon_ros.geometry.poses import Pose, build_mount_matrix
from event_recon_ros.ros import messages
from event_recon_ros.ros.context import InputContext
from event_recon_ros.time_units import NS_PER_MS

_CLOCK_PERIOD_NS = 10 * NS_PER_MS
_QUEUE_DEPTH = 100
_POSE_TOPIC = "~/ground_truth/pose"
# The message type of each topic, and the method of `Recording` that reads its samples.
_SAMPLE_TOPICS = {
    "~/recording/imu": (Imu, "imus"),
    "~/recording/image": (Image, "frames"),
    "~/ground_truth/depth": (Image, "depths"),
    "~/ground_truth/flow": (Image, "flows"),
}
_log = logging.getLogger(__name__)


class _SampleCursor:
    """Iterates over time-ordered samples up to a given time."""

    def __init__(self, samples: Iterator[Any]) -> None:
        self._samples, self._next = samples, next(samples, None)

    def read_until(self, t_ns: int) -> Iterator[Any]:
        while self._next is not None and self._next.t <= t_ns:
            yield self._next
            self._next = next(self._samples, None)


class ReplayPublishers:
    """A `PlayerListener`. A stream is read only while its topic has subscribers."""

    def __init__(self, node: Node, context: InputContext, is_ready: Callable[[bool], bool]) -> None:
        self._node, self._frames, self._is_ready = node, context.frames, is_ready
        self._mount = build_mount_matrix(context.worker.settings.camera_mount)
        message_types = {topic: entry[0] for topic, entry in _SAMPLE_TOPICS.items()}
        message_types[_POSE_TOPIC] = PoseStamped
        if context.options.publish_clock:
            message_types["/clock"] = Clock
        if context.options.publish_tf:
            message_types["/tf"] = TFMessage
        self._publishers = {
            topic: node.create_publisher(message_type, topic, _QUEUE_DEPTH)
            for topic, message_type in message_types.items()
        }
        # The player's thread may outlive `close`.
        self._lock = threading.Lock()

    def is_ready(self, is_discovery_over: bool) -> bool:
        with self._lock:
            return bool(self._publishers) and self._is_ready(is_discovery_over)

    def on_start(self, recording: Recording) -> None:
        self._recording, self._time_ns = recording, recording.start_ns - _CLOCK_PERIOD_NS
        self._cursors: dict[str, _SampleCursor] = {}

    def on_time(self, t_ns: int) -> None:
        if abs(t_ns - self._time_ns) < _CLOCK_PERIOD_NS:
            return
        self._publish("/clock", Clock(clock=messages.build_stamp(t_ns)))
        for topic in _SAMPLE_TOPICS:
            if self._is_subscribed(topic):
                self._publish_samples(topic, t_ns)
            else:
                self._cursors.pop(topic, None)
        self._time_ns = t_ns

    def on_pose(self, pose: Pose) -> None:
        topics = list(filter(self._is_subscribed, ("/tf", _POSE_TOPIC)))
        if topics and (camera_pose := pose.to_optical_frame(self._mount)):
            transform = messages.build_transform(camera_pose, self._frames.frame_id)
            self._publish("/tf", TFMessage(transforms=[transform]))
            self._publish(_POSE_TOPIC, messages.build_pose(camera_pose))

    def close(self) -> None:
        with self._lock:
            while self._publishers:
                self._node.destroy_publisher(self._publishers.popitem()[1])

    def _publish_samples(self, topic: str, until_ns: int) -> None:
        message_type, method_name = _SAMPLE_TOPICS[topic]
        try:
            if topic not in self._cursors:
                remainder = self._recording.seek_to(max(self._time_ns, self._recording.start_ns))
                self._cursors[topic] = _SampleCursor(getattr(remainder, method_name)())
            for sample in self._cursors[topic].read_until(until_ns):
                if message_type is Imu:
                    self._publish(topic, messages.build_imu(sample, IMU_FRAME_ID))
                else:
                    header = messages.build_header(sample.t, self._frames.frame_id)
                    self._publish(topic, messages.build_image(header, sample.read()))
        except USER_ERRORS as error:
            _log.warning("%s ends early: %s", topic, describe_error(error))
            self._cursors[topic] = _SampleCursor(iter(()))

    def _is_subscribed(self, topic: str) -> bool:
        with self._lock:
            publisher = self._publishers.get(topic)
            return bool(publisher and publisher.get_subscription_count())

    def _publish(self, topic: str, message: Any) -> None:
        with self._lock:
            if publisher := self._publishers.get(topic):
                publisher.publish(message)
