"""The checkpoint file, and the checks that it belongs to the run that resumes it."""

import io
import json
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from event_recon_ros.errors import InputError
from event_recon_ros.models.loader import load_model
from event_recon_ros.models.spec import ModelSpec
from event_recon_ros.training.recipe import Recipe
from event_recon_ros.training.step import TrainingStep

CHECKPOINT_VERSION = 2
CHECKPOINT_NAME, MODEL_NAME = "checkpoint.pt", "model.safetensors"
# A resumed run may change these keys.
_FREE_KEYS = {"stages", "checkpoint_iterations", "validation_scenes", "precision", "compile"}
_LOAD_ERRORS = (RuntimeError, LookupError, ValueError, EOFError, OSError, pickle.UnpicklingError)


def save_checkpoint(directory: Path, step: TrainingStep, recipe: Recipe, spec: ModelSpec) -> None:
    description = json.dumps(_describe_run(recipe, spec))
    content = io.BytesIO()
    torch.save(
        {"format_version": CHECKPOINT_VERSION, "run": description, **step.state_dict()}, content
    )
    replace_file(directory / CHECKPOINT_NAME, content.getvalue())


def resume_checkpoint(directory: Path, step: TrainingStep, recipe: Recipe, spec: ModelSpec) -> None:
    """Load the checkpoint into `step`, unless another recipe wrote it."""
    path = directory / CHECKPOINT_NAME
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        version, iteration = checkpoint["format_version"], checkpoint["iteration"]
        if version not in range(1, CHECKPOINT_VERSION + 1):
            raise InputError(
                f"format_version={version} is from a later release: upgrade event_recon"
            )
        current = json.loads(json.dumps(_describe_run(recipe, spec)))
        stored = json.loads(checkpoint["run"]) if version > 1 else _describe_format1(directory)
        changed = [key for key in current if key in stored and stored[key] != current[key]]
        if iteration < recipe.iterations:
            changed = [key for key in changed if key not in _FREE_KEYS]
        elif iteration > recipe.iterations:
            changed.append(f"iterations ({recipe.iterations}, below {iteration})")
        else:
            changed = [key for key in changed if key == "stages" or key not in _FREE_KEYS]
        if changed:
            raise InputError(f"the recipe differs in {', '.join(changed)}: choose another --out")
        step.load_state_dict(checkpoint)
    except _LOAD_ERRORS as error:
        raise InputError(f"cannot resume {path}: {error}") from error


def replace_file(path: Path, content: bytes) -> None:
    """Write atomically: an interruption leaves either the old file or the new one."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)


def _describe_run(recipe: Recipe, spec: ModelSpec) -> dict[str, Any]:
    recordings = {"recordings": {"__all__": {"path"}}}
    names = [entry.path.name for entry in recipe.recordings]
    described = recipe.model_dump(mode="json", exclude=recordings) | {"recording names": names}
    return described | _describe_model(spec)


def _describe_model(spec: ModelSpec) -> dict[str, Any]:
    fields = asdict(spec)
    return {key: fields[key] for key in ("architecture", "options", "channels", "stacking")}


def _describe_format1(directory: Path) -> dict[str, Any]:
    """Format 1 stores no recipe, so only the model beside it can be compared."""
    path = directory / MODEL_NAME
    return _describe_model(load_model(str(path)).spec) if path.exists() else {}
