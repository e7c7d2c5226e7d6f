"""An event sensor's pixel circuit and noise. The per-pixel functions compile for CUDA too."""

import math
from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
from numpy import float32, uint64

from event_recon_ros.events.batch import Events
from event_recon_ros.kernels import kernel
from event_recon_ros.simulation.device_function import device_function
from event_recon_ros.simulation.options import Simulation
from event_recon_ros.simulation.sampling import (
    get_normal,
    get_uniform,
    hash_integer,
    sample_log_uniform,
)
from event_recon_ros.time_units import NS_PER_S

_MAX_EVENTS_PER_STEP = 16
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)


@dataclass(frozen=True)
class SensorModel:
    """Thresholds are steps in log radiance. `mismatch` and `jitter` are relative to them.

    `lag_s` is the photoreceptor's time constant at a radiance of 1. `noise_hz` is the mean rate at
    a dark pixel, and `noise_spread` its log-normal deviation between pixels. A noise event is
    followed by one of the other polarity with `paired_noise_fraction`.
    """

    on_threshold: float = 0.25
    off_threshold: float = 0.25
    mismatch: float = 0.04
    jitter: float = 0.05
    dark_level: float = 0.02
    refractory_s: float = 2e-4
    lag_s: float = 2e-4
    leak_hz: float = 0.05
    noise_hz: float = 0.1
    noise_spread: float = 0.0
    noise_on_fraction: float = 0.55
    paired_noise_fraction: float = 0.0
    hot_pixel_fraction: float = 0.0
    dropped_fraction: float = 0.0

    @classmethod
    def from_options(cls, options: Simulation) -> "SensorModel":
        return cls(
            on_threshold=options.threshold,
            off_threshold=options.threshold,
            lag_s=options.lag_ms / 1000,
            noise_hz=options.noise_hz,
            hot_pixel_fraction=options.hot_pixel_share,
        )

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "SensorModel":
        threshold = sample_log_uniform(rng, *((0.16, 0.65) if rng.random() < 0.75 else (0.08, 1.1)))
        imbalance = np.exp(rng.normal(0, 0.15))
        return cls(
            on_threshold=threshold * imbalance,
            off_threshold=threshold / imbalance,
            mismatch=rng.uniform(0.02, 0.22),
            jitter=rng.uniform(0, 0.3),
            dark_level=sample_log_uniform(rng, 0.003, 0.06),
            refractory_s=sample_log_uniform(rng, 5e-5, 8e-3),
            lag_s=sample_log_uniform(rng, 3e-5, 2e-3),
            leak_hz=sample_log_uniform(rng, 0.005, 0.4),
            noise_hz=sample_log_uniform(rng, 0.02, 1.5 if rng.random() < 0.65 else 14),
            noise_spread=rng.uniform(0, 1),
            noise_on_fraction=rng.uniform(0.25, 0.85),
            paired_noise_fraction=rng.random(),
            hot_pixel_fraction=sample_log_uniform(rng, 3e-5, 1e-3) * (rng.random() < 0.4),
            dropped_fraction=rng.uniform(0, 0.25) * (rng.random() < 0.3),
        )

    def to_record(self) -> np.void:
        return np.array([astuple(self)], SENSOR)[0]


SENSOR = np.dtype([(field.name, np.float32) for field in fields(SensorModel)], align=True)
# A pixel's state is a tuple of float32: the photoreceptor's log output, the comparator's reference
# and the remaining refractory period in seconds. So are its constants: the ON and OFF thresholds,
# the noise rate, and the noise's ON and paired fractions.
PixelState = tuple[float32, float32, float32]
PixelConstants = tuple[float32, float32, float32, float32, float32]


