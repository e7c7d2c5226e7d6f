"""Provides a live camera's poses, from a `PoseStamped` or `Odometry` topic or from `/tf`."""

import logging
import time
from dataclasses import replace
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from event_recon_ros.errors import InputError
from event_recon_ros.events.clock import HeaderClock
from event_recon_ros.formats.codecs.common_messages import get_stamp_ns, to_pose
from event_recon_ros.geometry.poses import Pose
from event_recon_ros.ros import messages
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.discovery import DISCOVERY_DELAY_S, describe_topics, find_topics
from event_recon_ros.ros.subscriptions import MatchedSubscription, SiblingSubscriptions

_TF_TOPIC = "/tf"
_TF_QUEUE_DEPTH = 200
# Topics carry covariances, so they get this long to deliver a usable pose before /tf is tried.
_TF_DELAY_S = 2.0
_SOURCE_TIMEOUT_S = 1.0
_log = logging.getLogger(__name__)


class PoseInput:
    """Sources may have different origins, so only the first with a usable pose is used."""

    def __init__(self, node: Node, context: InputContext, clock: HeaderClock) -> None:
        self.source_topic = ""
        self._node, self._context, self._clock = node, context, clock
        self._has_mount = bool(context.worker.settings.camera_mount)
        self._poses, self._odometry = (
            SiblingSubscriptions(node, message_type, context.options, name, self._on_pose)
            for message_type, name in ((PoseStamped, "pose_topic"), (Odometry, "odometry_topic"))
        )
        self._tf: MatchedSubscription | None = None
        self._camera_found_s = self._last_pose_s = float("inf")
        self._last_tf_pose_ns: int | None = None

    def set_event_topic(self, event_topic: str) -> None:
        self._poses.subscribe_beside(event_topic)
        self._odometry.subscribe_beside(event_topic)
        self._camera_found_s = time.monotonic()

    def refresh(self) -> None:
        """Search for a source until there is one, and follow the publishers' QoS."""
        if self.source_topic not in ("", _TF_TOPIC):
            self._close_tf()
        elif not self.source_topic and not (self._poses.is_explicit or self._odometry.is_explicit):
            self._subscribe_to_fallbacks()
        for subscription in self._get_subscriptions():
            subscription.refresh()

    def process_pending_messages(self) -> None:
        for subscription in self._get_subscriptions():
            subscription.process_pending_messages()

    def describe_missing_input(self) -> str:
        if self.source_topic:
            is_silent = time.monotonic() - self._last_pose_s > _SOURCE_TIMEOUT_S
            return f"poses on {self.source_topic} have stopped" if is_silent else ""
        sources = [
            describe_topics(self._node, Odometry, self._odometry.topics),
            describe_topics(self._node, PoseStamped, self._poses.topics),
        ]
        if self._tf:
            sources.append(f"a moving parent of {self._context.frames.frame_id} on {_TF_TOPIC}")
        return f"set odometry_topic or pose_topic: expected {', or '.join(sources)}"

    def close(self) -> None:
        self._close_tf()
        self._poses.close()
        self._odometry.close()

    def _get_subscriptions(self) -> list[MatchedSubscription]:
        return [*self._poses, *self._odometry, *filter(None, [self._tf])]

    def _subscribe_to_fallbacks(self) -> None:
        elapsed_s = time.monotonic() - self._camera_found_s
        if elapsed_s >= DISCOVERY_DELAY_S and self._context.options.odometry_topic:
            candidates = find_topics(self._node, Odometry)
            if len(candidates) == 1 and not any(
                map(self._node.count_publishers, self._poses.topics)
            ):
                self._odometry.subscribe(candidates[0])
        # camera_mount is relative to a topic's body frame, so it cannot apply to poses from /tf.
        may_use_tf = self._context.options.odom_frame and not self._has_mount
        if elapsed_s >= _TF_DELAY_S and may_use_tf and not self._tf:
            self._tf = MatchedSubscription(
                self._node, TFMessage, _TF_TOPIC, self._on_tf, _TF_QUEUE_DEPTH, may_latch=False
            )

    def _close_tf(self) -> None:
        if self._tf:
            self._tf.close()
            self._tf = None

    def _on_pose(self, topic: str, message: Any) -> None:
        frames = self._context.frames
        try:
            pose = to_pose(message, frames.frame_id, frames.static_transforms)
        except InputError as error:
            self._context.rejection_logger.add(f"a pose on {topic}", error)
            return
        self._add_pose(topic, pose)

    def _on_tf(self, message: TFMessage) -> None:
        frames = self._context.frames
        for link in message.transforms:
            try:
                frames.transforms.add(*messages.parse_transform(link), get_stamp_ns(link))
            except InputError as error:
                self._context.rejection_logger.add(f"a transform on {_TF_TOPIC}", error)
        pose = frames.transforms.lookup_latest_pose(
            frames.frame_id, self._context.options.odom_frame
        )
        if pose and pose.t != self._last_tf_pose_ns:
            self._last_tf_pose_ns = pose.t
            self._add_pose(_TF_TOPIC, pose)

    def _add_pose(self, topic: str, pose: Pose) -> None:
        if not self.source_topic and (self._has_mount or pose.to_optical_frame()):
            self.source_topic = topic
            default_frame = "camera_mount's parent" if self._has_mount else "the optical frame"
            _log.info(
                "using poses of %s in %s from %s",
                pose.body_frame or default_frame,
                pose.world,
                topic,
            )
        if self.source_topic in (topic, ""):
            self._last_pose_s = time.monotonic()
            # While a clock step is unconfirmed, a stamp cannot be converted to sensor time.
            if self._clock.is_set and not self._clock.is_step_suspected:
                self._context.worker.add_pose(replace(pose, t=self._clock.to_sensor_ns(pose.t)))
