"""Converts ground truth to what a network outputs."""

import torch
from torch import Tensor

from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.models.units import FLOW_UNIT_PX, LOG_DEPTH_UNIT, REFERENCE_DEPTH_M


def get_ground_truth_names(spec: ModelSpec) -> tuple[str, ...]:
    return (
        ("image", "flow")
        if spec.primary_output == "image"
        else (spec.primary_output.removeprefix("relative_"),)
    )


def encode_targets(
    spec: ModelSpec, ground_truth: dict[str, Tensor], window_steps: Tensor
) -> dict[str, Tensor]:
    """`ground_truth` has an image, the displacement over a step in px, or the depth in metres.

    `window_steps` is the stack's window, in steps. An image model also gets the displacement.
    """
    if spec.primary_output == "image":
        return ground_truth
    if spec.primary_output == "flow":
        return {"flow": (ground_truth["flow"] * (window_steps / FLOW_UNIT_PX)).clamp(-1, 1)}
    values = (torch.log(ground_truth["depth"] / REFERENCE_DEPTH_M) / LOG_DEPTH_UNIT).clamp(-1, 1)
    if spec.primary_output == "relative_depth":
        values = (values.nanmean((-2, -1), keepdim=True) - values).clamp(-1, 1)
    return {spec.primary_output: values}
