"""Subscribes to a camera's events. The callbacks only decode and buffer."""

import logging
import time
from collections import deque
from itertools import groupby
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.subscription import SubscriptionEventCallbacks

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.events.clock import HeaderClock, StampLocator
from event_recon_ros.formats.codecs.event_messages import PACKET_TYPES, create_decoder
from event_recon_ros.formats.codecs.serialization import EventMessage
from event_recon_ros.live.frame_grid import FrameGrid, get_time_span_ns
from event_recon_ros.live.health import InputStatus
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.ros.calibration_input import CalibrationInput
from event_recon_ros.ros.context import InputContext
from event_recon_ros.ros.discovery import DISCOVERY_DELAY_S, check_topic_name, find_event_topic
from event_recon_ros.ros.imu_input import ImuInput
from event_recon_ros.ros.pose_input import PoseInput
from event_recon_ros.ros.stamp_input import subscribe_to_stamps
from event_recon_ros.ros.subscriptions import MatchedSubscription

_POLL_PERIOD_S = 0.2
_EVENT_QUEUE_DEPTH = 1000
_MAX_BYTES_PER_CALLBACK = 1 << 18
_MAX_MESSAGES_PER_CALLBACK = 200
_log = logging.getLogger(__name__)


class LiveInput:
    """Feeds the worker from topics. Only `get_stamp_ns` runs on the inference thread."""

    def __init__(self, node: Node, context: InputContext, source: RecordingOptions) -> None:
        options = context.options
        for name in (
            source.topic,
            options.sync_topic,
            options.pose_topic,
            options.odometry_topic,
            options.imu_topic,
        ):
            check_topic_name(name)
        self._node, self._context, self._requested_topic = node, context, source.topic
        self._side = source.camera if options.stereo_partner or options.stereo_left_frame else ""
        self._default_size = source.width, source.height
        self._clock, self._grid = HeaderClock(), FrameGrid()
        self._events: MatchedSubscription | None = None
        self._stamps: MatchedSubscription | None = None
        # The sensor time and the exact stamp of each requested frame.
        self._requests_ns: deque[tuple[int, int]] = deque(maxlen=1000)
        self._last_frame = (0, 0, 0)
        self._warning, self._reported_step_count = "", 0
        self._start_s = time.monotonic()
        self._calibration = CalibrationInput(node, context, source)
        self._poses = PoseInput(node, context, self._clock)
        self._imu = ImuInput(node, context, self._clock)
        self._timer = node.create_timer(
            _POLL_PERIOD_S, self._poll_graph, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )
        self._poll_graph()

    def get_stamp_ns(self, t_ns: int) -> int:
        """Return the header stamp of the next frame, whose sensor time is `t_ns`."""
        for requested_ns, stamp_ns in reversed(self._requests_ns.copy()):
            if requested_ns == t_ns:
                return stamp_ns
        step_count, stamp_ns = self._clock.step_count, self._clock.to_header_ns(t_ns)
        last_ns, last_stamp_ns, last_step_count = self._last_frame
        # An update of the fit must not make stamps decrease. A clock step must.
        if last_ns and t_ns > last_ns and step_count == last_step_count:
            stamp_ns = max(stamp_ns, last_stamp_ns + 1)
        self._last_frame = t_ns, stamp_ns, step_count
        return stamp_ns

    def get_status(self) -> InputStatus:
        warning, step_count = self._warning, self._clock.step_count
        if step_count > self._reported_step_count:
            self._reported_step_count = step_count
            warning = warning or "the header clock or the sensor clock has stepped"
        hints = self._calibration.describe_missing_input(), self._poses.describe_missing_input()
        values = {
            "pose_source": self._poses.source_topic,
            "imu_source": self._imu.source_topic,
            "clock_steps": str(step_count),
        }
        return InputStatus(warning, "; ".join(filter(None, hints)), values)

    def process_pending_messages(self) -> None:
        """Keep the queues from overflowing while a callback blocks the executor."""
        self._poses.process_pending_messages()
        for subscription in self._get_subscriptions():
            subscription.process_pending_messages()

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._poses.close()
        for subscription in self._get_subscriptions():
            subscription.close()

    def _get_subscriptions(self) -> list[MatchedSubscription]:
        return [
            *self._calibration.subscriptions,
            *self._imu.subscriptions,
            *filter(None, [self._stamps, self._events]),
        ]

    def _poll_graph(self) -> None:
        is_discovered = time.monotonic() - self._start_s >= DISCOVERY_DELAY_S
        sync_topic = self._context.options.sync_topic
        try:
            if self._events is None and (is_discovered or self._requested_topic):
                self._subscribe_to_events()
            if self._stamps is None and sync_topic and is_discovered:
                self._stamps = subscribe_to_stamps(
                    self._node, sync_topic, self._request_frame, self._context.rejection_logger
                )
            self._warning = ""
        except InputError as error:
            if is_discovered and str(error) != self._warning:
                self._warning = str(error)
                _log.warning("%s", error)
        self._poses.refresh()
        if self._events and self._poses.source_topic:
            self._imu.refresh(self._events.topic)
        for subscription in self._get_subscriptions():
            subscription.refresh()

    def _subscribe_to_events(self) -> None:
        topic, type_name, message_type = find_event_topic(
            self._node, self._requested_topic, self._side
        )
        self._calibration.set_event_topic(topic)
        self._poses.set_event_topic(topic)
        self._decode = create_decoder(type_name, False, self._context.counts, self._default_size)
        is_packet = type_name in PACKET_TYPES
        # The EventPacket drivers stamp a message when they start to fill it. An EventArray whose
        # events are on a sensor clock is usually stamped when it is published.
        self._stamp_locator = StampLocator(is_at_end=not is_packet)
        # Packets have sequence numbers, from which their decoder counts lost messages.
        callbacks = SubscriptionEventCallbacks(message_lost=None if is_packet else self._on_lost)
        self._events = MatchedSubscription(
            self._node,
            message_type,
            topic,
            self._on_events,
            _EVENT_QUEUE_DEPTH,
            raw=True,
            event_callbacks=callbacks,
        )
        _log.info("reading %s (%s)", topic, type_name)

    def _on_events(self, data: bytes) -> None:
        """Also take the queued messages, because drivers send up to 10,000 per second."""
        assert self._events
        batch, byte_count = [data], len(data)
        while len(batch) < _MAX_MESSAGES_PER_CALLBACK and byte_count < _MAX_BYTES_PER_CALLBACK:
            if (data := self._events.take_pending_message()) is None:
                break
            batch.append(data)
            byte_count += len(data)
        messages = [message for message in map(self._decode_message, batch) if message]
        if not messages:
            return
        self._context.frames.set_event_frame(messages[-1].frame_id)
        for message in messages[-2:]:
            self._observe_stamp(message)
        for size, group in groupby(messages, lambda message: (message.width, message.height)):
            parts = [message.events for message in group]
            self._add_events(Events.concatenate(parts) if parts[1:] else parts[0], *size)

    def _decode_message(self, data: bytes) -> EventMessage | None:
        """Return None for a message that is invalid or has no events."""
        try:
            message = self._decode(data)
        except InputError as error:
            self._context.rejection_logger.add("an event message", error)
            return None
        for t_ns in message.triggers_ns if self._context.options.sync == "triggers" else ():
            self._context.worker.request_frame(t_ns)
        return message if len(message.events) else None

    def _observe_stamp(self, message: EventMessage) -> None:
        arrival_ns = self._node.get_clock().now().nanoseconds
        self._stamp_locator.observe(message.stamp_ns, message.events, arrival_ns)
        self._clock.observe(message.stamp_ns, message.events, self._stamp_locator.is_at_end)

    def _add_events(self, events: Events, width: int, height: int) -> None:
        worker = self._context.worker
        if self._context.options.sync == "clock":
            start_ns, end_ns = map(self._clock.to_header_ns, get_time_span_ns(events))
            for stamp_ns in self._grid.advance(start_ns, end_ns, worker.settings.shift_ms):
                self._request_frame(stamp_ns)
        worker.add_events(events, width, height)

    def _on_lost(self, status: Any) -> None:
        self._context.counts.lost_messages += status.total_count_change

    def _request_frame(self, stamp_ns: int) -> None:
        if self._clock.is_set:
            t_ns = self._clock.to_sensor_ns(stamp_ns)
            self._requests_ns.append((t_ns, stamp_ns))
            self._context.worker.request_frame(t_ns)
