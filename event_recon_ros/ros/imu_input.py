"""Provides a live camera's angular velocity from an `Imu` topic."""

import logging

from rclpy.node import Node
from sensor_msgs.msg import Imu

from event_recon_ros.events.clock import HeaderClock
from event_recon_ros.formats.codecs.common_messages import find_imu_rotation, to_angular_velocity
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.subscriptions import MatchedSubscription, SiblingSubscriptions

_log = logging.getLogger(__name__)


class ImuInput:
    """An IMU sends up to 1,000 messages a second, so it is subscribed to only while it is usable.

    `source_topic` is the first topic that delivered a usable sample.
    """

    def __init__(self, node: Node, context: InputContext, clock: HeaderClock) -> None:
        self.source_topic = ""
        self._node, self._context, self._clock = node, context, clock
        self._siblings: SiblingSubscriptions | None = None
        self._unlinked_frames: dict[str, str] = {}

    @property
    def subscriptions(self) -> list[MatchedSubscription]:
        return list(self._siblings or ())

    def refresh(self, event_topic: str) -> None:
        """Subscribe, except to topics whose frame is known not to be linked to the camera."""
        if self._siblings is None:
            options = self._context.options
            self._siblings = SiblingSubscriptions(
                self._node, Imu, options, "imu_topic", self._on_imu
            )
            self._siblings.subscribe_beside(event_topic)
        frames = self._context.frames
        for topic, frame_id in list(self._unlinked_frames.items()):
            if find_imu_rotation(frame_id, frames.frame_id, frames.static_transforms) is None:
                self._siblings.unsubscribe(topic)
            else:
                del self._unlinked_frames[topic]
                self._siblings.subscribe(topic)

    def _on_imu(self, topic: str, message: Imu) -> None:
        frames, frame_id = self._context.frames, message.header.frame_id
        rotation = find_imu_rotation(frame_id, frames.frame_id, frames.static_transforms)
        if rotation is None:
            if topic not in self._unlinked_frames:
                _log.info(
                    "not using %s: its frame '%s' is not linked to the camera", topic, frame_id
                )
            self._unlinked_frames[topic] = frame_id
        elif self.source_topic in (topic, ""):
            self.source_topic, sample = topic, to_angular_velocity(message, rotation)
            if self._clock.is_set and not self._clock.is_step_suspected:
                t_ns = self._clock.to_sensor_ns(sample.t)
                self._context.worker.add_angular_velocity(sample._replace(t=t_ns))
