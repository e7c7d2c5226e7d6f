"""`joint`: image, flow and flow error from one recurrent step.

A tracker measures the flow and warps the previous log image along it. `compact`'s U-Net then
blends that image with the integrated events, and corrects the flow. `inference/joint.py` computes
everything outside the U-Net for the CPU.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from event_recon_ros.models import joint_constants as constants
from event_recon_ros.models.architectures import tracker
from event_recon_ros.models.architectures.layers import RecurrentUNet
from event_recon_ros.models.base import create_convolution
from event_recon_ros.models.quantization import (
    RECTIFIED,
    SIGNED,
    QuantizedNetwork,
    apply_quantized_leaky_relu,
    convolve_quantized,
)
from event_recon_ros.models.spec import TensorSpec
from event_recon_ros.time_units import NOMINAL_STEP_S

# The event gain, the blend towards the estimate, the estimate, and the blend towards the warp.
# These values make the untrained network a leaky integrator.
_CONTROL_BIASES = (-1.2, -2.5, 0, -1.5)


class Joint(QuantizedNetwork):
    """`widths` are the channels at strides 2, 4, 8 and 16, each with `blocks` residual blocks."""

    size_multiple = 16
    takes_polarity = True
    takes_step_duration = True
    secondary_outputs = (
        ("flow", TensorSpec(2, constants.FLOW_STRIDE, "px over the step")),
        ("flow_error", TensorSpec(1, constants.FLOW_STRIDE, "px over the step")),
    )

    def __init__(self, channels: int, widths: Sequence[int], blocks: int = 0) -> None:
        super().__init__()
        self.unet = JointUNet(channels + constants.EXTRA_PLANE_COUNT, widths, blocks)
        self.state_layout = (*constants.TRACKER_STATE_LAYOUT, *self.unet.memory_layout)

    def forward(
        self,
        planes: Tensor,
        step_duration_s: Tensor,
        log_image: Tensor,
        trace: Tensor,
        velocity: Tensor,
        *memory: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the image, the flow, its expected error and the next state.

        `planes` is a stack, then the net polarity of the events in the `step_duration_s` (batch x 1
        x 1 x 1) since the state. The flow is the displacement in that time, in px at the current
        image's pixels.
        """
        polarity = planes[:, -1:].clamp(-constants.MAX_EVENT_COUNT, constants.MAX_EVENT_COUNT)
        duration = step_duration_s / NOMINAL_STEP_S
        track = tracker.track_flow(polarity, duration, trace.detach(), velocity.detach())
        warped = tracker.warp_backward(log_image, tracker.upsample(track.flow), "bicubic")
        innovation = polarity + 4 * (log_image - warped)
        # Cells of 2x2 pixels, offset by one, so that a 2x2 convolution is a centred 4x4 one.
        padded = functional.pad(torch.cat([planes, 2 * log_image, innovation], 1), (1, 1, 1, 1))
        cells, head, *next_memory = self.unet(
            *map(_quantize_input, (functional.pixel_unshuffle(padded, 2), track.features)), *memory
        )

        controls = functional.pixel_shuffle(cells, 2)[..., 1:-1, 1:-1].float()
        gain, blend, estimate, warp_blend = controls.split(1, 1)
        integrated = log_image + gain.sigmoid() * polarity
        updated = integrated.lerp(warped, warp_blend.sigmoid()).lerp(estimate, blend.sigmoid())
        reset = (constants.RESET_BIAS + 2 * head[:, constants.RESET, None].float()).sigmoid()
        hold = functional.interpolate(reset**constants.HOLD_POWER, scale_factor=4)
        log_image = updated.lerp(log_image, hold)
        log_image = log_image.clamp(constants.MIN_LOG_IMAGE, constants.MAX_LOG_IMAGE)
        image = constants.IMAGE_GAIN * log_image.exp() - constants.IMAGE_OFFSET

        flow, flow_error = _correct_flow(track, head.float(), reset, duration)
        return image, flow, flow_error, log_image, track.trace, flow / duration, *next_memory

    @torch.no_grad()
    def load_compact_weights(self, weights: dict[str, Tensor]) -> None:
        """Start as nearly as possible as the `compact` network with these weights."""
        unet, weights = self.unet, dict(weights)
        down2, controls = weights.pop("down2.weight"), weights.pop("controls.weight")
        bias = weights.pop("controls.bias")
        unet.load_state_dict(weights, strict=False)
        unet.down2.weight.zero_()[:, :-4] = functional.pixel_unshuffle(down2, 2)
        # A cell's first pixel is the second of `compact`'s. Its farthest tap joins the nearest.
        taps = torch.tensor([[[1.0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]])
        kernels = controls.unflatten(0, (-1, 2, 2)).flip(1, 2)
        kernels = torch.einsum("kabcij,api,bqj->kabcpq", kernels, taps, taps).flatten(0, 2)
        unet.controls.weight[: len(bias)] = kernels
        unet.controls.get_parameter("bias")[: len(bias)] = bias.view(-1, 4).flip(1).flatten()


class JointUNet(RecurrentUNet):
    """From cells and the tracker's features to the controls' cells and the motion head."""

    def __init__(self, plane_count: int, widths: Sequence[int], blocks: int) -> None:
        width2, width4 = widths[:2]
        super().__init__(create_convolution(4 * plane_count, width2, size=2), widths, blocks)
        self.motion_context, self.motion_cues = (
            create_convolution(constants.MOTION_FEATURE_COUNT, width4, size=1, gain=gain)
            for gain in (0.02, 0.7)
        )
        self.motion_mix = create_convolution(width4, width4, size=1)
        self.head = create_convolution(width4, constants.MOTION_HEAD_COUNT, size=1, gain=0.05)
        self.controls = create_convolution(width2, 4 * len(_CONTROL_BIASES), size=2, gain=0.02)
        self.controls.padding = (1, 1)
        self.controls.bias = nn.Parameter(torch.tensor(_CONTROL_BIASES).repeat_interleave(4))

    def forward(self, cells: Tensor, features: Tensor, *memory: Tensor) -> tuple[Tensor, ...]:
        features2, features4, *next_memory = self.run_levels(
            convolve_quantized(self.down2, cells, RECTIFIED),
            memory,
            convolve_quantized(self.motion_context, features),
        )
        cues = convolve_quantized(self.motion_cues, features)
        motion = SIGNED(cues + convolve_quantized(self.motion_mix, features4))
        head = convolve_quantized(self.head, apply_quantized_leaky_relu(motion))
        return convolve_quantized(self.controls, features2), head, *next_memory


def _quantize_input(planes: Tensor) -> Tensor:
    return SIGNED(planes).contiguous(memory_format=torch.channels_last)


def _correct_flow(
    track: tracker.Track, head: Tensor, reset: Tensor, duration: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the corrected flow and its expected error."""
    *gains, _, log_error = head[:, : constants.LOG_ERROR + 1].split(1, 1)
    correction = sum(gain * each for gain, each in zip(gains, track.candidates, strict=True))
    scale = tracker.get_evidence_scale(duration)
    flow = (track.flow + scale / 4 * correction) * (1 - reset)
    return flow, scale * (log_error / 2 - 0.5).exp()
