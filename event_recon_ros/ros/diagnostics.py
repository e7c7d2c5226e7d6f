"""Publishes `/diagnostics`."""

import logging
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from event_recon_ros.live.health import HealthReport


class DiagnosticsPublisher:
    """Uses a steady clock, so that it keeps publishing while simulated time is paused."""

    def __init__(self, node: Node, get_report: Callable[[], HealthReport], period_s: float) -> None:
        self._node, self._get_report = node, get_report
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        node.create_timer(period_s, self._publish, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _publish(self) -> None:
        report = self._get_report()
        status = DiagnosticStatus(
            level=getattr(DiagnosticStatus, report.level),
            name=self._node.get_fully_qualified_name().lstrip("/"),
            hardware_id="event camera",
            message=report.summary,
            values=[KeyValue(key=key, value=value) for key, value in report.values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)


class RosLogHandler(logging.Handler):
    """Forwards Python log records to the node's logger."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy requires a constant severity per call site.
        if record.levelno >= logging.WARNING:
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())
