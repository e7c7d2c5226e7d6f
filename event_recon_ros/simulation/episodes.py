"""Samples training episodes: a scene, a sensor, lighting and a speed for each step."""

from dataclasses import dataclass, replace

import numpy as np

from event_recon_ros.simulation.layout import Layout, build_scene
from event_recon_ros.simulation.lighting import Lighting
from event_recon_ros.simulation.sampling import sample_log_uniform
from event_recon_ros.simulation.scene import Scene
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.simulation.textures import TextureAtlas
from event_recon_ros.time_units import NOMINAL_STEP_S


@dataclass(frozen=True)
class Episode:
    """`durations_s` and `advances_px` hold each step's length in time and along the path.

    The readout serves a row every `readout_period` substeps. Once a step, each dark pixel fires
    with `burst_probability`, as a DAVIS does when it reads a frame. `packet_loss` is the
    probability that a quarter of a step is lost.
    """

    scene: Scene
    sensor: SensorModel
    lighting: Lighting
    durations_s: np.ndarray
    advances_px: np.ndarray
    seed: int
    readout_period: int = 1
    burst_probability: float = 0.0
    packet_loss: float = 0.0


def sample_episode(
    rng: np.random.Generator, size_px: int, step_count: int, atlas: TextureAtlas, scene_name: str
) -> Episode:
    """`scene_name` is one of `SCENES`, or empty for any."""
    layout = Layout.sample(rng, scene_name)
    layout = replace(
        layout,
        moving_fraction=layout.moving_fraction * rng.choice([0.1, 0.4, 1]),
        texel_scale=layout.texel_scale * sample_log_uniform(rng, 0.3, 0.8),
        nearest_fraction=float(rng.choice([0.1, 0.2, 0.3, 0.5])),
        thin_fraction=float(rng.choice([0, 0.1, 0.3])),
        focal_scale=1 if layout.height_m else sample_log_uniform(rng, 0.85, 2),
    )
    scene = build_scene(rng, size_px, size_px, atlas, layout)
    surfaces = scene.surfaces
    surfaces["blur_px"] = 1 + 1.6 * rng.random() ** 2
    surfaces["flicker_weight"] = rng.random(len(surfaces)) ** rng.choice([0, 0, 0.5, 4])

    cruise_px = sample_log_uniform(rng, *((2, 11) if rng.random() < 0.65 else (0.25, 28)))
    # At high speeds, the faster sines would otherwise be vibration of tens of hertz.
    for motion in (scene.camera_motion, surfaces["motion"]):
        motion[..., 1:, 1] *= min(1, 3 / cruise_px)
    durations = _sample_durations(rng, step_count, cruise_px)
    advances_px = cruise_px * durations * _sample_throttle(rng, step_count)
    return Episode(
        scene,
        SensorModel.sample(rng),
        Lighting.sample(rng),
        NOMINAL_STEP_S * durations,
        advances_px,
        seed=int(rng.integers(2**62)),
        readout_period=int(rng.choice([1, 2, 4], p=[0.85, 0.1, 0.05])),
        burst_probability=sample_log_uniform(rng, 0.003, 0.1) * (rng.random() < 0.2),
        packet_loss=0.15 * (rng.random() < 0.05),
    )


def _sample_durations(rng: np.random.Generator, step_count: int, cruise_px: float) -> np.ndarray:
    """In nominal steps. Uneven ones stand for skipped frames and frames between state updates."""
    kind, longest = rng.random(), min(3.3, 36 / cruise_px)
    if kind < 0.2:
        durations = np.exp(rng.uniform(np.log(0.4), np.log(longest), step_count))
        is_short = rng.random(step_count) < 0.15
        return np.where(is_short, np.exp(rng.uniform(-4, -1, step_count)), durations)
    if kind < 0.55:
        return np.full(
            step_count, sample_log_uniform(rng, 0.5, min(longest, 1.7 + 2 * (kind > 0.5)))
        )
    return np.ones(step_count)


def _sample_throttle(rng: np.random.Generator, step_count: int) -> np.ndarray:
    ramp_steps = int(rng.integers(2, 12))
    throttle = np.ones(step_count + ramp_steps - 1)
    if rng.random() < 0.3 or step_count > 200:
        for start in rng.integers(-5, step_count, 1 + step_count // 250):
            throttle[max(0, start) : start + 5 + int(rng.uniform(0, 0.75) ** 1.5 * step_count)] = 0
    return np.convolve(throttle, np.ones(ramp_steps) / ramp_steps, "valid")
