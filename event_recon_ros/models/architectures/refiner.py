"""Corrects DIS flow, and estimates the result's error."""

import torch
from torch import Tensor
from torch.nn import functional

from event_recon_ros.models.base import (
    Network,
    apply_leaky_relu,
    create_convolution,
    upsample_nearest,
)


class Refiner(Network):
    """From `DisTracker.build_refiner_input` to the displacement and its log expected error."""

    size_multiple = 8

    def __init__(
        self,
        channels: int = 7,
        widths: tuple[int, ...] = (32, 32, 48),
        output: str = "displacement",
    ) -> None:
        super().__init__()
        at2, at4, at8 = widths
        self.down2 = create_convolution(12, at2, size=4, stride=2, gain=1.4)
        self.down4, self.at4 = (
            create_convolution(at2, at4, stride=2, gain=1.4),
            create_convolution(at4, at4),
        )
        self.down8, self.at8 = (
            create_convolution(at4, at8, stride=2, gain=1.4),
            create_convolution(at8, at8),
        )
        self.up8, self.up4 = create_convolution(at8, at4), create_convolution(at4, at2)
        self.up2 = create_convolution(at2, 16)
        self.last = create_convolution(16, 3 * 4, gain=0.02)

    def forward(self, planes: Tensor) -> tuple[Tensor]:
        image, residual, change, flow, innovation = planes.split([1, 1, 1, 2, 2], 1)
        padded = functional.pad(image, (1, 1, 1, 1), mode="replicate")
        gradients = torch.cat(
            [
                padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
                padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
            ],
            1,
        )
        local_mean = functional.avg_pool2d(flow, 8)
        detail = flow - functional.interpolate(local_mean, scale_factor=8, mode="bilinear")
        # Residual times gradient is the direction of a Lucas-Kanade step.
        cues = [
            gradients,
            3 * residual,
            change,
            4 * residual * gradients,
            3 * detail,
            flow / 4,
            4 * innovation,
        ]
        inputs = torch.cat(cues, 1).clamp(-4, 4).contiguous(memory_format=torch.channels_last)
        at2 = apply_leaky_relu(self.down2(inputs))
        at4 = apply_leaky_relu(self.down4(at2))
        at4 = apply_leaky_relu(self.at4(at4) + at4)
        at8 = apply_leaky_relu(self.down8(at4))
        at4 = at4 + upsample_nearest(
            apply_leaky_relu(self.up8(apply_leaky_relu(self.at8(at8) + at8)))
        )
        at2 = at2 + upsample_nearest(apply_leaky_relu(self.up4(at4)))
        correction = functional.pixel_shuffle(
            self.last(apply_leaky_relu(self.up2(at2))).contiguous(), 2
        ).float()
        return (torch.cat([flow + correction[:, :2], correction[:, 2:] - 1], 1),)
