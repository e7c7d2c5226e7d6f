import time

import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    concatenate_events,
    create_random_events,
    get_stream_events,
    shift_events,
)
from probe_helpers import (
    build_event_packets,
    check_slider_depth,
    create_event_publisher,
    decode_image,
    get_stamps_ns,
    publish_with_backpressure,
    wait_for_connection,
    wait_for_events,
)

from event_recon_ros import Reconstructor, open_recording
from event_recon_ros.formats.codecs.event_array import encode_event_array
from event_recon_ros.formats.codecs.serialization import EventMessage


def test_a_real_recording_sent_best_effort_gives_all_outputs(probe, start_node, slider_depth):
    from geometry_msgs.msg import PoseStamped
    from sensor_msgs.msg import CameraInfo

    from event_recon_ros.benchmark.ros.probe import build_pose_message
    from event_recon_ros.ros import messages

    recording = open_recording(slider_depth)
    probe.subscribe_outputs("image", "flow", "depth/image")
    start_node()
    event_publisher = create_event_publisher(probe)
    pose_publisher, info_publisher = (
        probe.create_input_publisher(PoseStamped, "/pose"),
        probe.create_input_publisher(CameraInfo, "/dvs/camera_info"),
    )
    for publisher in (event_publisher, pose_publisher, info_publisher):
        probe.wait_until(publisher.get_subscription_count)
    wait_for_connection(probe, event_publisher)
    script = [
        (
            0,
            info_publisher,
            messages.build_camera_info(
                messages.build_header(0, ""), 240, 180, recording.calibration
            ),
        ),
        *build_event_packets(
            event_publisher,
            shift_events(concatenate_events(recording.events()), EPOCH_NS),
            5000,
            (240, 180),
        ),
        *(
            (pose.t / S, pose_publisher, build_pose_message(pose, EPOCH_NS))
            for pose in recording.poses()
        ),
    ]
    publish_with_backpressure(probe, sorted(script, key=lambda row: row[0]), event_publisher)
    check_slider_depth(probe, EPOCH_NS)


def test_messages_built_by_rclpy_give_the_librarys_image(probe, start_node):
    from dvs_msgs.msg import Event, EventArray

    from event_recon_ros.ros import messages

    events = create_random_events(2000, 20 * MS, start_ns=EPOCH_NS)
    probe.subscribe_outputs("image")
    start_node("-r", "events:=/camera/events")
    publisher = create_event_publisher(probe, "/camera/events", reliable=True)
    wait_for_connection(probe, publisher)
    rows = zip(*(column.tolist() for column in events.columns()), strict=True)
    items = [
        Event(x=x, y=y, ts=messages.build_header(t, "").stamp, polarity=p > 0)
        for t, x, y, p in rows
    ]
    publisher.publish(
        EventArray(header=messages.build_header(EPOCH_NS, "eye"), width=96, height=64, events=items)
    )
    probe.wait_until(lambda: probe.received_messages["image"])
    library = Reconstructor(96, 64)
    (expected,) = library.push(events) + library.flush()
    np.testing.assert_array_equal(decode_image(probe.received_messages["image"][0]), expected.image)
    assert (
        get_stamps_ns(probe, "image")[0],
        probe.received_messages["image"][0].header.frame_id,
    ) == (
        expected.t,
        "eye",
    )


def test_a_reliable_publisher_that_starts_later_loses_no_large_message(probe, start_node):
    start_node(topic="/dvs/events")
    earlier = create_event_publisher(probe)
    wait_for_connection(probe, earlier)
    probe.destroy_publisher(earlier)
    publisher = create_event_publisher(probe, reliable=True)
    wait_for_connection(probe, publisher)
    probe.publish_script(
        build_event_packets(publisher, create_random_events(3_000_000, start_ns=EPOCH_NS), 100_000)
    )
    wait_for_events(probe, 3_000_000)


@pytest.mark.parametrize("events_per_message", [50, 9000])
def test_frames_follow_event_time_and_stamps_the_headers(
    probe, start_node, small_stream, events_per_message
):
    events = shift_events(get_stream_events(small_stream), 7 * S)
    probe.subscribe_outputs("image")
    start_node(topic="/dvs/events")
    publisher = create_event_publisher(probe, reliable=True)
    wait_for_connection(probe, publisher)
    probe.publish_script(
        build_event_packets(publisher, events, events_per_message, header_offset_ns=EPOCH_NS)
    )
    wait_for_events(probe, len(events))
    times_s = (get_stamps_ns(probe, "image") - EPOCH_NS) / S
    assert len(times_s) + int(probe.diagnostics["skipped_frames"]) == pytest.approx(30, abs=2)
    assert (np.diff(times_s) > 0).all()
    assert times_s[-1] == pytest.approx(7.99, abs=0.01)


def test_bad_messages_and_a_new_size_do_not_stop_the_node(probe, start_node):
    probe.subscribe_outputs("image")
    node = start_node(topic="/dvs/events", width=128, height=100)
    publisher = create_event_publisher(probe, reliable=True)
    wait_for_connection(probe, publisher)
    events = create_random_events(500, 50 * MS)
    valid = encode_event_array(EventMessage(0, "", 96, 64, events))
    for data in (valid[:-40], encode_event_array(EventMessage(0, "", 10**6, 64, events)), valid):
        publisher.publish(data)
    wait_for_events(probe, 500)
    # A message without a size gets that of the parameters.
    publisher.publish(encode_event_array(EventMessage(0, "", 0, 0, events)))
    wait_for_events(probe, 1000)
    assert [probe.received_messages["image"][index].width for index in (0, -1)] == [96, 128]
    assert probe.diagnostics["refused_messages"] == "2"
    assert "rejected an event message" in node.log


@pytest.mark.parametrize("parameters", [{}, {"topic": "/wrong"}])
def test_the_candidates_are_listed_when_the_topic_is_ambiguous(probe, start_node, parameters):
    publishers = [create_event_publisher(probe, f"/{side}/events") for side in ("left", "right")]
    node = start_node(**parameters)
    probe.wait_until(lambda: "/left/events, /right/events" in node.log)
    assert not any(publisher.get_subscription_count() for publisher in publishers)


def test_a_missing_message_package_is_named(probe, start_node, monkeypatch, tmp_path):
    create_event_publisher(probe)
    (tmp_path / "dvs_msgs.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    node = start_node()
    probe.wait_until(lambda: "needs the message package dvs_msgs" in node.log)
    assert node.poll() is None


def test_ten_thousand_small_messages_a_second_give_thirty_frames(probe, start_node):
    probe.subscribe_outputs("image")
    start_node(topic="/dvs/events")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    events, start_s = create_random_events(500_000), time.monotonic()
    publish_with_backpressure(probe, build_event_packets(publisher, events, 50), publisher)
    wait_for_events(probe, 500_000)
    assert probe.diagnostics["lost_messages"] == probe.diagnostics["skipped_frames"] == "0"
    offsets_ns = get_stamps_ns(probe, "image") - events.t[0]
    is_scheduled = offsets_ns % (33 * MS) == 0
    np.testing.assert_array_equal(offsets_ns[is_scheduled], np.arange(1, 31) * 33 * MS)
    # Any other frame needs an idle timeout of 250 ms.
    assert 1 <= (~is_scheduled).sum() <= (time.monotonic() - start_s) / 0.25
