"""The event cGAN (Mostafavi, Wang and Yoon, 2021): a U-Net generator and a PatchGAN."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from event_recon_ros.models.base import Network
from event_recon_ros.models.units import OUTPUT_CHANNELS

_DROPOUT_LAYERS = 3


class Generator(Network):
    """It has no state. Dropout, its source of noise, is off outside training."""

    def __init__(
        self, channels: int = 3, width: int = 64, levels: int = 8, output: str = "image"
    ) -> None:
        super().__init__()
        if levels < 2:
            raise ValueError("levels must be at least 2")
        self.size_multiple, self._output = 2**levels, output
        widths = _widths(width, levels)
        self.encoders = nn.ModuleList(
            _down(inputs, outputs, norm=0 < level < levels - 1)
            for level, (inputs, outputs) in enumerate(pairwise([channels, *widths]))
        )
        self.decoders = nn.ModuleList(
            _up(inputs * (2 if depth else 1), outputs, depth < min(_DROPOUT_LAYERS, levels - 4))
            for depth, (inputs, outputs) in enumerate(pairwise(widths[::-1]))
        )
        self.last = nn.ConvTranspose2d(2 * width, OUTPUT_CHANNELS[output], 4, 2, 1)
        self.apply(_initialise)

    def forward(self, stack: Tensor) -> tuple[Tensor]:
        skips = [stack.contiguous(memory_format=torch.channels_last)]
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
        features = skips.pop()
        for decoder in self.decoders:
            features = torch.cat([decoder(features), skips.pop()], 1)
        output = self.last(features).float().tanh()
        return (0.5 + 0.5 * output if self._output == "image" else output,)


class Discriminator(nn.Sequential):
    """From a stack and an image, the logit that each 70 x 70 patch of the image is real."""

    def __init__(self, channels: int, width: int) -> None:
        sizes = pairwise([channels, *_widths(width, 4)])
        super().__init__(
            *(
                _down(inputs, outputs, norm=level > 0, stride=2 if level < 3 else 1)
                for level, (inputs, outputs) in enumerate(sizes)
            ),
            nn.Conv2d(8 * width, 1, 4, 1, 1),
        )
        self.apply(_initialise)


def _widths(width: int, levels: int) -> list[int]:
    return [width * min(8, 2**level) for level in range(levels)]


def _down(inputs: int, outputs: int, norm: bool, stride: int = 2) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 4, stride, 1, bias=not norm)
    normalisation = nn.BatchNorm2d(outputs) if norm else nn.Identity()
    return nn.Sequential(convolution, normalisation, nn.LeakyReLU(0.2))


def _up(inputs: int, outputs: int, dropout: bool) -> nn.Module:
    convolution = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
    noise = nn.Dropout(0.5) if dropout else nn.Identity()
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), noise, nn.ReLU())


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d)):
        nn.init.normal_(layer.weight, float(isinstance(layer, nn.BatchNorm2d)), 0.02)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
