"""`event-recon export`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from builders import get_stream_events

from event_recon_ros import Reconstructor, Settings
from event_recon_ros.cli import main
from event_recon_ros.inference.onnx_runtime import OnnxBackend, onnxruntime
from event_recon_ros.models.loader import load_model

onnx = pytest.importorskip("onnx")
MANUAL = Path(__file__).parents[1] / "docs" / "deployment.md"


# Mean errors in grey levels. Rounding differences accumulate in `joint`'s state to about one level,
# as they do between the library's two backends.
@pytest.mark.parametrize(("name", "tolerance"), [("joint", 2.0), ("compact", 0.1)])
def test_the_documented_code_gives_the_librarys_images(
    name, tolerance, small_stream, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--model", name, "--out", "model.onnx"]) == 0
    onnx.checker.check_model("model.onnx")
    assert b"architectures/" not in Path("model.onnx").read_bytes()
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    assert len(code.splitlines()) <= 10
    for width, height in ((96, 64), (45, 13)):
        events = get_stream_events(small_stream)
        events = events[(events.x < width) & (events.y < height)]
        variables = dict(zip("txyp", events.columns(), strict=True), width=width, height=height)
        variables |= {"json": json, "np": np, "onnxruntime": onnxruntime, "images": []}
        exec(f"{code}    images.append(image)", variables)
        settings = Settings(name, hot_pixels=False, bits="32", device="cpu")
        expected = np.array([r.image for r in Reconstructor(width, height, settings).push(events)])
        assert len(expected) > 25 and expected[-1].std() > 0.02
        errors = 255 * np.abs(variables["images"] - expected)
        assert errors[0].mean() < 0.1
        assert errors.mean() < tolerance


@pytest.mark.parametrize("name", ["e2vidx", "cgan", "cgan-flow", "cgan-depth"])
def test_other_models_match_the_backend_through_their_declared_tensors(name, tmp_path):
    assert main(["export", "--model", name, "--out", str(tmp_path / "model.onnx")]) == 0
    session, model = onnxruntime.InferenceSession(tmp_path / "model.onnx"), load_model(name)
    sizes = {f"{axis}_over_{2**i}": 64 >> i for axis in ("height", "width") for i in range(1, 7)}
    sizes |= {"height": 64, "width": 64}
    inputs = {
        tensor.name: np.zeros([sizes.get(side, side) for side in tensor.shape], np.float32)
        for tensor in session.get_inputs()
    }
    backend, rng = OnnxBackend(model, (64, 64), threads=1), np.random.default_rng(0)
    for _ in range(3):
        inputs["planes"] = rng.integers(-1, 2, inputs["planes"].shape).astype(np.float32)
        expected = backend.step({"planes": inputs["planes"][0]}, commit_state=True)
        output_name, state_names = model.spec.primary_output, list(inputs)[2:]
        output, *state = session.run([output_name, *(f"next_{n}" for n in state_names)], inputs)
        inputs.update(zip(state_names, state, strict=True))
        np.testing.assert_allclose(output[0], expected[output_name], atol=1e-4)


def test_a_failed_export_keeps_an_existing_file(tmp_path, capsys):
    (path := tmp_path / "model.onnx").write_text("earlier")
    assert main(["export", "--out", str(path)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main(["export", "--out", str(path), "--overwrite", "--model", "flow-refiner"]) == 1
    assert "does not read events" in capsys.readouterr().err
    assert path.read_text() == "earlier"
