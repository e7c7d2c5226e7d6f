"""A robot that passes a wall at 2 m: its pose sources, frames, cloud and scan."""

import numpy as np
import pytest
from builders import MS, S, simulate_sliding_pattern
from probe_helpers import (
    build_event_packets,
    create_event_publisher,
    decode_image,
    publish_static_transforms,
    publish_with_backpressure,
    subscribe_static_transforms,
    wait_for_connection,
    wait_for_events,
)

from event_recon_ros import Calibration, Pose
from event_recon_ros.geometry.poses import build_rigid_transform

CALIBRATION = Calibration(128, 96, 200, 200, 63.5, 47.5)
IDENTITY = (0, 0, 0, 1)
CAMERA_LINK = ("base_link", "camera_link", build_rigid_transform((0.1, 0, 0.2), IDENTITY))
OPTICAL_LINK = (
    "camera_link",
    "camera_optical_frame",
    build_rigid_transform((0, 0, 0), (-0.5, 0.5, -0.5, 0.5)),
)
POSE_TIMES_NS = range(0, S + 100 * MS, 20 * MS)
DEPTH_TOPICS = ("image", "depth/image", "depth/points", "depth/confidence", "scan", "camera_info")


@pytest.fixture(scope="module")
def events():
    return simulate_sliding_pattern(100, 1)


def build_odometry_rows(probe, topic):
    from nav_msgs.msg import Odometry

    from event_recon_ros.ros.messages import build_header

    publisher, rows = probe.create_input_publisher(Odometry, topic, reliable=True), []
    for t_ns in POSE_TIMES_NS:
        message = Odometry(header=build_header(t_ns, "odom"), child_frame_id="base_link")
        message.pose.pose.position.y = t_ns / S
        rows.append((t_ns / S + 0.06, publisher, message))
    return rows


def drive_past_wall(probe, events, pose_rows, are_poses_subscribed=True):
    from sensor_msgs.msg import CameraInfo

    from event_recon_ros.ros import messages

    publisher = create_event_publisher(probe, reliable=True)
    info_publisher = probe.create_input_publisher(CameraInfo, "/camera_info", reliable=True)
    wait_for_connection(probe, publisher)
    if are_poses_subscribed:
        wait_for_connection(probe, pose_rows[0][1])
    info = messages.build_camera_info(messages.build_header(0, ""), 128, 96, CALIBRATION)
    packets = build_event_packets(publisher, events, 1000, (128, 96), frame_id="camera_link")
    rows = sorted([(0, info_publisher, info), *packets, *pose_rows], key=lambda row: row[0])
    publish_with_backpressure(probe, rows, publisher)
    wait_for_events(probe, len(events))


def check_wall_depth(probe):
    depth = decode_image(probe.received_messages["depth/image"][-2])
    assert np.nanmedian(depth) == pytest.approx(2, rel=0.06)
    return depth


def check_imu_selection(probe, node):
    """Only an IMU whose frame is linked to the camera stays subscribed to."""
    from sensor_msgs.msg import Imu

    from event_recon_ros.ros.messages import build_header

    publishers = {
        frame_id: probe.create_input_publisher(Imu, topic, reliable=True)
        for frame_id, topic in (("camera_link", "/imu"), ("unknown", "/dvs/imu"))
    }

    def publish_and_check():
        for frame_id, publisher in publishers.items():
            publisher.publish(Imu(header=build_header(S, frame_id)))
        return probe.diagnostics["imu_source"] == "/imu" and "not using /dvs/imu" in node.log

    probe.wait_until(publish_and_check)
    probe.wait_until(lambda: not publishers["unknown"].get_subscription_count())


def test_the_only_odometry_topic_gives_a_cloud_and_a_scan_in_the_right_frames(
    probe, start_node, events
):
    from event_recon_ros.ros.messages import parse_transform

    publish_static_transforms(probe, CAMERA_LINK, OPTICAL_LINK)
    links, received = subscribe_static_transforms(probe), probe.received_messages
    probe.subscribe_outputs(*DEPTH_TOPICS)
    node = start_node(frame_alias="viewer_frame")
    drive_past_wall(probe, events, build_odometry_rows(probe, "/wheels/odom"))
    depth = check_wall_depth(probe)
    assert probe.diagnostics["pose_source"] == "/wheels/odom"
    assert ((decode_image(received["depth/confidence"][-2]) > 0) == np.isfinite(depth)).all()
    points = np.frombuffer(received["depth/points"][-2].data, "f4").reshape(-1, 4)
    np.testing.assert_array_equal(points[:, 2], depth[np.isfinite(depth)])
    assert np.abs(points[:, 0] / points[:, 2]).max() < 64 / 200
    assert all(cloud.width for cloud in received["depth/points"])
    frame_ids = {topic: received[topic][-1].header.frame_id for topic in DEPTH_TOPICS}
    assert frame_ids.pop("scan") == "camera_scan_frame"
    assert set(frame_ids.values()) == {"camera_optical_frame"}
    assert links["viewer_frame"].header.frame_id == "camera_optical_frame"
    parent, _, scan_to_optical = parse_transform(links["camera_scan_frame"])
    assert parent == "camera_optical_frame"
    np.testing.assert_allclose(OPTICAL_LINK[2] @ scan_to_optical, np.eye(4), atol=1e-6)
    scan = received["scan"][-2]
    angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
    distances = scan.ranges * np.cos(angles)
    # A bearing has a range exactly if one of its pixels within the scan's heights has a depth.
    is_in_band = (points[:, 1] > -0.5) & (points[:, 1] < 0.1)
    bearings = np.arctan2(-points[is_in_band, 0], points[is_in_band, 2])
    expected_indices = np.rint((bearings - scan.angle_min) / scan.angle_increment)
    assert set(np.flatnonzero(np.isfinite(distances))) == set(expected_indices)
    assert np.isfinite(distances[np.abs(angles) < 0.2]).mean() > 0.75
    assert np.isnan(distances[np.abs(angles) > 0.33]).all()
    assert np.nanmedian(distances) == pytest.approx(2, rel=0.1)
    check_imu_selection(probe, node)


