import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import get_stream_events

from event_recon_ros import InputError, Reconstructor, Settings
from event_recon_ros.inference.backend import BackendOptions, create_backend
from event_recon_ros.models.loader import load_model

torch = pytest.importorskip("torch")
QUANTIZED_MODELS = ("joint", "compact")
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize(
    "name", ["joint", "compact", "e2vidx", "cgan", "cgan-flow", "cgan-depth", "flow-refiner"]
)
@pytest.mark.parametrize(
    ("device", "tolerance"), [("cpu", 1e-3), pytest.param("cuda", 5e-2, marks=NEEDS_GPU)]
)
def test_backends_agree_over_100_recurrent_steps(name, device, tolerance):
    from event_recon_ros.training.data import TrainingData
    from event_recon_ros.training.recipe import load_recipe
    from event_recon_ros.training.sources import create_batch_source

    model = load_model(name)
    reference = create_backend(model, (64, 96), BackendOptions(device="cpu"))
    backend = create_backend(model, (64, 96), BackendOptions(device=device, backend="torch"))
    assert (reference.name, backend.name) == ("onnxruntime on cpu", f"torch on {device}")
    recipe = load_recipe(Path(__file__).parents[1] / "config" / "train" / f"{name}.yaml")
    data = TrainingData(recipe.model_copy(update={"drawn_textures": 4}), model.spec, None)
    changes = {"size_px": 96, "batch": 1, "unrolled_steps": 120 if model.spec.state_layout else 8}
    stage = recipe.stages[0].model_copy(update=changes)
    batch = create_batch_source(
        np.random.default_rng(3), data, stage, torch.device("cpu")
    ).sample_batch()
    for step, (planes, duration_s) in enumerate(zip(batch.planes, batch.durations_s, strict=True)):
        inputs = {
            "planes": planes[0, :, :64].numpy().copy(),
            "step_duration": duration_s[0].numpy(),
        }
        expected, actual = (
            runner.step(inputs, commit_state=step % 6 != 0)[model.spec.primary_output]
            for runner in (reference, backend)
        )
        error = np.abs(actual - expected)
        if name in QUANTIZED_MODELS:  # a value on a rounding boundary may fall either way
            assert error.mean() < 0.01
            assert np.percentile(error, 99) < 0.05
        else:
            assert error.max() < tolerance
    assert expected.std() > 0.002


@pytest.mark.parametrize("name", ["firenet", "firenet_plus"])
def test_the_baselines_give_their_published_outputs(baseline_directory, name):
    from event_recon_ros.models.registry import restore_network

    model, expected = (
        load_model(str(baseline_directory / f"{name}.pth")),
        np.load(baseline_directory / "expected_outputs.npz"),
    )
    network = restore_network(replace(model, spec=replace(model.spec, options={})))
    voxels = torch.from_numpy(expected["voxels"])
    state = [torch.zeros(1, 16, *voxels.shape[-2:])] * 2
    for grid, image in zip(voxels, expected[name], strict=True):
        output, *state = network(grid.reshape(1, 5, *grid.shape[-2:]), *state)
        np.testing.assert_allclose(output.detach().numpy().squeeze(), image.squeeze(), atol=1e-4)


@pytest.mark.parametrize("is_plus", [False, True])
def test_checkpoints_with_e2vids_published_layers_load(baseline_directory, tmp_path, is_plus):
    listing = (baseline_directory / "state_dict_keys.txt").read_text().split("## ")[1 + is_plus]
    prefix = "unetflow." if is_plus else "unetrecurrent."
    shapes = {
        name: [int(size) for size in re.findall(r"\d+", shape)]
        for name, shape in re.findall(rf"({prefix}\S+)\s+(.*)", listing)
    }
    torch.save(
        {"state_dict": {name: torch.rand(shape) / 100 for name, shape in shapes.items()}},
        tmp_path / "e2vid.pth.tar",
    )
    model = load_model(str(tmp_path / "e2vid.pth.tar"))
    assert (model.spec.architecture, model.spec.options["plus"]) == ("e2vid", is_plus)
    if is_plus:
        weights = {
            name.replace(prefix, "unetrecurrent."): torch.rand(shape)
            for name, shape in shapes.items()
        }
        torch.save({"state_dict": weights}, tmp_path / "ssl.pth")
        with pytest.raises(InputError, match="SSL-E2VID"):
            load_model(str(tmp_path / "ssl.pth"))


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_code_is_never_run(tmp_path, is_zip):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "executed").touch, ()

    torch.save(
        {"state_dict": {}, "config": Payload()},
        tmp_path / "payload.pth",
        _use_new_zipfile_serialization=is_zip,
    )
    with pytest.raises(InputError, match="pickled code"):
        load_model(str(tmp_path / "payload.pth"))
    assert not (tmp_path / "executed").exists()


def test_events_that_overflow_a_stack_are_counted(small_stream):
    events = get_stream_events(small_stream)[:2500]
    reconstructor = Reconstructor(96, 64, Settings("e2vidx", buffer_events=1000, hot_pixels=False))
    assert len(reconstructor.push(events) + reconstructor.flush()) == 1
    assert reconstructor.counts.lost_events == 1500


def test_a_state_of_nan_is_dropped_and_counted(small_stream):
    events, reconstructor = get_stream_events(small_stream), Reconstructor(96, 64)
    reconstructor.push(events[:9000])
    reconstructor._pipeline._image_predictor._backend._state[0][:] = np.nan
    assert reconstructor.push(events[9000:])[-1].image.std() > 10
    assert reconstructor.counts.resets == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("stacking", ["sbt", "sbn", "voxel"])
def test_stacking_on_the_device_gives_the_same_results(small_stream, device, stacking):
    expected, actual = (
        Reconstructor(
            96, 64, Settings(stacking=stacking, shift_ms=20, outputs="stack,flow", **options)
        ).push(get_stream_events(small_stream))[-1]
        for options in ({"device": "cpu"}, {"device": device, "backend": "torch"})
    )
    np.testing.assert_allclose(actual.stack, expected.stack, atol=1)
    assert np.abs(actual.image.astype(int) - expected.image).mean() < 2.5
    assert np.median(np.abs(actual.flow - expected.flow)) < 3
