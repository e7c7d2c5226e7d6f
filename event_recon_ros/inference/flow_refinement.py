"""Refines a model's flow by one Lucas-Kanade step between its consecutive images.

The images resolve motion boundaries and sparse edges better than the model's event trace does. The
correction carries over from step to step, but is never fed back: the model warps its image along
its flow, so that loop would confirm its own errors.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32

from event_recon_ros.inference import tracker
from event_recon_ros.kernels import kernel
from event_recon_ros.models.joint_constants import NARROW_WINDOW

_RETENTION, _GAIN = 0.95, 0.7
# Refinement removes part of the model's error. Where the two disagree, both are less certain.
_MODEL_ERROR_WEIGHT, _DISAGREEMENT_WEIGHT = 0.5, 1.2
# An uncommitted step with fewer events only partly replaces the last committed flow.
_SUFFICIENT_EVENTS_PER_PIXEL = 0.2
_HIGH_PASS_WINDOW_PX = (11, 11)
_NOISE_VARIANCE, _DETAIL_AMPLITUDE = float32(0.017**2), float32(0.2)


class FlowStep(NamedTuple):
    """A model's h x w x 2 displacement and h x w expected error, in image pixels."""

    start_ns: int
    end_ns: int
    displacement_px: np.ndarray
    error_px: np.ndarray
    is_committed: bool
    events_per_pixel: float = 0


class FlowRefiner:
    """Only committed steps update the correction. It restarts after a step that it did not see."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._warper = tracker.Warper(shape)
        self._detail = np.zeros(shape, float32)
        self._correction_px_per_ns = np.zeros((shape[0] // 4, shape[1] // 4, 2), float32)
        self._flow_px_per_ns = np.zeros_like(self._correction_px_per_ns)
        self._end_ns: int | None = None

    def refine_step(self, step: FlowStep, image: np.ndarray) -> FlowStep:
        """`image` is the one at `step.end_ns`, with four pixels along each side of a flow cell."""
        flow, span_ns = step.displacement_px, step.end_ns - step.start_ns
        is_consecutive = step.start_ns == self._end_ns
        correction = self._correction_px_per_ns * float32(span_ns * is_consecutive)
        if step.is_committed:
            detail = _compute_detail(image)
            if is_consecutive:
                correction = _RETENTION * tracker.advect_cells(correction, flow)
                correction += _GAIN * self._measure_update(detail, flow + correction)
                correction = cv2.blur(correction, (NARROW_WINDOW, NARROW_WINDOW))
            self._detail, self._end_ns = detail, step.end_ns
            self._correction_px_per_ns = correction / float32(span_ns)
            self._flow_px_per_ns = flow / float32(span_ns)
        elif is_consecutive:
            weight = min(1, step.events_per_pixel / _SUFFICIENT_EVENTS_PER_PIXEL)
            flow = weight * flow + float32((1 - weight) * span_ns) * self._flow_px_per_ns
        x, y = cv2.split(_DISAGREEMENT_WEIGHT * correction)
        error = np.sqrt(np.square(_MODEL_ERROR_WEIGHT * step.error_px) + x * x + y * y)
        return step._replace(displacement_px=flow + correction, error_px=error)

    def _measure_update(self, detail: np.ndarray, flow: np.ndarray) -> np.ndarray:
        warped = self._warper.warp_backward(self._detail, flow, cv2.INTER_LINEAR)
        return tracker.fit_flow(detail, warped, flow)


def _compute_detail(image: np.ndarray) -> np.ndarray:
    """The contrast-normalised high-pass image. Shading lags, and would bias the flow low."""
    edges = image - cv2.blur(image, _HIGH_PASS_WINDOW_PX)
    _normalize_contrast(edges.ravel(), cv2.blur(edges * edges, _HIGH_PASS_WINDOW_PX).ravel())
    return edges


@kernel
def _normalize_contrast(edges: np.ndarray, variances: np.ndarray) -> None:
    for i in range(len(edges)):
        edges[i] *= _DETAIL_AMPLITUDE / np.sqrt(abs(variances[i]) + _NOISE_VARIANCE)
