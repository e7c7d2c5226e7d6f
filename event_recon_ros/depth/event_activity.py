"""Checks flow and depth against the events themselves, independently of any model."""

import cv2
import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.kernels import kernel
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_WINDOW_PX = 11
_MIN_RATE_HZ = 1.5
_RATE_TIME_CONSTANT_S = 0.02
# Pixels continue to fire for a while after the camera has stopped.
_SETTLING_NS = 150 * NS_PER_MS
_POLARITY_TIME_CONSTANT_S = 2.0
# An isolated noise event changes a pixel's net polarity by 1, and flicker cancels out.
_MIN_NET_POLARITY = 1.4
_MIN_CHANGED_FRACTION = 0.07


class ActivityDetector:
    """Finds the pixels near recent events. Elsewhere, flow is interpolated and not measured."""

    def __init__(self, width: int, height: int) -> None:
        self._shape = height, width
        self.reset()

    def reset(self) -> None:
        """Stop counting events until the next `detect_activity`."""
        self._counts: np.ndarray | None = None
        self._updated_ns = 0

    def add_events(self, events: Events) -> None:
        if self._counts is not None:
            _add_events(self._counts, events.x, events.y, events.p, 1)

    def detect_activity(self, t_ns: int) -> np.ndarray:
        """Return an H x W uint8 mask, 255 where the local rate per pixel exceeds `_MIN_RATE_HZ`."""
        elapsed_s, self._updated_ns = max(1, t_ns - self._updated_ns) / NS_PER_S, t_ns
        if self._counts is None:
            self._counts = np.zeros(self._shape, np.float32)
            return np.zeros(self._shape, np.uint8)
        decay = float(np.exp(-elapsed_s / _RATE_TIME_CONSTANT_S))
        density = cv2.blur(self._counts, (_WINDOW_PX, _WINDOW_PX))
        self._counts *= decay
        return (density > _MIN_RATE_HZ * elapsed_s / (1 - decay)) * np.uint8(255)


class ChangeDetector:
    """Sums each pixel's polarities during a standstill, which shows motion too slow for flow."""

    def __init__(self, width: int, height: int) -> None:
        self._shape = height, width
        self.reset()

    def reset(self) -> None:
        """Call whenever the camera moves."""
        self._net_polarity: np.ndarray | None = None
        self._updated_ns: int | None = None

    def add_events(self, events: Events) -> None:
        if self._net_polarity is not None:
            _add_events(self._net_polarity, events.x, events.y, events.p, -1)

    def detect_changes(self, t_ns: int) -> np.ndarray | None:
        """Return an H x W uint8 mask, 255 near changed pixels, or None early in a standstill."""
        if self._updated_ns is None:
            self._updated_ns = t_ns
        net_polarity, elapsed_ns = self._net_polarity, t_ns - self._updated_ns
        if net_polarity is None:
            if elapsed_ns >= _SETTLING_NS:
                self._net_polarity, self._updated_ns = np.zeros(self._shape, np.float32), t_ns
            return None
        # The median is the effect of a change in illumination.
        deviation = np.abs(net_polarity - np.median(net_polarity[::8, ::8]))
        density = cv2.blur((deviation > _MIN_NET_POLARITY).astype(np.float32), (_WINDOW_PX,) * 2)
        net_polarity *= np.float32(np.exp(-elapsed_ns / NS_PER_S / _POLARITY_TIME_CONSTANT_S))
        self._updated_ns = t_ns
        # The median density is that of sensor noise.
        threshold = _MIN_CHANGED_FRACTION + 3 * np.median(density[::8, ::8]).clip(0, 0.1)
        return (density > threshold) * np.uint8(255)


@kernel
def _add_events(
    image: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, off_value: int
) -> None:
    for index in range(len(x)):
        image[y[index], x[index]] += 1 if p[index] > 0 else off_value
