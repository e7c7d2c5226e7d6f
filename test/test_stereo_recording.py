"""`camera="stereo"` in the library and on the command line, before a wall at 2 m."""

import h5py
import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    simulate_stereo_pair,
    write_stereo_bag,
    write_stereo_calibration,
    write_text_directory,
)

from event_recon_ros import InputError, Settings, open_recording, reconstruct
from event_recon_ros.cli import main


def test_run_writes_stereo_depth_and_both_images(tmp_path):
    bag, output_directory = write_stereo_bag(tmp_path), tmp_path / "results"
    flags = ["--camera", "stereo", "--calibration", str(write_stereo_calibration(tmp_path))]
    flags += ["--outputs", "image,depth", "--no-video", "--out", str(output_directory)]
    assert main(["run", str(bag), *flags]) == 0
    times, right_times = (
        (directory / "timestamps.txt").read_text().split()
        for directory in (output_directory, output_directory / "right")
    )
    assert times == right_times
    assert len(list(output_directory.glob("right/image/*.png"))) == len(times) >= 30
    depth = np.load(output_directory / "depth" / "000025.npy")
    assert np.nanmedian(depth) == pytest.approx(2, rel=0.03)
    assert np.isfinite(depth).mean() > 0.5


def test_a_pair_in_two_directories_is_reconstructed_at_given_times(tmp_path):
    for side, events in simulate_stereo_pair().items():
        (tmp_path / side).mkdir()
        with h5py.File(tmp_path / side / "events.h5", "w") as file:
            columns = {"t": (events.t - EPOCH_NS) // 1000, "x": events.x, "y": events.y}
            file.update({f"events/{name}": column for name, column in columns.items()})
            file.update({"events/p": events.p, "t_offset": 0})
    options = {"calibration": str(write_stereo_calibration(tmp_path)), "width": 118, "height": 96}
    recording = open_recording(tmp_path / "left/events.h5", camera="stereo", start=0.1, **options)
    times_ns = [700 * MS, 810 * MS]
    results = list(reconstruct(recording, Settings(outputs="depth"), iter(times_ns)))
    assert [result.t for result in results] == [result.right.t for result in results] == times_ns
    assert np.nanmedian(results[-1].depth) == pytest.approx(2, rel=0.03)


def test_stereo_names_what_is_missing(tmp_path, small_stream, capsys):
    bag = write_stereo_bag(tmp_path)
    with pytest.raises(InputError, match="needs a calibration of both cameras"):
        next(reconstruct(open_recording(bag, camera="stereo")))
    with pytest.raises(InputError, match="needs a right_topic"):
        open_recording(bag, camera="stereo", topic="/dvs/events")
    with pytest.raises(InputError, match="needs two cameras"):
        open_recording(write_text_directory(tmp_path / "text", small_stream), camera="stereo")
    assert main(["convert", str(bag), "--camera", "stereo", "--out", str(tmp_path / "bag")]) != 0
    assert "reads one camera" in capsys.readouterr().err
