"""`compact`: a small recurrent U-Net that controls a full-resolution running image."""

import torch
from torch import Tensor

from event_recon_ros.models import joint_constants as constants
from event_recon_ros.models.architectures.layers import RecurrentUNet
from event_recon_ros.models.base import create_convolution
from event_recon_ros.models.quantization import (
    QuantizedNetwork,
    convolve_input_channels,
    convolve_to_output_channels,
)


class Compact(RecurrentUNet, QuantizedNetwork):
    """No convolution runs at full resolution.

    Detail comes from adding each event to a running log image. For each pixel, the network says
    how much an event counts, and how far to move the image towards its own estimate.
    """

    size_multiple = 16
    takes_polarity = True

    def __init__(self, channels: int = 3, widths: tuple[int, ...] = (32, 32, 48, 64)) -> None:
        width2 = widths[0]
        down2 = create_convolution(channels + 2, width2, size=4, stride=2, gain=1.4)
        super().__init__(down2, widths)
        self.state_layout = ((1, 1), *self.memory_layout)
        # These values make the untrained network a leaky integrator.
        self.controls = create_convolution(width2, 3 * 4, gain=0.02)
        assert self.controls.bias is not None
        self.controls.bias.data = torch.tensor([-1.2, -2.5, 0]).repeat_interleave(4)

    def forward(self, planes: Tensor, log_image: Tensor, *memory: Tensor) -> tuple[Tensor, ...]:
        """From a stack and net polarity (`planes`) and the state, the image and the next state."""
        features2 = convolve_input_channels(self.down2, [planes, 2 * log_image])
        features2, _, *next_memory = self.run_levels(features2, memory)
        gain, blend, estimate = convolve_to_output_channels(self.controls, features2)

        polarity = planes[:, -1:].clamp(-constants.MAX_EVENT_COUNT, constants.MAX_EVENT_COUNT)
        integrated = log_image + gain.sigmoid() * polarity
        log_image = integrated + blend.sigmoid() * (estimate - integrated)
        log_image = log_image.clamp(constants.MIN_LOG_IMAGE, constants.MAX_LOG_IMAGE)
        image = constants.IMAGE_GAIN * log_image.exp() - constants.IMAGE_OFFSET
        return image, log_image, *next_memory
