"""ROS 1 and ROS 2 bags, MVSEC's among them."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from posixpath import basename, dirname, join
from typing import Any

from event_recon_ros.counters import Counters
from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import Events
from event_recon_ros.events.clock import SlewedClock
from event_recon_ros.formats import mvsec
from event_recon_ros.formats.calibration_file import load_calibration
from event_recon_ros.formats.codecs.common_messages import (
    find_imu_rotation,
    get_stamp_ns,
    to_angular_velocity,
    to_calibration,
    to_gray_image,
    to_imu,
)
from event_recon_ros.formats.codecs.event_messages import (
    EVENT_TYPES,
    create_decoder,
    exclude_trigger_topics,
)
from event_recon_ros.formats.codecs.serialization import EventMessage
from event_recon_ros.formats.containers.bag_store import BagStore
from event_recon_ros.formats.ground_truth.bag import BagGroundTruth, read_static_transforms
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, GroundTruthSource, Imu
from event_recon_ros.formats.topics import (
    GROUND_TRUTH_TOPIC_NAMES,
    IMAGE_TYPE,
    SEEK_MARGIN_NS,
    TRIGGER_TOPIC_NAME,
    TRIGGER_TYPE,
    filter_sibling_topics,
    get_stereo_side,
)
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity
from event_recon_ros.recording_options import RecordingOptions

_IMU_TYPE = "sensor_msgs/msg/Imu"
_log = logging.getLogger(__name__)


class BagRecording(Recording):
    """Events are shifted to the header clock. Other streams come from sibling topics."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        self._bag = BagStore(path)
        self._topic = _select_event_topic(self._bag, options)
        self._rejection_reason = ""
        messages = self._decode_messages(None, Counters())
        first_entry = next(
            ((t_ns, message) for t_ns, message in messages if len(message.events)), None
        )
        if first_entry is None:
            raise InputError(
                f"{path} holds no readable events on {self._topic}: {self._rejection_reason}"
            )
        recorded_ns, first = first_entry
        self.frame_id, self._first_recorded_ns = first.frame_id, recorded_ns
        self._size = first.width, first.height
        self._to_recorded_ns = recorded_ns - first.events.end_ns()
        super().__init__(path, options, self._size if first.width else None)

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        for _, message in self._decode_messages(from_ns, self.counts):
            if (message.width, message.height) == self._size:
                yield message.events
            else:
                self._reject_message(
                    self.counts, f"its size changed to {message.width}x{message.height}"
                )

    def _read_triggers(self, from_ns: int | None) -> Iterator[int]:
        topic = join(dirname(self._topic), TRIGGER_TOPIC_NAME)
        if self._bag.types.get(topic) == TRIGGER_TYPE:
            return map(get_stamp_ns, self._bag.read_messages(topic))
        messages = self._decode_messages(from_ns, Counters())
        return (t_ns for _, message in messages for t_ns in message.triggers_ns)

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        for message in self._read_sibling_messages(IMAGE_TYPE, from_ns):
            yield Frame(get_stamp_ns(message), partial(to_gray_image, message))

    def _read_imus(self, from_ns: int | None) -> Iterator[Imu]:
        return map(to_imu, self._read_sibling_messages(_IMU_TYPE, from_ns))

    def _read_angular_velocities(self, from_ns: int | None) -> Iterator[AngularVelocity]:
        messages = self._read_sibling_messages(_IMU_TYPE, from_ns)
        if first := next(messages, None):
            transforms = read_static_transforms(self._bag)
            rotation = find_imu_rotation(first.header.frame_id, self.frame_id, transforms)
            if rotation is not None:
                for message in chain([first], messages):
                    yield to_angular_velocity(message, rotation)

    def _read_calibration(self) -> Calibration | None:
        # Only the Kalibr file has the stereo baseline, which the right camera's poses need.
        if calibration := mvsec.find_calibration(self.path, self.camera):
            return calibration
        info = next(self._read_sibling_messages("sensor_msgs/msg/CameraInfo", None), None)
        with wrap_input_errors(f"the camera_info in {self.path}"):
            return info and to_calibration(info)

    def _load_calibration(self, path: Path) -> Calibration:
        return load_calibration(path, self.camera, self.width, self.height, self._topic)

    @property
    def camera(self) -> str:
        return get_stereo_side(self._topic) or self.options.camera

    def _find_ground_truth_files(self) -> list[Path]:
        return mvsec.find_ground_truth(self.path)

    def _open_embedded_ground_truth(self) -> GroundTruthSource:
        return BagGroundTruth(self._bag, self._topic, self.frame_id, self._to_recorded_ns)

    def _read_last_event_ns(self) -> int:
        return self._bag.end_ns - self._to_recorded_ns

    def _decode_messages(
        self, from_ns: int | None, counts: Counters
    ) -> Iterator[tuple[int, EventMessage]]:
        type_name = self._bag.types[self._topic]
        decode = create_decoder(type_name, self._bag.is_ros1, counts, default_size=None)
        clock = SlewedClock()
        messages, seek_ns = (
            self._bag.read_raw_messages(self._topic),
            self._get_seek_time_ns(from_ns),
        )
        if seek_ns is not None and seek_ns > self._first_recorded_ns:
            # The first message initializes the clock offset, as it does without seeking.
            first = next(entry for entry in messages if entry[0] == self._first_recorded_ns)
            messages = chain([first], self._bag.read_raw_messages(self._topic, seek_ns))
        for index, (recorded_ns, data) in enumerate(messages):
            try:
                message = decode(data)
            except InputError as error:
                self._reject_message(counts, str(error))
                continue
            if seek_ns is not None and index == 1:
                counts.lost_messages = 0
            if len(message.events):
                clock.shift_timestamps(message.stamp_ns, message.events)
            triggers_ns = [t_ns + clock.offset_ns for t_ns in message.triggers_ns]
            yield recorded_ns, message._replace(triggers_ns=triggers_ns)

    def _reject_message(self, counts: Counters, reason: str) -> None:
        counts.refused_messages += 1
        if not self._rejection_reason:
            self._rejection_reason = reason
            _log.warning("skipping a message on %s: %s", self._topic, reason)

    def _read_sibling_messages(self, type_name: str, from_ns: int | None) -> Iterator[Any]:
        topics = filter_sibling_topics(self._topic, self._bag.find_topics(type_name))
        usable = (topic for topic in topics if basename(topic) not in GROUND_TRUTH_TOPIC_NAMES)
        topic = min(usable, key=lambda name: basename(name) != "image_raw", default="")
        return self._bag.read_messages(topic, self._get_seek_time_ns(from_ns))

    def _get_seek_time_ns(self, t_ns: int | None) -> int | None:
        return None if t_ns is None else t_ns + self._to_recorded_ns - SEEK_MARGIN_NS


def _select_event_topic(bag: BagStore, options: RecordingOptions) -> str:
    topics = exclude_trigger_topics(bag.find_topics(*EVENT_TYPES))
    if not topics:
        raise InputError(
            f"{bag.path} has no event topic, only: {', '.join(bag.types) or 'nothing'}"
        )
    if options.topic:
        matches = [topic for topic in topics if topic.strip("/") == options.topic.strip("/")]
    elif len(topics) == 1 and options.camera == "left":
        return topics[0]
    else:
        matches = [topic for topic in topics if get_stereo_side(topic) == options.camera]
    if len(matches) != 1:
        raise InputError(f"set topic to one of the event topics in {bag.path}: {', '.join(topics)}")
    if not options.topic:
        _log.info("reading the %s camera, %s", options.camera, matches[0])
    return matches[0]
