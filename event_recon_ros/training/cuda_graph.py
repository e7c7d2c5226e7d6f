"""Replays a function of tensors as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from event_recon_ros.inference.cuda_graph import capture_graph


class GraphedFunction:
    """Calls must have equal shapes. Each call overwrites the tensors that the last one returned."""

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        argument = pytree.tree_map(lambda part: part.new_empty(part.shape).copy_(part), example)
        self._inputs = pytree.tree_leaves(argument)
        self._graph, self._outputs = capture_graph(lambda: function(argument))
        self._last_replay = torch.cuda.Event()

    def __call__(self, argument: Any) -> Any:
        for static, part in zip(self._inputs, pytree.tree_leaves(argument), strict=True):
            static.copy_(part)
        # The host runs at most one call ahead, so that its clock follows the device's progress.
        self._last_replay.synchronize()
        self._graph.replay()
        self._last_replay.record()
        return self._outputs
