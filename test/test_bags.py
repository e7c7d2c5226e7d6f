import logging
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from builders import (
    EPOCH_NS,
    MS,
    BagBuilder,
    S,
    assert_same_events,
    concatenate_events,
    create_random_events,
    format_kalibr_yaml,
    get_stream_events,
    shift_events,
    split_events,
    write_mvsec_bags,
    write_ros2_bag,
)

from event_recon_ros import InputError, Pose, Settings, open_recording, reconstruct
from event_recon_ros.formats.bag_writer import write_bag
from event_recon_ros.formats.codecs.evt3 import encode_evt3


@pytest.fixture(scope="module")
def mvsec_bag(tmp_path_factory, small_stream):
    return write_mvsec_bags(tmp_path_factory.mktemp("mvsec"), small_stream)


def compute_last_depth(recording, **options):
    return list(reconstruct(recording, Settings(outputs="depth", **options)))[-1].depth


def test_one_mvsec_path_gives_the_left_camera_with_depth(mvsec_bag, small_stream, caplog):
    caplog.set_level(logging.INFO)
    recording = open_recording(mvsec_bag)
    assert "left camera" in caplog.text
    assert_same_events(
        concatenate_events(recording.events()),
        shift_events(get_stream_events(small_stream), EPOCH_NS),
    )
    assert recording.calibration.model == "equidistant"
    assert [frame.read()[0, 0] for frame in recording.frames()] == [7] * 30
    assert 1.4 < np.nanmedian(compute_last_depth(recording)) < 5


def test_the_right_camera_can_be_chosen(mvsec_bag):
    assert len(concatenate_events(open_recording(mvsec_bag, camera="right").events())) == 300


def test_start_and_duration_cut_exactly(mvsec_bag, small_stream):
    events = shift_events(get_stream_events(small_stream), EPOCH_NS)
    age_s = (events.t - events.t[0]) / S
    part = open_recording(mvsec_bag, start=0.5, duration=0.25)
    assert_same_events(concatenate_events(part.events()), events[(age_s >= 0.5) & (age_s < 0.75)])
    with pytest.raises(InputError, match="start of 9 s"):
        list(open_recording(mvsec_bag, start=9).events())


def test_mvsec_calibration_is_found_in_its_zip(tmp_path, small_stream):
    bag = write_mvsec_bags(tmp_path, (small_stream[0], small_stream[1][:2]))
    (yaml_file,) = tmp_path.glob("*.yaml")
    with zipfile.ZipFile(tmp_path / "indoor_flying_calib.zip", "w") as archive:
        archive.write(yaml_file, yaml_file.name)
    yaml_file.unlink()
    assert open_recording(bag).calibration.fx == small_stream[0].fx


@pytest.mark.parametrize(
    ("package", "storage"),
    [
        ("dvs_msgs", "sqlite3"),
        ("prophesee_event_msgs", "mcap"),
        ("dv_ros_msgs", "mcap"),
        ("dv_ros2_msgs", "sqlite3"),
    ],
)
def test_ros2_bags_of_every_type_name_give_the_same_stream(
    tmp_path, small_stream, package, storage
):
    stream = (small_stream[0], small_stream[1][:4])
    recording = open_recording(
        write_ros2_bag(tmp_path / "bag", stream, package=package, storage=storage)
    )
    assert_same_events(
        concatenate_events(recording.events()), shift_events(get_stream_events(stream), EPOCH_NS)
    )
    assert (recording.frame_id, recording.calibration) == ("dvs", stream[0])
    assert len(list(recording.poses())) == 4


@pytest.mark.parametrize(
    ("child_frame_id", "has_depth"), [("base_link", False), ("dvs_optical", True)]
)
def test_odometry_of_the_body_is_not_taken_for_the_cameras(
    tmp_path, small_stream, caplog, child_frame_id, has_depth
):
    recording = open_recording(write_ros2_bag(tmp_path / "bag", small_stream, child_frame_id))
    assert np.isfinite(compute_last_depth(recording)).any() == has_depth
    assert ("camera_mount" in caplog.text) != has_depth


def test_a_wrong_topic_lists_the_right_ones(mvsec_bag):
    with pytest.raises(InputError, match="/davis/left/events, /davis/right/events"):
        open_recording(mvsec_bag, topic="/nothing")


