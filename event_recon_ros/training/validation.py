"""Scores a network on fixed simulated scenes whose textures training never sees."""

import numpy as np
import torch
from torch.nn import functional

from event_recon_ros.evaluation.metrics import average_scores, compute_image_scores
from event_recon_ros.models.base import Network
from event_recon_ros.training.data import TrainingData
from event_recon_ros.training.pool import VALIDATION_STEPS
from event_recon_ros.training.sources import create_batch_source
from event_recon_ros.training.unroll import unroll_network

_STEPS_PER_SCORE = 16


@torch.no_grad()
def validate_network(
    network: Network, data: TrainingData, device: torch.device
) -> tuple[dict[str, float], np.ndarray]:
    """Return mean scores, and a uint8 image of each scene's last target above the output."""
    spec, recipe, scores = data.spec, data.recipe, []
    changes = {"batch": recipe.validation_scenes, "unrolled_steps": _STEPS_PER_SCORE, "scenes": []}
    stage = recipe.stages[-1].model_copy(update=changes)
    source = create_batch_source(np.random.default_rng(0), data, stage, device, is_validation=True)
    for _ in range(VALIDATION_STEPS // _STEPS_PER_SCORE):
        batch = source.sample_batch()
        if not spec.state_layout:
            batch = batch._replace(planes=batch.planes[-1:], durations_s=batch.durations_s[-1:])
        outputs, state = unroll_network(network, spec, batch)
        source.store_state(state)
        predicted, expected = (
            each[spec.primary_output][-1, :, :2].cpu().numpy() for each in (outputs, batch.targets)
        )
        scores.append({"l1": float(np.nanmean(np.abs(predicted - expected)))})
        if spec.primary_output == "image":
            scores += map(compute_image_scores, predicted[:, 0].clip(0, 1), expected[:, 0])
        if "flow_error" in outputs:
            target_px = batch.targets["flow"][-1]
            flow_px = functional.interpolate(
                outputs["flow"][-1], target_px.shape[2:], mode="bilinear"
            )
            errors_px = (flow_px - target_px).norm(dim=1).flatten(1).nanmean(1)
            scores.append({"aee": float(errors_px.mean()), "median_aee": float(errors_px.median())})
    image = np.hstack([np.vstack([*a, *b]) for a, b in zip(expected, predicted, strict=True)])
    image = np.nan_to_num(image if spec.primary_output == "image" else 0.5 + image)
    return average_scores(scores), (image.clip(0, 1) * 255).astype(np.uint8)
