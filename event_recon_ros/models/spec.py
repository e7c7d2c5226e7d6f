"""A model's inputs, outputs and state layout."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from event_recon_ros.models import joint_constants
from event_recon_ros.models.units import OUTPUT_CHANNELS

_MAX_CHANNELS = 4096


@dataclass(frozen=True)
class TensorSpec:
    """One named input or output of a model.

    Without its batch axis, a tensor has the shape (channels, height / stride, width / stride) of
    the padded sensor. A `stride` of 0 marks a scalar, whose shape is (channels, 1, 1).
    """

    channels: int
    stride: int
    unit: str

    def get_shape(self, padded_shape: tuple[int, int]) -> tuple[int, ...]:
        return self.channels, *(side // self.stride if self.stride else 1 for side in padded_shape)


class GraphInput(NamedTuple):
    """An input of an ONNX graph: float32 NCHW, or uint8 NHWC if `is_code`.

    Each side is the padded sensor's divided by `stride`, plus `margin`.
    """

    channels: int
    stride: int
    is_code: bool = False
    margin: int = 0

    @property
    def spatial_axes(self) -> tuple[int, int]:
        return (1, 2) if self.is_code else (2, 3)

    def get_shape(self, padded_shape: tuple[int, int]) -> tuple[int, ...]:
        sides = [side // self.stride + self.margin for side in padded_shape]
        return (1, *sides, self.channels) if self.is_code else (1, self.channels, *sides)


@dataclass(frozen=True)
class ModelSpec:
    """A network takes `inputs`, then the state, and returns `outputs`, then the next state.

    Both are in dictionary order. See `Network` for the state layout, and `units` for the outputs.

    `events_per_pixel` is the default sbn window. With `stretch`, the image's 1st and 99th
    percentiles are mapped to black and white. With `centred`, the padding surrounds the sensor.
    """

    architecture: str
    options: dict[str, Any]
    stacking: str
    channels: int
    takes_polarity: bool
    size_multiple: int
    state_layout: list[list[int]]
    outputs: dict[str, TensorSpec]
    events_per_pixel: float = 0.35
    stretch: bool = False
    centred: bool = False
    takes_step_duration: bool = False

    def __post_init__(self) -> None:
        layout = [number for entry in self.state_layout for number in entry]
        for number in (self.channels, self.size_multiple, *layout):
            if not (isinstance(number, int) and 0 < number <= _MAX_CHANNELS):
                raise ValueError(
                    f"channels, size_multiple and state_layout must be integers from 1 to "
                    f"{_MAX_CHANNELS}, not {number!r}"
                )
        if any(self.size_multiple % stride for _, stride in self.state_layout):
            raise ValueError(f"size_multiple={self.size_multiple} does not fit the state's strides")
        if next(iter(self.outputs), None) not in OUTPUT_CHANNELS:
            raise ValueError(f"outputs={list(self.outputs)} are unknown")

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """`planes`, and optionally `step_duration`: the time since the last committed state."""
        inputs = {"planes": TensorSpec(self.input_channels, 1, "events")}
        if self.takes_step_duration:
            inputs["step_duration"] = TensorSpec(1, 0, "s")
        return inputs

    @property
    def primary_output(self) -> str:
        """The name of the first output."""
        return next(iter(self.outputs))

    @property
    def input_channels(self) -> int:
        return self.channels + self.takes_polarity

    @property
    def takes_overlap(self) -> bool:
        """Whether windows may overlap. Otherwise a window is all events since the state's time."""
        return self.takes_polarity or not self.state_layout

    def get_padded_shape(self, width: int, height: int) -> tuple[int, int]:
        return height + -height % self.size_multiple, width + -width % self.size_multiple

    def get_state_shapes(self, shape: tuple[int, int]) -> list[tuple[int, ...]]:
        return [GraphInput(count, stride).get_shape(shape) for count, stride in self.state_layout]

    @property
    def has_whole_graph(self) -> bool:
        """Whether the ONNX graph is the whole step. `joint`'s is its U-Net alone."""
        return self.architecture != "joint"

    def get_graph_inputs(self) -> dict[str, GraphInput]:
        state = [
            (f"state{index}", GraphInput(count, stride))
            for index, (count, stride) in enumerate(self.state_layout)
        ]
        if self.has_whole_graph:
            return {"planes": GraphInput(self.input_channels, 1), **dict(state)}
        plane_count = self.channels + joint_constants.EXTRA_PLANE_COUNT
        return {
            "cells": GraphInput(4 * plane_count, 2, is_code=True, margin=1),
            "features": GraphInput(joint_constants.MOTION_FEATURE_COUNT, 4, is_code=True),
            **dict(state[len(joint_constants.TRACKER_STATE_LAYOUT) :]),
        }
