import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import MS, get_stream_events

from event_recon_ros import Reconstructor, Settings
from event_recon_ros.cli import main
from event_recon_ros.errors import InputError

torch = pytest.importorskip("torch")

from event_recon_ros.events.stacking import Stacker, StackingSpec  # noqa: E402
from event_recon_ros.models.loader import load_model  # noqa: E402
from event_recon_ros.models.registry import create_network, restore_network  # noqa: E402
from event_recon_ros.training import augmentation  # noqa: E402
from event_recon_ros.training.data import TrainingData  # noqa: E402
from event_recon_ros.training.optimizer import Optimizer  # noqa: E402
from event_recon_ros.training.recipe import Recipe, RecordedData, load_recipe  # noqa: E402
from event_recon_ros.training.recorded import RecordedDataset  # noqa: E402
from event_recon_ros.training.sources import create_batch_source  # noqa: E402
from event_recon_ros.training.stacking import stack_counts  # noqa: E402
from event_recon_ros.training.step import TrainingStep  # noqa: E402
from event_recon_ros.training.trainer import create_initial_network  # noqa: E402
from event_recon_ros.training.unroll import unroll_network  # noqa: E402

RECIPE_DIRECTORY = Path(__file__).parents[1] / "config" / "train"
BUNDLED = ("joint", "compact", "e2vidx", "cgan", "cgan-flow", "cgan-depth", "flow-refiner")
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
RECIPE = """
drawn_textures: 6
precision: float32
checkpoint_iterations: 30
validation_scenes: 6
options: {widths: [16, 16, 16, 16]}
stages: [{iterations: 60, size_px: 32, batch: 4, unrolled_steps: 6, learning_rate: [0.004, 0.002]}]
"""


def run_training(directory, text, *flags):
    (directory / "recipe.yaml").write_text(text)
    return main(["train", str(directory / "recipe.yaml"), "--out", str(directory / "run"), *flags])


def read_log(directory):
    return [json.loads(line) for line in (directory / "log.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def bag_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "bag"
    flags = ["--seconds", "0.6", "--width", "96", "--height", "64"]
    assert main(["simulate", "--out", str(path), *flags]) == 0
    return path


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    assert run_training(directory, RECIPE, "--minutes", "0") == 0
    assert run_training(directory, RECIPE) == 0
    return directory


def test_training_resumes_and_improves_the_score(finished_directory, small_stream):
    run_directory = finished_directory / "run"
    first, *_, last = log = read_log(run_directory)
    assert [line["iteration"] for line in log] == [1, 30, 60]
    assert last["validation_ssim"] > first["validation_ssim"] + 0.01
    assert list((run_directory / "tensorboard").iterdir())
    reconstructor = Reconstructor(96, 64, Settings(model=run_directory / "model.safetensors"))
    assert reconstructor.push(get_stream_events(small_stream))[-1].image.std() > 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RECIPE + "losses: {l1: 1}", "differs in losses"),
        (RECIPE.replace("iterations: 60", "iterations: 20"), "iterations (20, below 60)"),
        (RECIPE.replace("0.002", "0.001"), "differs in stages"),
    ],
)
def test_another_recipe_cannot_overwrite_a_run(finished_directory, tmp_path, capsys, text, cause):
    shutil.copytree(finished_directory / "run", tmp_path / "run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    assert run_training(tmp_path, text) == 1
    assert cause in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in before}


def test_a_finished_run_rewrites_a_missing_model_and_can_be_extended(finished_directory, tmp_path):
    shutil.copytree(finished_directory / "run", tmp_path / "run")
    expected = load_model(str(path := tmp_path / "run" / "model.safetensors")).weights
    path.unlink()
    assert run_training(tmp_path, RECIPE) == 0
    np.testing.assert_equal(load_model(str(path)).weights, expected)
    assert run_training(tmp_path, RECIPE.replace("iterations: 60", "iterations: 61")) == 0
    assert read_log(tmp_path / "run")[-1]["iteration"] == 61


