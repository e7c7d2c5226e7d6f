"""Resolves the outputs' coordinate frames, and publishes those that the node adds."""

from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from event_recon_ros.errors import InputError
from event_recon_ros.formats.codecs.common_messages import add_transforms
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import Pose
from event_recon_ros.geometry.static_transforms import StaticTransformTree
from event_recon_ros.live.health import RejectedMessageLogger
from event_recon_ros.live.laser_scan import ScanFrame, compute_scan_rotation
from event_recon_ros.live.transform_buffer import TransformBuffer
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.ros import messages
from event_recon_ros.settings import DEFAULT_FRAME_ID


class FrameResolver:
    """Subscribes to `/tf_static`. The `publish_*` methods are for the inference thread."""

    def __init__(
        self, node: Node, options: NodeOptions, rejection_logger: RejectedMessageLogger
    ) -> None:
        self.static_transforms, self.transforms = StaticTransformTree(), TransformBuffer()
        self._node, self._options, self._rejection_logger = node, options, rejection_logger
        self._event_frame_id = self._info_frame_id = ""
        self._published: dict[str, Pose] = {}
        durability = DurabilityPolicy.TRANSIENT_LOCAL
        self._subscription = node.create_subscription(
            TFMessage, "/tf_static", self._on_message, QoSProfile(depth=100, durability=durability)
        )
        self._publisher = node.create_publisher(
            TFMessage, "/tf_static", QoSProfile(depth=1, durability=durability)
        )

    @property
    def frame_id(self) -> str:
        """The camera's optical frame."""
        name = self._options.frame_id or self._event_frame_id or self._info_frame_id
        name = name.strip("/") or DEFAULT_FRAME_ID
        # Some drivers name the camera's body frame, whose optical frame has a suffix (REP 103).
        stem = name.removesuffix("_link")
        candidates = (f"{stem}_optical_frame", f"{stem}_optical")
        if optical := next(filter(self.transforms.has_frame, candidates), None):
            return optical
        if stem == name or "optical" in name:
            return name
        return self._info_frame_id if "optical" in self._info_frame_id else candidates[0]

    def set_event_frame(self, frame_id: str) -> None:
        self._event_frame_id = frame_id

    def set_camera_info_frame(self, frame_id: str) -> None:
        self._info_frame_id = frame_id

    def publish_alias(self) -> None:
        """Link `frame_alias` to the optical frame, unless that name is already in use."""
        alias = self._options.frame_alias
        used_names = (self.frame_id, self._options.frame_id, self._event_frame_id)
        if alias and alias not in used_names and not self.transforms.has_frame(alias):
            self._publish_transform(self.frame_id, alias, np.eye(4))

    def publish_baseline(self, calibration: Calibration | None) -> None:
        """Link a right camera to `stereo_left_frame`, unless its frame already has a parent."""
        parent, child = self._options.stereo_left_frame, self.frame_id
        to_left = calibration.to_left_camera if calibration else None
        if parent and to_left is not None and not self.transforms.has_frame(child):
            self._publish_transform(parent, child, to_left)

    def publish_scan_frame(self) -> ScanFrame:
        """Publish and return the frame of `~/scan`."""
        optical = self.frame_id
        mount = self.static_transforms.lookup_optical_transform(self._options.base_frame, optical)
        matrix = np.eye(4)
        matrix[:3, :3] = compute_scan_rotation(None if mount is None else mount[2, :3])
        frame_id = optical.removesuffix("_frame").removesuffix("_optical") + "_scan_frame"
        self._publish_transform(optical, frame_id, matrix)
        return ScanFrame(frame_id, matrix[:3, :3])

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)
        self._node.destroy_publisher(self._publisher)

    def _publish_transform(self, parent: str, child: str, matrix: np.ndarray) -> None:
        previous = self._published.get(child)
        if previous and previous.world == parent and np.array_equal(previous.matrix, matrix):
            return
        self._published[child] = Pose(0, matrix, world=parent)
        # A late subscriber receives only the last message, so it holds every transform.
        transforms = [
            messages.build_transform(pose, name) for name, pose in self._published.items()
        ]
        self._publisher.publish(TFMessage(transforms=transforms))

    def _on_message(self, message: Any) -> None:
        message.transforms = [
            link for link in message.transforms if link.child_frame_id not in self._published
        ]
        try:
            add_transforms(message, self.static_transforms)
            for link in message.transforms:
                self.transforms.add(*messages.parse_transform(link))
        except InputError as error:
            self._rejection_logger.add("a transform on /tf_static", error)
