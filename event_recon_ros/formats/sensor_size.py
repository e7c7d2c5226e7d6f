"""Infers a sensor's size from event coordinates."""

from collections.abc import Iterable

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import MAX_SENSOR_SIDE_PX, Events

_SAMPLE_EVENT_COUNT = 5_000_000
_INACTIVE_MARGIN_PX = 4
_MAX_OUTLIER_COUNT = 16
_KNOWN_SIZES = (
    (128, 128),
    (240, 180),
    (304, 240),
    (320, 240),
    (320, 320),
    (346, 260),
    (640, 480),
    (1280, 720),
)


def has_plausible_coordinates(events: Events) -> np.ndarray:
    """Return a mask of the events that lie on the largest supported sensor."""
    return np.maximum(events.x, events.y) < MAX_SENSOR_SIDE_PX


def infer_sensor_size(batches: Iterable[Events]) -> tuple[int, int]:
    """Return the (width, height) that holds the first events, rounded up to a known sensor."""
    histograms = np.zeros((2, MAX_SENSOR_SIDE_PX), np.int64)
    event_count, margin_px = 0, _INACTIVE_MARGIN_PX
    for events in batches:
        is_plausible = has_plausible_coordinates(events)
        for histogram, values in zip(histograms, (events.x, events.y), strict=True):
            histogram += np.bincount(values[is_plausible], minlength=MAX_SENSOR_SIDE_PX)
        event_count += len(events)
        if event_count >= _SAMPLE_EVENT_COUNT:
            margin_px = MAX_SENSOR_SIDE_PX  # later events may have larger coordinates
            break
    size = _compute_extent(histograms, 0, margin_px)
    inlier_size = _compute_extent(
        histograms, min(_MAX_OUTLIER_COUNT, event_count // 100), margin_px
    )
    is_suspect = inlier_size in _KNOWN_SIZES or max(size) > max(_KNOWN_SIZES[-1])
    if size not in _KNOWN_SIZES and is_suspect and np.prod(size) > 2 * np.prod(inlier_size):
        raise InputError(
            f"nearly all events fit {inlier_size[0]}x{inlier_size[1]}, but a few need "
            f"{size[0]}x{size[1]}: set width and height"
        )
    return size


def _compute_extent(histograms: np.ndarray, outlier_count: int, margin_px: int) -> tuple[int, int]:
    counts_beyond = histograms[:, ::-1].cumsum(1)
    width, height = np.maximum(1, (counts_beyond > outlier_count).sum(1)).tolist()
    fitting_sizes = (
        size
        for size in _KNOWN_SIZES
        if 0 <= size[0] - width <= margin_px and 0 <= size[1] - height <= margin_px
    )
    return next(fitting_sizes, (width, height))
