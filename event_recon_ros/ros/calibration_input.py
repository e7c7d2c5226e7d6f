"""Provides a live camera's calibration, from a file or from `CameraInfo`."""

import logging
from pathlib import Path

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from event_recon_ros.errors import InputError
from event_recon_ros.formats.calibration_file import load_calibration
from event_recon_ros.formats.codecs.common_messages import to_calibration
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.discovery import describe_topics
from event_recon_ros.ros.subscriptions import SiblingSubscriptions

_log = logging.getLogger(__name__)


def load_live_calibration(source: RecordingOptions, event_topic: str) -> Calibration:
    """Load the camera of `source.calibration` that publishes `event_topic`."""
    return load_calibration(
        Path(source.calibration), source.camera, source.width, source.height, event_topic
    )


class CalibrationInput:
    def __init__(self, node: Node, context: InputContext, source: RecordingOptions) -> None:
        self._node, self._context, self._source = node, context, source
        self._is_calibrated = False
        self.subscriptions = SiblingSubscriptions(
            node, CameraInfo, context.options, "camera_info_topic", self._on_camera_info
        )

    def set_event_topic(self, event_topic: str) -> None:
        self.subscriptions.subscribe_beside(event_topic)
        if self._source.calibration:
            calibration = load_live_calibration(self._source, event_topic)
            _log.info(
                "calibration of %s from %s: fx=%g, fy=%g",
                *(event_topic, self._source.calibration, calibration.fx, calibration.fy),
            )
            self._set_calibration(calibration)

    def describe_missing_input(self) -> str:
        if self._is_calibrated:
            return ""
        topics = describe_topics(self._node, CameraInfo, self.subscriptions.topics)
        return f"set calibration or camera_info_topic: expected a calibrated {topics}"

    def _set_calibration(self, calibration: Calibration) -> None:
        self._context.worker.set_calibration(calibration)
        self._is_calibrated = True

    def _on_camera_info(self, topic: str, info: CameraInfo) -> None:
        self._context.frames.set_camera_info_frame(info.header.frame_id)
        try:
            if not self._source.calibration and (calibration := to_calibration(info)):
                self._set_calibration(calibration)
        except InputError as error:
            self._context.rejection_logger.add(f"a CameraInfo on {topic}", error)
