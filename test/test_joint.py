"""The flow that `joint` outputs beside its image, on simulated scenes."""

from itertools import pairwise

import numpy as np
import pytest
from builders import MS, S, concatenate_events, shift_events, simulate_sliding_pattern

from event_recon_ros import Calibration, Reconstructor, Settings
from event_recon_ros.flow.model_flow import get_model_flow
from event_recon_ros.inference.backend import BackendOptions
from event_recon_ros.inference.predictor import Predictor, StackingOptions
from event_recon_ros.models.loader import load_model
from event_recon_ros.simulation.layout import Layout, build_scene
from event_recon_ros.simulation.lighting import Lighting
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.simulation.simulator import Simulator
from event_recon_ros.simulation.textures import draw_textures


def reconstruct_pattern(events, calibration=None, **options):
    reconstructor = Reconstructor(128, 96, Settings("joint", "flow,flow_error", **options))
    if calibration:
        reconstructor.set_calibration(calibration)
    return reconstructor.push(events)


def simulate_steps(speeds, lighting=None, sensor=None, moving_fraction=0):
    """Return the results, and the ground truth of each step of 33 ms."""
    rng, layout = np.random.default_rng(5), Layout(8, moving_fraction, (0.8, 0.5, 0, 0.1, 0.1, 0))
    scene = build_scene(rng, 128, 96, draw_textures(rng, 4), layout)
    simulator = Simulator(rng, scene, sensor or SensorModel(), lighting)
    steps = [simulator.step(33 * MS, speed) for speed in speeds]
    settings = Settings("joint", "flow,flow_error")
    reconstructor = Reconstructor(128, 96, settings, frame_times_ns=[step.t_ns for step in steps])
    events = concatenate_events(step.events for step in steps)
    return reconstructor.push(events) + reconstructor.flush(), steps


def correlate_images(result, step):
    return np.corrcoef(result.image.ravel(), step.image.ravel())[0, 1]


def get_velocity_at_events(result, events):
    """The median flow at the pixels that fired in the last 30 ms."""
    recent = events[(events.t < result.t) & (events.t > result.t - 30 * MS)]
    return np.median(result.flow[recent.y, recent.x], 0)


@pytest.mark.parametrize(
    "options",
    [
        {"shift_ms": 3},
        {"shift_ms": 100},
        {"stacking": "sbn"},
        {"stacking": "voxel"},
        {"rectify": True},
    ],
)
def test_settings_keep_the_flow_and_the_image(options):
    events, calibration = (
        simulate_sliding_pattern(100, 0.62),
        Calibration(128, 96, 90, 90, 63.5, 47.5),
    )
    expected = reconstruct_pattern(events, shift_ms=30)[19]
    results = reconstruct_pattern(events, calibration, **{"shift_ms": 30} | options)
    (actual,) = (result for result in results if result.t == expected.t)
    assert get_velocity_at_events(actual, events) == pytest.approx((100, 0), abs=10)
    assert np.corrcoef(actual.image.ravel(), expected.image.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("speed_px_per_s", [15, 40, 100, 250, 600])
def test_the_flow_is_unbiased(speed_px_per_s):
    events = simulate_sliding_pattern(speed_px_per_s, 1)
    velocities = [get_velocity_at_events(each, events) for each in reconstruct_pattern(events)[15:]]
    expected = pytest.approx((speed_px_per_s, 0), abs=0.1 * speed_px_per_s)
    assert np.mean(velocities, 0) == expected


def test_frames_a_microsecond_apart_keep_the_velocity():
    times_ns = [
        *range(33 * MS, 496 * MS, 33 * MS),
        *range(495 * MS + 1000, 495 * MS + 40_000, 1000),
    ]
    reconstructor = Reconstructor(
        128, 96, Settings("joint", "flow,flow_error"), frame_times_ns=times_ns
    )
    events = simulate_sliding_pattern(100, 0.5)
    for result in reconstructor.push(events)[-39:]:
        assert get_velocity_at_events(result, events) == pytest.approx((100, 0), abs=10)


def test_the_stated_error_ranks_the_actual_error():
    results, steps = simulate_steps([70] * 30, moving_fraction=0.5)
    pairs = list(zip(results, steps, strict=True))[10:]
    actual = np.array(
        [np.linalg.norm(a.flow - b.displacement_px / 0.033, axis=2) for a, b in pairs]
    )
    stated = np.array([result.flow_error for result, _ in pairs])
    assert actual[stated < np.median(stated)].mean() < 0.6 * actual.mean()
    assert 0.5 < np.median(actual / stated) < 2


@pytest.mark.parametrize(
    "lighting",
    [Lighting(0.15, 100), Lighting(0.15, 120)],
)
def test_a_static_scene_reads_zero_and_keeps_its_image(lighting):
    speeds = [70] * 30 + [0] * 61
    (results, steps), (steady_results, _) = simulate_steps(speeds, lighting), simulate_steps(speeds)
    for result in results[36:]:
        assert np.median(np.linalg.norm(np.nan_to_num(result.flow), axis=2)) < 5
    expected = correlate_images(steady_results[-1], steps[-1])
    assert correlate_images(results[-1], steps[-1]) > 0.9 * expected > 0.5


def test_a_long_stop_keeps_the_image():
    results, steps = simulate_steps([70] * 30 + [0] * 600)
    initial, final = (correlate_images(results[index], steps[index]) for index in (35, -1))
    assert final > 0.9 * initial > 0.7


def test_a_step_in_illumination_reads_as_motion_for_two_frames_at_most():
    results, _ = simulate_steps([70] * 30 + [0] * 30, Lighting(change=0.2, change_hz=0.2))
    speeds = np.median(np.linalg.norm([each.flow for each in results[32:]], axis=3), (1, 2))
    assert speeds.max() < 12
    assert np.count_nonzero(speeds >= 5) <= 2


def test_steps_chain_from_the_committed_state_across_an_idle_interval():
    options = StackingOptions(), BackendOptions("cpu")
    predictor = Predictor(load_model("joint"), 126, 93, *options)
    pattern = simulate_sliding_pattern(100, 0.2)
    pattern = pattern[(pattern.x < 126) & (pattern.y < 93)]
    events, committed, flows = concatenate_events([pattern, shift_events(pattern, S // 2)]), [], {}
    for t_ns in range(10 * MS, 700 * MS, 10 * MS):
        predictor.add_events(events[(events.t >= t_ns - 10 * MS) & (events.t < t_ns)])
        predictor.predict_outputs(predictor.build_input(t_ns))
        flows[t_ns], is_committed = get_model_flow(predictor)
        assert flows[t_ns].start_ns == (committed[-1] if committed else events.t[0])
        assert (flows[t_ns].end_ns, flows[t_ns].error_px.shape) == (t_ns, (24, 32))
        committed += [t_ns] * is_committed
    assert all(25 * MS <= end - start <= 60 * MS for start, end in pairwise(committed))
    assert not flows[400 * MS].displacement_px.any()
    assert np.isinf(flows[400 * MS].error_px).all()
