"""The node among a robot's other nodes."""

import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    create_random_events,
    get_stream_events,
    shift_events,
    split_events,
    write_mvsec_bags,
)
from probe_helpers import (
    build_event_packets,
    call_service,
    change_state,
    create_event_publisher,
    decode_image,
    get_stamps_ns,
    set_parameter,
    wait_for_connection,
    wait_for_events,
)

from event_recon_ros.formats.codecs.event_packet import encode_event_packet
from event_recon_ros.formats.codecs.evt3 import encode_evt3
from event_recon_ros.formats.codecs.serialization import EventMessage


def create_packet_publisher(probe):
    from event_camera_msgs.msg import EventPacket

    return probe.create_input_publisher(EventPacket, "/event_camera/events")


def test_evt3_packets_with_gaps_give_frames_on_the_headers_clock(probe, start_node, small_stream):
    probe.subscribe_outputs("image")
    start_node()
    wait_for_connection(probe, publisher := create_packet_publisher(probe))
    events = shift_events(get_stream_events(small_stream), 16_300 * MS)
    parts = split_events(events, range(900, len(events), 900))
    probe.publish_script(
        (
            index / 100,
            publisher,
            encode_event_packet(EventMessage(EPOCH_NS + int(part.t[0]), "", 96, 64, part), index),
        )
        for index, part in enumerate(parts)
        if index % 3 != 1
    )
    wait_for_events(probe, 66 * 900)
    assert (probe.diagnostics["lost_messages"], probe.diagnostics["resets"]) == ("33", "0")
    assert (get_stamps_ns(probe, "image")[-1] - EPOCH_NS) / S == pytest.approx(17.29, abs=0.01)


def test_frames_come_at_hardware_triggers(probe, start_node, small_stream):
    probe.subscribe_outputs("image")
    start_node(sync="triggers")
    wait_for_connection(probe, publisher := create_packet_publisher(probe))
    script, expected_ns = [], []
    for index, (_, events) in enumerate(small_stream[1]):
        words = encode_evt3(events)
        if index % 5 == 3:
            words = np.append(words, np.uint16(0xA001))
            expected_ns.append(events.t[-1] // 1000 * 1000)
        message = EventMessage(int(events.t[0]), "", 96, 64, events)
        script.append(
            (index / 30, publisher, encode_event_packet(message, index, payload=words.tobytes()))
        )
    probe.publish_script(script)
    wait_for_events(probe, len(get_stream_events(small_stream)))
    assert get_stamps_ns(probe, "image").tolist() == expected_ns


def test_frames_come_at_another_cameras_late_stamps(probe, start_node, small_stream):
    from sensor_msgs.msg import CameraInfo

    from event_recon_ros.ros import messages

    probe.subscribe_outputs("image")
    start_node(sync="/colour/camera_info")
    publisher, camera = (
        create_event_publisher(probe, reliable=True),
        probe.create_input_publisher(CameraInfo, "/colour/camera_info", True),
    )
    wait_for_connection(probe, publisher)
    wait_for_connection(probe, camera)
    expected_ns = [EPOCH_NS + 7 * S + age_ms * MS + 1 for age_ms in range(100, 900, 130)]
    script = [
        *build_event_packets(
            publisher,
            shift_events(get_stream_events(small_stream), 7 * S),
            900,
            header_offset_ns=EPOCH_NS,
        ),
        *(
            (
                (t_ns - EPOCH_NS) / S - 7 + 0.08,
                camera,
                CameraInfo(header=messages.build_header(t_ns, "")),
            )
            for t_ns in expected_ns
        ),
    ]
    probe.publish_script(sorted(script, key=lambda row: row[0]))
    wait_for_events(probe, len(get_stream_events(small_stream)))
    assert get_stamps_ns(probe, "image").tolist() == expected_ns


def test_a_replay_publishes_its_clock_and_poses_under_simulated_time(
    probe, start_node, small_stream, tmp_path
):
    from rosgraph_msgs.msg import Clock
    from tf2_msgs.msg import TFMessage

    clocks, links = [], []
    probe.create_subscription(Clock, "/clock", clocks.append, 100)
    probe.create_subscription(
        TFMessage, "/tf", lambda message: links.extend(message.transforms), 100
    )
    start_node(
        "-r",
        "__ns:=/left",
        bag=write_mvsec_bags(tmp_path, small_stream),
        loop=True,
        use_sim_time=True,
    )
    probe.wait_until(lambda: len(clocks) > 20 and len(links) > 20 and probe.diagnostics)
    assert clocks[-1].clock.sec == links[-1].header.stamp.sec == EPOCH_NS // S
    assert (links[-1].header.frame_id, links[-1].child_frame_id) == (
        "world",
        "event_camera_optical_frame",
    )
    assert probe.count_publishers("/left/event_recon/image") == 1


def test_the_lifecycle_can_be_managed(probe, start_node, small_stream, tmp_path):
    probe.subscribe_outputs("image")
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), loop=True, autostart=False)
    for steps in (("CONFIGURE", "ACTIVATE"), ("CLEANUP", "CONFIGURE", "ACTIVATE")):
        probe.wait_until(lambda: probe.diagnostics.get("message") == "the node is not active")
        probe.received_messages["image"].clear()
        change_state(probe, *steps)
        probe.wait_until(
            lambda: len(probe.received_messages["image"]) > 5 and "events" in probe.diagnostics
        )
        change_state(probe, "DEACTIVATE")


