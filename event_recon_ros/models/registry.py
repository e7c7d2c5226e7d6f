"""Creates PyTorch networks by architecture name."""

from typing import Any

import torch

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.models.architectures.cgan import Generator
from event_recon_ros.models.architectures.compact import Compact
from event_recon_ros.models.architectures.e2vid import E2VID, E2VIDX
from event_recon_ros.models.architectures.firenet import FireNet
from event_recon_ros.models.architectures.joint import Joint
from event_recon_ros.models.architectures.refiner import Refiner
from event_recon_ros.models.base import Network
from event_recon_ros.models.model_file import Model
from event_recon_ros.models.spec import ModelSpec, TensorSpec
from event_recon_ros.models.units import OUTPUT_CHANNELS, OUTPUT_UNITS

_ARCHITECTURES: dict[str, type[Network]] = {
    "joint": Joint,
    "compact": Compact,
    "cgan": Generator,
    "e2vidx": E2VIDX,
    "e2vid": E2VID,
    "firenet": FireNet,
    "refiner": Refiner,
}


def create_network(
    architecture: str, options: dict[str, Any], channels: int, stacking: str
) -> tuple[Network, ModelSpec]:
    if architecture not in _ARCHITECTURES:
        known = ", ".join(_ARCHITECTURES)
        raise InputError(f"unknown architecture '{architecture}': this release has {known}")
    output = options.get("output", "image")
    if output not in OUTPUT_UNITS:
        raise InputError(f"output must be one of {', '.join(OUTPUT_UNITS)}, not {output!r}")
    try:
        network = _ARCHITECTURES[architecture](channels, **options)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"invalid options for architecture={architecture}: {error}") from error
    return network, ModelSpec(
        architecture,
        options,
        stacking,
        channels,
        network.takes_polarity,
        network.size_multiple,
        [list(entry) for entry in network.state_layout],
        {output: TensorSpec(OUTPUT_CHANNELS[output], 1, OUTPUT_UNITS[output])}
        | dict(network.secondary_outputs),
        takes_step_duration=network.takes_step_duration,
    )


def restore_network(model: Model) -> Network:
    spec = model.spec
    network, _ = create_network(spec.architecture, spec.options, spec.channels, spec.stacking)
    weights = {name: torch.tensor(value) for name, value in model.weights.items()}
    with wrap_input_errors(f"the model's weights do not fit {spec.architecture}", RuntimeError):
        network.load_state_dict(weights)
    return network.eval()
