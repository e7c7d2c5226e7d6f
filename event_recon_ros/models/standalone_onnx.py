"""Exports a model as one self-contained ONNX graph of a whole step, at any sensor size."""

import json
from dataclasses import asdict

import onnx

from event_recon_ros.errors import InputError
from event_recon_ros.models.model_file import Model
from event_recon_ros.models.spec import ModelSpec, TensorSpec

_STEP_DURATION = TensorSpec(1, 0, "s")


def export_standalone_onnx(model: Model) -> onnx.ModelProto:
    """Return the graph with its weights, and its contract in `doc_string` and the metadata.

    Every model has the input `step_duration`, so that one caller serves all of them.
    """
    spec = model.spec
    if spec.primary_output == "displacement":
        raise InputError(f"architecture={spec.architecture} refines flow, and does not read events")
    proto = _embed_weights(model) if spec.has_whole_graph else _trace_network(model)
    state = _describe_state(spec)
    inputs = spec.inputs | {"step_duration": _STEP_DURATION} | state
    outputs = spec.outputs | {
        f"next_{name}": TensorSpec(tensor.channels, tensor.stride, f"{name} of the next step")
        for name, tensor in state.items()
    }
    _declare_interface(proto.graph, inputs, outputs)
    proto.doc_string = _describe_contract(spec, proto.graph)
    onnx.helper.set_model_props(proto, {"spec": json.dumps(asdict(spec))})
    return proto


def _describe_state(spec: ModelSpec) -> dict[str, TensorSpec]:
    return {
        f"state{index}": TensorSpec(channels, stride, "zeros at the first step")
        for index, (channels, stride) in enumerate(spec.state_layout)
    }


def _embed_weights(model: Model) -> onnx.ModelProto:
    """Return the graph that the library runs, with values for its references to the weights."""
    proto = onnx.load_from_string(model.graph.proto)
    for tensor in proto.graph.initializer:
        if tensor.name in model.graph.weight_names:
            tensor.CopyFrom(onnx.numpy_helper.from_array(model.weights[tensor.name], tensor.name))
    return proto


def _trace_network(model: Model) -> onnx.ModelProto:
    """Export the PyTorch definition, for a model whose own graph is not the whole step."""
    import onnxscript.optimizer
    import torch

    from event_recon_ros.models.onnx_export import trace_module
    from event_recon_ros.models.registry import restore_network

    spec = model.spec
    inputs = spec.inputs | _describe_state(spec)
    example_shape = 5 * spec.size_multiple, 7 * spec.size_multiple
    examples = [torch.ones(1, *tensor.get_shape(example_shape)) for tensor in inputs.values()]
    blocks = [torch.export.Dim(name, min=2, max=4096) for name in ("rows", "columns")]
    dynamic_shapes = torch.export.ShapesCollection()
    for example, tensor in zip(examples, inputs.values(), strict=True):
        if tensor.stride:
            sides = (block * (spec.size_multiple // tensor.stride) for block in blocks)
            dynamic_shapes[example] = dict(enumerate(sides, 2))
    network = restore_network(model).requires_grad_(False)
    shapes = dynamic_shapes.dynamic_shapes(network, tuple(examples))
    proto = trace_module(network, tuple(examples), list(inputs), shapes)
    proto = onnxscript.optimizer.optimize(proto)
    # Debug information holds the paths of the source files.
    proto.graph.ClearField("value_info")
    for part in (proto.graph, *proto.graph.node, *proto.graph.initializer):
        part.ClearField("metadata_props")
    return proto


def _declare_interface(
    graph: onnx.GraphProto, inputs: dict[str, TensorSpec], outputs: dict[str, TensorSpec]
) -> None:
    """Replace the graph's inputs, whose names already match, and rename its outputs in order."""
    for value, name in zip(graph.output, outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
    for values, tensors in ((graph.input, inputs), (graph.output, outputs)):
        del values[:]
        for name, tensor in tensors.items():
            suffix = f"_over_{tensor.stride}" if tensor.stride > 1 else ""
            sides = [f"height{suffix}", f"width{suffix}"] if tensor.stride else [1, 1]
            shape = [1, tensor.channels, *sides]
            values.append(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape, tensor.unit)
            )


def _describe_contract(spec: ModelSpec, graph: onnx.GraphProto) -> str:
    polarity = ", then the net polarity since the previous step" if spec.takes_polarity else ""
    lines = [
        f"One step of {spec.architecture}. All tensors are float32.",
        f"height and width are the sensor's, padded with zeros to a multiple of "
        f"{spec.size_multiple} {'on all sides' if spec.centred else 'at the bottom and right'}.",
        f"planes holds {spec.channels} channels of {spec.stacking} stacking{polarity}.",
    ]
    for direction, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            shape = " x ".join(
                dim.dim_param or str(dim.dim_value) for dim in value.type.tensor_type.shape.dim
            )
            lines.append(f"{direction} {value.name}: {shape} ({value.doc_string})")
    return "\n".join(lines)
