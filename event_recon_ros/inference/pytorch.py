"""The PyTorch backends: eager as the reference, and a captured graph for CUDA."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from event_recon_ros.errors import InputError
from event_recon_ros.inference.cuda_graph import capture_graph
from event_recon_ros.inference.torch_accumulator import TorchAccumulator
from event_recon_ros.models.model_file import Model
from event_recon_ros.models.registry import restore_network


class EagerBackend:
    accumulator: TorchAccumulator | None = None

    def __init__(self, model: Model, shape: tuple[int, int], device: str, threads: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("PyTorch finds no CUDA device")
        torch.set_num_threads(threads)
        self.name = f"torch on {device}"
        self._device = device
        self._input_names, self._output_names = list(model.spec.inputs), list(model.spec.outputs)
        self._network = restore_network(model).requires_grad_(False).to(device)
        self._state = [
            torch.zeros(state_shape, device=device)
            for state_shape in model.spec.get_state_shapes(shape)
        ]

    def step(self, inputs: Mapping[str, np.ndarray], commit_state: bool) -> dict[str, np.ndarray]:
        batch = [
            torch.from_numpy(inputs[name][None]).to(self._device) for name in self._input_names
        ]
        tensors = self._network(*batch, *self._state)
        if commit_state:
            self._state = list(tensors[len(self._output_names) :])
        return self._download_outputs(tensors)

    def _download_outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, np.ndarray]:
        return {
            name: tensors[index][0].cpu().numpy() for index, name in enumerate(self._output_names)
        }

    def reset(self) -> None:
        self._state = list(map(torch.zeros_like, self._state))


class CudaGraphBackend(EagerBackend):
    """Input and state stay at fixed addresses, so that on CUDA a step is one graph launch.

    There the convolutions run in half precision.
    """

    def __init__(self, model: Model, shape: tuple[int, int], device: str, threads: int) -> None:
        super().__init__(model, shape, device, threads)
        self._is_cuda = device == "cuda"
        self._inputs = {
            name: torch.full((1, *tensor.get_shape(shape)), float(not tensor.stride), device=device)
            for name, tensor in model.spec.inputs.items()
        }
        self.accumulator = TorchAccumulator(self._inputs["planes"][0], model.spec.channels)
        self._graph = capture_graph(self._run)[0] if self._is_cuda else None

    def step(self, inputs: Mapping[str, np.ndarray], commit_state: bool) -> dict[str, np.ndarray]:
        for name, device_tensor in self._inputs.items():
            if isinstance(inputs[name], np.ndarray):  # otherwise it was accumulated in place
                device_tensor.copy_(torch.from_numpy(inputs[name]))
        if self._graph:
            self._graph.replay()
        else:
            self._run()
        if commit_state:
            next_state = self._results[len(self._output_names) :]
            for tensor, next_tensor in zip(self._state, next_state, strict=True):
                tensor.copy_(next_tensor)
        return self._download_outputs(self._results)

    def reset(self) -> None:
        for part in self._state:
            part.zero_()

    def _run(self) -> None:
        with torch.autocast(self._device, torch.float16, self._is_cuda, cache_enabled=False):
            tensors = self._network(*self._inputs.values(), *self._state)
        count = len(self._output_names)
        self._results = [*(output.float() for output in tensors[:count]), *tensors[count:]]
