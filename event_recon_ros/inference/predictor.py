"""From ordered events to one model's output: the stacker and the network together."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.events.stacking import Stacker, StackingSpec
from event_recon_ros.inference.backend import BackendOptions, create_backend
from event_recon_ros.inference.flow_refinement import FlowRefiner, FlowStep
from event_recon_ros.models.model_file import Model
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.models.units import from_network_units
from event_recon_ros.settings import Settings
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

# The state is committed only after this much time or this many events. Frames in between start
# from the same state, so a short shift does not accumulate more recurrent error.
_STATE_INTERVAL_NS = 25 * NS_PER_MS
_STATE_EVENTS_PER_PIXEL = 0.5
# Other recurrent models are scored with a step for each greyscale frame, at up to 60 Hz.
_VOXEL_STATE_INTERVAL_NS = 15 * NS_PER_MS
_MIN_STEP_NS = 1000
_BLANK_GREY = 0.4
_GREY_PER_EVENT = 48


@dataclass(frozen=True)
class StackingOptions:
    """The settings that define the event window and its channels."""

    stacking: str = Settings.stacking
    window_ms: float = Settings.window_ms
    window_events: int = Settings.window_events
    reduction: str = Settings.reduction
    buffer_events: int = Settings.buffer_events


class ModelInput(NamedTuple):
    """The input tensors of the step at `t_ns`, and whether that step commits the state."""

    t_ns: int
    tensors: dict[str, np.ndarray]
    commit_state: bool


class Predictor:
    """One model with its stacker and backend. Call `build_input`, then `predict_outputs`.

    If the model has flow beside its image, `refine_flow_step` then returns that of the latest step.
    """

    def __init__(
        self,
        model: Model,
        width: int,
        height: int,
        stacking_options: StackingOptions,
        backend_options: BackendOptions,
    ) -> None:
        self.spec = spec = model.spec
        self._width, self._height = width, height
        shape = spec.get_padded_shape(width, height)
        self._corner = [
            -(-margin // 2) * spec.centred for margin in (shape[1] - width, shape[0] - height)
        ]
        stacking = resolve_stacking(stacking_options, spec, width * height)
        self._backend = create_backend(model, shape, backend_options)
        self.backend_name = self._backend.name
        self._stacker = Stacker(
            shape, stacking, stacking_options.buffer_events, self._backend.accumulator
        )
        self._interval_ns = _STATE_INTERVAL_NS if spec.takes_polarity else _VOXEL_STATE_INTERVAL_NS
        self.reset()

    def reset(self) -> None:
        self._backend.reset()
        self._stacker.clear()
        name = self.spec.primary_output
        shape = self.spec.outputs[name].channels, self._height, self._width
        blank = np.full(shape, _BLANK_GREY if name == "image" else np.nan, np.float32)
        self._output = from_network_units(name, blank, 1)
        self._flow_step: FlowStep | None = None
        self._flow_refiner: FlowRefiner | None = None
        self._unrefined_image: np.ndarray | None = None
        self._has_stack = False
        self._state_ns = 0
        self._committed_ns: int | None = None
        self._events_since_state = 0
        self.has_new_events = False

    def add_events(self, events: Events) -> int:
        """Return the number of events that overflowed `buffer_events`."""
        if not len(events):
            return 0
        if not self._events_since_state:
            self._state_ns = int(events.t[0])
        if any(self._corner):
            left, top = map(np.uint16, self._corner)
            events = Events(events.t, events.x + left, events.y + top, events.p)
        self._events_since_state += len(events)
        self.has_new_events = True
        return self._stacker.add(events)

    def build_input(self, t_ns: int) -> ModelInput | None:
        """Stack the window that ends at `t_ns`. Return None if the model need not run."""
        commit_state = (
            t_ns - self._state_ns >= self._interval_ns
            or self._events_since_state >= _STATE_EVENTS_PER_PIXEL * self._width * self._height
        )
        is_commit_due = self._flow_step and self._events_since_state and commit_state
        if not (self.has_new_events or is_commit_due):
            self._extend_flow_step(t_ns)
            return None
        tensors = {"planes": self._stacker.build_input(t_ns)}
        if self.spec.takes_step_duration:
            # Nothing moves without events, so the model is not shown a long idle interval.
            start_ns = max(self._get_step_start_ns(), self._state_ns - self._interval_ns)
            duration_s = max(_MIN_STEP_NS, t_ns - start_ns) / NS_PER_S
            tensors["step_duration"] = np.full((1, 1, 1), duration_s, np.float32)
        return ModelInput(t_ns, tensors, commit_state)

    def predict_outputs(self, model_input: ModelInput | None) -> dict[str, np.ndarray]:
        """Return the primary output by name, as float32 in physical units and without padding.

        Without an input, `flow` is zero and any other output repeats.
        """
        name, self._has_stack = self.spec.primary_output, model_input is not None
        if model_input is None:
            return {name: np.zeros_like(self._output) if name == "flow" else self._output}
        t_ns, inputs, commit_state = model_input
        tensors = self._backend.step(inputs, commit_state)
        self._output = self._convert_output(name, tensors[name])
        if "flow_error" in tensors:
            stride, start_ns = self.spec.outputs["flow"].stride, self._get_step_start_ns()
            flow, error = (self._crop(tensors[key], stride) for key in ("flow", "flow_error"))
            density = self._events_since_state / (self._width * self._height)
            self._flow_step = FlowStep(
                min(start_ns, t_ns - 1),
                t_ns,
                cv2.merge(list(flow)),
                error[0],
                commit_state,
                density,
            )
            rows, columns = (stride * side for side in error.shape[1:])
            self._unrefined_image = tensors["image"][0, :rows, :columns]
        self.has_new_events = False
        if commit_state:
            self._stacker.commit_events()
            self._events_since_state, self._committed_ns = 0, t_ns
        return {name: self._output}

    def refine_flow_step(self) -> FlowStep | None:
        """Return the latest step's flow, or None before the first event."""
        if self._flow_step and (image := self._unrefined_image) is not None:
            self._flow_refiner = self._flow_refiner or FlowRefiner(image.shape)
            self._flow_step = self._flow_refiner.refine_step(self._flow_step, image)
            self._unrefined_image = None
        return self._flow_step

    def _get_step_start_ns(self) -> int:
        return self._state_ns if self._committed_ns is None else self._committed_ns

    def _extend_flow_step(self, t_ns: int) -> None:
        """Without new events, the velocity holds for one state interval, and is then zero."""
        step, start_ns = self._flow_step, self._get_step_start_ns()
        if step is None or t_ns <= step.end_ns:
            return
        self._unrefined_image = None
        if self._events_since_state or t_ns - start_ns < self._interval_ns:
            scale = np.float32((t_ns - start_ns) / (step.end_ns - step.start_ns))
            scaled = step.displacement_px * scale, step.error_px * scale
            self._flow_step = FlowStep(start_ns, t_ns, *scaled, is_committed=False)
        else:
            unmeasured = np.zeros_like(step.displacement_px), np.full_like(step.error_px, np.inf)
            self._flow_step = FlowStep(start_ns, t_ns, *unmeasured, is_committed=True)
            self._committed_ns = t_ns

    def render_stack_image(self) -> np.ndarray:
        """The last output's window: grey, lighter for ON events and darker for OFF."""
        net = self._crop(self._stacker.accumulator.sum_stack_channels()) * self._has_stack
        return (128 + _GREY_PER_EVENT * net).clip(0, 255).astype(np.uint8)

    def _convert_output(self, name: str, tensor: np.ndarray) -> np.ndarray:
        visible = self._crop(tensor, self.spec.outputs[name].stride)
        output = from_network_units(name, visible, self._stacker.window_ns / NS_PER_S)
        if name == "image" and self.spec.stretch:
            darkest, brightest = np.percentile(output, (1, 99)).astype(np.float32)
            return (output - darkest) / (brightest - darkest + np.float32(1e-6))
        return output

    def _crop(self, tensor: np.ndarray, stride: int = 1) -> np.ndarray:
        """Remove the padding from the last two axes."""
        left, top = (offset // stride for offset in self._corner)
        width, height = (-(-side // stride) for side in (self._width, self._height))
        return tensor[..., top : top + height, left : left + width]


def resolve_stacking(options: StackingOptions, spec: ModelSpec, pixels: int) -> StackingSpec:
    method = spec.stacking if options.stacking == "auto" else options.stacking
    default_reduction = "latest" if method == "sbn" else "sum"
    if 0 < options.window_events < spec.channels:
        raise InputError(f"window_events must be at least the model's {spec.channels} channels")
    return StackingSpec(
        method,
        spec.channels,
        default_reduction if options.reduction == "auto" else options.reduction,
        round(options.window_ms * NS_PER_MS),
        options.window_events or max(spec.channels, round(spec.events_per_pixel * pixels)),
        with_polarity=spec.takes_polarity,
        overlapping=spec.takes_overlap,
    )
