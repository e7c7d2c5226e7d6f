"""E2VID (Rebecq et al., 2019), E2VID+ (Stoffregen et al., 2020) and E2VIDX (Hou et al., 2023)."""

from typing import Literal

import torch
from torch import Tensor, nn

from event_recon_ros.models.base import Network, standardize_nonzero

_LEVELS = 3


class _RecurrentUNet(Network):
    """The head and the three ConvLSTM encoders, which the whole family shares."""

    size_multiple = 2**_LEVELS

    def __init__(self, channels: int, width: int, head_size: int, norm: bool) -> None:
        super().__init__()
        self.widths = [width * 2**level for level in range(1, _LEVELS + 1)]
        self.state_layout = tuple((each, each // width) for each in self.widths for _ in range(2))
        self.head = _layer(channels, width, head_size, norm=False)
        self.encoders = nn.ModuleList(_Encoder(each, norm) for each in self.widths)

    def encode(
        self, voxels: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The head's and each encoder's features, and the next state."""
        features = [self.head(voxels.contiguous(memory_format=torch.channels_last))]
        next_state = []
        for level, encoder in enumerate(self.encoders):
            hidden, cell = encoder(features[-1], *state[2 * level : 2 * level + 2])
            features.append(hidden)
            next_state += [hidden, cell]
        return features, next_state


class E2VID(_RecurrentUNet):
    """With `plus`, E2VID+: no normalisation of any kind, bilinear decoders and a linear output."""

    def __init__(
        self, channels: int = 5, width: int = 32, plus: bool = False, outputs: int = 1
    ) -> None:
        super().__init__(channels, width, head_size=5, norm=not plus)
        self._plus = plus
        self.middle = nn.Sequential(*(_residual(self.widths[-1], not plus) for _ in range(2)))
        self.decoders = nn.ModuleList(
            _bilinear(each) if plus else _transposed(each, each // 2) for each in self.widths[::-1]
        )
        self.prediction = nn.Conv2d(width, outputs, 1) if plus else _prediction(width)

    def forward(self, voxels: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        skips, next_state = self.encode(
            voxels if self._plus else standardize_nonzero(voxels), state
        )
        features = self.middle(skips[-1])
        for decoder in self.decoders:
            features = decoder(features + skips.pop())
        return self.prediction(features + skips.pop())[:, :1], *next_state


class E2VIDX(_RecurrentUNet):
    """`grp` has only the grouped blocks, and `sub` only the sub-pixel decoder.

    The paper leaves the decoder's layers open. A skip is concatenated, shuffled up and convolved
    5 x 5 here, which gives the paper's size of 32.1 MB.
    """

    def __init__(
        self, channels: int = 5, width: int = 32, variant: Literal["full", "grp", "sub"] = "full"
    ) -> None:
        if variant not in ("full", "grp", "sub") or width % 4:
            raise ValueError("variant must be full, grp or sub, and width a multiple of 4")
        super().__init__(channels, width, head_size=3, norm=True)
        is_grouped, upsampler = variant != "sub", _transposed if variant == "grp" else _sub_pixel
        self.skips = nn.ModuleList(
            _grouped(each) if is_grouped else nn.Identity() for each in self.widths
        )
        block = _grouped if is_grouped else _residual
        self.middle = nn.Sequential(block(self.widths[-1]), block(self.widths[-1]))
        self.decoders = nn.ModuleList(upsampler(2 * each, each // 2) for each in self.widths)
        self.first_up = upsampler(self.widths[0], width)
        self.prediction = _prediction(width)

    def forward(self, voxels: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        (_, *encoded), next_state = self.encode(voxels, state)
        features = self.middle(encoded[-1])
        for level in reversed(range(_LEVELS)):
            skip = self.skips[level](encoded[level])
            features = self.decoders[level](torch.cat([features, skip], 1))
        return self.prediction(features + self.first_up(encoded[0])), *next_state


class _Encoder(nn.Module):
    def __init__(self, width: int, norm: bool) -> None:
        super().__init__()
        self.down = _layer(width // 2, width, 5, stride=2, norm=norm)
        self.gates = nn.Conv2d(2 * width, 4 * width, 3, padding=1)

    def forward(self, features: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(torch.cat([self.down(features), hidden], 1))
        write, keep, read, content = gates.split(self.gates.out_channels // 4, 1)
        cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
        return read.sigmoid() * cell.tanh(), cell


class _Shortcut(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return (features + super().forward(features)).relu()


def _layer(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, norm: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=not norm)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs) if norm else nn.Identity(), nn.ReLU())


def _residual(width: int, norm: bool = True) -> nn.Module:
    return _Shortcut(_layer(width, width, 3, norm=norm), _layer(width, width, 3, norm=norm)[:-1])


def _grouped(width: int) -> nn.Module:
    inner = width // 2
    middle = _layer(inner, inner, 3, groups=inner // 4)
    return _Shortcut(_layer(width, inner, 1), middle, _layer(inner, width, 1)[:-1])


def _sub_pixel(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.PixelShuffle(2), _layer(inputs // 4, outputs, 5))


def _transposed(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.ConvTranspose2d(inputs, outputs, 5, 2, 2, output_padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _bilinear(inputs: int) -> nn.Module:
    double = nn.Upsample(scale_factor=2, mode="bilinear")
    return nn.Sequential(double, _layer(inputs, inputs // 2, 5, norm=False))


def _prediction(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(width, 1, 1, bias=False), nn.BatchNorm2d(1), nn.Sigmoid())
