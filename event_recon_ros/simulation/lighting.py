"""Time-varying illumination, and the exposure of ground-truth images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from event_recon_ros.simulation.sampling import sample_log_uniform

EXPOSURE_TIME_CONSTANT_S = 0.4
_MEAN_EXPOSURE = 0.5


@dataclass(frozen=True)
class Lighting:
    """Mains flicker of relative amplitude `flicker`, and a slow change of log amplitude `change`.

    A large `change_steepness` turns the change from a sine into steps.
    """

    flicker: float = 0.0
    flicker_hz: float = 100.0
    change: float = 0.0
    change_hz: float = 0.5
    change_steepness: float = 30.0

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Lighting":
        return cls(
            flicker=sample_log_uniform(rng, 0.04, 0.7) * (rng.random() < 0.16),
            flicker_hz=rng.choice([100, 120]) + rng.normal(0, 0.1),
            change=rng.uniform(0, 0.65) * (rng.random() < 0.1),
            change_hz=sample_log_uniform(rng, 0.1, 2),
            change_steepness=float(rng.choice([1, 30, 300])),
        )

    def compute_factors(self, times_s: np.ndarray) -> np.ndarray:
        """Return count x 2: radiance is scaled by (1 + flicker_weight * first) * second."""
        flicker = self.flicker * np.sin(2 * np.pi * self.flicker_hz * times_s)
        change = np.tanh(-self.change_steepness * np.cos(2 * np.pi * self.change_hz * times_s))
        return np.stack([flicker, np.exp(self.change * change)], -1).astype(np.float32)


def expose_radiance(radiance: Any, mean_radiance: Any) -> Any:
    """Map an array or tensor into [0, 1): linear in the shadows, with a shoulder above them."""
    exposed = radiance * (_MEAN_EXPOSURE / (mean_radiance + 1e-4))
    return exposed / (1 + exposed * exposed) ** 0.5