def test_a_truncated_checkpoint_is_named(finished_directory, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    content = (finished_directory / "run" / "checkpoint.pt").read_bytes()
    (tmp_path / "run" / "checkpoint.pt").write_bytes(content[:30_000])
    assert run_training(tmp_path, RECIPE) == 1
    assert f"cannot resume {tmp_path}/run/checkpoint.pt" in capsys.readouterr().err


def test_two_processes_train_one_model(tmp_path):
    recipe = "architecture: firenet\n" + RECIPE.replace("60", "4").replace("options", "# options")
    (tmp_path / "recipe.yaml").write_text(recipe)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [
        "-m",
        "event_recon_ros",
        "train",
        tmp_path / "recipe.yaml",
        "--out",
        tmp_path / "run",
    ]
    subprocess.run([sys.executable, *launcher, *command], check=True, timeout=300)
    assert [line["iteration"] for line in read_log(tmp_path / "run")] == [4]


def test_one_command_trains_several_recipes(tmp_path, small_stream):
    options = {
        "joint": {"widths": [4, 8, 8, 8]},
        "cgan_paper": {"width": 4, "levels": 3, "output": "image"},
    }
    for name, changes in options.items():
        recipe = load_recipe(RECIPE_DIRECTORY / f"{name}.yaml").model_dump(mode="json")
        recipe["losses"].pop("lpips", None)
        stage = {"iterations": 2, "size_px": 48, "batch": 2, "learning_rate": [0.001, 0]}
        recipe |= {"options": changes, "drawn_textures": 4, "validation_scenes": 1}
        recipe |= {"start_from": ""}
        recipe |= {"stages": [stage | {"unrolled_steps": 2}], "discriminator_width": 4}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(recipe | {"compile": False}))
    paths = [str(tmp_path / f"{name}.yaml") for name in options]
    assert main(["train", *paths, "--out", str(tmp_path / "runs")]) == 0
    for name in options:
        assert read_log(tmp_path / "runs" / name)[-1]["iteration"] == 2
        settings = Settings(model=tmp_path / "runs" / name / "model.safetensors", bits=32)
        result = Reconstructor(96, 64, settings).push(get_stream_events(small_stream))[-1]
        assert result.image.std() > 0


def test_joint_starts_from_compacts_images():
    recipe = load_recipe(RECIPE_DIRECTORY / "joint.yaml").model_copy(update={"drawn_textures": 4})
    (joint, spec), compact = create_initial_network(recipe), load_model("compact")
    stage = recipe.stages[0].model_copy(update={"size_px": 64, "batch": 2, "unrolled_steps": 10})
    data = TrainingData(recipe.model_copy(update={"vary_stacking": False}), spec, None)
    batch = create_batch_source(
        np.random.default_rng(1), data, stage, torch.device("cpu")
    ).sample_batch()
    compact_batch = batch._replace(state=[batch.state[0], *batch.state[3:]])
    with torch.no_grad():
        actual = unroll_network(joint, spec, batch)[0]["image"][-1]
        expected = unroll_network(restore_network(compact), compact.spec, compact_batch)[0]
    assert np.corrcoef(actual.ravel(), expected["image"][-1].ravel())[0, 1] > 0.97
    with pytest.raises(InputError, match="start_from=compact does not fit"):
        create_initial_network(recipe.model_copy(update={"options": {"widths": [4, 8, 8, 8]}}))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "losses"),
    [
        *((name, None) for name in BUNDLED if name != "joint"),
        ("joint", {"matched": 1, "correlation": 1, "detail": 1, "flow": 1}),
        ("cgan", {"l2": 1}),
        ("e2vidx", {"ssim": 1, "temporal": 5}),
    ],
)
def test_each_recipes_loss_falls_on_a_fixed_batch(name, losses, device):
    fields = load_recipe(RECIPE_DIRECTORY / f"{name}.yaml").model_dump()
    stage = {"iterations": 40, "size_px": 64, "batch": 2, "learning_rate": (0.002, 0.002)}
    stage |= {"losses": losses, "unrolled_steps": min(3, fields["stages"][0]["unrolled_steps"])}
    changes = {"drawn_textures": 4, "precision": "float32", "warm_up_iterations": 1}
    recipe = Recipe(**fields | changes | {"stages": [stage], "compile": False})
    torch.manual_seed(0)
    network, spec = create_network(
        recipe.architecture, recipe.options, recipe.channels, recipe.stacking
    )
    data, device = TrainingData(recipe, spec, None), torch.device(device)
    source = create_batch_source(np.random.default_rng(1), data, recipe.stages[0], device)
    batch, step = source.sample_batch(), TrainingStep(network, spec, recipe, device)
    first, *_, last = (
        {key: float(value) for key, value in step.run_iteration(batch)[0].items()}
        for _ in range(40)
    )
    for loss in set(first) - {"adversarial"}:
        assert last[loss] < 0.97 * first[loss], loss


