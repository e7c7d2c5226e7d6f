"""Derives rates and a diagnostic level from the counters."""

import logging
import time
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from event_recon_ros.counters import Counters
from event_recon_ros.live.worker import Worker
from event_recon_ros.time_units import NS_PER_MS

_WARNING_PERIOD_S = 10.0
_LOST_MESSAGES_WARNING = (
    "messages were lost in transport; with Fast DDS, give config/fastdds_large.xml to both the "
    "driver and this node"
)
_log = logging.getLogger(__name__)


class HealthReport(NamedTuple):
    level: str
    summary: str
    values: dict[str, str]


@dataclass
class InputStatus:
    """`depth_hint` names the topics that depth lacks, and `values` are further diagnostic keys."""

    warning: str = ""
    depth_hint: str = ""
    values: dict[str, str] = field(default_factory=dict)


class HealthMonitor:
    """`backend_name` is reported until `worker` has loaded its own model."""

    def __init__(self, worker: Worker, counts: Counters, backend_name: str) -> None:
        self._worker, self._counts, self._backend_name = worker, counts, backend_name
        self._previous, self._previous_s = replace(counts), time.monotonic()
        self._logger = ThrottledLogger()

    def get_report(self, status: InputStatus) -> HealthReport:
        """Rates and the level cover the time since the previous report. Counts are totals."""
        worker, previous = self._worker, self._previous
        counts, now_s = replace(self._counts), time.monotonic()
        period_s = max(now_s - self._previous_s, 1e-3)
        self._previous, self._previous_s = counts, now_s
        depth_warning = worker.depth_unavailable_reason
        if depth_warning:
            depth_warning = "; ".join(filter(None, [depth_warning, status.depth_hint]))
            depth_warning = f"no depth in metres: {depth_warning}"
        size_error = worker.sensor_size_error and f"dropping events: {worker.sensor_size_error}"
        self._logger.warn_on_change(size_error or depth_warning)

        def has_risen(name: str) -> bool:
            return bool(getattr(counts, name) > getattr(previous, name))

        conditions = (
            (size_error, "ERROR", size_error),
            (has_risen("lost_events"), "ERROR", "inference is behind: events were lost"),
            (status.warning, "WARN", status.warning),
            (has_risen("lost_messages"), "WARN", _LOST_MESSAGES_WARNING),
            (has_risen("refused_messages"), "WARN", "invalid messages were rejected"),
            (not has_risen("events"), "WARN", "no events are arriving"),
            (depth_warning, "WARN", depth_warning),
            (has_risen("skipped_frames"), "WARN", "inference is behind: frames were skipped"),
            (counts.hot_pixel_count, "OK", f"running; {counts.hot_pixel_count} hot pixels masked"),
            (True, "OK", "running"),
        )
        level, summary = next((level, text) for applies, level, text in conditions if applies)
        offset_ns = worker.pose_time_offset_ns
        values = {
            "backend": worker.backend_name or self._backend_name,
            "event_rate_hz": f"{(counts.events - previous.events) / period_s:.0f}",
            "frame_rate_hz": f"{(counts.frames - previous.frames) / period_s:.1f}",
            "latency_ms": f"{worker.latency_s * 1000:.1f}",
            "depth_warning": depth_warning,
            "pose_time_offset_ms": "" if offset_ns is None else f"{offset_ns / NS_PER_MS:.1f}",
            **status.values,
            **{name: str(count) for name, count in asdict(counts).items()},
        }
        return HealthReport(level, summary, values)


class ThrottledLogger:
    """Logs at most one warning every `_WARNING_PERIOD_S`."""

    def __init__(self) -> None:
        self._last_text, self._last_s = "", -float("inf")

    def warn(self, text: str) -> None:
        if time.monotonic() - self._last_s >= _WARNING_PERIOD_S:
            self._last_text, self._last_s = text, time.monotonic()
            _log.warning("%s", text)

    def warn_on_change(self, text: str) -> None:
        """Log `text` unless it is empty or was the last one logged."""
        if text and text != self._last_text:
            self.warn(text)


class RejectedMessageLogger:
    """Counts invalid messages, and logs them at a limited rate."""

    def __init__(self, counts: Counters) -> None:
        self._counts, self._logger = counts, ThrottledLogger()

    def add(self, description: str, error: Exception) -> None:
        self._counts.refused_messages += 1
        self._logger.warn(f"rejected {description}: {error}")
