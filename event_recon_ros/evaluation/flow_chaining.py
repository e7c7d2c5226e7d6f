"""Integrates flow over an interval, and converts between the two pixel grids of an interval.

Start-indexed flow lies on the pixels at which points start, as MVSEC's ground truth does.
End-indexed flow lies on those at which they end, as `Result.flow` does. Flow is H x W x C float32
in px/s. Its first two channels are x and y, and any others, such as an error, are carried along.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from event_recon_ros.formats.samples import Frame
from event_recon_ros.image_ops import warp_image
from event_recon_ros.time_units import NS_PER_S


def chain_start_indexed_flows(
    flows: Iterable[Frame], start_ns: int, end_ns: int
) -> np.ndarray | None:
    """Return the start-indexed displacement in pixels, or None if `flows` leave a gap in time."""
    return _chain_steps(_integrate_flows(flows, start_ns, end_ns), direction=1)


def chain_end_indexed_flows(
    flows: Iterable[Frame], start_ns: int, end_ns: int
) -> np.ndarray | None:
    """Return the end-indexed displacement in pixels, or None if `flows` leave a gap in time."""
    return _chain_steps(_integrate_flows(flows, start_ns, end_ns)[::-1], direction=-1)


def resample_to_start_grid(end_indexed_px: np.ndarray, true_px: np.ndarray) -> np.ndarray:
    """Sample `end_indexed_px` where each point of the start-indexed `true_px` ends.

    Both then describe the same scene point. A point that leaves the image takes the border's value.
    """
    return warp_image(end_indexed_px, -np.nan_to_num(true_px), cv2.BORDER_REPLICATE)


def _integrate_flows(flows: Iterable[Frame], start_ns: int, end_ns: int) -> list[np.ndarray]:
    """Return each flow's displacement within the interval, or an empty list if there is a gap."""
    steps_px, covered_ns = [], start_ns
    for flow in flows:
        until_ns = min(flow.t, end_ns)
        if flow.t - flow.span_ns <= covered_ns < until_ns:
            steps_px.append(flow.read() * np.float32((until_ns - covered_ns) / NS_PER_S))
            covered_ns = until_ns
    return steps_px if covered_ns == end_ns else []


def _chain_steps(steps_px: list[np.ndarray], direction: int) -> np.ndarray | None:
    """Sum the steps along each pixel's track: forward in time for `direction` 1, back for -1."""
    if not steps_px:
        return None
    total_px = steps_px[0]
    for step_px in steps_px[1:]:
        total_px = total_px + _sample_nearest(step_px, direction * total_px[..., :2])
    return total_px


def _sample_nearest(values: np.ndarray, offset_px: np.ndarray) -> np.ndarray:
    """Return `values` at each pixel plus `offset_px`, or NaN where that is outside the image."""
    height, width = values.shape[:2]
    y, x = np.rint(np.mgrid[:height, :width] + offset_px.transpose(2, 0, 1)[::-1])
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    samples = np.full_like(values, np.nan)
    samples[is_inside] = values[y[is_inside].astype(int), x[is_inside].astype(int)]
    return samples
