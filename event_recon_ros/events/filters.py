"""Crops, denoises and downscales ordered events before they are stacked."""

from dataclasses import dataclass

import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.kernels import kernel
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_MS

# A pixel's activity is a uint16: its decaying event count, and _HOT_FLAG while it is masked.
_HALF_LIFE_NS = 250 * NS_PER_MS
_HOT_FLAG, _MAX_COUNT = 0x8000, 0x7FF0
# At every _UPDATE_INTERVAL-th event, a pixel's count is compared with the second highest among its
# neighbours, so that two adjacent hot pixels are both detected.
_UPDATE_INTERVAL = 16
_MASK_RATIO, _UNMASK_RATIO = 4, 2
_NO_EVENT_NS = -(2**62)


@dataclass(frozen=True)
class FilterOptions:
    """The settings that `EventFilter` uses."""

    roi: tuple[float, ...] = Settings.roi
    downscale: int = Settings.downscale
    hot_pixels: bool = Settings.hot_pixels
    background_ms: float = Settings.background_ms


class EventFilter:
    """Filters the events of a `width` x `height` sensor, independently of packet boundaries.

    The attributes `width` and `height` are the output grid's size. Its origin is the sensor pixel
    (`left`, `top`), and each of its pixels covers `downscale` x `downscale` sensor pixels.
    """

    def __init__(self, width: int, height: int, options: FilterOptions, counts: Counters) -> None:
        left, top, roi_width, roi_height = map(int, options.roi or (0, 0, width, height))
        if left + roi_width > width or top + roi_height > height:
            raise InputError(
                f"roi={left},{top},{roi_width},{roi_height} leaves the {width}x{height} sensor"
            )
        self.left, self.top, self.downscale = left, top, options.downscale
        self.width, self.height = roi_width // self.downscale, roi_height // self.downscale
        if not (self.width and self.height):
            raise InputError(
                f"downscale={self.downscale} exceeds the roi size {roi_width}x{roi_height}"
            )
        self._crop_size = self.width * self.downscale, self.height * self.downscale
        self._is_cropped = self._crop_size != (width, height)
        self._support_ns = round(options.background_ms * NS_PER_MS)
        self._filters_hot_pixels, self._counts = options.hot_pixels, counts
        self.reset()

    def reset(self) -> None:
        """Clear the state of every pixel."""
        padded_shape = self._crop_size[1] + 2, self._crop_size[0] + 2
        self._activity = np.zeros(padded_shape, np.uint16)
        self._period_index: int | None = None
        self._counts.hot_pixel_count = 0
        if self._support_ns:
            self._neighbour_ns = np.full(padded_shape, _NO_EVENT_NS)
        self._charge = np.zeros((self.height, self.width), np.int16)

    def filter_events(self, events: Events) -> Events:
        """Return the events that pass, on the output grid.

        `events` must be valid and in time order. It is not modified, and may itself be returned.
        """
        if self._is_cropped or self._support_ns or self.downscale > 1:
            events = Events.concatenate([events])  # the kernels of these filters work in place
        if self._is_cropped:
            events = events[
                : _crop_events(*events.columns(), self.left, self.top, *self._crop_size)
            ]
        input_count = len(events)
        if self._filters_hot_pixels:
            events = self._filter_hot_pixels(events)
        if self._support_ns:
            state = self._neighbour_ns, self._support_ns
            events = events[: _filter_background_activity(*events.columns(), *state)]
        self._counts.filtered_events += input_count - len(events)
        if self.downscale > 1:
            # A threshold of half the block's area keeps thin lines, which cover only part of it.
            threshold = self.downscale**2 // 2
            count = _downscale_events(*events.columns(), self._charge, self.downscale, threshold)
            events = events[:count]
        return events

    def _filter_hot_pixels(self, events: Events) -> Events:
        is_kept, start = np.empty(len(events), bool), 0
        while start < len(events):
            period_index = int(events.t[start]) // _HALF_LIFE_NS
            if self._period_index is not None and period_index != self._period_index:
                self._counts.hot_pixel_count = _decay_activity(
                    self._activity.ravel(), min(16, period_index - self._period_index)
                )
            self._period_index = period_index
            stop = int(events.t.searchsorted((period_index + 1) * _HALF_LIFE_NS))
            self._counts.hot_pixel_count += _update_activity(
                events.x[start:stop], events.y[start:stop], self._activity, is_kept[start:stop]
            )
            start = stop
        if is_kept.all():
            return events
        return Events(*(_select_values(column, is_kept) for column in events.columns()))


