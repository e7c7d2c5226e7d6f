"""Sample files in the layouts that users have, checked against their `expected.json`."""

import json

import numpy as np
import pytest
from builders import S, concatenate_events

from event_recon_ros import InputError, open_recording
from event_recon_ros.cli import main


@pytest.fixture(scope="module")
def samples(data):
    directory = data / "field_inputs"
    entries = json.loads((directory / "expected.json").read_text())
    return {directory / name: expected for name, expected in entries.items()}


def measure_recording(recording):
    events = concatenate_events(recording.events())
    frames = [frame.read() for frame in recording.frames()]
    return {
        "events": len(events),
        "on_events": (events.p > 0).sum(),
        "sum_x": events.x.sum(),
        "sum_y": events.y.sum(),
        "duration_s": round(np.ptp(events.t) / S, 6),
        "width": recording.width,
        "height": recording.height,
        "frames": len(frames),
        "frame_min": min(map(np.min, frames), default=None),
        "frame_max": max(map(np.max, frames), default=None),
        "triggers": len(list(recording.triggers())),
    }


def assert_matches(actual, expected, path):
    keys = actual.keys() & expected.keys()
    assert len(keys) >= 5
    assert {key: actual[key] for key in keys} == {key: expected[key] for key in keys}, path.name


def build_flags(expected):
    options = expected.get("may_require_options", {})
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def test_open_recording_gives_the_expected_values(samples):
    for path, expected in samples.items():
        options = expected.get("may_require_options", {})
        for name in options:
            with pytest.raises(InputError, match=f"set {name}"):
                open_recording(path)
        assert_matches(measure_recording(open_recording(path, **options)), expected, path)
        if right := expected.get("right_camera"):
            assert_matches(measure_recording(open_recording(path, camera="right")), right, path)


def test_info_reports_the_expected_values(samples, capsys):
    for path, expected in samples.items():
        assert main(["info", str(path), "--json", *build_flags(expected)]) == 0
        summary = json.loads(capsys.readouterr().out)
        assert_matches({**summary, "duration_s": round(summary["duration_s"], 6)}, expected, path)
        assert "invalid_events" not in summary


def test_run_uses_every_event(samples, tmp_path, capsys):
    for path, expected in samples.items():
        flags = ["--no-video", "--downscale=4", "--shift-ms=100", *build_flags(expected)]
        assert main(["run", str(path), "--out", str(tmp_path / path.name), *flags]) == 0
        assert capsys.readouterr().out.startswith(f"{expected['events']:,} events"), path.name
        images = list((tmp_path / path.name / "image").iterdir())
        assert len(images) == expected["duration_s"] // 0.1 + 1, path.name


def test_m3ed_and_evimo2_have_their_calibrations(data):
    right = open_recording(data / "field_inputs/m3ed_data.h5", camera="right").calibration
    assert (right.fx, right.fy, right.cx, right.cy) == (1024, 1025, 637, 355)
    assert right.to_left_camera[0, 3] == 0.1
    evimo = open_recording(data / "field_inputs/evimo2_sequence").calibration
    assert (evimo.fx, evimo.fy, evimo.cx, evimo.cy) == (550, 551, 322, 238)


def test_convert_keeps_triggers(data, tmp_path):
    source = data / "field_inputs/prophesee_triggers.hdf5"
    assert main(["convert", str(source), "--out", str(tmp_path / "bag")]) == 0
    triggers_ns = list(open_recording(tmp_path / "bag").triggers())
    assert triggers_ns == list(open_recording(source).triggers())
    assert len(triggers_ns) == 5


def test_aedat4_frames_that_use_16_bits_keep_their_scale(data, monkeypatch):
    recording = open_recording(data / "field_inputs/aedat4_10bit_frames.aedat4")
    frames = [{"t": 0, "pixels": np.full((2, 2), level, np.uint16)} for level in (1000, 51_200)]
    monkeypatch.setattr(recording, "_read_packets", lambda stream_type: iter(frames))
    assert [frame.read()[0, 0] for frame in recording.frames()] == [3, 200]
