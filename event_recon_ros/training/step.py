"""One training iteration: the network, its moving average, and its discriminator if it has one."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from event_recon_ros.errors import InputError
from event_recon_ros.evaluation.lpips import Lpips
from event_recon_ros.models.architectures.cgan import Discriminator
from event_recon_ros.models.base import Network
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.models.units import OUTPUT_CHANNELS
from event_recon_ros.time_units import NOMINAL_STEP_S
from event_recon_ros.training import losses
from event_recon_ros.training.batch import TrainingBatch
from event_recon_ros.training.cuda_graph import GraphedFunction
from event_recon_ros.training.optimizer import Optimizer
from event_recon_ros.training.recipe import Recipe
from event_recon_ros.training.unroll import unroll_network

_AVERAGED_ITERATIONS = 300
# pix2pix's rate, whatever the generator's is.
_DISCRIMINATOR_LEARNING_RATE = 2e-4


class _Gradients(NamedTuple):
    losses: dict[str, Tensor]
    state: list[Tensor]
    network: Tensor
    discriminator: Tensor | None


class TrainingStep:
    """Gradients come from a working copy, with rounded weights in the recipe's precision."""

    def __init__(
        self, network: Network, spec: ModelSpec, recipe: Recipe, device: torch.device
    ) -> None:
        if recipe.uses_loss("flow") and "flow_error" not in spec.outputs:
            raise InputError(f"the flow loss does not apply to architecture={spec.architecture}")
        if recipe.uses_loss("temporal") and spec.primary_output != "image":
            raise InputError(f"the temporal loss does not apply to output={spec.primary_output}")
        self.iteration = 0
        self._recipe, self._spec, self._device = recipe, spec, device
        self._dtype = getattr(torch, recipe.precision)
        self._network = network.to(device).train()
        self.average = copy.deepcopy(network).eval()
        self._working_copy = copy.deepcopy(network)
        for module in self._working_copy.modules():
            if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d)):
                module.to(self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = Optimizer(network, recipe.optimiser, recipe.betas, recipe.weight_decay)
        # The keys are those of the checkpoint.
        self._parts: dict[str, Any] = {
            "network": network,
            "average": self.average,
            "optimiser": self.optimizer,
        }
        if recipe.uses_loss("lpips"):
            self._lpips = Lpips(recipe.lpips_backbone).to(device)
        if recipe.uses_loss("adversarial"):
            channels = spec.input_channels + OUTPUT_CHANNELS[spec.primary_output]
            self._discriminator = Discriminator(channels, recipe.discriminator_width).to(device)
            self._discriminator_optimizer = Optimizer(self._discriminator, "adam", (0.5, 0.999), 0)
            self._parts["discriminator"] = self._discriminator
            self._parts["its_optimiser"] = self._discriminator_optimizer
        self._forward: Callable[..., Any] = self._working_copy
        self._loss_function: Callable[..., Any] = self._compute_losses
        if recipe.compile:
            self._forward = torch.compile(self._forward, dynamic=False)
            self._loss_function = torch.compile(self._loss_function, dynamic=False)
        self._signature: Any = None

    def run_iteration(self, batch: TrainingBatch) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return each unweighted loss and the final state, which the next call may overwrite."""
        stage, learning_rate = self._recipe.get_stage(self.iteration)
        weights = self._recipe.get_losses(stage)
        if self._signature != (batch.planes.shape, weights):
            self._signature = batch.planes.shape, weights
            self._gradient_function: Callable[..., Any] = partial(self._compute_gradients, weights)
            if self._device.type == "cuda":
                self._gradient_function = GraphedFunction(self._gradient_function, batch)
        gradients = self._gradient_function(batch)
        self.optimizer.apply_gradient(gradients.network, learning_rate)
        if gradients.discriminator is not None:
            self._discriminator_optimizer.apply_gradient(
                gradients.discriminator, _DISCRIMINATOR_LEARNING_RATE
            )
        self.iteration += 1
        self._update_average()
        return gradients.losses, gradients.state

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        return {"iteration": self.iteration, **parts}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.iteration = saved["iteration"]
        for name, part in self._parts.items():
            part.load_state_dict(saved[name])

    def _compute_gradients(self, weights: dict[str, float], batch: TrainingBatch) -> _Gradients:
        network, working_copy = self._network, self._working_copy
        _copy_tensors(working_copy.state_dict(), network.quantize_state_dict())
        with self._autocast():
            outputs, state = unroll_network(self._forward, self._spec, batch)
        _copy_tensors(dict(network.named_buffers()), dict(working_copy.named_buffers()))
        values = self._loss_function(tuple(weights), outputs, batch._replace(state=[]))
        total = sum(weight * values[name] for name, weight in weights.items())
        discriminator_gradient = None
        if "adversarial" in weights:
            discriminator_gradient = _compute_gradient(values["discriminator"], self._discriminator)
        gradient = _compute_gradient(total, working_copy)
        values = {name: value.detach() for name, value in values.items()}
        return _Gradients(
            values, [part.detach() for part in state], gradient, discriminator_gradient
        )

    def _compute_losses(
        self, names: Sequence[str], outputs: dict[str, Tensor], batch: TrainingBatch
    ) -> dict[str, Tensor]:
        steps, target_steps = (
            outputs[self._spec.primary_output],
            batch.targets[self._spec.primary_output],
        )
        target_steps = torch.where(target_steps.isnan(), steps.detach(), target_steps)
        predicted, target = steps.flatten(0, 1), target_steps.flatten(0, 1)
        planes = batch.planes.flatten(0, 1)
        values: dict[str, Tensor] = {}
        for name in names:
            if name == "adversarial":
                values |= self._compute_adversarial_losses(planes, predicted, target)
            elif name == "lpips":
                count = (self._recipe.lpips_frames or len(steps)) * steps.shape[1]
                pair = [each[-count:].flatten(0, 1)[:, None] for each in (predicted, target)]
                if "matched" in names:
                    pair[0] = losses.match_exposure(*pair)[0]
                with self._autocast():
                    values[name] = self._lpips(*pair).float()
            elif name == "temporal":
                flows_px = batch.targets["flow"]
                values[name] = losses.compute_temporal_loss(steps, target_steps, flows_px)
            elif name == "flow":
                flows = outputs["flow"], outputs["flow_error"], batch.targets["flow"]
                values[name] = losses.compute_flow_loss(
                    *flows, batch.planes[:, :, -1:], batch.durations_s / NOMINAL_STEP_S
                )
            else:
                values[name] = losses.PAIRWISE_LOSSES[name](predicted, target)
        return values

    def _compute_adversarial_losses(
        self, planes: Tensor, predicted: Tensor, target: Tensor
    ) -> dict[str, Tensor]:
        def compute_logits(*images: Tensor) -> Tensor:
            pairs = torch.cat([torch.cat([planes, image], 1) for image in images])
            with self._autocast():
                return self._discriminator(
                    pairs.contiguous(memory_format=torch.channels_last)
                ).float()

        fake, real = compute_logits(predicted.detach(), target).chunk(2)
        return {
            "adversarial": functional.softplus(-compute_logits(predicted)).mean(),
            "discriminator": (functional.softplus(fake) + functional.softplus(-real)).mean() / 2,
        }

    def _autocast(self) -> torch.autocast:
        is_enabled = self._dtype != torch.float32
        return torch.autocast(self._device.type, torch.bfloat16, is_enabled, cache_enabled=False)

    @torch.no_grad()
    def _update_average(self) -> None:
        # The span grows with the run, so that a short run is not dominated by its initialisation.
        weight = 1 / min(_AVERAGED_ITERATIONS, 1 + (self.iteration - 1) / 10)
        average, latest = (
            [value for value in module.state_dict().values() if value.is_floating_point()]
            for module in (self.average, self._network)
        )
        torch.optim.swa_utils.get_ema_multi_avg_fn(1 - weight)(average, latest, None)


def _compute_gradient(loss: Any, module: nn.Module) -> Tensor:
    gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return torch.cat([gradient.reshape(-1) for gradient in gradients]).float()


@torch.no_grad()
def _copy_tensors(destination: dict[str, Tensor], source: dict[str, Tensor]) -> None:
    for name, tensor in destination.items():
        tensor.copy_(source[name])
