"""Depth is right or NaN. Most tests use rendered images and noisy exact flow, without a model."""

import re
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import MS, S

sys.path.insert(0, str(Path(__file__).parents[1] / "experiments"))
from depth_faults import CASES, OSCILLATION, SLIDE, STOP, score_depths
from depth_scenes import Scene, reconstruct_scene, simulate_events, transform_poses

from event_recon_ros import (
    AngularVelocity,
    Calibration,
    Events,
    Reconstructor,
    Settings,
    StereoReconstructor,
)
from event_recon_ros.depth.estimator import DepthEstimator
from event_recon_ros.depth.fusion import fuse_depths
from event_recon_ros.errors import InputError
from event_recon_ros.flow.estimate import FlowEstimate
from event_recon_ros.geometry.poses import build_rigid_transform
from event_recon_ros.geometry.rectification import Rectifier
from event_recon_ros.simulation.sensor import SensorModel

STRIDE, STEP_NS, FLOW_NOISE_PX = 4, 33 * MS, 0.1
SMALL_CAMERA = Calibration(160, 120, 160, 160, 79.5, 59.5)
SMALL_SLIDE = replace(SLIDE, duration_s=1.2, calibration=SMALL_CAMERA, seed=1)
APPROACH = Scene(1.1, lambda t: (0, 0, t), box=lambda _: (0, 0, 4), wall_m=12, box_side_m=1.2)


def compute_exact_flow(scene, end_ns):
    width, height = scene.calibration.width // STRIDE, scene.calibration.height // STRIDE
    grid = scene.calibration.crop_and_scale(0, 0, width, height, STRIDE)
    depth, start_ns = replace(scene, calibration=grid).render(end_ns)[1], end_ns - STEP_NS
    points = np.insert(grid.compute_rays(), 2, 1, axis=2) * depth[..., None]
    points = cv2.transform(points, scene.get_pose(end_ns).matrix[:3])
    if scene.box:
        is_box = points[..., 2] < scene.wall_m - 0.01
        points[is_box] += np.subtract(scene.box(start_ns / S), scene.box(end_ns / S))
    points = cv2.transform(points, np.linalg.inv(scene.get_pose(start_ns).matrix)[:3])
    rays = points[..., :2] / points[..., 2:]
    if grid.model == "equidistant":
        pixels = cv2.fisheye.distortPoints(rays.reshape(-1, 1, 2), grid.matrix, np.zeros(4))
    else:
        pixels = rays * grid.fx + (grid.cx, grid.cy)
    return np.dstack(np.meshgrid(range(width), range(height))) - pixels.reshape(rays.shape)


@lru_cache(maxsize=2)
def create_noisy_flows(scene):
    rng, flows, noise = np.random.default_rng(0), [], FLOW_NOISE_PX / STRIDE
    for end_ns in range(STEP_NS, scene.duration_ns, STEP_NS):
        displacement = rng.normal(compute_exact_flow(scene, end_ns), noise).astype(np.float32)
        error = np.full(displacement.shape[:2], 1.5 * noise, np.float32)
        flows.append(FlowEstimate(end_ns - STEP_NS, end_ns, displacement, error, STRIDE))
    return flows


@lru_cache(maxsize=2)
def render_views(scene):
    """Return the radiance and the depth at the end of each flow, by time."""
    return {flow.end_ns: scene.render(flow.end_ns) for flow in create_noisy_flows(scene)}


def filter_flows(scene, fault=list, outputs=("depth", "moving_mask"), angular_velocities=()):
    """Return the outputs by time, and the estimator."""
    calibration, exact_poses = scene.calibration, scene.get_poses()
    estimator = DepthEstimator(calibration.width, calibration.height, None)
    estimator.set_calibration(calibration)
    arrivals, frames = list(zip(exact_poses, fault(exact_poses), strict=True)), {}
    unknown = {"depth": np.full((calibration.height, calibration.width), np.nan)}
    for sample in angular_velocities:
        estimator.add_angular_velocity(sample)
    for flow in create_noisy_flows(scene):
        while arrivals and arrivals[0][0].t <= flow.end_ns + 10 * MS:
            estimator.add_pose(arrivals.pop(0)[1])
        image = render_views(scene)[flow.end_ns][0]
        frames[flow.end_ns] = unknown | estimator.estimate_depth(flow, outputs, True, image)
    return frames, estimator


