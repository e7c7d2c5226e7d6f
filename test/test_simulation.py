from dataclasses import replace

import cv2
import numpy as np
import pytest
from builders import MS, concatenate_events

from event_recon_ros.simulation.episodes import Episode
from event_recon_ros.simulation.layout import Layout, build_scene
from event_recon_ros.simulation.lighting import Lighting
from event_recon_ros.simulation.options import SCENES, Simulation
from event_recon_ros.simulation.recording import SimulatedRecording
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.simulation.simulator import Simulator
from event_recon_ros.simulation.textures import draw_textures

IDEAL = SensorModel(mismatch=0, jitter=0, refractory_s=0, lag_s=0, leak_hz=0, noise_hz=0)


def simulate_scene(sensor, step_count, speed_px_per_s=90, lighting=None, width=96):
    rng, layout = np.random.default_rng(0), Layout(12, 0, (0.6, 0.4, 0.5, 0.3, 0.3, 0.3))
    scene = build_scene(rng, width, 64, draw_textures(rng, 3), layout)
    simulator = Simulator(rng, scene, sensor, lighting)
    return scene, [simulator.step(33 * MS, speed_px_per_s) for _ in range(step_count)]


def sum_polarities(steps):
    events = concatenate_events(step.events for step in steps)
    total = np.zeros(steps[0].image.shape)
    np.add.at(total, (events.y, events.x), events.p)
    assert (np.diff(events.t) >= 0).all()
    return total


def test_events_sum_to_the_change_in_log_radiance():
    _, (first, *rest) = simulate_scene(IDEAL, 10)
    change = np.log((rest[-1].radiance + IDEAL.dark_level) / (first.radiance + IDEAL.dark_level))
    assert np.abs(change).max() > 1
    assert np.abs(sum_polarities(rest) * IDEAL.on_threshold - change).max() < 2 * IDEAL.on_threshold


def test_flow_depth_and_pose_are_consistent():
    scene, (before, after) = simulate_scene(IDEAL, 2)
    pixels = np.dstack(np.meshgrid(np.arange(96), np.arange(64)))
    rays = np.dstack([pixels, np.ones((64, 96))]) @ np.linalg.inv(scene.camera_matrix).T
    motion = np.linalg.inv(before.camera_to_world) @ after.camera_to_world
    points = rays / after.inverse_depth[..., None] @ motion[:3, :3].T + motion[:3, 3]
    projected = points @ scene.camera_matrix.T
    expected = pixels - projected[..., :2] / projected[..., 2:]
    np.testing.assert_allclose(after.displacement_px, expected, atol=0.01)
    origins = (pixels - after.displacement_px).astype("f")
    error = np.abs(cv2.remap(before.image, origins, None, cv2.INTER_LINEAR) - after.image)
    assert error[8:-8, 8:-8].mean() < np.abs(before.image - after.image).mean() / 3


def test_a_static_scene_gives_only_noise():
    assert not any(len(step.events) for step in simulate_scene(IDEAL, 5, 0)[1])
    count = sum(len(step.events) for step in simulate_scene(SensorModel(noise_hz=2), 30, 0)[1])
    assert count / (96 * 64) == pytest.approx(1.3, abs=0.6)


def test_flicker_gives_events_at_its_frequency():
    steps = simulate_scene(IDEAL, 10, 0, Lighting(flicker=0.3, flicker_hz=120))[1]
    events = concatenate_events(step.events for step in steps)
    spectrum = np.abs(np.fft.rfft(np.bincount(events.t // MS, events.p, 330), 1000))
    assert spectrum.argmax() == 120


def test_an_illumination_step_gives_its_log_ratio():
    steps = simulate_scene(replace(IDEAL, dark_level=1e-6), 30, 0, Lighting(change=0.55))[1]
    assert np.abs(sum_polarities(steps) * IDEAL.on_threshold - 1.1).max() < 2 * IDEAL.on_threshold


def test_the_simulate_options_change_the_event_count():
    def count_events(**options):
        options = Simulation(width=48, height=32, seconds=1, noise_hz=0, **options)
        return sum(map(len, SimulatedRecording(options).events()))

    assert count_events(packet_loss=0.5) / count_events() == pytest.approx(0.5, abs=0.15)
    assert 48 * 32 < count_events(speed=0, light_step=3) < 5 * 48 * 32
    assert count_events(speed=0, flicker=0.4) > 50 * 48 * 32


@pytest.mark.parametrize("scene", SCENES)
def test_each_named_scene_has_texture_and_finite_flow(scene):
    recording = SimulatedRecording(Simulation(scene=scene, width=96, height=64, seconds=0.1))
    assert next(recording.frames()).read().std() > 3
    assert np.isfinite(next(recording.flows()).read()).mean() > 0.99


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_batch_simulator_matches_the_stream(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    from event_recon_ros.simulation.batch import BatchSimulator, EpisodeCursor

    scene, steps = simulate_scene(IDEAL, 6, width=64)
    episode = Episode(scene, IDEAL, Lighting(), np.full(6, 0.033), np.full(6, 90 * 0.033), seed=1)
    cursors = [EpisodeCursor(episode), EpisodeCursor(replace(episode, packet_loss=1))]
    simulator = BatchSimulator(scene.atlas, torch.device(device))
    pixel_states = torch.zeros(2, 3, 64, 64, device=device)
    clips = [simulator.simulate_clip(cursors, pixel_states, 3) for _ in range(2)]
    radiance, *flow, inverse_depth = clips[-1].ground_truth[-1, 0].cpu().numpy()
    np.testing.assert_allclose(radiance, steps[-1].radiance, atol=2e-3)
    assert (np.abs(np.dstack(flow) - steps[-1].displacement_px) < 0.01).mean() > 0.999
    assert np.isclose(inverse_depth, steps[-1].inverse_depth, 1e-3).mean() > 0.999
    totals = sum(clip.counts.sum(1) for clip in clips).cpu().numpy()
    # The two start each pixel at another offset from its threshold.
    assert np.abs(totals[0] - sum_polarities(steps)).max() <= 2
    assert np.abs(totals[0]).mean() > 1
    assert not totals[1].any()
