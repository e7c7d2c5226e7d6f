"""`run --format mcap`."""

from collections import defaultdict

import cv2
import numpy as np
import pytest
from builders import write_text_directory
from rosbags.highlevel import AnyReader

from event_recon_ros import open_recording
from event_recon_ros.cli import main
from event_recon_ros.formats.codecs import common_messages


def read_topics(path):
    """Deserialize with the bag's own definitions, as Foxglove does."""
    topics = defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            topics[connection.topic].append(reader.deserialize(data, connection.msgtype))
    return topics


def test_the_bag_holds_the_same_results_as_the_files(tmp_path, small_stream):
    scene = write_text_directory(tmp_path / "scene", small_stream)
    (scene / "imu.txt").write_text("0.1 0 0 9.8 0.5 0 0\n")
    command = ["run", str(scene), "--outputs", "image,flow,depth", "--no-video", "--out"]
    assert main([*command, str(tmp_path / "files")]) == 0
    assert main([*command, str(tmp_path / "bag"), "--format", "mcap"]) == 0
    assert main([*command, str(tmp_path / "bag"), "--format", "mcap", "--overwrite"]) == 1
    assert (tmp_path / "bag" / "bag.mcap").exists()
    topics = read_topics(tmp_path / "bag")

    images = topics["/event_recon/image"]
    times_s = np.loadtxt(tmp_path / "files/timestamps.txt")
    assert [common_messages.get_stamp_ns(image) / 1e9 for image in images] == pytest.approx(times_s)
    expected_image = cv2.imread(str(tmp_path / "files/image/000029.png"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(common_messages.to_gray_image(images[29]), expected_image)
    for name, topic in (("flow", "flow"), ("depth", "depth/image")):
        values = common_messages.to_floats(topics[f"/event_recon/{topic}"][29])
        np.testing.assert_array_equal(values, np.load(tmp_path / "files" / name / "000029.npy"))
    points = topics["/event_recon/depth/points"][-1].data.view(np.float32).reshape(-1, 4)
    np.testing.assert_array_equal(points[:, 2], values[np.isfinite(values)])

    assert common_messages.to_calibration(topics["/event_recon/camera_info"][0]) == small_stream[0]
    (transform,) = topics["/tf"][-1].transforms
    assert transform.child_frame_id == images[0].header.frame_id
    assert transform.transform.translation.x == list(open_recording(scene).poses())[-1].matrix[0, 3]
    assert topics["/event_recon/recording/imu"][0].angular_velocity.x == 0.5