def run_scene(scene, **options):
    frames = reconstruct_scene(scene, scene.get_poses(), Settings(**options))
    return [result for result, _ in frames]


@pytest.mark.parametrize("name", CASES)
def test_depth_is_right_or_nan(name):
    scene, fault, min_coverage = CASES[name]
    frames, _ = filter_flows(scene, fault)
    scores = score_depths(scene, ((t_ns, frame["depth"]) for t_ns, frame in frames.items()))
    assert scores["wrong"] <= 0.02
    assert scores["worst frame"] <= 0.05
    assert scores["coverage"] >= min_coverage


@pytest.mark.parametrize("offset_ms", [-100, -33, 50, 100])
def test_the_pose_time_offset_is_estimated(offset_ms):
    _, estimator = filter_flows(OSCILLATION, CASES[f"stamps offset by {offset_ms} ms"].fault)
    assert estimator.pose_time_offset_ns == pytest.approx(offset_ms * MS, abs=4 * MS)


@pytest.mark.parametrize("name", ["exact poses", "jump of 0.5 m", "orientation noise of 0.1 deg"])
def test_constant_velocity_gives_no_time_offset(name):
    assert filter_flows(*CASES[name][:2])[1].pose_time_offset_ns is None


def test_a_moving_object_is_masked_and_the_poses_are_not_blamed():
    scene = CASES["stop, box enters"].scene
    frames, estimator = filter_flows(scene)
    frame, is_box = frames[60 * STEP_NS], scene.render(60 * STEP_NS)[1] < 3
    assert (frame["moving_mask"][is_box] == 255).mean() > 0.95
    assert frame["moving_mask"][~is_box].mean() < 0.15 * 255
    assert estimator.depth_unavailable_reason == ""


@pytest.mark.parametrize("name", ["rotation", "crossing box, drift of 2 mm/s"])
def test_a_missing_baseline_is_named(name):
    assert "translation is too small" in filter_flows(*CASES[name][:2])[1].depth_unavailable_reason


def get_final_scores(scene, frames):
    """Return the last frame's coverage and mean relative error."""
    ratio = frames[max(frames)]["depth"] / scene.render(max(frames))[1]
    is_known = np.isfinite(ratio)
    return is_known.mean(), np.abs(ratio[is_known] - 1).sum() / max(1, is_known.sum())


@pytest.mark.parametrize(
    ("get_standard_deviations", "has_depth"),
    [
        pytest.param(lambda t: (0.1 * t**0.5, 0), True, id="random walk"),
        pytest.param(lambda t: (5 + 0.3 * t, 0.5), True, id="uncertain heading"),
        pytest.param(lambda t: (0.3 * t, 0), False, id="uncertain speed"),
    ],
)
def test_only_the_relative_uncertainty_of_poses_matters(get_standard_deviations, has_depth):
    def add_covariance(poses):
        for pose in poses:
            position_std_m, rotation_std_rad = get_standard_deviations(5 + pose.t / S)
            yield replace(pose, position_std_m=position_std_m, rotation_std_rad=rotation_std_rad)

    coverage, error = get_final_scores(SLIDE, filter_flows(SLIDE, add_covariance)[0])
    assert coverage > 0.8 if has_depth else coverage == 0
    assert error < 0.03


def test_an_unreported_yaw_drift_is_named():
    _, estimator = filter_flows(*CASES["yaw drift of 3 deg/s, not reported"][:2])
    rate = re.search(r"rotation of (.*) deg/s", estimator.depth_unavailable_reason)[1]
    assert float(rate) == pytest.approx(3, rel=0.25)


def test_a_gyroscope_supplies_the_vibration_that_planar_odometry_lacks():
    def get_pitch_rad(t_s):
        return 0.01 * np.sin(25 * t_s)

    scene = replace(SMALL_SLIDE, rotation=lambda t: (get_pitch_rad(t), 0, 0))
    remove_pitch = transform_poses(lambda t: (0, 0, 0, -get_pitch_rad(t), 0, 0))
    samples = [
        AngularVelocity(t_ns, (0.25 * np.cos(25 * t_ns / S), 0.04, 0))  # with a bias in yaw
        for t_ns in range(0, scene.duration_ns, 2 * MS)
    ]
    assert get_final_scores(scene, filter_flows(scene, remove_pitch)[0])[0] < 0.3
    frames, _ = filter_flows(scene, remove_pitch, angular_velocities=samples)
    coverage, error = get_final_scores(scene, frames)
    assert coverage > 0.8
    assert error < 0.03


