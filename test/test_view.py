"""`event-recon view`."""

import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest
from builders import write_text_directory

from event_recon_ros import reconstruct
from event_recon_ros.cli import main

pytestmark = pytest.mark.skipif(not find_spec("rerun"), reason="needs the view extra")


@pytest.fixture
def scene(tmp_path, small_stream, monkeypatch):
    # The viewer's module sets CI when it is imported, which must not outlast the test.
    monkeypatch.setenv("CI", "1")
    return write_text_directory(tmp_path / "scene", small_stream)


def read_chunks(path):
    from rerun.chunk import RrdReader

    return [chunk for chunk in RrdReader(path).stream() if not chunk.is_static]


def count_rows(path):
    row_counts = Counter()
    for chunk in read_chunks(path):
        row_counts[chunk.entity_path] += chunk.num_rows
    return row_counts


def test_the_file_holds_every_frame_of_each_output(scene, tmp_path):
    path = tmp_path / "scene.rrd"
    assert main(["view", str(scene), "--out", str(path)]) == 0
    assert count_rows(path) == dict.fromkeys(("/stack", "/image", "/flow", "/depth", "/cloud"), 30)
    *_, expected = reconstruct(scene)
    batches = [c.to_record_batch() for c in read_chunks(path) if c.entity_path == "/image"]
    batch = max(batches, key=lambda batch: batch["time"][-1].value)
    assert batch["time"][-1].value == expected.t
    np.testing.assert_array_equal(batch["Image:buffer"][-1].as_py()[0], expected.image.ravel())


def test_depth_is_relative_without_poses(scene, tmp_path):
    (scene / "groundtruth.txt").unlink()
    path = tmp_path / "scene.rrd"
    assert main(["view", str(scene), "--out", str(path)]) == 0
    assert set(count_rows(path)) == {"/stack", "/image", "/flow", "/relative_depth"}


def test_bad_input_gives_one_line_and_keeps_an_existing_file(scene, tmp_path, capsys, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    (path := tmp_path / "scene.rrd").write_text("earlier")
    for flags, cause in (
        ([], "add --out FILE.rrd"),
        (["--out", str(path)], "--overwrite"),
        (["--out", str(path), "--overwrite", "--model", "nothing"], "unknown model"),
    ):
        assert main(["view", str(scene), *flags]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    assert path.read_text() == "earlier"


@pytest.mark.skipif(
    not os.environ.get("EVENT_RECON_ISOLATED"),
    reason="needs a network of its own: run scripts/test",
)
def test_a_viewer_that_cannot_start_is_reported_and_has_analytics_disabled(scene, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k not in ("CI", "WAYLAND_DISPLAY")}
    environment |= {"DISPLAY": "invalid", "HOME": str(tmp_path), "RUST_LOG": "re_analytics=debug"}
    command = [sys.executable, "-m", "event_recon_ros", "view", scene, "--outputs", "image"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert process.returncode == 1
    assert "Analytics disabled" in process.stderr
    assert "the viewer exited with status" in process.stderr.splitlines()[-1]
