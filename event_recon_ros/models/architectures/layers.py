"""8-bit building blocks of the recurrent U-Nets."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from event_recon_ros.models.base import create_convolution
from event_recon_ros.models.quantization import (
    RECTIFIED,
    SIGNED,
    UNIT,
    apply_quantized_leaky_relu,
    convolve_quantized,
    step_state,
    upsample_subpixel,
)


class ConvLSTM(nn.Module):
    """Coupled input and forget gates keep the cell within ±1 however long it runs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.recall = create_convolution(width, width, gain=0.7)
        self.write, self.content, self.read = (
            create_convolution(width, width, size=1) for _ in range(3)
        )
        assert self.write.bias is not None
        nn.init.constant_(self.write.bias, -1)

    def forward(self, features: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        return step_state(partial(self._step, features), hidden, cell)

    def _step(self, features: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        mixed = apply_quantized_leaky_relu(
            SIGNED(convolve_quantized(self.recall, UNIT(hidden)) + features)
        )
        input_gate, candidate, output_gate = (
            convolve_quantized(gate, mixed).float()
            for gate in (self.write, self.content, self.read)
        )
        cell = cell + input_gate.sigmoid() * (candidate.tanh() - cell)
        hidden = output_gate.sigmoid() * cell
        return SIGNED(mixed + hidden + hidden).to(mixed.dtype), hidden, cell


class UpBlock(nn.Module):
    """A 3x3 convolution, then a sub-pixel one to twice the size."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__()
        self.mix = create_convolution(in_channels, width)
        self.spread = create_convolution(width, 4 * out_channels, size=1)
        # Unless a cell's four pixels start equal, the image keeps a checkerboard artefact.
        self.spread.weight.data = self.spread.weight.data[:out_channels].repeat(4, 1, 1, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the upsampled features, and those between the two convolutions."""
        mixed = apply_quantized_leaky_relu(convolve_quantized(self.mix, features))
        return upsample_subpixel(convolve_quantized(self.spread, mixed)), mixed


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = create_convolution(width, width, gain=1.4)
        self.outer = create_convolution(width, width, gain=0.2)

    def forward(self, features: Tensor) -> Tensor:
        return SIGNED(
            features
            + convolve_quantized(
                self.outer, apply_quantized_leaky_relu(convolve_quantized(self.inner, features))
            )
        )


class RecurrentUNet(nn.Module):
    """The levels from stride 2 down to 16 and back. Subclasses run `down2`, and add outputs."""

    def __init__(self, down2: nn.Conv2d, widths: Sequence[int], blocks: int = 0) -> None:
        super().__init__()
        width2, width4, width8, width16 = widths
        self.memory_layout = ((width8, 8), (width8, 8), (width16, 16), (width16, 16))
        self.down2 = down2
        self.down4 = create_convolution(width2, width4, stride=2, gain=1.4)
        self.down8 = create_convolution(width4, width8, stride=2)
        self.memory8 = ConvLSTM(width8)
        self.down16 = create_convolution(width8, width16, stride=2)
        self.memory16 = ConvLSTM(width16)
        self.up16 = UpBlock(width16, width8, width8)
        self.up8 = UpBlock(width8, width4, width4)
        self.up4 = UpBlock(width4, width4, width2)
        self.blocks2, self.blocks4, self.blocks8, self.blocks16 = (
            nn.Sequential(*(ResidualBlock(width) for _ in range(blocks))) for width in widths
        )

    def run_levels(
        self, features2: Tensor, memory: Sequence[Tensor], context4: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Return the decoded features at strides 2 and 4, and the next memory."""
        features4 = convolve_quantized(self.down4, features2)
        features4 = apply_quantized_leaky_relu(
            features4 if context4 is None else SIGNED(features4 + context4)
        )
        features8, *memory8 = self.memory8(convolve_quantized(self.down8, features4), *memory[:2])
        features16, *memory16 = self.memory16(
            convolve_quantized(self.down16, features8), *memory[2:]
        )
        features8 = SIGNED(features8 + self.up16(self.blocks16(features16))[0])
        features4 = SIGNED(features4 + self.up8(self.blocks8(features8))[0])
        decoded2, decoded4 = self.up4(self.blocks4(features4))
        return self.blocks2(RECTIFIED(features2 + decoded2)), decoded4, *memory8, *memory16
