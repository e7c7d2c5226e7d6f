"""Blocks the inference thread until a downstream node has processed each frame."""

import logging
import threading

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from event_recon_ros.errors import InputError
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.discovery import check_topic_name
from event_recon_ros.ros.stamp_input import subscribe_to_stamps
from event_recon_ros.ros.subscriptions import MatchedSubscription

_POLL_PERIOD_S = 0.2
_RESPONSE_TIMEOUT_S = 30.0
_log = logging.getLogger(__name__)


class LockstepBarrier:
    """`warning` is empty while `lockstep_topic` is subscribed to and has a publisher."""

    def __init__(self, node: Node, context: InputContext) -> None:
        self._node, self._context, self._topic = node, context, context.options.lockstep_topic
        check_topic_name(self._topic)
        self.warning = f"waiting for a publisher on {self._topic}"
        self._subscription: MatchedSubscription | None = None
        self._condition = threading.Condition()
        self._response_ns = self._previous_frame_ns = -1
        self._is_closed = False
        self._timer = node.create_timer(
            _POLL_PERIOD_S, self._poll_graph, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )

    def wait_for_response(self, stamp_ns: int) -> None:
        """Block until a message stamped `stamp_ns` or later arrives, or the publisher exits."""

        def is_released() -> bool:
            # After a loop or a seek, the response to the previous frame has a later stamp.
            is_stale = stamp_ns < self._previous_frame_ns <= self._response_ns
            is_answered = self._response_ns >= stamp_ns and not is_stale
            return is_answered or self._is_closed or bool(self.warning)

        with self._condition:
            if not self._condition.wait_for(is_released, _RESPONSE_TIMEOUT_S):
                _log.warning(
                    "no message with stamp %d ns on %s within %g s",
                    *(stamp_ns, self._topic, _RESPONSE_TIMEOUT_S),
                )
            self._previous_frame_ns = stamp_ns

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._node.destroy_timer(self._timer)
        if self._subscription:
            self._subscription.close()

    def _poll_graph(self) -> None:
        if self._subscription:
            # The publisher has had one period to match the subscription.
            self._subscription.refresh()
            has_publisher = self._node.count_publishers(self._subscription.topic)
            with self._condition:
                self.warning = "" if has_publisher else f"{self._topic} has lost its publisher"
                self._condition.notify_all()
            return
        try:
            self._subscription = subscribe_to_stamps(
                self._node, self._topic, self._on_stamp, self._context.rejection_logger
            )
        except InputError as error:
            self.warning = str(error)

    def _on_stamp(self, stamp_ns: int) -> None:
        with self._condition:
            self._response_ns = stamp_ns
            self._condition.notify_all()
