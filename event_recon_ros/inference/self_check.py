"""Compares a backend with the CPU reference on a few synthetic steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.events.stacking import Stacker, StackingSpec
from event_recon_ros.inference.onnx_runtime import OnnxBackend
from event_recon_ros.models.model_file import Model
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_WIDTH, _HEIGHT, _STEP_COUNT, _STEP_MS = 96, 64, 4, 33
_THRESHOLD, _SPEED_PX_PER_MS = 0.25, 0.08
# The mean error that rounding may cause, relative to an output's root mean square.
_TOLERANCE = 0.05


def check_backend(create: Callable[[tuple[int, int]], Any], model: Model) -> None:
    """Raise `RuntimeError` unless the backend that `create` makes for a shape matches the CPU's."""
    shape = model.spec.get_padded_shape(_WIDTH, _HEIGHT)
    expected = _run_steps(OnnxBackend(model, shape, 1), model.spec, shape)
    for name, output in _run_steps(create(shape), model.spec, shape).items():
        error = np.abs(output - expected[name]).mean()
        limit = _TOLERANCE * np.sqrt(np.square(expected[name]).mean()) + 1e-4
        if not error <= limit:
            raise RuntimeError(
                f"{name} differs from the CPU's by {error:.3g} on average, above {limit:.3g}"
            )


def _run_steps(backend: Any, spec: ModelSpec, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    step_ns, events = _STEP_MS * NS_PER_MS, _generate_events()
    count = round(spec.events_per_pixel * _WIDTH * _HEIGHT) + spec.channels
    reduction = "latest" if spec.stacking == "sbn" else "sum"
    flags = spec.takes_polarity, spec.takes_overlap
    stacking = StackingSpec(spec.stacking, spec.channels, reduction, step_ns, count, *flags)
    stacker = Stacker(shape, stacking, len(events), backend.accumulator)
    duration = np.full((1, 1, 1), step_ns / NS_PER_S, np.float32)
    for step in range(_STEP_COUNT):
        stacker.add(events[events.t // step_ns == step])
        inputs = {"planes": stacker.build_input((step + 1) * step_ns), "step_duration": duration}
        outputs = backend.step(inputs, commit_state=True)
        stacker.commit_events()
    return outputs


def _generate_events() -> Events:
    """Threshold crossings of a moving plaid, at each millisecond."""
    t_ms, y, x = np.ogrid[: _STEP_COUNT * _STEP_MS, :_HEIGHT, :_WIDTH]
    u = x - _SPEED_PX_PER_MS * t_ms
    log_radiance = 0.5 * np.sin(u / 3 + np.sin(y / 5)) + 0.3 * np.sin(u / 7 - y / 4)
    changes = np.diff(np.floor(log_radiance / _THRESHOLD), axis=0)
    times_ms, rows, columns = changes.nonzero()
    polarities = changes[times_ms, rows, columns].astype(np.int8)
    return Events(
        times_ms * NS_PER_MS, columns.astype(np.uint16), rows.astype(np.uint16), polarities
    )