def test_a_camera_on_an_arm_takes_its_poses_from_tf(probe, start_node, events):
    from tf2_msgs.msg import TFMessage

    from event_recon_ros.ros.messages import build_transform

    publish_static_transforms(probe, ("wrist", *CAMERA_LINK[1:]), OPTICAL_LINK)
    probe.subscribe_outputs("image", "depth/image")
    start_node()
    publisher, rows = probe.create_input_publisher(TFMessage, "/tf", reliable=True), []
    for t_ns in POSE_TIMES_NS:
        # The base and the arm share the motion. Localization jumps, which must be ignored.
        for parent, child, stamp_ns, y_m in (
            ("map", "odom", t_ns, 5 * (t_ns > S // 2)),
            ("odom", "base_link", t_ns, 0.4 * t_ns / S),
            ("base_link", "wrist", t_ns + 7 * MS, 0.6 * (t_ns + 7 * MS) / S),
        ):
            pose = Pose(stamp_ns, build_rigid_transform((0, y_m, 0), IDENTITY), world=parent)
            message = TFMessage(transforms=[build_transform(pose, child)])
            rows.append((stamp_ns / S, publisher, message))
    drive_past_wall(probe, events, rows)
    check_wall_depth(probe)
    assert probe.diagnostics["pose_source"] == "/tf"


def test_a_body_frame_is_not_taken_for_the_optical_frame(probe, start_node, events):
    publish_static_transforms(probe, CAMERA_LINK)
    probe.subscribe_outputs(*DEPTH_TOPICS)
    start_node()
    drive_past_wall(probe, events, build_odometry_rows(probe, "/odometry"))
    assert probe.received_messages["image"][-1].header.frame_id == "camera_optical_frame"
    assert np.isnan(decode_image(probe.received_messages["depth/image"][-2])).all()
    assert "camera_mount" in probe.diagnostics["depth_warning"]


def test_without_poses_there_is_no_cloud_and_the_topics_are_named(probe, start_node, events):
    probe.subscribe_outputs(*DEPTH_TOPICS)
    node = start_node()
    rows = [row for topic in ("/ekf/odom", "/odom") for row in build_odometry_rows(probe, topic)]
    drive_past_wall(probe, events, rows, are_poses_subscribed=False)
    assert len(probe.received_messages["depth/image"]) > 20
    assert not probe.received_messages["depth/points"] + probe.received_messages["scan"]
    expected = "Odometry on /odometry or /dvs/odometry (published: /ekf/odom, /odom)"
    for text in (probe.diagnostics["depth_warning"], node.log):
        assert expected in text
        assert "odometry_topic" in text


@pytest.mark.parametrize(("topic", "expected_fx"), [("/rear/events", 120)])
def test_a_kalibr_camera_is_selected_by_the_event_topic(
    probe, start_node, events, tmp_path, topic, expected_fx
):
    import yaml

    cameras = {
        f"cam{index}": {
            "intrinsics": [100 + 10 * index, 100, 63.5, 47.5],
            "resolution": [128, 96],
            "rostopic": f"/{name}/image_raw",
        }
        for index, name in enumerate(["davis/left", "davis/right", "rear"])
    }
    (path := tmp_path / "camchain.yaml").write_text(yaml.safe_dump(cameras))
    probe.subscribe_outputs("camera_info")
    start_node(calibration=path)
    wait_for_connection(probe, publisher := create_event_publisher(probe, topic, reliable=True))
    probe.publish_script(build_event_packets(publisher, events[:5000], 1000, (128, 96)))
    probe.wait_until(lambda: probe.received_messages["camera_info"])
    assert probe.received_messages["camera_info"][0].k[0] == expected_fx
