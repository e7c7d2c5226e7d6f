"""`info`, `convert` and `simulate`."""

import json
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from builders import (
    EPOCH_NS,
    BagBuilder,
    S,
    assert_same_events,
    concatenate_events,
    write_mvsec_bags,
)

from event_recon_ros import open_recording
from event_recon_ros.cli import main
from event_recon_ros.cli.progress import ProgressBar
from event_recon_ros.simulation.textures import draw_textures


@pytest.fixture(scope="module")
def converted(tmp_path_factory, small_stream):
    directory = tmp_path_factory.mktemp("convert")
    source = write_mvsec_bags(directory, small_stream)
    assert main(["convert", str(source), "--out", str(directory / "bag")]) == 0
    return source, directory / "bag"


def test_a_converted_bag_holds_everything(converted):
    before, after = map(open_recording, converted)
    assert_same_events(concatenate_events(after.events()), concatenate_events(before.events()))
    assert after.calibration == before.calibration
    for old, new in zip(before.frames(), after.frames(), strict=True):
        assert (old.t, old.read().tolist()) == (new.t, new.read().tolist())
    for old, new in zip(before.poses(), after.poses(), strict=True):
        np.testing.assert_allclose(new.matrix, old.matrix, atol=1e-9)


def test_humble_and_a_plain_sqlite_reader_can_open_it(converted, tmp_path):
    _, bag = converted
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (metadata["version"], metadata["storage_identifier"]) == (5, "sqlite3")
    query = "SELECT name, type, data FROM messages JOIN topics ON topic_id = topics.id"
    with closing(sqlite3.connect(bag / metadata["relative_file_paths"][0])) as database:
        rows = database.execute(query).fetchall()
    for topic in metadata["topics_with_message_count"]:
        assert isinstance(topic["topic_metadata"]["offered_qos_profiles"], str)
        assert topic["message_count"] == sum(
            row[0] == topic["topic_metadata"]["name"] for row in rows
        )
    _, type_name, data = next(row for row in rows if row[0].endswith("events"))
    message = BagBuilder(tmp_path / "types").store.deserialize_cdr(data, type_name)
    assert [event.x for event in message.events[:9]] == next(open_recording(bag).events()).x[
        :9
    ].tolist()
    assert message.events[0].ts.sec == EPOCH_NS // S


def test_convert_never_replaces_a_bag(converted, capsys):
    source, bag = converted
    assert main(["convert", str(source), "--out", str(bag)]) == 1
    assert "exists" in capsys.readouterr().err
    assert (bag / "metadata.yaml").exists()


def test_info_counts_what_is_inside(converted, capsys):
    assert main(["info", str(converted[0]), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [summary[name] for name in ("width", "events", "frames", "poses", "imus")] == [
        96,
        89_100,
        30,
        30,
        0,
    ]
    assert summary["events_per_s"] == pytest.approx(90_000, rel=0.01)
    assert summary["calibration"]["model"] == "equidistant"
    assert main(["info", str(converted[0])]) == 0
    assert "89100" in capsys.readouterr().out


def test_a_simulated_bag_carries_its_ground_truth(tmp_path):
    flags = ["--scene", "drive", "--seconds", "0.2", "--width", "96", "--height", "64"]
    assert main(["simulate", "--out", str(tmp_path / "bag"), *flags]) == 0
    recording = open_recording(tmp_path / "bag")
    assert next(recording.frames()).read().std() > 10
    assert np.abs(next(recording.flows()).read()).mean() > 5
    assert 1 < np.nanmedian(next(recording.depths()).read()) < 60
    assert recording.calibration and len(list(recording.poses())) == 21


@pytest.mark.parametrize("is_video", [False, True])
def test_a_video_or_its_images_become_events(tmp_path, is_video):
    texture = draw_textures(np.random.default_rng(0), 1)[0]
    images = [texture[:64, 3 * index : 3 * index + 96].copy() for index in range(12)]
    if is_video:
        video = cv2.VideoWriter(
            str(source := tmp_path / "in.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (96, 64), False
        )
        for image in images:
            video.write(image)
        video.release()
    else:
        (source := tmp_path / "in").mkdir()
        for index, image in enumerate(images):
            cv2.imwrite(str(source / f"frame{index}.png"), image)
    assert main(["simulate", str(source), "--out", str(tmp_path / "bag")]) == 0
    events, total = (
        concatenate_events(open_recording(tmp_path / "bag").events()),
        np.zeros((64, 96)),
    )
    np.add.at(total, (events.y, events.x), events.p)
    change = np.log((images[-1] + 40.0) / (images[0] + 40.0))
    assert np.corrcoef(total.ravel(), change.ravel())[0, 1] > 0.9
    assert events.t[-1] / S == pytest.approx(11 / 30, abs=0.01)


def assert_is_prefix(path, source):
    actual = concatenate_events(open_recording(path).events())
    assert_same_events(actual, concatenate_events(open_recording(source).events())[: len(actual)])
    assert len(actual) > 15_000


def test_sigterm_leaves_a_closed_bag(converted, tmp_path, monkeypatch):
    def terminate_midway(self, t_ns):
        if t_ns > EPOCH_NS + S // 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(ProgressBar, "advance_to", terminate_midway)
    assert main(["convert", str(converted[1]), "--out", str(tmp_path / "bag")]) == 143
    assert (tmp_path / "bag" / "metadata.yaml").exists()
    assert_is_prefix(tmp_path / "bag", converted[1])


def test_a_full_disk_leaves_a_closed_bag(converted, tmp_path, monkeypatch, capsys):
    def get_usage(path):
        return SimpleNamespace(free=3_000_000 - sum(f.stat().st_size for f in path.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", get_usage)
    assert main(["convert", str(converted[1]), "--out", str(tmp_path / "bag")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left" in line
    assert (tmp_path / "bag" / "metadata.yaml").exists()
    assert_is_prefix(tmp_path / "bag", converted[1])


def test_a_failed_write_keeps_the_committed_messages(converted, tmp_path):
    command = [sys.executable, "-m", "event_recon_ros", "convert", converted[1], "--out"]
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (900_000, 900_000))
    process = subprocess.run(
        [*command, tmp_path / "bag"], capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("event-recon: error: cannot write")
    assert_is_prefix(tmp_path / "bag", converted[1])
