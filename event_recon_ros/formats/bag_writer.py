"""Converts any recording to a ROS 2 bag."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin

from event_recon_ros.events.validation import EventValidator
from event_recon_ros.formats.codecs.message_encoder import EncodedMessage, MessageEncoder
from event_recon_ros.formats.containers.bag_sink import write_messages
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame
from event_recon_ros.formats.topics import IMU_FRAME_ID, TRIGGER_TOPIC_NAME
from event_recon_ros.settings import DEFAULT_FRAME_ID
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_MAX_MESSAGE_NS = 10 * NS_PER_MS
# Best-effort DDS with default settings loses messages above half a megabyte.
_MAX_MESSAGE_EVENTS = 30_000


def write_bag(recording: Recording, path: Path, progress: Callable[[int], None]) -> None:
    """Write every stream of `recording` under /event_camera, as `write_messages` describes."""
    encoder = MessageEncoder("/event_camera", recording.frame_id or DEFAULT_FRAME_ID)
    imu_encoder = MessageEncoder("/event_camera", IMU_FRAME_ID)

    def encode_frames(name: str, frames: Iterable[Frame]) -> Iterator[EncodedMessage]:
        return (encoder.encode_image(name, frame.t, frame.read()) for frame in frames)

    messages = heapq.merge(
        _encode_events(recording, encoder),
        encode_frames("image_raw", recording.frames()),
        encode_frames("flow", recording.flows()),
        encode_frames("depth_image_raw", recording.depths()),
        map(encoder.encode_pose, recording.poses()),
        map(partial(imu_encoder.encode_imu, "imu"), recording.imus()),
        map(partial(encoder.encode_trigger, TRIGGER_TOPIC_NAME), recording.triggers()),
    )
    write_messages(path, messages, StoragePlugin.SQLITE3, progress)


def _encode_events(recording: Recording, encoder: MessageEncoder) -> Iterator[EncodedMessage]:
    """Yield the event messages, and `camera_info` once a second."""
    size, next_info_ns = (recording.width, recording.height), 0
    for events in EventValidator(*size, recording.counts).validate_stream(recording.events()):
        for packet in events.split_packets(_MAX_MESSAGE_NS, _MAX_MESSAGE_EVENTS):
            if (calibration := recording.calibration) and packet.t[0] >= next_info_ns:
                t_ns, info_size = int(packet.t[0]), (calibration.width, calibration.height)
                next_info_ns = t_ns + NS_PER_S
                yield encoder.encode_camera_info("camera_info", t_ns, info_size, calibration)
            recording.counts.events += len(packet)
            yield encoder.encode_events("events", packet, *size)
