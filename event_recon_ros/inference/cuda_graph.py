"""Captures a function's CUDA kernels as one graph."""

from collections.abc import Callable
from typing import TypeVar

import torch

Outputs = TypeVar("Outputs")
_WARM_UP_CALLS = 3


def capture_graph(function: Callable[[], Outputs]) -> tuple[torch.cuda.CUDAGraph, Outputs]:
    """Return the graph, and the tensors that each replay overwrites."""
    # Libraries compile and choose kernels in the first calls, which cannot be captured.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_CALLS):
            function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        return graph, function()
