import numpy as np
import pytest

from event_recon_ros.inference.backend import BackendOptions, create_backend
from event_recon_ros.inference.onnx_runtime import onnxruntime
from event_recon_ros.models.loader import load_model

torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")


@pytest.mark.parametrize(
    ("architecture", "channels", "options"),
    [
        ("compact", 3, {"widths": [32, 32, 48, 64]}),
        ("compact", 2, {"widths": [5, 6, 7, 9]}),
        ("joint", 2, {"widths": [16, 16, 16, 16], "blocks": 1}),
    ],
)
def test_the_cpu_backend_computes_what_training_does(architecture, channels, options):
    from event_recon_ros.models.onnx_export import export_model
    from event_recon_ros.models.registry import create_network

    torch.manual_seed(0)
    network, spec = create_network(architecture, options, channels, "sbt")
    for name, parameter in network.named_parameters():
        parameter.data += (0.3 if "bias" in name else 0.03) * torch.randn_like(parameter)
    backend = create_backend(export_model(network, spec), (48, 80), BackendOptions(device="cpu"))
    state = [torch.zeros(shape, requires_grad=True) for shape in spec.get_state_shapes((48, 80))]
    for duration_s in (0.033, 0.005, 0.08):
        planes = torch.randint(-2, 3, (1, spec.input_channels, 48, 80)).float()
        inputs = {"planes": planes, "step_duration": torch.full((1, 1, 1, 1), duration_s)}
        results = network(*(inputs[name] for name in spec.inputs), *state)
        state = results[len(spec.outputs) :]
        outputs = backend.step({name: value[0].numpy() for name, value in inputs.items()}, True)
        for (name, actual), expected in zip(outputs.items(), results, strict=False):
            expected = expected[0].detach().numpy()
            scale = expected.mean() if name == "flow_error" else expected.std()
            assert np.abs(actual - expected).mean() < 0.05 * scale, name


@pytest.fixture(scope="module")
def optimized_graph(tmp_path_factory):
    """The bundled graph as ONNX Runtime runs it."""
    path, options = tmp_path_factory.mktemp("graph") / "compact.onnx", onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxruntime, "SessionOptions", lambda: options)
        create_backend(load_model("compact"), (64, 96), BackendOptions(device="cpu"))
    return onnx.load(path, load_external_data=False).graph


def test_every_convolution_runs_in_integers(optimized_graph):
    assert {node.op_type for node in optimized_graph.node if "Conv" in node.op_type} == {
        "QLinearConv"
    }


def test_no_two_products_can_overflow_16_bits(optimized_graph):
    tensors = {each.name: each for each in optimized_graph.initializer}
    kernels = [
        tensors[node.input[3]] for node in optimized_graph.node if node.op_type == "QLinearConv"
    ]
    largest = max(np.abs(onnx.numpy_helper.to_array(each).astype(int)).max() for each in kernels)
    assert 2 * 255 * largest < 2**15