@kernel
def _crop_events(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    left: int,
    top: int,
    width: int,
    height: int,
) -> int:
    """Move the events inside the rectangle to the front, and return their count."""
    count = 0
    for i in range(len(t)):
        column, row = x[i] - left, y[i] - top
        t[count], x[count], y[count], p[count] = t[i], column, row, p[i]
        count += (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return count


@kernel
def _decay_activity(activity: np.ndarray, half_life_count: int) -> int:
    """Halve each count `half_life_count` times, and return how many pixels remain masked."""
    hot_pixel_count = 0
    for i in range(len(activity)):
        count = (activity[i] & ~_HOT_FLAG) >> half_life_count
        value = count | activity[i] & _HOT_FLAG * (count >= _MASK_RATIO)
        activity[i] = value
        hot_pixel_count += value >= _HOT_FLAG
    return hot_pixel_count


@kernel
def _update_activity(
    x: np.ndarray, y: np.ndarray, activity: np.ndarray, is_kept: np.ndarray
) -> int:
    """Count each event and fill `is_kept`. Return the change in the number of masked pixels."""
    pixel_count_change = 0
    # Unsigned indices avoid Numba's checks for negative ones.
    one = np.uint64(1)
    for i in range(len(x)):
        row, column = y[i] + one, x[i] + one
        value = activity[row, column] + 1
        if value % _UPDATE_INTERVAL == 0:
            value = _update_hot_pixel_state(activity, np.int64(row), np.int64(column))
            pixel_count_change += int(value >= _HOT_FLAG) - int(activity[row, column] >= _HOT_FLAG)
        activity[row, column] = value
        is_kept[i] = value < _HOT_FLAG
    return pixel_count_change


@kernel
def _update_hot_pixel_state(activity: np.ndarray, row: np.int64, column: np.int64) -> int:
    """Return the pixel's activity after one more event."""
    highest = second_highest = 0
    for index in range(9):
        if index != 4:
            neighbour = np.uint64(row + index // 3 - 1), np.uint64(column + index % 3 - 1)
            count = activity[neighbour] & ~_HOT_FLAG
            highest, second_highest = max(highest, count), max(second_highest, min(highest, count))
    count = min((activity[row, column] & ~_HOT_FLAG) + 1, _MAX_COUNT - _UPDATE_INTERVAL)
    ratio = _UNMASK_RATIO if activity[row, column] & _HOT_FLAG else _MASK_RATIO
    return count | _HOT_FLAG * (count > ratio * (second_highest + 1))


@kernel
def _select_values(values: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Equivalent to `values[is_kept]`, without its unpredictable branches."""
    kept, count = np.empty_like(values), np.uint64(0)
    for i in range(len(values)):
        kept[count] = values[i]
        count += np.uint64(is_kept[i])
    return kept[:count]


@kernel
def _filter_background_activity(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    neighbour_ns: np.ndarray,
    support_ns: int,
) -> int:
    """Keep, in place, the events within `support_ns` after a neighbour's. Return their count."""
    count = 0
    for i in range(len(t)):
        row, column = y[i] + 1, x[i] + 1
        latest_neighbour_ns = neighbour_ns[row, column]
        for dy, dx in np.ndindex(3, 3):
            neighbour_ns[row + dy - 1, column + dx - 1] = t[i]
        neighbour_ns[row, column] = latest_neighbour_ns
        t[count], x[count], y[count], p[count] = t[i], x[i], y[i], p[i]
        count += t[i] - latest_neighbour_ns <= support_ns
    return count


@kernel
def _downscale_events(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    charge: np.ndarray,
    downscale: int,
    threshold: int,
) -> int:
    """Emit an event in place when a block's net polarity reaches `threshold`. Return the count."""
    count = 0
    for i in range(len(t)):
        row = np.uint32(y[i]) // np.uint32(downscale)
        column = np.uint32(x[i]) // np.uint32(downscale)
        total = charge[row, column] + p[i]
        is_emitted = abs(total) >= threshold
        charge[row, column] = 0 if is_emitted else total
        t[count], x[count], y[count], p[count] = t[i], column, row, p[i]
        count += is_emitted
    return count
