"""The output topics. Each is computed and published only while it has subscribers."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, Image, LaserScan, PointCloud2
from std_msgs.msg import Header

from event_recon_ros.export.point_cloud import to_points
from event_recon_ros.export.visualization import colorize_depth, colorize_flow
from event_recon_ros.live.laser_scan import compute_scan_ranges
from event_recon_ros.node_options import NodeOptions
from event_recon_ros.results import Result
from event_recon_ros.ros import messages
from event_recon_ros.ros.frames import FrameResolver
from event_recon_ros.ros.stereo_input import RECTIFIED_PAIR, RectifiedPair

_QUEUE_DEPTH = 10


class _OutputFrame(NamedTuple):
    header: Header
    result: Result
    frames: FrameResolver
    options: NodeOptions
    rectified_pair: RectifiedPair | None

    def has_output(self, name: str) -> bool:
        return getattr(self if name == RECTIFIED_PAIR else self.result, name) is not None


class OutputTopic(NamedTuple):
    """`build_message` needs any one of `outputs`, and returns None if there is nothing to send."""

    name: str
    outputs: tuple[str, ...]
    message_type: type
    build_message: Callable[[_OutputFrame], Any]


def _create_image_topic(name: str, output: str) -> OutputTopic:
    def build_message(frame: _OutputFrame) -> Image:
        return messages.build_image(frame.header, getattr(frame.result, output))

    return OutputTopic(name, (output,), Image, build_message)


def _create_color_topic(
    name: str, outputs: tuple[str, ...], colorize: Callable[[Result], np.ndarray | None]
) -> OutputTopic:
    def build_message(frame: _OutputFrame) -> Image:
        return messages.build_image(frame.header, colorize(frame.result), "bgr8")

    return OutputTopic(name, outputs, Image, build_message)


def _build_camera_info(frame: _OutputFrame) -> CameraInfo:
    height, width = frame.result.image.shape[:2]
    return messages.build_camera_info(frame.header, width, height, frame.result.calibration)


# Consumers read an empty cloud or scan as free space. Without a message, their timeouts fire.
def _build_point_cloud(frame: _OutputFrame) -> PointCloud2 | None:
    points = to_points(frame.result)
    return messages.build_point_cloud(frame.header, points) if len(points) else None


def _build_scan(frame: _OutputFrame) -> LaserScan | None:
    scan_frame, points = frame.frames.publish_scan_frame(), to_points(frame.result)
    if not len(points):
        return None
    ranges = compute_scan_ranges(points[:, :3], scan_frame.rotation, frame.options)
    header = Header(stamp=frame.header.stamp, frame_id=scan_frame.frame_id)
    return messages.build_laser_scan(header, ranges, frame.options)


def _create_rectified_topics(side: str) -> tuple[OutputTopic, OutputTopic]:
    """The image and the `CameraInfo` of one virtual camera, as stereo_image_proc expects them."""
    is_right = side == "right"

    def build_image(frame: _OutputFrame) -> Image:
        assert frame.rectified_pair
        return messages.build_image(frame.header, frame.rectified_pair.images[is_right])

    def build_info(frame: _OutputFrame) -> CameraInfo:
        assert frame.rectified_pair
        rig = frame.rectified_pair.rig
        camera = rig.calibration
        info = messages.build_camera_info(frame.header, camera.width, camera.height, camera)
        info.r = (rig.right_rotation if is_right else rig.left_rotation).ravel()
        info.p = (rig.right_projection if is_right else camera.projection).ravel()
        return info

    return (
        OutputTopic(f"~/stereo/{side}/image_rect", (RECTIFIED_PAIR,), Image, build_image),
        OutputTopic(f"~/stereo/{side}/camera_info", (RECTIFIED_PAIR,), CameraInfo, build_info),
    )


TOPICS = (
    _create_image_topic("~/image", "image"),
    _create_image_topic("~/flow", "flow"),
    _create_image_topic("~/depth/image", "depth"),
    OutputTopic("~/camera_info", (), CameraInfo, _build_camera_info),
    OutputTopic("~/flow/camera_info", (), CameraInfo, _build_camera_info),
    OutputTopic("~/depth/camera_info", (), CameraInfo, _build_camera_info),
    _create_image_topic("~/depth/confidence", "confidence"),
    _create_image_topic("~/flow/error", "flow_error"),
    _create_image_topic("~/moving_mask", "moving_mask"),
    _create_image_topic("~/time_to_contact", "time_to_contact"),
    _create_image_topic("~/depth/relative", "relative_depth"),
    OutputTopic("~/depth/points", ("depth",), PointCloud2, _build_point_cloud),
    OutputTopic("~/scan", ("depth",), LaserScan, _build_scan),
    _create_color_topic("~/flow/color", ("flow",), colorize_flow),
    _create_color_topic("~/depth/color", ("depth", "relative_depth"), colorize_depth),
    _create_image_topic("~/stack", "stack"),
    *_create_rectified_topics("left"),
    *_create_rectified_topics("right"),
)


class OutputPublishers:
    """Advertises the topics that can be built from `enabled_outputs`."""

    def __init__(self, node: Node, enabled_outputs: Collection[str], options: NodeOptions) -> None:
        self._node, self._enabled_outputs, self._options = node, set(enabled_outputs), options
        if options.stereo_partner:
            self._enabled_outputs.add(RECTIFIED_PAIR)
        overriding = QoSOverridingOptions.with_default_policies()
        self._publishers = {
            topic: node.create_publisher(
                topic.message_type, topic.name, _QUEUE_DEPTH, qos_overriding_options=overriding
            )
            for topic in TOPICS
            if not topic.outputs or self._enabled_outputs.intersection(topic.outputs)
        }

    def get_subscribed_outputs(self) -> set[str]:
        outputs = {output for topic in self._get_subscribed_topics() for output in topic.outputs}
        return outputs & self._enabled_outputs

    def publish(
        self,
        result: Result,
        stamp_ns: int,
        frames: FrameResolver,
        rectified_pair: RectifiedPair | None,
    ) -> None:
        frames.publish_alias()
        frames.publish_baseline(result.calibration)
        header = messages.build_header(stamp_ns, frames.frame_id)
        frame = _OutputFrame(header, result, frames, self._options, rectified_pair)
        for topic in self._get_subscribed_topics():
            # The subscription may be newer than the frame.
            if topic.outputs and not any(map(frame.has_output, topic.outputs)):
                continue
            if (message := topic.build_message(frame)) is not None:
                self._publishers[topic].publish(message)

    def wait_until_delivered(self) -> None:
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=1))

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def _get_subscribed_topics(self) -> list[OutputTopic]:
        return [
            topic
            for topic, publisher in self._publishers.items()
            if publisher.get_subscription_count()
        ]
