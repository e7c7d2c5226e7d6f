"""Makes the inputs of tests."""

from functools import cache
from itertools import pairwise
from pathlib import Path

import cv2
import h5py
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from event_recon_ros import Calibration, Events
from event_recon_ros.simulation.sensor import Sensor, SensorModel
from event_recon_ros.simulation.textures import draw_textures

MS = 1_000_000
S = 1_000_000_000
EPOCH_NS = 1_504_645_177 * S
MESSAGES = Path(__file__).parent / "messages"


def create_random_events(count, span_ns=S, width=96, height=64, start_ns=0, seed=0):
    """In time order, on whole microseconds."""
    rng = np.random.default_rng(seed)
    t = start_ns + np.sort(rng.integers(span_ns // 1000, size=count)) * 1000
    x, y = rng.integers(width, size=count), rng.integers(height, size=count)
    return Events(t, x, y, rng.choice([-1, 1], count))


def create_clustered_events(count, span_ns, start_ns, seed):
    """In runs along rows and columns, which sensors pack as vectors."""
    events, rng = (
        create_random_events(count, span_ns, start_ns=start_ns, seed=seed),
        np.random.default_rng(seed),
    )
    for index in np.flatnonzero(rng.random(count) < 0.6)[1:]:
        events[index : index + 1] = events[index - 1 : index]
        column, side = (events.x, 96) if index // 20 % 2 else (events.y, 64)
        column[index] = (column[index] + rng.integers(1, 5)) % side
    return events


def simulate_sliding_pattern(speed_px_per_s, seconds):
    """A 128x96 sensor's events as a texture moves to the right."""
    rng = np.random.default_rng(0)
    intensity = 0.05 + draw_textures(rng, 1)[0].astype("f") / 400

    def view(t_ms):
        move = np.array([[1, 0, speed_px_per_s * t_ms / 1000], [0, 1, 0]])
        return cv2.warpAffine(intensity, move, (128, 96), borderMode=cv2.BORDER_WRAP)

    sensor = Sensor(rng, SensorModel(), view(0))
    return concatenate_events(
        sensor.generate_events([view(t + 5)], t * MS, (t + 5) * MS)
        for t in range(0, int(seconds * 1000), 5)
    )


def merge_events(*batches):
    events = concatenate_events(batches)
    return events[events.t.argsort(kind="stable")]


def concatenate_events(batches):
    return Events.concatenate(list(batches))


def get_stream_events(stream):
    return concatenate_events(events for _, events in stream[1])


def shift_events(events, by_ns):
    return Events(events.t + by_ns, events.x, events.y, events.p)


def split_events(events, edges):
    edges = [0, *sorted(edges), len(events)]
    return [events[start:stop] for start, stop in pairwise(edges)]


def assert_same_events(actual, expected):
    for actual_column, expected_column in zip(actual.columns(), expected.columns(), strict=True):
        np.testing.assert_array_equal(actual_column, expected_column)


def write_text_directory(path, stream):
    """An Event Camera Dataset directory without frames."""
    calibration, steps = stream
    path.mkdir()
    rows = zip(*get_stream_events(stream).columns(), strict=True)
    (path / "events.txt").write_text(
        "".join(f"{t / S:.9f} {x} {y} {int(p > 0)}\n" for t, x, y, p in rows)
    )
    (path / "calib.txt").write_text(
        f"{calibration.fx} {calibration.fy} {calibration.cx} {calibration.cy} 0 0 0 0 0\n"
    )
    poses = [[pose.t / S, *pose.matrix[:3, 3], *pose.to_quaternion_xyzw()] for pose, _ in steps]
    np.savetxt(path / "groundtruth.txt", poses, "%.9f")
    return path


class BagBuilder:
    """Writes a bag through rosbags' own serialiser, one object an event."""

    def __init__(self, path, package="dvs_msgs", storage="sqlite3"):
        self.is_ros1, self.package = path.suffix == ".bag", package
        self.store = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE)
        for name in ("Event", "EventArray"):
            text = (MESSAGES / "dvs_msgs" / f"{name}.msg").read_text()
            self.store.register(get_types_from_msg(text, f"{package}/msg/{name}"))
        packet = (MESSAGES / "event_camera_msgs" / "EventPacket.msg").read_text()
        self.store.register(get_types_from_msg(packet, "event_camera_msgs/msg/EventPacket"))
        self.store.register(get_types_from_msg("float64 odd", "visensor_node/msg/visensor_imu"))
        self.path, self.storage, self.records = path, storage, []

    def make(self, name, *fields):
        return self.store.types[name.replace("/", "/msg/")](*fields)

    def header(self, t_ns, frame_id=""):
        stamp = self.make("builtin_interfaces/Time", *divmod(int(t_ns), S))
        return self.make("std_msgs/Header", *[0] * self.is_ros1, stamp, frame_id)

    def serialise(self, message):
        write = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        return bytes(write(message, message.__msgtype__))

    def event_array(self, events, size=(96, 64), frame_id="", stamp_ns=None):
        items = [
            self.make(f"{self.package}/Event", x, y, self.header(t).stamp, p > 0)
            for t, x, y, p in zip(*(column.tolist() for column in events.columns()), strict=True)
        ]
        header = self.header(events.t[0] if stamp_ns is None else stamp_ns, frame_id)
        return self.make(f"{self.package}/EventArray", header, size[1], size[0], items)

    def packet(self, words, sequence, stamp_ns, frame_id=""):
        head = (self.header(stamp_ns, frame_id), 64, 96, sequence, 0)
        return self.make("event_camera_msgs/EventPacket", *head, "evt3", False, words.view("u1"))

    def pose(self, pose, offset_ns=0, child_frame_id=None):
        position = self.make("geometry_msgs/Point", *pose.matrix[:3, 3])
        orientation = self.make("geometry_msgs/Quaternion", *pose.to_quaternion_xyzw())
        header, body = (
            self.header(pose.t + offset_ns),
            self.make("geometry_msgs/Pose", position, orientation),
        )
        if child_frame_id is None:
            return self.make("geometry_msgs/PoseStamped", header, body)
        # Planar odometry marks the axes that it does not measure with a large variance.
        position_variance, yaw_variance = pose.position_std_m**2, pose.rotation_std_rad**2
        covariance = np.diag([0, position_variance, 1e6, 1e6, np.nan, yaw_variance])
        zero_twist = self.make("geometry_msgs/Twist", *[self.vector(0, 0, 0)] * 2)
        twist = self.make("geometry_msgs/TwistWithCovariance", zero_twist, np.zeros(36))
        body = self.make("geometry_msgs/PoseWithCovariance", body, covariance.ravel())
        return self.make("nav_msgs/Odometry", header, child_frame_id, body, twist)

    def vector(self, *xyz):
        return self.make("geometry_msgs/Vector3", *xyz)

    def camera_info(self, t_ns, calibration):
        roi = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        matrices = (
            np.array(calibration.distortion),
            calibration.matrix.ravel(),
            np.zeros(9),
            np.zeros(12),
        )
        head = (self.header(t_ns), calibration.height, calibration.width, calibration.model)
        return self.make("sensor_msgs/CameraInfo", *head, *matrices, 0, 0, roi)

    def image(self, t_ns, pixels):
        height, width = pixels.shape
        head = (self.header(t_ns), height, width, "mono8", 0, width)
        return self.make("sensor_msgs/Image", *head, pixels.ravel())

    def add(self, topic, t_ns, message):
        self.records.append((int(t_ns), topic, message.__msgtype__, self.serialise(message)))

    def write(self):
        if self.is_ros1:
            writer = rosbag1.Writer(self.path)
            writer.chunk_threshold = 50_000
        else:
            plugin = rosbag2.StoragePlugin[self.storage.upper()]
            writer = rosbag2.Writer(self.path, version=8, storage_plugin=plugin)
        with writer:
            connections = {}
            for t_ns, topic, type_name, data in sorted(self.records, key=lambda record: record[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, type_name, typestore=self.store
                    )
                writer.write(connections[topic], t_ns, data)
        return self.path


def format_kalibr_yaml(calibration):
    camera = (
        f"  camera_model: pinhole\n  distortion_model: equidistant\n"
        # These terms are the series of the tangent, which makes the fisheye a pinhole.
        f"  distortion_coeffs: [0.33333, 0.13333, 0.05397, 0.02187]\n"
        f"  intrinsics: [{calibration.fx}, {calibration.fy}, {calibration.cx}, {calibration.cy}]\n"
        f"  resolution: [{calibration.width}, {calibration.height}]\n"
    )
    baseline = "  T_cn_cnm1: [[1, 0, 0, -0.1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]\n"
    return f"cam0:\n{camera}cam1:\n{camera}{baseline}"


@cache
def simulate_stereo_pair():
    """The events of two 118x96 cameras before a wall at 2 m, by side: the disparity is 10 px."""
    wall, cameras = shift_events(simulate_sliding_pattern(100, 1), EPOCH_NS), {}
    for side, first_x in (("right", 10), ("left", 0)):
        cameras[side] = wall[(wall.x >= first_x) & (wall.x < first_x + 118)]
        cameras[side].x -= np.uint16(first_x)
    return cameras


def write_stereo_calibration(directory):
    camera = Calibration(118, 96, 200, 200, 58.5, 47.5)
    (path := directory / "camchain.yaml").write_text(format_kalibr_yaml(camera))
    return path


def write_stereo_bag(directory):
    bag = BagBuilder(directory / "pair.bag")
    for side, events in simulate_stereo_pair().items():
        for packet in events.split_packets(20 * MS, 5000):
            bag.add(f"/{side}/events", packet.t[-1], bag.event_array(packet, (118, 96)))
    return bag.write()


def write_mvsec_bags(directory, stream):
    """The data bag, the ground-ground_truth bag and the calibration of one sequence."""
    calibration, steps = stream
    bag, ground_truth = (
        BagBuilder(directory / f"indoor_flying1_{kind}.bag") for kind in ("data", "gt")
    )
    for pose, events in steps:
        t_ns, events = EPOCH_NS + pose.t, shift_events(events, EPOCH_NS)
        bag.add("/davis/left/events", t_ns, bag.event_array(events))
        bag.add("/davis/right/events", t_ns, bag.event_array(events[:10]))
        bag.add("/davis/left/image_raw", t_ns, bag.image(t_ns, np.full((64, 96), 7, np.uint8)))
        bag.add("/visensor/cust_imu", t_ns, bag.make("visensor_node/visensor_imu", 1.0))
        ground_truth.add("/davis/left/pose", t_ns, ground_truth.pose(pose, EPOCH_NS))
    (directory / "camchain-imucam-indoor_flying.yaml").write_text(format_kalibr_yaml(calibration))
    ground_truth.write()
    return bag.write()


def write_mvsec_hdf5(directory, stream):
    calibration, steps = stream
    events, start_s = get_stream_events(stream), EPOCH_NS / S
    with h5py.File(directory / "indoor_flying1_data.hdf5", "w") as file:
        for side in ("left", "right"):
            camera = file.create_group(f"davis/{side}")
            camera["events"] = np.stack([events.x, events.y, start_s + events.t / S, events.p], 1)
            camera["imu"], camera["imu_ts"] = [[0, 0, 9.8, 0.1, 0, 0]], [start_s + 0.1]
    with h5py.File(directory / "indoor_flying1_gt.hdf5", "w") as file:
        file["davis/left/pose"] = [pose.matrix for pose, _ in steps]
        file["davis/left/pose_ts"] = [start_s + pose.t / S for pose, _ in steps]
    (directory / "camchain-imucam-indoor_flying.yaml").write_text(format_kalibr_yaml(calibration))
    return directory / "indoor_flying1_data.hdf5"


def write_ros2_bag(path, stream, child_frame_id=None, **options):
    calibration, steps = stream
    bag = BagBuilder(path, **options)
    bag.add("/dvs/camera_info", EPOCH_NS, bag.camera_info(EPOCH_NS, calibration))
    for pose, events in steps:
        t_ns = EPOCH_NS + pose.t
        bag.add(
            "/dvs/events", t_ns, bag.event_array(shift_events(events, EPOCH_NS), frame_id="dvs")
        )
        bag.add(
            "/motion" if child_frame_id else "/dvs/pose",
            t_ns,
            bag.pose(pose, EPOCH_NS, child_frame_id),
        )
    return bag.write()
