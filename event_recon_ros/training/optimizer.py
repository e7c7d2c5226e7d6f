"""AdamW, with Muon for the hidden convolutions if the recipe asks for it."""

from typing import Any

import torch
from torch import Tensor, nn

from event_recon_ros.training.distributed import all_reduce_mean

_MIN_MUON_CHANNELS = 16
_MAX_GRADIENT_NORM = 1.0


class Optimizer:
    """Never waits for the device. A non-finite gradient is replaced with zeros, and counted."""

    def __init__(
        self, network: nn.Module, kind: str, betas: tuple[float, float], weight_decay: float
    ) -> None:
        # Muon takes matrices only, so it gets 2D views that share the kernels' memory.
        self._parameters = [
            parameter.detach().view(len(parameter), -1)
            if kind == "muon" and _is_hidden_kernel(parameter)
            else parameter
            for parameter in network.parameters()
        ]
        matrices = [each for each in self._parameters if not isinstance(each, nn.Parameter)]
        others = [each for each in self._parameters if isinstance(each, nn.Parameter)]
        self._optimizers: list[torch.optim.Optimizer] = []
        if matrices:
            self._optimizers.append(
                _Muon(matrices, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw")
            )
        self._optimizers.append(torch.optim.AdamW(others, betas=betas, weight_decay=0))
        self._gradient = others[0].new_zeros(sum(each.numel() for each in self._parameters))
        parts = self._gradient.split([each.numel() for each in self._parameters])
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        self.non_finite_count = others[0].new_zeros(())

    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        """`gradient` is that of all the network's parameters, flattened and concatenated."""
        all_reduce_mean(gradient)
        norm = gradient.norm()
        self.non_finite_count += ~norm.isfinite()
        clipped = gradient * (_MAX_GRADIENT_NORM / norm).clamp(max=1)
        self._gradient.copy_(torch.where(norm.isfinite(), clipped, 0))
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


class _Muon(torch.optim.Muon):
    """PyTorch's Muon always orthogonalises in bfloat16, which most CPUs emulate slowly."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        momentum, (a, b, c) = group["momentum"], group["ns_coefficients"]
        for matrix in group["params"]:
            state, gradient = self.state[matrix], matrix.grad
            if not state:
                state["momentum_buffer"] = torch.zeros_like(matrix)
            update = gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - momentum), momentum)
            is_tall = matrix.shape[0] > matrix.shape[1]
            update = (update.T if is_tall else update) / update.norm().clamp(min=group["eps"])
            update = update.bfloat16() if update.is_cuda else update
            for _ in range(group["ns_steps"]):  # Newton-Schulz iteration
                gram = update @ update.T
                update = update.addmm(gram.addmm(gram, gram, beta=b, alpha=c), update, beta=a)
            # This gives the update the root mean square of AdamW's.
            step_size = group["lr"] * 0.2 * max(matrix.shape) ** 0.5
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update.T if is_tall else update, alpha=step_size)


def _is_hidden_kernel(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(parameter.shape[:2]) >= _MIN_MUON_CHANNELS
