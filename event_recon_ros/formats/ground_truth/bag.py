"""The poses, flow and depth that a bag holds for one camera."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from posixpath import basename
from typing import Any

from event_recon_ros.errors import InputError
from event_recon_ros.formats import mvsec
from event_recon_ros.formats.codecs.common_messages import (
    add_transforms,
    get_stamp_ns,
    to_floats,
    to_pose,
)
from event_recon_ros.formats.containers.bag_store import BagStore
from event_recon_ros.formats.samples import (
    LEFT_CAMERA,
    Frame,
    GroundTruthSource,
    mask_invalid_depth,
)
from event_recon_ros.formats.topics import (
    IMAGE_TYPE,
    SEEK_MARGIN_NS,
    filter_sibling_topics,
    get_stereo_side,
)
from event_recon_ros.geometry.poses import Pose
from event_recon_ros.geometry.static_transforms import StaticTransformTree

_POSE_TYPES = ("geometry_msgs/msg/PoseStamped", "nav_msgs/msg/Odometry")
_log = logging.getLogger(__name__)


class BagGroundTruth(GroundTruthSource):
    """`to_recorded_ns` is the offset from header stamps to recording times, used for seeking."""

    def __init__(
        self, bag: BagStore, event_topic: str, frame_id: str, to_recorded_ns: int | None = None
    ) -> None:
        self._bag, self._event_topic, self._frame_id = bag, event_topic, frame_id
        self._to_recorded_ns = to_recorded_ns
        self._has_logged_topic = False

    def poses(self, from_ns: int | None) -> Iterator[Pose]:
        topic, body_frame = self._select_pose_topic()
        if not topic:
            return
        static_transforms = read_static_transforms(self._bag)
        if not self._has_logged_topic:
            self._has_logged_topic = True
            _log.info("poses from %s in %s", topic, self._bag.path)
        for message in self._read_messages(topic, from_ns):
            # A tracker that has lost its target sends zeros or NaN.
            with suppress(InputError):
                pose = to_pose(message, self._frame_id, static_transforms)
                if body_frame == LEFT_CAMERA or not pose.body_frame:
                    pose = replace(pose, body_frame=body_frame, mount=None)
                yield pose

    def flows(self, from_ns: int | None) -> Iterator[Frame]:
        for previous, message in pairwise(self._read_images("flow", from_ns)):
            t_ns = get_stamp_ns(message)
            yield Frame(t_ns, partial(to_floats, message), t_ns - get_stamp_ns(previous))

    def depths(self, from_ns: int | None) -> Iterator[Frame]:
        for message in self._read_images("depth_image_raw", from_ns):
            yield Frame(get_stamp_ns(message), partial(_read_depth, message))

    def _read_images(self, name: str, from_ns: int | None) -> Iterator[Any]:
        topics = filter_sibling_topics(self._event_topic, self._bag.find_topics(IMAGE_TYPE))
        topic = next((topic for topic in topics if basename(topic) == name), "")
        return self._read_messages(topic, from_ns)

    def _read_messages(self, topic: str, from_ns: int | None) -> Iterator[Any]:
        if from_ns is None or self._to_recorded_ns is None:
            return self._bag.read_messages(topic)
        return self._bag.read_messages(topic, from_ns + self._to_recorded_ns - SEEK_MARGIN_NS)

    def _select_pose_topic(self) -> tuple[str, str]:
        """Return the topic, and the frame that a `PoseStamped` on it tracks if not the optical."""
        candidates = self._bag.find_topics(*_POSE_TYPES)
        preferred = mvsec.select_pose_name(self._bag.path)
        left_topic = self._event_topic.replace("right", "left")
        for event_topic, body_frame in ((self._event_topic, ""), (left_topic, LEFT_CAMERA)):
            if topics := filter_sibling_topics(event_topic, candidates):
                return min(topics, key=lambda topic: basename(topic) != preferred), body_frame
        # A topic outside the camera's namespace may track any rigid body, such as a marker set.
        if len(candidates) == 1 and not get_stereo_side(candidates[0]):
            return candidates[0], candidates[0].strip("/")
        return "", ""


def read_static_transforms(bag: BagStore) -> StaticTransformTree:
    static_transforms = StaticTransformTree()
    for message in bag.read_messages("/tf_static"):
        add_transforms(message, static_transforms)
    return static_transforms


def _read_depth(message: Any) -> Any:
    return mask_invalid_depth(to_floats(message))
