from dataclasses import replace

import cv2
import numpy as np
import pytest
from builders import (
    MS,
    S,
    create_random_events,
    merge_events,
    shift_events,
    simulate_sliding_pattern,
)

from event_recon_ros import Calibration, InputError, Pose, Reconstructor, Settings
from event_recon_ros.geometry.poses import Trajectory, build_rigid_transform
from event_recon_ros.geometry.static_transforms import StaticTransformTree
from event_recon_ros.simulation.layout import Layout, build_scene
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.simulation.simulator import Simulator
from event_recon_ros.simulation.textures import draw_textures

SLIDING = (0.8, 0.5, 0.2, 0.15, 0.15, 0.1)
ROTATING = (0, 0, 0, 0.6, 0.7, 0.2)
MOUNT = (0.1, 0, 0.2, -0.5, 0.5, -0.5, 0.5)


def simulate_scene(motion=SLIDING, convert_pose=lambda pose: pose, **options):
    """Simulate one second. Return the last result, its ground truth and the reconstructor."""
    rng = np.random.default_rng(3)
    scene = build_scene(rng, 192, 144, draw_textures(rng, 4), Layout(6, 0, motion))
    simulator = Simulator(rng, scene, SensorModel())
    reconstructor = Reconstructor(
        192, 144, Settings(outputs="flow,depth,relative_depth", **options)
    )
    reconstructor.set_calibration(scene.calibration)
    results = []
    for _ in range(100):
        step = simulator.step(10 * MS, 90)
        reconstructor.add_pose(convert_pose(Pose(step.t_ns, step.camera_to_world)))
        results += reconstructor.push(step.events)
    return results[-1], step, reconstructor


def compute_depth_error(result, ground_truth):
    return np.nanmedian(np.abs(result.depth * ground_truth.inverse_depth - 1))


@pytest.mark.parametrize("shift_ms", [10, 33, 49.5])
def test_flow_is_in_pixels_per_second_and_depth_in_metres(shift_ms):
    result, ground_truth, _ = simulate_scene(shift_ms=shift_ms, window_ms=shift_ms)
    true_flow = ground_truth.displacement_px * S / (10 * MS)
    error = np.linalg.norm(result.flow - true_flow, axis=2) / np.linalg.norm(true_flow, axis=2)
    assert np.median(error) < 0.2
    assert np.isfinite(result.depth).mean() > 0.5
    assert compute_depth_error(result, ground_truth) < 0.1


def test_relative_depth_ranks_near_and_far_without_poses():
    result, ground_truth, _ = simulate_scene(
        convert_pose=lambda pose: replace(pose, body_frame="ignored")
    )
    known = np.isfinite(result.relative_depth)
    assert known.mean() > 0.4
    assert np.corrcoef(result.relative_depth[known], ground_truth.inverse_depth[known])[0, 1] > 0.6


def test_pure_rotation_gives_no_metres():
    assert np.isnan(simulate_scene(ROTATING)[0].depth).all()


def test_a_body_pose_needs_the_mount():
    to_body = np.linalg.inv(build_rigid_transform(MOUNT[:3], MOUNT[3:]))

    def to_body_pose(pose):
        return Pose(pose.t, pose.matrix @ to_body, "base_link")

    result, _, reconstructor = simulate_scene(convert_pose=to_body_pose)
    assert np.isnan(result.depth).all()
    assert "base_link" in reconstructor.depth_unavailable_reason
    assert (
        compute_depth_error(*simulate_scene(convert_pose=to_body_pose, camera_mount=MOUNT)[:2])
        < 0.1
    )


def test_trajectory_interpolates_and_limits_extrapolation():
    trajectory = Trajectory()
    trajectory.add(Pose(0, np.eye(4)))
    trajectory.add(
        Pose(100 * MS, build_rigid_transform((2, 0, 0), (0, 0, np.sin(0.4), np.cos(0.4))))
    )
    np.testing.assert_allclose(
        trajectory.interpolate_pose(50 * MS),
        build_rigid_transform((1, 0, 0), (0, 0, np.sin(0.2), np.cos(0.2))),
    )
    assert trajectory.interpolate_pose(150 * MS)[0, 3] == pytest.approx(3)
    assert trajectory.interpolate_pose(-1) is None
    assert trajectory.interpolate_pose(S) is None


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("plumb_bob", (-0.14, 0.09, 0.001, 0.002, 0)),
        ("rational_polynomial", (0.1, 0.02, 0, 0, 0, 0.2, 0.01, 0)),
        ("equidistant", (-0.05, 0.01, -0.05, 0.02)),
    ],
)
def test_rays_project_back_onto_their_pixels(model, distortion):
    calibration = Calibration(346, 260, 226, 226, 173, 133, model, distortion)
    point = np.append(calibration.compute_rays()[20, 300], 1).reshape(1, 1, 3)
    project = (cv2.fisheye if model == "equidistant" else cv2).projectPoints
    pixel = project(point, np.zeros(3), np.zeros(3), calibration.matrix, np.array(distortion))[0]
    np.testing.assert_allclose(pixel.ravel(), (300, 20), atol=0.05)


def test_a_calibration_of_another_size_is_rejected():
    with pytest.raises(InputError, match="346x260"):
        Reconstructor(96, 64).set_calibration(Calibration(346, 260, 200, 200, 173, 130))


WALL_CAMERA = Calibration(128, 96, 200, 200, 63.5, 47.5)


