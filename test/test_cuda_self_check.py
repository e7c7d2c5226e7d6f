from dataclasses import replace
from functools import partial

import pytest
from builders import get_stream_events

from event_recon_ros import InputError, Reconstructor, Settings
from event_recon_ros.inference.self_check import check_backend
from event_recon_ros.models.loader import load_model

torch = pytest.importorskip("torch")

from event_recon_ros.inference import backend, pytorch  # noqa: E402


def corrupt_weights(model):
    return replace(model, weights={name: -value for name, value in model.weights.items()})


@pytest.fixture
def use_cpu_as_cuda(monkeypatch):
    """Run the CUDA backend's code on the CPU device, with `convert` applied to its model."""

    def install(convert):
        def create(model, shape, device, threads):
            return original(convert(model), shape, "cpu", threads)

        monkeypatch.setattr(backend, "_has_cuda", lambda: True)
        monkeypatch.setattr(pytorch, "CudaGraphBackend", create)

    original = pytorch.CudaGraphBackend
    return install


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize(
    "name", ["joint", "compact", "e2vidx", "cgan", "cgan-flow", "cgan-depth", "flow-refiner"]
)
def test_a_correct_backend_passes(name, device):
    model = load_model(name)
    check_backend(partial(pytorch.CudaGraphBackend, model, device=device, threads=1), model)
    wrong_model = corrupt_weights(model)
    with pytest.raises(RuntimeError, match="differs from the CPU's"):
        check_backend(
            partial(pytorch.CudaGraphBackend, wrong_model, device=device, threads=1), model
        )


def test_auto_keeps_a_device_that_passes(use_cpu_as_cuda):
    use_cpu_as_cuda(lambda model: model)
    assert Reconstructor(96, 64).backend_name == "torch on cpu"


def raise_out_of_memory(model):
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize(
    ("convert", "reason"),
    [(corrupt_weights, "differs from the CPU's"), (raise_out_of_memory, "out of memory")],
)
def test_auto_falls_back_and_cuda_fails(use_cpu_as_cuda, small_stream, caplog, convert, reason):
    events = get_stream_events(small_stream)[:10_000]
    expected = Reconstructor(96, 64, Settings(device="cpu")).push(events)[-1].image
    use_cpu_as_cuda(convert)
    reconstructor = Reconstructor(96, 64)
    assert reconstructor.backend_name.startswith("onnxruntime on cpu")
    assert reason in reconstructor.backend_name
    assert reason in caplog.text
    assert (reconstructor.push(events)[-1].image == expected).all()
    with pytest.raises(InputError, match=reason):
        Reconstructor(96, 64, Settings(device="cuda"))
