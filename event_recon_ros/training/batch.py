"""What one training iteration consumes."""

from typing import NamedTuple, Protocol

from torch import Tensor


class TrainingBatch(NamedTuple):
    """Float32 tensors on the training device, each step x slot x channel x height x width.

    `durations_s` has one value for each step and slot. `targets` has the network's outputs by name,
    in the network's units, with NaN where they are unknown. `state` has no step axis.
    """

    planes: Tensor
    durations_s: Tensor
    targets: dict[str, Tensor]
    state: list[Tensor]


class BatchSource(Protocol):
    def sample_batch(self) -> TrainingBatch: ...

    def store_state(self, state: list[Tensor]) -> None:
        """Keep the recurrent state in which the last batch ended."""
