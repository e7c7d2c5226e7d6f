"""Random numbers: on the host from a generator, and in kernels from a hash."""

import numpy as np
from numpy import float32, int32, uint64

from event_recon_ros.simulation.device_function import device_function


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@device_function
def hash_integer(value: uint64) -> uint64:
    """SplitMix64."""
    value = (uint64(value) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> uint64(27))) * uint64(0x94D049BB133111EB)
    return value ^ (value >> uint64(31))


@device_function
def get_uniform(bits: uint64, index: int) -> float32:
    """One of the three 21-bit samples from [0, 1) in a hash."""
    return float32(int32((bits >> uint64(21 * index)) & uint64(0x1FFFFF))) * float32(2.0**-21)


@device_function
def get_normal(bits: uint64) -> float32:
    """An approximately standard normal sample, within ±3."""
    total = get_uniform(bits, 0) + get_uniform(bits, 1) + get_uniform(bits, 2)
    return float32(2) * total - float32(3)
