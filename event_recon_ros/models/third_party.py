"""Reads the published FireNet and E2VID checkpoints without running anything pickled in them."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.models.model_file import Model
from event_recon_ros.models.onnx_export import export_model
from event_recon_ros.models.registry import create_network
from event_recon_ros.models.torch_checkpoint import load_checkpoint

_FIRENET_SIZE_MULTIPLE = 16


def load_third_party_checkpoint(path: Path) -> Model:
    weights = _read_weights(path)
    names, (first, *_) = " ".join(weights), weights.values()
    options: dict[str, Any]
    if "reset_gate" in names:
        architecture, options = "firenet", {"standardise": names.startswith("net.")}
    elif "recurrent_block.Gates" in names:
        architecture, options = "e2vid", {"width": len(first), "plus": "norm_layer" not in names}
        if options["plus"] and not names.startswith("unetflow."):
            raise InputError(
                f"{path} has E2VID+'s layers without its unetflow prefix, as SSL-E2VID does, "
                "whose post-processing is not supported"
            )
        options["outputs"] = 3 if names.startswith("unetflow.") else 1
    else:
        raise InputError(f"{path} is not a FireNet, FireNet+, E2VID or E2VID+ checkpoint")
    network, spec = create_network(architecture, options, first.shape[1], "voxel")
    # The names differ, but tensors of one kind and shape come in the same order.
    by_signature = defaultdict(list)
    for name, tensor in weights.items():
        by_signature[_get_signature(name, tensor)].append(tensor)
    try:
        matched = {
            name: by_signature[_get_signature(name, expected)].pop(0)
            for name, expected in network.state_dict().items()
        }
    except IndexError:
        matched = {}
    if len(matched) != len(weights):
        raise InputError(f"{path} has other layers than the published {architecture}")
    network.load_state_dict(matched)
    # Their published scores come from padded input, even where the network needs none.
    multiple = _FIRENET_SIZE_MULTIPLE if options.get("standardise") else spec.size_multiple
    spec = replace(spec, size_multiple=multiple, centred=True, stretch=options.get("plus") is False)
    return export_model(network.eval(), spec)


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    checkpoint = load_checkpoint(path)
    with wrap_input_errors(f"{path} is not a checkpoint of weights", AttributeError):
        weights = checkpoint.get("state_dict", checkpoint)
        tensors = {name.removeprefix("module."): each.detach() for name, each in weights.items()}
    if not tensors:
        raise InputError(f"{path} holds no weights")
    return tensors


def _get_signature(name: str, tensor: torch.Tensor) -> tuple[str, torch.Size]:
    return name.rpartition(".")[2], tensor.shape
