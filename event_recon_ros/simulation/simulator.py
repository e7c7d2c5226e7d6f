"""Simulates one scene as a stream of timestamped events with ground truth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.simulation.lighting import (
    EXPOSURE_TIME_CONSTANT_S,
    Lighting,
    expose_radiance,
)
from event_recon_ros.simulation.sampling import sample_log_uniform
from event_recon_ros.simulation.scene import Scene, View
from event_recon_ros.simulation.sensor import Sensor, SensorModel
from event_recon_ros.time_units import NS_PER_S

# Radiance is interpolated linearly in time between renderings, which holds over about a pixel.
PX_PER_RENDERING = 1.5
_MAX_RENDERINGS = 12
_SAMPLES_PER_FLICKER_PERIOD = 8


@dataclass(frozen=True)
class SimulationStep:
    """The events of one step, and the ground truth at its end.

    `radiance` excludes flicker and illumination changes, and `image` is it exposed into [0, 1].
    """

    t_ns: int
    duration_ns: int
    events: Events
    radiance: np.ndarray
    image: np.ndarray
    displacement_px: np.ndarray
    inverse_depth: np.ndarray
    camera_to_world: np.ndarray


class Simulator:
    """Steps `scene` through time in front of a sensor."""

    def __init__(
        self,
        rng: np.random.Generator,
        scene: Scene,
        sensor: SensorModel,
        lighting: Lighting | None = None,
    ) -> None:
        self.scene, self._lighting = scene, lighting
        self._t_ns, self._travel_px = 0, 0.0
        self._view = scene.render(self._travel_px)
        self._mean_radiance = float(self._view.radiance.mean())
        self._sensor = Sensor(rng, sensor, self._illuminate([self._view] * 2, 0)[-1])

    def step(self, duration_ns: int, speed_px_per_s: float) -> SimulationStep:
        duration_s, previous = duration_ns / NS_PER_S, self._view
        advance_px = speed_px_per_s * duration_s
        view = self.scene.render(self._travel_px + advance_px) if advance_px else previous
        displacement_px = view.compute_displacement(previous)
        count = count_renderings(displacement_px)
        travels_px = self._travel_px + advance_px * np.arange(1, count) / count
        views = [previous, *map(self.scene.render, travels_px), view]
        events = self._sensor.generate_events(
            self._illuminate(views, duration_s), self._t_ns, self._t_ns + duration_ns
        )
        self._t_ns += duration_ns
        self._travel_px += advance_px
        self._view = view
        weight = min(1, duration_s / EXPOSURE_TIME_CONSTANT_S)
        self._mean_radiance += weight * (cv2.mean(view.radiance)[0] - self._mean_radiance)
        image = expose_radiance(view.radiance, self._mean_radiance)
        ground_truth = image, displacement_px, view.inverse_depth, view.camera_to_world
        return SimulationStep(self._t_ns, duration_ns, events, view.radiance, *ground_truth)

    def _illuminate(self, views: list[View], duration_s: float) -> list[np.ndarray]:
        """Return evenly spaced radiance images from after the first view up to the last."""
        if self._lighting is None:
            return [view.radiance for view in views[1:]]
        sample_count = duration_s * self._lighting.flicker_hz * _SAMPLES_PER_FLICKER_PERIOD
        count = max(len(views) - 1, math.ceil(sample_count))
        fractions = np.arange(1, count + 1) / count
        factors = self._lighting.compute_factors(self._t_ns / NS_PER_S + fractions * duration_s)
        weights = self.scene.surfaces["flicker_weight"][views[-1].surface_indices]
        radiances = []
        for position, (flicker, gain) in zip(fractions * (len(views) - 1), factors, strict=True):
            index = min(int(position), len(views) - 2)
            before, after = views[index].radiance, views[index + 1].radiance
            radiance = cv2.addWeighted(before, 1 + index - position, after, position - index, 0)
            radiances.append(radiance * (gain + gain * flicker * weights))
        return radiances


def count_renderings(displacement_px: np.ndarray) -> int:
    largest_px = np.fmax.reduce(np.abs(displacement_px[::4, ::4]), None, initial=0)
    return int(min(_MAX_RENDERINGS, 1 + largest_px / PX_PER_RENDERING))


def generate_speeds(
    rng: np.random.Generator,
    cruise_speed: float,
    stop_probability: float,
    max_stop_steps: int = 120,
) -> Iterator[float]:
    """Yield a speed for each step: `cruise_speed`, with stops of 5 to `max_stop_steps` steps."""
    throttle, stopped_steps = 1.0, 0
    while True:
        if stopped_steps:
            throttle, stopped_steps = max(0, throttle - 0.3), stopped_steps - 1
        else:
            throttle = min(1, throttle + 0.3)
            if rng.random() < stop_probability:
                stopped_steps = int(sample_log_uniform(rng, 5, max_stop_steps))
        yield cruise_speed * throttle
