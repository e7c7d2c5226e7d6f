"""Mirrors and rotates batches on the training device."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def sample_transform(
    rng: np.random.Generator, mirrors: Collection[str], max_rotation_deg: float
) -> np.ndarray:
    """Return an orthogonal 2x2 matrix that acts on (x, y) about the image's centre."""
    flips_x, flips_y, transposes = (
        name in mirrors and rng.random() < 0.5 for name in ("across", "down", "diagonal")
    )
    angle_rad = np.radians(rng.uniform(-1, 1) * max_rotation_deg)
    cosine, sine = np.cos(angle_rad), np.sin(angle_rad)
    matrix = np.where([[flips_x], [flips_y]], -1, 1) * np.array([[cosine, -sine], [sine, cosine]])
    return (matrix[::-1] if transposes else matrix).astype(np.float32)


def transform_images(images: Tensor, matrices: Tensor, fill_value: float) -> Tensor:
    """Transform square slot x step x channel x size x size `images`, with one matrix a slot."""
    slot_count, size = len(images), images.shape[-1]
    coordinates = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x, y = coordinates[None, None, :, None], coordinates[None, :, None, None]
    grid = x * matrices[:, None, None, 0] + y * matrices[:, None, None, 1]
    sampled = functional.grid_sample(images.flatten(1, 2), grid, "nearest", align_corners=False)
    is_inside = (grid.abs().amax(3) < 1).view(slot_count, 1, 1, size, size)
    return torch.where(is_inside, sampled.view_as(images), fill_value)


def transform_vectors(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Apply each slot's matrix to the two channels of slot x step x 2 x H x W `vectors`."""
    columns = matrices[:, None, :, :, None, None]
    return columns[:, :, :, 0] * vectors[:, :, :1] + columns[:, :, :, 1] * vectors[:, :, 1:]
