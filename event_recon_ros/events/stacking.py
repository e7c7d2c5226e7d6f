"""Sliding windows of events, accumulated into the channels that a network reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from event_recon_ros.events.accumulator import EventAccumulator
from event_recon_ros.events.batch import Events
from event_recon_ros.events.ring_buffer import EventRingBuffer


@dataclass(frozen=True)
class StackingSpec:
    """`sbt` and `voxel` cover the last `window_ns`, and `sbn` the last `window_events`.

    Unless `overlapping`, a window is instead everything since the last one that was committed.
    """

    method: str
    channels: int
    reduction: str
    window_ns: int
    window_events: int
    with_polarity: bool = True
    overlapping: bool = True


class Stacker:
    """Keeps the window's events, and the net polarity of those that the model has not committed.

    Windows overlap when the time shift is shorter than they are. The net polarity never does,
    which lets a recurrent model count each event once. `window_ns` is the last window's length.
    A backend may bring its own `accumulator`, which draws on its device.
    """

    def __init__(
        self, shape: tuple[int, int], stacking: StackingSpec, capacity: int, accumulator: Any = None
    ) -> None:
        self.window_ns = stacking.window_ns
        self._stacking = stacking
        self._is_counted = stacking.method == "sbn" and stacking.overlapping
        self._is_timed = stacking.overlapping and not self._is_counted
        self._ring = EventRingBuffer(stacking.window_events if self._is_counted else capacity)
        layout = (stacking.channels + stacking.with_polarity, *shape)
        self.accumulator = accumulator or EventAccumulator(
            np.zeros(layout, np.float32), stacking.channels
        )

    def add(self, events: Events) -> int:
        """Add ordered events inside `shape`. Return how many the model will never see."""
        if self._is_timed and len(events):
            self._ring.keep_since(int(events.t[0]) - self._stacking.window_ns)
        overflow_count = self._ring.append(events)
        if self._stacking.with_polarity:
            self.accumulator.add_polarity(events)
        return 0 if self._is_counted or self._stacking.with_polarity else overflow_count

    def build_input(self, t_ns: int) -> np.ndarray:
        """The stack of the window that ends at `t_ns`, then the net polarity if the model takes it.

        The next call reuses the array.
        """
        stacking = self._stacking
        if self._is_timed:
            self._ring.keep_since(t_ns - stacking.window_ns)
        window = self._ring.view()
        if len(window) and not self._is_timed:
            self.window_ns = max(1, t_ns - int(window.t[0]))
        if stacking.method == "voxel":
            self.accumulator.accumulate_voxels(window)
        else:
            bounds = self._channel_bounds(window, t_ns)
            self.accumulator.accumulate_bins(window, bounds, stacking.reduction == "sum")
        return self.accumulator.planes

    def commit_events(self) -> None:
        """Note that the model's state now holds everything added."""
        self.accumulator.clear_polarity()
        if not self._stacking.overlapping:
            self._ring.keep_latest(0)

    def clear(self) -> None:
        self.commit_events()
        self._ring.keep_latest(0)

    def _channel_bounds(self, window: Events, t_ns: int) -> np.ndarray:
        channels = self._stacking.channels
        remaining_bins = np.arange(channels, -1, -1)
        if self._is_counted:
            per_channel = self._stacking.window_events // channels
            return np.maximum(0, len(window) - remaining_bins * per_channel)
        if self._stacking.method == "sbn":
            return remaining_bins[::-1] * len(window) // channels
        return window.t.searchsorted(t_ns - remaining_bins * self.window_ns // channels)