@pytest.mark.parametrize("name", ["junk.bag", "junk.db3", "junk.mcap"])
@pytest.mark.parametrize("content", [b"", bytes(range(128, 256)) * 9])
def test_a_file_that_is_no_bag_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        open_recording(tmp_path / name)


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap"])
def test_a_bag_cut_short_by_a_power_loss_gives_what_came_before(
    tmp_path, small_stream, caplog, storage
):
    if storage == "ros1":
        path = file = write_mvsec_bags(tmp_path, small_stream)
    else:
        path = write_ros2_bag(tmp_path / "bag", small_stream, storage=storage)
        (path / "metadata.yaml").unlink()
        (file,) = path.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    actual, events = (
        concatenate_events(open_recording(path).events()),
        shift_events(get_stream_events(small_stream), EPOCH_NS),
    )
    assert len(actual) > 0.45 * len(events)
    assert_same_events(actual, events[: len(actual)])
    assert "cut short" in caplog.text


def write_packet_bag(path, events, header_rate):
    bag, rng = BagBuilder(path), np.random.default_rng(0)
    for index, part in enumerate(split_events(events, range(50, len(events), 50))):
        stamp_ns = EPOCH_NS + round(
            (part.t[0] - 7 * S) * header_rate + rng.uniform(-2, 2) * MS * min(1, header_rate) ** 3
        )
        bag.add("/event_camera/events", stamp_ns, bag.packet(encode_evt3(part), index, stamp_ns))
    return bag.write()


def test_sensor_time_follows_drifting_headers_also_after_a_seek(tmp_path):
    events = create_random_events(100_000, 100 * S, start_ns=7 * S)
    path = write_packet_bag(tmp_path / "bag", events, header_rate=1.0002)
    actual = concatenate_events(open_recording(path).events())
    assert np.abs(actual.t - EPOCH_NS - (events.t - 7 * S) * 1.0002).max() < 5 * MS
    assert (np.diff(actual.t) >= 0).all()
    late = open_recording(path, start=90)
    part = concatenate_events(late.events())
    assert np.abs(part.t - actual.t[-len(part) :]).max() < 8 * MS
    assert len(part) == pytest.approx(10_000, rel=0.05)
    assert late.counts.lost_messages == 0


def test_squeezed_headers_leave_the_events_spacing_alone(tmp_path):
    events = create_random_events(20_000, 5 * S, start_ns=7 * S)
    actual = concatenate_events(
        open_recording(write_packet_bag(tmp_path / "bag", events, header_rate=0.1)).events()
    )
    assert_same_events(shift_events(actual, events.t[0] - actual.t[0]), events)


def corrupt_middle(file, fill):
    content = bytearray(file.read_bytes())
    start = len(content) // 2 // 4096 * 4096
    content[start : start + 65536] = fill * 65536
    file.write_bytes(content)


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap"])
@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
def test_damage_before_the_end_is_an_error(tmp_path, storage, has_index, fill):
    bag = BagBuilder(tmp_path / ("a.bag" if storage == "ros1" else "bag"), storage=storage)
    events = create_random_events(300_000, 3 * S)
    for index, part in enumerate(split_events(events, range(1000, len(events), 1000))):
        bag.add("/events", part.t[0], bag.packet(encode_evt3(part), index, part.t[0]))
    path = bag.write()
    file = path if storage == "ros1" else next(path.glob("bag.*"))
    corrupt_middle(file, fill)
    if not has_index and storage == "sqlite3":
        file.with_name("bag.db3-wal").write_bytes(b"\0")
    elif not has_index:
        file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(InputError, match="corrupt before its end"):
        list(open_recording(path).events())
    assert len(concatenate_events(open_recording(path, duration=0.5).events())) > 45_000


def test_a_missing_or_truncated_middle_split_is_an_error(data, tmp_path):
    path = shutil.copytree(
        data / "field_inputs/ros2_split_zstd_interrupted",
        tmp_path / "bag",
        copy_function=shutil.copyfile,
    )
    path.chmod(0o700)
    split = path / "events_5.db3.zstd"
    split.write_bytes(split.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"events_5\.db3\.zstd is corrupt"):
        list(open_recording(path).events())
    split.unlink()
    with pytest.raises(InputError, match="not consecutive splits"):
        open_recording(path)


def test_unrelated_bags_in_a_directory_are_not_joined(mvsec_bag):
    with pytest.raises(InputError, match="open one of indoor_flying1_"):
        open_recording(mvsec_bag.parent)


def build_short_bag(path, stream, event_topic):
    bag = BagBuilder(path)
    for pose, events in stream[1][:3]:
        bag.add(event_topic, pose.t, bag.event_array(events[:100]))
    return bag


def test_the_right_mvsec_camera_has_poses_despite_camera_info(tmp_path, small_stream):
    calibration, steps = small_stream
    bag = build_short_bag(tmp_path / "indoor_flying1_data.bag", small_stream, "/davis/right/events")
    bag.add("/davis/right/camera_info", 0, bag.camera_info(0, calibration))
    bag.add("/davis/left/pose", 0, bag.pose(steps[0][0]))
    (tmp_path / "camchain-imucam-indoor_flying.yaml").write_text(format_kalibr_yaml(calibration))
    (pose,) = open_recording(bag.write()).poses()
    assert not pose.body_frame
    assert (np.linalg.inv(steps[0][0].matrix) @ pose.matrix)[0, 3] == pytest.approx(0.1)


