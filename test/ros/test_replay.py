import signal
import time
from pathlib import Path

import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    S,
    get_stream_events,
    write_mvsec_bags,
    write_mvsec_hdf5,
    write_ros2_bag,
)
from probe_helpers import (
    call_service,
    check_slider_depth,
    decode_image,
    get_stamps_ns,
    set_parameter,
    wait_for_events,
)

from event_recon_ros import open_recording
from event_recon_ros.formats.codecs.common_messages import get_stamp_ns
from event_recon_ros.node_options import NODE_DEFAULTS

CONFIG = Path(__file__).parents[2] / "config"


def test_a_real_recording_replays_with_all_outputs(probe, start_node, slider_depth):
    probe.subscribe_outputs("image", "flow", "depth/image", "depth/camera_info", "moving_mask")
    probe.subscribe_outputs("time_to_contact")
    start_node(bag=slider_depth)
    check_slider_depth(probe)
    mask = probe.received_messages["moving_mask"][-10]
    assert (mask.encoding, mask.width) == ("mono8", 240)
    assert np.median(decode_image(mask)) == 0
    contact = probe.received_messages["time_to_contact"][-10]
    assert (contact.encoding, decode_image(contact).shape) == ("32FC1", (180, 240))
    info = probe.received_messages["depth/camera_info"][-1]
    assert info.k[0] == info.p[0] == pytest.approx(335.419, abs=1e-3)


def test_an_mvsec_bag_replays_from_its_start_at_its_rate(probe, start_node, small_stream, tmp_path):
    probe.subscribe_outputs("depth/image")
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), start=0.2, rate=0.4)
    times_ns = get_stream_events(small_stream).t
    wait_for_events(probe, np.count_nonzero(times_ns >= times_ns[0] + S // 5))
    assert get_stamps_ns(probe, "depth/image").min() > EPOCH_NS + 0.2 * S
    assert np.isfinite(decode_image(probe.received_messages["depth/image"][-1])).any()
    assert np.ptp(probe.receive_times_s["depth/image"]) > 1


def test_a_ros2_bag_loops(probe, start_node, small_stream, tmp_path):
    probe.subscribe_outputs("image")
    start_node(bag=write_ros2_bag(tmp_path / "bag", small_stream), loop=True)
    probe.wait_until(lambda: (np.diff(get_stamps_ns(probe, "image")) < 0).sum() == 2)
    assert probe.received_messages["image"][-1].header.frame_id == "dvs"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_the_demo_fills_every_topic_and_exits_cleanly(probe, start_node, signal_number):
    encodings = {
        "image": "mono8",
        "flow": "32FC2",
        "flow/color": "bgr8",
        "flow/error": "32FC1",
        "depth/image": "32FC1",
        "depth/relative": "32FC1",
        "depth/color": "bgr8",
    }
    probe.subscribe_outputs(*encodings, "camera_info")
    node = start_node("--params-file", CONFIG / "reconstruct.yaml", "-p", "demo:=true")
    probe.wait_until(
        lambda: all(
            len(probe.received_messages[topic]) > 15 for topic in [*encodings, "camera_info"]
        )
    )
    # Depth starts later than the other outputs.
    depths = probe.received_messages["depth/image"]
    probe.wait_until(lambda: np.isfinite(decode_image(depths[-1])).mean() > 0.5)
    for topic, encoding in encodings.items():
        assert probe.received_messages[topic][-1].encoding == encoding
        assert np.nanstd(decode_image(probe.received_messages[topic][-1])) > 0
    assert node.stop(signal_number) == 0


def test_every_setting_is_a_described_parameter(probe, start_node):
    from rcl_interfaces.srv import DescribeParameters

    start_node(shift_ms=10)
    client = probe.create_client(DescribeParameters, "/event_recon/describe_parameters")
    probe.wait_until(lambda: client.service_is_ready() and probe.diagnostics)
    future = client.call_async(DescribeParameters.Request(names=list(NODE_DEFAULTS)))
    probe.wait_until(future.done)
    assert [item.name for item in future.result().descriptors if item.description] == list(
        NODE_DEFAULTS
    )


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"bag": "missing.bag"}, "missing.bag does not exist"),
        ({"model": "nothing"}, "unknown model 'nothing'"),
        ({"shift_ms": "fast"}, "shift_ms must be a number"),
        ({"shift_s": 1}, "did you mean shift_ms"),
        ({"topic": "'two words'"}, "not a topic name"),
    ],
)
def test_bad_input_gives_one_line_and_a_failure(start_node, parameters, cause):
    node = start_node(**parameters)
    assert node.wait(60) == 1
    (line,) = node.log.splitlines()
    assert cause in line