def test_settings_change_at_run_time_and_reset_blanks_the_image(probe, start_node, small_stream):
    from std_srvs.srv import Trigger

    probe.subscribe_outputs("image")
    start_node()
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    assert "unknown model" in set_parameter(probe, "model", "nothing").reason
    assert "shift_ms must be" in set_parameter(probe, "shift_ms", -1).reason
    assert not set_parameter(probe, "threads", 2).successful
    assert all(
        set_parameter(probe, *pair).successful
        for pair in (("shift_ms", 100), ("window_ms", 50.0), ("model", "e2vidx"))
    )
    events = get_stream_events(small_stream)
    probe.publish_script(build_event_packets(publisher, events, 900))
    wait_for_events(probe, len(events))
    assert np.diff(get_stamps_ns(probe, "image"))[:-1].min() == 100 * MS
    assert set_parameter(probe, "model", "compact").successful
    probe.publish_script(build_event_packets(publisher, shift_events(events, S), 900))
    wait_for_events(probe, 2 * len(events))
    before = decode_image(probe.received_messages["image"][-1]).std()
    assert call_service(probe, Trigger, "reset").success
    probe.publish_script(
        build_event_packets(publisher, create_random_events(20, MS, start_ns=2 * S), 20)
    )
    wait_for_events(probe, 2 * len(events) + 20)
    assert decode_image(probe.received_messages["image"][-1]).std() < before / 2
    assert probe.diagnostics["message"] == "no events are arriving"


def test_qos_overrides_apply(probe, start_node):
    from rclpy.qos import ReliabilityPolicy

    names = ("/event_recon/image.publisher", "/dvs/events.subscription")
    start_node(**{f"qos_overrides.{name}.reliability": "best_effort" for name in names})
    wait_for_connection(probe, create_event_publisher(probe, reliable=True))
    endpoints = probe.get_publishers_info_by_topic(
        "/event_recon/image"
    ) + probe.get_subscriptions_info_by_topic("/dvs/events")
    assert [info.qos_profile.reliability for info in endpoints] == [
        ReliabilityPolicy.BEST_EFFORT
    ] * 2


def test_an_overloaded_node_has_bounded_memory_and_counts_every_event(probe, start_node):
    from event_recon_ros.benchmark.timing import read_memory_mb

    probe.subscribe_outputs("image", "flow")
    node = start_node(shift_ms=2, buffer_events=1_000_000)
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    burst, sizes_mb = create_random_events(2_000_000, width=1280, height=720), []
    for second in range(6):
        probe.publish_script(
            build_event_packets(publisher, shift_events(burst, second * S), 20_000, (1280, 720))
        )
        sizes_mb.append(read_memory_mb(node.pid, "VmRSS"))
        del probe.received_messages["flow"][:]

    def count_events():
        counts = probe.diagnostics
        taken_count = int(counts["events"]) + int(counts["lost_events"])
        return taken_count + 20_000 * int(counts["lost_messages"])

    # One frame of a long backlog may take longer than `wait_until_idle` waits.
    probe.wait_until(lambda: count_events() >= 12_000_000)
    probe.wait_until_idle()
    assert any(
        "behind" in report.status[0].message for report in probe.received_messages["diagnostics"]
    )
    assert count_events() == 12_000_000
    assert int(probe.diagnostics["skipped_frames"]) > 1000
    assert sizes_mb[-1] < 1.25 * sizes_mb[2]


def test_a_failure_in_the_worker_ends_the_process_with_one_line(probe, start_node):
    node = start_node(roi="[0, 0, 200, 200]")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    probe.publish_script(build_event_packets(publisher, create_random_events(500, 50 * MS), 500))
    assert node.wait(30) == 1
    assert all(word in node.log.splitlines()[-1] for word in ("roi", "96x64"))


