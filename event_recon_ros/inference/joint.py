"""Runs one step of `joint` on the CPU: the tracker, then the 8-bit U-Net between fused kernels."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from event_recon_ros.inference import joint_kernels as kernels
from event_recon_ros.inference.tracker import Warper, get_evidence_scale, track_flow
from event_recon_ros.models import joint_constants as constants
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.time_units import NOMINAL_STEP_S

GraphFunction = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class JointStep:
    """Takes and returns what `Joint.forward` does, as arrays with a batch of one.

    The returned image is overwritten by the next call.
    """

    def __init__(self, unet: GraphFunction, spec: ModelSpec, shape: tuple[int, int]) -> None:
        # The kernels check no bounds, so every shape that comes from the file is checked here.
        layout = [tuple(entry) for entry in spec.state_layout[:3]]
        if tuple(layout) != constants.TRACKER_STATE_LAYOUT or spec.size_multiple % 16:
            raise ValueError(f"state_layout={layout} or size_multiple does not fit joint")
        if not (spec.takes_polarity and spec.takes_step_duration):
            raise ValueError("joint needs takes_polarity and takes_step_duration")
        self._unet, self._warper = unet, Warper(shape)
        self._cells, self._features = (
            np.empty(layout.get_shape(shape), np.uint8)
            for layout in spec.get_graph_inputs().values()
            if layout.is_code
        )
        self._image = np.empty(shape, np.float32)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        planes, step_duration_s, log_image, trace, velocity, *memory = inputs
        planes, log_image, image = planes[0], log_image[0, 0], self._image
        duration = step_duration_s.item() / NOMINAL_STEP_S
        # This state is only read here, so it is stored channels-last under the declared shape.
        channels_last = velocity.reshape(*velocity.shape[2:], 2)
        track = track_flow(self._warper, planes[-1], duration, trace[0, 0], channels_last)
        warped = self._warper.warp_backward(log_image, track.flow, cv2.INTER_CUBIC)
        kernels.pack_cells(planes, log_image, warped, self._cells[0].view("<u4"))
        kernels.pack_features((track.flow, *track.candidates), track.cues, self._features[0])
        controls, head, *memory = self._unet([self._cells, self._features, *memory])

        controls, head = _check_codes(controls, self._cells), _check_codes(head, self._features)
        log_image = kernels.apply_controls(controls, head, planes[-1], log_image, warped)
        scale = np.float32(get_evidence_scale(duration))
        flow, flow_error = kernels.correct_flow(track.flow, track.candidates, head, scale)
        cv2.exp(log_image, image)
        cv2.addWeighted(image, constants.IMAGE_GAIN, image, 0, -constants.IMAGE_OFFSET, image)
        outputs = image[None, None], flow.transpose(2, 0, 1)[None], flow_error[None, None]
        velocity = (flow / duration).reshape(velocity.shape)
        return [*outputs, log_image[None, None], track.trace[None, None], velocity, *memory]


def _check_codes(codes: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Drop the batch axis of a U-Net output, which has 16 channels on the grid of `like`."""
    if codes.dtype != np.uint8 or codes.shape != (*like.shape[:3], 16):
        raise ValueError(f"the U-Net returned {codes.dtype} with the shape {codes.shape}")
    return codes[0]
