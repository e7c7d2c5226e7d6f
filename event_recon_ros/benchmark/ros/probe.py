"""A node that publishes the inputs of the node under test and records its outputs."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from event_recon_ros.formats.codecs.common_messages import get_stamp_ns
from event_recon_ros.geometry.poses import Pose
from event_recon_ros.ros import messages
from event_recon_ros.ros.outputs import TOPICS
from event_recon_ros.time_units import NS_PER_MS

_IDLE_DURATION_NS = 950 * NS_PER_MS


class Probe(Node):  # type: ignore[misc]
    """`received_messages` holds the messages by topic, `receive_times_s` their monotonic times."""

    def __init__(self) -> None:
        super().__init__("event_recon_probe")
        self.received_messages: dict[str, list[Any]] = defaultdict(list)
        self.receive_times_s: dict[str, list[float]] = defaultdict(list)
        self._spin_executor = SingleThreadedExecutor()
        self._spin_executor.add_node(self)
        self.create_subscription(
            DiagnosticArray, "/diagnostics", partial(self._record_message, "diagnostics"), 1000
        )

    @property
    def diagnostics(self) -> dict[str, str]:
        """The latest values, and the summary as `message`."""
        if not self.received_messages["diagnostics"]:
            return {}
        status = self.received_messages["diagnostics"][-1].status[0]
        return {"message": status.message, **{pair.key: pair.value for pair in status.values}}

    def subscribe_outputs(self, *topics: str) -> None:
        for topic in topics:
            (output,) = (output for output in TOPICS if output.name == f"~/{topic}")
            self.create_subscription(
                output.message_type,
                f"/event_recon/{topic}",
                partial(self._record_message, topic),
                100,
            )

    def create_input_publisher(self, message_type: type, topic: str, reliable: bool = False) -> Any:
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        return self.create_publisher(
            message_type, topic, QoSProfile(depth=1000, reliability=reliability)
        )

    def wait_until(self, condition: Callable[[], Any], timeout_s: float = 60) -> None:
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"timeout after {timeout_s} s; diagnostics: {self.diagnostics}")
            self._spin_executor.spin_once(timeout_sec=0.02)

    def wait_until_idle(self) -> None:
        """Wait until new diagnostics cover `_IDLE_DURATION_NS` without events or frames."""
        reports = self.received_messages["diagnostics"]
        first_index = len(reports)

        def is_idle() -> bool:
            for report in reversed(reports[first_index:]):
                if get_stamp_ns(reports[-1]) - get_stamp_ns(report) >= _IDLE_DURATION_NS:
                    return True
                values = {pair.key: pair.value for pair in report.status[0].values}
                if (values.get("event_rate_hz"), values.get("frame_rate_hz")) != ("0", "0.0"):
                    break
            return False

        self.wait_until(is_idle)

    def publish_script(self, script: Iterable[tuple[float, Any, Any]]) -> list[float]:
        """Publish each (time_s, publisher, message) row on time, and return the monotonic times."""
        started_s, sent_s = time.monotonic(), []
        for due_s, publisher, message in script:
            while (wait_s := started_s + due_s - time.monotonic()) > 0:
                self._spin_executor.spin_once(timeout_sec=wait_s)
            sent_s.append(time.monotonic())
            publisher.publish(message)
        return sent_s

    def _record_message(self, topic: str, message: Any) -> None:
        self.receive_times_s[topic].append(time.monotonic())
        self.received_messages[topic].append(message)


def build_pose_message(pose: Pose, offset_ns: int = 0) -> PoseStamped:
    return messages.build_pose(replace(pose, t=pose.t + offset_ns))