@device_function
def sample_pixel_constants(sensor: Any, key: uint64) -> PixelConstants:
    """`key` is a hash that identifies the pixel."""
    spread, common = sensor["mismatch"] * float32(0.707), get_normal(key)
    bits = hash_integer(key)
    on_threshold = sensor["on_threshold"] * math.exp(spread * (common + get_normal(bits)))
    bits = hash_integer(bits)
    off_threshold = sensor["off_threshold"] * math.exp(spread * (common + get_normal(bits)))
    bits = hash_integer(bits)
    noise_hz = sensor["noise_hz"] * math.exp(sensor["noise_spread"] * get_normal(bits))
    on_fraction, paired_fraction = sensor["noise_on_fraction"], sensor["paired_noise_fraction"]
    bits = hash_integer(bits)
    if get_uniform(bits, 0) < sensor["hot_pixel_fraction"]:
        noise_hz = math.exp(float32(2.8) + float32(4.6) * get_uniform(bits, 1))
        on_fraction, paired_fraction = (
            _ONE if get_uniform(bits, 2) < float32(0.75) else _ZERO,
            _ZERO,
        )
    return on_threshold, off_threshold, noise_hz, on_fraction, paired_fraction


@device_function
def initialize_pixel(
    sensor: Any, constants: PixelConstants, radiance: float32, key: uint64
) -> PixelState:
    level = float32(math.log(radiance + sensor["dark_level"]))
    offset = float32(1.4) * (get_uniform(hash_integer(~key), 0) - _HALF)
    return level, level + offset * min(constants[0], constants[1]), _ZERO


@device_function
def advance_pixel(
    sensor: Any,
    constants: PixelConstants,
    state: PixelState,
    radiance: float32,
    duration_s: float32,
    extra_noise_count: float32,
    bits: uint64,
) -> tuple[PixelState, int, float32, float32, int]:
    """Advance by `duration_s` to `radiance`, with the random hash `bits`.

    Return the state, the signed count of signal events, the first and last one's times as fractions
    of the step, and the signed count of noise events.
    """
    on_threshold, off_threshold, noise_hz, on_fraction, paired_fraction = constants
    previous, reference, refractory_s = state
    current = max(_ZERO, radiance) + sensor["dark_level"]
    # The photoreceptor's bandwidth is proportional to its photocurrent.
    response = current * duration_s / (current * duration_s + sensor["lag_s"])
    rise = response * (math.log(current) - previous)
    level = previous + rise
    reference -= sensor["leak_hz"] * duration_s * on_threshold

    darkness = float32(0.25) + float32(0.75) / (_ONE + float32(4) * current)
    noise_count = int((noise_hz * duration_s + extra_noise_count) * darkness + get_uniform(bits, 0))
    if noise_count:
        is_on = get_uniform(bits, 1) < on_fraction
        noise_count = noise_count if is_on else -noise_count
        if get_uniform(bits, 2) < paired_fraction:
            reference = level + float32(1.05) * (on_threshold if is_on else -off_threshold)

    # Changes during the refractory period are lost.
    ready = refractory_s / duration_s
    reference += rise * min(_ONE, ready)
    is_on = level > reference
    threshold = on_threshold if is_on else -off_threshold
    count, first, last = 0, _ZERO, _ZERO
    for _ in range(_MAX_EVENTS_PER_STEP):
        if ready >= _ONE or (level - reference) / threshold < _ONE:
            break
        crossing = (reference + threshold - previous) / rise if abs(rise) > float32(1e-6) else _ZERO
        last = min(_ONE, max(ready, crossing))
        first = first if count else last
        ready = last + sensor["refractory_s"] / duration_s
        bits = hash_integer(bits)
        if get_uniform(bits, 0) >= sensor["dropped_fraction"]:
            count += 1 if is_on else -1
        jitter = (get_uniform(bits, 1) + get_uniform(bits, 2) - _ONE) * float32(2.4)
        reference = previous + rise * min(_ONE, ready) + threshold * jitter * sensor["jitter"]
    state = level, reference, max(_ZERO, ready - _ONE) * duration_s
    return state, count, first, last, noise_count


