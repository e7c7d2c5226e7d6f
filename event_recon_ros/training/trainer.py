"""The training loop."""

import copy
import json
import logging
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from tensorboardX import SummaryWriter
from tqdm import tqdm

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.models.architectures.joint import Joint
from event_recon_ros.models.base import Network
from event_recon_ros.models.loader import load_model
from event_recon_ros.models.onnx_export import export_model
from event_recon_ros.models.registry import create_network, restore_network
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.training import checkpoint
from event_recon_ros.training.checkpoint import CHECKPOINT_NAME, MODEL_NAME
from event_recon_ros.training.data import TrainingData
from event_recon_ros.training.distributed import all_reduce_max, get_rank
from event_recon_ros.training.recipe import Recipe
from event_recon_ros.training.sources import create_batch_source
from event_recon_ros.training.step import TrainingStep
from event_recon_ros.training.validation import validate_network

_logger = logging.getLogger(__name__)


class Trainer:
    """Trains into `directory`, and resumes from the checkpoint there if there is one."""

    def __init__(
        self, recipe: Recipe, directory: Path, photo_directory: Path | None, device: torch.device
    ) -> None:
        self._recipe, self._directory, self._device = recipe, directory, device
        is_resumed = (directory / CHECKPOINT_NAME).exists()
        if not is_resumed and any(path.suffix != ".partial" for path in directory.glob("*")):
            raise InputError(
                f"{directory} holds other files and no checkpoint: choose another --out"
            )
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True
        network, self._spec = create_initial_network(recipe)
        self._data = TrainingData(recipe, self._spec, photo_directory)
        self._step = step = TrainingStep(network, self._spec, recipe, device)
        if is_resumed:
            checkpoint.resume_checkpoint(directory, step, recipe, self._spec)
            _logger.info("resuming at iteration %d of %d", step.iteration, recipe.iterations)
        if all_reduce_max(step.iteration, device) != step.iteration:
            raise InputError(f"{directory} must be the same directory on every machine")
        directory.mkdir(parents=True, exist_ok=True)

    def train(self, deadline_s: float = float("inf")) -> None:
        """Run to the recipe's end, or to `deadline_s` on the monotonic clock."""
        recipe, step, rank = self._recipe, self._step, get_rank()
        if step.iteration == recipe.iterations and rank == 0:
            self._save_model()
        rng = np.random.default_rng([recipe.seed, step.iteration, rank])
        data_options, losses, frame_count, start_s = None, [], 0, time.monotonic()
        iterations = range(step.iteration, recipe.iterations)
        for iteration in tqdm(
            iterations, initial=step.iteration, total=recipe.iterations, disable=rank > 0 or None
        ):
            stage = recipe.get_stage(iteration)[0]
            if data_options != (stage.size_px, stage.batch, stage.unrolled_steps, stage.scenes):
                data_options = stage.size_px, stage.batch, stage.unrolled_steps, stage.scenes
                source = create_batch_source(rng, self._data, stage, self._device)
            values, state = step.run_iteration(source.sample_batch())
            source.store_state(state)
            losses.append((tuple(values), torch.stack(list(values.values()))))
            frame_count += stage.batch * stage.unrolled_steps
            is_late = all_reduce_max(int(time.monotonic() >= deadline_s), self._device)
            is_due = step.iteration % recipe.checkpoint_iterations == 0
            if is_late or is_due or step.iteration == recipe.iterations:
                if rank == 0:
                    means = torch.stack([row for names, row in losses if names == tuple(values)])
                    metrics = dict(zip(values, means.nanmean(0).tolist(), strict=True))
                    self._save(
                        metrics | {"frames_per_s": frame_count / (time.monotonic() - start_s)}
                    )
                losses, frame_count, start_s = [], 0, time.monotonic()
            if is_late:
                break

    def _save(self, metrics: dict[str, float]) -> None:
        step, directory = self._step, self._directory
        checkpoint.save_checkpoint(directory, step, self._recipe, self._spec)
        network = self._save_model().to(self._device)
        scores, image = validate_network(network, self._data, self._device)
        metrics["non_finite_gradients"] = int(step.optimizer.non_finite_count)
        metrics |= {f"validation_{name}": score for name, score in scores.items()}
        cv2.imwrite(str(directory / "validation.png"), image)
        with SummaryWriter(str(directory / "tensorboard")) as writer:
            writer.add_image("validation", image, step.iteration, dataformats="HW")
            for name, value in metrics.items():
                writer.add_scalar(name, value, step.iteration)
        rounded = {name: round(value, 4) for name, value in metrics.items()}
        line = json.dumps({"iteration": step.iteration, **rounded})
        with (directory / "log.jsonl").open("a") as log:
            print(line, file=log)
        _logger.info(line)

    def _save_model(self) -> Network:
        """Write the moving average, and return it with the weights that the file holds."""
        network = copy.deepcopy(self._step.average).cpu()
        model = export_model(network, self._spec)
        checkpoint.replace_file(self._directory / MODEL_NAME, model.to_bytes())
        return network


def create_initial_network(recipe: Recipe) -> tuple[Network, ModelSpec]:
    model = load_model(recipe.start_from) if recipe.start_from else None
    if model is None or (recipe.architecture, model.spec.architecture) == ("joint", "compact"):
        network, spec = create_network(
            recipe.architecture, recipe.options, recipe.channels, recipe.stacking
        )
        if model and isinstance(network, Joint):
            with wrap_input_errors(f"start_from={recipe.start_from} does not fit", RuntimeError):
                network.load_compact_weights(restore_network(model).state_dict())
        return network, replace(spec, events_per_pixel=recipe.events_per_pixel)
    for key in recipe.model_fields_set & {"architecture", "options", "channels"}:
        if getattr(recipe, key) != getattr(model.spec, key):
            raise InputError(
                f"{key}={getattr(recipe, key)} conflicts with start_from={recipe.start_from}, "
                f"which has {key}={getattr(model.spec, key)}"
            )
    keys = recipe.model_fields_set & {"stacking", "events_per_pixel"}
    return restore_network(model), replace(
        model.spec, **{key: getattr(recipe, key) for key in keys}
    )
