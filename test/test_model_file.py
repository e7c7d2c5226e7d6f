"""A damaged model file gives an `InputError`, and reads no other file."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from builders import MS, create_random_events
from safetensors import safe_open

from event_recon_ros import InputError, Reconstructor, Settings
from event_recon_ros.models import model_file
from event_recon_ros.models.loader import load_model
from event_recon_ros.models.model_file import Graph

FORMAT1_PATH = Path(__file__).parent / "fixtures" / "format1" / "run" / "model.safetensors"


def run_model(path, content):
    path.write_bytes(content)
    reconstructor = Reconstructor(50, 34, Settings(model=path, device="cpu", outputs="flow"))
    return reconstructor.push(create_random_events(500, 40 * MS, 50, 34))


@pytest.mark.parametrize(
    ("tensor_changes", "spec_changes", "cause"),
    [
        ({"down4.weight": None}, {}, "down4.weight"),
        ({"down4.weight": np.nan}, {}, "not finite"),
        ({"graph.onnx": np.zeros(0, np.uint8)}, {}, "graph is damaged"),
        ({"graph.onnx": np.frombuffer(b"junk", np.uint8)}, {}, "graph is damaged"),
        ({}, {"size_multiple": 1}, "size_multiple"),
        ({}, {"size_multiple": 0}, "size_multiple"),
        ({}, {"output": "sound"}, "sound"),
        ({}, {"output": "flow"}, "shapes"),
        ({}, {"channels": 5}, "graph is damaged"),
    ],
)
def test_an_inconsistent_model_is_rejected(tmp_path, tensor_changes, spec_changes, cause):
    with safe_open(FORMAT1_PATH, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(FORMAT1_PATH)
    for name, value in tensor_changes.items():
        original = tensors.pop(name)
        if value is not None:
            tensors[name] = np.full_like(original, value) if np.isscalar(value) else value
    metadata["spec"] = json.dumps(json.loads(metadata["spec"]) | spec_changes)
    with pytest.raises(InputError, match=cause):
        run_model(tmp_path / "model", safetensors.numpy.save(tensors, metadata))


def test_truncation_and_zeroed_bytes_are_detected(tmp_path):
    content = load_model("compact").to_bytes()
    for damaged in (content[:5000], content[:300_000] + bytes(4096) + content[304_096:]):
        with pytest.raises(InputError, match=r"damaged\.safetensors is damaged"):
            run_model(tmp_path / "damaged.safetensors", damaged)


def test_a_later_format_is_rejected(tmp_path, monkeypatch):
    model = load_model("compact")
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 3)
        content = model.to_bytes()
    with pytest.raises(InputError, match="format 3"):
        run_model(tmp_path / "later", content)


@pytest.mark.parametrize("location", ["private/canary.bin", "../../{}/private/canary.bin"])
@pytest.mark.parametrize("container", ["initializer", "constant"])
def test_a_graph_cannot_read_a_file(tmp_path, monkeypatch, container, location):
    onnx = pytest.importorskip("onnx")
    helper, values = onnx.helper, np.ones((1, 1, 48, 64), np.float32)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").mkdir()
    values.tofile("private/canary.bin")
    model = load_model("compact")
    spec = replace(model.spec, state_layout=[])

    def build_model(is_external):
        tensor = onnx.numpy_helper.from_array(values, "data")
        if is_external:
            onnx.external_data_helper.set_external_data(tensor, location.format(tmp_path))
            tensor.ClearField("raw_data")
        is_constant = container == "constant"
        nodes = [helper.make_node("Constant", [], ["data"], value=tensor)] * is_constant
        nodes.append(helper.make_node("Identity", ["data"], ["image"]))
        planes, image = (
            helper.make_tensor_value_info(name, 1, None) for name in ("planes", "image")
        )
        graph = helper.make_graph(nodes, "graph", [planes], [image], [tensor] * (not is_constant))
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        return replace(model, spec=spec, graph=Graph(proto.SerializeToString(), [])).to_bytes()

    run_model(tmp_path / "embedded", build_model(is_external=False))
    with pytest.raises(InputError, match="graph is damaged"):
        run_model(tmp_path / "external", build_model(is_external=True))