def test_a_replay_can_sync_to_its_grayscale_frames(probe, start_node, small_stream, tmp_path):
    probe.subscribe_outputs("image")
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), sync="frames", rate=0.5)
    wait_for_events(probe, len(get_stream_events(small_stream)))
    actual_ns = set(get_stamps_ns(probe, "image").tolist())
    assert len(actual_ns) > 10
    assert actual_ns <= {EPOCH_NS + pose.t for pose, _ in small_stream[1]}


def test_a_replay_publishes_its_imu_and_may_omit_tf_and_clock(
    probe, start_node, small_stream, tmp_path
):
    from sensor_msgs.msg import Imu

    samples = []
    probe.create_subscription(Imu, "/event_recon/recording/imu", samples.append, 10)
    probe.subscribe_outputs("image")
    path = write_mvsec_hdf5(tmp_path, small_stream)
    start_node(bag=path, loop=True, publish_tf=False, publish_clock=False)
    probe.wait_until(lambda: samples)
    assert (samples[0].linear_acceleration.z, samples[0].angular_velocity.x) == (9.8, 0.1)
    assert get_stamp_ns(samples[0]) == pytest.approx(EPOCH_NS + 100 * MS, abs=1000)
    assert probe.count_publishers("/tf") == probe.count_publishers("/clock") == 0


def test_a_replay_pauses_steps_and_seeks(probe, start_node, small_stream, tmp_path):
    from std_srvs.srv import SetBool, Trigger

    probe.subscribe_outputs("image")
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), start_paused=True, lockstep=True)
    for _ in range(3):
        assert call_service(probe, Trigger, "step").success
    probe.wait_until(lambda: len(probe.received_messages["image"]) == 3)
    probe.wait_until_idle()
    assert probe.diagnostics["message"] == "the replay is paused"
    assert np.diff(get_stamps_ns(probe, "image")).tolist() == [33 * MS] * 2
    assert "no events" in set_parameter(probe, "start", 100.0).reason
    assert set_parameter(probe, "start", 0.6).successful
    assert call_service(probe, SetBool, "pause", data=False).success
    probe.wait_until(lambda: probe.diagnostics["message"] == "the replay has ended")
    times_s = (get_stamps_ns(probe, "image") - EPOCH_NS) / S
    assert not ((times_s > 0.15) & (times_s < 0.6)).any()
    assert np.count_nonzero(times_s > 0.6) == 12


def test_lockstep_gives_a_slow_subscriber_every_frame(probe, start_node, small_stream, tmp_path):
    from sensor_msgs.msg import CameraInfo, Image

    responses = probe.create_input_publisher(CameraInfo, "/detections", reliable=True)
    headers = []

    def detect(image):
        time.sleep(0.05)
        headers.append(image.header)
        responses.publish(CameraInfo(header=image.header))

    probe.create_subscription(Image, "/event_recon/image", detect, 1)
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), rate=100, lockstep_topic="/detections")
    probe.wait_until(lambda: probe.diagnostics.get("message") == "the replay has ended")
    assert len(headers) == int(probe.diagnostics["frames"]) >= 30
    assert probe.diagnostics["skipped_frames"] == "0"


def test_a_replay_publishes_its_frames_and_ground_truth(probe, start_node, tmp_path):
    from geometry_msgs.msg import PoseStamped
    from sensor_msgs.msg import Image

    from event_recon_ros.cli import main

    flags = ["--seconds", "1", "--width", "96", "--height", "64"]
    assert main(["simulate", "--out", str(tmp_path / "bag"), *flags]) == 0
    recording = open_recording(tmp_path / "bag")
    streams = {
        "recording/image": (Image, recording.frames),
        "ground_truth/depth": (Image, recording.depths),
        "ground_truth/flow": (Image, recording.flows),
        "ground_truth/pose": (PoseStamped, recording.poses),
    }
    received = probe.received_messages
    for topic, (message_type, _) in streams.items():
        probe.create_subscription(
            message_type, f"/event_recon/{topic}", received[topic].append, 100
        )
    probe.subscribe_outputs("image")
    start_node(bag=tmp_path / "bag", loop=True)
    probe.wait_until(lambda: all(len(received[topic]) > 5 for topic in streams))
    for topic, (message_type, read_samples) in streams.items():
        message = received[topic][-1]
        (sample,) = (sample for sample in read_samples() if sample.t == get_stamp_ns(message))
        if message_type is Image:
            np.testing.assert_array_equal(decode_image(message), sample.read())
        else:
            assert message.pose.position.x == sample.matrix[0, 3]


def test_sync_clock_gives_stamps_at_multiples_of_the_shift(
    probe, start_node, small_stream, tmp_path
):
    probe.subscribe_outputs("image")
    start_node(bag=write_mvsec_bags(tmp_path, small_stream), sync="clock", lockstep=True)
    wait_for_events(probe, len(get_stream_events(small_stream)))
    stamps_ns = get_stamps_ns(probe, "image")
    assert len(stamps_ns) >= 29
    assert set(stamps_ns % (33 * MS)) == {0}
    assert set(np.diff(stamps_ns)) == {33 * MS}