def test_a_sensor_that_becomes_smaller_than_roi_does_not_stop_the_node(probe, start_node):
    probe.subscribe_outputs("image")
    start_node(roi="[0, 0, 80, 60]")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    for index, (width, height) in enumerate([(96, 64), (32, 32), (96, 64)]):
        events = create_random_events(500, 50 * MS, width=width, height=height, start_ns=index * S)
        probe.publish_script(build_event_packets(publisher, events, 500, (width, height)))
        wait_for_events(probe, 500 * (index + 1))
        assert ("32x32" in probe.diagnostics["message"]) == (width == 32)
    assert probe.diagnostics["invalid_events"] == "500"
    assert set(get_stamps_ns(probe, "image") // S) == {0, 2}


def test_masked_hot_pixels_are_reported(probe, start_node):
    start_node(topic="/dvs/events")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    events = create_random_events(40_000, 2 * S)
    events.x[::4], events.y[::4] = 20, 30
    probe.publish_script((0, *row[1:]) for row in build_event_packets(publisher, events, 1000))
    wait_for_events(probe, len(events))
    assert probe.diagnostics["hot_pixel_count"] == "1"


def test_memory_is_bounded_over_lifecycle_cycles(probe, start_node, small_stream):
    from event_recon_ros.benchmark.timing import read_memory_mb

    probe.subscribe_outputs("image", "flow")
    node = start_node(topic="/dvs/events")
    publisher, events = (
        create_event_publisher(probe, reliable=True),
        get_stream_events(small_stream),
    )
    images, sizes_mb = probe.received_messages["image"], []
    packets = list(build_event_packets(publisher, events[events.t < 150 * MS], 2000))
    for _ in range(151):
        images.clear()
        probe.wait_until(publisher.get_subscription_count)
        probe.publish_script((0, *row[1:]) for row in packets)
        probe.wait_until(lambda: images)
        change_state(probe, "DEACTIVATE")
        probe.wait_until(lambda: not publisher.get_subscription_count())
        sizes_mb.append(read_memory_mb(node.pid, "VmRSS"))
        probe.received_messages["flow"].clear()
        change_state(probe, "ACTIVATE")
    print("resident MB:", sizes_mb[::15])
    assert sizes_mb[-1] - sizes_mb[0] < 30


def test_events_are_read_while_a_model_loads(probe, start_node, tmp_path, monkeypatch):
    """Loading a checkpoint imports torch, which here blocks until the test closes a named pipe."""
    import os

    from rcl_interfaces.srv import SetParameters
    from rclpy.parameter import Parameter

    probe.subscribe_outputs("image")
    os.mkfifo(pipe := tmp_path / "pipe")
    (path := tmp_path / "model.pth").touch()
    (tmp_path / "torch.py").write_text(f"open('{pipe}').read()\nraise ModuleNotFoundError('torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    start_node(device="cpu")
    wait_for_connection(probe, publisher := create_event_publisher(probe, reliable=True))
    client = probe.create_client(SetParameters, "/event_recon/set_parameters")
    probe.wait_until(client.service_is_ready)
    parameters = [Parameter("model", value=str(path)).to_parameter_msg()]
    future = client.call_async(SetParameters.Request(parameters=parameters))
    with pipe.open("wb"):
        probe.publish_script(build_event_packets(publisher, create_random_events(5000), 500))
        probe.wait_until(lambda: probe.received_messages["image"])
        assert not future.done()
    probe.wait_until(future.done)
    assert not future.result().results[0].successful


@pytest.mark.parametrize(
    ("parameters", "encoding"), [({"bayer": "rggb"}, "rgb8"), ({"bits": 16}, "mono16")]
)
def test_color_and_16_bit_images_have_their_encodings(
    probe, start_node, small_stream, tmp_path, parameters, encoding
):
    probe.subscribe_outputs("image", "stack")
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), loop=True, **parameters)
    probe.wait_until(
        lambda: len(probe.received_messages["image"]) > 5 and probe.received_messages["stack"]
    )
    assert probe.received_messages["image"][-1].encoding == encoding
    assert decode_image(probe.received_messages["image"][-1]).shape[:2] == (64, 96)


def test_the_benchmark_drives_the_node(executable, capsys, monkeypatch):
    import os

    from event_recon_ros.cli import main

    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert (
        main(
            [
                "bench",
                "--parts",
                "node",
                "replay",
                "messages",
                "--sizes",
                "96x64",
                "--frames",
                "40",
                "--encoding",
                "evt3",
            ]
        )
        == 0
    )
    report = capsys.readouterr().out
    assert all(row in report for row in ("| depth/image", "| replay ", "ordinary rclpy"))
