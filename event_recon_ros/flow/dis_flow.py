"""Optical flow between reconstructed images: DIS, corrected by the refiner network."""

from collections import deque
from functools import cached_property

import cv2
import numpy as np

from event_recon_ros.flow.dis_tracker import (
    DIS_FLOW_CHANNELS,
    REFINER_MODEL,
    DisTracker,
    TrackerFrame,
)
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.image_ops import to_gray_uint8
from event_recon_ros.inference.backend import Backend, BackendOptions, create_backend
from event_recon_ros.models.loader import load_model
from event_recon_ros.time_units import NS_PER_MS

# Over a shorter interval, image noise outweighs the motion.
_BASELINE_NS = 15 * NS_PER_MS
_KEYFRAME_SPACING_NS = _BASELINE_NS // 3
# The refiner is better on simulated scenes and DIS on real ones, and their errors differ.
_CORRECTION_WEIGHT = 0.5


class DisFlowEstimator:
    """Matches each image to the latest keyframe that is `_BASELINE_NS` older, or to the oldest."""

    def __init__(self, width: int, height: int, backend_options: BackendOptions) -> None:
        self._tracker, self._backend_options = DisTracker(width, height), backend_options
        self._keyframes: deque[TrackerFrame] = deque()

    def reset(self) -> None:
        self._keyframes.clear()

    def estimate_flow(self, t_ns: int, image: np.ndarray) -> tuple[FlowEstimate | None, bool]:
        """Return the flow up to `t_ns`, and whether a later estimate may start at `t_ns`.

        The flow is None if there is no earlier keyframe.
        """
        keyframes = self._keyframes
        while len(keyframes) > 1 and t_ns - keyframes[1].t_ns >= _BASELINE_NS:
            keyframes.popleft()
        current = TrackerFrame(t_ns, self._tracker.downsample_image(to_gray_uint8(image)))
        has_reference = keyframes and keyframes[0].t_ns < t_ns
        flow = self._match_frames(current, keyframes[0]) if has_reference else None
        is_keyframe = not keyframes or t_ns - keyframes[-1].t_ns >= _KEYFRAME_SPACING_NS
        if is_keyframe:
            keyframes.append(current)
        return flow, is_keyframe

    @cached_property
    def _refiner(self) -> Backend:
        return create_backend(
            load_model(REFINER_MODEL), self._tracker.size[::-1], self._backend_options
        )

    def _match_frames(self, current: TrackerFrame, earlier: TrackerFrame) -> FlowEstimate:
        tracker = self._tracker
        if np.array_equal(current.image, earlier.image):
            displacement_px = np.zeros((*current.image.shape, 2), np.float32)
            error_px = np.full(current.image.shape, np.inf, np.float32)
        else:
            planes = tracker.build_refiner_input(current, earlier)
            outputs = self._refiner.step({"planes": planes}, commit_state=False)
            *refined_px, log_error = outputs["displacement"]
            dis_px = planes[DIS_FLOW_CHANNELS]
            blended_px = dis_px + _CORRECTION_WEIGHT * (np.array(refined_px) - dis_px)
            displacement_px = cv2.merge(list(blended_px))
            is_textured = tracker.compute_texture_mask(current)
            error_px = np.where(is_textured, np.exp(log_error), np.float32(np.inf))
        return FlowEstimate(earlier.t_ns, current.t_ns, displacement_px, error_px, tracker.stride)
