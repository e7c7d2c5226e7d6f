"""Writes results as an MCAP bag with the node's topics, as `run --format mcap` does."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin

from event_recon_ros.export.point_cloud import POINT_FIELDS, to_points
from event_recon_ros.formats.codecs.message_encoder import EncodedMessage, MessageEncoder
from event_recon_ros.formats.containers.bag_sink import write_messages
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.topics import IMU_FRAME_ID
from event_recon_ros.geometry.poses import build_mount_matrix
from event_recon_ros.results import Result
from event_recon_ros.settings import DEFAULT_FRAME_ID, Settings

# Every other output has a topic of its own name.
_TOPIC_OF_OUTPUT = {
    "depth": "depth/image",
    "confidence": "depth/confidence",
    "relative_depth": "depth/relative",
    "flow_error": "flow/error",
}


def write_result_bag(
    path: Path,
    results: Iterable[Result],
    recording: Recording,
    settings: Settings,
    progress: Callable[[int], None],
) -> None:
    """Write `results` and the recording's IMU under /event_recon, and its poses on /tf.

    Every result names the optical frame. `progress` receives each message's time (ns).
    """
    encoder = MessageEncoder("/event_recon", DEFAULT_FRAME_ID)
    imu_encoder = MessageEncoder("/event_recon/recording", IMU_FRAME_ID)
    mount = build_mount_matrix(settings.camera_mount)
    poses = filter(None, (pose.to_optical_frame(mount) for pose in recording.poses()))
    messages = heapq.merge(
        (m for result in results for m in _encode_result(encoder, result, settings.outputs)),
        map(encoder.encode_transform, poses),
        map(partial(imu_encoder.encode_imu, "imu"), recording.imus()),
    )
    write_messages(path, messages, StoragePlugin.MCAP, progress)


def _encode_result(
    encoder: MessageEncoder, result: Result, outputs: Sequence[str]
) -> Iterator[EncodedMessage]:
    height, width = result.image.shape[:2]
    # image_transport looks for camera_info in each image topic's namespace.
    for prefix in ("", "depth/") if "depth" in outputs else ("",):
        name = f"{prefix}camera_info"
        yield encoder.encode_camera_info(name, result.t, (width, height), result.calibration)
    for output in outputs:
        name = _TOPIC_OF_OUTPUT.get(output, output)
        yield encoder.encode_image(name, result.t, getattr(result, output))
    if len(points := to_points(result)):
        yield encoder.encode_point_cloud("depth/points", result.t, points, POINT_FIELDS)
    if result.right:
        right_encoder = MessageEncoder("/right/event_recon", "right_optical_frame")
        yield from _encode_result(right_encoder, result.right, ["image"])
