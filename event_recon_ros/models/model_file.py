"""The model file: weights, their ONNX graph and a description, in one safetensors file."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from event_recon_ros.errors import InputError
from event_recon_ros.models.spec import ModelSpec, TensorSpec
from event_recon_ros.models.units import OUTPUT_CHANNELS

FORMAT_VERSION = 2


class Graph(NamedTuple):
    """A serialised ONNX model, which refers to the model's weights of `weight_names`."""

    proto: bytes
    weight_names: list[str]


@dataclass(frozen=True)
class Model:
    """`graph` takes `spec.get_graph_inputs()`."""

    spec: ModelSpec
    weights: dict[str, np.ndarray]
    graph: Graph

    def to_bytes(self) -> bytes:
        tensors = self.weights | {"graph.onnx": np.frombuffer(self.graph.proto, np.uint8)}
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "spec": json.dumps(asdict(self.spec)),
            "graph_weights": json.dumps(self.graph.weight_names),
            "crc32": _compute_checksum(tensors),
        }
        return safetensors.numpy.save(tensors, metadata)


def read_model_file(path: Path) -> Model:
    """Read a model file of any released format."""
    try:
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        version = int(metadata["format_version"])
        if version <= FORMAT_VERSION:
            return _build_model(version, metadata, tensors)
    except KeyError as error:
        raise InputError(f"{path} is damaged or not an event_recon model (no {error})") from error
    except (SafetensorError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged or not an event_recon model ({error})") from error
    raise InputError(
        f"{path} has model format {version}, and this release reads up to format "
        f"{FORMAT_VERSION}: upgrade event_recon"
    )


def _build_model(version: int, metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> Model:
    fields, weight_names = json.loads(metadata["spec"]), json.loads(metadata["graph_weights"])
    if version == 1:
        fields = _upgrade_format1_spec(fields)
    elif metadata["crc32"] != _compute_checksum(tensors):
        raise ValueError("the checksum of its tensors is wrong")
    outputs = {name: TensorSpec(**tensor) for name, tensor in fields["outputs"].items()}
    spec = ModelSpec(**fields | {"outputs": outputs})
    graph = Graph(tensors.pop("graph.onnx").tobytes(), weight_names)
    for name in {*tensors, *weight_names}:
        if not np.isfinite(tensors[name]).all():
            raise ValueError(f"weight {name} is not finite")
    return Model(spec, tensors, graph)


def _upgrade_format1_spec(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one output at stride 1, named by `output` and `output_unit`."""
    name, unit = fields.pop("output"), fields.pop("output_unit")
    if name not in OUTPUT_CHANNELS:
        raise ValueError(f"output={name!r} is unknown")
    return fields | {"outputs": {name: asdict(TensorSpec(OUTPUT_CHANNELS[name], 1, unit))}}


def _compute_checksum(tensors: dict[str, np.ndarray]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), checksum)
    return f"{checksum:08x}"
