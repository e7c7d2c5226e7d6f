"""Times the node in another process, from events sent to images received over DDS."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from ament_index_python import get_package_share_directory
from geometry_msgs.msg import PoseStamped
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CameraInfo

from event_recon_ros.benchmark.commands import write_raw
from event_recon_ros.benchmark.ros.probe import Probe, build_pose_message
from event_recon_ros.benchmark.streams import STEP_NS, Stream
from event_recon_ros.benchmark.timing import (
    WARM_UP_ITERATIONS,
    Stopwatch,
    Table,
    compute_percentiles_ms,
    read_memory_mb,
)
from event_recon_ros.formats.codecs.common_messages import get_stamp_ns
from event_recon_ros.formats.codecs.event_array import decode_event_array, encode_event_array
from event_recon_ros.formats.codecs.event_packet import encode_event_packet
from event_recon_ros.formats.codecs.serialization import EventMessage
from event_recon_ros.options import format_option_value
from event_recon_ros.ros import messages
from event_recon_ros.ros.dds_profile import get_profile_environment
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_TOPIC_OF_OUTPUT = {"image": "image", "flow": "flow", "depth": "depth/image"}
_MESSAGE_NS = 4 * NS_PER_MS
_MESSAGE_EVENTS = 1 << 20
_SETTLING_S = 0.5
_IDLE_S = 5.0
NAMESPACE = "/event_recon_bench"


def time_node(stream: Stream, settings: Settings, encoding: str) -> Table:
    """A delay runs from sending the message that finishes a frame to receiving the frame."""
    calibration, steps = stream
    with start_node_and_probe(settings, topic=f"{NAMESPACE}/events") as (node, probe):
        event_publisher = probe.create_input_publisher(
            get_event_message_type(encoding), f"{NAMESPACE}/events"
        )
        pose_publisher = probe.create_input_publisher(PoseStamped, f"{NAMESPACE}/pose")
        info_publisher = probe.create_input_publisher(CameraInfo, f"{NAMESPACE}/camera_info")
        info = messages.build_camera_info(
            messages.build_header(0, ""), calibration.width, calibration.height, calibration
        )
        script: list[tuple[float, Any, Any]] = [(0, info_publisher, info)]
        first_ns, ends_s = int(steps[0][1].t[0]), []
        for pose, events in steps:
            for part in events.split_packets(_MESSAGE_NS, _MESSAGE_EVENTS):
                part.t = part.t - first_ns
                ends_s.append(part.t[-1] / NS_PER_S)
                message = EventMessage(
                    int(part.t[0]), "", calibration.width, calibration.height, part
                )
                script.append(
                    (
                        ends_s[-1],
                        event_publisher,
                        encode_event_message(message, encoding, len(ends_s)),
                    )
                )
            script.append(
                (
                    (pose.t - first_ns) / NS_PER_S,
                    pose_publisher,
                    build_pose_message(pose, -first_ns),
                )
            )
        probe.wait_until(
            lambda: (
                event_publisher.get_subscription_count()
                and len(probe.received_messages["diagnostics"]) > 1
            )
        )
        idle_cpu_fraction = _measure_idle_cpu_fraction(node.pid, probe)
        sent_s = np.compress(
            [publisher is event_publisher for _, publisher, _ in script],
            probe.publish_script(script),
        )
        probe.wait_until_idle()
        table = {}
        for topic in _get_output_topics(settings):
            # The last frame is completed by the idle timeout, not by an event.
            stamps_s = (
                np.array([get_stamp_ns(item) for item in probe.received_messages[topic][:-1]])
                / NS_PER_S
            )
            finished_s = sent_s.take(np.searchsorted(ends_s, stamps_s), mode="clip")
            delays_ms = 1000 * (np.array(probe.receive_times_s[topic][:-1]) - finished_s)
            settled = stamps_s >= min(_SETTLING_S, stamps_s[-1] / 2)
            table[topic] = {
                **compute_percentiles_ms(delays_ms[settled]),
                "Hz": (settled.sum() - 1) / np.ptp(stamps_s[settled]),
            }
        lost = sum(len(events) for _, events in steps) - int(probe.diagnostics["events"])
        table["node"] = {
            "events lost": lost,
            "peak MB": read_memory_mb(node.pid),
            "idle % of a core": 100 * idle_cpu_fraction,
        }
        return table


def time_replay(stream: Stream, settings: Settings) -> Table:
    with tempfile.TemporaryDirectory() as directory:
        write_raw(stream, 1, path := Path(directory, "events.raw"))
        with start_node_and_probe(settings, bag=path) as (node, probe):
            started_s = time.monotonic()
            probe.wait_until(lambda: probe.received_messages[_get_output_topics(settings)[0]])
            probe.wait_until_idle()
            receive_times_s = probe.receive_times_s[_get_output_topics(settings)[0]]
            rate_hz = len(receive_times_s) / (len(stream[1]) * STEP_NS / NS_PER_S)
            return {
                "replay": {
                    "first image s": receive_times_s[0] - started_s,
                    "Hz": rate_hz,
                    "peak MB": read_memory_mb(node.pid),
                }
            }


def time_messages(stream: Stream) -> Table:
    calibration, steps = stream
    stopwatch, flow = Stopwatch(), np.zeros((calibration.height, calibration.width, 2), np.float32)
    for _, events in steps[: WARM_UP_ITERATIONS + 5]:
        data = encode_event_array(
            EventMessage(0, "", calibration.width, calibration.height, events)
        )
        with stopwatch("EventArray to NumPy"):
            decode_event_array(data)
        with stopwatch("EventArray to NumPy, ordinary rclpy"):
            items = deserialize_message(data, get_event_message_type("array")).events
            np.array(
                [(item.ts.sec, item.ts.nanosec, item.x, item.y, item.polarity) for item in items]
            )
        with stopwatch("flow to a serialised message"):
            serialize_message(messages.build_image(messages.build_header(0, ""), flow))
    return stopwatch.build_table()


def get_event_message_type(encoding: str) -> type:
    if encoding == "evt3":
        return import_module("event_camera_msgs.msg").EventPacket
    return import_module("dvs_msgs.msg").EventArray


def encode_event_message(message: EventMessage, encoding: str, sequence: int) -> bytes:
    return (
        encode_event_packet(message, sequence)
        if encoding == "evt3"
        else encode_event_array(message)
    )


@contextmanager
def start_node_and_probe(settings: Settings, **parameters: Any) -> Iterator[tuple[Any, Probe]]:
    # The stream must not flood a robot's network.
    os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    config_directory = Path(get_package_share_directory("event_recon"), "config")
    os.environ |= get_profile_environment(os.environ, config_directory)
    changed = {
        name: value for name, value in vars(settings).items() if value != getattr(Settings, name)
    }
    command = [
        sys.executable,
        "-m",
        "event_recon_ros.ros.node",
        "--ros-args",
        "--log-level",
        "error",
    ]
    for name, value in (changed | parameters).items():
        command += ["-p", f"{name}:='{format_option_value(value)}'"]
    rclpy.init(args=[])
    probe = Probe()
    probe.subscribe_outputs(*_get_output_topics(settings))
    with subprocess.Popen(command) as node:
        try:
            yield node, probe
        finally:
            node.terminate()
            probe.destroy_node()
            rclpy.try_shutdown()


def _get_output_topics(settings: Settings) -> list[str]:
    return [topic for name, topic in _TOPIC_OF_OUTPUT.items() if name in settings.outputs] or [
        "image"
    ]


def _measure_idle_cpu_fraction(pid: int, probe: Probe) -> float:
    def read_cpu_time_s() -> float:
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / NS_PER_S

    before_s, until_s = read_cpu_time_s(), time.monotonic() + _IDLE_S
    probe.wait_until(lambda: time.monotonic() >= until_s)
    return (read_cpu_time_s() - before_s) / _IDLE_S
