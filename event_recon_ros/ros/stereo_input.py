"""Adds stereo depth to the left camera's frames, from the images of the right camera's node."""

import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image

from event_recon_ros.depth.stereo_matcher import StereoMatcher
from event_recon_ros.errors import InputError
from event_recon_ros.formats.codecs.common_messages import get_stamp_ns, to_calibration
from event_recon_ros.geometry.stereo_rig import StereoRig
from event_recon_ros.results import Result
from event_recon_ros.ros import messages
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.discovery import check_topic_name
from event_recon_ros.stereo import STEREO_OUTPUTS, add_stereo_depth, select_left_outputs

RECTIFIED_PAIR = "rectified_pair"
_MAX_QUEUED_IMAGES = 128
_QUEUE_DEPTH = 10
_IMAGE_TIMEOUT_S, _LOCKSTEP_IMAGE_TIMEOUT_S = 0.1, 2.0
# After this long without images, frames no longer wait for their partner.
_PARTNER_TIMEOUT_S = 1.0


class RectifiedPair(NamedTuple):
    """The left and right images of `rig`'s virtual cameras."""

    images: tuple[np.ndarray, np.ndarray]
    rig: StereoRig


class StereoInput:
    """`warning` says why the latest frame had no stereo depth.

    `match_frame` and `select_outputs` run on the inference thread.
    """

    def __init__(self, node: Node, context: InputContext) -> None:
        self._node, self._context, self._partner = node, context, context.options.stereo_partner
        check_topic_name(self._partner)
        self.warning, self.unpaired_frame_count = "", 0
        self._condition = threading.Condition()
        self._images: deque[Image] = deque(maxlen=_MAX_QUEUED_IMAGES)
        self._info: CameraInfo | None = None
        self._arrival_s = -float("inf")
        self._matcher: StereoMatcher | None = None
        self._matcher_key: object = None
        self._subscriptions = [
            node.create_subscription(
                message_type, f"{self._partner}/{name}", callback, _QUEUE_DEPTH
            )
            for message_type, name, callback in (
                (Image, "image", self._on_image),
                (CameraInfo, "camera_info", self._on_camera_info),
            )
        ]

    @property
    def has_images(self) -> bool:
        return bool(self._images)

    def select_outputs(self, subscribed: Collection[str]) -> set[str]:
        """Return the outputs to compute from the left camera alone."""
        return select_left_outputs(subscribed, self._context.worker.has_poses) - {RECTIFIED_PAIR}

    def match_frame(
        self, left: Result, stamp_ns: int, subscribed: Collection[str]
    ) -> tuple[Result, RectifiedPair | None]:
        """Return `left` with stereo fused into its depth, if the right frame has the same stamp."""
        needs_depth = bool(STEREO_OUTPUTS.intersection(subscribed))
        self.warning = ""
        if not (needs_depth or RECTIFIED_PAIR in subscribed):
            return left, None
        try:
            right_image = messages.parse_image(self._wait_for_image(stamp_ns))
            matcher = self._get_matcher(left)
        except InputError as error:
            self.warning = f"no stereo depth: {error}"
            self.unpaired_frame_count += 1
            return left, None
        images = matcher.rectify_images(left.image, right_image)
        if needs_depth:
            left = add_stereo_depth(left, matcher, images)
        return left, RectifiedPair(images, matcher.rig)

    def close(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _wait_for_image(self, stamp_ns: int) -> Image:
        timeout_s = (
            _IMAGE_TIMEOUT_S if time.monotonic() - self._arrival_s < _PARTNER_TIMEOUT_S else 0
        )
        if self._context.options.is_lockstep:
            timeout_s = _LOCKSTEP_IMAGE_TIMEOUT_S

        def find_image() -> Image | None:
            return next(
                (item for item in reversed(self._images) if get_stamp_ns(item) == stamp_ns), None
            )

        def is_due() -> bool:
            return bool(self._images) and get_stamp_ns(self._images[-1]) > stamp_ns

        with self._condition:
            self._condition.wait_for(lambda: (find_image() or is_due()) and self._info, timeout_s)
            image = find_image()
        if image is None:
            raise InputError(
                f"{self._partner}/image has no frame with the same stamp; both nodes need "
                "sync:=clock and must keep up"
            )
        return image

    def _get_matcher(self, left: Result) -> StereoMatcher:
        info, frames = self._info, self._context.frames
        right = to_calibration(info) if info else None
        if not (info and right and left.calibration):
            raise InputError(
                f"the {'right' if left.calibration else 'left'} camera is uncalibrated"
            )
        right_frame = info.header.frame_id
        to_left = frames.static_transforms.lookup_optical_transform(frames.frame_id, right_frame)
        if to_left is None:
            raise InputError(
                f"{frames.frame_id} and {right_frame} are not linked: publish the transform on "
                "/tf_static, or use a Kalibr calibration with T_cn_cnm1"
            )
        key = left.calibration, right, to_left.tobytes()
        if self._matcher is None or key != self._matcher_key:
            self._matcher = StereoMatcher(left.calibration, replace(right, to_left_camera=to_left))
            self._matcher_key = key
        return self._matcher

    def _on_image(self, image: Image) -> None:
        with self._condition:
            self._images.append(image)
            self._arrival_s = time.monotonic()
            self._condition.notify_all()

    def _on_camera_info(self, info: CameraInfo) -> None:
        with self._condition:
            self._info = info
            self._condition.notify_all()
