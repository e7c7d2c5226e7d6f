"""`camera:=stereo`, before a wall at 2 m."""

import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    simulate_stereo_pair,
    write_stereo_bag,
    write_stereo_calibration,
)
from probe_helpers import (
    build_event_packets,
    call_service,
    create_event_publisher,
    decode_image,
    get_stamps_ns,
    set_parameter,
    subscribe_static_transforms,
    wait_for_connection,
)

from event_recon_ros.formats.codecs.common_messages import get_stamp_ns

SHIFT_NS = 33 * MS


def wait_for_stamp(probe, messages, stamp_ns):
    probe.wait_until(lambda: messages and get_stamp_ns(messages[-1]) >= stamp_ns)


def test_a_pair_without_poses_gives_metric_depth_and_rectified_images(probe, start_node, tmp_path):
    from sensor_msgs.msg import CameraInfo

    topics = ("image", "depth/image", "scan", "stereo/right/image_rect", "stereo/right/camera_info")
    probe.subscribe_outputs(*topics)
    links, received = subscribe_static_transforms(probe), probe.received_messages
    right_infos = []
    probe.create_subscription(CameraInfo, "/right/event_recon/camera_info", right_infos.append, 100)
    start_node(camera="stereo", calibration=write_stereo_calibration(tmp_path))
    packets = {}
    for side, events in simulate_stereo_pair().items():
        publisher = create_event_publisher(probe, f"/{side}/events", reliable=True)
        wait_for_connection(probe, publisher)
        packets[side] = events, build_event_packets(publisher, events, 500, (118, 96))
    wait_for_connection(probe, publisher)
    # Each packet waits for the frames that it completes, so that neither node skips any.
    for side, frames in (("right", right_infos), ("left", received["image"])):
        events, rows = packets[side]
        for time_s, publisher, message in rows:
            publisher.publish(message)
            due_ns = (int(events.t[0]) + round(time_s * S)) // SHIFT_NS * SHIFT_NS
            if due_ns > events.start_ns():
                wait_for_stamp(probe, frames, due_ns)
    probe.wait_until(lambda: all(len(received[topic]) > 25 for topic in topics))
    depth = decode_image(received["depth/image"][-1])
    assert np.nanmedian(depth) == pytest.approx(2, rel=0.03)
    assert np.isfinite(depth).mean() > 0.5
    assert set(get_stamps_ns(probe, "stereo/right/image_rect") % SHIFT_NS) == {0}
    assert received["stereo/right/camera_info"][-1].p[3] == pytest.approx(-200 * 0.1)
    link = links["right_optical_frame"]
    assert (link.header.frame_id, link.transform.translation.x) == (
        "left_optical_frame",
        0.1,
    )


def test_a_stereo_replay_forwards_parameters_and_pausing(probe, start_node, tmp_path):
    from std_srvs.srv import SetBool

    probe.subscribe_outputs("depth/image")
    files = {"bag": write_stereo_bag(tmp_path), "calibration": write_stereo_calibration(tmp_path)}
    node = start_node(camera="stereo", lockstep=True, start_paused=True, exit_at_end=True, **files)
    assert set_parameter(probe, "shift_ms", 40.0).successful
    assert call_service(probe, SetBool, "pause", data=False).success
    probe.wait_until(lambda: node.poll() is not None)
    assert node.returncode == 0
    stamps_ns = get_stamps_ns(probe, "depth/image")
    assert stamps_ns[:24].tolist() == [EPOCH_NS + 40 * MS * index for index in range(1, 25)]
    depth = decode_image(probe.received_messages["depth/image"][23])
    assert np.nanmedian(depth) == pytest.approx(2, rel=0.03)
