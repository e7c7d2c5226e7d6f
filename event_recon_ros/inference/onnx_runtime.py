"""The CPU backend."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from event_recon_ros.errors import wrap_input_errors
from event_recon_ros.inference.joint import GraphFunction, JointStep
from event_recon_ros.models.model_file import Model

# ONNX Runtime reads this when it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

# This also covers a process that imported ONNX Runtime earlier.
onnxruntime.disable_telemetry_events()
_GRAPH_ERRORS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.InvalidProtobuf,
    errors.NoSuchFile,
    errors.NotImplemented,
    errors.RuntimeException,
    RuntimeError,
    ValueError,
)
_FATAL_SEVERITY = 4
_wrap_graph_errors = partial(wrap_input_errors, "the model's graph is damaged", *_GRAPH_ERRORS)


class OnnxBackend:
    """Runs a model's graph. The first step checks its outputs against the spec."""

    accumulator = None

    def __init__(self, model: Model, shape: tuple[int, int], threads: int) -> None:
        self.name = "onnxruntime on cpu"
        self._spec = spec = model.spec
        self._state_shapes = spec.get_state_shapes(shape)
        self._state: list[np.ndarray] = []
        self.reset()
        output_shapes = [(1, *tensor.get_shape(shape)) for tensor in spec.outputs.values()]
        self._unchecked_shapes = [*output_shapes, *self._state_shapes]
        with _wrap_graph_errors():
            self._run: GraphFunction = _Session(model, shape, threads)
            if not spec.has_whole_graph:
                self._run = JointStep(self._run, spec, shape)

    def step(self, inputs: Mapping[str, np.ndarray], commit_state: bool) -> dict[str, np.ndarray]:
        run = self._run_checked if self._unchecked_shapes else self._run
        tensors = run([*(inputs[name][None] for name in self._spec.inputs), *self._state])
        if commit_state:
            self._state = tensors[len(self._spec.outputs) :]
        return {name: tensors[index][0] for index, name in enumerate(self._spec.outputs)}

    def reset(self) -> None:
        self._state = [np.zeros(shape, np.float32) for shape in self._state_shapes]

    def _run_checked(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with _wrap_graph_errors():
            tensors = self._run(inputs)
            shapes = [tensor.shape for tensor in tensors]
            if shapes != self._unchecked_shapes:
                raise ValueError(
                    f"it returns the shapes {shapes}, expected {self._unchecked_shapes}"
                )
        self._unchecked_shapes = []
        return tensors


class _Session:
    def __init__(self, model: Model, shape: tuple[int, int], threads: int) -> None:
        graph, weights, inputs = model.graph, model.weights, model.spec.get_graph_inputs()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_SEVERITY
        # On a busy machine, a spinning thread takes the core from the one that it waits for.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # No path below the null device exists, so a graph cannot read a file as external data.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        # A memory pattern is no faster, and is allocated in addition to the first step's memory.
        options.enable_mem_pattern = False
        # With fixed sizes, more of the graph stays in the runtime's fast memory layout.
        for name, layout in inputs.items():
            height, width = (layout.get_shape(shape)[axis] for axis in layout.spatial_axes)
            options.add_free_dimension_override_by_name(f"{name}_height", height)
            options.add_free_dimension_override_by_name(f"{name}_width", width)
        self._weights = [
            onnxruntime.OrtValue.ortvalue_from_numpy(weights[name]) for name in graph.weight_names
        ]
        options.add_external_initializers(graph.weight_names, self._weights)
        self._session = onnxruntime.InferenceSession(
            graph.proto, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._input_names = list(inputs)

    def __call__(self, tensors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, dict(zip(self._input_names, tensors, strict=True)))
