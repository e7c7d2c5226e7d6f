"""Model files and checkpoints that earlier releases wrote must keep working."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from event_recon_ros import Events, Reconstructor, Settings
from event_recon_ros.cli import main
from event_recon_ros.models.loader import load_model

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format1"


def get_format1_directory(request, origin):
    if origin == "fixture":
        return FIXTURE_DIRECTORY
    return request.getfixturevalue("data").parent / "released" / "format1"


@pytest.mark.parametrize(
    ("origin", "model_path", "expected_key"),
    [
        ("fixture", "run/model.safetensors", "fixture"),
        ("released", "run/model.safetensors", "released_run"),
        ("released", "compact.safetensors", "released_compact"),
    ],
)
def test_format1_model_gives_the_same_images(request, origin, model_path, expected_key):
    expected = np.load(FIXTURE_DIRECTORY / "expected.npz")
    model = get_format1_directory(request, origin) / model_path
    reconstructor = Reconstructor(48, 32, Settings(model=model, device="cpu", bits="32"))
    results = reconstructor.push(Events(*(expected[name] for name in "txyp")))
    images = np.stack([result.image for result in results + reconstructor.flush()])
    # One gray level allows for floating-point differences between CPUs.
    np.testing.assert_allclose(images, expected[expected_key], rtol=0, atol=1 / 255)


@pytest.mark.parametrize("origin", ["fixture", "released"])
def test_train_resumes_a_format1_checkpoint(request, origin, tmp_path):
    torch = pytest.importorskip("torch")
    directory = get_format1_directory(request, origin)
    checkpoint_path = tmp_path / "checkpoint.pt"
    shutil.copyfile(directory / "run" / "checkpoint.pt", checkpoint_path)
    before = torch.load(checkpoint_path, weights_only=True)
    arguments = [str(directory / "recipe.yaml"), "--out", str(tmp_path), "--minutes", "0"]
    assert main(["train", *arguments]) == 0
    after = torch.load(checkpoint_path, weights_only=True)
    assert after["iteration"] == before["iteration"] + 1
    torch.testing.assert_close(after["network"], before["network"], rtol=0, atol=0.01)


def test_a_format1_model_survives_saving_in_the_current_format(tmp_path):
    model = load_model(str(FIXTURE_DIRECTORY / "run" / "model.safetensors"))
    (tmp_path / "copy").write_bytes(model.to_bytes())
    copy = load_model(str(tmp_path / "copy"))
    assert (copy.spec, copy.graph) == (model.spec, model.graph)
    np.testing.assert_equal(copy.weights, model.weights)


def test_another_model_cannot_resume_a_format1_checkpoint(tmp_path, capsys):
    pytest.importorskip("torch")
    shutil.copytree(FIXTURE_DIRECTORY / "run", tmp_path / "run")
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text((FIXTURE_DIRECTORY / "recipe.yaml").read_text() + "stacking: sbn\n")
    assert main(["train", str(recipe_path), "--out", str(tmp_path / "run"), "--minutes", "0"]) == 1
    assert "differs in stacking" in capsys.readouterr().err