class Sensor:
    """Converts a sequence of H x W float32 radiance images, of mean about 0.3, into events."""

    def __init__(self, rng: np.random.Generator, model: SensorModel, radiance: np.ndarray) -> None:
        self._rng, self._record, self._width = rng, model.to_record(), radiance.shape[1]
        self._constants, self._states = _initialize_pixels(
            self._record, radiance.ravel(), self._sample_seed()
        )

    def generate_events(self, radiances: list[np.ndarray], start_ns: int, end_ns: int) -> Events:
        """Return the events of [start_ns, end_ns), from evenly spaced images up to `end_ns`."""
        step_s = float32((end_ns - start_ns) / NS_PER_S / len(radiances))
        parts = []
        for index, radiance in enumerate(radiances):
            pixel_data = self._constants, self._states, radiance.ravel()
            times, pixels, polarities = _advance_pixels(
                self._record, *pixel_data, step_s, self._sample_seed()
            )
            parts.append(((index + times) / len(radiances), pixels, polarities))
        times, pixels, polarities = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = times.argsort()
        t = start_ns + (times[order] * (end_ns - start_ns - 1)).astype(np.int64)
        y, x = np.divmod(pixels[order], np.uint32(self._width))
        return Events(t, x.astype(np.uint16), y.astype(np.uint16), polarities[order])

    def _sample_seed(self) -> uint64:
        return uint64(self._rng.integers(2**62))


@kernel
def _initialize_pixels(
    sensor: Any, radiance: np.ndarray, seed: uint64
) -> tuple[np.ndarray, np.ndarray]:
    constants = np.empty((len(radiance), 5), np.float32)
    states = np.empty((len(radiance), 3), np.float32)
    for pixel in range(len(radiance)):
        key = hash_integer(seed + uint64(pixel))
        constants[pixel] = sampled = sample_pixel_constants(sensor, key)
        states[pixel] = initialize_pixel(sensor, sampled, radiance[pixel], key)
    return constants, states


@kernel
def _advance_pixels(
    sensor: Any,
    constants: np.ndarray,
    states: np.ndarray,
    radiance: np.ndarray,
    duration_s: float32,
    seed: uint64,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the events' times as fractions of the step, pixel indices and polarities."""
    # Rows of pixel index, signed count, first time and last time.
    runs, run_count, event_count = np.empty((2 * len(radiance), 4)), 0, 0
    for i in range(len(radiance)):
        bits = hash_integer(seed + uint64(i))
        state, count, first, last, noise_count = advance_pixel(
            sensor,
            (constants[i, 0], constants[i, 1], constants[i, 2], constants[i, 3], constants[i, 4]),
            (states[i, 0], states[i, 1], states[i, 2]),
            radiance[i],
            duration_s,
            _ZERO,
            bits,
        )
        states[i, 0], states[i, 1], states[i, 2] = state
        if count:
            runs[run_count, 0], runs[run_count, 1] = i, count
            runs[run_count, 2], runs[run_count, 3] = first, last
            run_count += 1
        if noise_count:
            period = 1 / abs(noise_count)
            start = get_uniform(hash_integer(~bits), 0) * period
            runs[run_count, 0], runs[run_count, 1] = i, noise_count
            runs[run_count, 2], runs[run_count, 3] = start, start + 1 - period
            run_count += 1
        event_count += abs(count) + abs(noise_count)

    times, pixels = np.empty(event_count), np.empty(event_count, np.uint32)
    polarities, index = np.empty(event_count, np.int8), 0
    for run in range(run_count):
        length = int(abs(runs[run, 1]))
        for position in range(length):
            weight = position / max(1, length - 1)
            times[index] = runs[run, 2] + weight * (runs[run, 3] - runs[run, 2])
            pixels[index], polarities[index] = runs[run, 0], 1 if runs[run, 1] > 0 else -1
            index += 1
    return times, pixels, polarities
