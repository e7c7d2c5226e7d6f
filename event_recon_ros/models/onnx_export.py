"""Exports a PyTorch network as a model with an ONNX graph of one step, at any sensor size."""

import logging
import warnings
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from event_recon_ros.models.base import Network
from event_recon_ros.models.model_file import Graph, Model
from event_recon_ros.models.quantization import SIGNED
from event_recon_ros.models.spec import GraphInput, ModelSpec

# A graph does not depend on the weights' values, and takes seconds to export.
_GRAPH_CACHE: dict[str, Graph] = {}


def export_model(network: Network, spec: ModelSpec) -> Model:
    """Round the weights of `network`, which is on the CPU, in place, and return its model."""
    network.load_state_dict(network.quantize_state_dict())
    weights = {name: value.contiguous().numpy() for name, value in network.state_dict().items()}
    if repr(spec) not in _GRAPH_CACHE:
        _GRAPH_CACHE[repr(spec)] = _export_graph(network, spec)
    return Model(spec, weights, _GRAPH_CACHE[repr(spec)])


def trace_module(
    module: nn.Module, arguments: tuple, input_names: list[str], dynamic_shapes: Any
) -> onnx.ModelProto:
    """Return the unoptimised ONNX model of `module` called with `arguments`."""
    # The exporter warns about optional packages and its own internals.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module,
            arguments,
            input_names=input_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=18,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


class _Stage(nn.Module):
    """One submodule, whose uint8 inputs and non-state outputs are channels-last codes."""

    def __init__(self, network: Network, name: str) -> None:
        super().__init__()
        self.network, self._name = network, name

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        is_code = [tensor.dtype == torch.uint8 for tensor in inputs]
        results = self.network.get_submodule(self._name)(
            *(
                SIGNED.decode(tensor.permute(0, 3, 1, 2)) if flag else tensor
                for tensor, flag in zip(inputs, is_code, strict=True)
            )
        )
        count = len(results) - is_code.count(False) if any(is_code) else 0
        codes = [SIGNED.encode(tensor).permute(0, 2, 3, 1) for tensor in results[:count]]
        return [*codes, *results[count:]]


def _export_graph(network: Network, spec: ModelSpec) -> Graph:
    stage = _Stage(network, "" if spec.has_whole_graph else "unet").eval()
    inputs = spec.get_graph_inputs()
    blocks = [torch.export.Dim(name, min=2, max=4096) for name in ("rows", "columns")]
    example_shape = 3 * spec.size_multiple, 5 * spec.size_multiple
    examples, dynamic_shapes = [], []
    for layout in inputs.values():
        dtype = torch.uint8 if layout.is_code else torch.float32
        examples.append(torch.zeros(layout.get_shape(example_shape), dtype=dtype))
        sizes = (block * (spec.size_multiple // layout.stride) + layout.margin for block in blocks)
        dynamic_shapes.append(dict(zip(layout.spatial_axes, sizes, strict=True)))
    model = trace_module(stage, (examples,), list(inputs), (dynamic_shapes,))
    weights = _convert_weights_to_inputs(model.graph, set(stage.state_dict()))
    return _strip_graph(onnxscript.optimizer.optimize(model), inputs, weights)


def _convert_weights_to_inputs(graph: onnx.GraphProto, names: set[str]) -> list[onnx.TensorProto]:
    """Hide the weights' values, which the optimiser would otherwise fold into the graph."""
    weights = [tensor for tensor in graph.initializer if tensor.name in names]
    for tensor in weights:
        graph.initializer.remove(tensor)
        graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    return weights


def _strip_graph(
    model: onnx.ModelProto, inputs: dict[str, GraphInput], weights: list[onnx.TensorProto]
) -> Graph:
    """Add references to the weights, name the inputs' axes, and drop debug information."""
    graph = model.graph
    del graph.input[len(inputs) :]
    used_names = {name for node in graph.node for name in node.input}
    weights = [tensor for tensor in weights if tensor.name in used_names]
    renames = {tensor.name: tensor.name.removeprefix("network.") for tensor in weights}
    for tensor in weights:
        tensor.name = renames[tensor.name]
        onnx.external_data_helper.set_external_data(tensor, "weights")
        tensor.ClearField("raw_data")
    graph.initializer.extend(weights)
    for node in graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
        node.ClearField("name")
    for value, (name, layout) in zip(graph.input, inputs.items(), strict=True):
        for axis, suffix in zip(layout.spatial_axes, ("height", "width"), strict=True):
            value.type.tensor_type.shape.dim[axis].dim_param = f"{name}_{suffix}"
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    graph.ClearField("value_info")
    function_nodes = [node for function in model.functions for node in function.node]
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *function_nodes):
        part.ClearField("metadata_props")  # type: ignore[attr-defined]
    return Graph(model.SerializeToString(), [tensor.name for tensor in weights])
