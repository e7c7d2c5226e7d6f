"""Chooses the source of batches for an architecture."""

import numpy as np
import torch

from event_recon_ros.training.batch import BatchSource
from event_recon_ros.training.data import TrainingData
from event_recon_ros.training.pool import EpisodePool
from event_recon_ros.training.recipe import Stage
from event_recon_ros.training.tracked import TrackedSource


def create_batch_source(
    rng: np.random.Generator,
    data: TrainingData,
    stage: Stage,
    device: torch.device,
    is_validation: bool = False,
) -> BatchSource:
    source = TrackedSource if data.spec.primary_output == "displacement" else EpisodePool
    return source(rng, data, stage, device, is_validation)