@pytest.mark.parametrize(
    ("architecture", "method", "reduction"),
    [
        ("compact", "sbt", "sum"),
        ("compact", "sbn", "latest"),
        ("compact", "voxel", "sum"),
        ("joint", "sbt", "sum"),
    ],
)
def test_device_stacking_matches_the_stacker(small_stream, architecture, method, reduction):
    events = get_stream_events(small_stream)
    events = events[events.t < 96 * MS]
    counts = np.zeros((1, 48, 64, 96), np.int8)
    np.add.at(counts[0], (events.t // (2 * MS), events.y, events.x), events.p)
    spec = create_network(architecture, {"widths": [4] * 4}, 3, method)[1]
    stacking = StackingSpec(method, 3, reduction, 48 * MS, 4500, overlapping=spec.takes_overlap)
    stacker = Stacker((64, 96), stacking, 10**5)
    stacker.add(events[events.t < 64 * MS])
    stacker.commit_events()
    stacker.add(events[events.t >= 64 * MS])
    expected = stacker.build_input(96 * MS)
    window = 4500 if method == "sbn" else 0.048
    parameters = torch.tensor([[method == "sbn", method == "voxel", reduction == "latest", window]])
    torch.manual_seed(0)
    planes = stack_counts(torch.tensor(counts), torch.full((1, 48), 0.002), parameters, spec, 1)[0]
    np.testing.assert_array_equal(planes[0, 0, 3], expected[3])
    for actual, reference in zip(planes[0, 0].numpy(), expected, strict=True):
        assert np.corrcoef(actual.ravel(), reference.ravel())[0, 1] > 0.85


@pytest.mark.parametrize("seed", range(6))
def test_augmented_flow_still_moves_the_augmented_image(seed):
    mirrors = ["across", "down", "diagonal"]
    matrix = torch.tensor(
        augmentation.sample_transform(np.random.default_rng(seed), mirrors, 30).copy()
    )
    images = torch.zeros(1, 2, 1, 32, 32)
    images[0, 0, 0, 10:14, 8:12] = images[0, 1, 0, 13:17, 15:19] = 1
    flow = augmentation.transform_vectors(torch.tensor([7.0, 3]).view(1, 1, 2, 1, 1), matrix[None])
    before, after = (
        image[0].nonzero().float().mean(0).flip(0)
        for image in augmentation.transform_images(images, matrix[None], 0)[0]
    )
    torch.testing.assert_close(after - before, flow.flatten(), atol=0.5, rtol=0)


def test_muon_takes_the_same_steps_as_pytorchs():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(16, 32, 1, bias=True)
    expected = torch.nn.Parameter(layer.weight.detach().flatten(1).clone())
    reference = torch.optim.Muon([expected], 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    optimizer = Optimizer(layer, "muon", (0.9, 0.99), 0.1)
    for gradient in 0.01 * torch.randn(3, 32 * 17):
        expected.grad = gradient[:-32].view(32, 16)
        reference.step()
        optimizer.apply_gradient(gradient, 0.1)
    torch.testing.assert_close(layer.weight.flatten(1), expected, rtol=0, atol=0.004)


def test_a_non_finite_gradient_is_counted_and_changes_nothing():
    layer = torch.nn.Linear(2, 1)
    expected, optimizer = layer.weight.clone(), Optimizer(layer, "adam", (0.9, 0.99), 0)
    optimizer.apply_gradient(torch.tensor([1, torch.nan, 1]), 0.1)
    assert optimizer.non_finite_count == 1
    assert torch.equal(layer.weight, expected)


@pytest.mark.parametrize("output", ["image", "flow", "depth"])
def test_a_recording_trains_each_output(tmp_path, bag_path, small_stream, output):
    model = (
        "start_from: compact"
        if output == "image"
        else f"architecture: cgan\noptions: {{width: 4, levels: 3, output: {output}}}"
    )
    text = f"""{model}
losses: {{l1: 1}}
drawn_textures: 4
precision: float32
validation_scenes: 1
recorded_share: 1
recordings: [{{path: {bag_path}}}]
stages: [{{iterations: 3, size_px: 48, batch: 2, learning_rate: [0.001, 0.001]}}]"""
    assert run_training(tmp_path, text) == 0
    assert read_log(tmp_path / "run")[-1]["l1"] > 0
    settings = Settings(model=tmp_path / "run" / "model.safetensors", outputs=output)
    result = Reconstructor(96, 64, settings).push(get_stream_events(small_stream))[-1]
    assert np.isfinite(getattr(result, output)).all()


def test_recorded_steps_exclude_clipped_pixels_blurred_frames_and_rows(bag_path, monkeypatch):
    def get_first_step(**options):
        dataset = RecordedDataset(RecordedData(path=bag_path, **options), "image")
        return next(dataset.generate_steps(np.random.default_rng(0), 48))

    monkeypatch.setattr("event_recon_ros.training.recorded._CLIPPED_ABOVE", 0.4)
    step = get_first_step(drop_clipped=True)
    assert 0 < np.abs(step.counts).sum() < np.abs(get_first_step().counts).sum()
    assert step.target[0, step.counts.any(0)].max() <= 0.4
    assert np.isnan(get_first_step(max_brisque=-100).target).all()
    assert RecordedDataset(RecordedData(path=bag_path, rows=50), "image").max_size_px == 50


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RECIPE + "sed: 1", "sed"),
        (RECIPE.replace("32", "33"), "size_px"),
        (
            RECIPE.replace(
                "{widths: [16, 16, 16, 16]}",
                "{width: 4, levels: 3, output: depth}\narchitecture: cgan",
            ),
            "metres",
        ),
        (RECIPE + "start_from: compact", "conflicts with start_from"),
        (RECIPE + "losses: {flow: 1}", "flow loss"),
        ("a: [", "YAML"),
        ("", "top level"),
    ],
)
def test_an_invalid_recipe_is_explained(tmp_path, capsys, text, cause):
    assert run_training(tmp_path, text) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_directory_of_other_files_is_not_changed(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "model.safetensors").write_text("user data")
    assert run_training(tmp_path, RECIPE) == 1
    assert (tmp_path / "run" / "model.safetensors").read_text() == "user data"


@pytest.mark.parametrize("name", BUNDLED)
def test_each_bundled_recipe_describes_its_model(name):
    recipe, spec = load_recipe(RECIPE_DIRECTORY / f"{name}.yaml"), load_model(name).spec
    assert (recipe.architecture, recipe.options) == (spec.architecture, spec.options)


def test_the_papers_recipes_give_the_papers_sizes():
    def count_parameters(architecture, options):
        network = create_network(architecture, options, 5, "voxel")[0]
        return sum(parameter.numel() for parameter in network.parameters())

    e2vidx, cgan = (
        load_recipe(RECIPE_DIRECTORY / f"{name}_paper.yaml") for name in ("e2vidx", "cgan")
    )
    count = count_parameters("e2vidx", e2vidx.options)
    assert count == pytest.approx(8.03e6, rel=0.02)
    assert count / count_parameters("e2vid", {}) == pytest.approx(0.75, abs=0.02)
    assert count_parameters("cgan", cgan.options) == pytest.approx(54.4e6, rel=0.01)