@pytest.mark.parametrize("rad_per_s", [(0, 0.5, 0), (np.nan, 0, 0)])
def test_a_gyroscope_that_contradicts_the_poses_is_ignored(rad_per_s):
    samples = [AngularVelocity(t_ns, rad_per_s) for t_ns in range(0, 2 * S, 5 * MS)]
    actual, expected = (
        filter_flows(SMALL_SLIDE, angular_velocities=given)[0] for given in (samples, ())
    )
    np.testing.assert_array_equal(actual[max(actual)]["depth"], expected[max(actual)]["depth"])


def test_an_obstacle_straight_ahead_has_depth_3_s_before_contact():
    scene, end_ns = (
        replace(APPROACH, duration_s=2.1, position=lambda t: (0, 0, t - 1)),
        60 * STEP_NS,
    )
    true_depth = scene.render(end_ns)[1]
    ratio = (filter_flows(scene)[0][end_ns]["depth"] / true_depth)[true_depth < 5]
    assert np.isfinite(ratio).mean() > 0.5
    assert np.nanmean(np.abs(ratio - 1)) < 0.08


def test_trimming_the_edges_keeps_a_thin_obstacle():
    scene = replace(SMALL_SLIDE, wall_m=4, box=lambda _: (0.5, 0, 1.5), box_side_m=0.2, seed=0)
    depth = filter_flows(scene)[0][30 * STEP_NS]["depth"][scene.render(30 * STEP_NS)[1] < 2]
    assert np.isfinite(depth).mean() > 0.2
    assert np.nanmedian(depth) == pytest.approx(1.5, rel=0.1)


def test_a_reversal_with_a_clock_error_keeps_the_depth():
    scene = replace(SLIDE, duration_s=1.3, position=lambda t: (0.6 * min(t, 1.2 - t / 5), 0, 0))
    frames, _ = filter_flows(scene, CASES["stamps offset by -33 ms"].fault)
    last_depth = frames[max(frames)]["depth"]
    assert np.isfinite(last_depth).mean() > 0.7
    assert np.nanmedian(last_depth) == pytest.approx(2, rel=0.05)


def test_time_to_contact_needs_no_poses():
    estimator = DepthEstimator(240, 180, None)
    for flow in create_noisy_flows(APPROACH)[:31]:
        image = render_views(APPROACH)[flow.end_ns][0]
        time_s = estimator.estimate_depth(flow, ["time_to_contact"], True, image)["time_to_contact"]
    on_box = time_s[APPROACH.render(flow.end_ns)[1] < 5]
    assert np.isfinite(on_box).mean() > 0.25
    assert np.nanmedian(on_box) == pytest.approx(4 - flow.end_ns / S, rel=0.1)


@pytest.mark.parametrize("name", ["exact poses", "rotation"])
def test_there_is_no_time_to_contact_without_an_approach(name):
    frames, _ = filter_flows(CASES[name].scene, outputs=["time_to_contact"])
    assert np.isfinite([frame["time_to_contact"] for frame in frames.values()]).mean() < 0.01


def test_rectified_flow_is_that_of_the_pinhole_camera():
    fisheye = Calibration(240, 180, 200, 200, 119.5, 89.5, "equidistant")
    distorted = compute_exact_flow(replace(SLIDE, calibration=fisheye), S).astype(np.float32)
    error = np.ones(distorted.shape[:2], np.float32)
    actual, _ = Rectifier(fisheye).rectify_flow(distorted, error, STRIDE)
    np.testing.assert_allclose(actual, compute_exact_flow(SLIDE, S), atol=0.01)


def test_an_object_too_slow_for_flow_loses_its_depth():
    def get_box_centre(t_s):
        return 0, 0, 2 - 0.3 * max(0, t_s - 1.2)

    scene = replace(STOP, box=get_box_centre, calibration=SMALL_CAMERA, box_side_m=0.6, seed=1)
    results = run_scene(scene, outputs="depth,moving_mask", trim_depth_edges=False)
    before, after = results[33], results[-1]
    assert np.isfinite(before.depth[scene.render(before.t)[1] < 3]).mean() > 0.2
    is_box = scene.render(after.t)[1] < 3
    assert np.isnan(after.depth[is_box]).all()
    assert (after.moving_mask[is_box] == 255).mean() > 0.9
    assert np.isfinite(after.depth[~is_box]).mean() > 0.4


