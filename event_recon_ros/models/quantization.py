"""Layers that train in floating point and run in 8-bit integers once exported.

Every tensor has a fixed range, which the network learns to keep to, so nothing is calibrated.
The exported graph is standard ONNX. Its shapes suit ONNX Runtime's integer convolution, which is
channels-last, and is fast for input channels in fours and output channels in sixteens.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

from event_recon_ros.models.base import Network, apply_leaky_relu

# x86 processors without VNNI add two products in 16 bits, which full 8-bit weights would overflow.
_MAX_WEIGHT_CODE = 63


class Quantizer(NamedTuple):
    """The 256 values (code - `zero_point`) * `scale`. A call rounds a tensor to them."""

    scale: float
    zero_point: int

    def __call__(self, values: Tensor) -> Tensor:
        if is_exporting():
            return self.decode(self.encode(values))
        scale, zero_point = self
        if not (values.requires_grad or torch.compiler.is_compiling()):
            return torch.fake_quantize_per_tensor_affine(values, scale, zero_point, 0, 255)
        values = functional.hardtanh(values, -zero_point * scale, (255 - zero_point) * scale)
        # The straight-through estimator: the gradient ignores the rounding.
        return values + ((values / scale).round() * scale - values).detach()

    def encode(self, values: Tensor) -> Tensor:
        """In an export, convert to uint8 codes. Otherwise do nothing."""
        return self._convert("QuantizeLinear", values, torch.uint8)

    def decode(self, codes: Tensor) -> Tensor:
        """The inverse of `encode`."""
        return self._convert("DequantizeLinear", codes, torch.float32)

    def _convert(self, operator: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if not is_exporting():
            return tensor
        constants = torch.tensor(self.scale), torch.tensor(self.zero_point, dtype=torch.uint8)
        return torch.onnx.ops.symbolic(
            operator, (tensor, *constants), dtype=dtype, shape=tensor.shape
        )


SIGNED = Quantizer(1 / 16, 128)
UNIT = Quantizer(1 / 128, 128)
RECTIFIED = Quantizer(1 / 32, 0)
_ACTIVATED = Quantizer(1 / 32, 32)


class QuantizedNetwork(Network):
    """A network whose convolution kernels have 7 bits for each output channel."""

    def quantize_state_dict(self) -> dict[str, Tensor]:
        weights = self.state_dict()
        for name, kernel in weights.items():
            if kernel.ndim == 4:
                scales = _compute_kernel_scales(kernel)[:, None, None, None]
                weights[name] = (kernel / scales).round() * scales
        return weights


def apply_quantized_leaky_relu(features: Tensor) -> Tensor:
    return _ACTIVATED(apply_leaky_relu(features))


def convolve_quantized(layer: nn.Conv2d, features: Tensor, quantizer: Quantizer = SIGNED) -> Tensor:
    options: tuple = layer.stride, layer.padding, layer.dilation
    return quantizer(
        functional.conv2d(features, _export_kernel(layer.weight), layer.bias, *options)
    )


def convolve_input_channels(layer: nn.Conv2d, planes: list[Tensor]) -> Tensor:
    """A rectified 4x4 convolution with a stride of 2, of a few full-resolution channels."""
    if not is_exporting():
        joined = SIGNED(torch.cat(planes, 1)).contiguous(memory_format=torch.channels_last)
        return convolve_quantized(layer, joined, RECTIFIED)
    # Equivalent to a 2x2 convolution of cells of 2x2 pixels.
    joined = torch.cat([SIGNED.encode(plane) for plane in planes], 1)
    padded = functional.pad(joined, (1, 1, 1, 1), value=SIGNED.zero_point)
    count, (height, width) = layer.in_channels, padded.shape[2:]
    rows = padded.reshape(count, -1, 2, width).transpose(1, 2).reshape(2 * count, -1)
    cells = rows.transpose(0, 1).reshape(1, height // 2, width // 2, 4 * count).permute(0, 3, 1, 2)
    kernel = layer.weight.reshape(-1, count, 2, 2, 2, 2).permute(0, 5, 1, 3, 2, 4)
    kernel = _export_kernel(kernel.reshape(layer.out_channels, -1, 2, 2))
    return RECTIFIED(functional.conv2d(SIGNED.decode(cells), kernel, layer.bias))


def convolve_to_output_channels(layer: nn.Conv2d, features: Tensor) -> list[Tensor]:
    """A 3x3 convolution, each four channels of which make one channel of twice the size."""
    if not is_exporting():
        shuffled = functional.pixel_shuffle(convolve_quantized(layer, features), 2)
        return list(shuffled.float().split(1, 1))
    # Equivalent to a 4x4 convolution with a stride of 2 that outputs cells of 4x4 pixels.
    assert layer.bias is not None
    count, (height, width) = layer.out_channels // 4, features.shape[2:]
    shifted = [functional.pad(layer.weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
    kernel, bias = (
        torch.stack(parts).reshape(2, 2, count, 2, 2, -1).permute(2, 0, 3, 1, 4, 5)
        for parts in (shifted, [layer.bias] * 4)
    )
    kernel = _export_kernel(kernel.reshape(16 * count, layer.in_channels, 4, 4))
    cells = SIGNED.encode(functional.conv2d(features, kernel, bias.flatten(), 2, 1))
    runs = cells.permute(0, 2, 3, 1).reshape(-1, 4 * count, 4).transpose(0, 1)
    rows = runs.reshape(count, 4, -1, 2 * width).transpose(1, 2)
    planes = rows.reshape(1, count, 2 * height, 2 * width).split(1, 1)
    return [SIGNED.decode(plane) for plane in planes]


def upsample_subpixel(features: Tensor) -> Tensor:
    """Each quarter of the channels becomes one pixel of a cell of 2x2."""
    batch, channels, height, width = features.shape
    cells = SIGNED.encode(features).permute(0, 2, 3, 1).reshape(-1, width, 2, channels // 2)
    pixels = cells.transpose(1, 2).reshape(batch, 2 * height, 2 * width, channels // 4)
    return SIGNED.decode(pixels.permute(0, 3, 1, 2))


def step_state(step: Callable[..., tuple[Tensor, ...]], *state: Tensor) -> tuple[Tensor, ...]:
    """Call `step`, which returns an output and the next state. Exports store that channels-last."""
    if not is_exporting():
        return step(*state)
    shape = state[0].shape
    output, *latest = step(*(part.reshape(1, *shape[2:], -1).permute(0, 3, 1, 2) for part in state))
    return output, *(part.permute(0, 2, 3, 1).reshape(shape) for part in latest)


def _compute_kernel_scales(kernel: Tensor) -> Tensor:
    return kernel.abs().amax((1, 2, 3)).clamp(min=1e-3) / _MAX_WEIGHT_CODE


def _export_kernel(kernel: Tensor) -> Tensor:
    """In an export, mark the kernel as int8, which ONNX Runtime folds when it loads the graph."""
    if not is_exporting():
        return kernel
    constants = _compute_kernel_scales(kernel), torch.zeros(len(kernel), dtype=torch.int8)
    for operator, dtype in (("QuantizeLinear", torch.int8), ("DequantizeLinear", torch.float32)):
        kernel = torch.onnx.ops.symbolic(
            operator, (kernel, *constants), {"axis": 0}, dtype=dtype, shape=kernel.shape
        )
    return kernel
