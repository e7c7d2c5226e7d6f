"""Accumulates events into a model's input channels."""

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.kernels import kernel


class EventAccumulator:
    """Writes into `planes`, a C x H x W float32 array that must contain every event's pixel.

    The first `channels` channels are the stack. One more may hold the net polarity.
    """

    def __init__(self, planes: np.ndarray, channels: int) -> None:
        self.planes, self._stack = planes, planes[:channels]

    def add_polarity(self, events: Events) -> None:
        """Add each event's polarity to the last channel."""
        _add_polarity(events.x, events.y, events.p, self.planes[-1])

    def clear_polarity(self) -> None:
        """Zero the net polarity channel, if there is one."""
        self.planes[len(self._stack) :].fill(0)

    def accumulate_bins(self, window: Events, bounds: np.ndarray, add: bool) -> None:
        """Fill channel i from `window[bounds[i] : bounds[i + 1]]`.

        A pixel gets the sum of its polarities if `add`, and otherwise the latest one.
        """
        _accumulate_bins(window.x, window.y, window.p, bounds, add, self._stack)

    def accumulate_voxels(self, window: Events) -> None:
        """Fill a voxel grid that spans `window`, with linear interpolation in time."""
        self._stack.fill(0)
        _accumulate_voxels(*window.columns(), self._stack)

    def sum_stack_channels(self) -> np.ndarray:
        """Return the H x W sum of the stack."""
        return self._stack.sum(0)


@kernel
def _add_polarity(x: np.ndarray, y: np.ndarray, p: np.ndarray, channel: np.ndarray) -> None:
    for i in range(len(x)):
        channel[y[i], x[i]] += p[i]


@kernel
def _accumulate_bins(
    x: np.ndarray, y: np.ndarray, p: np.ndarray, bounds: np.ndarray, add: bool, stack: np.ndarray
) -> None:
    for channel in range(len(stack)):
        # Clearing one channel at a time leaves it in the cache for the writes below.
        stack[channel].fill(0)
        start, stop = bounds[channel], bounds[channel + 1]
        if add:
            _add_polarity(x[start:stop], y[start:stop], p[start:stop], stack[channel])
        else:
            for i in range(start, stop):
                stack[channel, y[i], x[i]] = p[i]


@kernel
def _accumulate_voxels(
    t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, stack: np.ndarray
) -> None:
    if len(t) == 0:
        return
    last_bin = len(stack) - 1
    bins_per_ns = last_bin / max(1, t[-1] - t[0])
    for i in range(len(t)):
        position = (t[i] - t[0]) * bins_per_ns
        lower_bin = min(int(position), last_bin)
        upper_weight = position - lower_bin
        stack[lower_bin, y[i], x[i]] += p[i] * (1 - upper_weight)
        stack[min(lower_bin + 1, last_bin), y[i], x[i]] += p[i] * upper_weight