def test_an_event_dropout_gives_nan_flow_and_a_reason():
    reconstructor = Reconstructor(160, 120, Settings(outputs="flow,flow_error,depth"))
    reconstructor.set_calibration(SMALL_CAMERA)
    for pose in SMALL_SLIDE.get_poses():
        reconstructor.add_pose(pose)
    events = Events.concatenate(simulate_events(SMALL_SLIDE))
    gap_frame_count = 0
    for result in reconstructor.stream(events[(events.t < 400 * MS) | (events.t > 700 * MS)]):
        if 500 * MS < result.t < 700 * MS:
            assert np.isnan([result.flow[..., 0], result.flow_error, result.depth]).all()
            assert "no events" in reconstructor.depth_unavailable_reason
            gap_frame_count += 1
    assert (gap_frame_count, reconstructor.counts.resets) == (6, 1)
    assert np.nanmedian(result.depth) == pytest.approx(2, rel=0.1)
    assert 0 < np.nanmedian(result.flow_error) < 20


def test_a_long_shift_gives_the_same_depth_at_a_lower_rate():
    frequent, rare = (run_scene(SMALL_SLIDE, outputs="depth", shift_ms=ms) for ms in (33, 99))
    assert np.isfinite(rare[-1].depth).mean() > 0.5
    np.testing.assert_array_equal(rare[-1].depth, frequent[3 * len(rare) - 1].depth)


@pytest.mark.parametrize("options", [{}, {"rectify": True, "roi": (8, 8, 144, 104)}])
def test_stereo_gives_metres_without_poses(options):
    rotation_rad = 0.03
    to_left = build_rigid_transform((0.12, 0, 0), (0, np.sin(rotation_rad / 2), 0, 1))
    right_scene = replace(
        SMALL_SLIDE,
        position=lambda t: (0.6 * t + 0.12, 0, 0),
        rotation=lambda _: (0, rotation_rad, 0),
        sensor=SensorModel(on_threshold=0.3, off_threshold=0.26, noise_hz=0.5),
    )
    stereo = StereoReconstructor(
        SMALL_CAMERA,
        replace(SMALL_CAMERA, to_left_camera=to_left),
        Settings(outputs="depth", **options),
    )
    pairs = []
    for index, (left, right) in enumerate(
        zip(simulate_events(SMALL_SLIDE), simulate_events(right_scene), strict=True)
    ):
        pairs += stereo.push_left(left) + (stereo.push_right(right) if index > 4 else [])
    pairs += stereo.flush()
    assert [(p.left.t, p.right.t) for p in pairs] == [(i * STEP_NS,) * 2 for i in range(2, 38)]
    assert stereo.left_counts.skipped_frames == 1
    depth = pairs[-2].left.depth[:, 16:]
    assert np.isfinite(depth).mean() > 0.85
    assert np.nanmean(np.abs(depth / 2 - 1)) < 0.05
    assert pairs[-1].rig.right_projection[0, 3] == pytest.approx(-160 * 0.12)


@pytest.mark.parametrize("position_m", [None, (0, 0, 0), (0, 0, 0.1)])
def test_stereo_rejects_a_missing_baseline(position_m):
    to_left = position_m and build_rigid_transform(position_m, (0, 0, 0, 1))
    with pytest.raises(InputError, match="stereo needs"):
        StereoReconstructor(SMALL_CAMERA, replace(SMALL_CAMERA, to_left_camera=to_left))


def test_fusion_averages_agreeing_depths_and_otherwise_prefers_stereo():
    stereo = np.array([[[2, 2, np.nan, 2]], [[0.5, 0.5, 0, 0.5]]], np.float32)
    motion = np.array([[[2.1, 4, 3, np.nan]], [[0.5, 0.9, 0.4, 0]]], np.float32)
    depth, confidence = fuse_depths(*stereo, *motion)
    np.testing.assert_allclose(depth, [[2.05, 2, 3, 2]])
    np.testing.assert_allclose(confidence, [[1 - 0.5**1.5, 0.5, 0.4, 0.5]], rtol=1e-6)