@pytest.mark.parametrize(("sequence", "expected_ns"), [("indoor_flying1", 1), ("outdoor_day1", 2)])
def test_outdoor_mvsec_uses_odometry(tmp_path, small_stream, sequence, expected_ns):
    bag = build_short_bag(tmp_path / f"{sequence}_data.bag", small_stream, "/davis/left/events")
    for t_ns, name in ((1, "pose"), (2, "odometry")):
        bag.add(f"/davis/left/{name}", t_ns, bag.pose(Pose(t_ns, np.eye(4))))
    assert [pose.t for pose in open_recording(bag.write()).poses()] == [expected_ns]


def test_a_pose_topic_outside_the_camera_namespace_needs_a_mount(tmp_path, small_stream):
    bag = build_short_bag(tmp_path / "bag", small_stream, "/dvs/events")
    bag.add("/vicon/robot", 0, bag.pose(Pose(0, np.eye(4))))
    (pose,) = open_recording(bag.write()).poses()
    assert (pose.body_frame, pose.to_optical_frame()) == ("vicon/robot", None)
    assert pose.to_optical_frame(np.eye(4)) is not None


def test_an_unusable_camera_info_stops_only_what_needs_it(tmp_path, small_stream, caplog):
    bag = build_short_bag(tmp_path / "bag", small_stream, "/dvs/events")
    info = bag.camera_info(0, small_stream[0])
    info.distortion_model = "double_sphere"
    bag.add("/dvs/camera_info", 0, info)
    path = bag.write()
    assert len(list(reconstruct(path))) == 3
    assert "double_sphere" in caplog.text
    with pytest.raises(InputError, match="double_sphere"):
        list(reconstruct(path, Settings(outputs="depth")))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda path: open_recording(np.zeros(3)), "path must be"),
        (lambda path: open_recording(path, timeunit="ns"), "timeunit is not one of"),
        (lambda path: next(reconstruct([path])), "recording must be"),
        (lambda path: next(reconstruct(path, {"shift_ms": 5})), "settings must be"),
    ],
)
def test_an_argument_of_the_wrong_type_is_an_input_error(mvsec_bag, call, cause):
    with pytest.raises(InputError, match=cause):
        call(mvsec_bag)


def test_odometry_covariance_is_read_and_survives_conversion(tmp_path, small_stream):
    calibration, steps = small_stream
    uncertainty = {"position_std_m": 0.2, "rotation_std_rad": 0.05}
    stream = calibration, [(replace(pose, **uncertainty), events) for pose, events in steps[:3]]
    recording = open_recording(write_ros2_bag(tmp_path / "bag", stream, "dvs_optical"))
    write_bag(recording, tmp_path / "converted", lambda _: None)
    for source in (recording, open_recording(tmp_path / "converted")):
        pose = next(source.poses()).to_optical_frame()
        assert (pose.position_std_m, pose.rotation_std_rad) == pytest.approx((0.2, 0.05))


@pytest.mark.parametrize(
    ("imu_frame_id", "expected"), [("imu_link", [(0, -0.5, 0)]), ("base_link", []), ("other", [])]
)
def test_a_gyroscope_is_read_in_the_optical_frame(tmp_path, imu_frame_id, expected):
    bag, zeros = BagBuilder(tmp_path / "bag"), np.zeros(9)
    bag.add("/dvs/events", 0, bag.event_array(create_random_events(10), frame_id="dvs"))
    links = [
        bag.make(
            "geometry_msgs/TransformStamped",
            bag.header(0, "base_link"),
            child,
            bag.make(
                "geometry_msgs/Transform",
                bag.vector(0, 0, 0),
                bag.make("geometry_msgs/Quaternion", *xyzw),
            ),
        )
        for child, xyzw in (("imu_link", (0, 0, 0, 1)), ("dvs_optical", (-0.5, 0.5, -0.5, 0.5)))
    ]
    bag.add("/tf_static", 0, bag.make("tf2_msgs/TFMessage", links))
    orientation, yaw = bag.make("geometry_msgs/Quaternion", 0, 0, 0, 1), bag.vector(0, 0, 0.5)
    fields = bag.header(5, imu_frame_id), orientation, zeros, yaw, zeros, bag.vector(0, 0, 0), zeros
    bag.add("/dvs/imu", 5, bag.make("sensor_msgs/Imu", *fields))
    samples = open_recording(bag.write()).angular_velocities()
    np.testing.assert_allclose([sample.rad_per_s for sample in samples], expected, atol=1e-9)