def reconstruct_wall(events, get_position_m, pose_delay_ns=0, **options):
    """The results and the reconstructor, with poses at `get_position_m(seconds)`."""
    reconstructor, results = (
        Reconstructor(128, 96, Settings(outputs="flow,depth,confidence", **options)),
        [],
    )
    reconstructor.set_calibration(WALL_CAMERA)
    for packet in events.split_packets(5 * MS, 10**6):
        t_ns = int(packet.t[-1]) - pose_delay_ns
        reconstructor.add_pose(
            Pose(t_ns, build_rigid_transform(get_position_m(t_ns / S), (0, 0, 0, 1)))
        )
        results += reconstructor.push(packet)
    return results, reconstructor


def compute_edge_coverage(result, events):
    """Return the fraction of the last 33 ms of `events` whose pixel has a depth."""
    recent = events[events.t > events.t[-1] - 33 * MS]
    return np.isfinite(result.depth[recent.y, recent.x]).mean()


@pytest.mark.parametrize("window_ms", [10, 50])
@pytest.mark.parametrize("speed_px_per_s", [15, 100, 400])
@pytest.mark.parametrize("model", ["joint", "compact"])
def test_a_pattern_reads_its_speed_whatever_the_window(model, window_ms, speed_px_per_s):
    settings = Settings(model, outputs="flow", window_ms=window_ms, shift_ms=window_ms)
    events = simulate_sliding_pattern(speed_px_per_s, 1)
    flows = np.array([each.flow for each in Reconstructor(128, 96, settings).push(events)[-5:]])
    if (model, window_ms, speed_px_per_s) == ("joint", 10, 15):
        # With under 0.01 events per pixel in its window, `joint` takes uniform areas as static.
        recent = events[events.t > S - 50 * MS]
        flows = flows[:, None, recent.y, recent.x]
    flow_x, flow_y = np.median(flows, (0, 1, 2))
    # The image's noise is stationary, so small displacements are underestimated.
    assert np.hypot(flow_x - speed_px_per_s, flow_y) < 4 + 0.08 * speed_px_per_s


@pytest.mark.parametrize("delay_ms", [0, 200])
def test_late_poses_give_the_same_depth(delay_ms):
    events = simulate_sliding_pattern(100, 1)
    results, _ = reconstruct_wall(events, lambda t_s: (-t_s, 0, 0), delay_ms * MS)
    # What came into view during the delay is not known yet.
    assert compute_edge_coverage(results[-1], events) > (0.38 if delay_ms else 0.75)
    assert np.nanmedian(results[-1].depth) == pytest.approx(2, rel=0.06)


def test_depth_survives_a_stop_and_the_flow_reads_zero():
    events = simulate_sliding_pattern(100, 1)
    noise = shift_events(create_random_events(4000, 2 * S, 128, 96), S)
    results, _ = reconstruct_wall(merge_events(events, noise), lambda t_s: (-min(t_s, 1), 0, 0))
    assert np.abs(results[-1].flow).mean() < 2
    assert compute_edge_coverage(results[-1], events) > 0.75
    assert np.nanmedian(results[-1].depth) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_poses_in_the_wrong_frame_are_detected(direction):
    results, reconstructor = reconstruct_wall(
        simulate_sliding_pattern(100, 0.6), lambda t_s: np.multiply(direction, t_s)
    )
    assert np.isnan(results[-1].depth).all()
    assert "do not fit" in reconstructor.depth_unavailable_reason


def test_static_transforms_resolve_the_optical_frame():
    static_transforms, rotated = StaticTransformTree(), build_rigid_transform((0, 0, 0), MOUNT[3:])
    static_transforms.add("base_link", "imu", build_rigid_transform((0, 0, 1), (0, 0, 0, 1)))
    static_transforms.add(
        "/base_link", "camera_link", build_rigid_transform((2, 0, 0), (0, 0, 0, 1))
    )
    static_transforms.add("camera_link", "camera_optical_frame", rotated)
    np.testing.assert_allclose(
        static_transforms.lookup_optical_transform("imu", "camera_link"),
        build_rigid_transform((2, 0, -1), MOUNT[3:]),
    )
    assert static_transforms.lookup_optical_transform("other_optical_frame", "camera_link") is None


def test_rectifying_undistorts_the_image_and_its_calibration():
    distorted = Calibration(128, 96, 90, 90, 63.5, 47.5, "plumb_bob", (-0.2, 0.03))
    events, results = simulate_sliding_pattern(100, 0.3), []
    for rectify in (False, True):
        reconstructor = Reconstructor(128, 96, Settings(rectify=rectify))
        reconstructor.set_calibration(distorted)
        results.append(reconstructor.push(events)[-1])
    expected = cv2.undistort(results[0].image, distorted.matrix, np.array(distorted.distortion))
    assert np.abs(expected.astype(int) - results[1].image).mean() < 1
    assert results[1].calibration == replace(distorted, distortion=())


def test_a_body_frame_is_never_taken_as_the_optical_frame():
    static_transforms = StaticTransformTree()
    static_transforms.add("base_link", "camera_link", np.eye(4))
    assert static_transforms.lookup_optical_transform("base_link", "camera_link") is None


def test_one_pose_from_the_future_does_not_block_later_ones():
    trajectory = Trajectory()
    for t_ms, x_m in ((0, 0), (410, 1), (20, 2), (30, 3)):
        trajectory.add(Pose(t_ms * MS, build_rigid_transform((x_m, 0, 0), (0, 0, 0, 1))))
    assert trajectory.interpolate_pose(25 * MS)[0, 3] == pytest.approx(2.5)
