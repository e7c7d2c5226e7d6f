import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import write_text_directory

from event_recon_ros.cli import main

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def scene(tmp_path_factory, small_stream):
    return str(write_text_directory(tmp_path_factory.mktemp("cli") / "scene", small_stream))


def test_run_writes_each_output_for_each_time_and_a_video(scene, tmp_path):
    assert main(["run", scene, "--out", str(tmp_path), "--outputs", "image,flow,depth"]) == 0
    times_s = np.loadtxt(tmp_path / "timestamps.txt")
    assert np.diff(times_s)[:-1] == pytest.approx(0.033)
    assert [len(list((tmp_path / name).iterdir())) for name in ("image", "flow", "depth")] == [
        30
    ] * 3
    flow, depth = (np.load(tmp_path / name / "000029.npy") for name in ("flow", "depth"))
    assert (flow.shape, flow.dtype, depth.shape, depth.dtype) == ((64, 96, 2), "f", (64, 96), "f")
    assert np.isfinite(depth).any()
    assert np.isnan(np.load(tmp_path / "depth" / "000000.npy")).all()
    assert cv2.imread(str(tmp_path / "image" / "000029.png"), cv2.IMREAD_UNCHANGED).shape == (
        64,
        96,
    )
    video = cv2.VideoCapture(str(tmp_path / "video.mp4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 30
    assert video.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"h264")
    first_image = cv2.imread(str(tmp_path / "image" / "000000.png"))
    assert cv2.absdiff(video.read()[1][:, :96], first_image).mean() < 3


def test_at_frames_writes_at_the_frames_times(slider_depth, tmp_path):
    assert (
        main(["run", str(slider_depth), "--out", str(tmp_path), "--at-frames", "--no-video"]) == 0
    )
    expected = [line.split()[0] for line in (slider_depth / "images.txt").read_text().splitlines()]
    assert (tmp_path / "timestamps.txt").read_text().split() == expected


def test_earlier_results_go_only_when_asked_and_replaced(scene, tmp_path):
    command = ["run", scene, "--out", str(tmp_path)]
    (tmp_path / "notes.txt").touch()
    assert main(command) == 0
    assert main(command) == 1
    assert main([*command, "--overwrite", "--model", "nothing"]) == 1
    assert len(list((tmp_path / "image").iterdir())) == 30
    assert main([*command, "--overwrite", "--shift-ms", "100"]) == 0
    assert (
        len(list((tmp_path / "image").iterdir()))
        == len(np.loadtxt(tmp_path / "timestamps.txt"))
        == 10
    )
    assert (tmp_path / "notes.txt").exists()


def test_overwrite_never_deletes_or_replaces_other_files(scene, tmp_path, capsys):
    command = ["run", scene, "--out", str(tmp_path), "--shift-ms", "200"]
    names = ["image/20240612_site.png", "depth/1403636579763555584.png", "flow/000010_10.png"]
    files = [tmp_path / name for name in (*names, "depth/000001.png", "flow/000001.npy")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    assert main(command) == main([*command, "--overwrite"]) == 0
    assert main([*command, "--overwrite", "--outputs", "flow"]) == 1
    assert "flow/000001.npy is not listed" in capsys.readouterr().err
    (tmp_path / "timestamps.txt").write_text("mine")
    assert main([*command, "--overwrite"]) == 1
    assert {file.read_text() for file in [*files, tmp_path / "timestamps.txt"]} == {"mine"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.bag"], "missing.bag does not exist"),
        ([__file__], "not a known kind of recording"),
        (["{}", "--model", "nothing"], "unknown model 'nothing'"),
        (["{}", "--shift-ms", "-1"], "shift_ms"),
        (["{}", "--calibration", "missing.yaml"], "missing.yaml"),
        (["{}", "--at-frames"], "no grey frames"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(scene, tmp_path, capsys, arguments, cause):
    arguments = [argument.format(scene) for argument in arguments]
    assert main(["run", *arguments, "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_quiet_and_keeps_finished_frames(tmp_path, signal_number):
    command = [sys.executable, "-m", "event_recon_ros", "demo", "--out", tmp_path]
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        while not (tmp_path / "image" / "000003.png").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert (process.communicate()[1], process.returncode) == ("", 128 + signal_number)
    assert cv2.VideoCapture(str(tmp_path / "video.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) >= 3
    last = len(np.loadtxt(tmp_path / "timestamps.txt")) - 1
    assert np.load(tmp_path / "depth" / f"{last:06d}.npy").shape == (260, 346)


def test_bench_reports_beside_firenet(capsys):
    pytest.importorskip("torch")
    assert main(["bench", "--sizes", "64x48", "--frames", "5"]) == 0
    report = capsys.readouterr().out
    assert all(
        row in report for row in ("x FireNet eager", "| image, flow, depth", "| decode EVT3")
    )


def test_a_full_disk_gives_one_line(scene, tmp_path, capsys):
    (tmp_path / "image").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Path,
            "write_bytes",
            lambda path, data: os.write(os.open("/dev/full", os.O_WRONLY), data),
        )
        assert main(["run", scene, "--out", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{tmp_path}: " in line and "No space left" in line


@pytest.mark.skipif(
    not os.environ.get("EVENT_RECON_ISOLATED"),
    reason="needs a network of its own: run scripts/test",
)
def test_no_command_opens_a_socket(scene, tmp_path):
    commands = (
        ["run", scene, "--out", "results", "--outputs", "image,flow,depth"],
        ["simulate", "--out", "bag", "--seconds", "0.2", "--width", "64", "--height", "64"],
        ["eval", "bag", "--lpips", "none"],
        ["info", "bag"],
    )
    for arguments in commands:
        trace = [
            "strace",
            "--follow-forks",
            "--seccomp-bpf",
            "--trace=connect,sendto,sendmsg,sendmmsg",
            "--output=calls",
        ]
        subprocess.run(
            [*trace, sys.executable, "-m", "event_recon_ros", *arguments], cwd=tmp_path, check=True
        )
        calls = (tmp_path / "calls").read_text()
        assert "exited with 0" in calls
        assert "AF_INET" not in calls


def test_pip_installs_a_working_command_with_its_weights(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs", "demo_output*")
    )
    flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    shutil.rmtree(source)
    command = [target / "bin" / "event-recon", "demo", "--duration", "0.1", "--outputs", "image"]
    subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": target}, check=True)
    assert (tmp_path / "demo_output" / "video.mp4").stat().st_size > 1000
