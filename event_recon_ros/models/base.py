"""The interface of the PyTorch definitions, and layers that several of them share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from event_recon_ros.models.spec import TensorSpec


class Network(nn.Module):
    """`forward` takes batches of the inputs and the state, and returns the outputs and next state.

    `state_layout` holds the channels and the stride in pixels of each state tensor. A network that
    `takes_polarity` gets the net polarity since its last step as one more input channel.
    """

    state_layout: tuple[tuple[int, int], ...] = ()
    secondary_outputs: tuple[tuple[str, TensorSpec], ...] = ()
    size_multiple = 1
    takes_polarity = False
    takes_step_duration = False

    def quantize_state_dict(self) -> dict[str, Tensor]:
        """Return the weights as a model file holds them."""
        return self.state_dict()


def standardize_nonzero(stack: Tensor) -> Tensor:
    """Scale the non-zero cells to a mean of 0 and a standard deviation of 1."""
    mask = (stack != 0).to(stack.dtype)
    count = mask.sum((1, 2, 3), keepdim=True).clamp(min=1)
    centred = mask * (stack - stack.sum((1, 2, 3), keepdim=True) / count)
    variance = (centred * centred).sum((1, 2, 3), keepdim=True) / count
    return centred / torch.sqrt(variance + 1e-12)


def create_convolution(
    in_channels: int, out_channels: int, size: int = 3, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, size, stride, padding=(size - 1) // 2)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=gain / (in_channels * size**2) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


def apply_leaky_relu(features: Tensor) -> Tensor:
    # With a plain ReLU, the coarse levels can die early in training.
    return functional.leaky_relu(features, 0.1)


def upsample_nearest(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)
